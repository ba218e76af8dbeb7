"""The ages at which files count as leftovers, and those of versions. All are by the storage's clock."""

from __future__ import annotations

from collections.abc import Sequence

from ...table.storage.storage_times import DAY

# `expire` takes a file that no snapshot names for a leftover once it is this old, and then commits before it deletes.
LEFTOVER_SECONDS = 7 * DAY
# No commit names a file that is this much older than the snapshot it builds on, which may be that of `expire`.
LONGEST_WAIT_SECONDS = 6 * DAY
_COPYING_SECONDS = 3600  # a copy of a table gives its snapshots new times, in any order


def plausible(times: Sequence[float], present: float) -> list[float]:
    """The times of consecutive snapshots, where each that cannot be true has become the latest that can.

    A local disk has its machine's clock, which may have been wrong for some commits.
    """
    trusted: list[float | None] = []
    highest = 0.0
    for time in times:
        if highest - _COPYING_SECONDS <= time <= present:
            highest = max(highest, time)
            trusted.append(highest)
        else:
            trusted.append(None)

    backwards = []
    following = present
    for known in reversed(trusted):
        if known is not None:
            following = known
        backwards.append(following)
    return backwards[::-1]
