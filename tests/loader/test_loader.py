"""The loader and the sampler: workers, ownership of batches, and leaving no trace."""

import inspect
import os
import random
import shutil
import signal
import time
from itertools import islice

import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest
import torch
from torch.utils.data import DataLoader

import paimon_windows as pw
from paimon_windows.dataset.reader.reader import Reader
from paimon_windows.loader.stock_arguments import REMEDIES
from tests.support.programs import code, finish
from tests.support.reference import key, plain, samples_of, windows
from tests.support.resume import is_alive, job, leaves_nothing_behind, run
from tests.support.tables import Table, column_table, encode, frames, noise

WORKERS = {
    "none": {"num_workers": 0},
    "threads": {"num_workers": 3},
    "processes": {"num_workers": 2, "worker_type": "process"},
}
all_workers = pytest.mark.parametrize("workers", WORKERS.values(), ids=WORKERS)
OFFSETS = {"frame_offsets": {"image": [-1, 0], "state": range(3)}, "boundary": "pad"}
AUGMENT = {"image": pw.ImageTransform(crop=(4, 4), crop_position="random", mirror=0.5)}


@pytest.fixture(scope="module")
def dataset(robot):
    return pw.WindowDataset(robot.path, **OFFSETS)


@all_workers
def test_workers_change_nothing(robot, dataset, workers):
    assert samples_of(pw.WindowLoader(dataset, 5, **workers)) == windows(robot.rows, **OFFSETS)
    augmented = dataset.with_transform({**AUGMENT, "state": lambda x: x + torch.rand(x.shape)})
    expected = list(run(pw.WindowLoader(augmented, 5, shuffle=True, num_workers=0), 2))
    assert list(run(pw.WindowLoader(augmented, 5, shuffle=True, **workers), 2)) == expected


def test_lengths_and_drop_last(dataset):
    assert [len(batch["is_filler"]) for batch in pw.WindowLoader(dataset, 20)] == [20, 20, 13]
    dropping = pw.WindowLoader(dataset, 20, drop_last=True, shuffle=True)
    assert (len(dropping), len({key(sample) for sample in samples_of(dropping)}), dropping.epoch) == (2, 40, 1)


def test_epochs_advance_by_themselves_and_each_iter_is_whole(dataset):
    loader = pw.WindowLoader(dataset, 10, shuffle=True)
    next(iter(loader))
    first, second = samples_of(loader), samples_of(loader)
    assert first != second
    assert sorted(first, key=key) == sorted(second, key=key) == plain(dataset[:])
    assert loader.epoch == 2
    loader.set_epoch(0)
    assert samples_of(loader) == first
    assert samples_of(pw.WindowLoader(dataset, 10, shuffle=True, seed=1)) != first


def test_a_superseded_pass_fails_loudly(dataset):
    loader = pw.WindowLoader(dataset, 5)
    with leaves_nothing_behind():
        old = iter(loader)
        next(old)
        assert len(list(loader)) == len(loader)
    with pytest.raises(pw.ArgumentError, match="two loaders"):
        next(old)


@pytest.mark.parametrize("world", [2, 3, 7, 64])
def test_ranks_take_equal_steps_and_fillers_make_evaluation_exact(dataset, world):
    make = lambda **rank: pw.WindowLoader(dataset, 2, num_workers=0, **rank)  # noqa: E731
    batches, state = job(make, world)
    assert sorted((sample for batch in batches for sample in batch), key=key) == plain(dataset[:])
    last = [list(make(rank=rank, world_size=world))[-1]["is_filler"] for rank in range(world)]
    assert sum(mask.sum() for mask in last) == -len(batches[-1]) % world
    assert state["epoch"] == 1


def test_a_global_batch_that_does_not_divide_is_evened_out(dataset):
    make = lambda **rank: pw.WindowLoader(dataset, global_batch_size=8, shuffle=True, **rank)  # noqa: E731
    with pytest.warns(pw.PaimonWindowsWarning, match="does not divide among 3 ranks"):
        assert job(make, 3) == job(make, 1)


