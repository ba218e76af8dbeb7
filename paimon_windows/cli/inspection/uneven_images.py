"""Notices a column whose images or videos differ in size or channels, and so would not stack into a batch."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

import numpy as np

from ... import runtime
from ...dataset.columns.encoded_image import EncodedImage
from ...dataset.columns.pixels import PixelColumn
from ...dataset.reader.table_member import TableMember
from ...media.options import BadValue
from ...runtime import machine
from ..target import Target

_SAMPLED_FRAMES = 64
_MAX_LISTED_SIZES = 5


def with_even_images(target: Target, member: TableMember, looks_at_all: bool = False) -> tuple[Target, dict[str, str]]:
    """The target with options that give such columns their most common size, and what was found in each.

    It decodes the first frame of some episodes, spread over the table, or with `looks_at_all` of all.
    """
    decode = dict(target.decode)
    problems = {}
    for name, options in member.decoders.items():
        column = member.columns[name].stored
        if not isinstance(column, PixelColumn) or not isinstance(options, EncodedImage):
            continue
        has_episodes = bool(member.spec.keys) and not member.columns.is_joined(name)
        shapes = _shapes(column, _rows_to_decode(column, has_episodes, looks_at_all))
        channels = sorted({count for _, _, count in shapes})
        size_counts = Counter((height, width) for height, width, _ in shapes)
        sizes = [size for size, _ in size_counts.most_common()]
        if member.spec.original(name) == "video":
            sizes += [size for size in _imported_sizes(target, options) if size not in sizes]
        if len(sizes) > 1 or len(channels) > 1:
            decode[name], problems[name] = _even_out(name, options, sizes, channels)
    return replace(target, decode=decode), problems


def _imported_sizes(target: Target, options: EncodedImage) -> list[tuple[int, int]]:
    """The sizes that `import videos` has recorded, which a sample may miss. They are of all its videos, upright."""
    if options.size or not options.rotate or target.source.where:
        return []
    return [(height, width) for height, width in target.metadata.info.get("video_sizes", [])]


def _even_out(
    name: str, options: EncodedImage, sizes: list[tuple[int, int]], channels: list[int]
) -> tuple[EncodedImage, str]:
    """Options that make the frames alike, and the text that tells the user. The most common size comes first."""
    differences = []
    remedies = []
    if len(sizes) > 1:
        options = replace(options, size=sizes[0], fit="pad")
        differences.append(f"different sizes: {_listing(sizes)}")
        remedies += [_size_text(sizes[0]), "fit=pad"]
    if len(channels) > 1:
        options = replace(options, mode="RGB")
        differences.append(f"{' or '.join(map(str, channels))} channels")
        remedies.append("RGB")
    problem = (
        f"Column {name!r} has frames of {', and of '.join(differences)}. A batch needs them alike, as "
        f"--image {name}={':'.join(remedies)} makes them."
    )
    return options, problem


def _listing(sizes: list[tuple[int, int]]) -> str:
    text = ", ".join(map(_size_text, sizes[:_MAX_LISTED_SIZES]))
    if len(sizes) > _MAX_LISTED_SIZES:
        text += f" and {len(sizes) - _MAX_LISTED_SIZES:,} more"
    return text


def _size_text(size: tuple[int, int]) -> str:
    height, width = size
    return f"{height}x{width}"


def _rows_to_decode(column: PixelColumn, has_episodes: bool, looks_at_all: bool) -> np.ndarray:
    """An episode is taken to have one shape throughout. Without episodes, any row may differ from the one before."""
    frames = column.info.frames
    if not has_episodes:
        return frames.rows(_spread_over(len(frames)))
    first_frames = frames.sequence_bounds[:-1]
    if not looks_at_all:
        first_frames = first_frames[_spread_over(len(first_frames))]
    return frames.rows(first_frames)


def _spread_over(count: int) -> np.ndarray:
    """Some evenly spaced numbers below `count`."""
    return np.linspace(0, count - 1, min(count, _SAMPLED_FRAMES)).round().astype(np.int64)


def _shapes(column: PixelColumn, rows: np.ndarray) -> list[tuple[int, ...]]:
    """`(H, W, C)` of those rows that can be decoded."""

    def shape_of(row: int) -> tuple[int, ...] | None:
        runtime.advance(1)
        try:
            return column.decode_one(row).shape
        except BadValue:
            return None

    shapes = runtime.each(shape_of, rows.tolist(), machine.cores(), f"Sampling {column.info.name}", len(rows))
    return [shape for shape in shapes if shape is not None]
