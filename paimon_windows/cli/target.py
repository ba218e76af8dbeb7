"""The table, the columns and the cache that a command's options describe."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import pyarrow as pa

from .. import arguments
from ..cache.settings import Cache
from ..dataset.reader.table_member import TableMember
from ..dataset.window_dataset import WindowDataset
from ..errors import ArgumentError, DataError, TableError
from ..table.joined_tables import Tables
from ..table.lerobot import TASK
from ..table.metadata import Metadata
from ..table.source import Source
from ..writing.appends.recording import BOOKKEEPING

_NONE = ("none", "None")


class Keys(NamedTuple):
    """The arguments of a dataset that say which rows follow each other, with their defaults."""

    group_key: str | None = "episode_index"
    order_key: str | None = "frame_index"
    time_key: str | None = None
    time_unit: str | None = None

    @classmethod
    def of(cls, options: dict[str, Any], columns: Collection[str]) -> Keys:
        given, usual = cls(*(options[name] for name in cls._fields)), cls()
        if given.group_key in _NONE or (not any(given) and usual.group_key not in columns):
            return cls(None, None)
        keys = given._replace(group_key=given.group_key or usual.group_key)
        if given.time_key and given.order_key in (None, *_NONE):
            return keys._replace(order_key=None)
        if given.order_key in _NONE or (not given.order_key and usual.order_key not in columns):
            raise ArgumentError(
                "Nothing says in which order an episode's frames come.",
                remedy=(
                    "Name their numbers in --order-key or their times in --time-key, or give --group-key none. The "
                    f"columns are {arguments.listing(list(columns))}."
                ),
            )
        return keys._replace(order_key=given.order_key or usual.order_key)


@dataclass(frozen=True)
class Target:
    source: Source
    branch: str | None  # as it was given, since some tables open only with "main" named
    cache: Cache
    keys: Keys
    columns: list[str]  # aliases among them
    aliases: dict[str, str]
    decode: dict[str, Any]
    metadata: Metadata
    tasks: list[str]
    notes: list[str]
    unreadable: dict[str, str]  # the columns that were left out, with the cause
    bookkeeping: list[str]  # those that nobody asked for, and that a model does not learn from

    @classmethod
    def of(cls, options: dict[str, Any], decoded: Any = "auto") -> Target:
        source = Source(
            options["table"],
            catalog=options["catalog"] or None,
            storage_options=options["storage_option"],
            **{name: options[name] for name in ("snapshot_id", "tag", "branch", "where", "join")},
        )
        tables = Tables.open(source, [], [])
        keys, metadata = Keys.of(options, tables.own.column_names), tables.metadata
        try:
            tasks, notes = metadata.all_tasks(), []
        except TableError as error:
            tasks, notes = [], [str(error)]
        columns, unreadable, bookkeeping = list(options["columns"] or ()), {}, []
        for name in () if columns else (*tables.own.column_names, *tables.joined):
            try:
                kind = tables.type_of(name)
            except TableError as error:
                unreadable[name] = str(error)
            else:
                columns += [name] if name not in (keys.group_key, keys.order_key, *tables.own.optional) else []
                bookkeeping += [name] if name == keys.time_key or _is_bookkeeping(name, kind) else []
        columns += [TASK] if tasks and not options["columns"] and TASK not in columns else []
        columns += [name for name in options["alias"] if name not in columns]
        cache, decode = Cache(options["cache_dir"], options["max_bytes"], decoded), options["image"] | options["raw"]
        return cls(
            source=source,
            branch=options["branch"],
            cache=cache,
            keys=keys,
            columns=columns,
            aliases=options["alias"],
            decode=decode,
            metadata=metadata,
            tasks=tasks,
            notes=notes,
            unreadable=unreadable,
            bookkeeping=bookkeeping,
        )

    def dataset(self, **windows: Any) -> WindowDataset:
        return WindowDataset(
            self.source,
            columns=self.columns,
            aliases=self.aliases,
            gaps="split",
            decode=self.decode,
            cache=self.cache,
            **self.keys._asdict(),
            **windows,
        )

    def member(self) -> TableMember:
        """With a window for each frame."""
        return table_member(self.dataset())

    def without(self, names: Collection[str]) -> Target:
        return replace(
            self,
            columns=[name for name in self.columns if name not in names],
            aliases={name: column for name, column in self.aliases.items() if name not in names},
            decode={name: options for name, options in self.decode.items() if name not in names},
        )

    def without_bookkeeping(self, wanted: Collection[str] = ()) -> Target:
        """Unless that is all there is."""
        rest = self.without([name for name in self.bookkeeping if name not in (*wanted, *self.decode)])
        return rest if rest.columns else self

    def component_names(self, column: str, shape: tuple[int, ...]) -> list[str]:
        """The names of the numbers in a frame of that shape, if each has one. They print safely."""
        names = self.metadata.component_names(self.aliases.get(column, column))
        return [name if name.isprintable() else repr(name) for name in names] if len(names) == math.prod(shape) else []


def _is_bookkeeping(name: str, kind: pa.DataType) -> bool:
    """That includes robomimic's masks of episodes, and its second copy of every observation."""
    is_episode_mask = name.startswith("mask_") and pa.types.is_boolean(kind)
    return name in BOOKKEEPING or is_episode_mask or name.startswith("next_obs/")


def table_member(dataset: Any) -> TableMember:
    member: TableMember = dataset._member.filled()
    return member


def readable(target: Target) -> tuple[Target, dict[str, str]]:
    """The target without columns that give no tensor, and with binary ones that are no images as bytes; and why."""
    member, problems = target.member(), dict(target.unreadable)
    for name, column in member.columns.items():
        try:
            column.frame_spec()
        except (DataError, TableError) as error:
            problems[name] = str(error)
            if isinstance(error, DataError) and name in member.decoders and not member.columns.is_video(name):
                target = replace(target, decode=target.decode | {name: bytes})
            else:
                target = target.without([name])
    return target, problems
