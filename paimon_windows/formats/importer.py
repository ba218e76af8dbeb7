"""Runs an import. Nothing of it can be read until its one commit."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing, suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import chain

import pyarrow as pa

from .. import runtime
from ..errors import PaimonWindowsError
from ..table.lerobot import TASK
from ..table.notes import spelled
from ..writing.appends.staging import Before, discard, stage
from ..writing.commits import totals
from ..writing.commits.commit import Commit
from ..writing.commits.committing import Committed, commit
from ..writing.commits.destination import Destination
from ..writing.commits.gaps import JustImported
from ..writing.commits.publishing import publish
from ..writing.commits.rivals import Overtaken, Rivals
from ..writing.commits.staged import StagedEpisodes
from ..writing.recording import Chunk, EpisodesAndFindings, Recording
from .intake import Intake, warn
from .reshaping.advice import Advice
from .reshaping.appending import require_same_flags
from .reshaping.episodes import InputEpisodes, InputTiming
from .reshaping.options import Reshaping
from .reshaping.step import Reshaper
from .result import Imported, summarise
from .sieve import Sieve


class Input(ABC):
    """The episodes of some files. Whatever can be checked without reading frames is checked at construction."""

    name: str  # for messages
    intake: Intake
    episode_count: int  # some of which may yet be left out
    timing = InputTiming()  # it holds once `read` has returned
    noun = "import"  # for messages
    recodes_pictures = False  # whether the files' pictures are decoded and encoded again
    has_fixed_places = False  # whether the files number their episodes, and a new one always comes last
    detail_schema = pa.schema([])  # further columns for the companion that lists the episodes

    @abstractmethod
    def read(self, before: Before) -> tuple[Recording, InputEpisodes]:
        """Describes the episodes as they suit that table. Their frames are read as the generator is."""

    def reshaping(self, asked: Reshaping) -> Reshaping:
        """What is left to do of that, once `read` has returned."""
        return asked

    def new_among(self, episodes: InputEpisodes, recording: Recording, before: Before, appends: bool) -> InputEpisodes:
        """Without those that the table has had, and with the others' digests among the findings."""
        sieve = Sieve(recording, self.timing, before, self.intake)
        return sieve.new_among(episodes, appends, self.recodes_pictures, self.has_fixed_places)

    def spelled(self, numbers: Collection[int]) -> str:
        """Some episodes, as `--episodes` takes them."""
        return spelled(numbers)

    def details(self) -> Iterable[pa.Table]:
        """The columns of `detail_schema`, with each episode's place in the import as its `episode_index`."""
        return ()

    def before_commit(self) -> None:
        """Commits the tables that the frames refer to."""
        return

    def discard(self) -> None:
        """Takes back what has been staged for those."""
        return


def run(
    open_input: Callable[[Intake], Input], intake: Intake, destination: Destination, may_extend: bool, asked: Reshaping
) -> Imported:
    """It starts over if another writer adds some of the same episodes first."""
    while True:
        with suppress(Overtaken):
            return _attempt(open_input(deepcopy(intake)), destination, may_extend, asked)


def _attempt(source: Input, destination: Destination, may_extend: bool, asked: Reshaping) -> Imported:
    intake = source.intake
    intake.require_any(source.episode_count, source.name)
    before = Before.at(destination)
    try:
        recording, episodes = source.read(before)
        asked = source.reshaping(asked)
        with (
            closing(episodes),
            closing(source.new_among(episodes, recording, before, may_extend)) as new_episodes,
            Reshaper(asked, recording, source.timing, intake.name_of) as reshaper,
        ):
            if may_extend:
                require_same_flags(before, recording, source.timing, reshaper.plan, asked.fps)
            advice = Advice(asked, source.timing)
            staged = _staged(source, reshaper, _admitted(new_episodes, intake, reshaper, advice), before, may_extend)
        if staged is None:
            return _without_new_episodes(source, recording, before)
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
    _warn_of_faulty_episodes(source)
    intake.notes += reshaper.notes
    table_fps = before.info.get("fps")
    if table_fps and not staged.findings.fps:
        intake.notes.append(f"{source.name} has no fps, and is taken to be at the table's {table_fps:g}.")
    if not recording.is_copy:
        intake.notes += advice.notes(committed.table)
    return summarise(committed.table, staged.recording, numbers, staged.frame_count, intake)


def _without_new_episodes(source: Input, recording: Recording, before: Before) -> Imported:
    """The table stays as it is."""
    if before.table is None or not source.intake.known:
        raise source.intake.lack_of_episodes(source.name)
    _warn_of_faulty_episodes(source)
    next_episode = totals.notes_of(before.table).next_episode
    stored = replace(recording, schema=before.table.schema)
    return summarise(before.table, stored, range(next_episode, next_episode), 0, source.intake)


def _warn_of_faulty_episodes(source: Input) -> None:
    faulty = source.intake.skipped.keys() - source.intake.known
    if faulty:
        warn(
            f"The {source.noun} has left out episode {source.spelled(faulty)}. Its summary and "
            "`Imported.skipped` give the reasons."
        )


def _staged(
    source: Input, reshaper: Reshaper, episodes: EpisodesAndFindings, before: Before, may_extend: bool
) -> StagedEpisodes | None:
    """None if no episode comes in."""
    title = f"{source.noun.capitalize()}ing"
    count = source.episode_count - len(source.intake.known)
    with closing(episodes), runtime.progress(title, count, "episodes", at_once=True) as bar:
        source.intake.after_known = partial(bar.update, 1)
        resumed = episodes
        if reshaper.plan.features:  # whose shapes only their values show
            first = next(episodes, None)
            if first is None:
                return None
            resumed = _resumed(chain([next(first)], first), episodes)
        staged = stage(reshaper.settle(), resumed, before, may_extend, after_each=partial(bar.update, 1))
    if not staged.episode_count:
        return None
    return staged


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
        if source.timing.streams:  # whose rows would be left behind in their tables
            Rivals([staged]).look_at(before.destination)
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
