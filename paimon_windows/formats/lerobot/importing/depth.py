"""Depth maps, whose stored values mean nothing without the scale in their feature's entry."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ....errors import TableError
from ....media.depth import depth_settings


def require_same_scales(features: Mapping[str, Any], table_features: Mapping[str, Any], dataset: str) -> None:
    """Both are entries of `features` in an info, by column."""
    for name, table_feature in table_features.items():
        table_scale = depth_settings(table_feature)
        folder_scale = depth_settings(features.get(name, {}))
        if folder_scale != table_scale:
            raise TableError(
                f"{dataset} cannot be appended, as the depth scale of {name!r} is {table_scale} in the table, but "
                f"{folder_scale} here.",
                remedy="Import it into a table of its own, and read both with a Mixture.",
            )
