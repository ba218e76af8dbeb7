"""A worker process. It takes a slot's number from the pipe of requests, and puts its reply into that slot."""

from __future__ import annotations

import copy
import logging
import os
import pickle
import struct
import sys
import time
import traceback
import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import cloudpickle
import torch

from ... import runtime
from ...dataset.reader.reader import Reader
from ...errors import UnusableWorkers
from ...runtime.device.buffers import SMALL_BYTES, BufferPool
from ...runtime.jobs import POLL_SECONDS
from ...transforms.pipeline import Phase
from ...transforms.stages import Stage, TrainersStep
from . import messages
from .arena import Arena, Field, Slot
from .work import CPU, BatchMaker, Work

NUMBER = struct.Struct("<H")  # of a slot. A pipe moves so few bytes whole, so all workers can share one.
STOP = b"\xff\xff"


@dataclass(frozen=True)
class Context:
    """What all requests of a loader have in common. It is sent once, and again when the data changes."""

    reader: Reader
    is_for_cpu: bool
    default_dtype: torch.dtype

    @classmethod
    def of(cls, reader: Reader, is_for_cpu: bool) -> Context:
        """Steps that stay with the trainer, and may hold its model, become place holders."""
        twin, holders = copy.copy(reader), defaultdict[int, Any](TrainersStep)

        def for_worker(stage: Stage) -> Stage:
            runs_there = stage.is_in_workers or (stage.is_built_in and is_for_cpu)
            return stage if runs_there else replace(stage, function=holders[id(stage.function)])

        twin.stages = [list(map(for_worker, stages)) for stages in reader.stages]
        return cls(twin, is_for_cpu, torch.get_default_dtype())


class Request(NamedTuple):
    """For a batch, or for a call in the background. With neither, it only loads the context."""

    context: tuple[int, int]  # the slot that holds it, and a number that no other context has had
    work: Work | None = None
    call: Callable[[Reader], Any] | None = None


@dataclass
class Reply:
    value: Any = None
    error: BaseException | None = None
    counters: runtime.Counters = field(default_factory=runtime.Counters)
    warnings: list[tuple[type[Warning], str]] = field(default_factory=list)
    logs: list[tuple[int, str]] = field(default_factory=list)


