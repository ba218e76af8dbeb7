"""A Zarr store of version 2 or 3, in a folder or a ZIP file, as a tree; and Diffusion Policy's videos beside it."""

from __future__ import annotations

import os
import posixpath
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from ...errors import ArgumentError, DataError
from ..faults import RefusedByLibrary, library_call
from ..paths import by_numbers, require_content
from ..video.recording import SUFFIXES as VIDEO_SUFFIXES
from .tree import Array, Tree

SUFFIXES = (".zarr", ".zarr.zip")
_DESCRIPTIONS = (".zgroup", ".zarray", "zarr.json")
_CHUNK = re.compile(r"/(?:c[/.])?(\d+)(?:[/.]\d+)*")  # what follows its array's key


def is_store(folder: Path) -> bool:
    return folder.suffix == ".zarr" or any((folder / name).exists() for name in _DESCRIPTIONS)


def _zarr() -> ModuleType:
    try:
        import zarr
    except ImportError:
        raise ArgumentError("Zarr stores need zarr.", remedy="Install paimon-windows with its [zarr] extra.") from None
    from .zarr_codecs import register

    register()
    return zarr


class ZarrTree(Tree):
    format = "Zarr"
    stores_all_it_is_given = False  # it may leave out a chunk that holds nothing but the fill value

    def __init__(self, path: Path):
        super().__init__(path)
        self._zarr = _zarr()
        if path.is_dir():
            keys = set(_files(path, "", frozenset()))
            self._store = self._zarr.storage.LocalStore(path, read_only=True)
        else:
            keys = _archived_files(require_content(path))
            self._store = self._zarr.storage.ZipStore(path, mode="r")

        nodes = {posixpath.dirname(key) for key in keys if posixpath.basename(key) in _DESCRIPTIONS}
        if not nodes:
            raise DataError(
                f"{path} is no Zarr store, as it has no .zgroup or zarr.json.", remedy="Copy it with its hidden files."
            )
        self._top = min(nodes, key=len)  # an archive may have the store in a folder
        self._children: dict[str, list[str]] = {}
        for node in sorted(nodes - {self._top}):
            parent, _, name = node.rpartition("/")
            self._children.setdefault(parent, []).append(name)
        self._chunks: dict[str, list[int]] = {node: [] for node in nodes}
        for key in keys:
            self._note_chunk(key)
        self._node = cache(self._open_node)
        self._array = cache(self._open_array)

    def _open_node(self, name: str) -> Any:
        """One of zarr's groups or arrays."""
        key = self._key(name)
        with library_call():
            return self._zarr.open(self._store, mode="r", path=key)

    def _key(self, name: str) -> str:
        return f"{self._top}/{name}".strip("/")

    def _note_chunk(self, key: str) -> None:
        array = key
        while array and array not in self._chunks:
            array = array.rpartition("/")[0]
        found = _CHUNK.fullmatch(key, len(array))
        if array and found:
            self._chunks[array].append(int(found[1]))

    def names(self, group: str) -> Sequence[str]:
        return self._children.get(self._key(group), [])

    def is_group(self, name: str) -> bool:
        return bool(self.names(name))

    def array(self, name: str) -> Array | None:
        return self._array(name)

    def _open_array(self, name: str) -> Array | None:
        """zarr refuses arrays of pickled objects, whose reading could run any code."""
        try:
            stored = self._node(name)
        except RefusedByLibrary as error:
            raise DataError(
                f"{self.path}: {name!r} cannot be read as Zarr: {error}.",
                remedy="Store it as numbers or text with another codec, or leave it out with --skip (skip=).",
            ) from None
        if isinstance(stored, self._zarr.Group):
            return None
        with library_call():
            is_text = stored.dtype.kind in "OSTU"
            chunk_shape = stored.shards or stored.chunks
        holds = "text" if is_text else "numbers"
        stored_chunks = self._chunks[self._key(name)]
        return Array(stored, holds, chunk_shape, lambda: stored_chunks)

    def attributes(self, group: str) -> Mapping[str, object]:
        node = self._node(group)
        with library_call():
            return dict(node.attrs)

    def close(self) -> None:
        with library_call():
            self._store.close()

    def videos(self, place: int) -> dict[str, Path]:
        folder = self.path.parent / "videos" / str(place)
        return {camera: folder / name for camera, name in self._cameras.items()}

    @cached_property
    def _cameras(self) -> dict[str, str]:
        """By camera, the name of its file in videos/0, videos/1 and so on."""
        if not self._owns_videos():
            return {}
        names = set()
        for path in self.path.parent.glob("videos/*/[!.]*"):
            if path.parent.name.isdecimal() and path.suffix.lower() in VIDEO_SUFFIXES:
                names.add(path.name)
        cameras = {}
        for name in sorted(names, key=by_numbers):
            camera = Path(name).stem
            if camera.isdecimal():
                camera = f"camera_{camera}"
            cameras[camera] = name
        return cameras

    def _owns_videos(self) -> bool:
        """Among several stores in a folder, the videos belong to the one that the recorder wrote."""
        if self.path.name.startswith("replay_buffer."):
            return True
        others = (path for path in self.path.parent.iterdir() if path != self.path)
        return not any(path.name.endswith(SUFFIXES) for path in others)


def _archived_files(path: Path) -> set[str]:
    with library_call(), zipfile.ZipFile(path) as archive:
        names = archive.namelist()
    return {name for name in names if not name.startswith("__MACOSX/")}


def _files(folder: Path, prefix: str, parents: frozenset[Path]) -> Iterator[str]:
    """It follows links, but not in circles."""
    real = folder.resolve()
    if real not in parents:
        for entry in os.scandir(folder):
            if entry.is_dir():
                yield from _files(Path(entry), f"{prefix}{entry.name}/", parents | {real})
            elif entry.is_file():
                yield prefix + entry.name
