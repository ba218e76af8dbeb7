"""`paimon-windows label`, `delete` and `drop`."""

from __future__ import annotations

import json
import shlex
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
import pyarrow as pa

from ..curating.listing import LISTED_VERSION, listed_name
from ..errors import ArgumentError
from ..formats import printed_call
from ..table.key_columns import EPISODE, FRAME
from ..table.notes import spelled
from ..table.scan.episodes import Selection
from ..table.source import Source
from ..writing.commits import totals
from ..writing.commits.destination import Destination
from ..writing.commits.open_table import OpenTable
from ..writing.edits import deletion, dropping, label_rows
from ..writing.edits.editing import require_editable, unknown_episodes
from ..writing.edits.labels import set_labels
from .added_columns import added_columns, added_columns_text
from .label_files.cells import parse_cells
from .label_files.changes import changes_in
from .label_files.reading import read_label_file
from .options import Options, episodes_option, filter_option, json_option, location_options, place_of
from .printed_commands import printed_command
from .terminal import counted, echo


@click.command()
@location_options
@click.argument("values", metavar="[NAME=VALUE]...", nargs=-1)
@episodes_option
@click.option(
    "--file",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A CSV or Parquet file with episode_index, perhaps frame_index, and a column for each label.",
)
@json_option
def label(
    values: tuple[str, ...], episodes: list[int] | None, file: Path | None, as_json: bool, **options: Any
) -> None:
    """Set columns of some episodes, or reword their task.

    A new name becomes a column, which is null for the other episodes. An empty value is null. Of a sheet that
    `episodes -o` has saved, only the cells that were edited are set.
    """
    has_values_alone = file is None and bool(values) and bool(episodes)
    has_file_alone = file is not None and not values and not episodes
    if not (has_values_alone or has_file_alone):
        raise click.UsageError("Give either --episodes and NAME=VALUE, or --file.")
    table = options["table"]
    place = place_of(options)
    opened = OpenTable.open(Destination.of(table, **place))
    remarks: list[str] = []
    if file is not None:
        rows, remarks = _rows_in(file, opened, options)
    else:
        rows = _rows_of(values, episodes or [], opened.schema)
    names = [name for name in rows.column_names if name not in (EPISODE, FRAME)]
    snapshot = opened.id
    if names:
        snapshot = set_labels(table, rows, **place)

    count = len(rows[EPISODE].unique())
    if as_json:
        echo(json.dumps({"snapshot_id": snapshot, "columns": names, "episodes": count}))
        return
    labelled = counted(count, "episode")
    if FRAME in rows.column_names:
        labelled = f"{len(rows):,} frames of {labelled}"
    outcome = f"Set {', '.join(names)} for {labelled}, as snapshot {snapshot}."
    if not names:
        outcome = "The file has no new label, so nothing was changed."
    echo("\n".join([outcome, *remarks]))


def _rows_in(file: Path, table: OpenTable, options: Options) -> tuple[pa.Table, list[str]]:
    """Those to set, and what to say about the rest of the file."""
    rows, left_out, versions = read_label_file(file, table.schema, table.next_row_id)
    remarks = []
    if left_out:
        remarks.append(
            f"Left out {', '.join(left_out)}, as `episodes` computes them. For a label of such a name, call its column "
            f"{listed_name(left_out[0])}."
        )
        if rows.column_names == [EPISODE]:
            return rows[:0], remarks
    rows = label_rows.parsed(rows)
    if FRAME in rows.column_names or not len(rows):
        return rows, remarks

    require_editable(table, remedy="Keep the labels in a table of their own, and read it with a Join.")
    changes = changes_in(rows, versions, partial(Source, options["table"], **place_of(options)))
    if changes.absent:
        # A listing may be older than a deletion. No number is used twice, so such a row is for no other episode.
        were_deleted = min(changes.absent) >= 0 and max(changes.absent) < totals.notes_of(table).next_episode
        if not (left_out and were_deleted):
            raise unknown_episodes(table, set(changes.absent))
        remarks.append(f"Left out episode {spelled(changes.absent)}, which the table no longer has.")
    if changes.cleared:
        remarks.append(f"Empty cells have cleared {counted(changes.cleared, 'label')}.")
    for name, episodes in changes.outdated.items():
        remarks.append(f"Kept {name!r} of episode {spelled(episodes)}, which was changed after the sheet was saved.")
    if changes.outdated:
        remarks.append(f"To set those back too, delete the sheet's column {LISTED_VERSION}.")
    return changes.rows, remarks


def _rows_of(values: tuple[str, ...], episodes: list[int], schema: pa.Schema) -> pa.Table:
    """Each NAME=VALUE for each of the episodes."""
    columns = {EPISODE: pa.array(episodes)}
    for value in values:
        name, sign, text = value.partition("=")
        name = name.strip()
        if not sign or name in columns:
            raise click.UsageError(f"{name!r} must look like NAME=VALUE, with each name once.")
        way_to_null = f"give {shlex.quote(name + '=')} with nothing after it to clear the label"
        parsed = parse_cells(name, pa.array([text.strip()]), lambda _: "Argument", schema, ",", way_to_null)
        columns[name] = parsed.take(np.zeros(len(episodes), np.int64))
    return pa.table(columns)


