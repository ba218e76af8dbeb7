"""What `lerobot-train` takes its batches from: this library's loader to train, and its own to evaluate."""

from __future__ import annotations

from collections.abc import Iterator

import datasets
import torch
from lerobot.datasets import LeRobotDataset

from ..device.copies import BatchDict
from ..loader.window_loader import WindowLoader
from ..table.key_columns import TASK_INDEX
from .mixtures.reader import MixedReader
from .reader import LeRobotSample, TableReader

RunReader = TableReader | MixedReader


class TrainingLoader(WindowLoader):
    """Accelerate leaves it alone, and it has the `sampler` and the `set_epoch` that the script asks for."""

    reader: RunReader
    keeps_workers: bool

    def __iter__(self) -> Iterator[BatchDict]:
        for batch in super().__iter__():
            yield self.reader.as_lerobot(batch, is_batch=True)
        if not self.keeps_workers:
            self.close()


class HeldOut(torch.utils.data.Dataset[LeRobotSample]):
    """The evaluation's dataset, with the `hf_dataset` without which LeRobot would ignore --max_eval_samples."""

    absolute_to_relative_idx = None  # which LeRobot asks for, and uses only to drop frames

    def __init__(self, dataset: LeRobotDataset, reader: RunReader):
        self.meta = dataset.meta
        self.episodes = dataset.episodes
        self._reader = reader

    def __getstate__(self) -> dict[str, object]:
        """A worker needs no `meta`, whose files are gone once the run has started."""
        return {"_reader": self._reader}

    def __len__(self) -> int:
        return len(self._reader)

    def __getitem__(self, index: int) -> LeRobotSample:
        return self._reader.get_item(index)

    def __getitems__(self, indices: list[int]) -> list[LeRobotSample]:
        return self._reader.get_items(indices)

    @property
    def hf_dataset(self) -> datasets.Dataset:
        return datasets.Dataset.from_dict({TASK_INDEX: self._reader.task_numbers()})
