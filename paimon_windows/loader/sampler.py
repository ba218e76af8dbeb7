"""`WindowSampler`: the loader's order, for a stock `DataLoader`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from .. import arguments
from ..dataset.base import BaseDataset
from ..dataset.stock_loader.sampled import Origin, RecentSteps, SampledIndex, tokens_of
from ..errors import ArgumentError
from ..plan.order import epoch_key
from ..plan.schedule import Position, Schedule
from ..transforms.randomness import Draws
from . import trainer_checks
from .cursor import Cursor
from .ranks import Ranks


class WindowSampler(torch.utils.data.Sampler[list[int]]):
    """A `batch_sampler` for one rank. It has `WindowLoader`'s ordering arguments, order and state.

    Its indices tell the dataset which snapshot to read, so a loaded state reaches persistent workers too. Samples
    that are read through them gain `is_filler`.
    """

    def __init__(
        self,
        dataset: BaseDataset,
        batch_size: int | None = None,
        *,
        global_batch_size: int | None = None,
        shuffle: bool | str = False,
        seed: int = 0,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        process_group: Any = None,
    ):
        ranks = Ranks(rank, world_size, process_group)
        self._cursor = Cursor(dataset, batch_size, global_batch_size, shuffle, seed, drop_last, ranks)
        self._dataset = dataset
        self._pass: Schedule | None = None
        self._steps_given = 0  # in that pass, or in the last one
        self._is_resumed = False
        self._recent: RecentSteps | None = None
        self._miscount: str | None = None

    def __len__(self) -> int:
        return self._cursor.steps

    @property
    def epoch(self) -> int:
        """The epoch of the next pass, or of the one under way."""
        return self._cursor.position.epoch

    @property
    def sampler(self) -> WindowSampler:
        """The sampler itself, for Lightning and Accelerate, which call `batch_sampler.sampler.set_epoch`."""
        return self

    def __iter__(self) -> Iterator[list[int]]:
        """Nothing moves before the first `next()`."""
        # Not only then, because under Accelerate's dispatch_batches rank 0 alone goes that far.
        trainer_checks.require_one_division(self._cursor.share.world_size)
        return self._batches()

    def _begin(self) -> Schedule:
        cursor = self._cursor
        trainer_checks.require_one_skip(cursor.start.done)
        self._miscount = trainer_checks.miscount_under_accelerate()
        schedule = self._pass = cursor.begin()
        self._steps_given = 0
        cursor.move_to(schedule.start)
        return schedule

    def _batches(self) -> Iterator[list[int]]:
        cursor, schedule = self._cursor, self._begin()
        reader, opened, key = cursor.reader, self._dataset._reader, epoch_key(cursor.seed, self.epoch)
        recent = self._recent = RecentSteps(opened)
        count = len(reader)
        is_ahead = True
        for number in range(len(schedule)):
            is_last = number == len(schedule) - 1
            is_ahead = (is_ahead or number == 1) and trainer_checks.is_reading_ahead(number)
            cursor.before_batch(number, is_last, is_ahead)
            step = schedule[number]
            draws = Draws(key, step.windows, schedule.share.rank)
            recent.add(reader, draws)
            self._steps_given = number + 1
            origin = Origin(
                tokens_of(opened), opened.versions, reader.versions, self._is_resumed, draws, step.has_filler
            )
            indices = [SampledIndex(window % count) for window in step.windows.tolist()]
            for slot, index in enumerate(indices):
                index.origin, index.slot = origin, slot
            if is_last and self._pass is schedule:
                cursor.move_to(Position(schedule.start.epoch + 1))
            yield list(indices)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch of the next pass. The current epoch keeps a loaded position."""
        if trainer_checks.is_accelerates_own_epoch():
            return
        self._cursor.set_epoch(epoch)
        if self._pass is not None and self._pass.start.epoch != epoch:
            self._pass = None

    def refresh(self) -> bool:
        """As `WindowLoader.refresh`. The `DataLoader` and its persistent workers follow."""
        cursor = self._cursor
        is_under_way = self._pass is not None and self._pass.start.epoch == self.epoch
        changed = cursor.refresh(self._steps_given if is_under_way else int(cursor.start.done > 0))
        self._pass = None
        self._dataset._remember(cursor.reader)
        return changed

    def state_dict(self, steps: int | None = None) -> dict[str, Any]:
        """The state after `steps` batches of this pass. The caller counts them, since a `DataLoader` reads ahead."""
        if steps is None:
            raise ArgumentError(
                "A WindowSampler's state_dict needs steps, the batches consumed in this pass, since a DataLoader reads "
                "ahead. So no trainer can save it for you: save state_dict(steps) yourself, or use a WindowLoader."
            )
        if self._miscount and self._pass is not None:
            raise ArgumentError(
                f"{self._miscount}, so the steps that the loop has counted do not say where the sampler is.",
                remedy="Leave the DataLoader out of prepare and skip_first_batches, and resume with load_state_dict.",
            )
        cursor = self._cursor
        schedule = cursor.schedule(cursor.start, cursor.share) if self._pass is None else self._pass
        steps = arguments.integer(name := "steps, the batches consumed in this pass,", steps, 0)
        if self._pass is None and self._steps_given:  # which refresh(), set_epoch() or a loaded state has ended
            if steps not in (0, self._steps_given):
                raise ArgumentError(
                    f"steps is {steps:,}, but the sampler has moved since its last pass, and has given no batch from "
                    f"its place in epoch {self.epoch}.",
                    remedy="Pass 0, and count anew in each pass.",
                )
            steps = 0
        arguments.integer(name, steps, 0, len(schedule) if self._pass is None else self._steps_given)
        return cursor.state_dict(schedule.position_after(steps))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass continue from `state`, on the snapshot that it was saved on."""
        self._cursor.load_state_dict(state)
        self._is_resumed = True
        self._pass = None
        self._dataset._remember(self._cursor.reader)
