"""What edits and upkeep read must not grow with the table. Manifests and groups are made small here."""

import random
import shutil
from collections import Counter
from contextlib import contextmanager

import numpy as np
import pytest
from pyarrow.fs import copy_files
from pypaimon.manifest.manifest_file_manager import ManifestFileManager
from pypaimon.manifest.manifest_list_manager import ManifestListManager

import paimon_windows as pw
from paimon_windows.table import small_files
from paimon_windows.table.paimon import manifest_names, manifest_search, manifests
from paimon_windows.table.scan.groups import file_groups
from paimon_windows.table.snapshot import Snapshot
from paimon_windows.writing.commits import commit
from paimon_windows.writing.commits.destination import Destination
from paimon_windows.writing.commits.open_table import OpenTable
from paimon_windows.writing.upkeep import compaction
from tests.support.clocks import let_pass
from tests.support.episodes import assert_whole, files_in, ours, record, theirs
from tests.support.interference import before_the_commit
from tests.writing.test_upkeep import command

pytestmark = pytest.mark.slow

EPISODES = 16
GROUP = 4  # episodes, once compacted


@pytest.fixture(scope="module", autouse=True)
def small_limits():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(manifests, "_MOST_SMALL", 2)
        patch.setattr(manifests, "_SMALL_ENTRIES", 6)
        patch.setattr(manifests, "_RELISTED_ENTRIES", 1)
        patch.setattr(small_files, "_MOST_EPISODES", GROUP)
        patch.setattr(compaction, "_BATCH_FILES", 3 * GROUP)
        yield


