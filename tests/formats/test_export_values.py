"""`export_lerobot`: derived columns, nulls, deep pictures and rates. No value is invented, and none is lost unsaid."""

import io
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tifffile
from PIL import Image

import paimon_windows as pw
from paimon_windows.formats.lerobot.exporting import writer
from paimon_windows.table.blobs.reader import BlobReader
from tests.support.every_column import DERIVED, derived_value, table_with_every_column
from tests.support.exports import export, meta, read_folder
from tests.support.tables import Table, encode, noise


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """No test changes it. Only its first two episodes have stored frames and derived columns."""
    return table_with_every_column(tmp_path_factory.mktemp("every"))


@pytest.mark.parametrize("format", ["3.0", "2.1"])
def test_derived_columns_keep_their_dtypes_and_shapes_and_are_read_in_parts(table, tmp_path, format, monkeypatch):
    monkeypatch.setattr(writer, "_GROUP_PIXELS", 1)
    counts, values = [], BlobReader.values
    monkeypatch.setattr(BlobReader, "values", lambda *given: counts.append(len(given[2])) or values(*given))
    result, _ = export(pw.Source(table, episodes=[0, 1]), tmp_path / "out", format=format)
    assert set(counts) == {1}
    assert result.left_out == {"thumbnail": "LeRobot has no type for bytes"}

    features, rows = meta(tmp_path / "out", "info.json")["features"], read_folder(tmp_path / "out")
    assert sum(feature["dtype"] in ("image", "video") for feature in features.values()) == 1
    statistics = meta(tmp_path / "out", "stats.json")
    for name, (dtype, shape) in DERIVED.items():
        expected = np.array([derived_value(name, row["episode_index"], row["frame_index"]) for row in rows])
        assert features[name] == {
            "dtype": dtype.replace("bfloat16", "float32"),
            "shape": [*shape] or [1],
            "names": None,
        }
        assert np.array_equal([row[name] for row in rows], expected), name
        if len(shape) == 2:
            observations = expected.reshape(-1, shape[-1]) if format == "3.0" else expected
            assert np.allclose(statistics[name]["std"], observations.std(0))
            assert np.allclose(statistics[name]["q10"], np.quantile(observations, 0.1, 0))
            assert statistics[name]["count"] == [len(rows)]
    field = pq.read_schema(next((tmp_path / "out" / "data").rglob("*.parquet"))).field("mask")
    assert "Array2D" in (getattr(field.type, "extension_name", None) or str(field.metadata))


def test_what_only_some_episodes_have_derived_is_refused_until_it_is_left_out(table, tmp_path):
    for kept in ("mask", "score"):
        with pytest.raises(pw.ArgumentError, match=rf"'{kept}' is missing in .* episode 2, .*--episodes 0\.\.1 "):
            export(table, tmp_path / "out", skip=DERIVED.keys() - {kept})
    with pytest.raises(pw.ArgumentError, match=r"Some frames also lack 'cluster', .* 'latent'\."):
        export(table, tmp_path / "out")
    with pytest.raises(pw.ArgumentError, match=r"skip names 'maks'.*'mask'"):
        export(table, tmp_path / "out", skip="maks")
    assert not list(tmp_path.iterdir())

    result, _ = export(table, tmp_path / "out", skip=[*DERIVED, "thumbnail"])
    assert (result.frames, result.left_out) == (9, {})
    assert not DERIVED.keys() & read_folder(tmp_path / "out")[0].keys()
    result, _ = export(pw.Source(table, episodes=[2]), tmp_path / "last")
    assert result.left_out.keys() == {*DERIVED, "thumbnail", "success"}


def test_an_export_with_derived_columns_is_imported_again(table, tmp_path):
    result, _ = export(pw.Source(table, episodes=[0, 1]), tmp_path / "out")
    again = pw.import_lerobot(tmp_path / "out", tmp_path / "robots.db" / "again").table
    numbers = [name for name, (dtype, _) in DERIVED.items() if dtype != "string"]
    for sample in pw.WindowDataset(again, columns=numbers)[:]:
        for name in numbers:
            assert np.array_equal(sample[name][0], derived_value(name, sample["episode_index"], sample["frame_index"]))

    first = shutil.copytree(table.parent, tmp_path / "first.db") / table.name
    back = {name: column for column, name in result.renamed.items()}
    with pytest.raises(pw.TableError, match="'score' is computed in the table.*--skip"):
        pw.import_lerobot(tmp_path / "out", first, append=True, rename=back)
    appended = pw.import_lerobot(tmp_path / "out", first, append=True, again=True, rename=back, skip=list(DERIVED))
    assert appended.episodes == range(3, 5)


