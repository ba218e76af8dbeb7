"""What the last whole `compact` has forgotten, by which `expire` knows what is still to do without reading a row."""

from __future__ import annotations

import json
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from ....errors import MissingFileError
from ...commits.open_table import OpenTable
from ..history import with_companions

_FILE = "numbers/forgotten-1"  # in the table's folder, with the version of its format


class Forgotten(NamedTuple):
    rows: int  # how many had ever been deleted when it began
    first_without: dict[str, int]  # for the frames and each companion, a snapshot that has nothing of those


def read_forgotten(frames: OpenTable) -> Forgotten:
    with suppress(MissingFileError, ValueError):  # a power cut may have torn it
        text = frames.call("read", partial(frames.table.file_io.read_file_utf8, _path(frames)))
        return Forgotten(*json.loads(text))
    return Forgotten(0, {})


def note_forgotten(frames: OpenTable, rows: int) -> None:
    """Once the latest versions have nothing of that many deleted rows."""
    if read_forgotten(frames).rows == rows:
        return
    forgotten = Forgotten(rows, {kind: table.id for kind, table in with_companions(frames).items()})
    write = partial(frames.table.file_io.write_file, _path(frames), json.dumps(forgotten), overwrite=True)
    frames.call("write to", write)


def _path(frames: OpenTable) -> str:
    return f"{frames.table.table_path}/{_FILE}"
