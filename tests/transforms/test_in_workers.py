"""`InWorkers`: the same batches as the bare function gives, wherever it runs."""

import os
import random
import threading
from collections import UserDict
from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import paimon_windows as pw
from tests.support.reference import plain
from tests.support.resume import assert_resumes, run

CROP = pw.ImageTransform(crop=(4, 4), crop_position="random", mirror=0.5)
WORKERS = [{"num_workers": 0}, {"num_workers": 2, "worker_type": "thread"}, {"num_workers": 2}]


def shake(x):
    return x + torch.rand(x.shape) + np.random.rand() + random.random()


def shake_batch(batch):
    return batch | {"state": shake(batch["state"]), "twice": CROP(batch["image"])}


def datasets(path, wrap):
    """Each puts its first steps through `wrap`."""
    each_window = pw.PerWindow(shake)
    one = pw.WindowDataset(path, frame_offsets={"state": [0, 1]})
    columns = one.with_transform([{"image": CROP, "state": wrap(shake), "reward": wrap(each_window)}, {"state": shake}])
    whole = one.with_transform([wrap(shake_batch), {"state": wrap(each_window)}, {"image": CROP}, shake_batch])
    alike = [one.with_transform([{"state": wrap(shake)}, {"image": CROP}]) for _ in range(2)]
    other = one.with_transform({"state": wrap(each_window), "image": lambda x: CROP(x)})
    return {"columns": columns, "whole": whole, "alike": pw.Mixture(alike), "unlike": pw.Mixture([*alike, other])}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["columns", "whole", "alike", "unlike"])
def test_it_draws_what_the_bare_function_would(robot, name):
    bare, wrapped = (datasets(robot.path, wrap)[name] for wrap in (lambda function: function, pw.InWorkers))
    place = {"shuffle": "stratified", "rank": 1, "world_size": 2}
    expected = list(run(pw.WindowLoader(bare, 5, num_workers=0, **place), 2))
    for workers in WORKERS:
        assert list(run(pw.WindowLoader(wrapped, 5, **place, **workers), 2)) == expected
    stock = DataLoader(wrapped, batch_sampler=pw.WindowSampler(wrapped, 5, **place))
    assert plain(wrapped.to_device(next(iter(stock)), "cpu")["state"]) == expected[0][0]["state"]


@pytest.mark.slow
def test_it_resumes_exactly(robot):
    dataset = datasets(robot.path, pw.InWorkers)["whole"]
    assert_resumes(lambda: pw.WindowLoader(dataset, 16, shuffle=True), every=7)


class Pair(NamedTuple):
    ids: torch.Tensor
    text: str


@pytest.mark.parametrize("workers", WORKERS, ids=str)
def test_where_it_runs_and_that_what_it_gives_reaches_the_device(robot, workers):
    def tokenise(texts):
        place = {"pid": os.getpid(), "thread": threading.current_thread().name}
        return UserDict(place | {"pairs": [Pair(torch.zeros(len(text)), text) for (text,) in texts]})

    steps = {"task": pw.InWorkers(tokenise), "state": pw.InWorkers(lambda x: x.device.type)}
    batch = next(iter(pw.WindowLoader(pw.WindowDataset(robot.path, transform=steps), 4, device="meta", **workers)))
    tokens = batch["task"]
    assert (type(tokens), type(tokens["pairs"][0]), tokens["pairs"][0].ids.device.type) == (UserDict, Pair, "meta")
    assert (tokens["pid"] != os.getpid()) == (workers == {"num_workers": 2})
    assert (tokens["thread"], batch["state"]) == ("MainThread", "cpu")


@pytest.mark.slow
def test_every_kind_of_tensor_comes_through():
    def kinds(x):
        large = torch.arange(300_000.0).view(500, 600) + x.sum()
        return {
            "turned": large.T,
            "strided": large[::2, 1::3],
            "expanded": x[:1].expand(3, -1),
            "empty": large[:0],
            "scalar": x.sum(),
            "brain": large.bfloat16(),
            "flags": large > 9,
            "array": large.numpy()[::-1],
        }

    dataset = pw.WindowDataset.from_tensors({"x": np.arange(8)}, group_key=None, transform={"x": pw.InWorkers(kinds)})
    for got, expected in zip(pw.WindowLoader(dataset, 4), pw.WindowLoader(dataset, 4, num_workers=0), strict=True):
        assert np.array_equal(got["x"].pop("array"), expected["x"].pop("array"))
        torch.testing.assert_close(got, expected, rtol=0, atol=0)


@pytest.mark.slow
def test_its_error_keeps_its_type_and_says_where_it_came_from(robot):
    dataset = pw.WindowDataset(robot.path, transform={"task": pw.InWorkers(lambda texts: {}[texts[0][0]])})
    with pytest.raises(KeyError, match="task 0 v0") as caught:
        list(pw.WindowLoader(dataset, 4, worker_type="process"))
    assert "in <lambda>" in caught.value.__notes__[0]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: [{"image": CROP}, {"state": pw.InWorkers(shake)}], "Put the InWorkers steps first"),
        (lambda: [pw.InWorkers(dict.copy), shake_batch, pw.InWorkers(shake_batch)], "Put the InWorkers steps first"),
        (lambda: {"state": pw.PerWindow(pw.InWorkers(shake))}, "must be outermost"),
        (lambda: pw.InWorkers(CROP), "names the column"),
        (lambda: pw.InWorkers("shake"), "takes a callable"),
    ],
)
def test_a_step_in_the_wrong_place_is_refused(robot, make, message):
    with pytest.raises(pw.ArgumentError, match=message):
        pw.WindowDataset(robot.path, transform=make())
