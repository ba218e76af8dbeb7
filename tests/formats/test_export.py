"""`export_lerobot`: what a folder holds, for any selection of any kind of table; and what a failure leaves."""

import json
import random
import signal
from itertools import groupby

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import paimon_windows as pw
from paimon_windows.cli.main import main
from paimon_windows.formats.lerobot.exporting import layout, statistics, writer
from paimon_windows.table.snapshot import Snapshot
from paimon_windows.writing.appends import parts
from tests.support.episodes import add, record, shade, writer_for
from tests.support.exports import assert_rows, export, meta, read_folder, renumbered, with_short_names
from tests.support.programs import code, finish
from tests.support.recordings import JOINTS, assert_frames, change_info, change_rows, write_lerobot
from tests.support.tables import Table, noise, table_of
from tests.support.videos import encode_video, video_table

QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    """A table that no test changes, and its frames. Its videos are shared, and its task changes within an episode."""
    folder = tmp_path_factory.mktemp("imported")
    rows = write_lerobot(folder / "in", lengths=(4, 7, 5, 6))
    return pw.import_lerobot(folder / "in", folder / "robots.db" / "arm").table, rows


def assert_statistics(found, values, count, tolerance=1e-9):
    expected = {name: getattr(np, name)(values, 0) for name in ("min", "max", "mean", "std")}
    expected |= {name: np.quantile(values, share, 0) for name, share in QUANTILES.items()}
    assert found.keys() == {*expected, "count"}
    assert found["count"] == [count]
    for name, value in expected.items():
        assert np.shape(found[name]) == value.shape
        assert np.allclose(found[name], value, 0, tolerance), name


@pytest.mark.parametrize("format", ["3.0", "2.1"])
def test_a_selection_comes_back_through_an_import(imported, tmp_path, format):
    table, rows = imported
    source = pw.Source(table, episodes=[1, 3], where="frame_index != 2")
    result, said = export(source, tmp_path / "out", format=format)
    expected = renumbered([row for row in rows if row["episode_index"] in (1, 3) and row["frame_index"] != 2])
    assert (result.source_episodes, result.frames, result.fps) == ([1, 1, 3, 3], 11, 30)
    assert "gaps in episode 1, 3" in said
    assert_rows(read_folder(tmp_path / "out"), expected)
    cameras = {name: f"observation.images.{name}" for name in ("top", "wrist", "still")}
    assert result.renamed == {"3.0": cameras | {"state": "observation.state"}, "2.1": {}}[format]
    features = meta(tmp_path / "out", "info.json")["features"]
    assert features[result.renamed.get("state", "state")] == {"dtype": "float32", "shape": [3], "names": JOINTS}
    back = {name: column for column, name in result.renamed.items()}
    again = pw.import_lerobot(tmp_path / "out", tmp_path / "robots.db" / "again", rename=back).table
    assert_frames(again, [{name: row[name] for name in row if name != "source_episode"} for row in expected])
    former = pw.WindowDataset(again, columns=["source_episode"])[:]
    assert [int(each["source_episode"]) for each in former] == [row["source_episode"] for row in expected]


def exported_keys(source, folder, **arguments):
    export(source, folder, **arguments)
    return [(row["episode_index"], row["frame_index"], int(row["take"])) for row in read_folder(folder)]


def test_episodes_whose_rows_lie_anywhere_in_several_splits_come_whole_and_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr("paimon_windows.table.snapshot.BATCH_BYTES", 1)  # so that a split is read from its start again
    keys = [(episode, frame, 10 * episode + frame) for episode in range(3) for frame in range(5)]
    rows = [dict(zip(("episode_index", "frame_index", "take"), each, strict=True)) for each in keys]
    random.Random(0).shuffle(rows)
    table = table_of(tmp_path, "scattered", rows, files=3)
    assert exported_keys(table.path, tmp_path / "out", fps=10) == keys


