"""Has LeRobot make its datasets, for which it reads each table's description as the `meta/` of a folder."""

from __future__ import annotations

import copy
import shutil
import tempfile
import weakref
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import datasets
from lerobot.configs.train import TrainPipelineConfig
from lerobot.datasets import LeRobotDataset

from .description import Description

Datasets = tuple[LeRobotDataset, LeRobotDataset | None]  # to train on, and to evaluate on


class MetaFolders:
    """Those of one process. They last until `remove()`, or until a start is refused."""

    def __init__(self) -> None:
        self._parent = Path(tempfile.mkdtemp(prefix="paimon-windows-"))
        self.remove = weakref.finalize(self, shutil.rmtree, self._parent, ignore_errors=True)

    def datasets(
        self,
        make: Callable[[TrainPipelineConfig], Datasets],
        cfg: TrainPipelineConfig,
        table: Description,
        is_root: bool,
    ) -> Datasets:
        """LeRobot itself selects, splits and adjusts the statistics. Episodes' numbers are of `--dataset.root`."""
        given = replace(cfg.dataset, root=str(table.as_folder(self._parent)), revision=None)
        if not is_root:
            given = replace(given, episodes=None, exclude_episodes=None)
        if given.episodes is None:
            given = replace(given, episodes=list(table.lengths))  # or the reader would leave the held-out ones out
        on_folder = copy.copy(cfg)
        on_folder.dataset = given

        usual_cache = datasets.config.HF_DATASETS_CACHE  # in which each start would leave a list of the episodes
        datasets.config.HF_DATASETS_CACHE = self._parent / "datasets"
        try:
            return make(on_folder)
        finally:
            datasets.config.HF_DATASETS_CACHE = usual_cache
