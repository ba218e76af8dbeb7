"""Robots, uploads, labellers, derivers, a deleter, upkeep and a pinned reader at once.

They meet kills, reboots, outages, failures and wrong clocks. The robots' outboxes last from one round to the next.

After each round the table is held against a model of what was acknowledged, and against paimon-rust's reading.

python -m tests.support.write_chaos ROUNDS [SEED]
"""

import errno
import gc
import itertools
import logging
import multiprocessing
import os
import random
import re
import signal
import sys
import tempfile
import warnings
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import ModuleType

import numpy as np
import psutil
from pypaimon.filesystem.local_file_io import LocalFileIO

import paimon_windows as pw
from paimon_windows.table.paimon import exclusive
from paimon_windows.writing.commits.destination import Destination
from paimon_windows.writing.commits.open_table import OpenTable
from paimon_windows.writing.outbox import trays, uploader
from paimon_windows.writing.upkeep import history
from tests.support.clocks import clock_off, let_pass
from tests.support.derived_chaos import DerivedModel, derive, materialize
from tests.support.episodes import add, assert_whole, ours, takes_in, writer_for
from tests.support.outbox_chaos import RECORDED, OutboxModel, length_of, upload, write
from tests.support.second_reader import assert_rust_reads_the_same

HANG_SECONDS = 200
ROUNDS_OF_A_TABLE = 25
CONTEXT = multiprocessing.get_context("forkserver")
_WRITES = [(LocalFileIO, name) for name in ("new_output_stream", "write_parquet", "write_file")] + [
    (exclusive, "_publish")
]
_OTHERS = [(LocalFileIO, name) for name in ("new_input_stream", "delete", "list_status")]
_FRAMES_SNAPSHOT = re.compile(r"/arm\d+/snapshot/")
_DAYS_OFF = [0, 0, 0, 8, 400, -20_000]
# For each column, a value that follows from a number. The first three are recorded, and the others are new.
LABELS = {
    "score": lambda n: n,
    "force": lambda n: np.float32([n, 0.5]),
    "task": lambda n: f"words {n}",
    "success": lambda n: n % 2 == 0,
    "gain": lambda n: np.float32(n + 0.1),
    "level": lambda n: np.uint8(n % 256),
    "count": lambda n: 2**53 + 2 * n + 1,
    "note": lambda n: f"note {n}",
    "marks": lambda n: list(range(n % 3 + 1)),
    "embedding": lambda n: np.float32([n, 0.1, -1]),
    "pose": lambda n: np.float64([[n, 1], [2, 0.1]]),
}


def call_or_die(real, calls, at, *arguments, **named):
    if next(calls) >= at:
        os.kill(os.getpid(), signal.SIGKILL)
    return real(*arguments, **named)


def inject(fault, at):
    """The call of that number is the last, is refused, or is done and not answered. Or from it on, the disk is full or
    the storage is out of reach. A reboot comes at a step of the robot's own disk, and the others at the storage."""
    calls = itertools.count()
    uploader.FAILING_SECONDS = 0
    if fault == "reboot":
        for name in ("fsync", "rename", "unlink"):
            setattr(os, name, partial(call_or_die, getattr(os, name), calls, at))
        return

    def failing(real, is_write):
        def call(*arguments, **named):
            nonlocal fault, at
            number = next(calls)
            if fault == "kill" and number >= at:
                os.kill(os.getpid(), signal.SIGKILL)
            if fault == "full" and is_write and at <= number < at + 40:
                raise OSError(errno.ENOSPC, "No space left on device")
            if fault == "outage" and number >= at:
                raise ConnectionError("No route")
            if fault == "refused" and number == at:
                raise OSError(errno.EIO, "Refused")
            result = real(*arguments, **named)
            if fault == "cut off" and real.__name__ == "_publish" and _FRAMES_SNAPSHOT.search(arguments[0]):
                fault = "outage"
                at = 0
                raise TimeoutError("No answer")
            if fault == "unanswered" and is_write and number >= at and (number == at or real.__name__ == "_publish"):
                raise TimeoutError("No answer")
            return result

        return call

    for owner, name in _WRITES + _OTHERS:
        setattr(owner, name, failing(getattr(owner, name), (owner, name) in _WRITES))


def label(table, place, say, rows):
    say(pw.set_labels(table, rows, **place))


def delete(table, place, say, episodes):
    say(pw.delete_episodes(table, episodes, **place))


def compact(table, place, say):
    say(pw.compact(table, **place))


def upkeep(table, place, say):
    pw.compact(table, **place)
    say(pw.expire(table, older_than="0s", **place))


def pin(table, place, say, name):
    say(episodes_in(pw.Source(table, pin=name, **place)))


def act(pipe, table, place, fault, days_off, work, *arguments):
    logging.getLogger("pypaimon").addHandler(logging.NullHandler())
    gc.disable()  # which would copy every page of the server's
    warnings.filterwarnings("ignore", ".*Ended episodes are safe")
    warnings.filterwarnings("error", ".*(set aside|It is made again)")
    warnings.filterwarnings("ignore", ".*that an earlier writer had not ended")  # the model checks that it had not
    uploader.SILENT_SECONDS = uploader.GRACE_SECONDS = trays.STANDSTILL_SECONDS = HANG_SECONDS
    if fault:
        inject(*fault)
    try:
        with clock_off(days_off):
            work(table, place, pipe.send, *arguments)
    except pw.PaimonWindowsError as error:
        pipe.send(error)


