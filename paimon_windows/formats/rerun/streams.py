"""Where a recording goes: into a file, or to a viewer on this machine."""

from __future__ import annotations

import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import rerun as rr

from ...errors import ArgumentError, StorageError

CODECS = ("av1", "h264", "hevc", "vp9")
_HOST = "127.0.0.1"


def playable_here() -> tuple[str, ...]:
    """The viewer has a decoder of its own only for AV1."""
    return CODECS if shutil.which("ffmpeg") else ("av1",)


@contextmanager
def _without_usage_statistics() -> Iterator[None]:
    """Rerun's library and viewer collect none where `CI` is set. Its other switch would change the user's settings."""
    before = os.environ.get("CI")
    os.environ["CI"] = before or "true"
    try:
        yield
    finally:
        if before is None:
            del os.environ["CI"]
        else:
            os.environ["CI"] = before


def _new_stream(name: str) -> Any:
    stream = rr.RecordingStream("paimon-windows", recording_id=uuid.uuid4())
    stream.set_log_time_enabled(False)
    stream.send_recording_name(name)
    return stream


@contextmanager
def to_file(path: Path, name: str) -> Iterator[Any]:
    """The file appears once it is whole."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    partial.touch()
    try:
        with _sending(name, f"{path} could not be written") as stream:
            stream.save(partial)
            yield stream
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def to_viewer(port: int, name: str) -> Iterator[Any]:
    """Starts one, unless one is at that port already. It stays open afterwards."""
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        raise ArgumentError(
            "There is no display to open Rerun on.", remedy="Write a file with -o FILE.rrd, and open it elsewhere."
        )
    with _sending(name, f"Rerun's viewer at {_HOST}:{port} did not start, or was closed") as stream:
        # The viewer of the same release as the library, also if its environment is not on the PATH.
        own = shutil.which("rerun", path=str(Path(rr.__file__).parents[1] / "rerun_cli"))
        viewer = rr.Viewer.spawn(port=port, hide_welcome_screen=True, executable_path=own, extra_args=["--bind", _HOST])
        stream.connect_grpc(viewer.url)
        yield stream


@contextmanager
def _sending(name: str, failure: str) -> Iterator[Any]:
    with _without_usage_statistics():
        stream = _new_stream(name)
        try:
            yield stream
            stream.flush()
        except (RuntimeError, ConnectionError) as error:
            raise StorageError(f"{failure}: {error}") from None
        finally:
            stream.disconnect()
