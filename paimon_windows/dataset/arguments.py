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
from .columns.derived import AsDerived
from .columns.encoded_image import EncodedImage

EpisodeKey = int | str  # a value of the group key
Weights = dict[EpisodeKey, float] | str | None  # by episode, or the name of a column


@dataclass(frozen=True)
class Holdout:
    """One side of `split_episodes`."""

    fraction: float
    seed: int
    is_validation: bool

    def keeps(self, episodes: np.ndarray) -> np.ndarray:
        """An episode's side depends on nothing but its key and the seed. Checkpoints rely on this rule."""
        seed = derive(self.seed)
        hashes = [xxhash.xxh3_64_intdigest(str(key).encode(), seed) for key in episodes.tolist()]
        is_in_validation = uniform(np.array(hashes, np.uint64), 0) < self.fraction
        return np.asarray(is_in_validation == self.is_validation)

    def __str__(self) -> str:
        side = "validation" if self.is_validation else "train"
        return f"{side} of split_episodes({self.fraction}, seed={self.seed})"


@dataclass(frozen=True)
class DatasetArguments(WindowArguments):
    decode: Mapping[str, Decode] | None
    cache: Cache
    anchors: str | None
    weights: Weights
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
        for name, value in values.items():
            if isinstance(value, Mapping):
                values[name] = dict(value)

        arguments.choice("allow_empty", values["allow_empty"], (True, False))
        values["windows_per_episode"] = _checked_count(values["windows_per_episode"])
        values["cache"] = _checked_cache(values["cache"])
        values["frame_offsets"] = offset_lists("frame_offsets", values["frame_offsets"])
        values["delta_timestamps"] = offset_lists("delta_timestamps", values["delta_timestamps"])
        values["columns"] = column_list(values["columns"])
        values["anchors"] = filter_text("anchors", values["anchors"])
        values["weights"] = _checked_weights(values["weights"])
        return cls(**values)

    def decoders(
        self, columns: Collection[str], binary: Collection[str], derived: Collection[str] = ()
    ) -> dict[str, Decode]:
        """The entries of `decode=`, with the default for each binary column that has none."""
        given = arguments.per_column("decode", self.decode, columns)
        decoders: dict[str, Decode] = {}
        for name in columns:
            if name in given:
                decoders[name] = given[name]
            elif name in binary and name in derived:
                decoders[name] = AsDerived()
            elif name in binary:
                decoders[name] = EncodedImage()
        return decoders


def _checked_count(count: object) -> int | None:
    if count is None:
        return None
    return arguments.integer("windows_per_episode", count, 1, MAX_EPOCH_LENGTH)


def _checked_cache(cache: object) -> Cache:
    if cache is None:
        return Cache()
    if not isinstance(cache, Cache):
        raise ArgumentError(
            f"cache must be a Cache(directory=..., max_bytes=...), not {cache!r}.", remedy="Give one, or leave it out."
        )
    return cache


def _checked_weights(weights: object) -> Weights:
    if weights is None or isinstance(weights, str):
        return weights
    if not isinstance(weights, Mapping):
        raise ArgumentError(
            f"weights must be {{episode: weight}} or a column's name, not a {type(weights).__name__}.",
            remedy="Give one of those, such as weights={3: 2.0}.",
        )
    checked: dict[EpisodeKey, float] = {}
    for key, weight in weights.items():
        episode: EpisodeKey
        if isinstance(key, str):
            episode = str(key)
        else:
            episode = arguments.integer("Each episode in weights", key)
        checked[episode] = arguments.finite(f"weights[{episode!r}]", weight) + 0.0  # which makes -0.0 a plain 0.0
        if checked[episode] < 0:
            raise ArgumentError(
                f"weights[{episode!r}] is {weight!r}, and a weight must not be negative.", remedy="0 means never."
            )
    return checked
