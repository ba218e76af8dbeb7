"""`paimon-windows history`, `compact`, `expire` and `unpin`."""

from __future__ import annotations

import json
from datetime import datetime
from typing import Any

import click

from ..table.notes import Notes, spelled
from ..table.versions import fingerprint
from ..writing.commits import lineage
from ..writing.commits.destination import Destination
from ..writing.commits.open_table import OpenTable
from ..writing.upkeep import compaction, expiry
from ..writing.upkeep import history as versions
from .options import json_option, location_options, place_of, table_text
from .terminal import echo


def _opened(options: dict[str, Any]) -> OpenTable:
    return OpenTable.open(Destination.of(options["table"], **place_of(options)))


def _described(snapshot: Any) -> str:
    if (notes := Notes.of(snapshot)) is None:
        return f"{snapshot.commit_kind.lower()} by another program or an earlier release"
    columns = ", ".join("task" if name == "task_index" else name for name in notes.columns)
    episodes = f"episode{'s' * (len(notes.touched) > 1)} {spelled(notes.touched, 4)}" if notes.spans else ""
    return " ".join(filter(None, [notes.action, columns and f"{columns} of", episodes]))


@click.command()
@location_options
@json_option
def history(as_json: bool, **options: Any) -> None:
    """List a table's versions, what each did, their tags, and the holds of checkpoints."""
    table = _opened(options)
    tags = versions.tags(table)
    holds = versions.holds(table)
    line, _ = lineage.snapshots(table)
    snapshots = {fingerprint(each): each for each in (*tags.values(), *line)}
    rows = []
    for key, snapshot in sorted(snapshots.items(), key=lambda each: each[1].id):
        notes = Notes.of(snapshot)
        names = [name for name, tagged in tags.items() if fingerprint(tagged) == key]
        rows.append(
            {
                "snapshot_id": snapshot.id,
                "time": _moment(snapshot.time_millis / 1000),
                "episodes": notes and notes.episodes,
                "frames": notes and notes.frames,
                "change": _described(snapshot),
                "tags": [name for name in names if name not in holds],
                "holds": [{"name": name, "until": _moment(holds[name])} for name in names if name in holds],
            }
        )
    if as_json:
        echo(json.dumps(rows, indent=2))
        return
    echo(table_text([["Snapshot", "Time", "Episodes", "Frames", "Change", "Tags"], *map(_cells, rows)]))


def _moment(seconds: float) -> str:
    return datetime.fromtimestamp(int(seconds)).astimezone().isoformat(" ")


def _cells(row: dict[str, Any]) -> list[Any]:
    *values, tags, holds = row.values()
    names = tags + [f"{hold['name']} (held until {hold['until'][:10]})" for hold in holds]
    return [*("" if value is None else value for value in values), ", ".join(names)]


@click.command()
@location_options
@json_option
def compact(as_json: bool, **options: Any) -> None:
    """Merge the small files that appends and labels leave.

    The rows and the videos stay as they are. Others may write and read meanwhile.
    """
    before = len(_opened(options).contents.entries)
    snapshot = compaction.compact(options["table"], **place_of(options))
    after = len(_opened(options).contents.entries)
    if as_json:
        echo(json.dumps({"snapshot_id": snapshot, "files_before": before, "files": after}))
    else:
        echo(f"Snapshot {snapshot} has {after:,} data files, from {before:,}. `expire` frees the merged ones.")


@click.command()
@location_options
@click.option("--older-than", default="7d", show_default=True, metavar="AGE", help="In s, m, h or d.")
@click.option("--dry-run", is_flag=True, help="Only say what would be freed.")
@json_option
def expire(older_than: str, dry_run: bool, as_json: bool, **options: Any) -> None:
    """Free what only older, untagged versions use.

    A version goes once it has not been the latest for AGE, unless a tag, a pin or a checkpoint's hold keeps it. A hold
    goes once nothing has renewed it for 30 days.
    """
    freed = expiry.expire(options["table"], older_than=older_than, dry_run=dry_run, **place_of(options))
    text = f"{freed.versions:,} versions and {freed.files:,} files, with {freed.bytes / 1e6:,.1f} MB."
    if as_json:
        echo(json.dumps(freed._asdict()))
        return
    echo(f"{'Would free' if dry_run else 'Freed'} {text}")
    if freed.holds:
        echo(f"{'Would let' if dry_run else 'Let'} go of the lapsed holds of checkpoints: {', '.join(freed.holds)}.")


@click.command()
@location_options
@click.argument("name")
@json_option
def unpin(name: str, as_json: bool, **options: Any) -> None:
    """Remove a pin, a tag or a checkpoint's hold, so that `expire` may free its version."""
    names = versions.unpin(_opened(options), name)
    echo(json.dumps({"tags": names}) if as_json else f"Removed {', '.join(names)}. `expire` may now free what it held.")
