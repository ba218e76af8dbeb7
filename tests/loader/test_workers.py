"""Worker processes: how long they live, what they share with the trainer, and how they fail."""

import copy
import gc
import logging
import multiprocessing
import os
import pickle
import signal
import subprocess
import threading
import time
from collections import Counter
from itertools import islice

import numpy as np
import psutil
import pytest
import torch

import paimon_windows as pw
from paimon_windows import runtime
from paimon_windows.loader.workers import choice, slot_pool
from paimon_windows.loader.workers.process_workers import ProcessWorkers
from paimon_windows.loader.workers.thread_workers import ThreadWorkers
from paimon_windows.runtime import jobs, machine
from paimon_windows.runtime.node import rank_cores
from tests.support.programs import code, finish, start, torchrun
from tests.support.reference import plain, samples_of
from tests.support.resume import is_alive, leaves_nothing_behind, run
from tests.support.tables import Table, column_table, encode, frames, noise

PROCESSES = {"num_workers": 2, "worker_type": "process"}
HANG_SECONDS = 15


def workers_of(loader):
    return psutil.Process(loader._setup.processes._tree.supervisor.pid).children()


def large(rows=64, **arguments):
    """Of rows that are large enough to be read in place."""
    return pw.WindowDataset.from_tensors({"x": noise(0, (rows, 3, 224, 224))}, group_key=None, **arguments)


def shared_ranges():
    with open("/proc/self/maps") as maps:
        return [[int(end, 16) for end in line.split()[0].split("-")] for line in maps if "memfd:paimon" in line]


def is_shared(tensor):
    return any(start <= tensor.data_ptr() < stop for start, stop in shared_ranges())


@pytest.mark.slow
def test_they_live_through_epochs_a_refresh_and_a_loaded_state_and_end_with_the_loader(table):
    def history(loader):
        seen, state = list(run(loader, 1)), loader.state_dict()
        seen += islice(run(loader, 2), 3)
        pids = {each.pid for each in workers_of(loader)} if loader.num_workers else None
        loader.set_epoch(5)
        return seen, state, pids

    dataset = pw.WindowDataset(table.path, transform={"state": pw.InWorkers(lambda x: x + torch.rand(x.shape))})
    with leaves_nothing_behind():
        loader, alone = (pw.WindowLoader(dataset, 4, shuffle=True, num_workers=count) for count in (2, 0))
        (seen, state, pids), (expected, _, _) = history(loader), history(alone)
        assert seen == expected
        assert list(run(loader, 6)) == list(run(alone, 6))
        table.write(frames([9], first=-1))
        assert loader.refresh() and alone.refresh()
        assert list(run(loader, 7)) == list(run(alone, 7))
        for each in (loader, alone):
            each.load_state_dict(state)
        assert list(run(loader, 3)) == list(run(alone, 3))
        assert {each.pid for each in workers_of(loader)} == pids
        assert len(pids) == 2
        for twin in (copy.copy(loader), copy.deepcopy(loader)):
            twin.close()
        assert all(map(psutil.pid_exists, pids))
        del loader, each
    assert not any(map(psutil.pid_exists, pids))


@pytest.mark.slow
def test_they_read_into_the_next_epoch_and_no_step_twice(tmp_path):
    def note(batch):
        with open(tmp_path / "reads", "a") as file:
            print(batch["x"][0].item(), file=file)
        return batch

    def reads():
        return len((tmp_path / "reads").read_text().split())

    dataset = pw.WindowDataset.from_tensors({"x": np.arange(20)}, group_key=None, transform=pw.InWorkers(note))
    loader = pw.WindowLoader(dataset, 1, shuffle=True, num_workers=2)
    for epochs in (1, 2, 3):
        assert len(list(loader)) == 20
        deadline = time.monotonic() + HANG_SECONDS
        while reads() < 20 * epochs + 8 and time.monotonic() < deadline:
            time.sleep(0.01)
        time.sleep(0.1)
        assert reads() == 20 * epochs + 8


@pytest.mark.slow
def test_what_was_read_ahead_for_one_epoch_serves_no_other_with_the_same_windows():
    noise = pw.InWorkers(pw.PerWindow(lambda x: x + torch.rand(())))
    dataset = pw.WindowDataset.from_tensors({"x": np.zeros(6)}, group_key=None, transform={"x": noise})

    def epochs(loader):
        for epoch in (0, 5):
            loader.set_epoch(epoch)
            yield [batch["x"].item() for batch in loader]

    assert list(epochs(pw.WindowLoader(dataset, 1, **PROCESSES))) == list(
        epochs(pw.WindowLoader(dataset, 1, num_workers=0))
    )


