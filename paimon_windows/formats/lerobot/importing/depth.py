"""Depth maps, whose stored values mean nothing without the scale in their feature's entry."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ....errors import TableError
from ....media.depth import depth_settings


def require_same_scales(features: Mapping[str, Any], table_features: Mapping[str, Any], dataset: str) -> None:
    for name, feature in table_features.items():
        if (ours := depth_settings(features.get(name, {}))) != (theirs := depth_settings(feature)):
            raise TableError(
                f"{dataset} cannot be appended, as the depth scale of {name!r} is {theirs} in the table, but {ours} "
                "here.",
                remedy="Import it into a table of its own, and read both with a Mixture.",
            )
