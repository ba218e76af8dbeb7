"""A folder that appears whole or not at all."""

from __future__ import annotations

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ....errors import ArgumentError, PaimonWindowsError, StorageError


def new_folder(given: object) -> Path:
    """The folder may exist already if it is empty, and if another can take its place."""
    if not isinstance(given, str | os.PathLike) or "://" in str(given) or str(given) == "":
        raise ArgumentError(
            "folder must be a path on this machine.", remedy="Export there, and then upload the folder."
        )
    folder = Path(os.path.realpath(os.path.expanduser(given)))
    is_empty = folder.is_dir() and not any(folder.iterdir())
    if os.path.lexists(folder) and not is_empty:
        raise ArgumentError(f"{folder} exists already, and an export overwrites nothing.", remedy="Name a new folder.")
    if os.path.ismount(folder) or folder == Path.cwd():
        raise ArgumentError(f"{folder} is the current folder or a mount point.", remedy="Name a new folder inside it.")
    return folder


@contextmanager
def appearing_at(folder: Path) -> Iterator[Path]:
    """Gives a hidden folder beside it, which takes its name at the end. It clears what a killed export left."""
    hidden = folder.with_name(f".{folder.name}.exporting")
    try:
        hidden.mkdir(parents=True, exist_ok=True)
        with _locked(hidden, folder):
            try:
                for left in hidden.iterdir():
                    shutil.rmtree(left)
                yield hidden
                _sync_all(hidden)
                hidden.rename(folder)  # which fails if anything has been put there meanwhile
            except BaseException:
                shutil.rmtree(hidden, ignore_errors=True)
                raise
    except PaimonWindowsError:  # some of which are OSErrors, about the table
        raise
    except OSError as error:
        raise StorageError(
            f"{folder} could not be written: {error}.", remedy="Make room, or name another folder."
        ) from error


def _sync_all(folder: Path) -> None:
    for path in (*folder.rglob("*"), folder):
        with _opened(path) as descriptor:
            os.fsync(descriptor)


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def _locked(hidden: Path, folder: Path) -> Iterator[None]:
    with _opened(hidden) as descriptor:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The export that had the lock may have renamed or removed this folder since it was opened.
            is_ours = os.path.samestat(os.fstat(descriptor), os.stat(hidden))
        except (BlockingIOError, FileNotFoundError):
            is_ours = False
        if not is_ours:
            raise ArgumentError(f"Another export is writing {folder}.", remedy="Wait for it, or name another folder.")
        yield
