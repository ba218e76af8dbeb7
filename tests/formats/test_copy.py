"""A copy has every value of what was selected, and nothing else."""

import csv
import json
import shlex
import shutil
import tempfile
import warnings

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from pypaimon.table.file_store_table import FileStoreTable

import paimon_windows as pw
from paimon_windows.cli.main import main
from paimon_windows.writing.appends.staging import Stager
from tests.formats.test_bag_video import assert_pictures
from tests.formats.test_import_rosbag import assert_robot, robot
from tests.formats.test_reshaping_bags import FEATURES, cell, run
from tests.support import remains
from tests.support.bag_videos import FOXGLOVE, coded, publish
from tests.support.bags import Bag
from tests.support.copies import all_values, assert_copied, content
from tests.support.derived import opened, store_values
from tests.support.episodes import FAST, add, assert_whole, files_in, frame, record, writer_for
from tests.support.every_column import DERIVED, SMALL, STORED, table_with_every_column
from tests.support.recordings import JOINTS, change_info, change_rows, companion, write_lerobot
from tests.support.second_reader import assert_rust_reads_the_same
from tests.support.servers import SECRET, s3_server
from tests.support.tables import encode, noise, table_of
from tests.support.videos import encode_video
from tests.support.writable_catalog import writable_catalog

NO_CACHE = pw.Cache(max_bytes=0)


@pytest.fixture(scope="module")
def every_column(tmp_path_factory):
    return table_with_every_column(tmp_path_factory.mktemp("every"))


@pytest.fixture
def arm(every_column, tmp_path):
    """One to change."""
    shutil.copytree(every_column.parent, tmp_path / "robots.db")
    return tmp_path / "robots.db/arm"


@pytest.fixture
def copy(tmp_path):
    return tmp_path / "copies.db/copy"


def test_labels_nulls_and_computed_columns_come_along_with_their_recipes(every_column, copy):
    result = pw.copy_episodes(pw.Source(every_column, episodes=[2, 1]), copy)
    assert (result.episodes, result.frames, result.fps, result.skipped) == (range(2), 6, 30, {})
    assert_copied(all_values(copy), all_values(every_column), {0: 1, 1: 2})
    assert opened(copy).derivations == opened(every_column).derivations
    assert [path.name for path in copy.glob("snapshot/snapshot-*")] == ["snapshot-1"]
    assert_whole(copy, {0: 1, 1: 2})
    assert_rust_reads_the_same(copy)

    assert pw.materialize(copy, {"top": SMALL}).episodes == [1]  # the only one that lacked them
    assert pw.WindowDataset(copy, cache=NO_CACHE).columns == pw.WindowDataset(every_column, cache=NO_CACHE).columns
    assert len(eval(result.call)) == 6


def test_it_has_nothing_of_the_other_episodes_and_frames(tmp_path, copy):
    """Its episodes begin and end inside the groups of pictures of shared videos."""
    write_lerobot(tmp_path / "in", lengths=(7, 16, 6), tasks=("the first secret", "kept", "the last secret"))
    source = pw.import_lerobot(tmp_path / "in", tmp_path / "robots.db/arm").table
    pw.set_labels(
        source, {"episode_index": [0, 1, 2], "task": [None, "kept", None], "when": ["by day", "at noon", "by night"]}
    )
    before = all_values(source)
    pw.copy_episodes(pw.Source(source, where="episode_index = 1 AND frame_index NOT IN (0, 5, 6)"), copy)

    after = all_values(copy)
    assert [content(rows, ["timestamp"]) for rows in after.values()] == [
        content(before[1][1:5], ["timestamp"]),
        content(before[1][7:], ["timestamp"]),
    ]
    for rows in after.values():
        assert [row["timestamp"] for row in rows] == pytest.approx(np.arange(len(rows)) / 30, abs=1e-6)
    kept = [row for rows in after.values() for row in rows]
    assert sorted(remains.stored_frames(copy)) == sorted(row[camera] for row in kept for camera in ("top", "wrist"))
    kept_picture, cut_picture = before[1][15]["still"], before[1][5]["still"]
    assert list(remains.holding(copy.parent, "secret", "by day", "by night", kept_picture, cut_picture)) == [
        kept_picture
    ]
    states = np.array([row["state"] for row in kept])
    assert np.allclose(companion(copy, "stats")["state"]["max"], states.max(0))
    assert pw.WindowDataset(copy).names["state"] == JOINTS


