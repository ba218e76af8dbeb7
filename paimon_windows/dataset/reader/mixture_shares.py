"""Each member's share of a mixture's epoch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ... import arguments
from ...plan.dealing import apportion
from ...plan.mixing import MAX_EPOCH_LENGTH
from .member import FilledMember


@dataclass(frozen=True)
class Mixing:
    """The arguments of a `Mixture`."""

    weights: list[float] | None
    epoch_length: int | None

    def quotas(self, members: Mapping[int, FilledMember]) -> list[int]:
        """The windows that each gives in an epoch. `members` are those with windows, by dataset index."""
        sizes = [member.population.size for member in members.values()]
        weights: Sequence[float] = sizes
        if self.weights is not None:
            weights = [self.weights[number] for number in members]
        if not any(weights):
            return [0] * len(weights)
        length = arguments.integer("A mixture's epoch_length", self.epoch_length or sum(sizes), 1, MAX_EPOCH_LENGTH)
        return apportion(weights, length)
