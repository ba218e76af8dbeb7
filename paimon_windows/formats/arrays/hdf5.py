"""An HDF5 file as a tree. What it takes from other files must lie in its folder, and exist."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import ArgumentError, DataError
from ..paths import inside, require_content
from .tree import Array, Tree

SUFFIXES = (".hdf5", ".h5", ".hdf")
_MOST_VIRTUAL_DEPTH = 8


def _h5py() -> Any:
    try:
        import h5py
    except ImportError:
        raise ArgumentError("HDF5 files need h5py.", remedy="Install paimon-windows with its [hdf5] extra.") from None
    return h5py


class Hdf5Tree(Tree):
    format, stores_all_it_is_given = "HDF5", True

    def __init__(self, path: Path):
        super().__init__(path)
        self._file = _h5py().File(require_content(path), "r")
        self._node = lru_cache(64)(self._find)
        self._sound: set[tuple[str, str]] = set()  # the virtual datasets whose sources were checked

    def names(self, group: str) -> Sequence[str]:
        return list(self._node(group))

    def is_group(self, name: str) -> bool:
        return isinstance(self._node(name), _h5py().Group)

    def array(self, name: str) -> Array | None:
        h5py, dataset = _h5py(), self._node(name)
        if not isinstance(dataset, h5py.Dataset) or dataset.shape is None:
            return None
        self._require_sources(dataset, name, 0)
        if h5py.check_string_dtype(dataset.dtype):
            holds = "text"
        else:
            holds = "bytes" if h5py.check_vlen_dtype(dataset.dtype) == np.uint8 else "numbers"
        return Array(dataset, holds, dataset.chunks, partial(_stored_chunks, dataset))

    def attributes(self, group: str) -> Mapping[str, Any]:
        found, stored = {}, self._node(group).attrs
        for name in stored:
            with suppress(OSError, TypeError):  # of a type that NumPy lacks
                found[name] = stored[name]
        return found

    def close(self) -> None:
        self._file.close()

    def _find(self, path: str) -> Any:
        if not path:
            return self._file
        parent, _, name = path.rpartition("/")
        group = self._node(parent)
        if isinstance(link := group.get(name, getlink=True), _h5py().ExternalLink):
            inside(self.path.parent, link.filename, str(self.path))
        child = group[name]
        if child.id.fileno != group.id.fileno:  # also by way of a soft link
            inside(self.path.parent, child.file.filename, str(self.path))
        return child

    def _require_sources(self, dataset: Any, name: str, depth: int) -> None:
        """HDF5 gives zeros for what a virtual dataset does not find, and crashes on one that is its own source."""
        subject, remedy = f"{self.path}: {name!r}", "Copy its data into the file, or leave it out with --skip (skip=)."
        if dataset.external:  # HDF5 would look for these in the current directory
            raise DataError(f"{subject} is stored in other, raw files.", remedy="Copy it into the file with h5repack.")
        if not dataset.is_virtual or (key := (dataset.file.filename, dataset.name)) in self._sound:
            return
        if depth > _MOST_VIRTUAL_DEPTH:
            raise DataError(
                f"{subject} is virtual, and its sources lead in a circle, or over {depth - 1} deep.", remedy=remedy
            )
        home, covered = Path(dataset.file.filename), 0
        for source in dataset.virtual_sources():
            relative = home.parent.relative_to(self.path.parent) / source.file_name
            path = home if source.file_name == "." else inside(self.path.parent, str(relative), str(self.path))
            with _h5py().File(path, "r") as file:
                found, count = file.get(source.dset_name), source.vspace.get_select_npoints()
                if not isinstance(found, _h5py().Dataset) or found.size < count:
                    raise DataError(
                        f"{subject} is virtual, but {path} lacks all or part of {source.dset_name!r}.", remedy=remedy
                    )
                self._require_sources(found, name, depth + 1)
            covered += count
        if covered < dataset.size:
            raise DataError(f"{subject} is virtual, and has no source for some of its values.", remedy=remedy)
        self._sound.add(key)


def _stored_chunks(dataset: Any) -> list[int] | None:
    if dataset.chunks is None:
        return None if dataset.is_virtual or dataset.id.get_storage_size() else []
    if dataset.id.get_num_chunks() == math.prod(-(-a // b) for a, b in zip(dataset.shape, dataset.chunks, strict=True)):
        return None
    numbers: list[int] = []
    dataset.id.chunk_iter(lambda chunk: numbers.append(chunk.chunk_offset[0] // dataset.chunks[0]))
    return numbers
