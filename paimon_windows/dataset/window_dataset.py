"""`WindowDataset`: which windows, as which tensors."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .. import arguments
from ..cache.settings import Cache
from ..errors import ArgumentError, PaimonWindowsWarning
from ..table.source import Source
from ..transforms.stages import Transform, parse_stages
from .arguments import DatasetArguments, Holdout
from .base import BaseDataset
from .columns.decoders import Decode
from .opening_warnings import opening_warnings
from .reader.member import Data, Member
from .reader.memory_data import as_columns
from .reader.opening import build_member, open_table_member, tasks_of
from .reader.reader import Reader


@dataclass(frozen=True)
class _InMemory:
    data: Data


class WindowDataset(BaseDataset):
    """Windows of consecutive frames, numbered by episode and then by frame.

    A sample is a dict: the anchor's group and order values, and for each column a tensor `(F, ...)` or a list, with
    a boolean `<column>_is_pad` of shape `(F,)`.

    Args:
        source: A `Source`, or anything that `Source` takes as a table.
        columns: The columns to read. By default, all but the two keys.
        frame_offsets: For each column, the frames to take, counted from the anchor. By default `[0]`. `"first"` and
            `"last"` are the ends of the anchor's sequence. A single offset gives the column no frame axis.
        delta_timestamps: The same in seconds: together with `fps`, or for the columns of a stream.
        fps: The frame rate of the data. An imported table knows its own.
        group_key: The column that names the episode. None makes each row a sample.
        order_key: The integer column that counts an episode's frames. None numbers them by `time_key`.
        stride: The distance between anchors, counted from an episode's first frame.
        boundary: For a window that reaches past its episode: `"drop"`, `"pad"` or `"error"`.
        pad_values: For each column, what to pad with. By default, the nearest frame.
        gaps: For missing frames: `"error"`, or `"split"` to treat each unbroken stretch as its own sequence.
        decode: For each binary column, `EncodedImage(...)` (the default), `RawArray(...)` or `bytes`. For a column
            of any type, `Ragged(...)`, or a function from one stored value to an array.
        transform: Runs on whole batches, on the device: `{column: callable}`, a callable from a batch to a batch,
            or a list of those, which run in order.
        cache: Settings of the local cache.
        aliases: `{new name: column}`. Each is read as a column of its own.
        time_key: The column with each frame's time, for streams and for `order_key=None`.
        time_unit: For integer times: `"s"`, `"ms"`, `"us"` or `"ns"`.
        anchors: A filter like `where`, for the frames that may anchor a window. Windows still read all frames.
        drop_n_first_frames: So many frames at the start of each sequence anchor no window.
        drop_n_last_frames: The same at its end.
        weights: How often a loader gives each window: `{episode: weight}`, with 1 for the others, or a column.
        windows_per_episode: Makes a loader's epoch so many windows of each episode.
        allow_empty: Whether to accept arguments that leave no window, for a mixture's table that is still growing.
    """

    def __init__(
        self,
        source: Any,
        *,
        columns: str | Iterable[str] | None = None,
        frame_offsets: Mapping[str, Iterable[int | str] | int | str] | None = None,
        delta_timestamps: Mapping[str, Iterable[float | str] | float | str] | None = None,
        fps: float | None = None,
        group_key: str | None = "episode_index",
        order_key: str | None = "frame_index",
        stride: int = 1,
        boundary: str = "drop",
        pad_values: Mapping[str, Any] | None = None,
        gaps: str = "error",
        decode: Mapping[str, Decode] | None = None,
        transform: Transform = None,
        cache: Cache | None = None,
        aliases: Mapping[str, str] | None = None,
        time_key: str | None = None,
        time_unit: str | None = None,
        anchors: str | None = None,
        drop_n_first_frames: int = 0,
        drop_n_last_frames: int = 0,
        weights: Mapping[Any, float] | str | None = None,
        windows_per_episode: int | None = None,
        allow_empty: bool = False,
    ):
        given = DatasetArguments.of(locals())
        stacklevel = 2  # of the user's call
        if isinstance(source, _InMemory):
            member = build_member(source.data, given, given.allow_empty)
            stacklevel += 1  # for `from_tensors`
        elif isinstance(source, Source):
            member = open_table_member(source, given)
        else:
            member = open_table_member(Source(source), given)
        self._start(Reader([member], [parse_stages(transform, member.spec.columns)]))
        for text in opening_warnings(member):
            warnings.warn(text, PaimonWindowsWarning, stacklevel=stacklevel)

    @property
    def _member(self) -> Member:
        return self._reader.given[0]

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Any], **same_arguments: Any) -> WindowDataset:
        """Windows over data in memory, which is not copied: tensors, arrays, or lists of strings or bytes.

        The first dimension of each is the rows. The keys are columns like the others, as in a table.
        """
        return cls(_InMemory(as_columns(tensors)), **same_arguments)

    @property
    def columns(self) -> list[str]:
        return self._member.spec.columns

    @property
    def episodes(self) -> Sequence[int | str]:
        """The group keys, ascending. Episodes that are too short for a window are among them."""
        if not self._has_episodes:
            return []
        return list(self._member.filled().frames.episodes.tolist())

    @property
    def episode_lengths(self) -> Sequence[int]:
        """The frames of each of `episodes`."""
        if not self._has_episodes:
            return []
        return list(self._member.filled().frames.episode_lengths().tolist())

    @property
    def _has_episodes(self) -> bool:
        return len(self._member) > 0 and bool(self._member.spec.keys)

    @property
    def snapshot_id(self) -> int | None:
        """The snapshot that is read. It is None for data in memory, and for a table without any."""
        version = self._member.versions[0]
        if version is None or version.snapshot_id == 0:
            return None
        return version.snapshot_id

    @property
    def fps(self) -> float | None:
        """The frame rate that the table was recorded or imported with."""
        if self._member.tables is None:
            return None
        return self._member.tables.metadata.fps

    @property
    def tasks(self) -> list[str]:
        """The instructions of its frames, each once, in the order in which they first come."""
        return tasks_of(self._member)

    @property
    def names(self) -> dict[str, list[str]]:
        """For each column that has them, the names of its components, such as an arm's joints."""
        tables = self._member.tables
        if tables is None:
            return {}
        spec = self._member.spec
        names = {name: tables.component_names(spec.original(name)) for name in spec.columns}
        return {column: each for column, each in names.items() if each}

    def with_transform(self, transform: Transform) -> WindowDataset:
        """The same windows with another transform, such as one made from `stats`."""
        return self._with_reader(Reader([self._member], [parse_stages(transform, self.columns)]))

    def split_episodes(self, fraction: float, seed: int = 0) -> tuple[WindowDataset, WindowDataset]:
        """`(train, validation)`, with about `fraction` of the episodes in validation.

        An episode's side depends only on its key and the seed, so appends never move one.
        """
        if not 0 < arguments.finite("fraction", fraction) < 1:
            raise ArgumentError(
                f"fraction must lie between 0 and 1, or one side is empty, and it is {fraction!r}.",
                remedy="Give the share of the episodes that is for validation, such as 0.1.",
            )
        member = self._member

        def side(is_validation: bool) -> WindowDataset:
            holdout = Holdout(float(fraction), arguments.integer("seed", seed), is_validation)
            given = replace(member.arguments, holdouts=(*member.arguments.holdouts, holdout))
            selected = build_member(member.origin, given, given.allow_empty)
            return self._with_reader(Reader([selected], self._reader.stages))

        return side(is_validation=False), side(is_validation=True)

    def __repr__(self) -> str:
        size = f"{len(self):,} windows"
        if self._member.spec.keys:
            size += f" in {len(self.episodes):,} episodes"
        origin = "memory"
        if self._member.tables is not None:
            origin = f"{self._member.tables.own.location} at snapshot {self.snapshot_id}"
        return f"<WindowDataset of {size}, columns {self.columns}, from {origin}>"
