"""`PerWindow`: a function for one window as a transform of batches."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from ..errors import ArgumentError
from .in_workers import InWorkers
from .joining import Unjoinable, join, length_of, require_one_form
from .randomness import borrowed_globals, drawing_from, parse_view, window_keys


class PerWindow:
    """Calls `function` on each window alone, with the global generators seeded from the window and the view.

    As a column's transform, `function` gets `(F, ...)`, and as a step of its own, a dict of such. Tensors that it
    returns are stacked, also inside dicts, tuples and dataclasses. Anything else makes a list.

    Args:
        function: It may draw from the global generators of torch, NumPy and Python.
        view: As for `ImageTransform`. Equal functions with one view draw the same.
    """

    def __init__(self, function: Callable[[Any], Any], view: int | None = None):
        if not callable(function) or isinstance(function, type):
            raise ArgumentError(
                f"PerWindow takes a callable, such as a function of one window, not {function!r}.",
                remedy="Pass a function or an instance.",
            )
        if isinstance(function, InWorkers):
            raise ArgumentError("InWorkers must be outermost.", remedy="Write InWorkers(PerWindow(function)).")
        self.function = function
        self.view = parse_view(view)

    def __call__(self, batch: Any) -> Any:
        columns = [batch]
        if isinstance(batch, Mapping):
            columns = list(batch.values())
        lengths = set(map(length_of, columns))
        if len(lengths) != 1 or 0 in lengths:
            raise ArgumentError(
                "PerWindow takes a tensor or a list with an entry for each window, or a dict of such.",
                remedy="Give it a whole batch, or a column of one.",
            )
        slots = range(lengths.pop())
        if isinstance(batch, Mapping):
            windows = [{name: each[slot] for name, each in batch.items()} for slot in slots]
        else:
            windows = [batch[slot] for slot in slots]
        results = call_for_each(self.function, windows, columns, self.view)
        try:
            return join(results, _stack)
        except Unjoinable as found:
            raise ArgumentError(
                f"The function of PerWindow gives {found}, which make no batch.",
                remedy="Give all windows one shape and dtype.",
            ) from None

    def __repr__(self) -> str:
        return f"PerWindow({self.function!r}, view={self.view})"


def call_for_each(
    function: Callable[[Any], Any], windows: Sequence[Any], columns: Sequence[Any], view: int | None
) -> list[Any]:
    """Seeds the global generators for each window: the CPU's, and that of the GPU which the columns are on."""
    keys = window_keys(len(windows), view)
    gpus = (each.device for each in columns if getattr(each, "is_cuda", False))
    device = next(gpus, torch.device("cpu"))
    results = []
    with borrowed_globals(device) as seed:
        for slot, window in enumerate(windows):
            seed(int(keys[slot]))
            with drawing_from(keys[slot : slot + 1]):
                results.append(function(window))
    return results


def _stack(values: Sequence[Any]) -> Any:
    if not isinstance(values[0], torch.Tensor):
        return list(values)
    require_one_form(values, 0)
    return torch.stack(list(values))
