"""Tells a program's `set_epoch` from Accelerate's own.

A `DataLoader` that Accelerate has prepared counts its passes, from 0 after any resume. It gives that count to its
sampler's `set_epoch` at the start of each pass, which would undo a loaded state. A program's `set_epoch` on that loader
arrives in just the same way, and must be heeded.

Accelerate lists a prepared loader as active just before its own call, and starts the sampler just after it. So a call
that may be Accelerate's is held back, and is dropped if the sampler's start follows with no further entry in that list.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class _HeldCall:
    epoch: int
    open_passes: int  # the sampler's entries in Accelerate's list. A pass that is broken off stays in it.


class EpochRequests:
    """Belongs to one sampler. Each method takes the function that really sets its epoch."""

    def __init__(self) -> None:
        self._held: _HeldCall | None = None

    def add(self, epoch: int, sampler: object, set_epoch: Callable[[int], None]) -> None:
        loaders = _active_loaders_over(sampler)
        call = _HeldCall(epoch, len(loaders))
        if call == self._held:  # Accelerate calls the sampler under each of its names
            return
        self.heed(set_epoch)
        may_be_count = bool(loaders) and epoch == getattr(loaders[-1], "iteration", None)
        if may_be_count:
            self._held = call
        else:
            set_epoch(epoch)

    def heed(self, set_epoch: Callable[[int], None]) -> None:
        """Before the sampler is used for anything but a pass, which shows that a held call was the program's."""
        held = self._held
        self._held = None
        if held is not None:
            set_epoch(held.epoch)

    def before_pass(self, sampler: object, set_epoch: Callable[[int], None]) -> None:
        if self._held is not None and self._held.open_passes == len(_active_loaders_over(sampler)):
            self._held = None
        self.heed(set_epoch)


def _active_loaders_over(sampler: object) -> list[Any]:
    """A program that has not imported Accelerate has none, and is spared the import."""
    state = sys.modules.get("accelerate.state")
    if state is None:
        return []
    return [loader for loader in state.GradientState().dataloader_references if _reads(loader, sampler)]


def _reads(loader: object, sampler: object) -> bool:
    """Accelerate may have put samplers of its own in between."""
    inner = loader
    while inner is not None and inner is not sampler:
        inner = getattr(inner, "batch_sampler", None)
    return inner is sampler