@pytest.fixture(scope="module")
def tables(small_limits, tmp_path_factory):
    """By their number of episodes, and whether they are compacted."""
    folder = tmp_path_factory.mktemp("costs")
    growing = folder / "robots.db/arm"
    made = {}
    for takes in (range(EPISODES // 2), range(EPISODES // 2, EPISODES)):
        record(growing, takes)
        for is_compacted in (False, True):
            table = copied(growing, folder / f"{takes.stop}-{is_compacted}")
            if is_compacted:
                pw.compact(table)
            made[takes.stop, is_compacted] = table
    return made


@pytest.fixture
def arm(tables, tmp_path):
    return copied(tables[EPISODES, False], tmp_path)


def copied(table, folder):
    return shutil.copytree(table.parent, folder / "robots.db") / "arm"


def opened(table):
    return OpenTable.open(Destination.of(table, None, None))


@contextmanager
def reads():
    """Counts the data files, the manifests' entries and the lists' lines that are read of `arm`."""
    counts = Counter()

    def count(patch, owner, name, kind, amount):
        original = getattr(owner, name)

        def counting(first, *given, **named):
            result = original(first, *given, **named)
            if str(getattr(first, "table", first).table_path).endswith("/arm"):
                counts[kind] += amount(result)
            return result

        patch.setattr(owner, name, counting)

    def reading(snapshot, split, *given, **named):
        if snapshot.path.endswith("/arm"):
            counts["files"] += len(split.files)
        return read_split(snapshot, split, *given, **named)

    read_split = Snapshot.read
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Snapshot, "read", reading)
        count(patch, ManifestFileManager, "read", "entries", len)
        count(patch, ManifestListManager, "read", "lines", len)
        yield counts


EDITS = {
    "set_labels": lambda table: pw.set_labels(table, {"episode_index": [1], "success": [True]}),
    "delete_episodes": lambda table: pw.delete_episodes(table, [1]),
    "label": lambda table: command("label", table, "--episodes", "1", "task=pour"),
    "delete": lambda table: command("delete", table, "--episodes", "1"),
}


@pytest.mark.parametrize("is_compacted", [False, True])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_of_one_episode_reads_no_more_in_a_larger_table(tables, tmp_path, edit, is_compacted):
    counts = []
    for size in (EPISODES // 2, EPISODES):
        table = copied(tables[size, is_compacted], tmp_path / str(size))
        with reads() as read:
            EDITS[edit](table)
        counts.append((read["files"], read["entries"]))
    small, large = counts
    assert small == large
    assert 1 <= large[0] <= 6
    assert 3 <= large[1] <= 3 * EPISODES // 2


def groups_by_names(entries):
    return {frozenset(group.names): group for group in file_groups(entries)}


def test_the_search_finds_the_whole_groups_that_a_full_listing_has(arm):
    draw = random.Random(0)
    live = list(range(EPISODES))
    for step in range(6):
        chosen = draw.sample(live, 2)
        if step == 2:
            pw.compact(arm)
        elif step % 2:
            pw.delete_episodes(arm, chosen)
            live = [episode for episode in live if episode not in chosen]
        else:
            pw.set_labels(arm, {"episode_index": chosen, "grade": [step, step]})

        table = opened(arm)
        every = groups_by_names(manifests.live_entries(table.table, table.snapshot))
        held = {names: table.contents.read(group, ["episode_index"])[0].to_pylist() for names, group in every.items()}
        for episode in draw.sample(range(EPISODES), 8):
            found = manifest_search.entries_of_episodes(table.table, table.snapshot, np.array([episode]))
            assert {names for names in every if episode in held[names]} <= groups_by_names(found).keys() <= every.keys()

            rows = range(3 * episode, 3 * episode + 5)
            found = manifest_search.entries_starting_in(table.table, table.snapshot, rows)
            starting = {names for names, group in every.items() if group.first_row_id in rows}
            assert starting <= groups_by_names(found).keys() <= every.keys()
    assert_whole(arm, {episode: episode for episode in live})


def test_a_manifests_name_keeps_its_meaning():
    class Named:
        file_name = "manifest-7f6ed53f-7af8-46a5-82cd-727cdcfae46f-episodes1_5_700-0"

    assert manifest_names.episodes_of_manifest(Named) == (5, 700)
    Named.file_name = "manifest-7f6ed53f-7af8-46a5-82cd-727cdcfae46f-0"
    assert manifest_names.episodes_of_manifest(Named) is None


def test_compaction_bounds_the_episodes_of_a_group_and_then_has_nothing_to_do(tables, tmp_path):
    arm = copied(tables[EPISODES, True], tmp_path)
    table = opened(arm)
    assert [group.episode_bounds for group in table.contents.groups()] == [
        (first, first + GROUP - 1) for first in range(0, EPISODES, GROUP)
    ]
    assert pw.compact(arm) == table.id
    assert_whole(arm, {number: number for number in range(EPISODES)})


@pytest.mark.parametrize("labels", [False, True])
def test_compact_ends_though_it_loses_every_other_race_and_a_lost_one_costs_little(arm, monkeypatch, labels):
    """The robot appends before every second attempt to commit, and may also label what it has recorded."""
    send = commit._send
    takes = []
    costs = []

    def robot():
        takes.append(EPISODES + len(takes))
        record(arm, takes[-1:])
        if labels:
            pw.set_labels(arm, {"episode_index": takes[-1:], "grade": [1]})

    def losing(table, prepared):
        monkeypatch.setattr(commit, "_send", send)
        before_the_commit(monkeypatch, robot)
        is_made = commit._send(table, prepared)
        read.clear()
        monkeypatch.setattr(commit, "_send", winning)
        return is_made

    def winning(table, prepared):
        costs.append((read["files"], read["entries"]))
        monkeypatch.setattr(commit, "_send", frames_alone)
        return send(table, prepared)

    def frames_alone(table, prepared):
        return (losing if table.destination.name == "arm" else send)(table, prepared)

    pw.set_labels(arm, {"episode_index": [0], "grade": [0]})
    monkeypatch.setattr(commit, "_send", frames_alone)
    with reads() as read:
        pw.compact(arm)
    monkeypatch.setattr(commit, "_send", send)

    assert len(costs) == len(takes) >= 4
    assert max(files for files, _ in costs) == 0
    assert max(entries for _, entries in costs) < 3 * EPISODES
    assert len(opened(arm).contents.groups()) == EPISODES // GROUP + len(takes)
    assert_whole(arm, {number: number for number in [*range(EPISODES), *takes]})
    assert theirs(arm, "grade")[-1]["grade"] == (1 if labels else None)
    pw.expire(arm, older_than="0s")
    assert len(list(arm.glob("bucket-0/*"))) == len(opened(arm).contents.entries)


@pytest.mark.parametrize("days", [0, 10])
def test_expire_with_nothing_due_reads_at_most_a_line_for_each_version(arm, days):
    let_pass(arm.parent, days)
    before = files_in(arm.parent)
    with reads() as read:
        assert pw.expire(arm, older_than="30d") == (0, 0, 0, [], [], False, False)
    assert files_in(arm.parent) == before
    assert read["lines"] <= (EPISODES if days else 0) + 3


def test_the_versions_that_remain_keep_their_merged_manifests_and_their_replaced_files(tmp_path, monkeypatch):
    """Each commit merges the manifests anew. All files are old enough for leftovers, and two versions are due."""
    monkeypatch.setattr(manifests, "_SMALL_ENTRIES", 100)
    arm = tmp_path / "robots.db/arm"
    record(arm, range(6))
    pw.delete_episodes(arm, [4])
    for name in ("manifest/manifest-leftover-0", "bucket-0/data-leftover.video"):
        (arm / name).touch()
    let_pass(arm.parent, days=10)
    for number in (1, 2, 3):
        let_pass(arm / f"snapshot/snapshot-{number}", days=30)
    assert pw.expire(arm, older_than="30d").versions == 2
    assert not list(arm.rglob("*leftover*"))

    table = opened(arm)
    for number in range(3, 7):
        assert len(manifests.live_entries(table.table, table.snapshot_by_id(number))) == 3 * number
    assert len(ours(pw.Source(arm, snapshot_id=6, episodes=[4]))) == 3


def test_an_edit_of_one_episode_makes_no_more_requests_to_s3_in_a_larger_table(tables, bucket):
    counts = []
    for size in (EPISODES // 2, EPISODES):
        folder = tables[size, True].parent
        copy_files(str(folder), f"bucket/costs{size}/robots.db", destination_filesystem=bucket.files, use_threads=False)
        table = f"s3://bucket/costs{size}/robots.db/arm"
        pw.delete_episodes(table, [4], storage_options=bucket.options)  # the first write also tries the storage out
        bucket.control(fault="count")  # which is no fault, but counts as one
        pw.set_labels(table, {"episode_index": [1], "success": [True]}, storage_options=bucket.options)
        pw.delete_episodes(table, [2], storage_options=bucket.options)
        counts.append(bucket.control(fault=None)["faults"])
    small, large = counts
    assert 0 < large <= small
