"""A dataset's arguments, kept so that it can be built again on another version or another selection of episodes."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash

from .. import arguments
from ..cache.settings import Cache
from ..columns.kinds import Decode
from ..decode.options import EncodedImage, RawArray
from ..errors import ArgumentError
from ..plan.hashing import derive, uniform
from ..plan.window_arguments import WindowArguments


@dataclass(frozen=True)
class Holdout:
    """One side of `split_episodes`."""

    fraction: float
    seed: int
    is_validation: bool

    def keeps(self, episodes: np.ndarray) -> np.ndarray:
        """An episode's side depends on nothing but its key and the seed. Checkpoints rely on this rule."""
        seed = derive(self.seed)
        keys = np.array([xxhash.xxh3_64_intdigest(str(key).encode(), seed) for key in episodes.tolist()], np.uint64)
        return np.asarray((uniform(keys, 0) < self.fraction) == self.is_validation)

    def __str__(self) -> str:
        return f"{'validation' if self.is_validation else 'train'} of split_episodes({self.fraction}, seed={self.seed})"


@dataclass(frozen=True)
class Definition:
    windows: WindowArguments
    decode: Any
    cache: Cache
    anchors: str | None
    weights: dict[int | str, float] | str | None
    windows_per_episode: int | None
    allow_empty: bool
    holdouts: tuple[Holdout, ...] = ()

    @property
    def weight_columns(self) -> list[str]:
        return [self.weights] if isinstance(self.weights, str) else []

    def decoders(self, columns: Collection[str], binary: Collection[str]) -> dict[str, Decode]:
        """How each binary column is read."""
        given = arguments.per_column("decode", self.decode, columns)
        for name, option in given.items():
            if option is not bytes and not isinstance(option, EncodedImage | RawArray):
                raise ArgumentError(
                    f'decode["{name}"] must be EncodedImage(...), RawArray(...) or bytes, not {option!r}.'
                )
            if name not in binary:
                raise ArgumentError(f"decode names {name!r}, which is not a binary column. Remove it from decode=.")
        return {name: given.get(name, EncodedImage()) for name in binary}
