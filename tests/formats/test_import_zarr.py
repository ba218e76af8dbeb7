"""Replay buffers, in Zarr or in flat HDF5, give the values that their own libraries read."""

import json
import shutil

import h5py
import imagecodecs
import numpy as np
import pytest
import zarr
from imagecodecs.numcodecs import Jpeg2k, Jpegxl, register_codecs

import paimon_windows as pw
from paimon_windows.formats.arrays import recording
from tests.support.recordings import assert_frames, companion, video
from tests.support.tables import noise

ENDS = [3, 8, 12]
register_codecs(verbose=False)


def arrays(count=12):
    return {
        "action": np.arange(1, 1 + 2 * count, dtype="f4").reshape(-1, 2),
        "camera0_rgb": noise(0, (count, 16, 24, 3)),
    }


def write_buffer(path, data=None, ends=ENDS, version=2, codec=None):
    root = zarr.open_group(path, mode="w", zarr_format=version)
    root.create_array("meta/episode_ends", data=np.array(ends))
    for name, values in (data or arrays()).items():
        options = {"compressors": codec} if codec and values.ndim == 4 else {}
        root.create_array(
            f"data/{name}", data=values, chunks=(1 if values.ndim == 4 else 5, *values.shape[1:]), **options
        )
    return root


def frames_of(data, taken=(0, 1, 2), ends=ENDS):
    spans = [range([0, *ends][number], ends[number]) for number in taken]
    return [
        {name: each[row].transpose(2, 0, 1) if each.ndim == 4 else each[row] for name, each in data.items()}
        | {"episode_index": episode, "frame_index": frame}
        for episode, rows in enumerate(spans)
        for frame, row in enumerate(rows)
    ]


@pytest.mark.parametrize(
    ("version", "codec", "packing"),
    [(2, Jpegxl(level=90, lossless=False), "zip"), (2, Jpeg2k(level=40), "folder"), (3, None, "zip of the folder")],
)
def test_versions_codecs_and_archives(tmp_path, monkeypatch, version, codec, packing):
    monkeypatch.setattr(recording, "CHUNK_BYTES", 3000)
    root = write_buffer(path := tmp_path / "cups.zarr", version=version, codec=codec)
    root.attrs.update(fps=10, robot={"arm": "ur5"})
    root.create_array("meta/score", data=np.array([0.5, 1, 2]))
    expected = frames_of({name: root[f"data/{name}"][:] for name in arrays()})
    if packing != "folder":
        shutil.make_archive(path, "zip", *([path] if packing == "zip" else [tmp_path, path.name])), shutil.rmtree(path)
    result = pw.import_zarr(tmp_path, table := tmp_path / "robots.db/arm")
    assert_frames(table, expected)
    assert (result.fps, eval(result.call).columns) == (10, ["action", "camera0_rgb"])
    assert "taken to be RGB" in result.notes[0]
    assert companion(table, "info")["files"][0]["attributes"] == {"fps": 10, "robot": {"arm": "ur5"}}
    assert pw.WindowDataset(pw.Source(table, where="score > 0.7")).episode_lengths == [5, 4]


@pytest.mark.parametrize("name", ["imagecodecs_jpegxl", "numcodecs.imagecodecs_jpeg2k"])
def test_pictures_codecs_in_version_3_with_text_and_shards(tmp_path, name):
    data = arrays()
    root = write_buffer(path := tmp_path / "buffer", {"camera0_rgb": data["camera0_rgb"]}, version=3)
    root.create_array("data/action", data=data["action"], chunks=(2, 2), shards=(6, 2))
    root.create_array("data/note", shape=(12,), dtype=str)[:] = data["note"] = np.array([f"é {n}" for n in range(12)])
    described = json.loads((file := path / "data/camera0_rgb/zarr.json").read_text())
    file.write_text(json.dumps(described | {"codecs": [{"name": name, "configuration": {}}]}))
    for row, picture in enumerate(data["camera0_rgb"]):
        encode = imagecodecs.jpegxl_encode if "xl" in name else imagecodecs.jpeg2k_encode
        (path / f"data/camera0_rgb/c/{row}/0/0/0").write_bytes(encode(picture[..., ::-1].copy()))
    pw.import_zarr(path, tmp_path / "arm", channels="BGR")
    assert_frames(tmp_path / "arm", frames_of(data))


