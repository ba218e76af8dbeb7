"""After `delete`, `compact` and `expire`, no file has anything of the episode, and the others read as they did."""

import random
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from click.testing import CliRunner

import paimon_windows as pw
from paimon_windows.cli.main import main
from paimon_windows.formats.lerobot.importing import video_frames
from paimon_windows.media.video import lossless
from paimon_windows.table.blobs.blob_copies import blob_file_with_only
from paimon_windows.table.blobs.blob_writer import write_blob_file
from paimon_windows.table.metadata import Metadata
from paimon_windows.table.paimon.side_files import Section
from paimon_windows.writing.appends import parts
from paimon_windows.writing.commits import commit, companions
from paimon_windows.writing.edits.empty_rows import emptied
from paimon_windows.writing.upkeep.forgetting import videos
from tests.support.bags import Bag
from tests.support.clocks import let_pass
from tests.support.derived import opened, store_frames, store_values
from tests.support.episodes import assert_whole, files_in, frame, ours, record, writer_for
from tests.support.interference import before_the_commit
from tests.support.programs import ROOT
from tests.support.recordings import FPS, change_info, change_rows, companion, write_lerobot
from tests.support.reference import plain
from tests.support.remains import holding, stored_frames
from tests.support.second_reader import assert_rust_reads_the_same
from tests.support.tables import noise

LENGTHS = (5, 7, 6, 4)
SMALL = pw.EncodedImage(size=(8, 8), quality=90)
NO_CACHE = {"cache": pw.Cache(max_bytes=0)}


def upkeep(table, **options):
    pw.compact(table, **options)
    return pw.expire(table, older_than="0s", **options)


def read(source, columns=None, **arguments):
    """By episode, all values of its frames."""
    episodes = {}
    for sample in pw.WindowDataset(source, columns=columns, **arguments)[:]:
        episodes.setdefault(int(sample["episode_index"]), []).append(plain(sample))
    return episodes


def without(episodes, deleted):
    return {number: values for number, values in episodes.items() if number not in deleted}


def pictures(source, cameras):
    samples = pw.WindowDataset(source, columns=cameras, **NO_CACHE)[:]
    return sorted(sample[camera].numpy().tobytes() for sample in samples for camera in cameras)


def folder_with_secrets(folder):
    """Each episode has a task, a subtask, a note and a picture of its own. They share their videos."""
    rows = write_lerobot(folder, lengths=LENGTHS, per_file=(4, 4, 3), tasks=[f"task of {n}!" for n in range(5)])
    change_info(folder, lambda info: info["features"].update(subtask_index=info["features"]["task_index"]))

    def own(row):
        episode = row["episode_index"]
        still = {"bytes": row["still"]["bytes"] + f"picture of {episode}!".encode(), "path": "x"}
        return row | {"note": f"note of {episode}!", "still": still, "subtask_index": episode, "task_index": episode}

    change_rows(folder / "data/chunk-000/file-000.parquet", lambda stored: list(map(own, stored)))
    subtasks = {"subtask_index": range(4), "subtask": [f"step of {n}!" for n in range(4)]}
    pq.write_table(pa.table(subtasks), folder / "meta/subtasks.parquet")
    listed = folder / "meta/episodes/chunk-000/file-000.parquet"
    change_rows(listed, lambda stored: [row | {"detail": f"detail of {row['episode_index']}!"} for row in stored])
    return rows


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forgetting")
    rows = folder_with_secrets(folder / "in")
    table = pw.import_lerobot(folder / "in", folder / "robots.db/arm").table
    pw.set_labels(table, {"episode_index": range(4), "remark": [f"remark of {n}!" for n in range(4)]})
    store_values(table, "caption", lambda episode, _: f"caption of {episode}!".encode(), "bytes")
    store_frames(table, "top", SMALL)
    return folder / "robots.db", rows


@pytest.fixture
def arm(imported, tmp_path):
    return shutil.copytree(imported[0], tmp_path / "robots.db") / "arm"


COLUMNS = ["top", "wrist", "still", "state", "grid", "note", "task", "remark", "caption", "subtask_index"]


