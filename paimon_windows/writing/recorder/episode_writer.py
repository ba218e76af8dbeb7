"""`EpisodeWriter`: records episodes into a table, a frame at a time.

A `FrameChecker` checks each frame, and a `Take` encodes the open episode into a folder of the outbox. Ending it is a
rename there, after which a `Dispatch` has it committed.
"""

from __future__ import annotations

import atexit
import os
import warnings
import weakref
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import TracebackType
from typing import Any

from ... import arguments, runtime
from ...errors import ArgumentError, PaimonWindowsError, PaimonWindowsWarning, StorageError
from ...table.column_descriptions import CAMERAS
from ..commits.destination import Destination
from ..outbox import known_tables
from ..outbox.desks import Desk
from ..outbox.dispatch import Dispatch
from ..outbox.trays import Tray
from .frame_checks import CheckedFrame, FrameChecker
from .takes import Take
from .tracks import EncoderSettings


@dataclass
class _TakeHolder:
    """Has a writer's open take, which must be saved even once the writer is gone."""

    take: Take | None = None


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
        fps: The frames a second, from which `timestamp` is made unless the frames have it. By default the table's.
        videos: The columns whose pictures become video. Other pictures are stored without loss.
        names: For a new column of numbers, the names of its components, such as an arm's joints.
        video_options: The encoder's, with `vcodec` and `pix_fmt`, over LeRobot's defaults.
        commit_every: The number of ended episodes that make a commit.
        catalog: pypaimon catalog options, as for `Source`.
        storage_options: pypaimon storage options, as for `Source`.
        outbox: The folder on this machine's own disk in which episodes wait for their commit. By default, one in the
            user's state directory.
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
        outbox: str | os.PathLike[str] | None = None,
    ):
        self._destination = Destination.of(table, catalog, storage_options)
        self._commit_every = arguments.integer("commit_every", commit_every, 1)
        video_names = set(arguments.names("videos", videos))
        component_names = _component_names(names)
        self._encoder = EncoderSettings.of(video_options)
        rate = arguments.rate("fps", fps)

        self._tray = Tray.of(self._destination, outbox)
        self._tray.create()
        self._dispatch = Dispatch(self._destination, self._tray, self._commit_every)
        try:
            self._checker = self._new_checker(rate, video_names, component_names)
            self._desk = Desk(self._tray)
        except BaseException:
            self._dispatch.stop()
            raise
        self._pid = os.getpid()
        self._holder = _TakeHolder()
        self._leave = weakref.finalize(self, _leave, self._dispatch, self._desk, self._holder, self._pid)
        atexit.register(self._leave)  # so that it runs before the encoders' threads are ended

        self._unsent = 0  # the episodes that have ended since a commit was last due
        self._tried_videos: set[tuple[str, tuple[int, ...]]] = set()  # each camera, with the shape of its pictures
        self._has_warned_of_waiting = False
        self._is_closed = False
        if self.pending:
            self._dispatch.start()
        self._dispatch.note_aside("that an earlier writer had not ended", self._desk.rescued)
        self._dispatch.warn(stacklevel=2)

    def _new_checker(self, fps: float | None, videos: set[str], names: Mapping[str, Sequence[str]]) -> FrameChecker:
        """Without the storage, it goes by the table as it was last seen. That may have been made anew since."""
        name = str(self._destination)
        with suppress(StorageError):
            return FrameChecker(self._dispatch.examine(), name, fps, videos, names)
        try:
            return FrameChecker(known_tables.remembered(self._tray), name, fps, videos, names)
        except ArgumentError as error:
            warnings.warn(
                f"{error.cause} So it was when the storage last answered. If it still is, these episodes will be set "
                "aside.",
                PaimonWindowsWarning,
                stacklevel=3,
            )
            return FrameChecker(None, name, fps, videos, names)

    @property
    def _open(self) -> Take | None:
        return self._holder.take

    @_open.setter
    def _open(self, take: Take | None) -> None:
        self._holder.take = take

    @property
    def episodes(self) -> list[int]:
        """The numbers of this writer's own episodes that have landed, whoever has committed them."""
        return self._desk.episodes()

    @property
    def pending(self) -> int:
        """How many episodes wait in the outbox for this table, those of other writers included."""
        return len(self._tray.waiting())

    def add_frame(self, frame: Mapping[str, Any]) -> None:
        """Adds a frame to the open episode, or opens one. Its arrays are copied, and may be used again at once.

        A wrong frame is an `ArgumentError`, and the episode goes on without it.
        """
        self._require_own_process()
        self._require_not_closed()
        self._complete_an_interrupted_end()
        take = self._open
        if take is None:
            checked = self._checker.first(frame)
            take = self._begin(checked)
            self._open = take
        else:
            checked = self._checker.later(frame, take.kinds)

        has_waited = take.add(checked)
        if has_waited:
            self._warn_of_waiting(take)

    def _begin(self, first: CheckedFrame) -> Take:
        with self._tray.access():
            take = Take(self._desk.next_take(), first, self._checker.fps, self._encoder)
        # An encoder takes long to open, so the loop waits only for the first of each kind, which shows that it works.
        videos = {(name, kind.shape) for name, kind in first.kinds.items() if kind.dtype == "video"}
        if not videos.issubset(self._tried_videos):
            try:
                take.wait_for_encoders()
            except BaseException:
                take.remove()
                raise
            self._tried_videos |= videos
        return take

    def _warn_of_waiting(self, take: Take) -> None:
        has_camera = any(kind.dtype in CAMERAS for kind in take.kinds.values())
        if self._has_warned_of_waiting or not has_camera:
            return
        self._has_warned_of_waiting = True
        warnings.warn(
            "add_frame had to wait, as frames come faster than they are encoded. None is dropped, but a control "
            'loop runs late. Use smaller pictures, or video_options={"vcodec": "libx264", "preset": "ultrafast"}.',
            PaimonWindowsWarning,
            stacklevel=3,
        )

    def discard_episode(self) -> None:
        """Drops the open episode, if there is one. Nothing of it has reached the table's storage."""
        self._require_own_process()
        take = self._open
        self._open = None
        if take is not None:
            take.remove()

    def end_episode(self, wait: bool = True) -> None:
        """Ends the open episode, which is safe from then on. Once `commit_every` have ended, they are committed.

        Args:
            wait: Whether to wait for that commit, unless the storage is out of reach.
        """
        arguments.choice("wait", wait, (True, False))
        self._require_own_process()
        is_retry = self._open is None
        if is_retry:
            self._require_not_closed()  # while an episode that `close` has left open can still be ended
        if is_retry and not self.pending:
            raise ArgumentError("There is no episode to end.", remedy="Call add_frame first.")
        self._end_open()
        try:
            if self._is_closed:
                self._dispatch.flush()
            elif is_retry or self._unsent >= self._commit_every:
                self._unsent = 0
                self._dispatch.send(wait)
        finally:
            self._dispatch.warn(stacklevel=2)

    def _end_open(self) -> None:
        take = self._open
        if take is None:
            return
        self._save(take)
        self._checker.keep_columns(take.kinds)
        try:
            self._tray.put(take.folder)
        finally:
            if not take.folder.exists():  # it has moved, even if Ctrl-C came right after that
                self._open = None
                self._unsent += 1

    def _save(self, take: Take) -> None:
        """One whose frames are all in its files stays open on a full disk, and can be ended once there is room."""
        try:
            take.end()
        except PaimonWindowsError:
            self.discard_episode()
            raise
        with self._tray.access():
            take.save()

    def _complete_an_interrupted_end(self) -> None:
        if self._open is not None and self._open.is_ending:
            self._end_open()

    def close(self) -> None:
        """Commits the episodes that wait, or raises a `StorageError`. Then it can be called again.

        An open episode may be whole or not, so it is set aside, and that is an `ArgumentError`. It can then still be
        ended or discarded.
        """
        self._close(stacklevel=3)

    def _close(self, stacklevel: int) -> None:
        if self._is_inherited:
            return
        self._is_closed = True
        try:
            self._set_aside_open()
        except BaseException:
            self._flush(stacklevel + 1)
            raise
        try:
            self._flush(stacklevel + 1)
        except PaimonWindowsError as error:
            if self._open is None:
                raise
            raise error.reworded(remedy=f"{error.remedy}\n{self._still_open(self._open)}") from error.__cause__
        if self._open is not None:
            raise self._still_open(self._open)
        self._leave()

    def _flush(self, stacklevel: int) -> None:
        try:
            self._dispatch.flush()
        finally:
            if self._leave.alive:
                still_open = self._open and self._open.folder
                aside = [folder for folder in self._desk.aside() if folder != still_open]
                self._dispatch.note_aside("of this writer", aside)
            self._dispatch.warn(stacklevel)

    def _still_open(self, take: Take) -> ArgumentError:
        return ArgumentError(
            f"An episode of {take.frames:,} frames is still open, and was not committed to {self._destination}.",
            remedy=(
                "Call end_episode() to keep it, or discard_episode(). Until then it is set aside, and this commits "
                f"it: {self._dispatch.courier.command(take.folder)}"
            ),
        )

    def _set_aside_open(self) -> None:
        self._complete_an_interrupted_end()
        take = self._open
        if take is None or not take.frames:
            self.discard_episode()
            return
        try:
            self._save(take)
        finally:
            take.is_ending = False
        reason = f"Its writer was closed after {take.frames:,} frames, before end_episode was called."
        take.folder = self._tray.set_aside(take.folder, reason)

    @property
    def _is_inherited(self) -> bool:
        """A forked child has the writer without its threads, and may run its parent's handlers, which close it."""
        return os.getpid() != self._pid

    def _require_own_process(self) -> None:
        if self._is_inherited:
            raise ArgumentError(
                "This EpisodeWriter belongs to the process that made it.", remedy="Make another in this process."
            )

    def _require_not_closed(self) -> None:
        if self._is_closed:
            raise ArgumentError("This EpisodeWriter is closed.", remedy="Make a new one.")

    def __enter__(self) -> EpisodeWriter:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if error is None or self._is_inherited:
            self._close(stacklevel=3)
            return
        self._is_closed = True
        with suppress(Exception):  # the error on its way out has broken the episode, or came from it
            self._set_aside_open()
            if self._open is not None:
                error.add_note(str(self._still_open(self._open)))

        if self._dispatch.is_waiting:  # Ctrl-C has just ended such a wait
            self._dispatch.stop()
            error.add_note(self._dispatch.whereabouts())
            return
        try:
            self._flush(stacklevel=3)
        except PaimonWindowsError as failure:
            if str(failure) != str(error):
                error.add_note(str(failure))

    def __repr__(self) -> str:
        return f"EpisodeWriter({str(self._destination)!r}, committed={len(self.episodes)}, pending={self.pending})"


def _leave(dispatch: Dispatch, desk: Desk, holder: _TakeHolder, pid: int) -> None:
    """Once a writer is closed, collected or left at exit. A forked child leaves it to its parent."""
    if os.getpid() != pid:
        return
    may_wait = runtime.current_activity() is None  # the collector may be running in the take's own thread
    if holder.take is not None and holder.take.frames and may_wait:
        with suppress(PaimonWindowsError, OSError):  # as its encoder or its disk has failed
            holder.take.end()
            holder.take.save()
    dispatch.note_aside("that a writer had not ended", desk.close())
    dispatch.abandon()


def _component_names(names: Mapping[str, Sequence[str]] | None) -> dict[str, list[str]]:
    if names is None:
        return {}
    if not isinstance(names, Mapping):
        raise ArgumentError(
            f"names must be a dict, not {names!r}.", remedy='Give one such as {"action": ["pan", "lift"]}.'
        )
    return {column: arguments.names(f'names["{column}"]', given) for column, given in names.items()}
