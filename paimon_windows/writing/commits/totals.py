"""The notes of a version: as its writer has left them, or else from a scan."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from ... import runtime
from ...errors import MissingFileError, StorageError
from ...table.key_columns import EPISODE, INDEX
from ...table.notes import Changes, Notes, stamps_without_notes
from ...table.paimon import data_files
from ...table.paimon.types import IndexEntry
from . import companions, small_tables
from .open_table import OpenTable

# Properties of the companions' snapshots.
NEXT_EPISODE = "paimon-windows.next-episode"
NEXT_INDEX = "paimon-windows.next-index"
_FIRST_EPISODE = "paimon-windows.first-episode"  # of release c3f0336, which committed them before the frames

# A file in the table's folder, with the version of its format. It has the next episode and the next index.
_NEXT_NUMBERS = "numbers/next-1"


class _Next(NamedTuple):
    """Numbers from which on none has been given out, as far as one witness knows."""

    episode: int = 0
    frame: int = 0


def has_counter(frames: OpenTable) -> bool:
    """Whether `index` numbers the frames through the whole table, as in LeRobot's layout."""
    return INDEX in frames.schema.names and "tasks" in companions.named_by(frames)


def index_last_rows(frames: OpenTable, notes: Notes, end_row: int) -> list[IndexEntry]:
    """Writes the B-tree of `index` for the rows that `notes` counts as unindexed, which end before that row id."""
    if not notes.unindexed:
        return []
    values = range(notes.next_index - notes.unindexed, notes.next_index)
    first_row = end_row - notes.unindexed
    return frames.call("index", partial(data_files.index_counter, frames.table, INDEX, values, first_row))


def notes_of(frames: OpenTable) -> Notes:
    if frames.snapshot is None:
        return Notes(changes=Changes(pictures={}))
    return Notes.of(frames.snapshot) or _scanned(frames)


def remember_next_numbers(frames: OpenTable) -> None:
    """After a commit, so that a deleted episode's number stays taken even if another program expires all our notes."""
    notes = notes_of(frames)
    text = f"{notes.next_episode} {notes.next_index}\n"
    write = partial(frames.table.file_io.write_file, _next_numbers_path(frames), text, overwrite=True)
    with suppress(StorageError):  # the commit has landed, and the next one writes this again
        frames.call("commit to", write)


def _next_numbers_path(frames: OpenTable) -> str:
    return f"{frames.table.table_path}/{_NEXT_NUMBERS}"


def _scanned(frames: OpenTable) -> Notes:
    """The numbers of deleted episodes are not given out again, so this heeds all that may remember one."""
    assert frames.snapshot is not None
    in_rows, episode_count, frame_count = _count_rows(frames)
    witnesses = [in_rows, _remembered(frames), _noted_by_companion(frames, in_rows), _noted_by_pypaimon(frames)]
    earlier = _last_notes(frames) or Notes()
    witnesses.append(_Next(earlier.next_episode, earlier.next_index))
    next_episode = max(witness.episode for witness in witnesses)

    pictures = None
    if next_episode == earlier.next_episode:  # else the other program has appended some
        pictures = earlier.changes.pictures
    tasks = companions.find(frames, "tasks")
    if tasks is not None:
        companions.require_noted_tasks(frames, tasks, earlier)
    return Notes(
        next_episode=next_episode,
        next_index=max(witness.frame for witness in witnesses),
        episodes=episode_count,
        frames=frame_count,
        tasks=tasks.version if tasks else None,
        changes=Changes(stamps_without_notes(frames.snapshot), pictures=pictures),
        digests=earlier.digests,
    )


def _count_rows(frames: OpenTable) -> tuple[_Next, int, int]:
    """The numbers after those of all stored rows, and how many episodes and frames are not deleted."""
    contents = frames.contents
    columns = [EPISODE]
    if has_counter(frames):
        columns.append(INDEX)

    next_episode = 0
    next_index = 0
    episodes = set()
    frame_count = 0
    with runtime.progress("Counting the episodes", len(contents.groups()), "files") as bar:
        for group in contents.groups():
            rows = contents.read(group, columns)
            next_episode = max(next_episode, pc.max(rows[EPISODE]).as_py() + 1)
            if INDEX in columns:
                next_index = max(next_index, pc.max(rows[INDEX]).as_py() + 1)
            is_live = contents.is_live(group)
            episodes.update(np.unique(np.asarray(rows[EPISODE])[is_live]).tolist())
            frame_count += int(is_live.sum())
            bar.update(1)
    return _Next(next_episode, next_index), len(episodes), frame_count


def _remembered(frames: OpenTable) -> _Next:
    try:
        text = frames.call("read", partial(frames.table.file_io.read_file_utf8, _next_numbers_path(frames)))
    except MissingFileError:
        return _Next()
    numbers = text.split()
    is_whole = text.endswith("\n") and len(numbers) == 2 and all(number.isdecimal() for number in numbers)
    if not is_whole:  # it is being written, or a power cut has torn it
        return _Next()
    return _Next(*map(int, numbers))


def _noted_by_companion(frames: OpenTable, in_rows: _Next) -> _Next:
    info = companions.find(frames, "info")
    if info is None:
        return _Next()
    if NEXT_EPISODE in info.properties:
        return _Next(int(info.properties[NEXT_EPISODE]), int(info.properties[NEXT_INDEX]))
    frames_never_came = int(info.properties.get(_FIRST_EPISODE, -1)) >= in_rows.episode
    if frames_never_came:
        return _Next()
    stored = small_tables.read_entries(info)
    return _Next(stored.get("total_episodes", 0), stored.get("total_frames", 0))


def _noted_by_pypaimon(frames: OpenTable) -> _Next:
    episode = frames.properties.get("pypaimon.lerobot.next-episode-index", 0)
    index = frames.properties.get("pypaimon.lerobot.next-index", 0)
    return _Next(int(episode), int(index))


def _last_notes(frames: OpenTable) -> Notes | None:
    """Those of the last version before this one that has any, unless it has expired."""
    for snapshot_id in range(frames.id - 1, 0, -1):
        snapshot = frames.snapshot_by_id(snapshot_id)
        if snapshot is None:
            return None
        notes = Notes.of(snapshot)
        if notes is not None:
            return notes
    return None
