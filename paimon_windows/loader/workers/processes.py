"""The trainer's side of the worker processes. They live as long as their loader, and need no thread here.

    trainer   --- a slot's number, on the pipe of requests --->   whichever worker is free
              <-- the same, on the pipe of replies ------------   once the batch is in that slot

A slot is free again when the last tensor of its batch is gone. On CUDA that is when the copy to the device has ended.
"""

from __future__ import annotations

import itertools
import json
import logging
import os
import re
import select
import signal
import subprocess
import sys
import warnings
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import torch

from ... import runtime
from ...dataset.reader.reader import Reader
from ...errors import StorageError, UnusableWorkers, WorkerError
from ...runtime import jobs
from ...runtime.allowances import OpenFile
from ...runtime.device.buffers import pin_in_place
from . import messages
from .arena import Arena, Field, Slot
from .serving import NUMBER, STOP, Context, Reply, Request
from .supervisor import Launch
from .threads import BATCHES_AHEAD
from .work import Work

_AHEAD_BYTES = 2 << 30  # beyond which workers get no more than BATCHES_AHEAD each
SPARE_SLOTS = 16  # for batches that the trainer holds. Further ones are copied out of their slots.
_START_SECONDS, _STOP_SECONDS = 300.0, 1.0  # imports from a network file system can take minutes
_PROGRAM = (
    "import gc, json, sys; gc.disable(); sys.path[:] = json.loads(sys.argv.pop()); "
    "from paimon_windows.loader.workers.supervisor import main; main()"
)
_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
_ENVIRONMENT |= {"CUDA_VISIBLE_DEVICES": ""}
_REMEDY = "The position is intact, so state_dict() resumes from here."

logger = logging.getLogger("paimon_windows")


class Ticket:
    """A request that is under way. It keeps its slot, and that of its context, from being used for another."""

    def __init__(self, workers: ProcessWorkers, slot: Slot, request: Request, context: object):
        self.slot = slot
        self.request = request
        self.is_done = False
        self.reply: Reply | None = None
        self._workers = workers
        self._context = context

    @property
    def counters(self) -> runtime.Counters:
        return self.reply.counters if self.reply else runtime.Counters()

    def is_for(self, work: Work) -> bool:
        """A request that has failed is not, since its cause may be gone by now."""
        has_failed = self.slot.row[Field.HAS_FAILED]
        return self.request.work is not None and self.request.work.gives_same_batch(work) and not has_failed

    def cancel(self) -> None:
        self._workers.cancel(self)

    def result(self) -> Any:
        reply = self._workers.wait_for(self)
        value, reply.value, error, reply.error = reply.value, None, reply.error, None
        if error is None:
            return value
        try:
            raise error
        finally:
            del error  # or the traceback and this frame would keep each other alive


class _SlotInUse:
    """Stands for the use of a slot by a context."""


