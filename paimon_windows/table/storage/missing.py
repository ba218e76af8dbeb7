"""Says what is there instead, where a table or a branch is not."""

from __future__ import annotations

import shlex
from collections.abc import Callable

from pyarrow.fs import FileType

from ... import arguments
from ...errors import TableError
from ..paimon.types import FileIO, PaimonTable

_FOLDERS_SEARCHED = 200


def no_table_at(path: str, files: FileIO, shown_name: str, redact: Callable[[str], str]) -> TableError:
    if not files.exists(path):
        parent, _, name = path.rpartition("/")
        return TableError(
            f"There is no table at {shown_name}: the path does not exist."
            f"{arguments.suggestion(name, _folders(files, parent))}",
            remedy='Give the directory that holds schema/ and snapshot/, or "db.table" with catalog={...}.',
        )
    if files.exists(f"{path}/meta/info.json"):
        folder = shlex.quote(shown_name)
        first_step = "Import it"
        if "://" in shown_name:
            folder = "FOLDER"
            first_step = "Download it, and import it"
        return TableError(
            f"{shown_name} is a LeRobot dataset, not a Paimon table.",
            remedy=(
                f"{first_step} with `paimon-windows import lerobot {folder} warehouse/robots.db/arm`, and give that "
                "table instead."
            ),
        )
    tables = _tables_in(files, path)
    if tables:
        return TableError(
            f"{shown_name} is a warehouse or a database, not a table.",
            remedy=f"Give one of its tables: {arguments.listing(map(redact, tables))}.",
        )
    return TableError(
        f"{shown_name} is not a Paimon table.", remedy="Give the directory that holds schema/ and snapshot/."
    )


def no_branch(table: PaimonTable, branch: str, shown_name: str) -> TableError:
    folders = _folders(table.file_io, f"{table.table_path}/branch")
    known = ["main", *(name.removeprefix("branch-") for name in folders)]
    return TableError(
        f"{shown_name} has no branch {branch!r}. Its branches: {arguments.listing(known)}.",
        remedy="Name one of them in branch=.",
    )


def _tables_in(files: FileIO, path: str) -> list[str]:
    """The paths of those in a warehouse or a database."""
    children = [f"{path}/{name}" for name in _folders(files, path)]
    in_databases = []
    for child in children:
        if child.endswith(".db"):
            in_databases += [f"{child}/{name}" for name in _folders(files, child)]
    candidates = (in_databases or children)[:_FOLDERS_SEARCHED]
    return [folder for folder in candidates if files.exists(f"{folder}/schema")]


def _folders(files: FileIO, path: str) -> list[str]:
    if not path or not files.exists(path):
        return []
    return sorted(entry.base_name for entry in files.list_status(path) if entry.type == FileType.Directory)
