"""What one of Trainer's checkpoints needs in order to resume exactly."""

from __future__ import annotations

import inspect
import json
import math
import random
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from transformers import PreTrainedModel, TrainerState
from transformers.trainer import TRAINER_STATE_NAME

from ..errors import CheckpointMismatch
from ..loader.window_loader import WindowLoader
from ..plan.schedule import Position
from ..transforms.randomness import borrowed_globals
from .replacing import replaced

STATE_FILE = "window_loader.json"
_OR_START_OVER = "pass ignore_data_skip=True, which starts the epoch over, on the data as it was opened."


class Generators:
    """The global generators, as they are when this is made."""

    def __init__(self, device: torch.device):
        self._device = device
        self._python = random.getstate()
        self._numpy = np.random.get_state()
        self._torch = torch.get_rng_state()
        self._cuda = None
        if device.type == "cuda":
            self._cuda = torch.cuda.get_rng_state(device)

    @contextmanager
    def brought_back(self) -> Iterator[None]:
        with borrowed_globals(self._device):
            random.setstate(self._python)
            np.random.set_state(self._numpy)
            torch.set_rng_state(self._torch)
            if self._cuda is not None:
                torch.cuda.set_rng_state(self._cuda, self._device)
            yield


@dataclass(frozen=True)
class Moment:
    """Where the data and the generators stand when the weights have had `updates`, and the next one has not begun."""

    updates: int
    position: Position
    generators: Generators


def keeping_weight_names(model: torch.nn.Module) -> AbstractContextManager[None]:
    """Around saving. Many models, ViT and PaliGemma among them, would give their weights the names of an older layout.

    `from_pretrained` takes either. But Trainer's resume skips the renamed weights, with no more than a line in the log.
    """
    if not isinstance(model, PreTrainedModel):
        return nullcontext()
    if "save_original_format" in inspect.signature(PreTrainedModel.save_pretrained).parameters:
        return replaced(model, "save_pretrained", partial(model.save_pretrained, save_original_format=False))
    return replaced(model, "_checkpoint_conversion_mapping", {})  # transformers 4


class LoadResult(Protocol):
    """Of a module's `load_state_dict`."""

    missing_keys: list[str]
    unexpected_keys: list[str]


def require_weights_loaded(load_result: LoadResult, checkpoint: Path) -> None:
    """Tied weights are always missing, so only a checkpoint that also has others in their place is refused."""
    if load_result.missing_keys and load_result.unexpected_keys:
        raise CheckpointMismatch(
            f"{checkpoint} has weights such as {load_result.unexpected_keys[0]!r}, but the model has "
            f"{load_result.missing_keys[0]!r}, so {len(load_result.missing_keys):,} would not be restored.",
            remedy=(
                "Resume with the same model and version of transformers, or load it with from_pretrained and start a "
                "new run."
            ),
        )


def save_position(loader: WindowLoader, position: Position, checkpoint: Path) -> None:
    checkpoint.mkdir(parents=True, exist_ok=True)
    (checkpoint / STATE_FILE).write_text(json.dumps(loader._cursor.state_dict(position), indent=2))


def load_position(loader: WindowLoader, checkpoint: Path, accumulation: int) -> None:
    """All ranks call it. If it fails on one, all raise."""

    def load() -> None:
        try:
            saved = json.loads((checkpoint / STATE_FILE).read_text())
        except (FileNotFoundError, ValueError) as error:
            raise CheckpointMismatch(
                f"{checkpoint / STATE_FILE} is missing or damaged, so the place in the data is unknown: {error}.",
                remedy=f"Resume from a checkpoint that WindowTrainer wrote, or {_OR_START_OVER}",
            ) from None
        try:
            loader.load_state_dict(saved)
        except CheckpointMismatch as error:
            raise error.reworded(
                cause=f"{checkpoint}: {error.cause}", remedy=f"{error.remedy} For that, {_OR_START_OVER}"
            ) from error
        _require_trainers_place(loader, checkpoint, accumulation)

    loader._cursor.ranks.all_or_none("resume", load)


def _require_trainers_place(loader: WindowLoader, checkpoint: Path, accumulation: int) -> None:
    """Trainer works out the epoch, and the batches that are left of it, from its count of updates alone."""
    updates = TrainerState.load_from_json(str(checkpoint / TRAINER_STATE_NAME)).global_step
    updates_per_epoch = math.ceil(len(loader) / accumulation)
    epoch, updates_in_epoch = divmod(updates, updates_per_epoch)
    cursor = loader._cursor
    saved = cursor.position
    expected = cursor.position_after(epoch, updates_in_epoch * accumulation)
    if (saved.epoch, saved.done) != (expected.epoch, expected.done):
        raise CheckpointMismatch(
            f"{checkpoint} was saved after {saved.done:,} windows of epoch {saved.epoch}, but with "
            f"{cursor.share.global_batch_size * accumulation:,} windows in an update, Trainer takes its step "
            f"{updates:,} to be after {expected.done:,} of epoch {expected.epoch}.",
            remedy=(
                "Keep dataloader_drop_last, and the product of per_device_train_batch_size, the processes and "
                "gradient_accumulation_steps, as they were. If they are, an epoch of that run was cut short or started "
                f"over. To go on all the same, {_OR_START_OVER}"
            ),
        )
