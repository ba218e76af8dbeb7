"""The part of `write_chaos` that records and uploads, and the model of what the robots' outboxes owe the table."""

from collections import Counter

import numpy as np
import pyarrow as pa

import paimon_windows as pw
from tests.support.episodes import add, writer_for

RECORDED = {"score": -1, "force": np.float32([0, 0])}


def length_of(take):
    return 2 + take % 3


def write(table, place, say, takes, outbox, commit_every, wait):
    """Says how many takes have ended, and the numbers of those that it knows to have landed."""
    writer = writer_for(table, outbox=outbox, commit_every=commit_every, **place)
    try:
        for count, take in enumerate(takes, 1):
            add(writer, take, length_of(take), wait=wait, **RECORDED)
            say((count, writer.episodes))
    finally:
        writer.close()
    say((len(takes), writer.episodes))


def upload(table, place, say, outbox):
    say(pw.upload(table, outbox=outbox, **place))


def takes_in(outbox, state):
    """In order, by their own rows. One that is being removed may have none."""
    paths = sorted(outbox.glob(f"*/{state}/*/0.arrows"))
    return [pa.ipc.open_stream(path.read_bytes()).read_all()["take"][0].as_py() for path in paths]


class OutboxModel:
    def __init__(self, table, place, scratch):
        self._table, self._place = table, place
        self._outboxes = [scratch / "left", scratch / "right"]
        self._outbox_of = {}  # every take that a writer was to record
        self._ended = set()
        self._earlier = {}  # for a take, the one that its writer recorded before it
        self._numbers = {}  # of every take that has ever landed
        self.counts = Counter()

    def writer(self, rng, takes):
        own = [next(takes) for _ in range(rng.randint(1, 2))]
        return write, own, rng.choice(self._outboxes), rng.randint(1, 2), rng.random() < 0.5

    def uploader(self, rng):
        return upload, rng.choice(self._outboxes)

    def check(self, actors, results, landed):
        """`landed` has the take of each episode that is new in the table."""
        owed = self._ended - self._numbers.keys()
        self.counts["landed in a later round"] += len(owed.intersection(landed.values()))
        self._note_landed(landed)
        uploaded = []
        for (fault, _, work, *arguments), (answer, end) in zip(actors, results, strict=True):
            if work is write:
                self._note_writer(*arguments[:2], answer or (0, []), end)
            elif work is upload:
                uploaded += answer or []
            if work in (write, upload):
                outbox = arguments[work is write]
                is_emptied = all(take in self._numbers for take in owed if self._outbox_of[take] == outbox)
                assert end != "done" or is_emptied
                self.counts.update(fault[:1] if fault and end != "done" else ())
        assert set(uploaded) <= set(self._numbers.values()) and uploaded == sorted(set(uploaded))
        self._require_order_and_none_lost()
        self._lose_what_was_not_synced()

    def _note_landed(self, landed):
        """A take that has landed before must not come again, even if it was deleted since."""
        for number, take in landed.items():
            assert take not in self._numbers, f"take {take} has landed twice"
            self._numbers[take] = number

    def _note_writer(self, takes, outbox, answer, end):
        ended_count, numbers = answer
        self._outbox_of |= dict.fromkeys(takes, outbox)
        self._earlier |= dict(zip(takes[1:], takes, strict=False))
        self._ended.update(takes[:ended_count])
        assert numbers == [self._numbers.get(take) for take in takes[: len(numbers)]]
        assert end != "done" or len(numbers) == len(takes)

    def _require_order_and_none_lost(self):
        for take, number in self._numbers.items():
            assert take in self._outbox_of
            assert take not in self._earlier or self._numbers[self._earlier[take]] < number
        waiting = set().union(*(takes_in(outbox, "waiting") for outbox in self._outboxes))
        aside = set().union(*(takes_in(outbox, "aside") for outbox in self._outboxes))
        assert self._ended <= self._numbers.keys() | waiting
        assert aside.isdisjoint(self._ended | self._numbers.keys())
        self._ended |= waiting

    def _lose_what_was_not_synced(self):
        """As the reboot after a kill may. `test_power_cuts.py` shows that all else is synced."""
        for outbox in self._outboxes:
            for path in list(outbox.glob("*/recording/*/*/*")):
                if not path.with_name("take-1.json").exists():
                    path.write_bytes(b"")

    def drain(self):
        """Uploads all that is owed, and returns the take of each episode that this must have made."""
        landed = {}
        for outbox in self._outboxes:
            in_order = [take for take in takes_in(outbox, "waiting") if take not in self._numbers]
            numbers = pw.upload(self._table, outbox=outbox, **self._place)
            new = [number for number in numbers if number not in self._numbers.values()]
            landed |= dict(zip(new, in_order, strict=True))
            assert takes_in(outbox, "waiting") == []
        return landed
