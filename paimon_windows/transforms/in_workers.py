"""`InWorkers`: a step of `transform=` that runs in the workers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..errors import ArgumentError


class InWorkers:
    """Runs `function` in the worker processes: ahead of the trainer, on the CPU, and before the copy to the device.

    That suits tokenisers and Hugging Face processors. Such steps come first in `transform=`. Each draws the random
    numbers that the bare function would. With threads, or without workers, it runs on the trainer's thread.

    Args:
        function: Of a column or of the whole batch. The workers get a copy of it when they start, so it must not read
            weights that are being trained, or anything else that changes. Lambdas and closures work.
    """

    def __init__(self, function: Callable[[Any], Any]):
        if not callable(function) or isinstance(function, type):
            raise ArgumentError(
                f"InWorkers takes a callable, such as a tokeniser, not {function!r}.",
                remedy="Pass a function or an instance.",
            )
        if isinstance(function, InWorkers):
            function = function.function
        self.function: Callable[[Any], Any] = function

    def __call__(self, batch: Any) -> Any:
        return self.function(batch)

    def __repr__(self) -> str:
        return f"InWorkers({self.function!r})"