def secrets_of(episode, rows):
    kinds = ("task", "step", "note", "picture", "detail", "remark", "caption")
    states = [repr(row["state"].tolist()[0]) for row in rows if row["episode_index"] == episode]
    return [*(f"{kind} of {episode}!" for kind in kinds), *states]


def assert_forgotten(arm, deleted, rows, cameras=("top", "wrist")):
    for episode in range(len(LENGTHS)):
        secrets = secrets_of(episode, rows)
        assert holding(arm.parent, *secrets).keys() == (set() if episode in deleted else set(secrets))
    kept = [row[camera] for row in rows for camera in cameras if row["episode_index"] not in deleted]
    assert sorted(stored_frames(arm.parent)) == sorted(picture.numpy().tobytes() for picture in kept)


def test_nothing_is_left_of_an_imported_episode(arm, imported):
    before = read(arm, COLUMNS)  # which fills the cache
    small = read(arm, ["top"], decode={"top": SMALL})
    source = pw.Source(arm)
    subtasks = Metadata(source, source.open()).subtasks()
    pw.delete_episodes(arm, [1])
    latest = pw.compact(arm)
    pw.expire(arm)
    for earlier in (source, pw.Source(arm, snapshot_id=source.snapshot_id)):
        assert read(earlier, COLUMNS, **NO_CACHE) == before
        assert Metadata(earlier, earlier.open()).subtasks() == subtasks

    stored = files_in(arm.parent)
    assert (pw.compact(arm), files_in(arm.parent)) == (latest, stored)
    assert pw.expire(arm, older_than="0s").keeping == []
    assert_forgotten(arm, {1}, imported[1])
    assert list(arm.parent.glob("*/tag/*")) == []
    assert read(arm, COLUMNS) == read(arm, COLUMNS, **NO_CACHE) == without(before, {1})
    assert read(arm, ["top"], decode={"top": SMALL}, **NO_CACHE) == without(small, {1})
    assert len(list(arm.glob("bucket-0/*-full1.blob"))) == 2 * 3
    assert len(assert_rust_reads_the_same(arm)) == 15
    assert len(pw.Source(arm).open().plan(["state"])) == 1

    pw.delete_episodes(arm, [3, 0])
    upkeep(arm)
    assert_forgotten(arm, {0, 1, 3}, imported[1])
    assert read(arm, COLUMNS) == {2: before[2]}
    assert_rust_reads_the_same(arm)


def test_only_the_videos_that_lose_something_are_cut_and_only_once(arm, monkeypatch):
    cut = []
    excerpts = videos.excerpts_keeping
    monkeypatch.setattr(videos, "excerpts_keeping", lambda *given: cut.append(len(given[1])) or excerpts(*given))
    pw.delete_episodes(arm, [1])
    before_the_commit(monkeypatch, lambda: pw.set_labels(arm, {"episode_index": [0], "remark": ["late"]}))
    pw.compact(arm)
    assert sorted(cut) == [11, 15]
    cameras = {*arm.glob("bucket-0/*.video"), *arm.glob("bucket-0/*-0.blob")}
    pw.set_labels(arm, {"episode_index": [2], "remark": ["later"]})
    pw.compact(arm)
    assert {*arm.glob("bucket-0/*.video"), *arm.glob("bucket-0/*-0.blob")} == cameras
    assert [frames[0]["remark"] for frames in read(arm, ["remark"]).values()] == [["late"], ["later"], ["remark of 3!"]]


def test_a_video_that_another_upkeep_frees_while_it_is_cut_is_no_error(arm, imported, monkeypatch):
    excerpts = videos.excerpts_keeping

    def overtaken(cutter, *frames):
        monkeypatch.undo()
        upkeep(arm)
        stored = cutter.video.file._file
        stored._files.forget(stored.video.uri)  # as a bucket keeps no file open
        return excerpts(cutter, *frames)

    pw.delete_episodes(arm, [1])
    monkeypatch.setattr(videos, "excerpts_keeping", overtaken)
    upkeep(arm)
    assert_forgotten(arm, {1}, imported[1])


