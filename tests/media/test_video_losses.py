"""HEVC that has lost a picture gives the same frames on every PyAV."""

import io
import zipfile

import av
import numpy as np
import pyarrow as pa
import pytest
import torch

import paimon_windows as pw
from paimon_windows.media.video.references import References
from tests.support.exports import export, read_folder
from tests.support.programs import ROOT
from tests.support.tables import Table
from tests.support.videos import CODECS, encode_video, remux, sequential

pytestmark = pytest.mark.filterwarnings("ignore::paimon_windows.PaimonWindowsWarning")

# Of the saved videos, which had 24 pictures: the one that is lost, and those that need it.
LOST = {"0.mp4": (10, [11, 12, 13, 14, 15]), "1.mp4": (18, [17, 19, 21, 22, 23]), "2.mkv": (10, [9, 11, 13, 14, 15])}


@pytest.fixture
def saved(tmp_path):
    """Those videos as the release without checksums has imported them on two PyAVs, and with checksums of version 1."""
    zipfile.ZipFile(ROOT / "tests/tables/lost-pictures-1.zip").extractall(tmp_path)
    return tmp_path


def by_picture(path):
    """Each picture that a decoder gives if it is told to drop none, by its number before the loss."""
    with av.open(str(path)) as container:
        container.streams.video[0].codec_context.options = {"flags": "+output_corrupt"}
        container.streams.video[0].codec_context.thread_count = 1
        frames = list(container.decode(video=0))
    return {round((each.time - frames[0].time) * 30): each.to_ndarray(format="rgb24") for each in frames}


def read(table, decoded):
    """Backwards, so that it seeks. By file, each row's picture or None."""
    decode, cache = {"video": pw.EncodedImage(on_corrupt="mask")}, pw.Cache(decoded=decoded)
    dataset, found = pw.WindowDataset(table, decode=decode, cache=cache), {}
    for sample in map(dataset.__getitem__, reversed(range(len(dataset)))):
        picture = None if sample["video_is_pad"] else sample["video"][0].permute(1, 2, 0).numpy()
        found.setdefault(sample["source_file"][0], []).insert(0, picture)
    return found


@pytest.mark.parametrize("decoded", [False, True])
@pytest.mark.parametrize("table", ["pyav15", "pyav18", "checksums1", "new"])
def test_each_table_reads_the_frames_that_its_rows_were_made_for(saved, table, decoded):
    if table == "new":
        pw.import_videos(saved / "videos", saved / "clips.db/new")
    found = read(saved / "clips.db" / table, decoded)
    for name, (lost, needing) in LOST.items():
        pictures = by_picture(saved / "videos" / name)
        assert sorted(pictures) == [number for number in range(24) if number != lost]
        numbers = [number for number in pictures if table != "pyav18" or number not in needing]
        assert len(found[name]) == len(numbers)
        for number, picture in zip(numbers, found[name], strict=True):
            if number not in needing:
                assert np.array_equal(picture, pictures[number])
            else:
                assert (picture is None) == (table != "pyav15")


def test_the_pictures_that_a_released_table_keeps_after_a_loss_are_those_of_its_release(saved):
    """The means of their red are as that release gave them on PyAV 15."""
    found = read(saved / "clips.db/pyav15", decoded=False)
    means = [found[name][row][..., 0].mean() for name, row in (("0.mp4", 13), ("1.mp4", 17), ("2.mkv", 13))]
    assert means == pytest.approx([130.52, 120.53, 123.15], abs=0.05)


@pytest.mark.parametrize("table", ["pyav15", "pyav18"])
def test_an_export_has_the_same_frames_for_any_decoder(saved, table):
    expected = read(saved / "clips.db" / table, decoded=False)
    info = [{"key": "fps", "value": "30"}]  # the saved tables come without their companions
    Table(saved, pa.Table.from_pylist(info).schema, name=f"clips.{table}__info").write(info)
    export(saved / "clips.db" / table, saved / "out")
    pictures = [row["video"].transpose(1, 2, 0) for row in read_folder(saved / "out")]
    assert np.array_equal(pictures, [picture for name in LOST for picture in expected[name]])


