"""`Source`: which rows of which table."""

from __future__ import annotations

import copy
import os
import socket
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any, Literal

from .. import arguments
from ..errors import ArgumentError
from ..runtime import PerProcess
from . import filter_syntax, versions
from .ambiguity import require_one_reading
from .joins import Join
from .paimon import tables
from .snapshot import Snapshot
from .storage.location import locate
from .storage.names import plain_name
from .versions import Version

MAX_EPISODES = 5_000_000


class Source:
    """A table at one version, and a selection of its rows. The version is fixed here, at construction.

    Args:
        table: A table's directory or URI, a pypaimon table, or `"db.table"` together with `catalog`.
        catalog: pypaimon catalog options, such as `{"warehouse": ...}`.
        storage_options: pypaimon storage options, such as `s3.endpoint`.
        snapshot_id: Read this snapshot instead of the latest.
        tag: Read this tag instead of the latest snapshot.
        branch: Read this branch instead of `main`.
        pin: Read this tag, and first create it at the latest snapshot if it is missing. Without a pin, a
            loader's `state_dict()` holds its version for 30 days. False writes nothing to the table.
        where: A filter in pypaimon's SQL subset.
        episodes: The group keys to keep.
        timeout: The seconds after which a call to the storage that gives no answer is a `StorageError`.
        join: A `Join`, or a list of them. `pin` covers those that name no version of their own.
    """

    def __init__(
        self,
        table: Any,
        *,
        catalog: Mapping[str, Any] | None = None,
        storage_options: Mapping[str, Any] | None = None,
        snapshot_id: int | None = None,
        tag: str | None = None,
        branch: str | None = None,
        pin: str | Literal[False] | None = None,
        where: str | None = None,
        episodes: Iterable[int | str] | None = None,
        timeout: float = 120,
        join: Join | Iterable[Join] | None = None,
    ):
        if pin is True:
            raise ArgumentError('pin takes a name for the run, such as pin="run-42", or False to write no tag at all.')
        self.may_hold = pin is not False
        if pin is False:
            pin = None
        named = {"snapshot_id": snapshot_id, "tag": tag, "pin": pin}
        given = [name for name, value in named.items() if value is not None]
        if len(given) > 1:
            raise ArgumentError(f"{' and '.join(given)} each name a version.", remedy="Give one of them.")
        table = getattr(table, "raw_table", table)
        if arguments.finite("timeout", timeout) <= 0:
            raise ArgumentError(f"timeout must be a positive number of seconds, not {timeout!r}.")
        self.location = locate(table, catalog, storage_options, branch, float(timeout))
        self.where = filter_text("where", where)
        self.episodes = None if episodes is None else _group_keys(episodes)
        self.pin = None if pin is None else plain_name("pin", pin)
        self.tag = None if tag is None else plain_name("tag", tag)
        joins = [] if join is None else list(join) if isinstance(join, Iterable) else [join]
        if not all(isinstance(each, Join) for each in joins):
            raise ArgumentError("join must be a Join(table, on=...), or a list of them.")
        if snapshot_id is not None:
            snapshot_id = arguments.integer("snapshot_id", snapshot_id, 1)
        opened = self.location.open()
        travelled = None
        if not given:
            travelled = self.location.attempt("find the snapshot", partial(tables.travelled_snapshot, table))
        names_version = bool(given) or travelled is not None
        self.follows_latest = not names_version
        require_one_reading(self.location, opened, table, names_version, names_branch=branch is not None)
        # The versions that `stats` has measured, each with a name for the rows that it saw.
        self.measured: dict[Version, set[str]] = {}
        # Hosts that were all sent this object have one version, while those that each made their own may not.
        self.opened_by = (socket.gethostname(), os.getpid())
        self.opened_at = time.monotonic()
        self._is_in_use = False
        self._choose(opened, snapshot_id, travelled)
        self.joins = [self.opened(each) for each in joins]

    def _choose(self, opened: Any, snapshot_id: int | None = None, travelled: Any = None) -> None:
        # For the first `open`, which then saves six requests. A catalog is asked anew, as its rules may have changed.
        self._unused: PerProcess[list[Any]] = PerProcess()
        self._unused.get(list).extend([] if self.location.in_catalog else [opened])

        def find() -> Any:
            if snapshot_id is not None:
                return versions.by_id(opened, self.location, snapshot_id)
            if self.tag is not None:
                return versions.by_tag(opened, self.location, self.tag)
            if self.pin is not None:
                return versions.by_pin(opened, self.location, self.pin)
            return travelled or versions.newest(opened)

        snapshot = self._snapshot = self.location.attempt("find the snapshot", find)
        # A rename makes no snapshot, so the latest rows go by the latest names, and older rows by those of their time.
        current = versions.current_schema_id(opened, snapshot)
        if self.follows_latest or snapshot is None:
            self._schema_ids = [current]
            return
        own = snapshot.schema_id
        first = own if self.pin is None else versions.pinned_schema_id(snapshot)
        # The oldest first, so that no later schema takes the place of one that has served.
        self._schema_ids = list(dict.fromkeys([first, *range(own, current + 1)]))

    def choose_again(self) -> None:
        """For a version that has expired before any dataset was open on it. Covers the joins."""
        if self.may_move and not self._is_in_use:
            self._choose(self.location.open())
        for join in self.joins:
            join.source.choose_again()

    def settle(self) -> None:
        """Once a dataset is open, so that all datasets of one `Source` have one version."""
        self._is_in_use = True
        for join in self.joins:
            join.source.settle()

    def opened(self, join: Join) -> Join:
        """The join with a `Source` for its table, under this one's pin."""
        source = join.source if isinstance(join.source, Source) else self.beside(join.source)
        if source.joins:
            raise ArgumentError(
                f"The joined table {source.location} has joins of its own.",
                remedy="List them all in one join=, where each may be on the columns of a lookup before it.",
            )
        if self.pin and source.follows_latest:
            source = copy.copy(source)
            source.pin = self.pin
            source.follows_latest = False
            source._choose(source.location.open())
        return join.with_source(source)

    def beside(self, table: Any) -> Source:
        """Another table, reached as this one is."""
        location = self.location
        location.require_secrets()
        if not isinstance(table, str | os.PathLike):
            return Source(table, timeout=location.timeout)
        if location.in_catalog and isinstance(table, str) and "/" not in table:
            return Source(table, catalog=location.options, timeout=location.timeout)
        return Source(table, storage_options=location.options, timeout=location.timeout)

    @property
    def snapshot_id(self) -> int | None:
        """None while nothing is committed to the table."""
        return None if self._snapshot is None else int(self._snapshot.id)

    @property
    def may_move(self) -> bool:
        """Whether the user has left the version open, so that `refresh()` may choose a newer one."""
        return self.follows_latest or self.pin is not None

    def open(self, columns: Collection[Any] = (), filters: Sequence[str | None] = ()) -> Snapshot:
        """The chosen snapshot, under the first of its schemas that has `columns` and the columns in `filters`."""
        unused = self._unused.get(list)
        preferred = Snapshot(self.location, self._snapshot, self._schema_ids[0], unused.pop() if unused else None)
        has_columns = all(name in preferred.column_names for name in columns)
        if len(self._schema_ids) == 1 or (has_columns and not any(filters)):
            return preferred
        read = partial(_column_names, preferred.paimon_table, self._schema_ids)
        schemas = self.location.attempt("read the schemas", read)
        known = {name for names in schemas.values() for name in names}
        filtered = [name for name in known for text in filters if filter_syntax.mentions(text, name)]
        for schema_id, names in schemas.items():
            if all(name in names for name in (*columns, *filtered)):
                is_preferred = schema_id == preferred.version.schema_id
                return preferred if is_preferred else Snapshot(self.location, self._snapshot, schema_id)
        return preferred

    def open_version(self, version: Version) -> Snapshot:
        """Another version of the same table."""
        return Snapshot(self.location, self._find(version), version.schema_id)

    def _find(self, version: Version) -> Any:
        if not version.snapshot_id:
            return None
        find = partial(versions.by_id, self.location.open(), self.location, version.snapshot_id, version.fingerprint)
        return self.location.attempt("find the snapshot", find)

    def version_by_id(self, snapshot_id: int) -> Version:
        find = partial(versions.by_id, self.location.open(), self.location, snapshot_id)
        snapshot = self.location.attempt("find the snapshot", find)
        return versions.version_of(snapshot, snapshot.schema_id)

    def newest_version(self) -> Version:
        table = self.location.open()
        newest = self.location.attempt("find the snapshot", partial(versions.newest, table))
        return versions.version_of(newest, versions.current_schema_id(table, newest))

    def keep(self, version: Version) -> None:
        """With a pin, tags that version too. The pin itself stays, since older checkpoints need it."""
        if self.pin is None or not version.snapshot_id:
            return
        table = self.location.open()
        keep = partial(versions.keep_beside_pin, table, self.location, self.pin, self._find(version))
        self.location.attempt("tag the snapshot", keep)

    def history(self) -> tuple[list[int], dict[str, int]]:
        """The ids of the snapshots that have not expired, and the snapshot of each tag."""
        table = self.location.open()

        def listed() -> tuple[list[int], dict[str, int]]:
            return versions.snapshot_ids(table), {name: each.id for name, each in versions.tags(table).items()}

        return self.location.attempt("list the snapshots", listed)

    def __repr__(self) -> str:
        where = f", where={self.where!r}" if self.where else ""
        episodes = "" if self.episodes is None else f", episodes=[{arguments.listing(self.episodes, 5)}]"
        joins = f", join={self.joins}" if self.joins else ""
        return f"Source({str(self.location)!r}, snapshot_id={self.snapshot_id}{where}{episodes}{joins})"


