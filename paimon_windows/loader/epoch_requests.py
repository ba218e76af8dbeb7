"""Tells a program's `set_epoch` from Accelerate's own.

A `DataLoader` that Accelerate has prepared counts its passes, from 0 after any resume. It gives that count to its
sampler's `set_epoch` at the start of each pass, which would undo a loaded state. A program's `set_epoch` on that loader
arrives in just the same way, and must be heeded.

Accelerate lists a prepared loader as active just before its own call, and starts the sampler just after it. So a call
that may be Accelerate's is held back, and is dropped if the sampler's start follows with no further entry in that list.
Where the call stack shows that a call is taken for the wrong one, and the epoch depends on it, that is refused.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from ..errors import ArgumentError
from ..runtime.callers import is_inside
from .cursor import Cursor


@dataclass(frozen=True)
class _Call:
    epoch: int
    open_passes: int  # the sampler's entries in Accelerate's list. A pass that is broken off stays in it.
    follows_break: bool  # the sampler's last pass is unfinished, and the list is as it was then
    is_accelerates: bool  # from the call stack, and so for refusals alone


class _PassStart(NamedTuple):
    entries: int  # the loader's own, in Accelerate's list
    iteration: int  # Accelerate's count


# For each prepared loader, the last start of its sampler, until that has given its last step.
_unfinished: WeakKeyDictionary[object, _PassStart] = WeakKeyDictionary()


class EpochRequests:
    """Belongs to one sampler. Its methods take the function that really sets the epoch."""

    def __init__(self, cursor: Cursor):
        self._cursor = cursor
        self._held: _Call | None = None

    def add(self, epoch: int, sampler: object, set_epoch: Callable[[int], None]) -> None:
        loaders = _active_loaders_over(sampler)
        start = _unfinished.get(loaders[-1]) if loaders else None
        follows_break = start is not None and start.entries == loaders.count(loaders[-1])
        call = _Call(epoch, len(loaders), follows_break, _is_accelerate_counting())
        earlier = self._held
        self._held = None
        if earlier is not None and earlier.open_passes != call.open_passes:
            self._apply(earlier, set_epoch)
        if loaders and _may_be_count(call, loaders[-1]):
            self._held = call
        else:
            self._apply(call, set_epoch)

    def before_read(self, set_epoch: Callable[[int], None]) -> None:
        """Before the sampler's position is read, which a subclass or a wrapper may also do as a pass starts."""
        held = self._held
        if held is None:
            return
        if held.follows_break:
            self._held = None
            self._apply(held, set_epoch)
        else:
            self._require_no_loss(held)

    def forget(self) -> None:
        """A loaded state replaces the epoch, whoever asked for it."""
        self._held = None

    def before_pass(self, sampler: object, set_epoch: Callable[[int], None]) -> None:
        loaders = _active_loaders_over(sampler)
        if loaders:
            loader = loaders[-1]
            _unfinished[loader] = _PassStart(loaders.count(loader), loader.iteration)
        held = self._held
        self._held = None
        if held is None:
            return
        if held.open_passes == len(loaders):
            self._require_no_loss(held)
        else:
            self._apply(held, set_epoch)

    def note_last_step(self, sampler: object) -> None:
        for loader in _active_loaders_over(sampler):
            _unfinished.pop(loader, None)

    def _apply(self, call: _Call, set_epoch: Callable[[int], None]) -> None:
        current = self._cursor.position.epoch
        if call.is_accelerates and call.epoch != current:
            raise ArgumentError(
                f"Accelerate's own count of passes would move the WindowSampler from epoch {current} to epoch "
                f"{call.epoch}.",
                remedy=(
                    "Give the DataLoader the sampler itself as its batch_sampler, or leave the DataLoader out of "
                    "prepare."
                ),
            )
        set_epoch(call.epoch)

    def _require_no_loss(self, call: _Call) -> None:
        """For a call that is taken to be Accelerate's."""
        if not call.is_accelerates and call.epoch != self._cursor.position.epoch:
            raise ArgumentError(
                "After a prepared DataLoader's pass was broken off, its WindowSampler cannot tell "
                f"set_epoch({call.epoch}) from Accelerate's own count of passes.",
                remedy="Start that DataLoader's next pass right after set_epoch, or leave it out of prepare.",
            )


def _may_be_count(call: _Call, loader: Any) -> bool:
    if call.epoch != loader.iteration or loader.end_of_dataloader:
        return False
    if call.follows_break:  # unless the loader has ended its pass without the sampler's last steps, and counted it
        return call.epoch == _unfinished[loader].iteration + 1
    return True


def _is_accelerate_counting() -> bool:
    is_starting = is_inside("accelerate", "DataLoaderShard.__iter__", "DataLoaderDispatcher.__iter__")
    return is_starting and is_inside("accelerate", "DataLoaderShard.set_epoch", "DataLoaderDispatcher.set_epoch")


def _active_loaders_over(sampler: object) -> list[Any]:
    """A program that has not imported Accelerate has none, and is spared the import."""
    state = sys.modules.get("accelerate.state")
    if state is None:
        return []
    return [loader for loader in state.GradientState().dataloader_references if _reads(loader, sampler)]


def _reads(loader: object, sampler: object) -> bool:
    """Accelerate and the program may have put samplers of their own in between."""
    waiting = [loader]
    seen = set()
    while waiting:
        outer = waiting.pop()
        if outer is sampler:
            return True
        if outer is not None and id(outer) not in seen:
            seen.add(id(outer))
            waiting += [getattr(outer, "batch_sampler", None), getattr(outer, "sampler", None)]
    return False
