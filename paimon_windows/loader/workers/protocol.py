"""What the trainer and its worker processes say to each other.

trainer   --- a slot's number, on the pipe of requests --->   whichever worker is free
          <-- the same, on the pipe of replies ------------   once the reply is in that slot
"""

from __future__ import annotations

import copy
import struct
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch

from ... import runtime
from ...dataset.reader.reader import Reader
from ...errors import UnusableWorkers
from ...transforms.stages import Stage, TrainersStep
from .notices import Notices
from .work import Work

NUMBER = struct.Struct("<H")  # of a slot. A pipe moves so few bytes whole, so all workers can share one.
STOP = b"\xff\xff"


@dataclass(frozen=True)
class Launch:
    """What the supervisor is told on its command line. It has nothing of the user's data."""

    trainer: int  # its process id
    workers: int
    slots: int
    arena: int  # these three are file descriptors
    requests: int
    replies: int
    modules: list[str]


@dataclass(frozen=True)
class Briefing:
    """What all requests of a loader have in common. It is sent once, and again when the data changes."""

    reader: Reader
    is_for_cpu: bool
    default_dtype: torch.dtype

    @classmethod
    def of(cls, reader: Reader, is_for_cpu: bool) -> Briefing:
        """Steps that stay with the trainer, and may hold its model, become place holders."""
        holders: dict[int, TrainersStep] = defaultdict(TrainersStep)  # one for each function

        def for_worker(stage: Stage) -> Stage:
            if stage.is_in_workers or (stage.is_built_in and is_for_cpu):
                return stage
            return replace(stage, function=holders[id(stage.function)])

        twin = copy.copy(reader)
        twin.stages = [list(map(for_worker, stages)) for stages in reader.stages]
        return cls(twin, is_for_cpu, torch.get_default_dtype())


class Request(NamedTuple):
    """For a batch, or for a call. With neither, it only loads the briefing."""

    briefing: tuple[int, int]  # the slot that holds it, and a number that no other briefing has had
    work: Work | None = None
    call: Callable[[Reader], object] | None = None
    is_for_supervisor: bool = False  # which makes a call in the background. Otherwise a worker takes it


@dataclass
class Reply:
    value: Any = None
    error: BaseException | None = None
    counters: runtime.Counters = field(default_factory=runtime.Counters)
    notices: Notices | None = None


def unusable(what: str, error: Exception | None = None) -> UnusableWorkers:
    """`what` is a sentence without its full stop."""
    if error is not None:
        what = f"{what} ({type(error).__name__}: {error})"
    return UnusableWorkers(f"{what}.", remedy='Mend that, or pass worker_type="thread".')