def test_each_rank_reads_only_the_splits_of_its_plan(tmp_path):
    table = Table(tmp_path).write(frames([5] * 39 + [60]), files=16)  # some episodes span files
    dataset = pw.WindowDataset(table.path, columns=["state"], frame_offsets={"state": [0, 2]})
    loaders = [pw.WindowLoader(dataset, 2, shuffle=True, num_workers=2, rank=r, world_size=4) for r in range(4)]
    plan = loaders[0].plan()
    assert plan == loaders[3].plan()
    assert {each.worker for each in plan} == {0, 1}
    homes = {
        key(row): file.name
        for file in table.files()
        for row in pq.read_table(file, columns=["episode_index", "frame_index"]).to_pylist()
    }
    for rank, loader in enumerate(loaders):
        anchors = [key(sample) for sample in samples_of(loader)]
        mine = {each.files[0]: each.windows for each in plan if each.rank == rank}
        assert set(mine) == {homes[episode, frame + offset] for episode, frame in anchors for offset in (0, 2)}
        assert mine == {name: sum(homes[anchor] == name for anchor in anchors) for name in mine}
        assert len(mine) < 16


@pytest.mark.filterwarnings("ignore:The cache at")
def test_workers_fetch_the_splits_that_open_next_and_again_after_a_clear(tmp_path):
    table, cache = Table(tmp_path).write(frames([40] * 4), files=4), tmp_path / "cache"
    loader = pw.WindowLoader(pw.WindowDataset(table.path, cache=pw.Cache(cache, decoded=False)), 1, num_workers=2)
    batches, seen = iter(loader), []

    def wait_for_all_splits(limit):
        """The workers are at most five windows ahead, so they never leave the first split."""
        for _ in range(600):
            if len(list(cache.rglob("block-*"))) == 4 * 4:
                return
            time.sleep(0.05)
            seen.extend(islice(batches, len(seen) < limit))
        pytest.fail("the other splits were not fetched")

    seen.append(next(batches))
    wait_for_all_splits(1)
    shutil.rmtree(cache)
    wait_for_all_splits(30)
    for file in table.files():
        file.unlink()
    assert samples_of([*seen, *batches]) == windows(table.rows)


def test_prefetch_is_bounded(dataset, monkeypatch):
    reads, read = [], Reader.read
    monkeypatch.setattr(Reader, "read", lambda *arguments: reads.append(1) or read(*arguments))
    batches = iter(pw.WindowLoader(dataset, 1, num_workers=2))
    assert not reads
    next(batches)
    time.sleep(0.2)
    assert len(reads) <= 5


@all_workers
@pytest.mark.parametrize("decoded", [False, True])
def test_batches_are_the_callers(tmp_path, workers, decoded):
    table = Table(tmp_path).write(frames([24], size=(200, 256)))  # large enough for recycled buffers
    loader = pw.WindowLoader(pw.WindowDataset(table.path, cache=pw.Cache(decoded=decoded)), 2, **workers)
    corners = [(batch["image"][..., :2, :2].clone(), batch["state"].clone()) for batch in loader]
    held = [batch["image"][..., :2, :2].numpy() for batch in loader]
    for batch, (corner, state) in zip(loader, corners, strict=True):
        assert torch.equal(batch["image"][..., :2, :2], corner)
        assert torch.equal(batch["state"], state)
        batch["image"].zero_()
        batch["state"].zero_()
    for view, batch, (corner, state) in zip(held, loader, corners, strict=True):
        assert view.tolist() == batch["image"][..., :2, :2].tolist() == corner.tolist()
        assert torch.equal(batch["state"], state)


@all_workers
@pytest.mark.parametrize("way_out", ["end", "last batch", "break", "exception", "bad data", "bad transform"])
def test_no_way_out_of_a_loop_leaves_a_thread_or_process(tmp_path, workers, way_out):
    values = [b"junk" if way_out == "bad data" and n == 5 else encode(noise(n)) for n in range(30)]
    transform = {"x": lambda x: 1 / 0} if way_out == "bad transform" else None
    loader = pw.WindowLoader(pw.WindowDataset(column_table(tmp_path, values).path, transform=transform), 2, **workers)
    caught = None
    with leaves_nothing_behind():
        try:
            held = iter(loader)
            for step, _ in enumerate(islice(held, 15) if way_out == "last batch" else loader):
                if step == 1 and way_out == "break":
                    break
                if step == 1 and way_out == "exception":
                    raise KeyboardInterrupt
        except (KeyboardInterrupt, pw.DataError, ZeroDivisionError) as error:
            caught = error  # with its traceback
        if "worker_type" in workers and way_out != "bad data":  # otherwise they wait for the next pass
            loader.close()
    done = {"end": 0, "last batch": 0, "bad transform": 0}.get(way_out, 4)
    assert loader.state_dict()["windows_done"] == done
    if way_out == "bad data":
        assert (caught.column, caught.group, caught.frame) == ("x", 7, 105)


