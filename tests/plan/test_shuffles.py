"""The stratified and the uniform order, and `plan()` under every order."""

from collections import Counter
from functools import partial

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import paimon_windows as pw
from paimon_windows.cache.store import pages
from paimon_windows.digests import digest
from paimon_windows.loader import assignments
from paimon_windows.plan import order, staggered
from paimon_windows.plan.frames import bounds_of, containing
from paimon_windows.plan.order import Grid, Pieces, epoch_key
from paimon_windows.plan.orders import ORDERS, SHUFFLES, UniformOrder
from paimon_windows.plan.schedule import Position, Schedule, Share
from paimon_windows.plan.stratified import StratifiedOrder
from paimon_windows.table.paimon.plain_append import append
from tests.plan.test_order import EPISODES, WORLDS, pieces_of, play
from tests.support.reference import samples_of
from tests.support.tables import Table, frames, noise


def order_of(shuffle, pieces, grid, key):
    if shuffle == "uniform":
        return UniformOrder(int(pieces.count.sum()), key)
    return StratifiedOrder(pieces, grid, key, in_parts=shuffle == "in quarters")


@pytest.mark.slow
@given(EPISODES, WORLDS, st.integers(1, 5), st.integers(0, 2), st.sampled_from(["uniform", "whole", "in quarters"]))
def test_any_world_size_gives_the_same_global_batches_and_every_window_once(episodes, world, per_rank, extra, kind):
    batch = world * per_rank + extra
    grid = Grid(batch, batch)
    epoch = order_of(kind, pieces_of(episodes), grid, epoch_key(0, 0))
    alone = play(epoch, grid, Position(0), 1, batch)
    assert play(epoch, grid, Position(0), world, batch) == alone
    assert sorted(np.concatenate(alone[0])) == list(range(sum(length for length, _ in episodes)))


@given(EPISODES, st.integers(1, 40), st.booleans())
def test_a_slot_has_the_same_windows_in_every_epoch_and_under_every_seed(episodes, batch, in_parts):
    orders = [StratifiedOrder(pieces_of(episodes), Grid(batch, batch), key, in_parts) for key in (1, 2)]
    positions = np.arange(orders[0].size)
    first, second = (each.windows(positions) for each in orders)
    full = orders[0].size // batch * batch
    moved = sum(len(set(first[slot:full:batch]) - set(second[slot:full:batch])) for slot in range(batch))
    assert moved <= orders[0].size - full  # only what the short last step takes
    assert orders[0].size < 20 * batch or (first != second).mean() > 0.5


