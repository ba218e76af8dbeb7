"""The callback that Lightning needs to resume a `WindowLoader` from every kind of checkpoint."""

from __future__ import annotations

from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from .loading.loader import WindowLoader


class LoaderCheckpoint(Callback):
    """Saves the training loader's state with each checkpoint, and restores it before training goes on.

    Lightning restores a loader only from a checkpoint taken within an epoch. From one at an epoch's end, which is
    its default, the loader would lose its snapshot.
    """

    def __init__(self, loader: WindowLoader):
        self._loader = loader

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._loader.synchronize()  # Lightning asks for len(loader) before the first pass

    def state_dict(self) -> dict[str, Any]:
        return self._loader.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._loader.load_state_dict(state_dict)
