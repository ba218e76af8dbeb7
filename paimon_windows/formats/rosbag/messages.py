"""A type of message as columns: one for each field, named by its path."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import islice
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_types_from_idl, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from ..faults import BadInput, RefusedByLibrary, complaint, library_call
from . import pictures, video_formats
from .containers import Kind

# Paimon has no unsigned integers, so those get the next wider type.
_TYPES = {"bool": pa.bool_(), "string": pa.string(), "float32": pa.float32(), "float64": pa.float64()}
_TYPES |= {"int8": pa.int8(), "int32": pa.int32(), "uint16": pa.int32()}
_TYPES |= dict.fromkeys(("byte", "char", "octet", "uint8", "int16"), pa.int16())
_TYPES |= dict.fromkeys(("uint32", "int64", "uint64"), pa.int64())
_TIMES = ("builtin_interfaces/msg/Time", "builtin_interfaces/msg/Duration")
_VECTORS = {f"geometry_msgs/msg/{name}": "xyz" for name in ("Vector3", "Point", "Point32")}
_VECTORS |= {"geometry_msgs/msg/Quaternion": "xyzw"}
_HEADER = "std_msgs/msg/Header"
# The fields that are read by name. A bag brings its own definitions, which may lack them.
_NEEDED_FIELDS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(_TIMES, ("sec", "nanosec")),
    **{name: tuple(letters) for name, letters in _VECTORS.items()},
    _HEADER: ("stamp",),
    pictures.RAW: ("height", "width", "encoding", "is_bigendian", "step", "data"),
    pictures.COMPRESSED: ("format", "data"),
}
_DEPTH_UNIT = struct.Struct("<f")  # in metres, which RealSense's recorder puts after an Image's last field
_MOST_FIELDS = 1000
_MOST_DEPTH = 16


class BadField(BadInput):
    """A fault that concerns only the field at that path in a message."""

    def __init__(self, path: str, fault: str):
        super().__init__(fault)
        self.path = path


class Leaf(NamedTuple):
    path: str  # in the message; empty for a camera's picture
    type: pa.DataType
    get: Callable[[Any], Any]
    names: str = ""  # of its components, a letter each
    is_uint64: bool = False  # whether its numbers may be too large for its type


def _whole(value: object) -> object:
    return value


def _as_list(values: list[object] | np.ndarray) -> object:
    if isinstance(values, list):
        return values
    return values.tolist()


class MessageType:
    """How to parse a type of message, and its columns. A `BadInput` says why a type cannot be imported.

    With `is_video`, its messages are read as the packets of a video, and not field by field.
    """

    def __init__(self, kind: Kind, is_video: bool = False):
        if kind.encoding not in ("ros1", "cdr"):
            raise BadInput(f"its messages are {kind.encoding!r} ({kind.type}), and only those of ROS are read")
        self.name = re.sub(r"^(\w+)/(\w+)$", r"\1/msg/\2", kind.type)
        self._store = _store_for(self.name, kind)
        self._deserialize = self._store.deserialize_cdr
        if kind.encoding == "ros1":
            self._deserialize = self._store.deserialize_ros1
        fields = dict(self._store.fielddefs[self.name][1])
        self._has_header = fields.get("header") == (Nodetype.NAME, _HEADER)
        has_timestamp = is_video and fields.get("timestamp") == (Nodetype.NAME, _TIMES[0])  # as Foxglove's has
        self.has_stamps = self._has_header or has_timestamp
        self.is_video = is_video
        self.is_camera = is_video or self.name in (pictures.RAW, pictures.COMPRESSED)
        self.has_packets = self.name.endswith(video_formats.TYPE_ENDINGS)
        has_bytes = fields.get("data") == (Nodetype.SEQUENCE, ((Nodetype.BASE, ("uint8", 0)), 0))
        self.may_be_video = has_bytes and (self.has_packets or self.name == pictures.COMPRESSED)
        self._may_have_depth_unit = self.name == pictures.RAW and kind.encoding == "ros1"
        if self.is_camera:
            self.leaves = [Leaf("", pa.large_binary(), _whole)]
        else:
            self.leaves = list(islice(self._of(self.name, 0), _MOST_FIELDS + 1))
        if len(self.leaves) > _MOST_FIELDS:
            raise BadInput(f"{self.name} has over {_MOST_FIELDS:,} fields")
        self._definition_fault = self._find_lacking_field()

    def parse(self, data: bytes) -> Any:
        """An object with an attribute for each field."""
        if self._definition_fault:
            raise BadInput(self._definition_fault)
        try:
            return self._parse_exactly(data)
        except RefusedByLibrary:
            if not self._may_have_depth_unit:
                raise
        return self._parse_exactly(data[: -_DEPTH_UNIT.size])

    def stamp_of(self, message: Any) -> int:
        """In nanoseconds, or 0 if the type has none."""
        if self._has_header:
            return nanoseconds(message.header.stamp)
        if self.has_stamps:
            return nanoseconds(message.timestamp)
        return 0

    def depth_unit(self, data: bytes) -> float | None:
        """The metres for which a pixel's 1 stands, if a message that can be parsed has that after its fields."""
        if not self._may_have_depth_unit:
            return None
        try:
            self._parse_exactly(data)
        except RefusedByLibrary:
            (unit,) = _DEPTH_UNIT.unpack(data[-_DEPTH_UNIT.size :])
            if 0 < unit <= 1:  # other cameras than those of depth have a zero there
                return float(unit)
        return None

    def _parse_exactly(self, data: bytes) -> Any:
        try:
            return self._deserialize(data, self.name)
        except Exception as error:  # as `library_call`, which is too slow to enter for each message
            raise RefusedByLibrary(complaint(error)) from None

    def _find_lacking_field(self) -> str | None:
        for name, needed in _NEEDED_FIELDS.items():
            is_unread = name == _HEADER and not self._has_header
            if is_unread or name not in self._store.fielddefs:
                continue
            defined = dict(self._store.fielddefs[name][1])
            for field in needed:
                if field not in defined:
                    return f"its definition of {name} lacks the field {field!r}"
        return None

    def _of(self, name: str, depth: int) -> Iterator[Leaf]:
        if depth > _MOST_DEPTH or name not in self._store.fielddefs:
            raise BadInput(f"the definition of {self.name} lacks {name}, or holds itself")
        if name in _TIMES:
            yield Leaf("", pa.int64(), nanoseconds)
        elif name in _VECTORS:
            yield Leaf("", pa.list_(pa.float64()), attrgetter(*_VECTORS[name]), _VECTORS[name])
        else:
            for field, (node, detail) in self._store.fielddefs[name][1]:
                is_own_header = not depth and field == "header" and self._has_header
                is_payload = not depth and field == "data" and not name.startswith("std_msgs/")
                if not is_own_header and field != "structure_needs_at_least_one_member":
                    yield from (_below(field, leaf) for leaf in self._of_field(node, detail, depth, is_payload))

    def _of_field(self, node: Nodetype, detail: Any, depth: int, is_payload: bool = False) -> Iterator[Leaf]:
        """`node` and `detail` are rosbags' description of a field: a plain value, a message, or a list of either."""
        if node == Nodetype.BASE:
            yield Leaf("", self._plain_type(detail[0]), _whole, is_uint64=detail[0] == "uint64")
            return
        if node == Nodetype.NAME:
            yield from self._of(detail, depth + 1)
            return
        item_node, item_detail = detail[0]
        if item_node != Nodetype.BASE:
            yield from map(_of_each, self._of(item_detail, depth + 1))
        elif is_payload and item_detail == ("uint8", 0):  # as of a point cloud
            yield Leaf("", pa.large_binary(), bytes)
        else:
            item = item_detail[0]
            yield Leaf("", pa.list_(self._plain_type(item)), _as_list, is_uint64=item == "uint64")

    def _plain_type(self, name: str) -> pa.DataType:
        if name not in _TYPES:
            raise BadInput(f"{self.name} has a field of the type {name}")
        return _TYPES[name]


