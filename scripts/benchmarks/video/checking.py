"""Compares the frames of every side with those that PyAV decodes from the original files."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import dropwhile, islice
from pathlib import Path

import av
import click
import torch

from ..measuring import isolated
from .data import CLIPS
from .shapes import CAMERAS, EPISODES, FPS, LENGTH, resized, video_file
from .sides import Case

_LEAST_DECIBELS = 35
_FRAMES = 2


def check_frames(cases: Sequence[Case]) -> dict[str, float]:
    """Each case's PSNR in dB, by its name. It must be high, and higher than against the frames before and after."""
    return isolated(_check, [replace(case, frames=_FRAMES, episodes=min(case.episodes, CLIPS)) for case in cases])


def _check(cases: Sequence[Case]) -> dict[str, float]:
    found = {}
    for case in cases:
        windows = _some_windows(case)
        earlier, same, later = (_decibels(case.folder, windows, shift) for shift in (-1, 0, 1))
        if same < _LEAST_DECIBELS or same <= max(earlier, later):
            raise click.ClickException(
                f"{case.name} gives other frames than {case.folder.name} has: {same:.1f} dB, where the frames before "
                f"and after have {earlier:.1f} and {later:.1f}."
            )
        found[case.name] = same
    return found


def _some_windows(case: Case) -> dict[int, dict[str, torch.Tensor]]:
    """By their rows, away from the ends of episodes. They are the same for all sides that let one choose."""
    dataset = case.dataset()
    if case.side == "streaming":
        inner = (sample for sample in dataset if _FRAMES <= sample["frame_index"] < LENGTH - 1)
        return {int(sample["index"]): sample for sample in islice(inner, case.episodes)}
    rows = [episode * LENGTH + 47 + 29 * episode for episode in range(case.episodes)]
    return {row: dataset[row] for row in rows}


def _decibels(folder: Path, windows: dict[int, dict[str, torch.Tensor]], shift: int) -> float:
    errors = []
    for row, window in windows.items():
        for camera in CAMERAS:
            expected = _around(folder, camera, row)[1 + shift :][:_FRAMES]
            errors.append((window[camera].float() - expected).square().mean())
    error = float(torch.stack(errors).mean())
    if error == 0:
        return math.inf
    return 10 * math.log10(255**2 / error)


@functools.cache
def _around(folder: Path, camera: str, row: int) -> torch.Tensor:
    """The frames of that row's window, with one before and one after."""
    file, first = divmod(row - _FRAMES, EPISODES * LENGTH)
    with av.open(str(folder / "lerobot" / video_file(camera, file))) as container:
        container.seek(first * av.time_base // FPS)
        frames = dropwhile(lambda frame: round(frame.time * FPS) < first, container.decode(video=0))
        pixels = [torch.from_numpy(frame.to_ndarray(format="rgb24")) for frame in islice(frames, _FRAMES + 2)]
    return resized(torch.stack(pixels).permute(0, 3, 1, 2))
