"""The program that a loader starts: a fresh interpreter, which imports what the workers need and then forks them.

So the workers share those imports, and inherit nothing from the trainer: no script to run again, no CUDA context,
connection or lock, and no garbage to finalise. It ends them all once one has died, or the trainer has. Meanwhile it
serves the requests on its standard input, which are the cache's upkeep, so that those never queue behind batches.
"""

from __future__ import annotations

import gc
import importlib
import json
import os
import resource
import select
import signal
import sys
import traceback
from contextlib import suppress
from dataclasses import dataclass

import torch

from ...runtime.allowances import OpenFile
from ...runtime.jobs import POLL_SECONDS
from .arena import Arena, Field
from .serving import NUMBER, STOP, Server

_NICENESS = 5  # so that the trainer gets a core whenever it wants one


@dataclass(frozen=True)
class Launch:
    """What it is told on its command line. It has nothing of the user's data."""

    trainer: int
    workers: int
    slots: int
    arena: int  # these three are file descriptors
    requests: int
    replies: int
    modules: list[str]


def main() -> None:
    launch = Launch(**json.loads(sys.argv[1]))
    # A scheduler sends these to all processes of a job, and it is for the trainer to say what they mean.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, lambda *_: None)
    for descriptor in (launch.arena, launch.requests, launch.replies):
        os.set_inheritable(descriptor, False)
    with suppress(ValueError, OSError):  # more open files save opening the cache's entries again
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    torch.set_num_threads(1)
    for name in launch.modules:
        importlib.import_module(name)
    arena = Arena(OpenFile(launch.arena), launch.slots)
    server = Server(arena, launch.replies)
    workers: list[int] = []
    while os.getppid() == launch.trainer:
        if select.select([0], [], [], POLL_SECONDS)[0]:
            request = os.read(0, NUMBER.size)
            if request in (b"", STOP):
                break
            server.serve(*NUMBER.unpack(request))
            if not workers:  # the first request has loaded the dataset, which the workers then share too
                gc.freeze()  # or each worker's collector would copy the pages of all objects
                gc.enable()  # which was off, to import sooner
                workers = [_fork(server, launch.requests) for _ in range(launch.workers)]
        server.keep_board()
        if ended := _ended(workers):
            workers.remove(ended[0])
            arena.board[0, Field.EXIT_CODE] = ended[1]
            break
    for pid in workers:
        os.kill(pid, signal.SIGKILL)
    for pid in workers:
        os.waitpid(pid, 0)
    os.killpg(0, signal.SIGKILL)  # itself, and whatever a user's step has started


def _fork(server: Server, requests: int) -> int:
    supervisor = os.getpid()
    if pid := os.fork():
        return pid
    try:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.nice(_NICENESS)
        server.serve_forever(requests, supervisor)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _ended(workers: list[int]) -> tuple[int, int] | None:
    """A worker that has ended, and its exit code."""
    for pid in workers:
        if (found := os.waitpid(pid, os.WNOHANG))[0]:
            return pid, os.waitstatus_to_exitcode(found[1])
    return None
