"""What an epoch holds: from `anchors`, `weights` and `windows_per_episode` to a dataset's windows and picks."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ... import arguments
from ...digests import digest
from ...errors import ArgumentError, NoWindows
from ...plan.frames import FrameIndex, Ranges
from ...plan.mixing import MAX_EPOCH_LENGTH
from ...plan.picks import PerEpisode, Picks, Weighted
from ...plan.spec import WindowSpec
from ...plan.windows import WindowIndex
from ...table import filter_syntax
from ...table.filters import Filter
from ...table.index.outlines import tested_columns
from ..arguments import DatasetArguments, EpisodeKey, Weights
from ..columns.derived import NOT_DERIVED, derive_again
from .selecting import TypeOf, require_episodes
from .spans import SpanFinder

_NUMBER_TYPES = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
_MOST_SPELLED_WEIGHTS = 8  # in a checkpoint, which has a digest of more

# Lists a table's episodes, selected or not.
AllEpisodes = Callable[[], list[EpisodeKey]]


@dataclass(frozen=True)
class EpochRules:
    """Those arguments, checked against a table's columns."""

    anchors: Filter | None
    weights: Weights
    windows_per_episode: int | None

    @classmethod
    def of(cls, given: DatasetArguments, spec: WindowSpec, columns: Collection[str], type_of: TypeOf) -> EpochRules:
        if given.weights is not None and given.windows_per_episode is not None:
            raise ArgumentError(
                "weights and windows_per_episode each say how often a window comes.", remedy="Give one of them."
            )
        if spec.group_key is None and given.windows_per_episode is not None:
            raise _needs_episodes("windows_per_episode")
        if spec.group_key is None and isinstance(given.weights, dict):
            raise _needs_episodes("weights by episode")
        if isinstance(given.weights, str):
            _check_weight_column(given.weights, columns, type_of)

        anchors = None
        if given.anchors is not None:
            anchors = filter_syntax.parse("anchors", given.anchors, columns, type_of)
        return cls(anchors, given.weights, given.windows_per_episode)

    @property
    def columns(self) -> list[str]:
        """Those that the rules go by."""
        columns = tested_columns(self.anchors)
        if isinstance(self.weights, str):
            columns.append(self.weights)
        return columns

    def identity(self) -> dict[str, object]:
        return {
            "anchors": self.anchors.abridged() if self.anchors else None,
            "weights": _spelled(self.weights),
            "windows_per_episode": self.windows_per_episode,
        }

    def windows(self, frames: FrameIndex, spec: WindowSpec, spans: SpanFinder) -> WindowIndex:
        if self.anchors is None:
            return WindowIndex(frames, spec)
        tested = spans.passing(self.anchors)
        bounds, span_of_part = frames.divided(tested.bounds)
        allowed = Ranges(bounds[:-1], bounds[1:]).take(tested.passes[span_of_part])
        return WindowIndex(frames, spec, allowed.merged())

    def picks(
        self,
        windows: WindowIndex,
        spans: SpanFinder,
        all_episodes: AllEpisodes,
        is_derived: Callable[[str], bool] = lambda _: False,
    ) -> Picks | None:
        """None if an epoch has each window once. `all_episodes` is called only if `weights` names an unselected one."""
        if self.windows_per_episode is not None:
            return _per_episode(windows, self.windows_per_episode)
        if self.weights is None:
            return None

        if isinstance(self.weights, str):
            bounds, weights = _column_weights(self.weights, windows, spans, is_derived(self.weights))
        else:
            episodes = windows.frames.episodes.tolist()
            if self.weights.keys() - set(episodes):
                group_key = str(windows.spec.group_key)
                require_episodes("weights", set(self.weights), all_episodes(), group_key, spans.rows.name)
            bounds = windows.episode_bounds()
            weights = np.array([self.weights.get(key, 1.0) for key in episodes])

        has_windows = np.diff(bounds) > 0
        if not weights[has_windows].any():
            raise NoWindows(
                f"weights is zero for all {len(windows):,} windows, so none would come.", remedy="Give some a weight."
            )
        return Weighted(windows, bounds, weights)


def _needs_episodes(argument: str) -> ArgumentError:
    return ArgumentError(
        f"With group_key=None there are no episodes, so there can be no {argument}.",
        remedy="Leave that out, or name a group_key.",
    )


def _check_weight_column(column: str, columns: Collection[str], type_of: TypeOf) -> None:
    arguments.require_column("weights", column, columns)
    kind = type_of(column)
    if not any(is_number(kind) for is_number in _NUMBER_TYPES):
        raise ArgumentError(f"weights names {column!r}, which has the type {kind}.", remedy="Name a column of numbers.")


def _spelled(weights: Weights) -> str | None:
    """As a checkpoint has them."""
    if not isinstance(weights, dict):
        return weights
    unusual = [(key, weight) for key, weight in weights.items() if weight != 1]
    unusual.sort(key=str)
    if len(unusual) <= _MOST_SPELLED_WEIGHTS:
        return str(dict(unusual))
    return f"{len(unusual)} episodes {digest(unusual)}"


def _per_episode(windows: WindowIndex, count: int) -> Picks:
    picks = PerEpisode(windows, count)
    if picks.size > MAX_EPOCH_LENGTH:
        raise ArgumentError(
            f"windows_per_episode={count:,} makes an epoch of {picks.size:,} windows, and the limit is "
            f"{MAX_EPOCH_LENGTH:,}.",
            remedy="Take fewer, and run more epochs.",
        )
    return picks


def _column_weights(
    column: str, windows: WindowIndex, spans: SpanFinder, is_derived: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The bounds of windows with the same weight, and each one's. A bad weight matters only where it has a window."""
    found = spans.find([column])
    frame_bounds, span_of_part = windows.frames.divided(found.bounds)
    bounds = windows.before(frame_bounds)
    values = found.values[column].take(span_of_part)
    weights = np.asarray(values.cast(pa.float64(), safe=False).fill_null(np.nan))

    is_bad = ~(np.isfinite(weights) & (weights >= 0))
    is_bad_anchor = is_bad & (np.diff(bounds) > 0)
    if is_bad_anchor.any():
        at = int(is_bad_anchor.argmax())
        (row,) = windows.frames.rows(windows.anchors(bounds[at : at + 1]).frame)
        if is_derived and not values[at].is_valid:
            raise windows.frames.row_error(column, row, NOT_DERIVED, remedy=derive_again("anchors", column))
        value = values[at].as_py() if values[at].is_valid else "null"
        raise windows.frames.row_error(
            column,
            row,
            f"it is {value}, and weights must be finite and not negative.",
            remedy="Repair it, or leave the frame out with anchors=.",
        )
    return bounds, np.where(is_bad, 0, weights)
