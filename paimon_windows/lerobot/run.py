"""One run of `lerobot-train` on a table: its version of the table, its loaders, and its part of a checkpoint."""

from __future__ import annotations

import copy
import json
import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import datasets
import torch
from lerobot.utils.constants import TRAINING_STATE_DIR
from lerobot.utils.random_utils import deserialize_rng_state, serialize_rng_state

from ..errors import ArgumentError, CheckpointMismatch, StorageError, TableError
from ..loader.ranks import Ranks
from ..loader.window_loader import WindowLoader
from ..runtime.device.copies import BatchDict
from ..table.notes import spelled
from .compatibility import changed
from .description import Description, describe
from .episodes import TASK_INDEX
from .options import storage_options_of
from .reader import TableReader

STATE_FILE, RANDOM_FILE = "paimon_windows.json", "paimon_windows_random.pt"
_STATE_VERSION = 2
START_ANEW = "To train these weights on other data, start a new run with --policy.path=CHECKPOINT/pretrained_model."
_ALL_RANKS = Ranks(None, None, None)

logger = logging.getLogger("paimon_windows")


def state_folder(cfg: Any) -> Path | None:
    """Of the checkpoint that is being resumed."""
    return Path(cfg.checkpoint_path, TRAINING_STATE_DIR) if cfg.resume and cfg.checkpoint_path else None


class TrainingLoader(WindowLoader):
    """Accelerate leaves it alone, and it has the `sampler` and the `set_epoch` that the script asks for."""

    reader: TableReader
    keeps_workers: bool

    def __iter__(self) -> Iterator[BatchDict]:
        for batch in super().__iter__():
            yield self.reader.as_lerobot(batch, is_batch=True)
        if not self.keeps_workers:
            self.close()


class HeldOut(torch.utils.data.Dataset[dict[str, Any]]):
    """The evaluation's dataset, with the `hf_dataset` without which LeRobot would ignore --max_eval_samples."""

    def __init__(self, dataset: Any):
        self._reader, self.meta, self.episodes = dataset.reader, dataset.meta, dataset.episodes

    def __len__(self) -> int:
        return len(self._reader)

    def __getitem__(self, index: int) -> Any:
        return self._reader.get_item(index)

    def __getitems__(self, indices: list[int]) -> Any:
        return self._reader.get_items(indices)

    @property
    def absolute_to_relative_idx(self) -> Any:
        return self._reader.absolute_to_relative_idx

    @property
    def hf_dataset(self) -> Any:
        return datasets.Dataset.from_dict({TASK_INDEX: self._reader.task_numbers()})


