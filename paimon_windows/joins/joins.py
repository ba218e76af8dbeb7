"""The joins of one member: which are needed, and the columns that they give."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..cache.disk import DiskCache
from ..columns.base import Column, ColumnInfo
from ..columns.decoders import Decode
from ..columns.stored_table import StoredTable
from ..plan.frames import FrameIndex
from ..plan.links import Link, StreamLink
from ..plan.spec import WindowSpec
from ..plan.times import Clock
from ..selection.keys import spell_key
from ..selection.scanning import Scanner
from ..selection.tables import Tables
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
        self.cautions: list[str] = []  # for each stream that lacks keys, or that seems to go by another clock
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

    def link(self, frames: FrameIndex, scanner: Scanner, clock: Clock | None) -> None:
        """Call it once the member's own frames are selected."""
        for number, table in self._indexed.items():
            if isinstance(table, Stream):
                self._link_stream(number, table, frames, scanner, clock)
            elif self._of_join(number, self._read):
                self._links[number], self._key_texts[number] = table.link(frames, scanner.scan(table.join.on))

    def _link_stream(self, number: int, stream: Stream, frames: FrameIndex, scanner: Scanner, clock: Any) -> None:
        spec, on = self._spec, stream.join.on
        columns = [name for name in spec.seconds if self._origins[spec.original(name)][0] == number]
        found, seconds = scanner.scan(on, clock=clock), [each for name in columns for each in spec.seconds[name]]
        link = self._links[number] = stream.link(frames, found, clock, seconds, scanner.rows.name)
        bounds, spans = frames.divided(link.bounds)
        self.cautions += stream.clock_cautions(self._own, clock, found.lines.take(spans))
        if (missing := link.targets[spans] < 0).any() and set(columns) - set(spec.pad_values):
            self.cautions.append(
                f"{stream.join.source.location} has no row for {np.diff(bounds)[missing].sum():,} frames, such as "
                f"those with {spell_key(on, list(found.values.values()), spans[missing.argmax()])}. Their "
                f"{columns[0]!r} is zeros or None, and counts as padding. Leave them out, or give pad_values."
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
            yield from each.table.content()

    def identity(self) -> list[dict[str, Any]]:
        return [self._indexed[number].identity() for number in sorted(self._indexed)]
