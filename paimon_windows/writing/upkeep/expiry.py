"""`expire`: frees the old versions of a table and of its companions."""

from __future__ import annotations

import re
from collections.abc import Mapping
from datetime import timedelta
from functools import partial
from typing import Any

from ... import arguments
from ...errors import ArgumentError, TableError
from ...table import versions
from ..commits.destination import Destination
from ..commits.open_table import OpenTable, despite_expiry
from . import history
from .sweep import Freed, Sweep

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_MOVED_FILES = (
    "data-file.external-paths",
    "data-file.path-directory",
    "global-index.external-path",
    "changelog-producer",
)


def expire(
    table: Any,
    *,
    older_than: str = "7d",
    dry_run: bool = False,
    catalog: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Freed:
    """Frees what only older, untagged versions of a table and of its companions use.

    Args:
        table: A directory or URI, or `"db.table"` together with `catalog`.
        older_than: A version goes if it has not been the latest for so long, in `s`, `m`, `h` or `d`, unless a tag, a
            pin or a checkpoint's hold keeps it. All ages are by the storage's clock.
        dry_run: Only count.
    """
    arguments.choice("dry_run", dry_run, (True, False))
    age = _seconds(older_than)
    tables = history.with_companions(OpenTable.open(Destination.of(table, catalog, storage_options)))
    for each in tables.values():
        _require_understood(each)
        if not dry_run:
            each.require_exclusive()
    # Nothing is deleted until all of them have been read.
    frames = despite_expiry(partial(Sweep, tables.pop("frames"), age, None))
    sweeps = [frames]
    for kind, each in tables.items():
        sweeps.append(despite_expiry(partial(Sweep, each, age, frames if kind == "tasks" else None)))

    freed = [sweep.count() if dry_run else sweep.run() for sweep in sweeps]
    holds = list(freed[0].holds)
    for table, part in zip(tables.values(), freed[1:], strict=True):
        holds += [f"{name} of {table.destination.name}" for name in part.holds]
    return Freed(freed[0].versions, sum(part.files for part in freed), sum(part.bytes for part in freed), holds)


def _seconds(age: Any) -> float:
    if isinstance(age, timedelta) and age >= timedelta():
        return age.total_seconds()
    if not isinstance(age, str) or not (found := re.fullmatch(r"\s*(\d{1,12}(?:\.\d+)?)\s*([smhd])\s*", age.lower())):
        raise ArgumentError(f'older_than must be a number and a unit of s, m, h or d, such as "7d", not {age!r}.')
    return float(found[1]) * _SECONDS[found[2]]


def _require_understood(table: OpenTable) -> None:
    def has(folder: str) -> bool:
        return bool(
            table.call("list", partial(versions.names_in, table.table, f"{table.table.table_path}/{folder}", ""))
        )

    features = {
        "primary keys, partitions or buckets": not table.is_plain,
        "a catalog that keeps its snapshots": table.commits_by_catalog,
        "branches": has("branch"),
        "consumers": has("consumer"),
    } | {f"the option {key}": table.options.get(key, "none") != "none" for key in _MOVED_FILES}
    for feature in (feature for feature, is_there in features.items() if is_there):
        raise TableError(
            f"{table} has {feature}, so nothing was removed.",
            remedy="Use the procedures sys.expire_snapshots and sys.remove_orphan_files of Flink or Spark.",
        )
