"""The reader and the cutter of video, and the imports that use the cutter."""

import io
import random
from fractions import Fraction

import av
import numpy as np
import pytest

import paimon_windows as pw
from paimon_windows.media.video.clips import Shot, write_clip
from paimon_windows.media.video.cutter import Cutter
from paimon_windows.media.video.encoded import EncodedVideo
from paimon_windows.media.video.excerpts import excerpts
from paimon_windows.media.video.files import LocalVideo
from paimon_windows.media.video.index import ChecksumIndex, PacketIndex, pack_index, unpack_index
from paimon_windows.media.video.indexing import index_video
from paimon_windows.media.video.reader import VideoReader
from paimon_windows.media.video.survey import survey
from paimon_windows.writing.appends import parts
from tests.support.exports import packets_of
from tests.support.recordings import change_rows, write_lerobot
from tests.support.remains import stored_frames
from tests.support.videos import AS_BY_A_PHONE, CODECS, FRAMES, encode_video, sequential, with_matrix


@pytest.fixture
def opened(tmp_path):
    """Opens a video with the keyframes that a survey finds."""
    files = []

    def open_video(content):
        path = tmp_path / str(len(files))
        path.write_bytes(content)
        files.append(path.open("rb"))
        keyframes = survey(path, "The clip").source.keyframes
        return EncodedVideo(LocalVideo(files[-1]), keyframes[:, [0, 2]])

    yield open_video
    for file in files:
        file.close()


def clip_of(shots):
    file = io.BytesIO()
    written = write_clip(file, shots, Fraction(30))
    return file.getvalue(), written.is_encoded


@pytest.mark.parametrize(("codec", "kind"), [("h264 with b-frames", PacketIndex), ("mpeg4 in avi", ChecksumIndex)])
def test_an_index_that_was_packed_finds_every_frame(opened, codec, kind):
    content = encode_video(0, codec)
    video = opened(content)
    index = unpack_index(memoryview(pack_index(index_video(video))))
    assert type(index) is kind
    reader = VideoReader(video.file, index, fallback=lambda: pytest.fail("the index has failed"))
    numbers = random.Random(0).sample(range(FRAMES), FRAMES)
    found = [frame.pixels().transpose(2, 0, 1) for frame in reader.frames(numbers)]
    assert np.array_equal(found, sequential(content)[numbers])


def quick_or_slow(codecs, quick=("h264 with b-frames", "av1")):
    return [pytest.param(codec, marks=[] if codec in quick else pytest.mark.slow) for codec in codecs]


def packets_by_frame(content):
    with av.open(io.BytesIO(content)) as container:
        packets = [packet for packet in container.demux(video=0) if packet.size]
        return [bytes(packet) for packet in sorted(packets, key=lambda packet: packet.pts or 0)]


def copied_frames(content, stored):
    """Those whose packets are in the bytes. A packet that only shows an earlier picture is too short to tell."""
    return {number for number, packet in enumerate(packets_by_frame(content)) if len(packet) > 24 and packet in stored}


def frames_after_seeking(clip, numbers):
    """With one decoder, as LeRobot reads: to the keyframe before each frame's time, and on from there."""
    with av.open(io.BytesIO(clip)) as container:
        stream = container.streams.video[0]
        for number in numbers:
            container.seek(round(number / 30 / stream.time_base), stream=stream)
            frame = next(each for each in container.decode(stream) if round(each.time * 30) >= number)
            yield frame.to_ndarray(format="rgb24").transpose(2, 0, 1)


@pytest.mark.parametrize("codec", quick_or_slow(["h264 with b-frames", "h264 in matroska", "av1", "hevc", "vp9"]))
def test_a_clip_has_its_frames_and_encodes_only_those_at_a_cut_group(opened, codec):
    content = encode_video(0, codec)
    video = opened(content)
    start, stop = video.keyframes[1:3, 0].tolist()
    cutter = Cutter(video)
    for numbers in (range(start, stop), range(start - 3, stop + 3), range(start + 1, stop), [9, 3, 3]):
        clip, is_encoded = clip_of([Shot(cutter, numbers)])
        expected = sequential(content)[list(numbers)]
        assert np.array_equal(sequential(clip), expected)
        order = random.Random(0).sample(range(len(numbers)), len(numbers))
        assert np.array_equal(list(frames_after_seeking(clip, order)), expected[order])
        assert len(packets_of(clip)) == len(numbers)
        assert copied_frames(content, clip) <= set(numbers)
        assert is_encoded == (start not in numbers)
        assert is_encoded or all(packet in clip for packet in packets_by_frame(content)[start:stop])


def test_a_clip_keeps_the_packets_of_a_video_that_has_most_of_its_frames(opened):
    contents = [encode_video(0), encode_video(1, "h264 without b-frames"), encode_video(2, pixel_format="yuv444p")]
    main, like, unlike = (Cutter(opened(content)) for content in contents)
    pictures = dict(zip((main, like, unlike), map(sequential, contents), strict=True))
    for shots, must_be_encoded in [
        ([Shot(like, [3, 3, 1]), Shot(main, range(10, 26)), Shot(like, [40])], False),
        ([Shot(like, range(12)), Shot(main, range(12, 24))], True),
        ([Shot(unlike, [3]), Shot(main, range(12, 24))], True),
    ]:
        clip, is_encoded = clip_of(shots)
        expected = np.concatenate([pictures[cutter][list(numbers)] for cutter, numbers in shots])
        order = random.Random(0).sample(range(len(expected)), len(expected))
        assert np.array_equal(list(frames_after_seeking(clip, order)), expected[order])
        assert is_encoded == must_be_encoded


