"""`EpisodeWriter`: what it stores, what it refuses, and what it keeps when something fails."""

import errno
import os
import threading
import time

import av
import numpy as np
import psutil
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pypaimon.filesystem.local_file_io import LocalFileIO

import paimon_windows as pw
from paimon_windows.writing.recorder import takes, tracks
from paimon_windows.writing.recorder.picture_buffers import PictureBuffers
from tests.formats.test_import_hdf5 import write_aloha
from tests.support.episodes import (
    FAST,
    add,
    assert_whole,
    files_in,
    frame,
    lerobot_dataset,
    ours,
    record,
    shade,
    takes_in,
    takes_on_disk,
    theirs,
    writer_for,
)
from tests.support.recordings import assert_frames, companion, video, write_lerobot
from tests.support.remains import stored_videos
from tests.support.tables import encode, noise


@pytest.fixture
def arm(tmp_path):
    return tmp_path / "robots.db/arm"


def test_x265_records_narrow_pictures_without_the_step_that_overruns_its_buffer(arm):
    options = {"vcodec": "libx265", "crf": 10, "x265-params": "log-level=none:bframes=1"}
    record(arm, [0], video_options=options)
    assert_whole(arm, {0: 0})
    (stored,) = stored_videos(arm)
    assert b" no-cutree " in stored
    assert b" bframes=1 " in stored


def test_with_lerobots_encoder_every_reader_gets_the_frames(arm):
    before = {thread.id for thread in psutil.Process().threads()}
    with pw.EpisodeWriter(arm, fps=30, videos=["top"], names={"state": ["take", "frame"]}) as writer:
        for take in range(2):
            for index in range(5):
                writer.add_frame(frame(take, index) | {"top": np.full((64, 96, 3), shade(take, index), np.uint8)})
            new = [thread.id for thread in psutil.Process().threads() if thread.id not in before]
            assert take or {os.sched_getscheduler(thread) for thread in new} == {os.SCHED_OTHER}
            writer.end_episode()
            assert writer.episodes == list(range(take + 1))
    assert_whole(arm, {0: 0, 1: 1})
    dataset = pw.WindowDataset(arm, delta_timestamps={"timestamp": [0, 0.1]})
    assert (dataset.fps, dataset.names, dataset.tasks) == (30, {"state": ["take", "frame"]}, ["task 0", "task 1"])
    assert dataset[0]["timestamp"].tolist() == np.float32([0, 0.1]).tolist()
    assert np.allclose(companion(arm, "stats")["top"]["mean"], np.full((3, 1, 1), (shade(0, 0) + shade(1, 0)) / 510))
    assert b"av01" in next(arm.rglob("*.video")).read_bytes()
    assert takes_on_disk() == []


def test_every_kind_of_value_comes_back_as_it_was_when_it_was_added(arm, monkeypatch):
    monkeypatch.setattr(takes, "_MOST_BATCH_ROWS", 2)
    picture, grid, wanted = np.empty((6, 8, 3), np.uint8), torch.empty(2, 3), []
    with pw.EpisodeWriter(arm) as writer:
        for index in range(5):
            picture[:], grid[:] = noise(index), index / 3
            values = {"still": picture[:, ::-1], "grid": grid, "depth": noise(index, (2, 2), np.uint16), "n": index}
            values |= {"x": index / 7, "done": index == 4, "list": [index, 0.5], "one": np.float32([index])}
            values |= {"half": torch.tensor([index, 0.25]).bfloat16(), "note": f"né {index}", "raw": bytearray([index])}
            writer.add_frame(values | {"absent": None})
            wanted.append(
                {name: np.array(each.tolist() if torch.is_tensor(each) else each) for name, each in values.items()}
            )
        writer.end_episode()
    dataset = pw.WindowDataset(arm, decode={"raw": pw.RawArray((1,))})
    assert dataset.fps is None and "timestamp" not in dataset.columns
    for sample, values in zip(dataset[:], wanted, strict=True):
        values |= {"still": values["still"].transpose(2, 0, 1), "one": values["one"][0]}
        assert [name for name in values if not np.array_equal(sample[name][0], values[name])] == []


def test_a_pictures_memory_is_used_again_only_once_nothing_refers_to_it():
    buffers = PictureBuffers()
    pictures = [noise(seed, (4, 6, 3), np.uint16).astype(">u2")[:, :: 1 - seed % 2 * 2] for seed in range(9)]
    rows = [buffers.copy_of(picture)[1] for picture in pictures]
    assert all(np.array_equal(row, picture[1]) for row, picture in zip(rows, pictures, strict=True))
    address = rows.pop().base.ctypes.data
    assert buffers.copy_of(pictures[0]).ctypes.data == address


