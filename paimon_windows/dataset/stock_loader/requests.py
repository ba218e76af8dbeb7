"""One call of a dataset's `__getitems__`: at which versions it reads, and what its samples gain."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ...errors import ArgumentError, CheckpointMismatch
from ...plan.spec import FILLER
from ...runtime.callers import arguments_of
from ...table.joined_tables import Versions
from ...table.source import Source
from ...table.versions import Version
from ..reader.reader import Reader
from .indices import Origin, origin_at_hand, origin_in, plain_list, tokens_of
from .samples import SampleDict


@dataclass(frozen=True)
class Fetch:
    """The batch that a `DataLoader` is asking for. It is found on the call stack, and so serves refusals alone."""

    fetcher: object  # torch makes one for each pass, in each worker
    indices: object  # as its sampler gave them

    @classmethod
    def under_way(cls) -> Fetch | None:
        arguments = arguments_of("torch", "_MapDatasetFetcher.fetch", "_IterableDatasetFetcher.fetch")
        if arguments is None:
            return None
        return cls(fetcher=arguments[0], indices=arguments[1])


class SampleRequest:
    def __init__(self, indices: Iterable[Any]):
        self.indices = plain_list(indices)
        self._carried = origin_in(self.indices)
        self._origin = self._carried  # or else the one at hand, once `versions_for` has been told the dataset
        self.fetch = Fetch.under_way()
        # For refusals, which must not hit a read that only happens while a step is at hand.
        self.certain_origin = self._carried
        if self._carried is None and self.fetch is not None:
            self.certain_origin = origin_in(self.fetch.indices)

    def versions_for(self, reader: Reader) -> Versions:
        """Those that the dataset of this reader is to read."""
        self._origin = self._carried or origin_at_hand(reader)
        versions = _versions_under(self._origin, reader)
        is_direct = self._carried is None and self.fetch is None
        if is_direct and versions != reader.versions:
            _refuse_direct_read()
        if self.certain_origin is not None:
            _require_versions_of_run(self.certain_origin, reader)
        is_in_doubt = self.fetch is not None and self.certain_origin is not self._origin
        if is_in_doubt and versions != _versions_under(self.certain_origin, reader):
            raise ArgumentError(
                "A WindowSampler has moved to another snapshot than this dataset's, and the plain integers that this "
                "DataLoader asks for do not tell which of the two they belong to.",
                remedy=(
                    "Give a DataLoader the sampler itself as its batch_sampler, and keep none of the sampler's lists "
                    "of indices. Or open the dataset at the sampler's snapshot, with Source(..., snapshot_id=)."
                ),
            )
        return versions

    def marked(self, samples: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """With `is_filler` and the draws, if it is known which of a step's windows they are."""
        if self._carried is not None:
            pairs = zip(samples, self.indices, strict=True)
            return [_marked(sample, index.origin, index.slot) for sample, index in pairs]
        origin = self._origin
        if origin is None or len(self.indices) != len(origin.draws.windows) or self.indices != origin.plain_indices():
            return samples
        return [_marked(sample, origin, slot) for slot, sample in enumerate(samples)]


def _refuse_direct_read() -> None:
    raise ArgumentError(
        "A step of this dataset's WindowSampler is in use, on another snapshot than the dataset's, so a plain integer "
        "could mean a window of either.",
        remedy=(
            "For the step's windows, index with the sampler's indices as they are. For the dataset's own, read after "
            "the pass, or from a dataset that is opened separately."
        ),
    )


def _marked(sample: dict[str, Any], origin: Origin, slot: int) -> SampleDict:
    if not isinstance(sample, SampleDict):
        sample = SampleDict(sample)
    is_last = slot == len(origin.draws.windows) - 1
    sample[FILLER] = origin.has_filler and is_last
    sample.draws = origin.draws
    return sample


def _versions_under(origin: Origin | None, reader: Reader) -> Versions:
    """A wrapper may hold other datasets than the sampler's own, whose tables each follow the sampler or stay."""
    if origin is None:
        return reader.versions
    if origin.members == tokens_of(reader):
        return origin.versions
    versions = []
    for source, own in zip(reader.sources, reader.versions, strict=True):
        versions.append(_followed(origin, source, own) or own)
    return tuple(versions)


def _followed(origin: Origin, source: Source | None, own: Version | None) -> Version | None:
    """Where a table goes with the sampler, if that opened it at the same snapshot and its `Source` names no version."""
    if source is None or own is None or not source.may_move:
        return None
    moves = {old.fingerprint: new for old, new in zip(origin.opened, origin.versions, strict=True) if old}
    new = moves.get(own.fingerprint)
    if new is not None and new.fingerprint == own.fingerprint:
        return own  # which may have another schema
    return new


def _require_versions_of_run(origin: Origin, reader: Reader) -> None:
    """Refuses a table that a resumed sampler's state does not cover, and that may have grown since."""
    if not origin.is_resumed or origin.members == tokens_of(reader):
        return
    for source, own in zip(reader.sources, reader.versions, strict=True):
        if source is None or own is None or _followed(origin, source, own):
            continue
        if source.follows_latest and own.snapshot_id > 1:
            raise CheckpointMismatch(
                f"{source.location} would be read at its latest snapshot, which may not be the resumed run's: the "
                "WindowSampler's saved state covers only the sampler's own dataset.",
                remedy=(
                    "Name its version, with pin= or snapshot_id= in its Source, or put both tables into a Mixture or a "
                    "Join."
                ),
            )
