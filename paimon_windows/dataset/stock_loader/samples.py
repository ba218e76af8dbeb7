"""From a batch to the samples of a map-style dataset, and what torch's collation makes of those."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from torch.utils.data import default_collate
from torch.utils.data._utils.collate import default_collate_fn_map  # the way to extend it that its docs give

from ...device.copies import BatchDict
from ...plan.spec import DATASET_INDEX
from ...transforms.pipeline import Pipeline
from ...transforms.randomness import Draws
from ..reader.batch import Batch
from ..reader.reader import Reader


class SampleDict(dict[str, Any]):
    """torch's default collation copies the first sample into the batch, and so hands on `draws`."""

    draws: Draws | None = None


class UnlikeSampleDict(SampleDict):
    """Of a mixture whose datasets agree only after their transforms. Those names are collated dataset by dataset."""

    unlike: frozenset[str]


def samples_of(batch: Batch, count: int, unlike: Collection[str]) -> list[dict[str, Any]]:
    """Keys become Python numbers."""
    samples: list[dict[str, Any]]
    if unlike:
        samples = [_empty_unlike_sample(unlike) for _ in range(count)]
    else:
        samples = [{} for _ in range(count)]
    _deal(batch, samples)
    for number, part in batch.parts.items():
        _deal(part, [sample for sample in samples if sample[DATASET_INDEX] == number])
    return samples


def _empty_unlike_sample(unlike: Collection[str]) -> UnlikeSampleDict:
    sample = UnlikeSampleDict()
    sample.unlike = frozenset(unlike)
    return sample


def _deal(batch: Batch, samples: Sequence[dict[str, Any]]) -> None:
    """Gives each sample its window's values."""
    as_numbers = set(batch.keys)
    if batch.dataset_index is not None:
        as_numbers.add(DATASET_INDEX)
    for name, values in batch.to_dict().items():
        if name in as_numbers:
            values = listed(values)
        for sample, value in zip(samples, values, strict=True):
            sample[name] = value


def listed(values: Any) -> list[Any]:
    """From a sequence, an array or a tensor."""
    if isinstance(values, Sequence):
        return list(values)
    return values.tolist()


def _collate_unlike(samples: Sequence[UnlikeSampleDict], **_: Any) -> SampleDict:
    """A dict must hold it all, so each dataset's own part comes under `(dataset index, name)`."""
    unlike = samples[0].unlike
    parts: dict[Any, list[Any]] = defaultdict(list)
    for sample in samples:
        for name, value in sample.items():
            if name in unlike:
                parts[sample[DATASET_INDEX], name].append(value)
            else:
                parts[name].append(value)
    batch = SampleDict({place: default_collate(values) for place, values in parts.items()})
    batch.draws = samples[0].draws
    return batch


default_collate_fn_map[UnlikeSampleDict] = _collate_unlike


def from_collated(
    batch: Mapping[Any, Any], reader: Reader, pipeline: Pipeline
) -> tuple[BatchDict, dict[int, BatchDict]]:
    """What all windows have, and each dataset's own part.

    torch puts the frame axis of lists first. A column that is divided among a mixture's datasets needs it second.
    """
    specs = {number: member.spec for number, member in zip(reader.dataset_indexes, reader.members, strict=True)}
    whole: BatchDict = {}
    parts: dict[int, BatchDict] = {}
    for place, values in batch.items():
        if isinstance(place, tuple) and reader.unlike:
            owner, name = place
            target = parts.setdefault(owner, {})
        else:
            owner = reader.dataset_indexes[0]
            name = place
            target = whole
        has_frames = name in specs[owner].offsets and name not in specs[owner].singles
        if isinstance(values, list) and has_frames and pipeline.divides(name):
            values = [list(frames) for frames in zip(*values, strict=True)]
        target[name] = values
    return whole, parts
