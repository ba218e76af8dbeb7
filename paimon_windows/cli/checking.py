"""`inspect --check`: reads every value, and finds the bad frames and the runs that they form."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import runtime
from ..cache.store.hints import ReadHints
from ..dataset.columns.base import Column
from ..dataset.reader.table_member import TableMember
from ..errors import DataError
from ..table.scan.splits import stream_split
from ..table.source import Source

_PARTS = 32  # of a chunk that fails, so that bad images are decoded twice, and a null among numbers is soon found


def check_frames(member: TableMember) -> dict[str, list[dict[str, Any]]]:
    """Both lists go by column, episode and frame. A run has the error of its first frame."""
    frames: list[dict[str, Any]] = []
    runs: list[dict[str, Any]] = []
    for name, column in member.columns.items():
        for _, row, error in sorted(_faults(column)):
            place = column.info.error(row, "")  # a joined column's own error speaks of the other table
            group, frame = place.group, place.frame or 0
            frames.append({"column": name, "group": group, "frame": frame, "error": error})
            if runs and (runs[-1]["column"], runs[-1]["group"], runs[-1]["last"]) == (name, group, frame - 1):
                runs[-1]["last"] = frame
            else:
                runs.append({"column": name, "group": group, "first": frame, "last": frame, "error": error})
    return {"bad_frames": frames, "bad_runs": runs}


def check_labels(source: Source) -> None:
    """Reads the columns that were added later, so that a damaged file of theirs raises. They may well have nulls."""
    snapshot = source.open()
    labels = sorted(snapshot.optional - snapshot.blobs)
    for split in snapshot.plan(labels) if labels else ():
        for _ in stream_split(snapshot, split, labels):
            runtime.check()


def _faults(column: Column) -> Iterator[tuple[int, int, str]]:
    """In storage order, each bad frame's number in the dataset, its row and its error."""
    hints, frames = ReadHints(), column.info.frames

    def search(rows: np.ndarray) -> Iterator[tuple[int, int, str]]:
        try:
            column.read(rows, None, hints)
        except DataError as error:
            if len(rows) == 1:
                yield frames.frames_at(rows).item(), rows.item(), str(error)
            else:
                for part in np.array_split(rows, min(len(rows), _PARTS)):
                    yield from search(part)

    with runtime.progress(f"Checking {column.info.name}", len(frames), "frames") as bar:
        for rows in frames.stored_rows(column.chunk_rows()):
            yield from search(rows)
            bar.update(len(rows))
