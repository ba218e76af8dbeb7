"""Gets a resumed fit's loader from `train_dataloader()` before Lightning does, as the unbroken fit got it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.trainer.connectors.data_connector import _request_dataloader

from .fit_progress import FitProgress


@dataclass(frozen=True)
class Reload:
    """The call of `train_dataloader()` whose result a fit goes on with."""

    epoch: int
    global_step: int  # the checkpoint's. An earlier call had an earlier one, which no checkpoint tells.
    is_due: bool  # whether the call is the next thing after the checkpoint, and not before it


def last_reload(trainer: Trainer, checkpoint: dict[str, Any], saved: dict[str, Any]) -> Reload:
    """`saved` is the loader's state."""
    every = trainer.reload_dataloaders_every_n_epochs  # type: ignore[attr-defined]
    if not every:
        return Reload(epoch=0, global_step=0, is_due=False)
    epoch = saved["epoch"]
    is_between_epochs = not saved["windows_done"]
    if not is_between_epochs and FitProgress(checkpoint).is_after_last_batch:  # a limit has ended the epoch early
        epoch += 1
        is_between_epochs = True
    epochs_since = epoch % every
    return Reload(epoch - epochs_since, checkpoint["global_step"], is_due=is_between_epochs and epochs_since == 0)


def keep_rhythm(trainer: Trainer, reload: Reload) -> None:
    """Lightning would count the epochs to the next reload from that of the resume."""
    epoch = reload.epoch
    if epoch > trainer.current_epoch:  # the fit has yet to run the last hooks of the epoch before
        epoch -= trainer.reload_dataloaders_every_n_epochs  # type: ignore[attr-defined]
    trainer.fit_loop._last_train_dl_reload_epoch = epoch


def training_data_in_advance(trainer: Trainer, reload: Reload) -> object:
    """Calls `train_dataloader()`, and has Lightning's own next call of it give that same result.

    Lightning would call it only after restoring its counts, which have to be corrected from the loader first.
    """
    loop = trainer.fit_loop
    source = loop._data_source
    with _counting_as_at(trainer, reload):
        data = _request_dataloader(source)

    def once() -> object:
        del source.dataloader
        return data

    source.dataloader = once  # type: ignore[method-assign]
    loop._combined_loader = None  # estimated_stepping_batches may have set up a loader that is not restored
    return data


@contextmanager
def _counting_as_at(trainer: Trainer, reload: Reload) -> Iterator[None]:
    """Inside, the module's `current_epoch` and `global_step` are those of the reload."""
    loop = trainer.fit_loop
    epochs: Any = loop.epoch_progress.current
    if trainer.lightning_module.automatic_optimization:
        steps = loop.epoch_loop.automatic_optimization.optim_progress.optimizer.step.total
    else:
        steps = loop.epoch_loop.manual_optimization.optim_step_progress.total

    before = epochs.processed, epochs.completed, steps.completed
    epochs.processed = reload.epoch
    epochs.completed = reload.epoch
    steps.completed = reload.global_step
    try:
        yield
    finally:
        epochs.processed, epochs.completed, steps.completed = before
