"""What a format hands to the reshaping step: episodes whose frames may have times, and streams beside the frames.

Columns have the names that they would get in a table. Times are int64 nanoseconds, in order, on one clock.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ...writing.recording import Chunk, Findings


class InputStream(NamedTuple):
    """Columns whose values come at times of their own, as those of a bag's topic do."""

    fields: Sequence[pa.Field]
    is_camera: bool = False  # whether they are pictures
    is_video: bool = False  # whether those come as a chunk's clips, and not as its values


class Readings(NamedTuple):
    """A stream in one episode."""

    times: np.ndarray
    chunks: Callable[[], Iterable[Chunk]]  # with a row for each of the times
    # By column, the names of the items in its innermost lists, such as joints. Another length is then a fault.
    names: Mapping[str, Sequence[str]] = {}
    # If a row keeps some items from earlier ones: by a name such as "the joint 'grip'", when each was new.
    parts: Mapping[str, np.ndarray] = {}
    flaw: str = ""  # why no feature can be made of it in this episode, as the end of a sentence
    column_flaws: Mapping[str, str] = {}  # the same, for single columns


@dataclass(frozen=True)
class InputTiming:
    """What a `Recording` does not say of its frames' times."""

    streams: Mapping[str, InputStream] = field(default_factory=dict)
    clock: str | None = None  # the one of those whose readings are the frames. Its values are taken from the frames
    # Columns of the frames that are made anew where those move: the seconds since the first, and the times themselves.
    seconds_column: str | None = None
    nanoseconds_column: str | None = None


class InputEpisode(NamedTuple):
    number: int  # as `episodes=` would give it
    name: str  # for messages, at the start of a sentence
    chunks: Iterable[Chunk]
    times: np.ndarray | None = None  # of the frames. Without any, they count as being at whatever rate is asked for
    streams: Mapping[str, Readings] = {}  # those that it has. They come only with `times`
    exported_take: str = ""  # which take it is, if one of our exports says so


# Each is read before the next is asked for, and `Intake.skipped` then says whether it was left out.
InputEpisodes = Generator[InputEpisode, None, Findings]
