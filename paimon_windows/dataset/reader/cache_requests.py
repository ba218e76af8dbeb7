"""What the members of a reader would like to have in the cache."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ...cache.demands import CacheRequest, Footprint
from ...errors import DataError
from ...plan.frames import Ranges
from .member import FilledMember

_SPARSE_READS, _MANY_READS = 0.1, 100


def cache_requests(members: Sequence[FilledMember]) -> list[CacheRequest]:
    by_owner: dict[tuple[str, str], list[CacheRequest]] = {}
    for number, member in enumerate(members):
        for name, column in member.columns.items() if member.disk and member.disk.budget else ():
            with suppress(DataError):  # which is for a read of that column to raise
                for footprint in column.footprints():
                    request = _request(number, member, name, footprint)
                    by_owner.setdefault((request.disk.directory, footprint.owner), []).append(request)
    return [request for sharing in by_owner.values() for request in _without_overlap(sharing, members)]


def _request(number: int, member: FilledMember, column: str, footprint: Footprint) -> CacheRequest:
    def measure(windows: Ranges) -> float:
        return footprint.measure(member.windows.frame_ranges(windows, column))

    assert member.disk is not None
    reads: float = _MANY_READS
    if footprint.decode_speed is not None:
        reads = member.reads_per_frame(column)
        # Where few frames are picked, seeking for those costs less than decoding whole groups.
        is_sparse = member.picks is not None and reads < _SPARSE_READS
        reads = max(reads, 1) + (0 if is_sparse else footprint.seek_cost)
    total = footprint.measure(Ranges(np.array([0]), np.array([len(member.frames)])))
    return CacheRequest(number, member.disk, footprint, total, measure, reads, member.arguments.cache.decoded is True)


def _without_overlap(sharing: list[CacheRequest], members: Sequence[FilledMember]) -> Iterator[CacheRequest]:
    """Members that read one table share its entries, and so together need no more than all of its splits do."""
    users = [members[request.member] for request in sharing]
    rows = sum({key: count for member in users for key, count in member.split_rows().items()}.values())
    counted = sum(
        member.frames.split_bounds[-1] if request.footprint.is_whole_splits else len(member.frames)
        for request, member in zip(sharing, users, strict=True)
    )
    return (replace(request, total=request.total * min(1, rows / counted)) for request in sharing)
