"""Where transforms get their randomness: from the windows of the batch at hand, never from global state."""

from __future__ import annotations

import itertools
import os
import random
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import torch

from ..plan.hashing import derive, hashes

_batch_keys: ContextVar[np.ndarray | None] = ContextVar("batch_keys", default=None)
_direct_calls = itertools.count()


def sample_keys(count: int) -> np.ndarray:
    """A uint64 key for each sample of the batch being transformed.

    Inside a loader, these come from the seed, the epoch and the window. In a direct call they are new each time,
    and follow from `torch.manual_seed` and the number of calls so far.
    """
    keys = _batch_keys.get()
    if keys is None:
        keys = np.array([derive(torch.initial_seed(), int(os.environ.get("RANK", 0)), next(_direct_calls))], np.uint64)
    elif len(keys) == count:
        return keys
    return hashes(np.bitwise_xor.reduce(keys), np.arange(count))


@contextmanager
def drawing_from(keys: np.ndarray | None) -> Iterator[None]:
    token = _batch_keys.set(keys)
    try:
        yield
    finally:
        _batch_keys.reset(token)


@contextmanager
def seeded_globals(seed: int, device: torch.device) -> Iterator[None]:
    """Seeds the global generators of torch, NumPy and Python for a user's callable, and then puts them back."""
    generators = [torch.default_generator]
    if device.type == "cuda":
        generators.append(torch.cuda.default_generators[device.index])
    torch_states = [generator.get_state() for generator in generators]
    numpy_state, python_state = np.random.get_state(), random.getstate()
    try:
        for generator in generators:
            generator.manual_seed(seed)
        np.random.seed([seed >> 32, seed & 0xFFFFFFFF])
        random.seed(seed)
        yield
    finally:
        for generator, state in zip(generators, torch_states, strict=True):
            generator.set_state(state)
        np.random.set_state(numpy_state)
        random.setstate(python_state)
