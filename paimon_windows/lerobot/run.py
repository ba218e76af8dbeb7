"""One run of `lerobot-train` on tables: its datasets and loaders, and how it saves and resumes."""

from __future__ import annotations

import copy
import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from accelerate import Accelerator
from lerobot.configs.train import TrainPipelineConfig
from lerobot.datasets import LeRobotDataset
from lerobot.processor import DataProcessorPipeline
from lerobot.utils.random_utils import deserialize_rng_state, serialize_rng_state
from torch.utils.data import DataLoader

from ..errors import CheckpointMismatch, StorageError
from ..loader.ranks import Ranks
from ..table.key_columns import EPISODE
from ..table.notes import spelled
from .checkpoint import START_ANEW, RandomState, RunState, load_random_states, load_state, save_state, state_folder
from .compatibility import changed
from .description import Description
from .entries import for_storage
from .loaders import HeldOut, RunReader, TrainingLoader
from .meta_folders import Datasets, MetaFolders
from .mixtures.reader import mixed_dataset
from .opening import tables_for_new_run, tables_found_again
from .pins import make_pins
from .preprocessing import fit_input_features, fit_preprocessor
from .stored_frames import stored_frames_note

if TYPE_CHECKING:
    from lerobot.distributed import ParallelDims

Loaders = tuple[TrainingLoader, DataLoader | None]
_ALL_RANKS = Ranks(None, None, None)
_DROPPED = ("drop_n_first_frames", "drop_n_last_frames")  # which the configurations of some policies have

logger = logging.getLogger("paimon_windows")


