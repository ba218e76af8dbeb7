"""Starts and ends the supervisor with its workers, and holds the pipes to them."""

from __future__ import annotations

import json
import os
import select
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import asdict

from ...runtime.allowances import OpenFile
from .arena import Arena, BoardField
from .protocol import NUMBER, STOP, Launch

_STOP_SECONDS = 1.0
_PROGRAM = (
    "import gc, json, sys; gc.disable(); sys.path[:] = json.loads(sys.argv.pop()); "
    "from paimon_windows.loader.workers.supervisor import main; main()"
)
_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    "CUDA_VISIBLE_DEVICES": "",
}


class ProcessTree:
    """The supervisor, and the workers that it forks. Sending to them raises `BrokenPipeError` once they are gone."""

    def __init__(self, count: int, arena: Arena, modules: list[str]):
        self._arena = arena
        # The far ends close here when this returns, so that a pipe ends when the last process does.
        requests, self._to_workers = map(OpenFile, os.pipe())
        orders, self._to_supervisor = map(OpenFile, os.pipe())
        self._replies, replies = map(OpenFile, os.pipe())
        self._poll = select.poll()
        self._poll.register(self._replies.descriptor, select.POLLIN)
        launch = Launch(
            trainer=os.getpid(),
            workers=count,
            slots=len(arena.board),
            arena=arena.file.descriptor,
            requests=requests.descriptor,
            replies=replies.descriptor,
            modules=modules,
        )
        paths = [each for each in sys.path if isinstance(each, str)]
        self.supervisor = subprocess.Popen(
            [sys.executable, "-P", "-c", _PROGRAM, json.dumps(asdict(launch)), json.dumps(paths)],
            stdin=orders.descriptor,
            env=os.environ | _ENVIRONMENT,
            pass_fds=(launch.arena, launch.requests, launch.replies),
            process_group=0,  # so that Ctrl-C reaches only the trainer, and one signal ends them all
        )

    def send_to_workers(self, slot: int) -> None:
        os.write(self._to_workers.descriptor, NUMBER.pack(slot))

    def send_to_supervisor(self, slot: int) -> None:
        os.write(self._to_supervisor.descriptor, NUMBER.pack(slot))

    def receive(self, seconds: float) -> list[int]:
        """The slots whose replies have come, or come within that time. Raises `EOFError` once all are gone."""
        if not self._poll.poll(1000 * seconds):
            return []
        numbers = os.read(self._replies.descriptor, 1 << 16)
        if not numbers:
            raise EOFError
        return [number for (number,) in NUMBER.iter_unpack(numbers)]

    @property
    def has_ended(self) -> bool:
        return self.supervisor.poll() is not None

    def how_it_ended(self) -> str:
        """Of the worker that died, or else of the supervisor."""
        code = int(self._arena.board[0, BoardField.EXIT_CODE]) or self.supervisor.returncode or 0
        if code < 0:
            return f"was killed by signal {-code}"
        return f"ended with status {code}, and may have printed why"

    def end(self, is_listening: bool) -> None:
        """A supervisor that is still importing does not listen, and is killed at once."""
        with suppress(OSError, subprocess.TimeoutExpired):
            os.write(self._to_supervisor.descriptor, STOP)
            self.supervisor.wait(_STOP_SECONDS if is_listening else 0)
        with suppress(OSError):
            os.killpg(self.supervisor.pid, signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):
            self.supervisor.wait(_STOP_SECONDS)