def test_a_deletion_during_a_compaction_is_forgotten_too(arm, imported, monkeypatch):
    pw.delete_episodes(arm, [1])
    before_the_commit(monkeypatch, lambda: pw.delete_episodes(arm, [2]))
    upkeep(arm)
    assert_forgotten(arm, {1, 2}, imported[1])


@pytest.mark.slow
def test_a_compaction_that_stops_at_any_commit_is_finished_by_the_next(arm, imported, tmp_path, monkeypatch):
    before = read(arm, COLUMNS)
    pw.delete_episodes(arm, [2])
    send = commit._send
    for allowed in range(100):
        table = shutil.copytree(arm.parent, tmp_path / str(allowed) / "robots.db") / "arm"
        sent = []

        def stopping(*given, sent=sent, allowed=allowed):
            if len(sent) == allowed:
                raise KeyboardInterrupt
            sent.append(given)
            return send(*given)

        with monkeypatch.context() as patch:
            patch.setattr(commit, "_send", stopping)
            try:
                pw.compact(table)
                break
            except KeyboardInterrupt:
                pass
        assert read(table, ["task", "top"]) == read(arm, ["task", "top"])
        let_pass(table.parent, days=8)  # after which what it has left behind goes
        upkeep(table)
        assert_forgotten(table, {2}, imported[1])
        assert read(table, COLUMNS) == without(before, {2})
    assert 10 < allowed < 99


def test_expire_names_the_pins_and_holds_that_keep_an_episode_and_no_others(tmp_path):
    record(arm := tmp_path / "robots.db/arm", [0, 1])
    earlier = ours(pw.Source(arm, pin="earlier"))
    with writer_for(arm) as writer:
        writer.add_frame(frame(2, 0, task="the secret"))
        writer.end_episode()
    everything = ours(pw.Source(arm, pin="run"))
    record(arm, [3])
    held = pw.WindowLoader(pw.WindowDataset(arm, columns=["task"], **NO_CACHE), 1)
    held.state_dict()
    (hold,) = (path.name.removeprefix("tag-") for path in arm.glob("tag/tag-checkpoint-*"))
    pw.delete_episodes(arm, [2])
    pw.Source(arm, pin="before-compact")
    pw.compact(arm)
    ours(pw.Source(arm, pin="after"))

    keeping = ["before-compact", hold, "run"]
    assert pw.expire(arm, older_than="0s", dry_run=True).keeping == keeping
    said = CliRunner().invoke(main, ["expire", str(arm), "--older-than", "0s"]).output
    assert f"Deleted episodes are still kept by: {', '.join(keeping)}." in said
    assert ours(pw.Source(arm, pin="run")) == everything
    for name in keeping:
        assert holding(arm.parent, "the secret")
        assert CliRunner().invoke(main, ["unpin", str(arm), name]).exit_code == 0
        pw.expire(arm, older_than="0s")
    assert pw.expire(arm, older_than="0s").keeping == []
    assert holding(arm.parent, "the secret") == {}
    assert len(stored_frames(arm.parent)) == 9
    assert ours(pw.Source(arm, pin="earlier")) == earlier


def test_a_hold_on_the_instructions_is_named_with_its_table(tmp_path):
    record(arm := tmp_path / "robots.db/arm", [0, 1], has_video=False)
    pw.WindowLoader(pw.WindowDataset(arm, columns=["task"], **NO_CACHE), 1).state_dict()
    own, of_tasks = (path.name.removeprefix("tag-") for path in sorted(arm.parent.glob("*/tag/*")))
    pw.delete_episodes(arm, [1])
    assert set(upkeep(arm).keeping) == {own, f"{of_tasks} of arm__tasks"}
    let_pass(arm.parent, days=31)
    assert pw.expire(arm).keeping == []
    assert holding(arm.parent, "task 1") == {}


