"""The reader behind the `LeRobotDataset` of a mixture, which stands on one reader for each table."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from lerobot.datasets import BaseDatasetReader, LeRobotDataset

from ...dataset.mixture import Mixture
from ...device.copies import BatchDict
from ...errors import ArgumentError
from ...plan.dealing import apportion
from ...plan.frames import bounds_of, containing
from ...table.storage.names import absolute
from ..description import Description, tasks_frame
from ..entries import WEIGHTS, weights_of
from ..reader import LeRobotSample, TableReader
from .alignment import alignments_of, task_numbers_of
from .places import naming_the_table

logger = logging.getLogger("paimon_windows")


def mixed_dataset(tables: Sequence[Description], datasets: Sequence[LeRobotDataset]) -> LeRobotDataset:
    """Turns the first of them, which has the mixture's features and statistics, into that of all."""
    dataset = datasets[0]
    dataset.reader = MixedReader(tables, [each.reader for each in datasets])
    meta = dataset.meta  # of which a policy's card tells
    meta.tasks = tasks_frame(enumerate(task_numbers_of(tables)))
    meta.info.total_tasks = len(meta.tasks)
    meta.info.total_episodes = sum(len(table.lengths) for table in tables)
    meta.info.total_frames = sum(table.info["total_frames"] for table in tables)
    return dataset


class MixedReader(BaseDatasetReader):
    """Has what a run uses of a `TableReader`. Indexed directly, it is the tables laid end to end."""

    absolute_to_relative_idx = None  # as each table counts its own frames

    def __init__(self, tables: Sequence[Description], readers: Sequence[TableReader]):
        self._tables = tables
        self._readers = readers
        self._alignments = alignments_of(tables)
        self._bounds = bounds_of(np.array([len(reader) for reader in readers]))

    def dropping(self, first: int, last: int) -> MixedReader:
        places = [table.table for table in self._tables]
        readers = []
        for number, reader in enumerate(self._readers):
            with naming_the_table(places, number):
                readers.append(reader.dropping(first, last))
        return MixedReader(self._tables, readers)

    def training_windows(self) -> Mixture:
        """Each table's part of a batch gets its final form before the parts are joined."""
        weights = weights_of(self._tables[0].options)
        self._check_and_log_shares(weights or [len(reader) for reader in self._readers])
        datasets = [reader.training_windows(partial(self._part, number)) for number, reader in enumerate(self._readers)]
        return Mixture(datasets, weights)

    def _check_and_log_shares(self, weights: Sequence[float]) -> None:
        epoch = self.num_frames
        quotas = apportion(weights, epoch)
        for table, reader, weight, quota in zip(self._tables, self._readers, weights, quotas, strict=True):
            place = absolute(table.table)
            if weight and not quota:
                raise ArgumentError(
                    f"With the weight {weight:g}, {place} would give none of an epoch's {epoch:,} windows.",
                    remedy=f"Raise it in {WEIGHTS}, or leave that table out.",
                )
            logger.info(f"{place} has {len(reader):,} windows, and gives {quota:,} of an epoch's {epoch:,}.")

    def _part(self, number: int, windows: BatchDict) -> BatchDict:
        batch = self._readers[number].as_lerobot(windows, is_batch=True)
        return self._alignments[number].apply(batch, is_batch=True)

    def as_lerobot(self, windows: Mapping[str, Any], is_batch: bool) -> LeRobotSample:
        """A batch of `training_windows` has that form already."""
        return dict(windows)

    def get_items(self, indices: list[int]) -> list[LeRobotSample]:
        wanted = np.array(indices)
        owners = containing(self._bounds, wanted)
        by_slot = {}
        for number in np.unique(owners).tolist():
            slots = np.flatnonzero(owners == number)
            samples = self._readers[number].get_items((wanted[slots] - self._bounds[number]).tolist())
            for slot, sample in zip(slots.tolist(), samples, strict=True):
                by_slot[slot] = self._alignments[number].apply(sample, is_batch=False)
        return [by_slot[slot] for slot in range(len(indices))]

    def get_item(self, idx: int) -> LeRobotSample:
        return self.get_items([idx])[0]

    @property
    def num_frames(self) -> int:
        return int(self._bounds[-1])

    @property
    def num_episodes(self) -> int:
        return sum(reader.num_episodes for reader in self._readers)

    def task_numbers(self) -> np.ndarray:
        """Of each sample. No two tables share one, since `--max_eval_samples` takes the first frames of each."""
        count = len(self._readers)
        return np.concatenate([reader.task_numbers() * count + number for number, reader in enumerate(self._readers)])
