"""What each side must make of the LeRobot folder before it can read, and what that costs."""

from __future__ import annotations

import contextlib
import io
import json
import multiprocessing
import os
import shutil
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import av
import click
import torch

import paimon_windows as pw
from paimon_windows.runtime.node import rank_cores

from ..measuring import cpu_seconds, isolated, page_in
from ..settings import Settings
from ..tables import table_text
from . import data
from .shapes import CAMERAS, CODECS, EPISODES, FPS, LENGTH, QUALITY, SIZE, resized
from .sides import STORED_TABLE, installed

T = TypeVar("T")
Cost = dict[str, float]  # cpu_ms, wall_ms and kilobytes, each for one frame of one camera

TITLES = {
    "decode": "Decoding and resizing once, in a bare loop",
    "import": "`import_lerobot`",
    "materialize": "`materialize`",
    "small": "A small copy for torchcodec",
    "lance": "`lerobot-lance-convert`",
}
# The conversions that each side needs.
STEPS = {
    "stored": ("import", "materialize"),
    "uniform": ("import", "materialize"),
    "first": ("import",),
    "small": ("small",),
    "lance": ("lance",),
}
_SMALL_OPTIONS = {"g": "2", "bf": "0", "crf": "18", "preset": "veryfast", "tune": "fastdecode", "threads": "1"}
_FRAMES_AN_HOUR = 3600 * FPS * len(CAMERAS)


def bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def cost_of(work: Callable[[], object], frames: int, target: Path | None = None) -> Cost:
    """`target` is the folder that it writes to."""
    before = bytes_in(target) if target else 0
    os.sync()  # so that it pays for no earlier writes
    cpu = cpu_seconds()
    start = time.perf_counter()
    work()
    seconds = time.perf_counter() - start
    cpu = cpu_seconds() - cpu
    written = bytes_in(target) - before if target else 0
    return {"cpu_ms": 1000 * cpu / frames, "wall_ms": 1000 * seconds / frames, "kilobytes": written / 1000 / frames}


def _on_all_cores(function: Callable[[bytes], T], clips: list[bytes]) -> list[T]:
    with multiprocessing.get_context("fork").Pool(rank_cores(1), torch.set_num_threads, (1,)) as pool:
        return pool.map(function, clips, chunksize=1)


def _frames_of(clip: bytes) -> Iterator[av.VideoFrame]:
    with av.open(io.BytesIO(clip)) as container:
        container.streams.video[0].thread_count = 1
        yield from container.decode(video=0)


def _decode_and_resize(clip: bytes) -> None:
    converter = av.video.reformatter.VideoReformatter()
    for frame in _frames_of(clip):
        pixels = torch.from_numpy(converter.reformat(frame, format="rgb24").to_ndarray())
        resized(pixels[None].permute(0, 3, 1, 2))


def _shrunk(clip: bytes) -> bytes:
    """Scaled without leaving YUV, as the `ffmpeg` command does it."""
    height, width = SIZE
    scaler = av.video.reformatter.VideoReformatter()
    encoded = io.BytesIO()
    with av.open(encoded, "w", format="mp4") as container:
        stream = container.add_stream("libx264", FPS, options=_SMALL_OPTIONS, width=width, height=height)
        for frame in _frames_of(clip):
            small = scaler.reformat(frame, width, height, interpolation="BILINEAR")
            small.pict_type = av.video.frame.PictureType.NONE  # or the original's key frames would be kept
            container.mux(stream.encode(small))
        container.mux(stream.encode())
    return encoded.getvalue()


def _all_frames(episodes: int) -> int:
    """Those of the folder, which has whole files."""
    return data.files_for(episodes) * EPISODES * LENGTH * len(CAMERAS)


def _bare_decoding(folder: Path, codec: str) -> Cost:
    clips = data.distinct_clips(codec, folder.parent)
    return cost_of(lambda: _on_all_cores(_decode_and_resize, clips), len(clips) * LENGTH)


def _store_frames(folder: Path, episodes: int) -> dict[str, Cost]:
    table = folder / STORED_TABLE
    shutil.rmtree(table.parent, ignore_errors=True)  # with the table's companions
    small = dict.fromkeys(CAMERAS, pw.EncodedImage(size=SIZE, quality=QUALITY))
    frames = episodes * LENGTH * len(CAMERAS)
    return {
        "import": cost_of(lambda: pw.import_lerobot(folder / "lerobot", table), _all_frames(episodes), table),
        "materialize": cost_of(lambda: pw.materialize(table, small, episodes=range(episodes)), frames, table),
    }


