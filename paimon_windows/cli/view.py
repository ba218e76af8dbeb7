"""`paimon-windows view`. It has to start quickly, so nothing that it imports may import torch."""

from __future__ import annotations

import gc
import importlib.util
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .. import arguments, runtime
from ..errors import ArgumentError
from ..formats.rosbag.selection import lacking_topics, with_topics
from ..table.key_columns import EPISODE
from ..table.notes import spelled
from ..table.scan.episodes import Episode, Selection
from ..table.scan.ordering import EpisodeKey
from .options import episodes_option, source_of, source_options
from .terminal import echo

if TYPE_CHECKING:
    from ..formats.rerun.outputs import Output
    from ..formats.rerun.sender import Sender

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
    _collect_garbage_rarely()
    from ..formats.rerun import outputs
    from ..formats.rerun.sender import Sender

    selection = with_topics(source_of(options))
    shown = _ShownEpisodes(selection)
    episodes = shown.checked()  # before any window opens
    name = selection.snapshot.location.name.rpartition("/")[2]
    if output:
        opening = outputs.to_file(output, name)
        codecs: tuple[str, ...] = outputs.CODECS
    else:
        opening = outputs.to_viewer(port, name)
        codecs = outputs.playable_here()
    with opening as opened:
        sender = Sender(selection, opened.recording, codecs)
        _send(selection, episodes, shown.most, sender, opened)

    _report_episodes(shown, output, has_filter=bool(options["where"]))
    _report_topics(selection)
    _report_decoding(sender, lacks_ffmpeg=codecs != outputs.CODECS)


def _collect_garbage_rarely() -> None:
    """Starting makes many objects that stay, and the collector would look through them again and again."""
    click.get_current_context().call_on_close(partial(gc.set_threshold, *gc.get_threshold()))
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)


class _ShownEpisodes:
    """Those that are named, or else the first few. `keys` and `next_key` are filled in as they are given."""

    def __init__(self, selection: Selection):
        self._selection = selection
        self._named = selection.source.episodes
        self.most = len(self._named) if self._named else _FIRST
        self.keys: list[EpisodeKey] = []
        self.next_key: EpisodeKey | None = None  # of the first that is left out

    def checked(self) -> Iterable[Episode]:
        """Raises at once if one that is named is missing, or if there is none at all."""
        episodes = self._episodes()
        if self._named:
            return list(episodes)
        first = next(episodes)
        return chain([first], episodes)

    def _episodes(self) -> Iterator[Episode]:
        for key, parts in groupby(self._selection.episodes(), lambda episode: episode.key):
            if len(self.keys) == self.most:
                self.next_key = key
                return
            self.keys.append(key)
            yield from parts


def _send(selection: Selection, episodes: Iterable[Episode], count: int, sender: Sender, output: Output) -> None:
    reading = selection.read(episodes, sender.scene.columns)
    with closing(reading), runtime.progress("Sending", count, "episodes") as bar:
        for episode, rows in reading:
            # With counters of its own for each episode, since they grow with each read.
            activity = runtime.Activity(runtime.current_activity(), runtime.Counters())
            with activity.entered():
                sender.send(episode, rows)
            output.flush()  # or episodes that the viewer has yet to take would pile up in memory
            bar.update(1)


def _report_episodes(shown: _ShownEpisodes, output: Path | None, has_filter: bool) -> None:
    numbers = [key for key in shown.keys if isinstance(key, int)]
    listed = spelled(numbers) if numbers else arguments.listing(shown.keys)
    noun = "episodes" if len(shown.keys) > 1 else "episode"
    if output:
        echo(f"Wrote {output} with {noun} {listed}.")
    else:
        echo(f"Showing {noun} {listed}.")

    if shown.next_key is not None:
        where = "--where"
        if numbers and not has_filter:
            where += f' "{EPISODE} >= {shown.next_key}"'
        echo(f"More follow from episode {shown.next_key}. Choose them with --episodes, or with {where}.")


def _report_topics(selection: Selection) -> None:
    """Of a table that was imported from bags."""
    topics = lacking_topics(selection)
    if topics:
        echo(f"The topics {arguments.listing(topics)} are not shown, as their tables are missing beside this one.")


def _report_decoding(sender: Sender, lacks_ffmpeg: bool) -> None:
    decoded = [camera.column for camera in sender.cameras if camera.decoded]
    if not decoded:
        return
    message = f"Rerun cannot play the video of {arguments.listing(decoded)}, so it was decoded here."
    if lacks_ffmpeg:
        message += " With ffmpeg on the PATH, it plays H.264, HEVC and VP9."
    echo(message)
