"""`compact`, `expire`, `history` and `unpin`, and the commands that label and delete."""

import json
import os
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from pypaimon.table.file_store_table import FileStoreTable

import paimon_windows as pw
from paimon_windows.cli.label_files.reading import read_label_file
from paimon_windows.cli.main import main
from paimon_windows.table import small_files, versions
from paimon_windows.writing.edits.rewriting import Rewriting
from paimon_windows.writing.upkeep import history, sweep
from tests.support.clocks import let_pass
from tests.support.episodes import assert_whole, files_in, ours, record, theirs
from tests.support.interference import before_the_commit, compact_manifests_as_java
from tests.support.reference import plain
from tests.support.tables import Table, frames

TAKES = {number: number for number in range(6)}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    record(table := tmp_path_factory.mktemp("upkeep") / "robots.db/arm", range(6))
    return table.parent


@pytest.fixture
def arm(recorded, tmp_path):
    return shutil.copytree(recorded, tmp_path / "robots.db") / "arm"


def command(*words, fails=None):
    result = CliRunner().invoke(main, list(map(str, words)))
    assert (result.exit_code == 0) == (fails is None) and (fails or "") in result.output, result.output
    return json.loads(result.stdout) if "--json" in words else result.stdout


def names(folder, pattern):
    return {path.name for path in folder.rglob(pattern)}


def test_after_upkeep_few_files_hold_the_same_rows_and_the_same_videos(arm):
    pw.set_labels(arm, {"episode_index": [1, 4], "note": ["a", "b"]})
    rows, videos = ours(arm, "note"), names(arm, "*.video")
    version = pw.compact(arm)
    assert pw.compact(arm) == version
    before, planned = files_in(arm.parent), pw.expire(arm, older_than="0s", dry_run=True)
    assert (pw.expire(arm), files_in(arm.parent)) == ((0, 0, 0, [], [], False, False), before)
    assert pw.expire(arm, older_than="0s") == planned
    gone = before.keys() - files_in(arm.parent).keys()
    assert planned[:2] == (version - 1, len(gone))
    assert ours(arm, "note") == theirs(arm, "note") == rows
    assert_whole(arm, TAKES)
    assert (len(names(arm, "*.parquet")), names(arm, "*.video"), len(names(arm / "manifest", "*"))) == (2, videos, 4)
    assert len(list(arm.parent.glob("arm__episodes/bucket-0/*"))) == 1
    assert json.loads((arm / f"snapshot/snapshot-{version}").read_text())["commitKind"] == "COMPACT"
    with pytest.raises(pw.TableError, match="has expired"):
        pw.Source(arm, snapshot_id=6)


def test_compaction_keeps_deleted_rows_deleted_and_its_splits_bounded(arm, monkeypatch):
    monkeypatch.setattr(small_files, "_MOST_ROWS", 9)
    record(arm, [6, 7], commit_every=2)
    record(arm, [8])
    pw.delete_episodes(arm, [1, 7])
    pw.compact(arm)
    assert_whole(arm, {number: number for number in (0, 2, 3, 4, 5, 6, 8)})
    assert len(pw.Source(arm).open().plan(["take"])) == 4


def test_a_compaction_that_loses_to_an_append_merges_nothing_again(arm, monkeypatch):
    rows, merged = Rewriting._rows, []
    monkeypatch.setattr(Rewriting, "_rows", lambda self, run: (merged.append(len(run)), rows(self, run))[1])
    before_the_commit(monkeypatch, lambda: record(arm, [6]))
    pw.compact(arm)
    assert merged == [6]
    assert_whole(arm, TAKES | {6: 6})


def test_a_pinned_run_resumes_exactly_until_it_is_unpinned(arm):
    def loader():
        dataset = pw.WindowDataset(pw.Source(arm, pin="run"), columns=["top", "task"], cache=pw.Cache(max_bytes=0))
        return pw.WindowLoader(dataset, 4, shuffle=True)

    list(running := loader())
    record(arm, [6])
    assert running.refresh()
    next(batches := iter(running))
    state, rest = running.state_dict(), plain(list(batches))
    pw.set_labels(arm, {"episode_index": [0], "task": ["new words"]})
    pw.delete_episodes(arm, [2, 6])
    command("compact", arm), command("expire", arm, "--older-than", "0s")
    (resumed := loader()).load_state_dict(state)
    assert plain(list(resumed)) == rest
    listed = command("history", arm, "--json")
    assert [(row["change"], len(row["tags"])) for row in listed] == [
        ("append episode 5", 1),
        ("append episode 6", 1),
        ("compact", 0),
    ]

    command("unpin", arm, "rnu", fails="has no tag 'rnu'")
    assert len(command("unpin", arm, "run", "--json")["tags"]) >= 2
    command("expire", arm, "--older-than", "0s")
    assert (len(names(arm, "*.video")), list(arm.parent.glob("*/tag/*")), list(arm.parent.glob("*/unpinned/*"))) == (
        5,
        [],
        [],
    )
    assert_whole(arm, {number: number for number in (0, 1, 3, 4, 5)})


