"""Whose fault an exception is that comes out of a call to the storage, and what the user is told of it.

- The storage's, if it is of a class by which a client reports a failed request. That is a `StorageError`, and the only
  kind that is worth another try.
- The table's, if pypaimon raised it, or if a decoder says that its bytes are bad. That is a `TableError`.
- Otherwise it is a bug of this library, and comes out as itself.
"""

from __future__ import annotations

import binascii
import json
import struct
import traceback
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import pyarrow as pa

from ...errors import DamagedFileError, MissingFileError, PaimonWindowsError, StorageError, TableError
from ..paimon import access

Redact = Callable[[str], str]

_OUR_PACKAGE = __name__.partition(".")[0]
_CLIENT_PACKAGES = ("botocore", "urllib3")  # whose errors are no `OSError`s
_BAD_BYTES = (
    pa.ArrowInvalid,
    pa.ArrowNotImplementedError,
    pa.ArrowCapacityError,
    UnicodeDecodeError,
    binascii.Error,
    json.JSONDecodeError,
    struct.error,
    zlib.error,
)


@contextmanager
def explained(failed: Callable[[], str], redact: Redact, storage_remedy: str, missing_remedy: str) -> Iterator[None]:
    """Turns the faults of the storage and of the table into our errors. `failed` says what could not be done."""
    try:
        yield
    except (PaimonWindowsError, MemoryError):
        raise
    except Exception as error:
        own_error = _own_error_in(error)
        if own_error is not None:
            raise _without_secrets(own_error, redact)  # noqa: B904  # `from` would replace the cause that it has
        raise _explanation(error, failed(), redact, storage_remedy, missing_remedy) from _if_public(error, redact)


def _explanation(
    error: Exception, failed: str, redact: Redact, storage_remedy: str, missing_remedy: str
) -> PaimonWindowsError:
    causes = _chain(error)
    details = _described(error)
    if _described(causes[-1]) != details:
        details += f"; {_described(causes[-1])}"
    cause = redact(f"{failed}: {details}.")
    if any(isinstance(each, FileNotFoundError) for each in causes):
        return MissingFileError(cause, remedy=missing_remedy)
    if "checksum verification failed" in cause:
        return DamagedFileError(f"{cause} The file is damaged.", remedy="Restore it from a copy.")
    if any(map(_is_of_storage, causes)):
        return StorageError(cause, remedy=storage_remedy)
    return TableError(
        f"{cause} The options are wrong, or the table is damaged, not allowed to you, or beyond pypaimon.",
        remedy=(
            "Check the options of its storage and catalog, your rights to it, and whether another Paimon engine reads "
            "it. If none does, restore a copy."
        ),
    )


def _own_error_in(error: Exception) -> BaseException | None:
    """A bug or an error of ours. pypaimon calls our code too, and may wrap what that raises in an error of its own."""
    if _is_our_bug(error):
        return error
    for cause in _chain(error)[1:]:
        is_wrapped_by_pypaimon = _packages_passed(cause)[:1] == [access.PACKAGE]
        if is_wrapped_by_pypaimon and (isinstance(cause, PaimonWindowsError) or _is_our_bug(cause)):
            return cause
    return None


def _is_our_bug(error: BaseException) -> bool:
    if _is_of_storage(error) or isinstance(error, _BAD_BYTES):
        return False
    # What NumPy or the standard library raises is the fault of whoever called it.
    callers = [package for package in _packages_passed(error) if package in (_OUR_PACKAGE, access.PACKAGE)]
    return callers[-1:] == [_OUR_PACKAGE]


def _is_of_storage(error: BaseException) -> bool:
    is_of_client = type(error).__module__.partition(".")[0] in _CLIENT_PACKAGES
    return isinstance(error, OSError) or is_of_client or access.is_from_catalog_server(error)


def _packages_passed(error: BaseException) -> list[str]:
    """Those in the error's traceback: first the one that caught it, and last the one that raised it."""
    modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)]
    return [module.partition(".")[0] for module in modules]


def _chain(error: BaseException) -> list[BaseException]:
    """The error, the one that led to it, and so on."""
    chain = [error]
    while True:
        cause = chain[-1].__cause__ or chain[-1].__context__
        if cause is None or cause in chain:
            return chain
        chain.append(cause)


def _described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".rstrip(".")


def _has_secret(error: BaseException, redact: Redact) -> bool:
    return redact(str(error)) != str(error)


def _if_public(error: BaseException, redact: Redact) -> BaseException | None:
    """The error, unless a traceback that shows it and its causes would show a secret."""
    if any(_has_secret(each, redact) for each in _chain(error)):
        return None
    return error


def _without_secrets(error: BaseException, redact: Redact) -> BaseException:
    """The same object, with its class and its traceback."""
    if _has_secret(error, redact) and not isinstance(error, PaimonWindowsError):
        error.args = (redact(str(error)),)
    cause = error.__cause__
    if not error.__suppress_context__:
        cause = error.__context__
    # As its cause, since raising it again may make pypaimon's wrapper its context.
    error.__cause__ = cause and _if_public(cause, redact)
    return error
