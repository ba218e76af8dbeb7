"""The reader and the cutter of video, on plain files and with no table."""

import io
import random
from fractions import Fraction

import numpy as np
import pytest

from paimon_windows.media.video.cutter import Cutter, Shot, write_clip
from paimon_windows.media.video.encoded import EncodedVideo
from paimon_windows.media.video.files import LocalVideo
from paimon_windows.media.video.index import ChecksumIndex, PacketIndex, pack_index, unpack_index
from paimon_windows.media.video.indexing import index_video
from paimon_windows.media.video.reader import VideoReader
from paimon_windows.media.video.survey import survey
from tests.support.exports import packets_of
from tests.support.videos import FRAMES, encode_video, sequential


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


@pytest.mark.parametrize("codec", ["h264 with b-frames", "h264 in matroska"])
def test_a_clip_has_its_frames_and_is_encoded_only_if_it_cuts_a_group(opened, codec):
    content = encode_video(0, codec)
    video = opened(content)
    keyframes = video.keyframes[:, 0].tolist()
    cutter = Cutter(video)
    start, stop = keyframes[1:3]
    for numbers, must_be_encoded in [(range(start, stop), False), (range(start + 1, stop), True), ([9, 3, 3], True)]:
        clip, is_encoded = clip_of([Shot(cutter, list(numbers))])
        assert np.array_equal(sequential(clip), sequential(content)[list(numbers)])
        assert is_encoded == must_be_encoded
        assert is_encoded or packets_of(clip) == packets_of(content)[start:stop]


def test_a_clip_may_have_the_frames_of_several_videos(opened):
    contents = [encode_video(seed, frames=4) for seed in range(2)]
    clip, _ = clip_of([Shot(Cutter(opened(content)), [1, 2]) for content in contents])
    assert np.array_equal(sequential(clip), np.concatenate([sequential(content)[1:3] for content in contents]))
