"""The notes of an import's summary that give the flags for a better table."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from ...writing.commits import companions
from ...writing.commits.fields import is_optional
from ...writing.commits.open_table import OpenTable
from ..faults import BadInput, decoded_picture
from .clock import SECOND
from .episodes import InputEpisode, InputTiming
from .options import Reshaping, as_flags
from .plan import FeaturePlan
from .suggestions import suggested_flags

_LEAST_SIDE = 16  # that encoders take


class Advice:
    """`inflated` are the cameras that suit video, and otherwise take many times the room that they had."""

    def __init__(self, asked: Reshaping, timing: InputTiming, inflated: Sequence[str]):
        self._asked = asked
        self._timing = timing
        self._inflated = inflated
        self._has_seen_one = False
        self._rate: float | None = None
        self._encodable: list[str] = []

    def look_at(self, episode: InputEpisode) -> None:
        """The first that has come in shows the rate of the frames, and which streams suit video."""
        if not self._has_seen_one and not self._asked.features:
            self._rate = _usual_rate(episode.times)
            self._encodable = _encodable_cameras(episode, self._timing)
        self._has_seen_one = True

    def notes(self, table: OpenTable, plan: FeaturePlan) -> list[str]:
        notes = []
        if not self._asked.features:
            types = {field.name: field.type for field in table.schema if not is_optional(field)}
            flags = suggested_flags(types, companions.read_info(table), self._rate, self._encodable)
            if flags:
                notes.append(
                    "A policy needs observation.state and action. These columns fit by their names, so check them and "
                    f"import into a new table with: {flags}"
                )
        encoded = [plan.features[name][0].name for name in plan.encoded]
        inflated = [camera for camera in self._inflated if camera not in encoded]
        if inflated:
            notes.append(
                "Pictures whose red and blue are exchanged are stored as PNG, which is many times as large as JPEG. "
                f"To store them as video, import into a new table with: {as_flags(Reshaping(videos=inflated))}"
            )
        return notes


def suits_video(dtype: str, shape: tuple[int, ...]) -> bool:
    """With the default encoder."""
    *sides, channels = shape
    return dtype == "uint8" and channels == 3 and all(side % 2 == 0 and side >= _LEAST_SIDE for side in sides)


def _usual_rate(times: np.ndarray | None) -> float | None:
    """That of most frames, which a drop-out does not change."""
    if times is None or len(times) < 2:
        return None
    gaps = np.diff(times)
    usual = gaps[gaps <= 1.5 * np.quantile(gaps, 0.75)]
    return SECOND / max(float(usual.mean()), 1.0)


def _encodable_cameras(episode: InputEpisode, timing: InputTiming) -> list[str]:
    """By their first pictures."""
    columns = []
    for name, readings in episode.streams.items():
        stream = timing.streams[name]
        if not stream.is_camera or stream.is_video:
            continue
        values, _ = next(iter(readings.chunks()))
        for field in stream.fields:
            with suppress(BadInput):
                picture = decoded_picture(values[field.name][0].as_py())
                if suits_video(picture.dtype.name, picture.shape):
                    columns.append(field.name)
    return columns
