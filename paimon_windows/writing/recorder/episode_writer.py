"""`EpisodeWriter`: records episodes into a table, a frame at a time."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import takewhile
from types import TracebackType
from typing import Any

import numpy as np
import pyarrow as pa

from ... import arguments, runtime
from ...errors import (
    ArgumentError,
    MissingFileError,
    PaimonWindowsError,
    PaimonWindowsWarning,
    StorageError,
    TableError,
)
from ...table.lerobot import TASK
from ...table.notes import spelled
from ...table.scan.contents import EPISODE, FRAME
from ..appends import companions, fields
from ..appends.append import Append, is_same_fps
from ..commits.destination import Destination
from ..commits.open_table import OpenTable
from ..commits.outcome import UnknownOutcome
from ..commits.totals import COUNTER
from ..edits import label_rows
from .frame_values import ColumnKind
from .takes import Take, Takes
from .tracks import encoder_settings

_TIME, _TASK_INDEX = "timestamp", "task_index"
_TEXT = ColumnKind(pa.field(TASK, pa.string()), "string", (1,))


class EpisodeWriter:
    """Makes a table from its first frame, or extends one. Any number of writers may share a table.

    ```python
    with EpisodeWriter("warehouse/robots.db/arm", fps=30, videos=["top"]) as writer:
        for observation, action in robot:
            writer.add_frame({"top": observation.image, "action": action, "task": "pick the cube"})
        writer.end_episode()
    ```

    Args:
        table: A directory or URI, or `"db.table"` together with `catalog`.
        fps: The frames a second, from which `timestamp` is made. By default the table's.
        videos: The columns whose pictures become video. Other pictures are stored without loss.
        names: For a new column of numbers, the names of its components, such as an arm's joints.
        video_options: The encoder's, with `vcodec` and `pix_fmt`, over LeRobot's defaults.
        commit_every: The number of ended episodes that make a commit.
        catalog: pypaimon catalog options, as for `Source`.
        storage_options: pypaimon storage options, as for `Source`.

    Attributes:
        episodes: The numbers of the episodes that it has committed.
    """

    def __init__(
        self,
        table: Any,
        *,
        fps: float | None = None,
        videos: Iterable[str] = (),
        names: Mapping[str, Sequence[str]] | None = None,
        video_options: Mapping[str, Any] | None = None,
        commit_every: int = 1,
        catalog: Mapping[str, Any] | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ):
        self._destination = Destination.of(table, catalog, storage_options)
        self._commit_every = arguments.integer("commit_every", commit_every, 1)
        self._videos = set(arguments.names("videos", videos))
        if not isinstance(names, Mapping | None):
            raise ArgumentError(f'names must be a dict such as {{"action": ["pan", "lift"]}}, not {names!r}.')
        self._names = {name: arguments.names(f'names["{name}"]', each) for name, each in (names or {}).items()}
        encoder_settings(video_options)
        self._video_options, self._fps = dict(video_options or {}), arguments.rate("fps", fps)

        self._fields: dict[str, pa.Field] = {}  # the table's, and those of the ended episodes
        self._texts: dict[str, int] | None = {}  # of the tasks, if the table keeps them in a companion
        self._is_new = (found := OpenTable.find(self._destination)) is None
        if found is None:
            self._destination.require_exclusive()
        else:
            self._adopt(found)
        self._open: Take | None = None
        self._ended: list[Take] = []
        self._under_way: tuple[Append, int] | None = None  # an append of so many of those, which may have landed
        self._tried_videos: set[Any] = set()
        self._has_warned = self._is_closed = False
        self.episodes: list[int] = []

    def _adopt(self, table: OpenTable) -> None:
        if not table.is_plain or not {EPISODE, FRAME} <= set(table.schema.names):
            raise TableError(
                f"{table} has primary keys, partitions or buckets, or lacks {EPISODE} or {FRAME}.",
                remedy="Record into a table of its own, and read both with a Mixture.",
            )
        self._fields = {field.name: field for field in table.schema}
        self._texts = {} if "tasks" in companions.named_by(table) else None
        stored = companions.read_info(table).get("fps")
        if not is_same_fps(stored, self._fps):
            raise ArgumentError(f"fps={self._fps:g}, but {table} was recorded at {stored:g}.", remedy="Leave fps out.")
        self._fps = stored or self._fps
        for name in self._videos.intersection(self._fields) - table.videos:
            raise ArgumentError(
                f"{name!r} is in videos=, but is no video in {table}.", remedy="Leave it out, or use another name."
            )
        self._videos |= table.videos
        for name in self._names.keys() & self._fields.keys():
            if (theirs := fields.component_names(self._fields[name])) not in (None, self._names[name]):
                raise ArgumentError(
                    f'names["{name}"] is {self._names[name]}, but {table} has {theirs}.', remedy="Keep its order."
                )
        table.require_exclusive()

    def _kind(self, name: str, value: Any) -> ColumnKind:
        if name in self._fields:
            return ColumnKind.of(self._fields[name], value, name in self._videos)
        label_rows.require_name(name)
        if name in self._videos and "," in name:
            raise ArgumentError(f"The name of a video cannot have a comma, as {name!r} does.")
        return ColumnKind.new(name, value, name in self._videos, self._names.get(name))

    def _completed(self, frame: Any) -> dict[str, Any]:
        """The frame with the columns that the writer adds to it."""
        if not isinstance(frame, Mapping) or not (values := {k: v for k, v in frame.items() if v is not None}):
            raise ArgumentError(f"A frame must be a dict with a value for each column, not {str(frame)[:60]}.")
        has_time = self._fps and (self._is_new or _TIME in self._fields)
        own = (EPISODE, FRAME, *([_TIME] if has_time else ()), *(() if self._texts is None else (COUNTER, _TASK_INDEX)))
        for name in (name for name in own if name in values):
            raise ArgumentError(
                f"The writer fills in {name!r} itself.", remedy="Leave it out, or give it another name."
            )
        if self._fps and has_time:
            values[_TIME] = (self._open.frames if self._open else 0) / self._fps
        if self._texts is not None:
            values[_TASK_INDEX] = self._texts.setdefault(_TEXT.checked(values.pop(TASK, "")), len(self._texts))
            if self._open and self._open.has_tasks != (frame.get(TASK) is not None):
                raise ArgumentError(
                    f"Only some frames of this episode have {TASK!r}.", remedy="Give it with every frame."
                )
        return values

    def _begin(self, values: dict[str, Any], has_tasks: bool) -> Take:
        for argument, names in (("videos", self._videos), ("names", self._names)):
            for name in names:
                arguments.require_column(argument, name, [*values, *self._fields])
        samples = values | ({_TIME: np.float32(0)} if self._fps and _TIME in values else {})
        kinds = {name: self._kind(name, value) for name, value in samples.items()}
        first = {name: kind.checked(values[name]) for name, kind in kinds.items()}
        take = Take(kinds, first, self._fps, self._video_options)
        take.has_tasks = has_tasks
        # An encoder takes long to open, so the loop waits only for the first of each kind.
        if not self._tried_videos >= (
            videos := {(n, kind.shape) for n, kind in kinds.items() if kind.dtype == "video"}
        ):
            try:
                take.wait_for_encoders()
            except BaseException:
                take.remove()
                raise
            self._tried_videos |= videos
        return take

    def add_frame(self, frame: Mapping[str, Any]) -> None:
        """Adds a frame to the open episode, or opens one. Its arrays are copied, and may be used again at once.

        A wrong frame is an `ArgumentError`, and the episode goes on without it.
        """
        self._require_open()
        self._complete_an_interrupted_end()
        values = self._completed(frame)
        take = self._open = self._open or self._begin(values, frame.get(TASK) is not None)
        if odd := values.keys() ^ take.kinds.keys():
            raise ArgumentError(
                f"Only one of this frame and the episode's first has {arguments.listing(sorted(map(str, odd)))}. All "
                "frames of an episode need the same columns."
            )
        has_waited = take.add({name: kind.checked(values[name]) for name, kind in take.kinds.items()})
        take.tasks.update([values[_TASK_INDEX]] if self._texts is not None else ())
        if has_waited and not self._has_warned and any(kind.dtype in fields.CAMERAS for kind in take.kinds.values()):
            self._has_warned = True
            warnings.warn(
                "add_frame had to wait, as frames come faster than they are encoded. None is dropped, but a control "
                'loop runs late. Use smaller pictures, or video_options={"vcodec": "libx264", "preset": "ultrafast"}.',
                PaimonWindowsWarning,
                stacklevel=2,
            )

    def discard_episode(self) -> None:
        """Drops the open episode, if there is one. Nothing of it has reached the table's storage."""
        take, self._open = self._open, None
        if take is not None:
            take.remove()

    def end_episode(self) -> None:
        """Ends the open episode, and commits if `commit_every` have ended.

        If the commit fails, they are kept. The next `end_episode` or `close` commits them, each exactly once.
        """
        if (take := self._open) is None:  # one that `close` has left can still be ended
            self._require_open()
        if take is None and not self._ended:
            raise ArgumentError("There is no episode to end.", remedy="Call add_frame first.")
        self._end_open()
        if take is None or self._is_closed or len(self._ended) >= self._commit_every:
            self._commit()

    def _end_open(self) -> None:
        if (take := self._open) is not None:
            self._finish_files(take)
            self._open, self._ended = None, [*self._ended, take]
            self._fields = {name: kind.field for name, kind in take.kinds.items()} | self._fields

    def _finish_files(self, take: Take) -> None:
        try:
            take.end()
        except PaimonWindowsError:
            self.discard_episode()
            raise

    def _complete_an_interrupted_end(self) -> None:
        if self._open is not None and self._open.is_ending:
            self._end_open()

    def _commit(self) -> None:
        try:
            while self._ended:
                try:
                    self._commit_first()
                except UnknownOutcome:
                    self._give_up_asking()
                except MissingFileError:  # what an earlier call has staged is gone, but the takes are still here
                    if self._under_way is not None or not self._ended:
                        raise
                    self._commit_first()
        except (StorageError, TableError) as error:
            raise type(error)(
                f"{error} The {len(self._ended):,} ended episodes are kept, and the next end_episode() or close() "
                f"commits them. Until then their files are in {self._folders()}."
            ) from error.__cause__

    def _give_up_asking(self) -> None:
        """An episode that is there twice can be deleted, and one that is lost cannot be brought back."""
        if self._under_way is None:  # it was a companion's commit, which does no harm twice
            return
        append, _ = self._under_way
        self._under_way = None
        warnings.warn(
            f"The answer to a commit to {self._destination} was lost, and another program has expired all that could "
            f"tell whether it landed. It is made again. If episode {spelled(append.episodes)} has the same frames as "
            "a new one, delete it.",
            PaimonWindowsWarning,
            stacklevel=4,
        )

    def _commit_first(self) -> None:
        """Commits as many of the ended episodes as have the columns of the first."""
        if self._under_way is None:
            takes = list(takewhile(lambda take: take.kinds == self._ended[0].kinds, self._ended))
            keys = [self._kind(name, 0) for name in (FRAME, EPISODE, *(() if self._texts is None else [COUNTER]))]
            recording = Takes(takes, keys, self._fps, None if self._texts is None else list(self._texts))
            self._under_way = Append(recording, self._destination), len(takes)
        append, count = self._under_way
        try:
            if not append.may_have_landed:
                append.stage()
            append.commit()
        except BaseException:
            if not append.may_have_landed:
                self._under_way = None
                append.discard()
            raise
        done, self._ended, self._under_way = self._ended[:count], self._ended[count:], None
        self.episodes += append.episodes
        for take in done:
            take.remove()
        append.finish()

    def close(self) -> None:
        """Commits the ended episodes. If it fails, it can be called again.

        An open episode may be whole or not, so that is an `ArgumentError`. It can then still be ended or discarded.
        """
        self._is_closed = True
        try:
            self._set_aside_open()
        finally:
            self._commit()
        if self._open is not None:
            raise ArgumentError(self._still_open(self._open))

    def _still_open(self, take: Take) -> str:
        return (
            f"An episode of {take.frames:,} frames is still open, and was not committed to {self._destination}. "
            f"Call end_episode() to keep it, or discard_episode(). Until then its files are in {take.folder}."
        )

    def _set_aside_open(self) -> None:
        """Completes the open episode's files, so that they can be read if the program ends here."""
        self._complete_an_interrupted_end()
        if (take := self._open) is not None and take.frames:
            self._finish_files(take)
            take.is_ending = False
        else:
            self.discard_episode()

    def _require_open(self) -> None:
        if self._is_closed:
            raise ArgumentError("This EpisodeWriter is closed.", remedy="Make a new one.")

    def __enter__(self) -> EpisodeWriter:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if error is None:
            self.close()
            return
        self._is_closed = True
        with suppress(PaimonWindowsError):  # that error has broken the episode, or came from it
            self._set_aside_open()
        if self._open is not None:
            error.add_note(self._still_open(self._open))
        is_storage_silent = isinstance(error, KeyboardInterrupt) and runtime.is_any_stuck()
        if not is_storage_silent:
            self._commit()

    def __del__(self) -> None:
        if getattr(self, "_ended", None):
            warnings.warn(
                f"{len(self._ended):,} ended episodes were not committed to {self._destination}, as close() failed or "
                f"was never called. Their files are in {self._folders()}.",
                PaimonWindowsWarning,
                stacklevel=1,
            )

    def _folders(self) -> str:
        return arguments.listing((str(take.folder) for take in self._ended), 3)

    def __repr__(self) -> str:
        return f"EpisodeWriter({str(self._destination)!r}, committed={len(self.episodes)}, ended={len(self._ended)})"
