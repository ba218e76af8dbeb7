"""Runs an import. Nothing of it can be read until its one commit."""

from __future__ import annotations

from contextlib import closing

from .. import runtime
from ..table.notes import spelled
from ..writing.appends.append import Append
from ..writing.appends.recording import Recording
from ..writing.commits.destination import Destination
from .intake import Intake, warn
from .result import Imported, summarise


class Input(Recording):
    """A recording that is imported."""

    intake: Intake
    episode_count: int  # some of which may yet be left out

    def before_commit(self) -> None:
        """Commits the tables that the frames refer to."""

    def discard(self) -> None:
        """Takes back what has been staged for those."""


def run(recording: Input, destination: Destination, may_extend: bool) -> Imported:
    append, intake = Append(recording, destination, may_extend), recording.intake
    intake.require_any(recording.episode_count, recording.name)
    try:
        with (
            closing(recording.episodes(append.begin())) as episodes,
            runtime.progress("Importing", recording.episode_count, "episodes", at_once=True) as bar,
        ):
            for chunks in episodes:
                append.add(chunks)
                bar.update(1)
            append.end()
        intake.require_any(len(append.episodes), recording.name)
        recording.before_commit()
        append.commit()
    except BaseException:
        append.discard()
        recording.discard()
        raise
    append.finish()
    if intake.skipped:
        warn(
            f"The import has left out episode {spelled(intake.skipped)} of {recording.name}. Its summary and "
            "`Imported.skipped` give the reasons."
        )
    return summarise(append, intake, bool(recording.texts))
