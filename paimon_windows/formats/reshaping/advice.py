"""The note of an import's summary that gives the flags for a table that a policy can train on."""

from __future__ import annotations

import difflib
import re
from collections import Counter, defaultdict
from contextlib import suppress

import numpy as np

from ... import arguments
from ...writing.commits import companions
from ...writing.commits.fields import is_optional
from ...writing.commits.open_table import OpenTable
from ..faults import BadInput, decoded_picture
from ..lerobot.names import ACTION, STATE, USUAL_NAMES
from .clock import usual_rate
from .episodes import InputEpisode, InputTiming
from .freshness import Freshness, is_at_the_very_end
from .options import Reshaping
from .suggestions import suggested_flags

_LEAST_SIDE = 16  # that encoders take
_MISSPELLED = 0.8  # how alike two names are at least, by difflib


class Advice:
    def __init__(self, asked: Reshaping, timing: InputTiming):
        self._asked = asked
        self._timing = timing
        self._episodes = 0
        self._rate: float | None = None
        self._encodable: list[str] = []
        self._freshness: dict[str, Freshness] = defaultdict(lambda: Freshness("", ""))
        self._faults: Counter[str] = Counter()  # by stream, the episodes in which it could be no feature

    def look_at(self, episode: InputEpisode) -> None:
        """One that has come in. The first shows the rate of the frames, and which streams suit video."""
        if self._asked.features or episode.times is None:
            return
        if not self._episodes:
            self._rate = usual_rate(episode.times)
            self._encodable = _encodable_cameras(episode, self._timing)
        self._episodes += 1
        self._faults.update(name for name in self._timing.streams if not self._is_usable(name, episode, episode.times))

    def _is_usable(self, name: str, episode: InputEpisode, frame_times: np.ndarray) -> bool:
        """On any clock: it begins before the frames end, and is never stale from then up to their very end."""
        readings = episode.streams.get(name)
        if readings is None or readings.flaw:
            return False
        if readings.times[0] > frame_times[-2:][0]:
            return False
        start, end = frame_times[[0, -1]].tolist()
        subjects = {name: readings.times} | {f"{part} of {name}": times for part, times in readings.parts.items()}
        for subject, times in subjects.items():
            needed_until = end
            if is_at_the_very_end(int(times[-1]), start, end):
                needed_until = min(end, int(times[-1]))
            if not self._freshness[subject].holds_throughout(times, start, needed_until):
                return False
        return True

    def _policy_note(self, table: OpenTable) -> str | None:
        types = {field.name: field.type for field in table.schema if not is_optional(field)}
        info = dict(companions.read_info(table))
        at_best = suggested_flags(types, info, self._rate, self._encodable)
        if not at_best:
            return None
        faulty = [name for name in self._faults if name == self._timing.clock or self._is_named(name, at_best)]
        unusable = [name for name in faulty if 2 * self._faults[name] > self._episodes]
        if unusable:
            info["topics"] = {name: topic for name, topic in info["topics"].items() if name not in unusable}

        note = "A policy needs observation.state and action."
        if unusable:
            note += f" No feature can be made of {arguments.listing(unusable)}, which begin too late or drop out."
        flags = suggested_flags(types, info, self._rate, self._encodable)
        if not flags or self._timing.clock in unusable:
            return note
        if len(faulty) > len(unusable):
            flags += " --on-error skip"
        return f"{note} These columns fit by their names, so check them and import into a new table with: {flags}"

    def _is_named(self, stream: str, flags: str) -> bool:
        words = set(re.split("[ =,']", flags))
        return any(field.name in words for field in self._timing.streams[stream].fields)

    def notes(self, table: OpenTable) -> list[str]:
        notes = self._notes_on_misspellings(table)
        info = companions.read_info(table)
        if not info.get("fps") and "topics" not in info:
            notes.append("The table has no fps. --fps (fps=) states the rate at which it was recorded.")
        if not self._asked.features and (note := self._policy_note(table)):
            notes.append(note)
        return notes

    def _notes_on_misspellings(self, table: OpenTable) -> list[str]:
        present = {USUAL_NAMES.get(column, column) for column in table.schema.names}
        notes = []
        for wanted in (STATE, ACTION):
            others = [name for name in self._asked.features if not name.startswith(f"{wanted}.")]
            near = difflib.get_close_matches(wanted, others, n=1, cutoff=_MISSPELLED)
            if near and wanted not in present:
                notes.append(f"A policy needs {wanted!r}, and the table has {near[0]!r}. Is that misspelled?")
        return notes


def _suits_video(dtype: str, shape: tuple[int, ...]) -> bool:
    """With the default encoder."""
    *sides, channels = shape
    return dtype == "uint8" and channels == 3 and all(side % 2 == 0 and side >= _LEAST_SIDE for side in sides)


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
                if _suits_video(picture.dtype.name, picture.shape):
                    columns.append(field.name)
    return columns
