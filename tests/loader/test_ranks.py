"""Jobs of several real processes under `torchrun`, with gloo on loopback."""

import json
from contextlib import contextmanager

import pytest
import torch
import torch.distributed as dist

import paimon_windows as pw
from tests.support.programs import ROOT, finish, torchrun
from tests.support.reference import key, samples_of
from tests.support.tables import Table, frames

JOB = ROOT / "tests" / "support" / "ranks_job.py"


def results(ranks, name, table, folder, *argument):
    folder.mkdir(exist_ok=True)
    finish(torchrun(ranks, JOB, name, table.path, folder, *argument))
    return [json.loads((folder / f"rank-{rank}.json").read_text()) for rank in range(ranks)]


@pytest.mark.slow
def test_a_killed_job_ends_with_the_weights_of_an_unbroken_one(tmp_path):
    table = Table(tmp_path).write(frames([9, 12, 8, 13, 11]), files=3)
    unbroken = results(2, "train", table, tmp_path / "unbroken")
    assert "SIGKILL" in finish(torchrun(2, JOB, "train", table.path, tmp_path, 11), succeeds=False)
    resumed = results(2, "train", table.write(frames([9], first=-1)), tmp_path)
    assert [(rank["first step"], rank["weights"]) for rank in resumed] == [(9, unbroken[0]["weights"])] * 2


@pytest.mark.slow
def test_two_then_three_then_one_rank_see_the_same_global_batches(robot, tmp_path):
    steps = [
        [sample for part in step for sample in part]
        for ranks, count in ((2, 2), (3, 3), (1, 99))
        for step in zip(*results(ranks, "elastic", robot, tmp_path, count), strict=True)
    ]
    augment = {"image": pw.ImageTransform(crop=(4, 4), crop_position="random", mirror=0.5)}
    alone = pw.WindowLoader(pw.WindowDataset(robot.path, transform=augment), 6, shuffle=True)
    assert steps == [samples_of([batch]) for batch in alone]


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("agreement")
    table, _ = (Table(folder / name).write(frames([7, 9, 6, 7]), files=2) for name in ("main", "other"))
    ranks = results(4, "agreement", table, folder)
    return table, {title: [rank.get(title) for rank in ranks] for title in ranks[1]}


def test_ranks_compare_on_the_loaders_gpu(monkeypatch):
    """NCCL takes the current device, so this stands in for that and for the collective."""
    current, used = [torch.device("cuda:0")], []

    @contextmanager
    def device(chosen):
        current.append(chosen)
        yield
        current.pop()

    def all_gather_object(values, value, group):
        used.append(current[-1])
        values[:] = [value, value]

    dataset = pw.WindowDataset.from_tensors({"x": torch.arange(8)}, group_key=None)
    monkeypatch.setattr(torch.cuda, "device", device)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(dist, "is_initialized", lambda: True)
    monkeypatch.setattr(dist, "get_rank", lambda group=None: 1)
    monkeypatch.setattr(dist, "get_world_size", lambda group=None: 2)
    monkeypatch.setattr(dist, "all_gather_object", all_gather_object)
    pw.WindowLoader(dataset, 2, device="cuda:1").refresh()
    assert set(used) == {torch.device("cuda:1")}
    assert current == [torch.device("cuda:0")]


def keys_of(ranks):
    return sorted(tuple(each) for rank in ranks for each in rank["keys"])


@pytest.mark.xdist_group("agreement")
@pytest.mark.slow
class TestAgreement:
    @pytest.mark.parametrize("title", ["built early", "commit between opens"])
    def test_all_ranks_share_the_first_snapshot(self, cases, title):
        table, ranks = cases[0], cases[1][title]
        assert keys_of(ranks) == list(map(key, table.rows))
        assert [(rank["steps"], rank["state"]) for rank in ranks] == [(4, ranks[0]["state"])] * 4

    def test_all_ranks_refresh_to_the_same_snapshot(self, cases):
        ranks = cases[1]["refreshed"]
        assert len(keys_of(ranks)) == len(set(keys_of(ranks))) == 89
        assert [rank["state"] for rank in ranks] == [ranks[0]["state"]] * 4

    @pytest.mark.parametrize(
        ("title", "message"),
        [
            ("other table", "were given different data"),
            ("other snapshot", "rank 0 has snapshot = ['1 "),
            ("other windows", "rank 0 has stride = 1, but rank 3 has stride = 2"),
            ("other seed", "rank 1 has seed = 1"),
            ("other position", "rank 3 has epoch = 1"),
            ("measured apart", "has opened snapshot 2, so their statistics differ"),
            ("refreshed too late", "only at the start of an epoch"),
        ],
    )
    def test_ranks_that_differ_all_fail(self, cases, title, message):
        assert all(message in error for error in cases[1][title])

    def test_ranks_of_one_replica_get_the_same_batches(self, cases):
        table, ranks = cases[0], cases[1]["tensor parallel"]
        assert ranks == cases[1]["explicit ranks"] == [ranks[0], ranks[0], ranks[2], ranks[2]]
        assert keys_of(ranks[1:3]) == list(map(key, table.rows))

    def test_a_loader_on_one_rank_alone_makes_no_collective_call(self, cases):
        assert [rank and len(rank["keys"]) for rank in cases[1]["alone"]] == [None, 29, None, None]