def test_a_long_episode_that_a_writer_has_cut_into_splits_is_one_episode(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "MOST_HELD_BYTES", 1)
    record(arm := tmp_path / "robots.db/arm", [4, 5], length=70, has_video=False, commit_every=2)
    assert len(pw.Source(arm).open().plan(["take"])) == 4
    expected = [(episode, frame, 4 + episode) for episode in range(2) for frame in range(70)]
    assert exported_keys(arm, tmp_path / "out") == expected


@pytest.mark.parametrize("format", ["3.0", "2.1"])
def test_statistics_are_those_of_the_exported_frames(imported, tmp_path, format, monkeypatch):
    monkeypatch.setattr(layout, "_LISTED_AT_ONCE", 2)
    monkeypatch.setattr(layout, "DATA_MEGABYTES", 0)
    monkeypatch.setattr(layout, "CHUNK_FILES", 2)
    monkeypatch.setattr(writer, "_GROUP_PIXELS", 200)
    result, _ = export(pw.Source(imported[0], where="episode_index > 0"), folder := tmp_path / "out", format=format)
    rows = read_folder(folder)
    assert_rows(rows, renumbered(imported[1][4:]))
    if format == "3.0":
        listed = pq.read_table(folder / "meta/episodes/chunk-000/file-000.parquet").to_pylist()
    else:
        listed = [
            {f"stats/{name}/{key}": value for name, found in each["stats"].items() for key, value in found.items()}
            for each in meta(folder, "episodes_stats.jsonl")
        ]
    parts = [list(part) for _, part in groupby(rows, lambda row: row["episode_index"])]
    for name in ("state", "grid", "done", "index", "timestamp", "source_episode", "top", "still"):

        def values(part, name=name):
            stacked = np.array([np.atleast_1d(row[name]) for row in part], np.float64)
            if stacked.ndim == 4:
                return np.moveaxis(stacked, 1, 3).reshape(-1, 3, 1, 1) / 255
            return stacked.reshape(-1, stacked.shape[-1]) if format == "3.0" else stacked

        tolerance = 0.02 if name in ("top", "still") else 1e-9  # whose quantiles are those of a sample
        assert_statistics(with_short_names(meta(folder, "stats.json"))[name], values(rows), len(rows), tolerance)
        prefix = f"stats/{result.renamed.get(name, name)}/"
        for part, entry in zip(parts, listed, strict=True):
            found = {key.rpartition("/")[2]: value for key, value in entry.items() if key.startswith(prefix)}
            assert_statistics(found, values(part), len(part))


def test_quantiles_past_the_room_for_them_are_close(monkeypatch):
    monkeypatch.setattr(statistics, "_KEPT_NUMBERS", 40_000)
    random = np.random.default_rng(0)
    episodes = [random.normal(number % 3, size=(random.integers(100, 9000), 2)) for number in range(40)]
    frames = sum(map(len, episodes))
    measured = statistics.DatasetStatistics(frames, "3.0")
    for values in episodes:
        measured.add_numbers("state", values)
    assert measured._totals["state"].sample.values.size < 41_000 < frames
    assert_statistics(measured.entries()["state"], np.concatenate(episodes), frames, 0.06)


