"""Video files as a recording: an episode for each."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from ... import arguments
from ...errors import ArgumentError, DataError
from ...media.video.survey import VideoSurvey
from ...table.info import Info
from ...table.key_columns import EPISODE, FRAME
from ...writing.appends.staging import Before
from ...writing.commits.fields import field_of
from ...writing.recording import Chunk, Clip, Findings, Recording
from ..importer import Input
from ..intake import Intake, warn
from ..paths import described, find_files, require_content
from ..reshaping.clock import is_about_at, times_of_seconds
from ..reshaping.episodes import InputEpisode, InputEpisodes, InputTiming
from ..reshaping.freshness import DROP_OUT_PERIODS
from .surveys import Surveys

_CONTAINER_SUFFIXES = (".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".flv", ".wmv", ".ogv")
_MPEG_SUFFIXES = (".mpg", ".mpeg", ".ts", ".mts", ".m2ts")
_BARE_STREAM_SUFFIXES = (".h264", ".h265", ".hevc", ".mjpeg")
SUFFIXES = (*_CONTAINER_SUFFIXES, *_MPEG_SUFFIXES, *_BARE_STREAM_SUFFIXES)
_ROUNDING = 0.0011  # seconds. Containers may round a stamp, and the first one too, to milliseconds
_COLUMNS = {EPISODE: "int64", FRAME: "int64", "video": "video", "timestamp": "float64", "source_file": "string"}


class VideoInput(Input):
    def __init__(self, paths: object, fps: float | None, intake: Intake):
        found = find_files(paths, SUFFIXES)
        self.name = described(found)
        self.intake = intake
        intake.require_wanted_among(range(len(found)), self.name)
        intake.require_renamed_among(list(_COLUMNS), (EPISODE, FRAME))
        for name in intake.skip:
            arguments.require_column("skip", name, list(_COLUMNS))
            if name not in ("timestamp", "source_file"):
                raise ArgumentError(f"skip names {name!r}, which every table of videos has.", remedy="Leave it in.")
        self._files = {number: each for number, each in enumerate(found.items()) if intake.wants(number)}
        self._given_fps = fps
        self._rates: dict[float | None, str] = {}  # with the first file that has each; None if its frames come unevenly
        self._sizes: dict[tuple[int, int], None] = {}
        self._surveys = Surveys()
        columns = [field_of(name, dtype) for name, dtype in _COLUMNS.items() if name not in intake.skip]
        self._recording = Recording(self.name, intake.schema(columns, ["video"]), (intake.name_of("video"),), fps)
        self.episode_count = len(self._files)
        self.timing = InputTiming(seconds_column=intake.name_of("timestamp"))

    def read(self, before: Before) -> tuple[Recording, InputEpisodes]:
        return self._recording, self._episodes(before)

    def _episodes(self, before: Before) -> InputEpisodes:
        for number, (path, name) in self._files.items():
            user = f"Episode {number}"
            with self.intake.reading(number):
                (found,) = self._surveys.of([require_content(path, user)], user)
            if number not in self.intake.skipped:
                chunks = self.intake.renamed_chunks(self._chunks(user, found, name, before))
                yield InputEpisode(number, f"{user} ({path})", chunks, self._times_off_the_clock(found))
        return Findings(self._common_fps(), partial(_info_update, list(self._sizes)))

    def _times_off_the_clock(self, found: VideoSurvey) -> np.ndarray | None:
        """In nanoseconds, if the file has times of its own, and those are not at the fps that is asked for."""
        is_bare = found.source.path.name.lower().endswith(_BARE_STREAM_SUFFIXES)
        has_times = not is_bare and not np.isnan(found.times).all() and "timestamp" not in self.intake.skip
        if self._given_fps is None or not has_times:
            return None
        seconds = _times(found, None)
        if np.isnan(seconds).any():
            return None
        if is_about_at(self._given_fps, seconds):
            self._note_gap(found, seconds)
            return None
        return times_of_seconds(seconds, _ROUNDING, self._given_fps)

    def _note_gap(self, found: VideoSurvey, seconds: np.ndarray) -> None:
        steps = np.diff(seconds)
        if len(steps) and steps.max() > DROP_OUT_PERIODS * np.median(steps):
            self.intake.notes.append(
                f"{found.source.path} drops out for {steps.max():.3f} s after frame {steps.argmax():,}. Its frames "
                "follow each other without that gap."
            )

    def _common_fps(self) -> float | None:
        """That of all files which were read. It warns if they have none."""
        if len(self._rates) <= 1 and None not in self._rates:
            return next(iter(self._rates), self._given_fps)
        examples = []
        for rate, name in self._rates.items():
            if rate:
                examples.append(f"{name} has {rate:g}")
            else:
                examples.append(f"{name} has uneven steps")
        warn(
            f"The videos have no common frame rate ({', '.join(examples)}), so no fps is recorded. The column "
            "timestamp has each frame's time."
        )
        return None

    def _chunks(self, user: str, found: VideoSurvey, name: str, before: Before) -> Iterator[Chunk]:
        table_fps = before.info.get("fps")
        path = found.source.path
        _report_damage(found, f"{user}: {path}")
        times = _times(found, self._given_fps)
        count = len(times)
        if self._given_fps is None and count > 1:
            rate = _even_rate(times, found.stated_fps, [table_fps, *self._rates])
            if rate is None and table_fps:
                raise DataError(
                    f"{user}: the frames of {path} come at no even rate, but the table has an fps of {table_fps:g}.",
                    remedy="Give --fps (fps=) to take them as even, or name a new table.",
                )
            before.require_fps(rate, path)
            self._rates.setdefault(rate, name)
        self._sizes[found.upright_size] = None
        values = {"timestamp": pa.array(times), "source_file": pa.repeat(name, count)}
        yield Chunk(values, {"video": Clip(found.source, np.arange(count))})


def _info_update(sizes: list[tuple[int, int]], stored: Info) -> dict[str, object]:
    known = map(tuple, stored.get("video_sizes", []))
    return {"video_sizes": list(dict.fromkeys([*known, *sizes]))}


def _report_damage(found: VideoSurvey, subject: str) -> None:
    if found.is_cut_short:
        raise DataError(f"{subject} is cut short: it ends inside its frames.", remedy="Copy it again, or leave it out.")
    if found.damaged:
        warn(
            f"{subject} has {found.damaged:,} damaged frames. `paimon-windows inspect --check` lists them, and "
            'EncodedImage(on_corrupt="mask") reads past them.'
        )


def _times(found: VideoSurvey, fps: float | None) -> np.ndarray:
    """From the first frame, in seconds."""
    numbers = np.arange(len(found.times))
    even = numbers / (fps or found.stated_fps or np.nan)
    is_known = ~np.isnan(found.times)
    if fps or not is_known.any():
        return even
    # A damaged frame has no time of its own. It is as far ahead of the stated rate as its neighbours are.
    ahead = np.interp(numbers, numbers[is_known], (found.times - even)[is_known])
    times = np.where(is_known, found.times, even + ahead)
    return times - times[0]


def _even_rate(times: np.ndarray, stated: float | None, known: list[float | None]) -> float | None:
    """The usual rate that fits the times exactly, or else one that puts each frame within half a step of its time.

    Containers round stamps to milliseconds, and phones let them wander. A `known` rate stands for one just like it.
    """
    if not times[-1] > 0:
        return None
    mean = (len(times) - 1) / times[-1]
    whole = round(mean)
    television = whole * 1000 / 1001
    millisecond = 0.001
    half_a_step = 0.5 / mean
    trials = [(rate, millisecond) for rate in (stated, whole, television)]
    trials += [(rate, half_a_step) for rate in (whole, television, mean)]
    for rate, tolerance in trials:
        if rate and np.abs(times - np.arange(len(times)) / rate).max() <= tolerance:
            return _as_known(rate, known)
    return None


def _as_known(rate: float, known: list[float | None]) -> float:
    for other in known:
        if other and math.isclose(other, rate, rel_tol=1e-4):
            return other
    return float(rate)
