"""The stored frames are the JPEGs of PyAV's and Pillow's frames, and each frame is decoded once."""

import io
import warnings
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import simplejpeg
import torch
from PIL import Image

import paimon_windows as pw
from paimon_windows.deriving import derived_values, jpeg_readers, readers
from paimon_windows.errors import UnusableWorkers
from paimon_windows.media.video.packet_decoder import PacketDecoder
from paimon_windows.runtime.progress import _Lines
from tests.support import videos
from tests.support.computing import frames_of, stored
from tests.support.episodes import add, writer_for
from tests.support.second_reader import assert_rust_reads_the_same
from tests.support.tables import Table, encode, frames, noise

EDITABLE = {"deletion-vectors.enabled": "true"}
SMALL = pw.EncodedImage(size=(16, 24), quality=90)


def jpeg_of(frame):
    """`frame` is `(C, H, W)`."""
    channels_last = frame[None].contiguous(memory_format=torch.channels_last)
    small = torch.nn.functional.interpolate(channels_last, (16, 24), mode="bilinear", antialias=True)[0]
    return simplejpeg.encode_jpeg(small.permute(1, 2, 0).contiguous().numpy(), 90, "RGB", "420")


def jpegs_in(path, camera="top", options=None):
    return [value for _, (value,) in sorted(stored(path, f"{camera}_16x24_q90", options=options).items())]


def shared_video(folder, codec):
    """Three episodes in one video, none of which ends at a keyframe."""
    video = videos.encode_video(1, codec)
    return videos.video_table(folder, {"top": video}, options=EDITABLE), videos.all_frames(video)


@pytest.fixture
def packets(monkeypatch):
    """How often each packet has gone into a decoder."""
    counts, decode = Counter(), PacketDecoder._decode

    def counted(decoder, data, number):
        counts[number] += data is not None
        return decode(decoder, data, number)

    monkeypatch.setattr(PacketDecoder, "_decode", counted)
    return counts


@pytest.mark.parametrize(
    "codec",
    [
        "h264 with b-frames",
        *(pytest.param(each, marks=pytest.mark.slow) for each in ("av1", "hevc", "h264 with open groups")),
    ],
)
def test_each_frame_of_a_video_is_decoded_once(tmp_path, codec, cores, packets, monkeypatch):
    table, expected = shared_video(tmp_path, codec)
    cores(3)
    monkeypatch.setattr(jpeg_readers, "STEP_FRAMES", 4)
    monkeypatch.setattr(derived_values, "_LEAST_PORTION_FRAMES", 1)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def assert_decoded_once():
        """The first few also serve the index and the column's shape. Open groups are not read by packets."""
        if "open" not in codec:
            assert [packets[number] for number in range(4, 45)] == [1] * 41
        packets.clear()

    assert pw.materialize(table.path, {"top": SMALL}) == pw.Derived([0, 1, 2], 45)
    assert jpegs_in(table.path) == list(map(jpeg_of, expected))
    assert_decoded_once()

    seen = []
    pw.derive(table.path, "x", lambda batch: seen.append(batch["top"]) or batch["top"], columns="top", batch_size=4)
    assert torch.equal(torch.cat(seen), expected)
    assert_decoded_once()
    assert not (tmp_path / "cache").exists()


def test_images_bad_frames_and_a_second_call(tmp_path, monkeypatch):
    rows = frames([3, 3, 2], size=(64, 96))
    rows[4]["image"] = b"no picture"
    table = Table(tmp_path, blob=True, options=EDITABLE).write(rows)
    with pytest.raises(pw.DataError, match=r"'image' at episode_index=1, frame_index=1.*on_corrupt"):
        pw.materialize(table.path, {"image": SMALL})
    assert [value is not None for value in jpegs_in(table.path, "image")] == [True] * 3 + [False] * 5

    masking = {"image": pw.EncodedImage(size=(16, 24), quality=90, on_corrupt="mask", dtype=torch.float32)}
    shown = []
    monkeypatch.setattr(_Lines, "close", lambda bar: bar.disable or shown.append((bar.desc, bar.n, bar.total)))
    assert pw.materialize(table.path, masking) == pw.Derived([1, 2], 5)
    assert ("Storing frames", 5, 5) in shown

    def expected(image):
        return jpeg_of(torch.from_numpy(np.array(Image.open(io.BytesIO(image)))).permute(2, 0, 1))

    assert jpegs_in(table.path, "image") == [b"" if row is rows[4] else expected(row["image"]) for row in rows]
    version = pw.Source(table.path).snapshot_id
    assert pw.materialize(table.path, masking) == pw.Derived([], 0)
    assert pw.Source(table.path).snapshot_id == version


