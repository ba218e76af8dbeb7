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
from ...table.small_files import has_editable_layout
from ..commits.destination import Destination
from ..commits.open_table import OpenTable, despite_expiry
from ..identity.recovery import remember_before_expiry
from . import history
from .forgetting.keepers import DeletedRows
from .forgetting.progress import read_forgotten
from .forgetting.topics import forget_topics
from .sweep import Freed, Sweep

_AGE = re.compile(r"\s*(\d{1,12}(?:\.\d+)?)\s*([smhd])\s*")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
# With any of these options, a table has files that a sweep does not know of.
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

    Deleted episodes leave the disk with the last version from before the `compact` that followed their deletion. The
    result says what still prevents that: it `needs_compact`, versions are `too_young`, or `keeping` names pins and
    holds.

    Args:
        table: A directory or URI, or `"db.table"` together with `catalog`.
        older_than: A version goes if it has not been the latest for so long, in `s`, `m`, `h` or `d`, unless a tag, a
            pin or a checkpoint's hold keeps it. All ages are by the storage's clock.
        dry_run: Only count.
    """
    arguments.choice("dry_run", dry_run, (True, False))
    age = _seconds(older_than)
    opened = OpenTable.open(Destination.of(table, catalog, storage_options))
    tables = history.with_companions(opened)
    for each in tables.values():
        _require_understood(each)
        if not dry_run:
            each.require_exclusive()

    if not dry_run:
        remember_before_expiry(opened)
    if not dry_run and has_editable_layout(opened.table):
        forget_topics(opened)  # while the versions that tell which bags were deleted are still there

    # Nothing is deleted until all of them have been read.
    del tables["frames"]
    frames = despite_expiry(lambda: Sweep(opened.reopened(), age))
    sweeps = {kind: despite_expiry(partial(Sweep, each, age, frames, kind == "tasks")) for kind, each in tables.items()}

    deleted_rows = 0
    if has_editable_layout(opened.table):  # as `compact` takes no other
        deleted_rows = despite_expiry(lambda: DeletedRows(opened.reopened()).count)

    finish = Sweep.count if dry_run else Sweep.run
    total = finish(frames)
    for kind, sweep in sweeps.items():
        freed = finish(sweep)
        holds = [f"{name} of {tables[kind].destination.name}" for name in freed.holds]
        total = Freed(total.versions, total.files + freed.files, total.bytes + freed.bytes, total.holds + holds, [])

    tagged = {kind: (tables[kind].reopened(), sweep.tagged) for kind, sweep in sweeps.items() if sweep.tagged}
    total = total._replace(keeping=frames.remaining.keeping_deleted(tagged))
    if not deleted_rows:
        return total
    forgotten = read_forgotten(opened)
    sweeps["frames"] = frames
    too_young = any(sweep.keeps_young_before(forgotten.first_without.get(kind, 0)) for kind, sweep in sweeps.items())
    return total._replace(needs_compact=forgotten.rows != deleted_rows, too_young=too_young)


def _seconds(age: object) -> float:
    if isinstance(age, timedelta) and age >= timedelta():
        return age.total_seconds()
    found = _AGE.fullmatch(age.lower()) if isinstance(age, str) else None
    if found is None:
        raise ArgumentError(
            f"older_than must be a number and a unit of s, m, h or d, not {age!r}.", remedy='Give one such as "7d".'
        )
    return float(found[1]) * _SECONDS[found[2]]


def _require_understood(table: OpenTable) -> None:
    feature = _unknown_feature(table)
    if feature is not None:
        raise TableError(
            f"{table} has {feature}, so nothing was removed.",
            remedy="Use the procedures sys.expire_snapshots and sys.remove_orphan_files of Flink or Spark.",
        )


def _unknown_feature(table: OpenTable) -> str | None:
    if not table.is_plain:
        return "primary keys, partitions or buckets"
    if table.commits_by_catalog:
        return "a catalog that keeps its snapshots"
    if _has_files_in(table, "branch"):
        return "branches"
    if _has_files_in(table, "consumer"):
        return "consumers"
    for key in _MOVED_FILES:
        if table.options.get(key, "none") != "none":
            return f"the option {key}"
    return None


def _has_files_in(table: OpenTable, folder: str) -> bool:
    path = f"{table.table.table_path}/{folder}"
    return bool(table.call("list", partial(versions.names_in, table.table, path, "")))
