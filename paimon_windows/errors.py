"""Everything the library raises or warns about."""

from __future__ import annotations

import copy
import re
from typing import Self

# Control characters but for tabs and line ends, and those that turn the direction of writing.
_CONTROLS = re.compile("[\\x00-\\x08\\x0b-\\x1f\\x7f-\\x9f\\u202a-\\u202e\\u2066-\\u2069]")


def printable(text: str) -> str:
    """Spells out what a terminal would take for a command. Names of files and columns may hold anything."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


class PaimonWindowsError(Exception):
    """Base class of every error of this library.

    `cause` says what is wrong and where, and `remedy` what to do about it. Each is whole sentences, and the message is
    one after the other. Code that knows more, or a better remedy, builds on these fields and never on the message.
    """

    # `remedy` has a default because pickle and torch's DataLoader make an error again from its message alone.
    def __init__(self, cause: str, *, remedy: str = "") -> None:
        super().__init__(f"{cause} {remedy}" if remedy else cause)
        self.cause = cause
        self.remedy = remedy

    def reworded(self, *, cause: str | None = None, remedy: str | None = None) -> Self:
        """The same error, of the same class and with the same other fields, but with this cause or this remedy."""
        error = copy.copy(self)
        if cause is None:
            cause = self.cause
        if remedy is None:
            remedy = self.remedy
        PaimonWindowsError.__init__(error, cause, remedy=remedy)
        return error

    def __str__(self) -> str:
        return printable(super().__str__())


class ArgumentError(PaimonWindowsError, ValueError):
    """An argument is wrong, or does not fit the data."""


class NoWindows(ArgumentError):
    """The arguments leave no window at this version of the table."""


class WindowIndexError(PaimonWindowsError, IndexError):
    """A dataset was asked for a window that it does not have."""


class TableError(PaimonWindowsError, ValueError):
    """A table or version does not exist, or uses a feature that cannot be read."""


class EmptyTable(TableError):
    """A table has no rows at this version."""


class StorageError(PaimonWindowsError, OSError):
    """The storage or catalog failed to deliver. It says nothing about the data itself."""


class MissingFileError(StorageError):
    """A file of the table is gone for good, as after an expiry."""


class DamagedFileError(StorageError):
    """A file of the table does not match its own checksum."""


class DataError(PaimonWindowsError, ValueError):
    """A row holds bad data. `column`, `group` and `frame` say where, as far as they are known."""

    def __init__(
        self,
        cause: str,
        column: str | None = None,
        group: object = None,
        frame: int | None = None,
        *,
        remedy: str = "",
    ) -> None:
        super().__init__(cause, remedy=remedy)
        self.column = column
        self.group = group
        self.frame = frame


class CheckpointMismatch(PaimonWindowsError, ValueError):
    """A saved state is damaged, or describes other data or windows than the loader has."""


class OtherWindows(CheckpointMismatch):
    """A saved state is whole and its versions are there, but the loader was given other arguments."""


class RankMismatch(PaimonWindowsError, ValueError):
    """The ranks of a job were given different data, windows or positions."""


class WorkerError(PaimonWindowsError, RuntimeError):
    """A worker process died, or could not start."""


class UnusableWorkers(WorkerError):
    """Worker processes cannot do what threads may well be able to. Users see a plain `WorkerError`."""


class PaimonWindowsWarning(UserWarning):
    """The results are right, but something is slower than it could be, or probably not what was meant."""

    def __str__(self) -> str:
        return printable(super().__str__())
