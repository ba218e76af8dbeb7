"""Video files as a recording: an episode for each."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from ...errors import DataError, PaimonWindowsWarning
from ...writing.contents import EPISODE, FRAME
from ...writing.fields import field_of
from ...writing.recording import Before, Chunk, Episodes, Recording
from ...writing.staging import Clip
from ...writing.video.survey import Survey, survey
from ..paths import find_files

SUFFIXES: tuple[str, ...] = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts")
SUFFIXES += (".mts", ".m2ts", ".3gp", ".flv", ".wmv", ".ogv", ".h264", ".h265", ".hevc", ".mjpeg")
_COLUMNS = {EPISODE: "int64", FRAME: "int64", "video": "video", "timestamp": "float64", "source_file": "string"}


class VideoRecording(Recording):
    videos = ("video",)

    def __init__(self, paths: Any, fps: float | None):
        self._files = find_files(paths, SUFFIXES)
        self._given_fps = self.fps = fps
        self._sizes: dict[tuple[int, int], None] = {}
        self.name = str(next(iter(self._files)))
        self.schema = pa.schema(field_of(*column) for column in _COLUMNS.items())
        self.episode_count = len(self._files)

    def episodes(self, before: Before) -> Episodes:
        rates: dict[float | None, str] = {}  # with the first file that has each; None if its frames come unevenly
        for number, (path, name) in enumerate(self._files.items(), before.episodes):
            found = survey(path, f"Episode {number}")
            _report_damage(found, f"Episode {number}: {path}")
            times, count = _times(found, self._given_fps), len(found.times)
            if self._given_fps is None and count > 1:
                rate = _even_rate(times, found.stated_fps, [before.info.get("fps"), *rates])
                rates.setdefault(rate, name)
                if rate is None and "fps" in before.info:
                    raise DataError(
                        f"Episode {number}: the frames of {path} come at no even rate, but the table has an fps of "
                        f"{before.info['fps']:g}. Give --fps (fps=) to take them as even, or name a new table."
                    )
                self.fps = rate
            self.name = str(path)
            self._sizes[found.size] = None
            values = {"timestamp": pa.array(times), "source_file": pa.repeat(name, count)}
            yield iter([Chunk(values, {"video": Clip(found.source, np.arange(count))})])
        if len(rates) > 1 or None in rates:
            self.fps = None
            shown = ", ".join(f"{name} has {f'{rate:g}' if rate else 'uneven steps'}" for rate, name in rates.items())
            warnings.warn(
                f"The videos have no common frame rate ({shown}), so no fps is recorded. The column timestamp has "
                "each frame's time.",
                PaimonWindowsWarning,
                stacklevel=2,
            )

    def info(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        return {"video_sizes": list(dict.fromkeys([*map(tuple, stored.get("video_sizes", [])), *self._sizes]))}


def _report_damage(found: Survey, subject: str) -> None:
    if found.is_cut_short:
        raise DataError(f"{subject} is cut short: it ends inside its frames. Copy it again, or leave it out.")
    if found.damaged:
        warnings.warn(
            f"{subject} has {found.damaged:,} damaged frames. `paimon-windows inspect --check` lists them, and "
            'EncodedImage(on_corrupt="mask") reads past them.',
            PaimonWindowsWarning,
            stacklevel=2,
        )


def _times(found: Survey, fps: float | None) -> np.ndarray:
    """From the first frame, in seconds."""
    if fps or np.isnan(found.times).any():
        return np.arange(len(found.times)) / (fps or found.stated_fps or np.nan)
    return found.times - found.times[0]


def _even_rate(times: np.ndarray, stated: float | None, known: list[float | None]) -> float | None:
    """The usual rate that fits the times exactly, or else one that puts each frame within half a step of its time.

    Containers round stamps to milliseconds, and phones let them wander. A `known` rate stands for one just like it.
    """
    if not times[-1] > 0:
        return None
    mean = (len(times) - 1) / times[-1]
    whole, television = round(mean), round(mean) * 1000 / 1001
    trials = [(rate, 0.001) for rate in (stated, whole, television)]
    trials += [(rate, 0.5 / mean) for rate in (whole, television, mean)]
    for rate, tolerance in trials:
        if rate and np.abs(times - np.arange(len(times)) / rate).max() <= tolerance:
            return next((each for each in known if each and math.isclose(each, rate, rel_tol=1e-4)), float(rate))
    return None
