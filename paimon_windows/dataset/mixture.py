"""`Mixture`: several datasets in one stream, by weight."""

from __future__ import annotations

from collections.abc import Iterable

from .. import arguments
from ..errors import ArgumentError
from .base import BaseDataset
from .reader.mixture_shares import Mixing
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
        prototypes = list(datasets) if isinstance(datasets, Iterable) else []
        if not prototypes or not all(isinstance(dataset, WindowDataset) for dataset in prototypes):
            raise ArgumentError(
                "A Mixture takes a list of one or more WindowDatasets.", remedy="Write Mixture([first, second])."
            )
        shares = _checked_weights(weights, len(prototypes))
        if epoch_length is not None:
            epoch_length = arguments.integer("epoch_length", epoch_length, 1)

        self._prototypes = prototypes
        members = [dataset._member for dataset in prototypes]
        stages = [dataset._reader.stages[0] for dataset in prototypes]
        self._start(Reader(members, stages, Mixing(shares, epoch_length)))

    @property
    def datasets(self) -> list[WindowDataset]:
        """Its datasets, at the versions that the mixture has."""
        parts = zip(self._prototypes, self._reader.given, self._reader.stages, strict=True)
        return [each._with_reader(Reader([member], [stages])) for each, member, stages in parts]

    def __repr__(self) -> str:
        return f"<Mixture of {self._reader.epoch_length:,} windows an epoch, from {self.datasets}>"


def _checked_weights(weights: Iterable[float] | None, count: int) -> list[float] | None:
    if weights is None:
        return None
    shares = []
    if isinstance(weights, Iterable):
        shares = [arguments.finite("Each weight", weight) for weight in weights]
    if len(shares) != count or min(shares) < 0 or max(shares) == 0:
        raise ArgumentError(
            f"weights must be {count} numbers, one for each dataset, none negative and not all zero. "
            f"They are {weights!r}.",
            remedy="Correct them, or leave them out to go by the datasets' sizes.",
        )
    return shares