@pytest.mark.slow
@pytest.mark.parametrize("worker_type", ["thread", "process"])
def test_ctrl_c_ends_everything(robot, worker_type):
    program = """
        import psutil, sys, threading
        import paimon_windows as pw

        loader = pw.WindowLoader(pw.WindowDataset(sys.argv[1]), 1, num_workers=2, worker_type=sys.argv[2])
        try:
            for step, batch in enumerate(batch for _ in range(10**6) for batch in loader):
                if step == 3:
                    print("running", flush=True)
        except KeyboardInterrupt:
            loader.close()
            print(threading.active_count(), psutil.Process().children())
        held = iter(loader)
        next(held)
    """
    process = code(program, robot.path, worker_type, start_new_session=True)
    assert process.stdout.readline() == "running\n"
    os.killpg(process.pid, signal.SIGINT)
    assert finish(process) == "1 []\n"


@pytest.mark.slow
def test_a_dead_worker_is_an_error_and_the_position_stays(dataset):
    make = lambda: pw.WindowLoader(dataset, 1, shuffle=True, num_workers=2, worker_type="process")  # noqa: E731
    loader, seen, before = make(), [], set(psutil.Process().children())
    with leaves_nothing_behind(), pytest.raises(pw.WorkerError, match="position is intact"):
        for batch in loader:
            seen.append(batch)
            if len(seen) == 2:
                victim = (set(psutil.Process().children()) - before).pop().children()[0]
                victim.kill()
                while is_alive(victim):
                    time.sleep(0.01)
            time.sleep(0.05)
    resumed = make()
    resumed.load_state_dict(loader.state_dict())
    assert samples_of([*seen, *resumed]) == samples_of(make())


@all_workers
def test_global_random_state_is_left_alone(robot, workers):
    def states():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    before = states()
    noisy = {**AUGMENT, "state": lambda x: x + torch.rand(()) + np.random.rand() + random.random()}
    dataset = pw.WindowDataset(robot.path, transform=noisy)
    list(pw.WindowLoader(dataset, 8, shuffle=True, **workers))
    dataset.stats(["image"], max_frames=5)
    assert states() == before


@pytest.mark.slow
def test_start_method_and_thread_settings_are_left_alone(robot):
    program = """
        import multiprocessing, os, sys
        import pyarrow, torch

        def settings():
            return torch.get_num_threads(), pyarrow.cpu_count(), multiprocessing.get_start_method(allow_none=True)

        before = settings()
        import paimon_windows as pw
        assert "pypaimon" not in sys.modules
        for worker_type in ("thread", "process"):
            dataset = pw.WindowDataset(sys.argv[1], cache=pw.Cache(max_bytes=0))
            list(pw.WindowLoader(dataset, 8, worker_type=worker_type))
        print(settings() == before)
    """
    assert finish(code(program, robot.path)) == "True\n"


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.slow
def test_a_stock_data_loader_with_persistent_workers_follows_the_sampler(table, method):
    arguments = {"columns": ["image", "state"], **OFFSETS, "transform": AUGMENT}
    loader = pw.WindowLoader(pw.WindowDataset(table.path, **arguments), 4, shuffle=True, rank=1, world_size=2)
    unbroken = list(run(loader, 3))
    table.write(frames([5], first=-1))

    dataset = pw.WindowDataset(table.path, **arguments)
    sampler = pw.WindowSampler(dataset, 4, shuffle=True, rank=1, world_size=2)
    stock = DataLoader(
        dataset, batch_sampler=sampler, num_workers=1, persistent_workers=True, multiprocessing_context=method
    )
    assert len(list(stock)) == len(sampler) == 5
    sampler.load_state_dict(unbroken[1][1])  # the workers are already running, on the newer snapshot
    resumed = [
        (plain(dataset.to_device(batch, "cpu")), sampler.state_dict(steps))
        for _ in range(3)
        for steps, batch in enumerate(stock, 1)
    ]
    assert resumed == unbroken[2:]


