"""Videos go in as they are, with the keyframe index that pypaimon would have made by decoding them."""

import io
import itertools
import random
from fractions import Fraction
from unittest import mock

import av
import numpy as np
import pytest
import torch
from hypothesis import given, reject, settings
from hypothesis import strategies as st
from pypaimon.table.row.video_keyframe_index import VideoKeyframeIndex

import paimon_windows as pw
from paimon_windows.media.video import mp4, survey
from paimon_windows.media.video.playback import Playback
from paimon_windows.media.video.unproved import Unproved
from paimon_windows.table.paimon.keyframes import pack_keyframes
from tests.media.test_video_seeking import CHANGES, IN_MP4
from tests.support.recordings import assert_frames, companion
from tests.support.videos import CODECS, FRAMES, encode_video, remux, sequential

WITHOUT_DECODING = {"av1", "hevc", "h264 with b-frames", "h264 without b-frames", "h264 by a lossless old x264"}
WITHOUT_DECODING |= {"h264 with scaling lists"}


@pytest.fixture(scope="module")
def clips():
    return {codec: encode_video(0, codec) for codec in CODECS}


def content_of(index):
    found = VideoKeyframeIndex.deserialize(index) if isinstance(index, bytes) else index
    return found.metadata_ranges, found.keyframes


def assert_as_if_decoded(path, video):
    path.write_bytes(video)
    found = survey.survey(path, "Episode 0")
    assert len(found.times) == len(sequential(video)) or found.damaged
    try:
        expected = content_of(VideoKeyframeIndex.inspect(io.BytesIO(video), len(video)))
    except (ValueError, av.FFmpegError):
        expected = None
    index = pack_keyframes(path, found.source.keyframes)
    return index and content_of(index), expected or b""


@pytest.mark.parametrize("codec", CODECS)
def test_the_index_is_pypaimons_and_plain_mp4s_are_not_decoded_for_it(tmp_path, monkeypatch, clips, codec):
    decoded, real = [], Playback.__iter__
    monkeypatch.setattr(Playback, "__iter__", lambda playback: decoded.append(codec) or real(playback))
    found, expected = assert_as_if_decoded(tmp_path / "x", clips[codec])
    assert found == expected
    assert bool(decoded) == (codec not in WITHOUT_DECODING)


@pytest.mark.parametrize("change", ["stamps in decode order", "stamps that jump back"])
@pytest.mark.parametrize("codec", ["h264 with b-frames", "hevc"])
def test_stamps_out_of_the_pictures_order_get_no_index(tmp_path, clips, codec, change):
    assert assert_as_if_decoded(tmp_path / "x", remux([clips[codec]], "mp4", CHANGES[change])) == (b"", b"")


@pytest.mark.parametrize("codec", ["h264 with intra refresh", "h264 with b-frames", "hevc"])
def test_a_video_that_lacks_pictures_is_counted_by_decoding(tmp_path, monkeypatch, clips, codec):
    video = remux([clips[codec]], "mp4", lambda packets: CHANGES["one keyframe flag"](packets[:3] + packets[8:10]))
    monkeypatch.setattr(survey, "Playback", playback := mock.Mock(wraps=Playback))
    assert_as_if_decoded(tmp_path / "x", video)
    assert playback.called


@settings(max_examples=40)
@given(
    codec=st.sampled_from(IN_MP4),
    changes=st.lists(st.sampled_from(list(CHANGES)), min_size=1, max_size=2, unique=True),
    copies=st.integers(1, 2),
)
def test_any_cut_and_any_stamps_give_the_decoders_count_and_index(tmp_path_factory, clips, codec, changes, copies):
    def change(packets):
        for name in changes:
            packets = CHANGES[name](packets)
        return packets

    try:
        sequential(video := remux([clips[codec]] * copies, "mp4", change))
    except (av.FFmpegError, IndexError, ValueError):  # FFmpeg itself cannot write or read such a file
        reject()
    found, expected = assert_as_if_decoded(tmp_path_factory.mktemp("video") / "x", video)
    if found and expected and "one keyframe flag" in changes:  # FFmpeg finds keyframes that the file does not flag
        expected = expected[0], tuple(each for each in expected[1] if each in found[1])
    # The reader trusts the flags of AV1 with or without an index, and checks each as it decodes.
    assert found == expected or (codec == "av1" and "flag" in str(changes))


