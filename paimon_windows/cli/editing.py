"""`paimon-windows label` and `delete`."""

from __future__ import annotations

import json
import shlex
from pathlib import Path
from typing import Any

import click
import numpy as np
import pyarrow as pa

from ..dataset.window_dataset import WindowDataset
from ..errors import ArgumentError
from ..table.notes import spelled
from ..table.scan.contents import EPISODE, FRAME
from ..table.source import Source
from ..writing.commits.destination import Destination
from ..writing.commits.open_table import OpenTable
from ..writing.edits.deletion import delete_episodes
from ..writing.edits.editing import unknown_episodes
from ..writing.edits.labels import set_labels
from .label_files.cells import parse_cells
from .label_files.reading import read_label_file
from .options import episodes_option, json_option, location_options, place_of
from .terminal import echo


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

    A new name becomes a column, which is null for the other episodes. An empty value is null.
    """
    if (bool(values), bool(episodes)) != (file is None, file is None):
        raise click.UsageError("Give either --episodes and NAME=VALUE, or --file.")
    table, place = options["table"], place_of(options)
    opened = OpenTable.open(Destination.of(table, **place))
    if file is not None:
        rows = read_label_file(file, opened.schema, opened.next_row_id)
    else:
        rows = _rows_of(values, episodes or [], opened.schema)
    snapshot = set_labels(table, rows, **place)

    names = [name for name in rows.column_names if name not in (EPISODE, FRAME)]
    count = len(rows[EPISODE].unique())
    if as_json:
        echo(json.dumps({"snapshot_id": snapshot, "columns": names, "episodes": count}))
        return
    labelled = "1 episode" if count == 1 else f"{count:,} episodes"
    if FRAME in rows.column_names:
        labelled = f"{len(rows):,} frames of {labelled}"
    echo(f"Set {', '.join(names)} for {labelled}, as snapshot {snapshot}.")


def _rows_of(values: tuple[str, ...], episodes: list[int], schema: pa.Schema) -> pa.Table:
    """Each NAME=VALUE for each of the episodes."""
    columns = {EPISODE: pa.array(episodes)}
    for value in values:
        name, sign, text = map(str.strip, value.partition("="))
        if not sign or name in columns:
            raise click.UsageError(f"{name!r} must look like NAME=VALUE, with each name once.")
        one = parse_cells(name, pa.array([text]), lambda _: "Argument", schema, ",")
        columns[name] = one.take(np.zeros(len(episodes), np.int64))
    return pa.table(columns)


def _lengths(table: str, **source: Any) -> dict[Any, int]:
    dataset = WindowDataset(
        Source(table, **source), columns=["key"], aliases={"key": FRAME}, gaps="split", allow_empty=True
    )
    return dict(zip(dataset.episodes, dataset.episode_lengths, strict=True))


@click.command()
@location_options
@episodes_option
@click.option("--where", metavar="SQL", help="The episodes whose frames pass this filter.")
@click.option("--dry-run", is_flag=True, help="Only say what would be removed.")
@json_option
def delete(episodes: list[int] | None, where: str | None, dry_run: bool, as_json: bool, **options: Any) -> None:
    """Delete whole episodes. The others keep their numbers.

    Earlier versions of the table still have them, until `expire` frees those.
    """
    if (episodes is None) == (not (where or "").strip()):
        raise click.UsageError("Give either --episodes or --where.")
    table, place = options["table"], place_of(options)
    opened = OpenTable.open(Destination.of(table, **place))
    lengths = _lengths(table, **place, snapshot_id=opened.id or None)
    if episodes is None:
        passing = _lengths(table, **place, snapshot_id=opened.id or None, where=where)
        if partly := [episode for episode, length in passing.items() if length < lengths[episode]]:
            raise ArgumentError(
                f"Only some frames of episode {spelled(partly)} pass that filter, so nothing was deleted.",
                remedy="To delete them whole, name them in --episodes.",
            )
        episodes = list(passing)
    if unknown := set(episodes) - set(lengths):
        raise unknown_episodes(opened, unknown)
    frames = sum(lengths[episode] for episode in set(episodes))
    if not as_json:
        what = f"{len(episodes):,} of {len(lengths):,} episodes, with {frames:,} frames: {spelled(episodes, 100)}"
        echo(f"{'Would delete' if dry_run else 'Deleting'} {what}." if episodes else "No episode passes that filter.")
    snapshot = delete_episodes(table, episodes, **place) if episodes and not dry_run else None
    if as_json:
        echo(json.dumps({"snapshot_id": snapshot, "episodes": episodes, "frames": frames}))
    elif snapshot:
        echo(
            f"Done, as snapshot {snapshot}. To get them back, read snapshot {snapshot - 1}, which has them until "
            f"`expire` frees it:\n\n    pw.Source({str(opened)!r}, snapshot_id={snapshot - 1})\n"
            f"    paimon-windows inspect {shlex.quote(str(opened))} --snapshot-id {snapshot - 1}"
        )
