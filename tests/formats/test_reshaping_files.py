"""features=, fps= and videos= on LeRobot folders, arrays and video files."""

import io
import re
import shlex

import h5py
import numpy as np
import pytest
from PIL import Image

import paimon_windows as pw
from tests.formats.test_reshaping_bags import run
from tests.support.recordings import JOINTS, assert_frames, companion, write_lerobot
from tests.support.videos import encode_video, sequential


def write_hdf5(path, arrays, **attributes):
    with h5py.File(path, "w") as file:
        file.attrs.update(attributes)
        for name, values in arrays.items():
            file[name] = values
    return path


def column(table, name):
    return np.array([sample[name][0].numpy() for sample in pw.WindowDataset(table, columns=[name])[:]])


def test_a_lerobot_folder_at_another_rate_has_the_statistics_and_info_of_its_new_frames(tmp_path):
    rows = write_lerobot(folder := tmp_path / "folder")
    features = {"observation.state": ["state", "grid"], "action": "state", "task": "note", "observation.top": "top"}
    options = {"fps": 20, "features": features, "videos": ["top"]}
    imported = pw.import_lerobot(folder, table := tmp_path / "arm", **options)

    expected = []
    for episode, length in enumerate((4, 6, 5)):
        for tick in range((length - 1) * 2 // 3 + 1):
            (row,) = (each for each in rows if (each["episode_index"], each["frame_index"]) == (episode, tick * 3 // 2))
            state = np.concatenate([row["state"], row["grid"].ravel()])
            made = {
                "observation.state": state,
                "action": row["state"],
                "task": row["note"],
                "observation.top": row["top"],
            }
            keys = {"episode_index": episode, "frame_index": tick, "timestamp": np.float32(tick / 20)}
            expected.append(made | keys | {"wrist": row["wrist"], "still": row["still"]})
    assert_frames(table, expected)
    assert (imported.fps, imported.frames) == (20, 10)

    pw.import_lerobot(folder, table, append=True, again=True, **options)
    described = companion(table, "info")["features"]
    assert {"state", "grid", "note", "top"}.isdisjoint(described) and described["observation.top"]["dtype"] == "video"
    names = [*JOINTS, *(f"grid.{place}" for place in range(6))]
    assert described["observation.state"] == {"dtype": "float32", "shape": [9], "names": names}
    statistics = companion(table, "stats")
    assert "state" not in statistics and statistics["action"]["count"] == [20]
    for name in ("action", "observation.state"):
        assert statistics[name]["mean"] == pytest.approx(np.mean([row[name] for row in expected], 0), abs=1e-5)
    with pytest.raises(pw.TableError, match="fps is 30, but the table's is 20.*give --fps 20"):
        pw.import_lerobot(folder, table, append=True, features=features)


def test_the_suggested_flags_give_robomimic_a_state(tmp_path):
    random = np.random.default_rng(0)
    arrays = {"actions": random.random((8, 7)), "obs/object": random.random((8, 9)), "states": random.random((8, 5))}
    for group in ("obs", "next_obs"):
        for name, width in {"eef_pos": 3, "eef_quat": 4, "gripper_qpos": 2, "gripper_qvel": 2, "joint_pos": 7}.items():
            arrays[f"{group}/robot0_{name}"] = random.random((8, width)).astype(np.float32)
    path = write_hdf5(tmp_path / "lift.hdf5", {f"data/demo_0/{name}": values for name, values in arrays.items()})
    flags = re.search("new table with: (.*)", run("import", "hdf5", path, tmp_path / "plain"))[1]
    assert "new table" not in run("import", "hdf5", path, tmp_path / "lift", *shlex.split(flags))
    parts = [arrays[f"obs/robot0_{name}"] for name in ("eef_pos", "eef_quat", "gripper_qpos")]
    assert np.array_equal(column(tmp_path / "lift", "observation.state"), np.hstack(parts))


def test_arrays_keep_their_speed_and_their_integers(tmp_path):
    steps = np.arange(7)
    stated = write_hdf5(tmp_path / "stated.hdf5", {"step": steps, "half": np.float16(steps / 2)}, fps=20)
    pw.import_hdf5(stated, tmp_path / "fast", fps=50, features={"state": ["step", "half"]})
    assert column(tmp_path / "fast", "state").tolist() == [[n * 2 // 5, n * 2 // 5 / 2] for n in range(16)]

    timed = write_hdf5(tmp_path / "timed.hdf5", {"step": steps, "timestamp": 1.7e9 + steps / 10})
    pw.import_hdf5(timed, tmp_path / "slow", fps=5)
    assert column(tmp_path / "slow", "step").tolist() == [0, 2, 4, 6]
    assert pw.import_hdf5(timed, tmp_path / "said", fps=5, skip=["timestamp"]).frames == 7
    for unit, kept in ((10**3, 4), (10**9, 4), (0, 7)):  # and a mere counter
        times = 17 * 10**8 * unit + steps * (unit // 10 or 1)
        path = write_hdf5(tmp_path / f"{unit}.hdf5", {"step": steps, "timestamp": times})
        assert pw.import_hdf5(path, tmp_path / str(unit), fps=5).frames == kept

    long = write_hdf5(tmp_path / "long.hdf5", {"step": steps + 2**53, "half": steps / 2})
    with pytest.raises(pw.DataError, match="'step' has integers that the feature's float64 cannot hold.*--feature"):
        pw.import_hdf5(long, tmp_path / "long", features={"state": ["step", "half"]})


def test_alohas_cameras_become_video_and_depth_never_does(tmp_path):
    jpegs = np.zeros((6, 2000), np.uint8)
    for step, row in enumerate(jpegs):
        Image.new("RGB", (64, 48), (200, 100, 30 * step)).save(file := io.BytesIO(), "JPEG")
        row[: file.tell()] = np.frombuffer(file.getvalue(), np.uint8)
    arrays = {"observations/images/top": jpegs, "observations/qpos": np.ones((6, 2)), "action": np.ones((6, 2))}
    arrays["depth"] = np.full((6, 48, 64), 700, np.uint16)
    path = write_hdf5(tmp_path / "episode_0.hdf5", arrays, compress=True)
    run("import", "hdf5", path, tmp_path / "arm", "--channels", "bgr", "--video", "observations/images/top")
    colours = column(tmp_path / "arm", "observations/images/top").mean((2, 3))
    assert np.abs(colours - [[30 * step, 100, 200] for step in range(6)]).max() < 5
    assert list(tmp_path.glob("arm/*/*.video"))

    with pytest.raises(pw.ArgumentError, match=r"'depth', whose pictures are uint16.*Take it out of --video"):
        pw.import_hdf5(path, tmp_path / "deep", channels="bgr", videos=["depth"])
    with pytest.raises(pw.ArgumentError, match="no option 'crv'"):
        options = {"vcodec": "libx264", "crv": 1}
        pw.import_hdf5(path, tmp_path / "odd", channels="bgr", videos="observations/images/top", video_options=options)


def test_rows_at_another_rate_point_to_the_frames_of_the_same_video(tmp_path):
    video = encode_video(0, frames=10, size=(16, 32))
    (path := tmp_path / "take.mp4").write_bytes(video)
    rate = pw.import_videos(path, tmp_path / "own").fps
    pw.import_videos(path, tmp_path / "third", fps=rate / 3)
    assert np.array_equal(column(tmp_path / "third", "video"), np.asarray(sequential(video))[::3])
    assert column(tmp_path / "third", "timestamp") == pytest.approx(np.arange(4) * 3 / rate)
    assert pw.import_videos(path, tmp_path / "slow", fps=rate / 3, skip=["timestamp"]).frames == 10
