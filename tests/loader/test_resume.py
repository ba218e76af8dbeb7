"""Checkpoints: exact resume on any topology, and what a state refuses."""

import json
import random
import tarfile
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

import paimon_windows as pw
from paimon_windows.dataset.reader.reader import Reader
from paimon_windows.loader.checkpoint import STATE_VERSION
from paimon_windows.plan.orders import ORDERS
from paimon_windows.plan.schedule import Locality
from tests.support.programs import ROOT
from tests.support.reference import key, plain, samples_of
from tests.support.resume import assert_resumes, job, run
from tests.support.tables import KEYS, Table, frames

AUGMENT = {"image": pw.ImageTransform(crop=(3, 4), crop_position="random", mirror=0.5)}
WINDOWS = {"frame_offsets": {"state": range(3)}}


def noisy(x):
    return x + torch.rand(x.shape) + np.random.rand() + random.random()


@pytest.fixture(scope="module")
def dataset(robot):
    return pw.WindowDataset(robot.path, **WINDOWS, transform=AUGMENT)


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("drop_last", [True, False])
@pytest.mark.parametrize("rank", [{}, {"rank": 2, "world_size": 3}])
def test_a_resume_from_every_step_of_two_epochs(dataset, shuffle, drop_last, rank):
    augmented = dataset.with_transform({**AUGMENT, "state": noisy})
    assert_resumes(
        lambda: pw.WindowLoader(augmented, global_batch_size=6, shuffle=shuffle, drop_last=drop_last, **rank)
    )


@pytest.mark.slow
def test_a_resume_on_other_workers_and_another_cache(robot, dataset):
    other = pw.WindowDataset(robot.path, **WINDOWS, transform=AUGMENT, cache=pw.Cache(max_bytes=0))
    assert_resumes(
        lambda: pw.WindowLoader(dataset, 7, shuffle=True, num_workers=3),
        lambda: pw.WindowLoader(other, 7, shuffle=True, num_workers=1, worker_type="process"),
        every=5,
    )


@pytest.mark.parametrize("shuffle", [True, False])
def test_other_world_sizes_continue_with_the_same_global_batches_and_crops(dataset, shuffle):
    make = partial(pw.WindowLoader, dataset, global_batch_size=6, shuffle=shuffle)
    unbroken, end = job(make, 2)
    first, state = job(make, 2, steps=2)
    second, state = job(make, 3, state, steps=3)
    third, state = job(make, 1, state)
    assert (first + second + third, state) == (unbroken, end)


def test_other_global_batch_sizes_lose_and_repeat_nothing(dataset):
    first, state = job(partial(pw.WindowLoader, dataset, 3, shuffle=True), 2, steps=2)
    second, state = job(partial(pw.WindowLoader, dataset, 1, shuffle=True), 5, state, steps=3)
    third, state = job(partial(pw.WindowLoader, dataset, 4, shuffle=True), 2, state)
    unbroken = samples_of(pw.WindowLoader(dataset, 6, shuffle=True))
    assert [sample for batch in first + second + third for sample in batch] == unbroken
    assert state["epoch"] == 1


def test_a_remainder_too_short_for_drop_last_gives_no_empty_epoch(dataset):
    _, state = job(partial(pw.WindowLoader, dataset, 4, drop_last=True), 1, steps=9)
    larger = pw.WindowLoader(dataset, 16, drop_last=True)
    larger.load_state_dict(state)
    assert (larger.epoch, len(list(larger))) == (1, 2)


def test_nothing_is_replayed(dataset, monkeypatch):
    _, state = job(partial(pw.WindowLoader, dataset, 4, shuffle=True), 1, steps=8)
    sizes, read = [], Reader.read
    monkeypatch.setattr(
        Reader, "read", lambda self, step, pool: sizes.append(len(step.windows)) or read(self, step, pool)
    )
    job(partial(pw.WindowLoader, dataset, 4, shuffle=True), 1, state)
    assert sum(sizes) == len(dataset) - 32


def test_a_throwaway_iter_and_the_current_epoch_keep_the_position(dataset):
    unbroken = list(run(pw.WindowLoader(dataset, 6, shuffle=True), 2))
    loader = pw.WindowLoader(dataset, 6, shuffle=True)
    iter(loader)
    loader.load_state_dict(unbroken[9][1])
    iter(loader)
    batches = iter(loader)
    loader.set_epoch(1)
    assert plain(list(batches)) == [batch for batch, _ in unbroken[10:]]


def test_two_loaders_on_one_dataset_are_independent(table):
    old = pw.WindowLoader(pw.WindowDataset(table.path), 4).state_dict()
    dataset = pw.WindowDataset(table.write(frames([5], first=10)).path)
    moved, unmoved = pw.WindowLoader(dataset, 4), pw.WindowLoader(dataset, 4)
    moved.load_state_dict(old)
    assert (moved.dataset.snapshot_id, len(samples_of(moved))) == (1, 30)
    assert (dataset.snapshot_id, unmoved.epoch, len(samples_of(unmoved))) == (2, 0, 35)


