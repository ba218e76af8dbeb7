"""The unbroken parts of episodes that a `Source` selects, each of which becomes an episode, and their digests."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from ... import runtime
from ...errors import DamagedFileError, MissingFileError
from ...table.scan.episodes import Episode, Selection
from ...table.scan.ordering import EpisodeKey
from ...table.source import Source
from ...writing.appends.staging import Before
from ...writing.commits.destination import Destination
from ...writing.commits.open_table import OpenTable
from ...writing.identity import ledger, recovery
from ...writing.identity.episode_digest import EpisodeDigest, short_digest
from ...writing.identity.matching import KnownEpisodes
from ...writing.stored.frames import as_of_its_time, whole_episodes
from ..intake import Intake
from ..sieve import reason_for


class SelectedParts:
    """A part's number is its place in `episodes`."""

    def __init__(self, source: Source):
        self.selection = Selection(as_of_its_time(source))
        self.episodes: list[Episode] = []
        with runtime.progress("Indexing", 0, "frames") as bar:
            for episode in self.selection.episodes():
                self.episodes.append(episode)
                bar.update(len(episode.frames))

        self._lengths: Counter[EpisodeKey] = Counter()  # of the whole episodes
        for episode in self.episodes:
            self._lengths[episode.key] += len(episode.frames)
        if source.where:
            self._lengths = Counter(Selection(whole_episodes(source, self._lengths)).frame_counts())

    def is_whole(self, part: Episode) -> bool:
        return len(part.frames) == self._lengths[part.key]

    def begins_episode(self, part: Episode) -> bool:
        return part.frames.start == 0 or self.is_whole(part)

    def ends_episode(self, part: Episode) -> bool:
        return part.frames.stop >= self._lengths[part.key]

    def name_of(self, part: Episode) -> str:
        """For messages, at the start of a sentence."""
        name = f"Episode {part.key!r}"
        if not self.is_whole(part):
            name += f", frames {part.frames[0]} to {part.frames[-1]},"
        return f"{name} of {self.selection.snapshot.location}"

    @property
    def are_all_there_ever_were(self) -> bool:
        notes = self.selection.snapshot.notes
        return notes is not None and len(self.episodes) == notes.next_episode and all(map(self.is_whole, self.episodes))

    @cached_property
    def _table(self) -> OpenTable:
        snapshot = self.selection.snapshot
        return OpenTable(Destination(snapshot.location, "", ""), snapshot.paimon_table, snapshot.stored)

    @cached_property
    def _digests(self) -> recovery.ByKey:
        """Of the selected episodes, and of the others as far as the table has noted them."""
        snapshot = self.selection.snapshot
        table = self._table
        digests: recovery.ByKey = {}
        with suppress(MissingFileError, DamagedFileError):  # the rows give them too
            digests.update(ledger.read_noted(table, ledger.head_of(table, snapshot.notes)).items())
        if not digests.keys() >= self._lengths.keys():
            digests = dict(ledger.read_found(table).digests.items()) | digests
        lacking = self._lengths.keys() - digests.keys()
        if lacking:
            digests |= recovery.recovered(table, self.selection.source, lacking)
        return digests

    @cached_property
    def _takes(self) -> set[tuple[object, int | None]]:
        return {(digest.key, digest.origin) for digest in self._digests.values()}

    @cached_property
    def _unread(self) -> dict[int | None, EpisodeKey]:
        """The episodes that are not selected and have no digest, by the origin that one would have."""
        keys = Selection(whole_episodes(self.selection.source, None)).frame_counts()
        return {recovery.origin_of(key): key for key in keys if key not in self._digests}

    def _is_another_take(self, stored: EpisodeDigest, part: Episode) -> bool:
        """Whether an episode that resembles that part has come from another episode of the source."""
        own = self._digests.get(part.key)
        if own is None or stored.origin == own.origin:
            return False
        if stored.origin in self._unread:
            found = recovery.recovered(self._table, self.selection.source, [self._unread.pop(stored.origin)])
            self._takes.update((digest.key, digest.origin) for digest in found.values())
        return (own.key, stored.origin) in self._takes or (stored.key, stored.origin) in self._takes

    def digest_of(self, part: Episode) -> EpisodeDigest:
        digest = self._digests.get(part.key)
        if digest is None:  # one of its files is damaged, which a copy without that column does not mind
            digest = EpisodeDigest("", "", short_digest(self.selection.snapshot.path, part.key))
        if self.is_whole(part):
            return digest
        return digest.of_frames(part.frames)

    def new_ones(self, before: Before, intake: Intake, appends: bool) -> dict[int, EpisodeDigest]:
        """By their numbers. It notes the others in `intake`."""
        digests = dict(enumerate(map(self.digest_of, self.episodes)))
        if intake.again:  # each then counts as a take of its own
            return {number: replace(digest, origin=None) for number, digest in digests.items()}
        if not appends or before.table is None or before.table.snapshot is None:
            return digests

        only = None
        if before.destination.location == self.selection.snapshot.location:  # which has given each its own number
            only = [key for key in self._lengths if isinstance(key, int)]
        known = KnownEpisodes(before.table, only)
        for number, digest in digests.items():
            part = self.episodes[number]

            def may_be(stored_number: int, stored: EpisodeDigest, part: Episode = part) -> bool:
                """A deleted one comes back. So does one whose equal is another episode of the source."""
                return stored_number in known.live and not self._is_another_take(stored, part)

            found = known.claim(digest, self.name_of(part), may_be)
            if found is not None:
                intake.leave_out_known(number, reason_for(known, found))
        return {number: digest for number, digest in digests.items() if number not in intake.skipped}
