"""Lays out what `inspect` has found, for a person to read."""

from __future__ import annotations

from collections.abc import Iterator

from ...arguments import listing
from ...formats.printed_call import IMPORT_LINE, LOADER_LINE
from ...loader.report import size_text
from ...table.notes import spans_of, spelled
from ..added_columns import added_columns_text
from ..terminal import table_text
from .findings import BadRun, ColumnFindings, EpisodeLengths, Inspection, MissingFrames

_MAX_LISTED = 10
_MAX_LISTED_RUNS = 100


def as_text(found: Inspection) -> str:
    return "\n\n".join(_sections(found))


def _sections(found: Inspection) -> Iterator[str]:
    columns = found["columns"]
    yield _summary(found)

    header = ("NAME", "STORED AS", "READS AS", "ONE FRAME")
    yield "Columns\n" + table_text([header, *map(_column_cells, columns)])

    if found["added_columns"]:
        yield "Labels, derived columns and stored frames\n" + added_columns_text(found["added_columns"])

    components = [f"{column['name']}: {', '.join(column['components'])}" for column in columns if column["components"]]
    if components:
        yield _listing("Components", components)

    if found["tasks"]:
        yield _listing(f"Tasks: {len(found['tasks']):,}", [repr(task) for task in found["tasks"]])

    if found["gaps"]:
        yield _listing("Gaps", [_gap_text(gap) for gap in found["gaps"]], total=found["gap_count"])

    problems = found["notes"] + [column["problem"] for column in columns if column["problem"]]
    if problems:
        yield _listing("Problems", problems)

    if found["slow_layouts"]:
        yield _listing("Slow to read", found["slow_layouts"])

    if "bad_frames" in found:
        yield from _check_sections(found)

    yield _program(found)


def _summary(found: Inspection) -> str:
    snapshot = str(found["snapshot_id"])
    kept = found["snapshots"]
    if len(kept) > 1:
        snapshot += f" (kept: {kept[0]} to {kept[-1]})"
    tags = [f"{name} (snapshot {snapshot_id})" for name, snapshot_id in found["tags"].items()]
    fps = "not recorded"
    if found["fps"]:
        fps = f"{found['fps']:g}"
    gaps = "none"
    if found["gap_count"]:
        gaps = f"{found['gap_count']:,}"
    rows = [
        ("Snapshot", snapshot),
        ("Tags", ", ".join(tags[-_MAX_LISTED:]) or "none"),
        ("Frames", f"{found['frames']:,} in {found['splits']:,} splits, {size_text(found['bytes'])}"),
        ("Episodes", _episodes_text(found["episodes"])),
        ("FPS", fps),
        ("Gaps", gaps),
    ]
    return f"{found['table']}\n{table_text(rows)}"


def _episodes_text(episodes: EpisodeLengths | None) -> str:
    if episodes is None:
        return "none: each row is a sample (see --group-key)"
    lengths = "{count:,} of {shortest:,} to {longest:,} frames, median {median:,g}".format(**episodes)
    return f"{lengths}: {_keys_text(episodes)}"


def _keys_text(episodes: EpisodeLengths) -> str:
    """Numbers are in ranges, as --episodes takes them."""
    keys = episodes["keys"]
    numbers = [key for key in keys if isinstance(key, int)]
    if len(numbers) == len(keys):
        text = spelled(numbers, _MAX_LISTED)
        is_abridged = len(spans_of(numbers)) > _MAX_LISTED
    else:
        text = listing(keys, _MAX_LISTED)
        is_abridged = len(keys) > _MAX_LISTED
    if is_abridged:
        text += "; see --json"
    return text


def _column_cells(column: ColumnFindings) -> tuple[str, ...]:
    one_frame = ""
    if column["shape"] is not None:
        one_frame = f"{column['dtype']} {tuple(column['shape'])}"
    return column["name"], column["type"], column["reads_as"], one_frame


def _gap_text(gap: MissingFrames) -> str:
    return f"episode {gap['group']!r} lacks frames {gap['first_missing']} to {gap['last_missing']}"


def _check_sections(found: Inspection) -> Iterator[str]:
    if found["bad_frames"]:
        runs = [_run_text(run) for run in found["bad_runs"]]
        yield _listing(f"Bad frames: {len(found['bad_frames']):,}", runs, limit=_MAX_LISTED_RUNS)
    else:
        yield "Bad frames: none"
    if found["unchecked_columns"]:
        yield _listing("Not checked, as nothing in them decodes (see --raw and --columns)", found["unchecked_columns"])


def _run_text(run: BadRun) -> str:
    count = run["last"] - run["first"] + 1
    if count == 1:
        return run["error"]
    return f"{count:,} in a row, {run['first']} to {run['last']}. The first: {run['error']}"


def _program(found: Inspection) -> str:
    lines = [IMPORT_LINE]
    if "dtype=torch." in found["call"]:
        lines.append("import torch")
    lines += ["", f"dataset = {found['call']}"]
    if "call_with_topics" in found:
        lines.append("# Or all of it, with the other topics of its bags:")
        lines.append(f"dataset = {found['call_with_topics']}")
    lines.append(LOADER_LINE)
    return "\n".join(lines)


def _listing(title: str, items: list[str], total: int | None = None, limit: int = _MAX_LISTED) -> str:
    """`total` says how many there are, if `items` has only the first ones."""
    if total is None:
        total = len(items)
    lines = [title, *items[:limit]]
    if total > limit:
        lines.append(f"... and {total - limit:,} more; see --json")
    return "\n  ".join(lines)
