"""Encoded images and raw arrays, against independent decoders."""

import gzip
import io
import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import png
import pyarrow as pa
import pytest
import tifffile
import torch
from PIL import Image, ImageOps

import paimon_windows as pw
from tests.support.outside import present
from tests.support.reference import pillow
from tests.support.tables import column_table, encode, noise


def images(values, offsets=(0,), **options):
    data = {"episode_index": [7] * len(values), "frame_index": 100 + np.arange(len(values)), "x": values}
    return pw.WindowDataset.from_tensors(data, frame_offsets={"x": offsets}, decode={"x": pw.EncodedImage(**options)})


def decoded(value, **options):
    """`(H, W, C)`."""
    return images([value], **options)[0]["x"][0].permute(1, 2, 0).numpy()


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected.reshape(*expected.shape[:2], -1), strict=True)


def smooth(height=40, width=56):
    return np.array(Image.fromarray(noise(0, (4, 5, 3))).resize((width, height), Image.Resampling.BICUBIC))


def png16(pixels):
    height, width, channels = pixels.shape
    encoded = io.BytesIO()
    writer = png.Writer(width, height, greyscale=channels < 3, alpha=channels in (2, 4), bitdepth=16)
    writer.write(encoded, pixels.reshape(height, -1).tolist())
    return encoded.getvalue()


def tiff(pixels, **options):
    encoded = io.BytesIO()
    tifffile.imwrite(encoded, pixels, **options)
    return encoded.getvalue()