def test_frames_after_a_loss_are_errors_and_the_others_keep_their_times(saved):
    with pytest.warns(pw.PaimonWindowsWarning, match="0.mp4 has 5 damaged frames"):
        table = pw.import_videos(saved / "videos/0.mp4", saved / "clips.db/new").table
    with pytest.raises(pw.DataError, match="frame_index=10: .*damaged"):
        pw.WindowDataset(table)[10]
    with pytest.raises(pw.DataError, match="frame_index=10: .*damaged"):
        export(table, saved / "out")
    times = [sample["timestamp"].item() for sample in pw.WindowDataset(table, columns=["timestamp"])[:]]
    assert times[:10] + times[15:] == pytest.approx([number / 30 for number in (*range(10), *range(16, 24))])
    assert (np.diff(times) > 0).all()


@pytest.mark.parametrize(
    ("lost", "first", "damaged"), [(range(9, 10), 0, 2), (range(3), 12, 0)], ids=["a group's last", "the first"]
)
def test_a_loss_that_leaves_no_gap_in_the_pictures_numbers(tmp_path, monkeypatch, lost, first, damaged):
    settings = "keyint=12:open-gop=0:bframes=3:b-adapt=0:scenecut=0:log-level=none:pools=1"
    monkeypatch.setitem(CODECS, "clip", ("libx265", "mp4", {"x265-params": settings}))
    whole = encode_video(0, "clip", frames=24)
    video = remux([whole], change=lambda packets: [each for at, each in enumerate(packets) if at not in lost])
    (tmp_path / "0.mp4").write_bytes(video)
    found = read(pw.import_videos(tmp_path / "0.mp4", tmp_path / "clips", fps=30).table, decoded=False)["0.mp4"]
    expected = sequential(whole).permute(0, 2, 3, 1)
    expected = expected[first:] if first else torch.cat([expected[:9], expected[12:]])
    assert np.array_equal([each for each in found if each is not None], expected)
    assert sum(each is None for each in found) == damaged


@pytest.mark.skipif(av.library_versions["libavcodec"][0] < 62, reason="only FFmpeg 8 drops such pictures")
@pytest.mark.parametrize(
    ("settings", "container"),
    [
        ("keyint=12:bframes=3", "mpegts"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("keyint=12:open-gop=0:scaling-list=default", "mp4"),
                ("keyint=40:log2-max-poc-lsb=4:temporal-layers=3", "matroska"),
                ("keyint=10:intra-refresh=1:bframes=0", "mp4"),
            ]
        ),
    ],
)
def test_the_headers_tell_the_pictures_that_ffmpeg_drops(monkeypatch, settings, container):
    options = {"x265-params": f"{settings}:b-adapt=0:log-level=none:pools=1"}
    monkeypatch.setitem(CODECS, "clip", ("libx265", container, options))
    video = encode_video(0, "clip")

    def decoded(lost, flags):
        """The packets that give a frame, and those that lack a picture by their headers."""
        with av.open(io.BytesIO(video)) as source:
            codec, given, lacking = source.streams.video[0].codec_context, set(), set()
            codec.options, codec.thread_count = {"flags": flags}, 1
            references = References(codec.extradata)
            for number, packet in enumerate(source.demux(video=0)):
                if number not in lost:
                    if packet.size and references.lacks_one(bytes(packet)):
                        lacking.add(number)
                    packet.pts = number
                    given.update(frame.pts for frame in codec.decode(packet))
        return given, lacking

    dropped = 0
    for lost in (*([number] for number in range(46)), *(range(count) for count in range(2, 30, 3))):
        (everything, lacking), (whole, _) = decoded(lost, "+output_corrupt"), decoded(lost, "-output_corrupt")
        assert everything - lacking == whole, lost
        dropped += len(everything - whole)
    assert dropped > 100
