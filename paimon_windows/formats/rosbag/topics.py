"""One topic: its columns, and its messages in one bag, which are put aside until the bag has been read."""

from __future__ import annotations

from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...errors import ArgumentError, DataError
from ...media.images.encoding import column_of
from ...table.numbers import number_dtype
from ...table.paimon.data_files import holds_descriptor
from ...writing.recording import Chunk
from ..faults import BadInput, RefusedByLibrary, complaint, library_call
from ..reshaping.episodes import Readings
from ..result import TIME
from ..spool import Spool
from . import clocks, pictures
from .joints import Joints, names_field
from .messages import BadField, Leaf, MessageType
from .partial_states import PartialStates

_BATCH_ROWS = 4096
_BATCH_BYTES = 8 << 20
# What ROS records beside the robot. It is stored, but the printed call leaves it out.
_CHATTER = (
    *("rcl_interfaces/", "rosgraph_msgs/", "rosbag2_interfaces/", "diagnostic_msgs/", "tf2_msgs/", "tf/"),
    *("sensor_msgs/msg/CameraInfo", "dynamic_reconfigure/", "statistics_msgs/", "lifecycle_msgs/"),
)


@dataclass
class Topic:
    """Over all bags of an import."""

    name: str  # in the table
    kind: MessageType  # in the first bag that has it
    columns: dict[str, Leaf]  # by their names in the table
    joints: list[str] | None = None
    lengths: dict[str, list[int]] = field(default_factory=dict)  # of each column of lists, the least and the most
    keeps_mosaics: Callable[[], bool] = lambda: False  # whether compressed Bayer pictures are stored as they are

    @property
    def fields(self) -> list[pa.Field]:
        return [pa.field(name, leaf.type, False) for name, leaf in self.columns.items()]

    @property
    def videos(self) -> tuple[str, ...]:
        if self.kind.is_video:
            return tuple(self.columns)
        return ()

    @property
    def printed(self) -> list[str]:
        """The columns that the printed call names: those that give a tensor or a text as they are."""
        is_stored_as_packets = self.kind.has_packets and not self.kind.is_video
        if self.kind.name.startswith(_CHATTER) or is_stored_as_packets:
            return []
        names = []
        for name, leaf in self.columns.items():
            is_readable = self.kind.is_camera or _is_plain(leaf.type)
            if is_readable and not leaf.path.startswith("layout/"):
                names.append(name)
        return names


def _is_plain(kind: pa.DataType) -> bool:
    """Whether it is a text, a number or a list of numbers."""
    if kind == pa.string():
        return True
    if pa.types.is_list(kind):
        kind = kind.value_type
    return not pa.types.is_nested(kind) and number_dtype(kind) is not None


def is_beyond_int64(value: int | list[Any]) -> bool:
    if isinstance(value, list):
        return any(map(is_beyond_int64, value))
    return value >= 1 << 63


def merged_lengths(earlier: Mapping[str, list[int]], later: Mapping[str, list[int]]) -> dict[str, list[int]]:
    """Each has, for each column of lists, the least and the greatest length."""
    merged = dict(earlier)
    for name, lengths in later.items():
        both = [*earlier.get(name, ()), *lengths]
        merged[name] = [min(both), max(both)]
    return merged


