"""Kills ranks and workers at random while commits land, and holds what the job has consumed against an unbroken run.

python -m tests.support.chaos ROUNDS [SEED [WORKER_TYPE]]
"""

import json
import multiprocessing
import random
import signal
import sys
import tempfile
import time
import warnings
from itertools import count
from pathlib import Path

import psutil

import paimon_windows as pw
from paimon_windows.digests import digest
from tests.support.reference import samples_of
from tests.support.tables import Table, frames

HANG_SECONDS = 60
# Each rank is forked from a server that has done the imports, so that a round takes a fraction of a second.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["tests.support.chaos", "pypaimon.read.table_read"])


def make_loader(path, cache, **arguments):
    shake = pw.PerWindow(lambda values: values + random.random())
    augment = {"state": shake, "reward": pw.InWorkers(shake)}
    dataset = pw.WindowDataset(path, frame_offsets={"image": [-1, 0]}, boundary="pad", transform=augment, cache=cache)
    return pw.WindowLoader(dataset, global_batch_size=6, shuffle="stratified", **arguments)


def steps_of(loader):
    """A digest of each window of each step, and the state after it, without end."""
    while True:
        for batch in loader:
            yield [digest(sample) for sample in samples_of([batch])], json.dumps(loader.state_dict())


def rank_main(connection, path, cache, state, arguments):
    warnings.filterwarnings("ignore", "The cache at")
    loader = make_loader(path, cache, **arguments)
    loader.load_state_dict(json.loads(state))
    try:
        for step in steps_of(loader):
            connection.send(step)
            connection.recv()  # as ranks wait for each other in a real step
    except pw.WorkerError:
        connection.send(None)


def require_no_workers_of(trainers):
    """Their command lines name their trainer. Once they are gone, so is their memory, which has no name."""
    marks, deadline = [f'{{"trainer": {pid},' for pid in trainers], time.monotonic() + HANG_SECONDS
    while True:
        commands = str([each.info["cmdline"] for each in psutil.process_iter(["cmdline"])])
        if not any(mark in commands for mark in marks):
            return
        assert time.monotonic() < deadline, "a worker has outlived its trainer"
        time.sleep(0.02)


def play_round(rng, table, cache, state, expected, done, kinds):
    """Runs a job from `state` until something of it is killed. Returns the last checkpoint, and its step."""
    world, ranks = rng.choice([1, 1, 1, 2, 3]), []
    workers = {"num_workers": rng.choice([1, 2]), "worker_type": rng.choice(kinds)}
    for rank in range(world):
        ours, theirs = CONTEXT.Pipe()
        arguments = theirs, table.path, cache, state, {"rank": rank, "world_size": world, **workers}
        ranks.append((CONTEXT.Process(target=rank_main, args=arguments), ours))
        ranks[-1][0].start()
        theirs.close()
    doomed_step, commit_step = rng.randrange(12), rng.randrange(12)
    try:
        for step in count():
            if step == commit_step:
                table.write(frames([2], first=-len(table.rows)))
            if step >= doomed_step:
                ranks[0][1].poll(rng.random() / 20)  # a moment in the middle of a step
                victim = psutil.Process(rng.choice(ranks)[0].pid)
                rng.choice((rng.random() < 0.7 and victim.children(recursive=True)) or [victim]).kill()
            results = []
            for _, connection in ranks:
                assert connection.poll(HANG_SECONDS), "a rank hangs"
                results.append(connection.recv())
            if None in results:
                break
            assert ([window for own, _ in results for window in own], results[0][1]) == expected(done)
            assert len({saved for _, saved in results}) == 1
            state, done = results[0][1], done + 1
            for _, connection in ranks:
                connection.send(None)
    except (EOFError, ConnectionError, psutil.NoSuchProcess):
        assert step >= doomed_step, "a rank failed by itself"
    finally:
        for process, _ in ranks:
            process.kill()
            process.join()
    require_no_workers_of([process.pid for process, _ in ranks])
    assert {process.exitcode for process, _ in ranks} <= {0, -signal.SIGKILL}
    return state, done


def play(folder, rounds, seed=0, kinds=("thread", "process")):
    """Returns the steps that the job has made."""
    rng, table = random.Random(seed), Table(folder, blob=True).write(frames([6] * 14), files=5)
    unbroken = make_loader(pw.Source(table.path, snapshot_id=1), pw.Cache(max_bytes=0), num_workers=0)
    state, done, known, steps = json.dumps(unbroken.state_dict()), 0, [], steps_of(unbroken)

    def expected(step):
        while len(known) <= step:
            known.append(next(steps))
        return known[step]

    for _ in range(rounds):
        cache = pw.Cache(Path(folder, "cache"), rng.choice([100_000, 200_000, 10**8]))
        state, done = play_round(rng, table, cache, state, expected, done, kinds)
    return done


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        arguments = [*map(int, sys.argv[1:3]), *([sys.argv[3:]] if sys.argv[3:] else [])]
        print(f"{play(scratch, *arguments)} steps, all as in an unbroken run")