@pytest.mark.parametrize("files", [1, 7, 64, 2048])
@pytest.mark.parametrize("world", [1, 4, 8])
def test_each_ranks_batch_spans_the_table(files, world):
    bounds, grid = bounds_of(np.random.default_rng(0).integers(20, 60, 2048)), Grid(8 * world, 8 * world)
    epoch = StratifiedOrder(Pieces.of(bounds, np.arange(2048) * files // 2048), grid, 7, True)
    for rank in range(world):
        schedule = Schedule(epoch, grid, Position(0), Share(rank, world, grid.width, True))
        quarters = containing(bounds, schedule.windows(0, len(schedule))).reshape(-1, 8) // 512
        assert np.mean([len(set(batch)) for batch in quarters.tolist()]) > 3.7  # a uniform shuffle gives 3.6


def test_order_versions_2_and_3_never_change():
    pieces = pieces_of([(5 + episode % 47, episode // 50) for episode in range(3000)])
    orders = [order_of(kind, pieces, Grid(12, 12), epoch_key(3, 2)) for kind in ("whole", "in quarters", "uniform")]
    assert digest(*(each.windows(np.arange(each.size)) for each in orders)) == "2c204a1c5ab4bf65c8388acf169e4ec1"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The cache at")
@pytest.mark.parametrize(("kind", "files"), [(pa.large_binary(), 1), (pa.binary(), 50)], ids=str)
def test_with_room_for_its_share_a_node_fetches_next_to_nothing_again(s3, tmp_path, monkeypatch, kind, files):
    monkeypatch.setattr(order, "OPEN_EPISODES", 16)
    monkeypatch.setattr(staggered, "OPEN_PIECES", 16)
    monkeypatch.setattr(pages, "PAGE_BYTES", 40_000)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "1")
    rows, size = np.arange(2000), 5000
    cells = pa.array([cell.tobytes() for cell in noise(0, (len(rows), size))], kind)
    table = pa.table({"episode_index": rows // 20, "frame_index": rows % 20, "x": cells})
    path = append(tmp_path, "db.t", [table.slice(start, len(rows) // files) for start in rows[:: len(rows) // files]])
    source = pw.Source(s3.upload(type("Table", (), {"path": str(path)}), tmp_path.name), storage_options=s3.options)

    def rank(number, run):
        cache = pw.Cache(tmp_path / f"{run} {number}", int(1.3 * len(rows) * size / 4))
        dataset = pw.WindowDataset(source, frame_offsets={"x": [0, 1]}, decode={"x": bytes}, cache=cache)
        return pw.WindowLoader(dataset, 4, shuffle=True, rank=number, world_size=4)

    def second_epochs_share(loaders):
        sent = []
        for _ in range(2):
            s3.control()
            for loader in loaders:
                list(loader)
            sent.append(sum(s3.control()["sent"].values()))
        return sent[1] / sent[0]

    with monkeypatch.context() as patch:
        patch.delitem(ORDERS, 4)
        state_of_order_1 = rank(0, "saving").state_dict()
    stratified, resumed = [rank(number, "new") for number in range(4)], [rank(0, "resumed")]
    resumed[0].load_state_dict(state_of_order_1)
    assert second_epochs_share(stratified) < 0.1 < 0.4 < second_epochs_share(resumed)
    assert ["For a new run" in each[0].report().advice for each in (stratified, resumed)] == [False, True]


@pytest.fixture(scope="module")
def many_files(tmp_path_factory):
    """Episode `n` has a file of its own."""
    return Table(tmp_path_factory.mktemp("files")).write(frames([25] * 12), files=12)


@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.parametrize("arguments", [{}, {"anchors": "reward > 30"}, {"weights": {3: 5}}], ids=str)
def test_the_plan_of_a_long_epoch_is_worked_out_without_going_through_it(many_files, monkeypatch, shuffle, arguments):
    dataset = pw.WindowDataset(many_files.path, columns="state", frame_offsets={"state": [0, 2]}, **arguments)
    make = partial(pw.WindowLoader, dataset, 3, shuffle=shuffle, world_size=3)
    plan = make(rank=0).plan()
    for rank in range(3):
        seen = Counter(sample["episode_index"] for sample in samples_of(make(rank=rank)))
        assert sorted(each.windows for each in plan if each.rank == rank) == sorted(seen.values())
    monkeypatch.setattr(assignments, "COUNTED_WINDOWS", 30)
    monkeypatch.setattr(assignments, "_SAMPLED_PER_SPLIT", 2)
    quick = make(rank=0).plan()
    if shuffle != "uniform" and "weights" not in arguments:
        assert {each for each in quick if each.windows} == set(plan)
    assert [sum(each.windows for each in quick if each.rank == rank) for rank in range(3)] == [
        sum(each.windows for each in plan if each.rank == rank) for rank in range(3)
    ]


@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_a_ranks_work_does_not_grow_with_the_world_or_the_epoch(monkeypatch, shuffle):
    members = [pw.WindowDataset.from_tensors({"x": np.arange(10**6)}, group_key=None) for _ in range(3)]
    mixture, asked = pw.Mixture(members, [1, 2, 3], epoch_length=10**9), []
    for kind in (order.LaneOrder, staggered.StaggeredOrder, UniformOrder):
        monkeypatch.setattr(kind, "windows", lambda self, at, own=kind.windows: asked.append(len(at)) or own(self, at))
    loader = pw.WindowLoader(mixture, 8, shuffle=shuffle, rank=700, world_size=1024, num_workers=0)
    assert len(next(iter(loader))["x"]) == 8
    assert 8 <= sum(asked) <= 20_000
