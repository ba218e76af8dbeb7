"""Lets the transform that a model is trained with serve `derive`, whose batches have no frame axis."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch

from ..transforms.image import ImageTransform
from ..transforms.layouts import axis_of
from ..transforms.stages import Transform


def for_single_frames(transform: Any) -> Transform:
    """An `ImageTransform` of windows takes each frame as a window of its own. All else stays as it is."""
    if isinstance(transform, list | tuple):
        return [_entry(each) for each in transform]
    return [_entry(transform)]


def _entry(entry: Any) -> Any:
    if not isinstance(entry, Mapping):
        return entry
    steps = dict(entry)
    for column, step in entry.items():
        if isinstance(step, ImageTransform) and "F" in step.input_layout:
            steps[column] = partial(_as_windows, step)
    return steps


def _as_windows(transform: ImageTransform, frames: Any) -> torch.Tensor:
    lacks_frame_axis = isinstance(frames, torch.Tensor) and frames.ndim == len(transform.input_layout)
    if not lacks_frame_axis:
        return transform(frames)
    windows = transform(frames.unsqueeze(axis_of("F", transform.input_layout)))
    return windows.squeeze(axis_of("F", transform.layout))
