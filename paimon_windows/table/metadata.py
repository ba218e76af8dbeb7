"""What a writer has recorded of a table: its fps, its tasks, and the names and scales of its columns."""

from __future__ import annotations

import json
import math
from bisect import bisect_right
from contextlib import suppress
from functools import cache, cached_property
from typing import Any

from .. import arguments
from ..errors import ArgumentError, MissingFileError, TableError
from .info import info_in, lasting_entries, passing_entries
from .key_columns import SUBTASK_INDEX
from .lerobot import companion, names_companion, task_join, tasks_at
from .notes import Shown, stamps_without_notes
from .scan.lookups import all_rows
from .snapshot import Snapshot
from .source import Source
from .texts import UNNAMED_INDEX

_TRIES = 4


class Metadata:
    """Each part is read when it is first asked for. All are empty for a table that was not imported or recorded."""

    def __init__(self, source: Source, snapshot: Snapshot):
        self._source = source
        self._snapshot = snapshot

    @cached_property
    def info(self) -> dict[str, Any]:
        """As LeRobot's `meta/info.json`, without the totals and the splits."""
        own = info_in(self._snapshot.paimon_table.table_schema.options)
        if own is not None:
            return own
        if not names_companion(self._snapshot, "info"):
            return {}
        # This version may be from before the change that has taken the info into the table.
        latest = info_in(self._source.location.open().table_schema.options)
        if latest is not None:
            return latest
        return self._info_of_companion()

    def _info_of_companion(self) -> dict[str, Any]:
        try:
            table = companion(self._source, self._snapshot, "info")
        except TableError as error:
            raise TableError(
                f"The fps and the features of {self._source.location} lie in a table beside it, which cannot be "
                f"read. {error.cause}",
                remedy="Copy that one too. After one `paimon-windows compact`, a table has them in its own folder.",
            ) from None
        assert table is not None
        return lasting_entries(_entries(_latest_rows(table, ["key", "value"])))

    def passing_info(self) -> dict[str, Any]:
        """The entries that only the companion has, such as the splits. They may lag behind this version."""
        with suppress(TableError):
            table = companion(self._source, self._snapshot, "info")
            if table is not None:
                then = _last_version_up_to(table, self._snapshot.version.snapshot_id) or table.open()
                return passing_entries(_entries(_rows(then, ["key", "value"])))
        return {}

    @property
    def fps(self) -> float | None:
        return self.info.get("fps")

    def all_tasks(self) -> list[str]:
        """In the order of their numbers."""
        return list(self.tasks().values())

    def tasks(self) -> dict[int, str]:
        """The text of each `task_index`, in order. A `TableError` if their table is missing."""
        join = task_join(self._source, self._snapshot)
        if join is None:
            return {}
        tasks = tasks_at(join.source, self._snapshot) or join.source.open()
        return dict(sorted(_rows(tasks, [*join.on, *join.renamed])))

    def subtasks(self) -> dict[int, str]:
        """The text of each `subtask_index`, in order. A `TableError` if their table is missing."""
        table = companion(self._source, self._snapshot, "subtasks")
        if table is None:
            return {}
        table = self._source.companion_of_its_time(table)
        column = UNNAMED_INDEX
        if "subtask" in table.open().column_names:
            column = "subtask"
        return dict(sorted(_latest_rows(table, [SUBTASK_INDEX, column])))

    def statistics(self) -> dict[str, Any]:
        """As LeRobot's `meta/stats.json`, with only the entries that hold for this very version of the frames.

        Only imports and `compact` write them, so whoever needs the others measures those.
        """
        with suppress(TableError):
            table = companion(self._source, self._snapshot, "stats")
            if table is not None:
                return _statistics_for(table, self._snapshot)
        return {}

    def feature(self, column: str) -> dict[str, Any]:
        features = self.info.get("optional_features", {}) | self.info.get("features", {})
        return dict(features.get(column, {}))

    def component_names(self, column: str) -> list[str]:
        """Those of the numbers in a frame, such as an arm's joints, if each has one."""
        feature = self.feature(column)
        names = flat_names(feature.get("names"))
        if len(names) != math.prod(feature.get("shape", ())):
            return []
        return names

    def checked_fps(self, given: float | None) -> float | None:
        """The table's fps if it has one, which `given` must then equal, or else `given`."""
        stored = self.fps
        if given is None:
            return stored
        if stored and not math.isclose(arguments.finite("fps", given), stored, rel_tol=1e-4):
            raise ArgumentError(
                f"fps={given!r}, but {self._source.location} was recorded at {stored:g} frames a second.",
                remedy="Leave fps out.",
            )
        return given


def _statistics_for(table: Source, frames: Snapshot) -> dict[str, Any]:
    stats = _last_version_up_to(table, frames.version.snapshot_id)
    if stats is None or frames.stored is None:
        return {}

    shown = Shown.of(stats.properties)
    if shown is None:
        # Another program has written them. They are taken on trust, unless we have changed the table since.
        is_changed = frames.notes is not None or info_in(frames.paimon_table.table_schema.options) is not None
        if is_changed:
            return {}
        return _entries(_rows(stats, ["key", "value"]))

    if shown.may_omit_episodes(frames.paimon_table.table_schema.options):
        return {}

    stamps = stamps_without_notes(frames.stored)
    if frames.notes is not None:
        stamps = frames.notes.changes.stamps
    if stamps.rows != shown.stamps.rows:
        return {}
    relabelled = stamps.relabelled_since(shown.stamps)
    entries = _entries(_rows(stats, ["key", "value"]))
    return {column: entry for column, entry in entries.items() if column not in relabelled}


def _last_version_up_to(table: Source, frames_id: int) -> Snapshot | None:
    """The last version of a companion that shows no later snapshot of the frames than that."""

    @cache
    def opened(snapshot_id: int) -> Snapshot:
        return table.open_version(table.version_by_id(snapshot_id))

    def shown_id(snapshot_id: int) -> int:
        shown = Shown.of(opened(snapshot_id).properties)
        if shown is None:
            return 0
        return shown.snapshot_id

    snapshot_ids, _ = table.history()
    count = bisect_right(snapshot_ids, frames_id, key=shown_id)
    if not count:
        return None
    return opened(snapshot_ids[count - 1])


def _latest_rows(table: Source, columns: list[str]) -> list[tuple[Any, ...]]:
    """A write may replace such a table's files, so `expire` may remove those that were the latest a moment ago."""
    for _ in range(_TRIES - 1):
        with suppress(MissingFileError):
            return _rows(table.open(), columns)
        table.choose_again()
    return _rows(table.open(), columns)


def _rows(snapshot: Snapshot, columns: list[str]) -> list[tuple[Any, ...]]:
    """All of a small table."""
    return [tuple(row.values()) for row in all_rows(snapshot, columns).to_pylist()]


def _entries(rows: list[tuple[Any, ...]]) -> dict[str, Any]:
    return {key: json.loads(value) for key, value in rows}


def flat_names(names: Any) -> list[str]:
    """LeRobot datasets spell them as a list, as `{"motors": a list}`, or as `{name: position}`."""
    if names is None:
        return []
    if isinstance(names, dict):
        has_positions = all(isinstance(value, int) for value in names.values())
        if has_positions:
            return flat_names(sorted(names, key=names.__getitem__))
        return flat_names(list(names.values()))
    if not isinstance(names, list):
        return [str(names)]

    flat = []
    for part in names:
        flat += flat_names(part)
    return flat
