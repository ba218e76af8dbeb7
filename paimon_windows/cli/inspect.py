"""`paimon-windows inspect`."""

from __future__ import annotations

import json
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from tempfile import TemporaryDirectory
from typing import Any

import click

from ..formats.result import bag_call
from ..loader.report import size_text
from ..writing.commits.destination import Destination
from .call import LOADER_LINE
from .checking import check_labels
from .options import json_option, place_of, table_options, table_text
from .survey import survey
from .target import Target
from .terminal import echo

_SHOWN = 10


@click.command()
@table_options
@click.option("--check", is_flag=True, help="Decode everything, list the bad frames, and exit with 1 if there are any.")
@json_option
def inspect(check: bool, as_json: bool, **options: Any) -> None:
    """Show a table's columns, episodes, tasks and versions.

    Ends with a WindowDataset(...) call to paste.
    """
    warnings.filterwarnings("ignore", ".*paimon-windows compact")  # which it lists under "Slow to read"
    with ExitStack() as stack:
        if check:  # what the cache has was read before, and says nothing of the files as they are
            options["cache_dir"] = stack.enter_context(_scratch_in(options["cache_dir"]))
        target = Target.of(options, decoded=False)
        found = survey(target, check)
    if check and not options["columns"]:
        check_labels(target.source)
    if "topics" in (info := target.metadata.info) and not options["branch"]:
        found["call_with_topics"] = bag_call(Destination.of(options["table"], **place_of(options)), info)
    echo(json.dumps(found, indent=2) if as_json else "\n\n".join(_sections(found)))
    if found.get("bad_frames") or found.get("unchecked_columns"):
        sys.exit(1)


def _scratch_in(folder: Any) -> TemporaryDirectory[str]:
    if folder is not None:
        os.makedirs(folder, exist_ok=True)
    return TemporaryDirectory(prefix="paimon-windows-check-", dir=folder, ignore_cleanup_errors=True)


def _list(title: str, items: list[str], count: int | None = None, limit: int = _SHOWN) -> str:
    count = len(items) if count is None else count
    more = [f"... and {count - limit:,} more; see --json"] if count > limit else []
    return "\n  ".join([title, *items[:limit], *more])


def _run(run: dict[str, Any]) -> str:
    count = run["last"] - run["first"] + 1
    return run["error"] if count == 1 else "{:,} in a row, {first} to {last}. The first: {error}".format(count, **run)


def _sections(found: dict[str, Any]) -> Iterator[str]:
    ids, episodes = found["snapshots"], found["episodes"]
    tags = [f"{name} (snapshot {snapshot_id})" for name, snapshot_id in found["tags"].items()]
    summary = [
        ("Snapshot", f"{found['snapshot_id']}" + (f" (kept: {ids[0]} to {ids[-1]})" if len(ids) > 1 else "")),
        ("Tags", ", ".join(tags[-_SHOWN:]) or "none"),
        ("Frames", f"{found['frames']:,} in {found['splits']:,} splits, {size_text(found['bytes'])}"),
        (
            "Episodes",
            "{count:,} of {shortest:,} to {longest:,} frames, median {median:,g}".format(**episodes)
            if episodes
            else "none: each row is a sample (see --group-key)",
        ),
        ("FPS", f"{found['fps']:g}" if found["fps"] else "not recorded"),
        ("Gaps", f"{found['gap_count']:,}" if found["gap_count"] else "none"),
    ]
    yield f"{found['table']}\n{table_text(summary)}"
    columns = [
        (c["name"], c["type"], c["reads_as"], f"{c['dtype']} {tuple(c['shape'])}" if c["dtype"] else "")
        for c in found["columns"]
    ]
    yield "Columns\n" + table_text([("NAME", "STORED AS", "READS AS", "ONE FRAME"), *columns])
    if named := [f"{c['name']}: {', '.join(c['components'])}" for c in found["columns"] if c["components"]]:
        yield _list("Components", named)
    if found["tasks"]:
        yield _list(f"Tasks: {len(found['tasks']):,}", list(map(repr, found["tasks"])))
    if found["gaps"]:
        gaps = ["episode {group!r} lacks frames {first_missing} to {last_missing}".format(**g) for g in found["gaps"]]
        yield _list("Gaps", gaps, found["gap_count"])
    if problems := [*found["notes"], *(column["problem"] for column in found["columns"] if column["problem"])]:
        yield _list("Problems", problems)
    if found["slow_layouts"]:
        yield _list("Slow to read", found["slow_layouts"])
    if "bad_frames" in found:
        runs = list(map(_run, found["bad_runs"]))
        yield _list(f"Bad frames: {len(found['bad_frames']):,}", runs, limit=100) if runs else "Bad frames: none"
        if found["unchecked_columns"]:
            yield _list("Not checked, as nothing in them decodes (see --raw and --columns)", found["unchecked_columns"])
    imports = "import paimon_windows as pw" + ("\nimport torch" if "dtype=torch." in found["call"] else "")
    with_topics = f"# Or all of it, with the other topics of its bags:\ndataset = {found.get('call_with_topics')}\n"
    yield f"{imports}\n\ndataset = {found['call']}\n{with_topics * ('call_with_topics' in found)}{LOADER_LINE}"
