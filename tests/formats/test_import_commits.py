"""Where an import writes, what it refuses, and what a reader sees when it fails or is killed."""

import json
import re
import shlex
import shutil
from contextlib import suppress

import pyarrow as pa
import pytest
from click.testing import CliRunner

import paimon_windows as pw
from paimon_windows.cli.main import main
from paimon_windows.writing.appends import parts
from tests.formats.test_import_hdf5 import write_aloha, write_robomimic
from tests.formats.test_import_rosbag import robot
from tests.formats.test_import_zarr import write_buffer
from tests.support.programs import ROOT, code, finish
from tests.support.recordings import assert_frames, change_info, change_rows, companion, joined, video, write_lerobot
from tests.support.servers import SECRET
from tests.support.tables import Table
from tests.support.writable_catalog import writable_catalog


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """A folder with the datasets a, b and c, and the warehouse w that has imported a; and the frames of each."""
    folder = tmp_path_factory.mktemp("inputs")
    frames = {
        "a": write_lerobot(folder / "a", "v3.0", (2, 3), ("pick", "place"), 0),
        "b": write_lerobot(folder / "b", "v2.1", (3, 2), ("wipe", "pick"), 1),
        "c": write_lerobot(folder / "c", "v3.0", (2,), ("pour",), 2),
    }
    pw.import_lerobot(folder / "a", folder / "w/robots.db/arm")
    return folder, frames


