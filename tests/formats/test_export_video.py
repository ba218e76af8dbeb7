"""Exported videos have exactly the table's frames, and its packets wherever the cut allows."""

import av
import numpy as np
import pytest
import torch

import paimon_windows as pw
from paimon_windows.formats.lerobot.exporting import cameras, cautions
from paimon_windows.media.video import mp4
from paimon_windows.media.video.files import LocalVideo
from paimon_windows.media.video.packet_decoder import PacketDecoder
from tests.support.episodes import record
from tests.support.exports import assert_rows, export, meta, packets_of, read_folder, renumbered
from tests.support.videos import (
    AS_BY_A_PHONE,
    CODECS,
    FRAMES,
    TURNS,
    encode_video,
    remux,
    sequential,
    video_table,
    with_matrix,
)

# Their packets do not go into an MP4, or have no stamps to tell their order by.
ENCODED = {"vp8 with hidden frames", "mpeg4 in avi", "h264 in avi", "bare h264"}
ONLY_FROM_THE_START = {"h264 with intra refresh"}  # whose keyframes start nothing
QUICK = {"h264 with b-frames"}


def rows_of(video, numbers=range(FRAMES), layout="rgb24"):
    pictures = sequential(video, layout).numpy()
    return [{"episode_index": n // 15, "frame_index": n % 15, "top": pictures[at]} for n, at in enumerate(numbers)]


def videos_in(folder):
    return sorted(folder.rglob("*.mp4"))


@pytest.mark.parametrize("codec", [pytest.param(c, marks=[] if c in QUICK else pytest.mark.slow) for c in CODECS])
def test_every_cut_of_a_shared_video_has_its_frames(tmp_path, codec):
    video = encode_video(0, codec)
    table, rows = video_table(tmp_path, {"top": video}).path, rows_of(video)
    selections = {
        None: rows,
        "episode_index != 1": rows[:15] + rows[30:],
        "episode_index > 0 AND (frame_index BETWEEN 2 AND 7 OR frame_index > 12)": [
            row for row in rows[15:] if row["frame_index"] not in (0, 1, 8, 9, 10, 11, 12)
        ],
    }
    for number, (where, kept) in enumerate(selections.items()):
        for format in ("3.0", "2.1"):
            folder = tmp_path / f"{number}-{format}"
            result, said = export(pw.Source(table, where=where), folder, format=format, fps=30)
            assert_rows(read_folder(folder), renumbered(kept))
            assert ("encoded again" in said) == bool(result.encoded)
            assert sum(len(packets_of(each)) for each in videos_in(folder)) == len(kept)
            if format == "3.0" and where is None:
                assert codec in ENCODED or len(videos_in(folder)) == 1
                if CODECS[codec][1] == "mp4" and codec not in ENCODED:
                    assert packets_of(*videos_in(folder)) == packets_of(video)
            if format == "3.0" and number < 2:
                assert bool(result.encoded) == (codec in ENCODED or (codec in ONLY_FROM_THE_START and number == 1))


def test_open_groups_are_no_keyframes_for_lerobot_and_keep_their_files_short(tmp_path, monkeypatch):
    video = encode_video(0, "hevc with open groups")
    table = video_table(tmp_path, {"top": video}).path
    for module in (cameras, cautions):
        monkeypatch.setattr(module, "SLOW_SEEK_FRAMES", 8)
    result, said = export(table, tmp_path / "out", fps=30)
    assert_rows(read_folder(tmp_path / "out"), rows_of(video))
    assert (result.encoded, len(videos_in(tmp_path / "out"))) == ({}, 3)
    assert "'top' has open groups of pictures" in said
    keyframes = []
    for path in videos_in(tmp_path / "out"):
        with path.open("rb") as file:
            keyframes.append(np.flatnonzero(mp4.first_video_track(LocalVideo(file)).is_key).tolist())
    assert 10 not in keyframes[0]


def test_format_2_1_encodes_only_the_frames_that_need_others(tmp_path):
    video = encode_video(0, "h264 with b-frames")  # with a keyframe every 12 frames
    numbers = [*range(12, 27), *range(5, 20), *range(24, 36)]
    table = video_table(tmp_path, {"top": video}, numbers).path
    result, said = export(table, tmp_path / "out", format="2.1", fps=30)
    assert_rows(read_folder(tmp_path / "out"), rows_of(video, numbers))
    assert (result.encoded, "encoded again" in said) == ({}, False)
    files = [b"".join(packets_of(each)) for each in videos_in(tmp_path / "out")]
    packets = packets_of(video)
    assert b"".join(packets[12:24]) in files[0]
    assert packets[25] not in files[0]  # that of frame 28, which frame 25 needs
    assert b"".join(packets[12:17]) in files[1]
    assert packets[0] not in files[1]
    assert packets_of(videos_in(tmp_path / "out")[2]) == packets[24:36]


@pytest.mark.parametrize("format", ["3.0", "2.1"])
def test_cuts_count_the_frames_that_an_edit_list_shows_and_ignore_their_times(tmp_path, format):
    def trimmed_and_uneven(packets):
        for packet in packets:
            packet.pts, packet.dts = (t - 4 * 512 + max(0, t - 20 * 512) * 2 for t in (packet.pts, packet.dts))
        return packets

    video = remux([encode_video(0)], change=trimmed_and_uneven)
    assert len(sequential(video)) == FRAMES - 4
    table = video_table(tmp_path, {"top": video}, range(FRAMES - 4)).path
    result, _ = export(table, tmp_path / "out", format=format, fps=30000 / 1001)
    assert_rows(read_folder(tmp_path / "out"), rows_of(video, range(FRAMES - 4)))
    assert result.encoded == {}
    assert sum(len(packets_of(each)) for each in videos_in(tmp_path / "out")) == FRAMES - 4


@pytest.mark.parametrize(
    ("layout", "codec", "size"),
    [
        ("yuv420p", "h264 with b-frames", (64, 80)),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("yuvj420p", "h264 with b-frames", (64, 80)),
                ("yuv444p", "h264 with b-frames", (31, 45)),
                ("yuv420p", "vp9", (31, 45)),
                ("gray12le", "hevc", (64, 80)),
                ("yuv420p10le", "hevc", (64, 80)),
            ]
        ),
    ],
)
def test_rows_that_repeat_and_skip_frames_are_encoded_without_loss(tmp_path, layout, codec, size):
    video, numbers = encode_video(0, codec, layout, size=size), [0, 1, 1, 2, 5, 30, 29, 3]
    table = video_table(tmp_path, {"top": video}, numbers).path
    result, _ = export(table, tmp_path / "out", fps=30)
    assert result.encoded == {"top": [0]}
    assert_rows(read_folder(tmp_path / "out"), rows_of(video, numbers, layout if "gray" in layout else "rgb24"))


