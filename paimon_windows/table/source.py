"""`Source`: which rows of which table."""

from __future__ import annotations

import copy
import os
import socket
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any, Literal

from .. import arguments
from ..errors import ArgumentError
from ..runtime import PerProcess
from . import earlier_companions, filter_syntax, versions
from .ambiguity import require_one_reading
from .joins import Join
from .paimon import tables
from .paimon.types import PaimonSnapshot, PaimonTable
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
            raise ArgumentError(
                "pin takes a name for the run, and not True.",
                remedy='Give one such as pin="run-42", or False to write no tag at all.',
            )
        self.may_hold = pin is not False
        if pin is False:
            pin = None
        names_version = _names_one_version(snapshot_id=snapshot_id, tag=tag, pin=pin)
        table = tables.unwrapped(table)
        self.location = locate(table, catalog, storage_options, branch, _timeout(timeout))
        self.where = filter_text("where", where)
        self.episodes = _group_keys(episodes)
        self.pin = _optional_name("pin", pin)
        self.tag = _optional_name("tag", tag)
        joins = _joins(join)
        if snapshot_id is not None:
            snapshot_id = arguments.integer("snapshot_id", snapshot_id, 1)

        opened = self.location.open()
        travelled = None
        if not names_version:
            travelled = self.location.attempt("find the snapshot", partial(tables.travelled_snapshot, table))
            names_version = travelled is not None
        self.follows_latest = not names_version
        require_one_reading(self.location, opened, table, names_version, names_branch=branch is not None)
        # The versions that `stats` has measured, each with a name for the rows that it saw.
        self.measured: dict[Version, set[str]] = {}
        # Hosts that were all sent this object have one version, while those that each made their own may not.
        self.opened_by = (socket.gethostname(), os.getpid())
        self.opened_at = time.monotonic()
        self._is_in_use = False
        self._choose(opened, snapshot_id, travelled)
        self.joins = [self.opened(each, may_be_latest=self.follows_latest) for each in joins]

    def _choose(
        self, opened: PaimonTable, snapshot_id: int | None = None, travelled: PaimonSnapshot | None = None
    ) -> None:
        """Fixes the snapshot, and the schemas that it may be read under."""
        # For the first `open`, which then saves six requests. A catalog is asked anew, as its rules may have changed.
        self._spare_tables: PerProcess[list[PaimonTable]] = PerProcess()
        if not self.location.in_catalog:
            self._spare_tables.get(list).append(opened)

        def find() -> PaimonSnapshot | None:
            if snapshot_id is not None:
                return versions.by_id(opened, self.location, snapshot_id)
            if self.tag is not None:
                return versions.by_tag(opened, self.location, self.tag)
            if self.pin is not None:
                return versions.by_pin(opened, self.location, self.pin)
            return travelled or versions.newest(opened)

        self._snapshot = self.location.attempt("find the snapshot", find)
        self._schema_ids = self._candidate_schemas(opened, self._snapshot)

    def _candidate_schemas(self, opened: PaimonTable, snapshot: PaimonSnapshot | None) -> list[int]:
        """Their ids, with the preferred one first."""
        # A rename makes no snapshot, so the latest rows go by the latest names, and older rows by those of their time.
        current = versions.current_schema_id(opened, snapshot)
        if self.follows_latest or snapshot is None:
            return [current]
        preferred = snapshot.schema_id
        if self.pin is not None:
            preferred = versions.pinned_schema_id(snapshot)
        # The oldest first, so that a schema added later never changes what the same arguments read.
        others = [schema_id for schema_id in range(snapshot.schema_id, current + 1) if schema_id != preferred]
        return [preferred, *others]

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

    def opened(self, join: Join, may_be_latest: bool = False) -> Join:
        """The join with a `Source` for its table, under this one's pin.

        Args:
            may_be_latest: Whether the latest version will do even of a companion, which saves some requests.
        """
        source = join.source
        if not isinstance(source, Source):
            source = self.beside(source)
        if source.joins:
            raise ArgumentError(
                f"The joined table {source.location} has joins of its own.",
                remedy="List them all in one join=, where each may be on the columns of a lookup before it.",
            )
        if not source.follows_latest:
            return join.with_source(source)

        if not may_be_latest:
            source = self.companion_of_its_time(source)
        if self.pin:
            table = source.location.open()
            if not source.follows_latest and source._snapshot is not None:
                pin = partial(versions.pin_at, table, source.location, self.pin, source._snapshot)
                source.location.attempt("tag the snapshot", pin)
            source = copy.copy(source)
            source.pin = self.pin
            source.follows_latest = False
            source._choose(table)
        return join.with_source(source)

    def companion_of_its_time(self, companion: Source) -> Source:
        """The same, or an earlier version if `compact` has since removed texts or topics that this one's rows need."""
        is_companion = companion.location.name.startswith(f"{self.location.name.rstrip('`')}__")
        if self._snapshot is None or not is_companion:
            return companion
        table = companion.location.open()
        find = partial(earlier_companions.snapshot_for, table, self._snapshot.id)
        earlier = companion.location.attempt("find the snapshot", find)
        if earlier is None:
            return companion
        companion = copy.copy(companion)
        companion.follows_latest = False
        companion._choose(table, travelled=earlier)
        return companion

    def beside(self, table: object) -> Source:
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
        if self._snapshot is None:
            return None
        return self._snapshot.id

    @property
    def may_move(self) -> bool:
        """Whether the user has left the version open, so that `refresh()` may choose a newer one."""
        return self.follows_latest or self.pin is not None

    def open(self, columns: Collection[object] = (), filters: Sequence[str | None] = ()) -> Snapshot:
        """The chosen snapshot, under the first of its schemas that has `columns` and the columns in `filters`."""
        spare_tables = self._spare_tables.get(list)
        opened = spare_tables.pop() if spare_tables else None
        preferred = Snapshot(self.location, self._snapshot, self._schema_ids[0], opened)
        has_columns = all(name in preferred.column_names for name in columns)
        if len(self._schema_ids) == 1 or (has_columns and not any(filters)):
            return preferred
        read = partial(_column_names, preferred.paimon_table, self._schema_ids)
        schemas = self.location.attempt("read the schemas", read)
        needed = list(columns)
        for name in set(chain.from_iterable(schemas.values())):
            if any(filter_syntax.mentions(text, name) for text in filters):
                needed.append(name)
        fitting = [schema_id for schema_id, names in schemas.items() if all(name in names for name in needed)]
        if not fitting or fitting[0] == preferred.version.schema_id:
            return preferred
        return Snapshot(self.location, self._snapshot, fitting[0])

    def open_version(self, version: Version) -> Snapshot:
        """Another version of the same table."""
        return Snapshot(self.location, self._find(version), version.schema_id)

    def _find(self, version: Version) -> PaimonSnapshot | None:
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
        if self.pin is None:
            return
        snapshot = self._find(version)
        if snapshot is None:
            return
        keep = partial(versions.keep_beside_pin, self.location.open(), self.location, self.pin, snapshot)
        self.location.attempt("tag the snapshot", keep)

    def history(self) -> tuple[list[int], dict[str, int]]:
        """The ids of the snapshots that have not expired, and the snapshot of each tag."""
        table = self.location.open()

        def listed() -> tuple[list[int], dict[str, int]]:
            unexpired = versions.snapshot_ids(table)
            tagged = {name: snapshot.id for name, snapshot in versions.tags(table).items()}
            return unexpired, tagged

        return self.location.attempt("list the snapshots", listed)

    def __repr__(self) -> str:
        parts = [repr(str(self.location)), f"snapshot_id={self.snapshot_id}"]
        if self.where:
            parts.append(f"where={self.where!r}")
        if self.episodes is not None:
            parts.append(f"episodes=[{arguments.listing(self.episodes, 5)}]")
        if self.joins:
            parts.append(f"join={self.joins}")
        return f"Source({', '.join(parts)})"


