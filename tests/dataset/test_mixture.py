"""`Mixture`."""

from collections import Counter
from functools import partial

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch.utils.data import DataLoader

import paimon_windows as pw
from tests.support.reference import key, plain, samples_of, windows
from tests.support.resume import assert_resumes, job
from tests.support.tables import Table, frame_schema, frames

AUGMENT = {"image": pw.ImageTransform(crop=(3, 4), crop_position="random", mirror=0.5)}


def counting(count, start=0, **arguments):
    return pw.WindowDataset.from_tensors({"x": np.arange(start, start + count)}, group_key=None, **arguments)


def stream(loader):
    return [(sample["dataset_index"], sample["x"][0]) for sample in samples_of(loader)]


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("workers", [{}, {"worker_type": "process"}])
def test_by_default_an_epoch_has_every_window_once(robot, table, shuffle, workers):
    mixture = pw.Mixture([pw.WindowDataset(robot.path), pw.WindowDataset(table.path)])
    expected = [{**s, "dataset_index": n} for n, each in enumerate((robot, table)) for s in windows(each.rows)]
    seen = samples_of(pw.WindowLoader(mixture, 7, shuffle=shuffle, **workers))
    assert sorted(seen, key=lambda sample: (sample["dataset_index"], key(sample))) == expected == plain(mixture[:])


def test_weights_hold_over_any_stretch_and_a_small_dataset_is_reshuffled():
    mixture = pw.Mixture([counting(900), counting(50, 1000), counting(50, 2000)], [5, 3, 0])
    drawn = stream(pw.WindowLoader(mixture, 8, shuffle=True))
    assert Counter(member for member, _ in drawn) == {0: 625, 1: 375}
    for start in range(0, 900, 13):
        assert abs(sum(member for member, _ in drawn[start : start + 80]) - 30) <= 2
    assert len({value for member, value in drawn if member == 0}) == 625
    small = [value for member, value in drawn if member == 1]
    assert set(Counter(small).values()) == {7, 8}
    assert len({tuple(sorted(small[at : at + 20])) for at in range(0, 350, 50)}) == 7
    assert len(pw.WindowLoader(pw.Mixture(mixture.datasets, [1, 1, 1], epoch_length=80), 8)) == 10


def test_every_rank_gets_the_mix_from_its_own_share_of_splits(tmp_path):
    members = [pw.WindowDataset(Table(tmp_path / n).write(frames([8] * 24), files=24).path) for n in "ab"]
    plan = pw.WindowLoader(pw.Mixture(members), 4, shuffle=True, rank=0, world_size=4).plan()
    for rank in range(4):
        for member in range(2):
            own = [each.windows for each in plan if (each.rank, each.dataset_index) == (rank, member)]
            assert sum(own) == 48
            assert len(own) <= 7


def test_resume_is_exact_and_elastic_and_returns_each_member_to_its_snapshot(robot, table, tmp_path):
    small = Table(tmp_path / "small").write(frames([3, 4], version=1))

    def make(**rank):
        members = [pw.WindowDataset(each.path, transform=AUGMENT) for each in (table, small)]
        return pw.WindowLoader(pw.Mixture(members, [1, 1]), global_batch_size=6, shuffle=True, **rank)

    unbroken, _ = job(make, 1)
    first, state = job(make, 2, steps=3)
    assert_resumes(make, between=lambda: [each.write(frames([5], first=50)) for each in (table, small)], every=2)
    assert first + job(make, 3, state)[0] == unbroken
    repeats = [str(s["image"]) for batch in unbroken for s in batch if s["dataset_index"] == 1]
    assert len(set(repeats)) > 7  # a window that comes again has a crop of its own


def test_another_batch_size_keeps_the_stream():
    make = partial(pw.WindowLoader, pw.Mixture([counting(90), counting(11, 100)], [2, 1]), shuffle=True)
    first, state = job(partial(make, 4), 2, steps=5)
    rest, _ = job(partial(make, 3), 3, state)
    assert [sample for batch in first + rest for sample in batch] == samples_of(make(8))


def test_other_weights_or_members_are_a_mismatch():
    a, b = counting(20), counting(20, 100)
    state = pw.WindowLoader(pw.Mixture([a, b], [1, 3]), 4).state_dict()
    pw.WindowLoader(pw.Mixture([a, b], [0.25, 0.75]), 4).load_state_dict(state)
    for other, message in (
        (pw.Mixture([a, b], [1, 1]), r"weights.*\[10, 30\].*\[20, 20\]"),
        (pw.Mixture([b, a], [1, 3]), "of dataset 0"),
        (a, "same datasets"),
    ):
        with pytest.raises(pw.CheckpointMismatch, match=message):
            pw.WindowLoader(other, 4).load_state_dict(state)


