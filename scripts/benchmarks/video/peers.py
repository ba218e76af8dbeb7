"""The datasets of the other loaders. Each opens its files in the worker, as neither Lance nor S3 survives a fork."""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import pyarrow.parquet as pq
import torch
from torch.utils.data import Dataset, IterableDataset
from torchcodec.decoders import VideoDecoder
from torchvision.transforms import v2

from .shapes import ACTIONS, EPISODES, LENGTH, SIZE, delta_timestamps, resized, video_file

if TYPE_CHECKING:
    from .sides import Case

Sample = dict[str, Any]
_REPOSITORY = "bench/video"


class Torchcodec(Dataset[Sample]):
    """What a careful user would write: numbers in memory, decoders kept open, and torch's resize on uint8."""

    def __init__(self, case: Case):
        self._case = case
        numbers = pq.read_table(case.folder / "lerobot/data/chunk-000/file-000.parquet")
        self._state = torch.tensor(numbers["observation.state"].to_pylist())
        self._action = torch.tensor(numbers["action"].to_pylist())
        self._decoders: dict[tuple[str, int], VideoDecoder] = {}

    def __len__(self) -> int:
        return self._case.episodes * LENGTH

    def __getitem__(self, row: int) -> Sample:
        first = row - row % LENGTH
        actions = torch.arange(row, row + ACTIONS).clamp(max=first + LENGTH - 1)
        wanted = torch.arange(row + 1 - self._case.frames, row + 1).clamp(min=first)
        each = self._threads.map if self._case.s3 else map
        windows = each(partial(self._window, wanted), self._case.cameras)
        numbers = {"observation.state": self._state[row], "action": self._action[actions]}
        return numbers | dict(zip(self._case.cameras, windows, strict=True))

    @cached_property
    def _threads(self) -> ThreadPoolExecutor:
        """On S3, the cameras wait for their requests side by side."""
        return ThreadPoolExecutor(len(self._case.cameras))

    def _window(self, rows: torch.Tensor, camera: str) -> torch.Tensor:
        file, start = divmod(int(rows[0]), EPISODES * LENGTH)
        places = rows - rows[0]
        frames = self._decoder(camera, file).get_frames_in_range(start, start + int(places[-1]) + 1).data
        if frames.shape[-2:] != SIZE:
            frames = resized(frames)
        if len(frames) < len(rows):
            return frames[places]
        return frames

    def _decoder(self, camera: str, file: int) -> VideoDecoder:
        if (camera, file) not in self._decoders:
            source = self._source(f"{self._case.store}/{video_file(camera, file)}")
            self._decoders[camera, file] = VideoDecoder(source, seek_mode="approximate", num_ffmpeg_threads=1)
        return self._decoders[camera, file]

    def _source(self, name: str) -> Any:
        case = self._case
        if case.s3 is None:
            return case.folder / name
        remote = case.s3.files.open_input_file(f"{case.s3.path(case.folder)}/{name}")
        request_bytes = 64 << 10 if case.side == "small" else 256 << 10  # so that a window takes about one request
        return io.BufferedReader(remote, request_bytes)


def _lerobot_options(case: Case) -> dict[str, Any]:
    return {
        "episodes": list(range(case.episodes)),
        "delta_timestamps": delta_timestamps(case.frames, case.cameras),
        "image_transforms": v2.Resize(SIZE),
        "return_uint8": True,
    }


def lerobot(case: Case) -> Any:
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    return LeRobotDataset(_REPOSITORY, case.location, **_lerobot_options(case))


class LeRobotOnLance(Dataset[Sample]):
    """`LeRobotDataset` on the output of `lerobot-lance-convert`. It fetches a batch at a time."""

    def __init__(self, case: Case):
        self._case = case

    @cached_property
    def _opened(self) -> Any:
        from lerobot.datasets.lerobot_dataset import LeRobotDataset

        case = self._case
        storage = case.s3.lance_options if case.s3 else None
        return LeRobotDataset(_REPOSITORY, case.location, storage_options=storage, **_lerobot_options(case))

    def __len__(self) -> int:
        return self._case.episodes * LENGTH

    def __getitem__(self, row: int) -> Sample:
        return self._opened[row]

    def __getitems__(self, rows: Sequence[int]) -> list[Sample]:
        return self._opened.__getitems__(rows)


class LeRobotStreaming(IterableDataset[Sample]):
    """`StreamingLeRobotDataset`, endless as under `lerobot-train`. Its metadata must be on the local disk."""

    def __init__(self, case: Case):
        self._case = case

    def __iter__(self) -> Iterator[Sample]:
        from lerobot.datasets.streaming_dataset import StreamingLeRobotDataset

        case = self._case
        if case.s3:
            case.s3.register_with_fsspec()
        metadata = case.folder / case.store
        options = _lerobot_options(case)
        return iter(StreamingLeRobotDataset(_REPOSITORY, metadata, data_root=case.location, repeat=True, **options))


def pypaimon(case: Case) -> Any:
    from pypaimon import multimodal
    from pypaimon.multimodal.lerobot import PaimonLeRobotDataset

    table = multimodal.connect(database="bench", options={"warehouse": str(case.folder)}).get_table("video")
    return PaimonLeRobotDataset(table, **_lerobot_options(case))


DATASETS = {
    "torchcodec": Torchcodec,
    "small": Torchcodec,
    "lerobot": lerobot,
    "lance": LeRobotOnLance,
    "streaming": LeRobotStreaming,
    "pypaimon": pypaimon,
}