def test_a_users_random_callable_differs_by_rank_step_and_epoch(dataset):
    draws = dataset.with_transform({"state": lambda x: (torch.rand(()).item(), np.random.rand(), random.random())})
    loaders = [pw.WindowLoader(draws, 4, rank=rank, world_size=2) for rank in range(2)]
    seen = [value for loader in loaders for batch, _ in run(loader, 2) for value in batch["state"]]
    assert len(set(seen)) == len(seen) == 60


def test_a_wrapped_image_transform_draws_as_a_bare_one(dataset):
    wrapped = dataset.with_transform({"image": lambda x: AUGMENT["image"](x)})
    assert list(run(pw.WindowLoader(wrapped, 5), 2)) == list(run(pw.WindowLoader(dataset, 5), 2))
    first, second = (samples_of(loader) for loader in [pw.WindowLoader(dataset, 5)] * 2)
    assert sum(a["image"] != b["image"] for a, b in zip(first, second, strict=True)) > 30


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"transform": {"image": pw.ImageTransform(mean=0.5, std=0.2)}},
        {"decode": {"image": pw.EncodedImage(mode="L", size=(2, 2))}},
        {"decode": {"image": bytes}, "columns": ["task", "state", "reward", "image"]},
        {"frame_offsets": None, "delta_timestamps": {"state": [0, 0.1, 0.2], "task": [0]}, "fps": 10},
    ],
)
def test_what_is_no_part_of_the_identity(robot, dataset, changes):
    make = partial(pw.WindowLoader, dataset, 6, shuffle=True)
    _, state = job(make, 1, steps=2)
    loader = pw.WindowLoader(pw.WindowDataset(robot.path, **{**WINDOWS, **changes}), 6, shuffle=True)
    loader.load_state_dict(state)
    assert loader.state_dict() == state
    assert list(map(key, samples_of(loader))) == list(map(key, samples_of(make())))[12:]


@pytest.mark.parametrize(
    ("source", "windows", "ordering", "message"),
    [
        ({}, {"frame_offsets": {"state": range(4)}}, {}, r'frame_offsets\["state"\] = 0..2, but .* = 0..3\.'),
        ({}, {"stride": 2}, {}, "stride = 1, but .*stride = 2"),
        ({}, {"boundary": "pad"}, {}, "boundary = drop, but .*boundary = pad"),
        ({}, {"columns": ["state"]}, {}, r"columns = \['image'.*but .*columns = \['state'\]"),
        ({"where": "reward >= 0"}, {}, {}, "where = the default, but .*reward"),
        ({"episodes": [0, 2]}, {}, {}, r"episodes = \[0, 2\]"),
        ({}, {}, {"seed": 7}, "seed = 0, but .*seed = 7"),
        ({}, {}, {"shuffle": False}, "shuffle = True, but .*shuffle = False"),
    ],
)
def test_a_mismatch_shows_both_values_and_changes_nothing(robot, dataset, source, windows, ordering, message):
    _, state = job(partial(pw.WindowLoader, dataset, 6, shuffle=True), 1, steps=2)
    other = pw.WindowDataset(pw.Source(robot.path, **source), **{**WINDOWS, **windows})
    loader, twin = (pw.WindowLoader(other, 6, **{"shuffle": True, **ordering}) for _ in range(2))
    batches = iter(loader)
    first = next(batches)
    with pytest.raises(pw.CheckpointMismatch, match=message):
        loader.load_state_dict(state)
    assert plain([first, *batches]) == plain(list(twin))


def test_an_equal_table_is_still_another_table(tmp_path):
    first, second = (pw.WindowLoader(pw.WindowDataset(Table(tmp_path / n).write(frames([5])).path), 2) for n in "ab")
    with pytest.raises(pw.CheckpointMismatch, match="holds other data"):
        second.load_state_dict(first.state_dict())


def test_a_state_is_small_flat_and_keeps_its_keys(robot):
    source = pw.Source(robot.path, where=" OR ".join(f"episode_index = {n}" for n in range(300)))
    offsets = {"state": list(range(0, 4000, 2))}
    loader = pw.WindowLoader(pw.WindowDataset(source, frame_offsets=offsets, boundary="pad"), 30)
    before, (_, after) = loader.state_dict(), next(run(loader, 1))
    assert {name: type(value) for name, value in before.items()} == {name: type(value) for name, value in after.items()}
    assert {type(value) for value in after.values()} == {int, str}
    assert len(json.dumps(after)) < 1200


def test_any_damage_to_a_state_is_refused(dataset):
    loader = pw.WindowLoader(dataset, 6, shuffle=True)
    _, state = next(run(loader, 1))
    damaged = [None, [], "state", {}, {"loader": state}]
    for name, value in state.items():
        damaged += [{k: v for k, v in state.items() if k != name}, {**state, name: None}]
        damaged.append({**state, name: value - 1 if isinstance(value, int) else value[:-1]})
    for each in damaged:
        with pytest.raises(pw.CheckpointMismatch, match="damaged"):
            loader.load_state_dict(each)
    for name in ("state_version", "order_version"):
        with pytest.raises(pw.CheckpointMismatch, match="newer version"):
            loader.load_state_dict({name: 99})
    assert loader.state_dict() == state