WRONG = {
    "shape": ({"state": np.zeros(3)}, r"'state' is float64 \(3,\), but its column holds float32 \(2,\)"),
    "fraction": ({"take": 0.5}, "'take' has a value that int64 cannot hold"),
    "overflow": ({"state": [1e60, 0]}, "float32 cannot hold"),
    "text": ({"take": "3"}, "'take' is a str"),
    "size": ({"top": np.zeros((16, 16, 3), np.uint8)}, r"holds video \(16, 32, 3\)"),
    "float picture": ({"top": np.zeros((16, 32, 3))}, "'top' is float64.*Give a uint8"),
    "channels first": ({"top": np.zeros((3, 16, 32), np.uint8)}, "with the channels last"),
    "missing": ({"state": None}, "has 'state'"),
    "extra": ({"force": 1.0}, "has 'force'"),
    "no task": ({"task": None}, "Only some frames of this episode have 'task'"),
    "task": ({"task": 3}, "'task' is int64"),
    "surrogate": ({"task": "\ud800"}, "UTF-8"),
    "key": ({"frame_index": 1}, "fills in 'frame_index' itself"),
}


def test_a_wrong_frame_is_refused_and_the_episode_goes_on(arm):
    with writer_for(arm) as writer:
        for index, (change, message) in enumerate(WRONG.values()):
            writer.add_frame(frame(4, index))
            with pytest.raises(pw.ArgumentError, match=message):
                writer.add_frame(frame(4, 99) | change)
        writer.end_episode()
    assert len(assert_whole(arm, {0: 4})) == len(WRONG)


@pytest.mark.parametrize(
    ("arguments", "change", "message"),
    [
        ({"video_options": {"vcodec": "h265_magic"}}, {}, "the encoder 'h265_magic' is not in this PyAV"),
        ({}, {"top": np.zeros((15, 32, 3), np.uint8)}, "refuses 32×15 pictures"),
        ({"video_options": FAST | {"quality": 3}}, {}, "no option 'quality'"),
        ({}, {"top": np.zeros((3, 16, 32), np.uint8)}, r"must be a uint8 \(H, W, 3\) array"),
        ({"videos": ["tpo"]}, {}, "videos names 'tpo'"),
        ({"names": {"state": ["a"]}}, {}, "has 1 names"),
        ({}, {"pose": {"x": 1}}, "'pose' is a dict"),
        ({}, {"_ROW_ID": 1}, "Paimon keeps names"),
    ],
)
def test_what_cannot_work_is_known_at_the_first_frame(arm, arguments, change, message):
    with writer_for(arm, **arguments) as writer, pytest.raises(pw.ArgumentError, match=message):
        writer.add_frame(frame(0, 0) | change)
    assert (files_in(arm.parent), takes_on_disk()) == ({}, [])


def test_arguments_that_contradict_the_table_are_refused_at_once(arm):
    record(arm, [0], names={"state": ["take", "frame"]})
    for arguments, message in [
        ({"fps": 25}, "recorded at 30"),
        ({"videos": ["state"]}, "is no video"),
        ({"names": {"state": ["frame", "take"]}}, "Keep its order"),
        ({"commit_every": 0}, "commit_every"),
    ]:
        with pytest.raises(pw.ArgumentError, match=message):
            writer_for(arm, **arguments)


def test_a_discarded_or_open_take_leaves_nothing(arm):
    writer = writer_for(arm, commit_every=2)
    add(writer, 0)
    writer.add_frame(frame(1, 0, "never said"))
    writer.discard_episode()
    assert (writer.episodes, files_in(arm.parent)) == ([], {})
    add(writer, 2), add(writer, 3)
    assert writer.episodes == [0, 1]
    writer.add_frame(frame(4, 0))
    with pytest.raises(pw.ArgumentError, match="episode of 1 frames is still open"):
        writer.close()
    writer.discard_episode()
    writer.close()
    assert_whole(arm, {0: 0, 1: 2, 2: 3})
    assert sum(path.read_bytes().count(b"ftyp") for path in arm.rglob("*.video")) == 3
    assert (len(companion(arm, "tasks")), takes_on_disk()) == (2, [])
    with pytest.raises(pw.ArgumentError, match="closed"):
        writer.add_frame(frame(5, 0))


def test_leaving_the_block_in_the_middle_of_an_episode_loses_none_of_it(arm):
    with pytest.raises(pw.ArgumentError, match="2 frames is still open"), writer_for(arm, commit_every=5) as writer:
        add(writer, 0)
        writer.add_frame(frame(1, 0)), writer.add_frame(frame(1, 1))
    with pytest.raises(pw.ArgumentError, match="still open"):
        writer.close()
    assert writer.episodes == [0]
    writer.end_episode()
    assert len(assert_whole(arm, {0: 0, 1: 1})) == 5


