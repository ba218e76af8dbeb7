"""Finds out who is calling, for refusals alone. No batch, order or state may depend on an answer from here.

Trainers and wrappers skip, divide and restore batches without saying so, and only the call stack reveals that.
"""

from __future__ import annotations

import inspect
from types import FrameType
from typing import Any


def _frame_of(package: str, functions: tuple[str, ...]) -> FrameType | None:
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_qualname in functions and package in frame.f_globals.get("__name__", ""):
            return frame
        frame = frame.f_back
    return None


def is_inside(package: str, *functions: str) -> bool:
    """Whether this call comes from one of a package's functions, each named like `"Class.method"`."""
    return _frame_of(package, functions) is not None


def arguments_of(package: str, *functions: str) -> list[Any] | None:
    """The positional arguments of that function, if this call comes from inside it."""
    frame = _frame_of(package, functions)
    if frame is None:
        return None
    arguments = inspect.getargvalues(frame)
    return [arguments.locals[name] for name in arguments.args]


def caller(package: str, *methods: str) -> Any:
    """The object whose method this call comes from, or None."""
    arguments = arguments_of(package, *methods)
    if arguments is None:
        return None
    return arguments[0]