@pytest.mark.parametrize("writer", ["recorder", "label"])
@pytest.mark.parametrize("moment", range(4))
def test_an_instruction_that_is_used_again_during_its_removal_stays(tmp_path, monkeypatch, writer, moment):
    """The moments are before the mark, the frames' empty snapshot and the removal, and after all three."""
    record(arm := tmp_path / "robots.db/arm", [0, 1], has_video=False)
    pw.delete_episodes(arm, [1])
    send = commit._send
    steps = []

    def use_again():
        if writer == "recorder":
            record(arm, [4], has_video=False)
        else:
            pw.set_labels(arm, {"episode_index": [0], "task": ["task 1"]})

    def overtaken(table, prepared):
        if steps or "paimon-windows.retiring-1" in prepared.snapshot.properties:
            steps.append(table.destination.name)
        if len(steps) == moment + 1:
            monkeypatch.setattr(commit, "_send", send)
            use_again()
        return send(table, prepared)

    monkeypatch.setattr(commit, "_send", overtaken)
    upkeep(arm)
    assert steps[:3] == ["arm__tasks", "arm", "arm__tasks"][: moment + 1]
    assert ours(arm, has_video=False)[-1]["task"] == "task 1"
    assert_whole(arm, {0: 0, 2: 4} if writer == "recorder" else {0: 0}, has_video=False)


def test_a_subtask_that_comes_during_a_removal_is_there_for_its_version(arm, tmp_path, monkeypatch):
    folder_with_secrets(later := tmp_path / "later")
    subtasks = {"subtask_index": range(4), "subtask": [f"new step {n}" for n in range(4)]}
    pq.write_table(pa.table(subtasks), later / "meta/subtasks.parquet")
    pw.delete_episodes(arm, [1])
    send = commit._send
    sources = []

    def append():
        pw.import_lerobot(later, arm, append=True, episodes=[0], again=True)
        sources.append(pw.Source(arm))

    def marking(table, prepared):
        if table.destination.name == "arm__subtasks" and companions.RETIRING in prepared.snapshot.properties:
            monkeypatch.setattr(commit, "_send", send)
            before_the_commit(monkeypatch, append)
        return send(table, prepared)

    monkeypatch.setattr(commit, "_send", marking)
    pw.compact(arm)
    (source,) = sources
    assert "new step 0" in Metadata(source, source.open()).subtasks().values()


def test_a_commit_that_was_planned_before_its_instruction_went_gets_a_new_number(tmp_path, monkeypatch):
    record(arm := tmp_path / "robots.db/arm", [0, 1], has_video=False)
    pw.delete_episodes(arm, [1])
    before_the_commit(monkeypatch, lambda: upkeep(arm))
    record(arm, [4], has_video=False)
    assert [row["task"] for row in assert_whole(arm, {0: 0, 2: 4}, has_video=False)][-1] == "task 1"
    assert sorted(row["__index_level_0__"] for row in companion(arm, "tasks")) == ["(removed 1)", "task 0", "task 1"]


def test_a_label_that_was_staged_before_its_instruction_went_gets_a_new_number(tmp_path, monkeypatch):
    record(arm := tmp_path / "robots.db/arm", [0, 1], has_video=False)
    pw.delete_episodes(arm, [1])
    before_the_commit(monkeypatch, lambda: upkeep(arm))
    pw.set_labels(arm, {"episode_index": [0], "task": ["new words"]})
    assert {row["task"] for row in assert_whole(arm, {0: 0}, has_video=False)} == {"new words"}


def write_bags(folder, seeds):
    for seed in seeds:
        bag = Bag()
        for time in range(0, 300, 100):
            bag.picture("/cam/image_raw", time + 5, time + 5, noise(seed + time, (6, 8, 3)), "bgr8")
            bag.joints("/joints", time + 1, time + 1, {"pan": 7000.25 + seed})
            bag.add("/speech", "std_msgs/String", time + 1, data=f"words of {seed}!")
        bag.write(folder / f"take_{seed}")
    return folder


def with_topics(arm, **arguments):
    joins = [
        pw.Join(f"{arm}__topic_{topic}", "bag_id", columns=[column], time_key="time_ns", time_unit="ns")
        for topic, column in (("joints", "joints/position"), ("speech", "speech/data"))
    ]
    source = pw.Source(arm, join=joins, **arguments)
    return read(source, ["joints/position", "speech/data", "cam/image_raw"], time_key="time_ns", time_unit="ns")


