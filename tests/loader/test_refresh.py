"""`refresh()`: following tables that grow during a run."""

from collections import Counter
from functools import partial

import pytest
from torch.utils.data import DataLoader

import paimon_windows as pw
from paimon_windows.plan.orders import SHUFFLES
from paimon_windows.table.snapshot import Snapshot
from tests.support.reference import key, plain, samples_of, windows
from tests.support.resume import assert_resumes, job, run
from tests.support.tables import Table, frames, table_of


def epoch(loader):
    return sorted(samples_of(loader), key=key)


@pytest.mark.parametrize("worker_type", ["thread", "process"])
def test_each_refresh_takes_in_what_was_committed(table, worker_type):
    dataset, old = pw.WindowDataset(table.path), windows(table.rows)
    loader = pw.WindowLoader(dataset, 4, shuffle=True, num_workers=1, worker_type=worker_type)
    assert not loader.refresh()
    table.write(frames([5], first=-1))
    assert epoch(loader) == old
    assert (loader.refresh(), loader.refresh(), loader.epoch, len(loader)) == (True, False, 1, 9)
    assert epoch(loader) == windows(table.rows)
    assert (dataset.snapshot_id, loader.dataset.snapshot_id) == (1, 2)


@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_the_state_saves_the_move(table, shuffle):
    dataset = pw.WindowDataset(table.path, weights={1: 2})
    make = partial(pw.WindowLoader, dataset, global_batch_size=6, shuffle=shuffle)
    loader = make()
    list(loader)
    table.write(frames([5], first=10))
    loader.refresh()
    start, unbroken = loader.state_dict(), list(run(loader, 2))
    assert 10 in {episode for batch, _ in unbroken for episode in batch["episode_index"]}
    table.write(frames([5], first=20))
    for done, state in enumerate([start, *(state for _, state in unbroken)]):
        resumed = make()
        resumed.load_state_dict(state)
        assert list(run(resumed, 2)) == unbroken[done:]
    steps, _ = job(make, 3, unbroken[1][1])
    assert steps == [samples_of([batch]) for batch, _ in unbroken[2:]]


def test_within_an_epoch_it_is_refused_and_the_pass_goes_on(table):
    loader, twin = (pw.WindowLoader(pw.WindowDataset(table.path), 4) for _ in range(2))
    batches = iter(loader)
    first = next(batches)
    table.write(frames([5], first=10))
    twin.load_state_dict(loader.state_dict())
    for each in (loader, twin):
        with pytest.raises(pw.ArgumentError, match="only at the start of an epoch"):
            each.refresh()
    assert samples_of([first, *batches]) == windows(table.rows[:30])
    twin.set_epoch(1)
    assert twin.refresh()


def test_a_named_version_stays_and_a_pin_tags_the_new_one_too(table):
    table.paimon.create_tag("kept")

    def make(**version):
        return pw.WindowLoader(pw.WindowDataset(pw.Source(table.path, **version)), 4)

    by_id, by_tag, pinned = make(snapshot_id=1), make(tag="kept"), make(pin="run")
    states = [pinned.state_dict()]
    table.write(frames([5], first=10))
    assert [loader.refresh() for loader in (by_id, by_tag, pinned)] == [False, False, True]
    states.append(pinned.state_dict())
    table.write(frames([5], first=20))
    table.expire(1)
    table.expire(2)
    for state, rows in zip(states, (30, 35), strict=True):
        resumed = make(pin="run")
        resumed.load_state_dict(state)
        assert epoch(resumed) == windows(table.rows[:rows])


def test_a_joined_table_moves_too(table, tmp_path):
    labels = table_of(tmp_path, "labels", [{"episode_index": 0, "good": True}])
    source = pw.Source(table.path, join=pw.Join(labels.path, "episode_index"), where="good = true")
    loader = pw.WindowLoader(pw.WindowDataset(source), 4)
    labels.write([{"episode_index": 2, "good": True}])
    assert loader.refresh()
    assert Counter(sample["episode_index"] for sample in epoch(loader)) == {0: 7, 2: 6}


def test_rows_outside_the_selection_are_no_change(table):
    loader = pw.WindowLoader(pw.WindowDataset(pw.Source(table.path, where="episode_index < 10")), 4)
    table.write(frames([5], first=10))
    assert not loader.refresh()


