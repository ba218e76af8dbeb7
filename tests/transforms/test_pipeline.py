"""Lists of transforms, callables, views and `PerWindow`: what runs when, and with which draws."""

import random
import threading
import time

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader
from torchvision.transforms import v2

import paimon_windows as pw
from tests.support.reference import plain
from tests.support.resume import assert_resumes, job
from tests.support.tables import noise

PICTURE = torch.from_numpy(noise(0, (3, 12, 12)))


def pictures(transform, count=25, first=0):
    """Every frame is the same picture, so that only the draws tell windows apart."""
    frames = PICTURE.expand(count, 3, 12, 12)
    data = {"episode_index": np.full(count, first), "frame_index": np.arange(count), "a": frames, "b": frames}
    data |= {"x": np.arange(count, dtype=np.float32) + first, "task": ["pick"] * count}
    return pw.WindowDataset.from_tensors(data, frame_offsets={"a": [0, 1], "b": [0, 1]}, transform=transform)


def one_batch(transform):
    (batch,) = pw.WindowLoader(pictures(transform), 24)
    return batch


def augment(view=None):
    return pw.ImageTransform(size=(6, 6), area=(0.2, 1), jitter=(0.3, 0.3, 0.3, 0.1), mirror=0.5, view=view)


def turn(view=None):
    return pw.PerWindow(v2.RandomRotation(180, v2.InterpolationMode.BILINEAR), view)


def differing(first, second):
    return int((first != second).flatten(1).any(1).sum())


@pytest.mark.parametrize("make", [augment, turn])
def test_views_share_draws_and_calls_in_a_callable_count_up(make):
    plain_views = one_batch({"a": make(), "b": make()})
    first, second = one_batch({"a": make(0), "b": make(1)}), one_batch({"a": make(1)})
    assert differing(plain_views["a"], plain_views["b"]) == differing(plain_views["a"], first["a"]) == 0
    assert (differing(first["a"], first["b"]), differing(first["b"], second["a"])) == (24, 0)
    assert (differing(first["a"][:, 0], first["a"][:, 1]), differing(first["a"][1:], first["a"][:-1])) == (0, 23)

    def twice(x, one=make(), fixed=make(1), not_random=pw.ImageTransform()):  # noqa: B008
        return not_random(x), fixed(x), one(x), one(x)

    for views in (one_batch({"a": twice})["a"], one_batch(lambda batch: {"a": twice(batch["a"])})["a"]):
        assert plain(list(views[1:])) == plain([first["b"], first["a"], first["b"]])


def test_steps_run_in_order_and_may_add_and_drop_columns():
    batch = one_batch(
        [
            {"x": pw.Standardize(1, 2)},
            lambda batch: {"y": batch["x"] + 10, "x": batch["x"]},
            {"y": pw.Standardize(0, 4), "x": torch.neg},
            {"x": pw.Standardize(5, 1)},
        ]
    )
    x = (torch.arange(24.0)[:, None] - 1) / 2
    assert plain(batch) == plain({"y": (x + 10) / 4, "x": -x - 5})


def test_a_callable_sees_the_weights_of_its_own_step_on_the_trainers_thread():
    weight, threads = torch.zeros(()), set()
    steps = [{"x": lambda x: threads.add(threading.current_thread()) or 0 * x + weight}, {"x": pw.Standardize(0, 1)}]
    for batch in pw.WindowLoader(pictures(steps), 4, num_workers=2):
        assert (batch["x"] == weight).all()
        time.sleep(0.01)  # workers are ahead
        weight += 1
    assert threads == {threading.current_thread()}


def three_draws(window):
    return torch.tensor([torch.rand(()), np.random.rand(), random.random()])


def two_views(batch):
    return batch | {"a": augment()(batch["a"]), "b": augment()(batch["a"])}


def words(window):
    return window | {"task": [f"{window['task'][0]} {random.random()}"], "x": three_draws(window).sum(0, keepdim=True)}


DATASETS = {
    "one dataset": lambda: pictures([two_views, {"a": turn(), "x": pw.PerWindow(three_draws, 3)}]),
    "windows of the whole batch": lambda: pictures(pw.PerWindow(words)),
    "members with their own columns' transforms": lambda: pw.Mixture(
        [pictures({"a": augment(), "b": turn()}, 9), pictures({"a": augment(2)}, 15, 100)]
    ),
    "members that agree only in the end": lambda: pw.Mixture(
        [
            pictures([{"a": pw.ImageTransform(crop=(9, 9), crop_position="random")}, two_views], 9),
            pictures([pw.PerWindow(words), {"a": augment(), "b": augment(1)}], 15, 100),
        ]
    ),
}


