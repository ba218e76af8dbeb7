"""The options that several commands share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import click

from ..plan.times import UNITS
from ..table.source import Source
from . import option_values

Options = dict[str, Any]  # what click has read, by the name of each option
Decorator = Callable[[Any], Any]  # click's own take a function or a command


def all_of(*decorators: Decorator) -> Decorator:
    """One decorator that does what these would, written above each other."""

    def apply(command: object) -> object:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def repeated(name: str, metavar: str, parse: Callable[[str], object], text: str) -> Decorator:
    """An option of the form KEY=VALUE that may be given many times. The command gets a dict."""
    callback = option_values.pairs(parse)
    return click.option(name, metavar=metavar, multiple=True, callback=callback, help=f"{text} Repeatable.")


def filter_option(name: str, text: str) -> Decorator:
    return click.option(name, metavar="SQL", multiple=True, callback=option_values.one_filter, help=text)


def place_of(options: Options) -> Options:
    """The keyword arguments that `location_options` stand for."""
    return {"catalog": options["catalog"] or None, "storage_options": options["storage_option"]}


def source_of(options: Options) -> Source:
    """What `source_options` select, and `episodes_option` if the command has it."""
    return Source(
        options["table"],
        **place_of(options),
        snapshot_id=options["snapshot_id"],
        tag=options["tag"],
        branch=options["branch"],
        where=options["where"],
        join=options["join"],
        episodes=options.get("episodes"),
    )


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
episodes_option = click.option(
    "--episodes",
    metavar="3,7..9",
    multiple=True,
    callback=option_values.episode_numbers,
    help="Their numbers. A range includes both ends.",
)
cache_options = all_of(
    click.option("--cache-dir", metavar="DIR", help="As Cache(directory=...)."),
    click.option(
        "--max-bytes", metavar="SIZE", callback=option_values.byte_count, help="The cache's budget, such as 50GB."
    ),
)
location_options = all_of(
    click.argument("table"),
    repeated("--catalog", "KEY=VALUE", str, "A catalog option; TABLE is then db.table."),
    repeated("--storage-option", "KEY=VALUE", str, "A storage option, such as s3.endpoint=URL."),
)
source_options = all_of(
    location_options,
    click.option("--snapshot-id", type=int, help="Read this snapshot."),
    click.option("--tag", help="Read this tag."),
    click.option("--branch", help="Read this branch."),
    filter_option("--where", "Keep only rows that pass this filter."),
    click.option(
        "--join",
        metavar="TABLE=KEY[:PREFIX]",
        multiple=True,
        callback=option_values.joins,
        help="Look up another table's columns by KEY, which may be A,B. Repeatable.",
    ),
)
table_options = all_of(
    source_options,
    click.option("--columns", metavar="A,B", type=option_values.names, help="The columns to read.  [default: all]"),
    repeated("--alias", "NAME=COLUMN", str, "Read a column again under another name."),
    click.option("--group-key", metavar="COLUMN", help="The episode column, or 'none'.  [default: episode_index]"),
    click.option("--order-key", metavar="COLUMN", help="The frame column.  [default: frame_index]"),
    click.option("--time-key", metavar="COLUMN", help="Order frames by these times, in place of a frame column."),
    click.option("--time-unit", type=click.Choice(list(UNITS)), help="The unit of times that are integers."),
    repeated(
        "--image",
        "COLUMN=224x224:RGB",
        option_values.encoded_image,
        "Resize or convert an image column. Add any of :fit=pad, :interpolation=nearest, :quality=95, :dtype=uint16, "
        ":unit=m and :rotate=false.",
    ),
    repeated("--raw", "COLUMN=28x28:uint8", option_values.raw_array, "Read a binary column as a RawArray."),
    cache_options,
)


def window_options(boundary: str) -> Decorator:
    return all_of(
        repeated(
            "--offsets",
            "COLUMN=0..15",
            option_values.frame_offsets,
            "A column's frames, as a range, as -1,0 or as first,last.",
        ),
        click.option("--stride", type=int, default=1, show_default=True, help="The distance between anchors."),
        click.option(
            "--boundary",
            type=click.Choice(["drop", "pad"]),
            default=boundary,
            show_default=True,
            help="What becomes of windows that reach past their episode.",
        ),
        filter_option("--anchors", "Anchor windows only at frames that pass this filter."),
        click.option("--drop-n-first-frames", metavar="N", default=0, help="Anchor none at an episode's first N."),
        click.option("--drop-n-last-frames", metavar="N", default=0, help="Anchor none at an episode's last N."),
    )


def window_arguments(options: Options) -> Options:
    """What `window_options` has read, as the arguments of a dataset."""
    return {
        "frame_offsets": options["offsets"],
        "stride": options["stride"],
        "boundary": options["boundary"],
        "anchors": options["anchors"],
        "drop_n_first_frames": options["drop_n_first_frames"],
        "drop_n_last_frames": options["drop_n_last_frames"],
    }
