"""`where=` and `anchors=`, evaluated on the rows that come back. Pushing one down would tie the cached rows to it."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..digests import digest
from .snapshot import Snapshot, Split

_COMPARISONS = {
    "equal": pc.equal,
    "lessThan": pc.less,
    "lessOrEqual": pc.less_equal,
    "greaterThan": pc.greater,
    "greaterOrEqual": pc.greater_equal,
}
# NaN is neither less nor more than a number, so the opposite of `<` is not `>=`.
_OPPOSITES = {"and": "or", "equal": "notEqual", "in": "notIn", "between": "notBetween", "like": "notLike"}
_OPPOSITES |= {"isNull": "isNotNull", "isTrue": "isNotTrue", "isFalse": "isNotFalse"}
_OPPOSITES |= {name: f"not {name}" for name in ("lessThan", "lessOrEqual", "greaterThan", "greaterOrEqual")}
_NEGATIONS = {negation: method for method, negation in _OPPOSITES.items()}


@dataclass(frozen=True)
class Filter:
    """A test of one column against literals or, without a column, a combination of `operands`.

    `NOT` is moved down to the tests, so a test that SQL would call unknown can simply fail.
    """

    method: str
    column: str | None
    operands: tuple[Any, ...]
    component: tuple[int, ...] = ()  # of a column of lists

    def __str__(self) -> str:
        """A spelling that ignores spacing, quoting and the case of keywords. Checkpoints hold it."""
        if self.method in ("and", "or"):
            return "(" + f" {self.method} ".join(map(str, self.operands)) + ")"
        if self.column is None:
            return f"({self.operands[0]}) {self.method}"
        subject = [self.column, *(f"[{number}]" for number in self.component)]
        return " ".join([*subject, self.method, *(repr(str(literal.as_py())) for literal in self.operands)])

    def negated(self) -> Filter:
        operands = tuple(each.negated() for each in self.operands) if self.method in ("and", "or") else self.operands
        return replace(self, method=(_OPPOSITES | _NEGATIONS)[self.method], operands=operands)

    def abridged(self) -> str:
        text = str(self)
        return text if len(text) <= 200 else f"{text[:150]}... {digest(text)}"

    def _tests(self) -> Iterator[Filter]:
        if self.column is not None:
            yield self
        else:
            for operand in self.operands:
                yield from operand._tests()

    @property
    def columns(self) -> list[str]:
        return sorted({str(test.column) for test in self._tests()})

    def parts_within(self, columns: Collection[str]) -> list[Filter]:
        """The largest parts that need only those columns."""
        if all(name in columns for name in self.columns):
            return [self]
        return [] if self.column else [part for operand in self.operands for part in operand.parts_within(columns)]

    def required_within(self, columns: Collection[str]) -> Filter | None:
        """What every row that passes must satisfy in those columns alone."""
        if all(name in columns for name in self.columns):
            return self
        parts = [operand.required_within(columns) for operand in self.operands] if self.method == "and" else []
        return Filter("and", None, tuple(filter(None, parts))) if any(parts) else None

    def mask(self, rows: Any, known: dict[str, pa.Array] | None = None) -> pa.Array:
        """Which of `rows`, a mapping from column to array, pass. A null passes only tests with `IS`.

        `known` has the masks of some parts, by their spelling.
        """
        if known and str(self) in known:
            return known[str(self)]
        if self.column is None:
            combine = pc.and_ if self.method == "and" else pc.or_
            passes = functools.reduce(combine, (operand.mask(rows, known) for operand in self.operands))
            return pc.invert(passes) if self.method == "isNotTrue" else passes
        values = functools.reduce(_component, self.component, rows[self.column])
        hit = self._test(_NEGATIONS.get(self.method, self.method), values)
        return pc.fill_null(pc.invert(hit) if self.method in _NEGATIONS else hit, False)

    def _test(self, method: str, values: pa.Array) -> pa.Array:
        """Null where SQL would say unknown."""
        literals = self.operands
        if method in _COMPARISONS:
            return _COMPARISONS[method](values, literals[0])
        if method == "isNull":
            return values.is_null()
        if method in ("isTrue", "isFalse"):
            return pc.equal(values, method == "isTrue").fill_null(False)
        if method == "like":
            return pc.match_like(values, literals[0].as_py())
        if method == "in":
            hit = pc.is_in(values, pa.array(literals) if literals else pa.nulls(0, values.type))
            return pc.if_else(values.is_valid(), hit, None)
        return pc.and_(pc.greater_equal(values, literals[0]), pc.less_equal(values, literals[1]))

    def may_match(self, split: Split, snapshot: Snapshot) -> bool:
        """False if the split's partition rules out all of its rows."""
        if self.column is None:
            parts = (part.may_match(split, snapshot) for part in self.operands)
            return self.method == "isNotTrue" or (all if self.method == "and" else any)(parts)
        value = split.partition.get(self.column)
        if not isinstance(value, int | str) or snapshot.restrictions:
            return True
        return bool(self.mask({self.column: pa.array([value], snapshot.arrow_type(self.column))})[0].as_py())


def _component(lists: pa.Array, number: int) -> pa.Array:
    """Null where a list is null or too short."""
    lengths = np.asarray(pc.list_value_length(lists).fill_null(0), np.int64)
    return pc.list_flatten(lists).take(pa.array(np.cumsum(lengths) - lengths + number, mask=lengths <= number))