def test_only_what_each_camera_has_and_lacks_is_stored(arm):
    with writer_for(arm, videos=["top"]) as writer:
        add(writer, 4, wrist=noise(0, (32, 48, 3)))
    assert pw.materialize(arm, {"top": SMALL}, episodes=[1, 4]) == pw.Derived([1, 4], 8)
    assert pw.materialize(arm, {"top": SMALL, "wrist": SMALL}) == pw.Derived([0, 2, 3, 4], 18)
    assert len(list(arm.glob("bucket-0/*full*.blob"))) == 6
    assert (
        jpegs_in(arm, "wrist") == [None] * 20 + [jpeg_of(torch.from_numpy(noise(0, (32, 48, 3))).permute(2, 0, 1))] * 3
    )
    assert [key for key, (value,) in sorted(stored(arm, "top_16x24_q90").items()) if value][:20] == frames_of(
        range(4), 5
    )
    assert_rust_reads_the_same(arm)


def test_what_jpeg_cannot_hold_is_refused(tmp_path):
    rows = frames([1, 1])
    rows[0]["image"] = encode(noise(0, (6, 8), np.uint16), "PNG")
    rows[1]["image"] = encode(noise(0, (6, 8, 4)), "PNG")
    table = Table(tmp_path, blob=True, options=EDITABLE).write(rows)
    for decode, episodes, problem in [
        ({"image": SMALL}, [0], "uint16, of which JPEG would lose"),
        ({"image": SMALL}, [1], "4 channels"),
        ({"image": pw.EncodedImage(size=(8, 8))}, None, "with size and quality"),
        ({"image": pw.EncodedImage(quality=90)}, None, "with size and quality"),
        ({"imag": SMALL}, None, "no camera.*Did you mean 'image'"),
        ({"state": SMALL}, None, "no camera"),
        (SMALL, None, "must be a dict"),
    ]:
        with pytest.raises(pw.ArgumentError, match=problem):
            pw.materialize(table.path, decode, episodes=episodes)
    assert table.schema.names == list(rows[0])


@pytest.mark.slow
def test_a_depth_map_is_refused(shared, tmp_path):
    table = pw.import_lerobot(shared / "lerobot/annotated", tmp_path / "robots.db/arm").table
    (camera,) = (name for name in pw.Source(table).open().videos if "depth" in name)
    with pytest.raises(pw.ArgumentError, match="is a depth map"):
        pw.materialize(table, {camera: SMALL})


@pytest.mark.slow
def test_processes_store_the_same_from_s3(tmp_path, bucket, cores, packets, monkeypatch):
    table, expected = shared_video(tmp_path, "h264 with b-frames")
    uri = bucket.upload(table, "materialized/robots.db/by_processes")
    cores(4)
    monkeypatch.setattr(readers, "affordable_workers", lambda world_size: 2)
    monkeypatch.setattr(jpeg_readers, "LEAST_FRAMES_FOR_PROCESSES", 45)
    monkeypatch.setattr(jpeg_readers, "STEP_FRAMES", 7)
    assert pw.materialize(uri, {"top": SMALL}, storage_options=bucket.options) == pw.Derived([0, 1, 2], 45)
    assert not packets
    assert jpegs_in(uri, options=bucket.options) == list(map(jpeg_of, expected))


@pytest.mark.slow
def test_threads_stand_in_for_processes_and_fetch_many_groups_at_once(tmp_path, bucket, cores, monkeypatch):
    def refuse(*arguments):
        raise UnusableWorkers("No process can start.")

    table = tmp_path / "robots.db/arm"
    with (
        warnings.catch_warnings(action="ignore"),
        writer_for(table, video_options={"vcodec": "libx264", "g": 2}) as writer,
    ):
        add(writer, 0, length=120)
    uri = bucket.upload(SimpleNamespace(path=str(table)), "materialized/robots.db/by_threads")
    cores(4)
    monkeypatch.setattr(jpeg_readers, "LEAST_FRAMES_FOR_PROCESSES", 0)
    monkeypatch.setattr(readers, "ProcessWorkers", refuse)
    bucket.control()
    with pytest.warns(pw.PaimonWindowsWarning, match="No process can start. So threads decode"):
        assert pw.materialize(uri, {"top": SMALL}, storage_options=bucket.options) == pw.Derived([0], 120)
    assert bucket.control()["requests"] < 40  # and there are 60 groups