def test_whole_videos_are_not_encoded_again_and_do_not_pile_up(tmp_path, copy, monkeypatch):
    record(source := tmp_path / "robots.db/arm", range(6), commit_every=6)
    monkeypatch.setattr(tempfile, "tempdir", str(scratch := tmp_path / "scratch"))
    scratch.mkdir()
    waiting, add_episode = [], Stager.add

    def watched(stager, chunks):
        add_episode(stager, chunks)
        waiting.append(len(list(scratch.iterdir())))

    monkeypatch.setattr(Stager, "add", watched)
    pw.copy_episodes(pw.Source(source, episodes=[0, 1, 2, 4, 5]), copy)
    videos = list(remains.stored_videos(source))
    assert list(remains.stored_videos(copy)) == [*videos[:3], *videos[4:]]
    assert max(waiting) <= 1 and not list(scratch.iterdir())

    pixels = [list(row["top"]) for rows in all_values(copy).values() for row in rows]
    assert np.ravel(companion(copy, "stats")["top"]["mean"]) == pytest.approx(np.mean(pixels) / 255, abs=0.01)


def test_cameras_and_vectors_that_only_some_episodes_have(tmp_path, copy):
    source = tmp_path / "robots.db/arm"
    record(source, [0])
    with writer_for(source, videos=["top", "side"]) as writer:
        add(writer, 1, side=np.zeros((16, 16, 3), np.uint8), force=np.float32([1, 2]), still=noise(1))
    with writer_for(source, has_video=False) as writer:
        add(writer, 2, has_video=False)
    record(source, [3])
    pw.copy_episodes(source, copy)
    assert_copied(all_values(copy), all_values(source), dict(enumerate(range(4))))
    assert_rust_reads_the_same(copy)

    record(other := tmp_path / "robots.db/other", [7])  # whose camera cannot be null so far
    assert pw.copy_episodes(source, other, append=True).episodes == range(1, 5)
    assert_copied(all_values(other), all_values(source), {1: 0, 2: 1, 3: 2, 4: 3})
    pw.compact(other)
    assert_rust_reads_the_same(other)


def test_the_command_that_delete_prints_undoes_it_once(arm):
    pw.set_labels(arm, {"episode_index": [1], "task": ["it's reworded"], "grade": [3]})
    before = all_values(arm)
    undo = shlex.split(run("delete", arm, "--episodes", "0..1").splitlines()[-1])
    pw.set_labels(arm, {"episode_index": [2], "grade": [0.5]})
    pw.compact(arm)

    assert "Copied 6 frames at 30 fps" in run(*undo[1:])
    assert_copied(all_values(arm), before, {3: 0, 4: 1})
    files = files_in(arm.parent)
    assert json.loads(CliRunner().invoke(main, [*undo[1:], "--json"]).stdout)["skipped"] == {
        "0": "The table has it already, as episode 3.",
        "1": "The table has it already, as episode 4.",
    }
    assert "nothing" in run("copy", arm, arm, "--snapshot-id", 1, "--append")
    assert files_in(arm.parent) == files
    assert_rust_reads_the_same(arm)