@click.command()
@location_options
@episodes_option
@filter_option("--where", "The episodes whose frames pass this filter.")
@click.option("--dry-run", is_flag=True, help="Only say what would be removed.")
@json_option
def delete(episodes: list[int] | None, where: str | None, dry_run: bool, as_json: bool, **options: Any) -> None:
    """Delete whole episodes. The others keep their numbers.

    Earlier versions of the table still have them, until `expire` frees those.
    """
    has_filter = bool(where and where.strip())
    if has_filter == (episodes is not None):
        raise click.UsageError("Give either --episodes or --where.")
    opened = OpenTable.open(Destination.of(options["table"], **place_of(options)))
    deletion.require_deletable(opened)
    if episodes is None:
        source = Source(options["table"], **place_of(options), snapshot_id=opened.id or None, where=where)
        lengths = _lengths_of_passing(opened, source)
        episodes = sorted(lengths)
    else:
        lengths = _lengths_of_named(opened, episodes)
    frames = lengths.total()

    if not as_json:
        echo(_announcement(opened, episodes, frames, dry_run))
    snapshot = None
    if episodes and not dry_run:
        snapshot = deletion.delete_from(opened, episodes).id
    if as_json:
        echo(json.dumps({"snapshot_id": snapshot, "episodes": episodes, "frames": frames}))
    elif snapshot:
        echo(f"Done, as snapshot {snapshot}. {_undoing(opened, episodes, snapshot - 1)}")


def _undoing(table: OpenTable, episodes: list[int], snapshot_id: int) -> str:
    location = table.destination.location
    selection = ["--snapshot-id", snapshot_id, "--episodes", spelled(episodes, most=len(episodes))]
    command = printed_command("copy", location, location.redact(location.name), *selection, "--append")
    return f"Until `expire` frees snapshot {snapshot_id}, this brings them back under new numbers:\n\n    {command}"


def _way_back(table: OpenTable, snapshot_id: int) -> str:
    source = printed_call.source(table.destination.location, snapshot_id=snapshot_id)
    return (
        f"To get them back, read snapshot {snapshot_id}, which has them until `expire` frees it:\n\n    {source!r}\n"
        f"    paimon-windows inspect {shlex.quote(str(table))} --snapshot-id {snapshot_id}"
    )


def _lengths_of_named(table: OpenTable, episodes: list[int]) -> Counter[int]:
    lengths = deletion.episode_lengths(table, deletion.checked_episodes(episodes))
    unknown = set(episodes) - set(lengths)
    if unknown:
        raise unknown_episodes(table, unknown)
    return lengths


def _lengths_of_passing(table: OpenTable, source: Source) -> Counter[int]:
    """Of the episodes whose frames pass the filter of `source`, which must be all their frames."""
    passing = {int(episode): count for episode, count in Selection(source).frame_counts().items()}
    lengths = deletion.episode_lengths(table, passing)
    partly_passing = [episode for episode, count in passing.items() if count < lengths[episode]]
    if partly_passing:
        raise ArgumentError(
            f"Only some frames of episode {spelled(partly_passing)} pass that filter, so nothing was deleted.",
            remedy="To delete them whole, name them in --episodes.",
        )
    return lengths


def _announcement(table: OpenTable, episodes: list[int], frames: int, dry_run: bool) -> str:
    if not episodes:
        return "No episode passes that filter."
    verb = "Would delete" if dry_run else "Deleting"
    total = totals.notes_of(table).episodes
    return f"{verb} {len(episodes):,} of {total:,} episodes, with {frames:,} frames: {spelled(episodes, 100)}."


@click.command()
@location_options
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
@click.option("--dry-run", is_flag=True, help="Only say what would be removed.")
@json_option
def drop(names: tuple[str, ...], dry_run: bool, as_json: bool, **options: Any) -> None:
    """Remove labels, derived columns and stored frames.

    `inspect` lists their names. Earlier versions of the table still have them, until `expire` frees those.
    """
    opened = OpenTable.open(Destination.of(options["table"], **place_of(options)))
    wanted = list(dict.fromkeys(names))
    dropping.require_droppable(opened, wanted)
    columns = added_columns(opened, wanted)

    if not as_json:
        verb = "Would drop" if dry_run else "Dropping"
        echo(f"{verb} {counted(len(columns), 'column')}:\n{added_columns_text(columns)}")
    snapshot = None
    if not dry_run:
        opened.require_exclusive()
        snapshot = dropping.drop_from(opened, wanted).id
    if as_json:
        echo(json.dumps({"snapshot_id": snapshot, "earlier_snapshot_id": opened.id, "columns": columns}))
    elif snapshot:
        # Not the snapshot before the new one, which another writer may have made after the columns were gone.
        echo(f"Done, as snapshot {snapshot}. {_way_back(opened, opened.id)}")
