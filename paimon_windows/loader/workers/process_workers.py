"""The trainer's side of the worker processes. They live as long as their loader, and need no thread here."""

from __future__ import annotations

import itertools
import os
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from ... import runtime
from ...dataset.reader.reader import Reader
from ...device.buffers import pin_in_place
from ...errors import PaimonWindowsError, StorageError, WorkerError
from ...runtime import jobs
from . import messages
from .arena import Arena, BoardField, Slot
from .notices import NoticeRepeater
from .processes import ProcessTree
from .protocol import Briefing, Reply, Request, unusable
from .slot_pool import SPARE_SLOTS, SlotPool
from .thread_workers import BATCHES_AHEAD
from .work import Work

_AHEAD_BYTES = 2 << 30  # beyond which workers get no more than BATCHES_AHEAD each
_START_SECONDS = 300.0  # imports from a network file system can take minutes


@dataclass(frozen=True)
class _SentBriefing:
    """Its slot is in use for as long as anything refers to this."""

    slot: int
    number: int


class Ticket:
    """A request that is under way. It keeps its slot, and that of its briefing, from being used for another."""

    def __init__(self, workers: ProcessWorkers, slot: Slot, request: Request, briefing: _SentBriefing):
        self.slot = slot
        self.request = request
        self.is_done = False
        self.reply: Reply | None = None
        self._workers = workers
        self._briefing = briefing

    @property
    def counters(self) -> runtime.Counters:
        if self.reply is None:
            return runtime.Counters()
        return self.reply.counters

    def is_for(self, work: Work) -> bool:
        """A request that has failed is not, since its cause may be gone by now."""
        if self.request.work is None or self.slot.row[BoardField.HAS_FAILED]:
            return False
        return self.request.work.gives_same_batch(work)

    def cancel(self) -> None:
        self._workers.cancel(self)

    def result(self) -> Any:
        """The ticket lets go of the value, which holds the slot, and of the error, whose traceback holds the ticket."""
        reply = self._workers.reply_to(self)
        try:
            if reply.error is not None:
                raise reply.error
            return reply.value
        finally:
            reply.value = None
            reply.error = None


