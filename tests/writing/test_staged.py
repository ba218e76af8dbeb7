"""Staging returns a plain value, and one commit takes any number of them, in any process."""

import dataclasses
import pickle
import shutil

import numpy as np
import pyarrow as pa
import pytest

import paimon_windows as pw
from paimon_windows.formats.intake import Intake
from paimon_windows.formats.lerobot.importing.recording import LeRobotInput
from paimon_windows.table.paimon import data_files, manifests
from paimon_windows.writing.appends.staging import Before, discard, stage
from paimon_windows.writing.commits.committing import Outdated, commit
from paimon_windows.writing.commits.destination import Destination
from paimon_windows.writing.commits.open_table import OpenTable
from paimon_windows.writing.commits.staged import StagedEdit
from tests.support.episodes import assert_whole, files_in, ours, record, takes_in
from tests.support.interference import compact_manifests_as_java
from tests.support.programs import code, finish
from tests.support.recordings import assert_frames, joined, write_lerobot
from tests.support.second_reader import assert_rust_reads_the_same
from tests.support.servers import SECRET
from tests.support.staging import staged_take

UPKEEP = ("compact", "expire")


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("staged") / "robots.db"
    record(folder / "arm", [0, 1], has_video=False)
    return folder


@pytest.fixture
def arm(recorded, tmp_path):
    return shutil.copytree(recorded, tmp_path / "robots.db") / "arm"


def place(table, options=None):
    return Destination.of(table, None, options)


def staged_label(table, episode, take):
    """Gives an episode's rows another `take`."""
    opened = OpenTable.open(place(table))
    (group,) = opened.contents.groups([episode])
    (file,) = data_files.write_files(opened.table, pa.table({"take": np.full(group.row_count, take)}))
    added = (file.assign_first_row_id(group.first_row_id),)
    return pickle.loads(
        pickle.dumps(StagedEdit(opened.version, "label", added, episodes=(episode,), columns=("take",)))
    )


def staged_import(folder, before):
    recording, episodes = LeRobotInput(folder, False, Intake()).read(before)

    def chunks_and_findings():
        try:
            while True:
                yield next(episodes).chunks
        except StopIteration as end:
            return end.value

    return stage(recording, chunks_and_findings(), before)


def stored_takes(table):
    return takes_in(assert_rust_reads_the_same(table))


@pytest.mark.slow
def test_one_process_stages_two_imports_and_another_makes_the_table_from_them(tmp_path):
    first = write_lerobot(tmp_path / "a", "v3.0", (2, 3), ("pick", "place"), 0)
    second = write_lerobot(tmp_path / "b", "v2.1", (3,), ("wipe",), 1)
    arm = tmp_path / "robots.db/arm"
    before = Before.at(place(arm))
    staged = [staged_import(tmp_path / name, before) for name in "ab"]
    (tmp_path / "staged").write_bytes(pickle.dumps(staged))
    assert OpenTable.find(place(arm)) is None
    shutil.rmtree(tmp_path / "a")
    shutil.rmtree(tmp_path / "b")

    program = f"""
        import pickle
        from paimon_windows.writing.commits.committing import commit
        from paimon_windows.writing.commits.destination import Destination

        staged = pickle.load(open({str(tmp_path / "staged")!r}, "rb"))
        assert commit(Destination.of({str(arm)!r}, None, None), staged).episodes == (range(2), range(2, 3))
    """
    finish(code(program))
    assert pw.Source(arm).snapshot_id == 1
    assert pw.WindowDataset(arm, columns=["index"]).fps == 30
    assert_frames(arm, joined(first, second))


