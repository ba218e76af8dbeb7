"""The video files of one camera. An episode's packets are copied if they give exactly its frames."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from fractions import Fraction
from typing import IO, NamedTuple

from ....errors import DataError
from ....media.options import BadValue
from ....media.video.clips import Shot, copyable_frames, write_clip
from ....media.video.cuts import Cut
from ....media.video.cutter import Cutter, Onlooker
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


class _FrameTracker(Onlooker):
    """Notes where the frames have got to, for an error's message."""

    place = 0

    def watch(self, frames: Iterator[DecodedFrame], places: Sequence[int], length: int) -> Iterator[DecodedFrame]:
        for place in places:
            self.place = place
            yield next(frames)


class _Sampling(_FrameTracker):
    """Takes an episode's sample of pictures from the frames that the cutter decodes, and checks their size."""

    def __init__(self, feature: ExportedFeature, sample: PictureSample):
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


class _SharedFile(NamedTuple):
    """The open file, to which more episodes may be added."""

    writer: Mp4Writer
    signature: str | None  # of the cuts that may follow

    def takes(self, cut: Cut, rate: Fraction) -> bool:
        writer = self.writer
        has_same_settings = cut.signature is not None and cut.signature == self.signature
        if not has_same_settings or cut.source.delay > writer.delay:
            return False
        is_slow_to_seek = writer.longest_seek > 0 and writer.frames + len(cut.frames) > SLOW_SEEK_FRAMES
        return not is_slow_to_seek and writer.size <= VIDEO_MEGABYTES << 20 and writer.frames <= _MOST_SECONDS * rate


@dataclass
class _EpisodeRun:
    """Episodes that follow each other in one video, and share groups of pictures. They are cut out of it as one."""

    cutter: Cutter
    frames: range
    episodes: list[ExportedEpisode]

    def takes(self, cutter: Cutter, wanted: range, rate: Fraction) -> bool:
        if cutter is not self.cutter or wanted.start != self.frames.stop:
            return False
        # In open groups, a new file is the only clean start that can be made.
        if cutter.has_open_groups:
            return len(self.frames) + len(wanted) <= SLOW_SEEK_FRAMES
        return len(self.frames) <= _MOST_SECONDS * rate


class CameraWriter:
    """In format 3.0, episodes share a file while their settings are the same. No file has any other frame."""

    def __init__(
        self, feature: ExportedFeature, sample: PictureSample, files: BlobReader, layout: FolderLayout, rate: Fraction
    ):
        self.feature = feature
        self.sample = sample
        self.encoded: list[int | str] = []  # the episodes
        self.longest_seek = 0
        self._camera = Camera(files)
        self._layout = layout
        self._rate = rate
        self._file_number = -1
        self._open = ExitStack()
        self._shared: _SharedFile | None = None
        self._run: _EpisodeRun | None = None  # that has the latest file's number, and is not written yet

    def add(self, episode: ExportedEpisode, places: Sequence[FramePlace]) -> VideoSpan:
        shots = (Shot(cutter, numbers) for cutter, numbers in self._camera.shots(places) if cutter is not None)
        return self._add_shots(episode, shots)

    def add_encoded(self, episode: ExportedEpisode, video: VideoSource) -> VideoSpan:
        """That video has just the episode's frames."""
        with video.path.open("rb") as file:
            span = self._add_shots(episode, [Shot(Cutter(EncodedVideo(LocalVideo(file))), range(episode.length))])
            self._write_run()
        return span

    def finish(self) -> None:
        self._write_run()
        self.close()

    def close(self) -> None:
        self._shared = None
        self._open.close()

    def _add_shots(self, episode: ExportedEpisode, shots: Iterable[Shot]) -> VideoSpan:
        sampling = _Sampling(self.feature, self.sample)
        with self._naming_faults([episode], sampling):
            first_frame = self._write(episode, list(shots), sampling)
        return VideoSpan(self._file_number, first_frame)

    @contextmanager
    def _naming_faults(self, episodes: Sequence[ExportedEpisode], progress: _FrameTracker) -> Iterator[None]:
        def error(cause: str, remedy: str) -> DataError:
            place = progress.place
            for episode in episodes:
                if place < episode.length:
                    break
                place -= episode.length
            return episode.error(self.feature.column, place, cause, remedy=remedy)

        try:
            yield
        except BadValue as fault:
            raise error(fault.cause, fault.remedy or _IF_DAMAGED) from None
        except require_av().FFmpegError as failure:
            if isinstance(failure, OSError):  # such as a full disk
                raise
            raise error(f"FFmpeg fails on it ({failure})", "Leave the episode out.") from None

    def _write(self, episode: ExportedEpisode, shots: Sequence[Shot], sampling: _Sampling) -> int:
        """Returns the number of the episode's first frame in its file."""
        wanted = copyable_frames(shots)
        if wanted is None or not self._layout.shares_files:
            self._begin_file()
            self._write_clip([episode], shots, sampling)
            return 0

        cutter = shots[0].cutter
        run = self._run
        if run is None or not run.takes(cutter, wanted, self._rate):
            self._write_run()
            cut = None
            if not cutter.is_inside_group(wanted.stop):  # or the next episode may need this one's packets
                cut = cutter.exact_cut(wanted, sampling)
            if cut is not None:
                return self._add_to_shared_file(cut)
            self._begin_file()
            run = self._run = _EpisodeRun(cutter, wanted[:0], [])

        cutter.show(wanted, sampling)
        run.frames = range(run.frames.start, wanted.stop)
        run.episodes.append(episode)
        return wanted.start - run.frames.start

    def _begin_file(self) -> None:
        self.finish()
        self._file_number += 1

    def _opened_file(self) -> IO[bytes]:
        path = self._layout.video_file(self.feature.name, self._file_number)
        return self._open.enter_context(path.open("w+b"))

    def _write_run(self) -> None:
        run = self._run
        if run is None:
            return
        self._run = None
        progress = _FrameTracker()
        with self._naming_faults(run.episodes, progress):
            self._write_clip(run.episodes, [Shot(run.cutter, run.frames)], progress)

    def _write_clip(self, episodes: Sequence[ExportedEpisode], shots: Sequence[Shot], onlooker: Onlooker) -> None:
        clip = write_clip(self._opened_file(), shots, self._rate, onlooker)
        self.longest_seek = max(self.longest_seek, clip.longest_seek)
        if clip.is_encoded:
            self.encoded += [episode.key for episode in episodes]

    def _add_to_shared_file(self, cut: Cut) -> int:
        """Returns the number of its first frame in the file."""
        shared = self._shared
        if shared is None or not shared.takes(cut, self._rate):
            self._begin_file()
            shared = self._shared = _SharedFile(Mp4Writer(self._opened_file(), cut.source, self._rate), cut.signature)
            self._open.callback(shared.writer.close)
        first_frame = shared.writer.frames
        shared.writer.add(cut)
        self.longest_seek = max(self.longest_seek, shared.writer.longest_seek)
        return first_frame
