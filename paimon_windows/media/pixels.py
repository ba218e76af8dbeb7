"""Operations on one decoded frame, `(H, W, C)`, at any depth: orientation, channels, size and dtype."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import simplejpeg
from PIL import Image

from .options import MAX_PIXELS, MODE_CHANNELS, BadValue, ImageOptions, Unreadable, torch_dtype

Extent = tuple[float, float]  # the height and width that a picture takes up, if it ends within the last pixel

UPRIGHT = 1  # of the eight orientations that EXIF counts
_LUMA = np.array([19595, 38470, 7471])  # ITU-R 601 in 16-bit fixed point, which is how Pillow rounds
_LONGEST_JPEG_SIDE = 65_500


def check_pixels(height: int, width: int, channels: int = 1) -> None:
    if not 0 < height * width <= MAX_PIXELS or height * width * channels > 4 * MAX_PIXELS:
        raise Unreadable(
            f"its header claims {height:,}×{width:,} pixels, and the limit is {MAX_PIXELS:,}",
            remedy='Store smaller frames or, if it is the header that is damaged, pass on_corrupt="mask".',
        )


def swaps_sides(orientation: int) -> bool:
    """Whether a frame's height is its width once it is upright."""
    return orientation in (5, 6, 7, 8)


def orient(frame: np.ndarray, orientation: int) -> np.ndarray:
    """Turns a frame upright, given its EXIF orientation."""
    if swaps_sides(orientation):
        frame = frame.swapaxes(0, 1)
    if orientation in (3, 4, 7, 8):
        frame = frame[::-1]
    if orientation in (2, 3, 6, 7):
        frame = frame[:, ::-1]
    return frame


def convert(frame: np.ndarray, mode: str | None) -> np.ndarray:
    """One to four channels to those of `mode`. Alpha is dropped, not blended; a missing one is opaque."""
    channels = frame.shape[2]
    if mode is None or channels == MODE_CHANNELS[mode]:
        return frame
    if channels > 4:
        raise BadValue(
            f"it has {channels} channels, which have no {mode} form", remedy="Remove mode= from its EncodedImage."
        )
    if channels > 2:
        colour = frame[..., :3]
        if mode.startswith("L"):
            colour = _luma(colour)
    else:
        colour = frame[..., :1]
        if mode.startswith("RGB"):
            colour = colour.repeat(3, axis=2)
    if mode.endswith("A"):
        return np.concatenate([colour, _alpha(frame)], axis=2)
    return colour


def _luma(rgb: np.ndarray) -> np.ndarray:
    if rgb.dtype.kind == "f":
        luma = rgb @ (_LUMA / 65536)
    else:
        luma = (rgb @ _LUMA + 32768) >> 16
    return luma.astype(rgb.dtype)[..., None]


def _alpha(frame: np.ndarray) -> np.ndarray:
    if frame.shape[2] in (2, 4):
        return frame[..., -1:]
    opaque = 1 if frame.dtype.kind == "f" else np.iinfo(frame.dtype).max
    return np.full_like(frame[..., :1], opaque)


def shaped(frame: np.ndarray, options: ImageOptions, orientation: int, extent: Extent | None = None) -> np.ndarray:
    """A frame in the mode and size of `options`, and upright."""
    frame = convert(frame, options.mode)
    if options.size is None:
        return orient(frame, orientation)
    if not options.takes_shortcuts:
        frame = orient(frame, orientation)
        orientation = UPRIGHT
    size = scaled_size(extent or frame.shape[:2], options, orientation)
    if options.interpolation == "nearest":
        frame = _nearest(frame, size)
    else:
        frame = _bilinear(frame, size, extent)
    return _centred(orient(frame, orientation), options.size, options.fit)


def _centred(frame: np.ndarray, size: Sequence[int], fit: str) -> np.ndarray:
    """Cut or padded to that size."""
    height, width = size
    if frame.shape[:2] == (height, width):
        return frame
    top = round(abs(frame.shape[0] - height) / 2)
    left = round(abs(frame.shape[1] - width) / 2)
    if fit == "cover":
        return frame[top : top + height, left : left + width]
    padded = np.zeros((height, width, frame.shape[2]), frame.dtype)
    padded[top : top + frame.shape[0], left : left + frame.shape[1]] = frame
    return padded


def scaled_size(extent: Sequence[float], options: ImageOptions, orientation: int) -> tuple[int, ...]:
    """What a stored picture of that height and width is resized to, before it is turned, and cut or padded."""
    size = tuple(options.size or ())
    if swaps_sides(orientation):
        size = size[::-1]
    if options.fit == "stretch" or not size:
        return size
    factors = [wanted / side for wanted, side in zip(size, extent, strict=True)]
    factor = max(factors) if options.fit == "cover" else min(factors)
    height, width = (max(1, round(factor * side)) for side in extent)
    check_pixels(height, width)
    return height, width


