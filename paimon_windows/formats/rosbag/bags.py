"""Opens a bag in any of its containers, and gives its topics and their serialised messages."""

from __future__ import annotations

import re
import tempfile
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path, PurePath
from typing import NamedTuple

import pyarrow as pa

from ...errors import DataError, PaimonWindowsError, StorageError
from ..faults import BadInput, RefusedByLibrary, complaint, library_call
from ..paths import by_numbers, require_content
from .containers import START_BYTES, BagContainer, Kind, Message, open_container, require_start_of_bag

_ROS2_SUFFIXES = (".db3", ".mcap", ".db3.zstd", ".mcap.zstd")
SUFFIXES = (".bag", *_ROS2_SUFFIXES)
METADATA = "metadata.yaml"
_ZSTD = b"\x28\xb5\x2f\xfd"
_MOST_MESSAGE_BYTES = 1 << 30
_MOST_METADATA_BYTES = 4 << 20
_MOST_SECONDS_BETWEEN_PARTS = 5
_PART = re.compile(r"(.*)_(\d+)\.(db3|mcap)(\.zstd)?")


class Bag(NamedTuple):
    """A topic is named without its first slash, and is listed only if it has messages."""

    kinds: dict[str, Kind]
    counts: dict[str, int]
    messages: Callable[[Collection[str]], Iterator[Message]]  # of some topics, by their times of arrival
    arrivals: Callable[[str], Iterator[int]]  # those times of one topic, in the order in which they were written


def is_bag(folder: Path) -> bool:
    """Without its metadata, ROS 2's folder is known by its files, which are named after it and numbered."""
    if _listed(folder) is not None:
        return True
    own_name = re.compile(re.escape(folder.name) + r"(_\d+)?\.(db3|mcap)(\.zstd)?")
    parts = _parts(folder)
    return bool(parts) and all(own_name.fullmatch(part.name) for part in parts)


def _parts(folder: Path) -> list[Path]:
    found = (path for path in folder.iterdir() if path.name.endswith(_ROS2_SUFFIXES) and path.name[0] != ".")
    return sorted(found, key=lambda path: by_numbers(path.name))


def _listed(folder: Path) -> list[str] | None:
    """The files that its metadata names. A recorder that was killed leaves none, or an empty one."""
    from ruamel.yaml import YAML  # it comes with rosbags, for which containers.py has checked

    try:
        with library_call(), (folder / METADATA).open("rb") as file:
            stated = YAML(typ="safe").load(file.read(_MOST_METADATA_BYTES))
            return [PurePath(name).name for name in stated["rosbag2_bagfile_information"]["relative_file_paths"]]
    except RefusedByLibrary:
        return None


def lacks_metadata(folder: Path) -> bool:
    return _listed(folder) is None


