"""What a dataset and a mixture share: being a map-style torch dataset, and the way to the device."""

from __future__ import annotations

import copy
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, SupportsIndex

import numpy as np
import torch

from ..device.copies import BatchDict, parse_device, with_index
from ..errors import ArgumentError, WindowIndexError
from ..table.joined_tables import Versions
from ..transforms.pipeline import Phase, Pipeline
from .reader.reader import Reader, Step
from .statistics.measured import note_measured
from .statistics.of_frames import statistics_of
from .statistics.of_windows import Derivation, derived_statistics
from .statistics.summary import Statistics
from .stock_loader.draws import draws_of
from .stock_loader.omissions import note_transform, omissions_for
from .stock_loader.requests import SampleRequest
from .stock_loader.samples import from_collated, samples_of


class BaseDataset(torch.utils.data.Dataset[dict[str, Any]]):
    def _start(self, reader: Reader) -> None:
        self._reader = reader
        self._omissions = omissions_for(reader)
        self._other_readers: dict[Versions, Reader] = {}

    def _with_reader(self, reader: Reader) -> Self:
        twin = copy.copy(self)
        twin._start(reader)
        if reader.stages is self._reader.stages:  # so the to_device of either serves both
            twin._omissions = self._omissions
        return twin

    def _remember(self, reader: Reader) -> None:
        """Keeps a reader of other versions for a sampler's indices, so that new workers inherit it. Older ones go."""
        newest = dict(list(self._other_readers.items())[-1:])  # which workers may still be reading
        self._other_readers = newest | {reader.versions: reader}

    def _reader_at(self, versions: Versions) -> Reader:
        if versions == self._reader.versions:
            return self._reader
        if versions not in self._other_readers:
            self._remember(self._reader.at(versions))
        return self._other_readers[versions]

    def __len__(self) -> int:
        return len(self._reader)

    def __getitem__(self, index: Any) -> Any:
        """One sample, or a list of them for a slice. Samples are never transformed."""
        if isinstance(index, slice):
            return self.__getitems__(range(*index.indices(len(self))))
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Iterable[Any]) -> list[dict[str, Any]]:
        """Several samples in one read."""
        request = SampleRequest(indices)
        if not request.indices:
            return []
        self._omissions.note_request(request, self._reader)
        reader = self._reader_at(request.versions_for(self._reader))
        reader.require_windows()
        windows = np.array([_window(index, len(reader)) for index in request.indices])
        with reader.demands.unscheduled.followed():
            samples = samples_of(reader.read(Step(windows)), len(windows), reader.unlike)
        return request.marked(samples)

    def to_device(self, batch: Mapping[str, Any], device: torch.device | str | int | None) -> BatchDict:
        """Copies a batch from a stock `DataLoader` to the device, and transforms it there.

        If the batch came through a `WindowSampler`, random transforms draw as they do in a `WindowLoader`.
        """
        if not isinstance(batch, Mapping):
            raise ArgumentError(
                f"to_device takes a collated batch, which is a dict, not a {type(batch).__name__}.",
                remedy="Give it a batch as the DataLoader does.",
            )
        target = with_index(parse_device(device))
        note_transform(self._omissions, self._reader)
        pipeline = Pipeline(self._reader.stages, self._reader.unlike)
        pending = pipeline.start(*from_collated(batch, self._reader, pipeline), draws_of(batch, self._reader))
        pending = pipeline.advance(pending, Phase.IN_WORKERS, torch.device("cpu"))
        moved = pending.map_tensors(lambda tensor: tensor.to(target, non_blocking=target.type == "cuda"))
        return pipeline.finish(moved, target)

    def stats(
        self,
        columns: str | Sequence[str] | Mapping[str, Derivation],
        *,
        max_frames: int | None = 2048,
        seed: int = 0,
        layouts: Mapping[str, str] | None = None,
    ) -> dict[str, Statistics]:
        """Statistics of each column over the frames, not the windows. They are cached for each snapshot.

        A loader on this dataset's `Source` then refuses a state that would take it back to other rows.

        Args:
            columns: Numeric or image columns of the dataset. Or `{name: callable}`: each callable gets untransformed
                batches of all the windows, and the first axis of what it returns is pooled. That is never cached.
            max_frames: Images are measured on this many frames, chosen by `seed`. None takes all.
            seed: Chooses those frames, and the sample behind the quantiles of a large column.
            layouts: Marks other columns as images, by the axes of a frame, such as `{"depth": "HW"}`.
        """
        self._reader.require_windows()
        if isinstance(columns, Mapping) and any(map(callable, columns.values())):
            found = derived_statistics(self._reader, columns, seed)
        else:
            found = statistics_of(self._reader, columns, max_frames, seed, layouts)
        note_measured(self._reader)
        return found


def _window(index: SupportsIndex, count: int) -> int:
    try:
        number = operator.index(index)
    except TypeError:
        raise ArgumentError(
            f"A window's index must be an integer, not {index!r}.", remedy="Give a number, or a slice."
        ) from None
    if not -count <= number < count:
        raise WindowIndexError(
            f"There is no window {number}: the dataset has {count:,}.", remedy="Give an index below len(dataset)."
        )
    return int(number) % count
