"""Cameras that publish H.264 or HEVC come in as video, with the pixels that PyAV decodes from the whole stream."""

import tempfile

import numpy as np
import pytest

import paimon_windows as pw
from paimon_windows.formats.rosbag import pictures, video_formats
from paimon_windows.media.video.playback import Playback
from tests.support.bag_videos import FFMPEG, FOXGLOVE, coded, publish
from tests.support.bags import MS, START, Bag, as_of_humble
from tests.support.tables import encode


def assert_pictures(dataset, column, whole, numbers):
    """None stands for padding."""
    assert len(dataset) == len(numbers)
    for sample, number in zip(dataset[:], numbers, strict=True):
        assert sample[f"{column}_is_pad"].item() == (number is None)
        assert number is None or np.array_equal(sample[column][0].permute(1, 2, 0), whole[number]), number


@pytest.mark.parametrize("container", ["mcap", pytest.param("ros1", marks=pytest.mark.slow)])
def test_two_cameras_at_their_own_rates_that_begin_within_a_group(tmp_path, monkeypatch, container):
    top, wrist = coded("h264"), coded("hevc", 12, 4, seed=1)
    bag = publish(Bag(container), "/top", FOXGLOVE, "h264", top.packets[2:])
    publish(bag, "/wrist", FFMPEG, "hevc;yuv420p;bgr8;bgr8", wrist.packets[1:], step=200, start=2)
    monkeypatch.setattr(tempfile, "tempdir", str(aside := tmp_path / "aside")), aside.mkdir()
    with monkeypatch.context() as patch:
        patch.delattr(Playback, "__iter__")  # so nothing is decoded
        result = pw.import_rosbag(bag.write(tmp_path / "bag"), tmp_path / "arm")
    assert list(aside.glob("*.mp4")) == []

    assert_pictures(dataset := eval(result.call), "top", top.pictures, range(6, 24))
    assert_pictures(dataset, "wrist", wrist.pictures, [None, None, *np.arange(8, 24) // 2])
    times = [sample["time_ns"].item() for sample in pw.WindowDataset(result.table, columns=["time_ns"])[:]]
    assert times == [START + (5 + 100 * number) * MS for number in range(6, 24)]
    assert "'top' that cannot be decoded are left out: 4 before the first keyframe" in " ".join(result.notes)


def test_lost_messages_b_frames_and_messages_with_no_picture_or_two(tmp_path):
    packets, whole = coded("h264", 24, 6, 2)
    assert [number for number, _ in packets[6:12]] == [6, 9, 7, 8, 11, 10]
    lossy = [(0, b""), *packets[:7], *packets[8:]]
    publish(Bag(), "/cam", FFMPEG, "libx264", lossy).write(tmp_path / "bags/0")
    plain = coded("h264")
    pairs = [(number + 1, data + plain.packets[number + 1][1]) for number, data in plain.packets[::2]]
    publish(Bag(), "/cam", FFMPEG, "h264_nvenc", pairs).write(tmp_path / "bags/1")

    with pytest.warns(pw.PaimonWindowsWarning) as warned:
        result = pw.import_rosbag(tmp_path / "bags", tmp_path / "arm")
    assert any("has lost messages" in str(each.message) and "left out: 4" in str(each.message) for each in warned)
    assert_pictures(eval(result.call), "cam", whole + plain.pictures, [*range(7), *range(12, 48)])


def test_a_bag_without_definitions_a_compressed_image_and_a_camera_without_a_keyframe(tmp_path):
    packets, whole = coded("h264")
    as_of_humble(publish(Bag("db3"), "/cam", FFMPEG, "libx264", packets[:6]).write(tmp_path / "bags/0"))
    publish(Bag(), "/cam", FOXGLOVE, "h264", packets[1:6]).write(tmp_path / "bags/1")
    bag = Bag()
    for number, data in packets[6:12]:
        bag.compressed("/cam", 100 * number, 100 * number, data, "h264")
    bag.write(tmp_path / "bags/2")
    with pytest.warns(pw.PaimonWindowsWarning, match="left out episode 1"):
        result = pw.import_rosbag(tmp_path / "bags", tmp_path / "arm", on_error="skip")
    assert "no keyframe" in result.skipped[1]
    assert_pictures(eval(result.call), "cam", whole, range(12))


def test_the_spellings_of_a_codec():
    spellings = {
        "h264": ["h264", "H.264", "libx264", "libx264rgb", "h264_nvenc", "h264_v4l2m2m", "h264;nv12;mono8;mono8"],
        "hevc": ["h265", "libx265", "hevc_vaapi", "hevc;yuv420p;bgr8;bayer_rggb8"],
        None: ["vp9", "av1", "libaom-av1", "mjpeg", "", "rgb8; jpeg compressed bgr8", "hevc;nv12;bayer_rggb8"],
    }
    for codec, each in spellings.items():
        assert [video_formats.codec_of(spelling) for spelling in each] == [codec] * len(each)


@pytest.mark.slow
def test_a_table_that_has_packets_or_mosaics_as_they_came_takes_more_of_those(tmp_path, monkeypatch):
    bag = publish(Bag(), "/video", FOXGLOVE, "h264", coded("h264").packets[:2])
    for topic in ("/a", "/b"):
        bag.compressed(topic, 1, 1, encode(np.full((4, 4), 9, np.uint8), "PNG"), "bayer_rggb8; png compressed ")
    path = bag.write(tmp_path / "bag")
    with monkeypatch.context() as as_released, pytest.warns(pw.PaimonWindowsWarning, match="stored as bytes"):
        as_released.setattr(video_formats, "codec_of", lambda _: None)
        as_released.setattr(pictures, "may_be_compressed_mosaic", lambda _: False)
        pw.import_rosbag(path, tmp_path / "old")
    with pytest.warns(pw.PaimonWindowsWarning, match="as the table has it that way"):
        result = pw.import_rosbag(path, tmp_path / "old", append=True, again=True)
    assert [(len(sample["a"][0]), len(sample["b"][0])) for sample in eval(result.call)[:]] == [(1, 1)] * 2
    assert "'b' are stored with one channel" in " ".join(result.notes)

    pw.import_rosbag(path, tmp_path / "new", skip="video")
    result = pw.import_rosbag(path, tmp_path / "new", skip="video", append=True, again=True)
    assert [(len(sample["a"][0]), len(sample["b"][0])) for sample in eval(result.call)[:]] == [(3, 3)] * 2