class TrainingRun:
    """All ranks make one together."""

    def __init__(self, cfg: Any, accelerator: Any):
        self._cfg, self._accelerator = cfg, accelerator
        self._augmentation_generator: torch.Generator | None = None
        # One rank looks at the table, so that all get one version and one set of statistics, whatever is committed.
        opened = _ALL_RANKS.together("open the table", lambda: self._open() if accelerator.is_main_process else None)
        assert opened[0] is not None
        self._description, self._saved_loader = opened[0]

    def _open(self) -> tuple[Description, dict[str, Any] | None]:
        cfg, given = self._cfg, self._cfg.dataset
        if (folder := state_folder(cfg)) is not None:
            return self._restored(folder / STATE_FILE)
        description = describe(
            given.root,
            given.revision,
            storage_options_of(cfg),
            episodes=given.episodes,
            excluded=given.exclude_episodes or (),
            renamed=cfg.rename_map,
            needs_rgb_statistics=not given.use_imagenet_stats,
        )
        return description, None

    def _restored(self, path: Path) -> tuple[Description, dict[str, Any]]:
        given = self._cfg.dataset
        if not path.exists():
            raise CheckpointMismatch(
                f"{path} is missing, so the checkpoint is not of a run on a table.", remedy=START_ANEW
            )
        try:
            saved = json.loads(path.read_text())
            if saved["state_version"] > _STATE_VERSION:
                raise ValueError("it is from a newer version of paimon_windows")
            description, loader = Description(**saved["description"]), saved["loader"]
            if saved["state_version"] == 1:  # whose policy has learnt from videos as they are stored
                description = replace(description, is_upright=False)
        except (ValueError, KeyError, TypeError) as error:
            raise CheckpointMismatch(
                f"{path} cannot be read: {error}.", remedy="Resume from another checkpoint."
            ) from None
        if given.revision != description.revision:
            raise CheckpointMismatch(
                f"--dataset.revision is {given.revision}, but the run began with {description.revision}, and keeps "
                f"its snapshot {description.snapshot_id}.",
                remedy=START_ANEW,
            )
        description = replace(description, table=given.root, options=storage_options_of(self._cfg))
        try:
            description.source()
        except TableError as error:
            raise CheckpointMismatch(
                f"The run's version of the table is not there. {error} For lerobot-train, such a pin is "
                "--dataset.revision=NAME at the start of a run.",
                remedy=START_ANEW,
            ) from None
        return description, loader

    def make_datasets(self, original: Callable[[Any], Any]) -> Any:
        """LeRobot itself selects, splits and adjusts the statistics, from a `meta/` of the run's version."""
        description, given = self._description, self._cfg.dataset
        logger.info(f"Reading snapshot {description.snapshot_id} of {description.table}.")
        if deleted := set(given.episodes or ()) & (set(description.episodes["episode_index"]) - {*description.lengths}):
            logger.info(f"Ignoring episodes that were deleted from the table: {spelled(deleted)}.")
        names = [self._cfg.rename_map.get(name, name) for name in description.columns]
        if self._cfg.policy is not None and "action" not in names:
            raise ArgumentError(f"A policy learns the column 'action', and the table has only {', '.join(names)}.")
        local = copy.copy(self._cfg)
        local.dataset = replace(given, root=str(description.as_folder()), revision=None)
        return original(local)

    def note_augmentation(self, step: Any) -> None:
        """That on the GPU has a generator of its own, which LeRobot does not save."""
        if step is not None:
            if not isinstance(getattr(step, "_generator", None), torch.Generator):
                raise changed("the augmentation on the GPU has no _generator")
            self._augmentation_generator = step._generator

    def make_loaders(self, original: Callable[..., Any], dataset: Any, held_out: Any, dims: Any) -> tuple[Any, Any]:
        cfg = self._cfg
        drops = (getattr(cfg.trainable_config, f"drop_n_{end}_frames", 0) for end in ("first", "last"))
        self._loader = loader = TrainingLoader(
            dataset.reader.training_windows(*drops),
            cfg.batch_size,
            shuffle="stratified",  # under the name that its saved states have
            seed=cfg.seed or 0,
            num_workers=cfg.num_workers,
            device=self._accelerator.device,
            rank=dims.dp_rank,
            world_size=dims.dp_world_size,
        )
        loader.reader, loader.keeps_workers = dataset.reader, cfg.persistent_workers
        if (folder := state_folder(cfg)) is not None:
            self._resume(folder)
        if self._accelerator.is_main_process:
            loader.state_dict()  # holds the version from now on, since the first checkpoint may be hours away
        if held_out is None:
            return loader, None
        # LeRobot's own loader evaluates, so that the same frames make the same batches as on a folder.
        held_out = HeldOut(held_out)
        return loader, original(cfg, held_out, held_out, 0, dims)[1]

    def _resume(self, folder: Path) -> None:
        assert self._saved_loader is not None
        try:
            self._loader.load_state_dict(self._saved_loader)
        except CheckpointMismatch as error:
            raise CheckpointMismatch(f"{str(error).partition(' Use the same')[0]} {START_ANEW}") from None
        saved = torch.load(folder / RANDOM_FILE, weights_only=True)
        if (saved["batch_size"], len(saved["ranks"])) != (self._cfg.batch_size, self._accelerator.num_processes):
            logger.info(
                f"The checkpoint had {len(saved['ranks'])} processes with batches of {saved['batch_size']}. The epoch "
                "goes on and no sample is lost or repeated, but the weights will differ from an unbroken run's."
            )
        if self._accelerator.process_index < len(saved["ranks"]):
            own = saved["ranks"][self._accelerator.process_index]
            deserialize_rng_state(own["global"])
            if self._augmentation_generator is not None and own["augmentation"] is not None:
                self._augmentation_generator.set_state(own["augmentation"])

    def save(self, checkpoint: Path) -> None:
        """All ranks call it. LeRobot itself keeps the random state of the first alone."""
        generator = self._augmentation_generator
        own = {"global": serialize_rng_state(), "augmentation": None if generator is None else generator.get_state()}
        ranks = _ALL_RANKS.together("save its random state", lambda: own)
        if self._accelerator.is_main_process:
            (folder := checkpoint / TRAINING_STATE_DIR).mkdir(parents=True, exist_ok=True)
            torch.save({"batch_size": self._cfg.batch_size, "ranks": ranks}, folder / RANDOM_FILE)
            state = {"description": asdict(self._description), "loader": self._loader.state_dict()}
            (folder / STATE_FILE).write_text(json.dumps({"state_version": _STATE_VERSION, **state}))
            with suppress(StorageError):  # which must not cost the checkpoint, and which the next batch will raise
                logger.info(f"The table's loader so far:\n{self._loader.report()}")
