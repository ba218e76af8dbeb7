"""Opens a bag in any of its containers, and gives its topics and their serialised messages."""

from __future__ import annotations

import re
import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path, PurePath
from typing import NamedTuple

import pyarrow as pa

from ...errors import ArgumentError, DataError, PaimonWindowsError, PaimonWindowsWarning
from ..paths import by_numbers, require_content

try:
    from mcap.reader import make_reader
    from rosbags import rosbag1
    from ruamel.yaml import YAML, YAMLError
except ImportError:
    raise ArgumentError(
        "Bags need rosbags and mcap.", remedy="Install paimon-windows with its [rosbag] extra."
    ) from None

_ROS2_SUFFIXES = (".db3", ".mcap", ".db3.zstd", ".mcap.zstd")
SUFFIXES = (".bag", *_ROS2_SUFFIXES)
METADATA = "metadata.yaml"
_ZSTD = b"\x28\xb5\x2f\xfd"
_MOST_MESSAGE_BYTES, _MOST_METADATA_BYTES = 1 << 30, 4 << 20


class Kind(NamedTuple):
    """How the messages of a topic are read."""

    type: str  # such as sensor_msgs/msg/Image
    encoding: str  # "ros1" and "cdr" are known
    definition: str  # empty if the bag has none


Message = tuple[str, int, bytes]  # its topic, when the bag received it in nanoseconds, and its data


class Bag(NamedTuple):
    """A topic is named without its first slash, and is listed only if it has messages."""

    kinds: dict[str, Kind]
    counts: dict[str, int]
    messages: Callable[[Collection[str]], Iterator[Message]]  # of some topics, in the order of their arrival


def is_bag(folder: Path) -> bool:
    """Without its metadata, ROS 2's folder is known by its files, which are named after it and numbered."""
    parts = _parts(folder)
    is_own = re.compile(re.escape(folder.name) + r"(_\d+)?\.(db3|mcap)(\.zstd)?").fullmatch
    return _listed(folder) is not None or (bool(parts) and all(is_own(part.name) for part in parts))


def _parts(folder: Path) -> list[Path]:
    found = (path for path in folder.iterdir() if path.name.endswith(_ROS2_SUFFIXES) and path.name[0] != ".")
    return sorted(found, key=lambda path: by_numbers(path.name))


def _listed(folder: Path) -> list[str] | None:
    """The files that its metadata names. A recorder that was killed leaves none, or an empty one."""
    with suppress(KeyError, OSError, RecursionError, TypeError, YAMLError), (folder / METADATA).open("rb") as file:
        stated = YAML(typ="safe").load(file.read(_MOST_METADATA_BYTES))
        return [PurePath(name).name for name in stated["rosbag2_bagfile_information"]["relative_file_paths"]]
    return None


def lacks_metadata(path: Path) -> bool:
    return _listed(path) is None if path.is_dir() else path.name.endswith(_ROS2_SUFFIXES)


