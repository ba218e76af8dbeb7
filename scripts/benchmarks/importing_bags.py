"""`paimon-windows import rosbag` with and without reshaping, against a plain read of the same bags."""

from __future__ import annotations

import io
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import paimon_windows as pw

from .measuring import isolated, page_in, peak_megabytes, summary
from .tables import median_text, spread_text, table_text

_BAGS = 2
_SECONDS = 15
_CAMERAS = ("top/compressed", "wrist/compressed")
_RATES = dict.fromkeys(_CAMERAS, 30) | {"joint_states": 200, "commands": 50}
_START = 1_700_000_000 * 10**9
_FEATURES = {"observation.state": "joint_states/position", "action": "commands/position"}
# A title, and the options of the import.
_SIDES: dict[str, tuple[str, dict[str, Any] | None]] = {
    "read": ("A plain read, which parses each message", None),
    "topics": ("Import", {}),
    "features": ("With `--fps` and `--feature`", {"fps": 30, "features": _FEATURES | {_CAMERAS[1]: _CAMERAS[1]}}),
    "video": ("And with `--video` for both cameras", {"fps": 30, "features": _FEATURES, "videos": _CAMERAS}),
}


def _jpegs() -> list[bytes]:
    """A camera of 640×480 that pans over a smooth random scene, there and back."""
    scene = Image.fromarray(np.random.default_rng(0).integers(0, 256, (60, 110, 3), np.uint8)).resize((880, 480))
    files = [io.BytesIO() for _ in range(120)]
    for step, file in enumerate(files):
        scene.crop((2 * step, 0, 2 * step + 640, 480)).save(file, "JPEG", quality=80)
    return [file.getvalue() for file in files + files[::-1]]


def _messages(types: dict[str, Any], jpegs: list[bytes], seconds: int) -> Iterator[tuple[int, str, Any]]:
    due = [(step * 10**9 // rate, topic, step) for topic, rate in _RATES.items() for step in range(seconds * rate)]
    names = [f"joint{number}" for number in range(7)]
    for elapsed, topic, step in sorted(due):
        stamp = types["builtin_interfaces/msg/Time"](*divmod(_START + elapsed, 10**9))
        header = types["std_msgs/msg/Header"](stamp, "")
        if topic in _CAMERAS:
            data = np.frombuffer(jpegs[step % len(jpegs)], np.uint8)
            message = types["sensor_msgs/msg/CompressedImage"](header, "jpeg", data)
        else:
            values = np.sin(elapsed / 1e9 + np.arange(7.0))
            message = types["sensor_msgs/msg/JointState"](header, names, values, values, values)
        yield _START + elapsed, topic, message


def write_bags(folder: Path, count: int, seconds: int) -> None:
    from rosbags import rosbag2
    from rosbags.typesys import Stores, get_typestore

    store = get_typestore(Stores.ROS2_HUMBLE)
    jpegs = _jpegs()
    folder.mkdir(parents=True)
    for number in range(count):
        with rosbag2.Writer(folder / f"take_{number}", version=8, storage_plugin=rosbag2.StoragePlugin.MCAP) as writer:
            connections = {}
            for received, topic, message in _messages(store.types, jpegs, seconds):
                kind = message.__msgtype__
                if topic not in connections:
                    connections[topic] = writer.add_connection(f"/{topic}", kind, typestore=store)
                writer.write(connections[topic], received, store.serialize_cdr(message, kind))


def _read_plainly(folder: Path) -> None:
    from rosbags.highlevel import AnyReader

    for bag in folder.iterdir():
        with AnyReader([bag]) as reader:
            for connection, _, data in reader.messages():
                reader.deserialize(data, connection.msgtype)


def one_round(folder: Path, scratch: Path) -> dict[str, float]:
    """The seconds of each side. All read from the page cache, and a first import loads the code."""
    files = [path for path in folder.rglob("*") if path.is_file()]
    page_in(files)
    pw.import_rosbag(folder, scratch / "bench.db/first", episodes=[0], fps=1, videos=_CAMERAS)
    figures = {"input": sum(path.stat().st_size for path in files) / 1e6}
    for side, (_, options) in _SIDES.items():
        start = time.perf_counter()
        if options is None:
            _read_plainly(folder)
        else:
            pw.import_rosbag(folder, scratch / "bench.db" / side, **options)
        seconds = time.perf_counter() - start
        figures[side] = figures["input"] / seconds
        figures[f"{side} share"] = figures[side] / figures["read"]
        figures[f"{side} pace"] = _BAGS * _SECONDS / seconds
    shutil.rmtree(scratch)
    return figures | {"memory": peak_megabytes()}


def run(directory: Path, rounds: int) -> dict[str, Any]:
    work = directory / "import-bags"
    shutil.rmtree(work, ignore_errors=True)
    write_bags(work / "input", _BAGS, _SECONDS)
    runs = [isolated(one_round, work / "input", work / "output") for _ in range(rounds)]
    shutil.rmtree(work)
    return summary(runs)


def render(results: dict[str, Any]) -> str:
    rows = [
        [title, median_text(results[side]), spread_text(results[f"{side} share"]), median_text(results[f"{side} pace"])]
        for side, (title, _) in _SIDES.items()
    ]
    header = ["", "MB/s", "Share of the plain read's speed", "Times as fast as recorded"]
    title = f"Importing {median_text(results['input'])} MB of bags, in {median_text(results['memory'])} MB of memory"
    return table_text(title, header, rows)
