"""The other ways to read the same windows, each as a map-style dataset with uint8 output."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch

from paimon_windows import EncodedImage
from paimon_windows.media.images.decoding import ImageDecoder

from .workloads import COMPONENTS, Workload


def _tensors(arrays: dict[str, np.ndarray]) -> dict[str, torch.Tensor]:
    return {
        name: torch.from_numpy(a).movedim(-1, -3) if a.dtype == np.uint8 else torch.from_numpy(a)
        for name, a in arrays.items()
    }


class _Peer(torch.utils.data.Dataset[Any]):
    def __init__(self, workload: Workload):
        self.workload = workload
        self.decoder = ImageDecoder(EncodedImage())
        self.offsets = workload.offsets
        self.anchors = np.array(workload.anchors)

    def __len__(self) -> int:
        return len(self.anchors)

    def empty(self, *leading: int) -> dict[str, np.ndarray]:
        image = (*self.workload.footage.size, 3)
        return {
            name: np.empty((*leading, len(offsets), *image), np.uint8)
            if name in self.workload.cameras
            else np.empty((*leading, len(offsets), COMPONENTS), np.float32)
            for name, offsets in self.offsets.items()
        }


class Hdf5(_Peer):
    """As such datasets are usually written: a sample at a time, a slice of each column, and default collation."""

    def __init__(self, workload: Workload, path: Path, group: str):
        super().__init__(workload)
        self.path = path
        self.group = group

    @cached_property
    def columns(self) -> dict[str, h5py.Dataset]:
        file = h5py.File(self.path, "r")
        return {name: file[f"{self.group}/{name}" if name in self.workload.cameras else name] for name in self.offsets}

    def stored(self, name: str, index: int) -> np.ndarray:
        anchor, offsets = int(self.anchors[index]), self.offsets[name]
        return self.columns[name][anchor + offsets.start : anchor + offsets.stop]

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        sample = {name: self.stored(name, index) for name in self.offsets}
        if self.group == "encoded":
            frames = self.empty()
            for name in self.workload.cameras:
                for value, out in zip(sample[name], frames[name], strict=True):
                    self.decoder.decode(value.data, out)
                sample[name] = frames[name]
        return _tensors(sample)


class TunedHdf5(Hdf5):
    """The fastest that we could make it: numbers in memory, and frames read or decoded straight into the batch."""

    @cached_property
    def numbers(self) -> dict[str, np.ndarray]:
        return {name: column[:] for name, column in self.columns.items() if name not in self.workload.cameras}

    def __getitems__(self, indices: Sequence[int]) -> dict[str, torch.Tensor]:
        batch, anchors = self.empty(len(indices)), self.anchors[indices]
        for name, values in self.numbers.items():
            batch[name] = values[anchors[:, None] + np.array(self.offsets[name])]
        for name in self.workload.cameras:
            if self.group == "encoded":
                for index, window in zip(indices, batch[name], strict=True):
                    for value, out in zip(self.stored(name, index), window, strict=True):
                        self.decoder.decode(value.data, out)
            else:
                column, shape = self.columns[name].id, batch[name].shape[1:]
                source, target = column.get_space(), h5py.h5s.create_simple(shape)
                for first, window in zip((anchors + self.offsets[name].start).tolist(), batch[name], strict=True):
                    source.select_hyperslab((first, 0, 0, 0), shape)
                    column.read(target, source, window)
        return _tensors(batch)


class Lance(_Peer):
    """One `take` for each column of a batch, and frames decoded straight into the batch."""

    def __init__(self, workload: Workload, uri: str, storage_options: dict[str, str] | None):
        super().__init__(workload)
        self.uri = uri
        self.storage_options = storage_options

    @cached_property
    def dataset(self) -> Any:
        import lance  # only in the process that reads, since it is not safe to fork

        return lance.dataset(self.uri, storage_options=self.storage_options)

    def __getitems__(self, indices: Sequence[int]) -> dict[str, torch.Tensor]:
        batch = self.empty(len(indices))
        for offsets in set(self.offsets.values()):
            names = [name for name in batch if self.offsets[name] == offsets]
            taken = self.dataset.take((self.anchors[indices][:, None] + np.array(offsets)).ravel(), names)
            for name in names:
                column = taken[name].combine_chunks()
                if name not in self.workload.cameras:
                    batch[name][...] = column.flatten().to_numpy().reshape(batch[name].shape)
                    continue
                for value, out in zip(column, batch[name].reshape(-1, *batch[name].shape[2:]), strict=True):
                    data = memoryview(value.as_buffer()).cast("B")
                    if self.workload.footage.encoding == "raw":
                        out.reshape(-1)[:] = data
                    else:
                        self.decoder.decode(data, out)
        return _tensors(batch)


def _raw_frames(size: tuple[int, int], values: list[bytes]) -> torch.Tensor:
    return torch.from_numpy(np.stack([np.frombuffer(value, np.uint8).reshape(*size, 3) for value in values])).movedim(
        -1, -3
    )


def pypaimon_windows(workload: Workload, catalog: dict[str, str]) -> Any:
    from pypaimon import CatalogFactory
    from pypaimon.multimodal.table import MultimodalTable
    from pypaimon.multimodal.window_transforms import images_to_tensor, to_tensor

    opened = CatalogFactory.create(catalog)
    images: Callable[..., Any] = partial(images_to_tensor, return_uint8=True)
    if workload.footage.encoding == "raw":
        images = partial(_raw_frames, workload.footage.size)
    transforms = {name: images if name in workload.cameras else to_tensor for name in workload.offsets}
    query = MultimodalTable(opened, "bench.blob", opened.get_table("bench.blob")).scan()
    return query.to_contiguous_window_dataset(
        columns=list(transforms), frame_offsets=workload.offsets, column_transforms=transforms
    )


def reconnect(worker: int) -> None:
    """A forked pypaimon dataset stalls on its parent's S3 connections. A pickled copy has its own."""
    dataset = torch.utils.data.get_worker_info().dataset
    vars(dataset).update(vars(pickle.loads(pickle.dumps(dataset))), inherited=dict(vars(dataset)))