def test_a_recording_has_its_labels_and_tasks_as_of_the_chosen_version(tmp_path):
    table = tmp_path / "robots.db" / "arm"
    record(table, [0, 1, 2, 3])
    pw.set_labels(table, {"episode_index": [0, 3], "success": [True, False], "score": [0.5, 2.0], "by": ["a", "b"]})
    pw.set_labels(table, {"episode_index": [2], "task": ["reworded"]})
    pw.delete_episodes(table, [1])
    with writer_for(table, videos=["top", "wrist"]) as recorder:
        add(recorder, 4, wrist=np.zeros((16, 16, 3), np.uint8))
    with pytest.raises(pw.ArgumentError, match=r"'wrist' is missing in .* episode 0, 2, 3, .*--skip.*--episodes 4 "):
        export(table, tmp_path / "out")
    assert "observation.images.wrist" in export(pw.Source(table, episodes=[4]), tmp_path / "last")[0].renamed.values()
    result, said = export(table, tmp_path / "out", skip="wrist")
    rows = read_folder(tmp_path / "out")
    assert all(abs(row["top"].mean() - shade(row["take"], row["frame_index"])) < 3 for row in rows)
    names = ["source_episode", "task", "success_is_null", "by", "by_is_null"]
    assert [[row[name] for name in names] for row in rows[::3]] == [
        [0, "task 0", False, "a", False],
        [2, "reworded", True, "", True],
        [3, "task 0", False, "b", False],
        [4, "task 1", True, "", True],
    ]
    assert np.array_equal([row["success"] for row in rows[::3]], [1, np.nan, 0, np.nan], equal_nan=True)
    assert np.array_equal([row["score"] for row in rows[::3]], [0.5, np.nan, 2, np.nan], equal_nan=True)
    assert_statistics(meta(tmp_path / "out", "stats.json")["score"], np.repeat([[0.5], [2]], 3, 0), 6)
    assert "'success_is_null'" in said
    assert (list(result.left_out), result.encoded) == ([], {})

    result, said = export(pw.Source(table, snapshot_id=4), tmp_path / "earlier")
    rows = read_folder(tmp_path / "earlier")
    assert [row["task"] for row in rows[::3]] == ["task 0", "task 1", "task 2", "task 0"]
    assert (said, {"success", "source_episode"} & rows[0].keys()) == ("", set())


def test_hdf5_gets_names_without_slashes_and_needs_an_fps(tmp_path):
    pictures, depth = noise(0, (5, 16, 16, 3)), noise(1, (5, 16, 16), np.uint16)
    with h5py.File(tmp_path / "demo.hdf5", "w") as file:
        file["action"], file["obs/qpos"], file["obs.qpos"] = np.ones((5, 2)), np.arange(5, dtype="u2"), np.ones((5, 1))
        file["obs/images/top"], file["obs/depth"] = pictures, depth
    table = pw.import_hdf5(tmp_path / "demo.hdf5", tmp_path / "robots.db" / "aloha").table
    with pytest.raises(pw.ArgumentError, match=r"needs a frame rate.*--fps \(fps=\)"):
        export(table, tmp_path / "out")
    result, _ = export(table, tmp_path / "new", fps=50)
    cameras = {"obs/images/top": "observation.images.top", "obs/depth": "observation.images.depth"}
    assert result.renamed == {"obs/qpos": "obs.qpos_", **cameras}
    result, said = export(table, tmp_path / "out", fps=50, format="2.1")
    assert result.renamed == {"obs/qpos": "obs.qpos_", "obs/images/top": "obs.images.top", "obs/depth": "obs.depth"}
    assert "no task" in said
    expected = [
        {"obs.qpos_": n, "obs.qpos": 1, "obs.images.top": pictures[n].transpose(2, 0, 1), "obs.depth": depth[n][None]}
        | {"task": ""}
        for n in range(5)
    ]
    assert_rows(read_folder(tmp_path / "out"), expected)
    assert meta(tmp_path / "out", "info.json")["features"]["obs.qpos_"]["dtype"] == "uint16"
    for new, old in zip(read_folder(tmp_path / "new"), expected, strict=True):
        assert np.array_equal(new["top"], old["obs.images.top"])
        assert np.array_equal(new["depth"], old["obs.depth"])


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6))])
def test_another_programs_table_in_any_order_with_a_lookup(tmp_path, seed):
    random = np.random.default_rng(seed)
    rows = [
        {"episode_index": episode, "frame_index": 10 + frame, "x": random.random(), "task": f"task {frame // 3}"}
        | {"timestamp": 100 + frame / 20, "points": [1.0] * frame, "sound": b"\1", "pose": {"x": 1}}
        for episode in (2, 5, 6, 9)
        for frame in range(random.integers(4, 9))
    ]
    shuffled = [rows[at] for at in random.permutation(len(rows))]
    table = Table(tmp_path, pa.Table.from_pylist(rows).schema).write(shuffled, files=3)
    grades = [{"episode_index": episode, "grade": episode % 4} for episode in (9, 2, 5)]
    grades = Table(tmp_path, pa.Table.from_pylist(grades).schema, name="db.grades").write(grades)
    source = pw.Source(table.path, where="grade > 0 AND x > 0.2", join=pw.Join(grades.path, "episode_index"))
    result, _ = export(source, tmp_path / "out")
    assert (result.fps, {"sound", "pose", "points"}) == (20, result.left_out.keys())
    kept = [row | {"grade": row["episode_index"] % 4} for row in rows if row["episode_index"] != 6 and row["x"] > 0.2]
    kept = [{name: row[name] for name in row if name not in result.left_out} for row in kept]
    assert_rows(read_folder(tmp_path / "out"), renumbered(kept))


