"""The planner, as arithmetic."""

from collections import Counter
from functools import partial
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from paimon_windows.digests import digest
from paimon_windows.plan.dealing import apportion, deal
from paimon_windows.plan.frames import bounds_of, containing
from paimon_windows.plan.hashing import hashes, permute
from paimon_windows.plan.mixing import Ingredient, MixedOrder
from paimon_windows.plan.order import Grid, LaneOrder, Pieces, epoch_key
from paimon_windows.plan.schedule import Position, Schedule, Share

EPISODES = st.lists(st.tuples(st.sampled_from([1, 2, 3, 7, 50, 997]), st.integers(0, 9)), min_size=1, max_size=40)
WORLDS = st.one_of(st.integers(1, 9), st.sampled_from([64, 257, 1024]))


def pieces_of(episodes):
    lengths, splits = map(np.array, zip(*episodes, strict=True))
    return Pieces.of(bounds_of(lengths), splits)


def mixed_order(members, quotas, grid, key):
    sizes = [int(pieces.count.sum()) for pieces in members]
    ingredients = [Ingredient(n, n, 1, partial(LaneOrder, pieces)) for n, pieces in zip(sizes, members, strict=True)]
    return MixedOrder(ingredients, quotas, grid, key)


def play(order, grid, start, world, batch, steps=None, drop_last=False):
    """The global batches, without fillers, and the position after them."""
    ranks = [Schedule(order, grid, start, Share(rank, world, batch, drop_last)) for rank in range(world)]
    count = len(ranks[0]) if steps is None else min(steps, len(ranks[0]))
    batches = []
    for number in range(count):
        parts = [rank[number] for rank in ranks]
        assert len({len(part.windows) for part in parts}) == 1
        assert sum(part.has_filler for part in parts) < world
        batches.append([window for part in parts for window in part.windows[~part.fillers].tolist()])
    return batches, ranks[0].position_after(count)


@given(st.integers(1, 3000), st.integers(0, 2**64 - 1))
def test_permute_is_a_permutation(size, key):
    assert sorted(permute(np.arange(size), size, key)) == list(range(size))


@pytest.mark.parametrize("size", [2, 3, 5, 17, 100])
def test_permute_sends_a_value_everywhere_equally_often(size):
    counts = np.bincount(permute(np.zeros(400 * size, int), size, hashes(0, np.arange(400 * size))), minlength=size)
    assert np.abs(counts - 400).max() < 5 * 20


@given(EPISODES, WORLDS, st.integers(1, 5), st.integers(0, 2), st.integers(-5, 5))
def test_any_world_size_gives_the_same_global_batches_and_every_window_once(episodes, world, per_rank, extra, seed):
    batch = world * per_rank + extra
    grid = Grid(batch, batch)
    order = LaneOrder(pieces_of(episodes), grid, epoch_key(seed, 0))
    alone, end = play(order, grid, Position(0), 1, batch)
    assert play(order, grid, Position(0), world, batch) == (alone, end)
    assert sorted(np.concatenate(alone)) == list(range(sum(length for length, _ in episodes)))
    assert end == Position(1)


@given(
    EPISODES, st.booleans(), st.lists(st.tuples(st.integers(1, 8), st.integers(1, 9), st.integers(1, 30)), min_size=1)
)
def test_changing_the_batch_and_the_world_loses_and_repeats_nothing(episodes, shuffle, stages):
    world, per_rank, _ = stages[0]
    grid = Grid(world * per_rank, world * per_rank if shuffle else world)
    order, position, seen = LaneOrder(pieces_of(episodes), grid, 5 if shuffle else None), Position(0), []
    for world, per_rank, steps in [*stages, (3, 50, None)]:
        if position.epoch == 0:
            batches, position = play(order, grid, position, world, world * per_rank, steps)
            seen += np.concatenate(batches).tolist()
    assert sorted(seen) == list(range(order.size))


@given(EPISODES, st.integers(1, 7), st.integers(1, 5))
def test_unshuffled_ranks_each_read_their_own_stretch_in_index_order(episodes, world, per_rank):
    grid = Grid(world * per_rank, world)
    order = LaneOrder(pieces_of(episodes), grid, None)
    ranks = [Schedule(order, grid, Position(0), Share(rank, world, grid.width, False)) for rank in range(world)]
    assert np.concatenate([rank.windows(0, len(rank)) for rank in ranks]).tolist() == list(range(order.size))


