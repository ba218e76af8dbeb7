"""Depth maps, whose stored values mean nothing without the scale in their feature's entry."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

from ... import arguments
from ...decode.depth import depth_settings, has_known_scale
from ...errors import PaimonWindowsWarning, TableError


def warn_of_unknown_scales(features: Mapping[str, Any], dataset: str) -> None:
    maps = {name: each for name, each in features.items() if depth_settings(each) is not None}
    if unknown := [name for name, each in maps.items() if not has_known_scale(each)]:
        warnings.warn(
            f"The depth maps {arguments.listing(unknown)} of {dataset} have no scale that is known here, so they can "
            "only be read as they are stored. Convert them in a transform, by the feature's info in meta/info.json.",
            PaimonWindowsWarning,
            stacklevel=2,
        )


def require_same_scales(features: Mapping[str, Any], table_features: Mapping[str, Any], dataset: str) -> None:
    for name, feature in table_features.items():
        if (ours := depth_settings(features.get(name, {}))) != (theirs := depth_settings(feature)):
            raise TableError(
                f"{dataset} cannot be appended, as the depth scale of {name!r} is {theirs} in the table, but "
                f"{ours} here. Import it into a table of its own, and read both with a Mixture."
            )
