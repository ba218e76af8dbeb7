"""A Zarr store of version 2 or 3, in a folder or a ZIP file, as a tree; and Diffusion Policy's videos beside it."""

from __future__ import annotations

import os
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from ...errors import ArgumentError, DataError
from ..paths import by_numbers, require_content
from ..video.recording import SUFFIXES as VIDEO_SUFFIXES
from .tree import Array, Tree

SUFFIXES = (".zarr", ".zarr.zip")
_DESCRIPTIONS = (".zgroup", ".zarray", "zarr.json")
_CHUNK = re.compile(r"/(?:c[/.])?(\d+)(?:[/.]\d+)*")  # what follows its array's key


def is_store(folder: Path) -> bool:
    return folder.suffix == ".zarr" or any((folder / name).exists() for name in _DESCRIPTIONS)


def _zarr() -> Any:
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
        zarr = _zarr()
        if path.is_dir():
            keys, self._store = set(_files(path, "", frozenset())), zarr.storage.LocalStore(path, read_only=True)
        else:
            with zipfile.ZipFile(require_content(path)) as archive:
                keys = {name for name in archive.namelist() if not name.startswith("__MACOSX/")}
            self._store = zarr.storage.ZipStore(path, mode="r")
        nodes = {key.rpartition("/")[0] for key in keys if key.rpartition("/")[2] in _DESCRIPTIONS}
        if not nodes:
            raise DataError(
                f"{path} is no Zarr store, as it has no .zgroup or zarr.json.", remedy="Copy it with its hidden files."
            )
        self._top = min(nodes, key=len)  # an archive may have the store in a folder
        self._children: dict[str, list[str]] = {}
        self._chunks: dict[str, list[int]] = {node: [] for node in nodes}
        for node in sorted(nodes - {self._top}):
            self._children.setdefault(node.rpartition("/")[0], []).append(node.rpartition("/")[2])
        for key in keys:
            self._note_chunk(key)
        self._node = cache(lambda name: zarr.open(self._store, mode="r", path=self._key(name)))
        self._array = cache(self._open_array)

    def _key(self, name: str) -> str:
        return f"{self._top}/{name}".strip("/")

    def _note_chunk(self, key: str) -> None:
        array = key
        while array and array not in self._chunks:
            array = array.rpartition("/")[0]
        if array and (found := _CHUNK.fullmatch(key, len(array))):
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
        except (LookupError, TypeError, ValueError) as error:
            raise DataError(
                f"{self.path}: {name!r} cannot be read as Zarr: {str(error).rstrip('.')}.",
                remedy="Store it as numbers or text with another codec, or leave it out with --skip (skip=).",
            ) from None
        if isinstance(stored, _zarr().Group):
            return None
        holds, chunks = "text" if stored.dtype.kind in "OSTU" else "numbers", self._chunks[self._key(name)]
        return Array(stored, holds, stored.shards or stored.chunks, lambda: chunks)

    def attributes(self, group: str) -> Mapping[str, Any]:
        return dict(self._node(group).attrs)

    def close(self) -> None:
        self._store.close()

    def videos(self, place: int) -> dict[str, Path]:
        folder = self.path.parent / "videos" / str(place)
        return {camera: folder / name for camera, name in self._cameras.items()}

    @cached_property
    def _cameras(self) -> dict[str, str]:
        """With their files' names, in videos/0, videos/1 and so on. Among several stores, those are the recorder's."""
        folder = self.path.parent
        is_owner = self.path.name.startswith("replay_buffer.") or not any(
            each != self.path and each.name.endswith(SUFFIXES) for each in folder.iterdir()
        )
        found = (each for each in folder.glob("videos/*/[!.]*") if is_owner and each.parent.name.isdecimal())
        names = sorted({each.name for each in found if each.suffix.lower() in VIDEO_SUFFIXES}, key=by_numbers)
        stems = {Path(name).stem: name for name in names}
        return {f"camera_{stem}" if stem.isdecimal() else stem: name for stem, name in stems.items()}


def _files(folder: Path, prefix: str, parents: frozenset[Path]) -> Iterator[str]:
    """It follows links, but not in circles."""
    if (real := folder.resolve()) not in parents:
        for entry in os.scandir(folder):
            if entry.is_dir():
                yield from _files(Path(entry), f"{prefix}{entry.name}/", parents | {real})
            elif entry.is_file():
                yield prefix + entry.name