@pytest.mark.slow
def test_a_fault_that_was_met_ahead_and_is_mended_in_time_is_no_error(tmp_path):
    def check(batch):
        if batch["x"].item() == 0 and (tmp_path / "broken").exists():
            (tmp_path / "met").touch()
            raise OSError("broken")
        return batch

    dataset = pw.WindowDataset.from_tensors({"x": np.arange(20)}, group_key=None, transform=pw.InWorkers(check))
    loader = pw.WindowLoader(dataset, 1, **PROCESSES)
    for _ in loader:
        (tmp_path / "broken").touch()
    while not (tmp_path / "met").exists():
        time.sleep(0.01)
    time.sleep(0.2)
    (tmp_path / "broken").unlink()
    assert [batch["x"].item() for batch in loader] == list(range(20))


@pytest.mark.parametrize("transform", [None, {"x": pw.ImageTransform(mean=0.5)}], ids=["read", "transformed"])
@pytest.mark.slow
def test_batches_are_not_copied_unless_many_are_kept_and_outlive_their_loader(transform):
    dataset = large(transform=transform)
    expected, loader = list(pw.WindowLoader(dataset, 2, num_workers=0)), pw.WindowLoader(dataset, 2, **PROCESSES)
    gc.collect()
    before = len(shared_ranges())
    small = [batch["is_filler"] for batch in loader if is_shared(batch["x"])]
    assert len(small) == 32
    kept = list(loader)
    assert [is_shared(batch["x"]) for batch in kept].count(True) == slot_pool.SPARE_SLOTS
    for batch in loader:
        batch["x"].zero_()
    loader.close()
    assert all(torch.equal(got["x"], batch["x"]) for got, batch in zip(kept, expected, strict=True))
    assert kept[0]["x"].stride() == expected[0]["x"].stride()
    del kept, batch
    assert len(shared_ranges()) == before


@pytest.mark.slow
def test_what_a_step_keeps_in_a_worker_is_not_overwritten_either():
    first = []

    def compare(x):
        first.append((x, x.clone())) if not first else None
        return torch.tensor(torch.equal(*first[0]))

    loader = pw.WindowLoader(large(transform={"x": pw.InWorkers(compare)}), 2, num_workers=1)
    assert all(batch["x"] for batch in loader)


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["idle", "working", "the supervisor", "stopped"])
def test_a_worker_that_dies_or_stops_at_any_moment_is_an_error_and_the_loader_goes_on(tmp_path, monkeypatch, moment):
    def step(batch):
        if batch["x"][0] == 40 and not (tmp_path / "done").exists() and moment in ("working", "stopped"):
            os.kill(os.getpid(), signal.SIGKILL if moment == "working" else signal.SIGSTOP)
        return batch

    monkeypatch.setattr(jobs, "STALL_SECONDS", 2)
    dataset = pw.WindowDataset.from_tensors({"x": np.arange(400)}, group_key=None, transform=pw.InWorkers(step))
    loader, seen = pw.WindowLoader(dataset, 4, num_workers=2), []
    error, message = (pw.StorageError, "no progress") if moment == "stopped" else (pw.WorkerError, "signal 9")
    with leaves_nothing_behind(), pytest.raises(error, match=message):
        for batch in loader:
            seen += batch["x"].ravel().tolist()
            if len(seen) == 4:
                workers = workers_of(loader)
            if len(seen) == 8 and moment in ("idle", "the supervisor"):
                (workers[0] if moment == "idle" else workers[0].parent()).kill()
                psutil.wait_procs(workers, 0.5)
    assert not any(map(is_alive, workers))
    if moment == "working":
        (tmp_path / "done").touch()
        loader.load_state_dict(loader.state_dict())
        assert seen + [x for batch in loader for x in batch["x"].ravel().tolist()] == list(range(400))


@pytest.mark.slow
def test_warnings_and_logs_of_the_workers_reach_the_trainer_once(tmp_path, caplog):
    def step(batch):
        import warnings

        warnings.warn(f"from process {os.getpid()}", FutureWarning, stacklevel=1)
        time.sleep(0.02)
        return batch

    table = column_table(tmp_path, [b"\xff\xd8junk" if n == 5 else encode(noise(n)) for n in range(30)])
    masking = {"x": pw.EncodedImage(on_corrupt="mask")}
    loader = pw.WindowLoader(pw.WindowDataset(table.path, decode=masking, transform=pw.InWorkers(step)), 2, **PROCESSES)
    with pytest.warns(FutureWarning, match="from process") as caught, caplog.at_level(logging.WARNING):
        list(loader)
    assert len(caught) == 1
    assert ["frame_index=105" in record.getMessage() for record in caplog.records] == [True]


