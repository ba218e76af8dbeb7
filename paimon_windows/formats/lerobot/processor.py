"""The step of a saved policy's preprocessor that treats a robot's frames as those of its training were.

Saved policies name this module, its class and the class's fields, so none of them may change. It lies outside the
plug-in, whose import needs LeRobot's extras for training, which a robot may lack.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import torch
from lerobot.configs import PipelineFeatureType, PolicyFeature
from lerobot.processor import ObservationProcessorStep

from ...dataset.columns.encoded_image import EncodedImage
from ...errors import ArgumentError
from ...media.options import BadValue
from .pictures import WHITE, to_eight_bits

_PREPARED = "observation.prepared_"  # LeRobot passes its steps only the keys that start like this

Features = dict[PipelineFeatureType, dict[str, PolicyFeature]]
RecordedSizes = dict[str, list[list[int]]]  # by camera, its height and width in each table that was trained on


def prepared_key(small: EncodedImage) -> str:
    """The key by which a sample or a batch says that its colour frames were decoded with those options.

    Their size cannot tell: a robot's frame may be small already, and still have to pass through JPEG.
    """
    height, width = small.size or (0, 0)
    return f"{_PREPARED}{height}x{width}_q{small.quality or 0}"


@dataclass
class SmallFramesStep(ObservationProcessorStep):
    """Takes uint8, or floats from 0 to 1, as `(C, H, W)` with any axes before those. Gives float32 from 0 to 1."""

    cameras: list[str]  # as the policy names them
    size: list[int] | None = None
    quality: int | None = None
    recorded_sizes: RecordedSizes = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.small = EncodedImage(size=self.size, quality=self.quality)

    def observation(self, observation: dict[str, Any]) -> dict[str, Any]:
        is_prepared = prepared_key(self.small) in observation
        result = {key: value for key, value in observation.items() if not key.startswith(_PREPARED)}
        for camera in self.cameras:
            if camera not in result:
                continue
            frames = torch.as_tensor(result[camera])
            if not is_prepared:
                self._require_unturned(camera, list(frames.shape[-2:]))
                frames = self.small(_in_eight_bits(camera, frames)).contiguous()
            if frames.dtype == torch.uint8:
                frames = frames.float() / WHITE  # on the frames' own device, as the trainer does
            result[camera] = frames
        return result

    def _require_unturned(self, camera: str, size: list[int]) -> None:
        """Resizing would hide that a camera has been turned on its side. Any other size may be meant."""
        recorded = self.recorded_sizes.get(camera, [])
        if size[::-1] in recorded and size not in (*recorded, self.size):
            height, width = size
            raise ArgumentError(
                f"The frames of {camera!r} are {height} high and {width} wide, but the policy has learnt from frames "
                f"{width} high and {height} wide.",
                remedy=(
                    "Turn them as they were in training. If they are right as they are, empty recorded_sizes in the "
                    "policy's policy_preprocessor.json."
                ),
            )

    def get_config(self) -> dict[str, Any]:
        return {
            "cameras": self.cameras,
            "size": self.size,
            "quality": self.quality,
            "recorded_sizes": self.recorded_sizes,
        }

    def transform_features(self, features: Features) -> Features:
        observed = dict(features[PipelineFeatureType.OBSERVATION])
        for camera in self.cameras:
            if self.size and camera in observed:
                channels = observed[camera].shape[0]
                observed[camera] = replace(observed[camera], shape=(channels, *self.size))
        return features | {PipelineFeatureType.OBSERVATION: observed}


def _in_eight_bits(camera: str, frames: torch.Tensor) -> torch.Tensor:
    """Gives back the very values that LeRobot has divided by 255."""
    if frames.dtype == torch.uint8:
        return frames
    try:
        levels = to_eight_bits(frames.detach().float().cpu().numpy(), white=1)
    except BadValue as fault:
        raise ArgumentError(f"The policy cannot take {camera!r}: {fault.cause}.", remedy=fault.remedy) from None
    return torch.from_numpy(levels).to(frames.device)
