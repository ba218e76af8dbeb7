"""The bytes of BLOB columns: what is requested of S3, what the cache holds of it, and what a local read takes."""

import os
import random
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import paimon_windows as pw
from paimon_windows.cache.active_policies import CachePolicies
from paimon_windows.cache.ledger import Ledger
from paimon_windows.cache.policy import Policy, Shares
from paimon_windows.cache.store import pages
from paimon_windows.cache.store.hints import ReadHints
from paimon_windows.loader import cache_manager
from paimon_windows.plan import staggered
from paimon_windows.runtime import allowances
from paimon_windows.table import snapshot
from paimon_windows.table.blobs import blob_files
from paimon_windows.table.blobs.file_ends import FileEnd
from paimon_windows.table.paimon.plain_append import append
from tests.cache.test_cache import scramble, size, truncate, zero_a_page

EPISODES, LENGTH, VALUE_BYTES = 6, 300, 5000
PIECES = EPISODES * LENGTH // 30
TABLE_BYTES = EPISODES * LENGTH * VALUE_BYTES


def value(episode, frame, length=VALUE_BYTES):
    return f"{episode} {frame} ".encode().ljust(length, b".")


def write(folder, files, value_of=value):
    """`files` has the episode and the frame of each row of each file."""
    parts = []
    for keys in files:
        episodes, frames = zip(*keys, strict=True)
        cells = pa.array([value_of(*key) for key in keys], pa.large_binary())
        parts.append(pa.table({"episode_index": episodes, "frame_index": frames, "x": cells}))
    return append(folder, "db.t", parts)


def by_episode(episodes, length):
    return [[(episode, frame) for frame in range(length)] for episode in range(episodes)]


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return write(tmp_path_factory.mktemp("pages"), by_episode(EPISODES, LENGTH))


@pytest.fixture(scope="module")
def remote(table, s3):
    return pw.Source(s3.upload(SimpleNamespace(path=str(table)), "pages"), storage_options=s3.options)


@pytest.fixture
def as_if_remote(monkeypatch):
    """Local tables go through pages, which spares a test the server."""
    monkeypatch.setattr(snapshot, "local_path", lambda uri: None)


@pytest.fixture(autouse=True)
def few_open_pieces(monkeypatch):
    monkeypatch.setattr(staggered, "OPEN_PIECES", 8)
    monkeypatch.setattr(cache_manager, "_LEAST_WINDOWS", 32)


def dataset(source, cache, offsets=(-1, 0), **options):
    return pw.WindowDataset(source, frame_offsets={"x": offsets}, decode={"x": bytes}, cache=cache, **options)


def read_and_check(loader, offsets=(-1, 0), each_step=lambda: None):
    for batch in loader:
        keys = zip(batch["episode_index"].tolist(), batch["frame_index"].tolist(), strict=True)
        assert batch["x"] == [[value(episode, frame + offset) for offset in offsets] for episode, frame in keys]
        each_step()


