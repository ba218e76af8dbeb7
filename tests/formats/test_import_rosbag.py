"""Bags in any container give one window for each message of the clock, with the other topics as they were then."""

import io
import random
import re
import shutil
import sqlite3
import struct
import warnings
import zipfile
from contextlib import closing

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import paimon_windows as pw
from paimon_windows.cli.main import main
from paimon_windows.formats import importer, spool
from paimon_windows.formats.rosbag import topics
from tests.support.bags import CONTAINERS, START, Bag, as_of_humble
from tests.support.programs import ROOT
from tests.support.servers import SECRET
from tests.support.tables import encode, noise

JOINTS = ["pan", "lift", "grip"]


def robot(container="mcap", seed=0, frames=4, camera="/cam/image_raw", joints=JOINTS, with_gripper=True):
    """A camera at 10 Hz that arrives 40 ms late, and joints at 100 Hz in any order. A position tells its time."""
    bag, shuffler = Bag(container), random.Random(seed)
    for frame in range(frames):
        bag.picture(camera, 100 * frame + 45, 100 * frame + 5, noise(seed + frame, (6, 8, 3)), "bgr8")
    for time in range(1, 100 * frames, 10):
        names = joints if time == 1 and not seed else shuffler.sample(joints, len(joints))
        bag.joints("/joints", time + 2, time, {name: seed + time + JOINTS.index(name) / 4 for name in names})
    for time in (120, 220) if with_gripper else ():
        touches = [bag.make("geometry_msgs/Point", x=1.0, y=2.0, z=3.0)] * (time // 100)
        fields = {"width": time / 8, "closed": time > 200, "state": "ü", "leds": np.uint8([0, 128, 255])}
        bag.add("/gripper", "lab/Gripper", time, touches=touches, **fields)
    return bag


def assert_robot(dataset, seeds, camera="cam/image_raw", frames=4):
    assert len(dataset) == frames * len(seeds)
    for number, sample in enumerate(dataset[:]):
        seed, frame = seeds[number // frames], number % frames
        assert (sample["episode_index"], sample["frame_index"]) == (number // frames, frame)
        assert np.array_equal(sample[camera][0].permute(1, 2, 0), noise(seed + frame, (6, 8, 3))[..., ::-1])
        assert sample["joints/position"][0].tolist() == [seed + 100 * frame + 1 + joint / 4 for joint in range(3)]


@pytest.mark.parametrize(
    "container", [pytest.param(each, marks=[pytest.mark.slow] * (" " in each)) for each in CONTAINERS]
)
def test_every_container(tmp_path, container):
    for seed, name in ((0, "take_2"), (7, "take_10")):
        robot(container, seed).write(tmp_path / "bags" / name)
    result = pw.import_rosbag(tmp_path / "bags", tmp_path / "robots.db/arm")
    assert_robot(dataset := eval(result.call), [0, 7])
    assert (result.frames, result.fps, dataset.names["joints/position"]) == (8, None, JOINTS)
    assert [sample["gripper/width"].item() for sample in dataset[2:4]] == [15, 27.5]
    assert [sample["gripper/closed_is_pad"].item() for sample in dataset[:4]] == [True, True, False, False]
    assert (dataset[3]["gripper/state"], dataset[3]["gripper/leds"].tolist()) == (["ü"], [[0, 128, 255]])
    assert "joints/velocity" not in dataset.columns
    assert len(pw.WindowDataset(tmp_path / "robots.db/arm__topic_joints", columns=["joints/position"])) == 80


def test_appends_new_names_another_clock_and_upkeep(tmp_path):
    first, second = (
        robot().write(tmp_path / "a"),
        robot("ros1", 3, camera="/top", with_gripper=False).write(tmp_path / "b"),
    )
    pw.import_rosbag(
        first, table := tmp_path / "robots.db/arm", rename={"/cam/image_raw": "top"}, skip="gripper/touches"
    )
    call = pw.import_rosbag(second, table, append=True).call
    assert_robot(eval(call), [0, 3], "top")
    with pytest.raises(pw.TableError, match="messages of 'top', and not of 'joints'"):
        pw.import_rosbag(second, table, append=True, clock="/joints")
    with pytest.raises(pw.DataError, match="lacks the joints .'grip'."):
        pw.import_rosbag(
            robot(camera="/top", joints=JOINTS[:2]).write(tmp_path / "c"), table, append=True, skip="gripper"
        )

    pw.compact(table), pw.delete_episodes(table, [1]), pw.expire(table, older_than="0s")
    assert len(list(tmp_path.glob("robots.db/arm__topic_joints/bucket-0/*"))) == 1
    assert_robot(eval(call), [0], "top")

    words = ["import", "rosbag", str(first), str(tmp_path / "fast"), "--clock", "/joints"]
    exec(CliRunner().invoke(main, words).stdout.partition("\n")[2], names := {})
    assert len(by_joints := names["dataset"]) == 40
    exec("import" + CliRunner().invoke(main, ["inspect", words[3]]).stdout.partition("\nimport")[2], names)
    assert names["dataset"].columns == by_joints.columns
    with pytest.warns(pw.PaimonWindowsWarning):
        assert not pw.export_lerobot(table, tmp_path / "out", fps=10).left_out
    assert np.array_equal(by_joints[11]["cam/image_raw"][0].permute(1, 2, 0), noise(1, (6, 8, 3))[..., ::-1])


def test_a_saved_table_of_bags_opens_whole_and_takes_more(tmp_path):
    zipfile.ZipFile(ROOT / "tests/tables/bags-1.zip").extractall(tmp_path)
    result = pw.import_rosbag(robot(seed=7).write(tmp_path / "b"), tmp_path / "robots.db/arm", append=True)
    assert_robot(eval(result.call), [0, 7])


@pytest.mark.slow
def test_on_s3_and_in_a_catalog_through_a_loader(tmp_path, s3):
    bag = robot(with_gripper=False).write(tmp_path / "a")
    on_s3 = pw.import_rosbag(bag, "s3://bucket/bags/robots.db/arm", storage_options=s3.options).call
    in_catalog = pw.import_rosbag(bag, "robots.arm", catalog={"warehouse": str(tmp_path / "w")}).call
    assert SECRET not in on_s3
    for call in (re.sub(r"storage_options=\{.*?\}", f"storage_options={s3.options}", on_s3), in_catalog):
        assert_robot(dataset := eval(call), [0])
        (batch,) = pw.WindowLoader(dataset, 4, shuffle="stratified", num_workers=0)
        assert batch["joints/position"][:, 0, 0].tolist() == (100 * batch["frame_index"] + 1).tolist()


def test_what_a_failed_import_leaves_belongs_to_no_episode(tmp_path, monkeypatch):
    table = tmp_path / "robots.db/arm"
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(importer, "commit", lambda *_, **__: 1 / 0)  # that of the frames, after those of the topics
        pw.import_rosbag(robot(seed=5).write(tmp_path / "a"), table)
    assert_robot(eval(pw.import_rosbag(robot().write(tmp_path / "b"), table).call), [0])
    joined = pw.Join(
        f"{table}__topic_joints", "episode_index", columns="joints/position", time_key="time_ns", time_unit="ns"
    )
    with pytest.raises(pw.PaimonWindowsError, match="has no row.*bag_id"):
        pw.WindowDataset(pw.Source(table, join=joined), time_key="time_ns", time_unit="ns")


def test_an_old_split_bag_without_metadata_and_definitions(tmp_path):
    as_of_humble(folder := robot("db3").write(tmp_path / "bag").rename(tmp_path / "what? 100%#1"))
    with pytest.warns(pw.PaimonWindowsWarning, match="'gripper' .* is left out.*no definition of lab/msg/Gripper"):
        result = pw.import_rosbag(tmp_path, tmp_path / "arm")
    assert_robot(eval(result.call), [0])
    assert f"{folder} has no usable metadata.yaml" in result.notes[0]


def test_a_definition_in_idl_and_the_log_of_a_recorder_that_was_killed(tmp_path):
    bag, idl = Bag("db3"), "module std_msgs { module msg { struct Float64 { double data; }; }; };"
    bag.add("/force", "std_msgs/Float64", 1, data=2.5)
    (path,) = bag.write(tmp_path / "live").glob("*.db3")
    with closing(sqlite3.connect(path, isolation_level=None)) as recorder:
        recorder.execute("PRAGMA journal_mode = WAL")
        text = f"{'=' * 80}\nIDL: std_msgs/msg/Float64\n{idl}"
        recorder.execute("UPDATE message_definitions SET encoded_message_definition = ?", [text])
        recorder.execute("INSERT INTO messages SELECT id + 1, topic_id, timestamp + 9, data FROM messages")
        shutil.copytree(tmp_path / "live", tmp_path / "killed", ignore=shutil.ignore_patterns("*-shm"))
    dataset = eval(pw.import_rosbag(tmp_path / "killed", tmp_path / "arm").call)
    assert [sample["force/data"].item() for sample in dataset[:]] == [2.5, 2.5]


def test_bad_bags_cost_only_themselves(tmp_path):
    paths = [robot("ros1", seed).write(tmp_path / f"bags/{seed}") for seed in range(5)]
    paths[1].write_bytes(paths[1].read_bytes()[:-2000])
    (late := robot("ros1", 3)).picture("/cam/image_raw", 900, 900, noise(0, (6, 8, 3)), "h265")
    paths[3].unlink(), late.write(paths[3])
    with pytest.raises(pw.DataError, match="1.bag cannot be read.*rosbag reindex.*--on-error skip"):
        pw.import_rosbag(paths, tmp_path / "none")
    with pytest.warns(pw.PaimonWindowsWarning, match="left out episode 1,3"):
        result = pw.import_rosbag(paths, tmp_path / "some", on_error="skip", episodes=range(4))
    assert_robot(eval(result.call), [0, 2])
    assert "encoding 'h265'" in result.skipped[3]
    for arguments, message in (({"clock": "/joint"}, "Did you mean 'joints'"), ({"skip": "griper"}, "Did you mean")):
        with pytest.raises(pw.ArgumentError, match=message):
            pw.import_rosbag(paths[0], tmp_path / "none", **arguments)
    assert not list(tmp_path.glob("none*"))


def test_pictures_of_every_encoding(tmp_path):
    bag, expected = Bag(), {}
    rgb, rgba, grey = noise(0, (6, 8, 3)), noise(1, (6, 8, 4)), noise(2, (6, 8, 1))
    deep, metres = noise(3, (6, 8, 1), np.uint16), np.linspace(0.5, 4, 48, dtype=np.float32).reshape(6, 8, 1)
    red = np.broadcast_to(np.uint8([200, 30, 60]), (6, 8, 3))
    y, u, v = 88, 116, 200  # that red, in BT.601
    mosaic = np.tile(np.uint8([[200, 30], [30, 60]]), (3, 4))
    for encoding, stored, wanted in (
        ("rgb8", rgb, rgb),
        ("bgra8", rgba[..., [2, 1, 0, 3]], rgba),
        ("mono8", grey, grey),
        ("16UC1", deep, deep),
        ("mono16", deep, deep),
        ("32FC1", metres, metres),
        ("yuv422", np.tile(np.uint8([[u, y], [v, y]]), (6, 4, 1)), red),
        ("yuv422_yuy2", np.tile(np.uint8([[y, u], [y, v]]), (6, 4, 1)), red),
        ("bayer_rggb8", mosaic, red),
        ("bayer_bggr8", mosaic, red[..., ::-1]),
    ):
        bag.picture(f"/{encoding}", 1, 1, stored, encoding, filling=8, is_bigendian=encoding == "mono16")
        expected[encoding] = wanted

    def png(pixels):
        Image.fromarray(pixels[..., 0]).save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    jpeg, inverse = encode(rgb, "JPEG"), np.rint(10100 / metres - 1009).astype(np.uint16)
    inverse[0, 0], with_hole = 0, np.where(metres == 0.5, np.nan, metres)
    for name, data, format, wanted in (
        ("jpeg", jpeg, "rgb8; jpeg compressed bgr8", np.asarray(Image.open(io.BytesIO(jpeg)))),
        ("swapped", encode(rgb[..., ::-1].copy(), "PNG"), "rgb8; png compressed rgb8", rgb),
        ("mm", struct.pack("<iff", 0, 0, 0) + png(deep), "16UC1; compressedDepth png", deep),
        ("m", struct.pack("<iff", 0, 10100, -1009) + png(inverse), "32FC1; compressedDepth", with_hole),
    ):
        bag.compressed(f"/{name}", 1, 1, data, format)
        expected[name] = wanted
    result = pw.import_rosbag(bag.write(tmp_path / "bag"), tmp_path / "arm", clock="jpeg")
    sample = eval(result.call)[0]
    for name, wanted in expected.items():
        tolerance = 4 if name.startswith("yuv") else 0.002 if name == "m" else 0
        np.testing.assert_allclose(sample[name][0].permute(1, 2, 0).numpy(), wanted, 0, tolerance, err_msg=name)
    assert pw.WindowDataset(result.table, columns=["jpeg"], decode={"jpeg": bytes})[0]["jpeg"] == [jpeg]


def test_an_encoding_that_does_not_name_its_channels_needs_them_named(tmp_path):
    bag, rgb = Bag(), noise(0, (6, 8, 3))
    bag.picture("/named", 1, 1, rgb, "rgb8")
    bag.picture("/unnamed", 1, 1, rgb, "8UC3")
    path = bag.write(tmp_path / "bag")
    with pytest.raises(pw.ArgumentError, match="'unnamed' .* '8UC3'.*--channels bgr"):
        pw.import_rosbag(path, tmp_path / "rgb", on_error="skip")
    for channels, expected in (("rgb", rgb), ("bgr", rgb[..., ::-1])):
        sample = eval(pw.import_rosbag(path, tmp_path / channels, channels=channels).call)[0]
        assert np.array_equal(sample["unnamed"][0].permute(1, 2, 0), expected)
        assert np.array_equal(sample["named"][0].permute(1, 2, 0), rgb)


def test_the_printed_call_marks_a_dead_sensor_and_keeps_a_task_and_a_command(tmp_path):
    bag = Bag()
    bag.add("/task", "std_msgs/String", 1, data="wipe")
    for time in range(500, 9000, 1000):
        bag.picture("/cam", time, time, noise(time, (4, 4, 3)), "rgb8")
    for time in range(1, 2000, 20):
        bag.add("/force", "std_msgs/Float64", time, data=float(time))
    for time in [*range(1000, 1300, 20), *range(4000, 4300, 20)]:
        bag.add("/gripper", "std_msgs/Float64", time, data=float(time))
    (batch,) = pw.WindowLoader(eval(pw.import_rosbag(bag.write(tmp_path / "bag"), tmp_path / "arm").call), 9)
    assert batch["force/data_is_pad"].flatten().tolist() == [False] * 2 + [True] * 7
    assert batch["gripper/data"].flatten().tolist() == [0] + [1280] * 3 + [4280] * 5
    assert batch["gripper/data_is_pad"].flatten().tolist() == [True] + [False] * 8
    assert (batch["task/data"], batch["task/data_is_pad"].any()) == ([["wipe"]] * 9, False)


STAMPS = {  # of the camera and of the sensor by the true time; the sensor's values that the frames get; the warning
    "sound": (lambda t: t, lambda t: t, [1, 101, 201], None),
    "one other clock": (lambda t: t - 9e6, lambda t: t - 9e6, [1, 101, 201], None),
    "zero": (lambda t: 0, lambda t: t, [41, 141, 241], "'cam' .* are zero"),
    "stuck": (lambda t: 7, lambda t: t, [41, 141, 241], "'cam' .* stand still"),
    "another clock": (lambda t: t, lambda t: t + 6e4, [1, 101, 201], "'force' .* are 59.998 s ahead of"),
    "reset": (lambda t: t - 1500 * (t > 200), lambda t: t, [41, 141, 241], "'cam' .* jump back by 1.400 s"),
}


@pytest.mark.parametrize("case", STAMPS)
def test_stamps_are_used_where_they_are_sound(tmp_path, case):
    (of_camera, of_sensor, expected, warning), bag = STAMPS[case], Bag("ros1")
    for time in (5, 105, 205):
        bag.picture("/cam", time + 40, of_camera(time), noise(time, (4, 4, 3)), "rgb8")
    for time in range(1, 300, 10):
        force = bag.make("geometry_msgs/Vector3", x=float(time), y=0.0, z=0.0)
        bag.add("/force", "geometry_msgs/Vector3Stamped", time + 2, of_sensor(time), vector=force)
    with warnings.catch_warnings(action="error") if warning is None else pytest.warns(match=warning):
        result = pw.import_rosbag(bag.write(tmp_path / "bag"), tmp_path / "arm")
    assert [sample["force/vector"][0, 0].item() for sample in eval(result.call)[:]] == expected


@pytest.mark.parametrize("seed", range(3))
def test_messages_out_of_order_and_with_equal_stamps_through_a_spool_on_disk(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(topics, "_BATCH_ROWS", 2 + seed), monkeypatch.setattr(spool, "_HELD_BYTES", 100)
    bag, rng, sent = Bag("ros1"), np.random.default_rng(seed), []
    for number in range(60):
        sent.append((stamp := 1 + int(rng.integers(300)), stamp + int(rng.integers(50)), number))
        bag.joints("/arm", sent[-1][1] + number / 1000, stamp, {"only": number})
    result = pw.import_rosbag(bag.write(tmp_path / "bag"), tmp_path / "arm")
    samples = pw.WindowDataset(result.table, columns=["arm/position", "time_ns"])[:]
    assert [sample["arm/position"].item() for sample in samples] == [number for *_, number in sorted(sent)]
    times = np.array([sample["time_ns"].item() - START for sample in samples])
    assert (np.diff(times) > 0).all()
    assert np.abs(times - [stamp * 10**6 for stamp, *_ in sorted(sent)]).max() < 5


def test_joints_from_two_nodes_commands_and_lists_that_vary(tmp_path):
    bag = Bag()
    for time in (10, 20, 30):
        bag.picture("/cam", time + 5, time + 5, noise(time, (4, 4, 3)), "rgb8")
        bag.joints("/joints", time, time, {"pan": time, "lift": -time})
        bag.joints("/joints", time + 1, time, {"grip": time / 10})
        order = {"a": 1.0, "b": 2.0} if time == 10 else {"b": 4.0, "a": 3.0}
        lists = {
            "positions": np.array([*order.values()]),
            **dict.fromkeys(("velocities", "accelerations", "effort"), np.zeros(0)),
        }
        later = bag.make("builtin_interfaces/Duration", sec=1, nanosec=0)
        points = [bag.make("trajectory_msgs/JointTrajectoryPoint", time_from_start=later, **lists)]
        bag.add("/goal", "trajectory_msgs/JointTrajectory", time, time, joint_names=list(order), points=points)
        layout = bag.make("std_msgs/MultiArrayLayout", dim=[], data_offset=0)
        bag.add("/scan", "std_msgs/Float32MultiArray", time, layout=layout, data=np.ones(time // 10, np.float32))
        bag.add("/beep", "std_msgs/Empty", time)
        sizes = {"height": 1, "width": 0, "point_step": 4, "row_step": 0, "is_bigendian": False, "is_dense": True}
        bag.add("/cloud", "sensor_msgs/PointCloud2", time, time, fields=[], data=np.ones(time - 10, np.uint8), **sizes)
    result = pw.import_rosbag(bag.write(tmp_path / "bag"), tmp_path / "arm")
    samples = eval(result.call)[:]
    assert [sample["joints/position"][0].tolist() for sample in samples] == [[t, -t, t / 10] for t in (10, 20, 30)]
    assert [sample["scan/data_length"].item() for sample in samples] == [1, 2, 3]
    goals = pw.WindowDataset(tmp_path / "arm__topic_goal", columns=["goal/points/positions"])[:2]
    assert [goal["goal/points/positions"].flatten().tolist() for goal in goals] == [[1, 2], [3, 4]]
    clouds = pw.WindowDataset(tmp_path / "arm__topic_cloud", columns=["cloud/data"], decode={"cloud/data": bytes})
    assert [cloud["cloud/data"] for cloud in clouds[:]] == [[b"\1" * size] for size in (0, 10, 20)]
