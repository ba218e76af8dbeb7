"""The rows that one topic's table has of each bag."""

from __future__ import annotations

from contextlib import closing
from functools import cached_property

from ...table.key_columns import BAG, EPISODE, FRAME
from ...table.scan.episodes import Episode, Rows, Selection, values_of
from ...table.source import Source
from ..commits import companions
from ..commits.destination import Destination
from .frames import EpisodeReader, first_frame_of, recording_of


class StoredTopic:
    """In the version that those frames need. A `TableError` if its table is missing. Close it."""

    def __init__(self, frames: Source, name: str):
        own_place = Destination.of(frames.beside(frames.location.name), None, None)
        latest = frames.beside(companions.stream_place(own_place, name).location.name)
        self._selection = Selection(frames.companion_of_its_time(latest))
        self.recording = recording_of(self._selection)
        columns = [name for name in self.recording.schema.names if name not in (EPISODE, FRAME)]
        self.reader = EpisodeReader(self._selection, columns)

    @cached_property
    def _bags(self) -> dict[int, Episode]:
        """By its id, the episode that each bag is in this table."""
        if not self._selection.frame_counts():
            return {}
        bags = {}
        with closing(EpisodeReader(self._selection, [BAG])) as reader:
            for episode in self._selection.episodes():
                (bag,) = values_of(reader.rows(first_frame_of(episode)), BAG)
                bags[bag.as_py()] = episode
        return bags

    def rows_of(self, bag: int) -> Rows | None:
        """None if the bag has no message of this topic."""
        if bag not in self._bags:
            return None
        return self.reader.rows(self._bags[bag])

    def close(self) -> None:
        self.reader.close()
