"""The cache changes speed and never results, whatever happens to it."""

import errno
import itertools
import os
import pickle
import random
import shutil
import signal
import socket
import stat
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pyarrow as pa
import pytest
import torch
from click.testing import CliRunner

import paimon_windows as pw
from paimon_windows import runtime
from paimon_windows.cache.disk import DiskCache
from paimon_windows.cli.main import main
from paimon_windows.digests import digest
from paimon_windows.runtime import allowances, locks
from tests.support.programs import code, finish
from tests.support.reference import key, plain, samples_of, windows
from tests.support.tables import Table, column_table, encode, frame_schema, frames

WINDOWS = {"frame_offsets": {"image": [0, 1]}}
lossy = pytest.mark.filterwarnings("ignore:The cache at")


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """About 400 kB inline."""
    return Table(tmp_path_factory.mktemp("t")).write(frames([12] * 24, size=(20, 24)), files=12)


@pytest.fixture(scope="module")
def expected(table):
    return windows(table.rows, **WINDOWS)


def loader(table, *cache, workers=2, **settings):
    dataset = pw.WindowDataset(table.path, **WINDOWS, cache=pw.Cache(*cache, **settings))
    made = pw.WindowLoader(dataset, 8, shuffle=True, num_workers=workers)
    made.table, made.cache = table, pw.Cache(*cache, **settings)
    return made


def epoch(batches):
    return sorted(samples_of(batches), key=key)


def entries(directory):
    return list(Path(directory).glob("*/v*/*"))


def size(directory):
    """The disk that the entries really take."""
    taken = {}
    for path in entries(directory):
        with suppress(FileNotFoundError):
            status = path.stat()
            taken[status.st_ino] = 512 * status.st_blocks
    return sum(taken.values())


def assert_recovers(running, expected):
    """Once the trouble is over, one epoch of the same loader fills the cache, and the next needs nothing else."""
    assert epoch(running) == expected
    before = running.report()
    assert epoch(running) == expected
    after = running.report()
    assert (after.cache_misses, after.bytes_fetched) == (before.cache_misses, before.bytes_fetched)
    assert after.frames_decoded == before.frames_decoded or not after.frames_from_cache
    fresh = pw.WindowLoader(pw.WindowDataset(running.table.path, **WINDOWS, cache=running.cache), 8)
    assert epoch(fresh) == expected
    assert fresh.report().cache_misses == 0
    assert (fresh.report().frames_decoded == 0) == bool(running.cache.decoded)


PROGRAM = """
    import os, resource, signal, sys
    import paimon_windows as pw
    from paimon_windows.digests import digest
    from tests.support.reference import key, samples_of
    {setup}
    dataset = pw.WindowDataset(sys.argv[1], frame_offsets={{"image": [0, 1]}}, cache=pw.Cache(sys.argv[2], {max_bytes}))
    loader = pw.WindowLoader(dataset, 8, shuffle=True, seed=os.getpid())
    print("ready", flush=True)
    input()
    print(digest(sorted(samples_of(loader), key=key)), loader.report().cache_misses)
"""


def run_programs(table, directory, count=1, setup="", max_bytes=None):
    """Starts the processes, then lets them read an epoch at the same time."""
    text = PROGRAM.format(setup=setup, max_bytes=max_bytes)
    processes = [code(text, table.path, directory, stdin=subprocess.PIPE) for _ in range(count)]
    assert [process.stdout.readline() for process in processes] == ["ready\n"] * count
    for process in processes:
        process.stdin.write("\n")
        process.stdin.flush()
    return processes


def test_a_warm_cache_needs_no_data_file_and_an_append_invalidates_nothing(tmp_path):
    table = Table(tmp_path).write(frames([5, 6]), files=2)
    epoch(loader(table, tmp_path))
    for file in table.files():
        file.unlink()
    warm = loader(table.write(frames([4], first=2)), tmp_path, workers=0)
    assert epoch(warm) == windows(table.rows, **WINDOWS)
    assert (warm.report().cache_misses, warm.report().frames_decoded) == (1, 4)


