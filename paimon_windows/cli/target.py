"""The table, the columns and the cache that a command's options describe."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import pyarrow as pa

from .. import arguments
from ..cache.settings import Cache
from ..dataset.columns.decoders import Decode
from ..dataset.reader.table_member import TableMember
from ..dataset.window_dataset import WindowDataset
from ..errors import ArgumentError, DataError, TableError
from ..table.joined_tables import Tables
from ..table.lerobot import TASK
from ..table.metadata import Metadata
from ..table.source import Source
from ..writing.recording import BOOKKEEPING
from .options import Options, source_of

_NONE = ("none", "None")  # how an option says that there is no such key


class Keys(NamedTuple):
    """The arguments of a dataset that say which rows follow each other, with their defaults."""

    group_key: str | None = "episode_index"
    order_key: str | None = "frame_index"
    time_key: str | None = None
    time_unit: str | None = None

    @classmethod
    def of(cls, options: Options, columns: Collection[str]) -> Keys:
        """The keys that the options name, and for the rest the defaults, if the table has those columns."""
        given = cls(options["group_key"], options["order_key"], options["time_key"], options["time_unit"])
        defaults = cls()
        if given.group_key in _NONE:
            return NO_KEYS
        if not any(given) and defaults.group_key not in columns:
            return NO_KEYS

        keys = given._replace(group_key=given.group_key or defaults.group_key)
        if given.time_key and given.order_key in (None, *_NONE):
            return keys._replace(order_key=None)

        lacks_order_key = not given.order_key and defaults.order_key not in columns
        if given.order_key in _NONE or lacks_order_key:
            raise ArgumentError(
                "Nothing says in which order an episode's frames come.",
                remedy=(
                    "Name their numbers in --order-key or their times in --time-key, or give --group-key none. The "
                    f"columns are {arguments.listing(list(columns))}."
                ),
            )
        return keys._replace(order_key=given.order_key or defaults.order_key)


NO_KEYS = Keys(group_key=None, order_key=None)  # each row is a sample of its own


@dataclass(frozen=True)
class Target:
    """All that a command needs to make a dataset, but for the shape of the windows."""

    source: Source
    branch: str | None  # as it was given, since some tables open only with "main" named
    cache: Cache
    keys: Keys
    columns: list[str]  # aliases among them
    aliases: dict[str, str]
    decode: dict[str, Decode]
    metadata: Metadata
    tasks: list[str]
    notes: list[str]  # what is wrong with the table, but does not stop the command
    unreadable: dict[str, str]  # the columns that were left out, with the cause
    bookkeeping: list[str]  # the columns that nobody asked for, and that a model does not learn from

    @classmethod
    def of(cls, options: Options, decoded: bool | Literal["auto"] = "auto") -> Target:
        """From what `table_options` has read. `decoded` is that of `Cache`."""
        source = source_of(options)
        tables = Tables.open(source, [], [])
        keys = Keys.of(options, tables.own.column_names)
        metadata = tables.metadata

        tasks = []
        notes = []
        try:
            tasks = metadata.all_tasks()
        except TableError as error:
            notes.append(str(error))

        if options["columns"]:
            chosen = _ChosenColumns(list(options["columns"]), unreadable={}, bookkeeping=[])
        else:
            chosen = _all_columns(tables, keys, has_tasks=bool(tasks))
        aliases = [name for name in options["alias"] if name not in chosen.names]

        return cls(
            source=source,
            branch=options["branch"],
            cache=Cache(options["cache_dir"], options["max_bytes"], decoded),
            keys=keys,
            columns=chosen.names + aliases,
            aliases=options["alias"],
            decode=options["image"] | options["raw"],
            metadata=metadata,
            tasks=tasks,
            notes=notes,
            unreadable=chosen.unreadable,
            bookkeeping=chosen.bookkeeping,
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
        """The reader of the table, in a dataset that has one window for each frame."""
        return table_member(self.dataset())

    def without(self, names: Collection[str]) -> Target:
        return replace(
            self,
            columns=[name for name in self.columns if name not in names],
            aliases={name: column for name, column in self.aliases.items() if name not in names},
            decode={name: options for name, options in self.decode.items() if name not in names},
        )

    def without_bookkeeping(self, wanted: Collection[str] = ()) -> Target:
        """It keeps those that are `wanted` or have a decoder, and all of them if the table has nothing else."""
        unwanted = [name for name in self.bookkeeping if name not in wanted and name not in self.decode]
        rest = self.without(unwanted)
        if not rest.columns:
            return self
        return rest

    def component_names(self, column: str, shape: tuple[int, ...]) -> list[str]:
        """The names of the numbers in a frame of that shape, if each has one. They print safely."""
        names = self.metadata.component_names(self.aliases.get(column, column))
        if len(names) != math.prod(shape):
            return []
        return [name if name.isprintable() else repr(name) for name in names]


class _ChosenColumns(NamedTuple):
    names: list[str]
    unreadable: dict[str, str]
    bookkeeping: list[str]


def _all_columns(tables: Tables, keys: Keys, has_tasks: bool) -> _ChosenColumns:
    """What is read without --columns: all but the keys, and the optional columns, such as labels."""
    left_out = {keys.group_key, keys.order_key, *tables.own.optional}
    names = []
    unreadable = {}
    bookkeeping = []
    for name in (*tables.own.column_names, *tables.joined):
        try:
            kind = tables.type_of(name)
        except TableError as error:
            unreadable[name] = str(error)
            continue
        if name not in left_out:
            names.append(name)
        if name == keys.time_key or _is_bookkeeping(name, kind):
            bookkeeping.append(name)
    if has_tasks and TASK not in names:
        names.append(TASK)
    return _ChosenColumns(names, unreadable, bookkeeping)


def _is_bookkeeping(name: str, kind: pa.DataType) -> bool:
    """That includes robomimic's masks of episodes, and its second copy of every observation."""
    is_episode_mask = name.startswith("mask_") and pa.types.is_boolean(kind)
    return name in BOOKKEEPING or is_episode_mask or name.startswith("next_obs/")


def table_member(dataset: WindowDataset) -> TableMember:
    """The reader inside a dataset of one table."""
    member = dataset._member.filled()
    assert isinstance(member, TableMember)
    return member


def readable(target: Target) -> tuple[Target, dict[str, str]]:
    """A target whose columns can all be read, and the problem of each column that had one.

    A binary column that holds no images is read as bytes. Any other that cannot be read is left out.
    """
    member = target.member()
    problems = dict(target.unreadable)
    for name, column in member.columns.items():
        try:
            column.frame_spec()
        except (DataError, TableError) as error:
            problems[name] = str(error)
            is_binary = name in member.decoders and not member.columns.is_video(name)
            if isinstance(error, DataError) and is_binary:
                target = replace(target, decode=target.decode | {name: bytes})
            else:
                target = target.without([name])
    return target, problems
