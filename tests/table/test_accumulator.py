"""The accumulator of statistics, against NumPy in float64 over the pooled frames."""

import numpy as np
import pytest

from paimon_windows.plan.hashing import hashes
from paimon_windows.table.statistics.accumulator import Accumulator
from paimon_windows.table.statistics.entries import entry_of, pooled
from paimon_windows.table.statistics.moments import Moments


def random_parts(seed):
    """Far from 0 and close together, which sums of squares and float32 would both get wrong."""
    random = np.random.default_rng(seed)
    shape = [(), (3,), (2, 4)][seed % 3]
    lengths = random.integers(1, 200, random.integers(2, 30))
    return [random.normal(1e5 + random.normal(), 0.5, (length, *shape)).astype(np.float32) for length in lengths]


def assert_entry(entry, parts):
    frames = np.concatenate(parts).astype(np.float64)
    assert entry["count"] == [len(frames)]
    for name in ("min", "max", "mean", "std"):
        with np.errstate(invalid="ignore"):
            expected = np.atleast_1d(getattr(frames, name)(axis=0))
        np.testing.assert_allclose(entry[name], expected, rtol=1e-9, strict=True)


@pytest.mark.parametrize("seed", range(9))
def test_parts_give_the_moments_of_the_whole_however_they_are_pooled(seed):
    parts = random_parts(seed)
    in_turn = Accumulator(64)
    from_bytes = Accumulator(64)
    for key, part in enumerate(parts):
        in_turn.add(part, len(part))
        alone = Accumulator(64, key)
        alone.add(part, len(part))
        from_bytes.add_bytes(alone.to_bytes())
    assert_entry(entry_of(in_turn.moments), parts)
    assert_entry(entry_of(from_bytes.moments), parts)
    assert_entry(pooled([{"state": entry_of(Moments.of(part))} for part in parts], [])["state"], parts)
    assert in_turn.frames == from_bytes.frames == sum(map(len, parts))


@pytest.mark.parametrize("size", [1, 50, 700, 10_000])
def test_the_sample_is_the_observations_with_the_lowest_tickets_however_they_come(size):
    accumulator = Accumulator(size, key=7)
    for part in np.split(np.arange(3000), [1, 900, 901, *range(1000, 3000, 37)]):
        accumulator.add(part, len(part))
    expected = np.argsort(hashes(7, np.arange(3000)))[:size]
    assert sorted(accumulator.sample.values) == sorted(expected)


def test_infinities_and_nans_spread_as_in_numpy():
    parts = [np.array([[np.inf, 1, np.inf, 1], [0, 2, 0, 3]]), np.array([[1, np.nan, -np.inf, 8]])]
    assert_entry(entry_of(Moments.of(parts[0]).joined(Moments.of(parts[1]))), parts)


def test_entries_are_pooled_only_where_all_parts_have_them_alike():
    one, two = np.array([[1.0], [3.0]]), np.array([[5.0]])
    first = dict.fromkeys(("fine", "uncounted", "missing", "wider", "broken", "empty"), entry_of(Moments.of(one)))
    second = {
        "fine": entry_of(Moments.of(two)),
        "uncounted": {"min": [5], "max": [5], "mean": [5], "std": [0]},
        "wider": entry_of(Moments.of(np.ones((2, 2)))),
        "broken": entry_of(Moments.of(two)) | {"mean": "five"},
        "empty": entry_of(Moments.of(np.zeros((1, 1)))) | {"count": [0]},
    }
    together = pooled([first, second], [2, 1])
    assert list(together) == ["fine", "uncounted", "empty"]
    assert_entry(together["fine"], [one, two])
    assert_entry(together["uncounted"], [one, two])
    assert_entry(together["empty"], [one])
