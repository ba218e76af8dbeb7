"""Video-frame columns, against decoding each video from start to end."""

import io
import shutil

import av
import pytest
import torch

import paimon_windows as pw
from tests.support.reference import key, samples_of
from tests.support.resume import assert_resumes
from tests.support.videos import CODECS, FRAMES, all_frames, encode_video, video_table


@pytest.mark.parametrize("codec", CODECS)
def test_frames_are_exact_with_and_without_the_cache(tmp_path, codec):
    cameras = {"cam.top": encode_video(0, codec), "cam.wrist": encode_video(1, codec)}
    table, expected = video_table(tmp_path, cameras), {name: all_frames(video) for name, video in cameras.items()}
    for decoded in (False, "auto", "auto"):
        dataset = pw.WindowDataset(table.path, frame_offsets={"cam.top": [-2, 0]}, cache=pw.Cache(decoded=decoded))
        assert len(dataset) == 39
        for batch in pw.WindowLoader(dataset, 3, shuffle=True):
            numbers = batch["episode_index"][:, None] * 15 + batch["frame_index"][:, None]
            assert torch.equal(batch["cam.top"], expected["cam.top"][numbers + torch.tensor([-2, 0])])
            assert torch.equal(batch["cam.wrist"], expected["cam.wrist"][numbers])


def test_the_test_videos_have_b_frames():
    with av.open(io.BytesIO(encode_video(0))) as container:
        stamps = [packet.pts for packet in container.demux() if packet.size]
    assert stamps != sorted(stamps)


@pytest.mark.parametrize("worker_type", ["thread", "process"])
def test_each_frame_is_decoded_once_under_a_full_shuffle(tmp_path, worker_type):
    dataset = pw.WindowDataset(video_table(tmp_path, {"x": encode_video(0)}).path, frame_offsets={"x": [0, 1]})
    loader = pw.WindowLoader(dataset, 2, shuffle=True, num_workers=2, worker_type=worker_type)
    assert sorted(samples_of(loader), key=key) == sorted(samples_of(loader), key=key)
    assert loader.report().frames_decoded == FRAMES


def test_a_moved_video_table_resumes_with_options(tmp_path):
    table, moved = video_table(tmp_path, {"x": encode_video(0)}), tmp_path / "moved"

    def make(path):
        dataset = pw.WindowDataset(path, decode={"x": pw.EncodedImage(mode="L", size=(4, 5))})
        assert dataset[0]["x"].shape == (1, 1, 4, 5)
        return pw.WindowLoader(dataset, 16, shuffle=True)

    assert_resumes(lambda: make(table.path), lambda: make(moved), lambda: shutil.move(table.path, moved))


def test_deep_video_keeps_its_own_units(tmp_path):
    video = encode_video(0, pixel_format="yuv420p10le")
    frames = torch.cat([sample["x"] for sample in pw.WindowDataset(video_table(tmp_path, {"x": video}).path)])
    assert frames.dtype == torch.uint16
    assert frames.numpy().max() == 1023
    assert torch.equal(frames, all_frames(video, "gbrp10le"))


@pytest.mark.parametrize("decoded", [False, True])
def test_bad_frames_are_named_or_masked(tmp_path, decoded):
    video = encode_video(0)
    table = video_table(tmp_path, {"x": video, "junk": b"no video" * 99}, [3, None, FRAMES, 3, 44])
    cache = pw.Cache(decoded=decoded)
    strict = pw.WindowDataset(table.path, columns=["x"], cache=cache)
    for index, cause in ((1, "is null"), (2, "frame 45 of a video that has 45")):
        with pytest.raises(pw.DataError, match=f"frame_index={index}: .*{cause}") as caught:
            strict[index]
        assert ("on_corrupt" in str(caught.value)) == (index == 1)
    masking = pw.WindowDataset(table.path, columns=["x"], decode={"x": pw.EncodedImage(on_corrupt="mask")}, cache=cache)
    (batch,) = pw.WindowLoader(masking, 5)
    assert batch["x_is_pad"][:, 0].tolist() == [False, True, True, False, False]
    assert torch.equal(batch["x"][[0, 3, 4], 0], all_frames(video)[[3, 3, 44]])
    with pytest.raises(pw.DataError, match="'junk'.*cannot be decoded(?!.*on_corrupt)"):
        pw.WindowDataset(table.path, columns=["junk"])[0]
    with pytest.raises(pw.ArgumentError, match="must be an EncodedImage"):
        pw.WindowDataset(table.path, decode={"x": bytes})


def test_a_truncated_file_is_a_failed_read_and_never_masked(tmp_path):
    table = video_table(tmp_path, {"x": encode_video(0)})
    dataset = pw.WindowDataset(table.path, decode={"x": pw.EncodedImage(on_corrupt="mask")})
    dataset[0]
    (file,) = table.files("*.video")
    file.write_bytes(file.read_bytes()[:3000])
    with pytest.raises(pw.StorageError, match="ends before byte"):
        dataset[44]