def _column_names(table: Any, schema_ids: Sequence[int]) -> dict[int, list[str]]:
    schemas = {schema_id: table.schema_manager.get_schema(schema_id) for schema_id in schema_ids}
    return {schema_id: [field.name for field in schema.fields] for schema_id, schema in schemas.items() if schema}


def filter_text(argument: str, text: Any) -> str | None:
    if text is not None and not isinstance(text, str):
        raise ArgumentError(f'{argument} must be text, such as "episode_index < 10", not a {type(text).__name__}.')
    return (text or "").strip() or None


def _group_keys(episodes: Any) -> tuple[int | str, ...]:
    if isinstance(episodes, str | bytes) or not isinstance(episodes, Iterable):
        raise ArgumentError(f"episodes must be a list of group keys, such as [{episodes!r}].")
    listed = list(islice(episodes, MAX_EPISODES + 1))
    if len(listed) > MAX_EPISODES:
        raise ArgumentError(f"episodes lists over {MAX_EPISODES:,} keys.", remedy="Select so many with where=.")
    keys = {str(key) if isinstance(key, str) else arguments.integer("Each of episodes", key) for key in listed}
    if not keys:
        raise ArgumentError(
            "episodes is empty, which leaves no samples.", remedy="List group keys, or pass None for all."
        )
    return tuple(sorted(keys, key=lambda key: (isinstance(key, str), key)))
