"""Makes a small file only if it does not exist yet. Every commit, schema and pin is decided by this.

pypaimon looks for the name and then renames onto it, so two writers can both succeed.
"""

from __future__ import annotations

import errno
import fcntl
import os
import time
import uuid
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlparse

from ... import runtime
from ...errors import TableError
from ..storage import durability
from ..storage.names import local_path
from . import conditional_put, tables
from .types import FileIO

PROBE = ".probe-"
SINGLE_WRITER = "single-writer"
_UNSUPPORTED = (errno.EPERM, errno.ENOTSUP, errno.ENOSYS)
_LOCK_SECONDS = 60

Create = Callable[[FileIO, str, str], bool]  # a way to do what `create` does
_ways: dict[Hashable, Create | None] = {}  # by storage; None where there is no exclusive one


def create(files: FileIO, path: str, text: str) -> bool:
    """False if the file exists. After an error, it may or may not have been made.

    `path` is in one of a table's folders, such as `snapshot/`.
    """
    table = path.rsplit("/", 2)[0]
    return _way_of(files, table)(files, path, text)


def require_support(files: FileIO, table: str) -> None:
    """Raises now what `create` would, before anything is written."""
    _way_of(files, table)


def _way_of(files: FileIO, table: str) -> Create:
    storage = _storage_of(files, table)
    if storage not in _ways:
        _ways[storage] = _find_way(files, table)
    way = _ways[storage]
    if way is not None:
        return way
    if str(tables.options_of(files).get(SINGLE_WRITER)).lower() == "true":
        return _as_pypaimon
    place = urlparse(table)
    _, _, host = place.netloc.rpartition("@")  # without a user's name and password
    shown = local_path(table) or f"{place.scheme}://{host}{place.path}"
    raise TableError(
        f"The storage of {shown} cannot create a file exclusively, so of two writes at the same time one would be "
        "lost.",
        remedy=(
            f'If only one program writes at a time, say so with storage_options={{"{SINGLE_WRITER}": "true"}}. '
            "Otherwise use a REST catalog, a local disk or S3."
        ),
    )


def _storage_of(files: FileIO, table: str) -> Hashable:
    """The same for all tables on one disk, or in one bucket."""
    local = local_path(table)
    if local is not None:
        nearest = next(folder for folder in (Path(local), *Path(local).parents) if folder.exists())
        return nearest.stat().st_dev
    place = urlparse(table)
    return place.scheme, place.netloc, conditional_put.settings_of(files).endpoint


def _find_way(files: FileIO, table: str) -> Create | None:
    """By trying, since some S3 servers ignore the condition, and some disks have no hard links."""
    local = local_path(table)
    if local is not None:
        if runtime.is_on_own_disk(Path(local)):  # a lock holds only among the processes of one machine
            return _by_link_or_lock
        if _is_exclusive(_by_link, files, table):
            return _by_link
    elif conditional_put.is_s3(table):
        if _is_exclusive(conditional_put.create, files, table):
            return conditional_put.create
    elif urlparse(table).scheme == "oss" and _is_exclusive(_as_pypaimon, files, table):
        # pypaimon sends a condition itself, unless it has just found that the bucket keeps versions of its objects.
        keeps_versions = getattr(files, "_atomic_write_supported", None) is False
        if not keeps_versions:
            return _as_pypaimon
    return None


def _is_exclusive(way: Create, files: FileIO, table: str) -> bool:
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


def _as_pypaimon(files: FileIO, path: str, text: str) -> bool:
    is_made = bool(files.try_to_write_atomic(path, text))
    if is_made:
        durability.sync_files([path])
    return is_made


def _by_link(files: FileIO, path: str, text: str) -> bool:
    return _publish(path, text, os.link)


def _by_link_or_lock(files: FileIO, path: str, text: str) -> bool:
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
    """The kernel frees the lock of a killed process. Unlike `runtime.file_lock`, this never overrides a slow one."""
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
