"""What an epoch holds: anchors, weights, and windows for each episode."""

import math
from collections import Counter
from fractions import Fraction
from functools import partial

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

import paimon_windows as pw
from paimon_windows.plan.orders import SHUFFLES
from tests.support.reference import key, plain, samples_of, windows
from tests.support.resume import assert_resumes, job
from tests.support.tables import column_table, frames

AUGMENT = {"image": pw.ImageTransform(crop=(3, 4), crop_position="random", mirror=0.5)}
PAIRS = {"frame_offsets": {"state": [0, 1]}}
lengths = st.lists(st.integers(1, 25), min_size=1, max_size=8)
shuffles = st.sampled_from(SHUFFLES)
places = st.tuples(st.integers(1, 3), st.integers(1, 4))  # a world size and a batch size


def in_memory(lengths, w=None, **arguments):
    episodes, numbers = np.repeat(np.arange(len(lengths)), lengths), np.concatenate([np.arange(n) for n in lengths])
    data = {"episode_index": episodes, "frame_index": numbers, "w": np.zeros(len(numbers)) if w is None else w}
    return pw.WindowDataset.from_tensors(data, **arguments)


def counts(dataset, shuffle, place=(1, 4)):
    steps, _ = job(partial(pw.WindowLoader, dataset, place[1], shuffle=shuffle), place[0])
    return Counter(key(sample) for step in steps for sample in step)


@pytest.mark.parametrize("boundary", ["drop", "pad"])
@pytest.mark.parametrize("stride", [1, 2])
def test_anchors_choose_windows_and_cut_none(robot, boundary, stride):
    arguments = {"frame_offsets": {"state": [-1, 0, 2]}, "boundary": boundary, "stride": stride}
    dataset = pw.WindowDataset(
        robot.path, **arguments, anchors="reward < 60", drop_n_first_frames=2, drop_n_last_frames=1
    )
    last = {row["episode_index"]: row["frame_index"] for row in robot.rows}
    expected = [
        sample
        for sample in windows(robot.rows, **arguments)
        if sample["reward"][0] < 60 and 2 <= sample["frame_index"] < last[sample["episode_index"]]
    ]
    assert len(dataset) == len(expected) > 5
    assert plain(dataset[:]) == expected
    for shuffle in SHUFFLES:
        assert sorted(samples_of(pw.WindowLoader(dataset, 4, shuffle=shuffle)), key=key) == expected


@given(lengths, st.data(), shuffles, places)
def test_any_anchors_come_once_each(lengths, data, shuffle, place):
    marks = data.draw(st.lists(st.integers(0, 1), min_size=sum(lengths), max_size=sum(lengths)))
    first, last = data.draw(st.tuples(st.integers(0, 3), st.integers(0, 3)))
    rows = [(episode, number, length) for episode, length in enumerate(lengths) for number in range(length)]
    expected = [(e, n) for (e, n, length), mark in zip(rows, marks, strict=True) if mark and first <= n < length - last]
    assume(expected)
    dataset = in_memory(lengths, np.array(marks), anchors="w = 1", drop_n_first_frames=first, drop_n_last_frames=last)
    assert counts(dataset, shuffle, place) == Counter(expected)


@given(lengths, st.data(), st.booleans(), shuffles, places)
def test_each_window_comes_the_floor_or_ceiling_of_its_expected_times(lengths, data, by_episode, shuffle, place):
    size, some = len(lengths) if by_episode else sum(lengths), st.sampled_from([0, 0.1, 1, 1, 3, 1e-9, 1e9])
    given_weights = data.draw(st.lists(some, min_size=size, max_size=size).filter(any))
    weights = np.repeat(given_weights, lengths) if by_episode else np.array(given_weights)
    by_key = {episode: weight for episode, weight in enumerate(given_weights) if weight != 1}
    dataset = in_memory(lengths, weights, weights=by_key if by_episode else "w")
    seen, total = counts(dataset, shuffle, place), sum(map(Fraction, weights.tolist()))
    assert seen.total() == len(dataset) == sum(lengths)
    for sample, weight in zip(plain(dataset[:]), weights.tolist(), strict=True):
        expected = Fraction(weight) * len(dataset) / total
        assert math.floor(expected) <= seen[key(sample)] <= math.ceil(expected)


