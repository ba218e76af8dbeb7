"""The indices that a `WindowSampler` gives, which tell a dataset the snapshot to read and the step's draws.

A wrapper such as `Subset` looks other integers up, and gives the dataset only those. But it has to go through the
step's list for that, and a worker has to unpickle it. Either makes that step the one *at hand* in this thread, and
the sampler's own dataset reads plain integers as part of it. That lasts until the next step, until the pass ends, or
until its indices are let go, which a `DataLoader` does as soon as it has collated the batch.
"""

from __future__ import annotations

import uuid
import weakref
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from ...table.joined_tables import Versions
from ...transforms.randomness import Draws
from ..reader.reader import Reader

_at_hand: ContextVar[weakref.ref[Origin] | None] = ContextVar("origin_at_hand", default=None)


@dataclass(frozen=True)
class Origin:
    """What a `WindowSampler` knows about a step. Only the step's indices may refer to it, so that it ends with them."""

    pass_token: str  # shared by the steps of one pass
    members: tuple[str, ...]  # the tokens of the members of the sampler's dataset
    opened: Versions  # that dataset's, which a loaded state does not change
    versions: Versions  # those that the sampler reads
    is_resumed: bool
    draws: Draws
    has_filler: bool
    dataset_length: int  # at `versions`

    def plain_indices(self) -> list[int]:
        """An order adds a multiple of the dataset's length to a window that comes again."""
        return list((self.draws.windows % self.dataset_length).tolist())

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        _take_in_hand(self)


class SampledIndex(int):
    origin: Origin
    slot: int  # its place in the batch


class SampledIndices(list[SampledIndex]):
    """Those of one step."""

    def __init__(self, origin: Origin):
        self.origin = origin
        for slot, number in enumerate(origin.plain_indices()):
            index = SampledIndex(number)
            index.origin = origin
            index.slot = slot
            self.append(index)

    def __iter__(self) -> Iterator[SampledIndex]:
        _take_in_hand(self.origin)
        return super().__iter__()

    def __getitem__(self, place: Any) -> Any:
        _take_in_hand(self.origin)
        return super().__getitem__(place)

    def __reduce__(self) -> tuple[type[list[SampledIndex]], tuple[list[SampledIndex]]]:
        return list, (self.copy(),)


def _take_in_hand(origin: Origin) -> None:
    _at_hand.set(weakref.ref(origin))


class PassScope:
    """Gives a pass its token. When the pass ends or is closed, none of its steps stays at hand."""

    def __enter__(self) -> str:
        self._token = uuid.uuid4().hex
        self._at_hand = _at_hand  # a pass may be closed at exit, when Python has cleared this module's names
        return self._token

    def __exit__(self, *error: object) -> None:
        reference = self._at_hand.get()
        origin = reference() if reference else None
        if origin is not None and origin.pass_token == self._token:
            self._at_hand.set(None)


def origin_at_hand(reader: Reader) -> Origin | None:
    """None unless the step's sampler was given this reader's dataset, or a copy of it."""
    reference = _at_hand.get()
    origin = reference() if reference else None
    if origin is not None and origin.members == tokens_of(reader):
        return origin
    return None


def plain_list(indices: Iterable[Any]) -> list[Any]:
    """Unlike `list`, it does not make a step the one at hand."""
    if isinstance(indices, SampledIndices):
        return indices.copy()
    return list(indices)


def origin_in(indices: object) -> Origin | None:
    """That of a list of indices as a sampler gave them, or of a copy or a part of one."""
    if isinstance(indices, SampledIndices):
        return indices.origin
    if isinstance(indices, list) and indices and all(isinstance(index, SampledIndex) for index in indices):
        return indices[0].origin
    return None


def tokens_of(reader: Reader) -> tuple[str, ...]:
    return tuple(member.token for member in reader.given)