def run_together(table, place, actors):
    """For each: its last answer that was no error, and how it ended."""
    started = []
    for actor in actors:
        ours_, theirs = CONTEXT.Pipe(False)
        started.append((ours_, process := CONTEXT.Process(target=act, args=(theirs, table, place, *actor))))
        process.start()
        theirs.close()
    for pipe, process in started:
        said = []
        with suppress(EOFError):
            while pipe.poll(HANG_SECONDS):
                said.append(pipe.recv())
        process.join(10)
        assert process.exitcode in (0, -signal.SIGKILL)
        error = said.pop() if said and isinstance(said[-1], Exception) else None
        yield said[-1] if said else None, "killed" if process.exitcode else error or "done"


def plain(value):
    return value.tolist() if hasattr(value, "tolist") else value


def episodes_in(source):
    """Each is whole, with its own pictures, and has the same labels throughout. Nulls are left out."""
    snapshot, stored = source.open(), {}
    columns = ["episode_index", "frame_index", *LABELS.keys() & set(snapshot.column_names)]
    for split in snapshot.plan(columns):
        for batch in snapshot.read(split, columns, row_bytes=1):
            stored |= {(row.pop("episode_index"), row.pop("frame_index")): row for row in batch.to_pylist()}
    found = {}
    for number, own in itertools.groupby(ours(source), lambda row: row["episode_index"]):
        rows = [stored[number, row["frame_index"]] | {"take": row["take"], "task": row["task"]} for row in own]
        assert rows == [rows[0]] * length_of(rows[0]["take"]), (number, rows)
        found[number] = {name: value for name, value in rows[0].items() if value is not None}
    return found


def with_labels(episodes, rows):
    """Of those episodes, the ones that the rows name. A null clears a label, but keeps the task."""
    changed = {}
    for row in (row for row in rows if row["episode_index"] in episodes):
        values = dict(episodes[row["episode_index"]])
        for name in LABELS.keys() & row.keys():
            if row[name] is not None:
                values[name] = plain(row[name])
            elif name != "task":
                values.pop(name, None)
        changed[row["episode_index"]] = values
    return changed


