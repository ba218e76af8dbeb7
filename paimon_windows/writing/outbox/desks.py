"""A desk: a writer's own folder in a tray, which is locked for as long as the writer lives.

It has the open take, and a receipt for each take that has landed, whoever committed it.
"""

from __future__ import annotations

import itertools
import os
import re
import shutil
import uuid
from contextlib import suppress
from pathlib import Path

from . import ended_takes
from .folder_locks import FolderLock
from .trays import RECORDING, Tray, take_of

_RECEIPT = re.compile(r"take-(\d+)-is-episode-(\d+)")  # an empty file, which takes no room on a full disk


class Desk:
    """`rescued` has the folders of the whole takes that it has found on abandoned desks, and has set aside."""

    def __init__(self, tray: Tray):
        self._tray = tray
        with tray.access():
            self.rescued = _clear_abandoned(tray)
            self._folder, self._lock = _new_desk(tray)
        self._take_numbers = itertools.count()
        self._episodes: dict[int, int] = {}  # by the numbers of the takes

    def next_take(self) -> Path:
        """A folder that is still to be made."""
        return self._folder / f"{self._folder.name}-{next(self._take_numbers)}"

    def episodes(self) -> list[int]:
        """The numbers of its takes that have landed."""
        with suppress(FileNotFoundError):
            for receipt in filter(None, map(_RECEIPT.fullmatch, os.listdir(self._folder))):
                self._episodes[int(receipt[1])] = int(receipt[2])
        return [episode for _, episode in sorted(self._episodes.items())]

    def aside(self) -> list[Path]:
        """The folders of its takes that are set aside, whoever has done that."""
        return [folder for folder in self._tray.reasons() if folder.name.startswith(f"{self._folder.name}-")]

    def close(self) -> list[Path]:
        """Returns the folders of the whole takes that were still on it, and are set aside."""
        rescued = []
        if self._lock.is_held:
            self.episodes()
            with suppress(OSError):  # then it is left to the next writer
                rescued = _clear(self._tray, self._folder)
            self._lock.release()
        return rescued


def leave_receipt(tray: Tray, name: str, episode: int) -> None:
    """Unless the writer of that take is gone, or is another user's."""
    writer, _, number = take_of(name).partition("-")
    with suppress(FileNotFoundError, PermissionError):
        (tray.folder / RECORDING / writer / f"take-{number}-is-episode-{episode}").touch()


def _new_desk(tray: Tray) -> tuple[Path, FolderLock]:
    """Until it is locked, another writer may take it for an abandoned one."""
    while True:
        folder = tray.folder / RECORDING / uuid.uuid4().hex[-12:]
        folder.mkdir()
        with suppress(FileNotFoundError):
            lock = FolderLock.take(folder)
            if lock is None:
                continue
            if folder.exists():
                return folder, lock
            lock.release()


def _clear_abandoned(tray: Tray) -> list[Path]:
    rescued = []
    for desk in tray.folder.glob(f"{RECORDING}/*/"):
        lock = None
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):  # the last for another user's
            lock = FolderLock.take(desk)
        if lock is None:
            continue
        try:
            rescued += _clear(tray, desk)
        finally:
            lock.release()
    return rescued


def _clear(tray: Tray, desk: Path) -> list[Path]:
    """A take that was left while it was open has no video that plays. A whole one is set aside."""
    reason = "Its writer was gone before end_episode had returned."
    rescued = [tray.set_aside(take, reason) for take in list(desk.glob("*/")) if ended_takes.is_ended(take)]
    shutil.rmtree(desk, ignore_errors=True)
    return rescued