def test_a_bad_commit_leaves_the_loader_as_it_was(table):
    loader, old = pw.WindowLoader(pw.WindowDataset(table.path), 4), windows(table.rows)
    table.write(frames([2]))
    with pytest.raises(pw.DataError, match="episode_index"):
        loader.refresh()
    assert epoch(loader) == old


def test_after_a_bad_commit_the_error_names_a_version_from_which_a_run_resumes(table):
    loader = pw.WindowLoader(pw.WindowDataset(table.path), 4, shuffle="stratified")
    batches = iter(loader)
    next(batches)
    state, rest = loader.state_dict(), plain(list(batches))
    table.write(frames([5], first=9)).write(frames([5], first=9)).write(frames([5], first=10))
    with pytest.raises(pw.DataError, match=r"open Source\(..., snapshot_id=2\)"):
        pw.WindowDataset(table.path)
    resumed = pw.WindowLoader(pw.WindowDataset(pw.Source(table.path, snapshot_id=2)), 4, shuffle="stratified")
    resumed.load_state_dict(state)
    assert plain(list(resumed)) == rest


@pytest.mark.parametrize("blob", [False, True])
def test_only_new_files_are_read_and_decoded(tmp_path, monkeypatch, blob):
    table = Table(tmp_path, blob=blob).write(frames([6] * 12), files=6)
    dataset = pw.WindowDataset(table.path, anchors="reward >= 0", cache=pw.Cache(tmp_path / "cache", decoded=True))
    loader = pw.WindowLoader(dataset, 8, shuffle=True)
    list(loader)
    old_files, decoded, read = {file.name for file in table.files()}, loader.report().frames_decoded, []
    table.write(frames([5], first=-1))
    original = Snapshot.read
    monkeypatch.setattr(
        Snapshot, "read", lambda self, split, *a, **k: read.extend(split.files) or original(self, split, *a, **k)
    )
    assert loader.refresh()
    assert epoch(loader) == windows(table.rows)
    assert loader.report().frames_decoded - decoded == 5
    assert read
    assert not {name.rpartition("/")[2] for name in read} & old_files


@pytest.mark.parametrize("has_other_rows", [False, True])
def test_an_empty_member_gets_its_weight_once_it_has_windows(table, tmp_path, has_other_rows):
    online = Table(tmp_path / "online")
    if has_other_rows:
        online.write(frames([1], first=99))

    def make():
        pairs = {"frame_offsets": {"state": [0, 1]}}
        members = [
            pw.WindowDataset(table.path, **pairs),
            pw.WindowDataset(online.path, **pairs, allow_empty=has_other_rows),
        ]
        return pw.WindowLoader(pw.Mixture(members, [1, 3], epoch_length=24), 6, shuffle=True)

    loader = make()
    assert Counter(sample["dataset_index"] for sample in samples_of(loader)) == {0: 24}
    assert_resumes(make, between=lambda: online.write(frames([4, 6], version=1)), every=3)
    assert loader.refresh()
    seen = samples_of(loader)
    assert Counter((sample["dataset_index"], sample["state"][0][2]) for sample in seen) == {(0, 0): 6, (1, 1): 18}


def test_a_sampler_refreshes_a_stock_loader(table):
    dataset = pw.WindowDataset(table.path, columns=["image", "state"])
    sampler, own = pw.WindowSampler(dataset, 4, shuffle=True), pw.WindowLoader(dataset, 4, shuffle=True)
    stock = DataLoader(dataset, batch_sampler=sampler, num_workers=1, persistent_workers=True)
    list(stock), list(own)
    table.write(frames([5], first=-1))
    for each in (sampler, own):
        each.set_epoch(1)
        assert each.refresh()
    assert [plain(dataset.to_device(batch, "cpu")) for batch in stock] == plain(list(own))


def test_the_steps_of_a_finished_pass_do_not_count_again_after_a_refresh(table):
    sampler = pw.WindowSampler(pw.WindowDataset(table.path), 4, shuffle=True)
    steps = len(list(sampler))
    table.write(frames([5], first=9))
    assert sampler.refresh()
    resumed = pw.WindowSampler(pw.WindowDataset(table.path), 5, shuffle=True)
    resumed.load_state_dict(sampler.state_dict(steps))
    assert (resumed.epoch, sorted(index for step in resumed for index in step)) == (1, list(range(35)))
    with pytest.raises(pw.ArgumentError, match="has moved since its last pass"):
        sampler.state_dict(steps - 1)