def test_equal_takes_stay_as_many_as_they_are(tmp_path, copy):
    arm = tmp_path / "robots.db/arm"
    assert record(arm, [5, 5], has_video=False) == [0, 1]
    assert pw.copy_episodes(pw.Source(arm, episodes=[1]), copy).episodes == range(1)
    record(arm, [5], has_video=False)
    pw.set_labels(arm, {"episode_index": [1], "take": [6], "task": ["another"]})
    assert pw.copy_episodes(arm, copy, append=True).skipped == {1: "The table has it already, as episode 0."}
    assert [rows[0]["source_episode"] for rows in all_values(copy).values()] == [1, 0, 2]

    assert pw.copy_episodes(pw.Source(arm, episodes=[0]), arm, append=True, again=True).episodes == range(3, 4)
    earlier = pw.Source(arm)
    pw.delete_episodes(arm, [2, 3])
    assert list(pw.copy_episodes(earlier, arm, append=True).skipped) == [0, 1]
    assert [rows[0]["source_episode"] for rows in all_values(arm).values()] == [None, None, 2, 3]

    part = pw.Source(arm, episodes=[0], where="frame_index > 0")
    assert [len(pw.copy_episodes(part, arm, append=True).episodes) for _ in range(2)] == [1, 0]


@pytest.mark.parametrize(("keys", "where"), [((0, 1), None), ("ab", "frame_index > 0")])
def test_equal_takes_of_a_table_without_digests_can_be_copied_one_by_one(tmp_path, copy, keys, where):
    rows = [{"episode_index": key, "frame_index": index, "x": 1.5} for key in keys for index in range(2)]
    source = table_of(tmp_path, "frames", rows).path
    copies = [pw.copy_episodes(pw.Source(source, episodes=[key], where=where), copy, append=True) for key in keys * 2]
    assert [len(each.episodes) for each in copies] == [1, 1, 0, 0]


def test_an_undo_brings_back_no_values_that_were_overwritten_since(tmp_path):
    record(arm := tmp_path / "robots.db/arm", range(2), has_video=False)

    def derive(score, **options):
        pw.derive(arm, "score", lambda batch: np.full(len(batch["state"]), score), columns=["state"], **options)

    derive(1.0)
    before = pw.delete_episodes(arm, [0]) - 1
    derive(2.0, overwrite=True)
    with pytest.warns(pw.PaimonWindowsWarning, match="lacks the column 'score'"):
        pw.copy_episodes(pw.Source(arm, snapshot_id=before, episodes=[0]), arm, append=True)
    assert [rows[0]["score"] for rows in all_values(arm).values()] == [2, None]


def test_messages_keep_their_time_in_a_cut_episode(shared, tmp_path, copy):
    source = pw.import_lerobot(shared / "lerobot/annotated", tmp_path / "robots.db/arm").table
    cut = pw.Source(source, episodes=[0], where="frame_index >= 3")
    pw.copy_episodes(cut, copy)
    before, after = (pw.WindowDataset(each, columns=["language_persistent"])[0] for each in (cut, copy))
    before, after = ([message["timestamp"] for message in each["language_persistent"][0]] for each in (before, after))
    assert max(before) > 0.1 and after == pytest.approx(np.maximum(np.array(before) - 0.1, 0), abs=1e-6)


def test_messages_keep_their_frame_at_a_corrected_fps(shared, tmp_path, copy):
    imported = pw.import_lerobot(shared / "lerobot/annotated", tmp_path / "robots.db/arm", episodes=[0])
    pw.copy_episodes(imported.table, copy, recorded_fps=imported.fps / 3)
    before, after = (pw.WindowDataset(each, columns=["language_persistent"])[0] for each in (imported.table, copy))
    before, after = ([message["timestamp"] for message in each["language_persistent"][0]] for each in (before, after))
    assert max(before) > 0.1 and after == pytest.approx(np.array(before) * 3)


def steps_and_times(table):
    (rows,) = all_values(table).values()
    return [row["step"] for row in rows], pytest.approx([row["timestamp"] for row in rows], abs=1e-5)


def record_steps(table, seconds=None):
    """Twelve frames at an fps of 30, which are so many seconds apart by their own timestamps."""
    with pw.EpisodeWriter(table, fps=30) as writer:
        for step in range(12):
            own = {"timestamp": step * seconds} if seconds else {}
            writer.add_frame({"step": step, "task": "pick", **own})
        writer.end_episode()
    return table


