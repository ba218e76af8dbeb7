"""The three kinds of file that hold messages: ROS 1's bag, MCAP, and ROS 2's SQLite database."""

from __future__ import annotations

import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar

from ...errors import ArgumentError
from ..faults import BadInput, library_call

try:
    from mcap.data_stream import ReadDataStream
    from mcap.reader import make_reader
    from mcap.records import MessageIndex
    from rosbags import rosbag1
except ImportError:
    raise ArgumentError(
        "Bags need rosbags and mcap.", remedy="Install paimon-windows with its [rosbag] extra."
    ) from None

T = TypeVar("T")

Message = tuple[str, int, bytes]  # its topic, when the bag received it in nanoseconds, and its data


_ROS1 = b"#ROSBAG V"
_MCAP = b"\x89MCAP0\r\n\x01"  # with the type of its first record
_SQLITE = b"SQLite format 3\0"
_MCAP_RECORD_HEAD = 9  # bytes, for its type and its length
START_BYTES = len(_SQLITE)  # by which a file is known


class Kind(NamedTuple):
    """How the messages of a topic are read."""

    type: str  # such as sensor_msgs/msg/Image
    encoding: str  # "ros1" and "cdr" are known
    definition: str  # empty if the bag has none


class BagChannel(NamedTuple):
    """The messages that one publisher sent. A topic may have several."""

    topic: str  # as the file spells it
    kind: Kind
    message_count: int


class BagContainer(NamedTuple):
    channels: list[BagChannel]
    messages: Callable[[list[str]], Iterator[Message]]  # of some topics, by their times of arrival
    arrivals: Callable[[str], Iterable[int]]  # those times of one topic, in the order in which they were written
    span: Callable[[], tuple[int, int]]  # when the first and the last message arrived, if it has any
    may_compress_messages: bool = True


def require_start_of_bag(start: bytes, name: str) -> None:
    """`start` are a file's first `START_BYTES`."""
    if not start.startswith((_ROS1, _MCAP, _SQLITE)):
        raise BadInput(f"{name} is no ROS 1 bag, no MCAP file and no SQLite database")


def open_container(path: Path, stack: ExitStack) -> BagContainer:
    """`stack` closes it."""
    with path.open("rb") as file:
        start = file.read(START_BYTES)
    require_start_of_bag(start, path.name)
    if start.startswith(_ROS1):
        return _ros1(path, stack)
    if start.startswith(_MCAP):
        return _mcap(path, stack)
    return _sqlite(path, stack)


def _from_library(iterate: Callable[..., Iterable[T]], *arguments: object, **options: object) -> Iterator[T]:
    """What a library's function yields. Its errors become `RefusedByLibrary`, and those of the loop over it do not."""
    with library_call():
        yield from iterate(*arguments, **options)


def _ros1(path: Path, stack: ExitStack) -> BagContainer:
    with library_call():
        reader = stack.enter_context(rosbag1.Reader(path))

    def messages(topics: list[str]) -> Iterator[Message]:
        wanted = [connection for connection in reader.connections if connection.topic in topics]
        for connection, time, data in _from_library(reader.messages, wanted):
            yield connection.topic, time, data

    def arrivals(topic: str) -> list[int]:
        entries = [entry for each in reader.connections if each.topic == topic for entry in reader.indexes[each.id]]
        return [entry.time for entry in sorted(entries, key=lambda entry: (entry.chunk_pos, entry.offset))]

    def span() -> tuple[int, int]:
        return reader.start_time, reader.end_time

    channels = []
    for connection in reader.connections:
        kind = Kind(connection.msgtype, "ros1", connection.msgdef.data)
        channels.append(BagChannel(connection.topic, kind, connection.msgcount))
    return BagContainer(channels, messages, arrivals, span, may_compress_messages=False)


