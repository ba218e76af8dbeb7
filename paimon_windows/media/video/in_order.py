"""Decodes a video that has no index, from its start. For one pass, that costs less than to index it by checksums."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ... import runtime
from ..options import Corrupt
from .checksums import damaged_frame
from .containers import Container
from .encoded import EncodedVideo
from .frames import Converter, DecodedFrame
from .index import no_such_frame
from .indexing import index_by_checksums
from .playback import Losses, Playback

if TYPE_CHECKING:
    import av


class InOrderDecoder:
    """Goes on from where it is, and starts again for a frame that it has passed."""

    def __init__(self, video: EncodedVideo):
        self._video = video
        self._converter = Converter()
        # Without checksums, how losses count is found out only once one is met, as that decodes the whole video.
        self._losses = None if video.crcs is None else Losses.DAMAGED
        self._start()

    def _start(self) -> None:
        self._playback = Playback(Container(self._video.file), self._losses or Losses.DROPPED)
        self._outputs = iter(self._playback)
        self._latest_number = -1
        self._latest: av.VideoFrame | None = None

    def frames(self, wanted: list[int]) -> Iterator[tuple[int, DecodedFrame | Corrupt]]:
        for number in wanted:
            self._move_to(number)
            if self._latest is None:
                yield number, damaged_frame(number)
            else:
                yield number, DecodedFrame(self._latest, self._video.orientation, self._converter)

    def _move_to(self, number: int) -> None:
        if number < self._latest_number:
            self._start()
        while self._latest_number < number:
            output = next(self._outputs, None)
            if self._losses is None and self._playback.has_losses:
                self._losses = index_by_checksums(self._video).losses
                self._start()
                continue
            if output is None:
                raise no_such_frame(number, self._latest_number + 1)
            self._latest_number += 1
            self._latest = output.frame
            runtime.count("frames_decoded")
