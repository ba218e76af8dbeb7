"""LeRobot's own statistics of each feature, as far as they hold for the episodes that are imported."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from itertools import islice

from ....table.key_columns import EPISODE
from ....table.statistics.entries import Entries, Entry, pooled
from .content import as_mapping, integer_in, mapping_in
from .episodes import metadata_batches
from .features import ImportedFeature
from .folder import Folder

_OF_FOLDER = "meta/stats.json"
_BY_EPISODE = "meta/episodes_stats.jsonl"
_POOLED_AT_ONCE = 256


def has_statistics(folder: Folder) -> bool:
    return folder.has(_OF_FOLDER) or _has_lines_by_episode(folder)


def read_statistics(
    folder: Folder, features: Mapping[str, ImportedFeature], taken: Collection[int], frames: int | None
) -> Entries:
    """`taken` are the episodes that came in, and `frames` their total if they are all that the folder lists.

    An empty entry is to be measured in the table. Pictures are never decoded for this: if their episodes have no
    statistics, those of the whole folder stay.
    """
    of_folder = _of_folder(folder, features)
    numbers = [name for name, feature in features.items() if feature.is_number]
    counts = [of_folder[name].get("count", [frames]) for name in numbers if name in of_folder]
    are_of_these_frames = frames is not None and all(count == [frames] for count in counts)
    if are_of_these_frames and not _has_lines_by_episode(folder):
        return of_folder

    entries: dict[str, Entry] = {name: {} for name in of_folder}
    entries.update({name: entry for name, entry in of_folder.items() if features[name].is_camera})
    of_episodes = _pooled_episodes(folder, taken)
    if of_episodes is None:
        entries.update({name: {} for name in numbers})
    else:
        entries.update({name: entry for name, entry in of_episodes.items() if name in features})
    return entries


def _has_lines_by_episode(folder: Folder) -> bool:
    return folder.version == "v2.1" and folder.has(_BY_EPISODE)


def _of_folder(folder: Folder, features: Collection[str]) -> dict[str, Entry]:
    if not folder.has(_OF_FOLDER):
        return {}
    with folder.reading(_OF_FOLDER):
        stored = as_mapping(folder.json(_OF_FOLDER))
        return {name: as_mapping(entry) for name, entry in stored.items() if name in features}


def _pooled_episodes(folder: Folder, episodes: Collection[int]) -> Entries | None:
    """None unless each of them has statistics of its own."""
    if folder.is_v3:
        each_episode = _from_list_of_episodes(folder, set(episodes))
    elif _has_lines_by_episode(folder):
        each_episode = _from_lines(folder, set(episodes))
    else:
        return None
    so_far: list[Entries] = []
    count = 0
    while more := list(islice(each_episode, _POOLED_AT_ONCE)):
        parts = so_far + more
        so_far = [pooled(parts, frames=[1] * len(parts))]
        count += len(more)
    if count != len(episodes):
        return None
    return so_far[0]


def _from_lines(folder: Folder, wanted: set[int]) -> Iterator[Entries]:
    with folder.reading(_BY_EPISODE):
        for row in folder.lines(_BY_EPISODE):
            number = integer_in(row, EPISODE)
            if number in wanted:
                wanted.remove(number)  # a line may be repeated
                yield mapping_in(row, "stats")


def _from_list_of_episodes(folder: Folder, wanted: set[int]) -> Iterator[Entries]:
    for file, batch in metadata_batches(folder, with_stats=True, is_strict=False):
        with folder.reading(file):
            rows = [row for row in batch.to_pylist() if integer_in(row, EPISODE) in wanted]
        yield from map(_entries_in, rows)


def _entries_in(row: Mapping[str, object]) -> Entries:
    """From columns such as stats/FEATURE/mean."""
    entries: dict[str, dict[str, object]] = {}
    for column, value in row.items():
        if column.startswith("stats/") and value is not None:
            feature, _, name = column.removeprefix("stats/").rpartition("/")
            entries.setdefault(feature, {})[name] = value
    return entries
