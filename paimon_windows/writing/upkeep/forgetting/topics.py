"""Deletes the rows of a bag's topics once its frames are deleted.

An import commits its topics before its frames. So rows whose bag has no frames go only if the table is known to have
had those, or if they are so old that no import can commit them any more.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial
from itertools import pairwise

from ....errors import MissingFileError
from ....table.key_columns import BAG, EPISODE
from ....table.notes import Notes
from ....table.paimon.types import PaimonSnapshot
from ....table.storage import storage_times
from ...commits import ages, companions, lineage
from ...commits.open_table import OpenTable, despite_expiry
from ...edits.deletion import delete_if_there
from .. import history
from .side_files import has_deletions


def forget_topics(frames: OpenTable) -> None:
    """What it deletes stays in the topics' files until those tables are compacted."""
    if BAG in frames.schema.names and has_deletions(frames):
        despite_expiry(lambda: _forget(frames.reopened()))


def _forget(frames: OpenTable) -> None:
    bags = _Bags(frames)
    for topic in companions.streams(frames).values():
        if topic.snapshot is None:
            continue
        orphans = {episode: bag for episode, bag in _bag_of_each_episode(topic).items() if bag not in bags.live}
        if not orphans:
            continue
        first_recent = _first_recent_episode(topic, frames)
        gone = [episode for episode, bag in orphans.items() if episode < first_recent or bag in bags.former]
        if gone:
            topic.require_exclusive()
            history.keep_for_earlier_frames(topic, frames)
            delete_if_there(topic, gone)


def _bag_of_each_episode(topic: OpenTable) -> dict[int, int]:
    """A topic's table has an episode of its own for each bag."""
    found: dict[int, int] = {}
    for rows in topic.contents.live_rows([EPISODE, BAG]):
        pairs = rows.group_by([EPISODE, BAG], use_threads=False).aggregate([])
        found.update(zip(pairs[EPISODE].to_pylist(), pairs[BAG].to_pylist(), strict=True))
    return found


class _Bags:
    """Those that a table of frames has, and has had."""

    def __init__(self, frames: OpenTable):
        self._frames = frames

    @cached_property
    def live(self) -> set[int]:
        return {bag for rows in self._frames.contents.live_rows([BAG]) for bag in rows[BAG].unique().to_pylist()}

    @cached_property
    def former(self) -> set[int]:
        """As far as any remaining version tells. Those that are live may be among them."""
        found = set()
        seen = set()
        for snapshot in self._telling_versions():
            contents = history.at(self._frames, snapshot).contents
            with suppress(MissingFileError):  # it has expired meanwhile
                for group in contents.groups():
                    if group.names_of_rows not in seen:
                        found.update(contents.read(group, [BAG])[BAG].unique().to_pylist())
                        seen.add(group.names_of_rows)
        return found

    def _telling_versions(self) -> Iterator[PaimonSnapshot]:
        """Later ones would have bags that are too new for `live`."""
        frames = self._frames
        assert frames.snapshot is not None
        yield frames.snapshot
        line, _ = lineage.snapshots(frames)
        for before, after in pairwise(line):
            notes = Notes.of(after)
            if after.id <= frames.id and (notes is None or notes.action == "delete"):
                yield before
        yield from (tag.snapshot for tag in history.tags(frames).values() if tag.snapshot.id < frames.id)


def _first_recent_episode(topic: OpenTable, frames: OpenTable) -> int:
    """Those before it were committed a week before that version of the frames. See `commits/new_files.py`."""
    limit = _written_at(frames, frames.id) - ages.LEFTOVER_SECONDS
    line, _ = lineage.snapshots(topic)
    first_recent = 0
    for snapshot in line:
        if _written_at(topic, snapshot.id) >= limit:
            break
        notes = Notes.of(snapshot)
        if notes is not None:
            first_recent = notes.next_episode
    return first_recent


def _written_at(table: OpenTable, snapshot_id: int) -> float:
    if table.commits_by_catalog:  # which may keep no file. Its snapshots have the storage's time, if they are ours
        snapshot = table.snapshot_by_id(snapshot_id) or table.snapshot
        assert snapshot is not None
        return snapshot.time_millis / 1000
    path = table.snapshot_path(snapshot_id)
    return table.call("list the versions of", partial(storage_times.written_at, table.table, path))
