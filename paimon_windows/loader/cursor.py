"""The position in the stream of windows, and its rules. A loader and a sampler each have one."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from .. import arguments
from ..dataset.base import BaseDataset
from ..dataset.reader.reader import Reader
from ..dataset.statistics.measured import LeavesMeasured, require_same_statistics
from ..errors import (
    ArgumentError,
    CheckpointMismatch,
    DataError,
    MissingFileError,
    OtherWindows,
    PaimonWindowsWarning,
    TableError,
)
from ..plan.mixing import Ingredient, MixedOrder
from ..plan.order import Grid, Order, epoch_key
from ..plan.orders import ORDERS, SHUFFLES, OrderKind, newest_order
from ..plan.schedule import Locality, Position, Schedule, Share
from ..table.joined_tables import Versions
from . import trainer_checks
from .checkpoint import REMEDY, State
from .hosts import HostCheck, given_tables
from .identity import Identity, differences, labelled, normalised
from .ranks import Ranks, agree, refreshed
from .restarts import Restarts

MAX_BATCH_SIZE, MAX_GLOBAL_BATCH_SIZE = 2**24, 2**30
_LOOK = 8  # batches after the first of a pass, which a program may look at before its ranks have met


def order_of(reader: Reader, kind: OrderKind, grid: Grid, key: int | None) -> Order:
    if reader.mixing is None:
        return kind.order(reader.members[0].population, len(reader), grid, key)
    ingredients = []
    for member, quota in zip(reader.members, reader.quotas, strict=True):
        population = replace(member.population, share=quota / reader.epoch_length)
        copies, order = member.picks.copies if member.picks else 1, partial(kind.order, population, len(reader))
        ingredients.append(Ingredient(len(member), population.size, copies, order))
    return MixedOrder(ingredients, reader.quotas, grid, key)


def _require_runs_statistics(opened: Reader, restored: Reader) -> None:
    try:
        require_same_statistics(opened, restored)
    except LeavesMeasured as error:
        raise CheckpointMismatch(
            f"{error}, but the checkpoint goes back to snapshot {error.snapshot_id}, so the run could go on with "
            "other statistics than it had.",
            remedy=(
                f"Open that table with Source(..., snapshot_id={error.snapshot_id}), or load the state first and then "
                "measure loader.dataset, or keep the statistics in the checkpoint and measure only in a new run. A run "
                "that begins with pin= needs none of that. To train on the newer rows instead, start the loader "
                "without its saved state."
            ),
        ) from None


class Cursor:
    """`position` is what has been handed out. A pass starts there if `resumes`, and else at the start of its epoch."""

    def __init__(
        self,
        dataset: Any,
        batch_size: Any,
        global_batch_size: Any,
        shuffle: Any,
        seed: Any,
        drop_last: Any,
        ranks: Ranks,
    ):
        if not isinstance(dataset, BaseDataset):
            raise ArgumentError(
                f"dataset must be a WindowDataset or a Mixture, not a {type(dataset).__name__}. "
                "For part of a dataset, use Source(episodes=...) or split_episodes."
            )
        if (batch_size is None) == (global_batch_size is None):
            raise ArgumentError(
                "Give either batch_size, which is per rank, or global_batch_size, for all ranks together."
            )
        self._is_per_rank = batch_size is not None
        name, size = ("batch_size", batch_size) if self._is_per_rank else ("global_batch_size", global_batch_size)
        self._batch_size = arguments.integer(name, size, 1, MAX_BATCH_SIZE)
        arguments.choice("shuffle", shuffle, SHUFFLES)
        arguments.choice("drop_last", drop_last, (True, False))
        self.shuffle, self.drop_last = shuffle if isinstance(shuffle, str) else bool(shuffle), bool(drop_last)
        self.order_version = newest_order(self.shuffle)
        self.seed = arguments.integer("seed", seed)
        self.ranks = ranks
        self.reader: Reader = dataset._reader
        self.position = Position(0)
        self.resumes = False
        self._loaded: Position | None = None  # a state's place within an epoch, until a pass has gone on from there
        self.restarts = Restarts()
        self._hosts = HostCheck()
        self._left: Reader | None = None  # what a loaded state has moved away from, until the next pass
        self._built_in = os.getpid()
        self._batches_in_pass = 0
        self._later_batches = 0  # of all passes, without the first of each
        self._is_settled = False  # whether a checkpoint or a first batch has fixed the snapshots
        ranks.require_own_share_in_worker(self._built_in)
        self.synchronize()
        self._require_steps()

    @property
    def share(self) -> Share:
        rank, world_size = self.ranks.place()
        return Share(rank, world_size, self._batch_size * (world_size if self._is_per_rank else 1), self.drop_last)

    @property
    def steps(self) -> int:
        return self.share.steps(self.reader.epoch_length)

    @property
    def start(self) -> Position:
        return self.position if self.resumes else Position(self.position.epoch)

    def steps_done(self, position: Position) -> int:
        """The steps of a whole epoch, less those that are left from `position`."""
        return self.steps - self.share.steps(self.reader.epoch_length - position.done)

    def position_after(self, epoch: int, steps: int) -> Position:
        return self.schedule(Position(epoch), self.share).position_after(steps)

    def _require_steps(self) -> None:
        self.reader.require_windows()
        arguments.integer("batch_size times the ranks", self.share.global_batch_size, 1, MAX_GLOBAL_BATCH_SIZE)
        if not self.steps:
            raise ArgumentError(
                f"drop_last=True leaves no batch: there are {self.reader.epoch_length:,} windows, and the global "
                f"batch size is {self.share.global_batch_size:,}.",
                remedy="Use a smaller batch, or drop_last=False.",
            )

    def _identity(self, reader: Reader) -> Identity:
        """All that a checkpoint must match, apart from the versions."""
        quotas = dict(zip(reader.dataset_indexes, reader.quotas, strict=True))
        identity = {
            "members": [member.identity() for member in reader.given],
            "quotas": [quotas.get(number, 0) for number in range(len(reader.given))] if reader.mixing else None,
        }
        shuffle = ORDERS[self.order_version].shuffles[-1] if self.shuffle else False
        return dict(normalised({"shuffle": shuffle, "seed": self.seed, **identity}))

    def synchronize(self) -> None:
        if self.ranks.has_peers:
            settings = {
                "epoch": self.start.epoch,
                "windows done": self.start.done,
                "global batch size": self.share.global_batch_size,
                "drop_last": self.drop_last,
                "the order's version": self.order_version,
            }
            own = self.reader
            move = None if self._is_settled else self._reader_with_other_ranks
            self.reader = agree(self.ranks, own, lambda reader: labelled(self._identity(reader)) | settings, move)

    def _reader_with_other_ranks(self, versions: Versions) -> Reader:
        reader = self.reader.at(versions)
        try:
            require_same_statistics(self.reader, reader)
        except LeavesMeasured as error:
            raise ArgumentError(
                f"{error}, and another rank has opened snapshot {error.snapshot_id}, so their statistics differ.",
                remedy='Give all ranks one version with Source(..., pin="name").',
            ) from None
        return reader

    def refresh(self, steps_given: int) -> bool:
        """`steps_given` are those of this epoch. Says whether the data changed."""

        def require_start() -> None:
            if steps_given:
                raise ArgumentError(
                    f"refresh() works only at the start of an epoch, and epoch {self.position.epoch} has had "
                    f"{steps_given:,} batches.",
                    remedy="Call it after an epoch's last batch, or after set_epoch with a new number.",
                )

        self.ranks.together("refresh", require_start)
        self.synchronize()
        old, self.reader = self.reader, refreshed(self.ranks, self.reader)
        self._is_settled = True
        self._batches_in_pass = 0
        self._hosts.note_refreshed()
        return [each.content() for each in self.reader.given] != [each.content() for each in old.given]

    def schedule(self, start: Position, share: Share) -> Schedule:
        lanes = share.global_batch_size if self.shuffle else min(share.world_size, share.global_batch_size)
        grid = start.grid or Grid(share.global_batch_size, lanes)
        key = epoch_key(self.seed, start.epoch) if self.shuffle else None
        kind = ORDERS[self.order_version]
        return Schedule(order_of(self.reader, kind, grid, key), grid, start, share, self.locality)

    @property
    def locality(self) -> Locality:
        """That of the order in use, which after a loaded state may be an earlier one than `shuffle` gives a new run."""
        kind = ORDERS[self.order_version]
        return Locality(is_steady=kind.is_steady or not self.shuffle, in_pieces=kind.in_pieces)

    def _return_after_a_look(self) -> None:
        """A look at the first batches after a load does not cost the run its place."""
        if self._loaded is None or self.resumes:
            return
        if self._loaded.epoch == self.position.epoch and self._batches_in_pass <= _LOOK:
            self.resume_at(self._loaded)
            if self._batches_in_pass <= 1:  # longer ones that recur are a program's short loops
                return
        self._loaded = None

    def _check_start(self) -> None:
        trainer_checks.require_one_division(self.share.world_size)
        if self._left is not None:  # the dataset is still there, and may have been measured since the load
            _require_runs_statistics(self._left, self.reader)
            self._left = None
        self._return_after_a_look()
        start = self.start
        if start.done < self.reader.epoch_length:
            done = self.steps_done(start)
            trainer_checks.require_lightnings_place(start.epoch, done, self.steps, self.resumes, self._has_runs_data)
        last_pass, self._batches_in_pass = self._batches_in_pass, 0
        if self.shuffle:
            self.restarts.before_pass(start.epoch, last_pass)

    def begin(self) -> Schedule:
        """The steps of a new pass, once all ranks agree on it."""
        self.ranks.require_own_share_in_worker(self._built_in)  # a worker must not use the trainer's process group
        self.ranks.together("start its loop", self._check_start)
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

    def _has_runs_data(self, unloaded_states: Sequence[Any]) -> bool:
        """Whether each table is known to be at the version of a run that was resumed without restoring this cursor."""
        ours = [each for each in unloaded_states if isinstance(each, dict) and "windows_done" in each]
        if any(State.from_dict(each).versions == self.reader.versions for each in ours):
            return True
        tables = given_tables(self.reader)
        # A table at its first snapshot has had no other.
        return not any(source.follows_latest and version.snapshot_id > 1 for source, version in tables)

    @property
    def _is_lone_host(self) -> bool:
        """Whether it shares the epoch with ranks that it cannot reach."""
        return self.share.world_size > 1 and not self.ranks.has_peers

    def before_batch(self, step: int, is_last: bool, is_read_ahead: bool = False) -> None:
        """Before a step of the pass is handed out. It refuses what goes wrong only beyond a first look."""
        self.reader.renew_holds()
        self._batches_in_pass += not is_read_ahead
        is_beyond_first = self._batches_in_pass > 1
        if is_beyond_first:
            self._later_batches += 1
            if is_last or self._later_batches > _LOOK:
                self.ranks.require_group_under_launcher()
        if self._is_lone_host:
            if step == 0:
                self._hosts.require_unmoved(self.reader, self.share.world_size)
            if is_last or is_beyond_first:
                self._hosts.note_under_way()

    def move_to(self, position: Position) -> None:
        self.position, self.resumes = position, False

    def resume_at(self, position: Position) -> None:
        self.position, self.resumes = position, True
        self._loaded = position if position.done else None

    def set_epoch(self, epoch: Any) -> bool:
        """Says whether the position changed."""
        changes = arguments.integer("epoch", epoch, 0) != self.position.epoch
        self.restarts.forget()
        if changes:
            if self.resumes:
                trainer_checks.require_no_new_fit(self.position.epoch)
            if self._batches_in_pass and self._is_lone_host:
                self._hosts.note_under_way()
            self._loaded = None
            self.move_to(Position(int(epoch)))
        return changes

    def state_dict(self, position: Position) -> dict[str, Any]:
        self.reader.hold()
        return State(position, self.order_version, self.reader.versions, self._identity(self.reader)).to_dict()

    def load_state_dict(self, saved: Any) -> None:
        state = State.from_dict(saved)
        reader = self._reader_for(state)
        if difference := differences(labelled(state.identity), labelled(self._identity(reader))):
            raise OtherWindows(
                f"The checkpoint has {difference[0]}, but this loader has {difference[1]}.",
                remedy=f"Use the same data, windows, shuffle and seed, {REMEDY}",
            )
        _require_runs_statistics(self.reader, reader)
        position = state.position
        # With drop_last and a larger batch than before, what is left of the epoch may make no step.
        if position.done and not self.share.steps(reader.epoch_length - position.done):
            position = Position(position.epoch + 1)
        if self._left is None:
            self._left = self.reader
        self.reader, self._is_settled = reader, True
        self.resume_at(position)
        self.order_version = state.order_version
        self.restarts.forget()
        self._hosts.note_named()

    def _reader_for(self, state: State) -> Reader:
        saved, current = (
            ", ".join("data in memory" if v is None else f"snapshot {v.snapshot_id}" for v in versions)
            for versions in (state.versions, self.reader.versions)
        )
        mismatch = f"The checkpoint was saved on {saved}, and this loader is on {current}."
        if [version is None for version in state.versions] != [version is None for version in self.reader.versions]:
            raise CheckpointMismatch(mismatch, remedy=f"Use the same datasets, {REMEDY}")
        try:
            return self.reader.at(state.versions)
        except (TableError, ArgumentError, DataError, MissingFileError) as error:
            raise CheckpointMismatch(
                f"{mismatch} It cannot go back: {error.cause}",
                remedy=f"{error.remedy} Use the same data, {REMEDY}".lstrip(),
            ) from error
