"""Decodes one encoded image to `(H, W, C)` at its own depth, with the fastest codec that is exact for it."""

from __future__ import annotations

import io
import re
from typing import NamedTuple

import imagecodecs
import numpy as np
import PIL
import simplejpeg
import tifffile
import torch
from PIL import Image

from .. import pixels
from ..options import BadValue, Corrupt, ImageOptions, Unreadable
from .headers import Header, jpeg_header, png_header
from .jpeg_loss import whole_jpeg

# Cached frames are kept apart by these, so that an upgrade gives the same pixels with and without the cache.
CODEC_VERSIONS = [module.__version__ for module in (imagecodecs, PIL, simplejpeg, tifffile, torch)]
_JPEG_LOST_DATA = re.compile("premature end|corrupt jpeg data: (?!.* marker 0x(c.|d[abd]|e.|fe))", re.IGNORECASE)
_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_OTHER_FORMAT = re.compile(
    rb"....(ftyp|jP  |JXL )|\xff\x0a|\xffO\xffQ|v/1\x01|P[1-6]\s|\x93NUMPY|\x1aE\xdf\xa3", re.DOTALL
)
_SEVERAL = "the {} holds several images. Store one frame in each row."

Data = bytes | memoryview


class _Decoded(NamedTuple):
    frame: np.ndarray
    orientation: int = 1
    extent: tuple[float, float] | None = None  # of a JPEG that was scaled while decoding


def decode_image(data: Data | None, options: ImageOptions, out: np.ndarray | None = None) -> np.ndarray:
    """The frame, upright and with the options applied. Where it can, the codec writes straight into `out`."""
    if not data:
        raise Corrupt("the value is null" if data is None else "the value is empty")
    magic = bytes(data[:8])
    try:
        if magic.startswith(b"\xff\xd8"):
            frame, orientation, extent = _jpeg(data, options, out)
        elif magic == b"\x89PNG\r\n\x1a\n":
            frame, orientation, extent = _png(data, options, out)
        elif magic[:4] in _TIFF_MAGIC:
            frame, orientation, extent = _tiff(data, options)
        else:
            frame, orientation, extent = _with_pillow(data, options, ("WEBP", "BMP", "GIF"))
    except (BadValue, MemoryError):
        raise
    except Image.UnidentifiedImageError:
        if _OTHER_FORMAT.match(magic):
            raise Unreadable(
                f"it starts with {magic!r}, like a file of another format than JPEG, PNG, WebP, TIFF, BMP or GIF. "
                "Store it as one of those, or read it with bytes in decode=."
            ) from None
        raise Corrupt(
            f"its {len(data):,} bytes start with {magic!r}, and are no JPEG, PNG, WebP, TIFF, BMP or GIF image "
            "(for other data, give RawArray(shape, dtype) or bytes in decode=)"
        ) from None
    except Exception as error:  # codecs fail on bad data in every way there is
        raise Corrupt(f"the image cannot be decoded ({error or type(error).__name__})") from error
    if frame is out:
        return frame
    return pixels.shaped(frame.reshape(*frame.shape[:2], -1), options, orientation, extent)


class ImageDecoder:
    """Decodes the frames of one column into their slots, which all have one shape and dtype."""

    def __init__(self, options: ImageOptions):
        self._options = options
        # A camera gives every JPEG the same header. Comparing with the latest is far quicker than parsing.
        self._known: tuple[bytes, str] | None = None
        self._misses = 0

    def decode(self, data: Data | None, out: np.ndarray) -> None:
        known = self._known
        if known and data and bytes(data[: len(known[0])]) == known[0]:
            try:
                simplejpeg.decode_jpeg(data, known[1], buffer=out)
                return
            except ValueError:
                pass  # the long way names the fault
        frame = decode_image(data, self._options, out)
        if frame is not out:
            pixels.place(frame, out)
        elif data and data[0] == 0xFF and self._misses % 64 == 0:
            self._known = bytes(data[: jpeg_header(data).length]), "GRAY" if out.shape[2] == 1 else "RGB"
        self._misses += frame is out


def _is_final(header: Header, options: ImageOptions, out: np.ndarray | None) -> bool:
    """Whether the decoded image is exactly what belongs in `out`."""
    return (
        out is not None
        and out.shape == header[:3]
        and header.orientation == 1
        and out.dtype == (np.uint8 if header.bits <= 8 else np.uint16)
    )