def as_source(source: Any, catalog: Mapping[str, Any] | None, storage_options: Mapping[str, Any] | None) -> Source:
    """From the arguments of a function that takes a `Source` or a bare table."""
    if not isinstance(source, Source):
        return Source(source, catalog=catalog, storage_options=storage_options)
    if catalog or storage_options:
        raise ArgumentError("A Source has its own catalog= and storage_options=.", remedy="Give them there.")
    return source


def _column_names(table: PaimonTable, schema_ids: Sequence[int]) -> dict[int, list[str]]:
    """Of each of those schemas that exists."""
    names = {}
    for schema_id in schema_ids:
        schema = table.schema_manager.get_schema(schema_id)
        if schema is not None:
            names[schema_id] = [field.name for field in schema.fields]
    return names


def _names_one_version(**choices: object) -> bool:
    """Whether one of those arguments is given. Two are an error."""
    given = [name for name, value in choices.items() if value is not None]
    if len(given) > 1:
        raise ArgumentError(f"{' and '.join(given)} each name a version.", remedy="Give one of them.")
    return bool(given)


def _timeout(given: object) -> float:
    seconds = arguments.finite("timeout", given)
    if seconds <= 0:
        raise ArgumentError(
            f"timeout must be a positive number of seconds, not {given!r}.", remedy="Leave it out for 120."
        )
    return seconds


def _optional_name(argument: str, given: object) -> str | None:
    if given is None:
        return None
    return plain_name(argument, given)


def _joins(given: Join | Iterable[Join] | None) -> list[Join]:
    if given is None:
        return []
    joins = list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(each, Join) for each in joins):
        raise ArgumentError(
            "join must be a Join(table, on=...), or a list of them.", remedy="Wrap each table in a Join."
        )
    return joins


def filter_text(argument: str, text: object) -> str | None:
    """None stands for no filter, as does an empty text."""
    if text is None:
        return None
    if not isinstance(text, str):
        raise ArgumentError(
            f'{argument} must be text, such as "episode_index < 10", not a {type(text).__name__}.',
            remedy="Write the filter as in SQL.",
        )
    return text.strip() or None


def _group_keys(episodes: object) -> tuple[int | str, ...] | None:
    """Sorted, with the numbers before the texts."""
    if episodes is None:
        return None
    if isinstance(episodes, str | bytes) or not isinstance(episodes, Iterable):
        raise ArgumentError(
            f"episodes must be a list of group keys, such as [{episodes!r}].", remedy="Put a single key in a list."
        )
    listed = list(islice(episodes, MAX_EPISODES + 1))
    if len(listed) > MAX_EPISODES:
        raise ArgumentError(f"episodes lists over {MAX_EPISODES:,} keys.", remedy="Select so many with where=.")
    if not listed:
        raise ArgumentError(
            "episodes is empty, which leaves no samples.", remedy="List group keys, or pass None for all."
        )
    texts = {str(key) for key in listed if isinstance(key, str)}
    numbers = {arguments.integer("Each of episodes", key) for key in listed if not isinstance(key, str)}
    return (*sorted(numbers), *sorted(texts))
