"""The arguments that decide which windows come when, and the order that they make of a reader's windows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

from .. import arguments
from ..dataset.reader.reader import Reader
from ..errors import ArgumentError
from ..plan.mixing import Ingredient, MixedOrder
from ..plan.order import Grid, Order, epoch_key
from ..plan.orders import ORDERS, SHUFFLES, OrderKind, newest_order
from ..plan.schedule import Locality, Share
from .identity import Identity, normalised

MAX_BATCH_SIZE = 2**24
MAX_GLOBAL_BATCH_SIZE = 2**30


@dataclass(frozen=True)
class Ordering:
    batch_size: int
    is_per_rank: bool  # whether `batch_size` is that of one rank, or of all together
    shuffle: bool | str
    seed: int
    drop_last: bool
    version: int  # of the order. After a loaded state, it may be an earlier one than `shuffle` gives a new run.

    @classmethod
    def of(
        cls, batch_size: int | None, global_batch_size: int | None, shuffle: bool | str, seed: int, drop_last: bool
    ) -> Ordering:
        """From a user's arguments, which it checks."""
        if (batch_size is None) == (global_batch_size is None):
            raise ArgumentError(
                "Exactly one batch size is needed.",
                remedy="Give either batch_size, which is per rank, or global_batch_size, for all ranks together.",
            )
        is_per_rank = batch_size is not None
        if is_per_rank:
            size = arguments.integer("batch_size", batch_size, 1, MAX_BATCH_SIZE)
        else:
            size = arguments.integer("global_batch_size", global_batch_size, 1, MAX_BATCH_SIZE)
        arguments.choice("shuffle", shuffle, SHUFFLES)
        arguments.choice("drop_last", drop_last, (True, False))
        if not isinstance(shuffle, str):
            shuffle = bool(shuffle)
        return cls(size, is_per_rank, shuffle, arguments.integer("seed", seed), bool(drop_last), newest_order(shuffle))

    @property
    def kind(self) -> OrderKind:
        return ORDERS[self.version]

    @property
    def locality(self) -> Locality:
        return Locality(is_steady=self.kind.is_steady or not self.shuffle, in_pieces=self.kind.in_pieces)

    def share(self, rank: int, world_size: int) -> Share:
        global_batch_size = self.batch_size
        if self.is_per_rank:
            global_batch_size *= world_size
        return Share(rank, world_size, global_batch_size, self.drop_last)

    def grid(self, share: Share) -> Grid:
        """That of an epoch which begins with this share. Without a shuffle, each rank reads one run of windows."""
        width = share.global_batch_size
        if self.shuffle:
            return Grid(width, lanes=width)
        return Grid(width, lanes=min(share.world_size, width))

    def key(self, epoch: int) -> int | None:
        """What an epoch is shuffled by."""
        if not self.shuffle:
            return None
        return epoch_key(self.seed, epoch)

    def identity(self, reader: Reader) -> Identity:
        """All that a checkpoint must match, apart from the versions."""
        identity: Identity = {
            "shuffle": self.kind.shuffles[-1] if self.shuffle else False,
            "seed": self.seed,
            "members": [member.identity() for member in reader.given],
        }
        if reader.mixing:
            quotas = dict(zip(reader.dataset_indexes, reader.quotas, strict=True))
            identity["quotas"] = [quotas.get(number, 0) for number in range(len(reader.given))]
        return dict(normalised(identity))


def order_of(reader: Reader, kind: OrderKind, grid: Grid, key: int | None) -> Order:
    if reader.mixing is None:
        return kind.order(reader.members[0].population, len(reader), grid, key)
    ingredients = []
    for member, quota in zip(reader.members, reader.quotas, strict=True):
        population = replace(member.population, share=quota / reader.epoch_length)
        copies = member.picks.copies if member.picks else 1
        order = partial(kind.order, population, len(reader))
        ingredients.append(Ingredient(len(member), population.size, copies, order))
    return MixedOrder(ingredients, reader.quotas, grid, key)