class OnlyHere:
    """It pickles, and cannot be loaded in another process."""

    def __init__(self, pid=None):
        if pid not in (None, os.getpid()):
            raise RuntimeError("not here")

    def __reduce__(self):
        return OnlyHere, (os.getpid(),)

    def __call__(self, x):
        return x


def obstacle(kind):
    lock, trainer = threading.Lock(), os.getpid()
    return {
        "a lock": lambda x: lock and x,
        "a lost module": OnlyHere(),
        "a result that does not pickle": lambda x: (each for each in x),
        "a global of the trainer": lambda x: x if os.getpid() == trainer else 1 / 0,
    }[kind]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "error", "message"),
    [
        ("a lock", pw.WorkerError, "cannot be sent.*lock"),
        ("a lost module", pw.WorkerError, "could not load.*not here"),
        ("a result that does not pickle", pw.WorkerError, "could not send"),
        ("a global of the trainer", ZeroDivisionError, "division by zero"),
    ],
)
def test_auto_takes_threads_where_processes_cannot_work(kind, error, message):
    dataset = large(8, transform={"x": pw.InWorkers(obstacle(kind))})
    with leaves_nothing_behind():
        loader = pw.WindowLoader(dataset, 2)
        with pytest.warns(pw.PaimonWindowsWarning, match=f"{message}.*workers are threads") as caught:
            assert [len(list(loader)) for _ in range(2)] == [4, 4]
        assert (
            [each.category for each in caught].count(pw.PaimonWindowsWarning),
            "thread" in loader.report().workers,
        ) == (1, True)
        with pytest.raises(error, match=message):
            list(pw.WindowLoader(dataset, 2, **PROCESSES))


def test_auto_takes_threads_where_no_interpreter_starts(monkeypatch):
    dataset = large(8, transform={"x": pw.InWorkers(abs)})
    for executable in ("/no/such/python", "false"):
        monkeypatch.setattr("sys.executable", executable)
        with pytest.warns(pw.PaimonWindowsWarning, match="could not start|ended with status 1"):
            assert len(list(pw.WindowLoader(dataset, 2))) == 4


def test_a_step_that_stays_with_the_trainer_is_not_sent():
    lock = threading.Lock()
    assert len(list(pw.WindowLoader(large(8, transform={"x": lambda x: lock and x}), 2, **PROCESSES))) == 4


@pytest.mark.parametrize(
    ("cores", "arguments", "options", "workers"),
    [
        (16, {}, {}, "16 worker processes"),
        (2, {}, {}, "2 worker threads"),
        (16, {}, {"num_workers": 2}, "2 worker threads"),
        (16, {}, {"worker_type": "thread"}, "16 worker threads"),
        (16, {}, {"world_size": 2, "rank": 0}, "16 worker threads"),  # too short an epoch
        (16, {"decode": {"image": bytes}}, {}, "16 worker threads"),
        (16, {"columns": ["state"]}, {}, "no workers"),
        (2, {"columns": ["task"], "transform": pw.InWorkers(dict.copy)}, {}, "2 worker processes"),
        (2, {"transform": pw.InWorkers(dict.copy)}, {"num_workers": 0}, "no workers"),
    ],
    ids=str,
)
def test_what_auto_takes(robot, monkeypatch, cores, arguments, options, workers):
    monkeypatch.setattr(choice, "rank_cores", lambda world_size: cores)
    monkeypatch.setattr(choice, "_LEAST_WORK", 16 * 50)
    monkeypatch.setattr(choice, "_WORKER_BYTES", 1)
    assert pw.WindowLoader(pw.WindowDataset(robot.path, **arguments), 4, **options).report().workers == workers


