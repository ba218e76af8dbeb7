"""The joins of one member: which are needed, and the columns that they give."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from ...cache.disk import DiskCache
from ...errors import NoWindows
from ...plan.frames import FrameIndex
from ...plan.links import Link, StreamLink
from ...plan.spec import WindowSpec
from ...plan.times import Clock
from ...table.joined_tables import Tables
from ..columns.base import Column, ColumnInfo
from ..columns.decoders import Decode
from ..columns.stored_table import StoredTable, Use
from ..index.spans import SpanFinder
from .joined_columns import LookupColumn, StreamColumn, Timing
from .lookups_and_streams import Lookup, LookupValues, Stream


class Joins:
    """A join is indexed only if a column of it is read, or is `tested`, or is a key of a join that is indexed.

    Attributes:
        tested: The columns that filters and weights go by, and the keys of the indexed joins.
        looked_up: The columns of the indexed lookups.
    """

    def __init__(self, tables: Tables, spec: WindowSpec, uses: Sequence[Use], tested: Sequence[str], disk: DiskCache):
        self._spec = spec
        self._own = tables.own
        self._origins = tables.joined  # for each joined column: the number of its join, and its name in that table
        self._uses = uses
        self.tested = list(tested)
        # These go by the number of the join.
        self._indexed: dict[int, Lookup | Stream] = {}
        self._links: dict[int, Link] = {}
        self._key_texts: dict[int, Callable[[int], str]] = {}

        # From the last to the first, since a join may be on the columns of a lookup before it.
        for number in reversed(range(len(tables.joins))):
            self._index_if_needed(number, tables, disk)

        self.looked_up: dict[str, LookupValues] = {}
        for name, (number, stored) in self._origins.items():
            table = self._indexed.get(number)
            if isinstance(table, Lookup):
                self.looked_up[name] = LookupValues(table, stored)

    def _index_if_needed(self, number: int, tables: Tables, disk: DiskCache) -> None:
        read = self._uses_of(number)
        tested = self._columns_of(number, self.tested)
        if not read and not tested:
            return
        join = tables.joins[number]
        snapshot = tables.snapshots[1 + number]
        if join.time_key:
            self._indexed[number] = Stream(join, snapshot, disk, read)
        else:
            self._indexed[number] = Lookup(join, snapshot, disk, read, tested)
        self.tested += join.on

    def _columns_of(self, number: int, names: Sequence[str]) -> list[str]:
        """Those of `names` that come from that join, as its own table calls them."""
        origins = [self._origins[name] for name in dict.fromkeys(names) if name in self._origins]
        return [stored for join, stored in origins if join == number]

    def _uses_of(self, number: int) -> list[Use]:
        uses = []
        for name, options in self._uses:
            uses += [Use(stored, options) for stored in self._columns_of(number, [name])]
        return uses

    def link(self, frames: FrameIndex, spans: SpanFinder, clock: Clock | None, all_spans: SpanFinder) -> None:
        """Call it once the member's own frames are selected. `all_spans` has the table's rows, selected or not."""
        for number, table in self._indexed.items():
            if isinstance(table, Stream):
                assert clock is not None
                self._links[number] = self._stream_link(number, table, frames, spans, clock, all_spans)
            elif self._uses_of(number):
                self._links[number], self._key_texts[number] = table.link(frames, spans.find(table.join.on))

    def _stream_link(
        self, number: int, stream: Stream, frames: FrameIndex, spans: SpanFinder, clock: Clock, all_spans: SpanFinder
    ) -> StreamLink:
        spec = self._spec
        columns = []
        seconds: list[float] = []
        for name in spec.seconds:
            join, _ = self._origins[spec.original(name)]
            if join == number:
                columns.append(name)
                seconds += spec.seconds[name]

        on = stream.join.on
        found = spans.find(on, clock=clock)
        link = stream.link(self._own, frames, found, clock, seconds, spans.rows.name)

        # Some episodes may well lack a stream, and so may all that are selected.
        expects_rows = any(name not in spec.pad_values for name in columns)
        if expects_rows and not stream.has_any(found) and not stream.has_any(all_spans.find(on)):
            raise NoWindows(
                f"The stream {stream.join.source.location} has no row with the {' and '.join(on)} of any frame of "
                f"{self._own.location}, so {columns[0]!r} would be all padding.",
                remedy=(
                    "Join it on a key that the two share, such as bag_id for a bag's topics, or give its columns "
                    "pad_values."
                ),
            )
        return link

    def column(self, info: ColumnInfo, options: Decode | None, caches_frames: bool, own: StoredTable) -> Column:
        number, stored = self._origins[info.stored]
        table = self._indexed[number].table
        link = self._links[number]
        values = table.column(replace(info, stored=stored, frames=table.frames), options, caches_frames)
        if not isinstance(link, StreamLink):
            return LookupColumn(info, values, link, table.store, self._key_texts[number])

        timing = Timing(
            anchor_times=_times_of(own, link.matcher.anchor_clock),
            stream_times=_times_of(table, link.matcher.stream_clock),
            seconds=self._spec.seconds[info.name],
        )
        return StreamColumn(info, values, link, table.store, timing, self._spec.pad_values)

    def content(self) -> Iterator[object]:
        for each in self._indexed.values():
            yield from each.content()

    def identity(self) -> list[dict[str, object]]:
        return [self._indexed[number].identity() for number in sorted(self._indexed)]


def _times_of(table: StoredTable, clock: Clock) -> Column:
    return table.column(ColumnInfo(clock.column, clock.column, table.frames, {}))
