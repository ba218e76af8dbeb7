"""The one protocol of the values of `decode=`: each makes a `Column` of a column as it is stored."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from ...cache.store.blocks import BlockStore
from ...cache.store.inline import Payloads
from ...errors import ArgumentError
from ...table.metadata import Metadata
from .base import Column, ColumnInfo
from .functions import Function, FunctionColumn, users_function
from .values import BytesColumn


@dataclass(frozen=True)
class StoredColumn:
    """A column of a table or of data in memory, in the forms that a decoder may start from."""

    info: ColumnInfo
    values: Column  # gives each row's value as Python has it; of a video the frame, and of derived numbers an array
    payloads: Payloads | None  # the bytes of a binary column that is no video
    store: BlockStore | None = None  # of a table, with its Arrow arrays
    metadata: Metadata | None = None
    caches_frames: bool = False

    @property
    def is_video(self) -> bool:
        return self.store is not None and self.info.stored in self.store.snapshot.videos

    @property
    def is_derived(self) -> bool:
        return self.store is not None and self.info.stored in self.store.snapshot.derivations

    def require_payloads(self) -> Payloads:
        if self.is_video:
            raise ArgumentError(
                f"{self.info.name!r} holds frames of videos, so its entry in decode= must be an EncodedImage, or a "
                "function of a frame.",
                remedy="Give it one of those, or remove it from decode=.",
            )
        if self.payloads is None:
            raise ArgumentError(
                f"decode names {self.info.name!r}, which is not a binary column.",
                remedy="Remove it from decode=, or give it a function.",
            )
        return self.payloads


@runtime_checkable
class Decoder(Protocol):
    def open_column(self, stored: StoredColumn) -> Column:
        """Reads nothing yet. Raises `ArgumentError` if it does not suit that column."""


Decode = Decoder | type[bytes] | Function


def open_column(option: object, stored: StoredColumn) -> Column:
    """`option` is a value of `decode=`."""
    if option is bytes:
        return BytesColumn(stored.info, stored.require_payloads())
    if isinstance(option, Decoder):
        if not isinstance(option, type):  # such as `EncodedImage` without its brackets
            return option.open_column(stored)
    elif callable(option):
        return FunctionColumn(stored.info, stored.values, users_function(option))
    raise ArgumentError(
        f'decode["{stored.info.name}"] must be EncodedImage(...), RawArray(...) or bytes, Ragged(...), or a function '
        f"from a stored value to an array, not {option!r}.",
        remedy="Give it one of those.",
    )
