"""Every value of a table, read by pypaimon and PyAV, in a form in which a copy can be held against its source."""

import io

import av
from pypaimon.table.file_store_table import FileStoreTable
from pypaimon.table.row.blob import BlobDescriptor

from tests.support.recordings import companion

RENUMBERED = ("episode_index", "frame_index", "index", "source_episode", "bag_id")


def all_values(table, options=None, snapshot_id=None):
    """By episode, its rows in order. Tasks are texts, BLOBs are bytes, and a video's frame is its pixels' bytes."""
    paimon = FileStoreTable.from_path(str(table), options)
    paimon = paimon.copy(
        {"blob-as-descriptor": "true"} | ({"scan.snapshot-id": str(snapshot_id)} if snapshot_id else {})
    )
    builder = paimon.new_read_builder()
    rows = builder.new_read().to_arrow(builder.new_scan().plan().splits(), parallelism=1).to_pylist()
    texts = {}
    for kind in ("task", "subtask"):
        if f"pypaimon.lerobot.{kind}s-table" in paimon.table_schema.options:
            listed = companion(table, f"{kind}s", options)
            texts[f"{kind}_index"] = {row[f"{kind}_index"]: row["__index_level_0__"] for row in listed}

    blobs = [field.name for field in paimon.fields if str(field.type).startswith("BLOB")]
    videos = {}
    episodes = {}
    for row in sorted(rows, key=lambda row: (row["episode_index"], row["frame_index"])):
        for name, known in texts.items():
            row[name] = known.get(row[name], row[name])
        for name in blobs:
            if row[name] is not None:
                row[name] = _value_at(paimon, BlobDescriptor.deserialize(row[name]), videos)
        episodes.setdefault(row["episode_index"], []).append(row)
    return episodes


def _value_at(paimon, place, videos):
    key = place.uri, place.offset
    if key not in videos:
        with paimon.file_io.new_input_stream(place.uri) as file:
            file.seek(place.offset)
            data = file.read(place.length)
        if not hasattr(place, "frame_index"):
            return data
        with av.open(io.BytesIO(data)) as video:
            pictures = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
        videos[key] = [picture.transpose(2, 0, 1).tobytes() for picture in pictures]
    return videos[key][place.frame_index]


def content(rows, without=()):
    """Without the numbers that a copy gives anew, and without nulls, which a missing column equals."""
    left_out = (*RENUMBERED, *without)
    return [{name: value for name, value in row.items() if name not in left_out and value is not None} for row in rows]


def assert_copied(copy, source, former, without=()):
    """Both are from `all_values`. `former` has each episode's number in the source, by that in the copy."""
    for number, former_number in former.items():
        assert content(copy[number], without) == content(source[former_number], without), number
        assert {row["source_episode"] for row in copy[number]} == {former_number}
        assert [row["frame_index"] for row in copy[number]] == list(range(len(copy[number])))
