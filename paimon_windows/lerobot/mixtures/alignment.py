"""Gives the samples of a mixture's tables one form: names, shapes, dtypes, order of joints and numbers of tasks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ...formats.lerobot.features import Feature
from ...formats.lerobot.names import is_for_policy
from ...plan.spec import DATASET_INDEX, mask_name
from ...table.key_columns import TASK_INDEX
from ...table.lerobot import TASK
from ..description import Description
from ..reader import LeRobotSample
from .joints import joint_orders


@dataclass(frozen=True)
class _AlignedFeature:
    """What one feature of one table becomes."""

    name: str
    feature: Feature  # the first table's
    dtype: torch.dtype | None  # of numbers
    order: list[int] | None  # of its joints


@dataclass(frozen=True)
class TableAlignment:
    dataset_index: int
    targets: Mapping[str, _AlignedFeature]  # by the table's own names
    task_numbers: Mapping[str, int]

    def apply(self, sample: LeRobotSample, is_batch: bool) -> LeRobotSample:
        """To a batch or a sample of the table's own reader."""
        tasks = sample[TASK] if is_batch else [sample[TASK]]
        windows = (len(tasks),) if is_batch else ()
        result = dict(sample)
        for name in self.targets:
            del result[name]
            result.pop(mask_name(name), None)
        for name, target in self.targets.items():
            leading = windows
            if mask_name(name) in sample:
                result[mask_name(target.name)] = sample[mask_name(name)]
                leading = sample[mask_name(name)].shape
            result[target.name] = _converted(sample[name], target, leading, is_batch)

        device = next(values.device for values in sample.values() if isinstance(values, torch.Tensor))
        result[DATASET_INDEX] = torch.full(windows, self.dataset_index, device=device)
        if TASK_INDEX in result:
            numbers = [self.task_numbers[task] for task in tasks]
            result[TASK_INDEX] = torch.tensor(numbers, device=device).reshape(windows)
        return result


def task_numbers_of(tables: Sequence[Description]) -> dict[str, int]:
    """A task has one number in the mixture, whichever it has in each table."""
    texts = dict.fromkeys(text for table in tables for _, text in table.tasks)
    return {text: number for number, text in enumerate(texts)}


def alignments_of(tables: Sequence[Description]) -> list[TableAlignment]:
    extras = {name for table in tables for name in table.added_extras}
    targets: list[dict[str, _AlignedFeature]] = [{} for _ in tables]
    for matched in zip(*(table.features.items() for table in tables), strict=True):
        names, features = zip(*matched, strict=True)
        dtype = _common_dtype(features, is_extra=names[0] in extras)
        for own, name, order in zip(targets, names, joint_orders(features), strict=True):
            own[name] = _AlignedFeature(names[0], features[0], dtype, order)
    task_numbers = task_numbers_of(tables)
    return [TableAlignment(number, own, task_numbers) for number, own in enumerate(targets)]


def _common_dtype(features: Sequence[Feature], is_extra: bool) -> torch.dtype | None:
    """As a table alone would give it, if it had the widest of their dtypes."""
    if not features[0].is_number:
        return None
    widest = np.result_type(*(feature.dtype for feature in features))
    if widest.kind == "f":
        return torch.float32
    if widest.kind == "b":
        return torch.bool
    if widest == np.uint8 and is_extra:
        return torch.uint8
    return torch.int64


def _converted(values: object, target: _AlignedFeature, leading: Sequence[int], is_batch: bool) -> object:
    """`leading` are the axes for the windows and the frames."""
    if not isinstance(values, torch.Tensor):
        return values
    feature = target.feature
    if feature.is_camera:
        return _converted_pictures(values, feature, leading, is_batch)
    shape = feature.shape if is_for_policy(target.name) else feature.value_shape
    values = values.to(target.dtype).reshape((*leading, *shape))
    if target.order is not None:
        values = values[..., target.order]
    return values


def _converted_pictures(pictures: torch.Tensor, camera: Feature, leading: Sequence[int], is_batch: bool) -> object:
    """LeRobot treats video and images differently, and one table may have a camera as video and another as images."""
    has_one_offset = len(leading) > int(is_batch) and leading[-1] == 1
    if camera.is_video and has_one_offset:
        leading = leading[:-1]
    if pictures.dtype == torch.uint8 and not is_batch:
        pictures = pictures.float() / 255
    return pictures.reshape((*leading, *pictures.shape[-3:]))
