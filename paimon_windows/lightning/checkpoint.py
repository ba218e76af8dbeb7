"""The callback that Lightning needs to resume a `WindowLoader` from every kind of checkpoint."""

from __future__ import annotations

import inspect
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from lightning.pytorch import Callback, LightningModule, Trainer

from ..errors import ArgumentError
from ..plan.schedule import Position
from .fit_progress import FitProgress

if TYPE_CHECKING:
    from ..loader.window_loader import WindowLoader


@dataclass(frozen=True)
class _Trained:
    """How far the data has gone into the weights. The loader is ahead of that during a step and an accumulation."""

    position: Position
    updates: int  # of the weights, by then
    batches_in_epoch: int
    batches_in_all: int  # of the whole fit
    is_epoch_over: bool


class LoaderCheckpoint(Callback):
    """Makes a resumed fit go on with the first batch that the checkpoint's weights have not had.

    Lightning alone does not restore a loader from a checkpoint at an epoch's end, which is its default. It also counts
    an epoch as finished when a stop cuts it short, and a batch as done when it failed or its gradients were still being
    accumulated. So this saves the position of the last update, and on a resume sets Lightning's counts to match it.

    A fit that trains on a `WindowLoader` itself gets this unasked. Add it where the loader is inside a wrapper.
    """

    def __init__(self, loader: WindowLoader):
        from ..loader.window_loader import WindowLoader

        if not isinstance(loader, WindowLoader):
            raise ArgumentError(
                f"LoaderCheckpoint takes the WindowLoader that the fit trains on, not a {type(loader).__name__}.",
                remedy="Use a WindowLoader in place of a DataLoader, and a Mixture for several datasets.",
            )
        self.loader = loader
        self._cursor = loader._cursor
        self._trained: _Trained | None = None
        self._epoch_to_end: int | None = None  # one that was saved between its last batch and its end hooks

    # Following the fit

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._epoch_to_end = None

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.loader.synchronize()  # Lightning asks for len(loader) before the first pass

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._trained = self._as_of_now(trainer)
        if self._epoch_to_end is not None:
            # Lightning goes back into that epoch, and may ask it for a batch.
            self._cursor.resume_at(Position(self._epoch_to_end, self._cursor.reader.epoch_length))
            self._epoch_to_end = None

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Lightning's counts of batches may still be those of the epoch before.
        self._trained = replace(self._as_of_now(trainer), batches_in_epoch=0, is_epoch_over=False)

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: object, batch_idx: int) -> None:
        if batch_idx != 0:
            return
        fetches_later = "dataloader_iter" in inspect.signature(pl_module.training_step).parameters
        if not fetches_later:
            self._check_first_batch(trainer)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: object, **__: object) -> None:
        self._catch_up(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        position = self._cursor.position
        if position.done == self._cursor.reader.epoch_length:  # as on_train_start left it, which would bar a refresh()
            self._cursor.move_to(Position(position.epoch + 1))
        has_reached_max_steps = 0 <= trainer.max_steps <= trainer.global_step
        is_stopping = trainer.should_stop or has_reached_max_steps
        if trainer.is_last_batch or not is_stopping:
            assert self._trained is not None
            self._trained = replace(self._trained, is_epoch_over=True)

    def _as_of_now(self, trainer: Trainer) -> _Trained:
        batches = trainer.fit_loop.epoch_loop.batch_progress
        return _Trained(
            position=self._cursor.position,
            updates=_updates(trainer),
            batches_in_epoch=batches.current.ready,
            batches_in_all=batches.total.ready,
            is_epoch_over=batches.is_last_batch,
        )

    def _catch_up(self, trainer: Trainer) -> None:
        """After an update, all batches so far are in the weights."""
        if self._trained is not None and _updates(trainer) != self._trained.updates:
            self._trained = self._as_of_now(trainer)

    def _check_first_batch(self, trainer: Trainer) -> None:
        if trainer.train_dataloader is self.loader:
            self._require_whole_epochs(trainer)
            return
        position = self._cursor.position
        has_given_batch = position.done > 0 or position.epoch > trainer.current_epoch
        if not has_given_batch:
            raise ArgumentError(
                "The fit does not read the WindowLoader that LoaderCheckpoint was given, so no checkpoint would "
                "resume exactly.",
                remedy="Leave the callback out, or build the loader once and train on that one.",
            )
        if position.done and self._cursor.steps_done(position) > 1:
            raise ArgumentError(
                "Something between the WindowLoader and Lightning reads ahead, as Lightning does when a wrapper has "
                "no __len__, so a resume would lose batches.",
                remedy="Give the wrapper a __len__, or pass the loader itself to fit.",
            )

    def _require_whole_epochs(self, trainer: Trainer) -> None:
        steps = len(self.loader)
        is_unlimited = isinstance(trainer.limit_train_batches, float) and trainer.limit_train_batches == 1
        if is_unlimited and trainer.num_training_batches < steps:
            raise ArgumentError(
                f"The loader now has {steps:,} batches, but Lightning ends each epoch after the "
                f"{trainer.num_training_batches:,} that it had before.",
                remedy="Set reload_dataloaders_every_n_epochs=1, and return the loader from train_dataloader().",
            )

    # Saving

    def state_dict(self) -> dict[str, Any]:
        if self._trained is None:
            return self.loader.state_dict()
        return self._cursor.state_dict(self._trained.position)

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        self._catch_up(trainer)  # another callback may save before this one has seen the batch end
        trained = self._trained
        if trained is None:
            return
        replace_state(checkpoint, self.state_key, self.loader.state_dict(), self.state_dict())
        FitProgress(checkpoint).set_batches(trained.batches_in_epoch, trained.batches_in_all, trained.is_epoch_over)

    # Resuming

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.loader.load_state_dict(state_dict)
        self._trained = None

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn != "fit":
            return
        saved = saved_state(checkpoint, self.state_key)
        if saved is None:
            return
        self.load_state_dict(saved)
        self._cursor.resume_at(self._align(FitProgress(checkpoint), saved["epoch"]))
        replace_state(checkpoint, self.state_key, saved, self.loader.state_dict())  # which Lightning loads later

    def _align(self, progress: FitProgress, saved_epoch: int) -> Position:
        """Sets Lightning's counts to where the fit has to go on, and returns the loader's position for that."""
        cursor = self._cursor
        position = cursor.position
        ended = progress.epochs_ended
        if progress.has_failed_batch:  # only where this callback did not correct it on saving
            if position != cursor.position_after(ended, progress.batches_taken):
                return position
            position = cursor.position_after(ended, progress.batches_taken - 1)
        elif progress.is_after_last_batch:
            return self._align_after_last_batch(progress)
        else:
            is_in_other_epoch = saved_epoch not in (ended - 1, ended)
            has_begun_anew = position == Position(saved_epoch) and progress.batches_taken > 0
            if is_in_other_epoch or has_begun_anew:
                return position  # the loader's epochs are not the fit's, which its next pass refuses
        if position.done:
            # By the loader, since another global batch size makes another number of batches of the same windows.
            progress.resume_within(position.epoch, cursor.steps_done(position))
        else:
            progress.resume_before(position.epoch)
        return position

    def _align_after_last_batch(self, progress: FitProgress) -> Position:
        """The epoch is over, even if a limit has kept the loader from its end."""
        epoch = progress.epochs_ended
        if progress.is_in_batch_end_hook:
            epoch += 1
        elif progress.is_before_epoch_end_hook:
            progress.resume_within(epoch, progress.batches_taken, is_after_last=True)
            self._epoch_to_end = epoch
            return Position(epoch + 1)
        progress.resume_before(epoch)
        return Position(epoch)


def saved_state(checkpoint: dict[str, Any], state_key: str) -> dict[str, Any] | None:
    """The callback's. From a fit that ran without it, Lightning's own copy, if that fit had one `WindowLoader`."""
    saved = checkpoint["callbacks"].get(state_key)
    if saved:
        return saved
    loop = checkpoint.get("loops", {}).get("fit_loop", {})
    states = loop.get("state_dict", {}).get("combined_loader", [])
    is_ours = len(states) == 1 and isinstance(states[0], dict) and "windows_done" in states[0]
    if is_ours:
        return states[0]
    return None


def replace_state(checkpoint: dict[str, Any], state_key: str, old: dict[str, Any], new: dict[str, Any]) -> None:
    """A checkpoint has the loader's state twice: as the callback's, and as Lightning's own copy, which is `old`."""
    checkpoint["callbacks"][state_key] = new
    FitProgress(checkpoint).replace_loader_state(old, new)


def _updates(trainer: Trainer) -> int:
    """Only the module knows when a manual optimisation updates the weights, so there every batch counts."""
    if trainer.lightning_module.automatic_optimization:
        return trainer.global_step
    return trainer.fit_loop.epoch_loop.batch_progress.total.processed  # type: ignore[attr-defined]
