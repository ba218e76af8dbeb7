"""The one way in which staged files become a version of a table."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ...errors import ArgumentError
from .commit import Commit
from .destination import Destination
from .edit_commit import Outdated, commit_edits
from .episode_commit import commit_episodes, episode_numbers
from .open_table import OpenTable
from .staged import Staged, StagedEdit, StagedEpisodes

__all__ = ["Committed", "Outdated", "commit"]


class Committed(NamedTuple):
    table: OpenTable  # right after the commit
    episodes: tuple[range, ...] = ()  # the numbers that each of the `StagedEpisodes` got


def commit(
    destination: Destination, staged: Sequence[Staged], table: OpenTable | None = None, sender: Commit | None = None
) -> Committed:
    """Commits all of `staged` as one version, beside any number of other writers. The staged files are its own then.

    A version has one kind of change, so they must all be episodes, or all be edits with one action. Episodes get the
    numbers that are next by then, in order, and make the table if there is none. An edit that no longer fits the table
    is `Outdated`. After any failure the staged files are still there.

    Args:
        table: The latest version, if the caller has just opened it.
        sender: Remembers what was sent. After a failure, its `may_have_landed` says whether the staged files may be in
            use. Calling again with the same arguments then finds out, and never commits twice.
    """
    if sender is None:
        sender = Commit(destination)
    episodes = [each for each in staged if isinstance(each, StagedEpisodes)]
    edits = [each for each in staged if isinstance(each, StagedEdit)]
    actions = {edit.action for edit in edits}
    if len(actions) + bool(episodes) > 1:
        raise ArgumentError(
            f"A version of {destination} has one kind of change, but several kinds were staged.",
            remedy="Commit the episodes, the labels, the deletions and the compactions each by themselves.",
        )

    if episodes:
        after = commit_episodes(destination, episodes, sender)
        return Committed(after, episode_numbers(after, episodes))
    if table is None:
        table = OpenTable.open(destination)
    if edits:
        return Committed(commit_edits(table, edits, sender))
    return Committed(table)
