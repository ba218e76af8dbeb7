"""Says which of a mixture's tables an error is about."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ...errors import PaimonWindowsError
from ...table.storage.names import absolute
from ..entries import MORE_TABLES, WHERE

_ONLY_FOR_THE_ROOT = "--dataset.exclude_episodes"


@contextmanager
def naming_the_table(places: Sequence[str], number: int) -> Iterator[None]:
    try:
        yield
    except PaimonWindowsError as error:
        if len(places) == 1:
            raise
        remedy = error.remedy
        if number > 0 and _ONLY_FOR_THE_ROOT in remedy:
            remedy += f" That flag does not reach {MORE_TABLES}: there, label the episodes and filter with {WHERE}."
        cause = f"In the mixture's table {absolute(places[number])}: {error.cause}"
        raise error.reworded(cause=cause, remedy=remedy) from error.__cause__
