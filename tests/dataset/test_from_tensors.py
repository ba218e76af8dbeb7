"""`WindowDataset.from_tensors`."""

import pickle
import random
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import torch

import paimon_windows as pw
from tests.support.reference import key, plain, samples_of, windows
from tests.support.resume import assert_resumes
from tests.support.tables import noise

WINDOWS = {"frame_offsets": {"state": [-2, 0, 1], "image": [1]}, "boundary": "pad", "pad_values": {"state": [9, 9, 9]}}


@pytest.fixture
def data(robot):
    rows = random.Random(0).sample(robot.rows, len(robot.rows))
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    arrays = {"frame_index": np.array(columns["frame_index"], ">i2"), "task": np.array(columns["task"])}
    return {**columns, **arrays, "state": torch.tensor(columns["state"], requires_grad=True)}


@pytest.mark.parametrize("worker_type", ["thread", "process"])
def test_the_windows_are_those_of_a_table(robot, data, worker_type):
    dataset, expected = pw.WindowDataset.from_tensors(data, **WINDOWS), windows(robot.rows, **WINDOWS)
    assert plain(dataset[:]) == expected
    assert sorted(samples_of(pw.WindowLoader(dataset, 5, shuffle=True, worker_type=worker_type)), key=key) == expected
    assert dataset.snapshot_id is None


def test_it_resumes_on_equal_data_only(robot, data):
    def make():
        return pw.WindowLoader(pw.WindowDataset.from_tensors(pickle.loads(pickle.dumps(data))), 16, shuffle=True)

    assert_resumes(make)
    state = make().state_dict()
    data["reward"][17] += 1
    for other in (make(), pw.WindowLoader(pw.WindowDataset(robot.path), 16, shuffle=True)):
        with pytest.raises(pw.CheckpointMismatch, match="data in memory"):
            other.load_state_dict(state)


def test_data_is_copied_neither_at_construction_nor_for_each_worker():
    array = noise(0, (1000, 1000))
    dataset = pw.WindowDataset.from_tensors({"x": array}, group_key=None)
    array[3, 0] += 1
    dataset[3]["x"].zero_()
    assert dataset[3]["x"][0].tolist() == array[3].tolist()
    sent = [ForkingPickler.dumps(dataset) for _ in range(2)]
    assert max(map(len, sent)) < array.nbytes / 50
    for copy in map(pickle.loads, sent):
        assert copy[5]["x"][0].tolist() == dataset[5]["x"][0].tolist() == array[5].tolist()


def test_any_layout_and_dtype(tmp_path):
    base = noise(0, (6, 4, 3), np.uint16)
    np.save(tmp_path / "mapped.npy", base)
    data = {
        "mapped": np.load(tmp_path / "mapped.npy", mmap_mode="r"),
        "reversed": base[::-1],
        "turned": base.swapaxes(1, 2),
    }
    data["half"] = torch.arange(6, dtype=torch.bfloat16)
    (batch,) = pw.WindowLoader(pw.WindowDataset.from_tensors(data, group_key=None), 6)
    assert {name: batch[name][:, 0].tolist() for name in data} == {
        name: values.tolist() for name, values in data.items()
    }
    assert (batch["mapped"].dtype, batch["half"].dtype) == (torch.uint16, torch.bfloat16)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"a": np.zeros(3), "b": np.zeros((4, 2))}, "'a' has 3, 'b' has 4"),
        (dict.fromkeys(["episode_index", "frame_index", "a"], np.zeros(0, int)), "empty"),
        ({"a": torch.tensor(1)}, "an axis for the rows"),
        ({"a": [[[1], [2, 3]]]}, "Column 'a' must be"),
        (torch.zeros(3), "takes a dict"),
        ({"a": np.zeros(3)}, "group_key=None"),
        ({"episode_index": np.zeros(3), "frame_index": np.arange(3), "a": np.zeros(3)}, "integers or strings"),
    ],
)
def test_bad_data_is_refused(data, message):
    with pytest.raises(pw.ArgumentError, match=message):
        pw.WindowDataset.from_tensors(data)


def test_allow_empty():
    data = {"episode_index": np.zeros(3, int), "frame_index": np.arange(3), "x": np.arange(3)}
    assert len(pw.WindowDataset.from_tensors(data, frame_offsets={"x": range(9)}, allow_empty=True)) == 0