def test_labels_that_change_a_column_beside_a_writer_do_not_stop_it(arm):
    record(arm, [0])
    pw.set_labels(arm, {"episode_index": [0], "score": [1]})
    with writer_for(arm) as writer:
        pw.set_labels(arm, {"episode_index": [0], "score": [0.5], "reward": [0.25]})
        add(writer, 1, score=2, reward=np.float32(1.5))
    assert [(row["score"], row["reward"]) for row in ours(arm, "score", "reward")[::3]] == [(0.5, 0.25), (2, 1.5)]


def test_an_error_in_the_loop_says_where_the_open_episode_is(arm):
    with pytest.raises(KeyboardInterrupt) as caught, writer_for(arm, commit_every=5) as writer:
        add(writer, 0)
        writer.add_frame(frame(1, 0))
        raise KeyboardInterrupt
    [folder] = takes_on_disk("aside")
    assert str(folder) in caught.value.__notes__[0]
    with av.open(str(next(folder.glob("*.mp4")))) as video:
        assert len(list(video.decode(video=0))) == 1
    assert_whole(arm, {0: 0})


@pytest.mark.parametrize("method", ["write_parquet", "new_output_stream"])
def test_when_the_storage_fails_ended_episodes_are_kept_for_a_later_call(arm, monkeypatch, impatient, method):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    with writer_for(arm) as writer:
        add(writer, 0)
        with monkeypatch.context() as patch:
            patch.setattr(LocalFileIO, method, full)
            with pytest.warns(pw.PaimonWindowsWarning, match="No space left.*are safe") as caught:
                add(writer, 1), add(writer, 2)
        assert (writer.episodes, writer.pending, len(caught)) == ([0], 2, 1)
        add(writer, 3)
    assert writer.episodes == [0, 1, 2, 3]
    assert_whole(arm, {take: take for take in range(4)})
    assert sum(path.read_bytes().count(b"ftyp") for path in arm.rglob("*.video")) == 4