class Server(logging.Handler):
    """It also collects this process's warnings and logs, for the trainer's filters and handlers to deal with."""

    def __init__(self, arena: Arena, replies: int):
        super().__init__()
        self._arena = arena
        self._slots = [Slot(arena, number) for number in range(len(arena.board))]
        self._replies = replies
        self._loaded: tuple[int, int] | None = None
        self._running: dict[int, runtime.Activity] = {}
        self._thread_group = runtime.ThreadGroup()
        self._private_pool = BufferPool(CPU, 2)
        self._warnings: list[tuple[type[Warning], str]] = []
        self._logs: list[tuple[int, str]] = []
        warnings.showwarning = lambda message, category, *_, **__: self._warnings.append((category, str(message)))
        logging.getLogger("paimon_windows").addHandler(self)
        logging.getLogger("paimon_windows").propagate = False

    def emit(self, record: logging.LogRecord) -> None:
        self._logs.append((record.levelno, record.getMessage()))

    def serve_forever(self, requests: int, supervisor: int) -> None:
        """The life of a worker, which has just been forked."""

        def watch() -> None:
            while os.getppid() == supervisor:
                time.sleep(POLL_SECONDS)
                self.keep_board()
            os._exit(0)

        self._thread_group = runtime.ThreadGroup()
        self._thread_group.start("watch", runtime.Job(watch, runtime.Activity()))
        while request := os.read(requests, NUMBER.size):
            self.serve(*NUMBER.unpack(request))

    def keep_board(self) -> None:
        """Carries signs of life to the board, and cancellations from it."""
        for number, task in self._running.copy().items():
            task.beats += task.is_compiling
            self._arena.board[number, Field.BEATS] = task.beats
            task.is_stopped = bool(self._arena.board[number, Field.IS_CANCELLED])

    def serve(self, number: int) -> None:
        slot = self._slots[number]
        if slot.row[Field.IS_CANCELLED]:
            self._hand_back(slot)
            return
        request: Request = messages.read_plain(slot)
        slot.clear()
        task = self._running[number] = runtime.Activity(self._thread_group.activity, runtime.Counters())
        task.is_quiet = request.work is None or not request.work.step.is_urgent
        try:
            self._load(request.context)
        except Exception as error:
            self._reply(slot, Reply(error=_unusable("could not load the dataset or its transform", error)))
            return
        if request.work is not None:
            self._answer(slot, task, partial(self._make, request.work, slot))
        elif request.call is not None:
            answer = partial(self._answer, slot, task, partial(request.call, self._maker.reader))
            self._thread_group.start("upkeep", runtime.Job(answer, runtime.Activity()))
        else:
            self._reply(slot, Reply())

    def _load(self, name: tuple[int, int]) -> None:
        if name != self._loaded:
            slot = self._slots[name[0]]
            context: Context = messages.read(slot, self._arena.map(name[0], messages.size_of(slot), is_private=True))
            torch.set_default_dtype(context.default_dtype)
            self._maker = BatchMaker(context.reader, Phase.AHEAD if context.is_for_cpu else Phase.IN_WORKERS)
            # A small tensor that a user keeps should not hold a slot. On the way to a GPU, no user sees one.
            self._least_in_place = SMALL_BYTES if context.is_for_cpu else 1
            self._shows_frames = _gives_tensors_to_workers_steps(context.reader)
            self._loaded = name

    def _make(self, work: Work, slot: Slot) -> Any:
        # A user's step may keep what it is given, and the slot will be written again.
        frames_in = self._private_pool if self._shows_frames else slot
        return self._maker.make(work, frames_in, slot)

    def _answer(self, slot: Slot, task: runtime.Activity, call: Callable[[], Any]) -> None:
        reply = Reply()
        try:
            with task.entered():
                reply.value = call()
        except runtime.Cancelled:
            pass
        except Exception as error:
            reply.error = _portable(error)
        reply.counters = task.counters.summed()
        self._reply(slot, reply)

    def _reply(self, slot: Slot, reply: Reply) -> None:
        reply.warnings, reply.logs, self._warnings, self._logs = self._warnings, self._logs, [], []
        try:
            messages.write(slot, reply, self._least_in_place if reply.value is not None else SMALL_BYTES)
        except Exception as error:
            slot.clear()
            messages.write(slot, Reply(error=_unusable("could not send a batch to the trainer", error)))
        slot.row[Field.HAS_FAILED] = reply.error is not None
        sys.stdout.flush()  # what a user's step has printed
        self._hand_back(slot)

    def _hand_back(self, slot: Slot) -> None:
        self._running.pop(slot.number, None)
        os.write(self._replies, NUMBER.pack(slot.number))


def _gives_tensors_to_workers_steps(reader: Reader) -> bool:
    names = {stage.column for stages in reader.stages for stage in stages if stage.is_in_workers}
    columns = (column for member in reader.members for name, column in member.columns.items() if name in names)
    return None in names or any(column.is_tensor for column in columns)


def _portable(error: Exception) -> Exception:
    """The error with its traceback as a note or, if it would not survive a pickle, one that tells of it."""
    trace = "In a worker process:\n" + "".join(traceback.format_exception(error)).rstrip()
    try:
        copy: Exception = pickle.loads(cloudpickle.dumps(error))
    except Exception:
        copy = _unusable("failed", error)
    copy.add_note(trace)
    return copy


def _unusable(what: str, error: Exception) -> UnusableWorkers:
    return UnusableWorkers(f"A worker process {what} ({type(error).__name__}: {error}).")
