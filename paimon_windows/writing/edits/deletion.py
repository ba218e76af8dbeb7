"""`delete_episodes`: marks rows as deleted, and lets go of the files that have no others."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from ... import arguments
from ...errors import ArgumentError
from ...table.paimon.manifests import Change
from ...table.scan.contents import EPISODE
from ...table.source import MAX_EPISODES
from ..commits import totals
from ..commits.destination import Destination
from ..commits.open_table import OpenTable
from .editing import Edit, require_editable, unknown_episodes
from .pieces import Rewriting, can_rewrite, pieces_of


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
        raise ArgumentError(f"episodes lists over {MAX_EPISODES:,} numbers.", remedy="Delete them in several calls.")
    if twice := [number for number, count in Counter(numbers).items() if count > 1]:
        raise ArgumentError(f"episodes has {twice[0]} twice, so nothing was changed.", remedy="Name each once.")
    opened = OpenTable.open(destination := Destination.of(table, catalog, storage_options))
    require_editable(opened, "Leave the episodes out with where=, or delete them with Flink or Spark.")
    if not numbers:
        return opened.id
    edit = Edit(destination)
    return edit.run(partial(_plan, edit, set(numbers)), opened).id


def _plan(edit: Edit, episodes: set[int], table: OpenTable) -> Change:
    contents = table.contents
    notes = totals.notes_of(table)
    wanted = np.fromiter(episodes, np.int64)
    rewriting = Rewriting(edit, table)
    unmet = set(episodes)
    frames = 0
    hit_groups = []
    for group in contents.groups(episodes):
        keys = np.asarray(contents.read(group, [EPISODE])[EPISODE])
        is_live = contents.is_live(group)
        is_hit = is_live & np.isin(keys, wanted)
        if is_hit.any():
            unmet -= set(np.unique(keys[is_hit]).tolist())
            frames += int(is_hit.sum())
            hit_groups.append((group, is_live & ~is_hit))
    if unmet:
        raise unknown_episodes(table, unmet)

    for group, is_live in hit_groups:
        pieces = pieces_of(table, group, is_live)
        if pieces and (pieces[0].is_whole_group or not can_rewrite(table)):
            rewriting.deleted[group.anchor.file_name] = np.flatnonzero(~is_live)
            continue
        rewriting.remove(group, pieces)
        for piece in pieces:
            rewriting.write([piece], is_live[piece.start : piece.stop])

    notes = notes.after("delete", episodes, episodes=notes.episodes - len(episodes), frames=notes.frames - frames)
    index_added, index_removed = contents.deletion_entries(rewriting.deleted)
    return Change(notes.properties, rewriting.added, rewriting.removed, index_added, index_removed)
