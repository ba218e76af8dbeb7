"""From the outline of a table's splits to the index of the episodes that a dataset selects."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ... import arguments
from ...errors import ArgumentError, NoWindows
from ...plan.frames import FrameIndex, Ranges, Runs, bounds_of, containing
from ...plan.spec import WindowSpec
from ...plan.times import Clock
from ...plan.window_arguments import TIME_HINT
from ...table.filters import Filter
from ...table.index.clocks import clock_of
from ...table.index.outlines import FrameRuns, TimeRuns
from ...table.index.timelines import timeline_of
from ..arguments import EpisodeKey, Holdout
from .spans import NarrowableRows, SpanFinder, TestedSpans

TypeOf = Callable[[str], pa.DataType]  # gives the type of a column


def select_frames(
    spec: WindowSpec,
    spans: SpanFinder,
    clock: Clock | None,
    where: Filter | None,
    episodes: Sequence[EpisodeKey] | None,
    holdouts: Sequence[Holdout],
) -> FrameIndex | None:
    """None if no row passes. `spans.rows` is narrowed to the splits that hold any selected frame."""
    rows = spans.rows
    own_filter = own_part(where, spans.looked_up)
    outline: TimeRuns | FrameRuns
    if spec.is_ordered_by_time and clock:
        outline = TimeRuns(spec.keys, clock, own_filter, is_stream=False)
        group = "key 0"
    else:
        outline = FrameRuns(spec.keys, own_filter)
        group = "group"
    lines = rows.outline(outline)

    tested = None
    if where is not None and where is not own_filter:  # it needs the lookups, which the outline knows nothing of
        tested = spans.passing(where)
    passing_lines = _passing_parts(lines, tested)
    if not len(passing_lines):
        return None

    keys = passing_lines[group].unique().sort()
    known = keys.to_numpy(zero_copy_only=False)
    if known.dtype != object:
        known = known.astype(np.int64)
    name = rows.name if where is None else f"{rows.name}, filtered by where=,"
    is_selected = _selected_episodes(spec, known, episodes, holdouts, name)

    def numbered(lines: pa.Table) -> tuple[pa.Table, np.ndarray]:
        """The lines of the selected episodes, and the number of each one's episode among those."""
        lines = _passing_parts(lines, tested)
        numbers = pc.index_in(lines[group], keys.filter(is_selected))
        return lines.filter(numbers.is_valid()), np.asarray(numbers.drop_null(), np.int64)

    if isinstance(outline, TimeRuns):
        runs = timeline_of(rows, outline, lines, numbered).runs()
    else:
        runs = _runs_of(*numbered(lines), spec)
    runs = narrowed(runs, rows)
    return FrameIndex(runs, known[is_selected], rows.bounds, spec, is_filtered=where is not None)


def _runs_of(lines: pa.Table, episode: np.ndarray, spec: WindowSpec) -> Runs:
    length = np.asarray(lines["length"], np.int64)
    if spec.keys:
        frame = np.asarray(lines["frame"], np.int64)
    else:  # the selected rows are counted
        frame = bounds_of(length)[:-1]
    return Runs(episode, frame, np.asarray(lines["row"], np.int64), length)


def own_part(where: Filter | None, looked_up: Collection[str]) -> Filter | None:
    """What can be tested without the lookups."""
    if where is None:
        return None
    return where.required_within([name for name in where.columns if name not in looked_up])


def narrowed(runs: Runs, rows: NarrowableRows) -> Runs:
    """Narrows `rows` to the splits of those runs, and numbers the runs' rows through these."""
    old_bounds = rows.bounds
    splits, _ = runs.rows.cut(old_bounds)
    used = np.unique(splits)
    rows.narrow(used.tolist())

    old_starts = old_bounds[used]
    split = containing(old_starts, runs.row)
    row = runs.row - old_starts[split] + rows.bounds[split]
    return Runs(runs.episode, runs.frame, row, runs.length)


def _passing_parts(lines: pa.Table, tested: TestedSpans | None) -> pa.Table:
    """The parts of the lines that lie in spans that pass. Their times are then only bounds."""
    if tested is None or not len(lines):
        return lines
    lines = lines.sort_by("row")
    line_starts = np.asarray(lines["row"])
    spans, parts = Ranges(line_starts, line_starts + np.asarray(lines["length"])).cut(tested.bounds)
    start, stop = parts.take(tested.passes[spans])
    line = containing(line_starts, start)

    # Parts of one line that touch become one again.
    continues = np.zeros(len(start), bool)
    continues[1:] = (start[1:] == stop[:-1]) & (line[1:] == line[:-1])
    is_first = ~continues
    is_last = np.roll(is_first, -1)
    start = start[is_first]
    stop = stop[is_last]
    line = line[is_first]

    columns = {name: lines[name].take(line) for name in lines.column_names}
    columns["row"] = start
    columns["length"] = stop - start
    if "frame" in columns:
        columns["frame"] = np.asarray(columns["frame"]) + start - line_starts[line]
    return pa.table(columns)


def _selected_episodes(
    spec: WindowSpec, known: np.ndarray, episodes: Sequence[EpisodeKey] | None, holdouts: Sequence[Holdout], name: str
) -> np.ndarray:
    """Whether `episodes=` and the sides of `split_episodes` keep each of the `known` episodes."""
    chooses_episodes = episodes is not None or len(holdouts) > 0
    if chooses_episodes and not spec.keys:
        raise ArgumentError(
            "With group_key=None there are no episodes to choose from.", remedy="Select rows with where=."
        )
    is_selected = np.ones(len(known), bool)
    if episodes is not None:
        wanted = set(episodes)
        require_episodes("episodes", wanted, known.tolist(), str(spec.group_key), name)
        is_selected = np.array([key in wanted for key in known.tolist()])
    for holdout in holdouts:
        count = int(is_selected.sum())
        is_selected &= holdout.keeps(known)
        if not is_selected.any():
            raise NoWindows(
                f"None of the {count:,} episodes falls to the {holdout}.", remedy="Use another fraction or seed."
            )
    return is_selected


def require_episodes(argument: str, wanted: set[EpisodeKey], known: list[EpisodeKey], key: str, table: str) -> None:
    if unknown := wanted.difference(known):
        raise ArgumentError(
            f"{argument} names {arguments.listing(sorted(unknown, key=str), 10)}, which {table} does not have. "
            f"Its {key} values are {arguments.listing(known, 10)}.",
            remedy="Name some of those.",
        )


def check_key_types(spec: WindowSpec, type_of: TypeOf) -> None:
    if spec.group_key is not None:
        kind = type_of(spec.group_key)
        if not (pa.types.is_integer(kind) or pa.types.is_string(kind)):
            raise ArgumentError(
                f"group_key {spec.group_key!r} has the type {kind}.", remedy="Name a column of integers or strings."
            )
    if spec.order_key is not None:
        kind = type_of(spec.order_key)
        if not pa.types.is_integer(kind):
            raise ArgumentError(
                f"order_key {spec.order_key!r} has the type {kind}.",
                remedy=f"Name a column of integers that counts the frames.{TIME_HINT}",
            )


def frame_clock(spec: WindowSpec, type_of: TypeOf, table: object) -> Clock | None:
    """The clock of the dataset's `time_key`, if it has one."""
    if spec.time_key is None:
        return None
    return clock_of(spec.time_key, type_of(spec.time_key), spec.time_unit, table)
