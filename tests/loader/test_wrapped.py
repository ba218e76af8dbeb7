"""Accelerate, dataset wrappers and collate functions around a sampler or a loader: each is exact, or is refused."""

import json
from itertools import islice

import pytest
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset, default_collate, get_worker_info

import paimon_windows as pw
from paimon_windows.dataset.stock_loader import omissions
from tests.support.programs import code, finish, free_port
from tests.support.reference import key, plain, samples_of
from tests.support.resume import run
from tests.support.tables import Table, frames, table_of

CROP = {"image": pw.ImageTransform(crop=(4, 4), crop_position="random")}


def opened(table, transform=CROP, **arguments):
    return pw.WindowDataset(table.path, columns=["image", "state"], transform=transform, **arguments)


def unbroken(dataset, epochs=2):
    """The batches and the states of a `WindowLoader`."""
    return tuple(map(list, zip(*run(pw.WindowLoader(dataset, 4, shuffle=True), epochs), strict=True)))


def delivered(dataset, stock):
    return [plain(dataset.to_device(batch, "cpu")) for batch in stock]


def rebuilding(*names):
    return lambda samples: {name: default_collate([each[name] for each in samples]) for name in names or samples[0]}


class OneByOne(Dataset):
    def __init__(self, dataset):
        self.dataset = dataset

    def __getitem__(self, index):
        return {name: value for name, value in self.dataset[int(index)].items() if name != "is_filler"}


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("wrap", [lambda each: each, lambda each: Subset(each, range(len(each))), OneByOne])
def test_a_wrapper_and_a_collate_function_keep_the_snapshot_and_the_draws(table, wrap, workers):
    batches, states = unbroken(opened(table))
    table.write(frames([5], first=-1))
    dataset = opened(table)
    sampler = pw.WindowSampler(dataset, 4, shuffle=True)
    sampler.load_state_dict(states[2])
    stock = DataLoader(wrap(dataset), batch_sampler=sampler, collate_fn=rebuilding(), num_workers=workers)
    if wrap is OneByOne:
        batches = [{name: value for name, value in batch.items() if name != "is_filler"} for batch in batches]
    assert delivered(dataset, stock) + delivered(dataset, stock) == batches[3:]
    assert dataset[0]["episode_index"] == -1  # outside the DataLoader, it is still on its own snapshot


class Pair(Dataset):
    def __init__(self, *datasets):
        self.datasets = datasets

    def __getitem__(self, index):
        return [each[index]["state"] for each in self.datasets]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_wrapper_reads_each_of_its_datasets_at_that_ones_version(tmp_path, workers):
    table = Table(tmp_path).write(frames([4]))
    old_rows = table.rows
    table.write(frames([4], version=1), overwrite=True)
    new, old = pw.WindowDataset(table.path), pw.WindowDataset(pw.Source(table.path, snapshot_id=1))
    ((from_new, from_old),) = DataLoader(Pair(new, old), batch_sampler=pw.WindowSampler(new, 4), num_workers=workers)
    assert from_new[:, 0].tolist() == [row["state"] for row in table.rows]
    assert from_old[:, 0].tolist() == [row["state"] for row in old_rows]


def test_a_resumed_sampler_refuses_another_table_that_may_have_moved(table, tmp_path):
    other, own = Table(tmp_path / "other").write(frames([30])), pw.WindowDataset(table.path)

    def first_batch(**version):
        sampler = pw.WindowSampler(own, 4)
        sampler.load_state_dict(sampler.state_dict(0))
        pair = Pair(own, pw.WindowDataset(pw.Source(other.path, **version)))
        return plain(next(iter(DataLoader(pair, batch_sampler=sampler))))

    before = first_batch()
    other.write(frames([5], first=-1))
    with pytest.raises(pw.CheckpointMismatch, match="covers only the sampler's own dataset"):
        first_batch()
    assert first_batch(snapshot_id=1) == before


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"weights": {1: 0}}, "ignores the dataset's weights"),
        ({"windows_per_episode": 2}, "ignores the dataset's weights"),
        ({"transform": CROP}, "transform has not been applied"),
    ],
)
def test_a_stock_loader_may_look_at_what_it_is_refused_to_train_on(table, arguments, message, workers):
    dataset = pw.WindowDataset(table.path, **arguments)
    stock = DataLoader(Subset(dataset, range(len(dataset))), num_workers=workers, persistent_workers=workers > 0)
    for _ in range(4):
        assert len(list(islice(stock, 4))) == 4
    assert len([dataset[index] for index in range(len(dataset))]) == 30
    with pytest.raises(pw.ArgumentError, match=message):
        list(stock)
    assert delivered(dataset, DataLoader(dataset, batch_sampler=pw.WindowSampler(dataset, 1), num_workers=workers))


