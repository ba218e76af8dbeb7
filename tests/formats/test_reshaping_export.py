"""features=, fps= and videos= in an export, and a bag's topics at each frame's time."""

import re
import shlex
import zipfile

import numpy as np
import pytest

import paimon_windows as pw
from tests.formats.test_reshaping_bags import FEATURES, cell, latest, run
from tests.formats.test_reshaping_files import write_hdf5
from tests.support.exports import export, meta, read_folder
from tests.support.programs import ROOT
from tests.support.recordings import JOINTS, write_lerobot


@pytest.fixture(scope="module")
def bags(tmp_path_factory):
    """A table of bags as they are. In its second episode the commands end early."""
    folder = tmp_path_factory.mktemp("bags")
    cell(folder / "bags/0")
    cell(folder / "bags/1", commands=range(150, 700, 20))
    return pw.import_rosbag(folder / "bags", folder / "robots.db/cell").table


def assert_cell(rows, times):
    assert len(rows) == len(times)
    for row, time in zip(rows, times, strict=True):
        arm = latest(range(5, 1001, 10), time)
        assert row["state"] == [arm, -arm, latest(range(5, 1001, 40), time) / 2]
        assert (row["action"], row["task"]) == ([latest(range(150, 1001, 20), time), 1, 2], "stack the cups")
        assert row["cam"][0].mean() == pytest.approx(latest(range(0, 1001, 50), time) // 5, abs=4)
        assert row["wrist"][0].mean() == pytest.approx(latest(range(10, 1001, 66), time) // 5, abs=4)


def test_an_export_takes_the_topics_and_suggests_flags_that_work(bags, tmp_path):
    result, said = export(pw.Source(bags, episodes=[0]), tmp_path / "plain", skip="gripper")
    rows = read_folder(tmp_path / "plain")
    assert [row["joint_states.position"][0] for row in rows] == list(range(45, 1000, 50))
    assert [row["commands.data_is_null"] for row in rows[:3]] == [True, True, False]
    assert result.notes == ("Frames that are left out, as they come before every feature has a value: 1.",)
    assert "gripper.position" not in rows[0] and not result.left_out
    assert meta(tmp_path / "plain", "info.json")["features"]["joint_states.position"]["names"] == ["shoulder", "elbow"]

    flags = shlex.split(re.search("export with: (.*)", said)[1])
    assert "has a value: 3." in run("export", "lerobot", bags, tmp_path / "made", "--episodes", 0, *flags)
    assert_cell(read_folder(tmp_path / "made"), range(150, 1001, 50))


def test_topics_are_read_at_the_ticks_and_pictures_become_video(bags, tmp_path):
    options = {"fps": 40, "features": FEATURES, "videos": ["wrist/compressed"]}
    export(pw.Source(bags, episodes=[0]), tmp_path / "fast", **options)
    assert_cell(read_folder(tmp_path / "fast"), range(150, 1001, 25))
    features = meta(tmp_path / "fast", "info.json")["features"]
    assert features["observation.state"]["names"] == ["shoulder", "elbow", "finger"]
    assert [features[f"observation.images.{name}"]["dtype"] for name in ("cam", "wrist")] == [
        "image",
        "video",
    ]
    assert "joint_states.position" not in features

    with pytest.raises(pw.DataError, match="Episode 1: 'commands/data' has no value, or only a stale one.*--episodes"):
        export(bags, tmp_path / "stale", **options)
    assert not (tmp_path / "stale").exists()


def test_a_reshaped_table_of_bags_exports_as_it_is(tmp_path):
    cameras = ["cam/image_raw", "wrist/compressed"]
    table = pw.import_rosbag(
        cell(tmp_path / "take"), tmp_path / "cell", fps=20, features=FEATURES, videos=cameras
    ).table
    result, said = export(table, tmp_path / "out")
    assert_cell(read_folder(tmp_path / "out"), range(150, 1001, 50))
    assert (said, result.encoded) == ("", {})
    export(table, tmp_path / "slow", fps=10)
    assert_cell(read_folder(tmp_path / "slow"), range(150, 1001, 100))


def test_a_camera_that_the_table_would_not_give_a_policy_is_exported_only_if_asked_for(tmp_path):
    table = pw.import_rosbag(cell(tmp_path / "take"), tmp_path / "cell", fps=20, features=FEATURES).table
    result, said = export(table, tmp_path / "same")
    cameras = [name for name in meta(tmp_path / "same", "info.json")["features"] if "images" in name]
    assert (cameras, list(result.left_out)) == (["observation.images.cam"], ["wrist/compressed"])
    assert "--video adds it" in said
    assert not export(table, tmp_path / "more", features={"wrist/compressed": "wrist/compressed"})[1]
    assert_cell(read_folder(tmp_path / "more"), range(150, 1001, 50))


def test_a_released_table_of_bags_exports_its_topics(tmp_path):
    with zipfile.ZipFile(ROOT / "tests/tables/bags-1.zip") as archive:
        archive.extractall(tmp_path)
    export(tmp_path / "robots.db/arm", tmp_path / "out", fps=10, features={"action": "gripper/width"})
    rows = read_folder(tmp_path / "out")
    assert [(row["joints.position"][0], row["action"]) for row in rows] == [(201, 15), (301, 27.5)]


def test_a_table_with_an_fps_is_put_on_another_clock(tmp_path):
    rows = write_lerobot(tmp_path / "folder")
    table = pw.import_lerobot(tmp_path / "folder", tmp_path / "arm").table
    export(
        table,
        tmp_path / "out",
        fps=15,
        features={"action": ["state", "done"], "task": "note", "observation.eye": "top"},
    )
    expected = [row for row in rows if row["frame_index"] % 2 == 0]
    found = read_folder(tmp_path / "out")
    assert [row["action"] for row in found] == [[*row["state"], row["done"]] for row in expected]
    assert [row["task"] for row in found] == [row["note"] for row in expected]
    assert np.array_equal([row["observation.eye"] for row in found], [np.asarray(row["top"]) for row in expected])
    assert meta(tmp_path / "out", "info.json")["features"]["action"]["names"] == [*JOINTS, "done"]
    assert meta(tmp_path / "out", "stats.json")["action"]["count"] == [len(expected)]


def test_times_that_contradict_the_tables_fps_give_the_speed(tmp_path):
    steps = np.arange(48)
    for name, times, fps, expected in (("slow", steps / 24, 12, steps[::2]), ("counted", steps * 1.0, 10, steps[::3])):
        pw.import_hdf5(
            write_hdf5(tmp_path / f"{name}.h5", {"step": steps, "timestamp": times}, fps=30), tmp_path / name
        )
        export(tmp_path / name, tmp_path / f"{name}-out", fps=fps)
        assert [row["step"] for row in read_folder(tmp_path / f"{name}-out")] == expected.tolist()
    assert re.search("another speed.*--fps", export(tmp_path / "slow", tmp_path / "as-it-is")[1])


def test_a_rate_that_is_only_stated_is_said_to_be(tmp_path):
    imported = pw.import_hdf5(write_hdf5(tmp_path / "take.h5", {"step": np.arange(6)}), table := tmp_path / "unknown")
    assert "The table has no fps" in " ".join(imported.notes)
    stated = pw.copy_episodes(table, tmp_path / "stated", fps=50)
    for result in (stated, export(table, tmp_path / "out", fps=50)[0]):
        assert result.frames == 6 and re.search("has no fps, so --fps .* keeps every frame", " ".join(result.notes))
    slower = pw.copy_episodes(stated.table, tmp_path / "slower", fps=25)
    assert slower.frames == 3 and "no fps" not in " ".join(slower.notes)
