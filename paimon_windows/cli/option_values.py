"""Turns the text of options, such as 3,7..9 or 224x224:RGB, into values.

What needs torch is imported where it is used, so that `view` starts without it.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import click

from ..errors import ArgumentError
from ..media.options import MODE_CHANNELS
from ..plan.spec import ENDS
from ..plan.window_arguments import MAX_WINDOW_FRAMES
from ..table.joins import Join
from ..table.source import MAX_EPISODES

if TYPE_CHECKING:
    from ..dataset.columns.encoded_image import EncodedImage
    from ..dataset.columns.raw_array import RawArray

_BYTE_COUNT = re.compile(r"(?P<number>\d+(?:\.\d*)?)\s*(?:(?P<prefix>[kmgt])(?P<binary>i?))?b?")
_SIZE = re.compile(r"[(\[]?\s*(?P<height>\d{1,9})(\s*[xX\N{MULTIPLICATION SIGN}*, ]\s*(?P<width>\d{1,9}))?\s*[)\]]?")
_POWERS = {"k": 1, "m": 2, "g": 3, "t": 4}
_EPISODE_RANGE = re.compile(r"\s*(?P<first>\d{1,18})\s*(?:(?:\.\.|-)\s*(?P<last>\d{1,18})\s*)?")


def pairs(parse: Callable[[str], object]) -> Callable[..., dict[str, object]]:
    """A callback for click that makes a dict of many KEY=VALUE, and reads each value with `parse`.

    A key with two values is refused, as either would be lost without a word.
    """

    def callback(context: click.Context, option: click.Option, texts: Sequence[str]) -> dict[str, object]:
        parsed = {}
        first_values: dict[str, str] = {}
        try:
            for text in texts:
                key, value = text.split("=", 1)
                if first_values.setdefault(key, value) != value:
                    raise ArgumentError(f"it has {key!r} twice.", remedy=f"Give it once, as {option.metavar}.")
                parsed[key] = parse(value)
        except ArgumentError as error:
            raise click.BadParameter(str(error)) from None
        except ValueError:
            # The text is not repeated, as it may be a secret.
            raise click.BadParameter(f"it must look like {option.metavar}.") from None
        return parsed

    return callback


def one_filter(context: click.Context, option: click.Option, texts: Sequence[str]) -> str | None:
    """click would take the last of several, and so select more than was asked for."""
    if len(texts) > 1:
        raise click.BadParameter("it is given twice. Join the filters with AND or OR.")
    return next(iter(texts), None)


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def feature_parts(text: str) -> list[str]:
    """From arm,gripper. With a space after the comma, the shell would make a path or a table of the second."""
    if text.rstrip().endswith(","):
        raise ArgumentError(f"{text!r} ends in a comma.", remedy="Put no space after a comma.")
    return names(text)


def frame_offsets(text: str) -> list[int | str]:
    """From 0..15, -1,0 or first,last."""
    # A huge range is not spelled out: one more than a window may have is enough for the dataset to refuse it.
    return list(islice(_each_offset(text), MAX_WINDOW_FRAMES + 1))


def _each_offset(text: str) -> Iterator[int | str]:
    for part in text.split(","):
        if part in ENDS:
            yield part
        elif ".." in part:
            first, _, last = part.partition("..")
            yield from range(int(first), int(last) + 1)
        else:
            yield int(part)


def raw_array(text: str) -> RawArray:
    """From 28x28:uint8."""
    from ..dataset.columns.raw_array import RawArray

    shape, _, dtype = text.partition(":")
    return RawArray(_extents(shape), dtype or "uint8")


def encoded_image(text: str) -> EncodedImage:
    """From 224x224:RGB:fit=pad. A value that makes no sense is passed on as it is, for `EncodedImage` to refuse."""
    import torch

    from ..dataset.columns.encoded_image import EncodedImage

    given: dict[str, Any] = {}
    for part in text.split(":"):
        name, _, value = part.partition("=")
        setting: object
        if part in MODE_CHANNELS:
            name, setting = "mode", part
        elif size := _size_in(part):
            name, setting = "size", size
        elif name in ("fit", "interpolation", "quality", "unit"):
            setting = int(value) if value.isdecimal() else value
        elif name == "dtype":
            setting = getattr(torch, value, value)
        elif name == "rotate":
            setting = {"true": True, "false": False}.get(value.lower(), value)
        else:
            raise ArgumentError(
                f"{part!r} is no size such as 224x224, no mode such as RGB, and none of fit=, interpolation=, "
                "quality=, dtype=, unit= and rotate=.",
                remedy="Put a colon between them.",
            )
        if given.setdefault(name, setting) != setting:
            raise ArgumentError(f"{text!r} has its {name} twice.", remedy="Give one.")
    return EncodedImage(**given)


def picture_size(context: click.Context, option: click.Option, text: str | None) -> tuple[int, int] | None:
    """A callback for click, from 224x224."""
    if text is None:
        return None
    size = _size_in(text)
    if size is None:
        raise click.BadParameter("it must be a height and a width, such as 224x224.")
    return size


def _size_in(text: str) -> tuple[int, int] | None:
    """However people type it, as in 224x224, 224X224 or (224, 224). One number is a square."""
    match = _SIZE.fullmatch(text.strip())
    if match is None:
        return None
    return int(match["height"]), int(match["width"] or match["height"])


def _extents(text: str) -> list[int]:
    return [int(extent) for extent in text.split("x")]


def joins(context: click.Context, option: click.Option, texts: Sequence[str]) -> list[Join]:
    """A callback for click, from many TABLE=KEY[:PREFIX]."""
    parsed = []
    for text in texts:
        table, _, rest = text.rpartition("=")
        on, _, prefix = rest.partition(":")
        if not table or not on:
            raise click.BadParameter(f"it must look like {option.metavar}.")
        parsed.append(Join(table, names(on), prefix=prefix))
    return parsed


def byte_count(context: click.Context, option: click.Option, text: str | None) -> int | None:
    """A callback for click, from 500MB or 1.5GiB."""
    if text is None:
        return None
    match = _BYTE_COUNT.fullmatch(text.strip().lower())
    if not match:
        raise click.BadParameter("it must be a size, such as 500MB or 20GB.")
    base = 1024 if match["binary"] else 1000
    power = _POWERS.get(match["prefix"], 0)
    return int(float(match["number"]) * base**power)


def episode_numbers(context: click.Context, option: click.Option, texts: Sequence[str]) -> list[int] | None:
    """A callback for click, from many 3,7..9. None stands for all episodes."""
    ranges: list[range] = []
    for text in texts:
        ranges += map(_episode_range, text.split(","))
    numbers = list(islice(chain(*ranges), MAX_EPISODES + 1))
    if len(numbers) > MAX_EPISODES:
        raise click.BadParameter(f"it names over {MAX_EPISODES:,} episodes.")
    return numbers or None


def _episode_range(text: str) -> range:
    match = _EPISODE_RANGE.fullmatch(text)
    if match:
        first = int(match["first"])
        last = int(match["last"] or first)
        if first <= last:
            return range(first, last + 1)
    raise click.BadParameter("it must look like 3,7..9, with the lower number of a range first.")
