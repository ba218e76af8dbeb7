"""Puts a table's rows in the order of their episodes and frames, and reads a split only when its episodes are next."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from ..snapshot import Snapshot, Split
from .files import TableFiles

EpisodeKey = int | str


class StoredRun(NamedTuple):
    """Neighbouring rows of one split that hold consecutive frames of one episode."""

    episode: EpisodeKey
    first_frame: int
    length: int
    split: Split
    position: int  # of the first row, in the split

    @property
    def stop_frame(self) -> int:
        return self.first_frame + self.length


def runs_by_episode(
    snapshot: Snapshot,
    splits: Sequence[Split],
    episodes: Collection[EpisodeKey] | None,
    runs_in: Callable[[Split], Iterable[StoredRun]],
) -> Iterator[list[StoredRun]]:
    """All runs of each episode, or of each of `episodes`. The episodes are in order, and so are the runs of each."""
    pending: dict[EpisodeKey, list[StoredRun]] = defaultdict(list)

    def finished(keys: Iterable[EpisodeKey]) -> Iterator[list[StoredRun]]:
        for key in sorted(keys):
            yield sorted(pending.pop(key), key=lambda run: run.first_frame)

    for least, split in by_least_episode(snapshot, splits, episodes):
        if least > -math.inf:
            # Neither this split nor a later one has rows of an earlier episode.
            yield from finished([key for key in pending if int(key) < least])
        for run in runs_in(split):
            if episodes is None or run.episode in episodes:
                pending[run.episode].append(run)
    yield from finished(list(pending))


def by_least_episode(
    snapshot: Snapshot, splits: Sequence[Split], episodes: Collection[EpisodeKey] | None
) -> list[tuple[float, Split]]:
    """The splits that may have some of `episodes`, each after its least episode. That is -inf where it is unknown."""
    files = TableFiles(snapshot)
    if len(splits) < 2 or not _has_noted_bounds(snapshot) or not files.has_true_bounds:
        return [(-math.inf, split) for split in splits]

    numbers = None
    if episodes is not None:
        numbers = [key for key in episodes if isinstance(key, int) and abs(key) < 2**63]
    # This reads manifests a second time, since pypaimon's plan drops the statistics.
    least_by_file: dict[str, float] = {}
    for group in files.groups(numbers):
        least = -math.inf
        if group.episode_bounds is not None:
            least, _ = group.episode_bounds
        least_by_file |= dict.fromkeys(group.names, least)

    found = []
    for split in splits:
        bounds = [least_by_file[name] for name in split.files if name in least_by_file]
        if bounds:
            found.append((min(bounds), split))
    return sorted(found, key=lambda pair: pair[0])


def _has_noted_bounds(snapshot: Snapshot) -> bool:
    """Only this library's writers note them. A catalog's masks could give rows other episodes than the files have."""
    return snapshot.notes is not None and not snapshot.paimon_table.options.query_auth_enabled
