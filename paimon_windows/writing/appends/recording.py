"""What an append needs of any kind of input."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import pyarrow as pa

from .staging import Clip
from .statistics import Statistics

ACTIONS = ("action", "actions")  # as LeRobot and ALOHA, and as robomimic name them
# Not to learn from.
BOOKKEEPING = ("index", "timestamp", "task_index", "subtask_index", "source_file", "source_group", "bag_id", "time_ns")
CHUNK_BYTES = 16 << 20  # about the most of an episode that is read at once


class Chunk(NamedTuple):
    """Some frames of one episode, in order, without the two keys and `index`."""

    values: dict[str, pa.Array]
    clips: dict[str, Clip]


Episodes = Generator[Iterator[Chunk], None, None]


class Before(NamedTuple):
    """The table as the append finds it. Other writers may yet come between."""

    info: Mapping[str, Any]
    schema: pa.Schema | None = None  # None if there is no table yet


class Recording(ABC):
    """The episodes of some files. Whatever can be checked without reading frames is checked at construction."""

    name: str  # for messages
    schema: pa.Schema
    fps: float | None = None  # it may be known only once all episodes were read
    videos: tuple[str, ...] = ()  # the columns that hold frames of videos
    has_info = True  # whether it has the companion of that name
    first_episode = 0  # the least number that an episode may get
    may_differ = False  # whether it may add any columns to a table, and lack any
    # For "tasks" and "subtasks": the text of each number that its rows have. With tasks, it has LeRobot's layout.
    texts: Mapping[str, Mapping[int, str]] = MappingProxyType({})
    task_columns: tuple[str, ...] = ()  # those beside `task_index` whose numbers stand for tasks
    statistics: Statistics = MappingProxyType({})  # a feature with an empty entry is measured in the table
    detail_schema = pa.schema([])  # further columns for the companion that lists the episodes
    is_renumbered = False  # whether its statistics and details count the episodes otherwise than from 0
    is_all_training = True  # by LeRobot's `splits`

    def adapt(self, before: Before) -> None:
        """The last chance to change the optional columns, before they are compared with the table's."""
        return

    @abstractmethod
    def episodes(self, before: Before) -> Episodes:
        """Each episode has at least one frame, and is read to its end before the next."""

    def details(self) -> Iterable[pa.Table]:
        """The columns of `detail_schema`, with each episode's place in the recording as its `episode_index`."""
        return ()

    def info(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        """The entries to set in a table's `stored` info, apart from fps and the totals. It is asked last."""
        return {}
