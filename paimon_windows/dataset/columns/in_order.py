"""Reads of a column that follow each other and run side by side, and still decode no frame twice.

    keyframes   |       |       |       |       |
    reads       [---- 0 ----][---- 1 ----][---- 2 ----]

Read 1 starts within a group of pictures. It leaves that group for last, and then goes on with the decoder of read 0.
"""

from __future__ import annotations

import threading
from dataclasses import dataclass, field

from ... import runtime
from ...cache.store.hints import ReadHints
from ...media.video.reader import VideoDecoder
from ...runtime.jobs import POLL_SECONDS
from ...table.blobs.descriptors import Video


class Handover:
    """What one read leaves to the next. Whoever has started the read closes it, however the read ends."""

    def __init__(self) -> None:
        self._is_indexed = threading.Event()
        self._is_closed = threading.Event()
        self._decoders: dict[Video, VideoDecoder] = {}

    @classmethod
    def of_nothing(cls) -> Handover:
        handover = cls()
        handover.close()
        return handover

    def note_indexed(self) -> None:
        """The read has the indexes of its videos, which the next one so finds in memory."""
        self._is_indexed.set()

    def wait_until_indexed(self) -> None:
        _wait_for(self._is_indexed)

    def give(self, video: Video, decoder: VideoDecoder) -> None:
        self._decoders[video] = decoder
        self.close()

    def take(self, video: Video) -> VideoDecoder | None:
        """The decoder that has stopped within a group of that video, if any has."""
        _wait_for(self._is_closed)
        return self._decoders.pop(video, None)

    def close(self) -> None:
        self._is_indexed.set()
        self._is_closed.set()


def _wait_for(event: threading.Event) -> None:
    while not event.wait(POLL_SECONDS):
        runtime.check()


@dataclass(frozen=True, kw_only=True)
class InOrder(ReadHints):
    """For a column without a cache. The read that `before` is from has been started already."""

    before: Handover
    after: Handover = field(default_factory=Handover)
    starts_episode: bool  # and so is likely to need other videos than the read before
