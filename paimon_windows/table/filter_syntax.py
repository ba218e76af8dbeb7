"""Reads the text of `where=` or `anchors=` into a `Filter`, with each literal in its column's type."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from decimal import Decimal
from itertools import pairwise

import pyarrow as pa

from .. import arguments
from ..errors import ArgumentError, PaimonWindowsError
from .filters import Filter

MAX_LENGTH = 1_000_000
MAX_WORDS = 40_000  # outside IN lists
_QUOTES = "'\"`"
_WORD = r"""[^\s,()=<>!'"`]+"""
_TOKEN = re.compile(rf"""'(?:[^'\\]|\\.|'')*'|"(?:[^"\\]|\\.|"")*"|`[^`]*`|[<>!]=|<>|{_WORD}|\S""", re.DOTALL)
_SUBSCRIPTS = re.compile(r"(?:\[\d+\])+")
_OPERATORS = {
    **{"=": "equal", "!=": "notEqual", "<>": "notEqual", "<": "lessThan", "<=": "lessOrEqual"},
    **{">": "greaterThan", ">=": "greaterOrEqual"},
}
_AFTER_A_COLUMN = (*_OPERATORS, "NOT", "IN", "IS", "LIKE", "BETWEEN")


def mentions(text: str | None, column: str) -> bool:
    """Whether a filter names that column, as opposed to comparing with such a text."""
    tokens = _TOKEN.findall(text or "")
    return any(
        column in (_unquoted(token), token.partition("[")[0]) and (after.upper() in _AFTER_A_COLUMN or after[0] == "[")
        for token, after in pairwise(tokens)
    )


def parse(argument: str, text: str, columns: Collection[str], type_of: Callable[[str], pa.DataType]) -> Filter:
    try:
        return _Parser(argument, text, columns, type_of).whole()
    except PaimonWindowsError:
        raise
    except (ValueError, RecursionError, pa.ArrowException) as error:
        raise ArgumentError(
            f"Cannot use {argument}={text[:200]!r}: {error}. A filter compares columns with literals by =, !=, <, <=, "
            ">, >=, IN, BETWEEN, LIKE and IS NULL, TRUE or FALSE, joined by AND, OR, NOT and parentheses."
        ) from None


class _Parser:
    """Each method takes the tokens of its part of the grammar. A `ValueError` says what is wrong."""

    def __init__(self, argument: str, text: str, columns: Collection[str], type_of: Callable[[str], pa.DataType]):
        self._argument = argument
        self._columns = columns
        self._type_of = type_of
        self._words = 0
        if len(text) > MAX_LENGTH:
            raise self._too_long()
        self._tokens: list[str] = _TOKEN.findall(text)[::-1]  # the next one is last
        if stray := {*_QUOTES, "!"}.intersection(self._tokens):
            raise ValueError(f"it has a stray {min(stray)}")

    def _too_long(self) -> ArgumentError:
        return ArgumentError(
            f"{self._argument} is longer than {MAX_LENGTH:,} characters, or has over {MAX_WORDS:,} words outside IN "
            "lists.",
            remedy="To list episodes, use episodes=, and for other values, IN or a Join to a table of them.",
        )

    def _peek(self, ahead: int = 0) -> str:
        return self._tokens[-1 - ahead].upper() if len(self._tokens) > ahead else ""

    def _accept(self, keyword: str) -> bool:
        return self._peek() == keyword and bool(self._tokens.pop())

    def _expected(self, wanted: str) -> ValueError:
        found = f"it has {self._tokens[-1][:40]}" if self._tokens else "it ends"
        return ValueError(f"{found} where {wanted} should come")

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
        return self._joined("or", lambda: self._joined("and", self._factor))

    def _joined(self, method: str, operand: Callable[[], Filter]) -> Filter:
        operands = [operand()]
        while self._accept(method.upper()):
            operands.append(operand())
        return Filter(method, None, tuple(operands)) if len(operands) > 1 else operands[0]

    def _factor(self) -> Filter:
        is_column = self._tokens and self._tokens[-1] in self._columns and self._peek(1) in _AFTER_A_COLUMN
        if not is_column and self._accept("NOT"):
            return self._factor().negated()
        if not self._accept("("):
            return self._test()
        found = self._alternatives()
        self._take(")")
        if not self._accept("IS"):
            return found
        is_negated, truth = self._accept("NOT"), self._take("TRUE", "FALSE")
        found = Filter("isTrue", None, (found if truth == "TRUE" else found.negated(),))
        return found.negated() if is_negated else found

    def _test(self) -> Filter:
        self._words += 3
        if self._words > MAX_WORDS:
            raise self._too_long()
        column, component, kind = self._subject()
        if (operator := self._peek()) in _OPERATORS:
            method, words, is_negated = _OPERATORS[self._take(operator)], [self._word("a value")], False
        elif self._accept("IS"):
            is_negated, method, words = self._accept("NOT"), "is" + self._take("NULL", "TRUE", "FALSE").title(), []
        elif operator in _AFTER_A_COLUMN:
            is_negated, method = self._accept("NOT"), self._take("IN", "BETWEEN", "LIKE").lower()
            words = self._list() if method == "in" else [self._word("a value")]
            if method == "between":
                self._take("AND")
                words.append(self._word("a value"))
        else:
            raise self._expected("a comparison")
        if method == "like" and not pa.types.is_string(kind):
            raise ValueError(f"LIKE needs text, and {column!r} has the type {kind}")
        if method in ("isTrue", "isFalse") and not pa.types.is_boolean(kind):
            raise ValueError(f"IS TRUE and IS FALSE need a boolean, and {column!r} has the type {kind}")
        test = Filter(method, column, tuple(self._literal(word, kind, column) for word in words), component)
        test.mask({column: pa.nulls(1, self._type_of(column))})  # fails now if the operator does not suit the type
        return test.negated() if is_negated else test

    def _subject(self) -> tuple[str, tuple[int, ...], pa.DataType]:
        """A column, the subscripts after it, and the type of what they pick. A name may itself have brackets."""
        token, subscripts = self._word("a column"), ""
        column = _unquoted(token)
        if column not in self._columns and token[0] not in _QUOTES and (found := _SUBSCRIPTS.search(token)):
            column, subscripts = token[: found.start()], token[found.start() :]
        while self._peek().startswith("["):
            subscripts += self._tokens.pop()
        if column not in self._columns and "[" in token + subscripts and token.partition("[")[0] in self._columns:
            subscripts = token
        if subscripts and not _SUBSCRIPTS.fullmatch(subscripts):
            raise ValueError("a component is a whole number from 0 in brackets, as in action[1]")
        arguments.require_column(self._argument, column, self._columns)
        component, kind = tuple(map(int, re.findall(r"\d+", subscripts))), self._type_of(column)
        for number in component:
            if not (pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)):
                raise ValueError(f"{column!r} has the type {self._type_of(column)}, which has no {subscripts}")
            if number >= getattr(kind, "list_size", 2**31):
                raise ValueError(f"{column!r} has no component {number}, counting from 0")
            kind = kind.value_type
        asks_for_null = self._peek() == "IS"  # which also a list or a struct may be
        if (pa.types.is_nested(kind) and not asks_for_null) or pa.types.is_large_binary(kind):
            hint = f", such as {column}{subscripts}[0]" if hasattr(kind, "value_type") else ""
            raise ValueError(f"{column + subscripts!r} has the type {kind}, and only plain values compare{hint}")
        return column, component, kind

    def _list(self) -> list[str]:
        self._take("(")
        words = []
        while not self._accept(")"):
            if not self._accept(","):
                words.append(self._word("a value or )"))
        return words

    def _literal(self, token: str, kind: pa.DataType, column: str) -> pa.Scalar:
        if token.upper() == "NULL":
            raise ValueError("nothing equals NULL; write IS NULL or IS NOT NULL")
        if (token in self._columns or _SUBSCRIPTS.sub("", token) in self._columns) and not token[0].isdigit():
            raise ValueError(f"two columns cannot be compared; if {token} is text, quote it")
        text = _unquoted(token)
        try:
            if pa.types.is_integer(kind):
                return pa.scalar(int(text), pa.int64())
            if pa.types.is_decimal(kind):
                return pa.scalar(Decimal(text), kind)
            if pa.types.is_time(kind):
                return pa.scalar(f"1970-01-01 {text}").cast(pa.timestamp("ms")).cast(kind)
            if pa.types.is_timestamp(kind) and kind.tz and not re.search(r"(Z|:\d\d.*[+-]\d\d(:?\d\d)?)$", text):
                return pa.scalar(text).cast(pa.timestamp(kind.unit)).cast(kind)
            return pa.scalar(text).cast(kind)
        except (ValueError, ArithmeticError, pa.ArrowException):
            raise ValueError(f"{text!r} is not a value of column {column!r}, whose type is {kind}") from None


def _unquoted(token: str) -> str:
    quote = token[0]
    return token[1:-1].replace(quote * 2, quote).replace("\\" + quote, quote) if quote in _QUOTES else token
