"""What the members of a reader would like to have in the cache."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...cache.demands import CacheRequest, Footprint
from ...cache.disk import DiskCache
from ...errors import DataError
from ...plan.frames import Ranges
from ...plan.spec import FIRST, LAST
from .member import FilledMember

# Reads of a frame in an epoch.
_SPARSE_READS = 0.1
_MANY_READS = 100


def cache_requests(members: Sequence[FilledMember]) -> list[CacheRequest]:
    by_owner: dict[tuple[str, str], list[CacheRequest]] = {}
    for number, member in enumerate(members):
        for request in _requests_of(number, member):
            by_owner.setdefault((request.disk.directory, request.footprint.owner), []).append(request)

    requests = []
    for sharing in by_owner.values():
        needed = _share_without_overlap(sharing, members)
        requests += [replace(request, total=request.total * needed) for request in sharing]
    return requests


def _requests_of(number: int, member: FilledMember) -> list[CacheRequest]:
    if member.cache is None or not member.cache.disk.budget:
        return []
    requests = []
    for name, column in member.columns.items():
        try:
            for footprint in column.footprints():
                requests.append(_request(number, member, member.cache.disk, name, footprint))
        except DataError:  # which is for a read of that column to raise
            continue
    return requests


def _request(number: int, member: FilledMember, disk: DiskCache, column: str, footprint: Footprint) -> CacheRequest:
    def measure(windows: Ranges) -> float:
        return footprint.measure(member.windows.frame_ranges(windows, column))

    all_frames = Ranges(np.array([0]), np.array([len(member.frames)]))
    total = footprint.measure(all_frames)
    is_demanded = member.arguments.cache.decoded is True
    return CacheRequest(number, disk, footprint, total, measure, _saved_reads(member, column, footprint), is_demanded)


def _saved_reads(member: FilledMember, column: str, footprint: Footprint) -> float:
    """What it saves to cache a frame, counted in decodes of it."""
    if footprint.decode_speed is None:
        return _MANY_READS
    reads = _reads_per_frame(member, column)
    # Where few frames are picked, seeking for those costs less than decoding whole groups.
    is_sparse = member.picks is not None and reads < _SPARSE_READS
    if is_sparse:
        return 1
    return max(reads, 1) + footprint.seek_cost


def _reads_per_frame(member: FilledMember, column: str) -> float:
    """About how often an epoch reads a frame of the column, if it reads it at all."""
    spec = member.spec
    offsets = set(spec.offsets[column])
    is_lookup = member.columns.is_joined(column) and column not in spec.seconds
    if is_lookup or offsets & {FIRST, LAST}:  # all windows of an episode read the same frame
        return len(member) / len(member.frames.episodes)
    frames_per_window = len(set(spec.seconds.get(column, offsets)))
    return frames_per_window / spec.stride * member.population.size / len(member)


def _share_without_overlap(sharing: list[CacheRequest], members: Sequence[FilledMember]) -> float:
    """Members that read one table share its entries, and so together need no more than all of its splits do."""
    split_rows: dict[str, int] = {}
    requested_rows = 0
    for request in sharing:
        member = members[request.member]
        assert member.cache is not None
        split_rows |= member.cache.split_rows()
        if request.footprint.is_whole_splits:
            requested_rows += member.frames.split_bounds[-1]
        else:
            requested_rows += len(member.frames)
    return min(1, sum(split_rows.values()) / requested_rows)
