"""A LeRobot folder: its `meta/info.json`, and its other files by the names that the metadata gives them."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from .... import arguments
from ....errors import ArgumentError, DataError, PaimonWindowsError
from ...paths import by_numbers, existing, inside

INFO = "meta/info.json"
_VERSIONS = ("v2.0", "v2.1", "v3.0")
_PLACEHOLDER = re.compile(r"\{(\w+)(?::(0?\d?d))?\}")
_READ_BYTES = 1 << 20
_REMEMBERED_FILES = 1024
_MOST_JSON = 32 << 20  # characters in a file, or in a line of JSON Lines
_MOST_LISTED_ROWS = 5_000_000  # of episodes or tasks


def _parsed(text: str) -> Any:
    if len(text) > _MOST_JSON:
        raise ValueError(f"it has over {_MOST_JSON >> 20} MiB of JSON in one piece")
    return json.loads(text)


class Folder:
    def __init__(self, given: Any, follow_links: bool):
        self.path, self._follow_links = existing(given), follow_links
        self._found: dict[str, Path] = {}  # since many episodes share a video
        if not self.has(INFO):
            inner = [str(path.parents[1]) for depth in (1, 2) for path in self.path.glob("*/" * depth + INFO)]
            hint = f" Inside it are {arguments.listing(inner, 5)}." if inner else ""
            raise ArgumentError(
                f"{self.path} is no LeRobot dataset of format 2.0 or later, as it has no {INFO}.",
                remedy=f"Give the folder that holds meta/ and data/.{hint}",
            )
        with self.reading(INFO):
            self.info: dict[str, Any] = dict(self.json(INFO))
            version, self.fps = str(self.info["codebase_version"]), self.info["fps"]
        if version not in _VERSIONS:
            raise DataError(
                f"{self.path} has LeRobot's format {version!r}, but only {', '.join(_VERSIONS)} can be imported.",
                remedy="Convert it with LeRobot's scripts.",
            )
        if type(self.fps) not in (int, float) or not 0 < self.fps < math.inf:
            raise DataError(
                f"{self.path / INFO} has an fps of {self.fps!r}.", remedy="Set it to the frames per second."
            )
        self.is_v3 = version == "v3.0"

    def has(self, name: str) -> bool:
        return (self.path / name).exists()

    def file(self, name: str, user: str = "The dataset") -> Path:
        if name not in self._found:
            self._found = self._found if len(self._found) < _REMEMBERED_FILES else {}
            self._found[name] = inside(self.path, name, user, self._follow_links)
        return self._found[name]

    @contextmanager
    def reading(self, name: str, user: str | None = None) -> Iterator[None]:
        """Surrounds the use of a file's content, in which anything may be missing or of another type."""
        try:
            yield
        except PaimonWindowsError:
            raise
        except (
            ArithmeticError,
            AttributeError,
            LookupError,
            OSError,
            RecursionError,
            TypeError,
            ValueError,
            pa.ArrowException,
        ) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
            raise DataError(
                f"{f'{user}: ' if user else ''}{self.path / name} is not as LeRobot writes it: {cause}.",
                remedy="Correct it, or download it again. A clone needs `git lfs pull`.",
            ) from None

    def json(self, name: str) -> Any:
        with self.reading(name), self.file(name).open(encoding="utf-8-sig") as file:
            return _parsed(file.read(_MOST_JSON + 1))

    def lines(self, name: str) -> Iterator[Any]:
        """Of a JSON Lines file."""
        with self.reading(name), self.file(name).open(encoding="utf-8-sig") as file:
            for number, line in enumerate(iter(partial(file.readline, _MOST_JSON + 1), ""), 1):
                try:
                    yield from [_parsed(line)] if line.strip() else []
                except json.JSONDecodeError as error:
                    raise ValueError(f"line {number} is no JSON ({error.msg})") from None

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
        found = (self.path / folder).glob("*/[!.]*.parquet")
        return sorted((str(path.relative_to(self.path)) for path in found), key=by_numbers)

    def name_from(self, template: str, **values: Any) -> str:
        """Fills in `data_path` or `video_path`. `str.format` would let the metadata reach into objects."""
        with self.reading(INFO):
            return _PLACEHOLDER.sub(lambda found: format(values[found[1]], found[2] or ""), self.info[template])
