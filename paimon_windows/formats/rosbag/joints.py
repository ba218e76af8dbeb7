"""Puts joints in one order by their names. ROS promises none, and several nodes may each publish some on one topic."""

from __future__ import annotations

import math
from array import array
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ... import arguments
from ..faults import BadInput
from .messages import BadField, MessageType
from .partial_states import PartialStates

_STATE = "sensor_msgs/msg/JointState"
_MOST_JOINTS = 10_000


def names_field(kind: MessageType) -> str | None:
    """The field that names the joints of the message's lists, as in a JointState or a JointTrajectory."""
    field = "name" if kind.name == _STATE else "joint_names"
    for leaf in kind.leaves:
        if leaf.path == field and pa.types.is_list(leaf.type):
            return field
    return None


class Joints:
    """Those of one topic in one bag. A `BadInput` names a fault. `wanted` are the fields that become columns."""

    def __init__(self, kind: MessageType, field: str, names: Sequence[str], wanted: Collection[str]):
        if len(names) > _MOST_JOINTS:
            raise BadInput(f"it has over {_MOST_JOINTS:,} joints")
        self._field = field
        self._is_state = kind.name == _STATE
        self._names = list(names)
        self._wanted = set(wanted)
        if self._is_state and not all(pa.types.is_list(leaf.type) for leaf in kind.leaves):
            raise BadInput(f"its definition of {_STATE} has a field that is no list")
        # These may have an item for each joint. A trajectory's times and the x, y and z of a vector never do.
        lists = (leaf for leaf in kind.leaves if not leaf.names and "int64" not in str(leaf.type))
        self._by_joint = {leaf.path for leaf in lists}
        self._seen: set[str] = set()
        self.has_parts = False  # whether some message had only some of the joints
        self.miscounted: Counter[str] = Counter()  # by field, the messages that have not one value for each name
        self.flaw = ""  # why its rows' lists do not all go by the same joints
        self._senders: dict[frozenset[str], int] = {}  # a number for each set of joints that a state has told of
        self._sender_of_row = array("i")

    def goes_by_joint(self, path: str) -> bool:
        """Whether that field may have an item for each joint."""
        return path in self._by_joint

    def partial_states(self, order: np.ndarray) -> PartialStates | None:
        """None unless states have only some joints. `order` sorts the messages by their times."""
        if not (self._is_state and self.has_parts):
            return None
        tells_of = np.array([[name in joints for name in self._names] for joints in self._senders])
        return PartialStates(self._names, tells_of, np.array(self._sender_of_row)[order])

    @property
    def unseen(self) -> list[str]:
        """The joints that no state has told of."""
        if not self._is_state:
            return []
        return [name for name in self._names if name not in self._seen]

    def ordered(self, values: dict[str, Any]) -> dict[str, Any]:
        """A message's fields. A state has NaN for the joints that it does not tell of."""
        own = values[self._field]
        if len(set(own)) < len(own):
            raise BadInput(f"it names a joint twice, among {arguments.listing(own)}")
        if self._is_state:
            return self._state(own, values)
        if sorted(own) != sorted(self._names):  # a command for other joints keeps its own names and order
            if own:
                self.has_parts = True
                self.flaw = self.flaw or f"it has a message for the joints {own}, and not for {self._names}"
            return values
        order = list(map(own.index, self._names))
        row = dict(values)
        for path in self._by_joint:
            row[path] = _reordered(values[path], order)
        return row

    def _state(self, own: list[str], values: dict[str, Any]) -> dict[str, Any]:
        if not own and not self._names:  # without any names, the message's order is all that there is
            return values
        unknown = [name for name in own if name not in self._seen and name not in self._names]
        if unknown:
            raise BadInput(
                f"it has the joints {arguments.listing(unknown)}, but the table {arguments.listing(self._names)}"
            )
        self._seen.update(own)
        self.has_parts |= len(own) < len(self._names)
        row: dict[str, Any] = {"name": self._names}
        for path, numbers in values.items():
            if path != "name" and path in self._wanted:
                row[path] = self._by_name(path, own, numbers)
        self._sender_of_row.append(self._senders.setdefault(frozenset(own), len(self._senders)))
        return row

    def _by_name(self, path: str, own: list[str], numbers: list[float]) -> list[float]:
        """One field of a message that has these numbers for its `own` joints."""
        if not numbers:
            return []
        if len(numbers) != len(own):
            if path == "position":
                raise BadField(path, f"it has {len(own)} names, but {len(numbers)} values in {path}")
            self.miscounted[path] += 1
            return []  # nothing says which joints they are of
        values = dict(zip(own, numbers, strict=True))
        return [values.get(name, math.nan) for name in self._names]


def _reordered(value: object, order: list[int]) -> object:
    """The innermost lists that have an item for each joint."""
    if not isinstance(value, list):
        return value
    if value and isinstance(value[0], list):
        return [_reordered(each, order) for each in value]
    if len(value) != len(order):
        return value
    return [value[place] for place in order]