def test_decode_options_never_share_frames(table, tmp_path):
    variants = [{}, {"mode": "L"}, {"size": (10, 12)}, {"size": (12, 10)}, {"dtype": torch.float32}]
    for options in variants * 2:
        cached, uncached = (
            pw.WindowDataset(table.path, decode={"image": pw.EncodedImage(**options)}, cache=cache)[:3]
            for cache in (pw.Cache(tmp_path, decoded=True), pw.Cache(max_bytes=0))
        )
        assert plain(cached) == plain(uncached)


def test_it_is_private_to_its_user(table, tmp_path):
    tmp_path.chmod(0o777)
    epoch(loader(table, tmp_path))
    modes = {stat.S_IMODE(path.lstat().st_mode) for path in tmp_path.rglob("*") if not path.is_symlink()}
    assert modes == {0o700, 0o600}


def test_another_users_folder_is_not_trusted(table, expected, tmp_path, monkeypatch):
    (tmp_path / "paimon-windows-4242").mkdir()
    monkeypatch.setattr(os, "getuid", lambda: 4242)
    with pytest.warns(pw.PaimonWindowsWarning, match="belongs to user"):
        assert epoch(loader(table, tmp_path)) == expected
    assert not entries(tmp_path)


@pytest.mark.parametrize("decoded", [False, True])
@pytest.mark.parametrize("held_bytes", [allowances.HELD_BYTES, 800_000])
def test_a_table_ten_times_the_budget_gives_the_same_batches(table, tmp_path, monkeypatch, held_bytes, decoded):
    monkeypatch.setattr(allowances, "HELD_BYTES", held_bytes)
    budget = sum(file.stat().st_size for file in table.files()) // 10
    with pytest.warns(pw.PaimonWindowsWarning, match="too small"):
        tight = loader(table, tmp_path, budget, decoded, workers=0)
        for batch, roomy in zip(tight, loader(table), strict=True):
            assert plain(batch) == plain(roomy)
            assert size(tmp_path) <= budget
    assert tight.report().cache_misses < len(tight) * 8 / 2  # far fewer than a read for each window


@pytest.mark.slow
def test_processes_read_each_split_once_between_them(table, expected, tmp_path):
    results = [finish(process).split() for process in run_programs(table, tmp_path, 3)]
    assert [result for result, _ in results] == [digest(expected)] * 3
    assert sum(int(misses) for _, misses in results) == 12


@pytest.mark.slow
def test_processes_evict_each_others_blocks_safely_and_within_the_budget(table, expected, tmp_path):
    setup = "from paimon_windows.runtime import allowances; allowances.HELD_BYTES = 400_000"
    processes = run_programs(table, tmp_path, 2, setup, max_bytes=300_000)
    budget = DiskCache(pw.Cache(tmp_path))
    while any(process.poll() is None for process in processes):
        with budget.lock("ledger"):
            assert size(tmp_path) <= 300_000
        time.sleep(0.02)
    assert [finish(process).split()[0] for process in processes] == [digest(expected)] * 2


@pytest.mark.slow
@pytest.mark.parametrize(("call", "count"), [("replace", 7), ("pwrite", 40)])
def test_a_process_killed_mid_write_leaves_nothing_wrong_or_locked(table, expected, tmp_path, call, count):
    setup = f"""
    real, calls = os.{call}, iter(range(-{count}, 10**6))
    def dying(*arguments):
        if "index" in str(arguments[1]) or next(calls):
            return real(*arguments)
        os.kill(os.getpid(), signal.SIGKILL)
    os.{call} = dying"""
    (process,) = run_programs(table, tmp_path, setup=setup)
    finish(process, succeeds=False)
    assert process.returncode == -signal.SIGKILL
    assert epoch(loader(table, tmp_path)) == expected


def truncate(path, rng):
    os.truncate(path, rng.randrange(path.stat().st_size))


