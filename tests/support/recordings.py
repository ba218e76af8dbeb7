"""LeRobot folders as LeRobot lays them out, with the values that each frame should have; and a way to compare."""

import functools
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from pypaimon.table.file_store_table import FileStoreTable

import paimon_windows as pw
from tests.support.tables import encode, noise
from tests.support.videos import encode_video, sequential

FPS = 30
JOINTS = ["pan", "lift", "grip"]
V2 = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
V2_VIDEO = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
V3 = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
V3_VIDEO = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"


@functools.cache
def video(seed, frames):
    """The file and its pixels."""
    data = encode_video(seed, frames=frames, size=(16, 32))
    return data, sequential(data)


def _put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, pa.Table):
        pq.write_table(content, path)
    else:
        path.write_bytes(content if isinstance(content, bytes) else "\n".join(map(json.dumps, content)).encode())


def _moments(states):
    return {"state": {name: getattr(np, name)(states, 0).tolist() for name in ("min", "max", "mean", "std")}}


def write_lerobot(folder, version="v3.0", lengths=(4, 6, 5), tasks=("pick", "place"), seed=0, per_file=(2, 2, 3)):
    """Returns the frames. In format 3.0, `per_file` is the episodes in a data file and in one of each camera's."""
    is_v3, random = version == "v3.0", np.random.default_rng(seed)
    per_file, ends = per_file if is_v3 else (1, 1, 1), np.cumsum(lengths).tolist()
    frames = [
        {
            "state": random.normal(size=3).astype(np.float32),
            "grid": random.integers(0, 256, (2, 3)).astype(np.uint8),
            "done": frame == length - 1,
            "note": f"é {frame}",
            "still": noise(seed + frame, (4, 6, 3)),
            "timestamp": np.float32(frame / FPS),
            "frame_index": frame,
            "episode_index": episode,
            "index": ends[episode] - length + frame,
            "task_index": (episode + (frame > 4)) % len(tasks),
        }
        for episode, length in enumerate(lengths)
        for frame in range(length)
    ]
    listed = [
        {"episode_index": number, "length": length, "tasks": [tasks[number % len(tasks)]]}
        | ({"dataset_from_index": end - length, "dataset_to_index": end} if is_v3 else {})
        for number, (length, end) in enumerate(zip(lengths, ends, strict=True))
    ]
    for number, (place, size) in enumerate(zip(("data", "videos/top", "videos/wrist"), per_file, strict=True)):
        key = place.rpartition("/")[2]
        for file, first in enumerate(range(0, len(lengths), size)):
            rows = [row for row in frames if first <= row["episode_index"] < first + size]
            names = {"chunk_index": 0, "file_index": file, "episode_chunk": first // 2, "episode_index": first}
            if place == "data":
                stored = [
                    row | {"grid": row["grid"].tolist(), "still": {"bytes": encode(row["still"], "PNG"), "path": "x"}}
                    for row in rows
                ]
                _put(folder / (V3 if is_v3 else V2).format(**names), pa.Table.from_pylist(stored))
            else:
                data, pixels = video(seed + number + file % 2, len(rows))
                _put(folder / (V3_VIDEO if is_v3 else V2_VIDEO).format(video_key=key, **names), data)
                for row, picture in zip(rows, pixels, strict=True):
                    row[key] = picture
            for each in listed[first : first + size] if is_v3 else ():
                each |= {f"{place}/chunk_index": 0, f"{place}/file_index": file}
                for end in ("from", "to") if place != "data" else ():
                    each[f"{place}/{end}_timestamp"] = (each[f"dataset_{end}_index"] - rows[0]["index"]) / FPS

    states = np.array([row["state"] for row in frames], np.float64)
    if is_v3:
        _put(folder / "meta/episodes/chunk-000/file-000.parquet", pa.Table.from_pylist(listed))
        _put(folder / "meta/tasks.parquet", pa.table({"task_index": range(len(tasks)), "__index_level_0__": tasks}))
    else:
        _put(folder / "meta/episodes.jsonl", listed)
        _put(folder / "meta/tasks.jsonl", [{"task_index": number, "task": task} for number, task in enumerate(tasks)])
    if version == "v2.1":
        each = [{"state": _moments(part)["state"] | {"count": [len(part)]}} for part in np.split(states, ends[:-1])]
        _put(folder / "meta/episodes_stats.jsonl", [{"episode_index": n, "stats": s} for n, s in enumerate(each)])
    else:
        _put(folder / "meta/stats.json", [_moments(states)])
    kinds = {"top": ("video", [16, 32, 3]), "wrist": ("video", [16, 32, 3]), "still": ("image", [4, 6, 3])}
    kinds |= {"state": ("float32", [3]), "grid": ("uint8", [2, 3]), "done": ("bool", [1]), "note": ("string", [1])}
    kinds |= {"timestamp": ("float32", [1])}
    kinds |= dict.fromkeys(("frame_index", "episode_index", "index", "task_index"), ("int64", [1]))
    features = {name: {"dtype": dtype, "shape": shape, "names": None} for name, (dtype, shape) in kinds.items()}
    features["state"]["names"] = {"motors": JOINTS} if version == "v2.0" else JOINTS
    info = {"codebase_version": version, "fps": FPS, "features": features, "chunks_size": 2}
    info |= {"total_episodes": len(lengths), "total_frames": len(frames), "total_tasks": len(tasks)}
    info |= {"data_path": V3 if is_v3 else V2, "video_path": V3_VIDEO if is_v3 else V2_VIDEO}
    _put(folder / "meta/info.json", [info | {"splits": {"train": f"0:{len(lengths)}"}}])
    for row in frames:
        row["task"], row["still"] = tasks[row.pop("task_index")], row["still"].transpose(2, 0, 1)
    return frames


def change_info(folder, change):
    info = json.loads((folder / "meta/info.json").read_text())
    change(info)
    (folder / "meta/info.json").write_text(json.dumps(info))


def change_rows(path, change):
    rows = pq.read_table(path).to_pylist()
    pq.write_table(pa.Table.from_pylist(change(rows) or rows), path)


def joined(first, second):
    """The frames of a table after an append."""
    shifts = {"episode_index": first[-1]["episode_index"] + 1, "index": len(first)}
    return first + [row | {name: row[name] + shift for name, shift in shifts.items() if name in row} for row in second]


def companion(table, kind, options=None):
    """Its rows, as pypaimon reads them. Those of info and stats come as one dict."""
    builder = FileStoreTable.from_path(f"{table}__{kind}", options).new_read_builder()
    rows = builder.new_read().to_arrow(builder.new_scan().plan().splits()).to_pylist()
    return {row["key"]: json.loads(row["value"]) for row in rows} if kind in ("info", "stats") else rows


def assert_frames(table, expected, options=None):
    """The table has exactly those frames. A frame's `task` is looked up in the table of tasks."""
    dataset = pw.WindowDataset(pw.Source(table, storage_options=options), cache=pw.Cache(max_bytes=0))
    samples = dataset[:]
    assert len(samples) == len(expected)
    if "task" in expected[0]:
        texts = {row["task_index"]: row["__index_level_0__"] for row in companion(table, "tasks", options)}
        samples = [sample | {"task": [texts[int(sample["task_index"])]]} for sample in samples]
    for sample, row in zip(samples, expected, strict=True):
        for name, value in row.items():
            found = sample[name] if name in ("episode_index", "frame_index") else sample[name][0]
            found = found.numpy() if isinstance(found, torch.Tensor) else found
            assert np.array_equal(found, np.asarray(value)), (name, row["episode_index"], row["frame_index"])