def _mcap(path: Path, stack: ExitStack) -> BagContainer:
    file = stack.enter_context(path.open("rb"))
    with library_call():
        reader = make_reader(file, validate_crcs=True)
        summary = reader.get_summary()

    schemas = {}
    stored_channels = {}
    counts: Counter[int] = Counter()
    if summary and summary.statistics and summary.channels and summary.schemas:
        schemas.update(summary.schemas)
        stored_channels.update(summary.channels)
        counts.update(summary.statistics.channel_message_counts)
    else:
        for schema, channel, _ in _from_library(reader.iter_messages, log_time_order=False):
            if schema is not None:
                schemas[channel.schema_id] = schema
            stored_channels[channel.id] = channel
            counts[channel.id] += 1

    channels = []
    for number, channel in stored_channels.items():
        schema = schemas.get(channel.schema_id)
        if schema is None:
            kind = Kind("no type", channel.message_encoding, "")
        else:
            kind = Kind(schema.name, channel.message_encoding, schema.data.decode(errors="replace"))
        channels.append(BagChannel(channel.topic, kind, counts[number]))

    def messages(topics: list[str]) -> Iterator[Message]:
        # Without an index of chunks, the library would sort all messages in memory.
        has_index = bool(summary and summary.chunk_indexes)
        for _, channel, message in _from_library(reader.iter_messages, topics, log_time_order=has_index):
            yield channel.topic, message.log_time, message.data

    def arrivals(topic: str) -> Iterator[int]:
        if not (
            summary and summary.chunk_indexes and all(each.message_index_offsets for each in summary.chunk_indexes)
        ):
            unsorted = _from_library(reader.iter_messages, [topic], log_time_order=False)
            return (message.log_time for *_, message in unsorted)
        numbers = [number for number, channel in stored_channels.items() if channel.topic == topic]
        return _indexed_arrivals(file, summary.chunk_indexes, numbers)

    def span() -> tuple[int, int]:
        if summary and summary.statistics:
            return summary.statistics.message_start_time, summary.statistics.message_end_time
        times = [message.log_time for *_, message in _from_library(reader.iter_messages, log_time_order=False)]
        return min(times), max(times)

    return BagContainer(channels, messages, arrivals, span)


def _indexed_arrivals(file: IO[bytes], chunks: Iterable[Any], channels: list[int]) -> Iterator[int]:
    """Without unpacking an MCAP's chunks. After each lies an index for each channel, of times and offsets."""
    for chunk in sorted(chunks, key=lambda chunk: chunk.chunk_start_offset):
        records = []
        for channel in chunk.message_index_offsets.keys() & channels:
            with library_call():
                file.seek(chunk.message_index_offsets[channel] + _MCAP_RECORD_HEAD)
                records += MessageIndex.read(ReadDataStream(file)).records
        yield from (time for time, _ in sorted(records, key=lambda record: record[1]))


def _sqlite(path: Path, stack: ExitStack) -> BagContainer:
    # A killed recorder leaves its last messages in a log beside the file, which `immutable` would pass over.
    mode = "immutable=1"
    if Path(f"{path}-wal").exists():
        mode = "mode=ro"
    uri = f"{path.as_uri()}?{mode}"
    with library_call():
        connection = stack.enter_context(closing(sqlite3.connect(uri, uri=True)))

    def query(text: str, parameters: Iterable[int] = ()) -> Iterator[Any]:
        return _from_library(connection.execute, text, tuple(parameters))

    definitions = {}
    if list(query("SELECT 1 FROM sqlite_master WHERE name = 'message_definitions'")):
        definitions = dict(query("SELECT topic_type, encoded_message_definition FROM message_definitions"))
    counts = dict(query("SELECT topic_id, count(*) FROM messages GROUP BY topic_id"))
    names = {}
    channels = []
    for number, name, type_name, encoding in query("SELECT id, name, type, serialization_format FROM topics"):
        kind = Kind(type_name, encoding, definitions.get(type_name, ""))
        if not all(isinstance(text, str) for text in (name, *kind)):
            raise BadInput(f"its topic {name!r} has a name, a type or a definition that is no text")
        names[number] = name
        channels.append(BagChannel(name, kind, counts.get(number, 0)))

    def messages(topics: list[str]) -> Iterator[Message]:
        wanted = [number for number, name in names.items() if name in topics]
        marks = ",".join("?" for _ in wanted)
        text = f"SELECT topic_id, timestamp, data FROM messages WHERE topic_id IN ({marks}) ORDER BY timestamp"
        for number, time, data in query(text, wanted):
            if not isinstance(data, bytes):
                raise BadInput(f"a message of {names[number]!r} holds no bytes")
            yield names[number], time, data

    def arrivals(topic: str) -> Iterator[int]:
        for number, time in query("SELECT topic_id, timestamp FROM messages ORDER BY id"):
            if names.get(number) == topic and isinstance(time, int):
                yield time

    def span() -> tuple[int, int]:
        ((first, last),) = query("SELECT min(timestamp), max(timestamp) FROM messages")
        if not isinstance(first, int) or not isinstance(last, int):
            raise BadInput("a message's time is no integer")
        return first, last

    return BagContainer(channels, messages, arrivals, span)
