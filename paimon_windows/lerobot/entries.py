"""The entries of `--dataset.storage_options` that are for this library, and not for the storage."""

from __future__ import annotations

import re
from collections.abc import Mapping

from ..cache.settings import Cache
from ..dataset.columns.encoded_image import EncodedImage
from ..errors import ArgumentError

WHERE = "where"
ANCHORS = "anchors"
COLUMNS = "columns"
SIZE = "size"
QUALITY = "quality"
CACHE_DIRECTORY = "cache.directory"
CACHE_BYTES = "cache.max_bytes"
OWN_OPTIONS = (WHERE, ANCHORS, COLUMNS, SIZE, QUALITY, CACHE_DIRECTORY, CACHE_BYTES)

_NOTHING = ("", "none", "null")  # LeRobot makes a text of every value, a null included
_SIZE = re.compile(r"[\[(]?\s*(?P<height>\d{1,9})(?:\s*[x×*, ]\s*(?P<width>\d{1,9}))?\s*[\])]?", re.IGNORECASE)


def entry(options: Mapping[str, str], key: str) -> str | None:
    text = options.get(key, "").strip()
    if text.lower() in _NOTHING:
        return None
    return text


def for_storage(options: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in options.items() if key not in OWN_OPTIONS}


def cache_of(options: Mapping[str, str]) -> Cache:
    max_bytes = None
    if CACHE_BYTES in options:
        try:
            max_bytes = int(float(options[CACHE_BYTES]))
        except (ValueError, OverflowError):
            raise ArgumentError(
                f"{CACHE_BYTES} must be a number of bytes, not {options[CACHE_BYTES]!r}.",
                remedy="Give one such as 200e9.",
            ) from None
    return Cache(options.get(CACHE_DIRECTORY), max_bytes)


def small_frames_of(options: Mapping[str, str]) -> EncodedImage | None:
    """What `size` and `quality` ask of the colour cameras. None leaves their frames as they are."""
    size = _size(entry(options, SIZE))
    quality = _quality(entry(options, QUALITY))
    if size is None and quality is None:
        return None
    return EncodedImage(size=size, quality=quality)


def _size(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    found = _SIZE.fullmatch(text)
    if found is None:
        raise ArgumentError(
            f"{SIZE} in --dataset.storage_options must be a height and a width, not {text!r}.",
            remedy='Give one such as "240x320".',
        )
    return int(found["height"]), int(found["width"] or found["height"])


def _quality(text: str | None) -> int | None:
    if text is None:
        return None
    if not re.fullmatch(r"\d{1,3}", text):
        raise ArgumentError(
            f"{QUALITY} in --dataset.storage_options must be a whole number from 1 to 100, not {text!r}.",
            remedy='Give one such as "95", or leave it out for frames without the loss of JPEG.',
        )
    return int(text)


def columns_of(options: Mapping[str, str]) -> list[str]:
    """Each is a column's name, or `NEW=OLD`."""
    parts = [part.strip() for part in (entry(options, COLUMNS) or "").split(",")]
    return sorted({part for part in parts if part})
