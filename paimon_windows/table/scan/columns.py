"""The columns that the scan by episode can give: the table's own, those of its lookups, and those of its streams."""

from __future__ import annotations

from collections.abc import Iterable

import pyarrow as pa

from ... import arguments
from ...errors import TableError
from ...plan.times import UNITS, Clock
from ..index.clocks import clock_of
from ..joined_tables import Tables
from .lookups import LookupInMemory
from .streams import StreamAtFrames


class ScannedColumns:
    """Streams can be read only with a `time_key`, the column that has the frames' times.

    Attributes:
        types: All that can be read.
        unreadable: The others, each with the reason.
        streamed: Those of `types` that come from streams.
    """

    def __init__(self, tables: Tables, time_key: str | None, time_unit: str | None):
        self._tables = tables
        self.clock = _clock(tables, time_key, time_unit)
        self.types: dict[str, pa.DataType] = {}
        self.unreadable: dict[str, str] = {}
        for name in (*tables.own.column_names, *tables.joined):
            self._add(name)
        self.streamed = [name for name in tables.streamed if name in self.types]

    def _add(self, name: str) -> None:
        is_stream = name in self._tables.streamed
        is_looked_up_blob = self._is_joined_blob(name) and not is_stream
        if is_looked_up_blob or (is_stream and self.clock is None):
            self.unreadable[name] = "it is a stream or a BLOB of a joined table"
            return
        try:
            self.types[name] = self._tables.type_of(name)
        except TableError:
            self.unreadable[name] = "its type cannot be read"

    def _is_joined_blob(self, name: str) -> bool:
        if name not in self._tables.joined:
            return False
        number, stored = self._tables.joined[name]
        return stored in self._tables.snapshots[1 + number].blobs

    def _by_join(self, names: Iterable[str]) -> list[tuple[int, dict[str, str]]]:
        """In the order of the joins: the number of each, and its columns among `names` with their stored names."""
        found: dict[int, dict[str, str]] = {}
        for name in names:
            if name in self._tables.joined:
                number, stored = self._tables.joined[name]
                found.setdefault(number, {})[name] = stored
        return sorted(found.items())

    def read_lookups(self) -> list[LookupInMemory]:
        """All of them, in order, since one may give the key of a later one."""
        tables = self._tables
        lookups = []
        for number, names in self._by_join(name for name in self.types if name not in self.streamed):
            lookups.append(LookupInMemory(tables.joins[number], tables.snapshots[1 + number], names))
        return lookups

    def open_streams(self, columns: Iterable[str]) -> list[StreamAtFrames]:
        """Those that give any of `columns`."""
        tables = self._tables
        streams = []
        for number, names in self._by_join(name for name in columns if name in self.streamed):
            assert self.clock is not None
            snapshot = tables.snapshots[1 + number]
            streams.append(StreamAtFrames(tables.joins[number], snapshot, names, tables.own, self.clock))
        return streams


def _clock(tables: Tables, time_key: str | None, time_unit: str | None) -> Clock | None:
    if time_key is None:
        return None
    own = tables.own
    arguments.require_column("time_key", time_key, own.column_names)
    if time_unit is not None:
        arguments.choice("time_unit", time_unit, UNITS)
    return clock_of(time_key, own.arrow_type(time_key), time_unit, own.location)
