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
from ...table.index.outlines import FrameRuns, TimeRuns
from ...table.index.timelines import timeline_of
from ..arguments import Holdout
from .scanning import NarrowableRows, Scanner


def select_frames(
    spec: WindowSpec,
    scanner: Scanner,
    clock: Clock | None,
    where: Filter | None,
    episodes: Sequence[int | str] | None,
    holdouts: Sequence[Holdout],
) -> FrameIndex | None:
    """None if no row passes. The scanner's rows are narrowed to the splits that hold any selected frame."""
    rows, own = scanner.rows, own_part(where, scanner.looked_up)
    outline: TimeRuns | FrameRuns = FrameRuns(spec.keys, own)
    if spec.is_ordered_by_time and clock:
        outline = TimeRuns(spec.keys, clock, own, is_stream=False)
    lines, group = rows.outline(outline), "key 0" if spec.is_ordered_by_time else "group"
    passing = None if where is None or where is own else scanner.passing(where)
    kept = _only(lines, passing)
    if not len(kept):
        return None
    keys = kept[group].unique().sort()
    known = keys.to_numpy(zero_copy_only=False)
    known = known.astype(np.int64) if known.dtype != object else known
    selected = _select(spec, known, episodes, holdouts, rows.name + ("" if where is None else ", filtered by where=,"))

    def numbered(lines: pa.Table) -> tuple[pa.Table, np.ndarray]:
        lines = _only(lines, passing)
        numbers = pc.index_in(lines[group], keys.filter(selected))
        return lines.filter(numbers.is_valid()), np.asarray(numbers.drop_null(), np.int64)

    if isinstance(outline, TimeRuns):
        runs = timeline_of(rows, outline, lines, numbered).runs()
    else:
        lines, episode = numbered(lines)
        frame, row, length = (np.asarray(lines[column], np.int64) for column in ("frame", "row", "length"))
        runs = Runs(episode, frame if spec.keys else bounds_of(length)[:-1], row, length)
    return FrameIndex(narrowed(runs, rows), known[selected], rows.bounds, spec)


def own_part(where: Filter | None, looked_up: Collection[str]) -> Filter | None:
    """What can be tested without the lookups."""
    return where and where.required_within([name for name in where.columns if name not in looked_up])


def narrowed(runs: Runs, rows: NarrowableRows) -> Runs:
    """Narrows `rows` to the splits of those runs, and numbers the runs' rows through these."""
    bounds = rows.bounds
    used = np.unique(runs.rows.cut(bounds)[0])
    rows.narrow(used.tolist())
    split = containing(bounds[used], runs.row)
    return Runs(runs.episode, runs.frame, runs.row - bounds[used][split] + rows.bounds[split], runs.length)


def _only(lines: pa.Table, passing: tuple[np.ndarray, np.ndarray] | None) -> pa.Table:
    """The parts of the lines that lie in spans that pass. Their times are then only bounds."""
    if passing is None or not len(lines):
        return lines
    bounds, passes = passing
    lines = lines.sort_by("row")
    row = np.asarray(lines["row"])
    spans, parts = Ranges(row, row + np.asarray(lines["length"])).cut(bounds)
    start, stop = parts.take(passes[spans])
    line = containing(row, start)
    goes_on = np.append(False, (start[1:] == stop[:-1]) & (line[1:] == line[:-1]))[: len(start)]
    start, stop, line = start[~goes_on], stop[~np.roll(goes_on, -1)], line[~goes_on]
    columns = {name: lines[name].take(line) for name in lines.column_names} | {"row": start, "length": stop - start}
    if "frame" in columns:
        columns["frame"] = np.asarray(columns["frame"]) + start - row[line]
    return pa.table(columns)


def _select(
    spec: WindowSpec, known: np.ndarray, episodes: Sequence[int | str] | None, holdouts: Sequence[Holdout], name: str
) -> np.ndarray:
    if (episodes is not None or holdouts) and not spec.keys:
        raise ArgumentError(
            "With group_key=None there are no episodes to choose from.", remedy="Select rows with where=."
        )
    selected = np.ones(len(known), bool)
    if episodes is not None:
        wanted = set(episodes)
        require_episodes("episodes", wanted, known.tolist(), str(spec.group_key), name)
        selected = np.array([key in wanted for key in known.tolist()])
    for holdout in holdouts:
        count = int(selected.sum())
        selected &= holdout.keeps(known)
        if not selected.any():
            raise NoWindows(
                f"None of the {count:,} episodes falls to the {holdout}.", remedy="Use another fraction or seed."
            )
    return selected


def require_episodes(argument: str, wanted: set[int | str], known: list[int | str], key: str, table: str) -> None:
    if unknown := wanted.difference(known):
        raise ArgumentError(
            f"{argument} names {arguments.listing(sorted(unknown, key=str), 10)}, which {table} does not have. "
            f"Its {key} values are {arguments.listing(known, 10)}."
        )


def check_key_types(spec: WindowSpec, type_of: Callable[[str], pa.DataType]) -> None:
    if spec.group_key is not None:
        group = type_of(spec.group_key)
        if not (pa.types.is_integer(group) or pa.types.is_string(group)):
            raise ArgumentError(
                f"group_key {spec.group_key!r} has the type {group}.", remedy="Name a column of integers or strings."
            )
    if spec.order_key is not None and not pa.types.is_integer(order := type_of(spec.order_key)):
        raise ArgumentError(
            f"order_key {spec.order_key!r} has the type {order}. Name a column of integers that counts the frames."
            + TIME_HINT
        )
