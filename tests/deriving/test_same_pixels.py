"""Videos that are turned or damaged give the same batches before and after `materialize`."""

import io
import random

import av
import pytest

import paimon_windows as pw
from paimon_windows.deriving import jpeg_readers
from tests.support import videos
from tests.support.reference import plain

pytestmark = pytest.mark.slow

EDITABLE = {"deletion-vectors.enabled": "true"}


def assert_same_with_stored_frames(table, camera, seed, monkeypatch):
    """First some scattered frames are stored, and then all. Returns how many frames are masked."""
    rng = random.Random(seed)
    monkeypatch.setattr(jpeg_readers, "STEP_FRAMES", rng.choice([3, 5, 120]))
    options = {"fit": rng.choice(["stretch", "cover", "pad"]), "mode": rng.choice([None, "L", "RGB"])}
    decode = {camera: pw.EncodedImage(size=(10, 14), quality=90, on_corrupt="mask", **options)}

    def epoch():
        dataset = pw.WindowDataset(table, columns=[camera], decode=decode, cache=pw.Cache(max_bytes=0))
        loader = pw.WindowLoader(dataset, 1, shuffle="uniform", seed=seed, num_workers=0)
        return plain(list(loader)), loader.report().frames_stored

    expected, _ = epoch()
    masked = sum(batch[f"{camera}_is_pad"] == [[True]] for batch in expected)
    pw.materialize(table, decode, where=f"frame_index IN {tuple(rng.sample(range(12), 5))}")
    batches, stored = epoch()
    assert batches == expected
    assert 0 < stored < len(expected) - masked
    pw.materialize(table, decode)
    assert epoch() == (expected, len(expected) - masked)
    return masked


@pytest.mark.parametrize("codec", ["h264 with b-frames", "h264 with open groups", "hevc", "av1"])
def test_a_turned_video(tmp_path, codec, cores, monkeypatch):
    cores(3)
    video = videos.with_matrix(videos.encode_video(1, codec), videos.AS_BY_A_PHONE)
    table = videos.video_table(tmp_path, {"top": video}, options=EDITABLE)
    assert pw.WindowDataset(table.path)[0]["top"].shape[-2:] == (80, 64)
    assert assert_same_with_stored_frames(table.path, "top", len(codec), monkeypatch) == 0


@pytest.mark.parametrize("codec", ["h264 with b-frames", "av1"])
def test_a_damaged_video(tmp_path, codec, cores, monkeypatch):
    cores(3)
    video = bytearray(videos.encode_video(1, codec))
    with av.open(io.BytesIO(video)) as container:
        start = list(container.demux(video=0))[17].pos
    video[start : start + 8] = b"\xff" * 8
    table = videos.video_table(tmp_path, {"top": bytes(video)}, options=EDITABLE)
    assert assert_same_with_stored_frames(table.path, "top", len(codec), monkeypatch) > 0
