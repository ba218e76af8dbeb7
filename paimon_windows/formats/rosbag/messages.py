"""A type of message as columns: one for each field, named by its path."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

import pyarrow as pa
from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_types_from_idl, get_types_from_msg, get_typestore

from . import pictures
from .bags import Kind

# Paimon has no unsigned integers, so those get the next wider type.
_TYPES = {"bool": pa.bool_(), "string": pa.string(), "float32": pa.float32(), "float64": pa.float64()}
_TYPES |= {"int8": pa.int8(), "int32": pa.int32(), "uint16": pa.int32()}
_TYPES |= dict.fromkeys(("byte", "char", "octet", "uint8", "int16"), pa.int16())
_TYPES |= dict.fromkeys(("uint32", "int64", "uint64"), pa.int64())
_TIMES = ("builtin_interfaces/msg/Time", "builtin_interfaces/msg/Duration")
_VECTORS = {f"geometry_msgs/msg/{name}": "xyz" for name in ("Vector3", "Point", "Point32")}
_VECTORS |= {"geometry_msgs/msg/Quaternion": "xyzw"}
_HEADER = "std_msgs/msg/Header"
_MOST_FIELDS, _MOST_DEPTH = 1000, 16


class Leaf(NamedTuple):
    path: str  # in the message; empty for a camera's picture
    type: pa.DataType
    get: Callable[[Any], Any]
    names: str = ""  # of its components, a letter each


def _whole(message: Any) -> Any:
    return message


class MessageType:
    """A `ValueError` says why there can be none."""

    def __init__(self, kind: Kind):
        if kind.encoding not in ("ros1", "cdr"):
            raise ValueError(f"its messages are {kind.encoding!r} ({kind.type}), and only those of ROS are read")
        self.name = re.sub(r"^(\w+)/(\w+)$", r"\1/msg/\2", kind.type)
        self._store = _store_for(self.name, kind)
        self._deserialize = self._store.deserialize_ros1 if kind.encoding == "ros1" else self._store.deserialize_cdr
        fields = dict(self._store.fielddefs[self.name][1])
        self.has_stamps = fields.get("header") == (Nodetype.NAME, _HEADER)
        self.is_camera = self.name in (pictures.RAW, pictures.COMPRESSED)
        self.leaves: list[Leaf] = []
        for leaf in [Leaf("", pa.large_binary(), _whole)] if self.is_camera else self._of(self.name, 0):
            self.leaves.append(leaf)
            if len(self.leaves) > _MOST_FIELDS:
                raise ValueError(f"{self.name} has over {_MOST_FIELDS:,} fields")

    def parse(self, data: bytes) -> Any:
        return self._deserialize(data, self.name)

    def _of(self, name: str, depth: int) -> Iterator[Leaf]:
        if depth > _MOST_DEPTH or name not in self._store.fielddefs:
            raise ValueError(f"the definition of {self.name} lacks {name}, or holds itself")
        if name in _TIMES:
            yield Leaf("", pa.int64(), nanoseconds)
        elif name in _VECTORS:
            yield Leaf("", pa.list_(pa.float64()), attrgetter(*_VECTORS[name]), _VECTORS[name])
        else:
            for field, (node, detail) in self._store.fielddefs[name][1]:
                is_own_header = not depth and field == "header" and self.has_stamps
                is_payload = not depth and field == "data" and not name.startswith("std_msgs/")
                if not is_own_header and field != "structure_needs_at_least_one_member":
                    yield from (_below(field, leaf) for leaf in self._of_field(node, detail, depth, is_payload))

    def _of_field(self, node: Any, detail: Any, depth: int, is_payload: bool = False) -> Iterator[Leaf]:
        if node == Nodetype.BASE:
            if detail[0] not in _TYPES:
                raise ValueError(f"{self.name} has a field of the type {detail[0]}")
            yield Leaf("", _TYPES[detail[0]], lambda value: value)
        elif node == Nodetype.NAME:
            yield from self._of(detail, depth + 1)
        elif is_payload and detail[0] == (Nodetype.BASE, ("uint8", 0)):  # as of a point cloud
            yield Leaf("", pa.large_binary(), bytes)
        elif detail[0][0] == Nodetype.BASE:
            (item,) = self._of_field(Nodetype.BASE, detail[0][1], depth)
            yield Leaf("", pa.list_(item.type), lambda values: values if isinstance(values, list) else values.tolist())
        else:
            yield from map(_of_each, self._of(detail[0][1], depth + 1))


def nanoseconds(time: Any) -> int:
    return int(time.sec * 10**9 + time.nanosec)


def _below(field: str, leaf: Leaf) -> Leaf:
    get = leaf.get
    return leaf._replace(path=f"{field}/{leaf.path}".strip("/"), get=lambda message: get(getattr(message, field)))


def _of_each(leaf: Leaf) -> Leaf:
    return Leaf(leaf.path, pa.list_(leaf.type), lambda items: list(map(leaf.get, items)))


def _store_for(name: str, kind: Kind) -> Any:
    """Bags of ROS 2 up to Humble have no definitions, so that release's standard messages stand in."""
    if not kind.definition.strip():
        standard = get_typestore(Stores.ROS1_NOETIC if kind.encoding == "ros1" else Stores.ROS2_HUMBLE)
        if name not in standard.fielddefs:
            raise ValueError(
                f"the bag has no definition of {name}. `ros2 bag convert` adds it when it writes MCAP, on a machine "
                "that has that package"
            )
        return standard
    store = get_typestore(Stores.EMPTY)
    try:
        parts = re.split(r"^=+\nIDL: .*\n", kind.definition, flags=re.MULTILINE)
        if len(parts) > 1 or re.search(r"^\s*module \w+\s*{", kind.definition, re.MULTILINE):
            types = {key: each for part in parts if part.strip() for key, each in get_types_from_idl(part).items()}
        else:
            types = get_types_from_msg(kind.definition, name)
        store.register({each: get_typestore(Stores.ROS2_HUMBLE).fielddefs[each] for each in _TIMES} | types)
    except Exception as error:
        raise ValueError(f"the definition of {name} cannot be read ({str(error)[:100]})") from None
    if name not in store.fielddefs:
        raise ValueError(f"the definition of {name} is that of another type")
    return store


message_type = lru_cache(256)(MessageType)
