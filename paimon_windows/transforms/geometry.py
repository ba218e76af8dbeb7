"""Layouts, and crops and flips that differ from sample to sample, as batched operations."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from ..errors import ArgumentError

LAYOUTS = ("HWC", "CHW", "DHWC", "CDHW", "FHWC", "FCHW", "CFHW", "FDHWC", "FCDHW", "CFDHW")
# torch cannot index or flip its wider unsigned types, and moving values does not care about their sign.
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


def parse_layout(name: str, layout: Any) -> str:
    spelled = layout.upper().replace("T", "F") if isinstance(layout, str) else layout
    if spelled not in LAYOUTS:
        raise ArgumentError(
            f"{name}={layout!r} is not supported. The layouts are {', '.join(LAYOUTS)}; T may stand for F."
        )
    return str(spelled)


def round_away(values: np.ndarray) -> np.ndarray:
    """To the nearest integer, with halves away from zero."""
    return (np.sign(values) * np.floor(np.abs(values) + 0.5)).astype(np.int64)


def _indices(values: np.ndarray, x: torch.Tensor) -> torch.Tensor:
    # From pageable memory, this copy would wait for everything queued on the stream.
    indices = torch.from_numpy(np.ascontiguousarray(values))
    return (indices.pin_memory() if x.is_cuda else indices).to(x.device, non_blocking=x.is_cuda)


def crop(x: torch.Tensor, cuts: dict[int, tuple[np.ndarray, int]]) -> torch.Tensor:
    """`cuts` gives, for an axis, each sample's corner and the size to keep."""
    varying = {}
    for axis, (corners, size) in sorted(cuts.items()):
        if (corners == corners[0]).all():
            x = x.narrow(axis, int(corners[0]), size)
        else:
            varying[axis] = corners, size
    if not varying:
        return x
    # A view with one more axis for each corner, from which one index takes every sample's own.
    shape = [varying[axis][1] if axis in varying else extent for axis, extent in enumerate(x.shape)]
    corner_counts = [x.shape[axis] - shape[axis] + 1 for axis in varying]
    # Inner axes go in memory order, so that the copy runs along whole lines of pixels.
    inner = sorted(range(1, x.ndim), key=x.stride().__getitem__, reverse=True)
    view = x.view(_SIGNED.get(x.dtype, x.dtype)).as_strided(
        [len(x), *corner_counts, *(shape[axis] for axis in inner)], [x.stride(axis) for axis in (0, *varying, *inner)]
    )
    picks = _indices(np.stack([np.arange(len(x)), *(corners for corners, _ in varying.values())]), x)
    return view[tuple(picks)].view(x.dtype).permute(0, *(1 + inner.index(axis) for axis in range(1, x.ndim)))


def mirror(x: torch.Tensor, chosen: np.ndarray, axis: int) -> torch.Tensor:
    """Flips the chosen samples of `x`, in place."""
    if chosen.any():
        picks, signed = _indices(np.flatnonzero(chosen), x), x.view(_SIGNED.get(x.dtype, x.dtype))
        signed.index_copy_(0, picks, signed.index_select(0, picks).flip(axis))
    return x


def pad(x: torch.Tensor, margins: dict[int, int], fill: torch.Tensor) -> torch.Tensor:
    """Adds a margin to both ends of those axes."""
    padded = fill.expand([extent + 2 * margins.get(axis, 0) for axis, extent in enumerate(x.shape)]).contiguous()
    inside = padded
    for axis, margin in margins.items():
        inside = inside.narrow(axis, margin, x.shape[axis])
    inside.copy_(x)
    return padded
