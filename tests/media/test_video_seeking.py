"""Row n is frame n of decoding the file from its start, whatever was done to the file, and it costs what it should."""

import io
import itertools
import random
from fractions import Fraction

import av
import numpy as np
import pytest
import torch
from hypothesis import given, reject, settings
from hypothesis import strategies as st

import paimon_windows as pw
from paimon_windows.cache.store import videos
from paimon_windows.media.video import checksums, packets
from paimon_windows.runtime import allowances
from tests.support.videos import CODECS, FRAMES, encode_video, remux, sequential, video_table

IN_MP4 = [name for name, (_, container, _) in CODECS.items() if container == "mp4"]


def assert_exact(folder, video, seed=0):
    expected = sequential(video)
    path = video_table(folder, {"x": video}, range(len(expected))).path
    numbers = random.Random(seed).sample(range(len(expected)), len(expected))
    for cache in (pw.Cache(folder, decoded=False), pw.Cache(folder), pw.Cache(max_bytes=0)):
        dataset = pw.WindowDataset(path, cache=cache)
        wrong = [n for n in (*numbers, *sorted(numbers)) if not torch.equal(dataset[n]["x"][0], expected[n])]
        assert wrong == []


def restamped(stamp_of):
    def change(packets):
        for number, packet in enumerate(packets):
            packet.time_base, packet.duration = Fraction(1, 30), 1
            packet.dts, packet.pts = number, stamp_of(number)
        return packets

    return change


def flagged(is_keyframe):
    def change(packets):
        for number, packet in enumerate(packets):
            packet.is_keyframe = is_keyframe(number, packet.is_keyframe)
        return packets

    return change


def from_keyframe(packets, number):
    return packets[[at for at, packet in enumerate(packets) if packet.is_keyframe][number] :]


def trimmed(packets):
    """As `ffmpeg -ss ... -c copy` does: an edit list hides the first frames."""
    for packet in packets:
        packet.pts, packet.dts = packet.pts - 5 * 512, packet.dts - 5 * 512
    return packets