@pytest.mark.parametrize("shuffle", SHUFFLES[:1] + SHUFFLES[2:])
def test_over_many_epochs_every_window_gets_its_weight(shuffle):
    loader = pw.WindowLoader(in_memory([5, 5], weights={0: 3}), 10, shuffle=shuffle)
    seen = Counter(key(sample) for _ in range(200) for sample in samples_of(loader))
    assert [seen[episode, n] / 200 for episode in (0, 1) for n in range(5)] == pytest.approx(
        [1.5] * 5 + [0.5] * 5, abs=0.12
    )


@given(lengths, st.integers(1, 30), shuffles, places)
def test_so_many_windows_of_each_episode_with_no_needless_repeat(lengths, count, shuffle, place):
    assume(max(lengths) > 2)
    dataset = in_memory(lengths, frame_offsets={"w": [0, 2]}, windows_per_episode=count)
    seen = counts(dataset, shuffle, place)
    assert seen.total() == count * sum(length > 2 for length in lengths)
    for episode, length in enumerate(lengths):
        times = [seen[episode, number] for number in range(length - 2)]
        assert not times or (sum(times) == count and max(times) - min(times) <= 1)


def test_an_episodes_windows_are_fresh_when_shuffled_and_evenly_spaced_when_not():
    dataset = in_memory([100, 40], windows_per_episode=4)
    plainly, shuffled = pw.WindowLoader(dataset, 8), pw.WindowLoader(dataset, 8, shuffle=True)
    assert [[s["frame_index"] for s in samples_of(plainly)] for _ in range(2)] == [[12, 37, 62, 87, 5, 15, 25, 35]] * 2
    assert len({key(sample) for _ in range(150) for sample in samples_of(shuffled)}) > 135
    assert len(dataset) == 140


OPTIONS = {
    "anchors": {"anchors": "reward > 20", "drop_n_last_frames": 2},
    "weights by episode": {"weights": {0: 0, 2: 4.5}},
    "weights in a column": {"weights": "reward"},
    "windows for each episode": {"windows_per_episode": 7},
}


@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.parametrize("option", [*OPTIONS, "mixture"])
def test_resume_is_exact_across_world_sizes_and_commits(table, option, shuffle):
    def make(**rank):
        chosen = OPTIONS.values() if option == "mixture" else [OPTIONS[option]]
        members = [pw.WindowDataset(table.path, **PAIRS, transform=AUGMENT, **each) for each in chosen]
        dataset = pw.Mixture(members, [1, 2, 1, 3], epoch_length=28) if option == "mixture" else members[0]
        return pw.WindowLoader(dataset, global_batch_size=6, shuffle=shuffle, **rank)

    (unbroken, end), (first, state) = job(make, 1), job(make, 2, steps=2)
    assert_resumes(make, between=lambda: table.write(frames([9], first=-1)), every=4)
    rest, state = job(make, 3, state)
    if shuffle:
        assert first + rest == unbroken
    assert sorted(map(str, (s for step in first + rest for s in step))) == sorted(
        map(str, (s for step in unbroken for s in step))
    )
    assert state == end


@pytest.mark.parametrize("option", OPTIONS)
def test_a_sampler_gives_the_loaders_batches_and_the_option_is_part_of_the_identity(robot, option):
    dataset = pw.WindowDataset(robot.path, columns="image", transform=AUGMENT, **OPTIONS[option])
    loader = pw.WindowLoader(dataset, 6, shuffle=True)
    stock = DataLoader(dataset, batch_sampler=pw.WindowSampler(dataset, 6, shuffle=True))
    assert [plain(dataset.to_device(batch, "cpu")) for batch in stock] == plain(list(loader))
    with pytest.raises(pw.CheckpointMismatch, match=next(iter(OPTIONS[option]))):
        pw.WindowLoader(pw.WindowDataset(robot.path, columns="image"), 6, shuffle=True).load_state_dict(
            loader.state_dict()
        )


