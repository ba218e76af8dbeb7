"""Remembers the bags in which a topic suits no feature, although its rows look sound. An export then refuses it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping

import numpy as np

from ...errors import DataError
from ...table.info import Info
from ..reshaping.episodes import Readings
from ..reshaping.freshness import Freshness
from ..reshaping.plan import TAKE_IT_OUT

FLAWS = "flaws"  # in a topic's entry of the table's info
Flaws = dict[str, list[int]]  # by a reason, as the end of a sentence, the ids of the bags


class TopicFlaws:
    def __init__(self) -> None:
        self.by_topic: dict[str, Flaws] = {}
        self._freshness: dict[tuple[str, str], Freshness] = defaultdict(lambda: Freshness("", ""))

    def note(self, bag_id: int, streams: Mapping[str, Readings], frame_times: np.ndarray) -> None:
        start, end = frame_times[[0, -1]].tolist()
        for topic, readings in streams.items():
            flaw = readings.flaw
            for part, times in readings.parts.items():
                if not self._freshness[topic, part].holds_throughout(times, start, end):
                    flaw = f"{part} drops out"
            if flaw:
                self.by_topic.setdefault(topic, {}).setdefault(flaw, []).append(bag_id)


def merged_flaws(earlier: Flaws, later: Flaws) -> Flaws:
    return {flaw: sorted({*earlier.get(flaw, ()), *later.get(flaw, ())}) for flaw in earlier | later}


def require_no_flaw(info: Info, columns: Collection[str], bag_id: int, episode: str) -> None:
    """`columns` are to become features of that episode."""
    for topic, entry in info["topics"].items():
        is_used = any(column in entry["columns"] or column in entry["lengths"] for column in columns)
        for flaw, bag_ids in entry.get(FLAWS, {}).items():
            if is_used and bag_id in bag_ids:
                raise DataError(f"{episode}: no feature can be made of {topic!r}, as {flaw}.", remedy=TAKE_IT_OUT)
