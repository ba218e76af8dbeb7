"""What an epoch holds: from `anchors`, `weights` and `windows_per_episode` to a dataset's windows and picks."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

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
from ...table import filter_syntax, filters
from ..arguments import DatasetArguments
from .frames import require_episodes
from .scanning import Scanner


@dataclass(frozen=True)
class EpochRules:
    """Those arguments, checked against a table's columns."""

    anchors: filters.Filter | None
    weights: dict[int | str, float] | str | None
    windows_per_episode: int | None

    @classmethod
    def of(
        cls, given: DatasetArguments, spec: WindowSpec, columns: Collection[str], type_of: Callable[[str], pa.DataType]
    ) -> EpochRules:
        weights, count = given.weights, given.windows_per_episode
        if weights is not None and count is not None:
            raise ArgumentError(
                "weights and windows_per_episode each say how often a window comes.", remedy="Give one of them."
            )
        if spec.group_key is None and (isinstance(weights, dict) or count is not None):
            argument = "weights by episode" if count is None else "windows_per_episode"
            raise ArgumentError(f"With group_key=None there are no episodes, so there can be no {argument}.")
        if isinstance(weights, str):
            arguments.require_column("weights", weights, columns)
            kind = type_of(weights)
            if not any(test(kind) for test in _NUMBER_TYPES):
                raise ArgumentError(
                    f"weights names {weights!r}, which has the type {kind}.", remedy="Name a column of numbers."
                )
        anchors = None if given.anchors is None else filter_syntax.parse("anchors", given.anchors, columns, type_of)
        return cls(anchors, weights, count)

    @property
    def columns(self) -> list[str]:
        return [
            *(self.anchors.columns if self.anchors else []),
            *([self.weights] if isinstance(self.weights, str) else []),
        ]

    def identity(self) -> dict[str, Any]:
        weights = self.weights
        if isinstance(weights, dict):
            others = sorted(((key, weight) for key, weight in weights.items() if weight != 1), key=str)
            weights = str(dict(others)) if len(others) <= 8 else f"{len(others)} episodes {digest(others)}"
        anchors = self.anchors and self.anchors.abridged()
        return {"anchors": anchors, "weights": weights, "windows_per_episode": self.windows_per_episode}

    def windows(self, frames: FrameIndex, spec: WindowSpec, scanner: Scanner) -> WindowIndex:
        if self.anchors is None:
            return WindowIndex(frames, spec)
        row_bounds, passes = scanner.passing(self.anchors)
        bounds, spans = frames.divided(row_bounds)
        return WindowIndex(frames, spec, Ranges(bounds[:-1], bounds[1:]).take(passes[spans]).merged())

    def picks(self, index: WindowIndex, scanner: Scanner, all_episodes: Callable[[], list[Any]]) -> Picks | None:
        """`all_episodes` lists the table's, selected or not. It is called only if `weights` names one that is not."""
        if self.windows_per_episode is not None:
            picks = PerEpisode(index, self.windows_per_episode)
            if picks.size > MAX_EPOCH_LENGTH:
                raise ArgumentError(
                    f"windows_per_episode={self.windows_per_episode:,} makes an epoch of {picks.size:,} windows, and "
                    f"the limit is {MAX_EPOCH_LENGTH:,}.",
                    remedy="Take fewer, and run more epochs.",
                )
            return picks
        if self.weights is None:
            return None
        if isinstance(self.weights, str):
            bounds, weights = _column_weights(self.weights, index, scanner)
        else:
            episodes = index.frames.episodes.tolist()
            if self.weights.keys() - set(episodes):
                key = str(index.spec.group_key)
                require_episodes("weights", set(self.weights), all_episodes(), key, scanner.rows.name)
            bounds, weights = index.episode_bounds(), np.array([self.weights.get(key, 1.0) for key in episodes])
        if not weights[np.diff(bounds) > 0].any():
            raise NoWindows(
                f"weights is zero for all {len(index):,} windows, so none would come.", remedy="Give some a weight."
            )
        return Weighted(index, bounds, weights)


_NUMBER_TYPES = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)


def _column_weights(column: str, index: WindowIndex, scanner: Scanner) -> tuple[np.ndarray, np.ndarray]:
    """The bounds of windows with the same weight, and each one's."""
    found = scanner.scan([column])
    frame_bounds, spans = index.frames.divided(found.bounds)
    bounds, values = index.before(frame_bounds), found.values[column].take(spans)
    weights = np.asarray(values.cast(pa.float64(), safe=False).fill_null(np.nan))
    is_bad = ~(np.isfinite(weights) & (weights >= 0))
    if (at_anchors := is_bad & (np.diff(bounds) > 0)).any():
        at = int(at_anchors.argmax())
        (row,) = index.frames.rows(index.anchors(bounds[at : at + 1]).frame)
        value = "null" if values[at].as_py() is None else values[at].as_py()
        raise index.frames.row_error(
            column,
            row,
            f"it is {value}, and weights must be finite and not negative. Repair it, or leave the frame out with "
            "anchors=.",
        )
    return bounds, np.where(is_bad, 0, weights)
