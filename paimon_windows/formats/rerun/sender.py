"""Sends one episode after the other into a recording."""

from __future__ import annotations

from collections.abc import Collection
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import rerun as rr

from ...table.blobs.reader import BlobReader
from ...table.lerobot import TASK
from ...table.numbers import to_numbers
from ...table.scan.episodes import Episode, Rows, Selection
from .cameras import CameraSender
from .scene import CAPTION, Scene, literal, path_of
from .timeline import STEP, TIME, Stretch


class Sender:
    def __init__(self, selection: Selection, stream: Any, codecs: Collection[str]):
        metadata, snapshot, files = selection.tables.metadata, selection.snapshot, BlobReader(selection.snapshot)
        self.scene, self._stream, self._fps, self._steps = Scene(selection, files), stream, metadata.fps, 0
        self.cameras = [
            CameraSender(name, name in snapshot.videos, metadata.feature(name), files, codecs)
            for name in self.scene.binary
        ]

    def send(self, episode: Episode, rows: Rows) -> None:
        stream, scene, places = self._stream, self.scene, np.arange(len(episode.frames))
        stretch = Stretch(stream, self._steps, self._fps)
        if scene.discover(rows) or not self._steps:
            stream.send_blueprint(scene.blueprint(TIME if self._fps else STEP))
            for line in chain(*scene.lines.values()):
                stream.log(line.path, rr.SeriesLines(names=line.name, colors=line.colour), static=True)

        lanes = {name: [_text(value) for value in rows[name].to_pylist()] for name in scene.lanes}
        captions = [
            f"# Episode {literal(str(episode.key))}\n\nframe {frame}"
            + "".join(_caption(name, texts[place]) for name, texts in lanes.items())
            for place, frame in enumerate(episode.frames)
        ]
        stretch.send(
            CAPTION, places, rr.TextDocument.columns(text=captions, media_type=["text/markdown"] * len(places))
        )
        stretch.log(path_of("timeline", "episode"), 0, rr.StateChange(state=f"episode {episode.key}"))
        for name, texts in lanes.items():
            changes = [place for place in places if not place or texts[place] != texts[place - 1]]
            path = path_of("timeline", TASK) if name == TASK else path_of("timeline", "labels", name)
            stretch.send(path, changes, rr.StateChange.columns(state=pa.array([texts[at] for at in changes], "string")))

        for column, lines in scene.lines.items():
            values, is_bad = to_numbers(rows[column], scene.shapes[column])
            values = values.reshape(len(places), -1).astype(np.float64)
            values[is_bad if is_bad is not None else []] = np.nan  # which leaves a gap
            for line, series in zip(lines, values.T, strict=True):
                stretch.send(line.path, places, rr.Scalars.columns(scalars=series))
        for camera in sorted(self.cameras, key=lambda camera: camera.is_depth):  # which is slow, and so comes last
            if camera.column in scene.cameras:
                camera.send(episode, rows[camera.column], stretch)
        self._steps += len(places)


def _text(value: Any) -> str | None:
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:g}" if isinstance(value, float) else None if value is None else str(value)


def _caption(name: str, text: str | None) -> str:
    if text is None:
        return ""
    return f"\n\n**{literal(text)}**" if name == TASK and text.strip() else f" · {literal(f'{name}: {text}')}"
