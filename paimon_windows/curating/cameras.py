"""Searches the cameras of many episodes for frozen pictures, on all cores and in bounded memory."""

from __future__ import annotations

import heapq
import warnings
from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from .. import arguments, runtime
from ..errors import DamagedFileError, PaimonWindowsWarning
from ..media.options import BadValue
from ..table.blobs.reader import BlobReader
from ..table.column_descriptions import CAMERAS, parse_description
from ..table.scan.ordering import EpisodeKey
from ..table.snapshot import Snapshot
from .footage import CameraFootage, Stored
from .frozen import FreezeSearch, Suspicion
from .matrices import WholeEpisode

_WAITING_BYTES = 64 << 20  # of the episodes that are searched together
_PLACE_BYTES = 250  # of a tuple that says where a frame lies
_EPISODES_TO_A_THREAD = 8  # in a row, as they may share a video that takes time to open
_SUSPICIONS_SHARE = 0.05  # of all frames, which may be decoded for them
_MOST_SUSPICIONS = 2000
_STRONG_RATIO = 0.35  # for a suspicion up to this one, a small table may have some more frames decoded
_SPARE_FRAMES = 1000


class _CameraTake(NamedTuple):
    """One camera in one episode."""

    place: int  # of the episode in the listing
    key: EpisodeKey
    column: str
    stored: Stored
    is_moving: np.ndarray
    fps: float


class _CameraVerdict(NamedTuple):
    take: _CameraTake
    is_frozen: bool = False
    suspicion: Suspicion | None = None
    fault: str | None = None  # why it cannot be decoded


class CameraSearch:
    """`columns` are binary ones. Those that turn out to hold no pictures are passed over."""

    def __init__(self, snapshot: Snapshot, columns: Sequence[str]):
        self._snapshot = snapshot
        self._columns = columns
        self._files = BlobReader(snapshot)
        self._waiting: dict[str, list[_CameraTake]] = defaultdict(list)
        self._waiting_bytes = 0
        self._frames = 0
        self._frozen: set[tuple[int, str]] = set()
        self._faults: dict[str, dict[EpisodeKey, str]] = defaultdict(dict)  # by column and episode
        self._suspicions: list[tuple[float, int, _CameraTake, Suspicion]] = []  # a heap, the least likely first
        self._serial = count()

    def add(self, place: int, episode: WholeEpisode, is_moving: np.ndarray, fps: float) -> None:
        for column in self._columns:
            stored = episode.rows[column]
            self._waiting[column].append(_CameraTake(place, episode.key, column, stored, is_moving, fps))
            self._waiting_bytes += stored.nbytes if isinstance(stored, pa.Array) else len(stored) * _PLACE_BYTES
            self._frames += len(stored)
        if self._waiting_bytes > _WAITING_BYTES:
            self._search_waiting()

    def frozen(self, episodes: int) -> list[list[str]]:
        """The frozen cameras of each of that many episodes, once they are all added."""
        self._search_waiting()
        self._follow_suspicions()
        self._warn_of_faults()
        return [[column for column in self._columns if (place, column) in self._frozen] for place in range(episodes)]

    def _search_waiting(self) -> None:
        shares = []
        for takes in self._waiting.values():
            starts = range(0, len(takes), _EPISODES_TO_A_THREAD)
            shares += [takes[start : start + _EPISODES_TO_A_THREAD] for start in starts]
        self._waiting.clear()
        self._waiting_bytes = 0
        for verdicts in runtime.each(self._search, shares, self._snapshot.useful_threads, "Looking", 0, timed=False):
            for verdict in verdicts:
                self._note(verdict)

    def _search(self, takes: Sequence[_CameraTake]) -> list[_CameraVerdict]:
        camera = CameraFootage(self._files, takes[0].column)
        return [_verdict(camera, take) for take in takes]

    def _note(self, verdict: _CameraVerdict) -> None:
        take = verdict.take
        if verdict.is_frozen:
            self._frozen.add((take.place, take.column))
        elif verdict.fault is not None:
            self._faults[take.column][take.key] = verdict.fault
        elif verdict.suspicion is not None:
            rows = slice(verdict.suspicion.rows.start, verdict.suspicion.rows.stop)
            excerpt = take._replace(stored=take.stored[rows], is_moving=take.is_moving[rows].copy())
            heapq.heappush(self._suspicions, (-verdict.suspicion.ratio, next(self._serial), excerpt, verdict.suspicion))
            if len(self._suspicions) > _MOST_SUSPICIONS:
                heapq.heappop(self._suspicions)

    def _follow_suspicions(self) -> None:
        allowance = _SUSPICIONS_SHARE * self._frames
        affordable = []
        for _, _, take, suspicion in sorted(self._suspicions, reverse=True):
            spare = _SPARE_FRAMES if suspicion.ratio <= _STRONG_RATIO else 0
            if suspicion.cost <= allowance + spare:
                allowance -= suspicion.cost
                affordable.append((take, suspicion))
        self._suspicions.clear()
        threads = self._snapshot.useful_threads
        for verdict in runtime.each(self._follow, affordable, threads, "Looking", 0, timed=False):
            self._note(verdict)

    def _follow(self, suspected: tuple[_CameraTake, Suspicion]) -> _CameraVerdict:
        take, suspicion = suspected
        return _verdict(CameraFootage(self._files, take.column), take, suspicion)

    def _warn_of_faults(self) -> None:
        for column, faults in self._faults.items():
            if _is_declared_camera(self._snapshot, column):
                episode, fault = next(iter(faults.items()))
                message = (
                    f"The camera {column!r} was not checked in episode {arguments.listing(faults, 10)}, as it cannot "
                    f"be decoded. In episode {episode!r}: {fault.rstrip('.')}. `paimon-windows inspect --check` lists "
                    "all bad frames."
                )
                warnings.warn(message, PaimonWindowsWarning, stacklevel=2)


def _verdict(camera: CameraFootage, take: _CameraTake, suspected: Suspicion | None = None) -> _CameraVerdict:
    """With `suspected`, the take has only those rows. A fault is what a review is for, so it does not end it."""
    suspicions: list[Suspicion] = []
    try:
        for footage in camera.of(take.stored):
            search = FreezeSearch(footage, take.is_moving, take.fps)
            if suspected is None:
                is_frozen = search.finds_one()
            else:
                is_frozen = search.stands_still_around(suspected.start)
            if is_frozen:
                return _CameraVerdict(take, is_frozen=True)
            suspicions += filter(None, [search.suspicion])
    except (BadValue, DamagedFileError) as fault:
        return _CameraVerdict(take, fault=fault.cause)
    return _CameraVerdict(take, suspicion=min(suspicions, key=lambda each: each.ratio, default=None))


def _is_declared_camera(snapshot: Snapshot, column: str) -> bool:
    """Any other binary column may hold sound, or raw arrays."""
    described = parse_description(snapshot.fields[column].description or "")
    return column in snapshot.videos or (described is not None and described.dtype in CAMERAS)
