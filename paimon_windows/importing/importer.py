"""Writes a recording into a table. Nothing of it can be read until the last commit, which is that of the frames."""

from __future__ import annotations

import math
import warnings
from contextlib import ExitStack, closing, suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .. import tasks
from ..errors import PaimonWindowsError, PaimonWindowsWarning, TableError
from ..writing.destination import Destination
from ..writing.open_table import OpenTable
from ..writing.staging import Staging
from . import companions
from .fields import require_same_columns
from .parts import Part
from .recording import EPISODE, FRAME, Before, Recording
from .result import Imported, summarise

# A table with this comment and no snapshot is what a killed import has left.
_COMMENT = "Imported by paimon-windows"
_OPTIONS = {
    "row-tracking.enabled": "true",
    "data-evolution.enabled": "true",
    "deletion-vectors.enabled": "true",
    "blob-as-descriptor": "true",
    "global-index.search-mode": "full",
    "vector.file.format": "parquet",
}


def run(recording: Recording, destination: Destination, append: bool) -> Imported:
    table = OpenTable.find(destination)
    if table is not None and table.snapshot is None and table.comment == _COMMENT:
        _remove(table)
        table = None
    if table is not None:
        if not append:
            raise TableError(
                f"The table {destination} already exists. Add to it with --append (append=True), or name a new one."
            )
        require_same_columns(table, recording)
        companions.require_same_kinds(table, recording)
        return _write(recording, table, {kind: companions.find(table, kind) for kind in companions.named_by(table)})

    schemas = {"info": companions.ENTRIES, **recording.companion_schemas()}
    for place in (companions.place_of(destination, kind) for kind in schemas):
        if place.find() is not None:
            raise TableError(
                f"The import needs the name {place}, but such a table exists. If it is left from a table that you "
                f"deleted, delete it too, with the others that begin with {destination.name}__. Or name a new table."
            )
    videos = {"video-frame-field": ",".join(recording.videos)} if recording.videos else {}
    options = _OPTIONS | videos | companions.naming(destination, schemas)
    table = OpenTable.create(destination, recording.schema, options, _COMMENT)
    try:
        return _write(recording, table, {kind: companions.create(destination, kind, schemas[kind]) for kind in schemas})
    except BaseException:
        with suppress(PaimonWindowsError):  # the next import removes it, then
            if table.is_unchanged():
                _remove(table)
        raise


def _remove(table: OpenTable) -> None:
    """The frames go last: as long as they are there, the companions are known to be leftovers."""
    for kind in companions.named_by(table):
        companions.place_of(table.destination, kind).drop()
    table.destination.drop()


def _before(table: OpenTable, counter: str | None, beside: dict[str, OpenTable]) -> Before:
    episodes = frames = 0
    for batch in table.batches([EPISODE, counter] if counter else [EPISODE]):
        episodes = max(episodes, pc.max(batch[EPISODE]).as_py() + 1)
        frames = max(frames, pc.max(batch[counter]).as_py() + 1) if counter else frames + len(batch)
    settled = {kind: companions.settled(each, kind, episodes) for kind, each in beside.items()}
    info = companions.read_entries(settled["info"]) if "info" in settled else {}
    # The numbers of deleted episodes are not given out again.
    episodes, frames = max(episodes, info.get("total_episodes", 0)), max(frames, info.get("total_frames", 0))
    return Before(episodes, frames, info, settled)


def _write(recording: Recording, table: OpenTable, beside: dict[str, OpenTable]) -> Imported:
    before = _before(table, recording.counter, beside)
    with ExitStack() as undo:
        undo.callback((frames := Staging(table)).discard)
        count = _write_frames(recording, table, before, frames)
        if recording.counter:
            frames.index_counter(recording.counter, range(before.frames, before.frames + count))

        info = _info(recording, table, before, count)
        staged = {kind: Staging(beside[kind], replaces=True) for kind in companions.KINDS if kind in beside}
        for kind, staging in staged.items():
            undo.callback(staging.discard)
            rows = [companions.entry_rows(info)] if kind == "info" else recording.companion_rows(kind, before)
            companions.stage(staging, rows)

        if not all(each.is_unchanged() for each in (table, *beside.values())):
            raise table.overtaken()
        for staging in staged.values():
            companions.commit(staging, before.episodes)
        frames.commit()
    episodes = range(before.episodes, before.episodes + recording.episode_count)
    return summarise(table, episodes, count, info if "info" in beside else {}, "tasks" in beside)


def _write_frames(recording: Recording, table: OpenTable, before: Before, staging: Staging) -> int:
    """Returns their number."""
    part, count = Part(), 0
    progress = tasks.progress("Importing", recording.episode_count, "episodes", at_once=True)
    with progress as bar, closing(recording.episodes(before)) as episodes:
        for episode, chunks in enumerate(episodes, before.episodes):
            first = count
            for values, clips in chunks:
                _require_same_fps(recording, table, before)
                if part.ends_before(clips, starts_episode=count == first):
                    staging.end_part()
                    part = Part()
                numbers = np.arange(count, count := count + len(next(iter(values.values()))))
                keys = {EPISODE: np.full(len(numbers), episode), FRAME: numbers - first}
                keys |= {recording.counter: numbers + before.frames} if recording.counter else {}
                rows = pa.table(values | keys)
                staging.write(rows, clips)
                part.add(rows, clips)
                bar.update(0)
            bar.update(1)
        staging.end_part()
    return count


def _require_same_fps(recording: Recording, table: OpenTable, before: Before) -> None:
    theirs, ours = before.info.get("fps"), recording.fps
    # The tolerance lets 29.97 stand for 30000/1001, but not for 30.
    if theirs and ours and not math.isclose(theirs, ours, rel_tol=1e-5):
        raise TableError(
            f"{recording.name} cannot be appended to {table.destination}: its fps is {ours:g}, but the table's is "
            f"{theirs:g}. Import it into a table of its own, and read both with a Mixture."
        )


def _info(recording: Recording, table: OpenTable, before: Before, count: int) -> dict[str, Any]:
    info = {**before.info, **recording.info(before)}
    info |= {"total_episodes": before.episodes + recording.episode_count, "total_frames": before.frames + count}
    if recording.fps and not before.episodes:
        info["fps"] = int(recording.fps) if recording.fps == int(recording.fps) else recording.fps
    elif recording.fps and "fps" not in info:
        warnings.warn(
            f"{table.destination} has no fps for its earlier episodes, so {recording.fps:g} is not recorded either.",
            PaimonWindowsWarning,
            stacklevel=2,
        )
    return info