def shown_by(found, layout="rgb24"):
    return np.concatenate([sequential(video.path.read_bytes(), layout)[frames] for video, frames in found])


def stored_in(found):
    return [path.read_bytes() for path in dict.fromkeys(each.video.path for each in found)]


@pytest.mark.parametrize("codec", quick_or_slow(CODECS))
def test_excerpts_have_exactly_the_wanted_frames(opened, codec):
    content = encode_video(0, codec)
    expected = sequential(content)
    cutter = Cutter(opened(content))
    assert stored_in(excerpts(cutter, range(FRAMES))) == [content]
    draw = random.Random(codec)
    for _ in range(3):
        first, second, third, last = sorted(draw.sample(range(FRAMES + 1), 4))
        numbers = [*range(first, second), first, *range(third, last)]
        found = excerpts(cutter, numbers)
        assert np.array_equal(shown_by(found), expected[numbers])
        assert sum(len(sequential(video)) for video in stored_in(found)) == len(numbers) - 1
        if CODECS[codec][1] == "mp4" and "lossless" not in codec:  # whose frames may come out as they were
            assert copied_frames(content, b"".join(stored_in(found))) <= set(numbers)


def test_excerpts_encode_only_what_needs_other_frames_and_last_as_long_as_their_sources(opened):
    content = encode_video(0, "h264 without b-frames")  # with a keyframe every 10 frames
    cutter = Cutter(opened(content))
    found = excerpts(cutter, range(7, 34))
    assert [len(each.frames) for each in found] == [3, 24]
    assert packets_of(stored_in(found)[1]) == packets_of(content)[10:34]
    (skipping,) = excerpts(cutter, range(10, 30, 3), with_between=True)
    assert packets_of(skipping.video.path) == packets_of(content)[10:29]
    paths = [each.video.path for each in found]
    del found
    assert not any(path.exists() for path in paths)


def test_a_picture_that_av1_sends_ahead_of_its_time_is_not_copied(opened):
    content = encode_video(0, "av1")
    sizes = [len(packet) for packet in packets_of(content)]
    ahead = next(number for number, size in enumerate(sizes) if size < 8)  # it only shows what an earlier one holds
    assert 1 < ahead < 12
    found = excerpts(Cutter(opened(content)), range(ahead))
    assert np.array_equal(shown_by(found), sequential(content)[:ahead])
    assert copied_frames(content, b"".join(stored_in(found))) == {0}


@pytest.mark.parametrize(
    ("layout", "codec", "size", "read_as"),
    [
        ("gray12le", "hevc", (64, 80), "gray12le"),
        ("gray", "hevc", (64, 80), "gray"),
        ("yuv420p", "vp9", (31, 45), "rgb24"),
        ("yuvj420p", "h264 with b-frames", (64, 80), "rgb24"),
    ],
)
def test_excerpts_keep_depth_odd_sizes_and_rotation(opened, layout, codec, size, read_as):
    content = with_matrix(encode_video(0, codec, layout, frames=15, size=size), AS_BY_A_PHONE)
    video = opened(content)
    found = excerpts(Cutter(video), range(9, 15))
    assert np.array_equal(shown_by(found, read_as), sequential(content, read_as)[9:])
    assert [opened(each).orientation for each in stored_in(found)] == [6, 6]


def test_a_clip_may_have_the_frames_of_several_videos(opened):
    contents = [encode_video(seed, frames=4) for seed in range(2)]
    clip, _ = clip_of([Shot(Cutter(opened(content)), [1, 2]) for content in contents])
    assert np.array_equal(sequential(clip), np.concatenate([sequential(content)[1:3] for content in contents]))


@pytest.mark.parametrize(("chosen", "per_part"), [([0, 2], False), ([1], False), ([0, 1, 2], True)])
def test_an_import_stores_each_frame_of_its_episodes_once_and_no_other(tmp_path, monkeypatch, chosen, per_part):
    if per_part:
        monkeypatch.setattr(parts, "MOST_HELD_BYTES", 1)
    rows = write_lerobot(tmp_path / "in", lengths=(5, 7, 6), per_file=(3, 3, 2))
    kept = [row for row in rows if row["episode_index"] in chosen]
    table = pw.import_lerobot(tmp_path / "in", tmp_path / "robots.db/arm", episodes=chosen).table
    items = pw.WindowDataset(table, columns=["top", "wrist"])[:]
    for camera in ("top", "wrist"):
        assert np.array_equal([item[camera].squeeze(0) for item in items], [row[camera] for row in kept])
    assert len(stored_frames(tmp_path / "robots.db")) == 2 * len(kept)


def test_an_episode_that_an_import_skips_leaves_no_frame(tmp_path):
    rows = write_lerobot(tmp_path / "in", lengths=(5, 7, 6), per_file=(3, 3, 3))
    data = tmp_path / "in/data/chunk-000/file-000.parquet"
    change_rows(data, lambda stored: [row for row in stored if row["index"] != 8])
    with pytest.warns(pw.PaimonWindowsWarning, match="left out episode 1"):
        pw.import_lerobot(tmp_path / "in", tmp_path / "robots.db/arm", on_error="skip")
    kept = [row[camera] for row in rows for camera in ("top", "wrist") if row["episode_index"] != 1]
    assert sorted(stored_frames(tmp_path / "robots.db")) == sorted(each.numpy().tobytes() for each in kept)
