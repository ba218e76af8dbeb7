"""However an overwrite of every episode ends, and whenever its ranks start, no old value is left beside a new one."""

from functools import cache

import pytest

import paimon_windows as pw
from paimon_windows.deriving import derived_values
from tests.support.computing import stored

slow = pytest.mark.slow


def derive(table, value, fails_at=None, first=lambda: None, **arguments):
    def function(batch):
        first()
        if batch["episode_index"][0] == fails_at:
            raise MemoryError
        return [value] * len(batch["take"])

    return pw.derive(table, "x", function, columns="take", **arguments).episodes


def overwrite(table, value, rank, **arguments):
    return derive(table, value, overwrite=True, rank=rank, world_size=2, **arguments)


def values(table):
    """Of each episode."""
    if "x" not in pw.Source(table).open().fields:
        return [None] * 4
    found = stored(table, "x")
    return [found[episode, 0][0] for episode in range(4)]


@pytest.mark.parametrize("fails_at", [0, 2])
def test_a_plain_call_goes_on_after_an_overwrite_that_was_cut_off(arm, fails_at):
    derive(arm, 1)
    with pytest.raises(MemoryError):
        derive(arm, 2, fails_at, overwrite=True)
    assert values(arm) == [2] * fails_at + [None] * (4 - fails_at)
    assert derive(arm, 2) == list(range(fails_at, 4))
    assert values(arm) == [2] * 4


@slow
def test_another_version_keeps_the_old_values_until_it_has_new_ones(arm):
    derive(arm, 1)
    with pytest.raises(MemoryError):
        derive(arm, 2, fails_at=0, overwrite=True, version="2")
    assert values(arm) == [1] * 4
    with pytest.raises(pw.ArgumentError, match="never mixes"):
        derive(arm, 2, version="2")


@pytest.mark.parametrize(("before", "version"), [([0], ""), pytest.param(None, "2", marks=slow)])
def test_ranks_that_overwrite_one_after_the_other(arm, before, version):
    derive(arm, 1, episodes=before)
    for value in (2, 3):
        overwrite(arm, value, rank=1, version=version)
        assert values(arm) == [None, value, None, value]
        overwrite(arm, value, rank=0, version=version)
        assert values(arm) == [value] * 4


def test_a_rank_that_has_seen_the_old_column_leaves_the_one_that_a_peer_has_made_since(arm, monkeypatch):
    def after_the_peer(*given):
        monkeypatch.undo()
        overwrite(arm, 2, rank=1)
        derived_values.drop_old(*given)

    derive(arm, 1)
    monkeypatch.setattr(derived_values, "drop_old", after_the_peer)
    overwrite(arm, 2, rank=0)
    assert values(arm) == [2] * 4


@slow
@pytest.mark.parametrize("earlier_rank", [0, 1])
def test_ranks_that_overwrite_together_after_an_overwrite_that_was_cut_off(arm, earlier_rank):
    overwrite(arm, 1, earlier_rank)
    overwrite(arm, 2, rank=0, first=cache(lambda: overwrite(arm, 2, rank=1)))
    assert values(arm) == [2] * 4


@slow
def test_a_late_rank_with_another_dtype_drops_nothing(arm):
    overwrite(arm, 1, rank=0)
    with pytest.raises(pw.DataError, match="another rank has just stored int64"):
        overwrite(arm, 0.5, rank=1)
    assert values(arm) == [1, None, 1, None]