@pytest.mark.parametrize("rate", [10, 4])
def test_another_fps_goes_by_timestamps_that_contradict_the_tables(tmp_path, copy, rate):
    pw.copy_episodes(record_steps(tmp_path / "robots.db/arm", 1 / rate), copy, fps=rate)
    assert steps_and_times(copy) == (list(range(12)), np.arange(12) / rate)


def test_a_wrong_fps_is_corrected_and_is_never_resampled_in_silence(tmp_path, copy):
    table = record_steps(tmp_path / "robots.db/arm")
    resampled = pw.copy_episodes(table, tmp_path / "resampled", fps=10)
    assert "12 frames at another rate have become 4. If that rate is wrong" in " ".join(resampled.notes)
    with pytest.raises(pw.TableError, match="--recorded-fps 10"):
        pw.copy_episodes(table, resampled.table, append=True)
    with pytest.raises(pw.ArgumentError, match="--recorded-fps"):
        pw.copy_episodes(table, copy, fps=10, skip="timestamp")

    store_values(table, "caption", lambda episode, _: b"kept", "bytes")
    assert "12 frames at 10 fps" in run("copy", table, copy, "--recorded-fps", "10")
    assert steps_and_times(copy) == (list(range(12)), np.arange(12) / 10)
    assert pw.WindowDataset(copy, columns=["caption"])[0]["caption"] == [b"kept"]


@pytest.mark.parametrize("seconds", [None, 0.5, -0.1])
def test_the_true_rate_overrules_any_timestamps(tmp_path, copy, seconds):
    with h5py.File(tmp_path / "take.h5", "w") as file:
        file["step"] = np.arange(12)
        if seconds:
            file["timestamp"] = np.arange(12) * seconds
    table = pw.import_hdf5(tmp_path / "take.h5", tmp_path / "robots.db/arm").table
    assert pw.copy_episodes(table, copy, recorded_fps=10, fps=5).fps == 5
    (rows,) = all_values(copy).values()
    assert [row["step"] for row in rows] == list(range(0, 12, 2))
    if seconds:
        assert [row["timestamp"] for row in rows] == pytest.approx(np.arange(6) / 5)
        assert pw.copy_episodes(table, tmp_path / "stated", fps=10, skip="timestamp").frames == 12


def test_the_names_and_attributes_of_files_stay_behind_with_their_column(tmp_path, copy):
    with h5py.File(path := tmp_path / "secret name.h5", "w") as file:
        file.create_group("data").attrs["site"] = "secret site"
        for number in range(2):
            file[f"data/demo_{number}/actions"] = np.float32([[number, 2]])
    source = pw.import_hdf5(path, tmp_path / "robots.db/arm").table
    pw.copy_episodes(source, copy, skip="source_file")
    assert remains.holding(tmp_path / "robots.db", "secret site") and not remains.holding(copy.parent, "secret")


def test_computed_columns_are_never_mixed(arm, tmp_path, copy):
    record(copy, [7])
    store_values(copy, "caption", lambda *_: "by another model", "string")
    pw.set_labels(copy, {"episode_index": [0], "cluster": [1]})
    with pytest.raises(pw.TableError, match="'cluster' was not computed in the same way"):
        pw.copy_episodes(arm, copy, append=True)
    with pytest.warns(pw.PaimonWindowsWarning, match="lacks the column 'caption'.*derived it in another way"):
        pw.copy_episodes(arm, copy, append=True, skip="cluster")
    after = all_values(copy)
    assert_copied(after, all_values(arm), {1: 0, 2: 1, 3: 2}, without=["caption", "cluster"])
    assert [rows[0]["caption"] for rows in after.values()] == ["by another model", None, None, None]
    assert pw.materialize(copy, {"top": SMALL}).episodes == [0, 3]


