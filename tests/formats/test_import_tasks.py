"""An imported LeRobot table has `task` as a column and knows its fps, wherever it goes and however it grows."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from pypaimon import CatalogFactory

import paimon_windows as pw
from tests.support.recordings import change_info, joined, write_lerobot
from tests.support.resume import assert_resumes
from tests.support.tables import table_of

ARM = "w/robots.db/arm"
ODD = "it's `odd`, 100%"


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """A folder with the datasets a and b, and the warehouse w that has imported a; and the frames of each."""
    folder = tmp_path_factory.mktemp("inputs")
    frames = {
        "a": write_lerobot(folder / "a", "v3.0", (3, 7), ("pick", "place"), 0),
        "b": write_lerobot(folder / "b", "v2.1", (2, 3), (ODD, "pick"), 1),
    }
    pw.import_lerobot(folder / "a", folder / ARM)
    return folder, frames


@pytest.fixture
def frames(inputs, tmp_path, monkeypatch):
    shutil.copytree(inputs[0], tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return inputs[1]


def column(dataset, name):
    return [sample[name][0] for sample in dataset[:]]


def tasks_in(source):
    return column(pw.WindowDataset(source, columns=["task"]), "task")


def assert_tasks_and_fps(table, tasks):
    """`tasks` has the text of each frame, in a table of 30 fps."""
    assert tasks_in(table) == tasks
    assert "task" not in pw.WindowDataset(table).columns
    for text in set(tasks):
        wanted, where = (
            [at for at, task in enumerate(tasks) if task == text],
            "task = '" + text.replace("'", "''") + "'",
        )
        assert (
            column(pw.WindowDataset(pw.Source(table, where=where), columns=["index"], gaps="split"), "index") == wanted
        )
        assert column(pw.WindowDataset(table, columns=["index"], anchors=where), "index") == wanted
    windows = {"columns": ["index"], "delta_timestamps": {"index": [0, 1 / 30]}}
    for fps in (None, 30):
        assert pw.WindowDataset(table, fps=fps, **windows)[0]["index"].tolist() == [0, 1]
    with pytest.raises(pw.ArgumentError, match="fps=60, but .*arm was recorded at 30 frames a second"):
        pw.WindowDataset(table, fps=60, **windows)


def test_our_table_before_and_after_an_append(frames):
    assert_tasks_and_fps(ARM, before := [row["task"] for row in frames["a"]])
    first = pw.Source(ARM).snapshot_id
    call = pw.import_lerobot("b", ARM, append=True).call
    assert_tasks_and_fps(ARM, [row["task"] for row in joined(frames["a"], frames["b"])])
    assert tasks_in(pw.Source(ARM, snapshot_id=first)) == before
    assert eval(call)[10]["task"] == [ODD]


def test_pypaimons_table_before_and_after_an_append(shared, tmp_path):
    table = Path(shutil.copytree(shared / "lerobot/imported", tmp_path / "w"), "robots.db/arm")
    assert_tasks_and_fps(table, tasks := np.load(shared / "lerobot/v3.expected.npz")["task"].tolist())
    pw.import_lerobot(shared / "lerobot/v3", table, append=True, again=True)
    assert_tasks_and_fps(table, 2 * tasks)


@pytest.mark.parametrize("pin", [None, "run"])
def test_a_run_resumes_across_an_append_and_a_refresh_finds_the_new_tasks(frames, pin):
    def make():
        return pw.WindowLoader(pw.WindowDataset(pw.Source(ARM, pin=pin), columns=["task"]), 4, shuffle=True)

    loader = make()
    assert_resumes(make, between=lambda: pw.import_lerobot("b", ARM, append=True), epochs=1)
    assert loader.refresh()
    assert ODD in {task for batch in loader for (task,) in batch["task"]}


def test_a_name_with_a_dot_by_catalog_path_or_table(frames):
    catalog = {"warehouse": "w"}
    pw.import_lerobot("b", "robots.v1.0", catalog=catalog)
    table = CatalogFactory.create({"warehouse": str(Path("w").resolve())}).get_table("robots.v1.0")
    for source in (pw.Source("robots.v1.0", catalog=catalog), "w/robots.db/v1.0", table):
        dataset = pw.WindowDataset(source, columns=["task"], delta_timestamps={"task": [0, 1 / 30]})
        assert dataset[0]["task"] == [ODD, ODD]


@pytest.mark.parametrize("in_catalog", [False, True])
def test_a_renamed_table_never_gets_the_tasks_or_fps_of_another(frames, in_catalog):
    def source(name):
        return pw.Source(f"robots.{name}", catalog={"warehouse": "w"}) if in_catalog else f"w/robots.db/{name}"

    def rename(suffixes):
        for suffix in suffixes:
            Path(ARM + suffix).rename(f"w/robots.db/old{suffix}")

    expected, windows = [row["task"] for row in frames["a"]], {"delta_timestamps": {"index": [0, 1 / 30]}}
    rename([""])
    assert tasks_in(source("old")) == expected
    rename(["__info", "__tasks", "__episodes", "__stats"])
    change_info(Path("b"), lambda info: info.update(fps=29))
    pw.import_lerobot("b", ARM, skip=["top", "wrist"])
    assert tasks_in(source("old")) == expected
    assert pw.WindowDataset(source("old"), fps=30, **windows)[0]["index"].tolist() == [0, 1]

    shutil.copytree("w/robots.db/old", "w/robots.db/alone")
    with pytest.raises(pw.TableError, match="alone was renamed or copied.*belongs to .*arm.*alone__tasks"):
        tasks_in(source("alone"))
    assert pw.WindowDataset(source("alone"), columns=["index"]).fps == 30


def test_a_joined_task_never_hides_the_tables_own(frames, tmp_path):
    review = table_of(tmp_path, "review", [{"episode_index": 0, "task": "pick the red cube"}]).path
    with pytest.raises(pw.ArgumentError, match="task"):
        pw.WindowDataset(pw.Source(ARM, join=pw.Join(review, "episode_index")), columns=["task"])
    source = pw.Source(ARM, join=pw.Join(review, "episode_index", prefix="new_"))
    sample = pw.WindowDataset(source, columns=["task", "new_task"])[0]
    assert (sample["task"], sample["new_task"]) == (["pick"], ["pick the red cube"])
