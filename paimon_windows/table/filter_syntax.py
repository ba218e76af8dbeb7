"""Reads the text of `where=` or `anchors=` into a `Filter`, with each literal in its column's type."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from decimal import Decimal
from itertools import pairwise
from typing import NamedTuple

import pyarrow as pa

from .. import arguments
from ..errors import ArgumentError
from .filters import Filter
from .numbers import is_list

MAX_LENGTH = 1_000_000
MAX_WORDS = 40_000  # outside IN lists
_QUOTES = "'\"`"
_TOKEN = re.compile(
    r"""
    '(?:[^'\\]|\\.|'')*'    # text in single quotes
    | "(?:[^"\\]|\\.|"")*"  # or in double ones
    | `[^`]*`               # a quoted name
    | [<>!]= | <>
    | [^\s,()=<>!'"`]+      # a word
    | \S
    """,
    re.DOTALL | re.VERBOSE,
)
_SUBSCRIPTS = re.compile(r"(?:\[\d+\])+")
_TIME_ZONE = re.compile(r"(Z|:\d\d.*[+-]\d\d(:?\d\d)?)$")
_OPERATORS = {
    "=": "equal",
    "!=": "notEqual",
    "<>": "notEqual",
    "<": "lessThan",
    "<=": "lessOrEqual",
    ">": "greaterThan",
    ">=": "greaterOrEqual",
}
_AFTER_A_COLUMN = (*_OPERATORS, "NOT", "IN", "IS", "LIKE", "BETWEEN")


class _BadFilter(Exception):
    """Says what is wrong with the text, in half a sentence."""


class _Subject(NamedTuple):
    """What a test is about."""

    column: str
    component: tuple[int, ...]
    kind: pa.DataType  # of the component


class _Condition(NamedTuple):
    """What a test asks of its subject."""

    method: str
    words: list[str]  # the literals, as they are written
    is_negated: bool


def mentions(text: str | None, column: str) -> bool:
    """Whether a filter names that column, as opposed to comparing with such a text."""
    for token, following in pairwise(_TOKEN.findall(text or "")):
        is_its_name = column in (_unquoted(token), _before_brackets(token))
        if is_its_name and (following.upper() in _AFTER_A_COLUMN or following.startswith("[")):
            return True
    return False


def quoted(column: str) -> str:
    """A column's name as a filter must spell it."""
    if re.fullmatch(r"[\w./-]+", column):
        return column
    return f"`{column}`"


def parse(argument: str, text: str, columns: Collection[str], type_of: Callable[[str], pa.DataType]) -> Filter:
    try:
        return _Parser(argument, text, columns, type_of).whole()
    except (_BadFilter, RecursionError) as error:
        raise ArgumentError(
            f"Cannot use {argument}={text[:200]!r}: {error}.",
            remedy=(
                "A filter compares columns with literals by =, !=, <, <=, >, >=, IN, BETWEEN, LIKE and IS NULL, TRUE "
                "or FALSE, joined by AND, OR, NOT and parentheses."
            ),
        ) from None