def test_reshaping_leaves_no_computed_column_stale(every_column, tmp_path):
    def copied(name, **options):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            table = opened(pw.copy_episodes(every_column, tmp_path / name, **options).table)
        return table, {str(each.message).split("'")[1] for each in caught}

    table, lacking = copied("renamed", features={"observation.state": ["take", "state"], "cam": "top"})
    assert not lacking and table.contents.stored_cameras == {STORED: "cam"}
    assert all_values(table.destination)[1][2]["observation.state"] == [1, 1, 2]
    assert pw.materialize(tmp_path / "renamed", {"cam": SMALL}).episodes == [2]

    table, lacking = copied("slower", fps=15)
    assert lacking == {*DERIVED, "thumbnail"} and list(table.derivations) == [STORED]
    source = all_values(every_column)
    assert content(all_values(table.destination)[1], lacking) == content(source[1][::2], lacking)
    assert not copied("same", fps=30)[1]

    table, lacking = copied("other", features={"top": "state", "cam": "top"})
    assert lacking == {*DERIVED, "thumbnail"}


def test_pictures_become_video_and_their_stored_frames_go(tmp_path, copy):
    with pw.EpisodeWriter(source := tmp_path / "arm", fps=30) as writer:
        add(writer, 4)
    pw.materialize(source, {"top": SMALL})
    with pytest.warns(pw.PaimonWindowsWarning, match="encoded anew"):
        pw.copy_episodes(source, copy, videos=["top"], video_options=FAST)
    assert (opened(copy).videos, opened(copy).derivations) == ({"top"}, {})
    assert_whole(copy, {0: 4})
    with writer_for(copy) as writer:  # and it takes more
        writer.add_frame(frame(5, 0))
        writer.end_episode()


def test_subtasks_annotations_and_splits(tmp_path, copy):
    write_lerobot(folder := tmp_path / "in", tasks=("pick", "place", "unused", "annotated"), per_file=(3, 1, 1))
    more = {"subtask_index": lambda row: row["episode_index"] - 1, "annotation.human.valid": lambda row: 3}
    change_rows(
        next(folder.rglob("data/*/*.parquet")),
        lambda rows: [row | {k: f(row) for k, f in more.items()} for row in rows],
    )
    subtasks = pa.table({"subtask_index": [0, 1], "__index_level_0__": ["reach", "grasp"]})
    pq.write_table(subtasks, folder / "meta/subtasks.parquet")
    number = {"dtype": "int64", "shape": [1], "names": None}
    change_info(folder, lambda info: info["features"].update(dict.fromkeys(more, number)))
    change_info(folder, lambda info: info.update(splits={"train": "0:2", "val": "2:3"}, robot_type="so100"))
    source = pw.import_lerobot(folder, tmp_path / "robots.db/arm").table

    pw.copy_episodes(pw.Source(source, episodes=[0, 2]), copy)
    after = all_values(copy)
    assert_copied(after, all_values(source), {0: 0, 1: 2}, without=["annotation.human.valid"])
    tasks = [row["__index_level_0__"] for row in companion(copy, "tasks")]
    assert tasks == ["pick", "unused", "annotated"] and after[0][0]["annotation.human.valid"] == 2
    assert [row["__index_level_0__"] for row in companion(copy, "subtasks")] == ["grasp"]
    assert (companion(copy, "info")["splits"], companion(copy, "info")["robot_type"]) == ({}, "so100")

    pw.copy_episodes(pw.Source(source, episodes=[0]), bare := tmp_path / "bare", skip="annotation.human.valid")
    assert [row["__index_level_0__"] for row in companion(bare, "tasks")] == ["pick"]

    pw.copy_episodes(source, whole := tmp_path / "whole")
    assert companion(whole, "info") == companion(source, "info") | {"total_tasks": 4}
    assert companion(whole, "stats")["state"] == companion(source, "stats")["state"]


