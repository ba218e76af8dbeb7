"""Notices what in a table's files makes it slow to read."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ...dataset.opening_warnings import advice_to_compact
from ...dataset.reader.table_member import TableMember
from ...loader.report import size_text
from ...plan.frames import containing

_LARGE_SPLIT_BYTES = 512 << 20


def slow_layouts(member: TableMember) -> Iterator[str]:
    """Each cause, with its remedy."""
    splits = [each.split for each in member.splits]

    merging = sum(split.merges for split in splits)
    if merging:
        yield f"{merging:,} splits are merged row by row in Python when first read. Compact them with Flink or Spark."

    if any(name.endswith(".avro") for split in splits for name in split.files):
        yield "Avro files are read whole, in Python, even for the keys alone. Prefer Parquet."

    largest = max(split.bytes for split in splits)
    if largest > _LARGE_SPLIT_BYTES:
        yield (
            f"The largest split has {size_text(largest)}, all read before its first window. "
            "Write smaller files, or store frames in a BLOB column."
        )

    advice = advice_to_compact(member)
    if advice:
        yield advice

    if member.spec.keys and _episodes_are_scattered(member):
        yield (
            "Neighbouring frames lie in different splits, so every rank needs most of the table. "
            f"Write episodes whole, or set bucket-key to {member.spec.group_key}."
        )


def _episodes_are_scattered(member: TableMember) -> bool:
    """Whether over a tenth of the frames lie in another split than the frame before them in their episode."""
    frames = member.frames
    sequence_of_run = containing(frames.sequence_bounds, frames.run_bounds[:-1])
    episode_of_run = frames.sequence_episode[sequence_of_run]
    split_of_run = containing(frames.split_bounds, frames.run_row)
    stays_in_episode = np.diff(episode_of_run) == 0
    changes_split = np.diff(split_of_run) != 0
    jumps = int(np.count_nonzero(stays_in_episode & changes_split))
    return jumps > len(frames) / 10
