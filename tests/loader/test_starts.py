"""A job's start, restart and loops: what would go wrong in silence is refused, and each remedy works."""

import copy
import os
from itertools import islice

import pytest
import torch
from torch.utils.data import DataLoader

import paimon_windows as pw
from tests.support.reference import key, plain, samples_of
from tests.support.tables import frames, table_of


def opened(table, **source):
    return pw.WindowDataset(pw.Source(table.path, **source), columns=["state"])


@pytest.mark.parametrize("looked_at", [1, 3])
def test_a_look_at_the_first_batches_after_a_load_keeps_the_place(table, looked_at):
    def loader():
        return pw.WindowLoader(opened(table), 2, shuffle=True, num_workers=0)

    list(islice(batches := iter(running := loader()), 5))
    state, rest = running.state_dict(), plain(list(batches))
    (resumed := loader()).load_state_dict(state)
    assert plain(list(islice(resumed, looked_at))) == rest[:looked_at]
    resumed.set_epoch(resumed.epoch)
    assert plain(list(resumed)) == rest
    assert plain(list(resumed)) == plain(list(running))


def standardised(dataset, stats=None):
    stats = stats or dataset.stats("state")["state"]
    return dataset.with_transform({"state": pw.Standardize(stats.mean, stats.std)})


def shuffled(dataset, **arguments):
    return pw.WindowLoader(dataset, 4, shuffle=True, **arguments)


def stopped(loader):
    """The state after one batch, and the rest of the epoch."""
    batches = iter(loader)
    next(batches)
    return loader.state_dict(), plain(list(batches))


def resumed(loader, state):
    loader.load_state_dict(state)
    return plain(list(loader))


# Statistics after a restart


def by_another_dataset(source):
    stats = pw.WindowDataset(source, columns=["state", "reward"]).stats("state")["state"]
    return standardised(pw.WindowDataset(source, columns=["state"]), stats)


def by_a_mixture(source):
    parts = pw.WindowDataset(source, columns=["state"]).split_episodes(0.3, seed=1)
    stats = pw.Mixture(parts).stats("state")["state"]
    return pw.Mixture([standardised(part, stats) for part in parts])


def by_a_function(source):
    dataset = pw.WindowDataset(source, columns=["state"])
    return standardised(dataset, dataset.stats({"state": lambda batch: batch["state"][:, 0]})["state"])


JOBS = {
    "plain": lambda source: standardised(pw.WindowDataset(source, columns=["state"])),
    "then split": lambda source: JOBS["plain"](source).split_episodes(0.3, seed=1)[0],
    "then copied": lambda source: copy.deepcopy(JOBS["plain"](source)),
    "another dataset": by_another_dataset,
    "mixture": by_a_mixture,
    "function": by_a_function,
}


@pytest.mark.parametrize("build", JOBS.values(), ids=JOBS)
def test_a_state_does_not_go_back_from_what_stats_has_measured(table, build):
    state, rest = stopped(shuffled(build(pw.Source(table.path))))
    assert resumed(shuffled(build(pw.Source(table.path))), state) == rest
    table.write(frames([9, 9, 9], first=10))
    for version in ({}, {"pin": "late"}):
        loader = shuffled(build(pw.Source(table.path, **version)))
        before = loader.state_dict()
        with pytest.raises(pw.CheckpointMismatch, match=r"measured snapshot 2 .* Source\(..., snapshot_id=1\)"):
            loader.load_state_dict(state)
        assert loader.state_dict() == before
    assert resumed(shuffled(build(pw.Source(table.path, snapshot_id=1))), state) == rest


def test_a_restart_may_measure_after_loading_or_bring_its_statistics(table):
    kept = opened(table).stats("state")["state"]
    state, rest = stopped(shuffled(standardised(opened(table))))
    table.write(frames([9], first=10))
    assert resumed(shuffled(standardised(opened(table), kept)), state) == rest
    loader = shuffled(opened(table))
    loader.load_state_dict(state)
    assert resumed(shuffled(standardised(loader.dataset)), state) == rest


