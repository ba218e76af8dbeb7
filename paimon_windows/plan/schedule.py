"""One rank's steps through the rest of an epoch."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from .frames import Ranges
from .order import Grid, Order

# Steps are worked out this many windows at a time, which makes the cost of each negligible.
CHUNK_WINDOWS = 8192


@dataclass(frozen=True)
class Position:
    """How many windows of an epoch all ranks together have had. `grid` is fixed by an epoch's first step."""

    epoch: int
    done: int = 0
    grid: Grid | None = None


@dataclass(frozen=True)
class Share:
    """A rank's place in a job."""

    rank: int
    world_size: int
    global_batch_size: int
    drop_last: bool

    def steps(self, windows: int) -> int:
        if self.drop_last:
            return windows // self.global_batch_size
        return -(-windows // self.global_batch_size)


@dataclass(frozen=True)
class Locality:
    """What the cache may expect of an order."""

    is_steady: bool = False  # a rank reads the same part of the table in every epoch
    in_pieces: bool = False  # it opens short pieces of episodes, and not whole ones


@dataclass(frozen=True)
class Turn:
    """One rank's windows of a step."""

    windows: np.ndarray
    has_filler: bool  # then the last window is a repeat

    @property
    def fillers(self) -> np.ndarray:
        mask = np.zeros(len(self.windows), bool)
        mask[-1] = self.has_filler
        return mask


class Schedule:
    """The steps from `start` to the end of its epoch. A step takes the next positions, and a rank its slice of them."""

    def __init__(self, order: Order, grid: Grid, start: Position, share: Share, locality: Locality | None = None):
        self.start = start
        self.share = share
        self.locality = locality or Locality()
        self.chunk_steps = max(1, CHUNK_WINDOWS * share.world_size // share.global_batch_size)
        self._order = order
        self._grid = grid
        self._chunks: dict[int, list[Turn]] = {}
        self._ahead = -1, np.arange(0)

    def __len__(self) -> int:
        return self.share.steps(self._order.size - self.start.done)

    def __getitem__(self, step: int) -> Turn:
        number, offset = divmod(step, self.chunk_steps)
        chunks = self._chunks
        if number not in chunks:
            # Replaced, not updated, because several threads ask at once.
            chunks = {n: chunk for n, chunk in chunks.items() if abs(n - number) == 1}
            chunks[number] = self._steps(number * self.chunk_steps, (number + 1) * self.chunk_steps)
            self._chunks = chunks
        return chunks[number][offset]

    def _steps(self, first: int, stop: int) -> list[Turn]:
        steps = self._numbers(first, stop)
        positions, real = self._positions(steps)
        windows = self._order.windows(positions.ravel()).reshape(positions.shape)
        sizes = -(-self._step_sizes(steps) // self.share.world_size)
        turns = []
        for line, size, own in zip(windows, sizes.tolist(), real.tolist(), strict=True):
            turns.append(Turn(line[:size], has_filler=size > own))
        return turns

    def _numbers(self, first: int, stop: int, every: int = 1) -> np.ndarray:
        return np.arange(first, min(stop, len(self)), every)

    def _step_sizes(self, steps: np.ndarray) -> np.ndarray:
        batch = self.share.global_batch_size
        return np.minimum(self._order.size - self.start.done - steps * batch, batch)

    def _positions(self, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """This rank's positions, a line for each step, and how many of each line are not repeats."""
        rank = self.share.rank
        world = self.share.world_size
        batch = self.share.global_batch_size
        sizes = self._step_sizes(steps)
        starts = self.start.done + steps * batch
        low = rank * sizes // world
        real = (rank + 1) * sizes // world - low
        slots = np.arange(-(-min(batch, self._order.size) // world))
        own = (starts + low)[:, None] + np.where(slots < real[:, None], slots, 0)
        # A rank with nothing of its own repeats its slot of the step before, which it has at hand.
        earlier = (starts - batch + rank * batch // world) % self._order.size
        return np.where(real[:, None] > 0, own, earlier[:, None]), real

    def windows(self, first: int, stop: int, every: int = 1) -> np.ndarray:
        """This rank's windows in those steps, without fillers."""
        positions, real = self._positions(self._numbers(first, stop, every))
        positions = positions[np.arange(positions.shape[1]) < real[:, None]]
        if not len(positions):
            return positions
        return self._order.windows(positions)

    def open_windows(self, first: int, stop: int) -> Ranges:
        """The windows of the pools that this rank reads from in those steps."""
        return self._order.open_windows(self._positions(self._numbers(first, stop))[0].ravel()).merged()

    @property
    def full_steps(self) -> int:
        return (self._order.size - self.start.done) // self.share.global_batch_size

    @property
    def slots(self) -> range:
        """This rank's in a full step."""
        rank = self.share.rank
        world = self.share.world_size
        batch = self.share.global_batch_size
        return range(rank * batch // world, (rank + 1) * batch // world)

    def epoch_windows(self) -> tuple[Ranges, np.ndarray] | None:
        """This rank's in all full steps of a whole epoch, as `Order.slot_windows` gives them."""
        if self._grid.width != self.share.global_batch_size:
            return None
        return self._order.slot_windows(self.slots.start, self.slots.stop)

    def of_rank(self, rank: int) -> Schedule:
        return Schedule(self._order, self._grid, self.start, replace(self.share, rank=rank), self.locality)

    def upcoming(self, step: int) -> np.ndarray:
        """This rank's windows from that step on, for one to two chunks."""
        number, offset = divmod(step, self.chunk_steps)
        if self._ahead[0] != number:
            steps = [self[n] for n in range(step - offset, min(step - offset + 2 * self.chunk_steps, len(self)))]
            self._ahead = number, np.concatenate([each.windows for each in steps])
        return self._ahead[1][offset * -(-self.share.global_batch_size // self.share.world_size) :]

    def position_after(self, steps: int) -> Position:
        if steps >= len(self):
            return Position(self.start.epoch + 1)
        done = self.start.done + steps * self.share.global_batch_size
        if not done:
            return Position(self.start.epoch)
        return Position(self.start.epoch, done, self._grid)
