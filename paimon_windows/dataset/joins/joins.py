"""The joins of one member: which are needed, and the columns that they give."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from ...cache.disk import DiskCache
from ...errors import NoWindows
from ...plan.frames import FrameIndex
from ...plan.links import Link, StreamLink
from ...plan.spec import WindowSpec
from ...plan.times import Clock
from ...table.joined_tables import Tables
from ..columns.base import Column, ColumnInfo
from ..columns.decoders import Decode
from ..columns.stored_table import StoredTable
from ..index.scanning import Scanner
from .columns import LookupColumn, StreamColumn, Timing
from .indexed import Lookup, LookupValues, Stream


class Joins:
    """A join is indexed only if a column of it is read, or is among the `scanned`, or is a key of one that is."""

    def __init__(self, tables: Tables, spec: WindowSpec, scanned: Sequence[str], disk: DiskCache):
        self._spec = spec
        self._origins = origins = tables.joined
        self._indexed: dict[int, Lookup | Stream] = {}
        self._links: dict[int, Link] = {}
        self._key_texts: dict[int, Callable[[int], str]] = {}
        self._own = tables.own
        self._read = read = [spec.original(name) for name in spec.columns]
        self.scanned = list(scanned)
        for number, join in reversed(list(enumerate(tables.joins))):
            own_read, own_scanned = (self._of_join(number, names) for names in (read, self.scanned))
            if own_read or own_scanned:
                given = join, tables.snapshots[1 + number], disk, own_read
                self._indexed[number] = Stream(*given) if join.time_key else Lookup(*given, own_scanned)
                self.scanned += join.on
        self.looked_up = {
            name: LookupValues(table, stored)
            for name, (number, stored) in origins.items()
            if isinstance(table := self._indexed.get(number), Lookup)
        }

    def _of_join(self, number: int, names: Sequence[str]) -> list[str]:
        origins = [self._origins[name] for name in dict.fromkeys(names) if name in self._origins]
        return [stored for join, stored in origins if join == number]

    def link(self, frames: FrameIndex, scanner: Scanner, clock: Clock | None, whole: Scanner) -> None:
        """Call it once the member's own frames are selected. `whole` has the table's rows, selected or not."""
        for number, table in self._indexed.items():
            if isinstance(table, Stream):
                assert clock is not None
                self._link_stream(number, table, frames, scanner, clock, whole)
            elif self._of_join(number, self._read):
                self._links[number], self._key_texts[number] = table.link(frames, scanner.scan(table.join.on))

    def _link_stream(
        self, number: int, stream: Stream, frames: FrameIndex, scanner: Scanner, clock: Clock, whole: Scanner
    ) -> None:
        spec, on = self._spec, stream.join.on
        columns = [name for name in spec.seconds if self._origins[spec.original(name)][0] == number]
        seconds = [each for name in columns for each in spec.seconds[name]]
        found = scanner.scan(on, clock=clock)
        self._links[number] = stream.link(self._own, frames, found, clock, seconds, scanner.rows.name)

        # Some episodes may well lack a stream, and so may all that are selected.
        expects_rows = any(name not in spec.pad_values for name in columns)
        if expects_rows and not stream.has_any(found) and not stream.has_any(whole.scan(on)):
            raise NoWindows(
                f"The stream {stream.join.source.location} has no row with the {' and '.join(on)} of any frame of "
                f"{self._own.location}, so {columns[0]!r} would be all padding.",
                remedy=(
                    "Join it on a key that the two share, such as bag_id for a bag's topics, or give its columns "
                    "pad_values."
                ),
            )

    def column(self, info: ColumnInfo, options: Decode | None, caches_frames: bool, own: StoredTable) -> Column:
        number, stored = self._origins[info.stored]
        table, link = self._indexed[number].table, self._links[number]
        values = table.column(replace(info, stored=stored, frames=table.frames), options, caches_frames)
        if not isinstance(link, StreamLink):
            return LookupColumn(info, values, link, table.store, self._key_texts[number])
        clocks = (own, link.matcher.anchor_clock.column), (table, link.matcher.stream_clock.column)
        anchor_times, stream_times = (each.column(ColumnInfo(name, name, each.frames, {})) for each, name in clocks)
        timing, pads = Timing(anchor_times, stream_times, self._spec.seconds[info.name]), self._spec.pad_values
        return StreamColumn(info, values, link, table.store, timing, [pads[info.name]] if info.name in pads else [])

    def content(self) -> Iterator[object]:
        for each in self._indexed.values():
            yield from each.content()

    def identity(self) -> list[dict[str, Any]]:
        return [self._indexed[number].identity() for number in sorted(self._indexed)]