def test_measuring_the_opened_dataset_after_loading_is_refused_at_the_first_batch(table):
    state, _ = stopped(shuffled(opened(table)))
    dataset = opened(table.write(frames([9], first=10)))
    loader = shuffled(dataset)
    loader.load_state_dict(state)
    dataset.stats("state")
    with pytest.raises(pw.CheckpointMismatch, match="measure loader.dataset"):
        next(iter(loader))


def test_a_pinned_run_that_has_refreshed_resumes_with_its_first_statistics(table):
    loader = shuffled(standardised(opened(table, pin="run")))
    table.write(frames([9], first=10))
    assert loader.refresh()
    state, rest = stopped(loader)
    table.write(frames([9], first=20))
    assert resumed(shuffled(standardised(opened(table, pin="run"))), state) == rest


def test_a_run_may_go_back_to_a_version_that_it_has_measured_too(table):
    loader = shuffled(standardised(opened(table)))
    state, rest = stopped(loader)
    table.write(frames([9], first=10))
    loader.refresh()
    loader.dataset.stats("state")
    assert resumed(loader, state) == rest


def test_rows_outside_the_selection_change_no_statistics(table):
    state, rest = stopped(shuffled(standardised(opened(table, where="episode_index < 10"))))
    table.write(frames([9], first=10))
    assert resumed(shuffled(standardised(opened(table, where="episode_index < 10"))), state) == rest


# Hosts without a process group


def host(dataset, rank):
    return shuffled(dataset, rank=rank, world_size=2)


def keys_of(*loaders):
    return sorted(key(sample) for loader in loaders for sample in samples_of(loader))


@pytest.mark.parametrize("kind", [pw.WindowLoader, pw.WindowSampler])
@pytest.mark.parametrize("looks_first", [False, True])
def test_the_host_that_opened_before_a_commit_is_refused(table, kind, looks_first):
    early = kind(opened(table), 4, shuffle=True, rank=0, world_size=2)
    if looks_first:
        next(iter(early))
    table.write(frames([9], first=10))
    with pytest.raises(pw.RankMismatch, match=r"from snapshot 1 to 2 while .* pin="):
        next(iter(early))


def test_a_joined_table_that_moves_refuses_a_host_too(table, tmp_path):
    labels = table_of(tmp_path, "labels", [{"episode_index": 0, "good": True}])
    early = host(opened(table, snapshot_id=1, join=pw.Join(labels.path, "episode_index"), where="good = true"), 0)
    labels.write([{"episode_index": 2, "good": True}])
    with pytest.raises(pw.RankMismatch, match="labels went from snapshot 1 to 2"):
        list(early)


@pytest.mark.parametrize("version", [{"pin": "run"}, {"snapshot_id": 1}, None], ids=str)
def test_hosts_that_name_a_version_or_load_a_state_share_the_epoch(table, version):
    expected, early = list(map(key, table.rows)), host(opened(table, **version or {}), 0)
    state = early.state_dict()
    table.write(frames([9], first=10))
    late = host(opened(table, **version or {}), 1)
    if version is None:
        early.load_state_dict(state)
        late.load_state_dict(state)
    assert keys_of(early, late) == expected


def test_hosts_that_were_sent_one_dataset_share_the_epoch(table, monkeypatch):
    expected, dataset = list(map(key, table.rows)), opened(table)
    table.write(frames([9], first=10))
    monkeypatch.setattr("socket.gethostname", lambda: f"another than {os.uname().nodename}")
    assert keys_of(host(dataset, 0), host(dataset, 1)) == expected


def test_a_commit_after_the_start_refuses_neither_training_nor_a_later_validation(table):
    expected, validation = list(map(key, table.rows)), opened(table)
    hosts = [host(opened(table), rank) for rank in range(2)]
    passes = [iter(each) for each in hosts]
    begun = [list(islice(each, 2)) for each in passes]
    table.write(frames([9], first=10))
    assert keys_of(*begun, *passes) == keys_of(*hosts) == expected
    assert keys_of(host(validation, 0), host(validation, 1)) == expected


