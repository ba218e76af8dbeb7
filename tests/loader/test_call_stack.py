"""No batch depends on looking at the call stack: they are the same when those looks see nothing."""

import pickle
from itertools import islice

import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, StackDataset, Subset

import paimon_windows as pw
from paimon_windows.dataset.stock_loader import requests
from paimon_windows.loader.epoch_requests import EpochRequests
from paimon_windows.runtime import callers
from tests.loader.test_wrapped import OneByOne, Pair, delivered, opened, prepared, rebuilding, unbroken
from tests.support.programs import ROOT
from tests.support.reference import plain
from tests.support.tables import Table, frames


@pytest.fixture(params=["seeing", "blind"])
def looks(request, monkeypatch):
    """Forked workers inherit the blindness."""
    if request.param == "blind":
        monkeypatch.setattr(callers, "_frame_of", lambda package, functions: None)
        # These refusals are for a look that finds no DataLoader, so blindness would set them off.
        monkeypatch.setattr(requests, "_refuse_direct_read", lambda: None)
        monkeypatch.setattr(EpochRequests, "_require_no_loss", lambda self, call: None)


def test_all_looks_go_through_one_function():
    words = ("currentframe", "_getframe", "inspect.stack", "extract_stack", "walk_stack", "f_back")
    sources = {path: path.read_text() for path in (ROOT / "paimon_windows").rglob("*.py")}
    only = ROOT / "paimon_windows/runtime/callers.py"
    assert [path for path, text in sources.items() if any(word in text for word in words)] == [only]
    assert sources[only].count("currentframe") == 1


@pytest.fixture(scope="module")
def grown(tmp_path_factory):
    """A table that has grown since a run, with that run's batches and states."""
    table = Table(tmp_path_factory.mktemp("grown")).write(frames([7, 9, 6, 8]), files=2)
    batches, states = unbroken(opened(table), 3)
    return table.write(frames([5], first=-1)), batches, states


def resumed(grown, step=2):
    table, _, states = grown
    dataset = opened(table)
    sampler = pw.WindowSampler(dataset, 4, shuffle=True)
    sampler.load_state_dict(states[step])
    return dataset, sampler


def whole(dataset):
    return Subset(dataset, range(35))


def without_fillers(batches):
    return [{name: value for name, value in batch.items() if name != "is_filler"} for batch in batches]


class Copying:
    """A batch sampler that keeps nothing of the sampler's own lists."""

    def __init__(self, sampler):
        self.sampler = sampler

    def __iter__(self):
        return map(list, self.sampler)


WRAPPERS = {
    "subset": whole,
    "one by one": OneByOne,
    "concatenated": lambda dataset: ConcatDataset([Subset(dataset, []), dataset]),
    "subsets of one by one": lambda dataset: whole(whole(OneByOne(dataset))),
}


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_wrapper_reads_the_samplers_snapshot_with_its_draws(grown, looks, wrapper, workers):
    dataset, sampler = resumed(grown)
    expected = grown[1][3:8]
    stock = DataLoader(WRAPPERS[wrapper](dataset), batch_sampler=sampler, collate_fn=rebuilding(), num_workers=workers)
    batches = []
    for batch in stock:
        batches.append(plain(dataset.to_device(batch, "cpu")))
        assert dataset[0]["episode_index"] == -1  # between two batches, it is on its own snapshot
    if wrapper != "subset":
        expected = without_fillers(expected)
    assert batches == expected


@pytest.mark.parametrize("workers", [0, 1])
def test_copies_of_the_samplers_lists_serve_as_well(grown, looks, workers):
    dataset, sampler = resumed(grown)
    stock = DataLoader(whole(dataset), batch_sampler=Copying(sampler), num_workers=workers)
    assert delivered(dataset, stock) == grown[1][3:8]


def test_another_dataset_in_a_wrapper_follows_the_samplers_own_indices(grown, looks):
    dataset, sampler = resumed(grown)
    other = pw.WindowDataset(grown[0].path, columns=["state"])
    stock = DataLoader(StackDataset(dataset.with_transform(None), other), batch_sampler=sampler)
    assert [second["state"].tolist() for _, second in stock] == [batch["state"] for batch in grown[1][3:8]]