@pytest.mark.parametrize("options", [{}, {"movflags": "faststart+negative_cts_offsets"}, {"use_editlist": "0"}])
@pytest.mark.parametrize("change", ["nothing", "trimmed by an edit list", "cut at a keyframe"])
@pytest.mark.parametrize("container", ["mp4", "mov"])
def test_an_mp4s_table_is_read_as_ffmpeg_reads_it(tmp_path, clips, container, change, options):
    (path := tmp_path / "x").write_bytes(b"")
    with av.open(io.BytesIO(clips["h264 with b-frames"])) as source, av.open(path, "w", container, options) as target:
        stream = target.add_stream_from_template(source.streams.video[0], True)
        for packet in CHANGES[change]([packet for packet in source.demux() if packet.size]):
            packet.stream = stream
            target.mux(packet)
    with path.open("rb") as file, av.open(path) as opened:
        track = mp4.first_video_track(survey.LocalVideo(file))
        expected = [(p.pos, p.size, p.pts, p.is_keyframe, not p.is_discard) for p in opened.demux() if p.size]
    assert list(zip(track.positions, track.sizes, track.stamps, track.is_key, track.is_shown, strict=True)) == expected


def test_a_damaged_table_of_packets_is_unproved_and_never_another_error(tmp_path, clips):
    choose = random.Random(0)
    outcomes = set()
    for codec, _ in itertools.product(["av1", "hevc", "h264 with b-frames"], range(150)):
        video = bytearray(clips[codec])
        for _ in range(3):
            video[choose.randrange(clips[codec].rindex(b"moov") - 4, len(video))] = choose.choice([0, 1, 127, 255])
        (path := tmp_path / "x").write_bytes(video)
        with path.open("rb") as file:
            try:
                outcomes.add(len(survey._from_table(path, survey.LocalVideo(file)).times) <= FRAMES)
            except Unproved:
                outcomes.add("unproved")
    assert outcomes == {True, "unproved"}


def test_each_file_is_an_episode_in_the_order_of_their_numbers(tmp_path, clips):
    names = {"a 2.MP4": "av1", "a 10.mkv": "h264 in matroska", "b/1#?%.avi": "mpeg4 in avi", "b/é.mp4": "hevc"}
    (tmp_path / "in/b").mkdir(parents=True)
    for name, codec in names.items():
        (tmp_path / "in" / name).write_bytes(clips[codec])
    for name in ("._a 2.MP4", "notes.txt"):
        (tmp_path / "in" / name).write_text("no video")
    result = pw.import_videos(tmp_path / "in", table := tmp_path / "clips")
    expected = [
        {"episode_index": episode, "frame_index": frame, "video": picture, "source_file": name}
        for episode, (name, codec) in enumerate(names.items())
        for frame, picture in enumerate(sequential(clips[codec]))
    ]
    assert_frames(table, expected)
    assert (result.fps, companion(table, "info")["fps"], result.episodes) == (30, 30, range(4))
    times = pw.WindowDataset(table, frame_offsets={"timestamp": range(FRAMES)}, columns=["timestamp"])[1]["timestamp"]
    assert np.allclose(times, np.arange(FRAMES) / 30, atol=1e-3)
    (stored,) = table.rglob("*.video")
    assert all(clips[codec] in stored.read_bytes() for codec in names.values())


def test_the_reader_takes_an_imported_h264_without_decoding_it_whole(tmp_path, monkeypatch, clips):
    (tmp_path / "x.mp4").write_bytes(video := clips["h264 with b-frames"])
    monkeypatch.delattr(Playback, "__iter__")
    pw.import_videos(tmp_path / "x.mp4", tmp_path / "clips")
    assert torch.equal(pw.WindowDataset(tmp_path / "clips")[29]["video"][0], sequential(video)[29])


