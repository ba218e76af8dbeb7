"""Replaces functions of LeRobot's training script. On anything but a table, each does what it did before."""

from __future__ import annotations

import functools
import logging
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from accelerate import Accelerator
from lerobot.configs.train import TrainPipelineConfig
from lerobot.datasets import LeRobotDataset, register_dataset_reader
from lerobot.scripts import lerobot_train

from ..errors import CheckpointMismatch
from . import reader
from .checkpoint import START_ANEW, STATE_FILE, state_folder
from .compatibility import require_functions
from .description import STORAGE_FORMAT
from .meta_folders import Datasets
from .options import names_table, refuse_secrets, refuse_unsupported, spell_tables_in_full
from .preprocessing import accept_own_step
from .run import Loaders, TrainingRun

if TYPE_CHECKING:
    from lerobot.distributed import ParallelDims

_CHECKPOINT_PARTS = ("policy", "optimizer", "scheduler", "preprocessor", "postprocessor", "accelerator", "ema")
# In the order in which the script calls them, each with its parameters.
REPLACED = {
    "submit_to_hf": ("cfg",),
    "make_accelerator": ("cfg",),
    "make_train_eval_datasets": ("cfg",),
    "make_reward_pre_post_processors": ("reward_cfg", "kwargs"),
    "make_pre_post_processors": ("policy_cfg", "pretrained_path", "pretrained_revision", "kwargs"),
    "_make_image_augmentation": ("cfg", "dataset", "device", "process_index"),
    "make_dataloaders": ("cfg", "dataset", "eval_dataset", "step", "parallel_dims"),
    "save_checkpoint": ("checkpoint_dir", "step", "cfg", *_CHECKPOINT_PARTS),
}
Original = Callable[..., Any]

logger = logging.getLogger("paimon_windows")


class Hooks:
    """A method for each of `REPLACED`, which gets the function that it replaces first."""

    _run: TrainingRun | None = None

    def submit_to_hf(self, original: Original, cfg: TrainPipelineConfig) -> object:
        if names_table(cfg.dataset.root):
            refuse_unsupported(cfg)
        return original(cfg)

    def make_accelerator(self, original: Original, cfg: TrainPipelineConfig) -> Accelerator:
        """The last call before the options are logged, and the first that all ranks make together."""
        self._run = None
        if not names_table(cfg.dataset.root):
            folder = state_folder(cfg)
            if folder is not None and (folder / STATE_FILE).exists():
                raise CheckpointMismatch("The run began on a table, and --dataset.root names none.", remedy=START_ANEW)
            return original(cfg)
        refuse_secrets(cfg)
        refuse_unsupported(cfg)
        cfg.dataset.video_backend = "pyav"  # which is what the checkpoints will say
        spell_tables_in_full(cfg)
        accelerator = original(cfg)
        lerobot_train.init_logging(accelerator=accelerator)
        logging.getLogger("pypaimon").setLevel(logging.WARNING)  # or LeRobot's log gets a line for each scan
        self._run = TrainingRun(cfg, accelerator)
        return accelerator

    def make_train_eval_datasets(self, original: Original, cfg: TrainPipelineConfig) -> Datasets:
        if self._run is None:
            logger.warning("--dataset.root names no Paimon table, so LeRobot's own loader reads this dataset.")
            return original(cfg)
        return self._run.make_datasets(original)

    def make_pre_post_processors(self, original: Original, *arguments: object, **named: object) -> object:
        preprocessor, postprocessor = original(*arguments, **named)
        if self._run is not None:
            self._run.fit(preprocessor)
        return preprocessor, postprocessor

    make_reward_pre_post_processors = make_pre_post_processors

    def _make_image_augmentation(self, original: Original, *arguments: object, **named: object) -> object:
        step = original(*arguments, **named)
        if self._run is not None:
            self._run.note_augmentation(step)
        return step

    def make_dataloaders(
        self,
        original: Original,
        cfg: TrainPipelineConfig,
        dataset: LeRobotDataset,
        eval_dataset: LeRobotDataset | None,
        step: int,
        parallel_dims: ParallelDims,
    ) -> Loaders:
        if self._run is None:
            return original(cfg, dataset, eval_dataset, step, parallel_dims)
        return self._run.make_loaders(original, dataset, eval_dataset, parallel_dims)

    def save_checkpoint(self, original: Original, checkpoint_dir: Path, *arguments: object, **named: object) -> object:
        if self._run is not None:
            self._run.save(checkpoint_dir)  # first, so that no checkpoint that looks whole lacks it
        return original(checkpoint_dir, *arguments, **named)


def _scripts() -> list[ModuleType]:
    """Under `python -m` or `accelerate launch -m`, the script that runs is a second copy of the module."""
    main = sys.modules["__main__"]
    main_file = Path(getattr(main, "__file__", None) or "")
    if main_file.name == Path(lerobot_train.__file__).name and hasattr(main, "train"):
        return [lerobot_train, main]
    return [lerobot_train]


def install() -> None:
    hooks = Hooks()
    for script in _scripts():
        require_functions(script, REPLACED)
        for name in REPLACED:
            original = getattr(script, name)
            replacement = functools.partial(getattr(hooks, name), original)
            setattr(script, name, functools.update_wrapper(replacement, original))
    accept_own_step()
    register_dataset_reader(STORAGE_FORMAT, reader.__name__)
