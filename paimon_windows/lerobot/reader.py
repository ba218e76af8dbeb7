"""The reader behind a `LeRobotDataset` on a table. `DATASET_READER` and `localize_root` are what LeRobot asks for."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from lerobot.datasets import BaseDatasetReader
from lerobot.datasets.feature_utils import check_delta_timestamps, get_delta_indices
from lerobot.utils.constants import HF_LEROBOT_HOME

from ..dataset.window_dataset import WindowDataset
from ..device.copies import BatchDict
from ..errors import ArgumentError, TableError
from ..formats.lerobot.decoders import decoder_of
from ..formats.lerobot.processor import prepared_key
from ..plan.spec import mask_name
from ..table.key_columns import EPISODE, TASK_INDEX
from ..table.lerobot import TASK
from ..transforms.in_workers import InWorkers
from ..transforms.per_window import PerWindow
from .describing import describe
from .description import Description
from .entries import MORE_TABLES, more_tables_of
from .episodes import numbered_tasks
from .frames import WINDOW_KEYS
from .options import names_table
from .pins import make_pins

if TYPE_CHECKING:
    from lerobot.datasets import LeRobotDatasetMetadata

LeRobotSample = dict[str, Any]  # tensors, texts and lists of messages. A batch has the same keys


class TableReader(BaseDatasetReader):
    """Gives the samples that LeRobot's own reader gives for a folder. The arguments are LeRobot's."""

    def __init__(
        self,
        meta: LeRobotDatasetMetadata,
        episodes: Sequence[int] | None,
        delta_timestamps: dict[str, list[float]] | None,
        image_transforms: Callable[[torch.Tensor], torch.Tensor] | None,
        tolerance_s: float,
        return_uint8: bool,
        depth_output_unit: str,
        storage_options: Mapping[str, str] | None = None,
        **named_in_the_description: object,
    ):
        self._description = Description.of_folder(meta.root)
        self._features = self._description.features
        self._rgb_cameras = self._description.colour_cameras
        self._small = self._description.small
        self._task_texts = dict(self._description.tasks)
        self._return_uint8 = return_uint8
        self._depth_unit = depth_output_unit
        self.set_image_transforms(image_transforms)
        if episodes is None:  # as when GR00T opens a run's dataset again, to measure relative actions
            episodes = self._description.trained
        self.episodes = self._description.select(episodes, storage_options)
        self._selected = self._description.frames(self.episodes, storage_options)
        self._unfiltered = self._description.filtered(None, self.episodes, storage_options)
        self._rules: dict[str, Any] = {"anchors": self._description.anchors}  # for the frames that anchor a window
        self._has_task_column = TASK in self._selected.source.open().column_names
        # Its tasks go by numbers that must be read, also where a mixture has no such feature.
        self._has_task_numbers = not self._has_task_column and self._task_texts != {0: ""}
        check_delta_timestamps(delta_timestamps or {}, meta.fps, tolerance_s)
        self._offsets: dict[str, list[int]] = get_delta_indices(delta_timestamps or {}, meta.fps)
        self._samples = self._windows()

    def _windows(self) -> WindowDataset:
        columns = {name: column for name, column in self._description.columns.items() if name not in WINDOW_KEYS}
        if self._has_task_column:
            columns[TASK] = TASK
        if self._has_task_numbers:
            columns.setdefault(TASK_INDEX, TASK_INDEX)
        whites = self._description.whites
        decode = {
            name: decoder_of(feature, self._depth_unit, self._small, whites.get(name), self._description.is_upright)
            for name, feature in self._features.items()
            if feature.is_camera
        }
        return self._selected.windows(
            columns=list(columns),
            aliases={name: column for name, column in columns.items() if name != column},
            frame_offsets={**dict.fromkeys(columns, 0), **self._offsets},
            boundary="pad",
            decode=decode,
            **self._rules,
        )

    def dropping(self, first: int, last: int) -> Self:
        """A reader in which so many frames at the start and at the end of each episode anchor no window."""
        if not first and not last:
            return self
        twin = copy.copy(self)
        twin._rules = self._rules | {"drop_n_first_frames": first, "drop_n_last_frames": last}
        twin._samples = twin._windows()
        return twin

    def training_windows(self, *then: Callable[[BatchDict], BatchDict]) -> WindowDataset:
        """For a `WindowLoader`, whose batches need `as_lerobot`. As on a folder, each camera has its own draws."""
        augmentations = {}
        if self._image_transforms:
            for view, camera in enumerate(self._rgb_cameras):
                augmentations[camera] = InWorkers(PerWindow(self._image_transforms, view))
        return self._samples.with_transform([augmentations, *then])

    def as_lerobot(self, windows: Mapping[str, Any], is_batch: bool) -> LeRobotSample:
        """A batch or a sample of `_windows`, with LeRobot's keys, shapes and dtypes."""
        windows = dict(windows)
        for key in WINDOW_KEYS:
            windows[key] = torch.as_tensor(windows[key])
        result = {name: self._converted(name, windows[name], is_batch) for name in self._features}
        for name in self._offsets:
            result[mask_name(name)] = windows[mask_name(name)]
        result[TASK] = self._tasks_of(windows, is_batch)
        if self._small is not None:
            result[prepared_key(self._small)] = torch.ones_like(windows[EPISODE], dtype=torch.bool)
        return result

    def _tasks_of(self, windows: Mapping[str, Any], is_batch: bool) -> str | list[str]:
        if self._has_task_column:
            stored = windows[TASK] if is_batch else [windows[TASK]]
            texts = [text or "" for text in stored]
        else:
            numbers = windows.get(TASK_INDEX, torch.zeros_like(windows[EPISODE]))
            texts = [self._task_texts.get(number, "") for number in numbers.reshape(-1).tolist()]
        return texts if is_batch else texts[0]

    def _converted(self, name: str, values: object, is_batch: bool) -> object:
        if not isinstance(values, torch.Tensor):
            return values
        feature = self._features[name]
        if feature.is_camera:
            return self._converted_pictures(name, values, is_batch)
        if name in self._description.added_features:
            # A single number gets the axis that its feature has, and that a policy's layers expect.
            leading = int(is_batch) + int(name in self._offsets)
            return values.float().reshape(*values.shape[:leading], *feature.shape)
        if values.is_floating_point() or feature.dtype == "float32":
            return values.float()
        is_mask = values.dtype == torch.uint8 and name in self._description.added_extras
        if values.dtype == torch.bool or is_mask:
            return values
        return values.long()

    def _converted_pictures(self, camera: str, pictures: torch.Tensor, is_batch: bool) -> torch.Tensor:
        is_video = self._features[camera].is_video
        if is_video and len(self._offsets.get(camera, ())) == 1:  # as LeRobot does, though not for images
            frame_axis = int(is_batch)
            pictures = pictures.squeeze(frame_axis)
        is_grey_video = is_video and camera in self._rgb_cameras and pictures.shape[-3] == 1
        if is_grey_video:  # its stored frames are grey too, and LeRobot's decoders give RGB
            pictures = pictures.repeat_interleave(3, dim=-3)
        if pictures.device.type != "cpu":  # where it would be a slow copy on the trainer's thread
            pictures = pictures.contiguous()
        if pictures.dtype != torch.uint8:
            return pictures.float()
        # The trainer divides by 255 in the same way, so a batch can stay small until then.
        if self._return_uint8 and (is_batch or is_video):
            return pictures
        return pictures.float() / 255

    def get_items(self, indices: list[int]) -> list[LeRobotSample]:
        samples = [self.as_lerobot(sample, is_batch=False) for sample in self._samples.__getitems__(indices)]
        if self._image_transforms:
            for sample in samples:
                for camera in self._rgb_cameras:
                    sample[camera] = self._image_transforms(sample[camera])
        return samples

    def get_item(self, idx: int) -> LeRobotSample:
        return self.get_items([idx])[0]

    @property
    def num_frames(self) -> int:
        return len(self._samples)

    @property
    def num_episodes(self) -> int:
        return len(self.episodes)

    @property
    def absolute_to_relative_idx(self) -> dict[int, int]:
        """From a frame's `index` in the whole table to its place among the selected frames."""
        starts = self._description.episodes["dataset_from_index"]
        stops = self._description.episodes["dataset_to_index"]
        indices: list[int] = []
        for number in sorted(self.episodes):
            indices.extend(range(starts[number], stops[number]))
        if self._selected.source.where or any(self._rules.values()):
            index_of = dict(zip(self._unfiltered.keys(), indices, strict=True))
            indices = [index_of[key] for key in self._selected.keys(**self._rules)]
        return {index: place for place, index in enumerate(indices)}

    def task_numbers(self) -> np.ndarray:
        """Of each sample."""
        if self._has_task_column:
            return numbered_tasks(self._selected.read(TASK, **self._rules))[1]
        if self._has_task_numbers or TASK_INDEX in self._features:
            return self._selected.read(TASK_INDEX, **self._rules)
        return np.zeros(self.num_frames, np.int64)


DATASET_READER = TableReader


def localize_root(
    repo_id: str | None,
    root: str | Path,
    revision: str | None = None,
    storage_options: Mapping[str, str] | None = None,
    **for_the_hub: object,
) -> Path:
    """For `LeRobotDataset(root=URI)` outside of `lerobot-train`. A `FileNotFoundError` lets LeRobot ask elsewhere."""
    if not names_table(str(root)):
        raise FileNotFoundError("it is no Paimon table")
    options = {key: str(value) for key, value in (storage_options or {}).items()}
    if more_tables_of(options):
        raise ArgumentError(
            f"{MORE_TABLES} is for lerobot-train, and a LeRobotDataset reads one table.",
            remedy="In a loop of your own, use a pw.Mixture.",
        )
    try:
        description = describe(str(root), revision, options)
    except TableError as error:
        raise FileNotFoundError(str(error)) from error
    make_pins([description], options)
    return description.as_folder(Path(HF_LEROBOT_HOME, "paimon-windows"))