def test_bags_come_with_their_topics_and_can_be_brought_back(tmp_path, copy):
    robot(seed=0).write(tmp_path / "bags/0")
    robot(seed=7, with_gripper=False).write(tmp_path / "bags/1")
    arm = pw.import_rosbag(tmp_path / "bags", tmp_path / "robots.db/arm").table

    assert_robot(eval(pw.copy_episodes(pw.Source(arm, episodes=[1]), copy).call), [7])
    assert remains.holding(copy.parent, "gripper") == {}
    pw.copy_episodes(pw.Source(arm, episodes=[0], where="frame_index IN (1, 2)"), part := tmp_path / "part")
    (joints,) = all_values(f"{part}__topic_joints").values()
    assert [row["joints/position"][0] for row in joints] == list(range(101, 202, 10))

    topics = [list(all_values(f"{arm}__topic_{name}").values())[0] for name in ("joints", "gripper")]  # noqa: RUF015
    pw.delete_episodes(arm, [0])
    pw.compact(arm)
    pw.copy_episodes(pw.Source(arm, snapshot_id=1), arm, append=True)
    bag_id = all_values(arm)[2][0]["bag_id"]
    for name, rows in zip(("joints", "gripper"), topics, strict=True):
        (back,) = [each for each in all_values(f"{arm}__topic_{name}").values() if each[0]["bag_id"] == bag_id]
        assert content(back) == content(rows)
    assert pw.import_rosbag(tmp_path / "bags", arm, append=True).skipped.keys() == {0, 1}


@pytest.mark.slow
def test_a_copy_reshapes_bags_as_their_import_would_have(tmp_path, copy):
    bag = cell(tmp_path / "take")
    options = {"fps": 20, "features": FEATURES | {"wrist": "wrist/compressed"}}
    direct = pw.import_rosbag(bag, tmp_path / "direct", **options)
    plain = pw.import_rosbag(bag, tmp_path / "plain").table
    result = pw.copy_episodes(plain, copy, **options)
    assert_copied(all_values(copy), all_values(direct.table), {0: 0})
    assert eval(result.call).names == eval(direct.call).names
    assert eval(result.call).columns == eval(direct.call).columns

    again = pw.copy_episodes(copy, tmp_path / "again", fps=20, skip="gripper")
    assert_copied(all_values(again.table), all_values(copy), {0: 0})
    with pytest.raises(pw.TableError, match="Give the same fps="):
        pw.copy_episodes(plain, copy, append=True, again=True)


