"""Sends a camera's frames: as they are stored if Rerun plays that, and otherwise decoded."""

from __future__ import annotations

import io
import warnings
from collections.abc import Collection, Mapping, Sequence
from fractions import Fraction
from functools import cached_property
from typing import Any, cast

import numpy as np
import pyarrow as pa
import rerun as rr

from ...errors import PaimonWindowsWarning
from ...media import pixels
from ...media.depth import DepthScale, depth_settings, has_known_scale
from ...media.images.headers import jpeg_header, png_header
from ...media.options import BadValue, ImageOptions
from ...media.video.cutter import Cutter
from ...media.video.muxing import write_cut
from ...table.blobs.descriptors import FramePlace, Place
from ...table.blobs.reader import BlobReader
from ...table.blobs.videos import Camera
from ...table.scan.episodes import Episode
from .scene import path_of
from .timeline import EpisodeTimeline

_RATE = 25  # of the MP4s that are sent. Only the references to their frames say when those are shown
_MOST_FRAMES = 2000  # in one of them
_IMAGES_AT_ONCE = 64
_JPEG_QUALITY = 90


class CameraSender:
    """`feature` is LeRobot's description of the column, and `codecs` are those that the viewer plays."""

    def __init__(
        self, column: str, is_video: bool, feature: Mapping[str, Any], files: BlobReader, codecs: Collection[str]
    ):
        self.column = column
        self.is_depth = depth_settings(feature) is not None
        self.decoded = 0  # frames of video
        self._path = path_of("cameras", column)
        self._is_video = is_video
        self._feature = feature
        self._files = files
        self._codecs = codecs
        self._videos = Camera(files)
        self._place = 0  # in the episode, of the next frame to send

    def send(self, episode: Episode, stored: pa.Array | list[Place], timeline: EpisodeTimeline) -> None:
        """Damage is just what a user may be looking for, so it only blanks the camera for the rest of the episode."""
        timeline.clear(self._path, 0)  # so that no picture of the episode before stays
        self._place = 0
        try:
            if self._is_video:
                self._send_video(cast(list[FramePlace], stored), timeline)
            else:
                self._send_images(stored, timeline)
        except BadValue as fault:
            timeline.clear(self._path, self._place)
            error = episode.error(
                self.column, self._place, fault.cause, "The rest of that episode is shown without it."
            )
            warnings.warn(str(error), PaimonWindowsWarning, stacklevel=2)

    def _send_video(self, places: Sequence[FramePlace], timeline: EpisodeTimeline) -> None:
        for video, numbers in self._videos.shots(places):
            if video is None:
                timeline.clear(self._path, self._place)
                self._place += len(numbers)
                continue
            for start in range(0, len(numbers), _MOST_FRAMES):
                self._send_frames(video, numbers[start : start + _MOST_FRAMES], timeline)

    def _send_frames(self, video: Cutter, numbers: Sequence[int], timeline: EpisodeTimeline) -> None:
        cut = None
        if not self.is_depth:
            cut = video.playable_cut(range(min(numbers), max(numbers) + 1), self._codecs)
        if cut is None:
            self._send_decoded(video, numbers, timeline)
            return

        mp4 = io.BytesIO()
        write_cut(mp4, cut, Fraction(_RATE))
        timeline.log(self._path, self._place, rr.AssetVideo(contents=mp4.getvalue(), media_type="video/mp4"))
        nanoseconds_in_mp4 = (np.array(numbers) - cut.frames.start) * (10**9 // _RATE)
        places = self._place + np.arange(len(numbers))
        timeline.send(self._path, places, rr.VideoFrameReference.columns_nanos(nanoseconds_in_mp4))
        self._place += len(numbers)

    def _send_decoded(self, video: Cutter, numbers: Sequence[int], timeline: EpisodeTimeline) -> None:
        for frame in video.reader.frames(numbers):
            timeline.log(self._path, self._place, self._shown(frame.upright()))
            self._place += 1
        self.decoded += len(numbers)

    def _send_images(self, stored: pa.Array | list[Place], timeline: EpisodeTimeline) -> None:
        for start in range(0, len(stored), _IMAGES_AT_ONCE):
            for data in self._files.values(self.column, stored[start : start + _IMAGES_AT_ONCE]):
                if data is None:
                    timeline.clear(self._path, self._place)
                else:
                    timeline.log(self._path, self._place, self._shown_image(data))
                self._place += 1

    def _shown_image(self, data: bytes) -> rr.AsComponents:
        encoded = _as_it_is(data)
        if encoded is not None:
            return encoded
        from ...media.images.decoding import decode_image  # which takes seconds, as it imports torch

        return self._shown(decode_image(data, ImageOptions()))

    def _shown(self, picture: np.ndarray) -> rr.AsComponents:
        """Of `(height, width, channels)`."""
        channels = picture.shape[2]
        if picture.dtype == np.uint8 and channels in (1, 3):
            return rr.EncodedImage(contents=pixels.to_jpeg(picture, _JPEG_QUALITY), media_type="image/jpeg")
        if channels != 1:
            return rr.Image(picture)
        has_depth_codes = self._is_video and self.is_depth and has_known_scale(self._feature)
        if has_depth_codes:
            return self._in_millimetres(picture)
        return rr.DepthImage(picture[..., 0])

    @cached_property
    def _to_millimetres(self) -> DepthScale:
        return DepthScale.of(self.column, self._feature, "mm")

    def _in_millimetres(self, codes: np.ndarray) -> rr.AsComponents:
        import imagecodecs

        millimetres = self._to_millimetres(codes)[..., 0].astype(np.uint16)
        png = imagecodecs.png_encode(millimetres, level=1)
        return rr.EncodedDepthImage(bytes(png), media_type="image/png", meter=1000)


def _as_it_is(data: bytes) -> rr.AsComponents | None:
    """For a JPEG or PNG that needs no turning, which the viewer decodes."""
    if data.startswith(b"\xff\xd8") and jpeg_header(data).orientation == pixels.UPRIGHT:
        return rr.EncodedImage(contents=data, media_type="image/jpeg")
    if not data.startswith(b"\x89PNG"):
        return None
    header = png_header(data)
    if header.orientation != pixels.UPRIGHT:
        return None
    is_depth = header.channels == 1 and header.bits == 16
    if is_depth:
        return rr.EncodedDepthImage(data, media_type="image/png")
    return rr.EncodedImage(contents=data, media_type="image/png")
