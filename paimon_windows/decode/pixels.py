"""Operations on one decoded frame, `(H, W, C)`, at any depth: orientation, channels, size and dtype."""

from __future__ import annotations

import numpy as np
from PIL import Image

from .options import MAX_PIXELS, MODE_CHANNELS, BadValue, Corrupt, torch_dtype

_LUMA = np.array([19595, 38470, 7471])  # ITU-R 601 in 16-bit fixed point, which is how Pillow rounds


def check_pixels(height: int, width: int, channels: int = 1) -> None:
    if not 0 < height * width <= MAX_PIXELS or height * width * channels > 4 * MAX_PIXELS:
        raise Corrupt(f"its header claims {height:,}×{width:,} pixels, and the limit is {MAX_PIXELS:,}")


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


def resize(frame: np.ndarray, size: tuple[int, ...], extent: tuple[float, float] | None = None) -> np.ndarray:
    """`extent` is the height and width that the picture takes up, if it ends within the last pixel."""
    if frame.shape[:2] == size:
        return frame
    box = None if extent is None else (0, 0, extent[1], extent[0])

    def scaled(plane: np.ndarray) -> np.ndarray:
        image = Image.fromarray(np.ascontiguousarray(plane))
        return np.asarray(image.resize((size[1], size[0]), Image.Resampling.BILINEAR, box))

    if frame.dtype == np.uint8 and frame.shape[2] == 3:
        return scaled(frame)
    if frame.dtype != np.uint8 and not np.can_cast(frame.dtype, np.float32):
        raise BadValue(f"resizing would narrow its {frame.dtype} pixels to float32. Resize in a transform instead.")
    # Channel by channel, since Pillow would weigh colours by alpha, and has no deep colour images.
    planes = np.moveaxis(frame if frame.dtype == np.uint8 else frame.astype(np.float32), 2, 0)
    result = np.stack([scaled(plane) for plane in planes], axis=2)
    return (result if frame.dtype.kind == "f" or result.dtype == np.uint8 else np.rint(result)).astype(frame.dtype)


def place(frame: np.ndarray, out: np.ndarray) -> None:
    """Puts a frame into its slot of the batch, if it has the column's shape and is no deeper."""
    if frame.shape != out.shape:
        (height, width, channels), found = out.shape, (frame.shape[2], *frame.shape[:2])
        advice = [f"size={(height, width)}"] if frame.shape[:2] != (height, width) else []
        advice += ['mode="RGB"'] if frame.shape[2] != channels else []
        raise BadValue(
            f"the frame has the shape {found}, but the column's first frame has {(channels, height, width)}. "
            f"Declare EncodedImage({', '.join(advice)}) for it in decode=."
        )
    if not np.can_cast(frame.dtype, out.dtype):
        raise BadValue(
            f"the frame is {frame.dtype}, which the column's {out.dtype} cannot hold. Declare "
            f"EncodedImage(dtype={torch_dtype(np.promote_types(frame.dtype, out.dtype))}) for it in decode=."
        )
    if not np.may_share_memory(frame, out):
        out[...] = frame
