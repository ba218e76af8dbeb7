"""The policies that a read follows. They reach all that it calls, so no store or column passes them on."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from .policy import Policy, Retention

_BLANK = Policy()
_followed: ContextVar[tuple[CachePlan, set[str]] | None] = ContextVar("followed", default=None)


@dataclass(frozen=True)
class CachePlan:
    """A policy for each cache directory, as plain data. The blank plan serves for a look at a few rows."""

    policies: Mapping[str, Policy] = field(default_factory=dict)

    @contextmanager
    def followed(self) -> Iterator[set[str]]:
        """Gives the names of the entries that are used inside, and that are to be deleted once their frames close."""
        passing: set[str] = set()
        token = _followed.set((self, passing))
        try:
            yield passing
        finally:
            _followed.reset(token)

    def keeps(self, name: str) -> bool:
        return any(policy.retention(name) is Retention.KEPT for policy in self.policies.values())


def policy_of(directory: str) -> Policy:
    followed = _followed.get()
    return _BLANK if followed is None else followed[0].policies.get(directory, _BLANK)


def note_passing(name: str) -> None:
    if (followed := _followed.get()) is not None:
        followed[1].add(name)
