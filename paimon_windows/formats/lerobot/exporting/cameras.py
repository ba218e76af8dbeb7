"""The video files of one camera. An episode's packets are copied if they give exactly its frames."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from fractions import Fraction
from typing import IO

import numpy as np

from ....errors import DataError
from ....media.options import BadValue
from ....media.video.cuts import Cut
from ....media.video.cutter import Cutter, Onlooker, Shot, write_clip
from ....media.video.encoded import EncodedVideo
from ....media.video.files import LocalVideo, VideoSource
from ....media.video.frames import DecodedFrame
from ....media.video.muxing import Mp4Writer
from ....media.video.pyav import require_av
from ....table.blobs.descriptors import FramePlace
from ....table.blobs.reader import BlobReader
from ....table.blobs.videos import Camera
from .features import ExportedFeature
from .frames import ExportedEpisode
from .layout import VIDEO_MEGABYTES, FolderLayout, VideoSpan
from .pictures import PictureSample

SLOW_SEEK_FRAMES = 300  # a little more than encoders put between keyframes by default
_MOST_SECONDS = 1000  # of a shared file. Some LeRobot versions hold times in float32, and miss frames much after that
_IF_DAMAGED = "Leave the episode out, or the frames that `paimon-windows inspect --check` lists."


class _Sampling(Onlooker):
    """Takes an episode's sample of pictures from the frames that the cutter decodes, and checks their size."""

    def __init__(self, feature: ExportedFeature, sample: PictureSample):
        self.place = 0  # in the episode, of the frame that is being decoded
        self._feature = feature
        self._sample = sample

    def sample(self, length: int) -> list[int]:
        return self._sample.places(length)

    def watch(self, frames: Iterator[DecodedFrame], places: Sequence[int], length: int) -> Iterator[DecodedFrame]:
        self._sample.clear()
        is_only_a_sample = len(places) < length
        sampled = set(places if is_only_a_sample else self.sample(length))
        for place in places:
            self.place = place
            frame = next(frames)
            if place in sampled:
                self._sample.add(frame.upright(), frame.bits)
            channels = (self._feature.shape or ())[2:]
            self._sample.require_shape((*frame.upright_size, *channels))
            yield frame


@dataclass
class _SharedFile:
    """The open file, to which more episodes may be added, and how it ends."""

    writer: Mp4Writer
    cutter: Cutter  # of the video that its last packets are from
    signature: str | None  # of the cuts that may follow
    next_packet: int  # of that video
    next_frame: int  # of that video: the one after the last that an episode has
    shift: int  # from a frame's number in that video to that in the file

    def goes_on_with(self, cutter: Cutter, cut: Cut, wanted: range) -> bool:
        """Whether the video only has to go on, so that no packet is written twice."""
        return cutter is self.cutter and cut.packets[0] <= self.next_packet and wanted.start >= self.next_frame

    def can_be_followed_by(self, cut: Cut) -> bool:
        has_same_settings = cut.signature is not None and cut.signature == self.signature
        return has_same_settings and cut.source.delay <= self.writer.delay


class CameraWriter:
    """In format 3.0, episodes share a file while their settings are the same, and a file may have spare frames."""

    def __init__(
        self, feature: ExportedFeature, sample: PictureSample, files: BlobReader, layout: FolderLayout, rate: Fraction
    ):
        self.feature = feature
        self.sample = sample
        self.encoded: list[int | str] = []  # the episodes
        self.spare_frames = 0
        self.longest_seek = 0
        self._camera = Camera(files)
        self._layout = layout
        self._rate = rate
        self._file_number = -1
        self._open = ExitStack()
        self._shared: _SharedFile | None = None

    def add(self, episode: ExportedEpisode, places: Sequence[FramePlace]) -> VideoSpan:
        shots = (Shot(cutter, numbers) for cutter, numbers in self._camera.shots(places) if cutter is not None)
        return self._add_shots(episode, shots)

    def add_encoded(self, episode: ExportedEpisode, video: VideoSource) -> VideoSpan:
        """That video has just the episode's frames."""
        with video.path.open("rb") as file:
            return self._add_shots(episode, [Shot(Cutter(EncodedVideo(LocalVideo(file))), list(range(episode.length)))])

    def _add_shots(self, episode: ExportedEpisode, shots: Iterable[Shot]) -> VideoSpan:
        sampling = _Sampling(self.feature, self.sample)

        def error(cause: str, remedy: str) -> DataError:
            return episode.error(self.feature.column, sampling.place, cause, remedy=remedy)

        try:
            first_frame = self._write(episode, list(shots), sampling)
        except BadValue as fault:
            raise error(fault.cause, fault.remedy or _IF_DAMAGED) from None
        except require_av().FFmpegError as failure:
            if isinstance(failure, OSError):  # such as a full disk
                raise
            raise error(f"FFmpeg fails on it ({failure})", "Leave the episode out.") from None
        return VideoSpan(self._file_number, first_frame)

    def close(self) -> None:
        self._shared = None
        self._open.close()

    def _write(self, episode: ExportedEpisode, shots: Sequence[Shot], sampling: _Sampling) -> int:
        """Returns the number of the episode's first frame in its file."""
        if self._layout.shares_files and len(shots) == 1:
            ((cutter, numbers),) = shots
            cut = cutter.exact_cut(numbers, may_have_spares=True, onlooker=sampling)
            if cut is not None:
                return self._add_to_shared_file(cutter, cut, range(numbers[0], numbers[-1] + 1))

        clip = write_clip(self._next_file(), shots, self._rate, sampling)
        self.longest_seek = max(self.longest_seek, clip.longest_seek)
        if clip.is_encoded:
            self.encoded.append(episode.key)
        return 0

    def _next_file(self) -> IO[bytes]:
        self.close()
        self._file_number += 1
        path = self._layout.video_file(self.feature.name, self._file_number)
        return self._open.enter_context(path.open("w+b"))

    def _add_to_shared_file(self, cutter: Cutter, cut: Cut, wanted: range) -> int:
        """Returns the number of the first wanted frame in the file."""
        shared = self._shared
        if shared is not None and not self._has_room(shared.writer, len(wanted)):
            shared = None

        if shared is not None and shared.goes_on_with(cutter, cut, wanted):
            packets = np.arange(shared.next_packet, cut.packets[-1] + 1)
            shared.next_packet += len(packets)
            shared.next_frame = wanted.stop
        else:
            packets = cut.packets
            if shared is not None and shared.can_be_followed_by(cut):
                writer = shared.writer
            else:
                writer = Mp4Writer(self._next_file(), cut.source, self._rate)
                self._open.callback(writer.close)
            shift = writer.frames - cut.frames.start
            shared = _SharedFile(writer, cutter, cut.signature, int(packets[-1]) + 1, wanted.stop, shift)

        self._shared = shared
        shared.writer.add(cut.source, packets)
        self.spare_frames += len(packets) - len(wanted)
        self.longest_seek = max(self.longest_seek, shared.writer.longest_seek)
        return wanted.start + shared.shift

    def _has_room(self, writer: Mp4Writer, frames: int) -> bool:
        """In open groups, a new file is the only clean start that can be made."""
        if writer.longest_seek and writer.frames + frames > SLOW_SEEK_FRAMES:
            return False
        return writer.size <= VIDEO_MEGABYTES << 20 and writer.frames <= _MOST_SECONDS * self._rate
