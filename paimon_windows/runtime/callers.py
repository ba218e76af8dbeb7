"""Finds out who is calling. Trainers and wrappers change what a call means without saying so in its arguments."""

from __future__ import annotations

import inspect
from typing import Any


def call_of(package: str, *functions: str) -> dict[str, Any] | None:
    """The local variables of a package's function, such as `"Class.method"`, if this call comes from inside it."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_qualname in functions and package in frame.f_globals.get("__name__", ""):
            return dict(frame.f_locals)
        frame = frame.f_back
    return None


def caller(package: str, method: str) -> Any:
    """The object whose method this call comes from, or None."""
    return (call_of(package, method) or {}).get("self")
