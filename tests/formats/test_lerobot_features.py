"""The names and the entries that LeRobot has for a table's columns, in an export and in the plug-in alike."""

import numpy as np
import pyarrow as pa
import pytest

import paimon_windows as pw
from paimon_windows.formats.lerobot.features import Feature
from paimon_windows.formats.lerobot.names import feature_names, policy_names
from paimon_windows.table.metadata import Metadata
from tests.support.episodes import add, record, writer_for
from tests.support.exports import export
from tests.support.tables import Table

IMAGES = "observation.images."
AXES = ["height", "width", "channels"]
CHANNELS_FIRST = ["channels", "height", "width"]


def changed_names(table, kept=()):
    source = pw.Source(table)
    snapshot = source.open()
    names = feature_names(snapshot.column_names, policy_names(snapshot, Metadata(source, snapshot), kept))
    assert len(set(names.values())) == len(snapshot.column_names)
    return {column: name for column, name in names.items() if name != column}


@pytest.mark.parametrize(
    ("cameras", "numbers"),
    [
        pytest.param(
            {"observations/images/top": IMAGES + "top"},
            {"observations/qpos": "observation.state", "observations/qvel": "observations.qvel", "action": None},
            id="ALOHA",
        ),
        pytest.param(
            {"next_obs/view": "next_obs.view", "obs/view": IMAGES + "view"},
            {"actions": "action", "state": "observation.state"},
            id="robomimic",
        ),
        pytest.param(
            {"a/head/rgb": IMAGES + "a.head", "b/head/rgb": IMAGES + "b.head", "rgb": IMAGES + "rgb"},
            {},
            id="paths that end alike",
        ),
        pytest.param(
            {
                "cam_top/color/image_raw/compressed": IMAGES + "cam_top",
                "cam_top/depth/image_rect_raw": IMAGES + "cam_top.depth",
                "robot/cam_wrist/video": IMAGES + "cam_wrist",
                "zed/left/image_rect_color": IMAGES + "zed.left",
                "side/image_raw": IMAGES + "side.image_raw",
                "side/image_raw/compressed": IMAGES + "side.image_raw.compressed",
                "obs/image": IMAGES + "image",
                "obs/right/rgb": IMAGES + "right",
            },
            {},
            id="topics",
        ),
        pytest.param(
            {IMAGES + "top": None, "top": IMAGES + "top_", "left/top": IMAGES + "left.top", "observation.image": None},
            {"state": None, "observation.state": None, "a/b": "a.b_", "a.b": None, "actions": None, "action": None},
            id="names that are taken",
        ),
    ],
)
def test_each_column_has_a_name_of_its_own(tmp_path, cameras, numbers):
    row = dict.fromkeys(cameras, b"picture") | dict.fromkeys(numbers, 1.0)
    table = Table(tmp_path, pa.Table.from_pylist([row]).schema).write([row])
    assert changed_names(table.path) == {column: name for column, name in (cameras | numbers).items() if name}


def test_a_label_never_gets_a_policys_name_and_nor_does_a_column_that_is_kept(tmp_path):
    record(table := tmp_path / "robots.db/arm", [0])
    pw.set_labels(table, {"episode_index": [0], "actions": [3]})
    assert changed_names(table) == {"state": "observation.state", "top": IMAGES + "top"}
    assert changed_names(table, kept=["top"]) == {"state": "observation.state"}


def test_an_export_has_no_camera_that_a_policy_would_miss_or_must_not_see(tmp_path):
    record(table := tmp_path / "robots.db/arm", [0])
    picture = np.zeros((16, 16, 3), np.uint8)
    with writer_for(table) as writer:
        add(writer, 1, **{"later/top": picture, "next_obs/top": picture})
    result, _ = export(pw.Source(table, episodes=[1]), tmp_path / "out")
    assert result.renamed == {"state": "observation.state", "top": IMAGES + "top", "later/top": IMAGES + "later.top"}
    assert "after the action" in result.left_out["next_obs/top"]
    result, _ = export(pw.Source(table, episodes=[1]), tmp_path / "old", format="2.1")
    assert result.renamed == {"later/top": "later.top", "next_obs/top": "next_obs.top"}


@pytest.mark.parametrize(
    ("stated", "values", "expected"),
    [
        (("float32", (2,), ["a", "b"]), (2,), ((2,), ["a", "b"])),
        (("float32", (2,), ["a", "b"]), (3,), ((3,), None)),
        (("bool", (1,), ["done"]), (), ((1,), ["done"])),
        (("video", (4, 6, 3), ["h", "w", "channel"]), (4, 6, 3), ((4, 6, 3), ["h", "w", "channel"])),
        (("video", (4, 6, 3), None), (4, 6, 3), ((4, 6, 3), AXES)),
        (("video", (4, 6, 3), AXES), (6, 4, 3), ((6, 4, 3), AXES)),
        (("video", (3, 4, 6), CHANNELS_FIRST), (4, 6, 3), ((3, 4, 6), CHANNELS_FIRST)),
        (("video", (3, 4, 6), CHANNELS_FIRST), (6, 4, 3), ((3, 6, 4), CHANNELS_FIRST)),
        (("image", (3, 4, 6), None), (4, 6, 3), ((4, 6, 3), AXES)),
    ],
)
def test_an_entry_has_the_shape_of_the_values_and_only_names_that_fit_it(stated, values, expected):
    dtype, shape, names = stated
    feature = Feature.of_entry({"dtype": dtype, "shape": shape, "names": names, "info": {"a": 1}})
    shape, names = expected
    assert feature.holding(values).entry == {"dtype": dtype, "shape": list(shape), "names": names, "info": {"a": 1}}
