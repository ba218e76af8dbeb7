"""Makes an episode's digest. Tables keep those, so nothing about the encoding may ever change.

It does not depend on how the episode is cut into chunks, on the widths of its numbers, on where its files lie, or on
the numbers that it and its tasks get.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from ...errors import DataError
from ...media.video.files import LocalVideo, VideoSource
from ...media.video.packet_digest import PacketDigests
from ...table.key_columns import BAG, EPISODE, FRAME, INDEX, SOURCE_EPISODE
from ...table.numbers import is_binary, is_list, is_list_of_numbers
from ..commits.fields import is_optional
from ..commits.numbering import text_columns
from ..recording import BOOKKEEPING, Chunk, Recording
from .episode_digest import EpisodeDigest, short_digest
from .picture_digest import picture_digests

# These say where an episode is kept or has come from, and not what it is.
UNHASHED = (EPISODE, FRAME, INDEX, SOURCE_EPISODE, BAG, "source_file", "source_group")
_MASKS = "mask_"  # the start of the columns that say which of robomimic's subsets list it
_EXACT_AS_FLOAT = 2**53


class _ColumnHasher:
    """Each level of a nested value has streams of its own, so that it does not matter where a chunk ends."""

    def __init__(self) -> None:
        self.has_values = False
        self._streams: dict[str, xxhash.xxh3_64] = defaultdict(xxhash.xxh3_64)
        self._counts: Counter[str] = Counter()

    def add(self, values: pa.Array) -> None:
        self.has_values |= values.null_count < len(values)
        self._add("", values)

    def add_frames(self, frames_digest: bytes) -> None:
        self.has_values = True
        self._streams["video"].update(frames_digest)

    def _add(self, level: str, values: pa.Array) -> None:
        first = self._counts[level]
        self._counts[level] += len(values)
        if values.null_count:
            self._feed(f"{level} nulls", first + np.flatnonzero(values.is_null()), "<i8")
            values = values.drop_null()
        if not len(values):
            return

        kind = values.type
        if is_list(kind):
            self._feed(f"{level} lengths", np.asarray(pc.list_value_length(values)), "<i8")
            self._add(f"{level}[]", values.flatten())
        elif pa.types.is_struct(kind):
            for member, members_values in zip(kind, values.flatten(), strict=True):
                self._add(f"{level}.{member.name}", members_values)
        elif pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
            self._add_numbers(level, values.to_numpy(zero_copy_only=False))
        elif is_binary(kind):
            self._add_pictures(level, values)
        elif pa.types.is_string(kind) or pa.types.is_large_string(kind):
            self._add_bytes(level, values)
        else:
            self._add_bytes(level, pa.array(map(str, values.to_pylist())))

    def _add_numbers(self, level: str, numbers: np.ndarray) -> None:
        floats = numbers.astype("<f8")
        self._feed(f"{level} numbers", floats, "<f8")
        if numbers.dtype.kind in "iu":
            self._feed(f"{level} long", numbers[np.abs(floats) >= _EXACT_AS_FLOAT], "<i8")

    def _add_pictures(self, level: str, values: pa.Array) -> None:
        self._streams[f"{level} pictures"].update(b"".join(picture_digests(values)))

    def _add_bytes(self, level: str, values: pa.Array) -> None:
        values = values.cast(pa.large_binary())
        _, offsets, data = values.buffers()
        bounds = np.frombuffer(offsets, np.int64)[values.offset :][: len(values) + 1]
        self._feed(f"{level} lengths", np.diff(bounds), "<i8")
        if bounds[-1] > bounds[0]:
            self._streams[f"{level} bytes"].update(memoryview(data)[bounds[0] : bounds[-1]])

    def _feed(self, stream: str, numbers: np.ndarray, dtype: str) -> None:
        if len(numbers):
            self._streams[stream].update(np.ascontiguousarray(numbers, dtype).data)

    @property
    def digest(self) -> str:
        return short_digest({name: stream.hexdigest() for name, stream in self._streams.items()})


class _LocalVideos:
    """Keeps the list of packets of each camera's latest file, which neighbouring episodes may share."""

    def __init__(self) -> None:
        self._latest: dict[str, tuple[Path, PacketDigests]] = {}

    def digest(self, column: str, video: VideoSource, frames: np.ndarray) -> bytes:
        try:
            if column not in self._latest or self._latest[column][0] != video.path:
                self._latest[column] = video.path, PacketDigests(_ReopenedVideo(video))
            return self._latest[column][1].of(frames)
        except OSError as error:
            raise DataError(f"{video.path} cannot be read: {error}.", column, remedy="Restore that file.") from None


