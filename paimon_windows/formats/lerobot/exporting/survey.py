"""A first pass through the rows, which settles the features, the tasks and the fps before anything is written."""

from __future__ import annotations

import io
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image, ImageOps

from .... import runtime
from ....errors import ArgumentError
from ....media.depth import depth_settings
from ....media.images.decoding import decode_image
from ....media.options import BadValue, ImageOptions
from ....table import numbers
from ....table.blobs.reader import BlobReader
from ....table.lerobot import TASK, is_language
from ....table.scan.contents import EPISODE, FRAME
from ....table.scan.episodes import Episode, Selection
from ....writing.appends.fields import NUMBERS, described
from .features import ExportedFeature

SOURCE_EPISODE, TIMESTAMP = "source_episode", "timestamp"
KEYS = (TIMESTAMP, FRAME, EPISODE, "index", "task_index")  # which every LeRobot dataset has, and which are made anew
_MOST_AXES = 5
_TOLERANCE = 1e-4  # LeRobot's, in seconds


class ExportSurvey:
    """`features` are by column. `left_out` says why each other column is none, apart from keys and tasks."""

    def __init__(self, selection: Selection, episodes: Sequence[Episode], format: str, fps: float | None):
        self._selection, self._format, self._files = selection, format, BlobReader(selection.snapshot)
        self.episodes, self.frames = len(episodes), sum(len(episode.frames) for episode in episodes)
        self.is_renumbered = any(episode.key != number for number, episode in enumerate(episodes))
        self.has_tasks = selection.types.get(TASK) == pa.string()
        self.left_out = dict(selection.unreadable)
        info = selection.tables.metadata.info
        topics = (topic for topic in info.get("topics", ()) if topic != info["clock"])
        self.left_out |= dict.fromkeys(topics, "it is a topic at a rate of its own")
        replaced = [EPISODE, FRAME, "index", *[TASK, "task_index"] * self.has_tasks]
        replaced += [SOURCE_EPISODE] * self.is_renumbered
        found = {name: self._feature(name, kind) for name, kind in selection.types.items() if name not in replaced}
        self.features = {name: each for name, each in found.items() if isinstance(each, ExportedFeature)}
        self.left_out |= {name: each for name, each in found.items() if isinstance(each, str)}
        self._fps, self._is_even = selection.tables.metadata.checked_fps(fps), True
        self._is_fps_stated = self._fps is not None
        if not self._is_fps_stated and TIMESTAMP not in self.features:
            raise self._no_fps()

        texts: dict[str, None] = {}
        with runtime.progress("Checking", self.frames, "frames") as bar:
            for episode, rows in selection.read(episodes, [*self.features, *[TASK] * self.has_tasks]):
                for name, feature in list(self.features.items()):
                    if cause := self._examine(feature, rows[name], episode):
                        self.left_out[name] = cause
                        del self.features[name]
                self._examine_times(rows.get(TIMESTAMP), len(episode.frames))
                texts |= dict.fromkeys(rows[TASK].fill_null("").unique().to_pylist() if self.has_tasks else [""])
                bar.update(len(episode.frames))
        if self._fps is None or not (self._is_fps_stated or self._is_even):
            raise self._no_fps()
        self.fps: float = self._fps
        keeps_all = any(name.startswith("annotation.") for name in self.features)  # GR00T's, which are tasks' numbers
        known = selection.tables.metadata.all_tasks()
        self.tasks = list({text: None for text in known if keeps_all or text in texts} | texts)
        self.left_out |= {name: "it has no value here" for name, each in self.features.items() if each.shape is None}
        self.features = {name: each for name, each in self.features.items() if each.shape is not None}
        if self._is_even:
            self.features.pop(TIMESTAMP, None)
        self._give_names()

    def _no_fps(self) -> ArgumentError:
        return ArgumentError(
            f"LeRobot needs a frame rate. {self._selection.snapshot.location} records none, and has no column "
            "timestamp whose seconds show one even rate.",
            remedy="Give it with --fps (fps=).",
        )

    def _feature(self, column: str, kind: pa.DataType) -> ExportedFeature | str:
        """Or why it cannot be one."""
        tables, snapshot = self._selection.tables, self._selection.snapshot
        is_own = column in snapshot.fields
        description = (snapshot.fields[column].description or "") if is_own else ""
        stated = described(pa.field(column, kind, metadata={"description": description}))
        entry: dict[str, Any] = dict(zip(("dtype", "shape", "names"), stated or (), strict=False))
        entry |= tables.metadata.feature(column) if is_own else {}
        if is_own and is_language(snapshot, column):
            return (
                "format 2.1 has no language"
                if self._format == "2.1"
                else ExportedFeature(column, "language", (), entry)
            )
        if column in snapshot.videos:
            is_lost = self._format == "2.1" and depth_settings(entry) is not None
            return "format 2.1 has no depth video" if is_lost else ExportedFeature(column, "video", None, entry)
        if numbers.is_binary(kind) or kind == pa.string():
            return ExportedFeature(column, "string" if kind == pa.string() else "image", None, entry)
        if (dtype := numbers.number_dtype(kind)) is None:
            return f"LeRobot has no type for {kind}"
        # Paimon stores unsigned integers in a wider type.
        is_widened = entry.get("dtype") in NUMBERS and entry["dtype"].startswith("uint") and dtype.kind == "i"
        return ExportedFeature(column, entry["dtype"] if is_widened else dtype.name, None, entry)

    def _examine(self, feature: ExportedFeature, stored: Any, episode: Episode) -> str | None:
        """Notes what one episode's values show. Returns why the column has to be left out, if it has."""
        nulls = stored.null_count if isinstance(stored, pa.Array) else sum(not place[0] for place in stored)
        feature.has_nulls |= bool(nulls) and feature.dtype != "language"
        if feature.is_camera and nulls:
            return f"episode {episode.key!r} lacks it, and LeRobot needs a picture in every frame"
        if feature.dtype == "image" and feature.shape is None:
            return _examine_image(feature, self._files.values(feature.column, stored[:1])[0])
        if feature.shape is None and not feature.is_number and nulls < len(stored):
            feature.shape = ()  # a video's follows from its first frame
        elif feature.is_number and nulls < len(stored):
            feature.shape = numbers.shape_of(stored.drop_null()) if feature.shape is None else feature.shape
            if feature.shape is None or len(feature.shape) > _MOST_AXES:
                return f"it has an empty list, or over {_MOST_AXES} axes"
            values, is_bad = numbers.to_numbers(stored, feature.shape)
            if is_bad is not None and is_bad.sum() > nulls:
                return f"its lists differ in length or hold nulls, as in episode {episode.key!r}"
            if values.dtype.kind == "i" and (values.astype(feature.dtype) != values).any():
                feature.dtype = values.dtype.name
        return None

    def _examine_times(self, stored: pa.Array | None, length: int) -> None:
        """Finds the rate if none is stated, and whether the table's times are any others than those of that rate."""
        if stored is None or not pa.types.is_floating(stored.type) or stored.null_count:
            self._is_even = False
            return
        times = np.asarray(stored, np.float64)
        slack = _TOLERANCE + 2 * float(np.spacing(np.abs(np.asarray(stored)).max()))

        def fits(fps: float) -> bool:
            return bool((np.abs(times - times[0] - np.arange(length) / fps) <= slack).all())

        if self._fps is None and times[-1] > times[0]:
            rate = (length - 1) / float(times[-1] - times[0])
            usual = (round(rate), round(rate * 1.001) / 1.001, rate)
            self._fps = next((each for each in usual if each and fits(each)), None)
        self._is_even &= length == 1 or (self._fps is not None and fits(self._fps))

    def _give_names(self) -> None:
        """LeRobot forbids slashes, and makes a folder of a camera's name. A column whose name is fine keeps it."""
        reserved = {*KEYS, TASK, *[SOURCE_EPISODE] * self.is_renumbered}
        taken = reserved | set(self.features)

        def unused(name: str) -> str:
            while name in taken:
                name += "_"
            taken.add(name)
            return name

        for column, feature in self.features.items():
            name = re.sub(r"[\\\x00-\x1f]", "_", column.replace("/", ".")).lstrip(".") or "_"
            name = f"source_{name}" if column in reserved else name
            feature.name = column if name == column else unused(name)
        for feature in self.features.values():
            feature.null_name = unused(f"{feature.name}_is_null") if feature.has_nulls else ""


def _examine_image(feature: ExportedFeature, data: bytes | None) -> str | None:
    """LeRobot decodes with Pillow, which has to give what this library does."""
    try:
        ours = decode_image(data, ImageOptions())
    except BadValue as fault:
        return f"LeRobot has no bytes, and its first value is no picture: {str(fault).partition(' (')[0].rstrip('.')}"
    try:
        with Image.open(io.BytesIO(data or b"")) as image:
            theirs = np.atleast_3d(np.asarray(ImageOps.exif_transpose(image)))
    except (OSError, ValueError):
        theirs = np.zeros(0)
    if theirs.shape != ours.shape or theirs.dtype.itemsize < ours.dtype.itemsize or theirs.dtype == bool:
        return f"LeRobot would not read its pictures as the {ours.dtype} {ours.shape} that they are"
    feature.shape = ours.shape
    return None
