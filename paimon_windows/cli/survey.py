"""What `inspect` finds out about a table, as plain data."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ..dataset.columns.encoded_image import EncodedImage
from ..dataset.opening_warnings import advice_to_compact
from ..dataset.reader.table_member import TableMember
from ..errors import DataError
from ..loader.report import size_text
from ..plan.frames import containing
from ..table.lerobot import TASK
from .call import suggested_call
from .checking import check_frames
from .lengths import with_ragged
from .shapes import evened
from .target import Keys, Target, readable

_LISTED = 1000
_LARGE_SPLIT_BYTES = 512 << 20


def survey(target: Target, check: bool) -> dict[str, Any]:
    notes = list(target.notes)
    try:
        target, problems = readable(target)
    except DataError as error:
        if target.keys.group_key is None:
            raise
        notes.append(f"The keys cannot be used, so rows are taken one by one. {error}")
        target, problems = readable(replace(target, keys=Keys(None, None)))
    target, ragged = with_ragged(target, target.member(), looks_at_all=check)
    member = target.member()
    snapshot, (snapshot_ids, tags) = member.snapshot, target.source.history()
    even_target, uneven = evened(target, member, looks_at_all=check)
    names = dict.fromkeys([*snapshot.column_names, *member.columns, *problems])
    found: dict[str, Any] = {
        "table": str(snapshot.location),
        "snapshot_id": snapshot.version.snapshot_id,
        "snapshots": snapshot_ids,
        "tags": tags,
        "frames": len(member.frames),
        "splits": len(member.splits),
        "bytes": sum(each.split.bytes + sum(each.split.side_bytes.values()) for each in member.splits),
        "fps": target.metadata.fps,
        "tasks": member.index.distinct(TASK) if target.tasks and TASK in member.columns else target.tasks,
        "columns": [_column(target, member, name, (uneven | ragged | problems).get(name)) for name in names],
        **_episodes(member),
        "notes": notes,
        "slow_layouts": list(_slow_layouts(member)),
    }
    found["call"] = suggested_call(even_target, member, bool(found["gap_count"]))
    if check:
        found |= {"unchecked_columns": list(problems), **check_frames(member)}
    return found


def _column(target: Target, member: TableMember, name: str, problem: str | None) -> dict[str, Any]:
    shape, dtype = member.columns[name].frame_spec() if name in member.columns else ((), None)
    options = member.decoders.get(name)
    if name in member.spec.keys:
        role = "group key" if name == member.spec.group_key else "order key"
    elif name not in member.columns:
        role = "if asked for" if name in member.snapshot.optional else "not read"
    elif isinstance(options, EncodedImage):
        role = "video" if member.columns.is_video(name) else "image"
    else:
        role = "bytes" if options is bytes else "list" if dtype is None else "tensor"
    original = target.aliases.get(name, name)
    field = member.snapshot.fields.get(original)
    return {
        "name": name,
        "type": f"alias of {original}" if original != name else "joined" if field is None else str(field.type),
        "reads_as": role,
        "shape": None if dtype is None else list(shape),
        "dtype": None if dtype is None else str(dtype).removeprefix("torch."),
        "components": target.component_names(name, shape),
        "problem": problem,
    }


def _episodes(member: TableMember) -> dict[str, Any]:
    if not member.spec.keys:
        return {"episodes": None, "gap_count": 0, "gaps": []}
    frames = member.frames
    episode, sizes, keys = frames.sequence_episode, np.diff(frames.sequence_bounds), frames.episodes.tolist()
    lengths = np.bincount(episode, sizes).astype(int)
    gaps = np.flatnonzero(np.diff(episode) == 0)
    return {
        "episodes": {
            "count": len(keys),
            "shortest": int(lengths.min()),
            "median": float(np.median(lengths)),
            "longest": int(lengths.max()),
            "keys": keys,
            "lengths": lengths.tolist(),
        },
        "gap_count": len(gaps),
        "gaps": [
            {
                "group": keys[episode[at]],
                "first_missing": int(frames.sequence_frame[at] + sizes[at]),
                "last_missing": int(frames.sequence_frame[at + 1] - 1),
            }
            for at in gaps[:_LISTED]
        ],
    }


def _slow_layouts(member: TableMember) -> Iterator[str]:
    splits, frames = [each.split for each in member.splits], member.frames
    if merging := sum(split.merges for split in splits):
        yield f"{merging:,} splits are merged row by row in Python when first read. Compact them with Flink or Spark."
    if any(name.endswith(".avro") for split in splits for name in split.files):
        yield "Avro files are read whole, in Python, even for the keys alone. Prefer Parquet."
    if (largest := max(split.bytes for split in splits)) > _LARGE_SPLIT_BYTES:
        yield (
            f"The largest split has {size_text(largest)}, all read before its first window. "
            "Write smaller files, or store frames in a BLOB column."
        )
    if advice := advice_to_compact(member):
        yield advice
    if member.spec.keys:
        episode = frames.sequence_episode[containing(frames.sequence_bounds, frames.run_bounds[:-1])]
        split = containing(frames.split_bounds, frames.run_row)
        if np.count_nonzero(np.diff(split)[np.diff(episode) == 0]) > len(frames) / 10:
            yield (
                "Neighbouring frames lie in different splits, so every rank needs most of the table. "
                f"Write episodes whole, or set bucket-key to {member.spec.group_key}."
            )
