"""Where a recording goes: into a file, or to a viewer on this machine."""

from __future__ import annotations

import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import rerun as rr

from ...errors import ArgumentError, StorageError

CODECS = ("av1", "h264", "hevc", "vp9")
_HOST = "127.0.0.1"


def playable_here() -> tuple[str, ...]:
    """The viewer has a decoder of its own only for AV1."""
    if shutil.which("ffmpeg"):
        return CODECS
    return ("av1",)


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


@dataclass(frozen=True)
class Output:
    """Rerun queues what is logged to `recording`, so a failure to deliver it shows only in `flush`."""

    recording: rr.RecordingStream
    failure: str
    remedy: str

    @contextmanager
    def delivering(self) -> Iterator[None]:
        """Surrounds a call of Rerun's that reaches the file or the viewer."""
        try:
            yield
        except (RuntimeError, ConnectionError) as error:
            raise StorageError(f"{self.failure}: {str(error).rstrip('.')}.", remedy=self.remedy) from None

    def flush(self) -> None:
        with self.delivering():
            self.recording.flush()


@contextmanager
def _new_output(name: str, failure: str, remedy: str) -> Iterator[Output]:
    with _without_usage_statistics():
        recording = rr.RecordingStream("paimon-windows", recording_id=uuid.uuid4())
        recording.set_log_time_enabled(False)
        recording.send_recording_name(name)
        output = Output(recording, failure, remedy)
        try:
            yield output
            output.flush()
        finally:
            recording.disconnect()


@contextmanager
def to_file(path: Path, name: str) -> Iterator[Output]:
    """The file appears once it is whole."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft.touch()
    try:
        with _new_output(name, f"{path} could not be written", "Check the room on its disk.") as output:
            with output.delivering():
                output.recording.save(draft)
            yield output
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def to_viewer(port: int, name: str) -> Iterator[Output]:
    """Starts one, unless one is at that port already. It stays open afterwards."""
    has_display = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    if sys.platform == "linux" and not has_display:
        raise ArgumentError(
            "There is no display to open Rerun on.", remedy="Write a file with -o FILE.rrd, and open it elsewhere."
        )
    # The viewer of the same release as the library, also if its environment is not on the PATH.
    program = shutil.which("rerun", path=str(Path(rr.__file__).parents[1] / "rerun_cli"))
    failure = f"Rerun's viewer at {_HOST}:{port} did not start, or was closed"
    with _new_output(name, failure, "Try another --port, or write a file with -o FILE.rrd.") as output:
        with output.delivering():
            viewer = rr.Viewer.spawn(
                port=port, hide_welcome_screen=True, executable_path=program, extra_args=["--bind", _HOST]
            )
            output.recording.connect_grpc(viewer.url)
        yield output
