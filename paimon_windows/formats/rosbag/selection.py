"""Reads a table of bags together with its topics. It needs none of the libraries that read bags."""

from __future__ import annotations

import copy
from collections.abc import Collection
from contextlib import suppress
from itertools import chain

from ...errors import TableError
from ...table.info import Info
from ...table.joins import Join
from ...table.key_columns import BAG
from ...table.scan.episodes import Selection
from ...table.source import Source
from ...writing.commits import companions
from ...writing.commits.destination import Destination
from ..reshaping.plan import MADE_OF
from ..result import TIME


def with_topics(source: Source, also: Collection[str] = ()) -> Selection:
    """Each topic gives its latest value at each frame's time, or a null. Any other table is selected as it is.

    It has the columns that an import's printed call reads, and those of `also` that some topic's table has.
    """
    selection = Selection(source)
    lacking = lacking_topics(selection)
    for name in also:
        topic = _topic_of(name, selection)
        if topic is not None and name not in lacking.setdefault(topic, []):
            lacking[topic].append(name)
    if not lacking:
        return selection

    frames = Destination.of(source.beside(source.location.name), None, None)
    joins = list(source.joins)
    for topic, columns in lacking.items():
        own = [name for name in columns if name not in selection.tables.joined]
        with suppress(TableError):  # the frames were copied without it
            table = source.beside(companions.stream_place(frames, topic).location.name)
            if any(name in also for name in own):
                stored = table.open().column_names
                own = [name for name in own if name in stored]
            if own:
                joins.append(source.opened(Join(table, BAG, columns=own, time_key=TIME, time_unit="ns")))
    joined = copy.copy(source)
    joined.joins = joins
    return Selection(joined, TIME, "ns")


def lacking_topics(selection: Selection) -> dict[str, list[str]]:
    """By topic, the columns that the selection cannot give, neither as they are nor as a part of a feature."""
    if BAG not in selection.snapshot.column_names:
        return {}
    info = selection.tables.metadata.info
    given = {*selection.types, *chain.from_iterable(info.get(MADE_OF, {}).values())}
    lacking = {}
    for topic, entry in info.get("topics", {}).items():
        columns = [name for name in _filled_columns(entry) if name not in given]
        if columns:
            lacking[topic] = columns
    return lacking


def _topic_of(column: str, selection: Selection) -> str | None:
    """The one whose table may have a column that the selection lacks."""
    if column in selection.types or BAG not in selection.snapshot.column_names:
        return None
    topics = selection.tables.metadata.info.get("topics", {})
    for topic, entry in topics.items():
        if column in entry["columns"] or column in entry["lengths"]:
            return str(topic)
    named_after = [topic for topic in topics if column.startswith(f"{topic}/")]
    return max(named_after, key=len, default=None)


def _filled_columns(entry: Info) -> list[str]:
    """Without the lists that were always empty."""
    return [name for name in entry["columns"] if entry["lengths"].get(name) != [0, 0]]
