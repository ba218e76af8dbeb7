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
        raise ArgumentError(f"{name} must be an integer, not {value!r}.", remedy="Give an int.")
    if minimum is not None and number < minimum:
        raise ArgumentError(f"{name} must be at least {minimum:,}, not {number:,}.", remedy="Give a larger number.")
    if maximum is not None and number > maximum:
        raise ArgumentError(f"{name} must be at most {maximum:,}, not {number:,}.", remedy="Give a smaller number.")
    return number


def finite(name: str, value: Any) -> float:
    """`value` as a finite float. An array or a tensor without axes counts."""
    number = value
    if getattr(value, "ndim", None) == 0:
        number = value.item()
    if isinstance(number, bool) or not isinstance(number, numbers.Real) or not math.isfinite(number):
        raise ArgumentError(f"{name} must be a finite number, not {value!r}.", remedy="Give an int or a float.")
    return float(number)


def integers(name: str, values: object, minimum: int | None) -> tuple[int, ...]:
    """A shape or size, as a tuple."""
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise ArgumentError(f"{name} must be a sequence of integers, not {values!r}.", remedy="Give a tuple or a list.")
    return tuple(integer(f"Each entry of {name}", value, minimum) for value in values)


def rate(name: str, value: object) -> float | None:
    """A positive float, unless it is None."""
    if value is None:
        return None
    number = finite(name, value)
    if number <= 0:
        raise ArgumentError(f"{name} must be a positive number, not {value!r}.", remedy="Give one above 0.")
    return number


def names(argument: str, given: Any) -> list[str]:
    """One alone stands for a list of it."""
    listed = [given]
    if isinstance(given, Iterable) and not isinstance(given, str):
        listed = list(given)
    if not all(isinstance(name, str) for name in listed):
        raise ArgumentError(f"{argument} must be a list of names, not {given!r}.", remedy="Give each name as text.")
    return listed


def choice(name: str, value: object, options: Collection[object]) -> None:
    if value not in tuple(options):
        raise ArgumentError(
            f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}.", remedy="Give one of those."
        )


def listing(items: Iterable[object], limit: int = 30) -> str:
    """The items for a message, cut short after `limit`."""
    shown = [repr(item) for item in items]
    if not shown:
        return "none"
    text = ", ".join(shown[:limit])
    if len(shown) > limit:
        text += f" and {len(shown) - limit:,} more"
    return text


def suggestion(name: object, known: Iterable[str]) -> str:
    """A sentence that proposes the nearest known name, with a space before it, or nothing."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1)
    if not nearest:
        return ""
    return f" Did you mean {by_lower_case[nearest[0]]!r}?"


def nearest_or(name: object, known: Iterable[str], remedy: str) -> str:
    """The remedy for an unknown name: the nearest known one, or `remedy` if none is near."""
    return suggestion(name, known).strip() or remedy


def require_column(argument: str, name: object, known: Collection[str], hint: str = "") -> None:
    """`hint` is a further remedy."""
    if isinstance(name, str) and name in known:
        return
    remedy = f"{suggestion(name, known)} {hint.strip()}".strip()
    raise ArgumentError(
        f"{argument} names {name!r}, which is not among the columns: {listing(known)}.",
        remedy=remedy or "Name one of those.",
    )


def per_column(argument: str, value: object, columns: Collection[str]) -> dict[str, Any]:
    """An optional `{column: setting}` argument as a dict whose keys are all in `columns`."""
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise ArgumentError(
            f"{argument} must be a dict with a column name for each key, not a {type(value).__name__}.",
            remedy=f'Give {argument}={{"column": ...}}.',
        )
    for name in value:
        require_column(argument, name, columns)
    return dict(value)
