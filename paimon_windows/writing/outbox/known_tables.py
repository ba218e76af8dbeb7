"""What recording needs to know of a table. A tray remembers it, for a writer that opens without the storage."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from ...errors import StorageError, TableError
from ...table.key_columns import EPISODE, FRAME
from ...table.notes import Notes
from ...table.storage import durability
from ...table.storage.names import local_path
from ..commits import companions, creation
from ..commits.destination import Destination
from ..commits.open_table import OpenTable
from ..recording import Recording
from . import schema_texts
from .trays import Tray

_FILE = "table-1.json"  # with the format's version
_ANY_RECORDING = Recording("The recording", pa.schema([]), texts={"tasks": {}}, has_statistics=True)


@dataclass(frozen=True)
class KnownTable:
    schema: pa.Schema
    videos: list[str]
    fps: float | None
    numbers_tasks: bool  # whether it has the texts of its tasks in a companion
    mount: str | None  # that holds it, if it is in a local directory

    @classmethod
    def of(cls, table: OpenTable) -> KnownTable:
        if not table.is_plain or not {EPISODE, FRAME}.issubset(table.schema.names):
            raise TableError(
                f"{table} has primary keys, partitions or buckets, or lacks {EPISODE} or {FRAME}.",
                remedy="Record into a table of its own, and read both with a Mixture.",
            )
        return cls(
            schema=table.schema,
            videos=sorted(table.videos),
            fps=companions.read_info(table).get("fps"),
            numbers_tasks="tasks" in companions.named_by(table),
            mount=table.call("look for", lambda: _mount_of(table.destination)),
        )


def remembered(tray: Tray) -> KnownTable | None:
    with suppress(OSError, KeyError, TypeError, ValueError):
        stored = json.loads((tray.folder / _FILE).read_bytes())
        return KnownTable(**stored | {"schema": schema_texts.schema_in(stored["schema"])})
    return None


def look(destination: Destination, tray: Tray) -> tuple[OpenTable | None, KnownTable | None]:
    """The table as it is now, which the tray then remembers. Both are None if one can be made there."""
    table = OpenTable.find(destination)
    if table is None:
        _require_mounted(destination, tray)
        with suppress(OSError):
            (tray.folder / _FILE).unlink()
        return None, None
    return table, remember(table, tray)


def remember(table: OpenTable, tray: Tray) -> KnownTable:
    known = KnownTable.of(table)
    text = json.dumps(vars(known) | {"schema": schema_texts.text_of(known.schema)})
    path = tray.folder / _FILE
    with suppress(OSError):  # a full disk must not stop the upload that would empty it
        if not path.exists() or path.read_bytes() != text.encode():
            durability.replace(path, text)
    return known


def examine(destination: Destination, tray: Tray) -> KnownTable | None:
    """As `look`, and raises what would keep every episode out of the table."""
    table, known = look(destination, tray)
    (table or destination).require_exclusive()
    if table is None:
        creation.require_free_names(destination, _ANY_RECORDING)
        return None
    companions.read_texts(table, "tasks")
    tasks = companions.find(table, "tasks")
    if tasks is not None:
        companions.require_noted_tasks(table, tasks, Notes.of(table.snapshot))
    return known


def _mount_of(destination: Destination) -> str | None:
    directory = destination.directory
    if directory is None or local_path(directory) is None:
        return None
    real = Path(directory).resolve()
    return next(str(folder) for folder in (real, *real.parents) if os.path.ismount(folder))


def _require_mounted(destination: Destination, tray: Tray) -> None:
    """A share that is not mounted looks like a deleted table. A new one in its place would vanish under the mount.

    Shares are known from all the tables of the outbox, since a lab may begin a new one each day.
    """
    directory = local_path(destination.directory) if destination.directory else None
    if directory is None:
        return
    tables = filter(None, map(remembered, [tray, *tray.others()]))
    mounts = {table.mount for table in tables if table.mount is not None}

    def missing_mount() -> str | None:
        real = Path(directory).resolve()
        if os.path.isdir(real):
            return None
        return next((mount for mount in mounts if real.is_relative_to(mount) and not os.path.ismount(mount)), None)

    mount = destination.call("look for", missing_mount)
    if mount is not None:
        raise StorageError(
            f"{destination} is on the disk or the share at {mount}, which is not mounted.",
            remedy="Mount it. To begin a new table on the disk below it, make the table's folder.",
        )
