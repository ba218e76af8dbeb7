"""A member: the windows of one table, or of data in memory, at one version. A dataset has one, a mixture several."""

from __future__ import annotations

import copy
import uuid
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import torch

from ...errors import PaimonWindowsError
from ...plan.orders import Population
from ...plan.spec import WindowSpec
from ...table.joined_tables import Tables, Versions
from ..arguments import DatasetArguments
from ..columns.decoders import Decode
from ..index.member_index import MemberIndex
from .member_cache import MemberCache
from .member_columns import ColumnSource, MemberColumns
from .window_reader import WindowReader

# The columns of `from_tensors`. A list has strings, bytes or None, or else arrays that differ in shape.
InMemoryValues = torch.Tensor | list[str | bytes | None] | list[np.ndarray]
Data = dict[str, InMemoryValues]


class Member(ABC):
    """What every member has, with windows or without. It is immutable once built."""

    def __init__(self, origin: Tables | Data, given: DatasetArguments, spec: WindowSpec):
        self.origin = origin
        self.tables = origin if isinstance(origin, Tables) else None
        self.arguments = given
        self.spec = spec
        self.token = uuid.uuid4().hex  # by which it is known in other processes

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def filled(self) -> FilledMember:
        """Itself if it has windows. Otherwise it raises the error that says why not."""

    @property
    def versions(self) -> Versions:
        """Of its own table and the joined ones. Data in memory has the version None."""
        if self.tables is None:
            return (None,)
        return self.tables.versions

    def identity(self) -> dict[str, object]:
        """What a checkpoint notes of it, so that no other windows are taken for these."""
        holdouts = ", then ".join(map(str, self.arguments.holdouts))
        return {**self.spec.identity(), "holdouts": holdouts or None, "windows": len(self)}

    def content(self) -> str:
        """A name for the rows of tables that it reads."""
        return ""


class EmptyMember(Member):
    """It has no windows yet, for the reason in `error`. A later version of its table may have some."""

    def __init__(self, origin: Tables | Data, given: DatasetArguments, spec: WindowSpec, error: PaimonWindowsError):
        super().__init__(origin, given, spec)
        self._error = copy.copy(error)  # without the traceback, which holds on to all that was built

    def __len__(self) -> int:
        return 0

    def filled(self) -> FilledMember:
        raise copy.copy(self._error)


class FilledMember(Member):
    """A member with windows, which holds the parts that serve them.

    Attributes:
        index: Its frames, its windows and how often each comes, which are also `frames`, `windows` and `picks`.
        columns: Each of the dataset's columns, by name.
        window_reader: Reads a batch of its windows.
        cache: What it keeps on the local disk. Data in memory has none.
    """

    cache: MemberCache | None = None

    def __init__(
        self,
        origin: Tables | Data,
        given: DatasetArguments,
        index: MemberIndex,
        source: ColumnSource,
        binary: Sequence[str],
        decoders: dict[str, Decode],
    ):
        super().__init__(origin, given, index.windows.spec)
        self.index = index
        self.frames = index.windows.frames
        self.windows = index.windows
        self.picks = index.picks
        self.decoders = decoders
        self.columns = MemberColumns(self.spec, self.frames, source, self.decoders, binary)
        self.window_reader = WindowReader(self.windows, self.columns)

    def __len__(self) -> int:
        return len(self.windows)

    def filled(self) -> FilledMember:
        return self

    @property
    def population(self) -> Population:
        """What an order needs. It follows from the windows and the stored types, never from the decode options."""
        return Population(self.windows, self.picks, self.columns.windows_share_frames, self.columns.lead)

    def identity(self) -> dict[str, object]:
        return {**super().identity(), **self._selection(), **self.index.identity()}

    @abstractmethod
    def _selection(self) -> dict[str, object]:
        """What selects the rows and tells their content apart, beside `versions`."""