def test_episodes_get_the_numbers_that_are_next_at_the_commit(arm):
    staged = [staged_take(arm, take) for take in (5, 3)]
    with pytest.raises(dataclasses.FrozenInstanceError):
        staged[0].episode_count = 2
    assert takes_in(ours(arm, has_video=False)) == {0: 0, 1: 1}
    record(arm, [4], has_video=False)

    committed = commit(place(arm), staged)
    assert (committed.table.id, committed.episodes) == (4, (range(3, 4), range(4, 5)))
    rows = assert_whole(arm, {0: 0, 1: 1, 2: 4, 3: 5, 4: 3}, has_video=False)
    assert all(row["task"] == f"task {row['take'] % 3}" for row in rows)
    assert len(list(arm.glob("bucket-0/*"))) == len(committed.table.contents.entries)


@pytest.mark.parametrize("meanwhile", ["nothing", *(pytest.param(name, marks=pytest.mark.slow) for name in UPKEEP)])
def test_the_same_episodes_are_never_committed_twice(arm, meanwhile):
    staged = staged_take(arm, 2)
    with pytest.raises(pw.ArgumentError, match="given twice"):
        commit(place(arm), [staged, staged])
    commit(place(arm), [staged])
    if meanwhile == "compact":
        pw.compact(arm)
    elif meanwhile == "expire":
        record(arm, [3], has_video=False)
        pw.expire(arm, older_than="0s")
    before = files_in(arm.parent)
    with pytest.raises(pw.ArgumentError, match="were committed to .*arm before"):
        commit(place(arm), [staged])
    assert files_in(arm.parent) == before


def test_discarding_takes_the_files_back(arm):
    before = files_in(arm.parent)
    staged = staged_take(arm, 2)
    assert files_in(arm.parent) != before
    discard(staged, Before.at(place(arm)))
    assert files_in(arm.parent) == before


def test_edits_of_other_files_land_together_and_after_appends(arm):
    labels = [staged_label(arm, 0, 7), staged_label(arm, 1, 8)]
    with pytest.raises(pw.ArgumentError, match="change the same files"):
        commit(place(arm), [*labels, staged_label(arm, 0, 9)])
    with pytest.raises(pw.ArgumentError, match="one kind of change"):
        commit(place(arm), [*labels, staged_take(arm, 2)])
    record(arm, [2], has_video=False)
    assert commit(place(arm), labels).table.id == 4
    assert stored_takes(arm) == {0: 7, 1: 8, 2: 2}


OUTDATING = {
    "label": lambda arm: commit(place(arm), [staged_label(arm, 0, 9)]),
    "compact": pw.compact,
    "another program": compact_manifests_as_java,
}


@pytest.mark.slow
@pytest.mark.parametrize("rival", OUTDATING)
def test_an_edit_is_outdated_by_any_other_change(arm, rival):
    label = staged_label(arm, 0, 7)
    OUTDATING[rival](arm)
    record(arm, [2], has_video=False)
    with pytest.raises(Outdated):
        commit(place(arm), [label])
    assert 7 not in stored_takes(arm).values()


def test_a_relisting_keeps_all_that_has_come_since(arm, monkeypatch):
    monkeypatch.setattr(manifests, "_MOST_SMALL", 3)  # so that manifests which it replaces are merged with others
    base = OpenTable.open(place(arm))
    relisting = manifests.relist(base.table, base.snapshot)
    record(arm, [2, 3], has_video=False)
    pw.delete_episodes(arm, [0, 3])
    commit(place(arm), [staged_label(arm, 1, 8)])
    live = {entry.file.file_name for entry in base.reopened().contents.entries}

    after = commit(place(arm), [StagedEdit(base.version, "compact", relisting=relisting)]).table
    assert {entry.file.file_name for entry in after.contents.entries} == live
    assert stored_takes(arm) == {1: 8, 2: 2}


@pytest.mark.slow
def test_what_is_staged_holds_no_secret(s3):
    table = "s3://bucket/staged.db/arm"
    staged = staged_take(table, 0, s3.options)
    assert SECRET.encode() not in pickle.dumps(staged)
    commit(place(table, s3.options), [staged])
    assert_whole(table, {0: 0}, has_video=False, options=s3.options)
