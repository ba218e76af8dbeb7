"""`paimon-windows history`, `compact`, `expire` and `unpin`."""

from __future__ import annotations

import json
from datetime import datetime
from functools import partial
from typing import Any, TypedDict

import click

from ..table.derived_columns import derivations_in, holds_frames
from ..table.key_columns import TASK_INDEX
from ..table.lerobot import TASK
from ..table.notes import Notes, spelled
from ..table.paimon.types import PaimonSnapshot
from ..table.versions import fingerprint
from ..writing.commits import lineage
from ..writing.commits.destination import Destination
from ..writing.commits.open_table import OpenTable
from ..writing.upkeep import compaction, expiry
from ..writing.upkeep.history import tags as read_tags
from ..writing.upkeep.history import unpin as remove_tags
from .options import json_option, location_options, place_of
from .terminal import counted, echo, table_text


def _opened(options: dict[str, Any]) -> OpenTable:
    return OpenTable.open(Destination.of(options["table"], **place_of(options)))


class _Hold(TypedDict):
    name: str
    until: str


class _HistoryLine(TypedDict):
    """As `--json` prints it. The counts are None for a version that another program has made."""

    snapshot_id: int
    time: str
    episodes: int | None
    frames: int | None
    change: str
    tags: list[str]
    holds: list[_Hold]


@click.command()
@location_options
@json_option
def history(as_json: bool, **options: Any) -> None:
    """List a table's versions, what each did, their tags, and the holds of checkpoints."""
    lines = _history_of(_opened(options))
    if as_json:
        echo(json.dumps(lines, indent=2))
        return
    header = ["Snapshot", "Time", "Episodes", "Frames", "Change", "Tags"]
    echo(table_text([header, *map(_cells, lines)]))


def _history_of(table: OpenTable) -> list[_HistoryLine]:
    """The versions that have not expired and those that have a tag, the oldest first."""
    tags = read_tags(table)
    unexpired, _ = lineage.snapshots(table)
    tagged = [tag.snapshot for tag in tags.values()]
    lines = {fingerprint(snapshot): _history_line(table, snapshot) for snapshot in (*tagged, *unexpired)}
    for name, tag in tags.items():
        line = lines[fingerprint(tag.snapshot)]
        if tag.held_until is None:
            line["tags"].append(name)
        else:
            line["holds"].append(_Hold(name=name, until=_moment(tag.held_until)))
    return sorted(lines.values(), key=lambda line: line["snapshot_id"])


def _history_line(table: OpenTable, snapshot: PaimonSnapshot) -> _HistoryLine:
    line = _HistoryLine(
        snapshot_id=snapshot.id,
        time=_moment(snapshot.time_millis / 1000),
        episodes=None,
        frames=None,
        change=f"{snapshot.commit_kind.lower()} by another program or an earlier release",
        tags=[],
        holds=[],
    )
    notes = Notes.of(snapshot)
    if notes is not None:
        line["episodes"] = notes.episodes
        line["frames"] = notes.frames
        line["change"] = _described(_action(table, snapshot, notes), notes)
    return line


def _action(table: OpenTable, snapshot: PaimonSnapshot, notes: Notes) -> str:
    """`derive` and `materialize` make the same commits. The columns of that time tell them apart."""
    if notes.action != "derive":
        return notes.action
    schema = table.call("read the schema of", partial(table.table.schema_manager.get_schema, snapshot.schema_id))
    derivations = derivations_in(schema.fields)
    if all(holds_frames(derivations.get(name)) for name in notes.columns):
        return "materialize"
    return notes.action


def _described(action: str, notes: Notes) -> str:
    """Such as "label success of episodes 3..5"."""
    text = action
    if notes.columns:
        columns = [TASK if name == TASK_INDEX else name for name in notes.columns]
        text += f" {', '.join(columns)}"
    episodes = notes.touched
    if notes.columns and episodes:
        text += " of"
    if episodes:
        noun = "episodes" if len(episodes) > 1 else "episode"
        text += f" {noun} {spelled(episodes, 4)}"
    return text


def _moment(seconds: float) -> str:
    return datetime.fromtimestamp(int(seconds)).astimezone().isoformat(" ")


def _cells(line: _HistoryLine) -> list[object]:
    names = list(line["tags"])
    for hold in line["holds"]:
        day = hold["until"][:10]
        names.append(f"{hold['name']} (held until {day})")
    counts: list[object] = [line["episodes"], line["frames"]]
    if None in counts:
        counts = ["", ""]
    return [line["snapshot_id"], line["time"], *counts, line["change"], ", ".join(names)]


@click.command()
@location_options
@json_option
def compact(as_json: bool, **options: Any) -> None:
    """Merge the small files that appends and labels leave, and leave out deleted episodes.

    The other rows and their pictures stay as they are. Others may write and read meanwhile.
    """
    before = len(_opened(options).contents.entries)
    snapshot = compaction.compact(options["table"], **place_of(options))
    after = len(_opened(options).contents.entries)
    if as_json:
        echo(json.dumps({"snapshot_id": snapshot, "files_before": before, "files": after}))
    else:
        echo(
            f"Snapshot {snapshot} has {counted(after, 'data file')}, from {before:,}. `expire` frees the replaced ones."
        )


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
    if as_json:
        echo(json.dumps(freed._asdict()))
        return
    free, let_go = ("Would free", "Would let go") if dry_run else ("Freed", "Let go")
    amount = f"{counted(freed.versions, 'version')} and {counted(freed.files, 'file')}"
    echo(f"{free} {amount}, with {freed.bytes / 1e6:,.1f} MB.")
    if freed.holds:
        echo(f"{let_go} of the lapsed holds of checkpoints: {', '.join(freed.holds)}.")
    if freed.needs_compact:
        echo("The table's files may still have parts of deleted episodes. Run `compact`, and then `expire` again.")
    elif freed.too_young:
        echo(
            f"Deleted episodes are still kept by versions that were the latest within {older_than}. Expire again "
            "later, or now with --older-than 0s."
        )
    if freed.keeping:
        echo(f"Deleted episodes are still kept by: {', '.join(freed.keeping)}. `unpin` removes a pin or a hold.")


@click.command()
@location_options
@click.argument("name")
@json_option
def unpin(name: str, as_json: bool, **options: Any) -> None:
    """Remove a pin, a tag or a checkpoint's hold, so that `expire` may free its version."""
    names = remove_tags(_opened(options), name)
    if as_json:
        echo(json.dumps({"tags": names}))
    else:
        echo(f"Removed {', '.join(names)}. `expire` may now free what it held.")