def test_another_dataset_in_a_wrapper_that_makes_plain_integers_must_name_its_version(grown):
    def states(source):
        dataset, sampler = resumed(grown)
        raw = dataset.with_transform(None)
        other = pw.WindowDataset(source, columns=["state"])
        stock = DataLoader(Subset(Pair(raw, other), range(35)), batch_sampler=sampler)
        return [second.tolist() for _, second in stock]

    with pytest.raises(pw.ArgumentError, match="do not tell which of the two"):
        states(grown[0].path)
    (version,) = resumed(grown)[1]._cursor.reader.versions
    assert states(pw.Source(grown[0].path, snapshot_id=version.snapshot_id)) == [b["state"] for b in grown[1][3:8]]


class Passing(Copying):
    """A batch sampler that holds each of the sampler's lists while the program has its batch."""

    batch_size = 4
    drop_last = False

    def __len__(self):
        return len(self.sampler)

    def __iter__(self):
        for indices in self.sampler:  # noqa: UP028
            yield indices


def test_a_step_does_not_move_another_dataset_of_the_table(grown, looks):
    dataset, sampler = resumed(grown)
    other = pw.WindowDataset(grown[0].path, columns=["state"])
    for _ in DataLoader(whole(dataset), batch_sampler=Passing(sampler)):
        assert other[0]["episode_index"] == -1
        assert next(iter(DataLoader(other, 4)))["episode_index"].tolist() == [-1] * 4


@pytest.mark.parametrize("steps", [1, 5], ids=["closed", "ended"])
def test_a_step_ends_with_its_pass(grown, looks, steps):
    dataset, sampler = resumed(grown)
    for indices in islice(sampler, steps):
        assert all(dataset[index]["episode_index"] >= 0 for index in indices)
    assert dataset[0]["episode_index"] == -1


def test_a_plain_integer_outside_a_data_loader_never_reads_the_samplers_snapshot(grown):
    dataset, sampler = resumed(grown)
    for indices in sampler:
        with pytest.raises(pw.ArgumentError, match="could mean a window of either"):
            dataset[int(indices[0])]


def test_indices_that_are_kept_do_not_move_a_dataset_that_has_read_them_itself(grown, looks):
    dataset, sampler = resumed(grown)
    steps = list(sampler)
    assert delivered(dataset, DataLoader(dataset, batch_sampler=steps)) == grown[1][3:8]
    assert dataset[0]["episode_index"] == -1


def test_a_data_loader_is_refused_where_plain_integers_could_mean_either_snapshot(grown):
    dataset, sampler = resumed(grown)
    raw = dataset.with_transform(None)
    steps = iter(sampler)
    kept = list(next(steps))
    with pytest.raises(pw.ArgumentError, match="do not tell which of the two"):
        next(iter(DataLoader(raw, 4)))
    del kept
    assert next(iter(DataLoader(raw, 4)))["episode_index"].tolist() == [-1] * 4

    copies = pickle.loads(pickle.dumps(list(sampler)))[:1]  # the step at hand is the last, which is gone
    with pytest.raises(pw.ArgumentError, match="do not tell which of the two"):
        next(iter(DataLoader(whole(raw), batch_sampler=copies)))


@pytest.mark.xdist_group("accelerate")
@pytest.mark.parametrize("options", [{}, {"num_processes": 2, "process_index": 0}], ids=str)
def test_accelerates_count_of_passes_moves_no_sampler_and_a_programs_epoch_does(grown, looks, options):
    dataset, sampler = resumed(grown, 11)
    stock = prepared(dataset, sampler, **options)
    every = options.get("num_processes", 1)
    epochs = [grown[1][first : first + 8 : every] for first in (0, 8, 16)]

    def first_two():
        return delivered(dataset, islice(stock, 2))

    assert delivered(dataset, stock) == grown[1][12:16:every]
    assert first_two() == first_two() == epochs[2][:2]  # Accelerate counts 1 for both
    stock.set_epoch(1)
    assert first_two() == epochs[1][:2]
    sampler.set_epoch(0)
    assert first_two() == epochs[0][:2]
    stock.set_epoch(2)
    assert sampler.epoch == 2
    assert delivered(dataset, stock) == epochs[2]