def test_uneven_times_are_kept_beside_lerobots(tmp_path):
    rows = [{"episode_index": "a", "frame_index": n, "timestamp": time} for n, time in enumerate([0, 0.1, 0.23])]
    table = Table(tmp_path, pa.Table.from_pylist(rows).schema).write(rows)
    with pytest.raises(pw.ArgumentError, match="needs a frame rate"):
        export(table.path, tmp_path / "out")
    export(table.path, tmp_path / "out", fps=10)
    assert_rows(read_folder(tmp_path / "out"), [{"source_timestamp": t, "source_episode": "a"} for t in (0, 0.1, 0.23)])
    with pytest.raises(pw.DataError, match="frame_index=1: this frame is stored more than once"):
        export(table.write(rows[1:2]).path, tmp_path / "twice", fps=10)


def test_depth_and_language_keep_their_meaning(shared, tmp_path):
    table = pw.import_lerobot(shared / "lerobot" / "annotated", tmp_path / "robots.db" / "arm").table
    export(table, tmp_path / "out")
    again = pw.import_lerobot(tmp_path / "out", tmp_path / "robots.db" / "again").table
    depth = "observation.images.depth"
    first, second = (pw.WindowDataset(each, decode={depth: pw.EncodedImage(unit="mm")})[:] for each in (table, again))
    for one, other in zip(first, second, strict=True):
        assert all(np.array_equal(value, other[name]) for name, value in one.items())
    before, after = (meta(each, "stats.json")[depth] for each in (shared / "lerobot" / "annotated", tmp_path / "out"))
    assert np.allclose([before[name] for name in ("min", "mean")], [after[name] for name in ("min", "mean")], 0, 3)
    result, _ = export(table, tmp_path / "old", format="2.1")
    assert result.left_out.keys() == {depth, "language_persistent", "language_events"}


@pytest.mark.slow
def test_a_table_on_s3(s3, tmp_path):
    table = "s3://bucket/export/robots.db/arm"
    rows = write_lerobot(tmp_path / "in")
    pw.import_lerobot(tmp_path / "in", table, storage_options=s3.options)
    export(table, tmp_path / "out", storage_options=s3.options)
    assert_rows(read_folder(tmp_path / "out"), rows)


def test_only_the_splits_of_the_chosen_episodes_are_read(tmp_path, monkeypatch):
    record(table := tmp_path / "robots.db" / "arm", range(4), has_video=False)
    splits, read = [], Snapshot.read
    monkeypatch.setattr(Snapshot, "read", lambda *given: splits.append((given[0].path, given[1].key)) or read(*given))
    export(pw.Source(table, episodes=[2]), tmp_path / "out")
    own = [key for path, key in splits if path.endswith("/arm")]
    assert (len(own), len(set(own))) == (3, 1)


