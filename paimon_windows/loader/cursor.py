"""The position in the stream of windows, and how it moves. A loader and a sampler each have one."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from .. import arguments
from ..dataset.base import BaseDataset
from ..dataset.reader.reader import Reader
from ..errors import ArgumentError, PaimonWindowsWarning
from ..plan.schedule import Position, Schedule, Share
from . import trainer_checks
from .agreement import agreed_reader, refreshed_reader
from .checkpoint import State
from .identity import labelled
from .loop_checks import LOOK_BATCHES, LoopChecks
from .ordering import MAX_GLOBAL_BATCH_SIZE, Ordering, order_of
from .ranks import Ranks
from .restoring import require_runs_statistics, restored_reader


class Cursor:
    """`position` is what has been handed out. A pass starts there if `resumes`, and else at the start of its epoch."""

    def __init__(self, dataset: BaseDataset, ordering: Ordering, ranks: Ranks):
        if not isinstance(dataset, BaseDataset):
            raise ArgumentError(
                f"dataset must be a WindowDataset or a Mixture, not a {type(dataset).__name__}.",
                remedy="For part of a dataset, use Source(episodes=...) or split_episodes.",
            )
        self.reader: Reader = dataset._reader
        self.ordering = ordering
        self.ranks = ranks
        self.checks = LoopChecks(ranks)
        self.position = Position(0)
        self.resumes = False
        self._loaded: Position | None = None  # a state's place within an epoch, until a pass has gone on from there
        self._before_load: Reader | None = None  # what a loaded state has moved away from, until the next pass
        self._is_settled = False  # whether a checkpoint or a first batch has fixed the snapshots
        self.checks.require_own_share_in_worker()
        self.synchronize()
        self._require_steps()

    # Where it is

    @property
    def shuffle(self) -> bool | str:
        return self.ordering.shuffle

    @property
    def share(self) -> Share:
        return self.ordering.share(*self.ranks.place())

    @property
    def steps(self) -> int:
        """Of a whole epoch."""
        return self.share.steps(self.reader.epoch_length)

    @property
    def start(self) -> Position:
        """Of the next pass."""
        if self.resumes:
            return self.position
        return Position(self.position.epoch)

    def steps_done(self, position: Position) -> int:
        """The steps of a whole epoch, less those that are left from `position`."""
        return self.steps - self.share.steps(self.reader.epoch_length - position.done)

    def position_after(self, epoch: int, steps: int) -> Position:
        return self.schedule(Position(epoch), self.share).position_after(steps)

    def schedule(self, start: Position, share: Share) -> Schedule:
        ordering = self.ordering
        grid = start.grid or ordering.grid(share)
        order = order_of(self.reader, ordering.kind, grid, ordering.key(start.epoch))
        return Schedule(order, grid, start, share, ordering.locality)

    def _require_steps(self) -> None:
        self.reader.require_windows()
        arguments.integer("batch_size times the ranks", self.share.global_batch_size, 1, MAX_GLOBAL_BATCH_SIZE)
        if not self.steps:
            raise ArgumentError(
                f"drop_last=True leaves no batch: there are {self.reader.epoch_length:,} windows, and the global "
                f"batch size is {self.share.global_batch_size:,}.",
                remedy="Use a smaller batch, or drop_last=False.",
            )

    # Passes

    def begin(self, batches_had: int) -> Schedule:
        """The steps of a new pass, once all ranks agree on it. The program has had `batches_had` of the last one."""
        self.checks.require_own_share_in_worker()  # first, as a worker must not use the trainer's process group
        self.ranks.all_or_none("start its loop", partial(self._prepare_start, batches_had))
        self.synchronize()
        self._require_steps()
        self._is_settled = True
        share = self.share
        if share.global_batch_size % share.world_size:
            warnings.warn(
                f"global_batch_size={share.global_batch_size} does not divide among {share.world_size} ranks, so in "
                'every step some ranks repeat a window. Leave those out of the loss by batch["is_filler"].',
                PaimonWindowsWarning,
                stacklevel=3,
            )
        return self.schedule(self.start, share)

    def _prepare_start(self, batches_had: int) -> None:
        trainer_checks.require_one_division(self.share.world_size)
        if self._before_load is not None:  # the dataset is still there, and may have been measured since the load
            require_runs_statistics(self._before_load, self.reader)
            self._before_load = None
        self._return_after_a_look(batches_had)
        start = self.start
        if start.done < self.reader.epoch_length:
            done = self.steps_done(start)
            trainer_checks.require_lightnings_place(start.epoch, done, self.steps, self.resumes, self.reader)
        self.checks.before_pass(start.epoch, is_shuffled=bool(self.shuffle))

    @property
    def has_left_loaded_place(self) -> bool:
        """Whether the last pass began at a loaded place, and was broken off in that epoch."""
        return self._loaded is not None and not self.resumes and self._loaded.epoch == self.position.epoch

    def _return_after_a_look(self, batches_had: int) -> None:
        """A look at the first batches after a load does not cost the run its place.

        Looks at the first batch alone may recur. Longer ones that recur are a program's short loops.
        """
        if self._loaded is None or self.resumes:
            return
        was_look = self.has_left_loaded_place and batches_had <= LOOK_BATCHES
        if was_look:
            self.resume_at(self._loaded)
        if not was_look or batches_had > 1:
            self._loaded = None

    def before_batch(self, step: int, is_last: bool, is_read_ahead: bool = False) -> None:
        """Before a step of the pass is handed out."""
        self.reader.renew_holds()
        self.checks.before_batch(self.reader, step, is_last, is_read_ahead)

    # Moving

    def move_to(self, position: Position) -> None:
        self.position = position
        self.resumes = False

    def resume_at(self, position: Position) -> None:
        self.position = position
        self.resumes = True
        self._loaded = position if position.done else None

    def set_epoch(self, epoch: int) -> bool:
        """Says whether the position changed."""
        epoch = arguments.integer("epoch", epoch, 0)
        self.checks.note_wanted_restart()
        if epoch == self.position.epoch:
            return False
        if self.resumes:
            trainer_checks.require_no_new_fit(self.position.epoch)
        self.checks.note_other_epoch()
        self._loaded = None
        self.move_to(Position(epoch))
        return True

    # Snapshots

    def synchronize(self) -> None:
        if self.ranks.has_peers:
            self.reader = agreed_reader(self.ranks, self.reader, self._description, may_move=not self._is_settled)

    def _description(self, reader: Reader) -> dict[str, Any]:
        """All that the ranks must have alike, apart from the versions."""
        return labelled(self.ordering.identity(reader)) | {
            "epoch": self.start.epoch,
            "windows done": self.start.done,
            "global batch size": self.share.global_batch_size,
            "drop_last": self.ordering.drop_last,
            "the order's version": self.ordering.version,
        }

    def refresh(self, steps_given: int) -> bool:
        """`steps_given` are those of this epoch. Says whether the data changed."""
        self.ranks.all_or_none("refresh", partial(_require_start_of_epoch, self.position.epoch, steps_given))
        self.synchronize()
        old = self.reader
        self.reader = refreshed_reader(self.ranks, old)
        self._is_settled = True
        self.checks.note_refresh()
        return [each.content() for each in self.reader.given] != [each.content() for each in old.given]

    # The saved state

    def state_dict(self, position: Position) -> dict[str, Any]:
        self.reader.hold()
        identity = self.ordering.identity(self.reader)
        return State(position, self.ordering.version, self.reader.versions, identity).to_dict()

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        state = State.from_dict(saved)
        reader = restored_reader(state, self.reader, self.ordering)
        position = state.position
        # With drop_last and a larger batch than before, what is left of the epoch may make no step.
        if position.done and not self.share.steps(reader.epoch_length - position.done):
            position = Position(position.epoch + 1)
        if self._before_load is None:
            self._before_load = self.reader
        self.reader = reader
        self.ordering = replace(self.ordering, version=state.order_version)
        self._is_settled = True
        self.resume_at(position)
        self.checks.note_loaded_state()


def _require_start_of_epoch(epoch: int, steps_given: int) -> None:
    if steps_given:
        raise ArgumentError(
            f"refresh() works only at the start of an epoch, and epoch {epoch} has had {steps_given:,} batches.",
            remedy="Call it after an epoch's last batch, or after set_epoch with a new number.",
        )