@pytest.fixture
def frames(inputs, tmp_path, monkeypatch):
    shutil.copytree(inputs[0], tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return inputs[1]


ARM = "w/robots.db/arm"


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def state(**changes):
    return lambda info: info["features"]["state"].update(changes)


REFUSALS = {
    "joints": (
        state(names=["lift", "pan", "grip"]),
        r"'state' is .*\['pan', 'lift', 'grip'\] in the table, but .*'lift'",
    ),
    "dtype": (state(dtype="float64"), "'state' is float32 .* but float64"),
    "camera": (lambda info: info["features"]["top"].update(shape=[8, 8, 3]), r"'top' is video \[16,32,3\]"),
    "column": (lambda info: info["features"].pop("wrist"), "only the table has 'wrist'"),
    "fps": (lambda info: info.update(fps=25), "its fps is 25, but the table's is 30"),
}


@pytest.mark.parametrize("difference", REFUSALS)
def test_an_append_of_another_schema_or_fps_changes_nothing(frames, tmp_path, difference):
    change_info(tmp_path / "b", REFUSALS[difference][0])
    before = files(tmp_path / "w")
    with pytest.raises(pw.TableError, match=REFUSALS[difference][1]):
        pw.import_lerobot("b", ARM, append=True)
    assert files(tmp_path / "w") == before


def test_a_late_failure_takes_back_its_files(frames, tmp_path, monkeypatch):
    monkeypatch.setattr(parts.Part, "ends_before", lambda *_, **__: True)
    change_info(tmp_path / "b", lambda info: info.update(total_frames=9))
    before = files(tmp_path / "w")
    with pytest.raises(pw.DataError, match="total_frames"):
        pw.import_lerobot("b", ARM, append=True)
    assert files(tmp_path / "w") == before


def test_what_is_not_ours_is_never_touched(frames, tmp_path):
    Table(tmp_path / "w", pa.schema({"x": pa.int64()}), name="robots.empty")
    shutil.copytree(ARM, "w/robots.db/copy")
    shutil.copytree(f"{ARM}__tasks", "w/robots.db/gone__tasks")
    before = files(tmp_path)
    for table, append, message in [
        (ARM, False, "already exists.*--append"),
        ("w/robots.db/empty", False, "already exists"),
        ("w/robots.db/empty", True, "schemas differ"),
        ("w/robots.db/copy", True, "robots.arm__tasks.*copied without its companions"),
        ("w/robots.db/gone", False, "needs the name .*gone__tasks"),
        ("a", False, "exists and is no Paimon table"),
        ("a/meta/info.json", True, "exists and is no Paimon table"),
    ]:
        with pytest.raises(pw.TableError, match=message):
            pw.import_lerobot("b", table, append=append)
    for table, catalog in [
        ("arm", {"warehouse": "w"}),
        ("robots.arm$branch_b", {"warehouse": "w"}),
        ("s3://bucket", None),
    ]:
        with pytest.raises(pw.ArgumentError, match="cannot name a table to write"):
            pw.import_lerobot("b", table, catalog=catalog)
    assert files(tmp_path) == before


# Imports b into a copy of the warehouse and is killed at its first step; into another copy, at its second; and so on.
KILLER = """
    import itertools, os, shutil, signal, sys
    import paimon_windows as pw
    from pypaimon.filesystem.local_file_io import LocalFileIO
    import pypaimon.write.file_store_commit, pypaimon.write.write_builder, pypaimon.table.file_store_table

    def fatal(owner, name, marks, steps):
        def call(*paths):
            if any(mark in str(paths[-1]) for mark in marks) and next(steps) == 0:
                os.kill(os.getpid(), signal.SIGKILL)
            return real(*paths)

        real = getattr(owner, name)
        setattr(owner, name, call)

    for table in ("arm", "new"):
        for step in itertools.count():
            shutil.copytree("w", warehouse := f"killed/{table}-{step}")
            if not (child := os.fork()):
                steps = itertools.count(-step)
                marks = ["new/schema", "tasks/schema"] if table == "new" else ["tasks/snapshot/"]
                marks += [f"{table}/snapshot/"]
                fatal(os, "link", marks, steps)
                fatal(LocalFileIO, "new_output_stream", ["arm/manifest/manifest-list", ".index"], steps)
                pw.import_lerobot("b", f"{warehouse}/robots.db/{table}", append=table == "arm")
                os._exit(0)
            if (status := os.waitpid(child, 0)[1]) != signal.SIGKILL:
                assert status == 0
                shutil.rmtree(warehouse)
                break
"""


@pytest.mark.slow
def test_a_killed_import_shows_nothing_and_another_can_follow(frames, tmp_path):
    finish(code(KILLER))
    appends, firsts = (sorted(tmp_path.glob(f"killed/{table}-*")) for table in ("arm", "new"))
    assert (len(appends), len(firsts)) == (4, 4)
    for table in (warehouse / "robots.db/arm" for warehouse in appends):
        assert_frames(table, frames["a"])
        pw.import_lerobot("c", table, append=True)
        assert_frames(table, joined(frames["a"], frames["c"]))
        assert [row["dataset_to_index"] for row in companion(table, "episodes")] == [2, 5, 7]
        assert (companion(table, "info")["total_frames"], companion(table, "stats")["state"]["count"]) == (7, [7])
    for table in (warehouse / "robots.db/new" for warehouse in firsts):
        with suppress(pw.TableError):  # it was killed before it had a schema
            assert len(pw.WindowDataset(table)) == 0
        pw.import_lerobot("c", table)
        assert_frames(table, frames["c"])
        assert companion(table, "info")["total_frames"] == 2
        assert companion(table, "stats") == json.loads((tmp_path / "c/meta/stats.json").read_text())


def test_the_command_writes_to_s3_and_prints_a_call_without_the_secret(frames, s3):
    options = [f"--storage-option={key}={value}" for key, value in s3.options.items()]
    table, videos = "s3://bucket/imports/films.db/clips", "b/videos/chunk-000/top"
    failed, done = (
        CliRunner().invoke(main, ["import", "videos", *paths, table, *options])
        for paths in ([videos, "c/meta/info.json"], [videos])
    )
    assert (failed.exit_code, done.exit_code) == (1, 0), done.output
    assert "Importing" in done.stderr
    assert done.stdout.startswith(f"Imported 5 frames at 30 fps into {table}, as episodes 0 to 1.")
    assert "'s3.secret-key': '***'" in done.stdout
    assert SECRET not in failed.output + done.output
    assert_frames(table, [{"video": row["top"]} for row in frames["b"]], s3.options)


def test_a_rest_catalog_and_a_commit_whose_answer_is_lost(frames, tmp_path):
    change_rows(tmp_path / "c/data/chunk-000/file-000.parquet", lambda rows: rows[:1])
    with writable_catalog(tmp_path / "rest", lost_answers=["arm"]) as catalog:
        with pytest.raises(pw.DataError, match="has 1 rows"):
            pw.import_lerobot("c", "robots.arm", catalog=catalog)
        assert list(tmp_path.rglob("rest/*/*/bucket-0/*")) == []
        pw.import_lerobot("a", "robots.arm", catalog=catalog)
        assert "dummy-token" not in repr(pw.import_lerobot("b", "robots.arm", catalog=catalog, append=True))
    assert_frames("rest/robots.db/arm", joined(frames["a"], frames["b"]))


def test_the_command_writes_to_a_catalog(frames):
    words = ["import", "videos", "b/videos/chunk-000/top", "films.v1.0", "--catalog", "warehouse=new/w", "--json"]
    results = [json.loads(CliRunner().invoke(main, words + more).stdout) for more in ([], ["--append", "--again"])]
    assert [result["episodes"] for result in results] == [[0, 1], [2, 3]]
    assert len(eval(results[1]["call"])) == len(pw.WindowDataset("new/w/films.db/v1.0")) == 10


def test_the_manuals_commands_and_example_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, day in enumerate(("monday", "tuesday")):
        write_lerobot(tmp_path / "datasets" / day, "v3.0", (2, 3), ("open the drawer", "pick the cube"), seed)
    for folder in ("aloha", "footage"):
        (tmp_path / folder).mkdir()
    write_aloha(tmp_path / "aloha/episode_0.hdf5", 3)
    write_robomimic(tmp_path / "lift.hdf5", {0: 2, 1: 4}, {"train": ["demo_1"]})
    (tmp_path / "footage/0.mp4").write_bytes(video(1, 5)[0])
    write_buffer(tmp_path / "buffer"), shutil.make_archive("cups.zarr", "zip", "buffer")
    robot().write(tmp_path / "bags/0")
    found = re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / "docs/importing.md").read_text(), re.DOTALL | re.MULTILINE)
    blocks = dict(reversed(found))
    lengths = []
    for line in blocks["sh"].splitlines():
        result = CliRunner().invoke(main, shlex.split(line)[1:])
        assert result.exit_code == 0, result.output
        exec(result.stdout.partition("\n")[2], names := {})
        lengths.append(len(names["dataset"]))
    assert lengths == [5, 10, 3, 4, 8, 4, 5]
    exec(blocks["python"], {})


def test_after_a_failed_first_import_one_with_other_columns_can_follow(frames, tmp_path):
    change_info(tmp_path / "b", lambda info: info.update(total_frames=9))
    with pytest.raises(pw.DataError, match="total_frames"):
        pw.import_lerobot("b", "w/robots.db/new")
    assert pw.import_lerobot("c", "w/robots.db/new", skip=["wrist"]).frames == 2
