"""Where transforms get their randomness: from the windows of the batch at hand, never from global state."""

from __future__ import annotations

import itertools
import os
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .. import arguments
from ..plan.hashing import derive, hashes

# The keys of the windows that the running step has, and the numbers for its calls that name no view.
_step: ContextVar[tuple[np.ndarray, Iterator[int]] | None] = ContextVar("step", default=None)


@dataclass(frozen=True)
class Draws:
    """What the randomness of one batch comes from."""

    epoch_key: int
    windows: np.ndarray
    rank: int

    def keys(self) -> np.ndarray:
        return hashes(derive(self.epoch_key), self.windows)


def parse_view(view: Any) -> int | None:
    if view is None:
        return None
    return arguments.integer("view", view, 0, 2**63)


def fresh_keys(count: int) -> np.ndarray:
    """Keys for windows that no loader or sampler names. They take one draw of torch's global generator."""
    drawn = int(torch.randint(2**62, (), device="cpu"))
    return hashes(derive(drawn, int(os.environ.get("RANK", 0))), np.arange(count))


def window_keys(count: int, view: int | None) -> np.ndarray:
    """A uint64 key for each window of the batch at hand, from the seed, the epoch, the window and the view."""
    step = _step.get()
    if step is None:
        return fresh_keys(count)
    keys, next_views = step
    if view is None:
        view = next(next_views)
    if len(keys) != count:  # a callable has reshaped the batch
        keys = hashes(np.bitwise_xor.reduce(keys), np.arange(count))
    if view == 0:
        return keys
    return hashes(derive(view), keys)


def windows_in_step() -> int:
    """How many windows the running step was given, or 0 outside of one."""
    step = _step.get()
    if step is None:
        return 0
    keys, _ = step
    return len(keys)


@contextmanager
def drawing_from(keys: np.ndarray, first_view: int = 0) -> Iterator[None]:
    token = _step.set((keys, itertools.count(first_view)))
    try:
        yield
    finally:
        _step.reset(token)


@contextmanager
def borrowed_globals(device: torch.device) -> Iterator[Callable[[int], None]]:
    """Gives a function that seeds the global generators of torch, NumPy and Python, and puts them back in the end."""
    generators = [torch.default_generator]
    if device.type == "cuda":
        generators.append(torch.cuda.default_generators[device.index])

    def seed(value: int) -> None:
        for generator in generators:
            generator.manual_seed(value)
        np.random.seed([value >> 32, value & 0xFFFFFFFF])
        random.seed(value)

    torch_states = [generator.get_state() for generator in generators]
    numpy_state = np.random.get_state()
    python_state = random.getstate()
    try:
        yield seed
    finally:
        for generator, state in zip(generators, torch_states, strict=True):
            generator.set_state(state)
        np.random.set_state(numpy_state)
        random.setstate(python_state)
