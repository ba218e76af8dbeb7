"""The policies that a read follows. They reach all that it calls, so no store or column passes them on."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

from .policy import Policy, Retention

_BLANK = Policy()
_followed: ContextVar[_Followed | None] = ContextVar("followed", default=None)


@dataclass(frozen=True)
class CachePolicies:
    """A policy for each cache directory, as plain data. Without any, it serves for a look at a few rows."""

    policies: Mapping[str, Policy] = field(default_factory=dict)

    @contextmanager
    def followed(self) -> Iterator[set[str]]:
        """Gives the names of the entries that are used inside, and that are to be deleted once their frames close."""
        passing: set[str] = set()
        token = _followed.set(_Followed(self.policies, passing))
        try:
            yield passing
        finally:
            _followed.reset(token)

    def keeps(self, name: str) -> bool:
        return any(policy.retention(name) is Retention.KEPT for policy in self.policies.values())


class _Followed(NamedTuple):
    policies: Mapping[str, Policy]
    passing: set[str]


def policy_of(directory: str) -> Policy:
    """The one that the running read follows for that cache."""
    followed = _followed.get()
    if followed is None:
        return _BLANK
    return followed.policies.get(directory, _BLANK)


def note_passing(name: str) -> None:
    """Says that the running read has used an entry that is to be deleted once its frames close."""
    followed = _followed.get()
    if followed is not None:
        followed.passing.add(name)