@pytest.mark.parametrize("expires_first", [pytest.param(False, marks=pytest.mark.slow), True])
def test_a_bags_topics_go_with_it_once_no_version_needs_them(tmp_path, expires_first):
    arm = tmp_path / "robots.db/arm"
    pw.import_rosbag(write_bags(tmp_path / "first", [0, 1]), arm, clock="cam/image_raw")
    pw.import_rosbag(write_bags(tmp_path / "second", [2]), arm, append=True)
    before = with_topics(arm)
    pw.Source(arm, pin="run")
    pw.delete_episodes(arm, [0, 2])
    assert upkeep(arm).keeping == ["run"]
    assert with_topics(arm, tag="run") == with_topics(arm, pin="run") == before
    CliRunner().invoke(main, ["unpin", str(arm), "run"])
    pw.expire(arm, older_than="0s")
    assert with_topics(arm) == {1: before[1]}
    planted = [text for seed in range(3) for text in (f"words of {seed}!", f"{7000.25 + seed}", f"take_{seed}")]
    assert list(holding(arm.parent, *planted)) == planted[3:6]

    pw.delete_episodes(arm, [1])
    if expires_first:
        pw.expire(arm, older_than="0s")
    upkeep(arm)
    assert holding(arm.parent, *planted) == {}


