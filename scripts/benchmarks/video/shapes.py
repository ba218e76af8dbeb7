"""What all sides of the video benchmark agree on."""

import torch

CAMERAS = ("observation.images.top", "observation.images.left", "observation.images.right")
HEIGHT, WIDTH, FPS = 480, 640, 30
EPISODES, LENGTH = 40, 300  # of one file
SIZE = (224, 224)
QUALITY = 95
BATCH = 16
ACTIONS, JOINTS = 16, 14
# A title, an encoder and its options. The first is LeRobot's default.
CODECS = {
    "av1": ("AV1, groups of 2", "libsvtav1", {"g": "2", "crf": "30", "preset": "12"}),
    "h264": ("H.264, groups of 30", "libx264", {"g": "30", "sc_threshold": "0"}),
}


def delta_timestamps(frames: int, cameras: tuple[str, ...] = CAMERAS) -> dict[str, list[float]]:
    images = [offset / FPS for offset in range(1 - frames, 1)]
    return {**dict.fromkeys(cameras, images), "action": [offset / FPS for offset in range(ACTIONS)]}


def video_file(camera: str, number: int) -> str:
    """Its path in a LeRobot folder."""
    return f"videos/{camera}/chunk-000/file-{number:03d}.mp4"


def resized(frames: torch.Tensor) -> torch.Tensor:
    """`(N, C, H, W)` of uint8, by the resize that `EncodedImage` uses too."""
    return torch.nn.functional.interpolate(frames, SIZE, mode="bilinear", antialias=True)
