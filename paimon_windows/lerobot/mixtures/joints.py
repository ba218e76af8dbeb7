"""Matches the joints of one feature between tables, by their names."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...formats.lerobot.features import Feature
from ...table.metadata import flat_names


def joints_of(feature: Feature) -> list[str]:
    """None unless each of its several numbers has a name."""
    names = flat_names(feature.names)
    if feature.is_number and len(names) == math.prod(feature.shape) > 1:
        return names
    return []


def have_same_joints(first: Feature, second: Feature) -> bool:
    """In whichever order, where the names tell it. Both have names."""
    wanted = joints_of(first)
    own = joints_of(second)
    can_be_reordered = len(first.shape) == 1 and len(set(wanted)) == len(wanted)
    return own == wanted or (can_be_reordered and sorted(own) == sorted(wanted))


def joint_orders(features: Sequence[Feature]) -> list[list[int] | None]:
    """For each table, the places of its numbers in the order of the first that has names. None leaves them be."""
    joints = [joints_of(feature) for feature in features]
    wanted = next(filter(None, joints), [])
    orders: list[list[int] | None] = []
    for own in joints:
        if own and own != wanted:
            orders.append([own.index(name) for name in wanted])
        else:
            orders.append(None)
    return orders