class Model:
    def __init__(self, table, place, rng, scratch):
        self.table, self.place, self.rng = table, place, rng
        self.episodes, self.pins, self.takes, self.next_number = {}, {}, itertools.count(), 0
        self.derived = DerivedModel(table, place)
        self.outboxes = OutboxModel(table, place, scratch)
        self.merged, self.labelled = set(), set()  # the files that compactions have made, and the columns

    def _some_episodes(self):
        return self.rng.sample(sorted(self.episodes), self.rng.randint(1, min(3, len(self.episodes))))

    def _labels(self, columns):
        """For whole episodes, or for each of their frames. Some rows leave the task blank, or clear a note."""
        rows = []
        for number in self._some_episodes():
            row = {"episode_index": number} | {name: LABELS[name](next(self.takes)) for name in columns}
            if "note" in row and "note" in self.episodes[number] and self.rng.random() < 0.5:
                row["note"] = None
            rows.append(row | {"task": None} if "task" in row and rows else row)
        if self.rng.random() < 0.7:
            return rows
        lengths = {number: length_of(values["take"]) for number, values in self.episodes.items()}
        return [row | {"frame_index": frame} for row in rows for frame in range(lengths[row["episode_index"]])]

    def actors(self, has_local_faults):
        """Each is a fault or None, the days by which its clock is off, its work, and that one's arguments."""
        rng = self.rng
        actors = [self.outboxes.writer(rng, self.takes) for _ in range(2)]
        if self.episodes:
            columns = rng.sample(sorted(LABELS), 6)
            actors += [(label, self._labels(columns[:3])), (label, self._labels(columns[3:]))]
            actors += [(delete, self._some_episodes()), (compact,), (upkeep,), (upkeep,)]
            actors += [self.outboxes.uploader(rng)]
            actors = rng.sample([*actors, (pin, f"run{next(self.takes)}")], 4)
            ranks = [(derive, 0, 2), (derive, 1, 2)]
            actors += rng.choice([[], [(derive, 0, 1)], ranks, [(materialize,)], self.derived.drops(rng)])
        cast = []
        for actor in actors:
            faults = ["kill", "full", "refused", "unanswered"]
            if actor[0] in (write, upload):
                faults += ["reboot", "reboot", "outage", "outage", "cut off", "cut off"]
            kind = rng.choice([None] * 4 + faults * has_local_faults)
            at = rng.randrange(rng.choice([1, 30, 120] if kind == "outage" else [30, 120]))
            cast.append((kind and (kind, at), rng.choice(_DAYS_OFF), *actor))
        return cast

    def check(self, actors, results, expects_errors):
        self.derived.repeat_failed_drops(actors, results)
        now = episodes_in(pw.Source(self.table, **self.place))
        expected = self.episodes | self._recorded(actors, results, now)
        doomed = {number for _, _, work, *rest in actors if work is delete for number in rest[0]}
        for (fault, _, work, *arguments), (answer, end) in zip(actors, results, strict=True):
            if isinstance(end, pw.ArgumentError):
                assert work is label and any(row["episode_index"] in doomed for row in arguments[0]), end
            else:
                assert end == "done" or fault or expects_errors, end
            if work is label:
                expected |= self._labelled(arguments[0], answer, expected, now)
            elif work is delete and (answer or set(arguments[0]) - set(now)):
                expected = {number: values for number, values in expected.items() if number not in arguments[0]}
            elif work is pin and answer is not None:
                self.pins[arguments[0]] = answer
        assert now == expected
        self.derived.check(actors, results, self.episodes, now)
        self.episodes, self.next_number = now, max(self.next_number, max(now, default=-1) + 1)
        for name, episodes in self.pins.items():
            assert episodes_in(pw.Source(self.table, pin=name, **self.place)) == episodes
        if self.place["storage_options"] is None:
            assert_rust_reads_the_same(self.table)

    def _recorded(self, actors, results, now):
        landed = {number: each["take"] for number, each in now.items() if number not in self.episodes}
        assert min(landed, default=self.next_number) >= self.next_number
        self.outboxes.check(actors, results, landed)
        recorded = {name: plain(value) for name, value in RECORDED.items()}
        return {number: {"take": take, "task": f"task {take % 3}", **recorded} for number, take in landed.items()}

    def _labelled(self, rows, answer, expected, now):
        """What was not acknowledged has landed whole, or not at all."""
        columns = LABELS.keys() & rows[0].keys()
        if not answer and any(values != now[number] for number, values in with_labels(now, rows).items()):
            return {}
        self.labelled |= columns
        return with_labels(expected, rows)

    def tidy(self):
        """One pin stays for the next rounds. A pinner that was killed may have left one that `expire` overtook."""
        self.pins = dict(list(self.pins.items())[:1]) if self.rng.random() < 0.8 else {}
        table = OpenTable.open(Destination.of(self.table, None, self.place["storage_options"]))
        for name in history.tags(table).keys() - self.pins.keys():
            history.unpin(table, name)
        self.merged |= {entry.file.file_name for entry in table.contents.entries if entry.file.file_source == 1}
        if self.place["storage_options"] is None and self.rng.random() < 0.2:
            let_pass(Path(self.table).parent, days=8)  # so that the next `expire` finds leftovers


def play(folder, rounds, seed=0, s3=None):
    """Returns how often the actors ended in each way, and what their compactions and labels have reached."""
    CONTEXT.set_forkserver_preload(["tests.support.warm_server"])
    rng, outcomes, place = random.Random(seed), Counter(), {"storage_options": s3 and s3.options}
    for first in range(0, rounds, ROUNDS_OF_A_TABLE):
        scratch = tempfile.TemporaryDirectory()
        model = Model(f"{folder}/robots.db/arm{first}", place, rng, Path(scratch.name))
        for number in range(first, min(rounds, first + ROUNDS_OF_A_TABLE)):
            actors = model.actors(has_local_faults=s3 is None and number > first)
            if s3 and number > first:
                s3.control(fault=rng.choice(["403", "drop"]), every=rng.choice([53, 97]))
            results = list(run_together(model.table, place, actors))
            if s3:
                s3.control(fault=None, every=1)
            try:
                model.check(actors, results, expects_errors=s3 is not None)
            except Exception as error:
                error.add_note(f"Round {number}: {list(zip(actors, results, strict=True))}")
                raise
            model.tidy()
            outcomes.update(end if isinstance(end, str) else "failed" for _, end in results)
        outcomes.update({"merged files": len(model.merged), **model.derived.counts})
        outcomes.update(f"tables with {name}" for name in model.labelled)
        takes = {number: each["take"] for number, each in model.episodes.items()} | model.outboxes.drain()
        outcomes.update(model.outboxes.counts)
        with writer_for(model.table, outbox=scratch.name, **place) as writer:
            add(writer, take := next(model.takes), **RECORDED)
        (last,) = writer.episodes
        pw.expire(model.table, older_than="0s", **place)
        takes[last] = take
        assert takes_in(assert_whole(model.table, takes, options=place["storage_options"])) == takes
        scratch.cleanup()
    return outcomes


if __name__ == "__main__":
    from tests.support import write_chaos  # under the name that its processes know

    sys.modules["__main__"] = ModuleType("__main__")  # or each of them would run this file again
    with tempfile.TemporaryDirectory() as scratch:
        outcomes = write_chaos.play(scratch, *map(int, sys.argv[1:]))
    own = psutil.Process()
    seconds = sum(sum(each.cpu_times()[:4]) for each in (own, *own.children()))
    print(f"{dict(outcomes)}, all as acknowledged, in {seconds:.0f} s of CPU")
