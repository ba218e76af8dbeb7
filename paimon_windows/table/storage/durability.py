"""Waits until local files are on the disk, so that no power cut leaves a snapshot without them."""

from __future__ import annotations

import os
import shutil
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from .names import local_path


def sync_files(paths: Iterable[str]) -> None:
    """With their names, and those of their folders, which may be new. A remote store needs none of it."""
    files = [Path(path) for path in map(local_path, paths) if path is not None]
    folders = {file.parent for file in files}
    tables = {folder.parent for folder in folders}
    for path in (*files, *folders, *tables):
        sync(path)


def sync_folder(folder: str) -> None:
    """The names in one of a table's folders, and its own."""
    path = local_path(folder)
    if path is not None:
        sync(Path(path))
        sync(Path(path).parent)


def sync_way_to(table: str) -> None:
    """The folders above a new table's, any of which may be new too."""
    path = local_path(table)
    if path is None:
        return
    for folder in Path(path).parents:
        with suppress(OSError):  # one that this user may not list, or a mount that cannot sync, is not new
            sync(folder)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def publish(path: Path, text: str, give_name: Callable[[Path, Path], None]) -> None:
    """Nobody sees the file before it is whole and on the disk. `give_name` gets a draft, and `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4()}.tmp")
    try:
        draft.write_text(text, "utf-8")
        sync(draft)
        give_name(draft, path)
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(str(path.parent))


def replace(path: Path, text: str) -> None:
    """A reader finds the old file or the new one, with the same permissions."""

    def take_place(draft: Path, path: Path) -> None:
        with suppress(FileNotFoundError):
            shutil.copymode(path, draft)
        os.replace(draft, path)

    publish(path, text, take_place)