def zero_a_page(path, rng):
    with path.open("r+b") as file:
        file.seek(rng.randrange(path.stat().st_size) // 4096 * 4096)
        file.write(bytes(min(4096, path.stat().st_size - file.tell())))


def scramble(path, rng):
    path.write_bytes(rng.randbytes(path.stat().st_size))


@lossy
@pytest.mark.parametrize("damage", [truncate, zero_a_page, scramble])
@pytest.mark.parametrize("share", [0.4, 1])
def test_damaged_entries_are_made_again(table, expected, tmp_path, damage, share):
    epoch(loader(table, tmp_path))
    rng = random.Random(0)
    for path in sorted(entries(tmp_path)):
        if rng.random() < share:
            damage(path, rng)
    assert epoch(loader(table, tmp_path)) == expected
    healed = loader(table, tmp_path)
    assert epoch(healed) == expected
    assert healed.report().frames_decoded == 0


@lossy
@pytest.mark.parametrize("decoded", [False, True])
def test_truncation_under_a_running_loader(table, expected, tmp_path, decoded):
    running = loader(table, tmp_path, decoded=decoded, workers=0)

    def batches():
        for batch in running:
            yield batch
            for path in entries(tmp_path):
                os.truncate(path, path.stat().st_size // 2)

    assert epoch(batches()) == expected
    epoch(loader(table, tmp_path, decoded=decoded))  # the running one has its numbers in memory, and never looks again
    assert_recovers(running, expected)


@lossy
@pytest.mark.parametrize("decoded", [False, True])
@pytest.mark.parametrize("way", ["rm", "clear"])
def test_deletion_under_a_running_loader(table, expected, tmp_path, decoded, way):
    running = loader(table, tmp_path / "cache", decoded=decoded)

    def batches():
        for batch in running:
            yield batch
            if way == "rm":
                shutil.rmtree(tmp_path / "cache", ignore_errors=True)
            else:
                assert CliRunner().invoke(main, ["cache", "clear", "--cache-dir", tmp_path / "cache"]).exit_code == 0

    assert epoch(batches()) == expected
    assert_recovers(running, expected)


def test_frames_that_are_damaged_after_they_were_read_are_decoded_again(table, expected, tmp_path):
    running = loader(table, tmp_path)
    assert epoch(running) == epoch(running) == expected
    decoded, (first, second, *others) = running.report().frames_decoded, sorted(tmp_path.rglob("frames-*"))
    first.write_bytes(second.read_bytes())  # whole frames, in the wrong place
    for path in others:
        with path.open("r+b") as file:
            file.seek(-5, os.SEEK_END)
            file.write(b"wrong")
    assert epoch(running) == expected
    assert running.report().frames_decoded - decoded >= 12 + len(others)
    assert_recovers(running, expected)


@pytest.fixture
def small_disk(tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "none", tmp_path], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


@pytest.mark.parametrize("decoded", [False, True])
def test_a_disk_that_fills_up_and_then_is_read_only(table, expected, small_disk, decoded):
    running = loader(table, small_disk, 10**9, decoded)
    with pytest.warns(pw.PaimonWindowsWarning, match="No space left"):
        batches = iter(running)
        first = next(batches)
        with suppress(OSError):
            (small_disk / "filler").write_bytes(bytes(2 << 20))
        assert epoch([first, *batches]) == epoch(running) == expected
    (small_disk / "filler").unlink()
    assert_recovers(running, expected)
    for path in entries(small_disk)[::2]:
        path.unlink()
    subprocess.run(["mount", "--bind", "-o", "ro", small_disk, small_disk], check=True)
    try:
        with pytest.warns(pw.PaimonWindowsWarning, match="Read-only"):
            assert epoch(loader(table, small_disk, 10**9, decoded)) == expected
    finally:
        subprocess.run(["umount", "--lazy", small_disk], check=True)


def test_a_disk_that_is_full_when_a_pass_begins_is_used_as_soon_as_it_is_cleared(table, expected, small_disk):
    running = loader(table, small_disk, 10**9, workers=0)
    with suppress(OSError):
        (small_disk / "filler").write_bytes(bytes(2 << 20))
    with pytest.warns(pw.PaimonWindowsWarning, match="No space left"):
        batches = iter(running)
        seen = [next(batches)]
    (small_disk / "filler").unlink()
    time.sleep(0.2)
    assert epoch([*seen, *batches]) == expected
    assert len(list(small_disk.rglob("frames-*"))) == 24


def test_a_folder_that_cannot_be_made(table, expected, tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(pw.PaimonWindowsWarning, match="cannot be used.*Cache"):
        assert epoch(loader(table, tmp_path / "file" / "cache")) == expected


@pytest.mark.slow
def test_a_suspended_holder_of_locks_costs_one_wait_in_all(table, expected, tmp_path, monkeypatch):
    program = """
        import contextlib, os, signal, sys
        import paimon_windows as pw
        member = pw.WindowDataset(sys.argv[1], cache=pw.Cache(sys.argv[2]))._member
        with contextlib.ExitStack() as held:
            for name in ["ledger", *(each.split.key for each in member.splits)]:
                held.enter_context(member.cache.disk.lock(name))
            print("holding", flush=True)
            os.kill(os.getpid(), signal.SIGSTOP)
    """
    holder, pauses = code(program, table.path, tmp_path), []
    try:
        assert holder.stdout.readline() == "holding\n"
        clock = SimpleNamespace(time=time.time, sleep=lambda seconds: pauses.append(seconds) or time.sleep(seconds))
        monkeypatch.setattr(locks, "time", clock)
        running = loader(table, tmp_path, workers=0)
        assert epoch(running) == expected
        assert 0 < sum(pauses) < 9 * locks.STALE_SECONDS  # by up to eight threads at once, and for 13 locks
        assert_recovers(running, expected)
    finally:
        holder.send_signal(signal.SIGCONT)
    finish(holder)


def test_a_lock_is_respected_for_as_long_as_its_holder_works(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "STALE_SECONDS", 0.8)
    inside = []

    def work(number):
        with runtime.file_lock(str(tmp_path / "lock")):
            for _ in range(150 if not inside else 1):
                inside.append(number)
                runtime.check()
                time.sleep(0.01)

    runtime.each(work, range(3), 3, "", 0)
    assert len(list(itertools.groupby(inside))) == 3
    assert not list(tmp_path.iterdir())


def test_the_budget_counts_the_disk_that_small_files_really_take(tmp_path):
    disk = DiskCache(pw.Cache(tmp_path, 2_000_000))
    assert all(disk.put(f"block-owner-{number:06x}", bytes(900)) for number in range(2000))
    really = int(subprocess.check_output(["du", "-sk", disk.root]).split()[0]) * 1024
    assert 1_700_000 < really <= 2_000_000


def test_nodes_share_nothing_on_a_network_file_system(table, expected, tmp_path, monkeypatch):
    mounts = [*psutil.disk_partitions(all=True), SimpleNamespace(mountpoint=str(tmp_path.resolve()), fstype="nfs4")]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    with pytest.warns(pw.PaimonWindowsWarning, match=r"network file system \(nfs4\).*local disk") as warned:
        monkeypatch.setattr(socket, "gethostname", lambda: "node-a")
        first = loader(table, tmp_path / "home")
        assert epoch(first) == expected
        monkeypatch.setattr(socket, "gethostname", lambda: "node-b")
        second = pickle.loads(pickle.dumps(first.dataset))
        assert epoch(on_other_node := pw.WindowLoader(second, 8)) == expected
    assert len(warned) == 1
    assert on_other_node.report().cache_misses == 12
    assert sorted(path.name[-6:] for path in (tmp_path / "home").iterdir()) == ["node-a", "node-b"]
    assert runtime.shared_file_system(tmp_path.parent) is None


def test_a_file_that_cannot_be_deleted_does_not_stop_eviction(tmp_path, monkeypatch):
    disk, unlink = DiskCache(pw.Cache(tmp_path, 200_000)), os.unlink
    Path(disk.path(".nfs0001")).write_bytes(bytes(10_000))

    def refusing(path):
        if ".nfs" in str(path):
            raise OSError(errno.EBUSY, "Device or resource busy")
        unlink(path)

    monkeypatch.setattr(os, "unlink", refusing)
    assert all(disk.put(f"block-owner-{number:06x}", bytes(10_000)) for number in range(60))
    assert size(tmp_path) <= 200_000
    assert os.path.exists(disk.path(".nfs0001"))


@pytest.mark.slow
def test_a_mixtures_members_share_one_allowance_of_files_and_of_memory(tmp_path):
    table = Table(tmp_path, blob=True).write(frames([3] * 24), files=24)
    inline = column_table(tmp_path / "inline", [bytes([n]) * 100_000 for n in range(100)])
    program = """
        import os, resource, sys
        import pyarrow
        import paimon_windows as pw

        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        blobs = pw.Mixture([pw.WindowDataset(sys.argv[1], columns=["image"]) for _ in range(12)])
        print(max(len(os.listdir("/dev/fd")) for _ in pw.WindowLoader(blobs, 32, shuffle=True, num_workers=2)))
        pw.runtime.allowances.HELD_BYTES = 24_000_000
        raw = [pw.WindowDataset(sys.argv[2], decode={"x": bytes}, cache=pw.Cache(max_bytes=0)) for _ in range(12)]
        print(max(pyarrow.total_allocated_bytes() for _ in pw.WindowLoader(pw.Mixture(raw), 100, num_workers=0)))
    """
    files, memory = map(int, finish(code(program, table.path, inline.path)).split())
    assert 32 < files < 80
    assert 5_000_000 < memory < 50_000_000  # of 120 MB


def test_a_column_that_holds_no_images_does_not_spoil_reading_another(tmp_path):
    rows = [{**row, "lidar": b"123"} for row in frames([5])]
    path = Table(tmp_path, frame_schema(lidar=pa.binary())).write(rows).path
    means = [
        pw.WindowDataset(path, cache=pw.Cache(tmp_path / str(each), decoded=each)).stats(["image"])["image"].mean
        for each in (False, True, "auto")
    ]
    assert plain(means) == plain(means[:1]) * 3


def test_a_long_fill_shows_progress(table, tmp_path, monkeypatch, capsys):
    loader(table, tmp_path / "quick").dataset[0]
    assert not capsys.readouterr().err
    monkeypatch.setattr(sys.modules["paimon_windows.runtime.progress"], "DELAY_SECONDS", 0)
    loader(table, tmp_path / "slow").dataset[0]
    shown = capsys.readouterr().err
    assert "Indexing" in shown
    assert "Fetching" in shown


@lossy
@pytest.mark.parametrize("when", ["between runs", "during a run"])
def test_a_lost_frame_that_was_nearly_black_is_not_served_as_black(tmp_path, when):
    pixels = np.zeros((8, 64, 64), np.uint8)
    pixels[:, 20, 33] = 1
    path = column_table(tmp_path, [encode(frame) for frame in pixels]).path
    dataset = pw.WindowDataset(path, cache=pw.Cache(tmp_path, decoded=True))
    dataset[:7]
    (shard,) = tmp_path.rglob("frames-*")
    whole = shard.stat().st_size
    os.truncate(shard, 100)
    if when == "between runs":
        os.truncate(shard, whole)
        dataset = pw.WindowDataset(path, cache=pw.Cache(tmp_path, decoded=True))
    assert [dataset[index]["x"][0, 0].tolist() for index in range(7, -1, -1)] == pixels.tolist()


def test_a_smaller_budget_shrinks_a_full_cache(table, tmp_path):
    epoch(loader(table, tmp_path))
    assert size(tmp_path) > 600_000
    loader(table, tmp_path, 600_000)
    assert 200_000 < size(tmp_path) <= 600_000


def test_frames_from_another_version_of_a_codec_are_decoded_again(table, tmp_path, monkeypatch):
    def decodes():
        dataset = pw.WindowDataset(table.path, cache=pw.Cache(tmp_path / "cache", decoded=True))
        list(loader := pw.WindowLoader(dataset, 8, num_workers=0))
        return loader.report().frames_decoded

    assert (decodes(), decodes()) == (288, 0)
    monkeypatch.setattr("paimon_windows.dataset.columns.pixels.CODEC_VERSIONS", ["another"])
    assert decodes() == 288
