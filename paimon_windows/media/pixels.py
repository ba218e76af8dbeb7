"""Operations on one decoded frame, `(H, W, C)`, at any depth: orientation, channels, size and dtype."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import simplejpeg
from PIL import Image

from .options import MAX_PIXELS, MODE_CHANNELS, BadValue, ImageOptions, Unreadable, torch_dtype

Extent = tuple[float, float]  # the height and width that a picture takes up, if it ends within the last pixel

_LUMA = np.array([19595, 38470, 7471])  # ITU-R 601 in 16-bit fixed point, which is how Pillow rounds


def check_pixels(height: int, width: int, channels: int = 1) -> None:
    if not 0 < height * width <= MAX_PIXELS or height * width * channels > 4 * MAX_PIXELS:
        raise Unreadable(
            f"its header claims {height:,}×{width:,} pixels, and the limit is {MAX_PIXELS:,}. Store smaller frames or, "
            'if it is the header that is damaged, pass on_corrupt="mask".'
        )


def orient(frame: np.ndarray, orientation: int) -> np.ndarray:
    """Turns a frame upright, given its EXIF orientation from 1 to 8."""
    if orientation in (5, 6, 7, 8):
        frame = frame.swapaxes(0, 1)
    if orientation in (3, 4, 7, 8):
        frame = frame[::-1]
    return frame[:, ::-1] if orientation in (2, 3, 6, 7) else frame


def convert(frame: np.ndarray, mode: str | None) -> np.ndarray:
    """One to four channels to those of `mode`. Alpha is dropped, not blended; a missing one is opaque."""
    channels = frame.shape[2]
    if mode is None or channels == MODE_CHANNELS[mode]:
        return frame
    if channels > 4:
        raise BadValue(f"it has {channels} channels, which have no {mode} form. Remove mode= from its EncodedImage.")
    is_float = frame.dtype.kind == "f"
    colour = frame[..., : 3 if channels > 2 else 1]
    if mode.startswith("L") and channels > 2:
        luma = colour @ (_LUMA / 65536) if is_float else (colour @ _LUMA + 32768) >> 16
        colour = luma.astype(frame.dtype)[..., None]
    elif mode.startswith("RGB") and channels <= 2:
        colour = colour.repeat(3, axis=2)
    if not mode.endswith("A"):
        return colour
    opaque = np.full_like(frame[..., :1], 1 if is_float else np.iinfo(frame.dtype).max)
    return np.concatenate([colour, frame[..., -1:] if channels in (2, 4) else opaque], axis=2)


def shaped(frame: np.ndarray, options: ImageOptions, orientation: int, extent: Extent | None = None) -> np.ndarray:
    """A frame in the mode and size of `options`, and upright."""
    frame = convert(frame, options.mode)
    if options.size is None:
        return orient(frame, orientation)
    scaled = scaled_size(extent or frame.shape[:2], options, orientation)
    frame = _nearest(frame, scaled) if options.interpolation == "nearest" else _bilinear(frame, scaled, extent)
    frame, (height, width) = orient(frame, orientation), options.size
    if frame.shape[:2] == (height, width):
        return frame
    top, left = round(abs(frame.shape[0] - height) / 2), round(abs(frame.shape[1] - width) / 2)
    if options.fit == "cover":
        return frame[top : top + height, left : left + width]
    padded = np.zeros((height, width, frame.shape[2]), frame.dtype)
    padded[top : top + frame.shape[0], left : left + frame.shape[1]] = frame
    return padded


def scaled_size(extent: Sequence[float], options: ImageOptions, orientation: int) -> tuple[int, ...]:
    """What a stored picture of that height and width is resized to, before it is turned, and cut or padded."""
    size = tuple(options.size or ())[:: -1 if orientation > 4 else 1]
    if options.fit == "stretch" or not size:
        return size
    factor = (max if options.fit == "cover" else min)(wanted / side for wanted, side in zip(size, extent, strict=True))
    height, width = (max(1, round(factor * side)) for side in extent)
    check_pixels(height, width)
    return height, width


def _nearest(frame: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    rows, columns = (
        nearest_indices(np.array([side]), wanted)[0] for side, wanted in zip(frame.shape, size, strict=False)
    )
    return frame.take(rows, axis=0).take(columns, axis=1)


def nearest_indices(lengths: np.ndarray, size: int) -> np.ndarray:
    """For each length, the index under the centre of each of `size` pixels. Ties fall as in torch, by float32."""
    scales = lengths.astype(np.float32)[:, None] / np.float32(size)
    return np.minimum(((np.arange(size, dtype=np.float32) + 0.5) * scales).astype(np.int64), lengths[:, None] - 1)


def _bilinear(frame: np.ndarray, size: tuple[int, ...], extent: Extent | None) -> np.ndarray:
    if frame.shape[:2] == size:
        return frame
    if frame.dtype == np.uint8 and extent in (None, frame.shape[:2]) and 1 not in (*size, *frame.shape[:2]):
        import torch

        # With channels last, torch has vector code for this, which runs on the calling thread alone.
        planes = torch.from_numpy(np.require(frame, requirements=["C", "W"]))[None].permute(0, 3, 1, 2)
        resized = torch.nn.functional.interpolate(planes, size, mode="bilinear", antialias=True)
        return resized[0].permute(1, 2, 0).numpy()
    box = None if extent is None else (0, 0, extent[1], extent[0])

    def scaled(plane: np.ndarray) -> np.ndarray:
        image = Image.fromarray(np.ascontiguousarray(plane))
        return np.asarray(image.resize((size[1], size[0]), Image.Resampling.BILINEAR, box))

    if frame.dtype == np.uint8 and frame.shape[2] == 3:
        return scaled(frame)
    if frame.dtype != np.uint8 and not np.can_cast(frame.dtype, np.float32):
        raise BadValue(f"resizing would narrow its {frame.dtype} pixels to float32. Resize in a transform instead.")
    # Channel by channel, since Pillow would weigh colours by alpha, and has no deep colour images.
    channels = np.moveaxis(frame if frame.dtype == np.uint8 else frame.astype(np.float32), 2, 0)
    result = np.stack([scaled(plane) for plane in channels], axis=2)
    return (result if frame.dtype.kind == "f" or result.dtype == np.uint8 else np.rint(result)).astype(frame.dtype)


def to_jpeg(frame: np.ndarray, quality: int) -> bytes:
    if frame.shape[2] not in (1, 3) or max(frame.shape) > 65_500:
        raise BadValue(
            f"quality= uses JPEG, which cannot hold a frame of the shape {frame.shape}. "
            'Declare mode="RGB" or a size for it in decode=, or no quality.'
        )
    colours = ("GRAY", "Gray") if frame.shape[2] == 1 else ("RGB", "420")
    return simplejpeg.encode_jpeg(np.ascontiguousarray(frame), quality, *colours)


def from_jpeg(data: bytes | memoryview, channels: int, out: np.ndarray | None = None) -> np.ndarray:
    """The other half of `to_jpeg`."""
    return simplejpeg.decode_jpeg(data, "GRAY" if channels == 1 else "RGB", buffer=out)


def place(frame: np.ndarray, out: np.ndarray) -> None:
    """Puts a frame into its slot of the batch."""
    require_fit(frame, out.shape, out.dtype)
    if not np.may_share_memory(frame, out):
        out[...] = frame


def require_fit(frame: np.ndarray, shape: tuple[int, ...], dtype: np.dtype) -> None:
    """A frame must have the column's shape, and be no deeper."""
    if frame.shape != shape:
        (height, width, channels), found = shape, (frame.shape[2], *frame.shape[:2])
        advice = [f"size={(height, width)}"] if frame.shape[:2] != (height, width) else []
        advice += ['mode="RGB"'] if frame.shape[2] != channels else []
        raise BadValue(
            f"the frame has the shape {found}, but the column's first frame has {(channels, height, width)}. "
            f"Declare EncodedImage({', '.join(advice)}) for it in decode=."
        )
    if not np.can_cast(frame.dtype, dtype):
        raise BadValue(
            f"the frame is {frame.dtype}, which the column's {dtype} cannot hold. Declare "
            f"EncodedImage(dtype={torch_dtype(np.promote_types(frame.dtype, dtype))}) for it in decode=."
        )