def _files_of(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    names = _listed(path) or [part.name for part in _parts(path)]
    for name in names:
        if not (path / name).exists():
            raise DataError(f"The bag {path} lacks {name!r}, which its {METADATA} lists.", remedy="Copy it again.")
    _refuse_unlisted_parts(path, names)
    return [path / name for name in names]


def _refuse_unlisted_parts(folder: Path, listed: list[str]) -> None:
    """A recorder that is killed may have begun a part after it last wrote its metadata."""
    numbered = [found for found in map(_PART.fullmatch, listed) if found]
    prefixes = {found[1] for found in numbered}
    numbers = {found[2] for found in numbered}
    for part in _parts(folder):
        found = _PART.fullmatch(part.name)
        if found and found[1] in prefixes and found[2] not in numbers:
            raise DataError(
                f"The bag {folder} has the part {part.name!r}, which its {METADATA} does not list.",
                remedy=f"If it belongs to the bag, run `ros2 bag reindex`. If not, move it out of {folder}.",
            )


def _require_one_recording(folder: Path, containers: dict[Path, BagContainer]) -> None:
    """Without metadata, only their names make the files parts of one bag. Their times must agree."""
    filled = {file: each for file, each in containers.items() if any(one.message_count for one in each.channels)}
    spans = [(file.name, *container.span()) for file, container in filled.items()]
    for (earlier, _, end), (later, start, _) in pairwise(spans):
        seconds = (start - end) / 1e9
        if abs(seconds) > _MOST_SECONDS_BETWEEN_PARTS:
            raise DataError(
                f"{folder} has no usable {METADATA}. Its files are named like the parts of one bag, but {later} "
                f"starts {seconds:+,.1f} s from the end of {earlier}.",
                remedy="To make each an episode, give the files themselves. To make them one, run `ros2 bag reindex`.",
            )


@contextmanager
def reading(subject: object) -> Iterator[None]:
    """Says what was being read when the input turned out bad, or the disk failed. Other errors pass as they are."""
    try:
        yield
    except PaimonWindowsError:  # a StorageError is an OSError too
        raise
    except (BadInput, RefusedByLibrary, OSError) as error:
        raise DataError(
            f"{subject} cannot be read: {complaint(error)[:300]}.",
            remedy="Copy it again. If its recorder was killed, mend it with `rosbag reindex` or `mcap recover`.",
        ) from None


@contextmanager
def opened(path: Path) -> Iterator[Bag]:
    """The files of a bag as one."""
    with ExitStack() as stack:
        with reading(f"The bag {path}"):
            containers = {file: _open(require_content(file), stack) for file in _files_of(path)}
            if len(containers) > 1 and lacks_metadata(path):
                _require_one_recording(path, containers)
            parts = list(map(_as_bag, containers.values()))

        def messages(topics: Collection[str]) -> Iterator[Message]:
            with reading(f"The bag {path}"):
                for part in parts:
                    wanted = part.kinds.keys() & topics
                    if wanted:
                        yield from part.messages(wanted)

        def arrivals(topic: str) -> Iterator[int]:
            with reading(f"The bag {path}"):
                for part in parts:
                    yield from part.arrivals(topic)

        kinds: list[tuple[str, Kind]] = []
        counts: Counter[str] = Counter()
        for part in parts:
            kinds += part.kinds.items()
            counts.update(part.counts)
        yield Bag(_kinds(kinds), counts, messages, arrivals)


def _kinds(found: list[tuple[str, Kind]]) -> dict[str, Kind]:
    """One kind for each topic. A topic with several gets one that cannot be read, and that names them."""
    kinds: dict[str, Kind] = {}
    for topic, kind in sorted(found):
        known = kinds.setdefault(topic, kind)
        if known.type != kind.type or known.encoding != kind.encoding:
            kinds[topic] = Kind(f"{known.type} and {kind.type}", "several types", "")
    return kinds


def _open(path: Path, stack: ExitStack) -> BagContainer:
    """One file of a bag."""
    if path.suffix == ".zstd":
        path = _decompressed_copy(path, stack)
    return open_container(path, stack)


def _as_bag(container: BagContainer) -> Bag:
    kinds = []
    counts: Counter[str] = Counter()
    for channel in container.channels:
        if channel.message_count:
            topic = channel.topic.strip("/")
            kinds.append((topic, channel.kind))
            counts[topic] += channel.message_count

    def messages(topics: Collection[str]) -> Iterator[Message]:
        stored_names = [channel.topic for channel in container.channels if channel.topic.strip("/") in topics]
        for topic, time, data in container.messages(stored_names):
            if container.may_compress_messages and data[:4] == _ZSTD:
                data = _inflated(data)
            yield topic.strip("/"), time, data

    def arrivals(topic: str) -> Iterator[int]:
        stored_names = [channel.topic for channel in container.channels if channel.topic.strip("/") == topic]
        for name in stored_names[:1]:
            yield from container.arrivals(name)

    return Bag(_kinds(kinds), counts, messages, arrivals)


def _decompressed_copy(path: Path, stack: ExitStack) -> Path:
    """A few kilobytes can unpack to gigabytes, so the first bytes are checked before any are written."""
    with pa.input_stream(str(path), "zstd") as source:
        with library_call():
            data = source.read(START_BYTES)
        require_start_of_bag(data, path.name)
        try:
            copy = Path(stack.enter_context(tempfile.TemporaryDirectory()), path.stem)
            with copy.open("wb") as target:
                while data:
                    target.write(data)
                    with library_call():
                        data = source.read(1 << 20)
        except OSError as error:
            raise StorageError(
                f"{path} could not be unpacked in {tempfile.gettempdir()}: {complaint(error)}.",
                remedy="Make room there, or point TMPDIR to another disk.",
            ) from None
    return copy


def _inflated(data: bytes) -> bytes:
    """ROS 2 can compress each message by itself."""
    stream = pa.input_stream(pa.py_buffer(data), "zstd")
    parts: list[bytes] = []
    size = 0
    while True:
        with library_call():
            part = stream.read(1 << 20)
        if not part:
            return b"".join(parts)
        parts.append(part)
        size += len(part)
        if size > _MOST_MESSAGE_BYTES:
            raise BadInput("it has a message of over 1 GiB")
