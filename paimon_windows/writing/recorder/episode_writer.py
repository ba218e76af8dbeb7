"""`EpisodeWriter`: records episodes into a table, a frame at a time.

A `FrameChecker` checks each frame, a `Take` spools the open episode into local files, and a `CommitQueue` commits the
ended ones.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from types import TracebackType
from typing import Any

from ... import arguments, runtime
from ...errors import ArgumentError, PaimonWindowsError, PaimonWindowsWarning
from ...table.column_descriptions import CAMERAS
from ..commits import companions
from ..commits.destination import Destination
from ..commits.open_table import OpenTable
from .commit_queue import CommitQueue
from .frame_checks import CheckedFrame, FrameChecker
from .takes import Take
from .tracks import EncoderSettings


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
        video_names = set(arguments.names("videos", videos))
        component_names = _component_names(names)
        self._encoder = EncoderSettings.of(video_options)
        rate = arguments.rate("fps", fps)

        found = OpenTable.find(self._destination)
        self._checker = FrameChecker(found, rate, video_names, component_names)
        (found or self._destination).require_exclusive()
        if found is not None:  # now, so that their absence shows before anything is recorded
            companions.read_texts(found, "tasks")

        self._open: Take | None = None
        self._queue = CommitQueue(self._destination)
        self._tried_videos: set[tuple[str, tuple[int, ...]]] = set()  # each camera, with the shape of its pictures
        self._has_warned_of_waiting = False
        self._is_closed = False

    @property
    def episodes(self) -> list[int]:
        return self._queue.committed

    def add_frame(self, frame: Mapping[str, Any]) -> None:
        """Adds a frame to the open episode, or opens one. Its arrays are copied, and may be used again at once.

        A wrong frame is an `ArgumentError`, and the episode goes on without it.
        """
        self._require_not_closed()
        self._complete_an_interrupted_end()
        take = self._open
        if take is None:
            checked = self._checker.first(frame)
            take = self._begin(checked)
            self._open = take
        else:
            checked = self._checker.later(frame, take.frames, take.layout, take.names_tasks)

        has_waited = take.add(checked)
        if has_waited:
            self._warn_of_waiting(take)

    def _begin(self, first: CheckedFrame) -> Take:
        take = Take(first, self._encoder)
        # An encoder takes long to open, so the loop waits only for the first of each kind, which shows that it works.
        videos = {(name, kind.shape) for name, kind in first.layout.kinds.items() if kind.dtype == "video"}
        if not videos.issubset(self._tried_videos):
            try:
                take.wait_for_encoders()
            except BaseException:
                take.remove()
                raise
            self._tried_videos |= videos
        return take

    def _warn_of_waiting(self, take: Take) -> None:
        has_camera = any(kind.dtype in CAMERAS for kind in take.layout.kinds.values())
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
        take = self._open
        self._open = None
        if take is not None:
            take.remove()

    def end_episode(self) -> None:
        """Ends the open episode, and commits if `commit_every` have ended.

        If the commit fails, they are kept. The next `end_episode` or `close` commits them, each exactly once.
        """
        is_retry = self._open is None
        if is_retry:
            self._require_not_closed()  # while an episode that `close` has left open can still be ended
        if is_retry and not self._queue:
            raise ArgumentError("There is no episode to end.", remedy="Call add_frame first.")
        self._end_open()
        if is_retry or self._is_closed or len(self._queue) >= self._commit_every:
            self._queue.flush()

    def _end_open(self) -> None:
        take = self._open
        if take is None:
            return
        self._finish_files(take)
        self._checker.keep_columns(take.layout)
        self._queue.put(take)
        self._open = None

    def _finish_files(self, take: Take) -> None:
        try:
            take.end()
        except PaimonWindowsError:
            self.discard_episode()
            raise

    def _complete_an_interrupted_end(self) -> None:
        if self._open is not None and self._open.is_ending:
            self._end_open()

    def close(self) -> None:
        """Commits the ended episodes. If it fails, it can be called again.

        An open episode may be whole or not, so that is an `ArgumentError`. It can then still be ended or discarded.
        """
        self._is_closed = True
        try:
            self._set_aside_open()
        finally:
            self._queue.flush()
        if self._open is not None:
            raise self._still_open(self._open)

    def _still_open(self, take: Take) -> ArgumentError:
        return ArgumentError(
            f"An episode of {take.frames:,} frames is still open, and was not committed to {self._destination}.",
            remedy=f"Call end_episode() to keep it, or discard_episode(). Until then its files are in {take.folder}.",
        )

    def _set_aside_open(self) -> None:
        """Completes the open episode's files, so that they can be read if the program ends here."""
        self._complete_an_interrupted_end()
        take = self._open
        if take is None or not take.frames:
            self.discard_episode()
            return
        self._finish_files(take)
        take.is_ending = False

    def _require_not_closed(self) -> None:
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
        with suppress(Exception):  # the error on its way out has broken the episode, or came from it
            self._set_aside_open()
        if self._open is not None:
            note = self._still_open(self._open)
            error.add_note(f"{note.cause} {note.remedy}")
        is_storage_silent = isinstance(error, KeyboardInterrupt) and runtime.is_any_stuck()
        if not is_storage_silent:
            self._queue.flush()

    def __repr__(self) -> str:
        return f"EpisodeWriter({str(self._destination)!r}, committed={len(self.episodes)}, ended={len(self._queue)})"


def _component_names(names: Mapping[str, Sequence[str]] | None) -> dict[str, list[str]]:
    if names is None:
        return {}
    if not isinstance(names, Mapping):
        raise ArgumentError(
            f"names must be a dict, not {names!r}.", remedy='Give one such as {"action": ["pan", "lift"]}.'
        )
    return {column: arguments.names(f'names["{column}"]', given) for column, given in names.items()}