@pytest.mark.parametrize(
    ("own", "launcher", "quota", "variables", "cores"),
    [
        (96, 96, None, {}, 96),
        (96, 96, 12.5, {}, 12),
        (96, 96, 0.5, {}, 1),
        (96, 96, None, {"LOCAL_WORLD_SIZE": "8"}, 12),
        (96, 96, 48, {"LOCAL_WORLD_SIZE": "8"}, 6),
        (12, 96, None, {"LOCAL_WORLD_SIZE": "8"}, 12),  # each rank is bound to its own cores
        (48, 96, None, {"LOCAL_WORLD_SIZE": "8"}, 12),  # or to its half of the machine
        (32, 32, None, {"LOCAL_WORLD_SIZE": "4", "SLURM_CPUS_PER_TASK": "32", "SLURM_NTASKS_PER_NODE": "1"}, 8),
        (96, 96, None, {"OMPI_COMM_WORLD_LOCAL_SIZE": "4"}, 24),
        (96, 96, None, {"SLURM_NTASKS_PER_NODE": "8"}, 12),
        (10, 96, None, {"SLURM_NTASKS_PER_NODE": "8", "SLURM_CPUS_PER_TASK": "10"}, 10),
        (96, 96, None, {"SLURM_NTASKS_PER_NODE": "2", "SLURM_CPUS_PER_TASK": "10"}, 10),
        (32, 96, None, {"SLURM_TASKS_PER_NODE": "4(x2),2", "SLURM_NODEID": "1", "SLURM_CPUS_ON_NODE": "32"}, 8),
        (32, 96, None, {"SLURM_TASKS_PER_NODE": "4(x2),2", "SLURM_NODEID": "2", "SLURM_CPUS_ON_NODE": "32"}, 16),
    ],
    ids=str,
)
def test_the_default_number_follows_the_ranks_own_cores(monkeypatch, own, launcher, quota, variables, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(launcher if pid else own)))
    monkeypatch.setattr(machine, "cpu_quota", lambda: quota or float("inf"))
    monkeypatch.setattr(machine, "memory_bytes", lambda: 10**12)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert rank_cores(1) == pw.WindowLoader(large(2), 1).num_workers == cores


def test_the_default_number_fits_the_memory(monkeypatch):
    monkeypatch.setattr(choice, "rank_cores", lambda world_size: 64)
    monkeypatch.setattr(machine, "memory_bytes", lambda: 6 * 10**9)
    assert pw.WindowLoader(large(2), 1).num_workers == 10