def test_each_member_keeps_its_transform_in_a_stock_loader_too():
    mixture = pw.Mixture([counting(9, transform={"x": lambda x: -x}), counting(9, 100)])
    expected = plain(list(pw.WindowLoader(mixture, 4, shuffle=True)))
    assert sorted(s["x"][0] for s in samples_of(expected)) == [*range(-8, 1), *range(100, 109)]
    stock = DataLoader(mixture, batch_sampler=pw.WindowSampler(mixture, 4, shuffle=True))
    assert [plain(mixture.to_device(batch, "cpu")) for batch in stock] == expected
    with pytest.raises(pw.ArgumentError, match="transforms of column 'x' give"):
        list(pw.WindowLoader(pw.Mixture([counting(9, transform={"x": torch.Tensor.float}), counting(9)]), 4))


def as_state(batch):
    """The other robot has a joint fewer, under another name."""
    joints = torch.nn.functional.pad(batch["joints"], (0, 1))
    others = {name: value for name, value in batch.items() if not name.startswith("joints")}
    return others | {"state": joints, "state_is_pad": batch["joints_is_pad"]}


@pytest.mark.parametrize("worker_type", ["thread", "process"])
def test_unlike_robots_need_agree_only_after_their_transforms(robot, tmp_path, worker_type):
    schema = frame_schema(state=None, joints=pa.list_(pa.float32()))
    other = Table(tmp_path, schema).write([row | {"joints": row["state"][:2]} for row in frames([4, 3], size=(9, 9))])
    crop = {"image": pw.ImageTransform(crop=(4, 4))}
    members = [pw.WindowDataset(robot.path, transform=crop), pw.WindowDataset(other.path, transform=[as_state, crop])]
    expected = [
        s | {"dataset_index": n} for n, each in enumerate(members) for s in samples_of(pw.WindowLoader(each, 5))
    ]
    mixture = pw.Mixture(members)
    make = partial(pw.WindowLoader, mixture, global_batch_size=6, shuffle=True, num_workers=1, worker_type=worker_type)
    batches = list(make())
    assert sorted(samples_of(batches), key=lambda sample: (sample["dataset_index"], key(sample))) == expected
    assert {len(batch["dataset_index"].unique()) for batch in batches} == {1, 2}
    assert job(make, 3)[0] == [samples_of([batch]) for batch in batches]
    stock = DataLoader(
        mixture, batch_sampler=pw.WindowSampler(mixture, 6, shuffle=True), num_workers=worker_type == "process"
    )
    for theirs, ours in zip((mixture.to_device(batch, "cpu") for batch in stock), batches, strict=True):
        assert all(torch.equal(theirs[name], ours[name]) for name in ("image", "state", "state_is_pad"))


def test_transforms_that_leave_members_unlike_are_named(robot):
    wider = pw.WindowDataset(robot.path, frame_offsets={"state": [0, 1]}, transform=lambda batch: batch)
    with pytest.raises(pw.ArgumentError, match=r"(?=.*'state').*\(2, 3\)"):
        list(pw.WindowLoader(pw.Mixture([pw.WindowDataset(robot.path), wider]), 4))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"columns": ["image", "state", "reward"]}, "column 'task' is 1 × list in dataset 0 and missing in dataset 1"),
        ({"frame_offsets": {"state": [0, 1]}}, r"'state' is 1 × float32 \(3,\) in dataset 0 and 2 × float32"),
        (
            {"decode": {"image": pw.EncodedImage(size=(3, 3))}},
            r"uint8 \(3, 6, 8\) in dataset 0 and 1 × uint8 \(3, 3, 3\)",
        ),
        ({"decode": {"image": pw.EncodedImage(dtype=torch.uint16)}}, "uint16"),
        ({"group_key": None}, "'episode_index' is the group key"),
    ],
)
def test_members_that_disagree_are_refused(robot, arguments, message):
    with pytest.raises(pw.ArgumentError, match=message):
        pw.Mixture([pw.WindowDataset(robot.path), pw.WindowDataset(robot.path, **arguments)])


@pytest.mark.parametrize("weights", [[1], [1, -1], [0, 0], [1, float("nan")], 3])
def test_bad_weights_are_refused(weights):
    with pytest.raises(pw.ArgumentError, match="weight"):
        pw.Mixture([counting(3), counting(3)], weights)
