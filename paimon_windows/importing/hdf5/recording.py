"""HDF5 files as a recording. A first pass reads only shapes and names, so that most faults show before any copying."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ... import arguments, tasks
from ...errors import ArgumentError, DataError, PaimonWindowsWarning
from ...writing.contents import EPISODE, FRAME
from ...writing.fields import field_of
from ...writing.recording import CHUNK_BYTES, Before, Chunk, Episodes, Recording
from ..paths import find_files
from . import files
from .files import Episode
from .layout import Layout

SUFFIXES = (".hdf5", ".h5", ".hdf")


class Hdf5Recording(Recording):
    def __init__(self, paths: Any, fps: float | None, mask: str | None, skip: Sequence[str]):
        found = find_files(paths, SUFFIXES)
        self._mask, self._skip = mask, [name.strip("/") for name in skip]
        self._layout = Layout()
        self._masks: dict[Path, dict[str, set[str]]] = {}
        self._skipped: set[str] = set()
        self.fps, self._fps_origin = fps, "--fps (fps=)"
        with tasks.progress("Reading the layout", len(found), "files") as bar:
            for path, name in found.items():
                with files.opened(path) as file:
                    self._add_file(file, Episode(path, name, ""))
                bar.update(1)
        if not self._layout.lengths:
            raise DataError(f"The mask {mask!r} lists no episodes. Name another.")
        self._columns = self._layout.columns()
        if unknown := [name for name in self._skip if name not in self._skipped]:
            arguments.require_column("skip", unknown[0], list(self._columns))

        self.name = str(next(iter(found))) + (f" and {len(found) - 1:,} more" if len(found) > 1 else "")
        self.episode_count = len(self._layout.lengths)
        self._mask_names = sorted({name for masks in self._masks.values() for name in masks})
        self._has_groups = any(episode.group for episode in self._layout.lengths)
        labels = self._labels(next(iter(self._layout.lengths)))
        own = {EPISODE: "int64", FRAME: "int64"}
        own |= {name: "string" if isinstance(value, str) else "bool" for name, value in labels.items()}
        if taken := [name for name in own if name in self._columns]:
            raise DataError(
                f"{self.name} has a dataset {taken[0]!r}, but the import makes a column of that name. Rename it, or "
                "leave it out with --skip (skip=)."
            )
        columns = [content.field(name) for name, content in self._columns.items()]
        self.schema = pa.schema([*columns, *(field_of(*column) for column in own.items())])

    def _add_file(self, file: Any, whole: Episode) -> None:
        episodes = files.episodes_in(file, whole)
        masks = self._masks[whole.path] = files.masks_in(file, whole) if episodes != [whole] else {}
        self._note_fps(files.stated_fps(file), whole.path)
        if self._mask is not None:
            if self._mask not in masks:
                raise ArgumentError(
                    f"{whole.path} has no mask {self._mask!r}. Its masks: {arguments.listing(masks)}."
                    f"{arguments.suggestion(self._mask, masks)}"
                )
            if missing := sorted(masks[self._mask] - set(map(_group_name, episodes)), key=str):
                raise DataError(
                    f"Episode {missing[0]} is in the mask {self._mask!r} of {whole.path}, but not in its data. "
                    "Correct the mask."
                )
            episodes = [episode for episode in episodes if _group_name(episode) in masks[self._mask]]
        for episode in episodes:
            with files.reading(episode):
                group = files.group_of(file, episode)
                datasets = files.datasets_in(group, episode, self._skip, self._skipped)
                self._layout.add(episode, datasets, group.attrs.get("num_samples"))
        stated = (
            file["data"].attrs.get("total") if self._mask is None and episodes[0].group.startswith("data/") else None
        )
        if stated is not None and stated != (total := sum(self._layout.lengths[episode] for episode in episodes)):
            warnings.warn(
                f"The {len(episodes):,} episodes of {whole.path} have {total:,} frames, but its attribute total is "
                f"{stated}. Unless episodes were removed on purpose, some are missing.",
                PaimonWindowsWarning,
                stacklevel=2,
            )

    def _note_fps(self, stated: float | None, path: Path) -> None:
        if stated and self.fps is None:
            self.fps, self._fps_origin = stated, str(path)
        elif stated and self.fps and not math.isclose(stated, self.fps, rel_tol=1e-5):
            raise DataError(
                f"{path} was recorded at {stated:g} fps, but {self._fps_origin} says {self.fps:g}. A table has one "
                "fps: leave out --fps, or import such files apart."
            )

    def _labels(self, episode: Episode) -> dict[str, str | bool]:
        """The columns that say where an episode came from, and which masks list it."""
        name, masks = _group_name(episode), self._masks[episode.path]
        labels: dict[str, str | bool] = {"source_file": episode.file_name}
        labels |= {"source_group": name} if self._has_groups else {}
        return labels | {f"mask_{mask}": name in masks.get(mask, ()) for mask in self._mask_names}

    def episodes(self, before: Before) -> Episodes:
        for path, episodes in groupby(self._layout.lengths, key=lambda episode: episode.path):
            with files.opened(path) as file:
                yield from (self._chunks(file, episode) for episode in episodes)

    def _chunks(self, file: Any, episode: Episode) -> Iterator[Chunk]:
        length = self._layout.lengths[episode]
        step = max(1, CHUNK_BYTES // max(1, sum(content.row_bytes for content in self._columns.values())))
        with files.reading(episode):
            datasets = {name: files.group_of(file, episode)[name] for name in self._columns}
        for start in range(0, length, step):
            count = min(step, length - start)
            values = {name: pa.repeat(value, count) for name, value in self._labels(episode).items()}
            for name, dataset in datasets.items():
                with files.reading(f"{episode}: {name!r}"):
                    stored = dataset[start : start + count] if dataset.shape else np.repeat(dataset[...], count)
                try:
                    if len(stored) != count:
                        raise ValueError("has changed during the import")
                    values[name] = self._columns[name].convert(stored)
                except ValueError as fault:
                    raise DataError(
                        f"{episode}, frames {start} to {start + count - 1}: {name!r} {fault}. Correct it, or leave it "
                        "out with --skip (skip=).",
                        name,
                    ) from None
            yield Chunk(values, {})


def _group_name(episode: Episode) -> str:
    return episode.group.rpartition("/")[2]
