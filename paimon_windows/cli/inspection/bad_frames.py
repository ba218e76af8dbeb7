"""`inspect --check`: reads every value, and finds the bad frames and the runs that they form."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ... import runtime
from ...cache.store.hints import ReadHints
from ...dataset.columns.base import Column
from ...dataset.reader.table_member import TableMember
from ...errors import DataError
from ...table.blobs.descriptors import Place, places_in
from ...table.blobs.reader import BlobReader
from ...table.scan.splits import stream_split
from ...table.source import Source
from .findings import BadFrame, BadRun

# Rows that fail together are read again in this many parts. A chunk of images is small, so it falls into single frames
# at once, and each is decoded only twice. A chunk of numbers is large, and takes a few rounds.
_PARTS = 32
_CHECKED_BYTES = 16 << 20  # of BLOBs at once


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


def check_added_columns(source: Source) -> None:
    """Reads labels, derived columns and stored frames, so that a damaged file raises. They may well have nulls."""
    snapshot = source.open()
    blobs = snapshot.blobs.intersection(snapshot.derivations)
    names = sorted((snapshot.optional - snapshot.blobs) | blobs)
    if not names:
        return
    files = BlobReader(snapshot)
    for split in snapshot.plan(names):
        for batch in stream_split(snapshot, split, names):
            runtime.check()
            for name in blobs:
                _check_blobs(files, name, places_in(pa.chunked_array([batch[name]])))


def _check_blobs(files: BlobReader, column: str, places: Sequence[Place]) -> None:
    largest = max((place.length for place in places), default=0)
    at_once = 1 + _CHECKED_BYTES // max(largest, 1)
    for start in range(0, len(places), at_once):
        runtime.check()
        files.values(column, places[start : start + at_once])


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
