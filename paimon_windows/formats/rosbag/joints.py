"""Puts joints in one order by their names. ROS promises none, and several nodes may each publish some on one topic."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ... import arguments
from .messages import MessageType

_STATE = "sensor_msgs/msg/JointState"
_MOST_JOINTS = 10_000


def names_field(kind: MessageType) -> str | None:
    """The field that names the joints of the message's lists, as in a JointState or a JointTrajectory."""
    field = "name" if kind.name == _STATE else "joint_names"
    return field if any(leaf.path == field for leaf in kind.leaves) else None


class Joints:
    """Those of one topic in one bag. A `ValueError` names a fault."""

    def __init__(self, kind: MessageType, names: Sequence[str]):
        if len(names) > _MOST_JOINTS:
            raise ValueError(f"it has over {_MOST_JOINTS:,} joints")
        self._field, self._is_state, self._names = names_field(kind), kind.name == _STATE, list(names)
        # Not a trajectory's times, which are as many as its points, nor the x, y and z of something.
        lists = (leaf for leaf in kind.leaves if not leaf.names and "int64" not in str(leaf.type))
        self._by_joint = {leaf.path for leaf in lists}
        self._latest: dict[str, dict[str, float]] = {}  # by field and joint
        self._seen: set[str] = set()
        self.has_parts = False  # whether some message had only some of the joints

    @property
    def unseen(self) -> list[str]:
        return [name for name in self._names if name not in self._seen] if self._is_state else []

    def ordered(self, values: dict[str, Any]) -> dict[str, Any] | None:
        """A message's fields. None for a state until every joint has been heard of."""
        own = values[self._field or ""]
        if len(set(own)) < len(own):
            raise ValueError(f"it names a joint twice, among {arguments.listing(own)}")
        if self._is_state:
            return self._state(own, values)
        if sorted(own) != sorted(self._names):  # a command for other joints, which its names go on telling
            self.has_parts |= bool(own)
            return values
        order = list(map(own.index, self._names))
        return {path: _reordered(value, order) if path in self._by_joint else value for path, value in values.items()}

    def _state(self, own: list[str], values: dict[str, Any]) -> dict[str, Any] | None:
        if not own and not self._names:  # it has no names at all, and so only its order
            return values
        if unknown := [name for name in own if name not in self._seen and name not in self._names]:
            raise ValueError(
                f"it has the joints {arguments.listing(unknown)}, but the table {arguments.listing(self._names)}"
            )
        self._seen.update(own)
        self.has_parts |= len(own) < len(self._names)
        row: dict[str, Any] = {"name": self._names}
        for path, numbers in ((path, numbers) for path, numbers in values.items() if path != "name"):
            if len(numbers) not in (0, len(own)):
                raise ValueError(f"it has {len(own)} names, but {len(numbers)} values in {path}")
            latest = self._latest.setdefault(path, {})
            latest.update(zip(own, numbers, strict=False))
            for name in () if numbers else own:
                latest.pop(name, None)
            row[path] = [latest.get(name, math.nan) for name in self._names] if latest else []
        return row if len(self._seen) == len(self._names) else None


def _reordered(value: Any, order: list[int]) -> Any:
    """The innermost lists that have an item for each joint."""
    if not isinstance(value, list):
        return value
    if value and isinstance(value[0], list):
        return [_reordered(each, order) for each in value]
    return [value[at] for at in order] if len(value) == len(order) else value
