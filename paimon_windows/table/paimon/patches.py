"""Replaces functions of pypaimon for the length of our own calls. The rest of the program still gets the originals."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any


class Patches:
    """Some replacements that take effect together, in the thread that asks for them."""

    def __init__(self, name: str):
        self._are_active = ContextVar(name, default=False)

    def are_active(self) -> bool:
        return self._are_active.get()

    @contextmanager
    def active(self) -> Iterator[None]:
        token = self._are_active.set(True)
        try:
            yield
        finally:
            self._are_active.reset(token)

    def add(self, owner: object, name: str, replacement: Callable[..., Any]) -> None:
        """`owner` is a class or a module. `replacement` gets the original function, and then its arguments."""
        original = getattr(owner, name)

        def either(*given: Any, **named: Any) -> Any:
            if self._are_active.get():
                return replacement(original, *given, **named)
            return original(*given, **named)

        setattr(owner, name, either)