def _nearest(frame: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    height, width = size
    (rows,) = nearest_indices(np.array([frame.shape[0]]), height)
    (columns,) = nearest_indices(np.array([frame.shape[1]]), width)
    return frame.take(rows, axis=0).take(columns, axis=1)


def nearest_indices(lengths: np.ndarray, size: int) -> np.ndarray:
    """For each length, the index under the centre of each of `size` pixels. Ties fall as in torch, by float32."""
    scales = lengths.astype(np.float32)[:, None] / np.float32(size)
    centres = (np.arange(size, dtype=np.float32) + 0.5) * scales
    return np.minimum(centres.astype(np.int64), lengths[:, None] - 1)


def _bilinear(frame: np.ndarray, size: tuple[int, ...], extent: Extent | None) -> np.ndarray:
    if frame.shape[:2] == size:
        return frame
    has_whole_pixels = extent in (None, frame.shape[:2])
    is_one_line = 1 in (*size, *frame.shape[:2])
    if frame.dtype == np.uint8 and has_whole_pixels and not is_one_line:
        return _bilinear_by_torch(frame, size)
    return _bilinear_by_pillow(frame, size, extent)


def _bilinear_by_torch(frame: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """With channels last, torch has vector code for this, which runs on the calling thread alone."""
    import torch

    # NumPy moves the axes, since torch takes several times as long for that.
    planes = np.require(frame, requirements=["C", "W"]).reshape(1, *frame.shape).transpose(0, 3, 1, 2)
    resized = torch.nn.functional.interpolate(torch.from_numpy(planes), size, mode="bilinear", antialias=True)
    return resized.numpy()[0].transpose(1, 2, 0)


def _bilinear_by_pillow(frame: np.ndarray, size: tuple[int, ...], extent: Extent | None) -> np.ndarray:
    height, width = size
    box = None
    if extent is not None:
        box = (0, 0, extent[1], extent[0])

    def scaled(picture: np.ndarray) -> np.ndarray:
        image = Image.fromarray(np.ascontiguousarray(picture))
        return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR, box))

    def scaled_by_channel(picture: np.ndarray) -> np.ndarray:
        """Pillow would weigh colours by alpha, and has no deep colour images."""
        return np.stack([scaled(plane) for plane in np.moveaxis(picture, 2, 0)], axis=2)

    if frame.dtype == np.uint8 and frame.shape[2] == 3:
        return scaled(frame)
    if frame.dtype == np.uint8:
        return scaled_by_channel(frame)
    if not np.can_cast(frame.dtype, np.float32):
        raise BadValue(
            f"resizing would narrow its {frame.dtype} pixels to float32", remedy="Resize in a transform instead."
        )
    result = scaled_by_channel(frame.astype(np.float32))
    if frame.dtype.kind != "f":
        result = np.rint(result)
    return result.astype(frame.dtype)


def jpeg_colours(channels: int) -> str:
    """As simplejpeg names them."""
    return "GRAY" if channels == 1 else "RGB"


def to_jpeg(frame: np.ndarray, quality: int) -> bytes:
    channels = frame.shape[2]
    if channels not in (1, 3) or max(frame.shape) > _LONGEST_JPEG_SIDE:
        raise BadValue(
            f"quality= uses JPEG, which cannot hold a frame of the shape {frame.shape}",
            remedy='Declare mode="RGB" or a size for it in decode=, or no quality.',
        )
    subsampling = "Gray" if channels == 1 else "420"
    return simplejpeg.encode_jpeg(np.ascontiguousarray(frame), quality, jpeg_colours(channels), subsampling)


def from_jpeg(data: bytes | memoryview, channels: int, out: np.ndarray | None = None) -> np.ndarray:
    """The other half of `to_jpeg`."""
    return simplejpeg.decode_jpeg(data, jpeg_colours(channels), buffer=out)


def place(frame: np.ndarray, out: np.ndarray) -> None:
    """Puts a frame into its slot of the batch."""
    require_fit(frame, out.shape, out.dtype)
    if not np.may_share_memory(frame, out):
        out[...] = frame


def require_fit(frame: np.ndarray, shape: tuple[int, ...], dtype: np.dtype) -> None:
    """A frame must have the column's shape, and be no deeper."""
    if frame.shape != shape:
        raise _other_shape(frame.shape, shape)
    if not np.can_cast(frame.dtype, dtype):
        wide_enough = torch_dtype(np.promote_types(frame.dtype, dtype))
        raise BadValue(
            f"the frame is {frame.dtype}, which the column's {dtype} cannot hold",
            remedy=f"Declare EncodedImage(dtype={wide_enough}) for it in decode=.",
        )


def _other_shape(found: tuple[int, ...], expected: tuple[int, ...]) -> BadValue:
    arguments = []
    if found[:2] != expected[:2]:
        arguments.append(f"size={expected[:2]}")
    if found[2] != expected[2]:
        arguments.append('mode="RGB"')
    return BadValue(
        f"the frame has the shape {(found[2], *found[:2])}, but the column's first frame has "
        f"{(expected[2], *expected[:2])}",
        remedy=f"Declare EncodedImage({', '.join(arguments)}) for it in decode=.",
    )