def test_a_null_is_no_number_and_is_refused_where_no_nan_can_be(tmp_path):
    labels = {"grade": [2**53], "stamp": [2**53 + 1], "observation.load": [1.5], "subtask_index": [0]}
    table = table_of_frames(tmp_path, [{name: [None] for name in labels}, labels])
    with pytest.raises(pw.ArgumentError, match=r"'stamp' is missing .* too long for a float"):
        export(table, tmp_path / "out", fps=10, skip="observation.load")
    with pytest.raises(pw.ArgumentError, match=r"'observation.load' is missing .* a policy reads it.*--episodes 1 "):
        export(table, tmp_path / "out", fps=10, skip="stamp")
    export(table, tmp_path / "out", fps=10, skip=["stamp", "observation.load"])
    first, second = read_folder(tmp_path / "out")
    assert np.isnan(first["grade"])
    assert (first["subtask_index"], second["subtask_index"], second["grade"]) == (-1, 0, 2**53)


def tiff(picture):
    encoded = io.BytesIO()
    tifffile.imwrite(encoded, picture, photometric="rgb" if picture.ndim == 3 else "minisblack")
    return encoded.getvalue()


def table_of_frames(folder, episodes, name="db.frames"):
    """Each episode is a dict of columns."""
    rows = [
        {"episode_index": number, "frame_index": frame} | dict(zip(episode, values, strict=True))
        for number, episode in enumerate(episodes)
        for frame, values in enumerate(zip(*episode.values(), strict=True))
    ]
    return Table(folder, pa.Table.from_pylist(rows).schema, name=name).write(rows).path


def test_colours_of_any_depth_get_8_bits_and_depth_is_known_as_depth(tmp_path):
    colours, metres = noise(0, (2, 3, 16, 16, 3)), noise(1, (2, 3, 16, 16)) / 64
    colours[0] = 0  # so that the first episode does not show what white is
    palette = io.BytesIO()
    Image.fromarray(colours[1, 0]).quantize(8).save(palette, "PNG")
    cameras = {
        "to_255": colours.astype(np.float32),
        "to_1": colours / 255,
        "deep": colours.astype(np.uint16) * 256,
        "normals": colours / 255 - 1,
        "halves": metres.astype(np.float16),
        "millimetres": (metres * 1000).astype(np.uint16),
    }
    episodes = [{name: map(tiff, each[number]) for name, each in cameras.items()} for number in range(2)]
    table = table_of_frames(tmp_path, [each | {"palette": [palette.getvalue()] * 3} for each in episodes])
    result, said = export(table, tmp_path / "out", fps=10)
    assert list(result.left_out) == ["normals"]
    assert [line for line in said.splitlines() if "rounded" in line] == [
        "The colours of 'deep' are rounded to 8 bits, which is all that LeRobot has."
    ]

    rows = read_folder(tmp_path / "out")
    found = {name: np.array([row[name].transpose(1, 2, 0) for row in rows]) for name in rows[0].keys() & cameras}
    assert all(np.array_equal(found[name], np.concatenate(colours)) for name in ("to_255", "to_1"))
    assert np.array_equal(found["deep"], np.rint(np.concatenate(cameras["deep"]) / 257))
    assert all(np.array_equal(found[name][..., 0], np.concatenate(cameras[name])) for name in ("halves", "millimetres"))
    assert np.array_equal(rows[0]["palette"].transpose(1, 2, 0), Image.open(palette).convert("RGB"))
    features, statistics = meta(tmp_path / "out", "info.json")["features"], meta(tmp_path / "out", "stats.json")
    depth = [name for name, feature in features.items() if feature.get("info", {}).get("is_depth_map")]
    assert depth == ["observation.images.halves", "observation.images.millimetres"]
    assert np.allclose(np.ravel(statistics["observation.images.to_255"]["mean"]), colours.mean((0, 1, 2, 3)) / 255)
    assert np.allclose(statistics["observation.images.halves"]["mean"], metres.mean())


