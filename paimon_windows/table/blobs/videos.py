"""A video in a table: its packets where they can be sent on as they are, and otherwise its frames."""

from __future__ import annotations

import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import groupby
from typing import Any

import numpy as np

from ... import runtime
from ...media.options import Corrupt, Unreadable
from ...media.video import Unproved, VideoIndex, checksums, counting, packets, require_av
from ...media.video.containers import Container, Losses, orientation_of
from ...media.video.cutting import Cut, Packets, stream_like
from ...media.video.packet_proofs import require_a_frame_for_each_packet
from ...media.video.references import References
from ...media.video.survey import LocalVideo
from ..paimon.keyframes import unpack_keyframes
from .descriptors import Video
from .reader import BlobReader, VideoBytes
from .video_checksums import checked, frames_in_use, stored_checksums

_LEAD_TICKS = 1 << 17
_REMEDY = "Leave the episode out, or the frames that `paimon-windows inspect --check` lists"


class StoredVideo:
    """As for the library's readers, frame n is the n-th that decoding it from its start gives."""

    def __init__(self, files: BlobReader, video: Video):
        stored = VideoBytes(files, video)
        crcs = stored_checksums(video, files.read_one, files.snapshot.location)
        self.file = checked(stored, crcs)
        self.keyframes = unpack_keyframes(stored.stored_index())  # the number and the position of each, or None
        self._rows = counting.TableFrames(
            self.keyframes, crcs is not None, partial(frames_in_use, files.snapshot, video)
        )
        self._decoder: packets.PacketDecoder | None = None
        # Without checksums, how losses count is found out only once one is met, as that decodes the whole video.
        self._losses = Losses.DAMAGED if crcs is not None else None
        self._source: Container | None = None
        self._in_order: Iterator[tuple[int, checksums.Output]] = iter(())
        self._latest: tuple[float, Any] = (np.inf, None)  # the number and the frame that `_in_order` gave last

    @cached_property
    def index(self) -> VideoIndex | None:
        """If it is proved that its packets are its frames, and that its keyframes are clean starts."""
        with suppress(Unproved):
            return counting.by_packets(self.file, self._rows)
        return None

    @cached_property
    def orientation(self) -> int:
        """As in EXIF. Like the readers, it goes by the first frame, which has what the container and the stream say."""
        source = Container(self.file)
        for packet in checksums.demuxed(source):
            with suppress(require_av().FFmpegError):
                for frame in source.codec.decode(packet):
                    return orientation_of(frame)
        return 1

    @cached_property
    def packets(self) -> Packets | None:
        """None if they do not go into an MP4. Those of another container are put into a temporary one."""
        with suppress(Unproved):
            return Packets(self.file)
        av, source = require_av(), Container(self.file)
        if source.codec.codec.canonical_name not in ("av1", "h264", "hevc", "vp9"):
            return None
        copy = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, copy.close)
        with suppress(Unproved, av.FFmpegError), source.reading(self.file):
            with av.open(copy, "w", format="mp4", options={"use_editlist": "0"}) as output:
                stream, first = stream_like(output, source), 0
                for number, packet in enumerate(filter(None, checksums.demuxed(source))):
                    runtime.check()
                    if packet.pts is None:
                        raise Unproved
                    # Only the order of the stamps counts, and some containers have none for decoding.
                    first = packet.pts if number == 0 else first
                    packet.stream, packet.dts, packet.pts = stream, number, packet.pts - first + _LEAD_TICKS
                    output.mux(packet)
            copy.flush()
            return Packets(LocalVideo(copy))
        return None

    @cached_property
    def has_plain_packets(self) -> bool:
        """Whether their headers show that each is one frame, in the order of their stamps. This reads them all."""
        with suppress(Unproved):
            if self.packets is not None:
                require_a_frame_for_each_packet(self.packets.file, self.packets.track)
                return True
        return False

    def lacks_a_picture(self, source: Packets, cut: Cut) -> bool:
        """Whether those packets need a lost one, so that another FFmpeg would make other frames of them."""
        is_proved = self._rows.has_checksums and self.keyframes is not None  # by the import
        if is_proved or source.track.codec != "hevc":
            return False
        return any(map(References(source.track.configuration).lacks_one, source.read(cut.packets)))

    def frames(self, numbers: Sequence[int]) -> Iterator[Any]:
        """PyAV's frame for each number. It is quickest if they ascend, also from one call to the next."""
        done = 0
        if (index := self.index) is not None:
            try:
                self._decoder = self._decoder or packets.PacketDecoder(self.file, index, lambda frame: frame)
                for number, repeats in groupby(numbers):
                    ((_, frame),) = self._decoder.frames(self.file, index, index.group_of(number), [number])
                    for _ in repeats:
                        yield frame
                        done += 1
            except Unproved:
                self.index = None
        yield from map(self._from_the_start, numbers[done:])

    def _from_the_start(self, wanted: int) -> Any:
        if self._source is None or wanted < self._latest[0]:
            self._source = Container(self.file, self._losses or Losses.DROPPED)
            self._in_order, self._latest = enumerate(checksums.outputs(self._source)), (-1, None)
        while self._latest[0] < wanted:
            output = next(self._in_order, None)
            if self._losses is None and self._source.has_losses:
                self._losses = Losses(counting.by_checksums(self.file, self._rows).facts["losses"])
                self._source = None
                return self._from_the_start(wanted)
            if output is None:
                raise Unreadable(f"it points to frame {wanted} of a video that has {self._latest[0] + 1}. {_REMEDY}")
            self._latest = output[0], output[1][0]
            runtime.count("frames_decoded")
        if self._latest[1] is None:
            raise Corrupt(f"frame {wanted} of the video is damaged. {_REMEDY}")
        return self._latest[1]


class Camera:
    """The videos of one column. It keeps the latest open, since neighbouring episodes may share it."""

    def __init__(self, files: BlobReader):
        self._files = files
        self._open: dict[Video, StoredVideo] = {}

    def shots(self, places: Sequence[tuple[Any, ...]]) -> Iterator[tuple[StoredVideo | None, list[int]]]:
        """Divides an episode's rows by their video, which is None for nulls, and gives the numbers of their frames."""
        for key, rows in groupby(places, lambda place: place[:3] + place[4:]):
            if (video := Video(*key)).uri and video not in self._open:
                self._open = {video: StoredVideo(self._files, video)}
            yield self._open.get(video), [place[3] for place in rows]
