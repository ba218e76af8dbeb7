"""Frames that are decoded already, such as a robot's, treated as a dataset treats those of its table."""

from __future__ import annotations

from typing import TypeVar

import numpy as np
import torch

from ...errors import ArgumentError
from ...media import pixels
from ...media.options import MODE_CHANNELS, BadValue, ImageOptions, numpy_dtype

Frames = TypeVar("Frames", torch.Tensor, np.ndarray)

_MOST_CHANNELS = max(MODE_CHANNELS.values())
_TAKES = "An EncodedImage takes a decoded uint8 frame, (C, H, W) or with axes before those"


def as_in_a_dataset(frames: Frames, options: ImageOptions) -> Frames:
    """The work is done on the CPU, by the dataset's own code, since no other gives the same pixels."""
    _require_frames(frames)
    if isinstance(frames, np.ndarray):
        return _each_treated(frames, options)
    treated = _each_treated(frames.cpu().numpy(), options)
    return torch.from_numpy(treated).to(frames.device)


def _require_frames(frames: object) -> None:
    if not isinstance(frames, torch.Tensor | np.ndarray):
        raise ArgumentError(f"{_TAKES}, not a {type(frames).__name__}.", remedy="Give a tensor or a NumPy array.")
    dtype = str(frames.dtype).removeprefix("torch.")
    if dtype != "uint8":
        raise ArgumentError(
            f"{_TAKES}, but this one is {dtype}.",
            remedy="Call it before the frame is scaled, or turn 0..1 back with (frame * 255).round().to(torch.uint8).",
        )
    shape = tuple(frames.shape)
    if len(shape) < 3 or 0 in shape[-3:]:
        raise ArgumentError(
            f"{_TAKES}, but this one has the shape {shape}.", remedy="For a grey picture (H, W), give frame[None]."
        )
    channels, _, width = shape[-3:]
    if width <= _MOST_CHANNELS < channels:
        raise ArgumentError(
            f"{_TAKES}, but the shape {shape} has its channels last.",
            remedy="Give frame.movedim(-1, -3), or np.moveaxis(frame, -1, -3).",
        )


def _each_treated(frames: np.ndarray, options: ImageOptions) -> np.ndarray:
    """The result has its channels last in memory, as a dataset's frames have."""
    *leading, channels, height, width = frames.shape
    if options.mode is not None:
        channels = MODE_CHANNELS[options.mode]
    size = options.size or (height, width)
    out = np.empty((*leading, *size, channels), numpy_dtype(options.dtype or torch.uint8))
    channels_last = np.moveaxis(frames, -3, -1)
    try:
        for index in np.ndindex(*leading):
            out[index] = _treated(channels_last[index], options)
    except BadValue as fault:
        raise ArgumentError(f"The frame does not suit {options}: {fault.cause}.", remedy=fault.remedy) from None
    return np.moveaxis(out, -1, -3)


def _treated(frame: np.ndarray, options: ImageOptions) -> np.ndarray:
    frame = pixels.shaped(frame, options, pixels.UPRIGHT)
    if options.quality is None:
        return frame
    return pixels.from_jpeg(pixels.to_jpeg(frame, options.quality), channels=frame.shape[2])
