"""`paimon-windows view` on a table of bags shows each topic as it was at each frame's time."""

import io
import shutil
import zipfile

import numpy as np
from PIL import Image

import paimon_windows as pw
from paimon_windows.formats.rosbag.selection import with_topics
from tests.formats.test_import_rosbag import JOINTS, robot
from tests.formats.test_view import played, rerun, view  # noqa: F401
from tests.support.bag_videos import FOXGLOVE, coded, publish
from tests.support.programs import ROOT
from tests.support.tables import noise


def curve(found, path):
    return list(found[path, "Scalars:scalars"].values())


def test_a_released_table_has_its_joints_under_their_names(tmp_path):
    zipfile.ZipFile(ROOT / "tests/tables/bags-1.zip").extractall(tmp_path)
    found, output = view(table := tmp_path / "robots.db/arm", tmp_path)
    for place, joint in enumerate(JOINTS):
        assert curve(found, rf"/joints/{joint}/joints\/position") == [100 * frame + 1 + place / 4 for frame in range(4)]
    assert "not shown" not in output

    shutil.rmtree(tmp_path / "robots.db/arm__topic_joints")
    assert "The topics 'joints' are not shown" in view(table, tmp_path)[1]


def test_other_cameras_and_topics_that_begin_late(tmp_path):
    packets, whole = coded("h264")
    bag = publish(robot(), "/top", FOXGLOVE, "h264", packets, step=50, start=2)
    for time in (150, 290):
        bag.picture("/wrist", time, time, noise(time), "rgb8")
        bag.joints("/head", time, time, {"tilt": 1}, velocity=[time])
    found, _ = view(table := pw.import_rosbag(bag.write(tmp_path / "bag"), tmp_path / "arm").table, tmp_path)

    assert np.array_equal(played(found, "/cameras/top"), np.moveaxis(whole[0:8:2], 3, 1))
    shown = {
        step: Image.open(io.BytesIO(bytes(png))) for step, png in found["/cameras/wrist", "EncodedImage:blob"].items()
    }
    assert list(shown) == [2, 3] and np.array_equal(list(shown.values()), [noise(150), noise(290)])
    np.testing.assert_equal(curve(found, r"/values/gripper\/width"), [np.nan, np.nan, 15, 27.5])
    np.testing.assert_equal(curve(found, r"/values/head\/velocity/tilt"), [np.nan, np.nan, 150, 290])

    selection = with_topics(pw.Source(table), also=["gripper/touches", "gripper/typo", "gripper/width"])
    ((_, rows),) = selection.read(selection.episodes(), ["gripper/touches"])
    assert rows["gripper/touches"].to_pylist() == [None, None, [[1, 2, 3]], [[1, 2, 3]] * 2]
    assert "gripper/typo" not in selection.types
