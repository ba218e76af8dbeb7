"""The labels, derived columns and stored frames of a table: what each is, its size, and the episodes that have it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypedDict

import numpy as np
import pyarrow as pa

from .. import runtime
from ..loader.report import size_text
from ..table.derived_columns import DerivedValues, LaterFormat, StoredFrames
from ..table.key_columns import EPISODE
from ..table.paimon import data_files
from ..table.scan.groups import FileGroup
from ..writing.commits.fields import is_optional
from ..writing.commits.open_table import OpenTable
from ..writing.derived.coverage import has_values
from ..writing.edits.rewriting import held_columns
from .terminal import table_text

LABEL = "label"
DERIVED = "derived"
STORED_FRAMES = "stored frames"


class AddedColumn(TypedDict):
    """As `--json` prints it."""

    name: str
    kind: str
    bytes: int  # of a BLOB column's files, and otherwise of the values before they are compressed
    episodes: int  # that have a value in some frame
    frames: int
    of_episodes: int  # how many the table has
    of_frames: int
    details: dict[str, Any]  # a label's type, a derived column's recipe, or the camera and options of stored frames


@dataclass
class _Tally:
    episodes: set[int] = field(default_factory=set)
    frames: int = 0
    bytes: int = 0

    @classmethod
    def of(cls, episode_of_frame: np.ndarray, size: int = 0) -> _Tally:
        return cls(set(np.unique(episode_of_frame).tolist()), len(episode_of_frame), size)

    def add(self, other: _Tally) -> None:
        self.episodes |= other.episodes
        self.frames += other.frames
        self.bytes += other.bytes


def added_names(table: OpenTable) -> list[str]:
    """A camera that only some episodes have is optional too, but is none of these."""
    return [column.name for column in table.schema if is_optional(column) and column.name not in table.cameras]


def added_columns(table: OpenTable, names: Sequence[str]) -> list[AddedColumn]:
    """Those of them that this version has, over all its rows. It reads no BLOB."""
    names = [name for name in names if name in table.schema.names]
    if not names:
        return []
    totals = {name: _Tally() for name in (EPISODE, *names)}
    threads = data_files.useful_threads(table.table)
    count = partial(_tallies, table, names)
    for tallies in runtime.each(count, table.contents.groups(), threads, "Counting", 0, timed=False):
        for name, tally in tallies.items():
            totals[name].add(tally)

    found = []
    for name in names:
        kind, details = _kind_and_details(table, name)
        column = AddedColumn(
            name=name,
            kind=kind,
            bytes=totals[name].bytes,
            episodes=len(totals[name].episodes),
            frames=totals[name].frames,
            of_episodes=len(totals[EPISODE].episodes),
            of_frames=totals[EPISODE].frames,
            details=details,
        )
        found.append(column)
    return found


def _tallies(table: OpenTable, names: Sequence[str], group: FileGroup) -> dict[str, _Tally]:
    """Under `EPISODE` is that of all the group's frames."""
    contents = table.contents
    blobs = [name for name in names if table.schema.field(name).type == pa.large_binary()]
    ordinary = [name for name in held_columns(table, [group]) if name in names]
    is_live = contents.is_live(group)
    rows = _rows(table, group, ordinary).filter(is_live)
    episodes = np.asarray(rows[EPISODE])

    tallies = {EPISODE: _Tally.of(episodes)}
    for name in ordinary:
        has_value = np.asarray(rows[name].is_valid())
        tallies[name] = _Tally.of(episodes[has_value], rows[name].drop_null().nbytes)
    for name in blobs:
        has_value = has_values(table, group, name)[is_live]
        size = sum(file.file_size for file in contents.side_files(group, name))
        tallies[name] = _Tally.of(episodes[has_value], size)
    return tallies


def _rows(table: OpenTable, group: FileGroup, columns: Sequence[str]) -> pa.Table:
    """With their episodes. A recording has a group for each episode, whose number alone needs no read."""
    if not columns and table.contents.has_true_bounds and group.episode_bounds is not None:
        least, greatest = group.episode_bounds
        if least == greatest:
            return pa.table({EPISODE: np.full(group.row_count, least)})
    return table.contents.read(group, [EPISODE, *columns])


def _kind_and_details(table: OpenTable, name: str) -> tuple[str, dict[str, Any]]:
    derivation = table.derivations.get(name)
    if isinstance(derivation, StoredFrames):
        names = {column.id: column.name for column in table.table.fields}
        return STORED_FRAMES, {"camera": names.get(derivation.camera_id), **derivation.options}
    if isinstance(derivation, DerivedValues):
        return DERIVED, derivation.recipe
    if isinstance(derivation, LaterFormat):
        kind = STORED_FRAMES if derivation.holds_frames else DERIVED
        return kind, {"format_of_a_later_release": derivation.name}
    return LABEL, {"type": str(table.table.field_dict[name].type)}


def added_columns_text(columns: Iterable[AddedColumn]) -> str:
    header = ("NAME", "KIND", "SIZE", "EPISODES", "FRAMES", "DETAILS")
    return table_text([header, *map(_cells, columns)])


def _cells(column: AddedColumn) -> tuple[str, ...]:
    details = [f"{key}={value!r}" for key, value in column["details"].items() if value not in (None, "", {})]
    return (
        column["name"],
        column["kind"],
        size_text(column["bytes"]),
        "{episodes:,} of {of_episodes:,}".format(**column),
        "{frames:,} of {of_frames:,}".format(**column),
        ", ".join(details),
    )