class TopicReader(ABC):
    """Takes one topic's messages in the order of their arrival, and gives them as rows in the order of their times."""

    def __init__(self, topic: Topic, kind: MessageType, source: str, bag: Path):
        """`source` is the topic's name in the bag."""
        self.topic = topic
        self.source = source
        self.lengths: dict[str, list[int]] = {}
        self._kind = kind
        self._subject = f"The topic {source!r} of {bag}"
        self._count = 0  # of the messages so far
        # Of those that give rows.
        self._received = array("q")
        self._stamps = array("q")

    def add(self, received: int, data: bytes) -> None:
        try:
            self._take(received, self._kind.parse(data), data)
        except BadField as error:
            raise self._fault(f"at message {self._count:,}", complaint(error), error.path) from None
        except (BadInput, RefusedByLibrary) as error:
            raise self._fault(f"at message {self._count:,}", complaint(error)) from None
        self._count += 1

    @abstractmethod
    def _take(self, received: int, message: Any, data: bytes) -> None:
        """It calls `_add_times` if the message gives a row."""

    def _add_times(self, received: int, message: Any) -> None:
        stamp = self._kind.stamp_of(message)
        try:
            self._stamps.append(stamp)
            self._received.append(received)
        except (OverflowError, TypeError):  # a column of SQLite may hold a value of any type
            raise BadInput("its time is no integer of 64 bits") from None

    def end(self) -> clocks.Times:
        if not self._received:
            raise self._fault("in all messages", "the bag counts some, but has none")
        stamps = None
        if self._kind.has_stamps:
            stamps = np.array(self._stamps)
        return clocks.Times(np.array(self._received), stamps)

    @abstractmethod
    def readings(self, times: np.ndarray) -> Readings:
        """`times` are chosen from what `end` gave. The chunks have the rows' times, and can be read more than once."""

    def _fault(self, place: str, cause: str, field_path: str = "") -> DataError:
        """With `field_path`, the topic's other fields are sound."""
        odd = f"{self.source}/{field_path}".strip("/")
        return DataError(
            f"{self._subject}, {place}: {cause[:500]}.",
            self.topic.name,
            remedy=f"Leave out {odd!r} with --skip (skip=).",
        )


