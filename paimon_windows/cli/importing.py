"""`paimon-windows import`."""

from __future__ import annotations

import json
import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import click

from ..formats.functions import import_hdf5, import_lerobot, import_rosbag, import_videos, import_zarr
from ..formats.printed_call import IMPORT_LINE, LOADER_LINE
from ..formats.result import Imported
from ..table.notes import spelled
from .options import Decorator, all_of, episodes_option, json_option, location_options, repeated
from .reshaping import reshaping_options
from .terminal import echo

_MAX_LISTED_REASONS = 50
_CLEAR_LINE = "\r\x1b[K"

again_option = click.option("--again", is_flag=True, help="Append also those episodes that the table has, or has had.")
on_error_option = click.option(
    "--on-error",
    type=click.Choice(["error", "skip"], case_sensitive=False),
    default="error",
    help="With skip, episodes that cannot be read are left out, and listed.",
)


def _import_options(what: str) -> Decorator:
    """The options of every import. `what` is the format's own word for what becomes a column."""
    return all_of(
        location_options,
        click.option("--append", is_flag=True, help="Add the new episodes to a table of the same schema and fps."),
        again_option,
        episodes_option,
        on_error_option,
        click.option("--skip", metavar="NAME", multiple=True, help=f"Leave this {what} out. Repeatable."),
        repeated("--rename", "OLD=NEW", str, f"Give a {what} another name in the table."),
        reshaping_options,
        json_option,
    )


def _paths_argument(metavar: str) -> Decorator:
    return click.argument("paths", metavar=metavar, nargs=-1, required=True)


_channels_option = click.option(
    "--channels",
    type=click.Choice(["rgb", "bgr"], case_sensitive=False),
    help="The order in which the pictures' channels decode, if the files do not say. The table always reads as RGB.",
)
_array_options = all_of(
    _channels_option,
    click.option(
        "--episodes-by",
        metavar="file|groups|PATH",
        help="What an episode is: a file, a group, or what an array of ends, flags or numbers says.",
    ),
)


@click.group("import")
def import_() -> None:
    """Turn a LeRobot dataset, HDF5 files, Zarr stores, ROS bags or videos into a table.

    TABLE is a directory such as warehouse/robots.db/arm, a URI, or db.table with --catalog options. It is made if it
    is missing. If an import fails or is killed, none of its frames can be read, and it can be run again.
    """


@import_.command()
@click.argument("folder")
@_import_options("feature")
@click.option("--follow-links", is_flag=True, help="Allow links that lead out of the folder.")
@click.option(
    "--tasks-from",
    type=click.Choice(["rows", "list"], case_sensitive=False),
    help="Which to believe, if an episode's rows and the list of episodes disagree on its task.",
)
def lerobot(**options: Any) -> None:
    """Import a LeRobot dataset of format 2.0, 2.1 or 3.0.

    FOLDER holds meta/ and data/, or is hf://datasets/OWNER/NAME[@REVISION]. Videos are copied as they are. --episodes
    takes the dataset's own numbers, and downloads only their files.
    """
    _run(import_lerobot, **options)


@import_.command()
@_paths_argument("FILE_OR_FOLDER...")
@_import_options("dataset, group or attribute")
@_array_options
@click.option("--mask", metavar="NAME", help="Import only the episodes in this mask of robomimic.")
def hdf5(**options: Any) -> None:
    """Import HDF5 files, as of ALOHA, robomimic, ManiSkill or D4RL.

    Each dataset becomes a column. Files and groups are ordered by the numbers in their names, and --episodes counts
    them from 0.
    """
    _run(import_hdf5, **options)


@import_.command()
@_paths_argument("STORE...")
@_import_options("group or array")
@_array_options
def zarr(**options: Any) -> None:
    """Import Zarr replay buffers, as of Diffusion Policy or UMI.

    A STORE is a folder or a .zarr.zip file. Each array becomes a column, and so does each camera in a folder of videos
    beside the store.
    """
    _run(import_zarr, **options)


@import_.command()
@_paths_argument("BAG_OR_FOLDER...")
@_import_options("topic or column")
@click.option("--clock", metavar="TOPIC", help="The topic whose messages are the frames.  [default: the first camera]")
@click.option(
    "--times",
    type=click.Choice(["auto", "header", "log"], case_sensitive=False),
    default="auto",
    help="The messages' own stamps, the times at which the bag received them, or by default the stamps if sound.",
)
@_channels_option
def rosbag(**options: Any) -> None:
    """Import each bag of ROS 1 or 2, or MCAP file, as an episode.

    Every topic keeps its own rate, in a table of its own. The printed call joins them by time. For a policy, give
    --fps, and the topics that --feature and --video are to put into each frame.
    """
    _run(import_rosbag, **options)


@import_.command()
@_paths_argument("FILE_OR_FOLDER...")
@_import_options("column")
def videos(**options: Any) -> None:
    """Import each video as an episode.

    The files are copied as they are, in the order of the numbers in their names. The column is named video.
    """
    _run(import_videos, **options)


def _on_a_clear_line(show: Callable[..., None], *warning: object) -> None:
    """A warning would otherwise trail the progress bar."""
    if sys.stderr.isatty():
        click.echo(_CLEAR_LINE, nl=False, err=True)
    show(*warning)


def _run(
    function: Callable[..., Imported],
    catalog: dict[str, str],
    storage_option: dict[str, str],
    as_json: bool,
    **rest: Any,
) -> None:
    print_import(
        partial(function, catalog=catalog or None, storage_options=storage_option, **rest), "Imported", as_json
    )


def print_import(run: Callable[[], Imported], verb: str, as_json: bool) -> None:
    """Runs an import or a copy, and prints its summary."""
    warnings.showwarning = partial(_on_a_clear_line, warnings.showwarning)  # `main` puts the first one back
    result = run()
    if as_json:
        echo(json.dumps(vars(result) | {"episodes": list(result.episodes)}, indent=2))
        return
    echo(_headline(result, verb))
    # As comments, so that all that follows the first line can be pasted.
    for remark in (*_reasons_for_skipping(result), *result.notes):
        on_one_line = " ".join(remark.splitlines())
        echo(f"# {on_one_line}")
    echo(f"\n{IMPORT_LINE}\n\ndataset = {result.call}\n{LOADER_LINE}")


def _headline(result: Imported, verb: str) -> str:
    if not result.episodes:
        return f"{verb} nothing into {result.table}, as no episode is new."
    frames = f"{result.frames:,} frames"
    if result.fps:
        frames += f" at {result.fps:g} fps"
    first = result.episodes[0]
    last = result.episodes[-1]
    episodes = f"episode {first:,}"
    if last > first:
        episodes = f"episodes {first:,} to {last:,}"
    return f"{verb} {frames} into {result.table}, as {episodes}."


def _reasons_for_skipping(result: Imported) -> list[str]:
    numbers = list(result.skipped)
    listed = numbers[:_MAX_LISTED_REASONS]
    others = numbers[_MAX_LISTED_REASONS:]
    reasons = [f"Left out {number}: {result.skipped[number]}" for number in listed]
    if others and isinstance(others[0], int):
        reasons.append(f"Also left out: {spelled(others, len(numbers))}")
    elif others:  # a copy's source has texts for keys
        reasons.append(f"Also left out: {len(others):,} more")
    return reasons
