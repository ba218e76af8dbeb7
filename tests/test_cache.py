"""The cache changes speed and never results, whatever happens to it."""

import os
import random
import shutil
import signal
import stat
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch

import paimon_windows as pw
from paimon_windows.digests import digest
from paimon_windows.store import blocks, context, folder

from .support.programs import code, finish
from .support.reference import key, plain, samples_of, windows
from .support.tables import Table, column_table, encode, frames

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
    return pw.WindowLoader(dataset, 8, shuffle=True, num_workers=workers)


def epoch(batches):
    return sorted(samples_of(batches), key=key)


def entries(directory):
    return list(Path(directory).glob("*/v*/*"))


def size(directory):
    total = 0
    for path in entries(directory):
        with suppress(FileNotFoundError):
            total += path.stat().st_size
    return total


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


def test_decoded_frames_are_kept_only_if_they_fit(table, tmp_path):
    for name, budget, setting, kept in (
        ("a", 10**7, "auto", True),
        ("b", 6 * 10**5, "auto", False),
        ("c", None, False, False),
    ):
        epoch(loader(table, tmp_path / name, budget, setting))
        assert any(path.name.startswith("frames-") for path in entries(tmp_path / name)) == kept


def test_the_default_budget_follows_the_free_disk(tmp_path):
    assert folder.Folder(pw.Cache(tmp_path)).budget == pytest.approx(shutil.disk_usage(tmp_path).free / 2, rel=0.05)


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
@pytest.mark.parametrize("held_bytes", [blocks.HELD_BYTES, 400_000])
def test_a_table_ten_times_the_budget_gives_the_same_batches(table, tmp_path, monkeypatch, held_bytes, decoded):
    monkeypatch.setattr(blocks, "HELD_BYTES", held_bytes)
    budget = sum(file.stat().st_size for file in table.files()) // 10
    with pytest.warns(pw.PaimonWindowsWarning, match="too small"):
        tight = loader(table, tmp_path, budget, decoded, workers=0)
        for batch, roomy in zip(tight, loader(table), strict=True):
            assert plain(batch) == plain(roomy)
            assert size(tmp_path) <= budget
    assert tight.report().cache_misses < len(tight) * 8 / 2  # far fewer than a read for each window


def test_processes_read_each_split_once_between_them(table, expected, tmp_path):
    results = [finish(process).split() for process in run_programs(table, tmp_path, 3)]
    assert [result for result, _ in results] == [digest(expected)] * 3
    assert sum(int(misses) for _, misses in results) == 12


def test_processes_evict_each_others_blocks_safely_and_within_the_budget(table, expected, tmp_path):
    processes = run_programs(table, tmp_path, 2, "pw.store.blocks.HELD_BYTES = 200_000", max_bytes=150_000)
    budget = folder.Folder(pw.Cache(tmp_path))
    while any(process.poll() is None for process in processes):
        with budget.lock("budget", "", context.ReadContext()):
            assert size(tmp_path) <= 150_000
        time.sleep(0.02)
    assert [finish(process).split()[0] for process in processes] == [digest(expected)] * 2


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
    def batches():
        for batch in loader(table, tmp_path, decoded=decoded, workers=0):
            yield batch
            for path in entries(tmp_path):
                os.truncate(path, path.stat().st_size // 2)

    assert epoch(batches()) == expected


@lossy
@pytest.mark.parametrize("decoded", [False, True])
def test_deletion_under_a_running_loader(table, expected, tmp_path, decoded):
    def batches():
        for batch in loader(table, tmp_path / "cache", decoded=decoded):
            yield batch
            shutil.rmtree(tmp_path / "cache", ignore_errors=True)

    assert epoch(batches()) == expected


@pytest.fixture
def small_disk(tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=200k", "none", tmp_path], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


@pytest.mark.parametrize("decoded", [False, True])
def test_a_disk_that_fills_up_and_then_is_read_only(table, expected, small_disk, decoded):
    with pytest.warns(pw.PaimonWindowsWarning, match="No space left"):
        assert epoch(loader(table, small_disk, 10**9, decoded)) == expected
    subprocess.run(["mount", "--bind", "-o", "ro", small_disk, small_disk], check=True)
    try:
        with pytest.warns(pw.PaimonWindowsWarning, match="Read-only"):
            assert epoch(loader(table, small_disk, 10**9, decoded)) == expected
    finally:
        subprocess.run(["umount", "--lazy", small_disk], check=True)


def test_a_folder_that_cannot_be_made(table, expected, tmp_path):
    (tmp_path / "file").touch()
    with pytest.warns(pw.PaimonWindowsWarning, match="cannot be used.*Cache"):
        assert epoch(loader(table, tmp_path / "file" / "cache")) == expected


def test_a_lock_whose_holder_is_stuck_is_passed_by(table, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "LOCK_PATIENCE_SECONDS", 0.2)
    running = loader(table, tmp_path)
    rows = running.dataset._feed.rows
    with rows.folder.lock("split", rows.splits[0].split.key, context.ReadContext()):
        assert epoch(running) == expected


def test_a_long_fill_shows_progress(table, tmp_path, monkeypatch, capsys):
    loader(table, tmp_path / "quick").dataset[0]
    assert not capsys.readouterr().err
    monkeypatch.setattr(context, "PROGRESS_DELAY_SECONDS", 0)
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
    os.truncate(shard, 4096)
    if when == "between runs":
        os.truncate(shard, whole)
        dataset = pw.WindowDataset(path, cache=pw.Cache(tmp_path, decoded=True))
    assert [dataset[index]["x"][0, 0].tolist() for index in range(7, -1, -1)] == pixels.tolist()


def test_a_smaller_budget_shrinks_a_full_cache(table, tmp_path):
    epoch(loader(table, tmp_path))
    assert size(tmp_path) > 600_000
    loader(table, tmp_path, 600_000)
    assert 300_000 < size(tmp_path) <= 600_000
