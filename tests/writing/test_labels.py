"""`set_labels` and `delete_episodes`, against pypaimon's reader and a plain model."""

import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pypaimon.filesystem.local_file_io import LocalFileIO

import paimon_windows as pw
from paimon_windows.table.paimon import plain_append as plain_writer
from tests.support.episodes import add, assert_whole, files_in, ours, record, theirs, writer_for
from tests.support.recordings import companion, write_lerobot
from tests.support.reference import plain
from tests.support.tables import Table, frames

TAKES = {number: number for number in range(5)}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Episodes 0 to 2 share their files, and 3 and 4 have their own."""
    record(table := tmp_path_factory.mktemp("labels") / "robots.db/arm", range(3), commit_every=3)
    record(table, [3, 4])
    return table.parent


@pytest.fixture
def arm(recorded, tmp_path):
    return shutil.copytree(recorded, tmp_path / "robots.db") / "arm"


def by_episode(table, name):
    return [row[name] for row in theirs(table, name) if row["frame_index"] == 0]


@pytest.mark.parametrize(
    "form",
    [
        pa.table,
        pd.DataFrame,
        lambda columns: pd.DataFrame(columns).set_index("episode_index"),
        lambda columns: pd.DataFrame(columns).astype({"episode_index": float, "note": "category"}),
        lambda columns: pa.table(columns).to_pylist(),
        lambda columns: columns | {"episode_index": torch.tensor([3, 1]), "success": np.array([True, False])},
    ],
)
def test_labels_are_columns_that_are_null_elsewhere_and_read_only_when_asked_for(arm, form):
    before, columns = ours(arm), pw.WindowDataset(arm).columns
    version = pw.set_labels(arm, form({"episode_index": [3, 1], "success": [True, False], "note": ["it's", None]}))
    assert by_episode(arm, "success") == [None, False, None, True, None]
    assert [row["note"] for row in ours(arm, "note")[::3]] == [None, None, None, "it's", None]
    assert pw.WindowDataset(pw.Source(arm, where="success IS NOT FALSE")).episodes == [0, 2, 3, 4]
    assert (pw.WindowDataset(arm).columns, pw.Source(arm).snapshot_id, version) == (columns, 4, 4)
    assert assert_whole(arm, TAKES) == before


def test_setting_again_replaces_those_rows_and_earlier_versions_stay(arm):
    first = pw.set_labels(arm, {"episode_index": [0, 1, 2], "score": [1, 2, 3]})
    pw.set_labels(arm, {"episode_index": [1, 2], "score": [0.5, None]})
    pw.set_labels(arm, {"episode_index": [0, 4], "frame_index": [2, 1], "score": [7, 8], "box": [[1, 2], []]})
    rows = theirs(arm, "score", "box")
    assert [row["score"] for row in rows] == [1, 1, 7, 0.5, 0.5, 0.5, *[None] * 7, 8, None]
    assert {n: row["box"] for n, row in enumerate(rows) if row["box"] is not None} == {2: [1, 2], 13: []}
    old = ours(pw.Source(arm, snapshot_id=first, episodes=[0, 1, 2]), "score")
    assert [row["score"] for row in old[::3]] == [1, 2, 3]


def test_rewording_a_task_is_a_version_and_a_checkpoint_keeps_the_old_words(arm):
    def loader():
        return pw.WindowLoader(pw.WindowDataset(arm, columns=["task", "state"]), 4, shuffle="stratified")

    batches = iter(running := loader())
    next(batches)
    state, rest = running.state_dict(), plain(list(batches))
    pw.set_labels(arm, {"episode_index": [0, 3, 4], "task": ["stack the cups", "task 1", None]})
    pw.set_labels(arm, {"episode_index": [1], "frame_index": [2], "task": ["let go"]})
    tasks = ["stack the cups"] * 3 + ["task 1", "task 1", "let go"] + ["task 2"] * 3 + ["task 1"] * 6
    assert [row["task"] for row in assert_whole(arm, TAKES)] == tasks
    assert pw.WindowDataset(arm).tasks == list(dict.fromkeys(tasks))
    (resumed := loader()).load_state_dict(state)
    assert plain(list(resumed)) == rest
    without_task = pw.WindowLoader(pw.WindowDataset(arm, columns=["state"]), 4, shuffle="stratified")
    message = r"^The checkpoint has columns = \['state', 'task'\], but .* of the tasks .* on snapshot \d of \S*arm\."
    with pytest.raises(pw.CheckpointMismatch, match=message):
        without_task.load_state_dict(state)
    assert resumed.refresh()
    assert sorted(task for batch in resumed for (task,) in batch["task"]) == sorted(tasks)


def test_a_row_with_a_blank_task_keeps_its_instruction_and_gets_its_other_labels(arm):
    pw.set_labels(arm, {"episode_index": [0, 1, 3], "success": [True, False, True], "task": [None, "place", None]})
    assert by_episode(arm, "success") == [True, False, None, True, None]
    assert [row["task"] for row in ours(arm)[::3]] == ["task 0", "place", "task 2", "task 0", "task 1"]
    pw.set_labels(arm, [{"episode_index": 1, "success": True, "task": None}])
    assert [(row["success"], row["task"]) for row in theirs(arm, "success")[3:6]] == [(True, "place")] * 3


def test_a_blank_task_also_keeps_an_instruction_that_is_stored_as_text(tmp_path):
    rows = pa.table({"episode_index": [0, 1], "frame_index": [0, 0], "task": ["pick", "pour"]})
    options = dict.fromkeys(["row-tracking.enabled", "data-evolution.enabled", "deletion-vectors.enabled"], "true")
    table = plain_writer.append(tmp_path, "robots.arm", [rows], options)
    pw.set_labels(table, {"episode_index": [0, 1], "task": [None, "place"]})
    assert [sample["task"] for sample in pw.WindowDataset(table)[:]] == [["pick"], ["place"]]


def test_a_recorded_column_can_be_mended_and_its_statistics_follow(tmp_path):
    rows = write_lerobot(tmp_path / "a", "v3.0", (2, 3))
    pw.import_lerobot(tmp_path / "a", arm := tmp_path / "robots.db/arm")
    pw.set_labels(arm, {"episode_index": [1], "frame_index": [0], "state": np.array([[9.0, 8, 7]]), "good": [True]})
    imported = pw.import_lerobot(tmp_path / "a", arm, append=True, again=True)
    assert "good" not in imported.call
    states = np.array([row["state"] for row in rows * 2], np.float32)
    states[2] = 9, 8, 7
    for _ in range(2):
        assert np.array_equal([sample["state"][0] for sample in pw.WindowDataset(arm)[:]], states)
        assert np.allclose(companion(arm, "stats")["state"]["mean"], states.mean(0), atol=1e-6)
        pw.compact(arm)


@pytest.mark.parametrize("name", ["action", "force"])
def test_a_label_on_one_of_several_vectors_leaves_each_in_one_file(tmp_path, name):
    with writer_for(arm := tmp_path / "robots.db/arm", has_video=False, commit_every=2) as writer:
        for take in range(2):
            add(writer, take, has_video=False, action=np.float32([take, 1]), force=np.int32([take, 2]))
    pw.set_labels(arm, {"episode_index": [0], name: [[8, 9]]})

    expected = {"action": [[0, 1], [1, 1]], "force": [[0, 2], [1, 2]]}
    expected[name][0] = [8, 9]
    for read in (ours, theirs):
        rows = read(arm, "action", "force", has_video=False)
        assert {column: [row[column] for row in rows[::3]] for column in expected} == expected
    pw.expire(arm, older_than="0s")
    assert len(list(arm.rglob("*.vector.parquet"))) == 1


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"episode_index": [1, 7, 8, 9], "x": range(4)}, r"no episode 7\.\.9"),
        ({"episode_index": [1, 1], "x": [1, 1]}, "episode 1 twice"),
        ({"episode_index": [1, 1], "frame_index": [2, 2], "x": [1, 2]}, "episode 1, frame 2 twice"),
        ({"episode_index": [1, 2], "frame_index": [2, 3], "task": ["a", "b"]}, "no frame 3 in an episode 2"),
        ({"episode_index": [1], "frame_index": [2**33], "x": [1]}, "no frame"),
        ({"episode_index": [1.5], "x": [1]}, "whole number"),
        ({"episode_index": [None], "x": [1]}, "whole number"),
        ({"episode": [1], "x": [1]}, "no column 'episode_index', only 'episode', 'x'.*under the name 'episode_index'"),
        ({"episode_index": [1], "x": [1], "Take": [1]}, "'Take' differs from 'take' only in letter case"),
        ({"episode_index": [1], "Task": ["a"]}, "'Task' differs from 'task' only in letter case"),
        ({"episode_index": [1], "x": [1], "X": [1]}, "'X' differs from 'x' only in letter case"),
        ({"episode_index": [1]}, "Add a column"),
        ({"episode_index": [1], "x": [1, 2]}, "differ in length"),
        ({"episode_index": [1], "x": "yes"}, "a value for each row"),
        ({"episode_index": [1, 2], "x": [1, "a"]}, "one type"),
        ({"episode_index": [1], "x": [None]}, "no value that tells its type"),
        ({"episode_index": [1], "x": [1], "index": [5]}, "'index' is a key"),
        ({"episode_index": [1], "task_index": [0]}, 'set "task"'),
        ({"episode_index": [1], "top": [b""]}, "pictures or video"),
        ({"episode_index": [1], "x": [1], "take": [0.5]}, "'take' is int64"),
        ({"episode_index": [1], "take": ["3"]}, "'take' is int64"),
        ({"episode_index": [1], "state": [[1.0]]}, "cannot hold"),
        ({"episode_index": [1], "state": [None]}, "cannot be null"),
        ({"episode_index": [1], "task": [3]}, "cannot hold"),
        ([{"episode_index": 1, "x": 1}, {"episode_index": 2}], "Only some of the labels have 'x'"),
    ],
)
def test_wrong_labels_change_nothing(arm, rows, message):
    before = files_in(arm.parent)
    with pytest.raises(pw.ArgumentError, match=message):
        pw.set_labels(arm, rows)
    assert files_in(arm.parent) == before


def test_a_label_opens_only_its_own_episodes_files_and_no_video(arm, monkeypatch):
    opened, stream = [], LocalFileIO.new_input_stream
    monkeypatch.setattr(LocalFileIO, "new_input_stream", lambda self, path: opened.append(path) or stream(self, path))
    for path in arm.rglob("*.video"):
        path.write_bytes(b"")
    for path in sorted(arm.rglob("data-*.parquet"), key=lambda path: path.stat().st_mtime_ns)[:-2]:
        path.write_bytes(b"")
    pw.set_labels(arm, {"episode_index": [4], "task": ["again"], "success": [True]})
    assert opened and not [path for path in opened if path.endswith(".video")]


def test_deleted_episodes_leave_their_numbers_unused_and_their_footage_goes_with_their_versions(arm):
    before = ours(arm)
    assert pw.delete_episodes(arm, np.array([4, 1])) == 4
    assert record(arm, [9]) == [5]
    assert_whole(arm, {0: 0, 2: 2, 3: 3, 5: 9})
    assert ours(pw.Source(arm, snapshot_id=3)) == before
    for episodes, message in [([0, 1], "no episode 1"), ([0, 0], "0 twice"), (0, "a list"), ([0.5], "integer")]:
        with pytest.raises(pw.ArgumentError, match=message):
            pw.delete_episodes(arm, episodes)
    with pytest.raises(pw.ArgumentError, match="no episode 1"):
        pw.set_labels(arm, {"episode_index": [1], "x": [1]})
    pw.compact(arm)
    pw.delete_episodes(arm, [3])
    assert len(list(arm.rglob("*.video"))) == 5  # one is a copy without a deleted episode
    pw.expire(arm, older_than="0s")
    assert len(list(arm.rglob("*.video"))) == 2
    assert_whole(arm, {0: 0, 2: 2, 5: 9})
    pw.delete_episodes(arm, [0, 2, 5])
    pw.expire(arm, older_than="0s")
    assert (list(arm.rglob("data-*")), len(pw.WindowDataset(arm)), record(arm, [8])) == ([], 0, [6])
    assert_whole(arm, {6: 8})


def test_other_tables_and_versions_are_refused_by_name(arm, tmp_path):
    plain_table = Table(tmp_path).write(frames([2])).path
    for change in (
        pw.compact,
        lambda table: pw.delete_episodes(table, [0]),
        lambda table: pw.set_labels(table, {"episode_index": [0], "x": [1]}),
    ):
        with pytest.raises(pw.TableError, match="not laid out as an import"):
            change(plain_table)
        with pytest.raises(pw.TableError, match=r"arm__tasks is a companion of \S*arm, .*Name \S*arm instead"):
            change(f"{arm}__tasks")
        with pytest.raises(pw.TableError, match="no table at"):
            change(tmp_path / "robots.db/am")
        with pytest.raises(pw.ArgumentError, match="latest version of a whole table"):
            change(pw.Source(arm, snapshot_id=1))


CHANGES = st.tuples(
    st.sampled_from(["append", "label", "frame", "task", "delete", "compact", "expire"]), st.integers(0, 99)
)


@pytest.mark.slow
@settings(max_examples=3)
@given(st.lists(CHANGES, min_size=4, max_size=9))
def test_any_changes_in_turn(recorded, tmp_path_factory, changes):
    arm = shutil.copytree(recorded, tmp_path_factory.mktemp("changes") / "robots.db") / "arm"
    pw.set_labels(arm, {"episode_index": [0], "note": ["first"]})
    rows = ours(arm, "note")
    for kind, number in changes:
        episodes = sorted({row["episode_index"] for row in rows})
        chosen = episodes[number % len(episodes) :: 3]
        if kind == "append":
            (episode,) = record(arm, [number])
            rows += [row | {"note": None} for row in ours(pw.Source(arm, episodes=[episode]))]
        elif kind == "delete" and len(chosen) < len(episodes):
            pw.delete_episodes(arm, chosen)
            rows = [row for row in rows if row["episode_index"] not in chosen]
        elif kind in ("label", "frame", "task"):
            value, keys = (
                {"task" if kind == "task" else "note": str(number)},
                {"frame_index": 1} if kind == "frame" else {},
            )
            pw.set_labels(arm, [{"episode_index": episode} | keys | value for episode in chosen])
            rows = [
                row | value if row["episode_index"] in chosen and keys.items() <= row.items() else row for row in rows
            ]
        else:
            pw.compact(arm) if kind == "compact" else pw.expire(arm, older_than="0s")
    assert ours(arm, "note") == theirs(arm, "note") == rows
    assert_whole(arm, {row["episode_index"]: row["take"] for row in rows})
