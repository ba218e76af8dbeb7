"""What holds during each of our calls into pypaimon, and how to tell its errors."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager

from . import seals
from .patches import Patches
from .types import FileIO, FileStatus, internals

PACKAGE = "pypaimon"

_patches = Patches("in_own_access")


def own_access() -> AbstractContextManager[None]:
    """Inside, checksums are verified, and no failure of the storage passes for a missing file."""
    _install()
    return _patches.active()


@functools.cache
def _install() -> None:
    from pypaimon.filesystem.pyarrow_file_io import PyArrowFileIO

    _patches.add(PyArrowFileIO, "_get_file_info", _exact_file_info)
    seals.check_when_read(_patches.are_active)


def _exact_file_info(original: Callable[[FileIO, str], FileStatus], files: FileIO, path: str) -> FileStatus:
    """pypaimon takes any error whose text has "133" or "not exist" for a missing file."""
    if internals(files)._is_oss:  # which does report a missing file by an error
        return original(files, path)
    status: FileStatus = internals(files).filesystem.get_file_info([path])[0]
    return status


def is_from_catalog_server(error: BaseException) -> bool:
    """Whether a REST catalog has refused a request, or could not be reached."""
    from pypaimon.api.rest_exception import RESTException

    return isinstance(error, RESTException)
