"""A tray: the part of an outbox that is for one table.

    arm-1f3a.../
        address.txt                  the table's, for people
        table-1.json                 its columns, as they were last seen              known_tables.py
        attempt-1                    the last commit that was sent                    attempts.py
        recording/WRITER/TAKE/       a writer's open take                             desks.py
        waiting/PLACE-WRITER-TAKE/   ended takes, in the order of their names         ended_takes.py
        aside/WRITER-TAKE/           those that the table did not take, and why

A take moves by one rename. Only the holder of the `turn` takes one out of `waiting`.
"""

from __future__ import annotations

import os
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from ... import runtime
from ...digests import digest
from ...errors import ArgumentError, PaimonWindowsError, StorageError
from ...table.storage import durability
from ..commits.destination import Destination
from . import attempts
from .addresses import table_address
from .folder_locks import FolderLock

RECORDING = "recording"
WAITING = "waiting"
ASIDE = "aside"
_ADDRESS = "address.txt"
_REASON = "reason.txt"
_PLACED = re.compile(r"(?P<place>\d{9})-(?P<take>\w+-\d+)")
_LONGEST_NAME = 40

_POLL_SECONDS = 0.02
_TOUCH_SECONDS = 0.5
STANDSTILL_SECONDS = 5.0  # of the turn's holder, after which another stops waiting for it


def default_outbox() -> Path:
    return platformdirs.user_state_path("paimon-windows") / "outbox"


def take_of(name: str) -> str:
    """The name that its writer gave a take, which is unique."""
    placed = _PLACED.fullmatch(name)
    return placed["take"] if placed else name


class Tray:
    def __init__(self, folder: Path, address: str = ""):
        self.folder = folder
        self._address = address
        self._standstill: int | None = None  # the last sign of life of a holder that was waited for in vain

    @classmethod
    def of(cls, destination: Destination, outbox: str | os.PathLike[str] | None) -> Tray:
        """It need not exist yet."""
        if outbox is None:
            outbox = default_outbox()
        if not isinstance(outbox, str | os.PathLike) or "://" in str(outbox) or not str(outbox):
            raise ArgumentError(
                f"outbox must be a local path, not {destination.location.redact(repr(outbox))}.",
                remedy="Name a folder on this machine's own disk, or leave it out.",
            )
        address = table_address(destination)
        readable = re.sub(r"[^\w-]", "_", address.split(" at ")[0].rpartition("/")[2], flags=re.ASCII)
        name = f"{readable[:_LONGEST_NAME]}-{digest(address)[:16]}"
        root = Path(os.path.abspath(os.path.expanduser(outbox)))
        return cls(root / name, destination.location.redact(address))

    @property
    def address(self) -> str:
        return self._address or (self.folder / _ADDRESS).read_text("utf-8", "replace").strip()

    def others(self) -> list[Tray]:
        """Those for other tables in the same outbox."""
        folders = [path.parent for path in sorted(self.folder.parent.glob(f"*/{_ADDRESS}"))]
        return [Tray(folder) for folder in folders if folder != self.folder]

    @contextmanager
    def access(self) -> Iterator[None]:
        """Explains the errors of the outbox's own disk."""
        try:
            yield
        except PaimonWindowsError:
            raise
        except OSError as error:
            raise StorageError(
                f"The outbox {self.folder.parent} could not be used: {type(error).__name__}: {error}.",
                remedy="Make room on its disk, or name a folder that you may write to with outbox=.",
            ) from error

    def create(self) -> None:
        with self.access():
            self.folder.parent.mkdir(0o700, parents=True, exist_ok=True)
            for name in (RECORDING, WAITING, ASIDE):
                (self.folder / name).mkdir(parents=True, exist_ok=True)
            attempts.reserve(self.folder)
            if not (self.folder / _ADDRESS).exists():
                durability.replace(self.folder / _ADDRESS, _encodable(self._address) + "\n")
            durability.sync(self.folder)
            durability.sync_way_to(str(self.folder))

    def waiting(self) -> list[str]:
        """The names of the takes, the oldest first."""
        with self.access(), suppress(FileNotFoundError):
            return sorted(filter(_PLACED.fullmatch, os.listdir(self.folder / WAITING)))
        return []

    def folder_of(self, name: str) -> Path:
        """Of a waiting take."""
        return self.folder / WAITING / name

    def put(self, take: Path) -> None:
        """Moves a whole take behind those that wait, for good. No clock has a say in their order."""
        last_place = max((int(name.partition("-")[0]) for name in self.waiting()), default=0)
        with self.access():
            _move(take, self.folder_of(f"{last_place + 1:09}-{take_of(take.name)}"))

    def remove(self, names: Sequence[str]) -> None:
        """For waiting takes that have landed. Some of their files may be gone already."""
        with self.access():
            for name in names:
                with suppress(FileNotFoundError):
                    shutil.rmtree(self.folder_of(name))
            durability.sync(self.folder / WAITING)

    def set_aside(self, take: Path, reason: str) -> Path:
        """Returns its new folder."""
        aside = self.folder / ASIDE / take_of(take.name)
        with suppress(OSError):  # a full disk must not keep it in the way
            durability.replace(take / _REASON, _encodable(reason) + "\n")
        with self.access():
            _move(take, aside)
        return aside

    def reasons(self) -> dict[Path, str]:
        """For the folder of each take that is set aside."""
        found = {}
        for folder in sorted(self.folder.glob(f"{ASIDE}/*/")):
            found[folder] = ""
            with suppress(OSError):
                found[folder] = (folder / _REASON).read_text("utf-8", "replace").strip()
        return found

    @contextmanager
    def turn(self) -> Iterator[None]:
        """One program at a time commits takes. It touches the folder to show the others that it is alive."""
        with self.access():
            lock = self._wait_for_turn()
        touched = 0.0

        def touch(_is_moving: bool) -> None:
            nonlocal touched
            if time.monotonic() - touched > _TOUCH_SECONDS:
                touched = time.monotonic()
                with suppress(OSError):
                    os.utime(self.folder)

        try:
            activity = runtime.Activity(runtime.current_activity())
            activity.on_beat = touch
            with activity.entered():
                runtime.check()
                yield
        finally:
            lock.release()

    def _wait_for_turn(self) -> FolderLock:
        sign_of_life = None
        silence = 0.0
        while (lock := FolderLock.take(self.folder)) is None:
            touched = self.folder.stat().st_mtime_ns
            silence += _POLL_SECONDS
            if touched != sign_of_life:
                sign_of_life = touched
                silence = 0.0
            if silence > STANDSTILL_SECONDS or touched == self._standstill:
                self._standstill = touched
                raise StorageError(
                    f"Another program is uploading from {self.folder}, and stands still.",
                    remedy="If it is suspended, resume it or end it.",
                )
            runtime.check()
            time.sleep(_POLL_SECONDS)
        return lock


def _encodable(text: str) -> str:
    """A path may have bytes that are no UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def _move(source: Path, target: Path) -> None:
    source.rename(target)
    durability.sync(target.parent)
    durability.sync(source.parent)
