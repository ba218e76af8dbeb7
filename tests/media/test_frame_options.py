"""`fit`, `interpolation`, `quality` and `rotate`, and which images count as whole."""

import io
import re

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

import paimon_windows as pw
from tests.support.programs import code, finish
from tests.support.reference import pillow
from tests.support.tables import column_table, encode, noise
from tests.support.videos import FRAMES, TURNS, encode_video, sequential, video_table, with_matrix


def decoded(data, **options):
    """`(H, W, C)`."""
    dataset = pw.WindowDataset.from_tensors({"x": [data]}, group_key=None, decode={"x": pw.EncodedImage(**options)})
    return dataset[0]["x"][0].permute(1, 2, 0).numpy()


def smooth(height, width):
    return Image.fromarray(noise(0, (4, 5, 3))).resize((width, height), Image.Resampling.BICUBIC)


sides = st.tuples(st.integers(1, 200), st.integers(1, 200))


@given(source=sides, size=sides, channels=st.sampled_from([1, 3, 4]))
def test_resizing_is_within_two_levels_of_pillows(source, size, channels):
    pixels = noise(0, (*source, channels))
    planes = [
        Image.fromarray(plane).resize(size[::-1], Image.Resampling.BILINEAR) for plane in pixels.transpose(2, 0, 1)
    ]
    got = decoded(encode(pixels[..., 0] if channels == 1 else pixels), size=size)
    assert np.abs(got.astype(int) - np.stack(planes, 2)).max() <= 2


@pytest.mark.slow
def test_resizing_starts_no_thread_of_torchs():
    program = """
        import os, numpy as np, torch
        from paimon_windows.media import pixels, options
        before = len(os.listdir("/proc/self/task"))
        for channels in (1, 3):
            pixels.shaped(np.zeros((480, 640, channels), np.uint8), options.ImageOptions(size=(224, 224)), 1)
        print(torch.get_num_threads(), len(os.listdir("/proc/self/task")) - before)
    """
    assert finish(code(program, env={"OMP_NUM_THREADS": "2"})) == "2 0\n"


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize("size", [(30, 30), (60, 20), (20, 100)])
def test_cover_and_pad_are_pillows_fit_and_pad(kind, orientation, size):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encode(smooth(120, 240), kind, exif=exif, quality=95)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    for fit, theirs in (("cover", ImageOps.fit), ("pad", ImageOps.pad)):
        expected, got = (
            np.array(theirs(upright, size[::-1], Image.Resampling.BILINEAR)),
            decoded(data, size=size, fit=fit),
        )
        assert np.abs(got.astype(int) - expected).mean() < 3
        assert got.any(axis=2).sum() == expected.any(axis=2).sum()


@pytest.mark.parametrize(("kind", "dtype"), [("PNG", np.uint16), ("JPEG", np.uint8), ("TIFF", np.int32)])
def test_nearest_keeps_values_whole(kind, dtype):
    data = encode(noise(0, (64, 96), dtype), kind)
    expected = torch.nn.functional.interpolate(
        torch.from_numpy(decoded(data)[None, None, ..., 0].astype(float)), (15, 20), mode="nearest-exact"
    )
    assert decoded(data, size=(15, 20), interpolation="nearest")[..., 0].tolist() == expected[0, 0].tolist()


@pytest.mark.parametrize("kind", ["images", "video"])
@pytest.mark.parametrize("options", [{}, {"mode": "L"}, {"dtype": torch.float32}], ids=str)
def test_quality_gives_the_same_pixels_with_and_without_the_cache_in_less_room(tmp_path, kind, options):
    if kind == "video":
        path = video_table(tmp_path, {"x": encode_video(0)}).path
    else:  # the first are flat, so that the others do not fit the slots that were made for them
        path = column_table(
            tmp_path, [encode(smooth(64, 80).point(lambda v, n=n: v * min(n, 9) / 9)) for n in range(FRAMES)]
        ).path

    def epochs(quality, cache):
        decode = {"x": pw.EncodedImage(size=(192, 240), quality=quality, **options)}
        loader = pw.WindowLoader(pw.WindowDataset(path, decode=decode, cache=cache), 5, num_workers=0)
        first, second = (torch.cat([batch["x"] for batch in loader]) for _ in range(2))
        assert torch.equal(first, second)
        return first, loader.report().frames_decoded

    (lossy, decodes), (uncached, _), (exact, _) = (
        epochs(95, pw.Cache(tmp_path)),
        epochs(95, pw.Cache(max_bytes=0)),
        epochs(None, pw.Cache(tmp_path / "raw")),
    )
    assert (torch.equal(lossy, uncached), decodes) == (True, FRAMES)
    assert 0 < (lossy.float() - exact.float()).abs().mean() < 5
    packed, raw = (
        sum(each.stat().st_size for each in folder.glob("*/v*/frames-*")) for folder in (tmp_path, tmp_path / "raw")
    )
    assert packed == raw if "dtype" in options else packed < 0.6 * raw


