"""What staging needs of any kind of input: a description, the episodes, and what reading those has shown."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..media.video.files import VideoSource
from ..table.info import Info
from ..table.statistics.entries import Entries
from .identity.episode_digest import EpisodeDigest

ACTIONS = ("action", "actions")  # as LeRobot and ALOHA, and as robomimic name them
# The columns that a policy does not learn from.
BOOKKEEPING = ("index", "timestamp", "task_index", "subtask_index", "source_file", "source_group", "bag_id", "time_ns")
CHUNK_BYTES = 16 << 20  # about the most of an episode that is read at once


class Clip(NamedTuple):
    """The values of a video column in some rows: a video, and the number of each row's frame in it."""

    video: VideoSource
    frames: np.ndarray


class Chunk(NamedTuple):
    """Some frames of one episode, in order, without the two keys and `index`.

    A camera that is null in them has no clip. A vector is null in all of them, or in none.
    """

    values: dict[str, pa.Array]
    clips: dict[str, Clip]


@dataclass(frozen=True)
class Recording:
    """All that is known of some episodes before their frames are read."""

    name: str  # for messages
    schema: pa.Schema
    videos: tuple[str, ...] = ()  # the columns that hold frames of videos
    fps: float | None = None  # if it is known by then
    # For "tasks" and "subtasks": the text of each number that its rows have. With tasks, it has LeRobot's layout.
    texts: Mapping[str, Mapping[int, str]] = field(default_factory=dict)
    task_columns: tuple[str, ...] = ()  # those beside `task_index` whose numbers stand for tasks
    has_info: bool = True  # whether a table that is made for it keeps an info
    has_statistics: bool = False  # and whether it keeps LeRobot's statistics
    first_episode: int = 0  # the least number that an episode may get
    may_differ: bool = False  # whether it may add any columns to a table, and lack any
    is_import: bool = True  # whether its commit also reads and writes the companion `info`
    is_copy: bool = False  # whether it is another table's. Its columns may then be derived, or null where they say so
    stored_cameras: Mapping[str, str] = field(default_factory=dict)  # the camera of each column of stored frames
    refitted: tuple[str, ...] = ()  # the columns of an export that have got back their former types and nulls

    def can_make_room_in(self, column: str) -> bool:
        """Whether a table's column of that name may get nulls for it, or go from integers to floats."""
        return self.is_copy or column in self.refitted


# From a table's info, the entries to set in it. It may raise if the episodes do not suit that table. It is asked at the
# commit, perhaps in another process and more than once, so it is a `partial` of a module's function and plain values.
InfoUpdate = Callable[[Info], Mapping[str, Any]]


def _nothing_new(stored: Info) -> Mapping[str, Any]:
    return {}


@dataclass(frozen=True)
class Findings:
    """What is known only once all episodes were read."""

    fps: float | None = None
    info_update: InfoUpdate = _nothing_new
    statistics: Entries = field(default_factory=dict)  # a feature with an empty entry is measured in the table
    is_renumbered: bool = False  # whether its statistics and details count the episodes otherwise than from 0
    is_all_training: bool = True  # by LeRobot's `splits`
    # Beyond the recording's `texts`, under numbers that no table has. The commit gives them the table's.
    more_tasks: Mapping[int, str] = field(default_factory=dict)
    drops_unused_texts: bool = False  # whether the table gets only the tasks and subtasks that some row has
    digests: Sequence[EpisodeDigest] = ()  # of the episodes, in order. Staging makes those of a recorder's takes
    must_be_new: bool = False  # whether the commit is refused if another writer has added one of them meanwhile


# Each episode has at least one frame, and is read to its end before the next.
Episodes = Generator[Iterator[Chunk], None, None]
# The same, which returns its findings at the end.
EpisodesAndFindings = Generator[Iterator[Chunk], None, Findings]
