"""Episodes whose every value tells its take and frame, and independent readers of the table that they go into."""

import io
import uuid
from pathlib import Path

import av
import numpy as np
from pypaimon import multimodal
from pypaimon.multimodal.lerobot import PaimonLeRobotDataset
from pypaimon.table.file_store_table import FileStoreTable
from pypaimon.table.row.blob import BlobDescriptor

import paimon_windows as pw
from paimon_windows.writing.commits.destination import Destination
from paimon_windows.writing.commits.open_table import OpenTable
from paimon_windows.writing.commits.publishing import publish
from paimon_windows.writing.outbox.trays import default_outbox
from tests.support.recordings import companion

FAST = {"vcodec": "libx264", "preset": "ultrafast", "crf": 10}


def shade(take, index):
    return 20 + (37 * take + 11 * index) % 210


def frame(take, index, task=None, has_video=True):
    values = {"state": np.array([take, index], np.float32), "take": take, "task": task or f"task {take % 3}"}
    return values | ({"top": np.full((16, 32, 3), shade(take, index), np.uint8)} if has_video else {})


def writer_for(table, has_video=True, **arguments):
    return pw.EpisodeWriter(table, **{"fps": 30, "videos": ["top"] * has_video, "video_options": FAST} | arguments)


def add(writer, take, length=3, has_video=True, wait=True, **more):
    for index in range(length):
        writer.add_frame(frame(take, index, has_video=has_video) | more)
    writer.end_episode(wait)


def record(table, takes, length=3, has_video=True, **arguments):
    """As a robot with an outbox of its own. Returns the episodes' numbers."""
    arguments.setdefault("outbox", default_outbox().with_name(uuid.uuid4().hex))
    with writer_for(table, has_video, **arguments) as writer:
        for take in takes:
            add(writer, take, length, has_video)
    return writer.episodes


def _checked(row):
    """Its picture is that of its take and frame."""
    assert row.pop("state") == [row["take"], row["frame_index"]], row
    if "top" in row:
        assert abs(row.pop("top") - shade(row["take"], row["frame_index"])) < 3, row
    return row


def ours(source, *labels, has_video=True):
    """The rows as this library reads them. Labels that may be null are read by `theirs`, or through filters."""
    columns = ["state", "take", "task", "index", *["top"] * has_video, *labels]
    dataset = pw.WindowDataset(source, columns=columns, cache=pw.Cache(max_bytes=0), allow_empty=True)
    rows = []
    for sample in dataset[:] if len(dataset) else ():
        row = {name: sample[name][0] for name in columns} | ({"top": sample["top"].float().mean()} if has_video else {})
        row |= {key: sample[key] for key in ("episode_index", "frame_index")}
        rows.append(
            _checked({name: value.tolist() if hasattr(value, "tolist") else value for name, value in row.items()})
        )
    return rows


def theirs(table, *labels, has_video=True, options=None):
    """The same from pypaimon's own reader, and PyAV."""
    paimon = FileStoreTable.from_path(str(table), options)
    columns = ["state", "take", "task_index", "index", "episode_index", "frame_index", *["top"] * has_video, *labels]
    builder = paimon.new_read_builder().with_projection(columns)
    rows = builder.new_read().to_arrow(builder.new_scan().plan().splits()).to_pylist()
    texts, videos = {row["task_index"]: row["__index_level_0__"] for row in companion(table, "tasks", options)}, {}
    for row in rows:
        row["task"] = texts[row.pop("task_index")]
        if has_video:
            place = BlobDescriptor.deserialize(row["top"])
            if (key := (place.uri, place.offset)) not in videos:
                with paimon.file_io.new_input_stream(place.uri) as file:
                    file.seek(place.offset)
                    with av.open(io.BytesIO(file.read(place.length))) as video:
                        videos[key] = [each.to_ndarray(format="rgb24").mean() for each in video.decode(video=0)]
            row["top"] = videos[key][place.frame_index]
    return sorted(map(_checked, rows), key=lambda row: row["index"])


def lerobot_dataset(table, **arguments):
    connection = multimodal.connect(options={"warehouse": str(Path(table).parents[1])})
    name = f"{Path(table).parent.stem}.{Path(table).name}"
    return PaimonLeRobotDataset(connection.get_table(name), return_uint8=True, video_backend="pyav", **arguments)


def takes_in(rows):
    return {row["episode_index"]: row["take"] for row in rows}


def assert_whole(table, takes, has_video=True, options=None):
    """The table has those takes by their numbers, for every reader, and by its companions once they are published.

    Returns its rows.
    """
    rows = ours(pw.Source(table, storage_options=options), has_video=has_video)
    assert takes_in(rows) == takes
    assert rows == theirs(table, has_video=has_video, options=options)
    assert len({row["index"] for row in rows}) == len(rows)

    publish(OpenTable.open(Destination.of(table, None, options)))
    info, stats = companion(table, "info", options), companion(table, "stats", options)
    totals = len(takes), len(rows), len(companion(table, "tasks", options))
    assert (info["total_episodes"], info["total_frames"], info["total_tasks"]) == totals
    listed = sorted(companion(table, "episodes", options), key=lambda row: row["episode_index"])
    assert [row["episode_index"] for row in listed] == sorted(takes)
    for entry in listed:
        own = [row for row in rows if row["episode_index"] == entry["episode_index"]]
        assert list(range(entry["dataset_from_index"], entry["dataset_to_index"])) == [row["index"] for row in own]
        assert (entry["length"], set(entry["tasks"])) == (len(own), {row["task"] for row in own})
    states = np.array([[row["take"], row["frame_index"]] for row in rows])
    for name in ("min", "max", "mean", "std") if rows else ():
        assert np.allclose(stats["state"][name], getattr(np, name)(states, 0)), name

    if (
        rows
        and options is None
        and FileStoreTable.from_path(str(table)).snapshot_manager().get_latest_snapshot().next_row_id == len(rows)
    ):
        for sample, row in zip(lerobot_dataset(table)[:], rows, strict=True):  # which takes no table with deleted rows
            assert (sample["task"], sample["state"].tolist()) == (row["task"], [row["take"], row["frame_index"]])
            assert not has_video or abs(sample["top"].float().mean() - shade(row["take"], row["frame_index"])) < 3
    return rows


def takes_on_disk(state="*"):
    """The folders of those in the default outbox that are "waiting" or "aside", or of all."""
    folders = {path.parent for path in default_outbox().glob(f"*/{state}/**/0.*")}
    return sorted(folders | {path.parent for path in default_outbox().glob(f"*/{state}/*/take-1.json")})


def files_in(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
