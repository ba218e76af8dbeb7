"""What `inspect` finds out about a table, as plain data."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ..dataset.columns import Column
from ..dataset.table_rows import TableRows
from ..decode.options import EncodedImage, RawArray
from ..errors import DataError, TableError
from ..plan.frames import containing
from ..store.context import ReadContext
from ..table.location import is_secret
from .options import DEFAULT_KEYS, Target, size_text

_LISTED = 1000
_LARGE_SPLIT_BYTES = 512 << 20


def table_rows(dataset: Any) -> TableRows:
    rows: TableRows = dataset._feed.rows
    return rows


def readable(target: Target) -> tuple[Target, dict[str, str]]:
    """The target without columns that give no tensor, and with binary ones that are no images as bytes; and why."""
    rows, problems = table_rows(target.dataset()), dict(target.unreadable)
    columns, decode = list(target.columns), dict(target.decode)
    for name, column in rows.columns.items():
        try:
            column.form(ReadContext())
        except (DataError, TableError) as error:
            problems[name] = str(error)
            if isinstance(error, DataError) and name in rows.decoders and name not in rows.snapshot.videos:
                decode[name] = bytes
            else:
                columns.remove(name)
    return replace(target, columns=columns, decode=decode), problems


def survey(target: Target, check: bool) -> dict[str, Any]:
    notes = []
    try:
        target, problems = readable(target)
    except DataError as error:
        notes.append(f"The keys cannot be used, so rows are taken one by one. {error}")
        target, problems = readable(replace(target, keys=None))
    rows = table_rows(target.dataset())
    snapshot, (snapshot_ids, tags) = rows.snapshot, target.source.history()
    found: dict[str, Any] = {
        "table": str(snapshot.location),
        "snapshot_id": snapshot.version.snapshot_id,
        "snapshots": snapshot_ids,
        "tags": tags,
        "frames": len(rows.frames),
        "splits": len(rows.splits),
        "bytes": sum(each.split.bytes + sum(each.split.side_bytes.values()) for each in rows.splits),
        "columns": [_column(rows, name, problems.get(name)) for name in snapshot.column_names],
        **_episodes(rows),
        "notes": notes,
        "slow_layouts": list(_slow_layouts(rows)),
    }
    found["call"] = _call(target, bool(found["gap_count"]))
    if check:
        found["unchecked_columns"] = list(problems)
        errors = [error for column in rows.columns.values() for error in _bad_frames(column)]
        found["bad_frames"] = [
            {"column": e.column, "group": e.group, "frame": e.frame, "error": str(e)} for e in errors
        ]
    return found


def _column(rows: TableRows, name: str, problem: str | None) -> dict[str, Any]:
    shape, dtype = rows.columns[name].form(ReadContext()) if name in rows.columns else ((), None)
    options = rows.decoders.get(name)
    if name in rows.spec.keys:
        role = "group key" if name == rows.spec.group_key else "order key"
    elif name not in rows.columns:
        role = "not read"
    elif isinstance(options, EncodedImage):
        role = "video" if name in rows.snapshot.videos else "image"
    else:
        role = "bytes" if options is bytes else "list" if dtype is None else "tensor"
    return {
        "name": name,
        "type": str(rows.snapshot.fields[name].type),
        "reads_as": role,
        "shape": None if dtype is None else list(shape),
        "dtype": None if dtype is None else str(dtype).removeprefix("torch."),
        "problem": problem,
    }


def _episodes(rows: TableRows) -> dict[str, Any]:
    if not rows.spec.keys:
        return {"episodes": None, "gap_count": 0, "gaps": []}
    frames = rows.frames
    episode, sizes, keys = frames.sequence_episode, np.diff(frames.sequence_bounds), frames.episodes.tolist()
    lengths = np.bincount(episode, sizes).astype(int)
    gaps = np.flatnonzero(np.diff(episode) == 0)
    return {
        "episodes": {
            "count": len(keys),
            "shortest": int(lengths.min()),
            "median": float(np.median(lengths)),
            "longest": int(lengths.max()),
            "keys": keys,
            "lengths": lengths.tolist(),
        },
        "gap_count": len(gaps),
        "gaps": [
            {
                "group": keys[episode[at]],
                "first_missing": int(frames.sequence_frame[at] + sizes[at]),
                "last_missing": int(frames.sequence_frame[at + 1] - 1),
            }
            for at in gaps[:_LISTED]
        ],
    }


def _slow_layouts(rows: TableRows) -> Iterator[str]:
    splits, frames = [each.split for each in rows.splits], rows.frames
    if merging := sum(split.merges for split in splits):
        yield f"{merging:,} splits are merged row by row in Python when first read. Compact the table."
    if any(name.endswith(".avro") for split in splits for name in split.files):
        yield "Avro files are read whole, in Python, even for the keys alone. Prefer Parquet."
    if (largest := max(split.bytes for split in splits)) > _LARGE_SPLIT_BYTES:
        yield (
            f"The largest split has {size_text(largest)}, all read before its first window. "
            "Write smaller files, or store frames in a BLOB column."
        )
    if len(splits) > 1000 and len(frames) < 100 * len(splits):
        yield f"{len(splits):,} splits hold under 100 frames each, which makes the first open slow. Compact the table."
    if rows.spec.keys:
        episode = frames.sequence_episode[containing(frames.sequence_bounds, frames.run_bounds[:-1])]
        split = containing(frames.split_bounds, frames.run_row)
        if np.count_nonzero(np.diff(split)[np.diff(episode) == 0]) > len(frames) / 10:
            yield (
                "Neighbouring frames lie in different splits, so every rank needs most of the table. "
                f"Write episodes whole, or set bucket-key to {rows.spec.group_key}."
            )


def _bad_frames(column: Column) -> Iterator[DataError]:
    context, frames = ReadContext(), column.site.frames

    def search(rows: np.ndarray) -> Iterator[DataError]:
        try:
            column.read(rows, None, context)
        except DataError as error:
            if len(rows) == 1:
                yield error
            else:
                for half in np.array_split(rows, 2):
                    yield from search(half)

    with context.progress(f"Checking {column.site.name}", len(frames), "frames") as bar:
        for rows in frames.stored_rows(column.chunk_rows()):
            yield from search(rows)
            bar.update(len(rows))


def _call(target: Target, has_gaps: bool) -> str:
    """Python that opens the table as it was inspected. Secrets are left for the user to fill in."""
    source, location = target.source, target.source.location
    options = {key: "***" if is_secret(key) else location.redact(value) for key, value in location.options.items()}
    selection = {
        "catalog" if location.in_catalog else "storage_options": options,
        "branch": location.branch,
        "snapshot_id": None if source.follows_latest else source.snapshot_id,
        "where": source.where,
    }
    table = repr(location.redact(location.name))
    given = "".join(f", {name}={value!r}" for name, value in selection.items() if value)
    lines = [f"pw.Source({table}{given})" if given else table, f"columns={target.columns!r}"]
    if target.keys != DEFAULT_KEYS:
        lines.append("group_key={!r}, order_key={!r}".format(*target.keys) if target.keys else "group_key=None")
    if has_gaps:
        lines.append('gaps="split"')
    if target.decode:
        lines.append("decode={" + ", ".join(f"{name!r}: {_spell(each)}" for name, each in target.decode.items()) + "}")
    return "pw.WindowDataset(\n" + "".join(f"    {line},\n" for line in lines) + ")"


def _spell(options: Any) -> str:
    if isinstance(options, RawArray):
        return f"pw.RawArray({options.shape}, {str(options.dtype)!r})"
    return "bytes" if options is bytes else f"pw.EncodedImage(mode={options.mode!r}, size={options.size})"