class _Parser:
    """Each method takes the tokens of its part of the grammar."""

    def __init__(self, argument: str, text: str, columns: Collection[str], type_of: Callable[[str], pa.DataType]):
        self._argument = argument
        self._columns = columns
        self._type_of = type_of
        self._words = 0
        if len(text) > MAX_LENGTH:
            raise self._too_long()
        self._tokens: list[str] = _TOKEN.findall(text)[::-1]  # the next one is last
        stray = {*_QUOTES, "!"}.intersection(self._tokens)
        if stray:
            raise _BadFilter(f"it has a stray {min(stray)}")

    def _too_long(self) -> ArgumentError:
        return ArgumentError(
            f"{self._argument} is longer than {MAX_LENGTH:,} characters, or has over {MAX_WORDS:,} words outside IN "
            "lists.",
            remedy="To list episodes, use episodes=, and for other values, IN or a Join to a table of them.",
        )

    def _peek(self, ahead: int = 0) -> str:
        """In upper case, and empty at the end."""
        if ahead >= len(self._tokens):
            return ""
        return self._tokens[-1 - ahead].upper()

    def _accept(self, keyword: str) -> bool:
        """Takes the next token if it is that keyword."""
        if self._peek() != keyword:
            return False
        self._tokens.pop()
        return True

    def _expected(self, wanted: str) -> _BadFilter:
        if not self._tokens:
            return _BadFilter(f"it ends where {wanted} should come")
        return _BadFilter(f"it has {self._tokens[-1][:40]} where {wanted} should come")

    def _take(self, *keywords: str) -> str:
        if self._peek() not in keywords:
            raise self._expected(" or ".join(keywords))
        return self._tokens.pop().upper()

    def _word(self, wanted: str) -> str:
        if not self._tokens or self._tokens[-1][0] in ",()=<>!":
            raise self._expected(wanted)
        return self._tokens.pop()

    def whole(self) -> Filter:
        found = self._alternatives()
        if self._tokens:
            raise self._expected("AND, OR or the end")
        return found

    def _alternatives(self) -> Filter:
        return self._connected("or", self._conjunction)

    def _conjunction(self) -> Filter:
        return self._connected("and", self._factor)

    def _connected(self, method: str, operand: Callable[[], Filter]) -> Filter:
        operands = [operand()]
        while self._accept(method.upper()):
            operands.append(operand())
        if len(operands) == 1:
            return operands[0]
        return Filter(method, None, tuple(operands))

    def _factor(self) -> Filter:
        # A column may be called "not".
        starts_with_column = self._peek(1) in _AFTER_A_COLUMN and self._tokens[-1] in self._columns
        if not starts_with_column and self._accept("NOT"):
            return self._factor().negated()
        if not self._accept("("):
            return self._test()
        inner = self._alternatives()
        self._take(")")
        if self._accept("IS"):
            return self._truth_of(inner)
        return inner

    def _truth_of(self, inner: Filter) -> Filter:
        """What follows `(...) IS`."""
        is_negated = self._accept("NOT")
        if self._take("TRUE", "FALSE") == "FALSE":
            inner = inner.negated()
        method = "isNotTrue" if is_negated else "isTrue"
        return Filter(method, None, (inner,))

    def _test(self) -> Filter:
        self._words += 3
        if self._words > MAX_WORDS:
            raise self._too_long()
        column, component, kind = self._subject()
        method, words, is_negated = self._condition()
        if method == "like" and not pa.types.is_string(kind):
            raise _BadFilter(f"LIKE needs text, and {column!r} has the type {kind}")
        if method in ("isTrue", "isFalse") and not pa.types.is_boolean(kind):
            raise _BadFilter(f"IS TRUE and IS FALSE need a boolean, and {column!r} has the type {kind}")
        literals = tuple(self._literal(word, kind, column) for word in words)
        test = Filter(method, column, literals, component)
        try:
            test.mask({column: pa.nulls(1, self._type_of(column))})
        except pa.ArrowException as error:  # the operator does not suit the type
            raise _BadFilter(str(error)) from None
        if is_negated:
            return test.negated()
        return test

    def _condition(self) -> _Condition:
        operator = self._peek()
        if operator not in _AFTER_A_COLUMN:
            raise self._expected("a comparison")
        if operator in _OPERATORS:
            self._take(operator)
            return _Condition(_OPERATORS[operator], [self._word("a value")], is_negated=False)
        if self._accept("IS"):
            is_negated = self._accept("NOT")
            value = self._take("NULL", "TRUE", "FALSE")
            return _Condition(f"is{value.title()}", [], is_negated)
        is_negated = self._accept("NOT")
        method = self._take("IN", "BETWEEN", "LIKE").lower()
        if method == "in":
            return _Condition(method, self._list(), is_negated)
        words = [self._word("a value")]
        if method == "between":
            self._take("AND")
            words.append(self._word("a value"))
        return _Condition(method, words, is_negated)

    def _subject(self) -> _Subject:
        column, subscripts = self._column_and_subscripts()
        arguments.require_column(self._argument, column, self._columns)
        component = _numbers_in(subscripts)
        kind = self._type_of(column)
        for number in component:
            if not is_list(kind):
                raise _BadFilter(f"{column!r} has the type {self._type_of(column)}, which has no {subscripts}")
            if number >= getattr(kind, "list_size", 2**31):
                raise _BadFilter(f"{column!r} has no component {number}, counting from 0")
            kind = kind.value_type
        asks_for_null = self._peek() == "IS"  # which also a list, a struct or a BLOB may be
        is_plain = not pa.types.is_nested(kind) and not pa.types.is_large_binary(kind)
        if not is_plain and not asks_for_null:
            fault = f"{column + subscripts!r} has the type {kind}, and only plain values compare"
            if is_list(kind):
                fault += f", such as {column}{subscripts}[0]"
            raise _BadFilter(fault)
        return _Subject(column, component, kind)

    def _column_and_subscripts(self) -> tuple[str, str]:
        """As `action` and `[1]`. A column's own name may have brackets too, and then that column is meant."""
        token = self._word("a column")
        column = _unquoted(token)
        subscripts = ""
        attached = _SUBSCRIPTS.search(token)
        if attached and column not in self._columns and token[0] not in _QUOTES:
            column = token[: attached.start()]
            subscripts = token[attached.start() :]
        while self._peek().startswith("["):
            subscripts += self._tokens.pop()
        has_odd_brackets = column not in self._columns and _before_brackets(token) in self._columns  # as in v[x]
        if has_odd_brackets or (subscripts and not _SUBSCRIPTS.fullmatch(subscripts)):
            raise _BadFilter("a component is a whole number from 0 in brackets, as in action[1]")
        return column, subscripts

    def _list(self) -> list[str]:
        self._take("(")
        words = []
        while not self._accept(")"):
            if not self._accept(","):
                words.append(self._word("a value or )"))
        return words

    def _literal(self, token: str, kind: pa.DataType, column: str) -> pa.Scalar:
        if token.upper() == "NULL":
            raise _BadFilter("nothing equals NULL; write IS NULL or IS NOT NULL")
        names_column = token in self._columns or _SUBSCRIPTS.sub("", token) in self._columns
        if names_column and not token[0].isdigit():
            raise _BadFilter(f"two columns cannot be compared; if {token} is text, quote it")
        text = _unquoted(token)
        try:
            return _scalar(text, kind)
        except (ValueError, ArithmeticError, pa.ArrowException):
            raise _BadFilter(f"{text!r} is not a value of column {column!r}, whose type is {kind}") from None


def _scalar(text: str, kind: pa.DataType) -> pa.Scalar:
    if pa.types.is_integer(kind):
        return pa.scalar(int(text), pa.int64())
    if pa.types.is_decimal(kind):
        return pa.scalar(Decimal(text), kind)
    if pa.types.is_time(kind):
        return pa.scalar(f"1970-01-01 {text}").cast(pa.timestamp("ms")).cast(kind)
    if pa.types.is_timestamp(kind) and kind.tz and not _TIME_ZONE.search(text):  # it counts as UTC
        return pa.scalar(text).cast(pa.timestamp(kind.unit)).cast(kind)
    return pa.scalar(text).cast(kind)


def _numbers_in(subscripts: str) -> tuple[int, ...]:
    try:
        return tuple(int(digits) for digits in re.findall(r"\d+", subscripts))
    except ValueError:  # it has more digits than Python converts
        raise _BadFilter("a component's number is too large") from None


def _before_brackets(token: str) -> str:
    return token.partition("[")[0]


def _unquoted(token: str) -> str:
    quote = token[0]
    if quote not in _QUOTES:
        return token
    inside = token[1:-1]
    return inside.replace(quote + quote, quote).replace("\\" + quote, quote)
