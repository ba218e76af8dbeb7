"""Tables of many small splits: their outlines share entries of the cache, and the user hears of `compact`."""

import shlex
import shutil
import warnings
from collections import Counter

import pytest
import torch
from click.testing import CliRunner

import paimon_windows as pw
from paimon_windows.cli.main import main
from paimon_windows.dataset import opening_warnings
from paimon_windows.dataset.index import cached_outlines
from paimon_windows.table import small_files
from tests.support.episodes import record
from tests.support.tables import Table, frames

LENGTHS = [3, 1, 4, 2, 5, 3, 2, 4, 1, 3, 2]


@pytest.fixture
def reads(monkeypatch):
    """Counts the splits that are read for an outline, which come in bundles of four."""
    monkeypatch.setattr(cached_outlines, "_SHORTEST_BUNDLE", 4)
    monkeypatch.setattr(cached_outlines, "_LONGEST_BUNDLE", 4)
    counted = Counter()
    stream = cached_outlines.stream_for_filters

    def counting(snapshot, split, *arguments, **options):
        counted[split.key] += 1
        return stream(snapshot, split, *arguments, **options)

    monkeypatch.setattr(cached_outlines, "stream_for_filters", counting)
    return counted


def keys_of(dataset):
    return [(int(sample["episode_index"]), int(sample["frame_index"])) for sample in dataset[:]]


def stored_keys(table, keep=lambda row: True):
    return sorted((row["episode_index"], row["frame_index"]) for row in table.rows if keep(row))


def test_a_growing_table_has_each_split_indexed_once_and_few_entries(tmp_path, reads):
    table = Table(tmp_path).write(frames(LENGTHS), files=11)
    cache = pw.Cache(tmp_path / "cache")
    for _ in ("cold", "warm"):
        assert keys_of(pw.WindowDataset(table.path, columns="state", cache=cache)) == stored_keys(table)
    assert len(list(tmp_path.glob("cache/*/*/index-outline-*"))) == 2 + 3

    table.write(frames([2, 6], first=len(LENGTHS)), files=2)  # which completes a third bundle
    assert keys_of(pw.WindowDataset(table.path, columns="state", cache=cache)) == stored_keys(table)
    assert sorted(reads.values()) == [1] * 13


def test_selections_share_the_bundles_and_read_no_other_splits(tmp_path, reads):
    table = Table(tmp_path).write(frames([3] * 12), files=12)

    def opened(anchors, episodes=None):
        source = pw.Source(table.path, episodes=episodes)
        return pw.WindowDataset(source, columns="state", anchors=anchors, cache=pw.Cache(tmp_path / "cache"))

    opened("frame_index > 0")
    reads.clear()
    assert keys_of(opened("frame_index > 0", [1, 6])) == [(1, 1), (1, 2), (6, 1), (6, 2)]
    assert not reads
    assert keys_of(opened("frame_index > 1", [1, 6])) == [(1, 2), (6, 2)]
    assert reads.total() == 2


def test_bundles_are_found_again_after_a_split_is_removed():
    class Stored:
        stored_rows = 100

        def __init__(self, number):
            self.key = cached_outlines.digest(number)

    splits = [Stored(number) for number in range(2000)]
    before = cached_outlines.bundles_of(splits)
    after = cached_outlines.bundles_of(splits[:100] + splits[101:])
    assert 30 < len(before) < 80
    assert sum(bundle not in before for bundle in after) <= 3


@pytest.fixture(scope="module")
def recorded_once(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recorded")
    record(folder / "r.db" / "t", range(8))
    return folder


@pytest.fixture
def recorded(recorded_once, tmp_path, monkeypatch):
    """Eight episodes with a commit each, which is enough to be told of `compact`."""
    monkeypatch.setattr(small_files, "_LEAST_SAVED_SPLITS", 3)
    for name in opening_warnings._RANK_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    shutil.copytree(recorded_once, tmp_path / "with space")
    return tmp_path / "with space" / "r.db" / "t"


def advice_on(source):
    with warnings.catch_warnings(record=True, action="always") as caught:
        pw.WindowDataset(source, columns="state")
    return [str(each.message) for each in caught if "compact" in str(each.message)]


def test_the_user_is_told_once_and_the_command_helps(recorded, monkeypatch):
    with pytest.warns(pw.PaimonWindowsWarning, match="has 8 small splits") as caught:
        pw.WindowDataset(recorded)
    assert caught[0].filename == __file__
    assert advice_on(recorded) == []

    program, *arguments = shlex.split(str(caught[0].message).rpartition(": ")[2])
    assert program == "paimon-windows"
    assert CliRunner().invoke(main, arguments).exit_code == 0
    monkeypatch.setattr(opening_warnings, "_advised_tables", set())
    assert advice_on(recorded) == []
    assert len(pw.WindowDataset(recorded)._member.splits) == 1


@pytest.mark.slow
def test_inspect_says_the_same_and_only_once(recorded):
    shown = CliRunner().invoke(main, ["inspect", str(recorded)]).output
    assert shown.count("has 8 small splits") == 1
    assert shown.index("Slow to read") < shown.index("has 8 small splits")


def test_the_command_has_the_options_but_no_secret(recorded):
    catalog = {"warehouse": str(recorded.parents[1]), "s3.secret-key": "hunter2hunter2"}
    (advice,) = advice_on(pw.Source("r.t", catalog=catalog))
    assert shlex.split(advice.rpartition(": ")[2])[2:5] == ["r.t", "--catalog", f"warehouse={recorded.parents[1]}"]
    assert "hunter2" not in advice


def test_only_the_first_rank_is_told(recorded, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    assert advice_on(recorded) == []
    monkeypatch.setenv("RANK", "0")
    with monkeypatch.context() as patch:
        patch.setattr(torch.distributed, "is_initialized", lambda: True)
        patch.setattr(torch.distributed, "get_rank", lambda: 2)
        assert advice_on(recorded) == []
    assert len(advice_on(recorded)) == 1


def test_nobody_is_told_of_a_version_that_compact_leaves_as_it_is(recorded):
    assert advice_on(pw.Source(recorded, snapshot_id=pw.Source(recorded).snapshot_id)) == []
    pw.Source(recorded, pin="run")
    pw.compact(recorded)
    assert advice_on(pw.Source(recorded, pin="run")) == []


@pytest.mark.slow
def test_nobody_is_told_if_deleted_episodes_keep_the_splits_apart(recorded):
    pw.delete_episodes(recorded, [1, 3, 5])
    assert advice_on(recorded) == []
    pw.compact(recorded)
    assert advice_on(recorded) == []
    assert len(pw.WindowDataset(recorded)._member.splits) == 4


def test_nobody_is_told_if_the_videos_fill_their_groups_although_they_are_not_read(recorded, monkeypatch):
    monkeypatch.setattr(small_files, "_MOST_CAMERA_BYTES", 1)
    assert advice_on(recorded) == []


def test_nobody_is_told_of_a_table_that_compact_refuses(tmp_path, monkeypatch):
    monkeypatch.setattr(small_files, "_LEAST_SAVED_SPLITS", 3)
    table = Table(tmp_path, blob=True).write(frames([2] * 8), files=8)
    with pytest.raises(pw.TableError, match="not laid out"):
        pw.compact(table.path)
    assert advice_on(table.path) == []