def _jpeg(data: Data, options: ImageOptions, out: np.ndarray | None) -> _Decoded:
    header = jpeg_header(data)
    pixels.check_pixels(header.height, header.width)
    if header.bits != 8:
        if b"\xff\xd9" not in bytes(data[-64:]):  # this codec would pad a truncated file in silence
            raise Corrupt("the JPEG is truncated")
        return _Decoded(imagecodecs.jpeg8_decode(data), header.orientation)
    colours = "GRAY" if header.channels == 1 else "RGB"
    try:
        if header.channels == 4:
            simplejpeg.decode_jpeg(data, "CMYK")  # only to find damage, which Pillow passes over
        elif _is_final(header, options, out):
            simplejpeg.decode_jpeg(data, colours, buffer=out)
            return _Decoded(out)  # type: ignore[arg-type]
        else:
            return _scaled_jpeg(data, header, colours, options)
    except ValueError as error:
        if _JPEG_LOST_DATA.search(str(error)):
            if header.channels == 4 or (whole := whole_jpeg(bytes(data), header)) is None:
                raise
            return _scaled_jpeg(whole, header, colours, options, strict=False)
    # CMYK, unusual subsampling, and flaws of the header that lose no pixel.
    return _with_pillow(data, options, ("JPEG",))


def _scaled_jpeg(data: Data, header: Header, colours: str, options: ImageOptions, strict: bool = True) -> _Decoded:
    """Decodes at a half, a quarter or an eighth if that still leaves the wanted size, and may blend pixels."""
    size = pixels.scaled_size(header[:2], options, header.orientation) if options.interpolation == "bilinear" else ()
    fitting = [n for n in (8, 4, 2) if size and header.height >= n * size[0] and header.width >= n * size[1]]
    if not fitting or min(header.height, header.width) < 16:
        return _Decoded(simplejpeg.decode_jpeg(data, colours, strict=strict), header.orientation)
    height, width = header.height / fitting[0], header.width / fitting[0]
    frame = simplejpeg.decode_jpeg(
        data, colours, min_height=int(np.ceil(height)), min_width=int(np.ceil(width)), strict=strict
    )
    is_as_asked = frame.shape[:2] == (np.ceil(height), np.ceil(width))
    return _Decoded(frame, header.orientation, (height, width) if is_as_asked else None)


def _png(data: Data, options: ImageOptions, out: np.ndarray | None) -> _Decoded:
    header = png_header(data)
    if header.frames > 1:
        raise BadValue(_SEVERAL.format("animated PNG"))
    pixels.check_pixels(header.height, header.width)
    if out is not None and _is_final(header, options, out):
        try:
            imagecodecs.png_decode(data, out=out[..., 0] if header.channels == 1 else out)
            return _Decoded(out)
        except ValueError:  # the codec has made an alpha channel of a transparent colour
            pass
    frame = imagecodecs.png_decode(data)
    return _Decoded(frame.reshape(header.height, header.width, -1)[..., : header.channels], header.orientation)


def _tiff(data: Data, options: ImageOptions) -> _Decoded:
    with tifffile.TiffFile(io.BytesIO(data)) as file:
        page = file.pages.first
        pixels.check_pixels(page.imagelength, page.imagewidth, page.samplesperpixel * page.imagedepth)
        if (len(file.pages) > 1 and not file.pages[1].is_reduced) or page.imagedepth > 1:
            raise BadValue(_SEVERAL.format("TIFF"))
        if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))) > len(data):
            raise Corrupt("the TIFF is truncated")
        kind = tifffile.PHOTOMETRIC
        if page.photometric not in (kind.MINISBLACK, kind.MINISWHITE, kind.RGB, kind.PALETTE):
            return _with_pillow(data, options, ("TIFF",))
        frame = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # planes, height, width, interleaved samples
        frame = np.moveaxis(frame, 0, 2).reshape(page.imagelength, page.imagewidth, -1)
        if page.photometric == kind.PALETTE:
            frame = (page.colormap.T >> 8).astype(np.uint8)[frame[..., 0].astype(np.intp)]
        elif frame.dtype.kind in "bu":
            brightest = 2**page.bitspersample - 1
            frame = frame.view(np.uint8) if frame.dtype.kind == "b" else frame
            frame = brightest - frame if page.photometric == kind.MINISWHITE else frame
            frame = np.rint(frame * (255 / brightest)).astype(np.uint8) if brightest < 255 else frame
        elif frame.dtype == np.float16:
            frame = frame.astype(np.float32)
        return _Decoded(frame, int(page.tags.valueof("Orientation", 1)))


def _with_pillow(data: Data, options: ImageOptions, formats: tuple[str, ...]) -> _Decoded:
    with Image.open(io.BytesIO(data), formats=formats) as image:
        pixels.check_pixels(image.height, image.width)
        if image.format in ("GIF", "WEBP") and getattr(image, "is_animated", False):
            raise BadValue(_SEVERAL.format(f"animated {image.format}"))
        image.load()
        mode = image.mode
        if mode == "1":
            mode = "L"
        elif mode not in ("L", "LA", "RGB", "RGBA") and (mode != "CMYK" or options.mode):
            mode = "RGBA" if "transparency" in image.info else "RGB"
        return _Decoded(np.asarray(image.convert(mode)), image.getexif().get(0x0112, 1))