def test_the_command(imported, tmp_path):
    def run(*arguments):
        return CliRunner().invoke(main, ["export", "lerobot", imported[0], *map(str, arguments)])

    result = run(tmp_path / "a", "--episodes", "1..2", "--where", "task = 'pick'")
    assert "Exported 7 frames at 30 fps" in result.output
    assert "source_episode" in result.output
    kept = [row for row in imported[1] if row["episode_index"] in (1, 2) and row["task"] == "pick"]
    assert_rows(read_folder(tmp_path / "a"), renumbered(kept))
    result = run(tmp_path / "b", "--episodes", "3", "--format", "2.1", "--json")
    assert json.loads(result.stdout)["source_episodes"] == [3]
    for arguments, message in [
        ([tmp_path / "c", "--episodes", "3,4"], "episodes names 4, which"),
        ([tmp_path / "c", "--where", "frame_index > 99"], "filtered by where=, has no rows"),
        ([tmp_path / "c", "--feature", "action=stat"], "Did you mean 'state'"),
        (["s3://bucket/c"], "must be a path on this machine"),
    ]:
        result = run(*arguments)
        assert (result.exit_code, message in result.output) == (1, True), result.output
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b"]


def test_nothing_is_overwritten_and_a_failure_leaves_nothing(imported, tmp_path, monkeypatch):
    source, out, finish = pw.Source(imported[0], episodes=[0]), tmp_path / "out", writer.DatasetWriter.finish

    def interfering(self):
        with pytest.raises(pw.ArgumentError, match="Another export is writing"):
            export(source, out)
        out.mkdir()
        (out / "mine").write_text("kept")
        finish(self)

    monkeypatch.setattr(writer.DatasetWriter, "finish", interfering)
    with pytest.raises(pw.StorageError, match="out could not be written"):
        export(source, out)
    with pytest.raises(pw.ArgumentError, match="exists already"):
        export(source, out)
    assert [str(path.relative_to(tmp_path)) for path in sorted(tmp_path.rglob("*"))] == ["out", "out/mine"]


@pytest.mark.slow
@pytest.mark.parametrize("most_bytes", [1000, 8000])
def test_a_file_that_cannot_grow_is_an_error_and_leaves_nothing(tmp_path, most_bytes):
    table = video_table(tmp_path, {"top": encode_video(0, "h264 by a lossless old x264")}).path
    program = """
        import resource, sys
        from paimon_windows import export_lerobot
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[3]),) * 2)
        export_lerobot(*sys.argv[1:3], fps=30)
    """
    said = finish(code(program, table, tmp_path / "out", most_bytes), succeeds=False)
    assert "StorageError" in said.splitlines()[-1]
    assert "out could not be written" in said.splitlines()[-1]
    assert not list(tmp_path.glob("*out*"))


@pytest.mark.slow
def test_a_killed_export_leaves_no_dataset_and_can_be_run_again(imported, tmp_path):
    program = """
        import os, signal, sys
        import paimon_windows as pw
        from paimon_windows.formats.lerobot.exporting.layout import Format3
        Format3.write_texts = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        pw.export_lerobot(*sys.argv[1:])
    """
    process = code(program, imported[0], tmp_path / "out")
    process.communicate(timeout=200)
    assert process.returncode == -signal.SIGKILL
    assert list(tmp_path.rglob("*.mp4"))
    assert not list(tmp_path.rglob("info.json"))
    assert not (tmp_path / "out").exists()
    export(imported[0], tmp_path / "out", format="2.1")
    assert_rows(read_folder(tmp_path / "out"), imported[1])
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert not list(tmp_path.rglob("file-*"))


@pytest.mark.slow
def test_subtasks_keep_their_texts(tmp_path):
    write_lerobot(folder := tmp_path / "in", per_file=(3, 3, 3))
    change_info(folder, lambda info: info["features"].update(subtask_index=info["features"]["task_index"]))
    data = folder / "data/chunk-000/file-000.parquet"
    change_rows(data, lambda rows: [row | {"subtask_index": row["frame_index"] % 2} for row in rows])
    pq.write_table(pa.table({"subtask_index": [0, 1], "subtask": ["reach", "grasp"]}), folder / "meta/subtasks.parquet")
    export(pw.import_lerobot(folder, tmp_path / "robots.db" / "arm").table, tmp_path / "out")
    texts = pq.read_table(tmp_path / "out/meta/subtasks.parquet").to_pandas().index
    assert [texts[row["subtask_index"]] for row in read_folder(tmp_path / "out")[:3]] == ["reach", "grasp", "reach"]
