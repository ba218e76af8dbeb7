"""From a batch to the samples of a map-style dataset, and what torch's collation makes of those."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from torch.utils.data import default_collate
from torch.utils.data._utils.collate import default_collate_fn_map  # the way to extend it that its docs give

from ...plan.spec import DATASET_INDEX
from ...runtime.device.copies import BatchDict
from ...transforms.pipeline import Pipeline
from ...transforms.randomness import Draws
from ..reader.batch import Batch
from ..reader.reader import Reader


class Sample(dict[str, Any]):
    """torch's default collation copies the first sample into the batch, and so hands on `draws`."""

    draws: Draws | None = None


class UnlikeSample(Sample):
    """Of a mixture whose datasets agree only after their transforms. Those names are collated dataset by dataset."""

    unlike: frozenset[str]


def samples_of(batch: Batch, count: int, unlike: Collection[str]) -> list[dict[str, Any]]:
    """Keys become Python numbers."""
    samples: list[dict[str, Any]] = [UnlikeSample() if unlike else {} for _ in range(count)]

    def deal(part: Batch, takers: Sequence[dict[str, Any]]) -> None:
        numbers = {*part.keys, *([] if part.dataset_index is None else [DATASET_INDEX])}
        for name, values in part.to_dict().items():
            for sample, value in zip(takers, listed(values) if name in numbers else values, strict=True):
                sample[name] = value

    deal(batch, samples)
    for number, part in batch.parts.items():
        deal(part, [sample for sample in samples if sample[DATASET_INDEX] == number])
    for sample in samples:
        if isinstance(sample, UnlikeSample):
            sample.unlike = frozenset(unlike)
    return samples


def listed(values: Any) -> list[Any]:
    return list(values) if isinstance(values, Sequence) else values.tolist()


def _collate_unlike(samples: Sequence[UnlikeSample], **_: Any) -> Sample:
    """A dict must hold it all, so each dataset's own part comes under `(dataset index, name)`."""
    unlike = samples[0].unlike
    parts: dict[Any, list[Any]] = {}
    for sample in samples:
        for name, value in sample.items():
            parts.setdefault((sample[DATASET_INDEX], name) if name in unlike else name, []).append(value)
    batch = Sample({place: default_collate(values) for place, values in parts.items()})
    batch.draws = samples[0].draws
    return batch


default_collate_fn_map[UnlikeSample] = _collate_unlike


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
        is_part = isinstance(place, tuple) and bool(reader.unlike)
        owner, name = place if is_part else (reader.dataset_indexes[0], place)
        has_frames = name in specs[owner].offsets and name not in specs[owner].singles
        if isinstance(values, list) and has_frames and pipeline.divides(name):
            values = [list(frames) for frames in zip(*values, strict=True)]
        (parts.setdefault(owner, {}) if is_part else whole)[name] = values
    return whole, parts