@pytest.mark.parametrize("length", [10, 50, 200])
@pytest.mark.parametrize("seed", range(3))
def test_ranks_read_their_share_and_batches_are_well_mixed(length, seed):
    lengths = np.random.default_rng(seed).integers(length * 0.7, length * 1.3, 2048)
    bounds, grid = bounds_of(lengths), Grid(32, 32)
    order = LaneOrder(Pieces.of(bounds, np.arange(2048) // 32), grid, epoch_key(seed, 1))
    for rank in range(4):
        schedule = Schedule(order, grid, Position(1), Share(rank, 4, 32, False))
        windows = np.concatenate([schedule[step].windows for step in range(len(schedule))])
        assert len(np.unique(containing(bounds, windows) // 32)) <= 0.35 * 64

    def distinct(windows):
        return np.array([len(set(row)) for row in containing(bounds, windows).tolist()])

    whole = order.size // 32 * 32
    steps = order.windows(np.arange(whole)).reshape(-1, 32)
    uniform = np.random.default_rng(0).permutation(order.size)[:whole].reshape(-1, 32)
    assert distinct(steps).mean() >= 0.95 * distinct(uniform).mean()
    assert min(len(np.unique(containing(bounds, steps[at : at + 64]))) for at in range(0, len(steps) - 63, 7)) >= 400


def test_a_rank_reads_other_splits_in_another_epoch():
    pieces, first_slot = pieces_of([(20, split) for split in range(64)]), np.arange(0, 1280, 8)
    splits = [set(LaneOrder(pieces, Grid(8, 8), epoch_key(0, epoch)).windows(first_slot) // 20) for epoch in range(2)]
    assert len(splits[0] & splits[1]) < len(splits[0]) / 2


def test_a_batch_of_a_trillion_windows_needs_no_epoch_in_memory():
    pieces = Pieces.of(np.arange(100_001) * 10**7, np.arange(100_000) // 100)
    windows = LaneOrder(pieces, Grid(1024, 1024), 1).windows(10**12 // 2 + np.arange(4096))
    assert len(set(windows.tolist())) == 4096
    assert 0 <= windows.min() <= windows.max() < 10**12


@given(
    st.lists(st.tuples(EPISODES, st.sampled_from([0, 0.01, 1, 2.5])), min_size=1, max_size=5),
    st.integers(1, 40),
    st.sampled_from([None, 3]),
)
def test_a_mixture_keeps_its_weights_and_finishes_a_member_before_repeating_it(members, batch, key):
    pieces, weights = [pieces_of(episodes[:4]) for episodes, _ in members], [weight for _, weight in members]
    sizes = [int(each.split_windows.sum()) for each in pieces]
    weights[0] += 0.5
    total = min(sum(sizes), 600)
    quotas = apportion(weights, total)
    tickets = mixed_order(pieces, quotas, Grid(batch, batch), key).windows(np.arange(total))
    assert len(set(tickets.tolist())) == total
    owners = containing(bounds_of(np.array(sizes)), tickets % sum(sizes))
    for member, weight in enumerate(weights):
        so_far = np.cumsum(owners == member)[batch - 1 :: batch]
        assert np.abs(so_far - weight / sum(weights) * batch * np.arange(1, len(so_far) + 1)).max(initial=0) <= 2.5
        repeats = Counter((tickets % sum(sizes))[owners == member].tolist())
        assert sum(repeats.values()) == quotas[member]
        assert set(repeats.values()) <= {quotas[member] // sizes[member], quotas[member] // sizes[member] + 1}


@given(
    st.lists(st.tuples(st.sampled_from([1, 2, 7, 50, 997]), st.integers(0, 400)), min_size=1, max_size=6),
    st.sampled_from([1, 2, 5, 32, 33, 256, 5000]),
    st.integers(0, 99),
)
def test_any_slots_of_a_mixture_are_those_of_its_whole_line_sorted_by_lane(members, width, seed):
    sizes, quotas = map(list, zip(*members, strict=True))
    quotas[0] += 1
    total, expected = sum(quotas), []
    lanes = [max(1, quota * width // total) for quota in quotas]
    for start in range(0, total, width):
        line = zip(*(each.tolist() for each in deal(np.arange(start, min(start + width, total)), quotas)), strict=True)
        expected += sorted(line, key=lambda cell: (cell[1] % sizes[cell[0]] % lanes[cell[0]] + 0.5) / lanes[cell[0]])
    order = mixed_order([pieces_of([(size, 0)]) for size in sizes], quotas, Grid(width, width), 3)
    for positions in (np.arange(total), np.random.default_rng(seed).integers(0, total, 40)):
        assert list(zip(*order._by_lane(positions), strict=True)) == [expected[at] for at in positions]


def test_order_version_1_never_changes():
    pieces = pieces_of([(5 + episode % 7, episode // 50) for episode in range(3000)])
    lanes = LaneOrder(pieces, Grid(12, 12), epoch_key(3, 2))
    mixed = mixed_order([pieces, pieces_of([(9, 0)])], [700, 300], Grid(12, 12), epoch_key(3, 2))
    assert (
        digest(lanes.windows(np.arange(lanes.size)), mixed.windows(np.arange(1000)))
        == "e840a360af8f90acaf925e39013233d5"
    )


@given(
    st.lists(st.tuples(st.integers(1, 9), st.integers(0, 5)), min_size=1, max_size=30), st.integers(1, 9), st.booleans()
)
def test_the_open_windows_are_those_of_the_pools_at_hand(episodes, batch, is_mixed):
    pieces, grid = pieces_of(episodes), Grid(batch, batch)
    with mock.patch("paimon_windows.plan.order.OPEN_EPISODES", 4):
        order = mixed_order([pieces], [int(pieces.count.sum())], grid, 5) if is_mixed else LaneOrder(pieces, grid, 5)
        windows = order.windows(np.arange(order.size)).tolist()
        pools = [frozenset(order.open_windows(np.array([at])).members().tolist()) for at in range(order.size)]
        assert order.open_windows(np.arange(order.size)).merged().total() == order.size
    for pool in set(pools):
        assert pool == {window for window, own in zip(windows, pools, strict=True) if own == pool}
        assert len(pool) < 3 * 4 * pieces.typical