def test_hosts_that_refresh_around_a_commit_are_refused_until_they_share_a_state(table):
    early, late = (host(opened(table, pin="run"), rank) for rank in range(2))
    table.write(frames([9], first=10))
    expected = list(map(key, table.rows))
    early.refresh()
    table.write(frames([9], first=20))
    late.refresh()
    with pytest.raises(pw.RankMismatch, match=r"refresh\(\) on one host"):
        list(early)
    for each in (early, late):
        each.load_state_dict(early.state_dict())
    assert keys_of(early, late) == expected


# A launcher without a process group


@pytest.fixture
def numbers():
    return pw.WindowDataset.from_tensors({"x": torch.arange(120)}, group_key=None)


def own_or_stock(dataset, workers, **arguments):
    """What to iterate, and what has the `set_epoch`."""
    if workers is None:
        loader = shuffled(dataset, **arguments)
        return loader, loader
    sampler = pw.WindowSampler(dataset, 4, shuffle=True, **arguments)
    options = {"prefetch_factor": 12, "persistent_workers": True} if workers else {}
    return DataLoader(dataset, batch_sampler=sampler, num_workers=workers, **options), sampler


all_kinds = pytest.mark.parametrize("workers", [None, 0, pytest.param(1, marks=pytest.mark.slow)])


@all_kinds
def test_under_a_launcher_only_the_first_rank_may_read_everything_unasked(numbers, monkeypatch, workers):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "0")
    assert len(list(own_or_stock(numbers, workers)[0])) == 30
    monkeypatch.setenv("RANK", "1")
    batches, _ = own_or_stock(numbers, workers)
    for _ in range(12):
        next(iter(batches))
    with pytest.raises(pw.ArgumentError, match="every rank reads all windows.*world_size=1"):
        list(batches)
    assert len(list(own_or_stock(numbers, workers, world_size=1)[0])) == 30


# Loops that are broken off


def first_batches(batches, count=3):
    return str(plain(list(islice(batches, count))))


@all_kinds
def test_a_loop_that_keeps_starting_over_is_refused_until_it_says_which_epoch(numbers, workers):
    batches, order = own_or_stock(numbers, workers)
    assert len({first_batches(batches) for _ in range(3)}) == 1
    with pytest.raises(pw.ArgumentError, match="Epoch 0 keeps starting over"):
        first_batches(batches)
    for epochs, different in (([0] * 5, 1), (range(5), 5)):
        assert len({order.set_epoch(epoch) or first_batches(batches) for epoch in epochs}) == different


@all_kinds
def test_looks_and_evaluations_may_repeat_their_batches(numbers, workers):
    batches, _ = own_or_stock(numbers, workers)
    assert len({first_batches(batches, 1) for _ in range(10)}) == 1
    with torch.no_grad():
        assert len({first_batches(batches) for _ in range(6)}) == 1
    assert plain(list(batches)) == plain(list(own_or_stock(numbers, workers)[0]))


def test_training_on_the_first_batch_alone_is_refused_unless_nothing_is_shuffled(numbers):
    unshuffled, loader = pw.WindowLoader(numbers, 4), shuffled(numbers)
    assert len({first_batches(unshuffled) for _ in range(6)}) == 1
    with pytest.raises(pw.ArgumentError, match="keeps starting over"):
        for _ in range(101):
            next(iter(loader))


def test_a_loop_may_try_again_after_errors(numbers):
    calls = []

    def flaky(x):
        calls.append(1)
        if len(calls) <= 15 and len(calls) % 3 == 0:
            raise ConnectionError
        return x

    loader = shuffled(numbers.with_transform({"x": flaky}))
    for _ in range(5):
        with pytest.raises(ConnectionError):
            list(loader)
    assert len(list(loader)) == 30