def test_videos_beside_the_store_by_count_or_by_time(tmp_path):
    times = 1.7e9 + np.concatenate([100 * n + np.arange(length) / 10 for n, length in enumerate((3, 5, 4))])
    write_buffer(tmp_path / "in/replay_buffer.zarr", data := {"action": arrays()["action"], "timestamp": times})
    shown = {"camera_0": [], "wrist": []}
    for episode, length in enumerate((3, 5, 4)):
        (folder := tmp_path / f"in/videos/{episode}").mkdir(parents=True)
        for name, file, step in (("camera_0", "0.mp4", 3), ("wrist", "wrist.mp4", 1)):
            content, pictures = video(episode + step, step * length)
            (folder / file).write_bytes(content)
            shown[name] += [np.asarray(picture).transpose(1, 2, 0) for picture in pictures[::step]]
    data |= {name: np.array(pictures) for name, pictures in shown.items()}
    assert "first frame at or after" in pw.import_zarr(tmp_path / "in", tmp_path / "all").notes[0]
    assert_frames(tmp_path / "all", frames_of(data))

    (tmp_path / "in/videos/0/wrist.mp4").unlink()
    (tmp_path / "in/videos/1/0.mp4").write_bytes(video(0, 9)[0])
    with pytest.warns(pw.PaimonWindowsWarning, match="left out"):
        result = pw.import_zarr(tmp_path / "in", tmp_path / "some", on_error="skip")
    assert ["lacks" in result.skipped[0], "before the last step at 0.4 s" in result.skipped[1]] == [True, True]
    assert_frames(tmp_path / "some", frames_of(data, [2]))
    assert pw.import_zarr(tmp_path / "in", tmp_path / "blind", skip="videos").frames == 12


def test_lost_and_damaged_chunks_and_ends_that_do_not_fit(tmp_path):
    write_buffer(path := tmp_path / "a.zarr", ends=[3, 3, 8, 10, 14], codec=Jpegxl())
    (path / "data/camera0_rgb/4.0.0.0").unlink()
    (path / "data/camera0_rgb/9.0.0.0").write_bytes(b"junk")
    with pytest.raises(pw.DataError, match="no data for 1 of the 5 frames of 'camera0_rgb'"):
        pw.import_zarr(path, tmp_path / "holed", episodes=[0, 2])
    with pytest.warns(pw.PaimonWindowsWarning, match="left out episode 1..4"):
        result = pw.import_zarr(path, tmp_path / "arm", on_error="skip")
    causes = [
        "has no frames",
        "no data for 1 of the 5 frames",
        "cannot be read as Zarr",
        "has 4 frames, but 'action' has 2",
    ]
    assert all(cause in reason for cause, reason in zip(causes, result.skipped.values(), strict=True))
    assert_frames(tmp_path / "arm", frames_of(arrays(), [0]))


def test_zeros_that_zarr_does_not_store_come_in_where_they_can_be_meant(tmp_path):
    data = arrays() | {"no_camera": np.zeros((12, 16, 24, 3), "u1"), "mask": noise(1, (12, 16, 24, 1))}
    data["action"][:5] = data["mask"][3:6] = 0
    write_buffer(path := tmp_path / "a.zarr", data)
    assert not (path / "data/action/0.0").exists()
    assert_frames(pw.import_zarr(path, tmp_path / "arm", on_error="skip").table, frames_of(data))


def described(name, **changes):
    def change(path):
        file = path / name / ".zarray"
        file.write_text(json.dumps(json.loads(file.read_text()) | changes))

    return change


FAULTS = {
    "pickle": (described("data/action", compressor={"id": "pickle"}), "'data/action' cannot be read.*pickle.*--skip"),
    "unknown codec": (described("data/action", compressor={"id": "mystery"}), "cannot be read as Zarr.*mystery"),
    "shorter": (described("data/action", shape=[11, 2]), "'data/action' has 11 rows"),
    "huge chunks": (described("data/action", chunks=[10**10, 2]), "over 1 GiB"),
    "huge list": (described("meta/episode_ends", shape=[10**12]), "over 64 MiB"),
    "falling": (lambda path: zarr.open(path / "meta/episode_ends").__setitem__(1, 2), "must rise"),
    "no hidden files": (lambda path: [each.unlink() for each in list(path.rglob(".z*"))], "hidden files"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named(tmp_path, fault):
    write_buffer(path := tmp_path / "a.zarr")
    FAULTS[fault][0](path)
    with pytest.raises(pw.DataError, match=f"a.zarr.*{FAULTS[fault][1]}"):
        pw.import_zarr(path, tmp_path / "robots.db/arm")
    assert list(tmp_path.glob("robots.db/*")) == []


def test_flat_hdf5_by_ends_or_the_flags_of_d4rl(tmp_path):
    def imported(stored, **arguments):
        with h5py.File(path := tmp_path / "flat.h5", "w") as file:
            file.update(stored)
        return pw.import_hdf5(path, tmp_path / str(len(list(tmp_path.iterdir()))), **arguments).table

    data = arrays()
    buffer = {f"data/{name}": values for name, values in data.items()}
    assert_frames(imported(buffer | {"meta/episode_ends": ENDS}, episodes=[2, 0]), frames_of(data, [0, 2]))
    with pytest.warns(pw.PaimonWindowsWarning, match="last 4 rows .* belong to no episode"):
        assert_frames(imported(data | {"episode_ends": ENDS[:2]}), frames_of(data, [0, 1]))
    flags = {"terminals": np.arange(12) == 2, "timeouts": np.arange(12) == 7}
    assert_frames(imported(data | flags), frames_of(data | flags))
    assert_frames(imported(data | flags, episodes_by="file"), frames_of(data, [0], [12]))
