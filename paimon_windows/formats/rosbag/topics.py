"""One topic: its columns, and its messages in one bag, which are put aside until the bag has been read."""

from __future__ import annotations

from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...errors import ArgumentError, DataError
from ...media.images.encoding import column_of
from ...table.numbers import number_dtype
from ...table.paimon.data_files import holds_descriptor
from ...writing.appends.recording import Chunk
from ..result import TIME
from ..spool import Spool
from . import clocks, pictures
from .joints import Joints, names_field
from .messages import Leaf, MessageType, nanoseconds

_BATCH_ROWS, _BATCH_BYTES = 4096, 8 << 20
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

    @property
    def fields(self) -> list[pa.Field]:
        return [pa.field(name, leaf.type, False) for name, leaf in self.columns.items()]

    @property
    def printed(self) -> list[str]:
        """The columns that give a tensor or a text as they are."""

        def is_plain(kind: pa.DataType) -> bool:
            inner = kind.value_type if pa.types.is_list(kind) else kind
            return kind == pa.string() or (not pa.types.is_nested(inner) and number_dtype(inner) is not None)

        plain = (name for name, leaf in self.columns.items() if is_plain(leaf.type) or self.kind.is_camera)
        wanted = [name for name in plain if not self.columns[name].path.startswith("layout/")]
        return [] if self.kind.name.startswith(_CHATTER) else wanted

    def note_lengths(self, lengths: dict[str, list[int]]) -> None:
        for name, more in lengths.items():
            both = [*self.lengths.get(name, ()), *more]
            self.lengths[name] = [min(both), max(both)]


class TopicReader:
    def __init__(self, topic: Topic, kind: MessageType, spool: Spool, subject: str, channels: str | None):
        self.topic, self._kind, self._spool, self._subject = topic, kind, spool, subject
        self._leaves = {leaf.path: leaf for leaf in kind.leaves}
        self.joints = Joints(kind, topic.joints or ()) if names_field(kind) else None
        self._channels = channels
        self.lengths: dict[str, list[int]] = {}
        self._received, self._stamps = array("q"), array("q")
        self._rows: list[Any] = []
        self._bytes = 0

    def add(self, received: int, data: bytes) -> None:
        try:
            row = message = self._kind.parse(data)
            if not self._kind.is_camera:
                row = {path: leaf.get(message) for path, leaf in self._leaves.items()}
                row = self.joints.ordered(row) if self.joints else row
            if row is not None:
                self._stamps.append(nanoseconds(message.header.stamp) if self._kind.has_stamps else 0)
                self._received.append(received)
                self._rows.append(row)
        except Exception as error:  # a message that is not of its type fails in every way there is
            raise self._fault(f"at message {len(self._received):,}", error) from None
        if self._kind.is_camera and self._channels is None and pictures.has_unknown_order(message):
            raise ArgumentError(
                f"{self._subject} has the encoding {message.encoding!r}, which does not name its channels.",
                remedy="Give --channels bgr (channels=) if they are in OpenCV's order, or --channels rgb.",
            )
        self._bytes += len(data)
        if len(self._rows) >= _BATCH_ROWS or self._bytes >= _BATCH_BYTES:
            self._put_aside()

    def end(self) -> clocks.Times:
        self._put_aside()
        if self.joints and (unseen := self.joints.unseen):
            raise self._fault("in all messages", ValueError(f"it lacks the joints {unseen}, which the table has"))
        if not self._received:
            raise self._fault("in all messages", ValueError("the bag counts some, but has none"))
        return clocks.Times(np.array(self._received), np.array(self._stamps) if self._kind.has_stamps else None)

    def _fault(self, place: str, error: Exception) -> DataError:
        cause = str(error).rstrip(".")[:500] or type(error).__name__
        return DataError(
            f"{self._subject}, {place}: {cause}. Leave the topic out with --skip (skip=).", self.topic.name
        )

    def _put_aside(self) -> None:
        rows, self._rows, self._bytes, values = self._rows, [], 0, {}
        for name, leaf in self.topic.columns.items() if rows else ():
            try:
                if self._kind.is_camera:
                    values[name] = column_of(partial(pictures.image_of, channels=self._channels), rows)
                else:
                    values[name] = pa.array([row[leaf.path] for row in rows], leaf.type)
                if leaf.type == pa.large_binary() and holds_descriptor(values[name]):
                    raise ValueError("it holds a Paimon descriptor of another file")
            except (OverflowError, ValueError, pa.ArrowException) as error:
                raise self._fault(f"in {name!r} up to message {len(self._received) - 1:,}", error) from None
            if pa.types.is_list(leaf.type):
                both = [*self.lengths.get(name, ()), *pc.min_max(values[name].value_lengths()).as_py().values()]
                self.lengths[name] = [min(both), max(both)]
        if rows:
            self._spool.add(Chunk(values | {TIME: pa.array(self._received[-len(rows) :])}, {}))

    def rows(self, times: np.ndarray) -> Iterator[dict[str, pa.Array]]:
        """In the order of `times`, which has one for each message. Only those that came too early wait in memory."""
        order = np.argsort(times, kind="stable")
        ranks, rising = np.argsort(order), clocks.strictly_rising(times[order])
        first_unread = np.append(np.minimum.accumulate(ranks[::-1])[::-1], len(ranks))  # the least rank from there on
        waiting, read, given = None, 0, 0
        for values, _ in self._spool.chunks():
            batch = pa.table(values | {TIME: ranks[read : (read := read + len(values[TIME]))]})
            waiting = batch if waiting is None else pa.concat_tables([waiting, batch])
            if (np.diff(waiting[TIME]) < 0).any():
                waiting = waiting.sort_by(TIME)
            if count := int(first_unread[read]) - given:
                due, waiting = waiting[:count], waiting[count:]
                columns = {name: due[name].combine_chunks() for name in due.column_names}
                yield columns | {TIME: pa.array(rising[given : (given := given + count)])}
