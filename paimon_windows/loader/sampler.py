"""`WindowSampler`: the loader's order, for a stock `DataLoader`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import torch
import torch.distributed as dist

from .. import arguments
from ..dataset.base import BaseDataset
from ..dataset.reader.reader import Reader
from ..dataset.stock_loader.draws import MOST_STEPS_AHEAD, RecentSteps
from ..dataset.stock_loader.indices import Origin, PassScope, SampledIndices, tokens_of
from ..errors import ArgumentError
from ..plan.order import epoch_key
from ..plan.schedule import Position, Schedule
from ..transforms.randomness import Draws
from . import trainer_checks
from .cursor import Cursor
from .epoch_requests import EpochRequests
from .loop_checks import LOOK_BATCHES
from .ordering import Ordering
from .ranks import Ranks

_STEPS = "steps, the batches consumed in this pass,"  # the argument's name in messages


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
        process_group: dist.ProcessGroup | None = None,
    ):
        ordering = Ordering.of(batch_size, global_batch_size, shuffle, seed, drop_last)
        self._cursor = Cursor(dataset, ordering, Ranks(rank, world_size, process_group))
        self._dataset = dataset
        self._epoch_requests = EpochRequests(self._cursor)
        self._pass: Schedule | None = None
        self._steps_given = 0  # in that pass, or in the last one
        self._steps_saved = 0  # the most of those that a call of `state_dict` has counted as consumed
        self._is_resumed = False
        self._recent: RecentSteps | None = None  # kept alive here, for `to_device` to find
        self._miscount: str | None = None

    def __len__(self) -> int:
        return self._cursor.steps

    @property
    def epoch(self) -> int:
        """The epoch of the next pass, or of the one under way."""
        self._epoch_requests.before_read(self._set_epoch)
        return self._cursor.position.epoch

    @property
    def sampler(self) -> WindowSampler:
        """The sampler itself, for Lightning and Accelerate, which call `batch_sampler.sampler.set_epoch`."""
        return self

    def __iter__(self) -> Iterator[list[int]]:
        """Nothing moves before the first `next()`."""
        self._epoch_requests.before_pass(self, self._set_epoch)
        # That first `next()` checks this too. But under Accelerate's dispatch_batches, only rank 0 goes that far.
        trainer_checks.require_one_division(self._cursor.share.world_size)
        return self._batches()

    def _batches(self) -> Iterator[list[int]]:
        with PassScope() as pass_token:
            yield from self._steps(pass_token)

    def _steps(self, pass_token: str) -> Iterator[list[int]]:
        cursor = self._cursor
        schedule = self._begin()
        reader = cursor.reader
        recent = self._recent = RecentSteps(self._dataset._reader)
        is_read_ahead = True
        for step in range(len(schedule)):
            is_last = step == len(schedule) - 1
            if is_read_ahead or step == 1:  # once the program has had a batch, the rest is not looked into
                is_read_ahead = trainer_checks.is_reading_ahead(step)
            cursor.before_batch(step, is_last, is_read_ahead)
            self._steps_given = step + 1
            if is_last and self._pass is schedule:
                cursor.move_to(Position(schedule.start.epoch + 1))
            if is_last:
                self._epoch_requests.note_last_step(self)
            yield self._indices(reader, schedule, step, recent, pass_token)  # a variable would keep the step at hand

    def _begin(self) -> Schedule:
        cursor = self._cursor
        trainer_checks.require_one_skip(cursor.start.done)
        self._miscount = trainer_checks.miscount_under_accelerate()
        schedule = self._pass = cursor.begin(self._batches_beyond_a_look())
        self._steps_given = self._steps_saved = 0
        cursor.move_to(schedule.start)
        return schedule

    def _batches_beyond_a_look(self) -> int:
        """Those that the program has had of the last pass, or 0 unless they are known to be more than a look.

        A `DataLoader` reads ahead, so the steps that were given do not tell.
        """
        least = max(self._steps_saved, self._steps_given - MOST_STEPS_AHEAD)
        if least > LOOK_BATCHES:
            return least
        cursor = self._cursor
        if cursor.has_left_loaded_place and cursor.checks.batches_in_pass > LOOK_BATCHES:
            trainer_checks.refuse_uncounted_loop(cursor.position.epoch)
        return 0

    def _indices(
        self, reader: Reader, schedule: Schedule, step: int, recent: RecentSteps, pass_token: str
    ) -> list[Any]:
        turn = schedule[step]
        key = epoch_key(self._cursor.ordering.seed, schedule.start.epoch)
        draws = Draws(key, turn.windows, schedule.share.rank)
        recent.add(reader, draws)
        opened = self._dataset._reader
        origin = Origin(
            pass_token=pass_token,
            members=tokens_of(opened),
            opened=opened.versions,
            versions=reader.versions,
            is_resumed=self._is_resumed,
            draws=draws,
            has_filler=turn.has_filler,
            dataset_length=len(reader),
        )
        return SampledIndices(origin)

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch of the next pass. The current epoch keeps a loaded position."""
        self._epoch_requests.add(arguments.integer("epoch", epoch, 0), self, self._set_epoch)

    def _set_epoch(self, epoch: int) -> None:
        self._cursor.set_epoch(epoch)
        if self._pass is not None and self._pass.start.epoch != epoch:
            self._pass = None

    def refresh(self) -> bool:
        """As `WindowLoader.refresh`. The `DataLoader` and its persistent workers follow."""
        cursor = self._cursor
        epoch = self.epoch
        if self._pass is not None and self._pass.start.epoch == epoch:
            steps_given = self._steps_given
        else:
            steps_given = int(cursor.start.done > 0)
        changed = cursor.refresh(steps_given)
        self._pass = None
        self._dataset._remember(cursor.reader)
        return changed

    def state_dict(self, steps: int | None = None) -> dict[str, Any]:
        """The state after `steps` batches of this pass. The caller counts them, since a `DataLoader` reads ahead."""
        if steps is None:
            raise ArgumentError(
                "A WindowSampler's state_dict needs steps, the batches consumed in this pass, since a DataLoader reads "
                "ahead. So no trainer can save it for you.",
                remedy="Save state_dict(steps) yourself, or use a WindowLoader.",
            )
        self._epoch_requests.before_read(self._set_epoch)
        steps = arguments.integer(_STEPS, steps, 0)
        if self._pass is None:
            return self._cursor.state_dict(self._position_between_passes(steps))
        if self._miscount:
            raise ArgumentError(
                f"{self._miscount}, so the steps that the loop has counted do not say where the sampler is.",
                remedy="Leave the DataLoader out of prepare and skip_first_batches, and resume with load_state_dict.",
            )
        arguments.integer(_STEPS, steps, 0, self._steps_given)
        self._steps_saved = max(self._steps_saved, steps)
        return self._cursor.state_dict(self._pass.position_after(steps))

    def _position_between_passes(self, steps: int) -> Position:
        """Before the first pass, or after `refresh`, `set_epoch` or a loaded state has ended one."""
        cursor = self._cursor
        if self._steps_given:
            if steps not in (0, self._steps_given):
                raise ArgumentError(
                    f"steps is {steps:,}, but the sampler has moved since its last pass, and has given no batch from "
                    f"its place in epoch {self.epoch}.",
                    remedy="Pass 0, and count anew in each pass.",
                )
            steps = 0  # they are those of the pass that ended
        schedule = cursor.schedule(cursor.start, cursor.share)
        arguments.integer(_STEPS, steps, 0, len(schedule))
        return schedule.position_after(steps)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass continue from `state`, on the snapshot that it was saved on."""
        self._cursor.load_state_dict(state)
        self._epoch_requests.forget()
        self._is_resumed = True
        self._pass = None
        self._dataset._remember(self._cursor.reader)
