"""A changed bit in a video or a picture that this library has stored is an error, and never another frame."""

import itertools
import random
import struct
import zlib
from types import SimpleNamespace

import pytest
import torch
from click.testing import CliRunner

import paimon_windows as pw
from paimon_windows.cache.store import videos
from paimon_windows.cli.main import main
from tests.support.episodes import record
from tests.support.exports import export
from tests.support.outside import importable
from tests.support.tables import Table, frames
from tests.support.videos import encode_video, sequential


def imported(folder, clips):
    """The table, and its one file of videos."""
    (folder / "in").mkdir()
    for number, video in enumerate(clips):
        (folder / "in" / f"{number}.mp4").write_bytes(video)
    pw.import_videos(folder / "in", table := folder / "clips.db/clips", fps=30)
    (file,) = table.rglob("*.video")
    return table, file


def flipped(data, at, bit=2):
    return data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :]


def read_all(source, column="video", cache=None):
    """It masks what it may, so that only a failed read is an error."""
    decode = {column: pw.EncodedImage(on_corrupt="mask")}
    dataset = pw.WindowDataset(source, columns=[column], decode=decode, cache=cache or pw.Cache(max_bytes=0))
    return torch.cat([sample[column] for sample in dataset[:]])


@pytest.mark.parametrize(
    "codec",
    [
        "h264 with b-frames",
        *(pytest.param(each, marks=pytest.mark.slow) for each in ("av1", "h264 in matroska", "bare h264")),
    ],
)
def test_a_changed_bit_anywhere_in_a_video_or_its_checksums_is_an_error(tmp_path, codec):
    video = encode_video(0, codec, frames=30)
    table, file = imported(tmp_path, [video])
    whole, choose = file.read_bytes(), random.Random(0)
    assert whole.startswith(video)
    end = len(video) + 24 + 4 * -(-len(video) // 4096)
    # The container's tables are at either end.
    places = [0, *choose.sample(range(len(video)), 6), len(video) - 200, len(video) - 1]
    for at in (*places, len(video), len(video) + 16, len(video) + 23, len(video) + 24, end - 1):
        file.write_bytes(flipped(whole, at, choose.randrange(8)))
        with pytest.raises(pw.StorageError, match=f"CRC32 of .*{file.name}.*Restore it"):
            read_all(table)
    file.write_bytes(whole)
    assert torch.equal(read_all(table), sequential(video))


def test_a_changed_bit_in_the_index_of_a_file_never_points_a_row_to_another_frame(tmp_path):
    clips = [encode_video(seed, frames=3, size=(16, 16)) for seed in range(2)]
    table, file = imported(tmp_path, clips)
    whole = file.read_bytes()
    index_bytes = sum(struct.unpack("<5I", whole[-25:-5]))
    snapshot = pw.Source(table).open()
    (split,) = snapshot.plan(["video"])
    for at, bit in itertools.product(range(len(whole) - 25 - index_bytes, len(whole) - 1), range(8)):
        file.write_bytes(flipped(whole, at, bit))
        with pytest.raises(pw.StorageError, match=f"index at the end of .*{file.name} is damaged"):
            next(snapshot.read(split, ["video"], 64))
    file.write_bytes(flipped(whole, len(whole) - 26, 1))  # the last run would start at frame 1
    with pytest.raises(pw.StorageError, match="is damaged"):
        read_all(table)
    file.write_bytes(whole)
    assert torch.equal(read_all(table), torch.cat([sequential(each) for each in clips]))


def test_other_readers_pass_over_the_checksums(tmp_path):
    clips = [encode_video(seed, codec, frames=3) for seed, codec in enumerate(["av1", "h264 in matroska"])]
    table, file = imported(tmp_path, clips)
    importable("pypaimon_rust")
    from tests.support.second_reader import assert_rust_reads_the_same

    places = [row["video"] for row in assert_rust_reads_the_same(table)]
    found = [(file.read_bytes()[offset : offset + length], frame) for _, offset, length, frame in places]
    assert found == [(video, frame) for video in clips for frame in range(3)]


def test_a_recording_has_checksums(tmp_path):
    record(table := tmp_path / "robots.db/arm", [0])
    (file,) = table.rglob("*.video")
    whole = file.read_bytes()
    file.write_bytes(flipped(whole, whole.index(b"moov") - 9))
    with pytest.raises(pw.StorageError, match="CRC32"):
        read_all(table, "top")


@pytest.mark.parametrize("place", ["local", pytest.param("s3", marks=pytest.mark.slow)])
def test_damage_that_comes_after_the_index_costs_its_group_and_goes_with_the_repair(
    request, tmp_path, monkeypatch, place
):
    monkeypatch.setattr(videos, "PAGE_BYTES", 16_384)
    video = encode_video(0, "h264 by a lossless old x264", frames=200)
    table, file = imported(tmp_path, [video])
    whole, expected = file.read_bytes(), sequential(video)

    def dataset(content):
        file.unlink()  # so that a reader that has it open keeps the former content
        file.write_bytes(content)
        source = table
        if place == "s3":
            s3 = request.getfixturevalue("s3")
            uploaded = s3.upload(SimpleNamespace(path=str(table)), "video-crc")
            source = pw.Source(uploaded, storage_options=s3.options)
        return pw.WindowDataset(source, columns=["video"], cache=pw.Cache(tmp_path / "cache", decoded=False))

    assert torch.equal(dataset(whole)[0]["video"][0], expected[0])
    damaged, failed = dataset(flipped(whole, len(video) * 3 // 4)), []
    for number in range(100, 200, 3):
        try:
            assert torch.equal(damaged[number]["video"][0], expected[number])
        except pw.StorageError:
            failed.append(number)
    assert 1 <= len(failed) <= 4
    dataset(whole)
    assert torch.equal(damaged[failed[0]]["video"][0], expected[failed[0]])


@pytest.mark.parametrize("kind", ["video", "pictures"])
def test_neither_an_export_nor_the_viewer_passes_damage_on(tmp_path, kind):
    if kind == "video":
        video = encode_video(0, "av1")
        (table, file), at = imported(tmp_path, [video]), len(video) // 2
    else:
        written = Table(tmp_path, blob=True).write(frames([6]))
        table, (file,) = written.path, written.files("*.blob")
        at = file.read_bytes().index(written.rows[3]["image"]) + 40
    file.write_bytes(flipped(file.read_bytes(), at))
    with pytest.raises(pw.StorageError, match="CRC32"):
        export(table, tmp_path / "out", fps=30)
    assert not (tmp_path / "out").exists()
    importable("rerun")
    for command in (
        ["view", "-o", tmp_path / "out.rrd"],
        ["inspect", "--check"],
        ["preview", "-o", tmp_path / "a.png"],
    ):
        result = CliRunner().invoke(main, [command[0], str(table), *map(str, command[1:])])
        assert (result.exit_code > 0, "CRC32" in result.output) == (True, True), result.output


def test_a_changed_bit_in_the_index_of_a_file_of_pictures_never_gives_another_picture(tmp_path):
    table = Table(tmp_path, blob=True).write(frames([4]))
    (file,) = table.files("*.blob")
    whole = file.read_bytes()
    index_bytes = int.from_bytes(whole[-5:-1], "little")
    for at in range(len(whole) - 5 - index_bytes, len(whole)):
        file.write_bytes(flipped(whole, at, at % 7))
        with pytest.raises((pw.StorageError, pw.TableError)):
            read_all(table.path, "image")


def test_the_format_is_as_described_and_a_newer_one_is_refused(tmp_path):
    video = encode_video(0)
    table, file = imported(tmp_path, [video])
    whole = file.read_bytes()

    def mark(version):
        start = b"\x89pw video crc32\n" + struct.pack("<I", version)
        return start + struct.pack("<I", zlib.crc32(start))

    crcs = [zlib.crc32(video[:end]) for end in range(4096, len(video) + 4096, 4096)]
    assert whole.startswith(video + mark(1) + struct.pack(f"<{len(crcs)}I", *crcs))
    file.write_bytes(whole.replace(mark(1), mark(2)))
    with pytest.raises(pw.TableError, match="version 2, which is newer. Upgrade"):
        read_all(table)