class _ReopenedVideo:
    """A `VideoFile` that holds no file open between its reads, which are few and large."""

    is_remote = False

    def __init__(self, video: VideoSource):
        self._path = video.path
        self.length = video.length

    def read(self, start: int, stop: int) -> bytes:
        with self._path.open("rb", buffering=0) as file:
            return LocalVideo(file).read(start, stop)

    peek = read


class RowsHasher:
    """Of an episode's frames, or of one topic of its bag."""

    def __init__(self, videos: _LocalVideos, as_stored: Callable[[str, pa.Array], pa.Array] | None = None):
        self._videos = videos
        self._as_stored = as_stored
        self._columns: dict[str, _ColumnHasher] = defaultdict(_ColumnHasher)
        self._clips: dict[str, tuple[VideoSource, list[np.ndarray]]] = {}  # each camera's latest video, and its frames

    def add(self, chunk: Chunk) -> None:
        for name, values in chunk.values.items():
            is_mask = name.startswith(_MASKS) and values.type == pa.bool_()
            if name in UNHASHED or is_mask:
                continue
            if self._as_stored is not None:
                values = self._as_stored(name, values)
            self._columns[name].add(values)
        for name, (video, frames) in chunk.clips.items():
            if name in self._clips and self._clips[name][0].path != video.path:
                self._end_clip(name)
            _, earlier_frames = self._clips.setdefault(name, (video, []))
            earlier_frames.append(frames)

    def add_frames(self, column: str, frames_digest: bytes) -> None:
        """For a video that is no local file. `frames_digest` is from `PacketDigests`."""
        self._columns[column].add_frames(frames_digest)

    def _end_clip(self, column: str) -> None:
        video, frames = self._clips.pop(column)
        self.add_frames(column, self._videos.digest(column, video, np.concatenate(frames)))

    def finish(self) -> dict[str, str]:
        """By column. One that is null throughout counts as missing."""
        for column in list(self._clips):
            self._end_clip(column)
        return {name: hasher.digest for name, hasher in self._columns.items() if hasher.has_values}


class EpisodeHasher:
    """For the episodes of a recording, one after the other. `table` is the schema of the table that they go into."""

    def __init__(self, recording: Recording, table: pa.Schema | None):
        self._types = {field.name: field.type for field in recording.schema}
        self._optional = {field.name for field in (*recording.schema, *(table or ())) if is_optional(field)}
        self._cameras = {name for name, kind in self._types.items() if is_binary(kind)}
        self._texts: dict[str, Mapping[int, str]] = {}  # by column
        for kind, texts in recording.texts.items():
            self._texts |= dict.fromkeys(text_columns(recording, kind), texts)
        self._videos = _LocalVideos()
        self.begin()

    def begin(self) -> None:
        """Forgets what was added."""
        self.frames = RowsHasher(self._videos, self._as_stored)
        self._topics: dict[str, RowsHasher] = {}

    def topic(self, name: str) -> RowsHasher:
        return self._topics.setdefault(name, RowsHasher(self._videos))

    def watching(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        """Adds those frames, and passes them on."""
        for chunk in chunks:
            self.frames.add(chunk)
            yield chunk

    def _as_stored(self, name: str, values: pa.Array) -> pa.Array:
        if name in self._texts:
            return _texts_of(values, self._texts[name])
        if name in self._types and values.type != self._types[name]:
            return values.cast(self._types[name], safe=False)
        return values

    def finish(self) -> EpisodeDigest:
        """Of all that was added since the last call."""
        columns = {name: each for name, each in self.frames.finish().items() if name in self._types}
        extras = {name: each for name, each in columns.items() if name in self._optional}
        extras |= {f"topic {name}": short_digest(topic.finish()) for name, topic in self._topics.items()}
        self.begin()

        required = columns.keys() - self._optional
        cameras = required & self._cameras
        movement = self._movement(required)

        def together(names: Collection[str]) -> str:
            if not names:
                return ""
            return short_digest({name: columns[name] for name in names})

        rest = together(required - cameras - movement)
        return EpisodeDigest(together(cameras), together(movement), rest, extras)

    def _movement(self, columns: Collection[str]) -> set[str]:
        """The arrays of numbers, or else the single floats. Labels seldom overwrite those."""
        types = {name: self._types[name] for name in columns if name not in BOOKKEEPING}
        arrays = {name for name, kind in types.items() if is_list_of_numbers(kind)}
        return arrays or {name for name, kind in types.items() if pa.types.is_floating(kind)}


def _texts_of(numbers: pa.Array, texts: Mapping[int, str]) -> pa.Array:
    """A number that stands for none, such as the -1 of a frame without a subtask, becomes a null."""
    encoded = numbers.dictionary_encode()
    distinct = [texts.get(number) for number in encoded.dictionary.to_pylist()]
    return pa.array(distinct, pa.string()).take(encoded.indices)
