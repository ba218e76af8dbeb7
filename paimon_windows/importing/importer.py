"""Runs an import. Nothing of it can be read until its one commit."""

from __future__ import annotations

from ..writing.append import Append
from ..writing.destination import Destination
from ..writing.recording import Recording
from .result import Imported, summarise


def run(recording: Recording, destination: Destination, may_extend: bool) -> Imported:
    append = Append(recording, destination, may_extend)
    try:
        append.stage(shows_progress=True)
        append.commit()
    except BaseException:
        append.discard()
        raise
    append.finish()
    assert append.table is not None
    return summarise(append.table, append.episodes, append.frames, append.info, bool(recording.texts))
