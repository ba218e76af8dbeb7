"""For the few places where Trainer offers no hook."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    """Replaces an attribute or a method for a while. It must exist, so that a renamed one is an error."""
    original = getattr(owner, name)
    is_own = name in vars(owner)  # and not its class's
    setattr(owner, name, value)
    try:
        yield
    finally:
        if is_own:
            setattr(owner, name, original)
        else:
            delattr(owner, name)
