"""What the importer needs of any kind of input."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa

from ..writing.open_table import OpenTable
from ..writing.staging import Clip

EPISODE, FRAME = "episode_index", "frame_index"
ACTIONS = ("action", "actions")  # as LeRobot and ALOHA, and as robomimic name them
BOOKKEEPING = ("index", "timestamp", "task_index", "subtask_index", "source_file", "source_group")  # not to learn from
CHUNK_BYTES = 16 << 20  # about the most of an episode that is read at once


class Chunk(NamedTuple):
    """Some frames of one episode, in order, without the columns that the importer numbers itself."""

    values: dict[str, pa.Array]
    clips: dict[str, Clip]


Episodes = Generator[Iterator[Chunk], None, None]


@dataclass(frozen=True)
class Before:
    """What the table holds before the import. The new episodes and frames are numbered from these counts."""

    episodes: int = 0
    frames: int = 0
    info: Mapping[str, Any] = field(default_factory=dict)
    companions: Mapping[str, OpenTable] = field(default_factory=dict)


class Recording(ABC):
    """The episodes of some files. Whatever can be checked without reading frames is checked at construction."""

    name: str  # for messages
    schema: pa.Schema
    episode_count: int
    fps: float | None = None  # it may be known only once all episodes were read
    videos: tuple[str, ...] = ()  # the columns that hold frames of videos
    counter: str | None = None  # a column that numbers the frames through the whole table

    @abstractmethod
    def episodes(self, before: Before) -> Episodes:
        """Each episode has at least one frame, and is read to its end before the next."""

    def companion_schemas(self) -> dict[str, pa.Schema]:
        """The companion tables other than `info`, by kind."""
        return {}

    def companion_rows(self, kind: str, before: Before) -> Iterable[pa.Table]:
        """All that one of those is to hold, old rows included. It is asked after the episodes were read."""
        return ()

    def info(self, before: Before) -> dict[str, Any]:
        """The entries of the `info` table that change, apart from fps and the totals. It is asked last, too."""
        return {}
