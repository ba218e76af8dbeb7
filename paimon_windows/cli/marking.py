"""`paimon-windows mark-idle`."""

from __future__ import annotations

import json
from typing import Any

import click

from ..curating import idle
from ..table.derived_columns import IS_IDLE
from ..table.scan.episodes import Selection
from ..table.source import Source
from .options import json_option, location_options, place_of
from .terminal import counted, echo

_ANCHORS = f"{IS_IDLE} IS NOT TRUE"


@click.command("mark-idle")
@location_options
@click.option("--column", default="action", show_default=True, help="The numbers that must stand still.")
@click.option(
    "--threshold",
    type=float,
    help="The most that any of them may change from one frame to the next.  [default: found from the data]",
)
@click.option("--min-frames", type=int, default=7, show_default=True, help="The fewest frames of a rest.")
@json_option
def mark_idle(column: str, threshold: float | None, min_frames: int, as_json: bool, **options: Any) -> None:
    """Mark the frames in which the robot rests, in the column is_idle.

    The same command again marks only the new episodes. One with other options marks them all anew.
    """
    place = place_of(options)
    done = idle.mark_idle(options["table"], column, threshold=threshold, min_frames=min_frames, **place)
    idle_counts = Selection(Source(options["table"], **place, where=f"{IS_IDLE} IS TRUE")).frame_counts()
    idle_frames = sum(idle_counts.values())
    if as_json:
        summary = {"episodes": done.episodes, "frames": done.frames, "idle_frames": idle_frames, "anchors": _ANCHORS}
        echo(json.dumps(summary))
        return
    echo(
        f"Went through {counted(done.frames, 'frame')} of {counted(len(done.episodes), 'episode')}. The table now has "
        f"{counted(idle_frames, 'idle frame')}, in {counted(len(idle_counts), 'episode')}."
    )
    echo(f'\nA dataset starts no window at them with\n\n    anchors="{_ANCHORS}"')
    echo(f"\nand lerobot-train with\n\n    --dataset.storage_options='{json.dumps({'anchors': _ANCHORS})}'")
