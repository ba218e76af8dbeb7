"""The notes of a version: as its writer has left them, or else from a scan."""

from __future__ import annotations

import numpy as np
import pyarrow.compute as pc

from ... import runtime
from ...table.notes import Notes
from ...table.scan.contents import EPISODE
from ..appends import companions
from .open_table import OpenTable

COUNTER = "index"  # which numbers the frames through the whole table, in LeRobot's layout
NEXT_EPISODE, NEXT_INDEX = "paimon-windows.next-episode", "paimon-windows.next-index"  # on the companions' snapshots
_FIRST_EPISODE = "paimon-windows.first-episode"  # on those of release c3f0336, which committed them before the frames


def has_counter(frames: OpenTable) -> bool:
    return COUNTER in frames.schema.names and "tasks" in companions.named_by(frames)


def notes_of(frames: OpenTable) -> Notes:
    if frames.snapshot is None:
        return Notes()
    return Notes.of(frames.snapshot) or _scanned(frames)


def _scanned(frames: OpenTable) -> Notes:
    """The numbers of deleted episodes are not given out again, so this heeds all that may remember one."""
    contents, columns = frames.contents, [EPISODE, COUNTER] if has_counter(frames) else [EPISODE]
    ends, live, count = [(0, 0)], set(), 0
    with runtime.progress("Counting the episodes", len(contents.groups()), "files") as bar:
        for group in contents.groups():
            rows, is_live = contents.read(group, columns), contents.is_live(group)
            ends.append((pc.max(rows[EPISODE]).as_py() + 1, pc.max(rows[columns[-1]]).as_py() + 1))
            live.update(np.unique(np.asarray(rows[EPISODE])[is_live]).tolist())
            count += int(is_live.sum())
            bar.update(1)
    if (info := companions.find(frames, "info")) is not None:
        if NEXT_EPISODE in info.properties:
            ends.append((int(info.properties[NEXT_EPISODE]), int(info.properties[NEXT_INDEX])))
        elif int(info.properties.get(_FIRST_EPISODE, -1)) < max(ends)[0]:  # else those frames never came
            stored = companions.read_entries(info)
            ends.append((stored.get("total_episodes", 0), stored.get("total_frames", 0)))
    theirs = [frames.properties.get(f"pypaimon.lerobot.next-{name}", 0) for name in ("episode-index", "index")]
    ends.append((int(theirs[0]), int(theirs[1])))
    earlier = frames.id - 1
    while (snapshot := frames.snapshot_by_id(earlier)) is not None and (notes := Notes.of(snapshot)) is None:
        earlier -= 1
    ends += [(notes.next_episode, notes.next_index)] if snapshot is not None and notes else []
    texts = companions.find(frames, "tasks")
    next_episode, next_index = map(max, zip(*ends, strict=True))
    return Notes(next_episode, next_index, len(live), count, 0, texts.version if texts else None)
