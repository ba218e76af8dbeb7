"""Finds incoming episodes among those that a table has, or has had."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection
from functools import cached_property
from typing import cast

import numpy as np

from ...errors import TableError
from ...table.key_columns import EPISODE
from ..commits import totals
from ..commits.open_table import OpenTable
from ..stored.frames import source_at
from . import ledger, recovery
from .episode_digest import EpisodeDigest

IF_UNSURE = "Leave it out with --episodes (episodes=). If it is new, append it alone with --again (again=True)."

MayBe = Callable[[int, EpisodeDigest], bool]  # chooses among a table's episodes, by their numbers and digests


class Unsure(TableError):
    """An episode may or may not be one that the table has had."""


class KnownEpisodes:
    """Each of the table's episodes stands for one incoming episode, so that equal takes stay as many as they are.

    The first time, it reads those that have no digest, or of those `only` the given ones, and keeps what it finds.
    `recodes_pictures` says that the incoming pictures are encoded again, which earlier releases did in other ways.
    """

    def __init__(self, table: OpenTable, only: Collection[int] | None = None, recodes_pictures: bool = False):
        self._recodes_pictures = recodes_pictures
        self._table = table
        self._notes = totals.notes_of(table)
        self._digests = self._all_digests(only)
        self._claimed: set[int] = set()
        self._by_part: dict[object, list[int]] = defaultdict(list)  # by keys, takes, and parts of recovered ones
        for number, digest in sorted(self._digests.items()):
            self._by_part[digest.key].append(number)
            self._by_part[digest.as_take].append(number)
            if digest.made_from != "input":
                for part in _telling_parts(digest):
                    self._by_part[part].append(number)

    def _all_digests(self, only: Collection[int] | None) -> ledger.Digests:
        table = self._table
        head = ledger.head_of(table, self._notes)
        noted = ledger.read_noted(table, head)
        below = head.complete_from(self._notes.next_episode)
        digests = noted
        if below:
            found = ledger.read_found(table)
            digests = found.digests | noted
            if found.examined < below:
                digests |= self._recovered(digests, below, only)
        # There are later ones only if the table was rolled back.
        return {number: digest for number, digest in digests.items() if number < self._notes.next_episode}

    def _recovered(self, known: Collection[int], below: int, only: Collection[int] | None) -> ledger.Digests:
        table = self._table
        more = recovery.of_changed_episodes(table, known, below) if only is None else {}
        lacking = {number for number in self.live if number not in known and number not in more}
        if only is not None:
            lacking.intersection_update(only)
        rows = source_at(table.destination.location, table.id)
        more |= cast(ledger.Digests, recovery.recovered(table, rows, lacking))
        if only is None:
            ledger.keep_found(table, ledger.Found(more, examined=self._notes.next_episode))
        return more

    @cached_property
    def live(self) -> Collection[int]:
        """The episodes that are not deleted."""
        notes = self._notes
        if notes.episodes == notes.next_episode:
            return range(notes.episodes)
        contents = self._table.contents
        live: set[int] = set()
        for group in contents.groups():
            is_live = contents.is_live(group)
            bounds = group.episode_bounds
            if bounds is not None and bounds[0] == bounds[1] and is_live.all() and contents.has_true_bounds:
                live.add(bounds[0])
            else:
                keys = np.asarray(contents.read(group, [EPISODE])[EPISODE])
                live.update(np.unique(keys[is_live]).tolist())
        return live

    def is_untraced(self, number: int) -> bool:
        """Whether the table has given out that number, and its episode has gone without leaving a digest."""
        return 0 <= number < self._notes.next_episode and number not in self._digests and number not in self.live

    def claim(self, digest: EpisodeDigest, name: str, may_be: MayBe = lambda *_: True) -> int | None:
        """The number of the episode that this one is, or None if it is new. `name` is for a message."""

        def candidates(part: object) -> ledger.Digests:
            unclaimed = {each: self._digests[each] for each in self._by_part.get(part, ()) if each not in self._claimed}
            return {number: known for number, known in unclaimed.items() if may_be(number, known)}

        same = []
        if digest.exported_take:
            same = list(candidates(digest.as_take))
        if not same:
            same = [number for number, known in candidates(digest.key).items() if known.agrees_with(digest)]
        if not same:
            same = self._among_recovered(digest, name, candidates)
        if not same:
            return None
        # An episode that was deleted and brought back is one episode under two numbers.
        origin = self._digests[same[0]].origin
        twins = [number for number in same if self._digests[number].origin == origin]
        self._claimed.update(twins)
        return twins[-1]

    def _among_recovered(
        self, digest: EpisodeDigest, name: str, candidates: Callable[[object], ledger.Digests]
    ) -> list[int]:
        """A digest that was made from a table's rows may differ from that of the very files that they came from."""
        parts = [part for part in _telling_parts(digest) if part in self._by_part]
        for part in parts:
            same = [number for number, known in candidates(part).items() if self._is_same_take(known, digest)]
            if same:
                return same
        for part in parts:
            is_distinctive = len(self._by_part[part]) == 1
            for number, known in candidates(part).items():
                doubt = self._doubt(known, digest)
                if doubt and is_distinctive:
                    raise Unsure(
                        f"{name} has the {part[0]} of episode {number} of {self._table}, and may or may not be that "
                        f"episode, which came without a digest: {doubt}. Nothing was changed.",
                        remedy=IF_UNSURE,
                    )
        return []

    def _is_same_take(self, known: EpisodeDigest, digest: EpisodeDigest) -> bool:
        if known.movement != digest.movement:
            return False
        if known.rest != digest.rest:  # as after a label
            may_be_relabelled = known.made_from == "changed rows" or bool(digest.exported_take)
            return may_be_relabelled and known.pictures == digest.pictures
        return known.pictures != digest.pictures and self._recodes_pictures

    def _doubt(self, known: EpisodeDigest, digest: EpisodeDigest) -> str:
        """Why two that differ may be the same all the same."""
        if known.key == digest.key:
            return "an earlier release may have stored its topics otherwise"
        if known.made_from != "changed rows":
            return ""
        if known.movement != digest.movement:
            return "a label may have overwritten its numbers"
        has_deletions = self._notes.episodes < self._notes.next_episode
        if self._table.videos and has_deletions:
            return "`compact` may have cut its videos anew"
        return ""


def _telling_parts(digest: EpisodeDigest) -> list[tuple[str, str]]:
    """Those that two takes hardly ever share, each after the word for it."""
    parts = {"pictures": digest.pictures, "numbers": digest.movement}
    return [(word, part) for word, part in parts.items() if part]
