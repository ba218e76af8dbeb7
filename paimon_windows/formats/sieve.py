"""Makes the digests of an import's episodes, and leaves out those that the table has, or has had."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ..table.notes import spelled
from ..writing.appends.staging import Before
from ..writing.identity.episode_digest import EpisodeDigest
from ..writing.identity.hashing import EpisodeHasher
from ..writing.identity.matching import IF_UNSURE, KnownEpisodes, Unsure
from ..writing.recording import Chunk, Recording
from .intake import Intake
from .reshaping.episodes import InputEpisode, InputEpisodes, InputTiming
from .spool import Spool

_AGAIN = "--again (again=True) takes it all the same."


def reason_for(known: KnownEpisodes, number: int) -> str:
    """For `Imported.skipped`."""
    if number in known.live:
        return f"The table has it already, as episode {number}."
    return f"It was deleted from the table, as episode {number}. {_AGAIN}"


class Sieve:
    def __init__(self, recording: Recording, timing: InputTiming, before: Before, intake: Intake):
        self._hasher = EpisodeHasher(recording, before.schema)
        self._name = recording.name
        self._clock = timing.clock
        self._table = before.table
        self._intake = intake
        self._digests: list[EpisodeDigest] = []  # of those that have come in

    def new_among(
        self, episodes: InputEpisodes, appends: bool, recodes_pictures: bool, has_fixed_places: bool
    ) -> InputEpisodes:
        must_be_new = appends and not self._intake.again
        gaps = None
        if must_be_new and self._table is not None and self._table.snapshot is not None:
            known = KnownEpisodes(self._table, recodes_pictures=recodes_pictures)
            gaps = _UntracedGaps(known, has_fixed_places)

        while True:
            try:
                episode = next(episodes)
            except StopIteration as end:
                findings = end.value
                break
            if gaps is None:
                yield from self._hashed_on_its_way(episode)
            else:
                yield from self._unless_known(episode, known, gaps)

        if gaps is not None and gaps.doubtful:
            raise Unsure(
                f"Episode {spelled(gaps.doubtful)} of {self._name} may or may not have been deleted from "
                f"{self._table}, which has no digest of the episodes that it had in that place. Nothing was changed.",
                remedy=IF_UNSURE,
            )
        return replace(
            findings,
            drops_unused_texts=bool(self._intake.known),  # or those of deleted episodes would come back
            digests=tuple(self._digests),
            must_be_new=must_be_new,
        )

    def _hashed_on_its_way(self, episode: InputEpisode) -> Iterator[InputEpisode]:
        finished = []

        def chunks() -> Iterator[Chunk]:
            yield from self._hasher.watching(episode.chunks)
            finished.append(self._finished(episode))

        self._hasher.begin()
        yield episode._replace(chunks=chunks())
        if episode.number not in self._intake.skipped:
            (digest,) = finished
            self._digests.append(digest)

    def _unless_known(self, episode: InputEpisode, known: KnownEpisodes, gaps: _UntracedGaps) -> Iterator[InputEpisode]:
        """It is put aside until its digest is known."""
        intake = self._intake
        self._hasher.begin()
        with Spool() as spool:
            with intake.reading(episode.number):
                for chunk in self._hasher.watching(episode.chunks):
                    spool.add(chunk)
                digest = self._finished(episode)
            if episode.number in intake.skipped:
                return

            number = known.claim(digest, episode.name)
            if number is None:
                number = gaps.place_of_unknown(episode.number)
            else:
                gaps.note_known(episode.number, number)
            if number is not None:
                intake.leave_out_known(episode.number, reason_for(known, number))
                return
            yield episode._replace(chunks=spool.chunks())
        if episode.number not in intake.skipped:
            self._digests.append(digest)

    def _finished(self, episode: InputEpisode) -> EpisodeDigest:
        for name, readings in episode.streams.items():
            if name != self._clock:
                for chunk in readings.chunks():
                    self._hasher.topic(name).add(chunk)
        has_all_topics = bool(episode.streams) and not self._intake.skip
        return replace(self._hasher.finish(), has_all_topics=has_all_topics, exported_take=episode.exported_take)


class _UntracedGaps:
    """An earlier release leaves nothing of a deleted episode but its number, so only its place can tell it.

    in the files    0   1   2   3   4
    in the table    7       9               1 was deleted as 8, as it lies between two that are known
                                ^           3 is in doubt if the table has given out 10, and lacks it

    Without fixed places 1 is in doubt too, as a bad take is often recorded again under its file's name.
    """

    def __init__(self, known: KnownEpisodes, has_fixed_places: bool):
        self._known = known
        self._has_fixed_places = has_fixed_places
        self._shift: int | None = None  # from the files' number of the last known episode to the table's
        self._presumed: list[int] = []  # since that one: those that are left out as deleted
        self._admitted: list[int] = []  # and the others
        self._doubtful: list[int] = []

    @property
    def doubtful(self) -> list[int]:
        return [*self._doubtful, *self._presumed]

    def place_of_unknown(self, own: int) -> int | None:
        """The table's number for an episode whose digest it lacks, if it seems to have been deleted."""
        if self._shift is not None and self._known.is_untraced(own + self._shift):
            self._presumed.append(own)
            return own + self._shift
        self._admitted.append(own)
        return None

    def note_known(self, own: int, number: int) -> None:
        shift = number - own
        if shift != self._shift or not self._has_fixed_places:
            self._doubtful += self._presumed
        if shift != self._shift:
            self._doubtful += [earlier for earlier in self._admitted if self._known.is_untraced(earlier + shift)]
        self._shift = shift
        self._presumed = []
        self._admitted = []
