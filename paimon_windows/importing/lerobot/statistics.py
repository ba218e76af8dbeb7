"""LeRobot's own statistics of each feature, as a folder has them."""

from __future__ import annotations

from collections.abc import Collection
from itertools import islice

from ...writing.statistics import Statistics, pooled
from .folder import Folder

_WHOLE, _BY_EPISODE = "meta/stats.json", "meta/episodes_stats.jsonl"
_POOLED_AT_ONCE = 256


def read_statistics(folder: Folder, features: Collection[str]) -> Statistics:
    """Format 2.1 has them for each episode, and the others for the whole dataset. They may be missing."""
    so_far: list[Statistics] = []
    if folder.info["codebase_version"] == "v2.1" and folder.has(_BY_EPISODE):
        with folder.reading(_BY_EPISODE):
            rows = folder.lines(_BY_EPISODE)
            while more := [row["stats"] for row in islice(rows, _POOLED_AT_ONCE)]:
                so_far = [pooled(parts := so_far + more, [1] * len(parts))]
    elif folder.has(_WHOLE):
        so_far = [folder.json(_WHOLE)]
    with folder.reading(_WHOLE):
        return {name: dict(each) for found in so_far for name, each in found.items() if name in features}
