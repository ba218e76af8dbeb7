"""Rows that are in memory already: tensors, arrays, and lists of strings or bytes."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import xxhash

from ...cache.store.hints import ReadHints
from ...cache.store.inline import Payload, Payloads
from ...digests import digest
from ...errors import ArgumentError, DataError, NoWindows
from ...plan.spec import WindowSpec
from ...table.index.clocks import clock_of
from ...table.index.outlines import Outline
from ..arguments import DatasetArguments
from ..columns.base import Column, ColumnInfo, FrameSpec, Values, to_numpy
from ..columns.decoders import StoredColumn, open_column
from ..index.epochs import EpochRules
from ..index.frames import check_key_types, select_frames
from ..index.scanning import Scanner
from .member import Data, FilledMember


def as_columns(tensors: Any) -> Data:
    """Numbers become tensors on the caller's own memory, which torch shares with a DataLoader's workers."""
    if not isinstance(tensors, Mapping) or not tensors or not all(isinstance(name, str) for name in tensors):
        raise ArgumentError("from_tensors takes a dict from column names to tensors or arrays, with one entry or more.")
    data = {name: _as_column(name, values) for name, values in tensors.items()}
    if len({len(values) for values in data.values()}) > 1:
        lengths = ", ".join(f"{name!r} has {len(values):,}" for name, values in data.items())
        raise ArgumentError(f"The first dimension must be the rows, and so the same in all columns, but {lengths}.")
    return data


def _as_column(name: str, values: Any) -> torch.Tensor | list[Any]:
    try:
        if not isinstance(values, torch.Tensor):
            plain = values.tolist() if isinstance(values, np.ndarray) and values.dtype.kind in "OUS" else values
            if isinstance(plain, list | tuple) and all(isinstance(item, str | bytes | None) for item in plain):
                return list(plain)
            if isinstance(plain, list | tuple) and len({np.shape(item) for item in plain}) > 1:
                return [_as_tensor(item).numpy() for item in plain]  # for a decoder, such as Ragged
            values = plain
        to_numpy((tensor := _as_tensor(values))[:1])
        return tensor
    except (TypeError, ValueError, IndexError, RuntimeError) as error:
        raise ArgumentError(
            f"Column {name!r} must be a CPU tensor or array with an axis for the rows, or a list of strings or bytes "
            f"({error})."
        ) from None


def _as_tensor(values: Any) -> torch.Tensor:
    if isinstance(values, torch.Tensor):
        return values.detach()
    array = np.asarray(values)
    if not array.dtype.isnative or min(array.strides, default=0) < 0:
        array = np.ascontiguousarray(array, array.dtype.newbyteorder("="))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")  # it is only read
        return torch.from_numpy(array)


def _holds_arrays(values: torch.Tensor | list[Any]) -> bool:
    return isinstance(values, list) and isinstance(values[0], np.ndarray)


class _TensorColumn(Column):
    def __init__(self, info: ColumnInfo, tensor: torch.Tensor):
        super().__init__(info)
        self._tensor = tensor

    def _find_frame_spec(self) -> FrameSpec:
        return FrameSpec(tuple(self._tensor.shape[1:]), self._tensor.dtype)

    def read(self, rows: np.ndarray, skip: np.ndarray | None, hints: ReadHints) -> Values:
        # Viewed anew each time, because spawning a worker moves the tensor to shared memory.
        array = to_numpy(self._tensor)
        if not array.flags.c_contiguous:  # take() would copy all of it first
            return Values(array[rows])
        out = hints.allocate((len(rows), *array.shape[1:]), array.dtype)
        return Values(array.take(rows, axis=0, out=out, mode="clip"))


class _ListColumn(Column):
    is_tensor = False

    def __init__(self, info: ColumnInfo, values: list[Any]):
        super().__init__(info)
        self._values = values

    def read(self, rows: np.ndarray, skip: np.ndarray | None, hints: ReadHints) -> Values:
        return Values([self._values[row] for row in rows.tolist()])


class _ListPayloads(Payloads):
    def __init__(self, values: list[Any]):
        self._values = values

    def read(self, rows: list[int], hints: ReadHints) -> Sequence[Payload]:
        return [self._values[row] for row in rows]


class _MemoryRows:
    """The data as one split."""

    name = "the data"

    def __init__(self, data: Data):
        self._data = data
        self.bounds = np.array([0, len(next(iter(data.values())))])

    def array(self, name: str) -> pa.Array:
        values = self._data[name]
        if isinstance(values, list):
            return pa.array(values)
        if values.numel() != len(values):
            raise ArgumentError(f"The key {name!r} must have one value a row, and has the shape {tuple(values.shape)}.")
        return pa.array((values.float() if values.dtype in (torch.float16, torch.bfloat16) else values).numpy().ravel())

    def type_of(self, name: str) -> pa.DataType:
        return self.array(name).type

    def outline(self, outline: Outline, only: Sequence[int] | None = None) -> pa.Table:
        columns = {name: self.array(name) for name in outline.columns} or {"": pa.nulls(self.bounds[1])}
        lines = outline(pa.RecordBatch.from_pydict(columns), 0, self.name)
        return lines if only is None or only else lines[:0]

    def narrow(self, numbers: Sequence[int]) -> None:
        pass


class MemoryMember(FilledMember):
    def __init__(self, data: Data, given: DatasetArguments, spec: WindowSpec):
        self._data, rows = data, _MemoryRows(data)
        if not rows.bounds[-1]:
            raise NoWindows("The tensors are empty, which leaves no samples.")
        lists = {name: values for name in spec.columns if isinstance(values := data[spec.original(name)], list)}
        binary = [name for name, values in lists.items() if any(isinstance(value, bytes) for value in values)]
        for name in spec.keys:
            if isinstance(values := data[name], list) and None in values:
                raise DataError(f"Column {name!r}, row {values.index(None)}: a key must not be None.", name)
        check_key_types(spec, rows.type_of)
        clock = (
            clock_of(spec.time_key, rows.type_of(spec.time_key), spec.time_unit, rows.name) if spec.time_key else None
        )
        rules, scanner = EpochRules.of(given, spec, list(data), rows.type_of), Scanner(rows, {})
        frames = select_frames(spec, scanner, clock, None, None, given.holdouts)
        assert frames is not None
        windows = rules.windows(frames, spec, scanner)
        picks = rules.picks(windows, scanner, lambda: list(rows.array(spec.keys[0]).unique().sort().to_pylist()))
        super().__init__(data, given, rules, scanner, windows, picks, binary)

    @property
    def has_frames(self) -> bool:
        return super().has_frames or any(
            isinstance(v, torch.Tensor) and v[0].nbytes > 4096 for v in self._data.values()
        )

    def _column(self, info: ColumnInfo) -> Column:
        values = self._data[info.stored]

        def plain(info: ColumnInfo) -> Column:
            return _TensorColumn(info, values) if isinstance(values, torch.Tensor) else _ListColumn(info, values)

        if info.name not in self.decoders:
            if _holds_arrays(values):
                raise ArgumentError(
                    f"The rows of column {info.name!r} differ in shape.", remedy="Give it a Ragged in decode=."
                )
            return plain(info)
        payloads = _ListPayloads(values) if isinstance(values, list) and info.name in self._binary else None
        return open_column(self.decoders[info.name], StoredColumn(info, plain(info.without_frame_spec()), payloads))

    @cached_property
    def _fingerprint(self) -> str:
        parts: list[Any] = []
        spec = self.spec
        times = [str(spec.time_key)] if spec.uses_time else []
        for name in sorted({*spec.keys, *map(spec.original, spec.columns), *times, *self._rules.columns}):
            values = self._data[name]
            if isinstance(values, torch.Tensor):
                parts.append(to_numpy(values))
            elif _holds_arrays(values):
                parts.append(digest(*values))
            else:
                parts.append([xxhash.xxh3_64_hexdigest(v) if isinstance(v, bytes) else v for v in values])
        return digest(*parts)

    def _selection(self) -> dict[str, Any]:
        return {"data": self._fingerprint}
