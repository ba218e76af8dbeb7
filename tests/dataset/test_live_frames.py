"""Calling an `EncodedImage` on a frame that is decoded already."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import paimon_windows as pw
from tests.support.tables import encode, noise
from tests.support.videos import AS_BY_A_PHONE, encode_video, video_table, with_matrix


def from_dataset(data, decoder):
    return pw.WindowDataset.from_tensors({"x": [data]}, group_key=None, decode={"x": decoder})[0]["x"]


@given(
    kind=st.sampled_from(["PNG", "JPEG"]),
    channels=st.sampled_from([1, 3]),
    orientation=st.integers(1, 8),
    size=st.none() | st.tuples(st.integers(1, 60), st.integers(1, 60)),
    mode=st.sampled_from([None, "L", "RGB"]),
    dtype=st.sampled_from([None, torch.float16, torch.int32]),
    fit=st.sampled_from(["stretch", "cover", "pad"]),
    interpolation=st.sampled_from(["bilinear", "nearest"]),
    quality=st.sampled_from([None, 50, 95]),
)
def test_a_call_gives_what_a_dataset_gives(kind, channels, orientation, **options):
    if options["quality"] is None and options["size"] is not None:  # the dataset's shortcuts are documented
        kind, orientation = "PNG", 1
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encode(noise(0, (96, 130, channels)).squeeze(), kind, exif=exif)
    whole, decoder = from_dataset(data, pw.EncodedImage()), pw.EncodedImage(**options)
    expected = from_dataset(data, decoder)
    torch.testing.assert_close(decoder(whole), expected, rtol=0, atol=0)
    np.testing.assert_array_equal(decoder(whole[0].contiguous().numpy()), expected[0].numpy(), strict=True)


@pytest.mark.parametrize("rotate", [True, False])
def test_a_batch_of_a_videos_frames_gives_what_a_dataset_gives(tmp_path, rotate):
    table = video_table(tmp_path, {"top": with_matrix(encode_video(0), AS_BY_A_PHONE)})
    small = pw.EncodedImage(size=(24, 20), quality=90, rotate=rotate)
    whole, expected = (
        torch.stack([each["top"] for each in pw.WindowDataset(table.path, decode={"top": decoder})[:6]])
        for decoder in (pw.EncodedImage(rotate=rotate), small)
    )
    assert torch.equal(small(whole), expected)
    assert small(whole[:0]).shape == (0, 1, 3, 24, 20)


def test_the_result_is_never_the_frame_itself():
    frame = torch.zeros(3, 6, 8, dtype=torch.uint8)
    pw.EncodedImage()(frame).add_(1)
    assert not frame.any()


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (torch.zeros(3, 6, 8), {}, "is float32.*255"),
        (np.zeros((6, 8, 3), np.uint8), {}, "channels last.*moveaxis"),
        (np.zeros((6, 8), np.uint8), {}, r"frame\[None\]"),
        (Image.new("RGB", (8, 6)), {}, "not a Image"),
        (np.zeros((4, 6, 8), np.uint8), {"quality": 95}, 'mode="RGB"'),
        (np.zeros((1, 6, 8), np.uint8), {"unit": "mm"}, "without unit="),
    ],
)
def test_what_is_no_frame_is_refused(frame, options, message):
    with pytest.raises(pw.ArgumentError, match=message):
        pw.EncodedImage(size=(4, 4), **options)(frame)
