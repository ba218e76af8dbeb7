"""`inspect --check`: reads every value, and finds the bad frames and the runs that they form."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ... import runtime
from ...cache.store.hints import ReadHints
from ...dataset.columns.base import Column
from ...dataset.reader.table_member import TableMember
from ...errors import DataError
from ...table.scan.splits import stream_split
from ...table.source import Source
from .findings import BadFrame, BadRun

# Rows that fail together are read again in this many parts. A chunk of images is small, so it falls into single frames
# at once, and each is decoded only twice. A chunk of numbers is large, and takes a few rounds.
_PARTS = 32


class _BadRow(NamedTuple):
    number: int  # of the frame in the dataset, by which these sort
    row: int
    error: str


def find_bad_frames(member: TableMember) -> list[BadFrame]:
    """Ordered by column, episode and frame."""
    found = []
    for name, column in member.columns.items():
        for bad in sorted(_bad_rows(column)):
            # A joined column's own error names a place in the other table, so ask for the place in this one.
            place = column.info.error(bad.row, "")
            found.append(BadFrame(column=name, group=place.group, frame=place.frame or 0, error=bad.error))
    return found


def runs_of(bad_frames: list[BadFrame]) -> list[BadRun]:
    runs: list[BadRun] = []
    for bad in bad_frames:
        frame = bad["frame"]
        if runs and _continues(runs[-1], bad):
            runs[-1]["last"] = frame
        else:
            runs.append(BadRun(column=bad["column"], group=bad["group"], first=frame, last=frame, error=bad["error"]))
    return runs


def _continues(run: BadRun, bad: BadFrame) -> bool:
    return bad["column"] == run["column"] and bad["group"] == run["group"] and bad["frame"] == run["last"] + 1


def check_labels(source: Source) -> None:
    """Reads the columns that were added later, so that a damaged file of theirs raises. They may well have nulls."""
    snapshot = source.open()
    labels = sorted(snapshot.optional - snapshot.blobs)
    if not labels:
        return
    for split in snapshot.plan(labels):
        for _ in stream_split(snapshot, split, labels):
            runtime.check()


def _bad_rows(column: Column) -> Iterator[_BadRow]:
    """In storage order."""
    hints = ReadHints()
    frames = column.info.frames

    def search(rows: np.ndarray) -> Iterator[_BadRow]:
        try:
            column.read(rows, None, hints)
        except DataError as error:
            if len(rows) == 1:
                yield _BadRow(frames.frames_at(rows).item(), rows.item(), str(error))
            else:
                for part in np.array_split(rows, min(len(rows), _PARTS)):
                    yield from search(part)

    with runtime.progress(f"Checking {column.info.name}", len(frames), "frames") as bar:
        for rows in frames.stored_rows(column.chunk_rows()):
            yield from search(rows)
            bar.update(len(rows))