@pytest.mark.parametrize(
    ("offsets", "workers"),
    [
        ((-1, 0), {"num_workers": 2}),
        pytest.param((0,), {"num_workers": 0}, marks=pytest.mark.slow),
        pytest.param((-6, -3, 0), {"num_workers": 2, "worker_type": "process"}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_with_the_room_that_it_states_a_piece_is_one_request_and_goes_when_it_closes(
    s3, remote, tmp_path, monkeypatch, offsets, workers
):
    def loader(cache):
        return pw.WindowLoader(dataset(remote, cache, offsets), 4, shuffle=True, **workers)

    stated = loader(pw.Cache(tmp_path)).report()
    assert stated.cache_open_bytes < 0.5 * TABLE_BYTES < TABLE_BYTES < stated.cache_table_bytes < 1.3 * TABLE_BYTES
    evictions, sizes, evict = [], [], Ledger._evict
    monkeypatch.setattr(Ledger, "_evict", lambda *given: evictions.append(1) or evict(*given))
    running = loader(pw.Cache(tmp_path, stated.cache_open_bytes))
    s3.control()
    read_and_check(running, offsets, lambda: sizes.append(size(tmp_path)))
    counters = s3.control()

    with_tails = TABLE_BYTES * (1 - offsets[0] / 30)
    assert TABLE_BYTES < counters["sent"]["blob"] < 1.1 * with_tails
    processes = 4 if "worker_type" in workers else 1  # each of which asks once for the size of a file
    assert counters["requests"] <= 1.1 * PIECES + (1 + processes) * EPISODES
    assert stated.cache_open_bytes / 3 < max(sizes) <= stated.cache_open_bytes
    assert not evictions


@pytest.mark.filterwarnings("ignore:The cache at")
def test_a_uniform_order_fetches_only_its_own_values_of_the_pages_that_are_not_kept(s3, remote, tmp_path):
    batches = iter(pw.WindowLoader(dataset(remote, pw.Cache(tmp_path, 300_000)), 8, shuffle="uniform", num_workers=0))
    next(batches)
    s3.control()
    for _ in range(4):
        next(batches)
    own_bytes = 32 * 2 * VALUE_BYTES  # of which whole pages would be 15 times as much
    assert own_bytes / 2 < s3.control()["sent"]["blob"] < 3 * own_bytes


def test_a_first_batch_does_not_wait_for_whole_pages(s3, remote, tmp_path, monkeypatch):
    monkeypatch.setattr(pages, "_URGENT_BYTES", 100_000)
    loader = pw.WindowLoader(dataset(remote, pw.Cache(tmp_path)), 4, shuffle=True, num_workers=0)
    s3.control()
    next(iter(loader))
    counters = s3.control()
    assert counters["sent"]["blob"] < 1.5 * 4 * 2 * VALUE_BYTES
    assert counters["requests"] <= 4 * 3  # a file's size, its index and the values


@pytest.mark.parametrize(("length", "count"), [(130, 1), (2000, 4), (16_000, 8), (100_000, 24)])
def test_a_page_has_several_pieces_of_small_values_and_part_of_one_of_large(tmp_path, as_if_remote, length, count):
    path = write(tmp_path, by_episode(1, 240), lambda *key: value(*key, length))
    samples = dataset(path, pw.Cache(tmp_path / "cache"), (0,))[:]
    assert [sample["x"] for sample in samples] == [[value(0, frame, length)] for frame in range(240)]
    assert len(list((tmp_path / "cache").rglob("page-*"))) == count


def test_a_first_file_without_values_does_not_make_pages_large(tmp_path, as_if_remote):
    path = write(tmp_path, by_episode(2, 240), lambda episode, frame: value(episode, frame, 16_000) * episode)
    dataset(path, pw.Cache(tmp_path / "cache"), (0,))[240:]
    assert len(list((tmp_path / "cache").rglob("page-*"))) == 8


def swap(path, rng):
    path.write_bytes(rng.choice(sorted(path.parent.glob("page-*"))).read_bytes())


@pytest.mark.parametrize("damage", [truncate, zero_a_page, scramble, swap])
def test_a_damaged_page_is_fetched_again(table, tmp_path, as_if_remote, damage):
    loader = pw.WindowLoader(dataset(pw.Source(table, episodes=[0]), pw.Cache(tmp_path)), 64, num_workers=0)
    read_and_check(loader)
    rng = random.Random(0)
    for path in sorted(tmp_path.rglob("page-*")):
        damage(path, rng)
    read_and_check(loader)
    misses = loader.report().cache_misses
    read_and_check(loader)
    assert loader.report().cache_misses == misses > 10


def test_any_rows_of_any_selection_come_right_from_pages_that_others_have_written(tmp_path, as_if_remote):
    """The rows lie in order, across two files, interleaved and backwards, and some are null."""
    first, second, third, fourth = by_episode(4, 70)
    interleaved = [key for pair in zip(second, third, strict=True) for key in pair]
    files = [first[:30], first[30:] + interleaved, fourth[:30] + fourth[60:] + fourth[59:29:-1]]

    def value_of(episode, frame):
        return None if frame % 17 == 13 else value(episode, frame)

    path = write(tmp_path, files, value_of)
    rng = random.Random(0)
    for where in (None, "frame_index != 30", "frame_index >= 7", "frame_index < 30 OR frame_index > 40"):
        for offsets in ((0, 1), (0, 9)):
            source = pw.Source(path, where=where)
            member = dataset(source, pw.Cache(tmp_path / "cache"), offsets, gaps="split")._member
            stored = [key for each in member.splits for keys in files if len(keys) == each.rows for key in keys]
            payloads = member.columns["x"]._payloads
            nothing_kept = {footprint.owner: Shares(0, 1) for footprint in payloads.footprints()}
            with CachePolicies({member.cache.disk.directory: Policy(nothing_kept, in_pieces=True)}).followed():
                for start in rng.sample(range(len(member.frames) - 3), 60):
                    rows = sorted(member.frames.rows(np.arange(start, start + rng.randint(1, 3))).tolist())
                    assert payloads.read(rows, ReadHints()) == [value_of(*stored[row]) for row in rows]
                    for page in (tmp_path / "cache").rglob("page-*"):
                        if rng.random() < 0.2:
                            page.unlink()


def test_a_local_window_is_one_read_and_no_index_is_read_twice(table, tmp_path, monkeypatch):
    monkeypatch.setattr(allowances.FILES, "_limit", lambda: 2)
    loader = pw.WindowLoader(dataset(table, pw.Cache(tmp_path)), 8, shuffle="uniform", num_workers=0)
    indexes, reads, read_end, pread = Counter(), [], FileEnd.__init__, os.pread
    monkeypatch.setattr(FileEnd, "__init__", lambda *given: indexes.update([given[4]]) or read_end(*given))
    monkeypatch.setattr(os, "pread", lambda *given: reads.append(1) or pread(*given))
    read_and_check(loader)
    assert list(indexes.values()) == [1] * EPISODES
    assert 0.9 * len(loader.dataset) < len(reads) <= len(loader.dataset) + EPISODES
    assert size(tmp_path) < 50_000
    assert loader.report().cache_table_bytes == 0


@given(st.lists(st.one_of(st.just(blob_files.NULL_LENGTH), st.integers(16, 2**40)), min_size=1), st.binary(max_size=40))
def test_an_index_that_pypaimon_packs_is_read_and_junk_is_not(lengths, junk):
    end = blob_files.end_of_file(lengths)
    file_size = sum(length for length in lengths if length > 0) + len(end)
    assert len(end) <= blob_files.most_index_bytes(len(lengths), file_size)
    assert blob_files.record_lengths(end[:-5], file_size).tolist() == lengths
    assert blob_files.record_lengths(end[:-5] + b"\x80", file_size + 1) is None
    assert blob_files.record_lengths(junk, 2**62) is None
