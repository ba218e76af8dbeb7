"""A dataset's arguments, kept so that it can be built again on another version or another selection of episodes."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import xxhash

from .. import arguments
from ..cache.settings import Cache
from ..errors import ArgumentError
from ..plan.hashing import derive, uniform
from ..plan.mixing import MAX_EPOCH_LENGTH
from ..plan.window_arguments import WindowArguments, column_list, offset_lists
from ..table.source import filter_text
from .columns.decoders import Decode
from .columns.encoded_image import EncodedImage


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
class DatasetArguments(WindowArguments):
    decode: Any
    cache: Cache
    anchors: str | None
    weights: dict[int | str, float] | str | None
    windows_per_episode: int | None
    allow_empty: bool
    holdouts: tuple[Holdout, ...] = ()

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> DatasetArguments:
        """A private copy of a dataset's arguments, checked as far as that can be done without its columns."""
        values = {field.name: given[field.name] for field in fields(cls) if field.name in given}
        if isinstance(values["columns"], Mapping):
            raise ArgumentError(
                "columns must be a list of names, not a mapping, whose values would mean nothing.",
                remedy="Give offsets in frame_offsets=, options in decode=, and new names in aliases=.",
            )
        arguments.choice("allow_empty", values["allow_empty"], (True, False))
        if (count := values["windows_per_episode"]) is not None:
            values["windows_per_episode"] = arguments.integer("windows_per_episode", count, 1, MAX_EPOCH_LENGTH)
        if not isinstance(cache := values["cache"], Cache | None):
            raise ArgumentError(f"cache must be a Cache(directory=..., max_bytes=...), not {cache!r}.")
        values |= {name: dict(value) for name, value in values.items() if isinstance(value, Mapping)}
        values |= {name: offset_lists(name, values[name]) for name in ("frame_offsets", "delta_timestamps")}
        values |= {"columns": column_list(values["columns"]), "anchors": filter_text("anchors", values["anchors"])}
        values |= {"cache": cache or Cache(), "weights": _parsed_weights(values["weights"])}
        return cls(**values)

    @property
    def weight_columns(self) -> list[str]:
        return [self.weights] if isinstance(self.weights, str) else []

    def decoders(self, columns: Collection[str], binary: Collection[str]) -> dict[str, Decode]:
        """The entries of `decode=`, with the default for each binary column that has none."""
        given = arguments.per_column("decode", self.decode, columns)
        return {name: given.get(name, EncodedImage()) for name in columns if name in given or name in binary}


def _parsed_weights(weights: Any) -> dict[int | str, float] | str | None:
    if weights is None or isinstance(weights, str):
        return weights
    if not isinstance(weights, Mapping):
        raise ArgumentError(f"weights must be {{episode: weight}} or a column's name, not a {type(weights).__name__}.")
    parsed: dict[int | str, float] = {}
    for key, weight in weights.items():
        episode = str(key) if isinstance(key, str) else arguments.integer("Each episode in weights", key)
        parsed[episode] = arguments.finite(f"weights[{episode!r}]", weight) + 0.0
        if parsed[episode] < 0:
            raise ArgumentError(
                f"weights[{episode!r}] is {weight!r}, and a weight must not be negative. 0 means never."
            )
    return parsed