class ProcessWorkers:
    """They start to import at once. Then call `serve` and `is_ready`."""

    def __init__(self, count: int, most_ahead: int, device: torch.device, modules: list[str]):
        self.device = device
        self.background_counters = runtime.Counters()  # of the work that belongs to no batch
        self.read_ahead: deque[Ticket] = deque()  # for the next pass
        self._count = count
        self._most_ahead = most_ahead
        self._pid = os.getpid()
        self._reader: Reader | None = None
        self._briefing: _SentBriefing | None = None
        self._briefing_numbers = itertools.count()
        self._under_way: dict[int, Ticket] = {}  # by slot
        self._largest_batch = 1  # in bytes
        self._first_request: Ticket | None = None
        self._is_ready = False
        self._is_closed = False
        self._notices = NoticeRepeater()
        try:
            arena = Arena.create(slots=3 * most_ahead + 2 * SPARE_SLOTS)
            self._tree = ProcessTree(count, arena, modules)
        except OSError as error:
            raise unusable("The worker processes could not start", error) from error
        pin = partial(pin_in_place, device) if device.type == "cuda" else None
        self._slots = SlotPool(arena, pin)

    @property
    def is_usable(self) -> bool:
        """False once they are closed, and in a forked child, to which they do not belong."""
        return not self._is_closed and os.getpid() == self._pid

    @property
    def batches_ahead(self) -> int:
        affordable = _AHEAD_BYTES // self._largest_batch
        return max(BATCHES_AHEAD * self._count, min(self._most_ahead, affordable))

    # Starting

    def serve(self, reader: Reader) -> None:
        """Makes that the reader of all further requests."""
        if reader is self._reader:
            return
        self.drop_read_ahead()
        briefing = Briefing.of(reader, self.device.type == "cpu")
        slot = self._take_slot()
        sent = _SentBriefing(slot.number, next(self._briefing_numbers))
        self._slots.give_back_after(sent, slot)
        try:
            messages.write(slot, briefing)
        except Exception as error:  # pickling a user's objects may raise anything
            raise unusable("The dataset or its transform cannot be sent to a worker process", error) from error
        self._reader = reader
        self._briefing = sent
        if self._first_request is None:
            self._first_request = self._submit(is_for_supervisor=True)

    def is_ready(self, waits: bool) -> bool:
        """Whether they have started and loaded the dataset, which takes seconds. Submit nothing before."""
        assert self._first_request is not None
        if not self._is_ready:
            self._collect()
            if waits or self._first_request.is_done:
                with runtime.timing("start"):
                    self._first_request.result()
                self._is_ready = True
        return self._is_ready

    # Requests

    def submit(self, work: Work) -> Ticket:
        return self._submit(work=work)

    def in_background(self, call: Callable[[Reader], object]) -> Ticket:
        return self._submit(call=call, is_for_supervisor=True)

    def in_a_worker(self, call: Callable[[Reader], object]) -> Ticket:
        return self._submit(call=call)

    def _submit(
        self, work: Work | None = None, call: Callable[[Reader], object] | None = None, is_for_supervisor: bool = False
    ) -> Ticket:
        briefing = self._briefing
        assert briefing is not None
        slot = self._take_slot()
        request = Request((briefing.slot, briefing.number), work, call, is_for_supervisor)
        ticket = Ticket(self, slot, request, briefing)
        self._under_way[slot.number] = ticket
        try:
            messages.write_plain(slot, request)
            if is_for_supervisor:
                self._tree.send_to_supervisor(slot.number)
            else:
                self._tree.send_to_workers(slot.number)
        except BrokenPipeError:
            raise self._death() from None
        except OSError as error:
            raise unusable("There is no memory to share with the worker processes", error) from error
        return ticket

    def _take_slot(self) -> Slot:
        while not self._slots.has_free:  # all are taken by cancelled requests, which are about to end
            oldest = next(iter(self._under_way.values()))
            self._wait_for(oldest)
        return self._slots.take()

    def cancel(self, ticket: Ticket) -> None:
        if ticket.reply is not None or not self.is_usable or ticket.slot.row[BoardField.IS_CANCELLED]:
            return
        ticket.slot.row[BoardField.IS_CANCELLED] = True
        if ticket.is_done:
            self._discard(ticket)

    def drop_read_ahead(self) -> None:
        while self.read_ahead:
            self.cancel(self.read_ahead.pop())

    # Replies

    def reply_to(self, ticket: Ticket) -> Reply:
        self._wait_for(ticket)
        return ticket.reply or self._open(ticket)

    def _wait_for(self, ticket: Ticket) -> None:
        self._collect()
        silence = jobs.Silence()
        patience = jobs.STALL_SECONDS if self._is_ready else _START_SECONDS
        while not ticket.is_done:
            if self._collect(jobs.POLL_SECONDS):
                continue
            runtime.check()
            if self._tree.has_ended:
                raise self._death()
            silence.note_poll(ticket.slot.row[BoardField.BEATS])
            if silence.seconds > patience:
                raise self._stall()

    def _collect(self, seconds: float = 0) -> bool:
        """Notes the replies that have come, or that come within that time. False if there are none."""
        try:
            numbers = self._tree.receive(seconds)
        except EOFError:
            raise self._death() from None
        if numbers and self._is_closed:
            raise self._death()
        for number in numbers:
            ticket = self._under_way.pop(number)
            ticket.is_done = True
            if ticket.slot.row[BoardField.IS_CANCELLED]:
                self._discard(ticket)
            elif ticket.request.call is not None and ticket.request.is_for_supervisor:
                self.background_counters.counts += self._open(ticket).counters.counts
        return bool(numbers)

    def _discard(self, ticket: Ticket) -> None:
        ticket.reply = Reply()
        self._slots.give_back(ticket.slot)

    def _open(self, ticket: Ticket) -> Reply:
        is_batch = ticket.request.work is not None
        if is_batch:
            self._largest_batch = max(self._largest_batch, messages.size_of(ticket.slot))
        try:
            reply = self._slots.read_reply(ticket.slot, is_batch)
        except Exception as error:  # unpickling a user's objects may raise anything
            raise unusable("A batch from a worker process cannot be loaded", error) from error
        ticket.reply = reply
        if reply.notices is not None:
            self._notices.repeat(reply.notices)
        return reply

    # Ending

    def _stall(self) -> PaimonWindowsError:
        if not self._is_ready:
            return unusable(f"The worker processes did not start within {_START_SECONDS:g} s")
        return StorageError(
            f"A worker process made no progress for {jobs.STALL_SECONDS:g} s.",
            remedy=(
                "Check the disks of the table and of the cache, and any InWorkers step, then resume from the last "
                "saved state."
            ),
        )

    def _death(self) -> WorkerError:
        runtime.check()  # the loader may have been closed by another thread
        self.close()
        end = self._tree.how_it_ended()
        if not self._is_ready:
            return unusable(f"The process that starts the workers {end}")
        return WorkerError(
            f"A worker process {end}.",
            remedy="If memory ran out, use fewer workers. The position is intact, so state_dict() resumes from here.",
        )

    def close(self) -> None:
        """It takes no lock, since the garbage collector may call it anywhere. Batches that are kept stay valid."""
        if not self.is_usable:
            return
        self._is_closed = True
        self._tree.end(is_listening=self._is_ready)
        self.read_ahead.clear()
        self._under_way.clear()
        self._slots.clear()
        self._first_request = None