def test_a_stock_data_loader_with_any_sampler(robot, dataset):
    stock = DataLoader(dataset.with_transform(AUGMENT), batch_size=53, shuffle=True, num_workers=1)
    (batch,) = stock
    assert sorted(batch["state"].tolist()) == sorted(sample["state"] for sample in windows(robot.rows, **OFFSETS))
    assert (batch["image"].dtype, batch["image"].shape) == (torch.uint8, (53, 2, 3, 6, 8))
    assert stock.dataset.to_device(batch, "cpu")["image"].shape == (53, 2, 3, 4, 4)


def test_a_sampler_counts_steps_from_its_own_pass(dataset):
    sampler = pw.WindowSampler(dataset, 10, shuffle=True)
    states = [state for _, state in run(pw.WindowLoader(dataset, 10, shuffle=True), 2)]
    list(sampler)  # as a DataLoader that has read ahead to the end
    assert [sampler.state_dict(steps) for steps in range(1, 7)] == states[:6]
    sampler.set_epoch(1)
    assert sampler.state_dict(0) == states[5]
    sampler.load_state_dict(states[7])
    sampler.set_epoch(1)
    assert (sampler.state_dict(0), len(list(sampler)), len(list(sampler))) == (states[7], 4, 6)
    with pytest.raises(pw.ArgumentError, match="consumed in this pass, must be at most 6"):
        sampler.state_dict(7)


def test_the_report_counts_and_advises(robot, tmp_path):
    loader = pw.WindowLoader(pw.WindowDataset(robot.path, cache=pw.Cache(tmp_path, decoded=True)), 10)
    assert "No batch" in str(loader.report())
    list(loader)
    cold = loader.report()
    list(loader)
    warm = loader.report()
    assert (cold.batches, cold.windows, cold.frames_decoded, cold.frames_from_cache) == (6, 53, 53, 0)
    assert (warm.batches, warm.windows, warm.frames_decoded, warm.frames_from_cache) == (12, 106, 53, 53)
    assert warm.bytes_fetched == cold.bytes_fetched > sum(len(row["image"]) for row in robot.rows)
    assert warm.cache_misses == cold.cache_misses == 3
    assert 0 < warm.wait_seconds <= warm.seconds
    assert "Loading is the bottleneck" in str(warm)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"batch_size": None}, "Give either"),
        ({"global_batch_size": 4}, "Give either"),
        ({"batch_size": 0}, "at least 1"),
        ({"batch_size": 2.0}, "must be an integer"),
        ({"batch_size": 54, "drop_last": True}, "leaves no batch"),
        ({"shuffle": "no"}, "shuffle must be one of"),
        ({"seed": None}, "seed must be an integer"),
        ({"num_workers": -1}, "at least 0"),
        ({"worker_type": "fiber"}, "'auto', 'thread', 'process'"),
        ({"rank": 1}, "together"),
        ({"rank": 2, "world_size": 2}, "rank must be at most 1"),
        ({"device": "gpu"}, "must be a torch device"),
        ({"device": "cuda:99"}, "does not exist"),
        ({"dataset": [1, 2]}, "must be a WindowDataset"),
    ],
)
def test_bad_arguments_name_their_cause(dataset, arguments, message):
    with pytest.raises(pw.ArgumentError, match=message):
        pw.WindowLoader(**{"dataset": dataset, "batch_size": 4, **arguments})


def test_every_other_argument_of_a_data_loader_is_told_what_to_write(dataset):
    stock, own = (set(inspect.signature(each).parameters) for each in (DataLoader, pw.WindowLoader))
    assert stock - own == set(REMEDIES)
    for name in stock - own:
        with pytest.raises(pw.ArgumentError, match=f"takes no {name}="):
            pw.WindowLoader(dataset, 4, **{name: None})
    with pytest.raises(pw.ArgumentError, match='device="cuda"(.|\n)*seed='):
        pw.WindowLoader(dataset, 4, pin_memory=True, generator=torch.Generator())
