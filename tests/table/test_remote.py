"""Tables on S3 and behind a REST catalog."""

import json
import logging
import traceback
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from click.testing import CliRunner
from torch.utils.data import DataLoader

import paimon_windows as pw
from paimon_windows.cache.store import pages
from paimon_windows.cli.main import main
from paimon_windows.table.paimon import reading, small_splits
from tests.support.reference import assert_reads, key, plain, samples_of, windows
from tests.support.servers import SECRET, rest_catalog
from tests.support.tables import Table, frame_schema, frames, noise
from tests.support.videos import all_frames, encode_video, video_table

TOKEN = "bearer-token-of-ann"


@pytest.fixture(scope="module", params=["inline", "blob"])
def remote(request, s3, tmp_path_factory):
    """A table of 4 MB of images, beside as much that nobody reads, and its source on S3."""
    schema = frame_schema(request.param == "blob", unused=pa.binary())
    rows = [{**row, "unused": noise(n, 20_000).tobytes()} for n, row in enumerate(frames([25] * 8, size=(96, 112)))]
    table = Table(tmp_path_factory.mktemp("t"), schema).write(rows, files=4)
    return table, pw.Source(s3.upload(table, request.param), storage_options=s3.options)


@pytest.fixture(autouse=True)
def healthy_server(s3, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_BYTES", 100_000)
    yield
    s3.control(fault=None, every=1)


def loader(source, cache, **workers):
    dataset = pw.WindowDataset(source, columns=["image", "state"], frame_offsets={"image": [0, 1]}, cache=cache)
    return pw.WindowLoader(dataset, 8, shuffle=True, **workers)


def assert_same(batches, expected):
    for batch, other in zip(batches, expected, strict=True):
        assert all(torch.equal(batch[name], other[name]) for name in other)


@pytest.mark.parametrize("worker_type", ["thread", "process"])
def test_an_epoch_transfers_its_columns_once_and_the_next_nothing(s3, remote, tmp_path, worker_type):
    table, source = remote
    needed = sum(file.stat().st_size for file in table.files("*.blob"))
    for group in (pq.read_metadata(file).row_group(0) for file in table.files("*.parquet")):
        chunks = map(group.column, range(group.num_columns))
        needed += sum(chunk.total_compressed_size for chunk in chunks if chunk.path_in_schema != "unused")
    s3.control()
    running, local = (
        loader(source, pw.Cache(tmp_path, decoded=False), worker_type=worker_type),
        loader(table.path, None),
    )
    assert_same(running, local)
    assert needed * 0.95 <= sum(s3.control()["sent"].values()) <= needed * 1.2
    assert_same(running, local)
    list(loader(source, pw.Cache(tmp_path), worker_type=worker_type))
    assert s3.control()["requests"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_do_not_share_their_parents_connections(s3, remote, method):
    table, source = remote
    dataset = pw.WindowDataset(source, columns=["image", "state"], cache=pw.Cache(max_bytes=0))
    s3.control()
    expected = pw.WindowDataset(table.path, columns=["image", "state"])
    dataset[0]
    for number, batch in enumerate(DataLoader(dataset, 25, num_workers=2, multiprocessing_context=method)):
        assert torch.equal(
            batch["image"], torch.stack([sample["image"] for sample in expected[25 * number : 25 * number + 25]])
        )
        assert torch.equal(dataset[-number]["image"], expected[-number]["image"])
    counters = s3.control()
    assert counters["requests"] > counters["connections"] or not table.files("*.blob")


@pytest.mark.filterwarnings("ignore:The cache at")
def test_a_cache_a_tenth_of_the_table_gives_the_same_batches(remote, tmp_path):
    table, source = remote
    assert_same(loader(source, pw.Cache(tmp_path, 400_000)), loader(table.path, None))


@pytest.mark.parametrize("fault", ["503", "drop", "cut"])
@pytest.mark.slow
def test_passing_faults_change_no_batch(s3, remote, tmp_path, fault):
    table, source = remote
    s3.control(fault=fault, every=11)
    source = pw.Source(source.location.name, storage_options=s3.options)
    assert_same(loader(source, pw.Cache(tmp_path), num_workers=4), loader(table.path, None))
    assert s3.control()["faults"] > 0


@pytest.mark.slow
def test_a_lasting_outage_is_an_error_and_the_state_resumes(s3, remote, tmp_path):
    table, source = remote[0], pw.Source(remote[1].location.name, storage_options=s3.options, timeout=3)

    def make(source):
        masking = {"image": pw.EncodedImage(on_corrupt="mask")}
        dataset = pw.WindowDataset(
            source, columns=["image"], decode=masking, cache=pw.Cache(tmp_path / str(id(source)))
        )
        return pw.WindowLoader(dataset, 8, num_workers=0)

    running, seen = make(source), []
    with pytest.raises(
        pw.StorageError, match="Could not read .*s3://bucket.*resume from the last saved state"
    ) as caught:
        for batch in running:
            seen.append(batch)
            s3.control(fault="503", every=1)
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    s3.control(fault=None)
    resumed = make(remote[1])
    resumed.load_state_dict(running.state_dict())
    assert_same([*seen, *resumed], make(table.path))


def test_a_remote_video_is_fetched_once(s3, tmp_path):
    video = encode_video(0)
    source = pw.Source(s3.upload(video_table(tmp_path, {"x": video}), "video"), storage_options=s3.options)
    s3.control()
    for cache in (pw.Cache(tmp_path, decoded=False), pw.Cache(max_bytes=0)):
        batches = list(pw.WindowLoader(pw.WindowDataset(source, cache=cache), 9))
        assert torch.equal(torch.cat([batch["x"][:, 0] for batch in batches]), all_frames(video))
        # The check of the file's indexes reads its last 32 KiB too, which is all of so small a file.
        assert cache.max_bytes == 0 or s3.control()["sent"]["video"] < 1.2 * len(video) + len(video)


def test_a_pin_a_catalog_and_a_wrong_path_on_s3(s3, table):
    path = s3.upload(table, "warehouse/db.db/frames")
    assert_reads(pw.Source(path, storage_options=s3.options, pin="run"), table.rows)
    assert_reads(
        pw.Source("db.frames", catalog={"warehouse": "s3://bucket/warehouse", **s3.options}, tag="run"), table.rows
    )
    with pytest.raises(pw.TableError, match=f"a warehouse.*{path}"):
        pw.Source("s3://bucket/warehouse", storage_options=s3.options)


def test_secrets_reach_no_state_cache_log_or_repr(s3, table, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    table.write([{**frames([1], first=9)[0], "image": b"junk"}])  # so that there is something to log
    with rest_catalog(table, {TOKEN: {}}, s3.upload(table, "secrets"), s3.options) as options:
        source = pw.Source("db.frames", catalog=options(TOKEN), storage_options=s3.options)
        masking = {"image": pw.EncodedImage(on_corrupt="mask")}
        running = pw.WindowLoader(pw.WindowDataset(source, decode=masking, cache=pw.Cache(tmp_path / "cache")), 8)
        list(running)
        flags = [part for pair in options(TOKEN).items() for part in ("--catalog", "=".join(pair))]
        inspected = CliRunner().invoke(main, ["inspect", "db.frames", *flags]).output
        assert "'token': '***'" in inspected
        with pytest.raises(pw.StorageError) as refused:
            pw.Source("db.frames", catalog=options(TOKEN + "-expired"))
    shown = [source, vars(source), running, running.dataset, running.state_dict(), running.plan(), running.report()]
    ours = [record.getMessage() for record in caplog.records if record.name.startswith("paimon_windows")]
    assert ours
    texts = [repr(shown), inspected, *ours, *traceback.format_exception(refused.value)]
    texts += [str(path) + path.read_text("latin-1") for path in Path(tmp_path, "cache").rglob("*") if path.is_file()]
    assert not [text for text in texts if SECRET in text or TOKEN in text]


def field(name, index, kind):
    return {"name": "FIELD_REF", "fieldRef": {"index": index, "name": name, "type": kind}}


RESTRICTED = {
    "filter": [
        json.dumps(
            {
                "kind": "LEAF",
                "transform": field("episode_index", 0, "BIGINT"),
                "function": "GREATER_THAN",
                "literals": [1],
            }
        )
    ],
    "columnMasking": {"task": json.dumps({"name": "CONCAT", "inputs": ["****"]})},
}


@pytest.mark.parametrize("blob", [False, True])
@pytest.mark.parametrize("worker_type", ["thread", "process"])
def test_row_filters_and_masks_hold_through_a_cache_that_others_filled(s3, tmp_path, blob, worker_type):
    table = Table(tmp_path, blob=blob).write(frames([7, 9, 6, 8]), files=2)
    allowed = [{**row, "task": "****"} for row in table.rows if row["episode_index"] > 1]
    principals, states = {"owner": {}, "guest": RESTRICTED}, {}
    with rest_catalog(table, principals, s3.upload(table, f"rest-{blob}-{worker_type}"), s3.options) as options:
        for name, rows in [("owner", table.rows), ("guest", allowed)] * 2:
            dataset = pw.WindowDataset(pw.Source("db.frames", catalog=options(name)))
            running = pw.WindowLoader(dataset, 4, shuffle=True, worker_type=worker_type)
            assert sorted(samples_of(running), key=key) == plain(dataset[:]) == windows(rows)
            states[name] = running.state_dict()
        with pytest.raises(pw.CheckpointMismatch, match="row filters and masks"):
            running.load_state_dict(states["owner"])
        with pytest.raises(pw.ArgumentError, match="matches no row"):
            pw.WindowDataset(pw.Source("db.frames", catalog=options("guest"), where="task = 'task 2 v0'"))
        assert len(pw.WindowDataset(pw.Source("db.frames", catalog=options("guest")), group_key=None)[:]) == 14


def test_rules_that_change_during_a_run_are_an_error(table):
    principals = {"guest": {}}
    with rest_catalog(table, principals) as options:
        dataset = pw.WindowDataset(pw.Source("db.frames", catalog=options("guest")), cache=pw.Cache(max_bytes=0))
        principals["guest"] = RESTRICTED
        with pytest.raises(pw.TableError, match="row filters or masks .* have changed"):
            list(pw.WindowLoader(dataset, 4, worker_type="process"))


def test_a_read_that_fails_half_way_goes_on_where_it_was(table, monkeypatch):
    read, failures = reading.read, [2, 3]

    def flaky(table, split, columns, batch_rows):
        for number, batch in enumerate(read(table, split, columns, 3 + len(failures))):
            if failures and number == failures[0]:
                raise ConnectionResetError(failures.pop(0))
            yield batch

    dataset = pw.WindowDataset(table.path)
    monkeypatch.setattr(reading, "read", flaky)
    monkeypatch.setattr(small_splits, "MAX_FILE_BYTES", 0)
    assert plain(dataset[:]) == windows(table.rows)
    assert not failures
