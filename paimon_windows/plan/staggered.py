"""The stratified order in short pieces, which keeps the same number of frames open however long the episodes are.

Each lane has the windows that it has under `StratifiedOrder`. They are cut into pieces of about 30, which are shuffled
and dealt to the lane's tracks. A track has one piece open at a time, and reads it in a random order. The lane takes a
window from each of its tracks in turn, which is one round:

    round     0         30        60        90        120
    track 0   |--- e7 ---|--- e2 ---|-e9-|--- e4 ---|---- e1 -----|
    track 1       |--- e3 ---|--- e7 ---|--- e8 ---|----- e5 -----|
    track 2           |--- e6 ---|--- e1 ---|--- e2 ---|-- e3 ----|

Tracks start one after another, so pieces open, and are decoded, at an even rate. Near the end each track changes its
pace so that all finish together, or the last batches would come from a few pieces.

Checkpoints hold positions in this order. Any change to its results needs a new entry in `ORDERS`, beside this one.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .frames import PIECE_FRAMES, Ranges, bounds_of, containing
from .hashing import hashes, permute, uniform
from .order import Grid, Pieces, lane_edges
from .stratified import StratifiedOrder

OPEN_PIECES = 1280  # over all lanes, unless there are more lanes than that
_LONGEST_PIECE = 2 * PIECE_FRAMES  # which only weights and padding can exceed
_WINDOWS_AT_ONCE = 2**23  # that are cut into pieces, which bounds the memory
_PIECES, _PHASES, _ROUNDS, _WINDOWS, _TIMES, _CUTS = range(6)
_ROUNDING = 1e-4


@dataclass(frozen=True)
class _Tracks:
    """Track `k` reads the places of a tape from `start[k]`, one a round from `first_round[k]` on.

    From the round `knee[k]` on, it spreads what it has left evenly up to the time `end[k]`.
    """

    start: np.ndarray
    length: np.ndarray
    first_round: np.ndarray
    knee: np.ndarray
    end: np.ndarray

    def take(self, which: np.ndarray) -> _Tracks:
        return _Tracks(*(values[which] for values in vars(self).values()))

    @property
    def _steady(self) -> np.ndarray:
        return np.minimum(self.knee - self.first_round, self.length)

    @property
    def _last_pace(self) -> np.ndarray:
        return (self.end - self.knee) / np.maximum(self.length - self._steady, 1)

    def time_of(self, read: np.ndarray) -> np.ndarray:
        """When each track has read so many windows."""
        late = self.knee + (read - self._steady) * self._last_pace
        return np.where(read < self._steady, self.first_round + read, late)

    def read_by(self, time: np.ndarray) -> np.ndarray:
        """The inverse."""
        return np.where(time < self.knee, time - self.first_round, self._steady + (time - self.knee) / self._last_pace)


class _LaneTape:
    """Some lanes, laid end to end on a tape of their own. Its methods number the lanes from 0.

    In most rounds all tracks of a lane take part, and a depth's place follows by arithmetic. The windows before and
    after those rounds are the lane's edges, which are listed.
    """

    def __init__(self, lanes: np.ndarray, pieces: Ranges, sizes: np.ndarray, tracks: np.ndarray, keys: np.ndarray):
        self.lanes = lanes
        self._keys = keys
        lane_bounds = bounds_of(sizes)
        self._first = pieces.start
        self._bounds = bounds_of(pieces.stop - pieces.start)
        self._shorten_first_pieces(np.flatnonzero(tracks == 1), lane_bounds)
        piece_counts = np.diff(self._bounds.searchsorted(lane_bounds))
        self._widths = np.minimum(tracks, piece_counts)
        self._track_bounds = bounds_of(self._widths)
        ramps = -(-sizes // piece_counts)  # the rounds in which the tracks start
        lane, self._tracks, stops = self._deal(lane_bounds, ramps)
        self._full_rounds = Ranges(np.minimum(ramps, stops), stops)
        self._list_edges(lane)

    def _shorten_first_pieces(self, lanes: np.ndarray, lane_bounds: np.ndarray) -> None:
        """Lanes with a single track would all open their pieces in the same steps. A part moves to the lane's end."""
        piece, behind = (self._bounds.searchsorted(lane_bounds[edge]) for edge in (lanes, lanes + 1))
        counts = np.diff(self._bounds)
        moved = (uniform(self._keys[_CUTS], self.lanes[lanes]) * counts[piece]).astype(np.int64)
        counts[piece] -= moved
        first = np.insert(self._first, behind, self._first[piece] + counts[piece])
        counts = np.insert(counts, behind, moved)
        self._first = first[counts > 0]
        self._bounds = bounds_of(counts[counts > 0])

    def _deal(self, lane_bounds: np.ndarray, ramps: np.ndarray) -> tuple[np.ndarray, _Tracks, np.ndarray]:
        """Each track's lane, the tracks, and the round in which each lane's tracks begin to change their pace."""
        widths = self._widths
        firsts = self._track_bounds[:-1]
        lane = np.arange(len(widths)).repeat(widths)
        number = Ranges(0 * widths, widths).members()
        phases = uniform(hashes(self._keys[_PHASES], self.lanes[lane]), number)
        first_round = ((number + phases) * ramps[lane]).astype(np.int64) // widths[lane]
        # A track that starts later gets less of the tape, and each is cut where a piece starts.
        delays = bounds_of(first_round)
        spans = np.diff(lane_bounds) + np.diff(delays[self._track_bounds])
        cuts = lane_bounds[lane] + number * spans[lane] // widths[lane] - (delays[:-1] - delays[firsts][lane])
        cuts = np.maximum.accumulate(np.clip(cuts, lane_bounds[lane], lane_bounds[lane + 1] - 1))
        start = self._bounds[containing(self._bounds, cuts)]
        length = np.diff(start, append=lane_bounds[-1])
        stops = np.maximum(np.minimum.reduceat(first_round + length, firsts) - ramps, 0)
        ends = np.maximum(spans / widths, ramps)
        return lane, _Tracks(start, length, first_round, np.maximum(stops[lane], first_round), ends[lane]), stops

    def _list_edges(self, lane: np.ndarray) -> None:
        tracks = self._tracks
        (start, stop) = self._full_rounds
        before = np.clip(start[lane] - tracks.first_round, 0, tracks.length)
        edges = Ranges(np.append(0 * lane, before + (stop - start)[lane]), np.append(before, tracks.length))
        track = np.tile(np.arange(len(lane)), 2).repeat(edges.stop - edges.start)
        read = edges.members()
        number = track - self._track_bounds[lane[track]]
        jitter = uniform(hashes(hashes(self._keys[_TIMES], self.lanes)[lane[track]], read), number)
        times = tracks.take(track).time_of(read + jitter)
        by_time = np.lexsort((times, lane[track]))
        self._edge_places = (tracks.start[track] + read)[by_time]
        self._edge_times = times[by_time]
        self._edge_bounds = bounds_of(np.bincount(lane[track], minlength=len(self.lanes)))
        self._first_edges = np.add.reduceat(before, self._track_bounds[:-1])

    def _locate(self, lane: np.ndarray, depth: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Whether each depth lies in a full round; if so, the round and its turn in that; and if not, its edge."""
        width = self._widths[lane]
        (start, stop) = self._full_rounds.take(lane)
        inner = depth - self._first_edges[lane]
        total = (stop - start) * width
        is_full = (inner >= 0) & (inner < total)
        edge = np.where(is_full, 0, self._edge_bounds[lane] + depth - total * (inner >= 0))
        return is_full, start + inner // width, inner % width, edge

    def windows(self, lane: np.ndarray, depth: np.ndarray) -> np.ndarray:
        is_full, round_, turn, edge = self._locate(lane, depth)
        place = self._edge_places[edge]
        lane = lane[is_full]
        round_ = round_[is_full]
        keys = hashes(hashes(self._keys[_ROUNDS], self.lanes[lane]), round_)
        track = self._track_bounds[lane] + permute(turn[is_full], self._widths[lane], keys)
        place[is_full] = self._tracks.start[track] + round_ - self._tracks.first_round[track]
        piece = containing(self._bounds, place)
        first = self._first[piece]
        start = self._bounds[piece]
        stop = self._bounds[piece + 1]
        return first + permute(place - start, stop - start, hashes(self._keys[_WINDOWS], first))

    def open_windows(self, lane: np.ndarray, depth: np.ndarray) -> Ranges:
        """The pieces that are open at any time between each lane's first and last of those depths."""
        is_full, round_, _, edge = self._locate(lane, depth)
        times = np.where(is_full, round_ + 0.5, self._edge_times[edge])
        earliest = np.full(len(self.lanes), np.inf)
        latest = np.full(len(self.lanes), -np.inf)
        np.minimum.at(earliest, lane, times - _ROUNDING)
        np.maximum.at(latest, lane, times + _ROUNDING)
        lanes = np.unique(lane)
        tracks = self._tracks.take(Ranges(self._track_bounds[lanes], self._track_bounds[lanes + 1]).members())
        first_read = np.floor(tracks.read_by(earliest[lanes].repeat(self._widths[lanes])))
        last_read = np.floor(tracks.read_by(latest[lanes].repeat(self._widths[lanes])))
        low = tracks.start + np.clip(first_read, 0, tracks.length).astype(np.int64)
        high = tracks.start + np.clip(last_read + 1, 0, tracks.length).astype(np.int64)
        piece, _ = Ranges(low, high).take(high > low).cut(self._bounds)
        return Ranges(self._first[piece], self._first[piece] + self._bounds[piece + 1] - self._bounds[piece])


class StaggeredOrder(StratifiedOrder):
    """`cuts` says where pieces start within some ranges of windows. `share` is this dataset's part of a mixture."""

    def __init__(self, episodes: Pieces, grid: Grid, key: int, cuts: Callable[[Ranges], np.ndarray], share: float):
        super().__init__(episodes, grid, key, in_parts=False)
        self._cuts = cuts
        self._open_pieces = int(OPEN_PIECES * share)
        self._own_keys = hashes(key, np.arange(5, 11))
        self._layout: _LaneTape | None = None

    def windows(self, positions: np.ndarray) -> np.ndarray:
        lane, depth, _ = self._in_lanes(positions)
        layout = self._layout_with(lane)
        return layout.windows(layout.lanes.searchsorted(lane), depth)

    def open_windows(self, positions: np.ndarray) -> Ranges:
        if not len(positions):
            return Ranges(positions, positions)
        lane, depth, _ = self._in_lanes(positions)
        layout = self._layout_with(lane)
        return layout.open_windows(layout.lanes.searchsorted(lane), depth)

    def _layout_with(self, wanted: np.ndarray) -> _LaneTape:
        """Lays out those lanes, unless the latest layout has them all."""
        lanes = np.unique(wanted)
        layout = self._layout
        if layout is None or not np.isin(lanes, layout.lanes).all():
            # If there are fewer windows than lanes, the empty lanes are not stored.
            stored = containing(self._tape_bounds, lane_edges(lanes, self.size, self._grid))
            sizes = self._pieces.split_windows[stored]
            count = self._grid.lanes
            groups = np.array_split(stored, min(len(stored), 1 + sizes.sum() // _WINDOWS_AT_ONCE))
            tracks = np.maximum((lanes + 1) * self._open_pieces // count - lanes * self._open_pieces // count, 1)
            pieces = Ranges.joined([self._shuffled_pieces(group) for group in groups])
            layout = _LaneTape(lanes, pieces, sizes, tracks, self._own_keys)
            self._layout = layout
        return layout

    def _shuffled_pieces(self, lanes: np.ndarray) -> Ranges:
        """Of those lanes, one lane after another."""
        stored = self._pieces
        parts = Ranges(stored.split_bounds[lanes], stored.split_bounds[lanes + 1]).members()
        windows = Ranges(stored.first[parts], stored.first[parts] + stored.count[parts])
        _, (start, stop) = windows.cut(np.unique(np.concatenate([self._cuts(windows), *windows])))
        counts = -((start - stop) // _LONGEST_PIECE)
        number = Ranges(0 * counts, counts).members()
        size = (stop - start).repeat(counts)
        start = start.repeat(counts)
        counts = counts.repeat(counts)
        pieces = Ranges(start + number * size // counts, start + (number + 1) * size // counts)
        lane = containing(bounds_of(stored.split_windows[lanes]), bounds_of(pieces.stop - pieces.start)[:-1])
        return pieces.take(np.lexsort((hashes(self._own_keys[_PIECES], pieces.start), lane)))
