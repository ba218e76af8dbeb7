"""Rows that are in memory already: tensors, arrays, and lists of strings or bytes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import cast

import numpy as np
import pyarrow as pa
import torch
import xxhash

from ...cache.store.inline import Payload
from ...digests import digest
from ...errors import ArgumentError, DataError, NoWindows
from ...plan.spec import WindowSpec
from ...table.index.outlines import Outline
from ..arguments import DatasetArguments, EpisodeKey
from ..columns.base import Column, ColumnInfo, to_numpy
from ..columns.decoders import Decode, StoredColumn, open_column
from ..columns.in_memory import ListColumn, ListPayloads, TensorColumn
from ..index.epochs import EpochRules
from ..index.member_index import MemberIndex
from ..index.rates import RateCheck
from ..index.selecting import check_key_types, frame_clock, select_frames
from ..index.spans import SpanFinder
from .member import Data, FilledMember, InMemoryValues

_LARGE_ROW_BYTES = 4096


class MemoryMember(FilledMember):
    def __init__(self, data: Data, given: DatasetArguments, spec: WindowSpec):
        self._data = data
        rows = _MemoryRows(data)
        if not rows.bounds[-1]:
            raise NoWindows("The tensors are empty, which leaves no samples.", remedy="Give one row or more.")
        _refuse_missing_keys(data, spec.keys)
        check_key_types(spec, rows.type_of)
        clock = frame_clock(spec, rows.type_of, rows.name)
        rules = EpochRules.of(given, spec, list(data), rows.type_of)

        spans = SpanFinder(rows, {})
        frames = select_frames(spec, spans, clock, None, None, given.holdouts)
        assert frames is not None
        rate_check = RateCheck.of(given, spec, rows.single_numbers, rows.type_of)
        if rate_check is not None:
            rate_check.run(rows, frames)
        windows = rules.windows(frames, spec, spans)
        picks = rules.picks(windows, spans, partial(rows.all_episodes, spec))

        binary = [name for name in spec.columns if _holds_bytes(data[spec.original(name)])]
        index = MemberIndex(windows, picks, rules, spans)
        super().__init__(data, given, index, _MemoryColumns(data, binary), binary, given.decoders(spec.columns, binary))

    def _selection(self) -> dict[str, object]:
        return {"data": self._fingerprint}

    @cached_property
    def _fingerprint(self) -> str:
        """Of the columns that it uses."""
        spec = self.spec
        used = {*spec.keys, *map(spec.original, spec.columns), *self.index.rules.columns}
        if spec.uses_time:
            used.add(str(spec.time_key))
        return digest(*(_for_digest(self._data[name]) for name in sorted(used)))


class _MemoryRows:
    """The data as one split, which can be outlined."""

    name = "the data"

    def __init__(self, data: Data):
        self._data = data
        first_column = next(iter(data.values()))
        self.bounds = np.array([0, len(first_column)])

    def _array(self, name: str) -> pa.Array:
        values = self._data[name]
        if isinstance(values, list):
            return pa.array(values)
        if values.numel() != len(values):
            raise ArgumentError(
                f"The key {name!r} must have one value a row, and has the shape {tuple(values.shape)}.",
                remedy="Name a column of single values.",
            )
        if values.dtype in (torch.float16, torch.bfloat16):
            values = values.float()
        return pa.array(values.numpy().ravel())

    @property
    def single_numbers(self) -> list[str]:
        """The columns with one number a row."""
        tensors = {name: values for name, values in self._data.items() if isinstance(values, torch.Tensor)}
        return [name for name, values in tensors.items() if values.numel() == len(values)]

    def type_of(self, name: str) -> pa.DataType:
        return self._array(name).type

    def all_episodes(self, spec: WindowSpec) -> list[EpisodeKey]:
        return list(self._array(spec.keys[0]).unique().sort().to_pylist())

    def outline(self, outline: Outline, only: Sequence[int] | None = None) -> pa.Table:
        columns = {name: self._array(name) for name in outline.columns}
        if not columns:  # a batch needs one to have a length
            columns = {"": pa.nulls(self.bounds[1])}
        lines = outline(pa.RecordBatch.from_pydict(columns), 0, self.name)
        wants_no_split = only is not None and len(only) == 0
        if wants_no_split:
            return lines.slice(0, 0)
        return lines

    def narrow(self, numbers: Sequence[int]) -> None:
        """Its one split always stays."""


@dataclass(frozen=True)
class _MemoryColumns:
    """The `ColumnSource` of data in memory. `binary` are the dataset's columns that hold bytes."""

    data: Data
    binary: Sequence[str]

    @property
    def has_large_rows(self) -> bool:
        tensors = [values for values in self.data.values() if isinstance(values, torch.Tensor)]
        return any(tensor[0].nbytes > _LARGE_ROW_BYTES for tensor in tensors)

    def open(self, info: ColumnInfo, options: Decode | None) -> Column:
        values = self.data[info.stored]
        if options is None:
            if _holds_arrays(values):
                raise ArgumentError(
                    f"The rows of column {info.name!r} differ in shape.", remedy="Give it a Ragged in decode=."
                )
            return _plain_column(info, values)

        payloads = None
        if info.name in self.binary:
            payloads = ListPayloads(cast(list[Payload], values))
        return open_column(options, StoredColumn(info, _plain_column(info.without_frame_spec(), values), payloads))

    def is_joined(self, stored: str) -> bool:
        return False

    def is_video(self, stored: str) -> bool:
        return False


def _plain_column(info: ColumnInfo, values: InMemoryValues) -> Column:
    if isinstance(values, torch.Tensor):
        return TensorColumn(info, values)
    return ListColumn(info, values)


def _holds_arrays(values: InMemoryValues) -> bool:
    return isinstance(values, list) and isinstance(values[0], np.ndarray)


def _holds_bytes(values: InMemoryValues) -> bool:
    return isinstance(values, list) and any(isinstance(value, bytes) for value in values)


def _refuse_missing_keys(data: Data, keys: Sequence[str]) -> None:
    for name in keys:
        values = data[name]
        if not isinstance(values, list):
            continue
        for row, value in enumerate(values):
            if value is None:
                raise DataError(
                    f"Column {name!r}, row {row}: a key must not be None.",
                    name,
                    remedy="Fill it in, or leave the row out.",
                )


def _for_digest(values: InMemoryValues) -> object:
    """Checkpoints hold the digest of this, so it must never change."""
    if isinstance(values, torch.Tensor):
        return to_numpy(values)
    if _holds_arrays(values):
        return digest(*values)
    return [xxhash.xxh3_64_hexdigest(value) if isinstance(value, bytes) else value for value in values]
