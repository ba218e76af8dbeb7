"""The video files of one camera. An episode's packets are copied if they give exactly its frames."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from fractions import Fraction
from typing import IO, Any

import numpy as np

from ....media.options import BadValue
from ....media.pixels import orient
from ....media.video import lossless, require_av
from ....media.video.containers import Container, Converter, checksum
from ....media.video.cutting import Cut, Mp4Writer, Packets, write_cut
from ....media.video.survey import LocalVideo
from ....media.video.units import is_idr, read_head
from ....table.blobs.reader import BlobReader
from ....table.blobs.videos import Camera, StoredVideo
from ....table.scan.episodes import Episode
from .features import ExportedFeature
from .layout import VIDEO_MEGABYTES, FolderLayout, VideoSpan
from .pictures import PictureSample

SLOW_SEEK_FRAMES = 300  # a little more than encoders put between keyframes by default
_MOST_SECONDS = 1000  # of a shared file. Some LeRobot versions hold times in float32, and miss frames much after that


@dataclass
class _Tail:
    """How the open file ends."""

    video: StoredVideo
    signature: str | None  # of the encoder's settings, if another video's packets may follow
    next_packet: int
    next_frame: int  # of the video: the one after the last that an episode has
    shift: int  # from a frame's number in the video to that in the file


class CameraWriter:
    """In format 3.0, episodes share a file while their settings are the same, and a file may have spare frames."""

    def __init__(
        self, feature: ExportedFeature, sample: PictureSample, files: BlobReader, layout: FolderLayout, rate: Fraction
    ):
        self.feature, self.sample = feature, sample
        self.encoded: list[int | str] = []  # the episodes
        self.spare_frames = self.longest_seek = 0
        self._camera, self._layout, self._rate, self._converter = Camera(files), layout, rate, Converter()
        self._file, self._open = -1, ExitStack()
        self._writer: Mp4Writer | None = None
        self._tail: _Tail | None = None
        self._place = 0  # in the episode, of the frame that is being decoded

    def add(self, episode: Episode, places: Sequence[tuple[Any, ...]]) -> VideoSpan:
        self._place = 0
        try:
            shots = [(video, numbers) for video, numbers in self._camera.shots(places) if video]
            if len(shots) == 1 and (first := self._copy(*shots[0])) is not None:
                return VideoSpan(self._file, first)
            lossless.encode(self._next_file(), self._all_frames(shots), self._rate, len(shots) == 1)
        except (BadValue, require_av().FFmpegError) as fault:
            if isinstance(fault, OSError):  # such as a full disk
                raise
            problem = fault if isinstance(fault, BadValue) else f"FFmpeg fails on it ({fault}). Leave the episode out"
            raise episode.error(self.feature.column, min(self._place, len(places) - 1), problem) from None
        self.encoded.append(episode.key)
        return VideoSpan(self._file, 0)

    def close(self) -> None:
        self._writer = self._tail = None
        self._open.close()

    def _next_file(self) -> IO[bytes]:
        self.close()
        self._file += 1
        return self._open.enter_context(self._layout.video_file(self.feature.name, self._file).open("w+b"))

    def _look_at(self, frame: Any, orientation: int) -> None:
        picture = orient(self._converter.pixels(frame), orientation)
        self.sample.add(picture, max(each.bits for each in frame.format.components))

    def _all_frames(self, shots: Sequence[tuple[StoredVideo, list[int]]]) -> Iterator[lossless.Frame]:
        sampled, self._place = set(self.sample.places(sum(len(numbers) for _, numbers in shots))), 0
        for video, numbers in shots:
            for decoded in video.frames(numbers):
                frame = lossless.Frame(decoded, video.orientation)
                if self._place in sampled:
                    self._look_at(*frame)
                self.sample.require_shape((*frame.size, *(self.feature.shape or ())[2:]))
                yield frame
                self._place += 1

    def _copy(self, video: StoredVideo, numbers: list[int]) -> int | None:
        """Returns the number of the first frame in the file, or None if they have to be encoded."""
        wanted = range(numbers[0], numbers[0] + len(numbers))
        # Of LeRobot's decoders, one ignores a rotation and the other a mirror. Only turned pixels are upright in both.
        if numbers != list(wanted) or video.orientation != 1:
            return None
        if (source := video.packets) is None or (cut := source.cut(wanted)) is None:
            return None
        if cut.frames != wanted and not self._layout.shares_files:
            return None
        if video.lacks_a_picture(source, cut):
            return None
        is_clean, signature = _examine_start(video, source, cut)
        if is_clean:
            self._look_at_some(video, wanted)
        if not (is_clean and video.index) and not self._gives_same_frames(video, source, cut, wanted):
            video.packets = None  # to try each later cut, too, would decode the video from its start each time
            self.sample.clear()
            return None

        writer, tail, packets = self._writer, self._tail, cut.packets
        tail = tail if self._layout.shares_files and writer and self._has_room(writer, len(wanted)) else None
        if writer and tail and tail.video is video and packets[0] <= tail.next_packet and wanted[0] >= tail.next_frame:
            packets = np.arange(tail.next_packet, packets[-1] + 1)  # the video simply goes on
            tail.next_packet, tail.next_frame = tail.next_packet + len(packets), wanted.stop
        else:
            if not (writer and tail and signature and signature == tail.signature and source.delay <= writer.delay):
                writer = self._writer = Mp4Writer(self._next_file(), source, self._rate)
                self._open.callback(writer.close)
            tail = _Tail(video, signature, int(packets[-1]) + 1, wanted.stop, writer.frames - cut.frames.start)
        self._tail = tail
        writer.add(source, packets)
        self.spare_frames += len(packets) - len(wanted)
        self.longest_seek = max(self.longest_seek, writer.longest_seek)
        return wanted.start + tail.shift

    def _has_room(self, writer: Mp4Writer, frames: int) -> bool:
        """In open groups, a new file is the only clean start that can be made."""
        if writer.longest_seek and writer.frames + frames > SLOW_SEEK_FRAMES:
            return False
        return writer.size <= VIDEO_MEGABYTES << 20 and writer.frames <= _MOST_SECONDS * self._rate

    def _look_at_some(self, video: StoredVideo, wanted: range) -> None:
        """Of a long episode only keyframes, which are cheap, and its first frame, which tries out the start."""
        numbers = [wanted[place] for place in self.sample.places(len(wanted))]
        if len(wanted) > len(numbers) and (index := video.index):
            numbers = sorted({max(wanted.start, index.frames_of(index.group_of(each)).start) for each in numbers})
        frames = video.frames(numbers)
        for number in numbers:
            self._place = number - wanted.start
            self._look_at(next(frames), video.orientation)

    def _gives_same_frames(self, video: StoredVideo, source: Packets, cut: Cut, wanted: range) -> bool:
        """Decodes the cut on its own, and holds its frames and their times against the video's."""
        theirs, count = self._all_frames([(video, list(wanted))]), 0
        with tempfile.TemporaryFile() as file, suppress(require_av().FFmpegError):
            write_cut(file, source, cut, self._rate)
            copy = Container(LocalVideo(file))
            for frame in copy.av.decode(copy.track):
                if frame.pts is None or frame.pts * frame.time_base * self._rate != count:
                    return False
                if cut.frames.start + count in wanted:
                    first, second = (checksum(self._converter.pixels(each)) for each in (frame, next(theirs).decoded))
                    if first != second:
                        return False
                count += 1
            return count == len(cut.frames)
        return False


def _examine_start(video: StoredVideo, source: Packets, cut: Cut) -> tuple[bool, str | None]:
    """Whether the cut is known to decode on its own; and the signature of the packets that it may follow, if any."""
    if video.index is None:
        return False, None
    facts = video.index.facts
    if facts["codec"] not in ("h264", "hevc"):
        return True, facts["signature"]
    packet = facts["codec"], bytes.fromhex(facts["extradata"]), next(source.read(cut.packets[:1]))
    head = read_head(*packet)
    # Only the video's first packet may have settings that the decoder has to know.
    is_clean = head.is_entry and head.old_encoder == facts["old_encoder"]
    is_clean &= bool(head.parameters) or facts["parameters"] == ""
    return is_clean, facts["signature"] if is_clean and is_idr(*packet) else None