def nanoseconds(time: Any) -> int:
    return int(time.sec * 10**9 + time.nanosec)


def _below(field: str, leaf: Leaf) -> Leaf:
    get = leaf.get
    return leaf._replace(path=f"{field}/{leaf.path}".strip("/"), get=lambda message: get(getattr(message, field)))


def _of_each(leaf: Leaf) -> Leaf:
    return Leaf(leaf.path, pa.list_(leaf.type), lambda items: list(map(leaf.get, items)), is_uint64=leaf.is_uint64)


def _store_for(name: str, kind: Kind) -> Typestore:
    if not kind.definition.strip():
        return _standard_store(name, kind.encoding)
    standard = get_typestore(Stores.ROS2_HUMBLE).fielddefs
    times = {each: standard[each] for each in _TIMES}
    store = get_typestore(Stores.EMPTY)
    try:
        types = _defined_types(name, kind.definition)
        with library_call():
            store.register(times | types)
    except RefusedByLibrary as error:
        raise BadInput(f"the definition of {name} cannot be read ({str(error)[:100]})") from None
    if name not in store.fielddefs:
        raise BadInput(f"the definition of {name} is that of another type")
    return store


def _standard_store(name: str, encoding: str) -> Typestore:
    """Bags of ROS 2 up to Humble have no definitions, so that release's standard messages stand in."""
    store = get_typestore(Stores.ROS1_NOETIC if encoding == "ros1" else Stores.ROS2_HUMBLE)
    if name in video_formats.DEFINITIONS and encoding == "cdr":
        standard = store.fielddefs
        store = get_typestore(Stores.EMPTY)
        store.register(standard | get_types_from_msg(video_formats.DEFINITIONS[name], name))
    if name not in store.fielddefs:
        raise BadInput(
            f"the bag has no definition of {name}. `ros2 bag convert` adds it when it writes MCAP, on a machine "
            "that has that package"
        )
    return store


def _defined_types(name: str, definition: str) -> dict[str, Any]:
    """A definition is in ROS's own language, or in one or several parts of IDL."""
    parts = re.split(r"^=+\nIDL: .*\n", definition, flags=re.MULTILINE)
    is_idl = len(parts) > 1 or re.search(r"^\s*module \w+\s*{", definition, re.MULTILINE)
    if not is_idl:
        with library_call():
            return get_types_from_msg(definition, name)
    types: dict[str, Any] = {}
    for part in filter(str.strip, parts):
        with library_call():
            types |= get_types_from_idl(part)
    return types


message_type = lru_cache(256)(MessageType)