class TrainingRun:
    """All ranks make one together."""

    def __init__(self, cfg: TrainPipelineConfig, accelerator: Accelerator):
        self._cfg = cfg
        self._accelerator = accelerator
        self._augmentation_generator: torch.Generator | None = None
        # One rank looks at the tables, so that all get one version and one set of statistics, whatever is committed.
        opened = _ALL_RANKS.together("open the table", self._open_on_first_rank)[0]
        assert opened is not None
        self._tables, self._saved_loader = opened
        self._folders = MetaFolders()

    def _open_on_first_rank(self) -> tuple[list[Description], dict[str, Any] | None] | None:
        """The run's version of each table, and the loader's saved state if the run is resumed."""
        if not self._accelerator.is_main_process:
            return None
        folder = state_folder(self._cfg)
        if folder is None:
            return tables_for_new_run(self._cfg), None
        saved = load_state(folder)
        return tables_found_again(self._cfg, saved.tables), saved.loader

    def make_datasets(self, original: Callable[[TrainPipelineConfig], Datasets]) -> Datasets:
        cfg = self._cfg
        first, *others = self._tables
        deleted = set(first.episodes[EPISODE]).difference(first.lengths)
        ignored = deleted.intersection(cfg.dataset.episodes or ())
        if ignored:
            logger.info(f"Ignoring episodes that were deleted from the table: {spelled(ignored)}.")
        fit_input_features(cfg.trainable_config.input_features or {}, first, cfg.rename_map)
        by_table = [self._datasets_of(table, original) for table in self._tables]
        if not others:
            return by_table[0]
        trained, held_out = zip(*by_table, strict=True)
        eval_dataset = None
        if cfg.dataset.eval_split:
            eval_dataset = mixed_dataset(self._tables, held_out)
        return mixed_dataset(self._tables, trained), eval_dataset

    def _datasets_of(self, table: Description, original: Callable[[TrainPipelineConfig], Datasets]) -> Datasets:
        logger.info(f"Reading snapshot {table.snapshot_id} of {table.table}.")
        self._log_stored_frames(table)
        dataset, eval_dataset = self._folders.datasets(original, self._cfg, table, is_root=table is self._tables[0])
        is_new_run = self._saved_loader is None
        if is_new_run and sorted(dataset.episodes) != table.trained:
            raise changed("other episodes are selected or held out")
        return dataset, eval_dataset

    def _log_stored_frames(self, table: Description) -> None:
        cameras = [table.columns[name] for name in table.colour_cameras if name not in table.whites]
        if cameras and self._accelerator.is_main_process:
            logger.info(stored_frames_note(table.source().open(), cameras, table.small, for_storage(table.options)))

    def fit(self, preprocessor: DataProcessorPipeline) -> None:
        fit_preprocessor(preprocessor, self._tables, self._cfg.rename_map)

    def note_augmentation(self, step: object | None) -> None:
        """That on the GPU has a generator of its own, which LeRobot does not save."""
        if step is None:
            return
        generator = getattr(step, "_generator", None)
        if not isinstance(generator, torch.Generator):
            raise changed("the augmentation on the GPU has no _generator")
        self._augmentation_generator = generator

    def make_loaders(
        self,
        original: Callable[..., tuple[DataLoader, DataLoader | None]],
        dataset: LeRobotDataset,
        eval_dataset: LeRobotDataset | None,
        parallel_dims: ParallelDims,
    ) -> Loaders:
        self._loader = self._training_loader(dataset, parallel_dims)
        folder = state_folder(self._cfg)
        if folder is not None:
            self._resume_loader()
            self._resume_random_state(folder)
        eval_loader = None
        if eval_dataset is not None:
            eval_loader = self._eval_loader(original, eval_dataset, parallel_dims)
        self._folders.remove()
        _ALL_RANKS.together("hold the table's version", self._hold_version)
        return self._loader, eval_loader

    def _hold_version(self) -> None:
        """Once nothing can refuse the start any more, since the first checkpoint may be hours away."""
        if not self._accelerator.is_main_process:
            return
        if self._saved_loader is None:
            make_pins(self._tables)
        self._loader.state_dict()

    def _reader_for_policy(self, dataset: LeRobotDataset) -> RunReader:
        config = self._cfg.trainable_config
        return dataset.reader.dropping(*(getattr(config, name, 0) for name in _DROPPED))

    def _eval_loader(
        self,
        original: Callable[..., tuple[DataLoader, DataLoader | None]],
        dataset: LeRobotDataset,
        parallel_dims: ParallelDims,
    ) -> DataLoader | None:
        """LeRobot's own, so that the same frames make the same batches as on a folder."""
        held_out = HeldOut(dataset, self._reader_for_policy(dataset))
        # LeRobot would drop frames once more, and takes every episode for whole.
        cfg = copy.copy(self._cfg)
        cfg.policy = copy.copy(cfg.policy)
        cfg.reward_model = copy.copy(cfg.reward_model)
        for name in _DROPPED:
            setattr(cfg.trainable_config, name, 0)
        _, eval_loader = original(cfg, held_out, held_out, 0, parallel_dims)
        return eval_loader

    def _training_loader(self, dataset: LeRobotDataset, parallel_dims: ParallelDims) -> TrainingLoader:
        cfg = self._cfg
        reader = self._reader_for_policy(dataset)
        loader = TrainingLoader(
            reader.training_windows(),
            cfg.batch_size,
            shuffle="stratified",  # under the name that its saved states have
            seed=cfg.seed or 0,
            num_workers=cfg.num_workers,
            device=self._accelerator.device,
            rank=parallel_dims.dp_rank,
            world_size=parallel_dims.dp_world_size,
        )
        loader.reader = reader
        loader.keeps_workers = cfg.persistent_workers
        return loader

    def _resume_loader(self) -> None:
        assert self._saved_loader is not None
        try:
            self._loader.load_state_dict(self._saved_loader)
        except CheckpointMismatch as error:
            raise error.reworded(remedy=START_ANEW) from None

    def _resume_random_state(self, folder: Path) -> None:
        batch_size, ranks = load_random_states(folder)
        if batch_size != self._cfg.batch_size or len(ranks) != self._accelerator.num_processes:
            logger.info(
                f"The checkpoint had {len(ranks)} processes with batches of {batch_size}. The epoch goes on and no "
                "sample is lost or repeated, but the weights will differ from an unbroken run's."
            )
        if self._accelerator.process_index >= len(ranks):
            return
        own = ranks[self._accelerator.process_index]
        deserialize_rng_state(own["global"])
        if self._augmentation_generator is not None and own["augmentation"] is not None:
            self._augmentation_generator.set_state(own["augmentation"])

    def save(self, checkpoint: Path) -> None:
        """All ranks call it. LeRobot itself keeps the random state of the first alone."""
        own: RandomState = {"global": serialize_rng_state(), "augmentation": None}
        if self._augmentation_generator is not None:
            own["augmentation"] = self._augmentation_generator.get_state()
        ranks = _ALL_RANKS.together("save its random state", lambda: own)
        if not self._accelerator.is_main_process:
            return
        save_state(checkpoint, RunState(self._tables, self._loader.state_dict()), self._cfg.batch_size, ranks)
        with suppress(StorageError):  # which must not cost the checkpoint, and which the next batch will raise
            logger.info(f"The table's loader so far:\n{self._loader.report()}")
