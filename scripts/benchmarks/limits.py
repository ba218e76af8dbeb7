"""What two threads reach when they do nothing but decode, or nothing but copy."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import imagecodecs
import numpy as np
import simplejpeg

from .workloads import BATCH, Workload

THREADS = 2


class Limit:
    """Iterates like a loader, but the frames go into two reused buffers and nobody gets them."""

    def __init__(self, workload: Workload, folder: Path, decodes: bool):
        self._workload = workload
        self._columns = []
        with h5py.File(folder / "frames.h5") as file:
            for name in workload.cameras:
                if decodes:
                    self._columns.append([value.tobytes() for value in file[f"encoded/{name}"][:]])
                else:
                    pixels = file[f"pixels/{name}"]
                    self._columns.append(
                        np.asarray(np.memmap(file.filename, np.uint8, "r", pixels.id.get_offset(), pixels.shape))
                    )
        self._move: Callable[..., object] = self._decode if decodes else np.copyto
        self._buffers = np.zeros((THREADS, BATCH, workload.frames, *workload.footage.size, 3), np.uint8)

    def _decode(self, window: np.ndarray, values: list[bytes]) -> None:
        for value, out in zip(values, window, strict=True):
            if self._workload.footage.encoding == "jpeg":
                simplejpeg.decode_jpeg(value, buffer=out)
            else:
                imagecodecs.png_decode(value, out=out)

    def _run(self, buffer: np.ndarray, anchors: np.ndarray) -> None:
        for number, anchor in enumerate(anchors.tolist()):
            for column in self._columns:
                self._move(buffer[number % BATCH], column[anchor + 1 - self._workload.frames : anchor + 1])

    def __iter__(self) -> Iterator[dict[str, np.ndarray]]:
        anchors = np.random.default_rng().permutation(self._workload.anchors)
        frames = self._workload.frames * len(self._columns)
        with ThreadPoolExecutor(THREADS) as pool:
            for stretch in np.array_split(anchors, max(1, len(anchors) * frames // 2000)):
                list(pool.map(self._run, self._buffers, np.array_split(stretch, THREADS)))
                yield {"state": stretch}
