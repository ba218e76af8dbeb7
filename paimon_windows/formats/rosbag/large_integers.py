"""Leaves out the uint64 fields that Paimon's int64 cannot hold, such as a hash, or a mark for "unset"."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from ... import arguments, runtime
from ...errors import DataError
from ...writing.appends.staging import Before
from ...writing.commits import companions
from ..intake import warn
from . import bags
from .catalogue import Catalogue
from .topics import Topic, is_beyond_int64


def leave_out_large_integers(catalogue: Catalogue, before: Before) -> None:
    """Where a topic has a table already, its columns decide. For the other topics with such fields, it reads ahead."""
    lacking = []
    unsettled = []
    for topic in catalogue.topics.values():
        own = [name for name, leaf in topic.columns.items() if leaf.is_uint64]
        if not own:
            continue
        stored = _stored_columns(topic, before)
        if stored is None:
            unsettled += own
        else:
            lacking += [name for name in own if name not in stored]

    too_large: list[str] = []
    if unsettled:
        with runtime.progress("Reading the integers of 64 bits", len(catalogue.bags), "bags") as bar:
            for path in catalogue.bags.values():
                too_large += _too_large_in(path, catalogue, set(unsettled).difference(too_large))
                bar.update(1)

    for topic in list(catalogue.topics.values()):
        odd = [name for name in topic.columns if name in (*too_large, *lacking)]
        if odd:
            catalogue.leave_out(topic, odd)
    for names, reason in ((too_large, "hold integers of 2**63 or more"), (lacking, "are not in the table")):
        if names:
            warn(
                f"These fields of uint64 are left out, as they {reason}: {arguments.listing(names)}. "
                "--skip (skip=) leaves them out quietly."
            )


def _stored_columns(topic: Topic, before: Before) -> list[str] | None:
    """None if the topic has no table yet."""
    if before.table is None:
        return None
    schema = before.schema
    if topic.name != before.info.get("clock"):
        schema = Before.at(companions.stream_place(before.destination, topic.name)).schema
    if schema is None:
        return None
    return list(schema.names)


def _too_large_in(path: Path, catalogue: Catalogue, columns: Collection[str]) -> list[str]:
    found: dict[str, None] = {}
    # The import itself comes upon a fault of the bag again, and knows whose it is.
    with suppress(DataError), bags.opened(path) as bag, bags.reading(path):
        topics = catalogue.topics_in(bag, path)
        leaves = {}  # by the topics' names in the bag, and the columns' in the table
        for source, (topic, _) in topics.items():
            own = {name: leaf for name, leaf in topic.columns.items() if name in columns}
            if own:
                leaves[source] = own
        for source, _, data in bag.messages(leaves):
            _, kind = topics[source]
            message = kind.parse(data)
            for name, leaf in leaves[source].items():
                if is_beyond_int64(leaf.get(message)):
                    found[name] = None
    return list(found)
