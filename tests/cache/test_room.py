"""The stratified order on long episodes of video: the room that it asks for, and the decodes that it then takes."""

import os
import shutil
import warnings
from types import SimpleNamespace

import av
import pytest
import torch

import paimon_windows as pw
from paimon_windows.cache.disk import DiskCache
from paimon_windows.loader.workers import choice
from paimon_windows.plan import staggered
from paimon_windows.runtime import machine
from tests.support.tables import noise
from tests.support.videos import sequential

ENCODERS = {
    "av1 in groups of 2": ("libsvtav1", {"g": "2", "preset": "12"}),
    "h264 in groups of 30": ("libx264", {"g": "30", "sc_threshold": "0"}),
    "h264 in groups of 250": ("libx264", {"g": "250", "sc_threshold": "0"}),
}
AV1, H264, LONG_GROUPS = ENCODERS
FULL_SIZE = pw.EncodedImage(size=(224, 224))


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    """Gives a table of so many episodes, which all show one video, and that video's path."""
    tables = {}

    def table_of(codec, length, episodes):
        if (codec, length, episodes) not in tables:
            folder, (encoder, options), scene = tmp_path_factory.mktemp("room"), ENCODERS[codec], noise(0, (8, 200, 3))
            with av.open(str(video := folder / "0.mp4"), "w") as container:
                stream = container.add_stream(encoder, 30, options=options, width=64, height=64, pix_fmt="yuv420p")
                for number in range(length):
                    picture = scene[:, number % 191 :][:, :8].repeat(8, 0).repeat(8, 1)
                    container.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
                container.mux(stream.encode())
            for number in range(1, episodes):
                os.link(video, folder / f"{number}.mp4")
            pw.import_videos(folder, table := folder / "db.db/t")
            tables[codec, length, episodes] = table, video
        return tables[codec, length, episodes]

    return table_of


def loader_of(table, cache, offsets=(-1, 0), decode=None, batch_size=32, **options):
    windows = {"frame_offsets": {"video": offsets}, "boundary": "pad", "decode": decode and {"video": decode}}
    dataset = pw.WindowDataset(table, columns="video", **windows, cache=cache)
    return pw.WindowLoader(dataset, batch_size, shuffle="stratified", **options)


@pytest.mark.parametrize(("length", "episodes"), [(300, 400), (1500, 80), (1500, 400)])
@pytest.mark.parametrize("offsets", [(0,), (-1, 0)], ids=str)
@pytest.mark.slow
def test_three_cameras_need_under_25_gb_however_long_and_many_the_episodes(imported, length, episodes, offsets):
    table, _ = imported(H264, length, episodes)
    for batch_size in (8, 64, 256):
        report = loader_of(table, None, offsets, FULL_SIZE, batch_size, num_workers=16, worker_type="process").report()
        assert 19e9 < 3 * report.cache_open_bytes < 25e9 < 3 * report.cache_table_bytes / 2


@pytest.mark.slow
def test_a_longer_history_needs_a_further_piece_for_each_30_frames(imported):
    table, _ = imported(H264, 1500, 400)
    histories = (range(1 - frames, 1) for frames in (1, 3, 4, 31, 34))
    needs = [loader_of(table, None, offsets, FULL_SIZE).report().cache_open_bytes for offsets in histories]
    assert [round(each / needs[0]) for each in needs] == [1, 1, 2, 2, 3]


