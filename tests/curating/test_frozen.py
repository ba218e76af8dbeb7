"""Frozen cameras under each kind of compression, in a scene in which little moves, and what finding them costs."""

import av
import numpy as np
import pyarrow as pa
import pytest

import paimon_windows as pw
from paimon_windows import runtime
from paimon_windows.curating.likeness import are_alike
from tests.support import takes
from tests.support.tables import encode

pytestmark = pytest.mark.filterwarnings("ignore:add_frame had to wait")

FRAMES = 300
H264 = {"vcodec": "libx264", "preset": "veryfast", "crf": 23}
VIDEOS = {
    "av1": {"vcodec": "libsvtav1", "pix_fmt": "yuv420p", "g": 2, "crf": 30, "preset": 12},
    "h264-30": H264 | {"g": 30},
    "h264-250": H264 | {"g": 250},
}


def checked(source):
    """The frozen cameras by episode, and how many frames were decoded."""
    activity = runtime.Activity(None, runtime.Counters())
    with activity.entered():
        rows = pw.list_episodes(source, check=True)
    pairs = zip(rows["episode_index"].to_pylist(), rows["frozen"].to_pylist(), strict=True)
    return {episode: names for episode, names in pairs if names}, dict(activity.counters.summed().counts)[
        "frames_decoded"
    ]


def with_camera(folder, kind, episodes):
    if kind in VIDEOS:
        return takes.recorded(folder / "robots.db/arm", episodes, videos=["top"], video_options=VIDEOS[kind])
    stored = {"jpeg": pa.large_binary(), "png": pa.binary()}[kind]
    options = {"jpeg": {"quality": 80}, "png": {"compress_level": 1}}[kind]
    for episode in episodes:
        episode["top"] = pa.array([encode(picture, kind.upper(), **options) for picture in episode["top"]], stored)
    return takes.written(folder, episodes)


@pytest.mark.parametrize(
    "kind", ["jpeg", "h264-250", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("av1", "h264-30", "png"))]
)
def test_planted_freezes_are_found_from_a_fraction_of_the_frames(tmp_path, kind):
    random = np.random.default_rng(0)

    def take(frozen=range(0), rests=False, **options):
        action = takes.waves(random, FRAMES)
        if rests:
            action[frozen] = action[frozen.start]
        return {"action": action, "top": takes.filmed(random, FRAMES, noise=2, frozen=frozen, **options)}

    episodes = [
        take(),
        take(range(100, 124)),  # too short
        take(range(50, 200), rests=True),
        take(range(103, 139)),
        take(range(FRAMES)),
        take(range(170, FRAMES), is_noisy_when_frozen=True),
    ]
    table = with_camera(tmp_path, kind, episodes)
    assert checked(table)[0] == {3: ["top"], 4: ["top"], 5: ["top"]}
    frozen, decoded = checked(pw.Source(table, episodes=[0, 1, 2]))
    assert frozen == {}
    assert 0 < decoded < 0.12 * 3 * FRAMES


def test_compression_is_told_from_faint_motion():
    """The errors are those of H.264 at CRF 23 between two copies of one real picture: 6.5 at most, and mostly 1."""
    random = np.random.default_rng(4)
    scene = random.uniform(20, 220, (1, 60, 80)).repeat(3, axis=0).astype(np.float32)
    one_block = np.zeros((60, 80), np.float32)
    one_block[30, 40] = 1
    coded_again = scene + random.normal(0, 0.6, (60, 80)) * (1 - one_block) + 6.5 * one_block
    assert are_alike(scene, coded_again, is_video=True)
    assert not are_alike(scene, coded_again + 6 * one_block, is_video=True)
    assert not are_alike(scene, scene + 5 * one_block, is_video=False)
    assert not are_alike(scene / 10, scene / 10 + 5 * one_block, is_video=True)
    assert not are_alike(scene, scene + 4, is_video=True)


@pytest.mark.slow
def test_a_table_in_a_bucket_is_checked_and_marked(s3):
    random = np.random.default_rng(5)
    action = takes.with_rests(takes.waves(random, 81), 20)
    episodes = [{"action": action, "top": takes.filmed(random, 100, frozen=range(50, end))} for end in (50, 90)]
    place = {"storage_options": s3.options}
    table = takes.recorded("s3://bucket/reviewed/robots.db/arm", episodes, videos=["top"], video_options=H264, **place)
    rows = pw.list_episodes(table, check=True, **place)
    assert (rows["frozen"].to_pylist(), rows["duplicate_of"].to_pylist()) == ([[], ["top"]], [None, 0])
    pw.mark_idle(table, **place)
    assert pw.list_episodes(pw.Source(table, where="is_idle IS TRUE", **place))["frames"].to_pylist() == [20, 20]


def test_a_video_without_an_index_and_a_table_without_numbers(tmp_path):
    random = np.random.default_rng(1)
    (tmp_path / "videos").mkdir()
    for name, frozen in (("a", range(0)), ("b", range(33, 50))):
        with av.open(str(tmp_path / f"videos/{name}.mkv"), "w") as video:
            stream = video.add_stream("libx264", 10, width=128, height=96, options={"preset": "veryfast"})
            for picture in takes.filmed(random, 60, frozen=frozen):
                video.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
            video.mux(stream.encode())
    table = pw.import_videos(tmp_path / "videos", tmp_path / "robots.db/films").table
    rows = pw.list_episodes(table, check=True)
    assert [len(names) for names in rows["frozen"].to_pylist()] == [0, 1]
    assert rows["duplicate_of"].to_pylist() == rows["idle_start"].to_pylist() == [None, None]


def test_depth_maps_nulls_and_bytes_that_are_no_pictures(tmp_path):
    random = np.random.default_rng(2)
    episodes = []
    for frozen in (range(0), range(5, 50)):
        depths = [picture[..., 0].astype(np.uint16) * 8 for picture in takes.filmed(random, 60, frozen=frozen)]
        columns = {"depth": [encode(depth) for depth in depths], "sound": [bytes(99)] * 60, "lost": [None] * 60}
        columns = {name: pa.array(values, pa.binary()) for name, values in columns.items()}
        episodes.append({"action": takes.waves(random, 60), **columns})
    assert checked(takes.written(tmp_path, episodes))[0] == {1: ["depth"]}


def test_a_damaged_video_is_named_and_the_others_are_checked(tmp_path):
    random = np.random.default_rng(3)
    table = tmp_path / "robots.db/arm"
    for frozen in (range(0), range(60)):
        episode = {"action": takes.waves(random, 60), "top": takes.filmed(random, 60, frozen=frozen)}
        takes.recorded(table, [episode], videos=["top"], video_options=H264)
        if not frozen:
            (path,) = table.rglob("*.video")
    data = path.read_bytes()
    path.write_bytes(data[:1200] + bytes(200) + data[1400:])
    with pytest.warns(pw.PaimonWindowsWarning, match="The camera 'top' was not checked in episode 0, as it cannot"):
        assert checked(table)[0] == {1: ["top"]}
