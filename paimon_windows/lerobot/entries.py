"""The entries of `--dataset.storage_options` that are for this library, and not for the storage."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Mapping
from contextlib import suppress

from ..cache.settings import Cache
from ..dataset.columns.encoded_image import EncodedImage
from ..errors import ArgumentError

WHERE = "where"
ANCHORS = "anchors"
COLUMNS = "columns"
SIZE = "size"
QUALITY = "quality"
MORE_TABLES = "more_tables"
WEIGHTS = "weights"
CACHE_DIRECTORY = "cache.directory"
CACHE_BYTES = "cache.max_bytes"
OWN_OPTIONS = (WHERE, ANCHORS, COLUMNS, SIZE, QUALITY, MORE_TABLES, WEIGHTS, CACHE_DIRECTORY, CACHE_BYTES)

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
    if entry(options, CACHE_BYTES):
        try:
            max_bytes = int(float(options[CACHE_BYTES]))
        except (ValueError, OverflowError):
            raise ArgumentError(
                f"{CACHE_BYTES} must be a number of bytes, not {options[CACHE_BYTES]!r}.",
                remedy="Give one such as 200e9.",
            ) from None
    return Cache(entry(options, CACHE_DIRECTORY), max_bytes)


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


def _listed(options: Mapping[str, str], key: str) -> list[str]:
    """Of a text with commas, or of a list, which LeRobot has made a text of."""
    text = entry(options, key) or ""
    parts = text.split(",")
    if text.startswith("["):
        with suppress(SyntaxError, ValueError, TypeError):
            parts = [str(part) for part in ast.literal_eval(text)]
    return [part.strip() for part in parts if part.strip()]


def columns_of(options: Mapping[str, str]) -> list[str]:
    """Each is a column's name, or `NEW=OLD`."""
    return sorted(set(_listed(options, COLUMNS)))


def more_tables_of(options: Mapping[str, str]) -> list[str]:
    return _listed(options, MORE_TABLES)


def weights_of(options: Mapping[str, str]) -> list[float] | None:
    """That of `--dataset.root`, and those of `more_tables`. None goes by the tables' sizes."""
    texts = _listed(options, WEIGHTS)
    if not texts:
        return None
    count = 1 + len(more_tables_of(options))
    weights = []
    with suppress(ValueError):
        weights = [float(text) for text in texts]
    are_shares = all(weight >= 0 for weight in weights) and 0 < sum(weights) < math.inf
    if len(weights) != count or not are_shares:
        raise ArgumentError(
            f"{WEIGHTS} in --dataset.storage_options must have a number for --dataset.root and for each of the "
            f"{count - 1} {MORE_TABLES}, none negative and not all zero. It is {options[WEIGHTS]!r}.",
            remedy='Give such as "3,1" for two tables, or leave it out to go by their sizes.',
        )
    return weights