@pytest.mark.parametrize(
    ("codec", "frames", "most", "share"),
    [
        pytest.param(AV1, 1, 1.05, 0.05, marks=pytest.mark.slow),
        (AV1, 2, 1.1, 0.05),
        pytest.param(H264, 1, 1.1, 0.05, marks=pytest.mark.slow),
        (H264, 2, 1.15, 0.05),
        pytest.param(H264, 8, 1.4, 0.05, marks=pytest.mark.slow),
        pytest.param(LONG_GROUPS, 2, 7, 0.05, marks=pytest.mark.slow),  # seeking would take over 60
        pytest.param(AV1, 2, 1.06, 1, marks=pytest.mark.slow),
        pytest.param(H264, 2, 1.06, 1, marks=pytest.mark.slow),
    ],
)
def test_with_the_room_that_it_asks_for_a_window_costs_about_one_decode(
    imported, tmp_path, monkeypatch, codec, frames, most, share
):
    monkeypatch.setattr(staggered, "OPEN_PIECES", int(share * staggered.OPEN_PIECES))
    table, video = imported(codec, 605, 15 if share < 1 else 200)
    offsets, options = range(1 - frames, 1), {"batch_size": 8 if share < 1 else 32}
    asked = loader_of(table, None, offsets, **options).report()
    assert asked.cache_open_bytes < 0.6 * asked.cache_table_bytes
    loader = loader_of(table, pw.Cache(tmp_path, asked.cache_open_bytes), offsets, **options)
    expected = sequential(video.read_bytes())
    for batch in loader:
        numbers = (batch["frame_index"][:, None] + torch.tensor(offsets)).clamp(min=0)
        assert torch.equal(batch["video"], expected[numbers])
    loader.set_epoch(0)  # whose room was asked for
    report = loader.report()
    assert 1 <= report.frames_decoded / report.windows < most
    assert "Raise" not in str(report)


@pytest.mark.parametrize(("codec", "frames"), [(AV1, 2), (H264, 2), pytest.param(H264, 8, marks=pytest.mark.slow)])
def test_a_table_that_fits_is_decoded_once(imported, tmp_path, monkeypatch, codec, frames):
    monkeypatch.setattr(staggered, "OPEN_PIECES", 72)
    loader = loader_of(imported(codec, 605, 15)[0], pw.Cache(tmp_path), range(1 - frames, 1))
    assert len(list(loader)) == len(list(loader))
    assert 1 <= loader.report().frames_decoded / len(loader.dataset) < 1.03


@pytest.mark.slow
def test_worker_processes_keep_to_the_room_over_several_epochs(imported, tmp_path, monkeypatch):
    monkeypatch.setattr(staggered, "OPEN_PIECES", 72)
    monkeypatch.setattr(choice, "_LEAST_WORK", 1)
    table, options = imported(H264, 605, 15)[0], {"batch_size": 8, "num_workers": 3}
    room = loader_of(table, None, **options).report().cache_open_bytes
    loader, alone = loader_of(table, pw.Cache(tmp_path, room), **options), loader_of(table, None, batch_size=8)
    for _ in range(3):
        for got, expected in zip(loader, alone, strict=True):
            assert torch.equal(got["video"], expected["video"])
    report = loader.report()
    assert (report.workers, report.frames_decoded / report.windows < 1.15) == ("3 worker processes", True)


@pytest.mark.parametrize(("free", "budget"), [(2000e9, 1000e9), (40e9, 30e9), (10e9, 9e9)])
def test_the_default_budget_holds_three_cameras_where_the_disk_does(tmp_path, monkeypatch, free, budget):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=int(free)))
    assert DiskCache(pw.Cache(tmp_path)).budget == pytest.approx(budget, abs=1e5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("free", "memory", "message"),
    [
        (500e9, 64e9, None),
        (5e9, 64e9, r"need 6,\d\d\d,\d\d\d,\d\d\d bytes.*max_bytes=6_"),
        (500e9, 8e9, "slower than decoding.*half of the memory.*quality=95"),
    ],
)
def test_one_warning_says_what_to_set_where_the_host_lacks_the_room(
    imported, tmp_path, monkeypatch, free, memory, message
):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=int(free)))
    monkeypatch.setattr(machine, "memory_bytes", lambda: int(memory))
    monkeypatch.setattr(machine, "disk_bytes_per_second", lambda folder: 1e3)
    loader = loader_of(imported(H264, 300, 400)[0], pw.Cache(tmp_path), decode=FULL_SIZE, batch_size=2, num_workers=0)
    with pytest.warns(pw.PaimonWindowsWarning, match=message) if message else warnings.catch_warnings() as caught:
        for _ in range(3):
            next(iter(loader))
    assert len(caught or ()) == bool(message)
