"""When a stream's reading goes stale, where the join gives no tolerance."""

import json
import math
import random
import tarfile

import numpy as np
import pytest

import paimon_windows as pw
from paimon_windows.plan.matching import MATCHES
from paimon_windows.plan.steadiness import NEVER, GapCounts, stale_after
from tests.support.programs import ROOT
from tests.support.reference import key, matched, plain, samples_of
from tests.support.tables import table_of

SECOND = 10**9


def ticks(generator, period, count, start=0.0, jitter=0.0):
    return [start + period * (number + generator.uniform(-jitter, jitter)) for number in range(count)]


def bursts(generator, period, lengths, silences):
    times, start = [], 0.0
    for length in lengths:
        times += ticks(generator, period, length, start, 0.1)
        start = times[-1] + generator.uniform(*silences)
    return times


def summed(gaps):
    return np.cumsum(list(gaps)).tolist()


# Each gives seconds. A steady one comes with the least and the most that its period may be taken for.
STEADY = {
    "exact": (lambda g: ticks(g, 0.01, 300), 0.0095, 0.0105),
    "a dozen readings": (lambda g: ticks(g, 0.1, 12, jitter=0.1), 0.09, 0.11),
    "heavy jitter": (lambda g: ticks(g, 0.005, 60, jitter=0.45), 0.004, 0.008),
    "a third lost": (lambda g: [t for t in ticks(g, 0.01, 90, jitter=0.05) if g.random() > 0.33], 0.009, 0.03),
    "in batches": (lambda g: [t + n * 1e-6 for t in ticks(g, 0.04, 50, jitter=0.1) for n in range(8)], 0.036, 0.044),
    "in large batches": (lambda g: [t + n * 1e-9 for t in ticks(g, 0.2, 20) for n in range(200)], 0.19, 0.21),
    "short drop-outs": (lambda g: bursts(g, 0.02, [60] * 5, (0.3, 0.9)), 0.018, 0.022),
    "mostly dropped out": (lambda g: bursts(g, 0.01, [300, 150, 400], (20, 60)), 0.009, 0.011),
    "slow": (lambda g: ticks(g, 5, 20, jitter=0.05), 4.5, 5.5),
}
EVENTS = {
    "latched": lambda g: [g.random()],
    "latched twice": lambda g: [0, g.uniform(0.001, 0.1)],
    "a few, evenly": lambda g: ticks(g, 1, 5),
    "subtasks": lambda g: summed(g.uniform(0.5, 12) for _ in range(40)),
    "at random": lambda g: summed(g.expovariate(0.2) for _ in range(60)),
    "a command on change": lambda g: bursts(g, 0.02, [g.randint(5, 40) for _ in range(g.randint(2, 7))], (2, 9)),
    "a bouncing switch": lambda g: bursts(g, 0.001, [4] * 25, (1, 20)),
}


def nanoseconds(seconds):
    return np.unique(np.rint(np.array(seconds) * SECOND).astype(np.int64))


def limits_of(*episodes):
    gaps = [np.diff(nanoseconds(each)) for each in episodes]
    keys = np.arange(len(gaps)).repeat([len(each) for each in gaps])
    limits = stale_after(GapCounts.of(keys, np.concatenate(gaps)), len(gaps))
    return [math.inf if limit == NEVER else limit / SECOND for limit in limits]


@pytest.mark.parametrize("name", STEADY)
def test_a_steady_stream_goes_stale_after_about_ten_periods(name):
    make, least, most = STEADY[name]
    for seed in range(40):
        (limit,) = limits_of(make(random.Random(seed)))
        assert 10 * least <= limit <= 10 * most, seed


@pytest.mark.parametrize("name", EVENTS)
def test_events_keep_their_value(name):
    generator = random.Random(0)
    assert limits_of(*(EVENTS[name](generator) for _ in range(40))) == [math.inf] * 40


def test_episodes_keep_their_own_rates_and_short_ones_take_the_usual():
    generator = random.Random(0)
    episodes = [ticks(generator, period, count) for period, count in [(0.01, 50), (0.01, 50), (0.5, 50), (0.01, 3)]]
    assert limits_of(*episodes, [0.0]) == pytest.approx([0.1, 0.1, 5, 0.1, 0.1], rel=0.05)
    assert limits_of(episodes[0], *[episodes[3]] * 5) == pytest.approx([0.1] * 6, rel=0.05)


def test_one_burst_among_episodes_of_events_is_an_event_but_a_long_run_is_not():
    generator = random.Random(0)
    commands = [EVENTS["a command on change"](generator) for _ in range(3)]
    limits = limits_of(ticks(generator, 0.02, 30), ticks(generator, 0.02, 500), *commands)
    assert limits == pytest.approx([math.inf, 0.2, math.inf, math.inf, math.inf], rel=0.05)


def dataset_of(frames, stream, seconds=(0,), join=None, source=None, **arguments):
    join = pw.Join(stream, "episode_index", time_key="at", time_unit="ns", **(join or {}))
    source = pw.Source(frames, join=join, **(source or {}))
    timing = {"time_key": "t", "time_unit": "ns", "delta_timestamps": {"q": seconds}}
    return pw.WindowDataset(source, columns=["q"], **timing, **arguments)


