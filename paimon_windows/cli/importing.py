"""`paimon-windows import`."""

from __future__ import annotations

import json
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import click

from ..importing.functions import import_hdf5, import_lerobot, import_videos
from ..importing.result import Imported
from .call import LOADER_LINE
from .options import json_option, location_options

_append = click.option("--append", is_flag=True, help="Add to an existing table of the same schema and fps.")
_paths = click.argument("paths", metavar="FILE_OR_FOLDER...", nargs=-1, required=True)


@click.group("import")
def import_() -> None:
    """Turn a LeRobot dataset, HDF5 files or videos into a table.

    TABLE is a directory such as warehouse/robots.db/arm, a URI, or db.table with --catalog options. It is made if it
    is missing. If an import fails or is killed, none of its frames can be read, and it can be run again.
    """


@import_.command()
@click.argument("folder")
@location_options
@_append
@click.option("--skip", metavar="FEATURE", multiple=True, help="Leave this feature out. Repeatable.")
@json_option
def lerobot(**options: Any) -> None:
    """Import a LeRobot dataset of format 2.0, 2.1 or 3.0.

    FOLDER holds meta/ and data/. Videos are copied as they are.
    """
    _run(import_lerobot, **options)


@import_.command()
@_paths
@location_options
@_append
@click.option("--fps", type=float, help="The frames per second, if the files do not say.")
@click.option("--mask", metavar="NAME", help="Import only the episodes in this mask of robomimic.")
@click.option("--skip", metavar="PATH", multiple=True, help="Leave this dataset or group out. Repeatable.")
@json_option
def hdf5(**options: Any) -> None:
    """Import HDF5 files of ALOHA or robomimic.

    Each dataset becomes a column. Files and groups are ordered by the numbers in their names.
    """
    _run(import_hdf5, **options)


@import_.command()
@_paths
@location_options
@_append
@click.option("--fps", type=float, help="The frames per second, in place of what the files say.")
@json_option
def videos(**options: Any) -> None:
    """Import each video as an episode.

    The files are copied as they are, in the order of the numbers in their names. The column is named video.
    """
    _run(import_videos, **options)


def _on_a_clear_line(show: Callable[..., None], *warning: Any) -> None:
    """A warning would otherwise trail the progress bar."""
    click.echo("\r\x1b[K", nl=False, err=True)
    show(*warning)


def _run(
    function: Callable[..., Imported],
    catalog: dict[str, str],
    storage_option: dict[str, str],
    as_json: bool,
    **rest: Any,
) -> None:
    warnings.showwarning = partial(_on_a_clear_line, warnings.showwarning)  # `main` puts the first one back
    result = function(catalog=catalog or None, storage_options=storage_option, **rest)
    first, last = result.episodes[0], result.episodes[-1]
    if as_json:
        click.echo(json.dumps(vars(result) | {"episodes": list(result.episodes)}, indent=2))
        return
    episodes = f"episodes {first:,} to {last:,}" if last > first else f"episode {first:,}"
    rate = f" at {result.fps:g} fps" if result.fps else ""
    click.echo(f"Imported {result.frames:,} frames{rate} into {result.table}, as {episodes}.")
    click.echo(f"\nimport paimon_windows as pw\n\ndataset = {result.call}\n{LOADER_LINE}")
