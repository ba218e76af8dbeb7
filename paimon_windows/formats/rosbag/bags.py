"""Opens a bag in any of its containers, and gives its topics and their serialised messages."""

from __future__ import annotations

import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePath
from typing import NamedTuple

import pyarrow as pa

from ...errors import DataError, PaimonWindowsError
from ..faults import BadInput, RefusedByLibrary, complaint, library_call
from ..paths import by_numbers, require_content
from .containers import Kind, Message, open_container

_ROS2_SUFFIXES = (".db3", ".mcap", ".db3.zstd", ".mcap.zstd")
SUFFIXES = (".bag", *_ROS2_SUFFIXES)
METADATA = "metadata.yaml"
_ZSTD = b"\x28\xb5\x2f\xfd"
_MOST_MESSAGE_BYTES = 1 << 30
_MOST_METADATA_BYTES = 4 << 20


class Bag(NamedTuple):
    """A topic is named without its first slash, and is listed only if it has messages."""

    kinds: dict[str, Kind]
    counts: dict[str, int]
    messages: Callable[[Collection[str]], Iterator[Message]]  # of some topics, in the order of their arrival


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
    return [path / name for name in names]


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
            parts = [_open(require_content(file), stack) for file in _files_of(path)]

        def messages(topics: Collection[str]) -> Iterator[Message]:
            with reading(f"The bag {path}"):
                for part in parts:
                    wanted = part.kinds.keys() & topics
                    if wanted:
                        yield from part.messages(wanted)

        kinds: list[tuple[str, Kind]] = []
        counts: Counter[str] = Counter()
        for part in parts:
            kinds += part.kinds.items()
            counts.update(part.counts)
        yield Bag(_kinds(kinds), counts, messages)


def _kinds(found: list[tuple[str, Kind]]) -> dict[str, Kind]:
    """One kind for each topic. A topic with several gets one that cannot be read, and that names them."""
    kinds: dict[str, Kind] = {}
    for topic, kind in sorted(found):
        known = kinds.setdefault(topic, kind)
        if known.type != kind.type or known.encoding != kind.encoding:
            kinds[topic] = Kind(f"{known.type} and {kind.type}", "several types", "")
    return kinds


def _open(path: Path, stack: ExitStack) -> Bag:
    """One file of a bag."""
    if path.suffix == ".zstd":
        path = _decompressed_copy(path, stack)
    container = open_container(path, stack)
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

    return Bag(_kinds(kinds), counts, messages)


def _decompressed_copy(path: Path, stack: ExitStack) -> Path:
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    copy = Path(folder, path.stem)
    with library_call(), pa.input_stream(str(path), "zstd") as source, copy.open("wb") as target:
        shutil.copyfileobj(source, target)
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
