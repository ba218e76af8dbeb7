"""Of two writers, one gets the name: on every storage that is written to without a declared single writer."""

import errno
import multiprocessing
import os
import subprocess
import time
from types import SimpleNamespace

import psutil
import pytest
from pypaimon.filesystem.local_file_io import LocalFileIO
from pypaimon.table.file_store_table import FileStoreTable

import paimon_windows as pw
from paimon_windows.table.paimon import exclusive
from tests.support.episodes import assert_whole, files_in, record
from tests.support.programs import code, finish
from tests.support.servers import s3_server

ALONE = {"single-writer": "true"}


@pytest.fixture(autouse=True)
def untried_storages(monkeypatch):
    monkeypatch.setattr(exclusive, "_ways", {})


@pytest.fixture
def no_hard_links(monkeypatch):
    def link(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", link)


def test_without_hard_links_a_lock_gives_each_name_to_one_process(tmp_path, monkeypatch, no_hard_links):
    rename, context = os.rename, multiprocessing.get_context("fork")
    monkeypatch.setattr(os, "rename", lambda *paths: (time.sleep(0.02), rename(*paths)))
    together, wins = context.Barrier(3), context.SimpleQueue()

    def race(name):
        for number in range(5):
            together.wait(60)
            if exclusive.create(LocalFileIO(), f"{tmp_path}/snapshot/snapshot-{number}", name):
                wins.put((f"snapshot-{number}", name))

    racers = [context.Process(target=race, args=(name,)) for name in "abc"]
    for step in ("start", "join"):
        for racer in racers:
            getattr(racer, step)()
    wins.put(None)
    stored = [(path.name, path.read_text()) for path in (tmp_path / "snapshot").iterdir()]
    assert len(stored) == 5
    assert sorted(iter(wins.get, None)) == sorted(stored)


def test_a_local_disk_without_hard_links_takes_every_change(tmp_path, no_hard_links):
    record(arm := tmp_path / "robots.db/arm", [0, 1])
    pw.Source(arm, pin="run")
    pw.delete_episodes(arm, [0])
    pw.expire(arm, older_than="0s")
    assert_whole(arm, {1: 1})
    assert pw.WindowDataset(pw.Source(arm, pin="run"), columns=["state"]).episodes == [0, 1]


@pytest.mark.parametrize("kind", ["cifs", "fuse.rclone"])
def test_a_mount_without_hard_links_needs_a_declared_single_writer(tmp_path, monkeypatch, no_hard_links, kind):
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: [SimpleNamespace(mountpoint="/", fstype=kind)])
    arm = tmp_path / "robots.db/arm"
    with pytest.raises(pw.TableError, match="cannot create a file exclusively.*single-writer"):
        record(arm, [0])
    assert not files_in(tmp_path)

    record(arm, [0, 1], storage_options=ALONE)
    before = files_in(tmp_path)
    changes = [
        lambda: record(arm, [2]),
        lambda: pw.set_labels(arm, {"episode_index": [0], "note": ["x"]}),
        lambda: pw.delete_episodes(arm, [0]),
        lambda: pw.compact(arm),
        lambda: pw.expire(arm, older_than="0s"),
    ]
    for change in changes:
        with pytest.raises(pw.TableError, match="single-writer"):
            change()
    assert files_in(tmp_path) == before
    assert_whole(arm, {0: 0, 1: 1}, options=ALONE)


@pytest.mark.slow
def test_a_server_that_ignores_the_condition_needs_a_declared_single_writer(bucket):
    bucket.control(ignores_conditions=True)
    table = "s3://bucket/lax.db/arm"
    with pytest.raises(pw.TableError, match="lax.db/arm cannot create a file exclusively"):
        record(table, [0], storage_options=bucket.options)
    declared = bucket.options | {"single-writer": True}
    assert record(table, [0, 1], storage_options=declared) == [0, 1]
    assert pw.WindowDataset(pw.Source(table, storage_options=bucket.options)).episodes == [0, 1]
    assert_whole(table, {0: 0, 1: 1}, options=declared)  # which writes the companions


@pytest.mark.slow
def test_every_spelling_of_an_s3_address_commits_to_the_same_table(bucket):
    table, options = "s3://bucket/lake/slashes.db/arm", bucket.options
    record("s3://bucket//lake/slashes.db//arm/", [0], storage_options=options)
    record("s3://bucket/lake//slashes.db/arm", [1], storage_options=options)
    record("slashes.arm", [2], catalog={"warehouse": "s3://bucket///lake/", **options})
    assert_whole(table, {0: 0, 1: 1, 2: 2}, options=options)
    # As a catalog's server may spell it.
    files = FileStoreTable.from_path(table, options).file_io
    assert exclusive.create(files, "s3://bucket/lake//slashes.db/arm/tag/tag-odd", "text")
    assert files.read_file_utf8(f"{table}/tag/tag-odd") == "text"


@pytest.mark.slow
def test_a_server_whose_certificate_the_machine_trusts_can_be_written(tmp_path, monkeypatch):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=127.0.0.1 -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    table = "s3://bucket/private.db/arm"
    with s3_server(certificate, key) as server:
        options = server.options | {"s3.endpoint": server.secure_endpoint}
        finish(code(f"from tests.support.episodes import record; record({table!r}, [0], storage_options={options})"))
        assert_whole(table, {0: 0}, options=server.options)
