"""What an import has added, and a call that reads it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from ..table.key_columns import EPISODE, FRAME
from ..table.storage.location import Location
from ..writing.appends import companions
from ..writing.appends.fields import is_optional
from ..writing.appends.recording import ACTIONS, BOOKKEEPING
from ..writing.commits.destination import Destination
from ..writing.commits.open_table import OpenTable
from ..writing.commits.staged import StagedEpisodes
from .intake import Intake

BAG, TIME = "bag_id", "time_ns"  # by which the tables of a bag's topics are joined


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
        call = _call(_arguments(table, info, has_tasks=bool(staged.recording.texts)))
    skipped = dict(sorted(intake.skipped.items()))
    notes = tuple(intake.notes)
    return Imported(str(table.destination), episodes, staged.frame_count, info.get("fps"), call, skipped, notes)


def _call(lines: list[str]) -> str:
    return "pw.WindowDataset(\n" + "".join(f"    {line},\n" for line in lines) + ")"


def _arguments(table: OpenTable, info: Mapping[str, Any], has_tasks: bool) -> list[str]:
    # Without robomimic's masks, and its second copy of every observation.
    columns = [name for name in table.schema.names if name not in (EPISODE, FRAME, *BOOKKEEPING)]
    columns = [name for name in columns if not is_optional(table.schema.field(name))]
    columns = [name for name in columns if not name.startswith(("mask_", "next_obs/"))] or columns
    if has_tasks and "task" not in columns:
        columns.append("task")
    lines = [_source(table.destination.location), f"columns={columns!r}"]
    actions = [name for name in ACTIONS if name in columns and table.schema.field(name).type != pa.string()]
    if offsets := dict.fromkeys(actions, "range(16)") or dict.fromkeys(table.videos.intersection(columns), "range(4)"):
        spelled = ", ".join(f"{name!r}: {frames}" for name, frames in sorted(offsets.items()))
        lines += [f"frame_offsets={{{spelled}}}", "boundary='pad'"]
    if len(sizes := info.get("video_sizes", [])) > 1:
        one_size = f"pw.EncodedImage(mode='RGB', size={tuple(sizes[0])}, fit='pad')"
        lines += _decode(dict.fromkeys(table.videos.intersection(columns), one_size))
    return lines


def bag_call(frames: Destination, info: Mapping[str, Any]) -> str:
    """Each topic but the clock's is a stream."""
    joins, columns, decode = [], list[str](), dict[str, str]()
    for topic, entry in info["topics"].items():
        lengths = entry["lengths"]  # of each list, the least and the most
        own = [name for name in entry["columns"] if lengths.get(name) != [0, 0]]
        columns += own
        decode |= {name: f"pw.Ragged({lengths[name][1]})" for name in own if len(set(lengths.get(name, ()))) > 1}
        if own and topic != info["clock"]:
            place = str(companions.stream_place(frames, topic).location)
            joins.append(f"pw.Join({place!r}, {BAG!r}, columns={own!r}, time_key={TIME!r}, time_unit='ns')")
    joined = "join=[\n" + "".join(f"        {join},\n" for join in joins) + "    ]"
    source = _source(frames.location, *[joined] * bool(joins))
    clock = [f"time_key={TIME!r}", "time_unit='ns'"] * bool(joins)
    return _call([source, f"columns={columns or [TIME]!r}", *clock, *_decode(decode)])


def _decode(by_column: Mapping[str, str]) -> list[str]:
    return ["decode={" + ", ".join(f"{name!r}: {how}" for name, how in by_column.items()) + "}"] * bool(by_column)


def _source(location: Location, *more: str) -> str:
    if shown := location.shown_options:
        more = f"{'catalog' if location.in_catalog else 'storage_options'}={shown!r}", *more
    return f"pw.Source({str(location)!r}, {', '.join(more)})" if more else repr(str(location))
