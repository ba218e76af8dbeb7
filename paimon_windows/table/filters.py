"""`where=` and `anchors=`, evaluated on the rows that come back. Pushing one down would tie the cached rows to it."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..digests import digest
from .paimon.descriptors import is_null
from .snapshot import Snapshot, Split

_COMPARISONS = {
    "equal": pc.equal,
    "lessThan": pc.less,
    "lessOrEqual": pc.less_equal,
    "greaterThan": pc.greater,
    "greaterOrEqual": pc.greater_equal,
}
_NEGATION_OF = {
    "and": "or",
    "equal": "notEqual",
    "in": "notIn",
    "between": "notBetween",
    "like": "notLike",
    "isNull": "isNotNull",
    "isTrue": "isNotTrue",
    "isFalse": "isNotFalse",
    # NaN is neither less nor more than a number, so the negation of `<` is not `>=`.
    "lessThan": "not lessThan",
    "lessOrEqual": "not lessOrEqual",
    "greaterThan": "not greaterThan",
    "greaterOrEqual": "not greaterOrEqual",
}
_NEGATED_BY = {negation: method for method, negation in _NEGATION_OF.items()}
_OPPOSITES = _NEGATION_OF | _NEGATED_BY
_CONNECTIVES = ("and", "or")
_LONGEST_SPELLING = 200  # in a checkpoint, which has the start and a digest of a longer one

Rows: TypeAlias = Mapping[str, pa.Array] | pa.RecordBatch


@dataclass(frozen=True)
class Filter:
    """A test of one column against literals or, without a column, a combination of `operands`.

    `NOT` is moved down to the tests, so a test that SQL would call unknown can simply fail.
    """

    method: str
    column: str | None
    operands: tuple[Any, ...]  # Arrow's scalars for a test, and else filters
    component: tuple[int, ...] = ()  # of a column of lists

    def __str__(self) -> str:
        """A spelling that ignores spacing, quoting and the case of keywords. Checkpoints hold it."""
        if self.method in _CONNECTIVES:
            connected = f" {self.method} ".join(map(str, self.operands))
            return f"({connected})"
        if self.column is None:
            return f"({self.operands[0]}) {self.method}"
        subscripts = [f"[{number}]" for number in self.component]
        literals = [repr(str(literal.as_py())) for literal in self.operands]
        return " ".join([self.column, *subscripts, self.method, *literals])

    def negated(self) -> Filter:
        operands = self.operands
        if self.method in _CONNECTIVES:
            operands = tuple(operand.negated() for operand in operands)
        return replace(self, method=_OPPOSITES[self.method], operands=operands)

    def abridged(self) -> str:
        text = str(self)
        if len(text) <= _LONGEST_SPELLING:
            return text
        return f"{text[:150]}... {digest(text)}"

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
        parts = []
        if self.column is None:
            for operand in self.operands:
                parts += operand.parts_within(columns)
        return parts

    def required_within(self, columns: Collection[str]) -> Filter | None:
        """What every row that passes must satisfy in those columns alone."""
        if all(name in columns for name in self.columns):
            return self
        if self.method != "and":
            return None
        parts = [operand.required_within(columns) for operand in self.operands]
        required = tuple(part for part in parts if part is not None)
        if not required:
            return None
        return Filter("and", None, required)

    def mask(self, rows: Rows, known: Mapping[str, pa.Array] | None = None) -> pa.Array:
        """Which of `rows` pass. A null passes only tests with `IS`.

        `known` has the masks of some parts, by their spelling.
        """
        if known and str(self) in known:
            return known[str(self)]
        if self.column is None:
            return self._combine(operand.mask(rows, known) for operand in self.operands)
        values = rows[self.column]
        for number in self.component:
            values = _component(values, number)
        if self.method in _NEGATED_BY:
            passes = pc.invert(self._test(_NEGATED_BY[self.method], values))
        else:
            passes = self._test(self.method, values)
        return passes.fill_null(False)

    def _combine(self, masks: Iterator[pa.Array]) -> pa.Array:
        """From those of the operands."""
        if self.method == "and":
            return functools.reduce(pc.and_, masks)
        if self.method == "or":
            return functools.reduce(pc.or_, masks)
        (only,) = masks
        if self.method == "isNotTrue":
            return pc.invert(only)
        return only

    def _test(self, method: str, values: pa.Array) -> pa.Array:
        """Null where SQL would say unknown."""
        literals = self.operands
        if method in _COMPARISONS:
            return _COMPARISONS[method](values, literals[0])
        if method == "isNull":
            return is_null(values)
        if method in ("isTrue", "isFalse"):
            return pc.equal(values, method == "isTrue").fill_null(False)
        if method == "like":
            return pc.match_like(values, literals[0].as_py())
        if method == "in":
            listed = pa.array(literals) if literals else pa.nulls(0, values.type)
            return pc.if_else(values.is_valid(), pc.is_in(values, listed), None)
        low, high = literals  # of "between"
        return pc.and_(pc.greater_equal(values, low), pc.less_equal(values, high))

    def may_match(self, split: Split, snapshot: Snapshot) -> bool:
        """False if the split's partition rules out all of its rows."""
        if self.column is None:
            if self.method == "isNotTrue":  # that some rows may pass its operand does not say that all do
                return True
            parts = (operand.may_match(split, snapshot) for operand in self.operands)
            if self.method == "and":
                return all(parts)
            return any(parts)
        value = split.partition.get(self.column)
        if not isinstance(value, int | str) or snapshot.restrictions:
            return True
        one_row = {self.column: pa.array([value], snapshot.arrow_type(self.column))}
        return bool(self.mask(one_row)[0].as_py())


def _component(lists: pa.Array, number: int) -> pa.Array:
    """Null where a list is null or too short."""
    lengths = np.asarray(pc.list_value_length(lists).fill_null(0), np.int64)
    starts = np.cumsum(lengths) - lengths
    places = pa.array(starts + number, mask=lengths <= number)
    return pc.list_flatten(lists).take(places)
