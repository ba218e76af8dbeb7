"""`loader.plan()`: which rank reads which splits in an epoch."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..dataset.reader.reader import Reader
from ..plan.schedule import Schedule

# An epoch of up to so many windows is gone through. Of a longer one, that is the size of the sample, if one is needed.
COUNTED_WINDOWS = 2**18
_SAMPLED_PER_SPLIT = 16

Counts = dict[tuple[int, int], int]  # the windows that are anchored in a member's split, in order of first use


@dataclass(frozen=True)
class Assignment:
    """One split that one rank reads. A split that lies across two ranks' shares is listed for both."""

    rank: int
    worker: int  # a nominal owner; any of the rank's workers may fetch it, and all read from it
    dataset_index: int
    split: int  # its number in the dataset
    windows: int  # those of the rank that are anchored in it; 0 if it only holds other frames of them
    files: tuple[str, ...]
    cache_bytes: int  # about what it takes in the cache, decoded frames aside
    partition: dict[str, Any] = field(hash=False)


def assignments(reader: Reader, schedule: Schedule, workers: int) -> list[Assignment]:
    """For each rank in turn, its splits in the order in which they open. `schedule` is any rank's, of a whole epoch."""
    plan = []
    for rank in range(schedule.share.world_size):
        for (number, split), windows in _counts(reader, schedule.of_rank(rank)).items():
            worker = split % max(workers, 1)
            dataset_index = reader.dataset_indexes[number]
            assignment = Assignment(rank, worker, dataset_index, split, windows, files=(), cache_bytes=0, partition={})
            cache = reader.members[number].cache
            if cache is not None:  # data in memory has none
                stored = cache.splits[split]
                assignment = replace(
                    assignment,
                    files=stored.files,
                    cache_bytes=cache.split_bytes(split),
                    partition=dict(stored.partition),
                )
            plan.append(assignment)
    return plan


def _counts(reader: Reader, schedule: Schedule) -> Counts:
    if reader.epoch_length <= COUNTED_WINDOWS:
        return _counted(reader, schedule.windows(0, len(schedule)))
    known = schedule.epoch_windows()
    if known is None:
        counts = _estimated(reader, schedule)
    else:
        ranges, left_out = known
        by_split = reader.members[0].windows.split_counts(ranges)
        counts = {(0, split): windows for split, windows in by_split.items()}
        for place, windows in _counted(reader, left_out).items():
            counts[place] -= windows
    in_short_step = schedule.windows(schedule.full_steps, len(schedule))
    for place, windows in _counted(reader, in_short_step).items():
        counts[place] = counts.get(place, 0) + windows
    return counts


def _counted(reader: Reader, windows: np.ndarray) -> Counts:
    counts = {}
    for number, _, own in reader.divide(windows):
        homes, needed = reader.members[number].windows.splits(own)
        anchored = np.bincount(homes, minlength=needed[-1] + 1)
        _, first_uses = np.unique(homes, return_index=True)
        homes_in_order = homes[np.sort(first_uses)]
        for split in (*homes_in_order.tolist(), *needed.tolist()):
            counts[number, split] = int(anchored[split])
    return counts


def _estimated(reader: Reader, schedule: Schedule) -> Counts:
    """From evenly spaced full steps, scaled to their true total."""
    total = schedule.full_steps * len(schedule.slots)
    splits = sum(len(member.frames.split_bounds) - 1 for member in reader.members)
    wanted = max(COUNTED_WINDOWS // schedule.share.world_size, _SAMPLED_PER_SPLIT * splits, 1)
    every = max(1, total // wanted)
    counts = _counted(reader, schedule.windows(0, schedule.full_steps, every))
    # Scaling the running sums keeps the total exact, which rounding each count would not.
    sums = np.cumsum([0, *counts.values()])
    scaled = np.diff(sums * total // max(sums[-1], 1))
    return dict(zip(counts, scaled.tolist(), strict=True))