@pytest.mark.slow
def test_the_topics_of_an_import_under_way_stay_and_those_of_a_failed_one_go_after_a_week(tmp_path, monkeypatch):
    arm = tmp_path / "robots.db/arm"
    pw.import_rosbag(write_bags(tmp_path / "first", [0, 1]), arm, clock="cam/image_raw")
    pw.delete_episodes(arm, [0])
    before_the_commit(monkeypatch, lambda: upkeep(arm))
    pw.import_rosbag(write_bags(tmp_path / "second", [2]), arm, append=True)
    assert with_topics(arm)[2][0]["speech/data"] == ["words of 2!"]

    before_the_commit(monkeypatch, lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        pw.import_rosbag(write_bags(tmp_path / "third", [3]), arm, append=True)
    upkeep(arm)
    assert holding(arm.parent, "words of 3!")
    let_pass(arm.parent, days=8)
    pw.set_labels(arm, {"episode_index": [1], "success": [True]})
    upkeep(arm)
    assert list(holding(arm.parent, "words of 2!", "words of 3!")) == ["words of 2!"]


def test_the_attributes_of_a_file_go_with_its_last_episode(tmp_path):
    for name in "ab":
        with h5py.File(tmp_path / f"{name}.hdf5", "w") as file:
            for number in range(2):
                file[f"data/demo_{number}/actions"] = np.full((3, 2), ord(name) + number / 2)
                file[f"data/demo_{number}"].attrs["operator"] = f"operator {name}{number}"
            file["data"].attrs["room"] = f"room {name}"
    arm = Path(pw.import_hdf5([tmp_path / "a.hdf5", tmp_path / "b.hdf5"], tmp_path / "robots.db/arm").table)
    planted = ["room a", "a.hdf5", "operator a0", "operator a1", "operator b0", "room b", "operator b1"]
    assert list(holding(arm.parent, *planted)) == planted
    pw.delete_episodes(arm, [0, 1, 2])
    upkeep(arm)
    assert list(holding(arm.parent, *planted)) == planted[5:]


def test_a_video_that_was_stored_whole_with_other_episodes_loses_the_deleted_one_too(tmp_path, monkeypatch):
    rows = write_lerobot(tmp_path / "in", lengths=LENGTHS, per_file=(4, 4, 4))
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(video_frames, "replace", lambda source, share: replace(source))
        earlier_release.setattr(parts, "MOST_HELD_BYTES", 1)
        arm = Path(pw.import_lerobot(tmp_path / "in", tmp_path / "robots.db/arm").table)
    assert len(stored_frames(arm)) == 4 * 2 * len(rows)
    before = read(arm)
    pw.delete_episodes(arm, [1])
    upkeep(arm)
    assert read(arm) == without(before, {1})
    assert sorted(stored_frames(arm)) == pictures(arm, ["top", "wrist"])
    monkeypatch.setattr(videos, "first_video_track", lambda _: pytest.fail("a video was looked at again"))
    pw.compact(arm)


def test_a_video_that_cannot_be_cut_exactly_stays_and_is_named(arm, imported, monkeypatch):
    before = read(arm, COLUMNS)
    pw.delete_episodes(arm, [0])
    with monkeypatch.context() as patch:
        patch.setitem(lossless._X264, "qp", "30")
        with pytest.raises(pw.DataError, match=r"deleted footage stays in .*video.*\. Episode 1\.\.3 shares"):
            pw.compact(arm)
    assert read(arm, COLUMNS, **NO_CACHE) == without(before, {0})
    upkeep(arm)
    assert_forgotten(arm, {0}, imported[1])


@pytest.mark.parametrize("suffix", ["video", "blob"])
def test_a_damaged_file_is_not_copied_and_holds_up_nothing_else(arm, suffix):
    table = opened(arm)
    (group,) = table.contents.groups()
    (file,) = table.contents.side_files(group, "top" if suffix == "video" else "still")
    path = arm / "bucket-0" / file.file_name
    whole = path.read_bytes()
    path.write_bytes(whole[:100] + bytes([whole[100] ^ 1]) + whole[101:])
    before = read(arm, ["wrist", "note"])
    pw.delete_episodes(arm, [1])
    with pytest.raises(pw.DataError, match=rf"stays in .*{file.file_name}.*damaged"):
        pw.compact(arm)
    pw.expire(arm, older_than="0s")
    assert list(holding(arm.parent, "note of 1!", "task of 1!", "note of 2!")) == ["note of 2!"]
    assert read(arm, ["wrist", "note"], **NO_CACHE) == without(before, {1})

    path.write_bytes(whole)
    upkeep(arm)
    assert not path.exists()


@pytest.mark.parametrize("times", [pytest.param(0.4, marks=pytest.mark.slow), 2.5])
def test_frames_that_another_rate_skips_or_repeats_stay_in_their_rows(tmp_path, times):
    write_lerobot(tmp_path / "in", lengths=(9, 13, 11, 8), per_file=(4, 4, 3))
    arm = pw.import_lerobot(tmp_path / "in", tmp_path / "robots.db/arm", fps=FPS * times).table
    before = read(arm, **NO_CACHE)
    for deleted in ([1], [1, 3], [1, 3, 0]):
        pw.delete_episodes(arm, deleted[-1:])
        upkeep(arm)
        assert read(arm, **NO_CACHE) == without(before, deleted)
    assert len(stored_frames(Path(arm))) <= 2 * 11


@pytest.mark.parametrize(
    ("archive", "name"),
    [
        ("11afc36-edited", "gaps"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [("11afc36-edited", "vectors"), ("be65127", "arm"), ("c3f0336", "arm"), ("bags-1", "arm")]
        ),
    ],
)
def test_a_table_of_an_earlier_release_forgets(tmp_path, archive, name):
    zipfile.ZipFile(ROOT / f"tests/tables/{archive}.zip").extractall(tmp_path)
    table = tmp_path / "robots.db" / name
    let_pass(tmp_path, days=8)  # as one of them has the leftovers of a killed import
    before = read(table, **NO_CACHE)
    version = pw.Source(table).snapshot_id
    first = min(before)
    pw.delete_episodes(table, [first])
    pw.compact(table)
    assert read(pw.Source(table, snapshot_id=version), **NO_CACHE) == before
    assert pw.expire(table, older_than="0s").keeping == []
    assert read(table, **NO_CACHE) == without(before, {first})
    cameras = sorted(pw.Source(table).open().videos)
    assert sorted(stored_frames(table)) == (pictures(table, cameras) if cameras else [])
    assert_rust_reads_the_same(table)


def test_a_saved_table_that_is_forgetting_an_episode_reads_whole_and_finishes(tmp_path):
    """Takes 0 to 2 were compacted and pinned as "run". Then episode 1 was deleted, and the table compacted again."""
    zipfile.ZipFile(ROOT / "tests/tables/forgotten-1.zip").extractall(tmp_path)
    arm = tmp_path / "robots.db/arm"
    for pattern in ("arm/numbers/forgotten-1", "arm__tasks/tag/tag-forgotten-1-*"):
        assert list(arm.parent.glob(pattern)), pattern
    assert not pw.expire(arm, dry_run=True).needs_compact
    assert_whole(arm, {0: 0, 2: 2})

    assert pw.expire(arm, older_than="0s").keeping == ["run"]
    assert [row["task"] for row in ours(pw.Source(arm, pin="run"))[::3]] == ["task 0", "task 1", "task 2"]
    assert CliRunner().invoke(main, ["unpin", str(arm), "run"]).exit_code == 0
    pw.expire(arm, older_than="0s")
    assert holding(arm.parent, "task 1") == {}

    record(arm, [4])
    pw.set_labels(arm, {"episode_index": [2], "success": [True]})
    pw.delete_episodes(arm, [0])
    upkeep(arm)
    assert_whole(arm, {2: 2, 3: 4})
    assert len(stored_frames(arm.parent)) == 6


def test_a_saved_table_with_emptied_rows_reads_whole_and_forgets_more(tmp_path, imported):
    """An import of `folder_with_secrets`, which has forgotten episode 1."""
    zipfile.ZipFile(ROOT / "tests/tables/emptied-1.zip").extractall(tmp_path)
    arm = tmp_path / "robots.db/arm"
    assert list(arm.glob("bucket-0/data-emptied1_7-*"))
    columns = ["still", "state", "grid", "note", "task"]
    before = without(read(imported[0] / "arm", columns), {1})
    assert read(arm, columns) == before

    pw.delete_episodes(arm, [2])
    upkeep(arm)
    assert read(arm, columns) == without(before, {2})
    assert holding(arm.parent, *secrets_of(2, imported[1])) == {}
    assert sorted(stored_frames(arm.parent)) == pictures(arm, ["top", "wrist"])


def test_an_emptied_row_of_any_type_goes_through_parquet(tmp_path):
    kinds = {
        "vector": (pa.list_(pa.float32(), 2), [1.5, 2.5]),
        "pose": (pa.struct({"at": pa.list_(pa.int8(), 1), "name": pa.string()}), {"at": [7], "name": "x"}),
        "points": (pa.list_(pa.int64()), [7]),
        "extra": (pa.map_(pa.string(), pa.int64()), [("x", 7)]),
        "text": (pa.string(), "x"),
        "bytes": (pa.binary(1), b"x"),
        "done": (pa.bool_(), True),
        "time": (pa.timestamp("ms"), 7),
        "price": (pa.decimal128(4, 2), 7),
    }
    rows = pa.table({name: pa.array([value] * 2, kind) for name, (kind, value) in kinds.items()})
    for nullable in (True, False):
        schema = pa.schema(field.with_nullable(nullable) for field in rows.schema)
        pq.write_table(emptied(rows, np.array([False, True]), schema).cast(schema), tmp_path / "rows")
        empty, kept = pq.read_table(tmp_path / "rows").to_pylist()
        assert kept == rows.to_pylist()[1]
        assert all(empty[name] != kept[name] for name in kinds)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))])