CHANGES = {
    "nothing": lambda packets: packets,
    "cut at a keyframe": lambda packets: from_keyframe(packets, 1),
    "cut between keyframes": lambda packets: packets[5:],
    "cut at the end": lambda packets: packets[:-4],
    "trimmed by an edit list": trimmed,
    "a group cut out": lambda packets: packets[: -len(from_keyframe(packets, 1))] + from_keyframe(packets, 2),
    "stamps in decode order": restamped(lambda number: number),
    "repeated stamps": restamped(lambda number: number // 2 * 2 + 1),
    "stamps that jump back": restamped(lambda number: number + number * 7 % 5),
    "all flagged as keyframes": flagged(lambda number, is_key: True),
    "false keyframe flags": flagged(lambda number, is_key: is_key or number % 7 == 3),
    "one keyframe flag": flagged(lambda number, is_key: number == 0),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("codec", ["h264 with b-frames", "h264 with open groups"])
def test_each_change_to_an_mp4(tmp_path, codec, change):
    assert_exact(tmp_path, remux([encode_video(0, codec)], "mp4", CHANGES[change]))


@pytest.mark.slow
@settings(max_examples=50)
@given(
    codec=st.sampled_from(IN_MP4),
    container=st.sampled_from(["mp4", "mp4", "matroska", "fragments"]),
    changes=st.lists(st.sampled_from(list(CHANGES)), max_size=2, unique=True),
    clips=st.integers(1, 2),
    seed=st.integers(0, 2),
)
def test_any_codec_container_and_cut(tmp_path_factory, codec, container, changes, clips, seed):
    def change(packets):
        for name in changes:
            packets = CHANGES[name](packets)
        return packets

    options = {"movflags": "frag_keyframe+empty_moov"} if container == "fragments" else {}
    try:
        parts = [encode_video(seed + number, codec) for number in range(clips)]
        video = remux(parts, "mp4" if options else container, change, **options)
        sequential(video)
    except (av.FFmpegError, IndexError, ValueError):  # FFmpeg itself cannot write or read such a file
        reject()
    assert_exact(tmp_path_factory.mktemp("video"), video, seed)


def test_clips_whose_parameter_sets_differ_and_come_only_at_their_start(tmp_path, monkeypatch):
    clips = []
    for seed, quality in enumerate([20, 35, 20]):
        monkeypatch.setitem(CODECS, "clip", ("libx264", "mp4", {"crf": str(quality), "g": "15", "sc_threshold": "0"}))
        clips.append(encode_video(seed, "clip"))

    def with_own_parameters(packets):
        for number, clip in enumerate(clips):
            with av.open(io.BytesIO(clip)) as source:
                record = source.streams.video[0].codec_context.extradata
            end = 8 + int.from_bytes(record[6:8], "big")
            units = record[8:end], record[end + 3 : end + 3 + int.from_bytes(record[end + 1 : end + 3], "big")]
            old = packets[number * FRAMES]
            new = av.Packet(b"".join(len(unit).to_bytes(4, "big") + unit for unit in units) + bytes(old))
            new.pts, new.dts, new.time_base, new.is_keyframe = old.pts, old.dts, old.time_base, True
            packets[number * FRAMES] = new
        return packets

    assert_exact(tmp_path, remux(clips, "mp4", with_own_parameters))


def test_metadata_in_any_encoding_and_the_first_of_several_tracks(tmp_path):
    encoded = io.BytesIO()
    with av.open(encoded, "w", format="mp4") as container:
        container.metadata["title"] = "cafe table"
        tracks = [container.add_stream("libx264", 30, width=side, height=side) for side in (32, 64)]
        for number, track in itertools.product(range(6), tracks):
            container.mux(track.encode(av.VideoFrame.from_ndarray(np.full((8, 8, 3), 30 * number, np.uint8))))
        for track in tracks:
            container.mux(track.encode())
    video = encoded.getvalue().replace(b"cafe table", "café table".encode("latin-1"))
    assert sequential(video).shape == (6, 3, 32, 32)
    assert_exact(tmp_path, video)


@pytest.mark.parametrize("codec", ["h264 with b-frames", "av1", "h264 in matroska"])
@pytest.mark.parametrize("when", ["before it is written", "afterwards"])
def test_damage_stays_in_its_group_whatever_the_order_and_goes_with_the_repair(tmp_path, codec, when):
    video = encode_video(0, codec)
    with av.open(io.BytesIO(video)) as container:
        packet = bytes([each for each in container.demux() if each.size][13])
    damaged = video.replace(packet, b"\xff" * len(packet))
    table = video_table(tmp_path, {"x": damaged if when != "afterwards" else video})
    (file,) = table.files("*.video")
    file.write_bytes(file.read_bytes().replace(video, damaged))
    results, masking = [], {"x": pw.EncodedImage(on_corrupt="mask")}
    for number, numbers in enumerate([range(FRAMES), range(FRAMES)[::-1]]):
        dataset = pw.WindowDataset(table.path, decode=masking, cache=pw.Cache(tmp_path / str(number)))
        samples = {n: dataset[n] for n in numbers}
        masked = [n for n in range(FRAMES) if samples[n]["x_is_pad"]]
        assert masked
        assert set(masked) <= set(range(12, 24))
        assert all(torch.equal(samples[n]["x"][0], sequential(video)[n]) for n in (*range(12), *range(24, FRAMES)))
        results.append(masked)
        assert [
            n for n in range(12, 24) if n not in masked and not torch.equal(samples[n]["x"][0], sequential(video)[n])
        ] == []
    assert results[0] == results[1]
    with pytest.raises(pw.DataError, match="damaged.*on_corrupt"):
        pw.WindowDataset(table.path)[masked[0]]
    file.write_bytes(file.read_bytes().replace(damaged, video))
    repaired = pw.WindowDataset(table.path, cache=pw.Cache(tmp_path / "0"))
    assert torch.equal(torch.cat([sample["x"] for sample in repaired[:]]), sequential(video))


@pytest.fixture
def calls(monkeypatch):
    """The containers that are opened, and the indexes of each kind that are made."""
    seen = []

    def watch(owner, name, label):
        def counted(*given, **named):
            result = real(*given, **named)
            seen.append(label)
            return result

        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, counted)

    watch(av, "open", "av")
    watch(packets, "build", "packets")
    watch(checksums, "build", "checksums")
    return seen


@pytest.mark.parametrize(
    ("codec", "kind"),
    [
        *((codec, "packets") for codec in ("av1", "h264 with b-frames", "hevc", "vp9", "h264 by a lossless old x264")),
        *((codec, "checksums") for codec in ("h264 with open groups", "h264 in matroska", "h264 in mpeg-ts")),
    ],
)
def test_a_video_is_indexed_once_on_a_node_and_a_frame_costs_its_group(tmp_path, calls, codec, kind):
    path = video_table(tmp_path, {"x": encode_video(0, codec, frames=600)}, range(600)).path
    for run in range(2):
        calls.clear()
        dataset = pw.WindowDataset(path, cache=pw.Cache(tmp_path, decoded=False))
        loader = pw.WindowLoader(dataset, 8, shuffle=True, num_workers=0)
        list(loader)
        assert [each for each in calls if each != "av"] == [kind] * (1 - run)
        assert calls.count("av") <= (1 - run if kind == "packets" else 5)
        assert loader.report().frames_decoded < 600 * (7 if kind == "packets" else 15)


def test_frames_that_nothing_refers_to_are_skipped(tmp_path):
    path = video_table(tmp_path, {"x": encode_video(0)}).path
    dataset = pw.WindowDataset(pw.Source(path, where="frame_index = 11"), cache=pw.Cache(decoded=False))
    list(loader := pw.WindowLoader(dataset, 1))
    assert loader.report().frames_decoded < (12 + 3 + 6) * 0.8


def test_the_first_batch_only_seeks_if_its_groups_are_dear(tmp_path, monkeypatch):
    monkeypatch.setattr(pw.dataset.columns.video, "_URGENT_PIXELS", 0)
    dataset = pw.WindowDataset(video_table(tmp_path, {"x": encode_video(0)}).path, cache=pw.Cache(tmp_path))
    batches = iter(loader := pw.WindowLoader(dataset, 1, num_workers=0))
    assert [(next(batches), loader.report().frames_decoded)[1] for _ in range(3)] == [1, 13, 13]


def test_indexes_and_decoders_stay_within_their_allowances(tmp_path, monkeypatch):
    monkeypatch.setattr(allowances, "_INDEX_BYTES", 12_000)
    monkeypatch.setattr(allowances, "_DECODER_BYTES", 3 << 20)
    cameras = {f"camera{number}": encode_video(number, "h264 in matroska") for number in range(5)}
    dataset = pw.WindowDataset(video_table(tmp_path, cameras).path, cache=pw.Cache(decoded=False))
    (batch,) = pw.WindowLoader(dataset, FRAMES)
    assert all(torch.equal(batch[name][:, 0], sequential(video)) for name, video in cameras.items())
    readers = [column._videos for column in dataset._member.columns.values()]
    assert sum(len(each.indexes._in_memory.values) for each in readers) == 2
    assert sum(len(each._idle.values) for each in readers) == 2


@pytest.mark.parametrize("max_bytes", [None, 0])
def test_a_rank_fetches_only_its_part_of_a_remote_video(s3, tmp_path, monkeypatch, max_bytes):
    monkeypatch.setattr(videos, "PAGE_BYTES", 16_384)
    video = encode_video(0, "h264 by a lossless old x264", frames=900)
    source = pw.Source(s3.upload(video_table(tmp_path, {"x": video}, range(900)), "parts"), storage_options=s3.options)
    loader = pw.WindowLoader(pw.WindowDataset(source, cache=pw.Cache(tmp_path, max_bytes)), 25, rank=3, world_size=6)
    s3.control()
    assert torch.equal(torch.cat([batch["x"][:, 0] for batch in loader]), sequential(video)[450:600])
    assert len(video) / 8 < s3.control()["sent"]["video"] < len(video) / 2
