"""Sends one episode after the other into a recording."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from itertools import chain

import numpy as np
import pyarrow as pa
import rerun as rr

from ...table.lerobot import TASK
from ...table.numbers import to_numbers
from ...table.scan.episodes import Episode, Rows, Selection
from .cameras import CameraSender
from .scene import CAPTION, Scene, path_of
from .timeline import STEP, TIME, EpisodeTimeline

_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]")

Lanes = Mapping[str, list[str | None]]  # for each lane, the text of each frame


class Sender:
    """`codecs` are those that the viewer plays."""

    def __init__(self, selection: Selection, recording: rr.RecordingStream, codecs: Collection[str]):
        metadata = selection.tables.metadata
        self.scene = Scene(selection)
        self.cameras = []
        for name, files in self.scene.files.items():
            is_video = name in self.scene.videos
            self.cameras.append(CameraSender(name, is_video, metadata.feature(name), files, codecs))
        self._recording = recording
        self._fps = metadata.fps
        self._steps = 0  # that were sent so far

    def send(self, episode: Episode, rows: Rows) -> None:
        has_new_columns = self.scene.discover(rows)
        if has_new_columns or not self._steps:
            self._send_layout()

        timeline = EpisodeTimeline(self._recording, self._steps, self._fps)
        lanes = {name: _texts(rows[name]) for name in self.scene.lanes}
        _send_captions(timeline, episode, lanes)
        _send_lanes(timeline, episode, lanes)
        for column in self.scene.curves:
            self._send_curves(timeline, column, rows[column])
        for camera in sorted(self.cameras, key=lambda camera: camera.is_depth):  # which is slow, and so comes last
            if camera.column in self.scene.cameras:
                camera.send(episode, rows[camera.column], timeline)
        self._steps += len(episode.frames)

    def _send_layout(self) -> None:
        self._recording.send_blueprint(self.scene.blueprint(TIME if self._fps else STEP))
        for curve in chain.from_iterable(self.scene.curves.values()):
            self._recording.log(curve.path, rr.SeriesLines(names=curve.name, colors=curve.colour), static=True)

    def _send_curves(self, timeline: EpisodeTimeline, column: str, stored: pa.Array) -> None:
        values, is_bad = to_numbers(stored, self.scene.shapes[column])
        values = values.reshape(len(stored), -1).astype(np.float64)
        if is_bad is not None:
            values[is_bad] = np.nan  # which leaves a gap
        for curve, series in zip(self.scene.curves[column], values.T, strict=True):
            timeline.send(curve.path, np.arange(len(series)), rr.Scalars.columns(scalars=series))


def _texts(values: pa.Array) -> list[str | None]:
    return [_text(value) for value in values.to_pylist()]


def _text(value: object) -> str | None:
    if value is None:
        return None
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:g}"
    return str(value)


def _send_lanes(timeline: EpisodeTimeline, episode: Episode, lanes: Lanes) -> None:
    timeline.log(path_of("timeline", "episode"), 0, rr.StateChange(state=f"episode {episode.key}"))
    for name, texts in lanes.items():
        if name == TASK:
            path = path_of("timeline", TASK)
        else:
            path = path_of("timeline", "labels", name)
        changes = [place for place in range(len(texts)) if place == 0 or texts[place] != texts[place - 1]]
        states = pa.array([texts[place] for place in changes], pa.string())
        timeline.send(path, changes, rr.StateChange.columns(state=states))


def _send_captions(timeline: EpisodeTimeline, episode: Episode, lanes: Lanes) -> None:
    heading = f"# Episode {_literal(str(episode.key))}"
    captions = []
    for place, frame in enumerate(episode.frames):
        labels = "".join(_in_caption(name, texts[place]) for name, texts in lanes.items())
        captions.append(f"{heading}\n\nframe {frame}{labels}")
    media_types = ["text/markdown" for _ in captions]
    timeline.send(CAPTION, np.arange(len(captions)), rr.TextDocument.columns(text=captions, media_type=media_types))


def _in_caption(name: str, text: str | None) -> str:
    if text is None:
        return ""
    if name == TASK and text.strip():
        return f"\n\n**{_literal(text)}**"
    return " · " + _literal(f"{name}: {text}")


def _literal(text: str) -> str:
    """As Markdown that shows just that text, on one line."""
    one_line = " ".join(text.split())
    return _PUNCTUATION.sub(r"\\\g<0>", one_line)
