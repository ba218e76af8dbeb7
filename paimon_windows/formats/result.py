"""What an import has added, and a call that reads it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from ..arguments import listing
from ..table.key_columns import BAG, EPISODE, FRAME
from ..table.lerobot import TASK
from ..writing.commits import companions
from ..writing.commits.destination import Destination
from ..writing.commits.fields import described, is_optional
from ..writing.commits.open_table import OpenTable
from ..writing.recording import ACTIONS, BOOKKEEPING, Recording
from . import printed_call
from .intake import Intake
from .reshaping.plan import MADE_OF

TIME = "time_ns"  # the column by which a bag's topics are joined, beside its id


@dataclass(frozen=True)
class Imported:
    """The result of an import or a copy.

    Attributes:
        table: The table's directory, or its name in the catalog.
        episodes: The values of `episode_index` that the new episodes got.
        frames: How many frames they have.
        fps: The table's, if it records one.
        call: Python that opens the table. Secrets are left for you to fill in.
        skipped: Why each episode was left out, by the number that `episodes=` would give it. In an append, that may be
            because the table has it already.
        notes: How the files were read where they leave a choice, and which stored columns `call` does not name.
    """

    table: str
    episodes: range
    frames: int
    fps: float | None
    call: str
    skipped: dict[int, str] = field(default_factory=dict, hash=False)
    notes: tuple[str, ...] = ()


def summarise(table: OpenTable, recording: Recording, episodes: range, frames: int, intake: Intake) -> Imported:
    info = companions.read_info(table)
    made_of = info.get(MADE_OF, {})
    used = set().union(*made_of.values())
    unprinted = [name for name in intake.unprinted if name not in used]
    has_features = any(parts != [name] for name, parts in made_of.items())
    if "topics" in info and not has_features:
        call = bag_call(table.destination, info)
    elif "topics" in info:
        call = _frames_call(table, info, [*made_of, *_unused_columns(info, info["clock"])])
        for topic in info["topics"]:
            if topic != info["clock"]:
                unprinted += _unused_columns(info, topic)
    else:
        columns = _printed_columns(table, has_tasks=bool(recording.texts))
        call = _frames_call(table, info, columns)
        mentioned = (*columns, EPISODE, FRAME, *BOOKKEEPING, *recording.stored_cameras)
        unprinted += [name for name in recording.schema.names if name not in mentioned]

    notes = list(intake.notes)
    if unprinted:
        notes.append(f"These are stored too, but the printed call does not read them: {listing(unprinted, 100)}.")
    skipped = dict(sorted(intake.skipped.items()))
    return Imported(str(table.destination), episodes, frames, info.get("fps"), call, skipped, tuple(notes))


def _printed_columns(table: OpenTable, has_tasks: bool) -> list[str]:
    left_out = (EPISODE, FRAME, *BOOKKEEPING)
    columns = [field.name for field in table.schema if field.name not in left_out and not is_optional(field)]
    # Without robomimic's masks, and its second copy of every observation.
    essential = [name for name in columns if not name.startswith(("mask_", "next_obs/"))]
    if essential:
        columns = essential
    if (has_tasks or TASK in table.schema.names) and TASK not in columns:
        columns.append(TASK)
    return columns


def _frames_call(table: OpenTable, info: Mapping[str, Any], columns: list[str]) -> str:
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
    decode = {name: printed_call.Code("bytes") for name in columns if _holds_plain_bytes(table, name)}
    sizes = info.get("video_sizes", [])
    if videos and len(sizes) > 1:
        one_size = printed_call.call("EncodedImage", mode="RGB", size=tuple(sizes[0]), fit="pad")
        decode |= dict.fromkeys(videos, one_size)
    if decode:
        arguments["decode"] = decode
    return printed_call.dataset(printed_call.source(table.destination.location), arguments)


def _holds_plain_bytes(table: OpenTable, name: str) -> bool:
    if name not in table.schema.names:
        return False
    description = described(table.schema.field(name))
    return description is not None and description.dtype == "bytes"


def _unused_columns(info: Mapping[str, Any], topic: str) -> list[str]:
    """Those that give a tensor or a text, and of which no feature is made."""
    entry = info["topics"][topic]
    used = set().union(*info.get(MADE_OF, {}).values())
    return [name for name in entry["columns"] if entry["lengths"].get(name) != [0, 0] and name not in used]


def bag_call(frames: Destination, info: Mapping[str, Any]) -> str:
    """The call for a table of bags. It joins each topic but the clock's by time."""
    columns = list(info.get(MADE_OF, {}))
    joins = []
    decode = {}
    for topic, entry in info["topics"].items():
        lengths = entry["lengths"]  # of each list, the least and the most
        own = _unused_columns(info, topic)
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