@pytest.mark.parametrize(
    ("last", "message"), [([0.5] * 3, "some episodes count up to 1"), ([9, 9, 300], "frame_index=2: its values run")]
)
def test_colours_that_do_not_keep_to_one_range_are_refused(tmp_path, last, message):
    episodes = [{"top": [tiff(np.full((4, 4, 3), each, "f4")) for each in levels]} for levels in ([9] * 3, last)]
    with pytest.raises(pw.DataError, match=f"episode_index=1.*{message}"):
        export(table_of_frames(tmp_path, episodes), tmp_path / "out", fps=10)


def test_what_came_after_the_action_is_no_observation(tmp_path):
    columns = {"obs/top": [encode(noise(0))], "next_obs/top": [encode(noise(1))], "observation/next_obs/pose": [1.0]}
    export(table_of_frames(tmp_path, [columns]), tmp_path / "out", fps=10)
    features = meta(tmp_path / "out", "info.json")["features"]
    assert [name for name in features if name.startswith("observation")] == ["observation.images.top"]


@pytest.mark.parametrize(("column", "unit"), [("timestamp", 1.0), ("timestamp", 1000.0), ("time_ns", 10**9)])
def test_another_fps_keeps_the_speed(tmp_path, column, unit):
    seconds = np.arange(90) / 30 + np.random.default_rng(0).random(90) / 500
    episodes = [{column: ((1.7e9 + pace * seconds) * unit).astype(type(unit)).tolist()} for pace in (1, 1.04, 2)]
    table = table_of_frames(tmp_path, [each | {"step": range(90)} for each in episodes])
    usual = pw.Source(table, episodes=[0])
    with pytest.raises(pw.ArgumentError, match="times show 30 a second"):
        export(usual, tmp_path / "out")
    for fps in (10, 25, 60):
        result, said = export(table, tmp_path / str(fps), fps=fps)
        rows = read_folder(tmp_path / str(fps))
        for episode, pace in enumerate((1, 1.04, 2)):
            elapsed = pace * (seconds - seconds[0])
            rounding = 0 if column == "time_ns" else 2e-4
            steps = np.array([row["step"] for row in rows if row["episode_index"] == episode])
            assert 0 <= int((elapsed[-1] + rounding) * fps) + 1 - len(steps) <= 1
            # There is one phase at which each tick comes at or after its frame, and before the next.
            ticks = np.arange(len(steps)) / fps
            earliest = (elapsed[steps] - ticks).max() - rounding
            latest = (np.append(elapsed, np.inf)[steps + 1] - ticks).min() + rounding
            assert earliest < min(latest, 1 / fps)
        assert "another speed" not in said and f"even clock of {fps} fps" in result.notes[0]
    assert export(usual, tmp_path / "own", fps=30)[0].frames == 90
    assert export(table, tmp_path / "without", fps=10, skip=column)[0].frames == 270


@pytest.mark.parametrize("format", ["3.0", "2.1"])
def test_a_policy_gets_floats_as_lerobot_rounds_its_statistics_otherwise(tmp_path, format):
    table = tmp_path / "robots.db" / "keys"
    frames = [
        {"action": np.int64([step, 2**40 + 1]), "observation.touch": step > 0, "observation.ns": 2**60, "count": step}
        for step in range(3)
    ]
    with pw.EpisodeWriter(table, fps=10) as robot:
        for frame in frames:
            robot.add_frame(frame)
        robot.end_episode()
    pw.derive(table, "observation.map", lambda batch: np.full((3, 200), 255, np.uint8), columns=["count"])
    export(table, tmp_path / "out", format=format)

    features = meta(tmp_path / "out", "info.json")["features"]
    dtypes = [features[name]["dtype"] for name in [*frames[0], "observation.map"]]
    expected = {"3.0": "float64 float32 int64 int64 float32", "2.1": "int64 bool int64 int64 uint8"}
    assert dtypes == expected[format].split()
    for frame, row in zip(frames, read_folder(tmp_path / "out"), strict=True):
        assert all(np.array_equal(row[name], value) for name, value in frame.items())
        assert np.array_equal(row["observation.map"], [255] * 200)
