"""A storage's secrets go along into copies and workers, and never into a pickle that may be saved."""

import copy
import io
import pickle

import cloudpickle
import pytest
import torch
from pypaimon.table.file_store_table import FileStoreTable
from torch.utils.data import DataLoader

import paimon_windows as pw
from paimon_windows.table.storage import location
from tests.support.programs import code, finish
from tests.support.reference import plain, windows
from tests.support.servers import SECRET, rest_catalog
from tests.support.tables import Table, frames, table_of

TOKEN = "bearer-token-of-ann"
UNCACHED = pw.Cache(max_bytes=0)


@pytest.fixture(scope="module")
def served(s3, tmp_path_factory):
    """A table on S3 behind a catalog, which answers nobody without the token."""
    table = Table(tmp_path_factory.mktemp("secrets"), blob=True).write(frames([3, 2]))
    with rest_catalog(table, {TOKEN: {}}, s3.upload(table, "pickled"), s3.options) as options:
        yield table, options(TOKEN)


@pytest.fixture
def dataset(served):
    return pw.WindowDataset(pw.Source("db.frames", catalog=served[1], pin=False), cache=UNCACHED)


def saved_by_torch(value):
    torch.save(value, file := io.BytesIO())
    return file.getvalue()


def in_another_process(data, monkeypatch):
    monkeypatch.setattr(location, "_pickled", {})
    return pickle.loads(data)


@pytest.mark.parametrize("dumps", [pickle.dumps, cloudpickle.dumps, saved_by_torch])
def test_no_pickle_has_a_secret(s3, table, dataset, tmp_path, dumps):
    options = s3.options | {"proxy.uri": "http://ann:password-of-ann@127.0.0.1/?signature=signed-by-ann"}
    table.store_options({"fs.oss.accessKeySecret": "stored-in-the-table"})
    grades = table_of(tmp_path, "grades", [{"episode_index": episode, "grade": 1} for episode in range(4)])
    join = pw.Join(s3.upload(grades, "pickled-grades"), "episode_index")
    joined = pw.WindowDataset(pw.Source(s3.upload(table, "pickled-frames"), storage_options=options, join=join))
    loader = pw.WindowLoader(joined, 4, num_workers=0)
    next(iter(loader))
    dataset[0]
    of_object = pw.Join(FileStoreTable.from_path(join.source, s3.options), "episode_index")
    data = dumps([loader, pw.Mixture([dataset, dataset]), of_object])
    assert b"pickled-grades" in data
    for secret in (SECRET, "dummy-access-key", TOKEN, "password-of-ann", "signed-by-ann", "stored-in-the-table"):
        assert secret.encode() not in data


def test_copies_in_memory_read_on(served, dataset, monkeypatch):
    round_trip = pickle.loads(pickle.dumps(dataset))
    monkeypatch.setattr(location.Location, "__reduce__", None)
    for twin in (round_trip, copy.copy(dataset), copy.deepcopy(dataset)):
        assert plain(twin[:]) == windows(served[0].rows)


def test_without_its_secrets_a_dataset_tries_no_others_and_says_what_to_do(s3, table, monkeypatch):
    source = pw.Source(s3.upload(table, "withheld"), storage_options=s3.options)
    data = pickle.dumps((source, pw.WindowDataset(source, cache=UNCACHED)))
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "another-key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another-secret")
    source, dataset = in_another_process(data, monkeypatch)
    _, saved_again = in_another_process(pickle.dumps((source, dataset)), monkeypatch)
    assert len(dataset) == len(table.rows)
    for use in (lambda: dataset[0], lambda: saved_again[0], source.open, lambda: source.beside("s3://bucket/other")):
        with pytest.raises(pw.ArgumentError, match="lacks those in s3.access-key, s3.secret-key. Make the Source"):
            use()


def test_a_dataset_without_secrets_pickles_whole(table, monkeypatch):
    data = pickle.dumps(pw.WindowDataset(table.path, cache=UNCACHED))
    assert plain(in_another_process(data, monkeypatch)[:]) == windows(table.rows)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_stock_loaders_workers_get_the_secrets(served, dataset, method):
    batches = DataLoader(dataset, 8, num_workers=1, multiprocessing_context=method)
    assert [batch["reward"].flatten().tolist() for batch in batches] == [[row["reward"] for row in served[0].rows]]


@pytest.mark.slow
def test_a_checkpoint_with_a_dataset_loads_in_another_program(dataset, tmp_path):
    torch.save({"weights": torch.ones(2), "hyper_parameters": {"dataset": dataset}}, tmp_path / "model.ckpt")
    program = """
        import sys, torch
        saved = torch.load(sys.argv[1], weights_only=False)
        print(saved["weights"].tolist())
        try:
            saved["hyper_parameters"]["dataset"][0]
        except ValueError as error:
            print(error)
    """
    weights, refusal = finish(code(program, tmp_path / "model.ckpt")).splitlines()
    assert weights == "[1.0, 1.0]"
    assert "lacks those in token" in refusal