class ProcessWorkers:
    """They start to import at once. Then call `serve` and `is_ready`."""

    def __init__(self, count: int, most_ahead: int, device: torch.device, modules: list[str]):
        self.device = device
        self.background_counters = runtime.Counters()  # of the work that belongs to no batch
        self.read_ahead: deque[Ticket] = deque()  # for the next pass
        self._count = count
        self._most_ahead = most_ahead
        self._pin = partial(pin_in_place, device) if device.type == "cuda" else None
        self._pid = os.getpid()
        self._reader: Reader | None = None
        self._context: tuple[tuple[int, int], _SlotInUse] | None = None
        self._context_numbers = itertools.count()
        self._under_way: dict[int, Ticket] = {}
        self._lent: set[int] = set()
        self._largest_batch = 1
        self._first_request: Ticket | None = None
        self._is_ready = self._is_closed = False
        self._warned: set[str] = set()
        try:
            self._start(slots=3 * most_ahead + 2 * SPARE_SLOTS, modules=modules)
        except OSError as error:
            raise UnusableWorkers(f"The worker processes could not start ({error}).") from error

    def _start(self, slots: int, modules: list[str]) -> None:
        arena = self._arena = Arena.create(slots)
        self._free = [Slot(arena, number) for number in reversed(range(slots))]  # the last one used is taken first
        requests, self._to_workers = map(OpenFile, os.pipe())
        orders, self._to_supervisor = map(OpenFile, os.pipe())
        self._replies, replies = map(OpenFile, os.pipe())
        self._poll = select.poll()
        self._poll.register(self._replies.descriptor, select.POLLIN)
        theirs = [file.descriptor for file in (arena.file, requests, replies)]
        launch = Launch(self._pid, self._count, slots, theirs[0], theirs[1], theirs[2], modules)
        paths = [each for each in sys.path if isinstance(each, str)]
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _PROGRAM, json.dumps(asdict(launch)), json.dumps(paths)],
            stdin=orders.descriptor,
            env=os.environ | _ENVIRONMENT,
            pass_fds=theirs,
            process_group=0,  # so that Ctrl-C reaches only the trainer, and one signal ends them all
        )

    @property
    def is_usable(self) -> bool:
        """False once they are closed, and in a forked child, to which they do not belong."""
        return not self._is_closed and os.getpid() == self._pid

    @property
    def batches_ahead(self) -> int:
        return max(BATCHES_AHEAD * self._count, min(self._most_ahead, _AHEAD_BYTES // self._largest_batch))

    def serve(self, reader: Reader) -> None:
        """Makes that the reader of all further requests."""
        if reader is self._reader:
            return
        self.drop_read_ahead()
        slot, held = self._take_slot(), _SlotInUse()
        weakref.finalize(held, self._free.append, slot).atexit = False
        try:
            messages.write(slot, Context.of(reader, self.device.type == "cpu"))
        except Exception as error:
            raise UnusableWorkers(
                f"The dataset or its transform cannot be sent to a worker process ({type(error).__name__}: {error})."
            ) from error
        self._reader, self._context = reader, ((slot.number, next(self._context_numbers)), held)
        self._first_request = self._first_request or self._submit()

    def is_ready(self, waits: bool) -> bool:
        """Whether they have started and loaded the dataset, which takes seconds. Submit nothing before."""
        assert self._first_request is not None
        if not self._is_ready:
            self.collect()
            if waits or self._first_request.is_done:
                with runtime.timing("start"):
                    self._first_request.result()
                self._is_ready = True
        return self._is_ready

    def submit(self, work: Work) -> Ticket:
        return self._submit(work=work)

    def in_background(self, call: Callable[[Reader], Any]) -> Ticket:
        return self._submit(call=call)

    def _take_slot(self) -> Slot:
        while not self._free:  # all are taken by cancelled requests, which are about to end
            self.wait_for(next(iter(self._under_way.values())), takes_reply=False)
        slot = self._free.pop()
        slot.clear()
        slot.row[: Field.EXIT_CODE] = 0
        return slot

    def _submit(self, work: Work | None = None, call: Callable[[Reader], Any] | None = None) -> Ticket:
        assert self._context is not None
        slot, request = self._take_slot(), Request(self._context[0], work, call)
        ticket = self._under_way[slot.number] = Ticket(self, slot, request, self._context[1])
        try:
            messages.write_plain(slot, request)
            os.write((self._to_workers if work else self._to_supervisor).descriptor, NUMBER.pack(slot.number))
        except BrokenPipeError:
            raise self._death() from None
        except OSError as error:
            raise UnusableWorkers(f"There is no memory to share with the worker processes ({error}).") from error
        return ticket

    def cancel(self, ticket: Ticket) -> None:
        if ticket.reply is None and self.is_usable and not ticket.slot.row[Field.IS_CANCELLED]:
            ticket.slot.row[Field.IS_CANCELLED] = True
            if ticket.is_done:
                self._discard(ticket)

    def drop_read_ahead(self) -> None:
        while self.read_ahead:
            self.cancel(self.read_ahead.pop())

    def collect(self, seconds: float = 0) -> bool:
        """Notes the replies that have come, or that come within that time. False if there are none."""
        if not self._poll.poll(1000 * seconds):
            return False
        numbers = os.read(self._replies.descriptor, 1 << 16)
        if not numbers or self._is_closed:
            raise self._death()
        for (number,) in NUMBER.iter_unpack(numbers):
            ticket = self._under_way.pop(number)
            ticket.is_done = True
            if ticket.slot.row[Field.IS_CANCELLED]:
                self._discard(ticket)
            elif ticket.request.call is not None:
                self.background_counters.counts += self._open(ticket).counters.counts
        return True

    def _discard(self, ticket: Ticket) -> None:
        ticket.reply = Reply()
        self._free.append(ticket.slot)

    def wait_for(self, ticket: Ticket, takes_reply: bool = True) -> Reply:
        self.collect()
        beats, silence = 0, 0.0
        while not ticket.is_done:
            if self.collect(jobs.POLL_SECONDS):
                continue
            runtime.check()
            if self._process.poll() is not None:
                raise self._death()
            # Counted in polls, so that the time for which the whole process was suspended does not count.
            silence = silence + jobs.POLL_SECONDS if ticket.slot.row[Field.BEATS] == beats else 0
            beats = ticket.slot.row[Field.BEATS]
            if silence > (jobs.STALL_SECONDS if self._is_ready else _START_SECONDS):
                raise self._stall()
        return ticket.reply or (self._open(ticket) if takes_reply else Reply())

    def _open(self, ticket: Ticket) -> Reply:
        slot, size = ticket.slot, messages.size_of(ticket.slot)
        is_batch = ticket.request.work is not None
        is_lent = is_batch and len(self._lent) < SPARE_SLOTS
        try:
            # Through a memoryview, so that all later views refer to the lease and not to the memory behind it.
            lease = np.frombuffer(slot.memory(size, self._pin if is_lent else None).data, np.uint8)
            reply: Reply = messages.read(slot, lease, copies=not is_lent)
        except Exception as error:
            raise UnusableWorkers(
                f"A batch from a worker process cannot be loaded ({type(error).__name__}: {error})."
            ) from error
        self._lent.add(slot.number)
        weakref.finalize(lease, _give_back, slot, self._lent, self._free).atexit = False
        self._largest_batch = max(self._largest_batch, size * is_batch)
        ticket.reply = reply
        self._pass_on(reply)
        return reply

    def _pass_on(self, reply: Reply) -> None:
        """Each worker warns of a thing once, and the user hears of it once in all."""
        for level, text in reply.logs:
            logger.log(level, "%s", text)
        for category, text in reply.warnings:
            if (topic := re.sub(r"[\d,]", "", text)) not in self._warned:
                self._warned.add(topic)
                warnings.warn(text, category, stacklevel=2)

    def _stall(self) -> Exception:
        if not self._is_ready:
            return UnusableWorkers(f"The worker processes did not start within {_START_SECONDS:g} s.")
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
        code = int(self._arena.board[0, Field.EXIT_CODE]) or self._process.returncode or 0
        end = f"was killed by signal {-code}" if code < 0 else f"ended with status {code}, and may have printed why"
        if not self._is_ready:
            return UnusableWorkers(f"The process that starts the workers {end}.")
        return WorkerError(f"A worker process {end}.", remedy=f"If memory ran out, use fewer workers. {_REMEDY}")

    def close(self) -> None:
        """It takes no lock, since the garbage collector may call it anywhere. Batches that are kept stay valid."""
        if not self.is_usable:
            return
        self._is_closed = True
        with suppress(OSError, subprocess.TimeoutExpired):
            os.write(self._to_supervisor.descriptor, STOP)
            self._process.wait(_STOP_SECONDS if self._is_ready else 0)
        with suppress(OSError):
            os.killpg(self._process.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_STOP_SECONDS)
        for held in (self.read_ahead, self._under_way, self._free):
            held.clear()
        self._first_request = None


def _give_back(slot: Slot, lent: set[int], free: list[Slot]) -> None:
    lent.discard(slot.number)
    free.append(slot)
