"""How stored frames and derived values get into a table, stay through other changes, and leave it again."""

import random
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from pypaimon.table.file_store_table import FileStoreTable

import paimon_windows as pw
from paimon_windows.table.derived_columns import DerivedValues
from paimon_windows.table.paimon import sending, side_files
from paimon_windows.table.storage import storage_times
from paimon_windows.writing.commits import new_files
from paimon_windows.writing.derived import coverage
from paimon_windows.writing.derived.landing import Landing
from paimon_windows.writing.edits.blanks import gaps_between
from tests.support.derived import computed_for, opened, store_frames
from tests.support.episodes import add, assert_whole, files_in, record, writer_for
from tests.support.interference import compact_manifests_as_java
from tests.support.second_reader import assert_rust_reads_the_same

SMALL = pw.EncodedImage(size=(8, 16), quality=90)


def recipe(version=""):
    return {
        "latent": DerivedValues("uint8", (200,), ("top",), {}, version),
        "score": DerivedValues("float32", (), ("top",), {}, version),
        "point": DerivedValues("float16", (1, 2), ("top",), {}, version),
    }


def value_of(salt):
    def value(name, episode, frame):
        number = 100 * salt + 10 * episode + frame
        return {"latent": number.to_bytes(2) * 100, "score": number, "point": [[number, 0.5]]}[name]

    return value


def compute(table, episodes=None, salt=0, frames=None, version="", replaces_all=False):
    """Returns the call that commits."""
    table = opened(table)
    computed = computed_for(table, recipe(version), value_of(salt), episodes, frames)
    return lambda: [each.episode for each in Landing(table, recipe(version), replaces_all).land(computed)]


def salts_in(table):
    """By pypaimon, and held against paimon-rust and this library: the salt of each frame that has values."""
    assert_rust_reads_the_same(table)
    builder = FileStoreTable.from_path(str(table)).copy({"blob-as-descriptor": "false"}).new_read_builder()
    builder = builder.with_projection(["episode_index", "frame_index", *recipe()])
    found = {}
    for row in builder.new_read().to_arrow(builder.new_scan().plan().splits()).to_pylist():
        key = row.pop("episode_index"), row.pop("frame_index")
        if row != dict.fromkeys(row):
            found[key] = int(row["score"]) // 100
            assert row == {name: value_of(found[key])(name, *key) for name in row}

    now = opened(table)
    for name in recipe():
        covered = [has & now.contents.is_live(group) for group, has in coverage.by_group(now, name)]
        assert sum(map(np.count_nonzero, covered)) == len(found)
    return found


def whole(salts):
    return {(episode, frame): salt for episode, salt in salts.items() for frame in range(3)}


def groups_in(table):
    return [group.row_ids for group in opened(table).contents.groups()]


