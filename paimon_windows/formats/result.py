"""What an import has added, and a call that reads it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from ..table.key_columns import EPISODE, FRAME
from ..writing.commits import companions
from ..writing.commits.destination import Destination
from ..writing.commits.fields import is_optional
from ..writing.commits.open_table import OpenTable
from ..writing.commits.staged import StagedEpisodes
from ..writing.recording import ACTIONS, BOOKKEEPING
from . import printed_call
from .intake import Intake

# The columns by which the tables of a bag's topics are joined.
BAG = "bag_id"
TIME = "time_ns"


@dataclass(frozen=True)
class Imported:
    """The result of an import.

    Attributes:
        table: The table's directory, or its name in the catalog.
        episodes: The values of `episode_index` that the new episodes got.
        frames: How many frames they have.
        fps: The table's, if it records one.
        call: Python that opens the table. Secrets are left for you to fill in.
        skipped: Why each episode was left out, by the number that `episodes=` would give it.
        notes: What the files do not say, and was taken to be as it usually is.
    """

    table: str
    episodes: range
    frames: int
    fps: float | None
    call: str
    skipped: dict[int, str] = field(default_factory=dict, hash=False)
    notes: tuple[str, ...] = ()


def summarise(table: OpenTable, staged: StagedEpisodes, episodes: range, intake: Intake) -> Imported:
    info = companions.read_info(table)
    if "topics" in info:
        call = bag_call(table.destination, info)
    else:
        call = _frames_call(table, info, has_tasks=bool(staged.recording.texts))
    skipped = dict(sorted(intake.skipped.items()))
    notes = tuple(intake.notes)
    return Imported(str(table.destination), episodes, staged.frame_count, info.get("fps"), call, skipped, notes)


def _printed_columns(table: OpenTable, has_tasks: bool) -> list[str]:
    left_out = (EPISODE, FRAME, *BOOKKEEPING)
    columns = [field.name for field in table.schema if field.name not in left_out and not is_optional(field)]
    # Without robomimic's masks, and its second copy of every observation.
    essential = [name for name in columns if not name.startswith(("mask_", "next_obs/"))]
    if essential:
        columns = essential
    if has_tasks and "task" not in columns:
        columns.append("task")
    return columns


def _frames_call(table: OpenTable, info: Mapping[str, Any], has_tasks: bool) -> str:
    columns = _printed_columns(table, has_tasks)
    actions = [name for name in ACTIONS if name in columns and table.schema.field(name).type != pa.string()]
    videos = sorted(table.videos.intersection(columns))
    if actions:
        offsets = dict.fromkeys(sorted(actions), printed_call.ACTION_CHUNK)
    else:
        offsets = dict.fromkeys(videos, printed_call.Code("range(4)"))

    arguments: dict[str, object] = {"columns": columns}
    if offsets:
        arguments["frame_offsets"] = offsets
        arguments["boundary"] = "pad"
    sizes = info.get("video_sizes", [])
    if videos and len(sizes) > 1:
        one_size = printed_call.call("EncodedImage", mode="RGB", size=tuple(sizes[0]), fit="pad")
        arguments["decode"] = dict.fromkeys(videos, one_size)
    return printed_call.dataset(printed_call.source(table.destination.location), arguments)


def bag_call(frames: Destination, info: Mapping[str, Any]) -> str:
    """The call for a table of bags. It joins each topic but the clock's by time."""
    columns = []
    joins = []
    decode = {}
    for topic, entry in info["topics"].items():
        lengths = entry["lengths"]  # of each list, the least and the most
        own = [name for name in entry["columns"] if lengths.get(name) != [0, 0]]
        columns += own
        for name in own:
            shortest, longest = lengths.get(name, (0, 0))
            if shortest != longest:
                decode[name] = printed_call.call("Ragged", longest)
        if own and topic != info["clock"]:
            place = str(companions.stream_place(frames, topic).location)
            joins.append(printed_call.call("Join", place, BAG, columns=own, time_key=TIME, time_unit="ns"))

    arguments: dict[str, object] = {"columns": columns or [TIME]}
    if joins:
        arguments["time_key"] = TIME
        arguments["time_unit"] = "ns"
    if decode:
        arguments["decode"] = decode
    source = printed_call.source(frames.location, join=printed_call.one_on_each_line(joins))
    return printed_call.dataset(source, arguments)
