"""`mark_idle`: derives the column that keeps windows away from the frames in which the robot rests."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from .. import arguments
from ..deriving.derived_values import derive
from ..deriving.inputs import source_of, table_to_add_to
from ..deriving.running import Derived
from ..errors import ArgumentError
from ..table import filter_syntax
from ..table.derived_columns import IDLE_MARKS, IS_IDLE, DerivedValues
from ..table.numbers import number_dtype
from ..table.scan.episodes import Selection
from ..writing.commits.open_table import OpenTable
from ..writing.edits.dropping import drop_from
from .motion import Motion
from .roles import action_columns, state_columns

_METHOD = f"{IDLE_MARKS}1"  # its number changes with the way in which rests are found


def mark_idle(
    table: Any,
    column: str = "action",
    *,
    threshold: float | None = None,
    min_frames: int = 7,
    catalog: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Derived:
    """Derives the boolean `is_idle`, for `anchors="is_idle IS NOT TRUE"`.

    The same call again marks only the new episodes. One with other arguments marks them all anew.

    Args:
        table: As for `set_labels`.
        column: The numbers that must stand still. A component that is a velocity must be zero for that.
        threshold: The most that any component may change from one frame to the next, in the column's units. By
            default it is found for each component, from its noise and its usual motion.
        min_frames: The fewest frames in a row that count as idle.
        catalog: pypaimon catalog options, as for `Source`.
        storage_options: pypaimon storage options, as for `Source`.
    """
    min_frames = arguments.integer("min_frames", min_frames, 1)
    if threshold is not None:
        threshold = _checked_threshold(threshold)
    opened = table_to_add_to(table, catalog, storage_options)
    selection = Selection(source_of(table, opened, None, None))
    _require_numbers(selection, column)

    states = [name for name in state_columns(selection) if name != column]
    motion = Motion.measure(selection, list(selection.frame_counts()), [column], states, min_frames, threshold)
    if motion is None:
        raise ArgumentError(f"No episode of {opened} has values in {column!r}.", remedy="Name a column that they have.")

    version = f"{_METHOD} threshold={threshold} min_frames={min_frames}"
    _drop_other_marks(opened, column, version)
    return derive(
        table,
        IS_IDLE,
        partial(_idle_frames, motion),
        columns=[column],
        batch_size=None,
        where=f"{filter_syntax.quoted(column)} IS NOT NULL",
        version=version,
        rank=0,
        world_size=1,
        catalog=catalog,
        storage_options=storage_options,
    )


def _checked_threshold(given: object) -> float:
    threshold = float(arguments.finite("threshold", given))
    if threshold < 0:
        raise ArgumentError(f"threshold is {given!r}.", remedy="Give 0 or more, or leave it out to have it found.")
    return threshold


def _require_numbers(selection: Selection, column: str) -> None:
    hint = ""
    if actions := action_columns(selection):
        hint = f"The table's action is in {arguments.listing(actions)}."
    arguments.require_column("column", column, selection.types, hint)
    if number_dtype(selection.types[column]) is None:
        raise ArgumentError(f"Column {column!r} holds no numbers.", remedy="Name that of the action, or of the state.")


def _drop_other_marks(table: OpenTable, column: str, version: str) -> None:
    """Only those of an earlier `mark_idle`. `derive` refuses a column of that name that a user has made."""
    present = table.derivations.get(IS_IDLE)
    if not isinstance(present, DerivedValues) or not present.is_idle_marks:
        return
    if (present.columns, present.version) != ((column,), version):
        drop_from(table, [IS_IDLE])


def _idle_frames(motion: Motion, episode: Mapping[str, Any]) -> np.ndarray:
    (column,) = motion.columns
    given = episode[column]
    values = given.reshape(len(given), -1).double().numpy()
    is_idle = np.zeros(len(values), bool)
    if not motion.fits(values):
        return is_idle
    rested_until = None
    for rest in motion.rests(values):
        is_idle[rest.start : rest.stop] = True
        # Between two rests lies a jump, as when only the gripper closes. A policy has to learn that very frame.
        if rest.start == rested_until:
            is_idle[rest.start] = False
        rested_until = rest.stop
    return is_idle
