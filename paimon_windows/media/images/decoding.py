"""Decodes one encoded image to `(H, W, C)` at its own depth, with the fastest codec that is exact for it."""

from __future__ import annotations

import io
import math
import re
from contextlib import suppress
from typing import NamedTuple

import imagecodecs
import numpy as np
import PIL
import simplejpeg
import tifffile
import torch
from PIL import Image, UnidentifiedImageError

from .. import pixels
from ..options import MODE_CHANNELS, BadValue, Corrupt, ImageOptions, Unreadable
from .headers import ORIENTATION_TAG, Header, jpeg_header, png_header
from .jpeg_loss import whole_jpeg

# Cached frames are kept apart by these, so that an upgrade gives the same pixels with and without the cache.
CODEC_VERSIONS = [module.__version__ for module in (imagecodecs, PIL, simplejpeg, tifffile, torch)]
_JPEG_LOST_DATA = re.compile("premature end|corrupt jpeg data: (?!.* marker 0x(c.|d[abd]|e.|fe))", re.IGNORECASE)
_JPEG_MAGIC = b"\xff\xd8"
_JPEG_END = b"\xff\xd9"
_PNG_MAGIC = b"\x89PNG\r\n\x1a\n"
_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_OTHER_FORMAT = re.compile(
    rb"....(ftyp|jP  |JXL )|\xff\x0a|\xffO\xffQ|v/1\x01|P[1-6]\s|\x93NUMPY|\x1aE\xdf\xa3", re.DOTALL
)
_FORMATS = "JPEG, PNG, WebP, TIFF, BMP or GIF"
_CMYK_CHANNELS = 4
_SHORTEST_SCALED_SIDE = 16  # of a JPEG that is scaled while it is decoded
_HEADER_EVERY = 64  # of the JPEGs whose header is not the known one, every so many replace it

Data = bytes | memoryview


class _Decoded(NamedTuple):
    frame: np.ndarray
    orientation: int = pixels.UPRIGHT
    extent: tuple[float, float] | None = None  # of a JPEG that was scaled while decoding


def decode_image(data: Data | None, options: ImageOptions, out: np.ndarray | None = None) -> np.ndarray:
    """The frame, upright and with the options applied. Where it can, the codec writes straight into `out`."""
    if data is None:
        raise Corrupt("the value is null")
    if not data:
        raise Corrupt("the value is empty")
    magic = bytes(data[:8])
    if magic.startswith(_JPEG_MAGIC):
        decoded = _jpeg(data, options, out)
    elif magic == _PNG_MAGIC:
        decoded = _png(data, out)
    elif magic[:4] in _TIFF_MAGIC:
        decoded = _tiff(data, options)
    else:
        decoded = _with_pillow(data, options, ("WEBP", "BMP", "GIF"))
    frame, orientation, extent = decoded
    if frame is out:
        return frame
    return pixels.shaped(frame.reshape(*frame.shape[:2], -1), options, orientation, extent)


def is_jpeg_of_size(data: Data | None, height: int, width: int) -> bool:
    if not data or data[:2] != _JPEG_MAGIC:
        return False
    header = jpeg_header(data)
    return (header.height, header.width) == (height, width)


