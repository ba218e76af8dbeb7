"""paimon-rust as a second reader. It shares no code with pypaimon, and is as strict as Java Paimon about the files."""

import math
from pathlib import Path

import pyarrow as pa
from pypaimon.table.row.blob import BlobDescriptor
from pypaimon_rust.datafusion import PaimonCatalog

import paimon_windows as pw

KEYS = ("episode_index", "frame_index")


def rust_table(table, snapshot_id=None):
    """What paimon-rust reads from a local `warehouse/name.db/table`, in no certain order. None if it has no rows."""
    path = Path(table)
    opened = PaimonCatalog({"warehouse": str(path.parents[1])}).get_table((path.parent.stem, path.name))
    builder = opened.new_read_builder({} if snapshot_id is None else {"scan.snapshot-id": str(snapshot_id)})
    batches = builder.new_read().read(builder.new_scan().plan().splits())
    return pa.Table.from_batches(batches) if batches else None


def assert_rust_reads_the_same(table, snapshot_id=None):
    """Compares every column of every row with this library's reading of that version. Returns the rows.

    A picture or a frame of video is compared by its place: the file's name, the range in it, and the frame's number.
    """
    snapshot = pw.Source(table, snapshot_id=snapshot_id).open()
    ours = []
    for split in snapshot.plan(list(snapshot.fields)):
        for batch in snapshot.read(split, list(snapshot.fields), row_bytes=1):
            ours += batch.to_pylist()
    read = rust_table(table, snapshot_id)
    theirs = [] if read is None else read.to_pylist()

    for name in snapshot.blobs:
        for row in ours:
            row[name] = _our_place(row[name])
        for row in theirs:
            row[name] = _their_place(row[name])
    for rows in (ours, theirs):
        rows.sort(key=lambda row: [row[key] for key in KEYS if key in row] or repr(sorted(row.items())))
    assert comparable(theirs) == comparable(ours)
    return ours


def _our_place(place):
    if not place["uri"]:
        return None
    return Path(place["uri"]).name, place["offset"], place["length"], place.get("frame")


def _their_place(descriptor):
    if descriptor is None:
        return None
    place = BlobDescriptor.deserialize(descriptor)
    return Path(place.uri).name, place.offset, place.length, getattr(place, "frame_index", None)


def comparable(value):
    """With NaN equal to itself."""
    if isinstance(value, dict):
        return {name: comparable(each) for name, each in value.items()}
    if isinstance(value, list):
        return [comparable(each) for each in value]
    return "NaN" if isinstance(value, float) and math.isnan(value) else value
