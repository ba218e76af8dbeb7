"""`paimon-windows warm` and `paimon-windows cache`."""

from __future__ import annotations

import json
from collections import Counter
from functools import partial
from typing import Any

import click
import numpy as np

from .. import runtime
from ..cache.demands import Demands
from ..cache.disk import DiskCache
from ..cache.settings import Cache
from ..cache.store.hints import ReadHints
from ..dataset.columns.pixels import PixelColumn
from ..dataset.reader.cache_requests import cache_requests
from ..dataset.reader.table_member import TableMember
from ..loader.report import size_text
from ..runtime import machine
from .options import cache_options, json_option, table_options
from .target import Target, readable
from .terminal import echo, table_text

_KINDS = {"frames": "decoded frames", "index": "indexes and statistics", "draft": "unfinished writes"}
_PREFETCHED_ROWS = 4096  # at once


def _show(disk: DiskCache, as_json: bool) -> None:
    sizes: Counter[str] = Counter()
    for kind, size in disk.contents().items():
        sizes[_KINDS.get(kind, "table data")] += size

    if as_json:
        described = {"directory": str(disk.root), "max_bytes": disk.budget, "bytes": sizes.total(), "contents": sizes}
        echo(json.dumps(described, indent=2))
        return
    echo(f"{disk.root} holds {size_text(sizes.total())} of at most {size_text(disk.budget)}")
    if sizes:
        echo(table_text([(kind, size_text(size)) for kind, size in sorted(sizes.items())]))


def _decode(column: PixelColumn, rows: np.ndarray) -> None:
    kept = column.cacheable(rows)
    if len(kept):
        column.read(kept, None, ReadHints())
    runtime.advance(len(rows))


@click.command()
@table_options
@click.option("--decoded/--no-decoded", default=None, help="Whether to decode frames too.  [default: as fit]")
@json_option
def warm(decoded: bool | None, as_json: bool, **options: Any) -> None:
    """Fill this node's cache with a table, ahead of training.

    Decoded frames serve only datasets with the same EncodedImage, so give --image where the dataset has one.
    """
    target = Target.of(options, "auto" if decoded is None else decoded)
    member = target.member()
    needed = sum(member.cache.split_bytes(split) for split in range(len(member.splits)))
    if needed > member.cache.disk.budget:
        raise click.ClickException(
            f"The table needs about {size_text(needed)}, but the cache may hold {size_text(member.cache.disk.budget)}. "
            "Raise --max-bytes, or choose a --cache-dir on a larger disk."
        )
    target, _ = readable(target)
    member = target.member()
    demands = Demands(partial(cache_requests, [member]))
    with demands.for_warming().followed():
        _fill(member)
    _show(member.cache.disk, as_json)


def _fill(member: TableMember) -> None:
    member.cache.fetch_splits(range(len(member.splits)))
    for name, column in member.columns.items():
        has_more_than_blocks = name in member.decoders or member.columns.is_joined(name)
        if has_more_than_blocks:
            with runtime.progress(f"Fetching {name}", len(member.frames), "frames") as bar:
                for rows in member.frames.stored_rows(_PREFETCHED_ROWS):
                    column.prefetch(rows)
                    bar.update(len(rows))

        stored = column.stored
        if isinstance(stored, PixelColumn):
            frames = stored.info.frames
            chunks = list(frames.stored_rows(stored.chunk_rows()))
            runtime.each(partial(_decode, stored), chunks, machine.cores(), f"Decoding {name}", len(frames))


@click.command()
@click.argument("action", type=click.Choice(["show", "clear"]), default="show")
@cache_options
@json_option
def cache(action: str, cache_dir: str | None, max_bytes: int | None, as_json: bool) -> None:
    """Show what this node's cache holds, or clear it.

    Clearing is safe while jobs run: they read again what they need.
    """
    disk = DiskCache(Cache(cache_dir, max_bytes))
    if action == "clear":
        disk.trim(0)
    _show(disk, as_json)
