"""`delete_episodes`: marks rows as deleted, and lets go of the files that have no others."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from .. import arguments
from ..errors import ArgumentError
from ..table.internals import is_side_file
from ..table.source import MAX_EPISODES
from . import totals
from .contents import EPISODE
from .destination import Destination
from .editing import Edit, require_editable, unknown_episodes
from .manifests import Change
from .open_table import OpenTable


def delete_episodes(
    table: Any,
    episodes: Iterable[int],
    *,
    catalog: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> int:
    """Deletes whole episodes, as one new version of the table. Returns its snapshot id.

    The others keep their numbers, and no number is given out again. Earlier versions still have the episodes, until
    `expire` frees those. One that is unknown or given twice is an `ArgumentError`, and nothing is changed.
    """
    if isinstance(episodes, str | bytes) or not isinstance(episodes, Iterable):
        raise ArgumentError(f"episodes must be a list of numbers, such as [3, 7], not {episodes!r}.")
    numbers = [
        arguments.integer("Each of episodes", each, -(2**63), 2**63 - 1) for each in islice(episodes, MAX_EPISODES + 1)
    ]
    if len(numbers) > MAX_EPISODES:
        raise ArgumentError(f"episodes lists over {MAX_EPISODES:,} numbers. Delete them in several calls.")
    if twice := [number for number, count in Counter(numbers).items() if count > 1]:
        raise ArgumentError(f"episodes has {twice[0]} twice, so nothing was changed. Name each once.")
    opened = OpenTable.open(destination := Destination.of(table, catalog, storage_options))
    require_editable(opened, "Leave the episodes out with where=, or delete them with Flink or Spark.")
    return Edit(destination).run(partial(_plan, set(numbers)), opened).id if numbers else opened.id


def _plan(episodes: set[int], table: OpenTable) -> Change:
    contents, notes, wanted = table.contents, totals.notes_of(table), np.fromiter(episodes, np.int64)
    deleted, removed, unmet, frames = dict(contents.deleted), [], set(episodes), 0
    for group in contents.groups(episodes):
        keys, is_live = np.asarray(contents.read(group, [EPISODE])[EPISODE]), contents.is_live(group)
        if not (is_hit := is_live & np.isin(keys, wanted)).any():
            continue
        unmet -= set(np.unique(keys[is_hit]).tolist())
        frames, is_live, anchor = frames + int(is_hit.sum()), is_live & ~is_hit, group.anchor
        if not is_live.any():
            removed += group.entries
            deleted.pop(anchor.file_name, None)
            continue
        deleted[anchor.file_name] = np.flatnonzero(~is_live)
        for entry in (entry for entry in group.entries if is_side_file(entry.file)):
            if not is_live[entry.file.first_row_id - anchor.first_row_id :][: entry.file.row_count].any():
                removed.append(entry)
    if unmet:
        raise unknown_episodes(table, unmet)
    notes = notes.after("delete", episodes, episodes=notes.episodes - len(episodes), frames=notes.frames - frames)
    index_added, index_removed = contents.deletion_entries(deleted)
    return Change(notes.properties, [], removed, index_added, index_removed)