def test_to_device_serves_every_dataset_that_was_given_the_same_transform(table):
    training, validation = (pw.WindowDataset(table.path, transform=CROP) for _ in range(2))
    assert len(delivered(training, DataLoader(validation))) == 30


@pytest.mark.parametrize("workers", [0, 2])
def test_short_passes_without_the_transform_are_refused_in_the_end(table, monkeypatch, workers):
    monkeypatch.setattr(omissions, "_PATIENCE", 3)
    stock = DataLoader(opened(table), num_workers=workers)
    with pytest.raises(pw.ArgumentError, match="with_transform\\(None\\)"):
        for _ in range(4):
            list(islice(stock, 3))
    assert len(list(DataLoader(stock.dataset.with_transform(None), num_workers=workers))) == 30


def test_a_transform_may_be_applied_late_or_by_the_dataset_that_was_split(table):
    whole = opened(table)
    train, _ = whole.split_episodes(0.3, seed=1)
    batches = iter(DataLoader(train))
    accumulated = list(islice(batches, len(train) - 1))
    assert len(delivered(whole, accumulated) + delivered(whole, batches)) == len(train) < len(whole)


def test_a_column_called_dataset_index_is_a_column(tmp_path):
    rows = [{"episode_index": 0, "frame_index": index, "dataset_index": 3 + index} for index in range(4)]
    dataset = pw.WindowDataset(table_of(tmp_path, "marked", rows).path)
    assert dataset[1]["dataset_index"].tolist() == [4]
    for batches in (DataLoader(dataset, 4), pw.WindowLoader(dataset, 4)):
        assert [batch["dataset_index"].tolist() for batch in batches] == [[[3], [4], [5], [6]]]
    with pytest.raises(pw.ArgumentError, match="dataset_index"):
        pw.Mixture([dataset, dataset])


def test_a_mixture_that_repeats_windows_keeps_its_draws(table):
    mixture = pw.Mixture([opened(table), opened(table, stride=9)], weights=[1, 1])
    stock = DataLoader(mixture, batch_sampler=pw.WindowSampler(mixture, 1, shuffle=True), collate_fn=rebuilding())
    assert delivered(mixture, stock) == [plain(batch) for batch in pw.WindowLoader(mixture, 1, shuffle=True)]


@pytest.mark.filterwarnings("error::paimon_windows.PaimonWindowsWarning")
def test_a_batch_without_its_keys_warns_only_if_it_has_draws_to_lose(table):
    def first(dataset, **arguments):
        return dataset.to_device(next(iter(DataLoader(dataset, collate_fn=rebuilding("image"), **arguments))), "cpu")

    dataset, fixed = opened(table), opened(table, {"image": pw.ImageTransform(crop=(4, 4))})
    assert first(dataset, batch_size=4)["image"].shape == (4, 1, 3, 4, 4)
    assert first(fixed, batch_sampler=(sampler := pw.WindowSampler(fixed, 4)))["image"].shape == (4, 1, 3, 4, 4)
    sampler = pw.WindowSampler(dataset, 4)
    with pytest.warns(pw.PaimonWindowsWarning, match="Keep 'episode_index' and 'frame_index'"):
        first(dataset, batch_sampler=sampler)


class Stream(IterableDataset):
    def __init__(self, make):
        self.make = make

    def __iter__(self):
        return iter(self.make())


def test_in_a_data_loaders_workers_a_loader_needs_a_share_of_its_own(table):
    dataset = pw.WindowDataset(table.path, columns=["state"])

    def read(make, workers):
        stock = DataLoader(Stream(make), batch_size=None, num_workers=workers, multiprocessing_context="fork")
        return sorted(samples_of(stock), key=key)

    outer = pw.WindowLoader(dataset, 4)
    with pytest.raises(pw.ArgumentError, match="worker, as a copy"):
        read(lambda: outer, 1)
    with pytest.raises(pw.ArgumentError, match="each of the 2 would give all batches"):
        read(lambda: pw.WindowLoader(dataset, 4), 2)
    assert read(lambda: pw.WindowLoader(dataset, 4), 1) == plain(dataset[:])
    assert read(lambda: pw.WindowLoader(dataset, 4, rank=get_worker_info().id, world_size=2), 2) == plain(dataset[:])


