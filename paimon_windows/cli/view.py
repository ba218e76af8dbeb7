"""`paimon-windows view`. It has to start quickly, so nothing that it imports may import torch."""

from __future__ import annotations

import gc
import importlib.util
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import click

from .. import arguments, runtime
from ..errors import ArgumentError
from ..table.notes import spelled
from ..table.scan.episodes import Episode, Selection
from .options import episodes_option, source_of, source_options
from .terminal import echo

_FIRST = 10  # episodes, if none are named
_OBJECTS_BETWEEN_COLLECTIONS = 200_000


@click.command()
@source_options
@episodes_option
@click.option(
    "-o",
    "--output",
    metavar="FILE.rrd",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write this file instead.",
)
@click.option("--port", type=click.IntRange(1, 65535), default=9876, show_default=True, help="The viewer's.")
def view(output: Path | None, port: int, **options: Any) -> None:
    """Open episodes in Rerun: their cameras, joints, tasks and labels.

    Without --episodes it shows the first 10. The viewer listens only on 127.0.0.1.
    """
    if importlib.util.find_spec("rerun") is None:
        raise ArgumentError("view needs Rerun.", remedy="Install paimon-windows with its [view] extra.")
    if output is not None and output.suffix != ".rrd":
        raise click.BadParameter("its name must end in .rrd, by which Rerun knows it.", param_hint="-o")
    # Starting makes many objects that stay, and the collector would look through them again and again.
    click.get_current_context().call_on_close(partial(gc.set_threshold, *gc.get_threshold()))
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    from ..formats.rerun import streams
    from ..formats.rerun.sender import Sender

    selection, shown, later = Selection(source_of(options)), list[Any](), list[Any]()

    def chosen() -> Iterator[Episode]:
        for key, parts in groupby(selection.episodes(), lambda episode: episode.key):
            if len(shown) == _FIRST and not options["episodes"]:
                later.append(key)
                return
            shown.append(key)
            yield from parts

    # A wrong selection is an error before any window opens.
    episodes = iter(list(chosen())) if options["episodes"] else chosen()
    episodes, name = chain([next(episodes)], episodes), selection.snapshot.location.name.rpartition("/")[2]
    with streams.to_file(output, name) if output else streams.to_viewer(port, name) as stream:
        sender = Sender(selection, stream, streams.CODECS if output else streams.playable_here())
        reading = selection.read(episodes, sender.scene.columns)
        with (
            closing(reading),
            runtime.progress("Sending", len(options["episodes"] or range(_FIRST)), "episodes") as bar,
        ):
            for episode, rows in reading:
                with runtime.Activity(
                    runtime.current_activity(), runtime.Counters()
                ).entered():  # or they would grow with each read
                    sender.send(episode, rows)
                stream.flush()  # or episodes that the viewer has yet to take would pile up in memory
                bar.update(1)

    listed = spelled(shown) if isinstance(shown[0], int) else arguments.listing(shown)
    echo(f"{f'Wrote {output} with' if output else 'Showing'} episode{'s' * (len(shown) > 1)} {listed}.")
    if later:
        rest = f'--where "episode_index >= {later[0]}"' if isinstance(later[0], int) and not options["where"] else ""
        echo(f"More follow from episode {later[0]}. Choose them with --episodes, or with {rest or '--where'}.")
    info = selection.tables.metadata.info
    if topics := [topic for topic in info.get("topics", ()) if topic != info["clock"]]:
        echo(f"The topics {arguments.listing(topics)} are not shown, as they have rates of their own.")
    if decoded := [camera.column for camera in sender.cameras if camera.decoded]:
        lacks_ffmpeg = not output and streams.playable_here() != streams.CODECS
        echo(
            f"Rerun cannot play the video of {arguments.listing(decoded)}, so it was decoded here."
            + " With ffmpeg on the PATH, it plays H.264, HEVC and VP9." * lacks_ffmpeg
        )
