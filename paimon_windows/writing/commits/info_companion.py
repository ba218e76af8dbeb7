"""The companion `info` before it is published: what an import puts there, and what an earlier release has put there."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from ...table.info import Info, lasting_entries
from ...table.paimon.manifests import Change
from . import companions, small_tables
from .commit import Commit
from .open_table import OpenTable, despite_expiry
from .staged import StagedEpisodes

# An option of the table of frames. From this episode on, none is for training unless its own dataset has said so.
TRAINING_END = "paimon-windows.training-end"


def whole_info(frames: OpenTable) -> dict[str, Any]:
    """The table's own, with what an earlier release has added to the companion, which is all that it knows."""
    stored = despite_expiry(lambda: small_tables.read_entries(companions.find(frames, "info")))
    return united(companions.read_info(frames), stored)


def united(own: Info, stored: Info) -> dict[str, Any]:
    """Writers only ever add to an info, so it does not matter which of the two is the later."""
    info = dict(own)
    for key, theirs in lasting_entries(stored).items():
        if key not in own:
            info[key] = theirs
        elif key == "optional_features":
            info[key] = theirs | own[key]
        elif key == "video_sizes":
            info[key] = own[key] + [size for size in theirs if size not in own[key]]
        elif key == "topics":
            info[key] = _united_topics(own[key], theirs)
    return info


def _united_topics(own: Info, stored: Info) -> dict[str, Any]:
    topics = dict(own)
    for name, theirs in stored.items():
        topic = own.get(name, theirs)
        lengths = dict(topic["lengths"])  # of each list, the least and the most
        for column, ends in theirs["lengths"].items():
            seen = [*lengths.get(column, ()), *ends]
            lengths[column] = [min(seen), max(seen)]
        topics[name] = topic | {"lengths": lengths}
    return topics


def prepare(frames: OpenTable, imported: Sequence[StagedEpisodes]) -> OpenTable:
    """Commits what only an import knows before its frames, as it may be killed right after those. Returns the table."""
    held_out = [each.numbers.first_episode for each in imported if not each.findings.is_all_training]
    while held_out and TRAINING_END not in frames.options:
        frames = frames.altered([], {TRAINING_END: str(min(held_out))})

    if "info" in companions.writable_kinds(frames):
        table = companions.find(frames, "info") or companions.create(frames, "info", small_tables.ENTRIES)
        Commit(table.destination).run(partial(_plan, frames, imported), table)
    return frames


def _plan(frames: OpenTable, imported: Sequence[StagedEpisodes], table: OpenTable) -> Change | None:
    old = small_tables.read_entries(table)
    new = old | united(companions.read_info(frames), old)
    for each in imported:
        update = each.findings.info_update(new)
        if "files" in update:
            new["files"] = update["files"]

    # A table has the splits of its first import. A rival may have become that since `frames` was opened.
    first = imported[0]
    splits = first.findings.info_update({}).get("splits")
    if splits is not None and frames.snapshot is None and frames.reopened().snapshot is None:
        if splits == {"train": f"0:{first.episode_count}"}:
            splits = {"train": "0:0"}  # all so far, which grows with the table
        new["splits"] = splits

    change = small_tables.with_entries(table, new, table.properties)
    if not change.added and not change.removed:
        return None
    return change
