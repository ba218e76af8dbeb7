"""Checks of what users pass in, with messages that name the argument."""

from __future__ import annotations

import difflib
import math
import numbers
import operator
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from .errors import ArgumentError


def integer(name: str, value: Any, minimum: int | None = None, maximum: int | None = None) -> int:
    """`value` as an int. NumPy and torch integers count; booleans and floats do not."""
    try:
        number = operator.index(value)
    except TypeError:
        number = None
    if number is None or isinstance(value, bool):
        raise ArgumentError(f"{name} must be an integer, not {value!r}.")
    if minimum is not None and number < minimum:
        raise ArgumentError(f"{name} must be at least {minimum:,}, not {number:,}.")
    if maximum is not None and number > maximum:
        raise ArgumentError(f"{name} must be at most {maximum:,}, not {number:,}.")
    return number


def finite(name: str, value: Any) -> float:
    """`value` as a finite float."""
    number = value.item() if getattr(value, "ndim", None) == 0 else value
    if isinstance(number, bool) or not isinstance(number, numbers.Real) or not math.isfinite(number):
        raise ArgumentError(f"{name} must be a finite number, not {value!r}.")
    return float(number)


def integers(name: str, values: Any, minimum: int | None) -> tuple[int, ...]:
    """A shape or size, as a tuple."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise ArgumentError(f"{name} must be a sequence of integers, not {values!r}.")
    return tuple(integer(f"Each entry of {name}", value, minimum) for value in values)


def rate(name: str, value: Any) -> float | None:
    if value is not None and finite(name, value) <= 0:
        raise ArgumentError(f"{name} must be a positive number, not {value!r}.")
    return None if value is None else float(value)


def names(argument: str, given: Any) -> list[str]:
    """One alone stands for a list of it."""
    listed = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(name, str) for name in listed):
        raise ArgumentError(f"{argument} must be a list of names, not {given!r}.")
    return listed


def choice(name: str, value: Any, options: Collection[Any]) -> None:
    if value not in tuple(options):
        raise ArgumentError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}.")


def listing(items: Iterable[Any], limit: int = 30) -> str:
    """The items for a message, cut short after `limit`."""
    shown = [repr(item) for item in items]
    more = f" and {len(shown) - limit:,} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + more if shown else "none"


def suggestion(name: Any, known: Iterable[str]) -> str:
    """A sentence that proposes the nearest known name, with a space before it, or nothing."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""


def require_column(argument: str, name: Any, known: Collection[str], hint: str = "") -> None:
    if not isinstance(name, str) or name not in known:
        raise ArgumentError(
            f"{argument} names {name!r}, which is not among the columns: {listing(known)}."
            f"{suggestion(name, known)}{hint}"
        )


def per_column(argument: str, value: Any, columns: Collection[str]) -> dict[str, Any]:
    """An optional `{column: setting}` argument as a dict whose keys are all in `columns`."""
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise ArgumentError(f"{argument} must be a dict with a column name for each key, not a {type(value).__name__}.")
    for name in value:
        require_column(argument, name, columns)
    return dict(value)
