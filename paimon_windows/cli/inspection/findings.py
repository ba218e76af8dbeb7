"""What `inspect` finds, in the form in which --json prints it."""

from __future__ import annotations

from typing import NotRequired, TypedDict

from ..added_columns import AddedColumn


class ColumnFindings(TypedDict):
    name: str
    type: str
    reads_as: str
    shape: list[int] | None  # of one frame, if the column gives tensors
    dtype: str | None
    components: list[str]
    problem: str | None


class EpisodeLengths(TypedDict):
    count: int
    shortest: int
    median: float
    longest: int
    keys: list[object]
    lengths: list[int]


class MissingFrames(TypedDict):
    group: object
    first_missing: int
    last_missing: int


class BadFrame(TypedDict):
    column: str
    group: object
    frame: int
    error: str


class BadRun(TypedDict):
    """Bad frames that follow each other in one column and episode."""

    column: str
    group: object
    first: int
    last: int
    error: str  # of the first


class Inspection(TypedDict):
    table: str
    snapshot_id: int | None
    snapshots: list[int]
    tags: dict[str, int]
    frames: int
    splits: int
    bytes: int
    fps: float | None
    tasks: list[str]
    columns: list[ColumnFindings]
    added_columns: list[AddedColumn]  # labels, derived columns and stored frames, of the whole version
    episodes: EpisodeLengths | None  # None if each row is a sample of its own
    gap_count: int
    gaps: list[MissingFrames]  # only the first ones, if there are very many
    notes: list[str]
    slow_layouts: list[str]
    call: str
    # With --check:
    unchecked_columns: NotRequired[list[str]]
    bad_frames: NotRequired[list[BadFrame]]
    bad_runs: NotRequired[list[BadRun]]
    # For a table that was imported from ROS bags:
    call_with_topics: NotRequired[str]