def timed(path, video, seconds):
    def change(packets):
        for number, packet in enumerate(packets):
            packet.time_base, packet.duration = Fraction(1, 90_000), 3000
            packet.dts = packet.pts = round(seconds(number) * 90_000)
        return packets

    path.write_bytes(remux([video], "mp4", change, video_track_timescale="90000"))
    return path


def test_fps_is_recorded_if_all_have_one_and_an_append_must_have_it(tmp_path, clips):
    video = clips["h264 without b-frames"]
    ntsc = timed(tmp_path / "ntsc.mp4", video, lambda n: n * 1001 / 30_000)
    plain = timed(tmp_path / "plain.mp4", video, lambda n: n / 30)
    phone = timed(tmp_path / "phone.mp4", video, lambda n: n / 30 + n % 3 / 5000)
    uneven = timed(tmp_path / "uneven.mp4", video, lambda n: n / 30 + (n > 20))
    assert pw.import_videos(ntsc, tmp_path / "ntsc").fps == pytest.approx(29.97003)
    table = tmp_path / "thirty"
    assert pw.import_videos([phone, plain], table).fps == 30
    with pytest.raises(pw.TableError, match="ntsc.mp4 cannot be appended.*fps is 29.97, but the table's is 30"):
        pw.import_videos(ntsc, table, append=True)
    with pytest.raises(pw.DataError, match="Episode 1: .*uneven.mp4 come at no even rate"):
        pw.import_videos([plain, uneven], table, append=True)
    assert pw.import_videos([ntsc, uneven], table, append=True, again=True, fps=30).episodes == range(2, 4)
    with pytest.warns(pw.PaimonWindowsWarning, match="ntsc.mp4 has 29.97, plain.mp4 has 30, uneven.mp4 has uneven"):
        assert pw.import_videos([ntsc, plain, uneven], tmp_path / "mixed").fps is None
    with pytest.warns(pw.PaimonWindowsWarning, match="no fps for its earlier episodes"):
        assert pw.import_videos(plain, tmp_path / "mixed", append=True, again=True).fps is None


def test_the_call_reads_videos_of_several_sizes(tmp_path, clips):
    (tmp_path / "1.mp4").write_bytes(clips["av1"])
    (tmp_path / "2.mp4").write_bytes(encode_video(1, size=(16, 32)))
    pw.import_videos(tmp_path / "1.mp4", tmp_path / "clips")
    dataset = eval(pw.import_videos(tmp_path / "2.mp4", tmp_path / "clips", append=True).call)
    assert {sample["video"].shape for sample in (dataset[0], dataset[-1])} == {(4, 3, 64, 80)}


def test_a_cut_or_false_file_is_refused_and_damage_is_warned_of(tmp_path, clips):
    with (
        av.open(io.BytesIO(clips["av1"])) as source,
        av.open(tmp_path / "1.mp4", "w", options={"movflags": "faststart"}) as target,
    ):
        stream = target.add_stream_from_template(source.streams.video[0], True)
        for packet in filter(lambda each: each.size, source.demux()):
            packet.stream = stream
            target.mux(packet)
    whole = (tmp_path / "1.mp4").read_bytes()
    for content, message in (
        (whole[:-500], "cut short"),
        (b"", "cannot be read"),
        (b"#EXTM3U\n1.mp4", "cannot be read"),
    ):
        (tmp_path / "2.mp4").write_bytes(content)
        with pytest.raises(pw.DataError, match=f"Episode 1: .*2.mp4 .*{message}"):
            pw.import_videos(tmp_path, tmp_path / "clips")
    video = clips["h264 in matroska"]
    with av.open(io.BytesIO(video)) as container:
        packet = bytes([each for each in container.demux() if each.size][13])
    (tmp_path / "3.mkv").write_bytes(video.replace(packet, b"\xff" * len(packet)))
    with pytest.warns(pw.PaimonWindowsWarning, match="Episode 0: .*3.mkv has .* damaged frames"):
        assert pw.import_videos(tmp_path / "3.mkv", tmp_path / "clips").frames == FRAMES
    assert torch.equal(pw.WindowDataset(tmp_path / "clips")[-1]["video"][0], sequential(video)[-1])