def test_a_version_goes_only_once_it_has_been_replaced_for_that_long(arm):
    for number in (1, 2, 3):
        let_pass(arm / f"snapshot/snapshot-{number}", days=2 / 24)
    assert [pw.expire(arm, older_than=age).versions for age in ("3h", " 119 M", "1.5h")] == [0, 2, 0]
    assert len(ours(pw.Source(arm, snapshot_id=3))) == 9
    for age in (7, "7", "7 weeks", "-1d"):
        with pytest.raises(pw.ArgumentError, match="older_than must be"):
            pw.expire(arm, older_than=age)


def test_files_that_await_their_commit_survive_and_leftovers_go_after_a_week(arm, monkeypatch):
    old = time.time() - 8 * 86400
    strays = [arm / "bucket-0" / name for name in ("data-old.video", "data-new.video", "notes.txt")]
    for path in strays:
        path.touch()
    for path in (path for path in files_in(arm) if path != strays[1]):
        os.utime(path, (old, old))
    before_the_commit(monkeypatch, lambda: pw.expire(arm, older_than="0s"))
    record(arm, [6])
    assert [path.exists() for path in strays] == [False, True, True]
    assert_whole(arm, TAKES | {6: 6})


@pytest.mark.parametrize("moment", ["before the snapshots go", "after the tags were read"])
def test_a_pin_that_races_with_expiry_holds_a_whole_version(arm, monkeypatch, moment):
    def change():
        pw.delete_episodes(arm, [0])
        pw.expire(arm, older_than="0s")

    if moment == "before the snapshots go":
        run = sweep.Sweep.run

        def tagging(plan):
            if plan._table.destination.name == "arm":
                FileStoreTable.from_path(str(arm)).create_tag("run", 6)
            return run(plan)

        monkeypatch.setattr(sweep.Sweep, "run", tagging)
        change()
    else:
        by_pin, changes = versions.by_pin, [change]
        monkeypatch.setattr(versions, "by_pin", lambda *given: (changes and changes.pop()(), by_pin(*given))[1])
    assert len(ours(pw.Source(arm, pin="run"))) == (18 if moment == "before the snapshots go" else 15)


def test_a_pin_that_comes_and_goes_during_an_expiry_frees_no_file_of_a_new_version(arm, monkeypatch):
    """Those files are staged before `expire` lists the folder, and committed after it has read the snapshots."""
    unpinned, sent, may_send = history.unpinned, threading.Event(), threading.Event()

    def overtaken(table):
        monkeypatch.setattr(history, "unpinned", unpinned)
        may_send.set()
        recording.result()
        pw.Source(arm, pin="run")
        command("unpin", arm, "run")
        return unpinned(table)

    before_the_commit(monkeypatch, lambda: (sent.set(), may_send.wait(60)))
    monkeypatch.setattr(history, "unpinned", overtaken)
    with ThreadPoolExecutor(1) as robot:
        recording = robot.submit(record, arm, [6])
        assert sent.wait(60)
        pw.expire(arm)
    assert_whole(arm, TAKES | {6: 6})


def test_a_torn_note_of_an_unpinned_tag_does_not_stop_expire(arm):
    (note := arm / "unpinned/snapshot-torn").parent.mkdir()
    note.touch()
    assert pw.expire(arm, older_than="0s").versions == 5
    assert not note.exists()


def test_after_a_rollback_behind_the_earliest_snapshot_new_versions_are_no_strays(arm):
    FileStoreTable.from_path(str(arm)).create_tag("early", 4)
    pw.expire(arm, older_than="0s")
    FileStoreTable.from_path(str(arm)).rollback_to("early")
    record(arm, [7])
    compact_manifests_as_java(arm)
    pw.expire(arm)
    assert [row["snapshot_id"] for row in command("history", arm, "--json")] == [4, 5, 6]


def test_expiry_removes_nothing_if_it_cannot_read_or_understand_all(arm, tmp_path):
    pw.Source(arm, pin="run")
    pw.delete_episodes(arm, [0])
    for path, text, error, message in [
        (arm / "tag/tag-torn", "{", pw.TableError, "list the tags"),
        (arm.parent / "arm__tasks/snapshot/snapshot-2", "{", pw.TableError, "history of .*arm__tasks"),
        (arm / "branch/branch-b", "", pw.TableError, "has branches.*sys.expire_snapshots"),
        (arm / "consumer/consumer-c", "", pw.TableError, "has consumers"),
    ]:
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        before = files_in(arm.parent)
        with pytest.raises(error, match=message):
            pw.expire(arm, older_than="0s")
        assert files_in(arm.parent) == before
        path.unlink()
    keyed = Table(tmp_path, primary_keys=["episode_index", "frame_index"], options={"bucket": "1"}).write(frames([2]))
    with pytest.raises(pw.TableError, match="has primary keys"):
        pw.expire(keyed.path)


def test_deleted_rows_never_come_back_because_a_file_is_missing(arm):
    record(arm, [6, 7], commit_every=2)
    pw.delete_episodes(arm, [7])
    for path in arm.glob("manifest/index-manifest-*"):
        path.unlink()
    with pytest.raises(pw.StorageError, match="index-manifest"):
        pw.WindowDataset(arm)