class _InCodec:
    """Surrounds the calls of a codec. They fail on bad data in every way there is, so any failure is the data's."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception) and not isinstance(error, BadValue | MemoryError):
            raise _undecodable(error) from error


_in_codec = _InCodec()


def _undecodable(error: Exception) -> Corrupt:
    return Corrupt(f"the image cannot be decoded ({str(error) or type(error).__name__})")


def _no_image(data: Data) -> Corrupt:
    magic = bytes(data[:8])
    if _OTHER_FORMAT.match(magic):
        return Unreadable(
            f"it starts with {magic!r}, like a file of another format than {_FORMATS}",
            remedy="Store it as one of those, or read it with bytes in decode=.",
        )
    return Corrupt(
        f"its {len(data):,} bytes start with {magic!r}, and are no {_FORMATS} image",
        remedy="For other data, give RawArray(shape, dtype) or bytes in decode=.",
    )


def _several_images(kind: str) -> BadValue:
    return BadValue(f"the {kind} holds several images", remedy="Store one frame in each row.")


class ImageDecoder:
    """Decodes the frames of one column into their slots, which all have one shape and dtype."""

    def __init__(self, options: ImageOptions):
        self._options = options
        # A camera gives every JPEG the same header. Comparing with the latest is far quicker than parsing.
        self._known_header = b""
        self._misses = 0

    def decode(self, data: Data | None, out: np.ndarray) -> None:
        header = self._known_header
        if header and data and bytes(data[: len(header)]) == header:
            try:
                pixels.from_jpeg(data, out.shape[2], out)
                return
            except ValueError:
                pass  # the long way names the fault
        frame = decode_image(data, self._options, out)
        if frame is not out:
            pixels.place(frame, out)
            return
        if data and data[:2] == _JPEG_MAGIC and self._misses % _HEADER_EVERY == 0:
            self._known_header = bytes(data[: jpeg_header(data).length])
        self._misses += 1


def _is_final(header: Header, out: np.ndarray) -> bool:
    """Whether the decoded image is exactly what belongs in `out`."""
    dtype = np.uint8 if header.bits <= 8 else np.uint16
    shape = (header.height, header.width, header.channels)
    return out.shape == shape and out.dtype == dtype and header.orientation == pixels.UPRIGHT


def _jpeg(data: Data, options: ImageOptions, out: np.ndarray | None) -> _Decoded:
    header = jpeg_header(data)
    pixels.check_pixels(header.height, header.width)
    if header.bits != 8:
        return _deep_jpeg(data, header)
    is_cmyk = header.channels == _CMYK_CHANNELS
    try:
        if is_cmyk:
            simplejpeg.decode_jpeg(data, "CMYK")  # only to find damage, which Pillow passes over
        elif out is not None and _is_final(header, out):
            pixels.from_jpeg(data, header.channels, out)
            return _Decoded(out)
        else:
            return _scaled_jpeg(data, header, options)
    except ValueError as complaint:  # the only kind that simplejpeg raises for bad data
        if _JPEG_LOST_DATA.search(str(complaint)):
            return _padded_jpeg(data, header, options, complaint)
    # CMYK, unusual subsampling, and flaws of the header that lose no pixel.
    return _with_pillow(data, options, ("JPEG",))


def _deep_jpeg(data: Data, header: Header) -> _Decoded:
    if _JPEG_END not in bytes(data[-64:]):  # this codec would pad a truncated file in silence
        raise Corrupt("the JPEG is truncated")
    with _in_codec:
        frame = imagecodecs.jpeg8_decode(data)
    return _Decoded(frame, header.orientation)


def _padded_jpeg(data: Data, header: Header, options: ImageOptions, complaint: ValueError) -> _Decoded:
    """For a JPEG whose decoder has complained of lost data. That is an error unless it has lost no pixel."""
    try:
        if header.channels != _CMYK_CHANNELS:
            whole = whole_jpeg(bytes(data), header)
            if whole is not None:
                return _scaled_jpeg(whole, header, options, strict=False)
    except ValueError as error:
        raise _undecodable(error) from error
    raise _undecodable(complaint) from complaint


def _scaled_jpeg(data: Data, header: Header, options: ImageOptions, strict: bool = True) -> _Decoded:
    colours = pixels.jpeg_colours(header.channels)
    divisor = _jpeg_divisor(header, options)
    if divisor == 1:
        return _Decoded(simplejpeg.decode_jpeg(data, colours, strict=strict), header.orientation)
    extent = (header.height / divisor, header.width / divisor)
    height, width = map(math.ceil, extent)
    frame = simplejpeg.decode_jpeg(data, colours, min_height=height, min_width=width, strict=strict)
    if frame.shape[:2] != (height, width):  # the codec has chosen another scale
        return _Decoded(frame, header.orientation)
    return _Decoded(frame, header.orientation, extent)


def _jpeg_divisor(header: Header, options: ImageOptions) -> int:
    """A JPEG is decoded at a half, a quarter or an eighth if that leaves the wanted size, and pixels may blend."""
    if options.size is None or options.interpolation != "bilinear" or not options.takes_shortcuts:
        return 1
    height, width = pixels.scaled_size((header.height, header.width), options, header.orientation)
    if min(header.height, header.width) < _SHORTEST_SCALED_SIDE:
        return 1
    for divisor in (8, 4, 2):
        if header.height >= divisor * height and header.width >= divisor * width:
            return divisor
    return 1


def _png(data: Data, out: np.ndarray | None) -> _Decoded:
    header = png_header(data)
    if header.frames > 1:
        raise _several_images("animated PNG")
    pixels.check_pixels(header.height, header.width)
    with _in_codec:
        if out is not None and _is_final(header, out):
            target = out[..., 0] if header.channels == 1 else out
            with suppress(ValueError):  # the codec has made an alpha channel of a transparent colour
                imagecodecs.png_decode(data, out=target)
                return _Decoded(out)
        frame = imagecodecs.png_decode(data).reshape(header.height, header.width, -1)
    return _Decoded(frame[..., : header.channels], header.orientation)


def _tiff(data: Data, options: ImageOptions) -> _Decoded:
    # tifffile reads the tags lazily, and what a damaged one holds fails only where it is used.
    with _in_codec, tifffile.TiffFile(io.BytesIO(data)) as file:
        page = file.pages.first
        pixels.check_pixels(page.imagelength, page.imagewidth, page.samplesperpixel * page.imagedepth)
        has_second_page = len(file.pages) > 1 and not file.pages[1].is_reduced
        if has_second_page or page.imagedepth > 1:
            raise _several_images("TIFF")
        strips = zip(page.dataoffsets, page.databytecounts, strict=True)
        if max(offset + length for offset, length in strips) > len(data):
            raise Corrupt("the TIFF is truncated")
        kinds = tifffile.PHOTOMETRIC
        if page.photometric in (kinds.MINISBLACK, kinds.MINISWHITE, kinds.RGB, kinds.PALETTE):
            return _Decoded(_tiff_pixels(page), int(page.tags.valueof("Orientation", pixels.UPRIGHT)))
    return _with_pillow(data, options, ("TIFF",))


def _tiff_pixels(page: tifffile.TiffPage) -> np.ndarray:
    stored = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # planes, height, width, interleaved samples
    frame = np.moveaxis(stored, 0, 2).reshape(page.imagelength, page.imagewidth, -1)
    if page.photometric == tifffile.PHOTOMETRIC.PALETTE:
        palette: np.ndarray = (page.colormap.T >> 8).astype(np.uint8)
        return palette[frame[..., 0].astype(np.intp)]
    if frame.dtype == np.float16:
        return frame.astype(np.float32)
    if frame.dtype.kind not in "bu":
        return frame

    if frame.dtype.kind == "b":
        frame = frame.view(np.uint8)
    brightest = 2**page.bitspersample - 1
    if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE:
        frame = brightest - frame
    if brightest < 255:
        frame = np.rint(frame * (255 / brightest)).astype(np.uint8)
    return frame


def _with_pillow(data: Data, options: ImageOptions, formats: tuple[str, ...]) -> _Decoded:
    with _in_codec:
        try:
            image = Image.open(io.BytesIO(data), formats=formats)
        except UnidentifiedImageError:
            raise _no_image(data) from None
    with image:
        pixels.check_pixels(image.height, image.width)
        with _in_codec:
            if image.format in ("GIF", "WEBP") and getattr(image, "is_animated", False):
                raise _several_images(f"animated {image.format}")
            image.load()
        mode = _mode_for(image, options)
        with _in_codec:
            frame = np.asarray(image.convert(mode))
            orientation = image.getexif().get(ORIENTATION_TAG, pixels.UPRIGHT)
    return _Decoded(frame, orientation)


def _mode_for(image: Image.Image, options: ImageOptions) -> str:
    """CMYK stays as it is, unless a mode is asked for."""
    if image.mode in MODE_CHANNELS or (image.mode == "CMYK" and options.mode is None):
        return image.mode
    if image.mode == "1":
        return "L"
    return "RGBA" if "transparency" in image.info else "RGB"
