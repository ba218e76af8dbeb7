"""A bad commit must not end a run that was saved before it. This looks for an earlier snapshot that still opens."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress

from ...errors import PaimonWindowsError
from ...table.joined_tables import Tables
from ...table.source import Source

_STEPS_BACK = (1, 2, 4, 16, 64)


def way_back(tables: Tables, try_to_open: Callable[[Tables], object]) -> str | None:
    """How to resume, if the dataset opens on an earlier snapshot of one of its tables."""
    with suppress(PaimonWindowsError):  # if a history cannot be listed, the first error is all there is to say
        for number, source in enumerate(tables.sources):
            for snapshot_id in _snapshots_to_try(source):
                with suppress(PaimonWindowsError):
                    versions = list(tables.versions)
                    versions[number] = source.version_by_id(snapshot_id)
                    try_to_open(tables.at(tuple(versions)))
                    return _advice(source, snapshot_id)
    return None


def _snapshots_to_try(source: Source) -> list[int]:
    """A few, ever further back, and then the oldest."""
    if not source.follows_latest:
        return []
    kept, _ = source.history()
    earlier = [each for each in kept if each < (source.snapshot_id or 0)]
    chosen = [earlier[-steps] for steps in _STEPS_BACK if steps <= len(earlier)]
    return list(dict.fromkeys([*chosen, *earlier[:1]]))


def _advice(source: Source, snapshot_id: int) -> str:
    return (
        f"This came with a commit after snapshot {snapshot_id} of {source.location}. To resume a run that was saved "
        f"before that commit, open Source(..., snapshot_id={snapshot_id}), from which load_state_dict moves to the "
        "run's own snapshot. With pin=, a run never opens later commits."
    )
