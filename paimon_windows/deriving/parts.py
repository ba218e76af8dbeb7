"""The work of one rank: the parts of episodes that lack a column, and the ids of their rows."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from .. import runtime
from ..errors import ArgumentError, DataError
from ..loader.ranks import Ranks
from ..table.key_columns import EPISODE, FRAME
from ..table.paimon import data_files
from ..table.scan.groups import FileGroup
from ..writing.commits.open_table import OpenTable
from .inputs import Inputs

# Gives for each column, and each position in the group, whether a value is to be computed.
FindLacking = Callable[[OpenTable, FileGroup], dict[str, np.ndarray]]


class RankPlace(NamedTuple):
    rank: int
    world_size: int

    @classmethod
    def of(cls, rank: int | None, world_size: int | None) -> RankPlace:
        ranks = Ranks(rank, world_size, None)
        if ranks.lacks_group_under_launcher:
            raise ArgumentError(
                "WORLD_SIZE is set, but torch.distributed is not initialised, so every rank computes all episodes.",
                remedy=(
                    "To divide them, call init_process_group first, or pass rank= and world_size=. To compute them all "
                    "here, pass world_size=1."
                ),
            )
        return cls(*ranks.place())


@dataclass(frozen=True, eq=False)
class EpisodePart:
    """An unbroken part of an episode, which is all of it unless `where=` leaves gaps. It is computed whole."""

    episode: int
    frames: range
    row_ids: list[range]  # of those frames in order, with a range for each file group
    lacking: list[str]  # the columns that some of its frames have no value in


class _RowRun(NamedTuple):
    """Neighbouring live rows of one file group that hold consecutive frames of one episode."""

    episode: int
    first_frame: int
    row_ids: range
    is_lacking: dict[str, np.ndarray]  # by column, for each row

    def within(self, frames: range) -> _RowRun:
        rows = slice(max(0, frames.start - self.first_frame), max(0, frames.stop - self.first_frame))
        is_lacking = {column: each[rows] for column, each in self.is_lacking.items()}
        return _RowRun(self.episode, self.first_frame + rows.start, self.row_ids[rows], is_lacking)


def find_parts(inputs: Inputs, place: RankPlace, find_lacking: FindLacking) -> list[EpisodePart]:
    """In the order of the episodes."""
    sequences = inputs.sequences()
    own = _share_of(place, {episode for episode, _ in sequences}, inputs.source.episodes)
    if not own:
        return []
    runs = _runs_by_episode(inputs.table, own, find_lacking)

    parts = []
    for episode, frames in sequences:
        if episode not in own:
            continue
        pieces = [piece for run in runs[episode] if (piece := run.within(frames)).row_ids]
        _require_single_rows(episode, frames, pieces)
        columns = pieces[0].is_lacking
        lacking = [column for column in columns if any(piece.is_lacking[column].any() for piece in pieces)]
        if lacking:
            parts.append(EpisodePart(episode, frames, [piece.row_ids for piece in pieces], lacking))
    return parts


def _share_of(place: RankPlace, selected: set[int], listed: Sequence[int | str] | None) -> set[int]:
    """Ranks may start at different times and so see different versions. No share depends on what the table has."""
    if listed is None:
        return {episode for episode in selected if episode % place.world_size == place.rank}
    return selected.intersection(listed[place.rank :: place.world_size])


def _runs_by_episode(
    table: OpenTable, episodes: Collection[int], find_lacking: FindLacking
) -> dict[int, list[_RowRun]]:
    """Each episode's are in the order of its frames."""
    groups = table.contents.groups(episodes)
    threads = data_files.useful_threads(table.table)
    runs_in = partial(_runs_in, table, find_lacking)
    found = runtime.each(runs_in, groups, threads, "Looking for values", 0, timed=False)
    runs: dict[int, list[_RowRun]] = {episode: [] for episode in episodes}
    for run in sorted(chain.from_iterable(found), key=lambda run: run.first_frame):
        if run.episode in runs:
            runs[run.episode].append(run)
    return runs


def _runs_in(table: OpenTable, find_lacking: FindLacking, group: FileGroup) -> list[_RowRun]:
    keys = table.contents.read(group, [EPISODE, FRAME])
    episodes = np.asarray(keys[EPISODE])
    frames = np.asarray(keys[FRAME])
    is_live = table.contents.is_live(group)
    is_lacking = find_lacking(table, group)

    goes_on = (np.diff(episodes) == 0) & (np.diff(frames) == 1) & (is_live[1:] == is_live[:-1])
    starts = np.flatnonzero(np.append(True, ~goes_on)).tolist()
    runs = []
    for start, stop in pairwise([*starts, group.row_count]):
        if is_live[start]:
            own = {column: each[start:stop] for column, each in is_lacking.items()}
            runs.append(_RowRun(int(episodes[start]), int(frames[start]), group.row_ids[start:stop], own))
    return runs


def _require_single_rows(episode: int, frames: range, pieces: Sequence[_RowRun]) -> None:
    """A dataset takes a frame that is stored twice if `where=` selects one copy, but that does not tell its row."""
    if sum(len(piece.row_ids) for piece in pieces) != len(frames):
        raise DataError(
            f"Some frames of episode {episode} are stored more than once.",
            FRAME,
            episode,
            remedy="Remove the duplicate rows, or leave the episode out.",
        )
