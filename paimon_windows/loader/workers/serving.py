"""A worker process. It takes a slot's number from the pipe of requests, and puts its reply into that slot."""

from __future__ import annotations

import os
import pickle
import sys
import time
import traceback
from collections.abc import Callable
from functools import partial
from itertools import chain

import cloudpickle
import torch

from ... import runtime
from ...dataset.reader.reader import Reader
from ...device.buffers import SMALL_BYTES, BufferPool
from ...runtime.jobs import POLL_SECONDS
from ...transforms.pipeline import Phase
from . import messages
from .arena import Arena, BoardField, Slot
from .notices import NoticeCollector
from .protocol import NUMBER, Briefing, Reply, Request, unusable
from .work import CPU, BatchMaker, Made, Work


class Server:
    def __init__(self, arena: Arena, replies: int):
        self._arena = arena
        self._slots = [Slot(arena, number) for number in range(len(arena.board))]
        self._replies = replies
        self._loaded: tuple[int, int] | None = None  # which briefing
        self._running: dict[int, runtime.Activity] = {}  # by slot
        self._thread_group = runtime.ThreadGroup()
        self._private_pool = BufferPool(CPU, 2)
        self._notices = NoticeCollector()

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
        for number, activity in self._running.copy().items():
            if activity.is_compiling:
                activity.beats += 1
            self._arena.board[number, BoardField.BEATS] = activity.beats
            activity.is_stopped = bool(self._arena.board[number, BoardField.IS_CANCELLED])

    def serve(self, number: int) -> None:
        slot = self._slots[number]
        if slot.row[BoardField.IS_CANCELLED]:
            self._hand_back(slot)
            return
        request: Request = messages.read_plain(slot)
        slot.clear()
        activity = runtime.Activity(self._thread_group.activity, runtime.Counters())
        activity.is_quiet = request.work is None or not request.work.step.is_urgent
        self._running[number] = activity
        try:
            self._load(request.briefing)
        except Exception as error:  # unpickling a user's objects may raise anything
            failure = unusable("A worker process could not load the dataset or its transform", error)
            self._reply(slot, Reply(error=failure))
            return
        if request.work is not None:
            self._answer(slot, activity, partial(self._make, request.work, slot))
        elif request.call is not None and not request.is_for_supervisor:
            self._answer(slot, activity, partial(request.call, self._maker.reader))
        elif request.call is not None:
            answer = partial(self._answer, slot, activity, partial(request.call, self._maker.reader))
            self._thread_group.start("upkeep", runtime.Job(answer, runtime.Activity()))
        else:
            self._reply(slot, Reply())

    def _load(self, which: tuple[int, int]) -> None:
        if which == self._loaded:
            return
        slot = self._slots[which[0]]
        memory = self._arena.map(slot.number, messages.size_of(slot), is_private=True)
        briefing: Briefing = messages.read(slot, memory)
        torch.set_default_dtype(briefing.default_dtype)
        if briefing.is_for_cpu:
            self._maker = BatchMaker(briefing.reader, Phase.AHEAD)
            self._least_in_place = SMALL_BYTES  # a small tensor that a user keeps should not hold a slot
        else:
            self._maker = BatchMaker(briefing.reader, Phase.IN_WORKERS)
            self._least_in_place = 1  # on the way to a GPU, no user sees one
        self._shows_frames = _gives_tensors_to_workers_steps(briefing.reader)
        self._loaded = which

    def _make(self, work: Work, slot: Slot) -> Made:
        if self._shows_frames:  # a user's step may keep what it is given, and the slot will be written again
            return self._maker.make(work, frames_in=self._private_pool, results_in=slot)
        return self._maker.make(work, frames_in=slot, results_in=slot)

    def _answer(self, slot: Slot, activity: runtime.Activity, call: Callable[[], object]) -> None:
        reply = Reply()
        try:
            with activity.entered():
                reply.value = call()
        except runtime.Cancelled:
            pass
        except Exception as error:
            reply.error = _portable(error)
        reply.counters = activity.counters.summed()
        self._reply(slot, reply)

    def _reply(self, slot: Slot, reply: Reply) -> None:
        reply.notices = self._notices.take()
        least_in_place = SMALL_BYTES if reply.value is None else self._least_in_place
        try:
            messages.write(slot, reply, least_in_place)
        except Exception as error:  # pickling a user's objects may raise anything
            slot.clear()
            messages.write(slot, Reply(error=unusable("A worker process could not send a batch to the trainer", error)))
        slot.row[BoardField.HAS_FAILED] = reply.error is not None
        sys.stdout.flush()  # what a user's step has printed
        self._hand_back(slot)

    def _hand_back(self, slot: Slot) -> None:
        self._running.pop(slot.number, None)
        os.write(self._replies, NUMBER.pack(slot.number))


def _gives_tensors_to_workers_steps(reader: Reader) -> bool:
    names = {stage.column for stage in chain(*reader.stages) if stage.is_in_workers}
    if None in names:  # a step of the whole batch
        return True
    for member in reader.members:
        if any(column.is_tensor for name, column in member.columns.items() if name in names):
            return True
    return False


def _portable(error: Exception) -> Exception:
    """The error with its traceback as a note or, if it would not survive a pickle, one that tells of it."""
    trace = "In a worker process:\n" + "".join(traceback.format_exception(error)).rstrip()
    try:
        copy: Exception = pickle.loads(cloudpickle.dumps(error))
    except Exception:
        copy = unusable("A worker process failed", error)
    copy.add_note(trace)
    return copy
