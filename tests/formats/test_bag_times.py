"""Bags whose clocks or nodes misbehave give no frame a value from another time."""

import re

import numpy as np
import pytest

import paimon_windows as pw
from paimon_windows.formats.rosbag import topics
from tests.formats.test_reshaping_bags import latest
from tests.support.bags import MS, START, Bag
from tests.support.exports import export, read_folder

PICTURE = np.zeros((4, 4, 3), np.uint8)
STATE = {"observation.state": "joints/position"}


def filmed(times, container="mcap"):
    bag = Bag(container)
    for time in times:
        bag.picture("/cam", time, time, PICTURE, "rgb8")
    return bag


def values(table, column):
    return [sample[column][0].tolist() for sample in pw.WindowDataset(table, columns=[column])[:]]


@pytest.mark.parametrize("seed", range(2))
def test_nodes_with_different_delays_share_a_topic(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(topics, "_BATCH_ROWS", 3 + 4 * seed)
    random = np.random.default_rng(seed)
    frames = range(4, 600, 13)
    sent = {"pan": range(1, 600, 10), "grip": range(32, 600, 30), "lift": range(13, 600, 20)}
    bag = filmed(frames)
    for (joint, times), delay in zip(sent.items(), random.permutation([1, 25, 60]), strict=True):
        for time in times:
            bag.joints("/joints", time + delay, time, {joint: time}, velocity=[-time] * (joint != "grip"))
    path = bag.write(tmp_path / "bag")

    table = pw.import_rosbag(path, tmp_path / "arm", features=STATE).table
    joints = pw.WindowDataset(table, columns=list(STATE)).names["observation.state"]
    expected = [[latest(sent[joint], time) for joint in joints] for time in frames if time >= 32]
    assert values(table, "observation.state") == expected

    speeds = np.array(values(f"{table}__topic_joints", "joints/velocity"))
    positions = np.array(values(f"{table}__topic_joints", "joints/position"))
    positions[:, joints.index("grip")] = np.nan
    assert np.array_equal(speeds, -positions, equal_nan=True)
    with pytest.raises(pw.DataError, match="'joints/velocity', as the joint 'grip' has no value in it"):
        pw.import_rosbag(path, tmp_path / "holes", features={"speed": "joints/velocity"})


@pytest.mark.parametrize("container", ["ros1", "db3", "mcap", "mcap of ros1", "mcap without an index"])
def test_the_recorders_clock_is_set_back(tmp_path, container):
    bag = Bag(container)
    for time in range(1, 3000, 100):
        bag.picture("/cam", time - 1450 * (time > 2000), time, PICTURE + time // 100, "rgb8")
    path = bag.write(tmp_path / "bag", as_added=True)
    with pytest.raises(pw.DataError, match=r"goes back by 1.350 s .* 'cam'.*--times header"):
        pw.import_rosbag(path, tmp_path / "arm")
    if container == "mcap":
        table = pw.import_rosbag(path, tmp_path / "arm", times="header").table
        assert [picture[0][0][0] for picture in values(table, "cam")] == list(range(30))


def test_a_camera_whose_clock_is_a_little_ahead_gets_no_later_commands(tmp_path):
    bag = Bag()
    for time in range(5, 1000, 100):
        bag.picture("/cam", time, time + 700, PICTURE, "rgb8")
    for time in range(1, 2000, 10):
        bag.add("/command", "std_msgs/Float64", time, data=float(time))
    with pytest.warns(pw.PaimonWindowsWarning) as caught:
        table = pw.import_rosbag(bag.write(tmp_path / "a"), tmp_path / "arm", features={"action": "command/data"}).table
    assert re.search("'cam' .* are 0.700 s ahead of the recorder's", str(caught[0].message))
    assert values(table, "action") == list(range(1, 1000, 100))


def test_topics_that_are_all_a_little_ahead_keep_their_stamps(tmp_path):
    bag = Bag()
    bag.picture("/cam", 55, 705, PICTURE, "rgb8")
    for time in range(1, 100, 10):
        bag.joints("/joints", time, time + 700, {"pan": time})
    table = pw.import_rosbag(bag.write(tmp_path / "a"), tmp_path / "arm", features=STATE).table
    assert (values(table, "observation.state"), values(table, "time_ns")) == ([[1]], [START + 705 * MS])


def test_the_camera_that_gives_the_frames_dies(tmp_path):
    bag = filmed(range(1, 500, 20))
    for time in range(1, 2002, 50):
        bag.joints("/joints", time, time, {"pan": time})
    with pytest.warns(pw.PaimonWindowsWarning, match="'cam' drops out at 0.480 s, with a gap of 1.520 s"):
        pw.import_rosbag(bag.write(tmp_path / "bag"), tmp_path / "arm", fps=50, features=STATE)


def test_an_export_refuses_a_joint_whose_node_has_died(tmp_path):
    for name, last in (("0", 1000), ("1", 300)):
        bag = filmed(range(5, 1000, 100))
        for time in range(1, 1000, 20):
            bag.joints("/joints", time, time, {"pan": time})
            if time < last:
                bag.joints("/joints", time + 1, time + 1, {"grip": time})
        bag.write(tmp_path / name)
    table = tmp_path / "robots.db/arm"
    assert "No feature can be made of 'joints'" in " ".join(pw.import_rosbag(tmp_path / "1", table).notes)
    pw.import_rosbag(tmp_path / "0", table, append=True)
    with pytest.raises(pw.DataError, match="Episode 0: .*'joints', as the joint 'grip' drops out.*--episodes"):
        export(table, tmp_path / "all", fps=10, features=STATE)
    export(pw.Source(table, episodes=[1]), tmp_path / "sound", fps=10, features=STATE)
    assert [row["state"] for row in read_folder(tmp_path / "sound")] == [[time, time] for time in range(1, 1000, 100)]


def test_a_bag_that_is_left_out_does_not_settle_the_joints(tmp_path):
    for name, time, joints in (("0", 9, {"pan": 1}), ("1", 1, {"pan": 1, "grip": 2})):
        bag = filmed([5])
        bag.joints("/joints", time, time, joints)
        bag.write(tmp_path / "bags" / name)
    with pytest.warns(pw.PaimonWindowsWarning, match=r"left out episode 0\."):
        table = pw.import_rosbag(tmp_path / "bags", tmp_path / "arm", features=STATE, on_error="skip").table
    assert values(table, "observation.state") == [[1, 2]]


def test_an_append_makes_its_features_of_the_same_columns_where_it_has_them(tmp_path):
    def take(name, topic):
        bag = filmed([5])
        bag.joints(topic, 1, 1, {"pan": 1}, velocity=[2])
        bag.add("/task", "std_msgs/String", 1, data="wipe")
        return bag.write(tmp_path / name)

    features = STATE | {"task": "task/data"}
    table = pw.import_rosbag(path := take("a", "/joints"), tmp_path / "arm", features=features).table
    for others in (features | {"observation.state": "joints/velocity"}, STATE):
        with pytest.raises(pw.TableError, match="--feature observation.state=joints/position --feature task=task/data"):
            pw.import_rosbag(path, table, append=True, features=others)
    pw.import_rosbag(take("b", "/arm"), table, append=True, features=features | {"observation.state": "arm/position"})
    assert values(table, "observation.state") == [[1], [1]]
