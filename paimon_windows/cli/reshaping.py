"""The options that imports and the export share, which reshape the episodes on their way."""

from __future__ import annotations

import click

from . import option_values
from .options import all_of

reshaping_options = all_of(
    click.option(
        "--fps",
        type=float,
        help="The frames per second. Frames that have times or another rate are put on an even clock.",
    ),
    click.option(
        "--feature",
        "features",
        metavar="NEW=OLD,OLD",
        multiple=True,
        callback=option_values.pairs(option_values.feature_parts),
        help="Make a column of those, end to end, such as observation.state, action or task. Repeatable.",
    ),
    click.option("--video", "videos", metavar="COLUMN", multiple=True, help="Encode this camera as video. Repeatable."),
)