@pytest.mark.parametrize(
    ("groups", "files", "quota"),
    [
        ("0::/job/step", {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}, 2.5),
        ("0::/seen/from/the/host", {"cpu.max": "50000 100000"}, 0.5),
        ("5:cpu,cpuacct:/job\n0::/", {"cpu/job/cpu.cfs_quota_us": "400000", "cpu/job/cpu.cfs_period_us": "50000"}, 8),
        ("5:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, float("inf")),
    ],
)
def test_a_containers_cpu_quota_is_found(tmp_path, groups, files, quota):
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{n}": t for n, t in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert machine.cpu_quota(tmp_path) == quota


SCRIPT = """
import dataclasses, os, torch, numpy as np, paimon_windows as pw

print("the script runs", flush=True)
if "RANK" in os.environ:
    torch.distributed.init_process_group("gloo")

@dataclasses.dataclass
class Tokens:
    ids: torch.Tensor
    pid: int

data = {"x": np.ones((64, 400_000), "f4"), "text": [str(n) for n in range(64)]}  # 100 MB
step = pw.InWorkers(lambda texts: Tokens(torch.tensor([int(each[0]) for each in texts]), os.getpid()))
dataset = pw.WindowDataset.from_tensors(data, group_key=None, transform={"text": step})
batches = list(pw.WindowLoader(dataset, global_batch_size=16, num_workers=2))
assert all(isinstance(each["text"], Tokens) and each["text"].pid != os.getpid() for each in batches)
print(f"{sum(int(each['text'].ids.sum() + each['x'][:, 0, -1].sum()) for each in batches)}\\n", end="")
"""


@pytest.mark.slow
def test_a_script_needs_no_main_guard(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    assert finish(start(tmp_path / "train.py")) == "the script runs\n2080\n"


@pytest.mark.slow
def test_they_work_under_torchrun(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    assert Counter(finish(torchrun(2, tmp_path / "train.py")).replace("the script runs", "").split()) == {
        "528": 1,
        "1552": 1,
    }


@pytest.mark.slow
def test_they_work_from_a_notebook(tmp_path):
    program = """
        import sys
        from jupyter_client.manager import run_kernel

        with run_kernel() as kernel:
            reply = kernel.execute_interactive(sys.argv[1], timeout=100)
        assert reply["content"]["status"] == "ok", reply
    """
    folders = dict.fromkeys(("JUPYTER_RUNTIME_DIR", "IPYTHONDIR"), str(tmp_path))
    assert finish(code(program, SCRIPT, env=folders)) == "the script runs\n2080\n"


@pytest.mark.slow
def test_they_work_with_a_small_dev_shm(tmp_path):
    inside = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o size=1m tmpfs /dev/shm && exec "$@"', "sh"]
    if subprocess.run([*inside, "true"], capture_output=True).returncode:
        pytest.skip("mounting needs root")
    launcher = f"import os, sys; os.execvp('unshare', {inside} + [sys.executable, '-c', sys.argv[1]])"
    assert finish(code(launcher, SCRIPT)) == "the script runs\n2080\n"


def in_a_child(loader):
    return [batch["x"].sum().item() for batch in pickle.loads(loader)]


@pytest.mark.slow
def test_they_work_in_a_daemonic_process_and_after_a_fork():
    loader = pw.WindowLoader(large(8), 2, **PROCESSES)
    expected, pids = in_a_child(pickle.dumps(loader)), None
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(in_a_child, [pickle.dumps(loader)]) == expected
    list(loader)
    pids = {each.pid for each in workers_of(loader)}
    if not (child := os.fork()):
        is_right = [batch["x"].sum().item() for batch in loader] == expected
        loader.close()
        os._exit(0 if is_right else 1)
    assert os.waitpid(child, 0)[1] == 0
    assert [batch["x"].sum().item() for batch in loader] == expected
    assert {each.pid for each in workers_of(loader)} == pids


@pytest.mark.slow
@pytest.mark.parametrize("has_fork", [False, True])
def test_they_end_when_their_trainer_is_killed_and_need_few_descriptors(has_fork):
    program = """
        import os, resource, sys, time
        import numpy as np, psutil, paimon_windows as pw

        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        dataset = pw.WindowDataset.from_tensors({f"c{n}": np.arange(999) for n in range(300)}, group_key=None)
        for step, batch in enumerate(pw.WindowLoader(dataset, 4, num_workers=12, worker_type="process")):
            if step == 99:
                workers = psutil.Process().children(recursive=True)
                if sys.argv[1] == "True" and not os.fork():  # which holds the trainer's ends of the pipes
                    sys.stdin.read()
                    os._exit(0)
                print(int(batch["c299"][0]), *(each.pid for each in workers), flush=True)
                time.sleep(1000)
    """
    with code(program, has_fork, stdin=subprocess.PIPE) as process:
        value, *pids = map(int, process.stdout.readline().split())
        workers, deadline = [psutil.Process(pid) for pid in pids], time.monotonic() + HANG_SECONDS
        process.kill()
        while any(map(is_alive, workers)):
            assert time.monotonic() < deadline
            time.sleep(0.05)
    assert (value, len(workers)) == (396, 13)


@pytest.mark.slow
def test_a_schedulers_signals_are_left_to_the_trainer():
    loader = pw.WindowLoader(large(8), 2, **PROCESSES)
    first = plain(list(loader))
    for process in (workers_of(loader)[0].parent(), *workers_of(loader)):
        for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT):
            process.send_signal(number)
    time.sleep(0.3)
    assert plain(list(loader)) == first


@pytest.mark.slow
def test_a_worker_has_little_memory_of_its_own(tmp_path):
    table = Table(tmp_path, blob=True).write(frames([40] * 4, size=(200, 256)), files=4)
    dataset = pw.WindowDataset(table.path, transform={"image": pw.ImageTransform(size=(99, 99), jitter=(0.1,) * 4)})
    loader = pw.WindowLoader(dataset, 8, shuffle="stratified", **PROCESSES)
    assert len(samples_of(loader)) == 160
    assert max(each.memory_full_info().uss for each in workers_of(loader)) < 200e6


@pytest.mark.parametrize("worker_type", ["thread", "process"])
def test_compiling_is_no_stall_and_is_reported_as_what_it_is(monkeypatch, worker_type):
    def slow_compiler(x, built=[]):  # noqa: B006
        if not built:
            with runtime.compiling():
                built.append(time.sleep(1.5))
        return x

    monkeypatch.setattr(jobs, "STALL_SECONDS", 0.8)
    monkeypatch.setattr(pw.Standardize, "__call__", lambda self, x: slow_compiler(x))
    step = pw.Standardize(0, 1) if worker_type == "thread" else pw.InWorkers(slow_compiler)
    loader = pw.WindowLoader(large(8, transform={"x": step}), 2, num_workers=1, worker_type=worker_type)
    for _ in loader:
        time.sleep(0.2)
    report = loader.report()
    assert report.stage_seconds["compile"] >= 1.5 > report.stage_seconds["device"] + report.stage_seconds["steps"]
    assert "went into compiling kernels" in report.advice
    assert report.bottleneck is None


@pytest.mark.parametrize("stage", ["fetch", "decode", "steps", "steps in workers"])
def test_the_report_names_the_slow_stage(tmp_path, monkeypatch, stage):
    def slowly(function):
        return lambda *arguments: time.sleep(0.01) or function(*arguments)

    table = Table(tmp_path, blob=True).write(frames([30, 30]))
    transform = {"steps": slowly(dict), "steps in workers": pw.InWorkers(slowly(slowly(slowly(dict))))}.get(stage)
    loader = pw.WindowLoader(pw.WindowDataset(table.path, transform=transform, cache=pw.Cache(decoded=False)), 2)
    if stage == "fetch":
        monkeypatch.setattr(os, "pread", slowly(os.pread))
    if stage == "decode":
        monkeypatch.setattr(
            pw.media.images.decoding.ImageDecoder, "decode", slowly(pw.media.images.decoding.ImageDecoder.decode)
        )
    list(loader)
    assert loader.report().bottleneck == stage.split()[0]
    assert ("wrap those" in loader.report().advice) == (stage == "steps")


class Gate:
    """Decides when worker processes count as started, and notes which kind of worker is given each window."""

    def __init__(self, monkeypatch):
        self.is_open = False
        self.given = []
        is_ready = ProcessWorkers.is_ready
        monkeypatch.setattr(choice, "rank_cores", lambda world_size: 2)
        monkeypatch.setattr(choice, "_LEAST_WORK", 1)
        monkeypatch.setattr(ProcessWorkers, "is_ready", lambda own, waits: self.is_open and is_ready(own, True))
        for kind in (ThreadWorkers, ProcessWorkers):
            monkeypatch.setattr(kind, "submit", self._noting(kind, kind.submit))

    def _noting(self, kind, submit):
        def noting(workers, work):
            self.given.append((kind, work.step.windows[0]))
            return submit(workers, work)

        return noting

    def windows_of(self, kind):
        return [window for taker, window in self.given if taker is kind]


@pytest.mark.slow
def test_processes_take_over_from_threads_without_a_step_read_twice_and_hand_back(robot, monkeypatch):
    transform = {"image": pw.ImageTransform(crop=(4, 4), crop_position="random")}
    dataset = pw.WindowDataset(robot.path, columns=["image"], transform=transform)
    expected = plain(list(pw.WindowLoader(dataset, 1, num_workers=0)))
    gate = Gate(monkeypatch)
    with leaves_nothing_behind():
        loader = pw.WindowLoader(dataset, 1, num_workers=2)
        batches = iter(loader)
        seen = list(islice(batches, 3))
        gate.is_open = True
        seen += islice(batches, 1)
        # The threads had four steps ahead, and the processes begin on their eight before those are taken.
        assert gate.windows_of(ThreadWorkers) == list(range(7))
        assert gate.windows_of(ProcessWorkers) == list(range(7, 12))
        seen += islice(batches, 16)
        assert gate.windows_of(ProcessWorkers) == list(range(7, 28))
        monkeypatch.setattr(slot_pool.SlotPool, "read_reply", lambda *_: 1 / 0)
        with pytest.warns(pw.PaimonWindowsWarning, match="cannot be loaded.*workers are threads"):
            seen += batches
        assert gate.windows_of(ThreadWorkers) == [*range(7), *range(20, 53)]
    assert plain(seen) == expected


def test_a_bug_in_fetching_ahead_comes_out_and_a_fault_of_the_storage_waits_for_its_batch(robot, monkeypatch):
    def loop(error):
        def prefetch(*_):
            raise error

        dataset = pw.WindowDataset(robot.path, columns=["image"])
        monkeypatch.setattr(type(dataset._reader.members[0].cache), "prefetch", prefetch)
        windows = 0
        for batch in pw.WindowLoader(dataset, 8, num_workers=1):
            windows += len(batch["image"])
            for thread in threading.enumerate():
                if thread.name == "paimon-windows-upkeep":
                    thread.join(HANG_SECONDS)
        return windows

    assert loop(pw.StorageError("It is gone.", remedy="Bring it back.")) == 53
    with pytest.raises(TypeError, match="ours"):
        loop(TypeError("ours"))
