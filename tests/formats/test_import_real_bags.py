"""Bags as real drivers and recorders write them. An odd field costs only itself, and what is left out is named."""

import io
import shutil
import struct
import tempfile

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from rosbags.highlevel import AnyReader

import paimon_windows as pw
from tests.support.bags import Bag
from tests.support.tables import encode, noise


def test_realsense_puts_the_depth_unit_after_the_picture(tmp_path):
    bag, depth = Bag("ros1"), noise(0, (4, 4, 1), np.uint16)
    bag.picture("/depth", 1, 1, depth, "mono16")
    result = pw.import_rosbag(bag.write(tmp_path / "a", struct.pack("<f", 0.0001)), tmp_path / "arm")
    assert np.array_equal(eval(result.call)[0]["depth"][0].permute(1, 2, 0), depth)
    assert "in units of 0.1 mm" in result.notes[0]

    bag.add("/force", "std_msgs/Float64", 1, data=2.5)  # for this, more bytes mean that the definition is wrong
    with pytest.raises(pw.DataError, match="'force' .*size mismatch"):
        pw.import_rosbag(bag.write(tmp_path / "b", bytes(4)), tmp_path / "other")


def test_a_miscounted_list_of_joints_costs_only_that_field(tmp_path):
    bag, positions = Bag(), {"pan": 1, "lift": 2, "grip": 3}
    bag.joints("/arm", 1, 1, positions, velocity=[4, 5, 6], effort=[7, 8, 9])
    bag.joints("/arm", 2, 2, positions, velocity=[4, 5], effort=[7, 8, 9])
    with pytest.warns(pw.PaimonWindowsWarning, match="1 messages .* not one value for each joint in 'arm/velocity'"):
        dataset = eval(pw.import_rosbag(path := bag.write(tmp_path / "a"), tmp_path / "arm").call)
    assert [sample["arm/velocity_length"].item() for sample in dataset[:]] == [3, 0]
    assert (dataset[1]["arm/position"].tolist(), dataset[1]["arm/effort"].tolist()) == ([[1, 2, 3]], [[7, 8, 9]])
    assert pw.import_rosbag(path, tmp_path / "quiet", skip="arm/velocity").frames == 2

    bag.joints("/arm", 3, 3, positions, position=[1], effort=[7, 8, 9])
    with pytest.raises(pw.DataError, match="3 names, but 1 values in position. Leave out 'arm/position' with --skip"):
        pw.import_rosbag(path := bag.write(tmp_path / "b"), tmp_path / "efforts")
    assert pw.import_rosbag(path, tmp_path / "efforts", skip=["arm/position", "arm/velocity"]).frames == 3


def test_a_uint64_beyond_int64_costs_only_its_field_and_appends_follow_the_table(tmp_path):
    def recorded(name, digest):
        bag = Bag()
        bag.define("lab/Status", "uint64 tick\nuint64[] digests")
        bag.picture("/cam", 2, 2, noise(0, (4, 4, 3)), "rgb8")
        bag.add("/status", "lab/Status", 1, tick=2**63 - 1, digests=np.array([1, digest], np.uint64))
        return bag.write(tmp_path / name)

    small, large = recorded("a", 5), recorded("b", 2**63)
    with pytest.warns(pw.PaimonWindowsWarning, match=r"2\*\*63 or more: 'status/digests'\."):
        pw.import_rosbag([small, large], table := tmp_path / "robots.db/arm")
    with pytest.warns(pw.PaimonWindowsWarning, match="not in the table: 'status/digests'"):
        dataset = eval(pw.import_rosbag(small, table, append=True, again=True).call)
    assert dataset.columns == ["cam", "status/tick"]
    assert [sample["status/tick"].item() for sample in dataset[:]] == [2**63 - 1] * 3

    pw.import_rosbag(small, whole := tmp_path / "robots.db/whole")
    with pytest.raises(pw.DataError, match=r"'status/digests' .*2\*\*63.*Leave out 'status' with --skip"):
        pw.import_rosbag(large, whole, append=True)
    assert pw.import_rosbag(large, whole, append=True, again=True, skip="status").episodes == range(1, 2)


