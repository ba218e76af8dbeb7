"""A plain reader of LeRobot folders, on pyarrow and PyAV alone, and tables to export."""

import functools
import io
import json
import warnings

import av
import numpy as np
import pyarrow.parquet as pq
from PIL import Image

import paimon_windows as pw


def export(source, folder, **arguments):
    """The result, and all warnings as one text."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", pw.PaimonWindowsWarning)
        result = pw.export_lerobot(source, folder, **arguments)
    return result, "\n".join(str(each.message) for each in caught if each.category is pw.PaimonWindowsWarning)


def meta(folder, name):
    text = (folder / "meta" / name).read_text()
    return json.loads(text) if name.endswith(".json") else [json.loads(line) for line in text.splitlines()]


def packets_of(video):
    with av.open(io.BytesIO(video) if isinstance(video, bytes) else str(video)) as container:
        return [bytes(packet) for packet in container.demux(video=0) if packet.size]


def short_name(feature):
    """That of the column in the tests' tables, to which format 3.0 gives a policy's name."""
    if feature == "observation.state":
        return "state"
    return feature.removeprefix("observation.images.")


def with_short_names(by_feature):
    return {short_name(name): value for name, value in by_feature.items()}


def read_folder(folder):
    """Each row by `short_name`, with its task, and each picture as `(C, H, W)`. A frame is found by its time."""
    info = meta(folder, "info.json")
    is_v3, features = info["codebase_version"] == "v3.0", info["features"]

    @functools.cache
    def frames_by_time(path):
        with av.open(str(folder / path)) as container:
            layout = "gray12le" if container.streams.video[0].codec_context.format.name == "gray12le" else "rgb24"
            frames = [(each.time, each.to_ndarray(format=layout)) for each in container.decode(video=0)]
        assert np.allclose([time for time, _ in frames], np.arange(len(frames)) / info["fps"], 0, 1e-6)
        return [picture for _, picture in frames]

    if is_v3:
        episodes = pq.read_table(folder / "meta/episodes/chunk-000/file-000.parquet").to_pylist()
        tasks = pq.read_table(folder / "meta/tasks.parquet").to_pandas().index.tolist()
    else:
        episodes, tasks = meta(folder, "episodes.jsonl"), [each["task"] for each in meta(folder, "tasks.jsonl")]
    rows = []
    for number, episode in enumerate(episodes):

        def path(pattern, prefix, episode=episode, number=number, **keys):
            keys |= {name: episode.get(f"{prefix}/{name}") for name in ("chunk_index", "file_index")}
            return pattern.format(episode_index=number, episode_chunk=number // info["chunks_size"], **keys)

        own = pq.read_table(folder / path(info["data_path"], "data")).to_pylist()
        own = [row for row in own if row["episode_index"] == number]
        assert (episode["episode_index"], episode["length"]) == (number, len(own))
        assert not is_v3 or (episode["dataset_from_index"], episode["dataset_to_index"]) == (
            len(rows),
            len(rows) + len(own),
        )
        for place, row in enumerate(own):
            assert (row["frame_index"], row["index"]) == (place, len(rows))
            assert row["timestamp"] == np.float32(place / info["fps"])
            for name, feature in features.items():
                if feature["dtype"] == "video":
                    frames = frames_by_time(path(info["video_path"], f"videos/{name}", video_key=name))
                    start = episode.get(f"videos/{name}/from_timestamp", 0)
                    assert is_v3 or len(frames) == len(own)
                    row[name] = frames[round((start + row["timestamp"]) * info["fps"])]
                elif feature["dtype"] == "image":
                    row[name] = np.asarray(Image.open(io.BytesIO(row[name]["bytes"])))
                if feature["dtype"] in ("video", "image"):
                    row[name] = np.atleast_3d(row[name]).transpose(2, 0, 1)
            assert row.keys() == features.keys()
            rows.append(with_short_names(row) | {"task": tasks[row["task_index"]]})
        assert episode["tasks"] == list(dict.fromkeys(row["task"] for row in rows[-len(own) :]))
    assert (info["total_episodes"], info["total_frames"], info["total_tasks"]) == (len(episodes), len(rows), len(tasks))
    return rows


def renumbered(rows):
    """Those rows of a table, as an export has them: each unbroken part is an episode."""
    result, episode = [], -1
    for index, row in enumerate(rows):
        before = rows[index - 1] if index else {}
        key = row["episode_index"], row["frame_index"] - 1
        if (before.get("episode_index"), before.get("frame_index")) != key:
            episode, start = episode + 1, index
        keys = {"episode_index": episode, "frame_index": index - start, "index": index}
        result.append({name: value for name, value in row.items() if name != "timestamp"} | keys)
    if any(new["episode_index"] != old["episode_index"] for new, old in zip(result, rows, strict=True)):
        return [new | {"source_episode": old["episode_index"]} for new, old in zip(result, rows, strict=True)]
    return result


def assert_rows(found, expected):
    assert len(found) == len(expected)
    for one, other in zip(found, expected, strict=True):
        assert ("source_episode" in one) == ("source_episode" in other)
        for name, value in other.items():
            assert np.array_equal(one[name], np.asarray(value)), (name, one["index"])
