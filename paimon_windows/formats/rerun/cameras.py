"""Sends a camera's frames: as they are stored if Rerun plays that, and otherwise decoded."""

from __future__ import annotations

import io
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import rerun as rr

from ...errors import PaimonWindowsWarning
from ...media import pixels
from ...media.depth import DepthScale, depth_settings, has_known_scale
from ...media.images.headers import jpeg_header, png_header
from ...media.options import BadValue, ImageOptions
from ...media.video.cutter import Cutter
from ...media.video.muxing import write_cut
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
    """`codecs` are those that the viewer plays."""

    def __init__(
        self, column: str, is_video: bool, feature: Mapping[str, Any], files: BlobReader, codecs: Collection[str]
    ):
        self.column, self._path = column, path_of("cameras", column)
        self.decoded = 0  # frames of video
        self._feature, self._files, self._codecs = feature, files, codecs
        self._videos = Camera(files) if is_video else None
        self.is_depth = depth_settings(feature) is not None
        self._depth: DepthScale | None = None
        self._place = 0  # in the episode, of the next frame to send

    def send(self, episode: Episode, stored: Any, timeline: EpisodeTimeline) -> None:
        """Damage is just what a user may be looking for, so it only blanks the camera for the rest of the episode."""
        timeline.log(self._path, 0, rr.Clear(recursive=False))  # so that no picture of the episode before stays
        self._place = 0
        try:
            if self._videos is None:
                self._send_images(stored, timeline)
            for video, numbers in self._videos.shots(stored) if self._videos else ():
                for start in range(0, len(numbers), _MOST_FRAMES):
                    self._send_shot(video, numbers[start : start + _MOST_FRAMES], timeline)
        except BadValue as fault:
            timeline.log(self._path, self._place, rr.Clear(recursive=False))
            error = episode.error(self.column, self._place, fault.cause)
            warnings.warn(f"{error} The rest of that episode is shown without it.", PaimonWindowsWarning, stacklevel=2)

    def _send_shot(self, video: Cutter | None, numbers: Sequence[int], timeline: EpisodeTimeline) -> None:
        first = self._place
        if video is None:
            timeline.log(self._path, first, rr.Clear(recursive=False))
        elif not self.is_depth and (cut := video.playable_cut(range(min(numbers), max(numbers) + 1), self._codecs)):
            write_cut(file := io.BytesIO(), cut, Fraction(_RATE))
            timeline.log(self._path, first, rr.AssetVideo(contents=file.getvalue(), media_type="video/mp4"))
            times = (np.array(numbers) - cut.frames.start) * (10**9 // _RATE)
            timeline.send(self._path, first + np.arange(len(times)), rr.VideoFrameReference.columns_nanos(times))
        else:
            self._send_pictures((frame.upright() for frame in video.reader.frames(numbers)), timeline)
            self.decoded += len(numbers)
        self._place = first + len(numbers)

    def _send_images(self, stored: Any, timeline: EpisodeTimeline) -> None:
        for start in range(0, len(stored), _IMAGES_AT_ONCE):
            for data in self._files.values(self.column, stored[start : start + _IMAGES_AT_ONCE]):
                if data is None:
                    timeline.log(self._path, self._place, rr.Clear(recursive=False))
                elif (encoded := _as_it_is(data)) is not None:
                    timeline.log(self._path, self._place, encoded)
                else:
                    from ...media.images.decoding import decode_image  # which takes seconds, as it imports torch

                    self._send_picture(decode_image(data, ImageOptions()), timeline)
                self._place += 1

    def _send_pictures(self, pictures: Iterable[np.ndarray], timeline: EpisodeTimeline) -> None:
        for picture in pictures:
            self._send_picture(picture, timeline)
            self._place += 1

    def _send_picture(self, picture: np.ndarray, timeline: EpisodeTimeline) -> None:
        shown: Any
        if picture.dtype == np.uint8 and picture.shape[2] in (1, 3):
            shown = rr.EncodedImage(contents=pixels.to_jpeg(picture, _JPEG_QUALITY), media_type="image/jpeg")
        elif picture.shape[2] != 1:
            shown = rr.Image(picture)
        elif self.is_depth and self._videos is not None:
            shown = self._in_millimetres(picture)
        else:
            shown = rr.DepthImage(picture[..., 0])
        timeline.log(self._path, self._place, shown)

    def _in_millimetres(self, codes: np.ndarray) -> Any:
        import imagecodecs

        if not has_known_scale(self._feature):
            return rr.DepthImage(codes[..., 0])
        self._depth = self._depth or DepthScale.of(self.column, self._feature, "mm")
        png = imagecodecs.png_encode(self._depth(codes)[..., 0].astype(np.uint16), level=1)
        return rr.EncodedDepthImage(bytes(png), media_type="image/png", meter=1000)


def _as_it_is(data: bytes) -> Any:
    """For a JPEG or PNG that needs no turning, which the viewer decodes. Otherwise None."""
    if data.startswith(b"\xff\xd8") and jpeg_header(data).orientation == 1:
        return rr.EncodedImage(contents=data, media_type="image/jpeg")
    if data.startswith(b"\x89PNG") and (header := png_header(data)).orientation == 1:
        if (header.channels, header.bits) == (1, 16):
            return rr.EncodedDepthImage(data, media_type="image/png")
        return rr.EncodedImage(contents=data, media_type="image/png")
    return None