@pytest.mark.parametrize("name", DATASETS)
def test_any_world_size_a_resume_and_a_stock_loader_give_the_same(name):
    dataset = DATASETS[name]()

    def make(**place):
        return pw.WindowLoader(dataset, global_batch_size=6, shuffle=True, **place)

    assert job(make, 1) == job(make, 2) == job(make, 6)
    assert_resumes(make, every=3)
    if name in ("one dataset", "members with their own columns' transforms"):
        stock = DataLoader(dataset, batch_sampler=pw.WindowSampler(dataset, 6, shuffle=True))
        for got, expected in zip(stock, make(), strict=True):
            assert plain(dataset.to_device(got, "cpu") | {"task": 0}) == plain(expected | {"task": 0})


def test_each_member_has_its_own_steps():
    members = [
        pictures([lambda batch: batch | {"x": -batch["x"]}, {"x": pw.Standardize(0, 2)}]),
        pictures(None, 9, 100),
    ]
    for batch in pw.WindowLoader(pw.Mixture(members), 8, shuffle=True):
        frames = batch["frame_index"]
        assert batch["x"][:, 0].tolist() == torch.where(batch["dataset_index"] == 0, -frames / 2, frames + 100).tolist()


def test_members_may_give_several_views_but_not_other_columns():
    def views(sign):
        return pictures({"x": lambda x: (x, {"other": sign * x})}, first=100 * (sign < 0))

    (batch,) = pw.WindowLoader(pw.Mixture([views(1), views(-1)]), 48, shuffle=True)
    x, other = batch["x"][0][:, 0], batch["x"][1]["other"][:, 0]
    assert x.tolist() == (batch["frame_index"] + batch["episode_index"]).tolist()
    assert other.tolist() == torch.where(x < 100, x, -x).tolist()
    for transform, message in (
        (lambda batch: batch | {"new": batch["x"]}, "'new' give it for some windows only"),
        ({"task": lambda tasks: tasks[:1]}, "'task' give a list without an entry for each window"),
    ):
        with pytest.raises(pw.ArgumentError, match=message):
            list(pw.WindowLoader(pw.Mixture([pictures(transform), pictures(None)]), 8))


def test_columns_stay_aligned_in_to_device_without_a_sampler():
    dataset = pictures({"a": augment(), "b": augment()})
    (batch,) = DataLoader(dataset, 24)
    first, second = dataset.to_device(batch, "cpu"), dataset.to_device(batch, "cpu")
    assert (differing(first["a"], first["b"]), differing(first["a"], second["a"])) == (0, 24)


def test_a_direct_call_follows_torchs_seed_and_leaves_the_other_generators_alone():
    before, draws = (np.random.get_state()[1].tolist(), random.getstate()), []
    for _ in range(2):
        torch.manual_seed(3)
        draws += [pw.PerWindow(three_draws)(torch.zeros(5)) for _ in range(2)]
    assert len(torch.stack(draws[:2]).unique()) == 30
    assert torch.equal(torch.stack(draws[:2]), torch.stack(draws[2:]))
    assert (np.random.get_state()[1].tolist(), random.getstate()) == before


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (pw.ImageTransform(), "names the column to give to ImageTransform"),
        ("a", "a callable, or a list of those, not 'a'"),
        ([[{"a": abs}]], "a callable, or a list of those"),
        ([{"x": abs}, {"c": abs}], "transform names 'c'"),
        ([dict, {"x": abs}], "a callable, or a list of those"),
        ([lambda batch: batch, {"c": abs}], "transform names 'c'"),
        (lambda batch: None, "gave a NoneType. Return the batch"),
        ({"x": pw.PerWindow(lambda x: torch.zeros(int(x) % 2))}, r"column 'x'.*\(0,\) and .*\(1,\), which make no"),
        ([{"x": torch.sum}, {"x": pw.PerWindow(abs)}], "an entry for each window"),
    ],
)
def test_mistakes_are_named(transform, message):
    with pytest.raises(pw.ArgumentError, match=message):
        one_batch(transform)
