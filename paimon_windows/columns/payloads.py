"""Binary columns that hold no images: bytes as they are, and raw arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import tasks
from ..cache.policy import Policy
from ..decode.options import BadValue, RawArray, torch_dtype
from ..decode.raw import copy_raw
from ..store.inline import Payloads
from ..store.hints import Footprint, Reading
from .base import Column, ColumnInfo, Form, Values, spread, wanted_rows


class PayloadColumn(Column):
    """A column that is read from the bytes of each row."""

    def __init__(self, info: ColumnInfo, payloads: Payloads):
        super().__init__(info)
        self._payloads = payloads

    def prefetch(self, rows: np.ndarray, policy: Policy) -> None:
        self._payloads.prefetch(rows, policy)

    def footprints(self) -> list[Footprint]:
        return self._payloads.footprints()


class BytesColumn(PayloadColumn):
    is_tensor = False

    def read(self, rows: np.ndarray, skip: np.ndarray | None, reading: Reading) -> Values:
        distinct = wanted_rows(rows, skip)
        values = [None if payload is None else bytes(payload) for payload in self._payloads.read(distinct, reading)]
        return Values(spread(values, distinct, rows))


class RawColumn(PayloadColumn):
    def __init__(self, info: ColumnInfo, payloads: Payloads, options: RawArray):
        super().__init__(info, payloads)
        self._options = options
        self._dtype = options.dtype.newbyteorder("=")

    def _find_form(self) -> Form:
        return Form(tuple(self._options.shape), torch_dtype(self._dtype))

    def read(self, rows: np.ndarray, skip: np.ndarray | None, reading: Reading) -> Values:
        distinct = wanted_rows(rows, skip)
        payloads = dict(zip(distinct, self._payloads.read(distinct, reading), strict=True))
        out = reading.allocate((len(rows), *self._options.shape), self._dtype)
        with tasks.timing("decode"):
            for slot, row in enumerate(rows.tolist()):
                try:
                    if row in payloads:
                        copy_raw(payloads[row], self._options, out[slot, ...])
                except BadValue as fault:
                    raise self.info.error(row, fault) from None
        return Values(out)

    def pad_value(self, value: Any) -> Any:
        if isinstance(value, bytes) and len(value) == self._options.nbytes:
            value = np.frombuffer(value, self._options.dtype).reshape(self._options.shape).astype(self._dtype)
        return super().pad_value(value)