def _convert_for_ours(folder: Path, codec: str, episodes: int) -> dict[str, Cost]:
    """The bare loop runs before and after, since the machine's speed drifts."""
    before = isolated(_bare_decoding, folder, codec)
    found = isolated(_store_frames, folder, episodes)
    after = isolated(_bare_decoding, folder, codec)
    return {"decode": {name: statistics.mean([before[name], after[name]]) for name in before}} | found


def _write_small_copy(folder: Path, codec: str, episodes: int) -> Cost:
    """Only the distinct episodes are encoded."""
    clips = data.distinct_clips(codec, folder.parent)
    small: list[bytes] = []
    cost = cost_of(lambda: small.extend(_on_all_cores(_shrunk, clips)), len(clips) * LENGTH)
    shutil.rmtree(folder / "small", ignore_errors=True)
    data.write_videos(small, folder / "small", data.files_for(episodes))
    return cost | {"kilobytes": bytes_in(folder / "small") / 1000 / _all_frames(episodes)}


def _write_lance(folder: Path, episodes: int) -> Cost:
    from lerobot_lancedb.convert import convert

    target = folder / "lance"
    shutil.rmtree(target, ignore_errors=True)
    with contextlib.redirect_stdout(sys.stderr):
        return cost_of(lambda: convert(target, root=folder / "lerobot"), _all_frames(episodes), target)


def _convert(step: str, folder: Path, codec: str, episodes: int) -> dict[str, Cost]:
    click.echo(f"{folder.name}: {step}", err=True)
    page_in(path for path in (folder / "lerobot").rglob("*") if path.is_file())
    if step == "small":
        return {step: isolated(_write_small_copy, folder, codec, episodes)}
    if step == "lance":
        return {step: isolated(_write_lance, folder, episodes)}
    return _convert_for_ours(folder, codec, episodes)


def costs(folder: Path, codec: str, episodes: int, sides: Iterable[str], again: bool = False) -> dict[str, Cost]:
    """Makes what those sides need, unless it is there. The costs are kept beside it."""
    found = {}
    needed = {step for side in sides for step in STEPS.get(side, ())}
    for step in sorted(needed - {"import"}):  # which is timed along with materialize
        record = folder / f"{step}.json"
        saved = json.loads(record.read_text()) if record.exists() else {"episodes": 0}
        if again or saved["episodes"] < episodes:
            record.unlink(missing_ok=True)
            made = episodes if step == "materialize" else data.files_for(episodes) * EPISODES
            saved = {"episodes": made, "costs": _convert(step, folder, codec, episodes)}
            record.write_text(json.dumps(saved))
        found |= saved["costs"]
    return found


def run(root: Path, settings: Settings) -> dict[str, Any]:
    episodes = settings.episodes or EPISODES
    sides = installed(settings.chosen(STEPS))
    results = {}
    for codec in settings.codecs:
        folder = isolated(data.write_table, codec, root, data.files_for(episodes))
        results[codec] = costs(folder, codec, episodes, sides, again=True)
    return results


def render(results: dict[str, Any]) -> Iterator[str]:
    header = ["", "CPU minutes", "Minutes", "Cores busy", "GB written", "CPU over the bare loop's"]
    for codec, found in results.items():
        rows = [[title, *_cells(found[step], found.get("decode"))] for step, title in TITLES.items() if step in found]
        yield table_text(f"{CODECS[codec][0]}: converting an hour of three cameras", header, rows)


def _cells(cost: Cost, bare: Cost | None) -> list[str]:
    return [
        f"{cost['cpu_ms'] * _FRAMES_AN_HOUR / 60_000:.2f}",
        f"{cost['wall_ms'] * _FRAMES_AN_HOUR / 60_000:.2f}",
        f"{cost['cpu_ms'] / cost['wall_ms']:.2f}",
        f"{cost['kilobytes'] * _FRAMES_AN_HOUR / 1e6:.2f}",
        f"{cost['cpu_ms'] / bare['cpu_ms']:.2f}" if bare else "",
    ]
