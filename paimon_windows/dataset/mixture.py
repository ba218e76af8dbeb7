"""`Mixture`: several datasets in one stream, by weight."""

from __future__ import annotations

from collections.abc import Iterable

from .. import arguments
from ..errors import ArgumentError
from .base import BaseDataset
from .reader.mixing import Mixing
from .reader.reader import Reader
from .window_dataset import WindowDataset


class Mixture(BaseDataset):
    """Goes wherever a dataset goes in a loader or a sampler. Batches gain `dataset_index`.

    The weights hold over any stretch of an epoch. A dataset that runs out starts again with a fresh shuffle. Each
    keeps its own transform. Indexed directly, a mixture is its datasets laid end to end.

    Args:
        datasets: After their transforms, they must agree in keys, columns, shapes and dtypes. One that has no
            windows yet is left out until `refresh()` finds some.
        weights: Each one's share of the windows. By default its size, so that an epoch has every window once.
        epoch_length: The windows in an epoch. By default, the datasets' total.
    """

    def __init__(
        self,
        datasets: Iterable[WindowDataset],
        weights: Iterable[float] | None = None,
        *,
        epoch_length: int | None = None,
    ):
        members = list(datasets) if isinstance(datasets, Iterable) else []
        if not members or not all(isinstance(member, WindowDataset) for member in members):
            raise ArgumentError("A Mixture takes a list of one or more WindowDatasets.")
        shares = None
        if weights is not None:
            shares = [arguments.finite("Each weight", w) for w in weights] if isinstance(weights, Iterable) else []
            if len(shares) != len(members) or min(shares) < 0 or not max(shares):
                raise ArgumentError(
                    f"weights must be {len(members)} numbers, one for each dataset, none negative and not all zero. "
                    f"They are {weights!r}."
                )
        length = None if epoch_length is None else arguments.integer("epoch_length", epoch_length, 1)
        self._prototypes = members
        readers = [member._reader for member in members]
        self._start(Reader([r.given[0] for r in readers], [r.stages[0] for r in readers], Mixing(shares, length)))

    @property
    def datasets(self) -> list[WindowDataset]:
        parts = zip(self._prototypes, self._reader.given, self._reader.stages, strict=True)
        return [each._with_reader(Reader([member], [stages])) for each, member, stages in parts]

    def __repr__(self) -> str:
        return f"<Mixture of {self._reader.epoch_length:,} windows an epoch, from {self.datasets}>"
