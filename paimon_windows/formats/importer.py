"""Runs an import. Nothing of it can be read until its one commit."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain

import pyarrow as pa

from .. import runtime
from ..errors import PaimonWindowsError
from ..table.lerobot import TASK
from ..table.notes import spelled
from ..writing.appends.staging import Before, discard, stage
from ..writing.commits.commit import Commit
from ..writing.commits.committing import Committed, commit
from ..writing.commits.destination import Destination
from ..writing.commits.gaps import JustImported
from ..writing.commits.publishing import publish
from ..writing.commits.staged import StagedEpisodes
from ..writing.recording import Chunk, EpisodesAndFindings, Recording
from .intake import Intake, warn
from .reshaping.advice import Advice
from .reshaping.appending import require_same_flags
from .reshaping.episodes import InputEpisodes, InputTiming
from .reshaping.options import Reshaping
from .reshaping.step import Reshaper
from .result import Imported, summarise


class Input(ABC):
    """The episodes of some files. Whatever can be checked without reading frames is checked at construction."""

    name: str  # for messages
    intake: Intake
    episode_count: int  # some of which may yet be left out
    timing = InputTiming()  # it holds once `read` has returned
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


def run(source: Input, destination: Destination, may_extend: bool, asked: Reshaping) -> Imported:
    intake = source.intake
    intake.require_any(source.episode_count, source.name)
    before = Before.at(destination)
    try:
        recording, episodes = source.read(before)
        with closing(episodes), Reshaper(asked, recording, source.timing, intake.name_of) as reshaper:
            if may_extend:
                require_same_flags(before, recording, source.timing, reshaper.plan, asked.fps)
            advice = Advice(asked, source.timing)
            staged = _staged(source, reshaper, _admitted(episodes, intake, reshaper, advice), before, may_extend)
        committed = _commit(source, staged, before)
    except BaseException:
        source.discard()
        raise

    (numbers,) = committed.episodes
    try:
        publish(committed.table, _just_imported(source, reshaper, staged, numbers))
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
    intake.notes += reshaper.notes + advice.notes(committed.table)
    return summarise(committed.table, staged, numbers, intake)


def _staged(
    source: Input, reshaper: Reshaper, episodes: EpisodesAndFindings, before: Before, may_extend: bool
) -> StagedEpisodes:
    with closing(episodes), runtime.progress("Importing", source.episode_count, "episodes", at_once=True) as bar:
        resumed = episodes
        if reshaper.plan.features:  # whose shapes only their values show
            first = next(episodes, None)
            if first is None:
                raise source.intake.lack_of_episodes(source.name)
            resumed = _resumed(chain([next(first)], first), episodes)
        return stage(reshaper.settle(), resumed, before, may_extend, after_each=partial(bar.update, 1))


def _admitted(episodes: InputEpisodes, intake: Intake, reshaper: Reshaper, advice: Advice) -> EpisodesAndFindings:
    """Those that come in, reshaped."""
    while True:
        try:
            episode = next(episodes)
        except StopIteration as end:
            return reshaper.finish(end.value)
        yield from intake.admitted(episode.number, reshaper.chunks(episode))
        if episode.number not in intake.skipped:
            advice.look_at(episode)


def _resumed(first: Iterator[Chunk], others: EpisodesAndFindings) -> EpisodesAndFindings:
    yield first
    return (yield from others)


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


def _just_imported(source: Input, reshaper: Reshaper, staged: StagedEpisodes, numbers: range) -> JustImported:
    """Without the details that no longer hold, such as each episode's statistics of a column that has changed."""
    stale = [f"{group}/{column}/" for column in reshaper.plan.replaced for group in ("stats", "videos")]
    if TASK in reshaper.plan.features:
        stale.append("stats/task_index/")
    if reshaper.has_moved_frames:
        stale.append("stats/")

    def current(names: Collection[str]) -> list[str]:
        return [name for name in names if not name.startswith(tuple(stale))]

    def details() -> Iterator[pa.Table]:
        return (part.select(current(part.column_names)) for part in source.details())

    schema = pa.schema(map(source.detail_schema.field, current(source.detail_schema.names)))
    return JustImported(staged, numbers, schema, details)