def recording(folder, generator, make, is_shuffled=False):
    """Four episodes, whose frames lie around the readings, also long before and after them."""
    frames, readings = [], []
    for episode in range(4):
        times = nanoseconds(make(generator))
        times = times[:2] if episode == 3 else times
        readings += [{"episode_index": episode, "at": at, "q": 1 + generator.random()} for at in times.tolist()]
        near = [generator.choice([*times[:: len(times) // 4 + 1], times[-1]]) for _ in range(16)]
        spread = sorted({int(at + generator.choice([-1, 1]) * 10 ** generator.uniform(6, 11.5)) for at in near})
        frames += [{"episode_index": episode, "frame_index": number, "t": t} for number, t in enumerate(spread)]
    stored = generator.sample(readings, len(readings)) if is_shuffled else readings
    return table_of(folder, "frames", frames, 2), table_of(folder, "stream", stored, 3)


@pytest.mark.parametrize("name", ["exact", "in batches", "mostly dropped out", "latched", "a command on change"])
def test_windows_match_the_reference_in_any_subset_and_order_of_storage(tmp_path, name):
    make, least, most = STEADY.get(name) or (EVENTS[name], math.inf, math.inf)
    frames, stream = recording(tmp_path / "ordered", random.Random(name), make)
    _, shuffled = recording(tmp_path / "shuffled", random.Random(name), make, is_shuffled=True)
    seconds = [-0.25, 0, 0.5]
    for match in MATCHES:
        whole = plain(dataset_of(frames.path, stream.path, seconds, {"match": match})[:])
        for sample, frame in zip(whole, frames.rows, strict=True):
            own = [(row["at"], row["q"]) for row in stream.rows if row["episode_index"] == frame["episode_index"]]
            for delta, value, is_pad in zip(seconds, sample["q"], sample["q_is_pad"], strict=True):
                time = frame["t"] + round(delta * SECOND)
                allowed = [matched(own, time, match, 10 * period * SECOND, frame["t"]) for period in (least, most)]
                assert (pytest.approx(value), is_pad) in allowed

    assert plain(dataset_of(frames.path, shuffled.path, seconds, {"match": match})[:]) == whole
    subset = dataset_of(frames.path, stream.path, seconds, {"match": match}, {"episodes": [3]})
    assert plain(subset[:]) == [sample for sample in whole if sample["episode_index"] == 3]


def dying_sensor(folder):
    """Two episodes of 2 s. The sensor starts late, and stops after half a second."""
    frames = [{"episode_index": n // 10, "frame_index": n % 10, "t": n % 10 * SECOND // 5} for n in range(20)]
    readings = [{"episode_index": n // 50, "at": (n % 50 + 5) * SECOND // 100, "q": n + 1.0} for n in range(100)]
    return table_of(folder, "frames", frames).path, table_of(folder, "stream", readings).path


@pytest.mark.parametrize(("tolerance", "fresh"), [(None, 3), (0.5, 5), (0.01, 2), (math.inf, 9)])
def test_a_given_tolerance_wins_also_in_statistics(tmp_path, tolerance, fresh):
    tables = dying_sensor(tmp_path)
    dataset_of(*tables, 0.0, {"tolerance": math.inf}).stats(["q"])  # which is cached
    dataset = dataset_of(*tables, 0.0, {"tolerance": tolerance})
    samples = plain(dataset[:])
    assert [sample["q"] for sample in samples[:10]] == [0, 16, 36, *[50] * 7]
    assert [sample["q_is_pad"] for sample in samples[:10]] == [True] + [False] * fresh + [True] * (9 - fresh)
    stats = dataset.stats(["q"])["q"]
    assert stats.count == 2 * fresh
    assert float(stats.mean) == pytest.approx(np.mean([sample["q"] for sample in samples if not sample["q_is_pad"]]))


@pytest.mark.parametrize("join", [{}, {"tolerance": math.inf, "time_offset": 0}], ids=["by default", "never stale"])
def test_a_released_state_without_a_tolerance_resumes(tmp_path, join):
    """The example is of `dying_sensor`, from the release in which no reading went stale by default."""
    with tarfile.open(ROOT / "tests/streams" / "state-2.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    example = json.loads((tmp_path / "example.json").read_text())
    loader = pw.WindowLoader(dataset_of(tmp_path / "frames", tmp_path / "stream", 0.0, join), 4, shuffle=True)
    loader.load_state_dict(example["state"])
    rest, released = samples_of(loader), example["remainder"]
    assert list(map(key, rest)) == list(map(key, released))
    for ours, theirs in zip(rest, released, strict=True):
        is_stale = not join and ours["frame_index"] > 3
        assert ours["q"] == (theirs["q"] if ours["frame_index"] else 0)
        assert ours["q_is_pad"] == (theirs["q_is_pad"] or is_stale)
