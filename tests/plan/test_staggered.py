"""The stratified order in short pieces, as arithmetic."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import paimon_windows as pw
from paimon_windows.digests import digest
from paimon_windows.loader import cursor
from paimon_windows.plan import staggered
from paimon_windows.plan.frames import Ranges
from paimon_windows.plan.order import Grid, epoch_key
from paimon_windows.plan.orders import ORDERS
from paimon_windows.plan.schedule import Position
from tests.plan.test_order import WORLDS, play

LENGTHS = st.lists(st.sampled_from([1, 2, 7, 30, 31, 95, 300, 997]), min_size=1, max_size=30)
OPTIONS = [{}, {"stride": 7}, {"weights": {0: 40}}, {"windows_per_episode": 9}, {"windows_per_episode": 400}]


def episodes(lengths, offsets=(-1, 0), **options):
    """The order looks only at whether a column is binary, so the values are empty."""
    keys = {"episode_index": np.arange(len(lengths)).repeat(lengths)}
    keys["frame_index"] = Ranges(0 * np.array(lengths), np.array(lengths)).members()
    return pw.WindowDataset.from_tensors(
        keys | {"x": [b""] * sum(lengths), "action": keys["frame_index"]},
        frame_offsets={"x": offsets, "action": range(-3, 50)},
        decode={"x": bytes},
        boundary="pad",
        **options,
    )


def order_of(dataset, batch, key=1, version=4):
    return cursor.order_of(dataset._reader, ORDERS[version], Grid(batch, batch), key)


def everything(order):
    return order.windows(np.arange(order.size))


@pytest.mark.slow
@given(LENGTHS, WORLDS, st.integers(1, 5), st.integers(0, 2), st.sampled_from([1, 5, 40, 1280]), st.integers(0, 3))
def test_any_world_size_gives_the_same_global_batches_and_every_window_once(lengths, world, each, extra, pieces, key):
    batch = world * each + extra
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(staggered, "OPEN_PIECES", pieces)
        patch.setattr(staggered, "_WINDOWS_AT_ONCE", 500)
        dataset = episodes(lengths)
        alone = play(order_of(dataset, batch, key), Grid(batch, batch), Position(0), 1, batch)
        assert play(order_of(dataset, batch, key), Grid(batch, batch), Position(0), world, batch) == alone
    assert sorted(np.concatenate(alone[0])) == list(range(sum(lengths)))


@given(LENGTHS, st.integers(2, 40), st.sampled_from([1, 12, 1280]), st.sampled_from(OPTIONS))
def test_a_lane_does_not_depend_on_which_others_are_laid_out_with_it(lengths, batch, pieces, options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(staggered, "OPEN_PIECES", pieces)
        dataset = episodes(lengths, **options)
        together = everything(order_of(dataset, batch))
        for slot in range(0, min(batch, len(together)), 3):
            alone = order_of(dataset, batch).windows(np.arange(slot, len(together), batch))
            assert alone.tolist() == together[slot::batch].tolist()


@given(LENGTHS, st.integers(1, 9), st.sampled_from([1, 12, 40]), st.sampled_from(OPTIONS), st.data())
def test_what_is_open_is_what_has_begun_and_not_ended(lengths, batch, pieces, options, data):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(staggered, "OPEN_PIECES", pieces)
        dataset = episodes(lengths, **options)
        order = order_of(dataset, batch)
    windows = everything(order)
    assert len(set(windows.tolist())) == order.size
    windows %= len(dataset)
    step = data.draw(st.integers(0, (order.size - 1) // batch))
    start, stop = step * batch, min(order.size, (step + 1) * batch)
    opened = order.open_windows(np.arange(start, stop))
    assert opened.merged().holds(windows[start:stop]).all()
    assert len(opened.start) <= max(pieces, batch) + 2
    if not options and batch == 1 < pieces:  # so that no piece is cut
        anchors = dataset._reader.members[0].windows.anchors(windows)
        piece = anchors.first + np.maximum(anchors.frame - anchors.first - 1, 0) // 30
        is_under_way = np.isin(piece, piece[:stop]) & np.isin(piece, piece[start:])
        assert opened.merged().holds(windows[is_under_way]).all()


@pytest.mark.parametrize("offsets", [(0,), (-1, 0), (-7, 0, 3), (5, 6)], ids=str)
def test_a_piece_starts_where_its_first_frame_is_a_multiple_of_30(offsets):
    order = order_of(episodes([200] * 30, offsets), 1)
    starts = order.open_windows(np.arange(order.size)).start % 200
    assert {(start + offsets[0]) % 30 for start in starts.tolist() if start} == {0}
    assert len(starts) == 7 * 30


def test_pieces_count_from_the_episodes_start_across_a_gap():
    frames = np.delete(np.arange(1000, 1200), range(40, 47))
    data = {"episode_index": 0 * frames, "frame_index": frames, "x": [b""] * len(frames)}
    order = order_of(pw.WindowDataset.from_tensors(data, decode={"x": bytes}, gaps="split"), 1)
    starts = frames[order.open_windows(np.arange(order.size)).start]
    assert sorted(starts - 1000) == [0, 30, 47, 60, 90, 120, 150, 180]


@pytest.mark.parametrize(("length", "count"), [(300, 1440), (1200, 300), (1500, 333)])
@pytest.mark.parametrize("batch", [8, 32, 1024])
def test_pieces_open_at_an_even_rate_and_stay_mixed_to_the_end(length, count, batch):
    order = order_of(episodes([length] * count, (0,)), batch)
    piece = everything(order) // 30
    openings = np.bincount(np.unique(piece, return_index=True)[1] // 4096)
    assert openings[5:-16].max() < 1.5 * 4096 / 30
    assert openings[5:-16].min() > 0.6 * 4096 / 30
    assert len(set(piece[-2048:].tolist())) > 1200
    for start in range(0, order.size - batch, order.size // 9 // batch * batch):
        assert len(order.open_windows(np.arange(start, start + batch)).start) <= 1280 + 2


def test_a_mixtures_members_share_the_open_pieces():
    mixture = pw.Mixture([episodes([300] * 400) for _ in range(3)], [1, 2, 5])
    opened = order_of(mixture, 32).open_windows(np.arange(160_000, 160_032))
    assert np.abs(np.bincount(opened.start // 120_000) - [160, 320, 800]).max() <= 2


def test_a_slot_has_the_same_windows_in_every_epoch_and_in_another_order():
    dataset = episodes([320] * 50)
    first, second = (everything(order_of(dataset, 8, key)).reshape(-1, 8) for key in (1, 2))
    assert (np.sort(first, axis=0) == np.sort(second, axis=0)).all()
    assert (first != second).mean() > 0.99


def test_each_window_of_an_episode_is_as_likely_to_be_picked():
    dataset = episodes([7], windows_per_episode=5)
    seen = Counter(window for key in range(700) for window in everything(order_of(dataset, 1, key)).tolist())
    assert sorted(seen) == list(range(7))
    assert max(abs(count - 500) for count in seen.values()) < 45


def test_order_version_4_never_changes():
    lengths = [5 + 37 * episode % 1100 for episode in range(400)]
    datasets = [episodes(lengths, **options) for options in OPTIONS]
    orders = [order_of(each, 12, epoch_key(3, 2)) for each in (*datasets, pw.Mixture(datasets[:3]))]
    assert digest(*map(everything, orders)) == "c812ee40b0b1ff9484d091e577cee79a"
