"""The outbox as one writer or one `upload` uses it, and what its user is told."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from pathlib import Path

from ...errors import PaimonWindowsError, PaimonWindowsWarning, StorageError
from ..commits.destination import Destination
from . import known_tables
from .courier import Courier
from .known_tables import KnownTable
from .trays import Tray
from .uploader import Uploader


class Dispatch:
    def __init__(self, destination: Destination, tray: Tray, most_takes: int = 1):
        self.courier = Courier(destination, tray, most_takes)
        self.is_waiting = False  # it stays so after Ctrl-C
        self._destination = destination
        self._tray = tray
        self._uploader = Uploader(self.courier)
        self._has_warned = False  # of the present outage
        self._was_flushed = False
        destination.load_clients()

    def examine(self) -> KnownTable | None:
        """The table as it is now, or a `StorageError`."""
        destination = self._destination
        tray = self._tray
        return self._uploader.ask(lambda: known_tables.examine(destination, tray))

    def start(self) -> None:
        """Commits the waiting takes in the background."""
        self._uploader.send()

    def send(self, waits: bool) -> None:
        """An outage is one warning. What else keeps all takes out of the table is an error if it `waits`."""
        trouble = self._uploader.trouble
        if trouble is None:
            self._has_warned = False
        self._uploader.send()
        if waits:
            trouble = self._wait()
        if trouble is not None and not self._has_warned:
            self._has_warned = True
            cause = trouble.cause if isinstance(trouble, PaimonWindowsError) else f"{trouble!r}."
            self.courier.notices.append(
                f"{cause} Ended episodes are safe in {self._tray.folder}, and are committed once that is possible."
            )

    def flush(self) -> None:
        """Tries all waiting takes, and ends the thread. A `StorageError` if any remain."""
        self._was_flushed = True
        if self._uploader.trouble is not None:  # its connection may be dead, though the storage is back
            self.stop()
        try:
            self._uploader.send()
            outage = self._wait()
        finally:
            self.stop()
        if outage is not None and self._tray.waiting():
            raise self._with_whereabouts(outage)

    def stop(self) -> None:
        self._uploader.stop()
        self._uploader = Uploader(self.courier)

    def abandon(self) -> None:
        """Ends the thread, and warns of takes that nobody has been told of."""
        self.stop()
        if not self._was_flushed and self._tray.waiting():
            self.courier.notices.append(f"A writer for {self._destination} was not closed. {self.whereabouts()}")
        self.warn(stacklevel=1)

    def note_aside(self, which: str, folders: Sequence[Path]) -> None:
        """For a warning. `which` follows the word "episodes"."""
        if not folders:
            return
        some = f"An episode {which} is" if len(folders) == 1 else f"{len(folders):,} episodes {which} are"
        self.courier.notices.append(
            f"{some} set aside in {folders[0].parent}, and not in {self._destination}. This says why, and how to go "
            f"on: {self.courier.command()}"
        )

    def _wait(self) -> StorageError | None:
        self.is_waiting = True
        try:
            outage = self._uploader.wait()
        except PaimonWindowsError as error:
            self.is_waiting = False
            raise self._with_whereabouts(error) from error.__cause__
        self.is_waiting = False
        return outage

    def _with_whereabouts(self, error: PaimonWindowsError) -> PaimonWindowsError:
        return error.reworded(remedy=f"{error.remedy} {self.whereabouts()}".strip())

    def whereabouts(self) -> str:
        count = len(self._tray.waiting())
        some, them = ("1 ended episode is", "it") if count == 1 else (f"The {count:,} ended episodes are", "them")
        return (
            f"{some} safe in {self._tray.folder}. The next writer for that table commits {them}, and so does this, "
            f"with the table's options: {self.courier.command()}"
        )

    def warn(self, stacklevel: int) -> None:
        """Of what has happened since the last call. `stacklevel` counts from the caller."""
        notices = self.courier.notices
        while notices:
            warnings.warn(notices.pop(0), PaimonWindowsWarning, stacklevel=stacklevel + 1)
