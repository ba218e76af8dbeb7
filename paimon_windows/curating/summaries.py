"""A row for each episode, from one pass over the narrow columns. It works on whole batches, in their stored order."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .. import runtime
from ..errors import DataError
from ..table.key_columns import EPISODE, FRAME, TASK_INDEX
from ..table.lerobot import TASK
from ..table.scan.episodes import Selection
from ..table.snapshot import Split
from .differences import differ
from .roles import time_column

BETWEEN_TASKS = " | "
_MOST_TASKS = 5  # that are named of one episode


@dataclass(frozen=True)
class Summaries:
    """Of the episodes that have a selected frame, in order. The tasks and labels are those of all their frames."""

    episodes: pa.Array
    frames: np.ndarray  # that are selected
    fps: np.ndarray  # the table's, or else what the episode's times show, or else NaN
    tasks: pa.Array
    labels: dict[str, pa.Array]  # those that are the same throughout every episode


class _BatchSummary(NamedTuple):
    """What one batch has of some episodes. All but `tasks` have a row for each of those."""

    counts: pa.Table
    labels: dict[str, pa.Array]  # of the episode's first row
    varies: dict[str, np.ndarray]
    tasks: pa.Table  # a row for each frame at which one begins


def summarise(selection: Selection, candidates: Sequence[str]) -> Summaries:
    """`candidates` are the columns that may be labels. An episode that the source names may be missing."""
    reader = _BatchReader(selection, candidates)
    splits = selection.splits()
    rows = sum(split.stored_rows for split in splits)
    threads = 1 if selection.snapshot.is_local else selection.snapshot.useful_threads
    by_split = runtime.each(reader.parts_of, splits, threads, "Listing", rows, timed=False)
    parts = [part for own in by_split for part in own] or [reader.empty_part()]

    counts = pa.concat_tables(part.counts for part in parts)
    aggregates = [("all", "sum"), ("selected", "sum"), ("earliest", "min"), ("latest", "max")]
    totals = counts.group_by(EPISODE, use_threads=False).aggregate(aggregates)
    totals = totals.filter(pc.greater(totals["selected_sum"], 0)).sort_by(EPISODE)
    episodes = totals[EPISODE].combine_chunks()
    return Summaries(
        episodes=episodes,
        frames=np.asarray(totals["selected_sum"]),
        fps=_rates(selection, totals),
        tasks=_task_texts(selection, episodes, pa.concat_tables(part.tasks for part in parts)),
        labels=_constant_labels(reader.remaining(), parts, counts[EPISODE].combine_chunks(), episodes),
    )


class _BatchReader:
    """Threads share it. A column that is seen to vary within an episode is not read again."""

    def __init__(self, selection: Selection, candidates: Sequence[str]):
        self._selection = selection
        self._candidates = candidates
        self._varying: set[str] = set()
        self._task_column = None
        if TASK in selection.types:
            self._task_column = TASK_INDEX if selection.joins_tasks else TASK
        self._time_column = None
        times = time_column(selection)
        if times is not None and not selection.tables.metadata.fps:
            self._time_column, _ = times
        self._named = None
        if selection.source.episodes is not None:
            self._named = _of_type(selection.source.episodes, selection.types[EPISODE])

    def remaining(self) -> list[str]:
        return [name for name in self._candidates if name not in self._varying]

    def _columns(self, labels: Sequence[str]) -> list[str]:
        return [*labels, *filter(None, [self._task_column, self._time_column])]

    def parts_of(self, split: Split) -> list[_BatchSummary]:
        labels = self.remaining()
        parts = []
        with closing(self._selection.batches(split, self._columns(labels))) as batches:
            for batch, passes in batches:
                rows = self._wanted_rows(batch, passes)
                if rows is None:
                    parts.append(self._part(batch, passes, labels))
                else:
                    parts.append(self._part(batch.take(rows), passes[rows], labels))
                runtime.advance(len(batch))
        return parts

    def empty_part(self) -> _BatchSummary:
        labels = self.remaining()
        names = [EPISODE, FRAME, *self._columns(labels)]
        batch = pa.record_batch({name: pa.nulls(0, self._selection.types[name]) for name in names})
        return self._part(batch, np.zeros(0, bool), labels)

    def _wanted_rows(self, batch: pa.RecordBatch, passes: np.ndarray) -> np.ndarray | None:
        """Those of the named episodes, in the order of their keys. None if that is all rows as they are."""
        episodes = batch[EPISODE]
        is_wanted = np.ones(len(batch), bool)
        if self._named is not None:
            is_wanted &= np.asarray(pc.is_in(episodes, self._named))
        if episodes.null_count or batch[FRAME].null_count:
            has_keys = np.asarray(pc.and_(episodes.is_valid(), batch[FRAME].is_valid()))
            if (is_wanted & passes & ~has_keys).any():
                raise DataError(
                    f"Some rows of {self._selection.snapshot.location} have no {EPISODE} or no {FRAME}.",
                    EPISODE,
                    remedy=f'Skip them with where="{EPISODE} IS NOT NULL AND {FRAME} IS NOT NULL".',
                )
            is_wanted &= has_keys
        if is_wanted.all() and not pc.less(episodes[1:], episodes[:-1]).true_count:
            return None
        rows = np.flatnonzero(is_wanted)
        order = pc.sort_indices(episodes.take(rows))
        return rows[np.asarray(order)]

    def _part(self, batch: pa.RecordBatch, passes: np.ndarray, labels: Sequence[str]) -> _BatchSummary:
        """The rows of each episode are neighbours."""
        is_first = _is_new(batch[EPISODE])
        starts = np.flatnonzero(is_first)
        times = np.full(len(batch), np.nan)
        if self._time_column is not None:
            times = np.asarray(batch[self._time_column].cast(pa.float64(), safe=False))
        selected = np.add.reduceat(passes, starts, dtype=np.int64)
        counts = {
            EPISODE: batch[EPISODE].take(starts),
            "all": np.diff(starts, append=len(batch)),
            "selected": selected,
            "earliest": np.fmin.reduceat(times, starts),
            "latest": np.fmax.reduceat(times, starts),
        }

        varies = {}
        for name in labels:
            varies[name] = np.logical_or.reduceat(_is_new(batch[name]) & ~is_first, starts)
            if varies[name][selected > 0].any():
                self._varying.add(name)
        firsts = {name: batch[name].take(starts) for name in labels}
        return _BatchSummary(pa.table(counts), firsts, varies, self._task_starts(batch, is_first))

    def _task_starts(self, batch: pa.RecordBatch, is_first: np.ndarray) -> pa.Table:
        tasks = pa.nulls(len(batch), pa.string())
        if self._task_column is not None:
            tasks = batch[self._task_column]
        frames = np.asarray(batch[FRAME], np.int64)
        goes_back = np.diff(frames, prepend=frames[:1]) < 0
        begins = np.flatnonzero(is_first | goes_back | _is_new(tasks))
        return pa.table({EPISODE: batch[EPISODE].take(begins), FRAME: frames[begins], TASK: tasks.take(begins)})


def _of_type(keys: Sequence[int | str], kind: pa.DataType) -> pa.Array:
    """Those of the keys that a column of that type could have."""
    if pa.types.is_integer(kind):
        return pa.array([key for key in keys if isinstance(key, int) and abs(key) < 2**63], pa.int64())
    return pa.array([key for key in keys if isinstance(key, str)], pa.string())


def _is_new(values: pa.Array) -> np.ndarray:
    """Whether each differs from the one before, as the first does."""
    is_new = np.ones(len(values), bool)
    is_new[1:] = differ(values[:-1], values[1:])
    return is_new


def _rates(selection: Selection, totals: pa.Table) -> np.ndarray:
    stated = selection.tables.metadata.fps
    times = time_column(selection)
    if stated or times is None:
        return np.full(len(totals), stated or np.nan, np.float64)
    _, unit_seconds = times
    steps = np.asarray(totals["all_sum"]) - 1
    seconds = (np.asarray(totals["latest_max"]) - np.asarray(totals["earliest_min"])) * unit_seconds
    advances = np.isfinite(seconds) & (seconds > 0)
    return np.divide(steps, seconds, out=np.full(len(totals), np.nan), where=advances)


def _task_texts(selection: Selection, episodes: pa.Array, starts: pa.Table) -> pa.Array:
    """An episode with several tasks has them in their order."""
    starts = starts.sort_by([(EPISODE, "ascending"), (FRAME, "ascending")])
    tasks = starts[TASK].combine_chunks()
    if selection.joins_tasks:
        tasks = selection.tasks_of(tasks)

    texts = {}
    for episode, pairs in groupby(
        zip(starts[EPISODE].to_pylist(), tasks.to_pylist(), strict=True), lambda pair: pair[0]
    ):
        distinct = list(dict.fromkeys(str(task) for _, task in pairs if task is not None))
        if len(distinct) > _MOST_TASKS:
            distinct[_MOST_TASKS:] = ["..."]
        if distinct:
            texts[episode] = BETWEEN_TASKS.join(distinct)
    return pa.array([texts.get(episode) for episode in episodes.to_pylist()], pa.string())


def _constant_labels(
    names: Sequence[str], parts: Sequence[_BatchSummary], episode_of_row: pa.Array, episodes: pa.Array
) -> dict[str, pa.Array]:
    """`episode_of_row` counts through all parts, several of which may have one episode."""
    places = pc.index_in(episode_of_row, episodes)
    listed_rows = np.flatnonzero(np.asarray(places.is_valid()))
    first_rows = pc.index_in(episodes, episode_of_row)

    labels = {}
    for name in names:
        values = pa.concat_arrays([part.labels[name] for part in parts])
        varies = np.concatenate([part.varies[name] for part in parts])
        label = values.take(first_rows)
        parts_differ = differ(values.take(listed_rows), label.take(places.drop_null()))
        if not (varies[listed_rows].any() or parts_differ.any()):
            labels[name] = label
    return labels