def test_quality_leaves_deep_frames_alone_and_refuses_alpha():
    deep = noise(0, (8, 8), np.uint16)
    assert decoded(encode(deep), quality=50)[..., 0].tolist() == deep.tolist()
    with pytest.raises(pw.DataError, match='cannot hold.*mode="RGB"'):
        decoded(encode(noise(0, (8, 8, 4))), quality=95)


@pytest.mark.parametrize("codec", ["h264 with b-frames", "h264 with open groups"])
def test_a_video_is_upright_unless_rotate_is_off(tmp_path, codec):
    plain = encode_video(0, codec, frames=4)
    frames = sequential(plain)
    turns = {f"camera{number}": matrix for number, matrix in enumerate(TURNS)}
    path = video_table(tmp_path, {name: with_matrix(plain, matrix) for name, matrix in turns.items()}, range(4)).path

    def read(decoder):
        dataset = pw.WindowDataset(path, decode=decoder and dict.fromkeys(turns, decoder))
        return {name: torch.cat([sample[name] for sample in dataset[:]]) for name in turns}

    upright, stored = read(None), read(pw.EncodedImage(rotate=False))
    sized, by_function = read(pw.EncodedImage(size=(10, 30))), read(lambda frame: frame)
    for name, matrix in turns.items():
        expected = TURNS[matrix](frames)
        assert torch.equal(upright[name], expected)
        assert torch.equal(by_function[name], expected)
        assert torch.equal(stored[name], frames)
        smaller = torch.nn.functional.interpolate(expected.float(), (10, 30), mode="bilinear", antialias=True)
        assert (sized[name] - smaller).abs().max() <= 2


@pytest.mark.parametrize("restarts", [0, 1])
@pytest.mark.parametrize("subsampling", [0, 2])
def test_a_jpeg_that_has_lost_no_pixel_is_whole_and_one_that_has_is_not(restarts, subsampling):
    good = encode(noise(0, (60, 70, 3)), "JPEG", restart_marker_rows=restarts, subsampling=subsampling)
    padded = re.sub(rb"\xff[\xd0-\xd7\xd9]", lambda marker: bytes(12) + marker[0], good)
    for data in (padded, good[:-2], good[:-2] + bytes(999), good[:-2] + b"\xff" * 9 + good[-2:], good + b"trailer"):
        assert decoded(data).tolist() == decoded(good).tolist() == pillow(good).permute(1, 2, 0).tolist()
    middle = len(good) * 3 // 4
    lossy = [good[:middle], good[:middle] + good[-2:], padded[:middle] + padded[middle + 90 :], good[:-2] + good[700:]]
    for data in [*lossy, good[: good.rindex(b"\xff\xd1")]] if restarts else lossy:
        with pytest.raises(pw.DataError, match="cannot be decoded"):
            decoded(data)


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP"])
def test_an_animation_is_refused_and_never_masked(kind):
    first, second = (Image.fromarray(noise(seed)) for seed in range(2))
    with pytest.raises(pw.DataError, match="animated .* holds several images"):
        decoded(encode(first, kind, save_all=True, append_images=[second]), on_corrupt="mask")
    assert decoded(encode(first, kind, save_all=True)).shape == (6, 8, 3)


def test_a_whole_file_of_another_format_is_not_called_damaged():
    dataset = pw.WindowDataset.from_tensors({"x": [encode(noise(0)), encode(noise(0), "PPM")]}, group_key=None)
    with pytest.raises(pw.DataError, match="another format(?!.*on_corrupt)"):
        dataset[1]


@pytest.mark.parametrize(
    "options",
    [
        {"fit": "crop"},
        {"interpolation": "cubic"},
        {"quality": 0},
        {"quality": 0.95},
        {"quality": 9, "mode": "RGBA"},
        {"rotate": 90},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(pw.ArgumentError, match=next(iter(options))):
        pw.EncodedImage(**options)


def test_padding_is_told_from_data_that_ends_in_zeros():
    for seed in range(60):
        good = encode(noise(seed, (64, 16, 3)) // 8, "JPEG", quality=30 + seed, restart_marker_blocks=1)
        padded = re.sub(rb"\xff[\xd0-\xd7\xd9]", lambda marker: bytes(11) + marker[0], good)
        assert decoded(padded).tolist() == decoded(good).tolist()