class MessageReader(TopicReader):
    """Each message is a row, which it puts aside in `spool`."""

    def __init__(self, topic: Topic, kind: MessageType, source: str, bag: Path, spool: Spool, channels: str | None):
        super().__init__(topic, kind, source, bag)
        self._spool = spool
        self._channels = channels
        self.joints: Joints | None = None
        joints_field = names_field(kind)
        if joints_field:
            wanted = [leaf.path for leaf in topic.columns.values()]
            self.joints = Joints(kind, joints_field, topic.joints or (), wanted)
        self.depth_unit: float | None = None  # in metres, if the first message states it
        self.encodes_again = False  # whether the first message is a compressed picture whose colours are changed
        self._rows: list[Any] = []  # a camera's messages, or else each message's values by their paths
        self._bytes = 0

    def _take(self, received: int, message: Any, data: bytes) -> None:
        if self._kind.is_camera:
            self._require_known_channels(message)
            if not self._received:
                self.depth_unit = self._kind.depth_unit(data)
                keeps_mosaic = pictures.may_be_compressed_mosaic(message) and self.topic.keeps_mosaics()
                self.encodes_again = pictures.is_encoded_again(message, self._channels, keeps_mosaic)
            row = message
        else:
            row = {leaf.path: leaf.get(message) for leaf in self._kind.leaves}
            if self.joints:
                row = self.joints.ordered(row)
        self._add_times(received, message)
        self._rows.append(row)
        self._bytes += len(data)
        if len(self._rows) >= _BATCH_ROWS or self._bytes >= _BATCH_BYTES:
            self._put_aside()

    def _require_known_channels(self, message: Any) -> None:
        if self._channels is not None:
            return
        doubt = pictures.doubt_about_order(message)
        if doubt:
            raise ArgumentError(
                f"{self._subject} {doubt}.",
                remedy=(
                    "Give --channels bgr (channels=) if its pictures decode with blue first, or else --channels rgb. "
                    "To find out, import one bag, and look at it with `paimon-windows preview`."
                ),
            )

    def end(self) -> clocks.Times:
        self._put_aside()
        if self.joints and self.joints.unseen:
            raise self._fault("in all messages", f"it lacks the joints {self.joints.unseen}, which the table has")
        return super().end()

    def _put_aside(self) -> None:
        rows = self._rows
        self._rows = []
        self._bytes = 0
        if not rows:
            return
        values = {}
        for name, leaf in self.topic.columns.items():
            try:
                values[name] = self._column(leaf, rows)
            except (BadInput, RefusedByLibrary) as error:
                place = f"in {name!r} up to message {len(self._received) - 1:,}"
                raise self._fault(place, complaint(error)) from None
        self._note_lengths(values)
        values[TIME] = pa.array(self._received[-len(rows) :])
        self._spool.add(Chunk(values, {}))

    def _note_lengths(self, values: Mapping[str, pa.Array]) -> None:
        for name, column in values.items():
            if pa.types.is_list(column.type):
                extremes = pc.min_max(column.value_lengths()).as_py()
                self.lengths = merged_lengths(self.lengths, {name: [extremes["min"], extremes["max"]]})

    def _column(self, leaf: Leaf, rows: list[Any]) -> pa.Array:
        if self._kind.is_camera:
            keeps_mosaic = any(map(pictures.may_be_compressed_mosaic, rows)) and self.topic.keeps_mosaics()
            column = column_of(partial(pictures.image_of, channels=self._channels, keeps_mosaic=keeps_mosaic), rows)
        else:
            values = [row[leaf.path] for row in rows]
            if leaf.is_uint64 and is_beyond_int64(values):
                raise BadInput("it holds integers of 2**63 or more, which Paimon cannot store")
            with library_call():
                column = pa.array(values, leaf.type)
        if leaf.type == pa.large_binary() and holds_descriptor(column):
            raise BadInput("it holds a Paimon descriptor of another file")
        return column

    def readings(self, times: np.ndarray) -> Readings:
        order = np.argsort(times, kind="stable")
        ranks = np.argsort(order)
        rising = clocks.strictly_rising(times[order])
        chunks = partial(self._chunks, ranks, rising)
        if not self.joints:
            return Readings(rising, chunks, self._names())
        states = self.joints.partial_states(order)
        if states is None:
            return Readings(rising, chunks, self._names(), flaw=self.joints.flaw)
        return self._merged_readings(states, rising, chunks)

    def _merged_readings(
        self, states: PartialStates, times: np.ndarray, chunks: Callable[[], Iterator[Chunk]]
    ) -> Readings:
        columns = [name for name, leaf in self.topic.columns.items() if leaf.path != "name"]

        def merged() -> Iterator[Chunk]:
            return states.merged(chunks(), columns)

        self.lengths = {}
        for values, _ in merged():
            self._note_lengths(values)
        return Readings(
            times[states.first_whole :],
            merged,
            self._names(),
            parts={f"the joint {name!r}": times[rows] for name, rows in states.renewals().items()},
            column_flaws={column: f"the joint {joint!r} has no value in it" for column, joint in states.holes.items()},
        )

    def _names(self) -> dict[str, list[str]]:
        """By column, those of the items in its innermost lists."""
        names = {}
        for column, leaf in self.topic.columns.items():
            if leaf.names:
                names[column] = list(leaf.names)
            elif self.topic.joints and self._goes_by_joint(column, len(self.topic.joints)):
                names[column] = self.topic.joints
        return names

    def _goes_by_joint(self, column: str, joint_count: int) -> bool:
        """A type of the user's own may have other lists beside those."""
        leaf = self.topic.columns[column]
        if not (self.joints and self.joints.goes_by_joint(leaf.path) and pa.types.is_list(leaf.type)):
            return False
        shortest, longest = self.lengths[column]
        return pa.types.is_list(leaf.type.value_type) or longest == 0 or shortest <= joint_count <= longest

    def _chunks(self, ranks: np.ndarray, rising: np.ndarray) -> Iterator[Chunk]:
        """`ranks` has each message's place in the result. Only those that came too early wait in memory."""
        # Once n messages are read, all ranks below least_unread[n] are among them.
        least_unread = np.append(clocks.least_from_here_on(ranks), len(ranks))

        waiting = None  # messages that are read and not yet given, with their ranks in place of their times
        read = 0
        given = 0
        for values, _ in self._spool.chunks():
            count = len(values[TIME])
            batch = pa.table(values | {TIME: ranks[read : read + count]})
            read += count
            if waiting is None:
                waiting = batch
            else:
                waiting = pa.concat_tables([waiting, batch])
            if (np.diff(waiting[TIME]) < 0).any():
                waiting = waiting.sort_by(TIME)

            due_count = int(least_unread[read]) - given
            if due_count:
                due = waiting[:due_count]
                waiting = waiting[due_count:]
                columns = {name: due[name].combine_chunks() for name in due.column_names}
                columns[TIME] = pa.array(rising[given : given + due_count])
                given += due_count
                yield Chunk(columns, {})
