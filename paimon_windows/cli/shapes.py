"""Notices a column whose images or videos differ in size or channels, and so would not stack into a batch."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

import numpy as np

from .. import runtime
from ..dataset.columns.encoded_image import EncodedImage
from ..dataset.columns.pixels import PixelColumn
from ..dataset.reader.table_member import TableMember
from ..media.options import BadValue
from ..runtime import machine
from .target import Target

_SAMPLED, _SHOWN = 64, 5


def evened(target: Target, member: TableMember, looks_at_all: bool = False) -> tuple[Target, dict[str, str]]:
    """The target with options that give such columns their most common size; and what was found in each.

    It decodes the first frame of some episodes, spread over the table, or of all.
    """
    decode, problems = dict(target.decode), {}
    for name, options in member.decoders.items():
        column = member.columns[name].stored
        if not isinstance(column, PixelColumn) or not isinstance(options, EncodedImage):
            continue
        shapes = _shapes(column, not member.spec.keys or member.columns.is_joined(name), looks_at_all)
        sizes = [size for size, _ in Counter((height, width) for height, width, _ in shapes).most_common()]
        has_imported_sizes = options.rotate and not (options.size or target.source.where)
        if has_imported_sizes and member.spec.original(name) == "video":
            imported = map(tuple, target.metadata.info.get("video_sizes", []))  # as `import videos` records them
            sizes += [size for size in imported if size not in sizes]
        channels, found = sorted({count for _, _, count in shapes}), []
        if len(sizes) > 1:
            options = replace(options, size=sizes[0], fit="pad")
            more = f" and {len(sizes) - _SHOWN:,} more" if len(sizes) > _SHOWN else ""
            found.append(f"different sizes: {', '.join('{}x{}'.format(*size) for size in sizes[:_SHOWN])}{more}")
        if len(channels) > 1:
            options = replace(options, mode="RGB")
            found.append(f"{' or '.join(map(str, channels))} channels")
        if found:
            decode[name] = options
            parts = ["{}x{}".format(*options.size), "fit=pad"] if len(sizes) > 1 and options.size else []
            problems[name] = (
                f"Column {name!r} has frames of {', and of '.join(found)}. A batch needs them alike, as "
                f"--image {name}={':'.join(parts + ['RGB'] * (len(channels) > 1))} makes them."
            )
    return replace(target, decode=decode), problems


def _shapes(column: PixelColumn, is_of_rows: bool, looks_at_all: bool) -> list[tuple[int, ...]]:
    """`(H, W, C)` of the frames that can be decoded. `is_of_rows` says that any row may differ from the one before."""
    frames = column.info.frames
    count = len(frames) if is_of_rows else len(frames.sequence_bounds) - 1
    taken = count if looks_at_all and not is_of_rows else min(count, _SAMPLED)
    chosen = np.linspace(0, count - 1, taken).round().astype(np.int64)
    rows = frames.rows(chosen if is_of_rows else frames.sequence_bounds[chosen]).tolist()

    def shape_of(row: int) -> tuple[int, ...]:
        runtime.advance(1)
        try:
            return column._one(row).shape
        except BadValue:
            return ()

    return list(filter(None, runtime.each(shape_of, rows, machine.cores(), f"Sampling {column.info.name}", len(rows))))
