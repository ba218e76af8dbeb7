"""What all codecs share: the options of an image, the faults of a value, and dtypes.

Here and in `pixels`, torch is imported only where it is used, as `paimon-windows view` has no time for it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from .. import arguments
from ..errors import ArgumentError

if TYPE_CHECKING:
    import torch

MAX_PIXELS = 2**27
MODE_CHANNELS = {"L": 1, "LA": 2, "RGB": 3, "RGBA": 4}
_PIXEL_DTYPES = ("uint8", "uint16", "int16", "int32", "uint32", "int64", "float16", "float32", "float64")


class BadValue(Exception):
    """A value does not fit its column. Whoever catches it knows where the value is, and makes a `DataError` of it.

    `cause` is a clause to follow that place, such as "the value is null". `remedy` is whole sentences.
    """

    def __init__(self, cause: str, *, remedy: str = "") -> None:
        super().__init__(f"{cause}. {remedy}" if remedy else cause)
        self.cause = cause
        self.remedy = remedy


class Corrupt(BadValue):
    """A frame cannot be decoded. Only these may be masked. The remedy depends on the reader, which adds it."""


class Unreadable(Corrupt):
    """The frame itself may be whole, so this has a remedy of its own, and masking is not suggested."""


@functools.cache
def numpy_dtype(dtype: torch.dtype) -> np.dtype:
    import torch

    return torch.empty(0, dtype=dtype).numpy().dtype


@functools.cache
def torch_dtype(dtype: np.dtype) -> torch.dtype:
    import torch

    return torch.from_numpy(np.empty(0, dtype)).dtype


@dataclass(frozen=True)
class ImageOptions:
    """The arguments of an `EncodedImage` that codecs need."""

    mode: str | None = None
    size: Sequence[int] | None = None
    dtype: torch.dtype | None = None
    on_corrupt: str = "error"
    fit: str = "stretch"
    interpolation: str = "bilinear"
    quality: int | None = None
    rotate: bool = True

    def __post_init__(self) -> None:
        import torch

        arguments.choice("mode", self.mode, (None, *MODE_CHANNELS))
        arguments.choice("dtype", self.dtype, (None, *(getattr(torch, name) for name in _PIXEL_DTYPES)))
        arguments.choice("on_corrupt", self.on_corrupt, ("error", "mask"))
        arguments.choice("fit", self.fit, ("stretch", "cover", "pad"))
        arguments.choice("interpolation", self.interpolation, ("bilinear", "nearest"))
        arguments.choice("rotate", self.rotate, (False, True))
        if self.quality is not None:
            object.__setattr__(self, "quality", arguments.integer("quality", self.quality, 1, 100))
            if self.mode in ("LA", "RGBA"):
                raise ArgumentError(
                    "quality uses JPEG, which has no alpha.", remedy=f'Use mode="{self.mode[:-1]}", or no quality.'
                )
        if self.size is not None:
            size = arguments.integers("size", self.size, 1)
            if len(size) != 2 or math.prod(size) > MAX_PIXELS:
                raise ArgumentError(
                    f"size must be (height, width), of at most {MAX_PIXELS:,} pixels, not {size}.",
                    remedy="Give two numbers, as in size=(224, 224).",
                )
            object.__setattr__(self, "size", size)

    @property
    def takes_shortcuts(self) -> bool:
        """Whether a frame may be scaled while it is decoded, and turned upright only once it is small.

        Both are quicker than to resize the whole, upright frame as a robot does, and change pixels by a few levels.
        A pass through JPEG would make more of that.
        """
        return self.quality is None