def test_recorded_episodes_are_forgotten_among_any_other_changes(tmp_path, seed):
    draw = random.Random(seed)
    arm = tmp_path / "robots.db/arm"
    takes = {}
    for step in range(4):
        new = list(range(3 * step, 3 * step + 3))
        takes |= dict(zip(record(arm, new, commit_every=draw.choice([1, 3])), new, strict=True))
        pw.set_labels(arm, {"episode_index": new, "note": [f"note of {take}!" for take in new]})
        pw.delete_episodes(arm, [gone := draw.choice(list(takes))])
        del takes[gone]
        if draw.random() < 0.5:
            pw.compact(arm)
    upkeep(arm)
    assert_whole(arm, takes)
    assert_rust_reads_the_same(arm)
    assert list(holding(arm.parent, *(f"note of {take}!" for take in range(12)))) == [f"note of {n}!" for n in takes]
    assert len(stored_frames(arm)) == 3 * len(takes)


@pytest.mark.slow
def test_on_s3(s3, imported, tmp_path):
    table = "s3://bucket/forgetting/robots.db/arm"
    options = {"storage_options": s3.options}
    rows = folder_with_secrets(tmp_path / "in")
    pw.import_lerobot(tmp_path / "in", table, **options)
    pw.delete_episodes(table, [1], **options)
    upkeep(table, **options)
    kept = [row for row in rows if row["episode_index"] != 1]
    samples = pw.WindowDataset(pw.Source(table, **options), columns=["top", "still"], **NO_CACHE)[:]
    for camera in ("top", "still"):
        assert np.array_equal(torch.cat([sample[camera] for sample in samples]), [row[camera] for row in kept])

    files = pw.Source(table, **options).open().paimon_table.file_io.filesystem
    pa.fs.copy_files("bucket/forgetting", str(tmp_path / "copy"), source_filesystem=files)
    assert holding(tmp_path / "copy", *secrets_of(1, rows)) == {}
    assert len(stored_frames(tmp_path / "copy")) == 2 * len(kept)