def test_the_commands_label_and_delete(arm):
    said = command("label", arm, "--episodes", "0,3..4", "success=false", "task=stack the cups", "score=1", "code=007")
    assert said == "Set success, task, score, code for 3 episodes, as snapshot 7.\n"
    command("label", arm, "--episodes", "4", "success=", "score=0.5", "task=1")
    rows = theirs(arm, "success", "score", "code")[9::3]
    assert [(row["success"], row["task"], row["score"], row["code"]) for row in rows] == [
        (False, "stack the cups", 1, "007"),
        (None, "1", 0.5, "007"),
        (None, "task 2", None, None),
    ]
    command("label", arm, "--episodes", "1", "success=maybe", fails="'success' is 'maybe', but must be true or false")
    command("label", arm, "--episodes", "1", "success=flase", fails="or give success= with nothing after it")
    command("label", arm, "--episodes", "4..1", "a=1", fails="lower number")
    command("label", arm, "a=1", fails="either --episodes")
    command("delete", arm, "--where", "frame_index = 0", fails="Only some frames of episode 0..5")
    command("delete", arm, "--episodes", "5..9", fails="no episode 6..9")
    assert "Would delete 2 of 6 episodes, with 6 frames: 0,3." in command(
        "delete", arm, "--where", "success = false", "--dry-run"
    )
    assert command("delete", arm, "--where", "score > 5") == "No episode passes that filter.\n"
    said = command("delete", arm, "--where", "success = false")
    snapshot_id = int(said.partition("--snapshot-id ")[2].split()[0])
    assert len(ours(pw.Source(arm, snapshot_id=snapshot_id))) == 18
    assert_whole(arm, {1: 1, 2: 2, 4: 4, 5: 5})
    assert command("history", arm).splitlines()[-1].split()[3:] == ["4", "12", "delete", "episodes", "0,3"]
    assert command("inspect", arm, "--json")["tasks"] == ["task 1", "task 2", "1"]
    assert "if asked for" in command("inspect", arm)


CLEAN = 'episode_index,success,score,note\n1,true,0.5,"slow, but fine"\n3,false,2,\n'
SHEETS = {
    "semicolons and decimal commas": b"episode_index;success;score;note\r\n1;TRUE;0,5;slow, but fine\r\n3;FALSE;2;\r\n",
    "UTF-16 with tabs": "episode_index\tsuccess\tscore\tnote\n1\tTrue\t0.5\tslow, but fine\n3\tFalse\t2\n".encode(
        "utf-16"
    ),
    "a title and empty rows": ("\ufeffReviews, March\n,,,\n" + CLEAN.replace("\n", ",,\n\n")).encode(),
    "letter case and spaces": CLEAN.replace(
        "episode_index,success,score,note", "Episode Index, Success, SCORE ,Note"
    ).encode(),
}


@pytest.mark.parametrize("form", SHEETS)
def test_a_sheet_reads_as_a_clean_one_does(tmp_path, form):
    (path := tmp_path / "reviews.csv").write_bytes(SHEETS[form])
    assert read_label_file(path, pa.schema({"episode_index": pa.int64()})).rows.to_pylist() == [
        {"episode_index": 1, "success": True, "score": 0.5, "note": "slow, but fine"},
        {"episode_index": 3, "success": False, "score": 2, "note": None},
    ]


def test_sheets_are_labelled_from_or_refused_by_line(arm, tmp_path):
    pq.write_table(pa.table({"episode_index": [2], "frame_index": [1], "score": [9.0]}), tmp_path / "frames.parquet")
    (path := tmp_path / "reviews.csv").write_text(CLEAN)
    command("label", arm, "--file", path), command("label", arm, "--file", tmp_path / "frames.parquet")
    assert [row["score"] for row in theirs(arm, "score")[3:12]] == [0.5, 0.5, 0.5, None, 9, None, 2, 2, 2]
    for data, message in [
        (CLEAN + "Total,,2.5,\n", "line 4: 'episode_index' is 'Total'"),
        (CLEAN + "4,true,1,slow, but fine\n", "line 4, has a value in a column without a name"),
        (CLEAN + '4,true,1,"open\n5,true,1,\n', "Check its quotes"),
        (CLEAN + "4,true,n/a,\n", "line 4: 'score' is 'n/a', but must be a number"),
        ("episode_index,new\n0,1\n1,2\n2,#DIV/0!\n", "line 4: 'new' is '#DIV/0!', but must be a number"),
        ("episode_index;new\n0;0,5\n1;1.200\n", "line 3: 'new' is '1.200', but must be a number with no mark"),
        (CLEAN + "4,true,1,caf\xe9\n", "line 4, is not in UTF-8"),
        (CLEAN.replace("episode_index", "take"), "no header with a column episode_index"),
        ("PK\x03\x04", "is a workbook"),
    ]:
        path.write_bytes(data.encode("latin-1"))
        command("label", arm, "--file", path, fails=message)