def released_loaders(path, shuffle):
    """The loaders whose states are in `checkpoints/`. They touch every part of an identity."""
    source = pw.Source(path, where="reward >= 0 AND task LIKE 'task%'", episodes=range(12))
    dataset = pw.WindowDataset(source, **WINDOWS, boundary="pad", pad_values={"state": 0}, transform=AUGMENT)
    train, validation = dataset.split_episodes(0.3, seed=1)
    in_memory = pw.WindowDataset.from_tensors({"x": np.arange(30), "name": list("abc") * 10}, group_key=None)
    joined = pw.Source(path, join=pw.Join(path, KEYS, columns="reward", prefix="label."))
    picked = {
        "columns": ["image"],
        "transform": AUGMENT,
        "aliases": {"goal": "image"},
        "frame_offsets": {"goal": "last"},
    }
    weighted = pw.WindowDataset(joined, **picked, weights="label.reward", anchors="reward > 9", drop_n_last_frames=1)
    by_episode = pw.WindowDataset(path, **picked, windows_per_episode=3)
    stream = pw.Join(path, "episode_index", prefix="joint.", time_key="frame_index", time_unit="s", tolerance=2)
    timed = {
        "order_key": None,
        "time_key": "frame_index",
        "time_unit": "s",
        "delta_timestamps": {"joint.state": [-0.5]},
    }
    streamed = pw.WindowDataset(pw.Source(path, join=stream), columns="joint.state", **timed)
    return {
        "shuffled": pw.WindowLoader(dataset, 4, shuffle=shuffle, seed=5, rank=1, world_size=2),
        "unshuffled": pw.WindowLoader(validation, 2, rank=1, world_size=2),
        "mixture": pw.WindowLoader(pw.Mixture([train, validation], [1, 2]), 8, shuffle=shuffle),
        "in memory": pw.WindowLoader(in_memory, 4, shuffle=shuffle),
        "picked": pw.WindowLoader(pw.Mixture([weighted, by_episode], epoch_length=32), 8, shuffle=shuffle),
        "streamed": pw.WindowLoader(streamed, 2, shuffle=shuffle, rank=3, world_size=4),
    }


def trace(batch):
    """Which windows a batch has, and which pixel their crops and flips put first."""
    if "frame_index" not in batch:
        return batch.get("x") or batch["joint.state"]
    places = zip(batch["episode_index"], batch["frame_index"], batch["image"], strict=True)
    return [f"{episode}/{frame}/{round(image[0][0][0][0] * 255)}" for episode, frame, image in places]


@pytest.mark.parametrize("saved", sorted((ROOT / "tests/checkpoints").glob("*.json")), ids=lambda p: p.stem)
def test_states_of_every_release_resume_exactly(tmp_path, saved):
    with tarfile.open(saved.with_name("table.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    loaders = released_loaders(tmp_path / "frames", ORDERS[int(saved.stem[-1])].shuffles[-1])
    for name, example in json.loads(saved.read_text()).items():
        loaders[name].load_state_dict(example["state"])
        assert [trace(batch) for batch, _ in run(loaders[name], 3)] == example["remainder"]


@pytest.mark.parametrize("shuffle", [True, "stratified"])
@pytest.mark.parametrize(("order", "is_steady", "in_pieces"), [(1, False, False), (2, True, False), (4, True, True)])
def test_both_names_of_the_shuffle_keep_a_released_order_and_plan_the_cache_for_it(
    tmp_path, shuffle, order, is_steady, in_pieces
):
    saved = ROOT / "tests/checkpoints" / f"state-2-order-{order}.json"
    with tarfile.open(saved.with_name("table.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    example = json.loads(saved.read_text())["shuffled"]
    loader = released_loaders(tmp_path / "frames", shuffle)["shuffled"]
    loader.load_state_dict(example["state"])
    assert [trace(batch) for batch, _ in run(loader, 3)] == example["remainder"]
    assert loader.state_dict()["order_version"] == order
    assert loader._pass._schedule.locality == Locality(is_steady, in_pieces)


def test_true_is_the_stratified_order_with_the_same_states(dataset):
    plainly, by_name = (list(run(pw.WindowLoader(dataset, 6, shuffle=each), 2)) for each in (True, "stratified"))
    assert plainly == by_name


def test_every_version_has_a_saved_example():
    saved = {path.stem for path in (ROOT / "tests/checkpoints").glob("*.json")}
    assert saved >= {f"state-{STATE_VERSION}-order-{order}" for order in ORDERS}


def test_a_state_keeps_its_order_when_a_newer_one_serves_the_same_shuffle(dataset, monkeypatch):
    make = partial(pw.WindowLoader, dataset, 6, shuffle=True)
    unbroken = list(run(make(), 2))
    monkeypatch.setitem(ORDERS, 99, replace(ORDERS[3], shuffles=(True,)))
    newer, resumed = make(), make()
    resumed.load_state_dict(unbroken[2][1])
    assert list(run(resumed, 2)) == unbroken[3:]
    assert next(run(newer, 1))[0] != unbroken[0][0]
    assert newer.state_dict()["order_version"] == 99
