"""The one way in which a take is committed.

    stage -> note the attempt -> send the snapshot -> remove the takes -> clear the attempt

Each step is on the disk before the next begins. Whoever has the turn and finds an attempt learns first whether that has
landed, so a kill or a lost answer at any point leaves each take in the table once, or still waiting.
"""

from __future__ import annotations

import shlex
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from ... import runtime
from ...errors import ArgumentError, DataError, MissingFileError, PaimonWindowsError, StorageError, TableError
from ...table.notes import spelled
from ...table.paimon import sending
from ..appends.staging import Before, discard
from ..commits import creation, table_info
from ..commits.commit import Commit, Sent
from ..commits.committing import commit
from ..commits.destination import Destination
from ..commits.episode_commit import staged_paths
from ..commits.open_table import OpenTable
from ..commits.outcome import UnknownOutcome
from . import attempts, desks, known_tables
from .attempts import Attempt
from .ended_takes import EndedTake
from .fitting import FittedLayout, fitted_layout
from .known_tables import KnownTable
from .take_staging import recording_of, stage_takes
from .trays import Tray, default_outbox


class Courier:
    """Takes what waits in a tray to its table.

    Attributes:
        episodes: The numbers of those that it has committed, or has found to have landed.
        departures: How often takes have left the queue, into the table or aside.
        notices: What the user is still to be warned of, in the user's own thread.
    """

    def __init__(self, destination: Destination, tray: Tray, most_takes: int = 1):
        self.destination = destination
        self.tray = tray
        self.episodes: list[int] = []
        self.departures = 0
        self.notices: list[str] = []
        self._most_takes = most_takes  # in one commit
        self._suspect: str | None = None  # a take whose commit has just failed, and which gets another by itself

    def command(self, *takes: Path) -> str:
        """The `upload` for its table, without the options that may have secrets."""
        words = ["paimon-windows", "upload", str(self.destination)]
        if self.tray.folder.parent != default_outbox():
            words += ["--outbox", str(self.tray.folder.parent)]
        for take in takes:
            words += ["--take", str(take)]
        return shlex.join(words)

    def step(self, wanted: Collection[str]) -> bool:
        """Brings the first of those takes one step further. False once none of them is left."""
        tray = self.tray
        with tray.turn():
            waiting = tray.waiting()
            with tray.access():
                attempt = attempts.read(tray.folder)
            if attempt is not None and attempt.episodes.keys().isdisjoint(waiting):  # only the clearing was left
                self._finish(attempt)
                return True
            names = [name for name in waiting if name in wanted]
            if not names:
                return False

            table, known = known_tables.look(self.destination, tray)
            if attempt is not None and table is not None:
                self._settle(attempt, table)
                return True
            try:
                takes, layout = self._first_takes(names, known)
                if attempt is None:
                    self._commit(takes, layout, Before(self.destination, table))
                else:
                    # The table was deleted, or is hidden for the moment. Only one that exists can tell which.
                    info = table_info.fps_entry(layout.fps)
                    creation.create_table(self.destination, recording_of(takes, layout), info)
            except (ArgumentError, DataError, MissingFileError, TableError) as error:
                self._note_failure(names[0], error)
            return True

    def _first_takes(self, names: Sequence[str], known: KnownTable | None) -> tuple[list[EndedTake], FittedLayout]:
        """As many as one commit can have."""
        first = self._load(names[0])
        layout = fitted_layout(first, known)
        takes = [first]
        if names[0] != self._suspect:
            for name in names[1 : self._most_takes]:
                take = self._load(name)
                if not fitted_layout(take, known).is_same(layout):
                    break
                takes.append(take)
        return takes, layout

    def _load(self, name: str) -> EndedTake:
        with self.tray.access():
            return EndedTake.load(self.tray.folder_of(name))

    def _commit(self, takes: Sequence[EndedTake], layout: FittedLayout, before: Before) -> None:
        staged = stage_takes(takes, layout, before)
        noted: list[Attempt] = []

        def note(sent: Sent) -> None:
            noted.append(Attempt.of(sent, [take.folder.name for take in takes], staged_paths(sent.base, staged)))
            with self.tray.access():
                attempts.write(self.tray.folder, noted[-1])

        sender = Commit(self.destination, before_sending=note)
        try:
            after = commit(self.destination, [staged], sender=sender).table
        except BaseException:
            if not sender.may_have_landed:
                self._clear_attempt()
                discard(staged, before)
            raise
        self._finish(noted[-1])
        known_tables.remember(after, self.tray)

    def _settle(self, attempt: Attempt, table: OpenTable) -> None:
        """Finds out what has become of an earlier commit. If nobody has committed since, it is sent again."""
        sent = attempt.sent_to(table)
        sender = Commit(self.destination, sent)
        try:
            has_landed = sender.settle() is not None
        except UnknownOutcome:
            self._give_up_asking(attempt)
            return
        except MissingFileError:
            if sender.may_have_landed:
                raise
            has_landed = False

        staged = set(sending.full_paths(table.table, attempt.staged_paths))
        if has_landed:
            self._finish(attempt)
            table.delete_quietly(sorted(staged.difference(sent.prepared.data_paths)))
        else:
            self._clear_attempt()
            table.delete_quietly(sorted(staged.union(sent.prepared.data_paths)))

    def _give_up_asking(self, attempt: Attempt) -> None:
        """An episode that is there twice can be deleted, and one that is lost cannot be brought back."""
        self.notices.append(
            f"The answer to a commit to {self.destination} was lost, and another program has expired all that could "
            f"tell whether it landed. It is made again. If episode {spelled(attempt.episodes.values())} has the same "
            "frames as a new one, delete it."
        )
        self._clear_attempt()

    def _finish(self, attempt: Attempt) -> None:
        """Of one that has landed."""
        waiting = set(self.tray.waiting())
        with suppress(StorageError):  # so that a take is always pending or has its number, unless the disk is full
            self._leave_receipts(attempt)
        self.tray.remove(list(attempt.episodes))
        self.episodes += [episode for name, episode in attempt.episodes.items() if name in waiting]
        self._leave_receipts(attempt)
        self._clear_attempt()
        self.departures += 1
        runtime.advance(len(attempt.episodes))

    def _leave_receipts(self, attempt: Attempt) -> None:
        with self.tray.access():
            for name, episode in attempt.episodes.items():
                desks.leave_receipt(self.tray, name, episode)

    def _clear_attempt(self) -> None:
        with self.tray.access():
            attempts.clear(self.tray.folder)

    def _note_failure(self, name: str, error: PaimonWindowsError) -> None:
        """A take is set aside if it fails twice, the second time by itself, while the table could take others."""
        if name != self._suspect:
            self._suspect = name
            return
        self._suspect = None
        with self.tray.access():
            attempt = attempts.read(self.tray.folder)
        may_have_landed = attempt is not None and name in attempt.episodes
        if isinstance(error, StorageError) or (may_have_landed and not isinstance(error, DataError)):
            raise error
        known_tables.examine(self.destination, self.tray)

        folder = self.tray.set_aside(self.tray.folder_of(name), str(error))
        self.departures += 1
        self.notices.append(
            f"An episode was set aside, and the later ones go on. {error} This commits it once that is mended, or "
            f"with another table's name: {self.command(folder)}"
        )