def live_files(table):
    return {entry.file.file_name: entry.file for entry in opened(table).contents.entries}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Episodes 0 to 3 share a group."""
    folder = tmp_path_factory.mktemp("derived") / "robots.db"
    record(folder / "arm", range(4))
    pw.compact(folder / "arm")
    record(folder / "arm", [4])
    return folder


@pytest.fixture
def arm(recorded, tmp_path):
    return shutil.copytree(recorded, tmp_path / "robots.db") / "arm"


def test_some_episodes_of_a_group_get_values_and_no_blob_is_written_twice(arm):
    groups, originals = groups_in(arm), live_files(arm).keys()
    assert compute(arm, [1])() == [1]
    assert salts_in(arm) == whole({1: 0})
    assert compute(arm, [0, 3, 4])() == [0, 3, 4]
    assert salts_in(arm) == whole(dict.fromkeys([0, 1, 3, 4], 0))
    compute(arm, [2])()

    assert groups_in(arm) == groups and live_files(arm).keys() >= originals
    assert not [file for file in live_files(arm).values() if side_files.filling_of(file) == "blank"]
    assert len(list(arm.glob("bucket-0/*-full1.blob"))) == 5
    assert_whole(arm, {number: number for number in range(5)})


def test_new_values_for_part_of_an_episode_keep_the_rest(arm):
    compute(arm, [1, 2])()
    compute(arm, [1, 3], salt=1, frames=[1])()
    assert salts_in(arm) == whole({1: 0, 2: 0}) | {(1, 1): 1, (3, 1): 1}
    compute(arm, [3], salt=2)()
    assert salts_in(arm) == whole({1: 0, 2: 0, 3: 2}) | {(1, 1): 1}


def test_values_land_after_every_other_change(arm):
    compute(arm, [0])()
    land = compute(arm, [1, 2, 4])
    record(arm, [5])
    pw.set_labels(arm, {"episode_index": [2, 4], "success": [True, False]})
    compute(arm, [3], salt=1)()
    pw.delete_episodes(arm, [1])
    pw.compact(arm)
    compact_manifests_as_java(arm)
    pw.expire(arm, older_than="0s")

    assert land() == [2, 4]
    assert salts_in(arm) == whole({0: 0, 2: 0, 3: 1, 4: 0})
    assert len(list(arm.glob("bucket-0/*-full1.blob"))) == 4
    assert_whole(arm, {number: number for number in (0, 2, 3, 4, 5)})


def test_a_commit_of_many_files_does_not_look_at_each_again_after_a_lost_race(arm, monkeypatch):
    monkeypatch.setattr(new_files, "_MOST_CHECKED_AGAIN", 2)
    land, looks, sends = compute(arm), Counter(), []
    written_at, send = storage_times.written_at, sending.send

    def racing(*arguments):
        sends.append(arguments)
        if len(sends) == 1:
            record(arm, [5])
        return send(*arguments)

    monkeypatch.setattr(sending, "send", racing)
    monkeypatch.setattr(
        storage_times, "written_at", lambda table, path: looks.update([path]) or written_at(table, path)
    )
    land()
    assert len(sends) == 3
    assert [count for path, count in looks.items() if "-full1" in path] == [2] * 5  # before and after the commit
    assert salts_in(arm) == whole(dict.fromkeys(range(5), 0))


def test_values_never_land_on_the_rows_of_another_take(arm):
    land = compute(arm, [4])
    FileStoreTable.from_path(str(arm)).rollback_to(opened(arm).id - 1)
    assert record(arm, [9]) == [4]
    with pytest.raises(pw.TableError, match="rolled back"):
        land()


def test_deleting_and_compacting_give_the_same_groups_with_stored_frames(arm, tmp_path):
    twin = shutil.copytree(arm.parent, tmp_path / "twins.db") / "arm"
    store_frames(arm, "top", SMALL, episodes=[0, 1, 3])
    for change in (pw.compact, lambda table: pw.delete_episodes(table, [1]), pw.compact):
        change(arm)
        change(twin)
        assert groups_in(arm) == groups_in(twin)
        assert_rust_reads_the_same(arm)
    pw.expire(arm, older_than="0s")
    assert len(list(arm.glob("bucket-0/*-full1.blob"))) == 2
    assert pw.compact(arm) == opened(arm).id == pw.compact(arm)


def test_compact_frees_the_values_of_a_deleted_episode_whose_group_stays(tmp_path):
    arm = tmp_path / "robots.db/arm"
    record(arm, range(3), has_video=False)
    pw.compact(arm)
    compute(arm)()
    pw.compact(arm)
    pw.delete_episodes(arm, [1])
    pw.compact(arm)
    pw.expire(arm, older_than="0s")
    assert len(list(arm.glob("bucket-0/*-full1.blob"))) == 2
    assert salts_in(arm) == whole({0: 0, 2: 0})


def test_another_recipe_replaces_all_values_or_none(arm):
    compute(arm)()
    pw.compact(arm)
    earlier = opened(arm).id
    with pytest.raises(pw.ArgumentError, match="derived with version='', but this call has version='2'"):
        compute(arm, [1], salt=1, version="2")()
    assert opened(arm).id == earlier

    table = opened(arm)
    slow = Landing(table, recipe())
    slow.land(computed_for(table, recipe(), value_of(0), [0]))
    compute(arm, [1], salt=1, version="2", replaces_all=True)()
    compute(arm, [2], salt=1, version="2", replaces_all=True)()  # another rank
    with pytest.raises(pw.TableError, match="replaced while it was being computed"):
        slow.land(computed_for(table, recipe(), value_of(0), [3]))
    assert salts_in(arm) == whole({1: 1, 2: 1})
    assert {row["score"] for row in assert_rust_reads_the_same(arm, earlier)} >= {0, 42}


@pytest.mark.parametrize("is_compacted", [False, True])
def test_dropped_columns_leave_the_files_and_never_come_back(arm, is_compacted):
    frames = store_frames(arm, "top", SMALL, episodes=[2])
    compute(arm, [0, 4])()
    pw.set_labels(arm, {"episode_index": [0, 4], "note": ["a secret"] * 2, "success": [True, False]})
    pw.delete_episodes(arm, [3])
    if is_compacted:
        pw.compact(arm)
    earlier, groups = opened(arm).id, groups_in(arm)

    assert pw.drop_columns(arm, [frames, "note", *recipe()]) == earlier + 1
    assert groups_in(arm) == groups
    assert {row["note"] for row in assert_rust_reads_the_same(arm, earlier)} == {"a secret", None}
    pw.expire(arm, older_than="0s")
    assert not list(arm.glob("bucket-0/*.blob"))
    assert not [path for path, data in files_in(arm / "bucket-0").items() if b"a secret" in data or b"score" in data]

    pw.set_labels(arm, {"episode_index": [1], "note": ["new"]})
    compute(arm, [1], salt=1)()
    assert salts_in(arm) == whole({1: 1})
    rows = {(row["episode_index"], row["note"], row["success"]) for row in assert_rust_reads_the_same(arm)}
    assert rows == {(0, None, True), (1, "new", None), (2, None, None), (4, None, False)}
    assert_whole(arm, {number: number for number in (0, 1, 2, 4)})


def test_episodes_keep_a_column_that_is_dropped_during_their_commit(arm, monkeypatch):
    pw.set_labels(arm, {"episode_index": [0], "success": [False]})
    send = sending.send

    def racing(*arguments):
        monkeypatch.undo()
        pw.drop_columns(arm, "success")
        return send(*arguments)

    with writer_for(arm) as writer:
        monkeypatch.setattr(sending, "send", racing)
        add(writer, 5, success=True)
    rows = {(row["episode_index"], row["success"]) for row in assert_rust_reads_the_same(arm)}
    assert rows == {(5, True), *((number, None) for number in range(5))}


@pytest.mark.parametrize(
    "finish", [pw.compact, lambda table: pw.drop_columns(table, "latent")], ids=["compact", "drop"]
)
def test_compact_or_the_same_call_finishes_a_drop_that_was_killed(arm, finish, monkeypatch):
    compute(arm, [1])()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("paimon_windows.writing.edits.dropping._stage", lambda *_: 1 / 0)
        pw.drop_columns(arm, "latent")
    finish(arm)
    assert not [name for name in live_files(arm) if name.endswith(".blob")]
    assert len(assert_rust_reads_the_same(arm)) == 15


@pytest.mark.parametrize("names", [["score"], ["latent", "score", "note"]])
def test_a_killed_drop_is_repeated_whatever_files_its_columns_have(arm, names, monkeypatch):
    """`score` shares its file with `point`, and `note` has none left."""
    pw.set_labels(arm, {"episode_index": [4], "note": ["last"]})
    pw.delete_episodes(arm, [4])
    compute(arm, [1])()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("paimon_windows.writing.edits.dropping._stage", lambda *_: 1 / 0)
        pw.drop_columns(arm, names)
    with pytest.raises(pw.ArgumentError, match="no column 'pint'"):
        pw.drop_columns(arm, [*names, "pint"])
    pw.drop_columns(arm, names)
    builder = FileStoreTable.from_path(str(arm)).new_read_builder().with_projection(["episode_index", "point"])
    rows = builder.new_read().to_arrow(builder.new_scan().plan().splits())
    assert (len(rows), rows["point"].null_count) == (12, 9)
    with pytest.raises(pw.ArgumentError, match="no column"):
        pw.drop_columns(arm, names)


def test_a_column_that_is_added_again_finishes_a_drop_that_was_killed(arm, monkeypatch):
    compute(arm)()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("paimon_windows.writing.edits.dropping._stage", lambda *_: 1 / 0)
        pw.drop_columns(arm, recipe())
    compute(arm, [1], salt=1, version="2")()
    assert salts_in(arm) == whole({1: 1})


def test_what_is_recorded_is_not_dropped_and_what_is_computed_is_not_set(arm):
    compute(arm, [1])()
    before = files_in(arm)
    for names, message in [(["score", "top"], "'top' is a recorded column"), (["scor"], "'score'"), ([3], "texts")]:
        with pytest.raises(pw.ArgumentError, match=message):
            pw.drop_columns(arm, names)
    with pytest.raises(pw.ArgumentError, match="are computed"):
        pw.set_labels(arm, {"episode_index": [1], "score": [1.0]})
    with pytest.warns(pw.PaimonWindowsWarning, match="set aside") as caught, writer_for(arm) as writer:
        add(writer, 5, score=np.float32(1))
    assert "'score' is computed" in str(caught[0].message)
    assert files_in(arm) == before


def test_a_file_that_another_program_has_merged_is_read_for_its_nulls(arm, monkeypatch):
    monkeypatch.setattr(side_files, "_ENDINGS", dict.fromkeys(["mixed", "full", "blank"], "-0.blob"))
    compute(arm, [1])()
    monkeypatch.undo()
    assert not list(Path(arm).glob("bucket-0/*1.blob"))
    assert salts_in(arm) == whole({1: 0})
    compute(arm, [3], salt=1)()
    pw.delete_episodes(arm, [0])
    assert salts_in(arm) == whole({1: 0, 3: 1})


def test_gaps_are_what_the_parts_leave():
    rng = random.Random(0)
    for _ in range(300):
        *parts, whole_range = [range(*sorted(rng.sample(range(30), 2))) for _ in range(rng.randint(1, 5))]
        gaps = gaps_between(parts, whole_range)
        assert [row for gap in gaps for row in gap] == [row for row in whole_range if not any(row in p for p in parts)]