@pytest.mark.parametrize("codec", ["h264 with b-frames", pytest.param("av1", marks=pytest.mark.slow)])
def test_a_copy_that_was_cut_inside_groups_keeps_its_packets_in_an_export(tmp_path, codec):
    video = encode_video(0, codec)
    (tmp_path / "0.mp4").write_bytes(video)
    table = pw.import_videos(tmp_path / "0.mp4", tmp_path / "films.db/whole").table
    trimmed = pw.Source(table, where="frame_index BETWEEN 9 AND 38")
    copy = pw.copy_episodes(trimmed, tmp_path / "films.db/trimmed").table
    assert not export(copy, tmp_path / "out")[0].encoded
    assert np.array_equal([row["video"] for row in read_folder(tmp_path / "out")], sequential(video)[9:39])
    (exported,) = videos_in(tmp_path / "out")
    assert len(packets_of(exported)) == 30
    assert all(packet in b"".join(packets_of(exported)) for packet in packets_of(video)[13:36])


def test_only_videos_with_equal_settings_share_a_file(tmp_path, monkeypatch):
    codecs = ["h264 with b-frames"] * 2 + ["h264 with scaling lists", "h264 without b-frames", "av1", "av1"]
    videos = [encode_video(seed, codec, frames=7) for seed, codec in enumerate(codecs)]
    (tmp_path / "in").mkdir()
    for number, video in enumerate(videos):
        (tmp_path / "in" / f"{number}.mp4").write_bytes(video)
    table = pw.import_videos(tmp_path / "in", tmp_path / "films.db" / "clips").table
    result, said = export(table, tmp_path / "out")
    assert not result.encoded
    assert "The frames have no task" in said
    files = [packets_of(each) for each in videos_in(tmp_path / "out")]
    assert [len(each) for each in files] == [14, 7, 7, 14]
    assert sum(files, []) == [packet for video in videos for packet in packets_of(video)]  # noqa: RUF017
    rows = read_folder(tmp_path / "out")
    assert np.array_equal([row["video"] for row in rows], np.concatenate([sequential(each) for each in videos]))
    assert [row["source_file"] for row in rows[::7]] == [f"{number}.mp4" for number in range(6)]

    monkeypatch.setattr(cameras, "VIDEO_MEGABYTES", 0)
    export(table, tmp_path / "small")
    assert len(videos_in(tmp_path / "small")) == 6
    assert_rows(read_folder(tmp_path / "small"), rows)