def test_close_commits_the_ended_episodes_though_the_open_one_is_at_fault(arm, monkeypatch):
    def failing(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with (
        pytest.raises(pw.StorageError, match="open episode could not be written"),
        writer_for(arm, commit_every=5) as writer,
    ):
        add(writer, 0)
        monkeypatch.setattr(tracks.Track, "_note_picture", failing)
        for index in range(1000):
            writer.add_frame(frame(1, index))
            time.sleep(0.005)
    assert_whole(arm, {0: 0})


def test_a_slow_encoder_holds_the_loop_up_with_one_warning_and_drops_nothing(arm, monkeypatch):
    monkeypatch.setattr(tracks, "MOST_WAITING", 2)
    waiting = []
    monkeypatch.setattr(
        tracks.Track, "_note_picture", lambda self, *_: (waiting.append(self._waiting.qsize()), time.sleep(0.02))
    )
    with pytest.warns(pw.PaimonWindowsWarning, match="had to wait") as caught:
        record(arm, [0, 1], length=10)
    assert (len(caught), max(waiting) <= 3, len(assert_whole(arm, {0: 0, 1: 1}))) == (1, True, 20)
    assert [thread for thread in threading.enumerate() if "recorder" in thread.name] == []


def test_columns_may_come_and_go(arm):
    wrist = np.full((16, 16, 3), 99, np.uint8)
    with writer_for(arm, commit_every=3) as writer:
        add(writer, 0), add(writer, 1, force=[1.0, 2.0], still=noise(1), ok=True), add(writer, 2, state=None)
    with writer_for(arm, videos=["wrist"], names={"grip": ["left", "right"]}) as writer:
        add(writer, 3, has_video=False, wrist=wrist, grip=[3, 4])
    for _ in range(2):
        assert pw.WindowDataset(arm).columns == ["state", "take", "top", "timestamp", "task_index", "index"]
        having = {
            name: pw.WindowDataset(pw.Source(arm, where=f"{name} IS NOT NULL"), columns=["take"]).episodes
            for name in ("force", "ok", "state", "grip")
        }
        assert having == {"force": [1], "ok": [1], "state": [0, 1, 3], "grip": [3]}
        cameras = dict.fromkeys(("top", "wrist", "still"), pw.EncodedImage(on_corrupt="mask"))
        samples = pw.WindowDataset(arm, columns=list(cameras), decode=cameras)[::3]
        assert [[name for name in cameras if not each[f"{name}_is_pad"]] for each in samples] == [
            ["top"],
            ["top", "still"],
            ["top"],
            ["wrist"],
        ]
        assert abs(samples[3]["wrist"].float().mean() - 99) < 3
        pw.compact(arm)
    assert pw.WindowDataset(pw.Source(arm, episodes=[3]), columns=["grip"]).names == {"grip": ["left", "right"]}


def test_it_extends_an_imported_table_and_an_import_extends_that(arm, tmp_path):
    rows = write_lerobot(tmp_path / "a", "v3.0", (2,), ("pick",))
    pw.import_lerobot(tmp_path / "a", arm)
    values = {"state": [1.0, 2.0, 3.0], "grid": np.ones((2, 3), int), "done": True, "note": "n", "task": "place"}
    values |= dict.fromkeys(("top", "wrist"), np.full((16, 32, 3), 80, np.uint8))
    with pw.EpisodeWriter(arm, video_options=FAST) as writer:
        for still in (noise(0, (4, 6, 3)), encode(noise(1, (4, 6, 3)))):
            writer.add_frame(values | {"still": still})
        writer.end_episode()
    pw.import_lerobot(tmp_path / "a", arm, append=True, again=True)
    own = {name: values[name] for name in ("state", "grid", "done", "note", "task")} | {"episode_index": 1}
    own = [own | {"frame_index": n, "index": 2 + n, "still": noise(n, (4, 6, 3)).transpose(2, 0, 1)} for n in range(2)]
    assert_frames(arm, [*rows, *own, *(row | {"episode_index": 2, "index": row["index"] + 4} for row in rows)])
    assert [sample["task"] for sample in lerobot_dataset(arm)[:]] == ["pick", "pick", "place", "place", "pick", "pick"]


@pytest.mark.parametrize("kind", ["hdf5", "videos"])
def test_it_extends_a_table_without_tasks(arm, tmp_path, kind):
    if kind == "hdf5":
        write_aloha(tmp_path / "0.hdf5", 3)
        pw.import_hdf5(tmp_path / "0.hdf5", arm, fps=50)
        column, value = "action", pw.WindowDataset(arm, columns=["action"])[0]["action"][0] * 0 + 7
    else:
        (tmp_path / "0.mp4").write_bytes(video(1, 3)[0])
        pw.import_videos(tmp_path / "0.mp4", arm)
        column, value = "video", np.full((16, 32, 3), 7, np.uint8)
    with pw.EpisodeWriter(arm, video_options=FAST) as writer:
        writer.add_frame({column: value, "task": "wave"})
        writer.end_episode()
    samples = pw.WindowDataset(arm, columns=[column, "task", "source_file"])[2:]
    assert [(each["episode_index"], each["task"], each["source_file"] == [None]) for each in samples] == [
        (0, [None], False),
        (1, ["wave"], True),
    ]
    assert abs(samples[1][column].float().mean() - 7) < 2


@settings(max_examples=5)
@given(st.lists(st.tuples(st.integers(1, 70), st.booleans()), min_size=1, max_size=4), st.integers(1, 3))
def test_any_episodes_discards_and_commits(tmp_path_factory, episodes, commit_every):
    arm, kept = tmp_path_factory.mktemp("writer") / "robots.db/arm", [(99, 1)]
    with pytest.MonkeyPatch.context() as patch, writer_for(arm, commit_every=commit_every) as writer:
        patch.setattr(tracks, "MOST_WAITING", 100)
        add(writer, 99, 1)
        for take, (length, is_kept) in enumerate(episodes):
            for index in range(length):
                writer.add_frame(frame(take, index))
            writer.end_episode() if is_kept else writer.discard_episode()
            kept += [(take, length)] * is_kept
    rows = ours(arm)
    assert [(row["take"], row["frame_index"]) for row in rows] == [
        (take, n) for take, length in kept for n in range(length)
    ]
    assert (rows, list(takes_in(rows))) == (theirs(arm), writer.episodes)


@pytest.mark.parametrize("goes_on", [False, True])
def test_an_episode_whose_end_ctrl_c_has_interrupted_is_still_committed(arm, monkeypatch, goes_on):
    def interrupt(*_):
        raise KeyboardInterrupt

    with writer_for(arm) as writer:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(takes, "survey", interrupt)
            add(writer, 0)
        if goes_on:
            add(writer, 1)
    assert len(assert_whole(arm, {take: take for take in range(1 + goes_on)})) == 3 + 3 * goes_on


def test_a_writer_that_was_never_closed_says_where_its_episodes_are(arm):
    add(writer := writer_for(arm, commit_every=2), 0)
    with pytest.warns(pw.PaimonWindowsWarning, match="was not closed. 1 ended episode is safe in"):
        del writer
    assert pw.upload(arm) == [0]
