"""Commits ended takes in order and each exactly once, and keeps those that it could not commit yet."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from itertools import takewhile

from ... import arguments
from ...errors import MissingFileError, PaimonWindowsWarning, StorageError, TableError
from ...table.notes import spelled
from ..appends.staging import Before, discard
from ..commits.commit import Commit
from ..commits.committing import commit
from ..commits.destination import Destination
from ..commits.outcome import UnknownOutcome
from ..commits.staged import StagedEpisodes
from .take_staging import stage_takes
from .takes import Take


@dataclass(frozen=True)
class _UnderWay:
    """The commit of the first takes in the queue, which may have landed."""

    staged: StagedEpisodes
    before: Before
    sender: Commit


class CommitQueue:
    """It lives as long as its process. `committed` has the numbers of the episodes that have landed."""

    def __init__(self, destination: Destination):
        self.committed: list[int] = []
        self._destination = destination
        self._takes: list[Take] = []
        self._under_way: _UnderWay | None = None

    def __len__(self) -> int:
        return len(self._takes)

    def put(self, take: Take) -> None:
        """The take is the queue's from here on. Putting the last one again, as after Ctrl-C, does nothing."""
        if take not in self._takes[-1:]:
            self._takes.append(take)

    def flush(self) -> None:
        """Commits all takes. After a failure it can be called again."""
        try:
            while self._takes:
                self._commit_first_or_start_over()
        except (StorageError, TableError) as error:
            kept = (
                f"The {len(self):,} ended episodes are kept, and the next end_episode() or close() commits them. "
                f"Until then their files are in {self._folders()}."
            )
            raise error.reworded(remedy=f"{error.remedy} {kept}".strip()) from error.__cause__

    def _commit_first_or_start_over(self) -> None:
        try:
            self._commit_first()
        except UnknownOutcome:
            self._give_up_asking()
        except MissingFileError:  # what an earlier call has staged is gone, but the takes are still here
            if self._under_way is not None:
                raise
            self._commit_first()

    def _commit_first(self) -> None:
        """Commits as many of the takes as have the columns of the first."""
        if self._under_way is None:
            kinds = self._takes[0].layout.kinds
            takes = list(takewhile(lambda take: take.layout.kinds == kinds, self._takes))
            before = Before.at(self._destination)
            self._under_way = _UnderWay(stage_takes(takes, before), before, Commit(self._destination))

        under_way = self._under_way
        try:
            (episodes,) = commit(self._destination, [under_way.staged], sender=under_way.sender).episodes
        except BaseException:
            if not under_way.sender.may_have_landed:
                self._under_way = None
                discard(under_way.staged, under_way.before)
            raise

        done = self._takes[: len(episodes)]
        # In one statement, so that Ctrl-C cannot leave the takes in the queue after their commit is forgotten.
        self._takes, self._under_way = self._takes[len(episodes) :], None
        self.committed += episodes
        for take in done:
            take.remove()

    def _give_up_asking(self) -> None:
        """An episode that is there twice can be deleted, and one that is lost cannot be brought back."""
        if self._under_way is None:  # it was the commit of a new task's text, which does no harm twice
            return
        episodes = self._under_way.sender.sent_episodes
        self._under_way = None
        warnings.warn(
            f"The answer to a commit to {self._destination} was lost, and another program has expired all that could "
            f"tell whether it landed. It is made again. If episode {spelled(episodes)} has the same frames as a new "
            "one, delete it.",
            PaimonWindowsWarning,
            stacklevel=5,
        )

    def _folders(self) -> str:
        return arguments.listing((str(take.folder) for take in self._takes), 3)

    def __del__(self) -> None:
        if self._takes:
            warnings.warn(
                f"{len(self):,} ended episodes were not committed to {self._destination}, as close() failed or was "
                f"never called. Their files are in {self._folders()}.",
                PaimonWindowsWarning,
                stacklevel=1,
            )
