"""The table of a topic beside the frames. It needs none of the libraries that read bags."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa

from ...table.key_columns import BAG, EPISODE, FRAME
from ...writing.appends.staging import Before, Stager
from ...writing.commits import companions
from ...writing.commits.commit import Commit
from ...writing.commits.committing import commit
from ...writing.commits.destination import Destination
from ...writing.commits.fields import field_of
from ...writing.recording import Findings, Recording
from ..result import TIME

TOPIC_KEYS = [field_of(name, "int64") for name in (BAG, TIME, EPISODE, FRAME)]


class TopicTable:
    """That of one topic that is not the clock, and the rows that are staged for it."""

    def __init__(
        self, name: str, fields: Sequence[pa.Field], videos: tuple[str, ...], frames: Destination, is_copy: bool = False
    ):
        recording = Recording(
            name=f"The topic {name!r}",
            schema=pa.schema([*fields, *TOPIC_KEYS]),
            videos=videos,
            has_info=False,
            first_episode=1 << 40,  # so that a join by episode_index finds nothing, and never another bag's rows
            is_copy=is_copy,
        )
        self._destination = companions.stream_place(frames, name)
        self._sender = Commit(self._destination)
        self.stager = Stager(recording, Before.at(self._destination))

    def commit(self) -> None:
        commit(self._destination, [self.stager.finish(Findings())], sender=self._sender)

    def discard(self) -> None:
        if not self._sender.may_have_landed:
            self.stager.abort()
