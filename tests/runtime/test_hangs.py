"""Nothing hangs: not on stalled storage, not on a dead worker, and not at exit. Deadlines here only catch hangs."""

import gc
import json
import os
import signal
import subprocess
import threading
import time

import numpy as np
import pytest

import paimon_windows as pw
from paimon_windows import runtime
from paimon_windows.runtime import jobs
from tests.support.programs import ROOT, code, finish, start
from tests.support.reference import plain, samples_of, windows
from tests.support.tables import Table, frames

HANG_SECONDS = 15  # the S3 client alone would take minutes


@pytest.fixture(scope="module")
def remote(s3, tmp_path_factory):
    table = Table(tmp_path_factory.mktemp("t"), blob=True).write(frames([4] * 24), files=24)
    return table, s3.upload(table, "stalling")


@pytest.fixture
def stall(s3):
    def begin(part=""):
        s3.control(fault="stall", stalled=part)

    yield begin
    s3.control(fault=None)


STALLED = """
    import json, sys
    import paimon_windows as pw

    path, options, cache, way, workers = sys.argv[1:]
    source = pw.Source(path, storage_options=json.loads(options))
    if way != "open":
        loader = pw.WindowLoader(pw.WindowDataset(source, cache=pw.Cache(cache)), 1, **json.loads(workers))
        loader.report()
    print("ready", flush=True)
    input()
    try:
        if way == "open":
            pw.WindowDataset(source)
        held = iter(loader)
        for batch in held if way == "exit" else loader:
            if way in ("break", "exit"):
                input()
                break
    except KeyboardInterrupt:
        pass
    sys.exit(7)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("way", "workers"),
    [
        ("ctrl-c", {"num_workers": 0}),
        ("ctrl-c", {"num_workers": 2, "worker_type": "process"}),
        ("break", {"num_workers": 2}),
        ("exit", {"num_workers": 2}),
        ("open", {}),
    ],
    ids=str,
)
def test_a_stalled_s3_holds_up_neither_ctrl_c_nor_break_nor_exit(s3, remote, stall, tmp_path, way, workers):
    arguments = remote[1], json.dumps(s3.options), tmp_path, way, json.dumps(workers)
    process = code(STALLED, *arguments, stdin=subprocess.PIPE, start_new_session=True)
    try:
        assert process.stdout.readline() == "ready\n"
        stall("manifest/manifest-" if way == "open" else ".parquet")
        print(file=process.stdin, flush=True)
        while not s3.control()["faults"]:
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.2)
        if way in ("break", "exit"):
            print(file=process.stdin, flush=True)
        else:
            os.killpg(process.pid, signal.SIGINT)
        assert process.wait(HANG_SECONDS) == 7
        assert "Traceback" not in process.stderr.read()
    finally:
        process.kill()


@pytest.mark.slow
@pytest.mark.parametrize("workers", [{"num_workers": 0}, {"num_workers": 2}, {"worker_type": "process"}], ids=str)
@pytest.mark.parametrize("files", [".parquet", ".blob"])
def test_a_stall_ends_in_an_error_and_the_same_loader_goes_on(s3, remote, stall, tmp_path, workers, files):
    source = pw.Source(remote[1], storage_options=s3.options, timeout=2)
    loader, seen = pw.WindowLoader(pw.WindowDataset(source, cache=pw.Cache(tmp_path)), 2, **workers), []
    loader.report()
    stall(files)
    with pytest.raises(pw.StorageError, match=r"no answer for 2 s.*Source\(timeout="):
        seen.extend(loader)
    s3.control(fault=None)
    loader.load_state_dict(loader.state_dict())
    assert samples_of([*seen, *loader]) == windows(remote[0].rows)


@pytest.mark.slow
def test_a_local_file_that_never_answers_is_a_stall_too(tmp_path, monkeypatch):
    monkeypatch.setattr(jobs, "STALL_SECONDS", 2)
    table = Table(tmp_path, blob=True).write(frames([4, 4]), files=2)
    loader = pw.WindowLoader(pw.WindowDataset(table.path, cache=pw.Cache(decoded=False)), 2, num_workers=1)
    loader.report()
    pw.WindowDataset(table.path)[:]  # caches the descriptors, which are read from these files too
    for blob in table.files("*.blob"):
        blob.unlink()
        os.mkfifo(blob)
    with pytest.raises(pw.StorageError, match="no progress for 2 s"):
        list(loader)
    for blob in table.files("*.blob"):
        os.close(os.open(blob, os.O_RDWR))  # lets the thread go


def test_an_iterator_may_be_collected_in_one_of_its_own_threads(monkeypatch):
    is_dropped, collected, read = threading.Event(), threading.Event(), pw.dataset.reader.reader.Reader.read

    def collecting(reader, step, pool):
        if step.windows[0] == 8 and is_dropped.wait():
            gc.collect()
            collected.set()
        return read(reader, step, pool)

    monkeypatch.setattr(pw.dataset.reader.reader.Reader, "read", collecting)
    dataset, before = pw.WindowDataset.from_tensors({"x": np.arange(99)}, group_key=None), set(threading.enumerate())
    gc.disable()
    try:
        cycle = [iter(pw.WindowLoader(dataset, 4, num_workers=2))]
        cycle.append(cycle)
        next(cycle[0])
        next(cycle[0])
        del cycle
        is_dropped.set()
        assert collected.wait(HANG_SECONDS)
    finally:
        gc.enable()
    for thread in set(threading.enumerate()) - before:
        thread.join(HANG_SECONDS)
        assert not thread.is_alive()


def test_all_helpers_of_a_pass_share_one_bound():
    counts, before = [], threading.active_count()

    def inner(number):
        time.sleep(0.01)
        counts.append(threading.active_count() - before)
        return number

    results = runtime.each(lambda _: runtime.each(inner, range(16), 8, "", 0), range(8), 8, "", 0)
    assert plain(results) == [list(range(16))] * 8
    assert 8 < max(counts) <= runtime.MAX_HELPERS + 2  # a thread that has given up its place may still be ending


def test_calls_to_the_storage_take_turns_in_a_few_threads_that_end_with_their_group():
    group = runtime.ThreadGroup()
    with group.activity.entered():
        threads = {runtime.guarded(threading.current_thread, HANG_SECONDS, "") for _ in range(100)}
    group.close()
    assert len(threads) < 50
    for thread in threads:
        thread.join(HANG_SECONDS)
        assert not thread.is_alive()


@pytest.mark.slow
def test_a_job_whose_ranks_and_workers_are_killed_while_commits_land_consumes_what_an_unbroken_one_does():
    steps, _, verdict = finish(start("-m", "tests.support.chaos", 12, cwd=ROOT)).partition(" ")
    assert (int(steps) > 28, verdict) == (True, "steps, all as in an unbroken run\n")  # over two epochs


def test_a_fork_waits_until_no_thread_is_inside_pypaimon(table):
    """The lock stands for one of pypaimon's, which a child would inherit held."""
    lock, is_inside = threading.Lock(), threading.Event()

    def hold():
        with location.access("hold a lock"), lock:
            is_inside.set()
            time.sleep(0.3)

    location = pw.Source(table.path).location
    holder = threading.Thread(target=hold)
    holder.start()
    assert is_inside.wait(HANG_SECONDS)
    if not (child := os.fork()):
        os._exit(lock.locked())
    holder.join()
    assert os.waitpid(child, 0)[1] == 0
