"""Runs an import. Nothing of it can be read until its one commit."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import closing
from functools import partial

import pyarrow as pa

from .. import runtime
from ..errors import PaimonWindowsError
from ..table.notes import spelled
from ..writing.appends.staging import Before, discard, stage
from ..writing.commits.commit import Commit
from ..writing.commits.committing import Committed, commit
from ..writing.commits.destination import Destination
from ..writing.commits.gaps import JustImported
from ..writing.commits.publishing import publish
from ..writing.commits.staged import StagedEpisodes
from ..writing.recording import EpisodesAndFindings, Recording
from .intake import Intake, warn
from .reshaping.episodes import InputEpisodes, Timing
from .result import Imported, summarise


class Input(ABC):
    """The episodes of some files. Whatever can be checked without reading frames is checked at construction."""

    name: str  # for messages
    intake: Intake
    episode_count: int  # some of which may yet be left out
    timing = Timing()  # it holds once `read` has returned
    detail_schema = pa.schema([])  # further columns for the companion that lists the episodes

    @abstractmethod
    def read(self, before: Before) -> tuple[Recording, InputEpisodes]:
        """Describes the episodes as they suit that table. Their frames are read as the generator is."""

    def details(self) -> Iterable[pa.Table]:
        """The columns of `detail_schema`, with each episode's place in the import as its `episode_index`."""
        return ()

    def before_commit(self) -> None:
        """Commits the tables that the frames refer to."""
        return

    def discard(self) -> None:
        """Takes back what has been staged for those."""
        return


def run(source: Input, destination: Destination, may_extend: bool) -> Imported:
    intake = source.intake
    intake.require_any(source.episode_count, source.name)
    before = Before.at(destination)
    try:
        recording, episodes = source.read(before)
        with runtime.progress("Importing", source.episode_count, "episodes", at_once=True) as bar:
            staged = stage(
                recording, _admitted(episodes, intake), before, may_extend, after_each=partial(bar.update, 1)
            )
        committed = _commit(source, staged, before)
    except BaseException:
        source.discard()
        raise

    (numbers,) = committed.episodes
    try:
        publish(committed.table, JustImported(staged, numbers, source.detail_schema, source.details))
    except PaimonWindowsError as error:
        warn(
            f"The change to {destination} has landed, but its totals and statistics for pypaimon's reader lag behind "
            f"until the next import, or `paimon-windows compact`. {error}"
        )
    if intake.skipped:
        warn(
            f"The import has left out episode {spelled(intake.skipped)} of {source.name}. Its summary and "
            "`Imported.skipped` give the reasons."
        )
    return summarise(committed.table, staged, numbers, intake)


def _admitted(episodes: InputEpisodes, intake: Intake) -> EpisodesAndFindings:
    with closing(episodes):
        while True:
            try:
                episode = next(episodes)
            except StopIteration as end:
                return end.value
            yield from intake.admitted(episode.number, episode.chunks)


def _commit(source: Input, staged: StagedEpisodes, before: Before) -> Committed:
    sender = Commit(before.destination)
    try:
        source.intake.require_any(staged.episode_count, source.name)
        source.before_commit()
        return commit(before.destination, [staged], sender=sender)
    except BaseException:
        if not sender.may_have_landed:
            discard(staged, before)
        raise
