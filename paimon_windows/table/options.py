"""The table options under which Java Paimon reads other rows than pypaimon does, and what to tell the user of each.

These functions only look at options. `ambiguity.py` and `paimon/planning.py` find out whether the files are affected.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping

from ..errors import TableError

Options = Mapping[str, str]

# The starts of the options that decide how the records of one primary key become a row.
MERGE_OPTIONS = (
    *("merge-engine", "sequence.", "fields.", "ignore-delete"),
    *("aggregation.", "deduplicate.", "first-row.", "partial-update."),
)
_FIELD_OPTIONS_FOR_WRITERS = (".stats-mode", ".default-value")
# With these, Java reads another snapshot than the latest. The `log.` ones are old spellings.
_CHOOSE_A_SNAPSHOT = (
    *("scan.snapshot-id", "scan.tag-name", "scan.version", "scan.watermark"),
    *("scan.timestamp", "scan.timestamp-millis", "log.scan.timestamp-millis"),
)
_SCAN_MODES = ("scan.mode", "log.scan")
_MODES_OF_THE_LATEST = ("default", "full", "latest", "latest-full")
# With these, it reads only some of the files.
_CHOOSE_FILES = (
    *("scan.bucket", "scan.creation-time-millis", "scan.file-creation-time-millis"),
    *("incremental-between", "incremental-between-timestamp", "incremental-to-auto-tag"),
)
_UNMERGEABLE = {
    "sequence.snapshot-ordering": "orders the records of a key by their commits",
    "pk-clustering-override": "does not sort the files by key",
}


def is_on(options: Options, key: str, default: bool = False) -> bool:
    return str(options.get(key, default)).strip().lower() == "true"


def _spelled(options: Options, keys: Collection[str]) -> str:
    settings = []
    for key in keys:
        if key in options:
            settings.append(f"{key}={options[key]}")
        else:
            settings.append(f"no {key}")
    return " and ".join(settings)


def other_scan(options: Options) -> str | None:
    """Those options, spelled out, by which Java reads another snapshot than the latest, or only some of its files."""
    keys = [key for key in (*_CHOOSE_A_SNAPSHOT, *_CHOOSE_FILES) if key in options]
    if not keys:
        keys = [key for key in _SCAN_MODES if options.get(key, "default").lower() not in _MODES_OF_THE_LATEST]
    return _spelled(options, keys) or None


def other_merge(stored: Options, wanted: Options) -> str | None:
    """Those of the `wanted` options, spelled out, that would merge records otherwise than the `stored` ones."""
    changed = [key for key in {**stored, **wanted} if stored.get(key) != wanted.get(key)]
    return _spelled(wanted, [key for key in changed if _affects_merging(key)]) or None


def _affects_merging(key: str) -> bool:
    if key.endswith(_FIELD_OPTIONS_FOR_WRITERS):
        return False
    return key.startswith(MERGE_OPTIONS) or key == "deletion-vectors.merge-on-read"


def require_mergeable(options: Options, table_name: str) -> None:
    """For a table with files whose keys overlap."""
    for key, effect in _UNMERGEABLE.items():
        if is_on(options, key):
            raise TableError(
                f"{table_name} sets {key}, which {effect}. pypaimon does not know that, and would merge them into "
                "wrong rows.",
                remedy="Run a full compaction with Flink or Spark.",
            )
