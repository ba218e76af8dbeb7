"""Videos as recorders leave them: with any colour tags, with a lost picture, cut anywhere, or very long."""

import io

import av
import numpy as np
import pytest
import torch

import paimon_windows as pw
from paimon_windows.media.video import packets
from tests.support.videos import CODECS, encode_video, remux, sequential, video_table

COLOURS = np.array([[200, 30, 30], [30, 200, 30], [30, 30, 200], [20, 20, 20], [235, 235, 235]])
# The shares of red and blue in brightness, by the number that ITU-T H.273 gives the matrix.
SHARES = {1: (0.2126, 0.0722), 2: (0.299, 0.114), 5: (0.299, 0.114), 7: (0.212, 0.087), 9: (0.2627, 0.0593)}
OPTIONS = {"mp4": {"use_editlist": "0"}, "matroska": {}}


def coloured(matrix, is_full, encoder, bits):
    """Frame n is COLOURS[n] all over, by the standard's formula."""
    (red, blue), encoded = SHARES.get(matrix, SHARES[1]), io.BytesIO()
    with av.open(encoded, "w", format="mp4") as container:
        layout = "yuv420p" if bits == 8 else "yuv420p10le"
        stream = container.add_stream(encoder, 30, options={"crf": "4", "g": "1"}, width=64, height=64, pix_fmt=layout)
        stream.codec_context.colorspace, stream.codec_context.color_range = matrix, 1 + is_full
        for r, g, b in COLOURS / 255:
            y = red * r + (1 - red - blue) * g + blue * b
            shares = np.array([y, (b - y) / (2 - 2 * blue), (r - y) / (2 - 2 * red)])
            levels = shares * (255 if is_full else [219, 224, 224]) + [0 if is_full else 16, 128, 128]
            frame = av.VideoFrame(64, 64, layout)
            for plane, level in zip(frame.planes, np.round(levels * 2 ** (bits - 8)), strict=True):
                np.frombuffer(plane, "u1" if bits == 8 else "<u2")[:] = level
            frame.colorspace, frame.color_range = matrix, 1 + is_full
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return encoded.getvalue()


def imported(folder, video, name="clip"):
    (folder / f"{name}.mp4").write_bytes(video)
    return pw.import_videos(folder / f"{name}.mp4", folder / f"db.db/{name}", fps=30).table


@pytest.mark.parametrize(("encoder", "bits"), [("libx264", 8), ("libsvtav1", 8), ("libsvtav1", 10)])
def test_colours_follow_the_matrix_and_the_range(tmp_path, encoder, bits):
    cases = [(matrix, is_full) for matrix in SHARES for is_full in (False, True)]
    cameras = {f"camera{number}": coloured(*case, encoder, bits) for number, case in enumerate(cases)}
    (batch,) = pw.WindowLoader(pw.WindowDataset(video_table(tmp_path, cameras, range(5)).path), 5, num_workers=0)
    for name, case in zip(cameras, cases, strict=True):
        assert np.abs(batch[name][:, 0, :, 32, 32].numpy() / 2 ** (bits - 8) - COLOURS).max() <= 4, case


@pytest.mark.parametrize(("matrix", "name"), [(8, "YCgCo"), (10, "constant luminance"), (14, "ICtCp")])
def test_a_matrix_that_cannot_be_converted_is_named(tmp_path, matrix, name):
    with pytest.raises(pw.DataError, match=f"'video'.*{name}.*BT.709"):
        pw.WindowDataset(imported(tmp_path, coloured(matrix, False, "libx264", 8)), columns=["video"])[0]


def read_backwards(table, folder, decoded):
    """Each frame, or None where the damage is named."""
    cache = pw.Cache(folder / f"cache-{decoded}", decoded=decoded)
    dataset, frames = pw.WindowDataset(table, columns=["video"], cache=cache), []
    for number in reversed(range(len(dataset))):
        try:
            frames.insert(0, dataset[number]["video"][0])
        except pw.DataError:
            frames.insert(0, None)
    return frames


@pytest.mark.filterwarnings("ignore::paimon_windows.PaimonWindowsWarning")
@pytest.mark.parametrize("codec", ["h264 with b-frames", "h264 without b-frames", "h264 with scaling lists", "hevc"])
@pytest.mark.parametrize("lost", [12, 13, 14, 17, 18, 21])
def test_after_a_lost_picture_a_frame_does_not_depend_on_where_decoding_began(tmp_path, codec, lost):
    video = remux([encode_video(0, codec)], change=lambda packets: packets[:lost] + packets[lost + 1 :])
    expected, table = sequential(video), imported(tmp_path, video)
    cached, uncached = (read_backwards(table, tmp_path, decoded) for decoded in (True, False))
    assert [frame is None for frame in cached] == [frame is None for frame in uncached]
    assert sum(frame is not None for frame in cached) >= 20
    assert all(ours is None or torch.equal(ours, other) for ours, other in zip(cached, uncached, strict=True))
    has_one_answer = codec != "hevc" or av.library_versions["libavcodec"][0] >= 62  # see `PacketDecoder`
    if has_one_answer and len(cached) == len(expected):
        assert all(ours is None or torch.equal(ours, other) for ours, other in zip(cached, expected, strict=True))


@pytest.mark.parametrize("codec", ["h264 with open groups", "hevc with open groups", "hevc with like open groups"])
@pytest.mark.parametrize("container", ["mp4", "matroska"])
@pytest.mark.parametrize("keyframe", [1, 2])
def test_a_video_that_was_cut_at_an_open_group_is_sound(tmp_path, codec, container, keyframe):
    def cut(packets):
        return packets[[number for number, packet in enumerate(packets) if packet.is_keyframe][keyframe] :]

    video = remux([whole := encode_video(0, codec, frames=54)], container, cut, **OPTIONS[container])
    frames = read_backwards(imported(tmp_path, video), tmp_path, False)
    assert len(frames) == len(sequential(video)) > 15
    assert torch.equal(torch.stack(frames), sequential(whole)[-len(frames) :])


@pytest.mark.parametrize("codec", ["h264 with b-frames", "h264 with scaling lists", "av1"])
def test_a_video_with_more_keyframes_than_an_index_holds_is_still_read_by_seeking(tmp_path, monkeypatch, codec):
    assert CODECS[codec][1] == "mp4"
    monkeypatch.setattr(packets, "_MOST_STORED_KEYFRAMES", 3)
    monkeypatch.setattr("pypaimon.table.row.video_keyframe_index.VideoKeyframeIndex.MAX_KEYFRAME_COUNT", 3)
    monkeypatch.setattr("paimon_windows.media.video.checksums.build", lambda *_: pytest.fail("decoded whole"))
    table = imported(tmp_path, video := encode_video(0, codec, frames=80))
    assert torch.equal(torch.stack(read_backwards(table, tmp_path, False)), sequential(video))


def test_another_version_of_pyav_indexes_and_decodes_again(tmp_path, monkeypatch):
    table, cache = imported(tmp_path, encode_video(0)), tmp_path / "cache"

    def work():
        before = set(cache.rglob("*"))
        dataset = pw.WindowDataset(table, columns=["video"], cache=pw.Cache(cache, decoded=True))
        list(loader := pw.WindowLoader(dataset, 8, num_workers=0))
        return loader.report().frames_decoded > 0, bool(set(cache.rglob("index-video-*")) - before)

    assert (work(), work()) == ((True, True), (False, False))
    monkeypatch.setattr(av, "__version__", av.__version__ + ".1")
    assert work() == (True, True)
