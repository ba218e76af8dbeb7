"""A camera's packets become videos whose every frame is what the whole stream gives, whichever packets are lost."""

import io
import random
import re

import av
import numpy as np
import pytest

from paimon_windows.media.options import Corrupt
from paimon_windows.media.video.live_stream import LiveStream
from tests.support.bag_videos import coded

STREAMS = {
    "h264": ("h264", 40, 6, 0),
    "h264 in pairs": ("h264", 40, 2, 0),
    "h264 past its numbers": ("h264", 60, 17, 0),
    "h264 with B-frames": ("h264", 40, 10, 3),
    "h264 in slices": ("h264", 40, 6, 0, 32, 0, ":slices=2"),
    "hevc": ("hevc", 40, 6, 0),
    "hevc in closed groups": ("hevc", 40, 6, 2, 32, 0, ":open-gop=0"),
    "hevc in open groups": ("hevc", 40, 8, 3),
}


def units(data):
    return [unit for unit in re.split(b"\0*\0\0\1", data) if unit]


def is_parameter_set(codec, unit):
    return unit[0] & 31 in (7, 8) if codec == "h264" else unit[0] >> 1 in (32, 33, 34)


def received(codec, packets, counts=False):
    """The stream, its videos, and by each frame's time its pixels."""
    stream = LiveStream(codec, io.BytesIO())
    numbers = np.array([number for number, data in packets if stream.add(data)])
    videos = stream.videos(numbers, numbers if counts else None)
    pictures = {}
    for video in videos:
        with av.open(str(video.source.path)) as container:
            frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
        pictures |= dict(zip(video.times.tolist(), frames, strict=True))
    return stream, videos, pictures


def assert_right(pictures, whole, numbers=None):
    assert [number for number, picture in pictures.items() if not np.array_equal(picture, whole[number])] == []
    assert numbers is None or list(pictures) == list(numbers)


@pytest.mark.parametrize("name", STREAMS)
def test_a_whole_stream_keeps_every_unit(name):
    codec = STREAMS[name][0]
    packets, whole = coded(*STREAMS[name])
    _, (video,), pictures = received(codec, packets)
    assert_right(pictures, whole, range(len(whole)))
    with av.open(str(path := video.source.path)) as container:
        stored = [bytes(packet) for packet in container.demux(video=0) if packet.size]
    assert stored == [b"".join(len(unit).to_bytes(4) + unit for unit in units(data)) for _, data in packets]
    del video, _
    assert not path.exists()


@pytest.mark.parametrize("name", STREAMS)
def test_no_loss_gives_a_wrong_frame_or_costs_a_later_group(name, trials=12):
    codec, _, group, b_frames, *_ = STREAMS[name]
    packets, whole = coded(*STREAMS[name])
    for seed in range(trials):
        chance = random.Random(seed)
        start = chance.randrange(len(packets) // 2)
        lost = range(start, start + chance.choice([1, 1, 2, group, group, 16]))
        kept = [packet for place, packet in enumerate(packets) if place not in lost]
        stream, _, pictures = received(codec, kept)
        assert_right(pictures, whole)
        assert len(pictures) + stream.before_start + stream.after_loss == len(kept)
        assert {*range(start - b_frames), *range(lost.stop + group + b_frames, len(whole))} <= set(pictures)


def test_a_lost_keyframe_whose_neighbours_headers_fit():
    packets, whole = coded(*STREAMS["h264 past its numbers"])
    _, _, pictures = received("h264", packets[:34] + packets[35:])
    assert_right(pictures, whole, [*range(34), *range(51, 60)])


@pytest.mark.parametrize("name", ["h264", "hevc"])
def test_a_packet_that_comes_twice_shifts_no_frame(name):
    packets, whole = coded(*STREAMS[name])
    for place in (12, 14):
        assert_right(received(name, packets[: place + 1] + packets[place:])[2], whole)


def test_a_pause_of_the_camera_costs_nothing_if_it_is_short_or_the_packets_are_counted():
    packets, _ = coded(*STREAMS["h264"])
    for pause, counter, left_out in ((3, None, 0), (6, np.arange(40), 0), (6, None, 4)):
        stream = LiveStream("h264", io.BytesIO())
        assert all(stream.add(data) for _, data in packets)
        stream.videos(np.arange(40) + pause * (np.arange(40) >= 8), counter)
        assert stream.after_loss == left_out


@pytest.mark.parametrize("codec", ["h264", "hevc"])
def test_parameter_sets_that_come_once_by_themselves_and_then_change(codec):
    packets, whole = [], []
    for size in (32, 48):
        part = coded(codec, 12, 6, size=size)
        sets = b"".join(b"\0\0\1" + unit for unit in units(part.packets[0][1]) if is_parameter_set(codec, unit))
        packets.append((-1, sets))
        for number, data in part.packets:
            others = b"".join(b"\0\0\1" + unit for unit in units(data) if not is_parameter_set(codec, unit))
            packets.append((len(whole) + number, others))
        whole += part.pictures

    stream, videos, pictures = received(codec, packets[:1] + packets[3:])
    assert_right(pictures, whole, range(6, 24))
    assert (len(videos), stream.before_start, stream.after_loss) == (2, 4, 0)
    stream, _, pictures = received(codec, packets[1:])
    assert_right(pictures, whole, range(12, 24))
    assert stream.before_start == 12


def test_b_frames_that_are_stamped_when_they_are_sent():
    packets, whole = coded(*STREAMS["h264 with B-frames"])
    _, _, pictures = received("h264", [(place, data) for place, (_, data) in enumerate(packets)])
    assert_right(pictures, whole, range(40))


def test_what_is_no_stream_of_whole_pictures():
    packets, _ = coded(*STREAMS["h264 in slices"])
    with pytest.raises(Corrupt, match="one picture over several messages"):
        received("h264", [(0, b"\0\0\1" + unit) for unit in units(packets[0][1])])
    with pytest.raises(Corrupt, match="start code"):
        received("h264", [(0, b"\0\0\0\2\x65\x88")])
    with pytest.raises(Corrupt, match="interlaced"):
        received("h264", coded("h264", 4, 4, more=":interlaced=1").packets)