def test_pngsuite_matches_pypng(shared):
    files = sorted((shared / "pngsuite").glob("*.png"))
    assert len(files) > 30
    for file in files:
        width, height, rows, info = png.Reader(bytes=file.read_bytes()).read()
        expected = np.array(list(rows), np.uint16 if info["bitdepth"] == 16 else np.uint8).reshape(height, width, -1)
        if "palette" in info and not info["greyscale"] and info["planes"] == 1:
            expected = np.array(info["palette"], np.uint8)[expected[..., 0]]
        elif info["bitdepth"] < 8:
            expected *= 255 // (2 ** info["bitdepth"] - 1)
        assert_same(decoded(file.read_bytes()), expected)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_exif_orientations_match_pillow(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encode(smooth(), kind, exif=exif)
    upright = np.array(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    assert upright.shape[:2] == ((56, 40) if orientation > 4 else (40, 56))
    assert_same(decoded(data), upright)
    resized = np.array(Image.fromarray(upright).resize((30, 25), Image.Resampling.BILINEAR))
    assert np.abs(decoded(data, size=(25, 30)).astype(int) - resized).max() <= 1


def converted(mode):
    return Image.fromarray(smooth(37, 51)).convert(mode)


VARIANTS = {
    **{f"jpeg {s}": encode(converted("RGB"), "JPEG", subsampling=s) for s in ("4:4:4", "4:2:2", "4:2:0")},
    **{f"jpeg {s}": imagecodecs.jpeg8_encode(smooth(37, 51), subsampling=s) for s in ("411", "440")},
    "jpeg progressive": encode(converted("RGB"), "JPEG", progressive=True),
    "jpeg in rgb": encode(converted("RGB"), "JPEG", keep_rgb=True),
    "jpeg grey": encode(converted("L"), "JPEG"),
    "jpeg cmyk": encode(converted("CMYK"), "JPEG"),
    "jpeg with a trailer": encode(converted("RGB"), "JPEG") + bytes(100),
    "jpeg with a padded header": encode(converted("RGB"), "JPEG").replace(b"\xff\xdb", b"\0\0\xff\xdb", 1),
    "webp": encode(converted("RGB"), "WEBP"),
    "webp with alpha": encode(noise(0, (9, 9, 4)), "WEBP", lossless=True),
    "png grey with alpha": encode(converted("LA")),
    "tiff lzw": encode(converted("RGBA"), "TIFF", compression="tiff_lzw"),
    "tiff jpeg": encode(converted("RGB"), "TIFF", compression="jpeg"),
    "tiff cmyk": encode(converted("CMYK"), "TIFF"),
    "bmp": encode(converted("RGB"), "BMP"),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_encodings_match_pillow(name):
    image = Image.open(io.BytesIO(VARIANTS[name]))
    assert_same(decoded(VARIANTS[name]), np.array(image))
    for mode in ("RGB", "L", "RGBA"):
        expected = image.convert("RGB") if image.mode == "CMYK" else image
        assert_same(decoded(VARIANTS[name], mode=mode), np.array(expected.convert(mode)))


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "GIF"])
def test_palettes_and_single_bits_are_expanded(kind):
    assert_same(decoded(encode(converted("P"), kind)), np.array(converted("P").convert("RGB")))
    assert_same(decoded(encode(converted("1"), kind), mode="L"), np.array(converted("1").convert("L")))


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_sixteen_bits_keep_their_units(channels):
    pixels = noise(0, (5, 6, channels), np.uint16)
    assert_same(decoded(png16(pixels)), pixels)


@pytest.mark.parametrize("dtype", [np.uint16, np.int16, np.float32, np.float64])
def test_deep_tiffs_keep_their_values(dtype):
    pixels = (noise(0, (5, 6, 3), np.uint16) / 3).astype(dtype)
    assert_same(decoded(tiff(pixels, photometric="rgb", byteorder=">")), pixels)
    assert_same(decoded(tiff(np.moveaxis(pixels, 2, 0), photometric="rgb", planarconfig="separate")), pixels)
    assert_same(decoded(tiff(pixels[..., 0], compression="zlib")), pixels[..., 0])


def test_a_twelve_bit_jpeg_is_not_narrowed():
    pixels = smooth()[..., 0].astype(np.uint16) * 16
    data = bytes(imagecodecs.jpeg8_encode(pixels, level=100, bitspersample=12))
    assert np.abs(decoded(data)[..., 0].astype(int) - pixels).max() <= 2
    with pytest.raises(pw.DataError, match="truncated"):
        decoded(data[:-200])


@pytest.mark.parametrize("decoded_cache", [False, True])
def test_mode_and_size_make_a_mixed_column_uniform(tmp_path, decoded_cache):
    sources = [
        Image.fromarray(smooth(*size)).convert(mode) for size, mode in [((203, 310), "RGB"), ((20, 30), "L")] * 4
    ]
    values = [
        encode(image, kind) for image, kind in zip(sources, np.repeat(["JPEG", "PNG", "WEBP", "TIFF"], 2), strict=True)
    ]
    options = {"frame_offsets": {"x": range(8)}, "cache": pw.Cache(decoded=decoded_cache)}
    path = column_table(tmp_path, values).path
    with pytest.raises(pw.DataError, match=r'frame_index=101: .*\(1, 20, 30\).*\(3, 203, 310\).*size=.*mode="RGB"'):
        pw.WindowDataset(path, **options)[0]
    dataset = pw.WindowDataset(path, decode={"x": pw.EncodedImage(mode="RGB", size=(24, 32))}, **options)
    assert torch.equal(dataset[0]["x"], dataset[0]["x"])
    for number, (frame, value) in enumerate(zip(dataset[0]["x"], values, strict=True)):
        expected = Image.open(io.BytesIO(value)).convert("RGB").resize((32, 24), Image.Resampling.BILINEAR)
        error = np.abs(frame.permute(1, 2, 0).numpy().astype(int) - np.array(expected))
        assert error.mean() <= 3 if number == 0 else error.max() <= 2  # the large JPEG is scaled while it is decoded


def test_deep_frames_are_resized_at_their_depth():
    pixels = noise(0, (12, 16, 3), np.uint16)
    exact = torch.nn.functional.interpolate(
        torch.from_numpy(pixels / 1.0).permute(2, 0, 1)[None], (5, 7), mode="bilinear", antialias=True
    )
    resized = decoded(png16(pixels), size=(5, 7))
    assert resized.dtype == np.uint16
    assert np.abs(resized - exact[0].permute(1, 2, 0).numpy()).max() <= 0.51


SHALLOW, DEEP, FLOATS = noise(0, (4, 4)), noise(1, (4, 4), np.uint16), noise(2, (4, 4)).astype(np.float32) / 7
DEPTHS = {"8": encode(SHALLOW), "16": png16(DEEP[..., None]), "float": tiff(FLOATS)}
VALUES = {"8": SHALLOW, "16": DEEP, "float": FLOATS}


@pytest.mark.parametrize(
    ("depths", "declared", "dtype"),
    [
        (["16", "8"], None, torch.uint16),
        (["float", "16", "8"], None, torch.float32),
        (["8", "16"], torch.uint16, torch.uint16),
        (["8", "16", "float"], torch.float32, torch.float32),
    ],
)
def test_shallower_frames_are_widened_with_their_values(depths, declared, dtype):
    window = images([DEPTHS[depth] for depth in depths], range(len(depths)), dtype=declared)[0]["x"]
    assert window.dtype == dtype
    assert window[:, 0].tolist() == [VALUES[depth].tolist() for depth in depths]
    as_float = np.stack([VALUES[depth] for depth in depths])[:, None].astype(np.float32)
    np.testing.assert_allclose(pw.ImageTransform(max_value=65535)(window[None])[0], as_float / 65535, atol=1e-6, rtol=0)


@pytest.mark.parametrize("on_corrupt", ["error", "mask"])
@pytest.mark.parametrize(
    ("depths", "declared", "advice"),
    [(["8", "16"], None, "uint16"), (["16", "float"], None, "float32"), (["8", "16"], torch.uint8, "uint16")],
)
def test_a_deeper_frame_says_what_to_declare(depths, declared, advice, on_corrupt):
    dataset = images([DEPTHS[depth] for depth in depths], dtype=declared, on_corrupt=on_corrupt)
    with pytest.raises(pw.DataError, match=rf"frame_index=101: .*EncodedImage\(dtype=torch.{advice}\)"):
        dataset[1]


def with_claimed_size(data, extent):
    if data.startswith(b"\x89PNG"):
        header = b"IHDR" + struct.pack(">II", extent, extent) + data[24:29]
        return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]
    at = data.index(b"\xff\xc0") + 5
    return data[:at] + struct.pack(">HH", extent, extent) + data[at + 4 :]


