"""`paimon-windows warm` and `paimon-windows cache`."""

from __future__ import annotations

import json
import os
from collections import Counter
from functools import partial
from typing import Any

import click
import numpy as np

from ..dataset.columns import Column
from ..dataset.pixel_columns import PixelColumn
from ..store.cache import Cache
from ..store.context import ReadContext
from ..store.folder import Folder
from .options import Target, cache_options, json_option, size_text, table_options, table_text
from .survey import readable, table_rows

_KINDS = {"frames": "decoded frames", "index": "episode indexes", "result": "statistics", "draft": "unfinished writes"}


def _describe(folder: Folder) -> dict[str, Any]:
    sizes: Counter[str] = Counter()
    for entry in folder.entries():
        sizes[_KINDS.get(entry.name.partition("/")[2].partition("-")[0], "table data")] += entry.bytes
    return {"directory": str(folder.root), "max_bytes": folder.budget, "bytes": sizes.total(), "contents": dict(sizes)}


def _show(found: dict[str, Any], as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(found, indent=2))
        return
    click.echo(f"{found['directory']} holds {size_text(found['bytes'])} of at most {size_text(found['max_bytes'])}")
    if found["contents"]:
        click.echo(table_text([(kind, size_text(size)) for kind, size in sorted(found["contents"].items())]))


def _decode(column: Column, rows: np.ndarray, context: ReadContext) -> None:
    column.read(rows, None, context)
    context.advance(len(rows))


@click.command()
@table_options
@click.option("--decoded/--no-decoded", default=None, help="Whether to decode frames too.  [default: if they fit]")
@json_option
def warm(decoded: bool | None, as_json: bool, **options: Any) -> None:
    """Fill this node's cache with a table, ahead of training.

    Decoded frames serve only datasets with the same size and mode, so give --image where the dataset does.
    """
    target = Target.of(options, "auto" if decoded is None else decoded)
    rows, context = table_rows(target.dataset()), ReadContext()
    needed = sum(rows.describe(split)[1] for split in range(len(rows.splits)))
    if needed > rows.folder.budget:
        raise click.ClickException(
            f"The table needs about {size_text(needed)}, but the cache may hold {size_text(rows.folder.budget)}. "
            "Raise --max-bytes, or choose a --cache-dir on a larger disk."
        )
    rows = table_rows(readable(target)[0].dataset())
    rows.prefetch(range(len(rows.splits)), context)
    for name, column in rows.columns.items():
        with context.progress(f"Fetching {name}", len(rows.frames), "frames") as bar:
            for chunk in rows.frames.stored_rows(4096) if name in rows.decoders else ():
                column.prefetch(chunk, context)
                bar.update(len(chunk))
        if isinstance(column, PixelColumn) and column.keeps_frames():
            chunks = list(rows.frames.stored_rows(column.chunk_rows()))
            context.each(partial(_decode, column), chunks, os.cpu_count() or 1, f"Decoding {name}", len(rows.frames))
    _show(_describe(rows.folder), as_json)


@click.command()
@click.argument("action", type=click.Choice(["show", "clear"]), default="show")
@cache_options
@click.option("--clear", is_flag=True, help="The same as the action 'clear'.")
@json_option
def cache(action: str, cache_dir: str | None, max_bytes: int | None, clear: bool, as_json: bool) -> None:
    """Show what this node's cache holds, or clear it.

    Clearing is safe while jobs run: they read again what they need.
    """
    folder = Folder(Cache(cache_dir, max_bytes))
    if clear or action == "clear":
        folder.clear()
    _show(_describe(folder), as_json)
