"""A LeRobot folder: its `meta/info.json`, and its other files by the names that the metadata gives them."""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from .... import arguments
from ....errors import ArgumentError, DataError, PaimonWindowsError
from ...paths import by_numbers, existing, inside
from .content import as_mapping, text_in, value_in

INFO = "meta/info.json"
MODALITY = "meta/modality.json"  # in which GR00T names the parts of the state and the action
_VERSIONS = ("v2.0", "v2.1", "v3.0")
_PLACEHOLDER = re.compile(r"\{(\w+)(?::(0?\d?d))?\}")  # such as {file_index:03d}
_READ_BYTES = 1 << 20
_REMEMBERED_FILES = 1024
_MOST_JSON = 32 << 20  # characters in a file, or in a line of JSON Lines
_MOST_LISTED_ROWS = 5_000_000  # of episodes or tasks
# What the parsers and our own checks raise for a bad file. A KeyError or a TypeError would be a bug of ours.
_FAULTS = (OSError, OverflowError, RecursionError, ValueError, pa.ArrowException)


class Folder:
    def __init__(self, given: str | os.PathLike[str], follow_links: bool):
        self.path = existing(given)
        self._follow_links = follow_links
        self._found: dict[str, Path] = {}  # since many episodes share a video
        if not self.has(INFO):
            raise self._no_dataset()
        with self.reading(INFO):
            self.info = as_mapping(self.json(INFO))
            self.version = str(value_in(self.info, "codebase_version"))
            fps = value_in(self.info, "fps")
        if self.version not in _VERSIONS:
            raise DataError(
                f"{self.path} has LeRobot's format {self.version!r}, but only {', '.join(_VERSIONS)} can be imported.",
                remedy="Convert it with LeRobot's scripts.",
            )
        if isinstance(fps, bool) or not isinstance(fps, int | float) or not 0 < fps < math.inf:
            raise DataError(f"{self.path / INFO} has an fps of {fps!r}.", remedy="Set it to the frames per second.")
        self.fps = fps
        self.is_v3 = self.version == "v3.0"

    def _no_dataset(self) -> ArgumentError:
        remedy = "Give the folder that holds meta/ and data/."
        inner_infos = [*self.path.glob(f"*/{INFO}"), *self.path.glob(f"*/*/{INFO}")]
        if inner_infos:
            datasets = [str(info.parents[1]) for info in inner_infos]
            remedy += f" Inside it are {arguments.listing(datasets, 5)}."
        return ArgumentError(
            f"{self.path} is no LeRobot dataset of format 2.0 or later, as it has no {INFO}.", remedy=remedy
        )

    def has(self, name: str) -> bool:
        return (self.path / name).exists()

    def fetch(self, names: Iterable[str]) -> None:
        """Says which files are about to be read. A folder on the local disk has them already."""

    def file(self, name: str, user: str = "The dataset") -> Path:
        """`user` is what needs the file, for the error if it is missing."""
        if name not in self._found:
            if len(self._found) >= _REMEMBERED_FILES:
                self._found.clear()
            self._found[name] = inside(self.path, name, user, self._follow_links)
        return self._found[name]

    @contextmanager
    def reading(self, name: str, user: str | None = None) -> Iterator[None]:
        """Surrounds the parsing and the checks of a file's content, and makes their faults an error that names it."""
        try:
            yield
        except PaimonWindowsError:
            raise
        except _FAULTS as fault:
            cause = f"{self.path / name} is not as LeRobot writes it: {str(fault).rstrip('.')}."
            if user:
                cause = f"{user}: {cause}"
            raise DataError(cause, remedy="Correct it, or download it again. A clone needs `git lfs pull`.") from None

    def json(self, name: str) -> object:
        with self.reading(name), self.file(name).open(encoding="utf-8-sig") as file:
            return _parsed(file.read(_MOST_JSON + 1))

    def lines(self, name: str) -> Iterator[object]:
        """The values of a JSON Lines file."""
        with self.reading(name), self.file(name).open(encoding="utf-8-sig") as file:
            read_line = partial(file.readline, _MOST_JSON + 1)
            for number, line in enumerate(iter(read_line, ""), 1):
                if not line.strip():
                    continue
                try:
                    value = _parsed(line)
                except json.JSONDecodeError as error:
                    raise ValueError(f"line {number} is no JSON ({error.msg})") from None
                yield value

    def parquet(self, name: str, user: str | None = None) -> pq.ParquetFile:
        """It streams, even if the file is one row group of images."""
        path = self.file(name, user or "The dataset")
        with self.reading(name, user):
            file = pq.ParquetFile(path, buffer_size=_READ_BYTES, pre_buffer=False, page_checksum_verification=True)
            if name.startswith("meta/") and file.metadata.num_rows > _MOST_LISTED_ROWS:
                raise ValueError(f"it has over {_MOST_LISTED_ROWS:,} rows")
            return file

    def parquet_names(self, folder: str) -> list[str]:
        """Those in the chunks of such a folder, in order."""
        paths = (self.path / folder).glob("*/[!.]*.parquet")
        names = [str(path.relative_to(self.path)) for path in paths]
        return sorted(names, key=by_numbers)

    def name_from(self, template: str, **values: int | str) -> str:
        """Fills in `data_path` or `video_path`. `str.format` would let the metadata reach into objects."""

        def filled(placeholder: re.Match[str]) -> str:
            key, number_format = placeholder.groups("")
            return format(value_in(values, key), number_format)

        with self.reading(INFO):
            return _PLACEHOLDER.sub(filled, text_in(self.info, template))


def _parsed(text: str) -> object:
    if len(text) > _MOST_JSON:
        raise ValueError(f"it has over {_MOST_JSON >> 20} MiB of JSON in one piece")
    return json.loads(text)
