"""Which episodes of a checked listing are worth a look, and the commands that show and delete them."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..curating.checks import DUPLICATE_OF, FROZEN, IDLE_END, IDLE_START, MEASURED_FPS, OUTLIERS, USUAL_FPS
from ..curating.listing import FRAMES, SECONDS
from ..table.key_columns import EPISODE
from ..table.notes import spelled
from ..table.scan.ordering import EpisodeKey
from ..table.source import MAX_EPISODES, Source
from .printed_commands import printed_command

_LONG_IDLE_SECONDS = 1
_TIMES_THE_USUAL_IDLE = 3
MEANINGS = {
    "idle": "Idle for long at an end",
    FROZEN: "A frozen camera",
    "duplicate": "The numbers of an earlier episode",
    OUTLIERS: "A NaN, or a value far outside the others",
    "rate": "Timestamps that contradict the fps",
}


def flagged_episodes(rows: pa.Table) -> dict[str, list[EpisodeKey]]:
    """By the keys of `MEANINGS`."""
    masks = {
        "idle": _is_idle_for_long(rows),
        FROZEN: pc.greater(pc.list_value_length(rows[FROZEN]), 0),
        "duplicate": rows[DUPLICATE_OF].is_valid(),
        OUTLIERS: pc.greater(pc.list_value_length(rows[OUTLIERS]), 0),
        "rate": rows[MEASURED_FPS].is_valid(),
    }
    return {kind: rows[EPISODE].filter(mask).to_pylist() for kind, mask in masks.items()}


def _is_idle_for_long(rows: pa.Table) -> np.ndarray:
    """Where all takes begin with a pause, a pause is no fault of a take. Never to move always is."""
    frames = np.asarray(rows[FRAMES])
    seconds = np.asarray(rows[SECONDS].cast(pa.float64()))
    fps = np.nan_to_num(frames / seconds, nan=USUAL_FPS)
    is_long = np.zeros(len(rows), bool)
    for name in (IDLE_START, IDLE_END):
        idle = np.asarray(rows[name].fill_null(0))
        usual = np.sort(idle)[(len(idle) - 1) // 2] if len(idle) else 0
        is_unusual = (idle >= np.round(_LONG_IDLE_SECONDS * fps)) & (idle > _TIMES_THE_USUAL_IDLE * usual)
        is_long |= is_unusual | (idle == frames)
    return is_long


def commands_for(source: Source, episodes: Iterable[EpisodeKey]) -> list[str]:
    """`view` and `delete`. There are none for keys that `--episodes` cannot name."""
    keys = list(episodes)
    numbers = [key for key in keys if isinstance(key, int) and key >= 0]
    if not keys or len(numbers) < len(keys):
        return []
    location = source.location
    named = ["--episodes", spelled(numbers, MAX_EPISODES)]
    version: list[object] = []
    if source.tag is not None:
        version = [f"--tag={source.tag}"]
    elif not source.follows_latest:
        version = ["--snapshot-id", source.snapshot_id]
    if location.branch:  # on which nothing can be deleted. The main branch has other episodes under these numbers
        return [printed_command("view", location, *named, *version, f"--branch={location.branch}")]
    return [printed_command("view", location, *named, *version), printed_command("delete", location, *named)]