def _files_of(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    names = _listed(path) or [part.name for part in _parts(path)]
    for name in (name for name in names if not (path / name).exists()):
        raise DataError(f"The bag {path} lacks {name!r}, which its {METADATA} lists.", remedy="Copy it again.")
    return [path / name for name in names]


@contextmanager
def reading(subject: object) -> Iterator[None]:
    """The libraries of the containers and the messages report damage in every way there is."""
    try:
        yield
    except (PaimonWindowsError, PaimonWindowsWarning, MemoryError):
        raise
    except Exception as error:
        raise DataError(
            f"{subject} cannot be read: {str(error).rstrip('.')[:300] or type(error).__name__}.",
            remedy="Copy it again. If its recorder was killed, mend it with `rosbag reindex` or `mcap recover`.",
        ) from None


@contextmanager
def opened(path: Path) -> Iterator[Bag]:
    with ExitStack() as stack:
        with reading(f"The bag {path}"):
            parts = [_open(require_content(file), stack) for file in _files_of(path)]

        def messages(topics: Collection[str]) -> Iterator[Message]:
            with reading(f"The bag {path}"):
                for part in parts:
                    yield from part.messages(wanted) if (wanted := part.kinds.keys() & topics) else ()

        counts = {topic: sum(part.counts.get(topic, 0) for part in parts) for part in parts for topic in part.kinds}
        yield Bag(_kinds([item for part in parts for item in part.kinds.items()]), counts, messages)


def _kinds(found: list[tuple[str, Kind]]) -> dict[str, Kind]:
    kinds: dict[str, Kind] = {}
    for topic, kind in sorted(found):
        if (other := kinds.setdefault(topic, kind))[:2] != kind[:2]:
            kinds[topic] = Kind(f"{other.type} and {kind.type}", "several types", "")
    return kinds


def _open(path: Path, stack: ExitStack) -> Bag:
    if path.suffix == ".zstd":
        plain = Path(stack.enter_context(tempfile.TemporaryDirectory()), path.stem)
        with pa.input_stream(str(path), "zstd") as source, plain.open("wb") as target:
            shutil.copyfileobj(source, target)
        path = plain
    with path.open("rb") as file:
        magic = file.read(5)
    if magic not in _READERS:
        raise ValueError(f"{path.name} is no ROS 1 bag, no MCAP file and no SQLite database")
    channels, messages = _READERS[magic](path, stack)
    used = [(topic.strip("/"), kind, count) for topic, kind, count in channels if count]
    counts = {topic: sum(count for other, _, count in used if other == topic) for topic, _, _ in used}

    def of(topics: Collection[str]) -> Iterator[Message]:
        for topic, time, data in messages([topic for topic, _, _ in channels if topic.strip("/") in topics]):
            yield topic.strip("/"), time, _inflated(data) if data[:4] == _ZSTD and magic != b"#ROSB" else data

    return Bag(_kinds([each[:2] for each in used]), counts, of)


def _inflated(data: bytes) -> bytes:
    """ROS 2 can compress each message by itself."""
    stream, parts = pa.input_stream(pa.py_buffer(data), "zstd"), list[bytes]()
    while part := stream.read(1 << 20):
        parts.append(part)
        if len(parts) << 20 > _MOST_MESSAGE_BYTES:
            raise ValueError("it has a message of over 1 GiB")
    return b"".join(parts)


_Container = tuple[list[tuple[str, Kind, int]], Callable[[list[str]], Iterator[Message]]]


def _ros1(path: Path, stack: ExitStack) -> _Container:
    reader = stack.enter_context(rosbag1.Reader(path))

    def messages(topics: list[str]) -> Iterator[Message]:
        found = reader.messages([each for each in reader.connections if each.topic in topics])
        return ((connection.topic, time, data) for connection, time, data in found)

    return [
        (each.topic, Kind(each.msgtype, "ros1", each.msgdef.data), each.msgcount) for each in reader.connections
    ], messages


def _mcap(path: Path, stack: ExitStack) -> _Container:
    reader = make_reader(stack.enter_context(path.open("rb")), validate_crcs=True)
    summary, schemas, channels, counts = reader.get_summary(), {}, {}, {}
    if summary and summary.statistics and summary.channels and summary.schemas:
        schemas, channels, counts = summary.schemas, summary.channels, summary.statistics.channel_message_counts
    else:
        for schema, channel, _ in reader.iter_messages(log_time_order=False):
            schemas[channel.schema_id], channels[channel.id] = schema, channel
            counts[channel.id] = counts.get(channel.id, 0) + 1

    def kind_of(channel_id: int) -> Kind:
        channel = channels[channel_id]
        name, text = (schema.name, schema.data) if (schema := schemas.get(channel.schema_id)) else ("no type", b"")
        return Kind(name, channel.message_encoding, text.decode(errors="replace"))

    def messages(topics: list[str]) -> Iterator[Message]:
        # Without an index of chunks, the library would sort all messages in memory.
        found = reader.iter_messages(topics, log_time_order=bool(summary and summary.chunk_indexes))
        return ((channel.topic, message.log_time, message.data) for _, channel, message in found)

    return [(each.topic, kind_of(number), counts.get(number, 0)) for number, each in channels.items()], messages


def _sqlite(path: Path, stack: ExitStack) -> _Container:
    """A killed recorder leaves its last messages in a log beside the file, which `immutable` would pass over."""
    mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    query = stack.enter_context(closing(sqlite3.connect(f"{path.as_uri()}?{mode}", uri=True))).execute
    has_definitions = query("SELECT 1 FROM sqlite_master WHERE name = 'message_definitions'").fetchone()
    texts = dict(
        query("SELECT topic_type, encoded_message_definition FROM message_definitions") if has_definitions else ()
    )
    counts = dict(query("SELECT topic_id, count(*) FROM messages GROUP BY topic_id"))
    rows = query("SELECT id, name, type, serialization_format FROM topics").fetchall()
    names = {number: name for number, name, _, _ in rows}

    def messages(topics: list[str]) -> Iterator[Message]:
        wanted = [number for number, name in names.items() if name in topics]
        marks = ",".join("?" * len(wanted))
        text = f"SELECT topic_id, timestamp, data FROM messages WHERE topic_id IN ({marks}) ORDER BY timestamp"
        return ((names[number], time, data) for number, time, data in query(text, wanted))

    return [
        (name, Kind(kind, encoding, texts.get(kind, "")), counts.get(number, 0))
        for number, name, kind, encoding in rows
    ], messages


_READERS = {b"#ROSB": _ros1, b"\x89MCAP": _mcap, b"SQLit": _sqlite}
