"""Deals an epoch's positions to the members of a mixture, as evenly as their quotas allow.

The positions are divided between two halves of the members as a line is drawn on a grid, then each half again.
Checkpoints rely on the result.
"""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction

import numpy as np


def apportion(weights: Sequence[float], total: int) -> list[int]:
    """Whole shares of `total` in proportion to the weights, by largest remainder."""
    whole = sum(map(Fraction, weights))
    exact = [Fraction(weight) * total / whole for weight in weights]
    shares = [int(share) for share in exact]
    by_remainder = sorted(range(len(exact)), key=lambda member: shares[member] - exact[member])
    for member in by_remainder[: total - sum(shares)]:
        shares[member] += 1
    return shares


def _to_the_left(positions: np.ndarray, quotas: list[int]) -> np.ndarray:
    """How many of the first so many positions go to the first half of the members."""
    total = max(sum(quotas), 1)
    return (positions * sum(quotas[: len(quotas) // 2]) + total // 2) // total


def deal(positions: np.ndarray, quotas: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Each position's member, and how many draws that member has had before it."""
    members = np.zeros_like(positions)
    draws = positions.copy()
    if len(quotas) > 1 and positions.size:
        half = len(quotas) // 2
        before = _to_the_left(positions, quotas)
        left = _to_the_left(positions + 1, quotas) > before
        members[left], draws[left] = deal(before[left], quotas[:half])
        members[~left], draws[~left] = deal((positions - before)[~left], quotas[half:])
        members[~left] += half
    return members, draws


def position_of(members: np.ndarray, draws: np.ndarray, quotas: list[int]) -> np.ndarray:
    """The inverse of `deal`."""
    positions = draws.copy()
    if len(quotas) > 1 and draws.size:
        half = len(quotas) // 2
        total = sum(quotas)
        left = members < len(quotas) // 2
        on_left = position_of(members[left], draws[left], quotas[:half])
        on_right = position_of(members[~left] - half, draws[~left], quotas[half:])
        positions[left] = ((on_left + 1) * total - total // 2 - 1) // max(sum(quotas[:half]), 1)
        positions[~left] = (on_right * total + total // 2) // max(sum(quotas[half:]), 1)
    return positions


def draws_before(positions: np.ndarray, quotas: list[int]) -> np.ndarray:
    """`(positions, members)`: how many draws each member has had before each position."""
    if len(quotas) == 1:
        return positions[:, None]
    half = len(quotas) // 2
    left = _to_the_left(positions, quotas)
    return np.hstack([draws_before(left, quotas[:half]), draws_before(positions - left, quotas[half:])])
