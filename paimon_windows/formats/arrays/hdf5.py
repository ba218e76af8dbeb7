"""An HDF5 file as a tree. What it takes from other files must lie in its folder, and exist."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

import numpy as np

from ...errors import ArgumentError, DataError
from ..faults import library_call
from ..paths import inside, require_content
from .tree import Array, Tree, count_chunks

if TYPE_CHECKING:
    from h5py import Dataset, HLObject

SUFFIXES = (".hdf5", ".h5", ".hdf")
_MOST_VIRTUAL_DEPTH = 8
_COPY_OR_SKIP = "Copy its data into the file, or leave it out with --skip (skip=)."


def _h5py() -> ModuleType:
    try:
        import h5py
    except ImportError:
        raise ArgumentError("HDF5 files need h5py.", remedy="Install paimon-windows with its [hdf5] extra.") from None
    return h5py


class Hdf5Tree(Tree):
    format = "HDF5"
    stores_all_it_is_given = True

    def __init__(self, path: Path):
        super().__init__(path)
        self._h5py = _h5py()
        require_content(path)
        with library_call():
            self._file = self._h5py.File(path, "r")
        self._node = lru_cache(64)(self._find)
        self._checked: set[tuple[str, str]] = set()  # the files and names of virtual datasets with sound sources

    def names(self, group: str) -> Sequence[str]:
        node = self._node(group)
        with library_call():
            return list(node)

    def is_group(self, name: str) -> bool:
        return isinstance(self._node(name), self._h5py.Group)

    def array(self, name: str) -> Array | None:
        dataset = self._node(name)
        if not isinstance(dataset, self._h5py.Dataset):
            return None
        with library_call():
            if dataset.shape is None:
                return None
            dtype = dataset.dtype
            chunks = dataset.chunks
        self._require_sources(dataset, name, depth=0)
        if self._h5py.check_string_dtype(dtype):
            holds = "text"
        elif self._h5py.check_vlen_dtype(dtype) == np.uint8:
            holds = "bytes"
        else:
            holds = "numbers"
        return Array(dataset, holds, chunks, partial(_stored_chunks, dataset))

    def attributes(self, group: str) -> Mapping[str, object]:
        node = self._node(group)
        found: dict[str, object] = {}
        with library_call():
            stored = node.attrs
            for name in stored:
                found[name] = None
                with suppress(OSError, TypeError):  # it is of a type that NumPy lacks
                    found[name] = stored[name]
        return found

    def close(self) -> None:
        with library_call():
            self._file.close()

    def _find(self, path: str) -> HLObject:
        if not path:
            return self._file
        parent, _, name = path.rpartition("/")
        group = self._node(parent)
        with library_call():
            link = group.get(name, getlink=True)
        if isinstance(link, self._h5py.ExternalLink):
            self._inside(link.filename)
        with library_call():
            child = group[name]
            is_in_other_file = child.id.fileno != group.id.fileno  # a soft link may lead to an external one
        if is_in_other_file:
            self._inside(child.file.filename)
        return child

    def _inside(self, file_name: str) -> Path:
        """Another file that this one refers to. It must lie in this one's folder."""
        return inside(self.path.parent, file_name, str(self.path))

    def _require_sources(self, dataset: Dataset, name: str, depth: int) -> None:
        """HDF5 gives zeros for what a virtual dataset does not find, and crashes on one that is its own source."""
        subject = f"{self.path}: {name!r}"
        with library_call():
            is_in_raw_files = bool(dataset.external)
            is_virtual = dataset.is_virtual
        if is_in_raw_files:  # HDF5 would look for these in the current directory
            raise DataError(f"{subject} is stored in other, raw files.", remedy="Copy it into the file with h5repack.")
        if not is_virtual:
            return
        key = (dataset.file.filename, dataset.name)
        if key in self._checked:
            return
        if depth > _MOST_VIRTUAL_DEPTH:
            cause = f"{subject} is virtual, and its sources lead in a circle, or over {depth - 1} deep."
            raise DataError(cause, remedy=_COPY_OR_SKIP)

        home = Path(dataset.file.filename)
        with library_call():
            sources = [
                (each.file_name, each.dset_name, each.vspace.get_select_npoints()) for each in dataset.virtual_sources()
            ]
        covered = 0
        for file_name, source_name, count in sources:
            path = home
            if file_name != ".":
                folder = Path(os.path.relpath(home.parent, self.path.parent))
                path = self._inside(str(folder / file_name))
            self._require_source(path, source_name, count, name, depth)
            covered += count
        if covered < dataset.size:
            raise DataError(f"{subject} is virtual, and has no source for some of its values.", remedy=_COPY_OR_SKIP)
        self._checked.add(key)

    def _require_source(self, path: Path, source_name: str, count: int, name: str, depth: int) -> None:
        """The virtual dataset `name` takes `count` values from that source."""
        with library_call():
            file = self._h5py.File(path, "r")
        with file:
            with library_call():
                source = file.get(source_name)
                is_whole = isinstance(source, self._h5py.Dataset) and source.size >= count
            if not is_whole:
                cause = f"{self.path}: {name!r} is virtual, but {path} lacks all or part of {source_name!r}."
                raise DataError(cause, remedy=_COPY_OR_SKIP)
            self._require_sources(source, name, depth + 1)


def _stored_chunks(dataset: Dataset) -> list[int] | None:
    """For each chunk that is stored, its number on the first axis. None if all are."""
    if dataset.chunks is None:
        with library_call():
            is_written = dataset.is_virtual or dataset.id.get_storage_size() > 0
        if is_written:
            return None
        return []
    with library_call():
        stored_count = dataset.id.get_num_chunks()
    if stored_count == count_chunks(dataset.shape, dataset.chunks):
        return None
    first_rows: list[int] = []
    with library_call():
        dataset.id.chunk_iter(lambda chunk: first_rows.append(chunk.chunk_offset[0]))
    step = dataset.chunks[0]
    return [row // step for row in first_rows]
