"""`paimon-windows episodes`. It has to start quickly, so nothing that it imports may import torch."""

from __future__ import annotations

import json
from itertools import chain
from pathlib import Path
from typing import Any

import click
import pyarrow as pa
import pyarrow.compute as pc

from .. import arguments
from ..curating.checks import IDLE_END, IDLE_START, MEASURED_FPS, Checked
from ..curating.listing import FRAMES, SECONDS, Listing, listed_name
from ..table.derived_columns import IS_IDLE, DerivedValues
from ..table.key_columns import EPISODE
from ..table.lerobot import TASK
from ..table.notes import spelled
from ..table.scan.episodes import Selection
from ..table.scan.ordering import EpisodeKey
from ..table.storage.secrets import HIDDEN
from ..writing.stored.frames import whole_episodes
from .flags import MEANINGS, commands_for, flagged_episodes
from .label_files.listing_sheet import as_texts, save_sheet
from .options import episodes_option, json_option, source_of, source_options
from .printed_commands import printed_command
from .terminal import counted, echo, table_text

_WIDEST_CELL = 60
_MANY_SPLITS = 1000  # each of which takes a millisecond or two on a local disk


@click.command()
@source_options
@episodes_option
@click.option("--check", is_flag=True, help="Look for idle ends, frozen cameras, duplicates, outliers and wrong times.")
@click.option(
    "-o",
    "--output",
    metavar="FILE.csv",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Save the list as a sheet, which `label --file` takes back.",
)
@json_option
def episodes(check: bool, output: Path | None, as_json: bool, **options: Any) -> None:
    """List the episodes, with their lengths, tasks and labels.

    --check reads all numbers and a sample of the pictures. It ends with the commands that show and delete the episodes
    that it has flagged.
    """
    if output is not None and output.suffix.lower() != ".csv":
        raise click.BadParameter("its name must end in .csv.", param_hint="-o")
    if output is not None and not output.parent.is_dir():
        raise click.BadParameter(f"there is no folder {output.parent}.", param_hint="-o")
    source = source_of(options)
    selection = Selection(source)
    splits = selection.splits()
    if len(splits) > _MANY_SPLITS and selection.snapshot.notes is not None:
        echo(f"Reading {len(splits):,} splits. `paimon-windows compact` merges small ones.", err=True)
    listing = Listing.of(selection, check)
    rows = listing.rows
    if output is not None:
        # Labels of another table would come back as new ones of this one.
        joined = [listed_name(name) for name in selection.tables.joined if name != TASK]
        own = rows.select([name for name in rows.column_names if name not in joined])
        save_sheet(own, selection.snapshot.version, output)

    flagged = flagged_episodes(rows) if check else {}
    commands = commands_for(source, set(chain(*flagged.values())))
    if as_json:
        summary: dict[str, object] = {"episodes": _plain_rows(rows)}
        if check:
            summary |= {"flagged": flagged, "commands": commands}
        echo(json.dumps(summary))
        return

    if output is not None:
        echo(f"Wrote {output} with {_totals(rows)}.")
    elif len(rows):
        echo(f"{_rows_text(rows)}\n\n{_totals(rows)}.")
    else:
        echo("No episode is selected." if source.where else "The table has no episodes.")
    if listing.checked is not None and len(rows):
        _report_idle_frames(selection, rows, listing.checked)
        _report_flags(flagged, len(rows), commands)


def _plain_rows(rows: pa.Table) -> object:
    """JSON has no dates, which become text, and no NaN, which becomes null."""
    return json.loads(json.dumps(rows.to_pylist(), default=str), parse_constant=lambda _: None)


def _totals(rows: pa.Table) -> str:
    text = f"{counted(len(rows), 'episode')} of {counted(pc.sum(rows[FRAMES], min_count=0).as_py(), 'frame')}"
    if len(rows) and not rows[SECONDS].null_count:
        minutes, seconds = divmod(round(pc.sum(rows[SECONDS]).as_py()), 60)
        text += f", {minutes // 60}:{minutes % 60:02}:{seconds:02} in all"
    return text


def _rows_text(rows: pa.Table) -> str:
    columns = []
    for name in rows.column_names:
        values = rows[name].combine_chunks()
        if name in (SECONDS, MEASURED_FPS):
            cells = ["" if value is None else f"{value:.1f}" for value in values.to_pylist()]
        else:
            cells = [_one_line(text or "") for text in as_texts(name, values).to_pylist()]
        columns.append([name, *cells])
    return table_text(list(zip(*columns, strict=True)))


def _one_line(text: str) -> str:
    line = " ".join(text.split())
    if len(line) > _WIDEST_CELL:
        return line[: _WIDEST_CELL - 3] + "..."
    return line


def _report_idle_frames(selection: Selection, rows: pa.Table, checked: Checked) -> None:
    source = selection.source
    columns = checked.motion_columns
    if not columns:
        echo(
            "No column is an action or a state, so nothing counts as idle, and any picture that stands still as frozen."
        )
        return
    idle = pc.min_element_wise(pc.add(rows[IDLE_START], rows[IDLE_END]), rows[FRAMES], skip_nulls=False)
    frames = pc.sum(idle, min_count=0).as_py()
    text = f"By {arguments.listing(columns)}, the episodes' ends have {counted(frames, 'idle frame')}."
    if frames and _are_marked(selection, rows[EPISODE].filter(pc.greater(idle, 0)).to_pylist()):
        text += f' They are marked, so anchors="{IS_IDLE} IS NOT TRUE" trains without them.'
    elif frames and len(columns) == 1 and not source.location.branch:
        named = [] if columns == ["action"] else [f"--column={columns[0]}"]
        text += f" To train without them, run\n\n    {printed_command('mark-idle', source.location, *named)}"
    echo(text)


def _are_marked(selection: Selection, keys: list[EpisodeKey]) -> bool:
    marks = selection.snapshot.derivations.get(IS_IDLE)
    if not isinstance(marks, DerivedValues) or not marks.is_idle_marks:
        return False
    unmarked = whole_episodes(selection.source, keys)
    unmarked.where = f"{IS_IDLE} IS NULL"
    return not Selection(unmarked).frame_counts()


def _report_flags(flagged: dict[str, list[EpisodeKey]], total: int, commands: list[str]) -> None:
    count = len(set(chain(*flagged.values())))
    if not count:
        echo("\nNo episode is flagged.")
        return
    echo(f"\nFlagged {count:,} of {counted(total, 'episode')}:")
    echo(table_text([(MEANINGS[kind], _named(keys)) for kind, keys in flagged.items() if keys]))
    if commands:
        advice = "Look at them first, and delete only those that are bad."
        if any(HIDDEN in command for command in commands):
            advice += f" Put your secrets in place of {HIDDEN}."
        echo(f"\n{advice}\n")
        echo("\n".join(f"    {command}" for command in commands))


def _named(keys: list[EpisodeKey]) -> str:
    numbers = [key for key in keys if isinstance(key, int)]
    return spelled(numbers, 30) if numbers else arguments.listing(keys)
