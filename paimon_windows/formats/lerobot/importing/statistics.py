"""LeRobot's own statistics of each feature, as far as they hold for the episodes that are imported."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from itertools import islice
from typing import Any

from ....table.statistics.entries import Entries as Statistics
from ....table.statistics.entries import pooled
from ....writing.appends.fields import CAMERAS, NUMBERS
from .episodes import metadata_batches
from .features import ImportedFeature
from .folder import Folder

_WHOLE, _BY_EPISODE = "meta/stats.json", "meta/episodes_stats.jsonl"
_POOLED_AT_ONCE = 256


def has_statistics(folder: Folder) -> bool:
    return folder.has(_WHOLE) or _is_by_episode(folder)


def read_statistics(
    folder: Folder, features: Mapping[str, ImportedFeature], taken: Collection[int], frames: int | None
) -> Statistics:
    """`taken` are the episodes that came in, and `frames` their total if they are all that the folder lists.

    An empty entry is to be measured in the table. Pictures are never decoded for this: if their episodes have no
    statistics, those of the whole folder stay.
    """
    with folder.reading(_WHOLE):
        stored = folder.json(_WHOLE) if folder.has(_WHOLE) else {}
        whole = {name: dict(each) for name, each in stored.items() if name in features}
        numbers = [name for name in features if features[name].dtype in NUMBERS]
        counts = [whole[name].get("count", [frames]) for name in numbers if name in whole]
    is_whole = frames is not None and all(count == [frames] for count in counts)
    if is_whole and not _is_by_episode(folder):
        return whole
    so_far: list[Statistics] = []
    count = 0
    with folder.reading(_BY_EPISODE):
        rows = _of_each_episode(folder, set(taken))
        while more := list(islice(rows, _POOLED_AT_ONCE)):
            so_far, count = [pooled(parts := so_far + more, [1] * len(parts))], count + len(more)
    found = {name: each if features[name].dtype in CAMERAS else {} for name, each in whole.items()}
    if count == len(taken):
        return found | {name: each for name, each in so_far[0].items() if name in features}
    return found | {name: {} for name in numbers}


def _is_by_episode(folder: Folder) -> bool:
    return folder.info["codebase_version"] == "v2.1" and folder.has(_BY_EPISODE)


def _of_each_episode(folder: Folder, wanted: set[int]) -> Iterator[Statistics]:
    if _is_by_episode(folder):
        for row in folder.lines(_BY_EPISODE):
            if row["episode_index"] in wanted:
                wanted.remove(row["episode_index"])
                yield row["stats"]
    for _, batch in metadata_batches(folder, True, is_strict=False) if folder.is_v3 else ():
        for row in (row for row in batch.to_pylist() if row["episode_index"] in wanted):
            by_feature: dict[str, dict[str, Any]] = {}
            for key in (key for key in row if key.startswith("stats/") and row[key] is not None):
                feature, _, name = key.removeprefix("stats/").rpartition("/")
                by_feature.setdefault(feature, {})[name] = row[key]
            yield by_feature
