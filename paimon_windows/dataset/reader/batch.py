"""A batch inside the library. `Batch.to_dict` is the one place where it becomes the dict that users get."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch

from ...device.copies import BatchDict
from ...plan.spec import DATASET_INDEX, FILLER, mask_name

PerWindow = torch.Tensor | list[Any]  # with an entry for each window


def output_names(column: str, extras: Iterable[str]) -> list[str]:
    """What users' dicts call a column's values, its pad mask, and each of its extras."""
    return [column, mask_name(column), *(f"{column}_{extra}" for extra in extras)]


@dataclass(frozen=True)
class ColumnBatch:
    values: PerWindow
    is_pad: torch.Tensor
    extras: dict[str, torch.Tensor]

    @property
    def outputs(self) -> list[PerWindow]:
        return [self.values, self.is_pad, *self.extras.values()]


@dataclass
class Batch:
    keys: dict[str, PerWindow]
    columns: dict[str, ColumnBatch]
    dataset_index: torch.Tensor | None = None
    # By dataset index: what a mixture's members do not have alike, each for its own windows.
    parts: dict[int, Batch] = field(default_factory=dict)
    is_filler: torch.Tensor | None = None

    def to_dict(self) -> BatchDict:
        """Without the parts."""
        result: BatchDict = dict(self.keys)
        for name, column in self.columns.items():
            result.update(zip(output_names(name, column.extras), column.outputs, strict=True))
        if self.dataset_index is not None:
            result[DATASET_INDEX] = self.dataset_index
        if self.is_filler is not None:
            result[FILLER] = self.is_filler
        return result

    def part_dicts(self) -> dict[int, BatchDict]:
        return {number: part.to_dict() for number, part in self.parts.items()}
