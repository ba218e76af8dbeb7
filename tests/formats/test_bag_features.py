"""Bags whose topics come at different rates become frames for a policy, in one command."""

import numpy as np
import pytest
from click.testing import CliRunner

import paimon_windows as pw
from paimon_windows.cli.main import main
from paimon_windows.formats import spool
from tests.formats.test_view import played, rerun, view  # noqa: F401
from tests.support.bag_videos import FFMPEG, FOXGLOVE, coded, publish
from tests.support.bags import Bag

FLAGS = (
    "--fps 15 --video wrist --feature observation.state=joints/position,gripper/position --feature action=commands/data"
)


def cell(top_packets):
    """Cameras at 10 and 20 Hz, joints at 100 Hz, and commands at 25 Hz from 130 ms on. A number tells its time."""
    bag = publish(Bag(), "/top", FOXGLOVE, "h264", top_packets)
    publish(bag, "/wrist", FFMPEG, "hevc", coded("hevc", 48, seed=1).packets, step=50, start=2)
    for time in range(1, 2400, 10):
        bag.joints("/joints", time, time, {"pan": time, "lift": -time})
        bag.joints("/gripper", time, time, {"grip": time})
    layout = bag.make("std_msgs/MultiArrayLayout", dim=[], data_offset=0)
    for time in range(130, 2400, 40):
        bag.add("/commands", "std_msgs/Float64MultiArray", time, layout=layout, data=np.float64([time, 0]))
    return bag


def run(*words):
    result = CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::paimon_windows.PaimonWindowsWarning")
def test_video_cameras_on_an_even_clock_and_the_commands_that_read_them(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "_HELD_BYTES", 0)
    top, wrist = coded("h264"), coded("hevc", 48, seed=1)
    path = cell(top.packets[:9] + top.packets[10:]).write(tmp_path / "bag")  # which costs frames 9 to 11
    run("import", "rosbag", path, table := tmp_path / "arm", *FLAGS.split())

    times = 5 + np.arange(2, 35) * 1000 / 15
    top_frames = [8 if 9 <= frame <= 11 else frame for frame in ((times - 5 + 1e-6) // 100).astype(int)]
    wrist_frames = ((times - 2) // 50).astype(int)
    dataset = pw.WindowDataset(table, columns=["top", "wrist", "observation.state", "action"])
    assert (len(dataset), dataset.names["observation.state"]) == (len(times), ["pan", "lift", "grip"])
    for sample, time, in_top, in_wrist in zip(dataset[:], times, top_frames, wrist_frames, strict=True):
        assert np.array_equal(sample["top"][0].permute(1, 2, 0), top.pictures[in_top])
        assert np.array_equal(sample["wrist"][0].permute(1, 2, 0), wrist.pictures[in_wrist])
        measured = (time - 1) // 10 * 10 + 1
        assert sample["observation.state"][0].tolist() == [measured, -measured, measured]
        assert sample["action"][0, 0] == (time - 130) // 40 * 40 + 130

    found, _ = view(table, tmp_path)
    assert np.array_equal(played(found, "/cameras/top"), np.moveaxis([top.pictures[n] for n in top_frames], 3, 1))
    assert {key[0] for key in found if key[0].startswith("/joints/pan")} == {"/joints/pan/observation.state"}

    plain = pw.import_rosbag(path, tmp_path / "plain")
    for each in (table, plain.table):
        run("preview", each, "-o", tmp_path / "sheet.png")
    assert dataset.stats(["action", "wrist"])["action"].max.tolist() == [2250, 0]
    assert eval(plain.call).stats(["joints/position", "wrist"])["joints/position"].min[0] == 1


def test_the_node_of_one_joint_dies(tmp_path):
    for name, last in (("0", 2000), ("1", 500)):
        bag = Bag()
        for time in range(1, 2000, 5):
            bag.joints("/joints", time, time, {"pan": time})
        for time in range(2, last, 100):
            bag.joints("/joints", time, time, {"grip": time})
        bag.write(tmp_path / "bags" / name)
    with pytest.warns(pw.PaimonWindowsWarning, match="left out episode 1"):
        result = pw.import_rosbag(
            tmp_path / "bags", tmp_path / "arm", features={"state": "joints/position"}, on_error="skip"
        )
    assert "the joint 'grip' of 'joints' drops out at 0.400 s" in result.skipped[1]
    assert len(result.episodes) == 1


def test_a_command_for_other_joints_is_no_action(tmp_path):
    for name, joints in (("0", ["pan", "lift"]), ("1", ["lift", "pan"]), ("2", ["pan", "tilt"])):
        bag = Bag()
        bag.define("lab/Command", "string[] joint_names\nfloat64[] goal\nfloat64[] wrench")
        for time in (1, 2):
            bag.add("/arm", "lab/Command", time, joint_names=joints, goal=np.float64([1, 2]), wrench=np.zeros(6))
        bag.write(tmp_path / "bags" / name)
    features = {"action": "arm/goal", "force": "arm/wrench"}
    with pytest.warns(pw.PaimonWindowsWarning, match="left out episode 2"):
        result = pw.import_rosbag(tmp_path / "bags", tmp_path / "arm", features=features, on_error="skip")
    assert "it has a message for the joints ['pan', 'tilt']" in result.skipped[2]
    actions = [sample["action"][0].tolist() for sample in pw.WindowDataset(result.table, columns=["action"])[::2]]
    assert actions == [[1, 2], [2, 1]]
