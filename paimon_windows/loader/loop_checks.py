"""Follows the passes of a loader or a sampler, and refuses a loop that would go wrong in silence.

A *look* is a pass that is broken off after its first few batches, as when a program prints their shapes. It does no
harm, so most refusals wait until a pass has gone beyond one. Nothing here decides which batches come.
"""

from __future__ import annotations

import os

from ..dataset.reader.reader import Reader
from .hosts import HostCheck
from .ranks import Ranks
from .restarts import Restarts

LOOK_BATCHES = 8


class LoopChecks:
    def __init__(self, ranks: Ranks):
        self.batches_in_pass = 0  # of the pass under way, or of the last one
        self._later_batches = 0  # of all passes, without the first of each
        self._ranks = ranks
        self._built_in = os.getpid()
        self._restarts = Restarts()
        self._hosts = HostCheck()

    def require_own_share_in_worker(self) -> None:
        self._ranks.require_own_share_in_worker(self._built_in)

    def before_pass(self, epoch: int, is_shuffled: bool) -> None:
        batches_of_last_pass = self.batches_in_pass
        self.batches_in_pass = 0
        if is_shuffled:
            self._restarts.before_pass(epoch, batches_of_last_pass)

    def before_batch(self, reader: Reader, step: int, is_last: bool, is_read_ahead: bool) -> None:
        if not is_read_ahead:
            self.batches_in_pass += 1
        is_beyond_first = self.batches_in_pass > 1
        if is_beyond_first:
            self._later_batches += 1
            if is_last or self._later_batches > LOOK_BATCHES:
                self._ranks.require_group_under_launcher()
        if self._ranks.is_lone_host:
            if step == 0:
                _, world_size = self._ranks.place()
                self._hosts.require_unmoved(reader, world_size)
            if is_last or is_beyond_first:
                self._hosts.note_under_way()

    def note_wanted_restart(self) -> None:
        """The program has named the epoch, or tries again after an error, and so means to get the same batches."""
        self._restarts.forget()

    def note_other_epoch(self) -> None:
        if self.batches_in_pass and self._ranks.is_lone_host:
            self._hosts.note_under_way()

    def note_loaded_state(self) -> None:
        self._restarts.forget()
        self._hosts.note_named()

    def note_refresh(self) -> None:
        self.batches_in_pass = 0
        self._hosts.note_refreshed()
