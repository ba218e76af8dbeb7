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

import pyarrow as pa
import torch

from ...runtime.allowances import OpenFile
from ...runtime.jobs import POLL_SECONDS
from ...runtime.threads import MAX_HELPERS
from .arena import Arena, BoardField
from .protocol import NUMBER, STOP, Launch
from .serving import Server

_NICENESS = 5  # so that the trainer gets a core whenever it wants one
_STANDARD_INPUT = 0


def main() -> None:
    launch = Launch(**json.loads(sys.argv[1]))
    _prepare_process(launch)
    workers = _supervise(launch)
    for pid in workers:
        os.kill(pid, signal.SIGKILL)
    for pid in workers:
        os.waitpid(pid, 0)
    os.killpg(0, signal.SIGKILL)  # itself, and whatever a user's step has started


def _prepare_process(launch: Launch) -> None:
    # A scheduler sends these to all processes of a job, and it is for the trainer to say what they mean.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, lambda *_: None)
    for descriptor in (launch.arena, launch.requests, launch.replies):
        os.set_inheritable(descriptor, False)
    with suppress(ValueError, OSError):  # more open files save opening the cache's entries again
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    torch.set_num_threads(1)
    pa.set_io_thread_count(MAX_HELPERS)  # Arrow gives an S3 client as many connections, and otherwise 25
    for name in launch.modules:
        importlib.import_module(name)


def _supervise(launch: Launch) -> list[int]:
    """Until it is told to stop, or the trainer or a worker has died. Returns the workers that are left."""
    arena = Arena(OpenFile(launch.arena), launch.slots)
    server = Server(arena, launch.replies)
    workers: list[int] = []
    while os.getppid() == launch.trainer:
        readable, _, _ = select.select([_STANDARD_INPUT], [], [], POLL_SECONDS)
        if readable:
            request = os.read(_STANDARD_INPUT, NUMBER.size)
            if request in (b"", STOP):
                break
            server.serve(*NUMBER.unpack(request))
            if not workers:  # the first request has loaded the dataset, which the workers then share too
                gc.freeze()  # or each worker's collector would copy the pages of all objects
                gc.enable()  # which was off, to import sooner
                workers = [_fork(server, launch.requests) for _ in range(launch.workers)]
        server.keep_board()
        exit_code = _remove_ended(workers)
        if exit_code is not None:
            arena.board[0, BoardField.EXIT_CODE] = exit_code
            break
    return workers


def _fork(server: Server, requests: int) -> int:
    supervisor = os.getpid()
    pid = os.fork()
    if pid:
        return pid
    try:
        os.dup2(os.open(os.devnull, os.O_RDONLY), _STANDARD_INPUT)
        os.nice(_NICENESS)
        server.serve_forever(requests, supervisor)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _remove_ended(workers: list[int]) -> int | None:
    """Takes a worker that has ended off the list, and returns its exit code."""
    for pid in workers:
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            workers.remove(pid)
            return os.waitstatus_to_exitcode(status)
    return None
