"""`paimon-windows export`."""

from __future__ import annotations

import json
from typing import Any

import click

from ..formats.lerobot.exporting.export import Exported, export_lerobot
from ..formats.lerobot.exporting.layout import FORMATS
from .options import episodes_option, json_option, source_of, source_options
from .reshaping import reshaping_options
from .terminal import counted, echo


@click.group()
def export() -> None:
    """Write a table's episodes in another format."""


@export.command()
@source_options
@click.argument("folder")
@episodes_option
@click.option(
    "--format", type=click.Choice(list(FORMATS)), default="3.0", show_default=True, help="2.1 is for openpi and GR00T."
)
@click.option("--skip", metavar="COLUMN", multiple=True, help="Leave this column out. Repeatable.")
@reshaping_options
@json_option
def lerobot(folder: str, format: str, as_json: bool, **options: Any) -> None:
    """Write a LeRobot dataset, with the tasks, labels and derived columns of its frames.

    FOLDER must be new, and appears once it is whole. Video is copied wherever the cut allows.
    """
    changes = {name: options[name] for name in ("fps", "skip", "features", "videos")}
    result = export_lerobot(source_of(options), folder, format=format, **changes)
    if as_json:
        echo(json.dumps(vars(result)))
    else:
        _print_summary(result, format)


def _print_summary(result: Exported, format: str) -> None:
    count = len(result.source_episodes)
    episodes = counted(count, "episode")
    echo(
        f"Exported {result.frames:,} frames at {result.fps:g} fps into {result.folder}, as {episodes} of LeRobot's "
        f"format {format}."
    )
    if result.source_episodes != list(range(count)):
        echo("They are numbered from 0, and source_episode has their numbers in the table.")
    for column, name in result.renamed.items():
        echo(f"Column {column!r} is named {name!r}.")
    for note in result.notes:
        echo(note)
