"""What is measured: sets of real footage, and the windows that are read from each."""

from __future__ import annotations

from dataclasses import dataclass

BATCH = 32
ACTIONS = 16
COMPONENTS = 14


@dataclass(frozen=True)
class Footage:
    name: str
    episodes: int
    length: int
    size: tuple[int, int]
    encoding: str
    cameras: tuple[str, ...] = ("image",)


@dataclass(frozen=True)
class Workload:
    title: str
    footage: Footage
    frames: int

    @property
    def cameras(self) -> tuple[str, ...]:
        return self.footage.cameras if self.frames else ()

    @property
    def offsets(self) -> dict[str, range]:
        return {**dict.fromkeys(self.cameras, range(1 - self.frames, 1)), "state": range(1), "action": range(ACTIONS)}

    @property
    def anchors(self) -> list[int]:
        """The row of each window, in index order."""
        footage = self.footage
        inside = range(max(self.frames - 1, 0), footage.length - ACTIONS + 1)
        return [episode * footage.length + frame for episode in range(footage.episodes) for frame in inside]


JPEG = Footage("jpeg", 48, 200, (224, 224), "jpeg")
WORKLOADS = {
    "none": Workload("No image", JPEG, 0),
    "1": Workload("1 frame", JPEG, 1),
    "2": Workload("2 frames", JPEG, 2),
    "8": Workload("8 frames", JPEG, 8),
    "cameras": Workload("3 cameras", Footage("cameras", 8, 100, (480, 640), "jpeg", ("top", "left", "right")), 1),
    "png": Workload("PNG", Footage("png", 12, 200, (224, 224), "png"), 1),
    "raw": Workload("Raw", Footage("raw", 12, 200, (224, 224), "raw"), 1),
    "h264": Workload("H.264", Footage("h264", 24, 200, (224, 224), "h264"), 1),
}
