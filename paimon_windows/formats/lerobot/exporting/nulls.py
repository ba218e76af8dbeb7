"""What becomes of a column that only some of the selected frames have, as LeRobot has no nulls."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from .... import arguments
from ....errors import ArgumentError
from ....table.derived_columns import computed_by
from ....table.key_columns import SUBTASK_INDEX
from ....table.notes import spans_of, spelled
from ....table.scan.ordering import EpisodeKey
from ..names import is_for_policy
from .features import ExportedFeature

_MOST_SPANS = 50  # of episodes in a message


def settle_nulls(features: Iterable[ExportedFeature], episodes: Sequence[EpisodeKey]) -> None:
    """Makes floats of whole numbers with nulls, for only NaN is no value. Raises if nothing can stand for a null."""
    with_nulls = [feature for feature in features if feature.lacking]
    refused = [feature for feature in with_nulls if _need_for_all_frames(feature)]
    if refused:
        raise _lacking_error(refused, episodes)
    for feature in with_nulls:
        if feature.declared.is_number and feature.column != SUBTASK_INDEX:
            feature.make_floats()


def _need_for_all_frames(feature: ExportedFeature) -> str | None:
    if feature.declared.is_camera:
        return "LeRobot needs a picture in every frame"
    if feature.derived is not None:
        return "nothing can stand for values that have not been computed"
    if is_for_policy(feature.name):
        return "a policy reads it in every frame"
    if feature.has_long_integers:
        return "its numbers are too long for a float, which could be NaN there"
    return None


def _lacking_error(features: Sequence[ExportedFeature], episodes: Sequence[EpisodeKey]) -> ArgumentError:
    first, *others = features
    cause = (
        f"Column {first.column!r} is missing in some or all frames of episode "
        f"{arguments.listing(dict.fromkeys(first.lacking), 10)}, and {_need_for_all_frames(first)}."
    )
    if others:
        cause += f" Some frames also lack {arguments.listing(feature.column for feature in others)}."

    lacking = {key for feature in features for key in feature.lacking}
    whole = [key for key in episodes if key not in lacking]
    remedy = f"Leave such columns out with --skip (skip=), or {_selecting(whole)}."
    calls = sorted({computed_by(feature.derived) for feature in features if feature.derived})
    if calls:
        remedy += f" Or first run {' and '.join(calls)} again, which computes only what is missing."
    return ArgumentError(cause, remedy=remedy)


def _selecting(whole: Sequence[EpisodeKey]) -> str:
    numbers = [key for key in whole if isinstance(key, int)]
    if 0 < len(spans_of(numbers)) <= _MOST_SPANS:
        return f"export only the episodes that have them, with --episodes {spelled(numbers, _MOST_SPANS)} (episodes=)"
    return "select only frames that have them, with --episodes or --where"
