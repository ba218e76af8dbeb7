"""`RawArray`: bytes that already are an array."""

from __future__ import annotations

import warnings

import numpy as np
import torch

from .options import BadValue, RawArray

# torch warns once per process that a buffer is read-only. Ours are only ever read, so that warning is spent here.
with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    torch.frombuffer(b"\0", dtype=torch.uint8)


def copy_raw(payload: bytes | memoryview | None, options: RawArray, out: np.ndarray) -> None:
    """Copies one value into `out`, which has `options.shape` and the machine's byte order."""
    if payload is None:
        raise BadValue("the value is null. Fill it in, or leave the row out with where=.")
    if len(payload) != options.nbytes:
        raise BadValue(
            f"it has {len(payload):,} bytes, but a RawArray of shape {options.shape} and dtype {options.dtype} has "
            f"{options.nbytes:,}. Correct the shape or dtype in decode=."
        )
    # NumPy makes the copy: it swaps bytes on the way, and starts no thread pool inside a worker.
    out[...] = torch.frombuffer(payload, dtype=torch.uint8).numpy().view(options.dtype).reshape(options.shape)
