"""What an import has recorded beside a table: its fps, its tasks, and the names and scales of its columns."""

from __future__ import annotations

import json
import math
from bisect import bisect_right
from contextlib import suppress
from functools import cache, cached_property
from typing import Any

from .. import arguments
from ..errors import ArgumentError, MissingFileError, TableError
from .lerobot import companion, task_join, tasks_at
from .notes import SHOWS
from .snapshot import Snapshot
from .source import Source

_TRIES = 4


class Metadata:
    """Each part is read when it is first asked for. All are empty for a table that was not imported."""

    def __init__(self, source: Source, snapshot: Snapshot):
        self._source = source
        self._snapshot = snapshot

    @cached_property
    def _stored_info(self) -> dict[str, Any]:
        table = companion(self._source, self._snapshot, "info")
        if table is None:
            return {}
        return {key: json.loads(value) for key, value in _latest_rows(table, ["key", "value"])}

    @cached_property
    def info(self) -> dict[str, Any]:
        """As LeRobot's `meta/info.json`. It is empty if the table was copied without its companions."""
        with suppress(TableError):
            return self._stored_info
        return {}

    @property
    def fps(self) -> float | None:
        return self.info.get("fps")

    def all_tasks(self) -> list[str]:
        """By their numbers. A `TableError` if their table is missing."""
        join = task_join(self._source, self._snapshot)
        if join is None:
            return []
        tasks = tasks_at(join.source, self._snapshot) or join.source.open()
        return [text for _, text in sorted(_rows(tasks, [*join.on, *join.renamed]))]

    def statistics(self) -> dict[str, Any]:
        """As LeRobot's `meta/stats.json`. It is empty unless the companion still has a version for these frames."""
        with suppress(TableError):
            table = companion(self._source, self._snapshot, "stats")
            if table is not None and (stats := _version_showing(table, self._snapshot)) is not None:
                return {key: json.loads(value) for key, value in _rows(stats, ["key", "value"])}
        return {}

    def feature(self, column: str) -> dict[str, Any]:
        return dict((self.info.get("optional_features", {}) | self.info.get("features", {})).get(column, {}))

    def component_names(self, column: str) -> list[str]:
        """Those of the numbers in a frame, such as an arm's joints, if each has one."""
        feature = self.feature(column)
        names = _flat(feature.get("names"))
        return names if len(names) == math.prod(feature.get("shape", ())) else []

    def checked_fps(self, given: Any) -> Any:
        """The table's fps if it has one, which `given` must then equal, or else `given`."""
        location = self._source.location
        try:
            stored = self._stored_info.get("fps")
        except TableError as error:
            if given is None:
                return None
            raise TableError(
                f"The fps of {location} lies in a table beside it, which cannot be read.",
                remedy=(
                    "Copy that one too. To read windows without it, give frame_offsets= in place of delta_timestamps=. "
                    f"{error}"
                ),
            ) from None
        if stored and given is not None and not math.isclose(arguments.finite("fps", given), stored, rel_tol=1e-4):
            raise ArgumentError(
                f"fps={given!r}, but {location} was recorded at {stored:g} frames a second.", remedy="Leave fps out."
            )
        return stored if given is None else given


def _version_showing(table: Source, frames: Snapshot) -> Snapshot | None:
    """A companion's version for those frames. Other programs note nothing, so theirs is taken on trust."""

    @cache
    def opened(number: int) -> Snapshot:
        return table.open_version(table.version_by_id(number))

    def shown(number: int) -> str:
        return opened(number).properties.get(SHOWS, "0")

    ids, version = table.history()[0], frames.version
    place = bisect_right(ids, version.snapshot_id, key=lambda number: int(shown(number).split()[0]))
    fitting = [f"{version.snapshot_id} {version.fingerprint}", *(["0"] if frames.notes is None else [])]
    return opened(ids[place - 1]) if place and shown(ids[place - 1]) in fitting else None


def _latest_rows(table: Source, columns: list[str]) -> list[tuple[Any, ...]]:
    """Each write replaces such a table's rows, so `expire` may remove those that were the latest a moment ago."""
    for _ in range(_TRIES - 1):
        with suppress(MissingFileError):
            return _rows(table.open(), columns)
        table.choose_again()
    return _rows(table.open(), columns)


def _rows(snapshot: Snapshot, columns: list[str]) -> list[tuple[Any, ...]]:
    """All of a small table."""
    batches = (batch for split in snapshot.plan(columns) for batch in snapshot.read(split, columns, 256))
    return [tuple(row.values()) for batch in batches for row in batch.to_pylist()]


def _flat(names: Any) -> list[str]:
    """LeRobot datasets spell them as a list, as `{"motors": a list}`, or as `{name: position}`."""
    if isinstance(names, dict):
        has_positions = all(isinstance(value, int) for value in names.values())
        names = sorted(names, key=names.__getitem__) if has_positions else list(names.values())
    if isinstance(names, list):
        return [name for part in names for name in _flat(part)]
    return [] if names is None else [str(names)]
