"""From a batch to the samples of a map-style dataset, and what torch's collation makes of those."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch.utils.data import default_collate
from torch.utils.data._utils.collate import default_collate_fn_map  # the way to extend it that its docs give

from ..device.copies import Batch
from ..plan.spec import DATASET_INDEX
from ..transforms.pipeline import Pipeline
from ..transforms.randomness import Draws
from ..reading.reader import Reader


class Sample(dict[str, Any]):
    """torch's default collation copies the first sample into the batch, and so hands on `draws`."""

    draws: Draws | None = None


class UnlikeSample(Sample):
    """Of a mixture whose datasets agree only after their transforms. Those names are collated dataset by dataset."""

    unlike: frozenset[str]


def samples_of(batch: dict[Any, Any], reader: Reader) -> list[dict[str, Any]]:
    """Keys become Python numbers."""
    keys = {DATASET_INDEX, *(key for member in reader.members for key in member.spec.keys)}
    count = len(batch.get(DATASET_INDEX, next(iter(batch.values()))))
    samples: list[dict[str, Any]] = [UnlikeSample() if reader.unlike else {} for _ in range(count)]
    for place, values in batch.items():
        owner, name = place if isinstance(place, tuple) else (None, place)
        slots = range(count) if owner is None else (batch[DATASET_INDEX] == owner).nonzero().ravel().tolist()
        for slot, value in zip(
            slots, values.tolist() if name in keys and hasattr(values, "tolist") else values, strict=True
        ):
            samples[slot][name] = value
    for sample in samples:
        if isinstance(sample, UnlikeSample):
            sample.unlike = reader.unlike
    return samples


def _collate_unlike(samples: Sequence[UnlikeSample], **_: Any) -> Sample:
    """The batch as `Reader.read` gives it."""
    unlike = samples[0].unlike
    parts: dict[Any, list[Any]] = {}
    for sample in samples:
        for name, value in sample.items():
            parts.setdefault((sample[DATASET_INDEX], name) if name in unlike else name, []).append(value)
    batch = Sample({place: default_collate(values) for place, values in parts.items()})
    batch.draws = samples[0].draws
    return batch


default_collate_fn_map[UnlikeSample] = _collate_unlike


def windows_first(batch: dict[Any, Any], reader: Reader, pipeline: Pipeline) -> Batch:
    """torch puts the frame axis of lists first. A column that is divided among a mixture's datasets needs it second."""
    specs = {number: member.spec for number, member in zip(reader.dataset_indexes, reader.members, strict=True)}
    turned = {}
    for place, values in batch.items():
        owner, name = place if isinstance(place, tuple) else (reader.dataset_indexes[0], place)
        has_frames = name in specs[owner].offsets and name not in specs[owner].singles
        if isinstance(values, list) and has_frames and pipeline.divides(name):
            turned[place] = [list(frames) for frames in zip(*values, strict=True)]
    return batch | turned