def test_compressed_pictures_by_their_stated_format(tmp_path):
    rgb, red = noise(0, (6, 8, 3)), np.broadcast_to([200, 30, 60], (6, 8, 3))
    swapped = rgb[..., ::-1].copy()  # what a file holds if OpenCV's encoder was given RGB
    mosaic = np.tile([[200, 30], [30, 60]], (3, 4))

    def grey_png(pixels):
        Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    cases = {
        "a": ("rgb8; tiff compressed ", encode(swapped, "TIFF"), rgb),
        "b": ("bgr8; tiff compressed ", encode(rgb, "TIFF"), rgb),
        "c": ("bayer_rggb8; png compressed ", grey_png(mosaic.astype(np.uint8)), red),
        "d": ("bayer_bggr16; png compressed ", grey_png(mosaic.astype(np.uint16) * 100), red[..., ::-1] * 100),
        "e": ("bayer_rggb8; png compressed bgr8", encode(rgb, "PNG"), rgb),
        "f": ("png", encode(rgb, "PNG"), rgb),
    }
    bag = Bag()
    for name, (format, data, _) in cases.items():
        bag.compressed(f"/{name}", 1, 1, data, format)
    sample = eval(pw.import_rosbag(bag.write(tmp_path / "bag"), tmp_path / "arm").call)[0]
    for name, (format, _, expected) in cases.items():
        assert np.array_equal(sample[name][0].permute(1, 2, 0), expected), format

    (bag := Bag()).compressed("/cam", 1, 1, encode(swapped, "PNG"), "rgb8; png compressed")
    with pytest.raises(pw.ArgumentError, match="image_transport exchanges red and blue.*--channels bgr"):
        pw.import_rosbag(path := bag.write(tmp_path / "old"), tmp_path / "rgb")
    for channels, expected in (("bgr", rgb), ("rgb", swapped)):
        result = pw.import_rosbag(path, tmp_path / channels, channels=channels)
        assert np.array_equal(eval(result.call)[0]["cam"][0].permute(1, 2, 0), expected)
        assert ("lossy for a JPEG" in " ".join(result.notes)) == (channels == "bgr")


def test_a_video_stream_and_all_else_that_the_call_does_not_read_are_named(tmp_path):
    bag = Bag()
    bag.define("foxglove_msgs/CompressedVideo", "string frame_id\nuint8[] data\nstring format")
    bag.add("/cam", "foxglove_msgs/CompressedVideo", 1, frame_id="", data=np.uint8([0, 0, 1]), format="vp9")
    bag.joints("/arm", 1, 1, {"pan": 1})
    with pytest.warns(pw.PaimonWindowsWarning, match="camera 'cam' .* video stream .* not read as pictures.*'vp9'"):
        result = pw.import_rosbag(bag.write(tmp_path / "bag"), tmp_path / "arm")
    assert eval(result.call).columns == ["arm/position"]
    assert result.notes[-1].endswith("does not read them: 'arm/name', 'arm/velocity', 'arm/effort', 'cam'.")


@pytest.mark.parametrize("start", [b"", b"\x89MCAP", b"SQLit"])
def test_a_compressed_file_that_is_no_bag_is_refused_before_it_is_unpacked(tmp_path, monkeypatch, start):
    (path := tmp_path / "take.mcap.zstd").write_bytes(pa.compress(start + bytes(1 << 20), "zstd", asbytes=True))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "nowhere"))  # so that unpacking would fail otherwise
    with pytest.raises(pw.DataError, match="is no ROS 1 bag, no MCAP file and no SQLite database"):
        pw.import_rosbag(path, tmp_path / "arm")
    path.write_bytes(pa.compress(b"SQLite format 3\0", "zstd", asbytes=True))
    with pytest.raises(pw.StorageError, match="could not be unpacked .*TMPDIR"):
        pw.import_rosbag(path, tmp_path / "arm", on_error="skip")


@pytest.mark.parametrize("container", ["db3", "mcap"])
def test_files_are_parts_of_one_bag_only_if_nothing_speaks_against_it(tmp_path, container):
    def recorded(name, time):
        (bag := Bag(container)).add("/force", "std_msgs/Float64", time, data=float(time))
        return next(bag.write(tmp_path / name).glob(f"*.{container}"))

    first, later = recorded("take", 1), recorded("other", 60_000)
    shutil.copy(later, tmp_path / f"take/take_1.{container}")
    first.rename(tmp_path / f"take/take_0.{container}")
    metadata = tmp_path / "take/metadata.yaml"
    metadata.write_text(metadata.read_text().replace(first.name, f"take_0.{container}"))
    with pytest.raises(pw.DataError, match="has the part 'take_1.*does not list.*ros2 bag reindex"):
        pw.import_rosbag(tmp_path / "take", tmp_path / "arm")
    metadata.unlink()
    with pytest.raises(pw.DataError, match=r"take_1.* starts \+60.0 s from the end of take_0.*the files themselves"):
        pw.import_rosbag(tmp_path / "take", tmp_path / "arm")
    assert pw.import_rosbag((tmp_path / "take").iterdir(), tmp_path / "arm").episodes == range(2)


@pytest.mark.slow
def test_the_test_bag_of_ros_2_with_the_extremes_of_every_type(tmp_path, shared):
    path = shared / "public_recordings/rosbag2_cdr_test"
    with pytest.warns(pw.PaimonWindowsWarning, match=r"2\*\*63 or more: 'array_topic/uint64_values_default'\."):
        result = pw.import_rosbag(path, tmp_path / "arm", clock="array_topic")
    with AnyReader([path]) as reader:
        arrays = [each for each in reader.connections if each.topic == "/array_topic"]
        messages = [reader.deserialize(data, each.msgtype) for each, _, data in reader.messages(arrays)]
    samples = eval(result.call)[:]
    for field in ("int64_values_default", "uint32_values_default", "uint64_values", "float32_values_default"):
        found = [sample[f"array_topic/{field}"][0].tolist() for sample in samples]
        assert found == [getattr(message, field).tolist() for message in messages]
