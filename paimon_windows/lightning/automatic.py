"""The callback that Lightning adds to every `Trainer`, through the entry point in `pyproject.toml`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, TypeGuard

from lightning.pytorch import Callback, LightningModule, Trainer

from ..errors import OtherWindows
from .checkpoint import LoaderCheckpoint, replace_state, saved_state
from .reloading import Reload, keep_rhythm, last_reload, training_data_in_advance

if TYPE_CHECKING:
    from ..loader.window_loader import WindowLoader


def _is_window_loader(data: object) -> TypeGuard[WindowLoader]:
    """A program that has not imported the class has none, and is spared the import."""
    module = sys.modules.get("paimon_windows.loader.window_loader")
    return module is not None and isinstance(data, module.WindowLoader)


class AutomaticLoaderCheckpoint(Callback):
    """A `LoaderCheckpoint` for the `WindowLoader` that a fit turns out to train on.

    It does nothing, and adds nothing to checkpoints, in a fit on other data or with a `LoaderCheckpoint` of its own.
    """

    def __init__(self) -> None:
        self._is_in_charge = False
        self._callback: LoaderCheckpoint | None = None
        self._unloaded: dict[str, Any] | None = None  # a checkpoint whose loader cannot be asked for yet
        self._reload: Reload | None = None  # for which a resumed fit's loader was made

    @property
    def state_key(self) -> str:
        """So that a checkpoint resumes the same with either."""
        return LoaderCheckpoint.__qualname__

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage != "fit":
            return
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        has_own = any(isinstance(each, LoaderCheckpoint) for each in callbacks)
        # A list of callbacks that has served another Trainer holds that one's too.
        first = next(each for each in callbacks if isinstance(each, AutomaticLoaderCheckpoint))
        self._is_in_charge = first is self and not has_own
        self._callback = None
        self._unloaded = None
        self._reload = None
        self._follow(trainer.fit_loop._data_source.instance)

    def _follow(self, data: object) -> None:
        """Gives the fit's training data a `LoaderCheckpoint`, if it is a `WindowLoader`."""
        if not self._is_in_charge or not _is_window_loader(data):
            self._callback = None
        elif self._callback is None or self._callback.loader is not data:
            self._callback = LoaderCheckpoint(data)

    # Resuming

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if not self._is_in_charge or trainer.state.fn != "fit":
            return
        if saved_state(checkpoint, self.state_key) is None:
            return
        self._unloaded = checkpoint
        # A loader from train_dataloader() cannot be asked for until the module is on its device.
        is_on_device = trainer.strategy.restore_checkpoint_after_setup
        if self._callback is not None or is_on_device:
            self._load(trainer, pl_module)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._load(trainer, pl_module)
        if self._callback is not None:
            self._callback.on_fit_start(trainer, pl_module)

    def _load(self, trainer: Trainer, pl_module: LightningModule) -> None:
        checkpoint = self._unloaded
        if checkpoint is None:
            return
        self._unloaded = None
        saved = saved_state(checkpoint, self.state_key)
        assert saved is not None
        reload = None
        if self._callback is None:
            reload = last_reload(trainer, checkpoint, saved)
            self._reload = reload
            self._follow(training_data_in_advance(trainer, reload))
        if self._callback is None:
            return
        try:
            self._callback.on_load_checkpoint(trainer, pl_module, checkpoint)
        except OtherWindows:
            if reload is None or not reload.is_due:
                raise
            # The state is that of the last epoch's loader. An unbroken fit would go on with this new one too.
            loader = self._callback.loader
            loader.set_epoch(saved["epoch"])
            replace_state(checkpoint, self.state_key, saved, loader.state_dict())
            self._callback.on_load_checkpoint(trainer, pl_module, checkpoint)

    # Following the fit

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._follow(trainer.train_dataloader)
        if self._reload is not None:
            keep_rhythm(trainer, self._reload)
        if self._callback is not None:
            self._callback.on_train_start(trainer, pl_module)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._follow(trainer.train_dataloader)  # which a reload may have replaced
        if self._callback is not None:
            self._callback.on_train_epoch_start(trainer, pl_module)

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: object, batch_idx: int) -> None:
        if self._callback is not None:
            self._callback.on_train_batch_start(trainer, pl_module, batch, batch_idx)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: object, **__: object) -> None:
        if self._callback is not None:
            self._callback.on_train_batch_end(trainer, pl_module)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._callback is not None:
            self._callback.on_train_epoch_end(trainer, pl_module)

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if self._callback is not None:
            self._callback.on_save_checkpoint(trainer, pl_module, checkpoint)