@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.parametrize("option", [{"weights": dict.fromkeys((0, 1, 2, 4, 5, 6), 0)}, {"windows_per_episode": 40}])
def test_a_window_that_comes_again_has_draws_of_its_own(robot, option, shuffle):
    dataset = pw.WindowDataset(robot.path, transform=AUGMENT, **option)
    for each in (dataset, pw.Mixture([dataset], epoch_length=600)):
        crops = [str(s["image"]) for s in samples_of(pw.WindowLoader(each, 64, shuffle=shuffle)) if key(s) == (3, 0)]
        assert len(set(crops)) > 18  # of 40 that are possible


def test_a_mixtures_members_keep_their_own_weights():
    members = [in_memory([10, 10], weights={0: 3}), in_memory([30, 3], windows_per_episode=5)]
    seen = samples_of(pw.WindowLoader(pw.Mixture(members), 4, shuffle=True))
    assert Counter((s["dataset_index"], s["episode_index"]) for s in seen) == {
        (0, 0): 15,
        (0, 1): 5,
        (1, 0): 5,
        (1, 1): 5,
    }


def test_episodes_that_are_too_short_are_warned_of_once(robot):
    with pytest.warns(pw.PaimonWindowsWarning, match="2 of 7 episodes are too short.*1, 3") as warned:
        dataset = pw.WindowDataset(robot.path, frame_offsets={"state": range(4)}, windows_per_episode=2)
        assert len(samples_of(pw.WindowLoader(dataset.with_transform(AUGMENT), 4))) == 10
    assert len(warned) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"weights": {0: -1}}, r"weights\[0\] is -1.*not be negative"),
        ({"weights": {0: float("nan")}}, r"weights\[0\].*nan"),
        ({"weights": dict.fromkeys(range(7), 0)}, "zero for all 53 windows"),
        ({"weights": {70: 2}}, "weights.*70"),
        ({"weights": {"0": 2}}, "weights.*'0'"),
        ({"weights": [1, 2]}, "{episode: weight}"),
        ({"weights": "task"}, "column of numbers"),
        ({"weights": "rewards"}, "'rewards'"),
        ({"weights": "reward", "windows_per_episode": 2}, "Give one of them"),
        ({"windows_per_episode": 0}, "windows_per_episode"),
        ({"windows_per_episode": 10**9}, "the limit is"),
        ({"anchors": "reward > 1000"}, "anchors= leaves no window"),
        ({"anchors": "rewards > 1"}, "anchors names 'rewards'"),
        ({"drop_n_first_frames": -1}, "drop_n_first_frames"),
        ({"drop_n_last_frames": 13}, "drop_n_last_frames"),
    ],
)
def test_bad_arguments_are_named(robot, arguments, message):
    with pytest.raises(pw.ArgumentError, match=message):
        pw.WindowDataset(robot.path, **arguments)


@pytest.mark.parametrize("weight", [-1, float("nan"), float("inf"), None])
def test_a_bad_weight_in_a_column_is_an_error_only_at_an_anchor(tmp_path, weight):
    path = column_table(tmp_path, [1, 2, weight], pa.float32()).path
    with pytest.raises(pw.DataError, match="7.*102.*weights must be finite and not negative"):
        pw.WindowDataset(path, weights="x")
    assert len(pw.WindowDataset(path, weights="x", drop_n_last_frames=1)) == 2


def test_weights_may_name_episodes_that_a_split_leaves_out(robot):
    sides = pw.WindowDataset(robot.path, weights={0: 0, 5: 0}).split_episodes(0.4, seed=2)
    seen = [{s["episode_index"] for s in samples_of(pw.WindowLoader(side, 4))} for side in sides]
    assert sorted(seen[0] | seen[1]) == [1, 2, 3, 4, 6]
    assert not seen[0] & seen[1]