@pytest.mark.parametrize("expires", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_episodes_of_an_earlier_release_are_known_again_after_their_videos_were_cut(tmp_path, expires):
    zipfile.ZipFile(ROOT / "tests/tables/11afc36-imported.zip").extractall(tmp_path)
    arm = tmp_path / "robots.db/arm"
    pw.delete_episodes(arm, [0])
    pw.compact(arm)
    if expires:
        pw.expire(arm, older_than="0s")
    assert sorted(pw.import_lerobot(tmp_path / "lerobot", arm, append=True).skipped) == [0, 1, 2, 3]


def test_a_held_version_keeps_its_instructions_for_its_source_and_its_checkpoint(tmp_path):
    record(arm := tmp_path / "robots.db/arm", [0, 1, 2], has_video=False)
    source = pw.Source(arm)
    before = read(source, ["task"], **NO_CACHE)

    def loader():
        return pw.WindowLoader(pw.WindowDataset(arm, columns=["task"], **NO_CACHE), 1)

    first = loader()
    state = first.state_dict()
    batches = [plain(batch) for batch in first]
    pw.delete_episodes(arm, [1])
    upkeep(arm)
    upkeep(arm)
    assert read(source, ["task"], **NO_CACHE) == before
    resumed = loader()
    resumed.load_state_dict(state)
    assert [plain(batch) for batch in resumed] == batches


def test_a_copied_file_of_blobs_keeps_empty_values_apart_from_nulls(arm):
    table = opened(arm)
    values = [b"", None, b"secret", b"xy", b""]
    written = write_blob_file(table.table, values, "mixed")
    section = Section(0, len(values), str(arm / "bucket-0" / written.name), written.size)
    copy = blob_file_with_only(table.contents.snapshot, section, "caption", np.array([1, 1, 0, 1, 1], bool))
    expected = write_blob_file(table.table, [b"", None, None, b"xy", b""], "mixed")
    assert b"".join(copy) == (arm / "bucket-0" / expected.name).read_bytes()


@pytest.mark.parametrize("is_merged", [True, False], ids=["in a shared file", "only its task"])
def test_expire_says_what_is_still_to_do(tmp_path, is_merged):
    def expire(older_than):
        said = CliRunner().invoke(main, ["expire", str(arm), "--older-than", older_than, "--dry-run"]).output
        freed = pw.expire(arm, older_than=older_than)
        assert ("Run `compact`" in said, "within 7d" in said) == (freed.needs_compact, freed.too_young)
        return freed.needs_compact, freed.too_young, bool(holding(arm.parent, "task 1"))

    record(arm := tmp_path / "robots.db/arm", [0, 1], has_video=False)
    if is_merged:
        pw.compact(arm)
    assert expire("7d") == (False, False, True)
    pw.delete_episodes(arm, [1])
    assert expire("0s") == (True, False, True)
    let_pass(arm.parent, days=8)
    pw.compact(arm)
    assert expire("7d") == (False, True, True)
    let_pass(arm.parent, days=8)
    record(arm, [0], has_video=False)
    pw.compact(arm)
    assert expire("7d") == (False, False, False)
    pw.delete_episodes(arm, [2])
    assert pw.expire(arm).needs_compact
