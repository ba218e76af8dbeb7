"""How places and tables are spelled."""

from __future__ import annotations

import os
import re
from urllib.parse import unquote, urlparse

from ...errors import ArgumentError

_DOUBLED_SLASHES = re.compile(r"(?<![:/])//+")  # which pypaimon takes for one
_IDENTIFIER = re.compile(r"(?:`([^`/]+)`|([^`./]+))\.(?:`([^`$/]+)`|([^`$/]+))")
_UNFIT_FOR_A_PATH = re.compile(r"[/\\$?#%\x00-\x1f]")
_LONGEST_NAME = 200


def local_path(uri: str) -> str | None:
    """The path that `uri` stands for on this machine, or None if it is remote."""
    if uri.startswith("/"):
        return uri
    parsed = urlparse(uri)
    if not parsed.scheme:
        return uri
    if parsed.scheme == "file":
        return unquote(parsed.path)
    return None


def absolute(uri: str) -> str:
    """One spelling for each place, which a later change of directory does not lose."""
    path = local_path(uri)
    if path is not None:
        return os.path.abspath(os.path.expanduser(path))
    return _DOUBLED_SLASHES.sub("/", uri).rstrip("/")


def plain_name(argument: str, name: object) -> str:
    """A tag or branch name, which becomes part of a path."""
    if not isinstance(name, str) or not name.strip() or len(name) > _LONGEST_NAME or _UNFIT_FOR_A_PATH.search(name):
        raise ArgumentError(
            f"{argument} must be a name of up to {_LONGEST_NAME} characters without / \\ $ ? # %, not {name!r}.",
            remedy='Give one such as "run-42".',
        )
    return name


def parts_of(identifier: str) -> tuple[str, str] | None:
    """The database and the table in a catalog's `"db.table"`. None if it is no such name."""
    found = _IDENTIFIER.fullmatch(identifier)
    if found is None:
        return None
    quoted_database, database, quoted_table, table = found.groups()
    return quoted_database or database, quoted_table or table


def identifier_of(database: str, table: str) -> str:
    return f"{_quoted(database)}.{_quoted(table)}"


def _quoted(name: str) -> str:
    return f"`{name}`" if "." in name else name