def prepared(dataset, sampler, **options):
    from accelerate.data_loader import prepare_data_loader

    stock = DataLoader(dataset, batch_sampler=sampler)
    return prepare_data_loader(stock, torch.device("cpu"), put_on_device=True, **options)


@pytest.mark.xdist_group("accelerate")
def test_a_prepared_data_loader_on_one_rank_follows_the_samplers_state_and_epoch(table):
    dataset = opened(table)
    batches, states = unbroken(dataset, 3)
    sampler = pw.WindowSampler(dataset, 4, shuffle=True)
    stock = prepared(dataset, sampler)
    sampler.load_state_dict(states[10])
    assert delivered(dataset, stock) + delivered(dataset, stock) == batches[11:]
    stock.set_epoch(1)
    assert delivered(dataset, islice(stock, 3)) == batches[8:11]
    assert sampler.state_dict(3) == states[10]


@pytest.mark.xdist_group("accelerate")
def test_skipping_batches_is_refused_where_a_state_does_it(table):
    from accelerate import skip_first_batches

    dataset = opened(table)
    batches, states = unbroken(dataset)
    sampler = pw.WindowSampler(dataset, 4, shuffle=True)
    skipping = skip_first_batches(prepared(dataset, sampler), 3)
    assert delivered(dataset, skipping) == batches[3:8]
    with pytest.raises(pw.ArgumentError, match="took the first 3 batches"):
        sampler.state_dict(5)
    sampler.load_state_dict(states[2])
    with pytest.raises(pw.ArgumentError, match="would drop 3 batches"):
        list(skipping)
    with pytest.raises(pw.ArgumentError, match="register_for_checkpointing"):
        skip_first_batches(pw.WindowLoader(dataset, 4), 3)
    with pytest.raises(pw.ArgumentError, match="no trainer can save it"):
        sampler.state_dict()


@pytest.mark.xdist_group("accelerate")
def test_accelerate_may_divide_a_sampler_that_has_all_windows(table):
    dataset = opened(table)
    batches, _ = unbroken(dataset)
    for rank in range(2):
        sampler = pw.WindowSampler(dataset, 4, shuffle=True, world_size=1)
        stock = prepared(dataset, sampler, num_processes=2, process_index=rank)
        assert delivered(dataset, stock) + delivered(dataset, stock) == batches[rank::2]
    with pytest.raises(pw.ArgumentError, match="takes 2 of this sampler's batches"):
        sampler.state_dict(2)
    with pytest.raises(ValueError, match="split_batches"):
        prepared(dataset, sampler, num_processes=2, process_index=0, split_batches=True)
    stock.set_epoch(1)
    assert delivered(dataset, stock) == batches[9::2]


TWO_RANKS = """
import json, numpy as np, paimon_windows as pw
from accelerate import Accelerator
from accelerate.data_loader import prepare_data_loader
from torch.utils.data import DataLoader

accelerator = Accelerator(cpu=True)
data = pw.WindowDataset.from_tensors({"x": np.arange(24)}, group_key=None)
refusals = []
for dispatches in (False, True):
    stock = DataLoader(data, batch_sampler=pw.WindowSampler(data, 4, shuffle=True))
    try:
        list(prepare_data_loader(stock, accelerator.device, put_on_device=True, dispatch_batches=dispatches))
    except pw.ArgumentError as error:
        refusals.append(str(error))
loader = accelerator.prepare(pw.WindowLoader(data, 4, shuffle=True))
print(json.dumps([refusals, [x for batch in loader for x in batch["x"].flatten().tolist()]]))
accelerator.end_training()
"""


@pytest.mark.slow
def test_on_two_ranks_prepare_is_refused_for_a_sampler_and_leaves_a_loader_alone():
    job = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    ranks = [code(TWO_RANKS, env=job | {"RANK": rank, "LOCAL_RANK": rank}) for rank in "01"]
    refusals, windows = zip(*(json.loads(finish(rank).splitlines()[-1]) for rank in ranks), strict=True)
    assert [["one rank's share already" in each for each in rank] for rank in refusals] == [[True, True]] * 2
    assert sorted(windows[0] + windows[1]) == list(range(24))
