"""Makes a small file only if it does not exist yet. Every commit, schema and pin is decided by this.

pypaimon looks for the name and then renames onto it, so two writers can both succeed.
"""

from __future__ import annotations

import errno
import fcntl
import os
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

from ... import runtime
from ...errors import TableError
from ..storage import durability
from ..storage.names import local_path
from . import conditional_put

PROBE = ".probe-"
SINGLE_WRITER = "single-writer"
_UNSUPPORTED = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS)
_LOCK_SECONDS = 60

Create = Callable[[Any, str, str], bool]
_ways: dict[Any, Create | None] = {}  # by storage; None where there is no exclusive one


def create(files: Any, path: str, text: str) -> bool:
    """False if the file exists. After an error, it may or may not have been made.

    `files` is pypaimon's `FileIO`, and `path` is in one of a table's folders, such as `snapshot/`.
    """
    table = path.rsplit("/", 2)[0]
    return _way_of(files, table)(files, path, text)


def require_support(files: Any, table: str) -> None:
    """Raises now what `create` would, before anything is written."""
    _way_of(files, table)


def _way_of(files: Any, table: str) -> Create:
    storage = _storage_of(files, table)
    if storage not in _ways:
        _ways[storage] = _find_way(files, table)
    if (way := _ways[storage]) is not None:
        return way
    if str(files.properties.to_map().get(SINGLE_WRITER)).lower() == "true":
        return _as_pypaimon
    place = urlparse(table)
    shown = local_path(table) or f"{place.scheme}://{place.netloc.rpartition('@')[2]}{place.path}"
    raise TableError(
        f"The storage of {shown} cannot create a file exclusively, so of two writes at the same time one would be "
        "lost.",
        remedy=(
            f'If only one program writes at a time, say so with storage_options={{"{SINGLE_WRITER}": "true"}}. '
            "Otherwise use a REST catalog, a local disk or S3."
        ),
    )


def _storage_of(files: Any, table: str) -> Any:
    if (local := local_path(table)) is not None:
        nearest = next(folder for folder in (Path(local), *Path(local).parents) if folder.exists())
        return nearest.stat().st_dev
    return urlparse(table)[:2], conditional_put.settings_of(files)[0]


def _find_way(files: Any, table: str) -> Create | None:
    """By trying, since some S3 servers ignore the condition, and some disks have no hard links."""
    if (local := local_path(table)) is not None:
        if runtime.is_on_own_disk(Path(local)):  # a lock holds only among the processes of one machine
            return _by_link_or_lock
        return _by_link if _is_exclusive(_by_link, files, table) else None
    if conditional_put.is_s3(table):
        return conditional_put.create if _is_exclusive(conditional_put.create, files, table) else None
    if urlparse(table).scheme == "oss" and _is_exclusive(_as_pypaimon, files, table):
        # pypaimon sends a condition itself, unless it has just found that the bucket keeps versions of its objects.
        return None if getattr(files, "_atomic_write_supported", None) is False else _as_pypaimon
    return None


def _is_exclusive(way: Create, files: Any, table: str) -> bool:
    probe = f"{table}/{PROBE}{uuid.uuid4()}"
    try:
        way(files, probe, "1")
        return not way(files, probe, "2")
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        return False
    finally:
        files.delete_quietly(probe)


def _as_pypaimon(files: Any, path: str, text: str) -> bool:
    is_made = bool(files.try_to_write_atomic(path, text))
    durability.sync_files([path] if is_made else [])
    return is_made


def _by_link(files: Any, path: str, text: str) -> bool:
    return _publish(path, text, os.link)


def _by_link_or_lock(files: Any, path: str, text: str) -> bool:
    return _publish(path, text, _link_or_rename)


def _publish(uri: str, text: str, give_name: Callable[[Path, Path], None]) -> bool:
    try:
        durability.publish(Path(local_path(uri) or uri), text, give_name)
    except FileExistsError:
        return False
    return True


def _link_or_rename(draft: Path, path: Path) -> None:
    try:
        return os.link(draft, path)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
    with _locked(path.parent):
        if path.exists():
            raise FileExistsError(path)
        os.rename(draft, path)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The kernel frees the lock of a killed process. Unlike `tasks.file_lock`, a slow one is never passed by."""
    descriptor = os.open(folder, os.O_RDONLY)
    deadline = time.monotonic() + _LOCK_SECONDS
    try:
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            if time.monotonic() > deadline:
                raise TimeoutError(f"Another writer has held the lock on {folder} for {_LOCK_SECONDS} s")
            runtime.check()
            time.sleep(0.01)
        try:
            yield
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing alone would leave it to a forked child
    finally:
        os.close(descriptor)