class Peeking(Passing):
    def __iter__(self):
        self.seen = (self.sampler.epoch, self.sampler.state_dict(0)["epoch"])
        return iter(self.sampler)


class Hiding:
    """A batch sampler that has the sampler under a name of its own."""

    def __init__(self, sampler):
        self.set_epoch = sampler.set_epoch
        self.inner = sampler

    def __iter__(self):
        return iter(self.inner)


@pytest.mark.xdist_group("accelerate")
@pytest.mark.parametrize("wrapper", [Passing, Peeking])
def test_accelerates_count_moves_no_sampler_in_a_wrapper(grown, looks, wrapper):
    dataset, sampler = resumed(grown, 11)
    wrapped = wrapper(sampler)
    stock = prepared(dataset, wrapped)
    assert delivered(dataset, stock) + delivered(dataset, stock) == grown[1][12:]
    if wrapper is Peeking:
        assert wrapped.seen[0] == 2


@pytest.mark.xdist_group("accelerate")
def test_accelerates_count_is_refused_where_it_would_move_a_hidden_sampler(grown):
    dataset, sampler = resumed(grown)
    stock = prepared(dataset, Hiding(sampler))
    assert delivered(dataset, stock) + delivered(dataset, stock) == grown[1][3:16]
    sampler.load_state_dict(grown[2][11])
    with pytest.raises(pw.ArgumentError, match="from epoch 1 to epoch 2"):
        list(stock)


@pytest.mark.xdist_group("accelerate")
def test_a_prepared_loaders_epoch_is_not_lost_to_an_unprepared_pass(grown):
    dataset, sampler = resumed(grown)
    stock = prepared(dataset, sampler)
    unprepared = DataLoader(dataset, batch_sampler=sampler)
    next(iter(stock))
    stock.set_epoch(2)
    assert delivered(dataset, islice(unprepared, 2)) == grown[1][16:18]
    stock.set_epoch(3)  # which Accelerate would have counted next
    with pytest.raises(pw.ArgumentError, match="cannot tell set_epoch\\(3\\)"):
        list(unprepared)


@pytest.fixture
def numbers():
    return pw.WindowDataset.from_tensors({"x": torch.arange(120)}, group_key=None)


def loaded(dataset, workers):
    """A stock loader that is resumed after five batches, its sampler, and all batches of the epoch."""
    sampler = pw.WindowSampler(dataset, 2, shuffle=True)
    sampler.load_state_dict(sampler.state_dict(5))
    options = {"prefetch_factor": 12} if workers else {}
    stock = DataLoader(dataset, batch_sampler=sampler, num_workers=workers, **options)
    return stock, sampler, plain(list(pw.WindowLoader(dataset, 2, shuffle=True)))


@pytest.mark.parametrize("workers", [0, 1])
def test_a_look_after_a_load_keeps_a_samplers_place_and_a_longer_loop_does_not(numbers, looks, workers):
    stock, sampler, epoch = loaded(numbers, workers)
    assert plain(list(islice(stock, 3))) == epoch[5:8]
    assert plain(list(islice(stock, 9))) == epoch[5:14]
    sampler.state_dict(9)
    sampler.set_epoch(0)
    assert plain(list(stock)) == epoch


def test_a_longer_loop_that_a_sampler_cannot_tell_from_a_look_is_refused(numbers):
    stock, sampler, epoch = loaded(numbers, 0)
    state = sampler.state_dict(0)
    list(islice(stock, 9))
    with pytest.raises(pw.ArgumentError, match="cannot tell whether that was only a look"):
        next(iter(stock))
    sampler.load_state_dict(state)
    assert plain(list(stock)) == epoch[5:]