@pytest.mark.filterwarnings("ignore:add_frame had to wait")
def test_a_copy_decodes_only_the_frames_of_its_statistics(tmp_path, monkeypatch):
    table = tmp_path / "robots.db" / "arm"
    record(table, [0], length=200, video_options={"vcodec": "libx264", "g": 2})
    decoded, decode = [], PacketDecoder._decode
    monkeypatch.setattr(PacketDecoder, "_decode", lambda *given: decoded.append(given[1]) or decode(*given))
    export(table, tmp_path / "out")
    assert 32 <= len([data for data in decoded if data is not None]) <= 70


@pytest.mark.parametrize(
    ("layout", "codec", "size", "matrices"),
    [
        ("yuv420p", "h264 with b-frames", (64, 80), list(TURNS)),
        *(
            pytest.param(*case, [AS_BY_A_PHONE], marks=pytest.mark.slow)
            for case in [
                ("yuvj420p", "h264 with b-frames", (30, 46)),
                ("yuv444p", "h264 with b-frames", (30, 46)),
                ("yuv422p", "h264 with b-frames", (64, 80)),
                ("yuv420p", "vp9", (31, 45)),
                ("gray12le", "hevc", (64, 80)),
                ("yuv420p10le", "hevc", (64, 80)),
            ]
        ),
    ],
)
def test_a_turned_video_is_upright_for_a_reader_that_knows_no_rotation(tmp_path, layout, codec, size, matrices):
    plain = encode_video(0, codec, layout, frames=3, size=size)
    turns = {f"observation.images.camera{number}": matrix for number, matrix in enumerate(matrices)}
    table = video_table(tmp_path, {name: with_matrix(plain, each) for name, each in turns.items()}, range(3)).path
    export(table, tmp_path / "out", fps=30)
    pixels = {"gray12le": "gray12le", "yuv420p10le": "gbrp10le"}.get(layout, "rgb24")
    for name, matrix in turns.items():
        expected = TURNS[matrix](sequential(plain, pixels).int())
        (path,) = videos_in(tmp_path / "out" / "videos" / name)
        assert torch.equal(sequential(path.read_bytes(), pixels).int(), expected)
        with av.open(str(path)) as container:
            assert next(container.decode(video=0)).side_data.get("DISPLAYMATRIX") is None
        assert meta(tmp_path / "out", "info.json")["features"][name]["shape"][:2] == list(expected.shape[2:])


def test_videos_that_lerobot_cannot_hold_are_errors_that_name_the_frame(tmp_path):
    table = video_table(tmp_path, {"top": encode_video(0)}, range(30, 50)).path
    with pytest.raises(pw.DataError, match="'top' at episode_index=1, frame_index=0: it points to frame 45 of"):
        export(table, tmp_path / "out", fps=30)
    (tmp_path / "in").mkdir()
    for number, size in enumerate([(16, 32), (32, 32)]):
        (tmp_path / "in" / f"{number}.mp4").write_bytes(encode_video(0, frames=3, size=size))
    table = pw.import_videos(tmp_path / "in", tmp_path / "films.db" / "clips").table
    with pytest.raises(pw.DataError, match=r"episode_index=1, .* shape \(32, 32, 3\), but the first one has \(16, "):
        export(table, tmp_path / "out")
    assert not list(tmp_path.glob("*out*"))