GOOD = {kind: encode(noise(0, (32, 32, 3)), kind) for kind in ("JPEG", "PNG", "WEBP", "TIFF")}
CORRUPT = {
    "null": (None, "is null"),
    "empty": (b"", "is empty"),
    "text": (b"not an image", "no JPEG, PNG.*RawArray"),
    **{f"half a {kind}": (data[: len(data) // 2], "") for kind, data in GOOD.items()},
    **{f"the start of a {kind}": (data[:14], "") for kind, data in GOOD.items()},
    "a cut JPEG with its end marker": (GOOD["JPEG"][:-200] + b"\xff\xd9", "premature end"),
    "a flipped PNG": (GOOD["PNG"][:100] + b"\0\0" + GOOD["PNG"][102:], ""),
    **{f"a {kind} bomb": (with_claimed_size(GOOD[kind], 60_000), "limit is 134,217,728") for kind in ("JPEG", "PNG")},
}


@pytest.mark.parametrize("kind", [pa.binary(), pa.large_binary()], ids=["inline", "blob"])
def test_corrupt_frames_are_named_or_masked(tmp_path, caplog, kind):
    path = column_table(tmp_path, [*(value for value, _ in CORRUPT.values()), GOOD["PNG"]], kind).path
    strict = pw.WindowDataset(path)
    masking = pw.WindowDataset(path, decode={"x": pw.EncodedImage(on_corrupt="mask")})
    for _ in range(2):  # the second time, with the good frame cached
        (batch,) = pw.WindowLoader(masking, 64)
        assert batch["x_is_pad"][:, 0].tolist() == [True] * len(CORRUPT) + [False]
        assert not batch["x"][:-1].any()
        assert torch.equal(batch["x"][-1, 0], pillow(GOOD["PNG"]))
    assert torch.equal(strict[-1]["x"][0], pillow(GOOD["PNG"]))
    for index, (_, cause) in enumerate(CORRUPT.values()):
        assert f"frame_index={100 + index}" in caplog.text
        with pytest.raises(pw.DataError, match=f"frame_index={100 + index}: .*{cause}.*on_corrupt"):
            strict[index]


@pytest.mark.parametrize("kind", GOOD)
def test_no_truncation_gives_other_pixels(kind):
    data = GOOD[kind]
    dataset = images([data, *(data[:cut] for cut in [*range(1, len(data), 13), *range(-20, 0)])], on_corrupt="mask")
    whole, *cut = dataset[:]
    assert not whole["x_is_pad"]
    assert torch.equal(whole["x"][0], pillow(data))
    assert cut[0]["x_is_pad"]
    for sample in cut:
        assert torch.equal(sample["x"], 0 * whole["x"] if sample["x_is_pad"] else whole["x"])


def test_a_column_of_no_images_says_so():
    with pytest.raises(pw.DataError, match="frame_index=100: .*None of the frames.*bytes in decode="):
        images([b"abc"] * 3)[1]


@pytest.mark.parametrize("damage", ["delete", "truncate"])
def test_a_failed_read_is_never_masked(tmp_path, damage):
    table = column_table(tmp_path, [GOOD["JPEG"]] * 3, pa.large_binary())
    arguments = {"decode": {"x": pw.EncodedImage(on_corrupt="mask")}, "cache": pw.Cache(decoded=False)}
    pw.WindowDataset(table.path, **arguments)[:]
    (blob,) = table.files("*.blob")
    blob.unlink() if damage == "delete" else blob.write_bytes(blob.read_bytes()[:2000])
    with pytest.raises(pw.StorageError, match=blob.name):
        pw.WindowDataset(table.path, **arguments)[2]


@pytest.mark.parametrize("kind", [pa.binary(), pa.large_binary()], ids=["inline", "blob"])
@pytest.mark.parametrize("dtype", ["uint8", "i1", ">u2", "<u2", ">i4", ">u8", ">f2", "<f4", ">f8", ">c8", "?"])
def test_raw_arrays_of_any_type_and_byte_order(tmp_path, kind, dtype):
    arrays = (noise(0, (4, 3, 5), np.uint16) // 3).astype(dtype)
    values = [b"odd", *(array.tobytes() for array in arrays), None]  # the first puts the others out of alignment
    table = column_table(tmp_path, values, kind)
    dataset = pw.WindowDataset(table.path, frame_offsets={"x": range(4)}, decode={"x": pw.RawArray((3, 5), dtype)})
    np.testing.assert_array_equal(
        dataset[1]["x"].numpy(), arrays.astype(np.dtype(dtype).newbyteorder("=")), strict=True
    )
    with pytest.raises(pw.DataError, match=f"frame_index=100: it has 3 bytes.* has {arrays[0].nbytes}"):
        dataset[0]
    with pytest.raises(pw.DataError, match="frame_index=105: the value is null"):
        dataset[2]
    assert pw.WindowDataset(table.path, frame_offsets={"x": range(6)}, decode={"x": bytes})[0]["x"] == values


def test_fashion_mnist_as_raw_arrays(tmp_path):
    file = present(Path("/usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz"))
    data = gzip.decompress(file.read_bytes())
    assert struct.unpack_from(">4I", data) == (0x803, 10_000, 28, 28)
    table = column_table(tmp_path, [data[at : at + 784] for at in range(16, len(data), 784)])
    dataset = pw.WindowDataset(table.path, columns=["x"], group_key=None, decode={"x": pw.RawArray((28, 28))})
    read = torch.cat([batch["x"] for batch in pw.WindowLoader(dataset, 512)])
    assert (read.shape, read.dtype, read.numpy().tobytes()) == ((10_000, 1, 28, 28), torch.uint8, data[16:])


def test_jpegs_with_one_header_are_each_still_checked():
    good = [encode(noise(seed, (32, 32, 3)), "JPEG") for seed in range(3)]
    dataset = images([*good, good[0][:-300], encode(noise(0, (32, 16, 3)), "JPEG")])
    assert all(torch.equal(dataset[index]["x"][0], pillow(value)) for index, value in enumerate(good))
    for index, cause in ((3, "cannot be decoded"), (4, "has the shape")):
        with pytest.raises(pw.DataError, match=cause):
            dataset[index]


@pytest.mark.parametrize(
    "make",
    [
        lambda: pw.EncodedImage(mode="BGR"),
        lambda: pw.EncodedImage(size=224),
        lambda: pw.EncodedImage(size=(10**6, 10**6)),
        lambda: pw.EncodedImage(dtype="uint16"),
        lambda: pw.EncodedImage(on_corrupt="skip"),
        lambda: pw.RawArray((2, -1)),
        lambda: pw.RawArray((2,), "U3"),
        lambda: pw.RawArray((10**6, 10**6)),
    ],
)
def test_bad_options_are_refused(make):
    with pytest.raises(pw.ArgumentError, match="must be"):
        make()


def test_a_bug_in_the_decoding_of_images_is_not_masked_as_a_corrupt_frame(tmp_path, monkeypatch):
    table = column_table(tmp_path, [encode(noise(0), "JPEG")])
    monkeypatch.setattr("paimon_windows.media.images.decoding._jpeg_divisor", lambda *_: {}["a bug"])
    with pytest.raises(KeyError, match="a bug"):
        pw.WindowDataset(table.path, decode={"x": pw.EncodedImage(on_corrupt="mask")})[0]
