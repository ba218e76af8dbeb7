"""Decodes cameras' frames to the JPEGs that `materialize` stores, on all cores."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np

from ..dataset.columns.in_order import Handover, InOrder
from ..dataset.reader.member import FilledMember
from ..runtime.node import rank_cores
from .inputs import Inputs
from .parts import EpisodePart
from .readers import ColumnReaders, ReaderProcesses, ReaderThreads, bytes_ahead
from .reading import frame_bytes

STEP_FRAMES = 120  # are decoded at once. It is a multiple of the usual lengths of a group of pictures
# Over a tenth of a frame's time holds the interpreter's lock, so threads serve only a few cores. Processes take some
# seconds to start, which so many frames make up for.
_LEAST_CORES_FOR_PROCESSES = 4
LEAST_FRAMES_FOR_PROCESSES = 30_000
_USUAL_PACKING = 8


def jpeg_readers(
    inputs: Inputs, parts: Sequence[EpisodePart], world_size: int
) -> tuple[ColumnReaders[list[bytes]], int]:
    """Those that suit so much work, and the most frames that they should be given at once."""
    total = sum(len(part.frames) * len(part.lacking) for part in parts)
    processes = None
    if rank_cores(world_size) >= _LEAST_CORES_FOR_PROCESSES and total >= LEAST_FRAMES_FOR_PROCESSES:
        processes = ReaderProcesses.if_usable(_read_jpegs, inputs, world_size)
    if processes is None:
        return ReaderThreads(_read_jpegs, inputs, world_size), STEP_FRAMES

    # Whole episodes, unless they are too few for the processes or too long for the memory.
    jpeg_bytes = max(map(frame_bytes, inputs.member.columns.values())) / _USUAL_PACKING
    frames_ahead = min(total, bytes_ahead(world_size) / jpeg_bytes)
    steps = int(frames_ahead / processes.most_reads / STEP_FRAMES)
    return processes, max(1, steps) * STEP_FRAMES


def _read_jpegs(member: FilledMember, camera: str, windows: range, hints: InOrder) -> list[bytes]:
    jpegs = []
    before = hints.before
    for start in range(0, len(windows), STEP_FRAMES):
        step = windows[start : start + STEP_FRAMES]
        after = hints.after if step.stop == windows.stop else Handover()
        rows = member.frames.rows(np.array(step))
        with closing(after):
            jpegs += member.columns[camera].read(rows, None, replace(hints, before=before, after=after)).data
        before = after
    return jpegs