def test_topics_of_video_are_cut_like_the_frames(tmp_path, copy):
    top, wrist = coded("h264", 12), coded("hevc", 6, 4, seed=1)
    bag = publish(Bag(), "/top", FOXGLOVE, "h264", top.packets)
    publish(bag, "/wrist", FOXGLOVE, "h265", wrist.packets, step=200, start=2)
    source = pw.import_rosbag(bag.write(tmp_path / "bag"), tmp_path / "robots.db/arm").table
    dataset = eval(pw.copy_episodes(pw.Source(source, where="frame_index BETWEEN 3 AND 8"), copy).call)
    assert_pictures(dataset, "top", top.pictures, range(3, 9))
    assert_pictures(dataset, "wrist", wrist.pictures, np.arange(3, 9) // 2)
    assert len(remains.stored_frames(copy.parent)) == 6 + 4


def test_a_java_table_with_primary_keys_updates_and_a_gap(shared, copy):
    pw.copy_episodes(shared / "java_tables/pk_mor", copy)
    with (shared / "java_tables/pk_mor.expected.csv").open() as file:
        expected = sorted((int(row["episode_index"]), int(row["frame_index"])) for row in csv.DictReader(file))
    episodes = all_values(copy).values()
    assert [tuple(row["state"][:2]) for rows in episodes for row in rows] == expected
    assert [rows[0]["source_episode"] for rows in episodes].count(2) == 2


@pytest.mark.slow
def test_into_a_rest_catalog_and_out_of_it(every_column, tmp_path, copy):
    with writable_catalog(tmp_path / "rest") as catalog:
        pw.copy_episodes(every_column, "robots.arm", catalog=catalog)
        pw.copy_episodes("robots.arm", copy, catalog=catalog)
    assert_copied(all_values(copy), all_values(every_column), {0: 0, 1: 1, 2: 2})
    assert pw.materialize(copy, {"top": SMALL}).episodes == [2]


def test_a_table_of_another_program_with_a_lookup(tmp_path, copy):
    rows = [
        {"episode_index": key, "frame_index": 10 + index, "x": None if index else 1.5, "image": encode(noise(index))}
        for key in ("b", "a", "c")
        for index in range(3)
    ]
    source = table_of(tmp_path, "frames", rows, files=2)
    scores = table_of(tmp_path, "scores", [{"episode_index": key, "score": ord(key)} for key in "abc"])
    selected = pw.Source(source.path, join=pw.Join(scores.path, "episode_index"), where="score > 97")
    pw.copy_episodes(selected, copy)
    after = all_values(copy)
    assert_copied(after, all_values(source.path), {0: "b", 1: "c"}, without=["score"])
    assert [rows[0]["score"] for rows in after.values()] == [98, 99]
    assert list(pw.copy_episodes(source.path, copy, append=True).skipped) == ["b", "c"]


def test_only_the_sizes_of_the_copied_videos_are_noted(tmp_path, copy):
    for number, size in enumerate([(16, 32), (32, 16)]):
        (tmp_path / f"{number}.mp4").write_bytes(encode_video(number, frames=3, size=size))
    clips = pw.import_videos(sorted(tmp_path.glob("*.mp4")), tmp_path / "clips").table
    assert "decode" not in pw.copy_episodes(pw.Source(clips, episodes=[1]), copy).call
    assert companion(copy, "info")["video_sizes"] == [[32, 16]]


def test_refusals_and_failures_leave_nothing(arm, copy):
    for options, message in (({"skip": "index"}, "every such table has"), ({"skip": "sucess"}, "success")):
        with pytest.raises(pw.ArgumentError, match=message):
            pw.copy_episodes(arm, copy, **options)
    with pytest.raises(pw.TableError, match="already exists.*--append"):
        pw.copy_episodes(arm, arm)
    with pytest.raises(pw.DataError, match="Episode 2 of .* has no frame at which every feature has a value"):
        pw.copy_episodes(arm, copy, features={"reward": "success"})
    assert not files_in(copy.parent)
    with pytest.warns(pw.PaimonWindowsWarning, match="copy has left out episode 2"):
        result = pw.copy_episodes(pw.Source(arm, episodes=[1, 2]), copy, features={"done": "success"}, on_error="skip")
    assert list(result.skipped) == [2] and list(pw.copy_episodes(arm, copy.with_name("b"), skip="top").episodes)


@pytest.mark.slow
def test_between_buckets_with_other_credentials(every_column, s3, tmp_path):
    def flags(name, options):
        return [word for pair in options.items() for word in (name, "=".join(pair))]

    first, second = "s3://bucket/copied/robots.db/arm", "s3://bucket/copied/robots.db/other"
    pw.copy_episodes(every_column, first, storage_options=s3.options)
    with s3_server() as other:
        options = other.options | {"s3.access-key": "another-dummy-key"}
        words = [*flags("--storage-option", s3.options), *flags("--to-storage-option", options)]
        assert SECRET not in run("copy", first, second, "--episodes", "1..2", *words)
        assert_copied(all_values(second, options), all_values(every_column), {0: 1, 1: 2})
        catalog = {"warehouse": str(tmp_path)}
        pw.copy_episodes(pw.Source(second, storage_options=options), "robots.back", catalog=catalog)
    assert_whole(tmp_path / "robots.db/back", {0: 1, 1: 2})
    assert not FileStoreTable.from_path(first, s3.options).file_io.exists(second)

    undo = run("delete", first, "--episodes", "1", *flags("--storage-option", s3.options)).splitlines()[-1]
    assert SECRET not in undo
    run(*shlex.split(undo.replace("***", SECRET))[1:])
    assert_copied(all_values(first, s3.options), all_values(every_column), {3: 1})
