"""`delete_episodes`: marks rows as deleted, and lets go of the files that have no others."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from ... import arguments
from ...errors import ArgumentError
from ...table.key_columns import EPISODE
from ...table.scan.files import GroupRows
from ...table.source import MAX_EPISODES
from ..commits.destination import Destination
from ..commits.open_table import OpenTable
from ..commits.staged import StagedEdit
from .editing import Edit, require_editable, unknown_episodes
from .pieces import pieces_of
from .rewriting import Rewriting, can_rewrite


def delete_episodes(
    table: Any,
    episodes: Iterable[int],
    *,
    catalog: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> int:
    """Deletes whole episodes, as one new version of the table. Returns its snapshot id.

    The others keep their numbers, and no number is given out again. Earlier versions still have the episodes, until
    `compact` and `expire` remove them. An unknown or repeated one is an `ArgumentError`, and nothing is changed.
    """
    numbers = checked_episodes(episodes)
    opened = OpenTable.open(Destination.of(table, catalog, storage_options))
    return delete_from(opened, numbers).id


def delete_from(table: OpenTable, episodes: Collection[int]) -> OpenTable:
    """The table afterwards."""
    require_deletable(table)
    if not episodes:
        return table
    table.require_exclusive()
    edit = Edit(table.destination)
    return edit.run(partial(_stage, edit, episodes), table)


def delete_if_there(table: OpenTable, episodes: Collection[int]) -> OpenTable:
    """As `delete_from`, where another writer may have deleted some of them."""
    edit = Edit(table.destination)

    def stage(latest: OpenTable) -> StagedEdit | None:
        remaining = list(episode_lengths(latest, episodes))
        return _stage(edit, remaining, latest) if remaining else None

    return edit.run(stage, table)


def require_deletable(table: OpenTable) -> None:
    require_editable(table, remedy="Leave the episodes out with where=, or delete them with Flink or Spark.")


def episode_lengths(table: OpenTable, episodes: Collection[int]) -> Counter[int]:
    """The frames of each of those episodes that the table has."""
    lengths: Counter[int] = Counter()
    for found in table.contents.scan([EPISODE], episodes):
        lengths.update(_lengths_in(found))
    return lengths


def _lengths_in(found: GroupRows) -> Counter[int]:
    episodes, lengths = np.unique(found.selected[EPISODE], return_counts=True)
    return Counter(dict(zip(episodes.tolist(), lengths.tolist(), strict=True)))


def checked_episodes(episodes: Iterable[int]) -> list[int]:
    if isinstance(episodes, str | bytes) or not isinstance(episodes, Iterable):
        raise ArgumentError(f"episodes must be a list of numbers, not {episodes!r}.", remedy="Give one such as [3, 7].")
    numbers = []
    for episode in islice(episodes, MAX_EPISODES + 1):
        numbers.append(arguments.integer("Each of episodes", episode, -(2**63), 2**63 - 1))
    if len(numbers) > MAX_EPISODES:
        raise ArgumentError(f"episodes lists over {MAX_EPISODES:,} numbers.", remedy="Delete them in several calls.")
    for number, count in Counter(numbers).items():
        if count > 1:
            raise ArgumentError(f"episodes has {number} twice, so nothing was changed.", remedy="Name each once.")
    return numbers


def _stage(edit: Edit, episodes: Collection[int], table: OpenTable) -> StagedEdit:
    frames = 0
    unknown = set(episodes)
    changed_groups = []  # each with the rows that stay
    for found in table.contents.scan([EPISODE], episodes):
        lengths = _lengths_in(found)
        frames += lengths.total()
        unknown.difference_update(lengths)
        changed_groups.append((found.group, found.is_live & ~found.is_selected))
    if unknown:
        raise unknown_episodes(table, unknown)

    rewriting = Rewriting(edit, table)
    for group, is_live in changed_groups:
        pieces = pieces_of(table, group, is_live)
        keeps_its_files = bool(pieces) and (pieces[0].is_whole_group or not can_rewrite(table))
        if keeps_its_files:
            rewriting.mark_deleted(group, is_live)
            continue
        rewriting.remove(group, pieces)
        for piece in pieces:
            rewriting.write([piece], is_live[piece.start : piece.stop])

    return StagedEdit(
        base=table.version,
        action="delete",
        added=tuple(rewriting.added),
        removed=tuple(rewriting.removed),
        deleted_rows=rewriting.deleted_rows,
        episodes=tuple(episodes),
        deleted_frames=frames,
    )
