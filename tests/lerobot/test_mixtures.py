"""`lerobot-train` on several tables, by `more_tables` and `weights`. `scripts/test-lerobot` runs these."""

import json
import shutil
import tempfile
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
import torch

pytest.importorskip("lerobot")

from lerobot.datasets import LeRobotDataset

import paimon_windows as pw
import paimon_windows.lerobot  # which registers the reader
from paimon_windows.lerobot.entries import more_tables_of, weights_of
from paimon_windows.table import versions
from paimon_windows.table.info import info_options
from tests.support.lerobot_runs import (
    TOP,
    entries,
    motion,
    new,
    record,
    resumed,
    same_weights,
    samples,
    train,
    tuned,
    weights,
)
from tests.support.tables import Table, encode

STATE = "observation.state"
TAKES = [[0, 1, 2, 3], [5, 4, 7, 6], [8]]  # of each table's episodes. The second meets its tasks in another order
AS_IMAGES = {"videos": [], "video_options": None}
ONE_CAMERA = {"size": "16x24", "columns": f"{TOP}=front"}


def joints(*names):
    return dict.fromkeys([STATE, "action"], names)


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    """They differ in all that a mixture mends. The third has only an fps for info, and its tasks in a column."""

    def of_another_rig(frame):
        swapped = {name: frame[name][::-1].astype("float32") for name in (STATE, "action")}
        return frame | swapped | {"front": frame["front"].repeat(2, axis=0), "force": 1.0}

    folder = tmp_path_factory.mktemp("mixtures")
    first = record(folder / "robots.db/first", TAKES[0], names=joints("hip", "knee"))
    second = folder / "robots.db/second"
    record(second, TAKES[1], camera="front", change=of_another_rig, names=joints("knee", "hip"), **AS_IMAGES)
    for table, takes in zip((first, second), TAKES, strict=False):
        pw.set_labels(table, {"episode_index": range(4), "grade": takes})
    rows = []
    for index, values in enumerate(motion(8, 6)):
        picture = encode(np.full((32, 64, 3), (160, 20 * index, 128), np.uint8), "PNG")
        keys = {"episode_index": 0, "frame_index": index}
        rows.append(keys | {"top": picture, "state": values.tolist(), "actions": (-values).tolist(), "task": "task 0"})
    third = Table(folder / "plain", pa.Table.from_pylist(rows).schema, options=info_options({"fps": 30})).write(rows)
    return first, second, third.path


@pytest.fixture
def copies(tables, tmp_path):
    folder = shutil.copytree(tables[0].parent, tmp_path / "robots.db", ignore=shutil.ignore_patterns("tag"))
    return folder / "first", folder / "second"


def origins(batches):
    """Of each sample: its table, its episode and its frame."""
    keys = ("dataset_index", "episode_index", "frame_index")
    return [tuple(int(sample[key]) for key in keys) for sample in samples(batches)]


def assert_as_recorded(batches):
    for sample, (table, episode, frame) in zip(samples(batches), origins(batches), strict=True):
        take = TAKES[table][episode]
        values = torch.from_numpy(motion(take, 6)).float()
        assert torch.equal(sample[STATE].reshape(-1, 2)[-1], values[frame])
        assert any(torch.equal(action, -values[frame]) for action in sample["action"][:2])
        assert sample["task"] == f"task {take % 2}"
        colour = sample[TOP].reshape(-1, 3, 16, 24)[-1, :, 8, 8]
        scale = 1 if colour.dtype == torch.uint8 else 255
        np.testing.assert_allclose(scale * colour, (20 * take, 20 * frame, 128), atol=6)


def test_tables_mix_by_weight_with_the_statistics_of_their_trained_frames(tables, tmp_path):
    """Each table holds its last two episodes out. An epoch has 16 windows, on frames 1 to 4."""
    given = {"more_tables": str(tables[1]), "weights": "1, 3", "where": "frame_index < 5", "anchors": "frame_index > 0"}
    given |= {"size": "16x24", "quality": "95", "columns": f"{TOP}=front, observation.grade=grade, grade"}
    flags = ["--steps=4", "--dataset.eval_split=0.3", "--eval_steps=4", "--max_eval_samples=4"]
    run = train(*new(tables[0], tmp_path / "out"), entries(**given), *flags, "--dataset.use_imagenet_stats=false")
    assert_as_recorded(run.batches + run.held_out)
    counts = Counter(origins(run.batches))
    assert Counter(table for table, _, _ in counts.elements()) == {0: 4, 1: 12}
    assert {(episode, frame) for table, episode, frame in counts if table} == {(e, f + 1) for e, f in np.ndindex(2, 4)}
    assert sorted(origins(run.held_out)) == [(0, 2, 1), (0, 3, 1), (1, 2, 1), (1, 3, 1)]
    for sample, (table, episode, frame) in zip(samples(run.batches), origins(run.batches), strict=True):
        assert run.meta.tasks.index[int(sample["task_index"])] == sample["task"]
        assert sample["action_is_pad"].tolist() == [frame + ahead > 4 for ahead in range(4)]
        assert sample["observation.grade"].tolist() == [TAKES[table][episode]]

    takes = [0, 1, *[5, 4] * 3]
    states = np.concatenate([motion(take, 6)[:5] for take in takes])
    stats = run.meta.stats
    for name, function in {"mean": np.mean, "std": np.std, "min": np.min, "max": np.max}.items():
        np.testing.assert_allclose(stats[STATE][name], function(states, axis=0), rtol=1e-6)
    for name, level in {"q10": 0.1, "q50": 0.5, "q90": 0.9}.items():
        np.testing.assert_allclose((states <= stats[STATE][name]).mean(axis=0), level, atol=0.08)
    np.testing.assert_allclose(255 * stats[TOP]["mean"].ravel(), (20 * np.mean(takes), 40, 128), atol=3)
    normalised = (run.batches[0][STATE].numpy() - states.mean(axis=0)) / states.std(axis=0)
    np.testing.assert_allclose(run.processed[0][STATE], normalised, atol=1e-5)
    assert run.processed[0]["grade"].tolist() == [
        TAKES[table][episode] for table, episode, _ in origins(run.batches[:1])
    ]
    assert torch.equal(run.processed[0]["dataset_index"], run.batches[0]["dataset_index"])
    assert list(run.config.image_features) == [TOP]
    assert "has 'force', and" in run.log


def test_without_weights_an_epoch_has_each_window_once_and_the_statistics_are_of_all_frames(tables, tmp_path):
    given = entries(more_tables=list(map(str, tables[1:])), **ONE_CAMERA)
    flags = [*new(tables[0], tmp_path / "out", "diffusion"), given, "--steps=6", "--dataset.exclude_episodes=[0]"]
    run = train(*flags, learns=False)
    assert_as_recorded(run.batches)
    episodes = [(table, episode) for table, takes in enumerate(TAKES) for episode in range(len(takes))][1:]
    assert sorted(origins(run.batches)) == [(*episode, frame) for episode in episodes for frame in range(3)]
    actions = -np.concatenate([motion(take, 6) for take in range(1, 9)])
    np.testing.assert_allclose(run.meta.stats["action"]["std"], actions.std(axis=0), rtol=1e-6)
    for name, level in {"q01": 0.01, "q50": 0.5, "q90": 0.9}.items():
        np.testing.assert_allclose(run.meta.stats["action"][name], np.quantile(actions, level, axis=0), rtol=1e-6)


def test_a_table_of_no_weight_gives_neither_windows_nor_statistics_but_lends_its_forms(tables, tmp_path):
    """LeRobot gives a video no axis for a single offset, although it does for images."""
    given = entries(more_tables=str(tables[1]), weights="0,1", **ONE_CAMERA)
    run = train(
        *new(tables[0], tmp_path / "out", "diffusion"), given, "--policy.n_obs_steps=1", "--steps=6", learns=False
    )
    assert run.batches[0][TOP].shape == (4, 3, 16, 24)
    assert_as_recorded(run.batches)
    assert {table for table, _, _ in origins(run.batches)} == {1}
    states = np.concatenate([motion(take, 6) for take in TAKES[1]])
    np.testing.assert_allclose(run.meta.stats[STATE]["min"], states.min(axis=0), rtol=1e-6)


def test_depth_and_language_come_as_from_one_table(shared, tmp_path):
    table = pw.import_lerobot(shared / "lerobot/annotated", tmp_path / "robots.db/arm", episodes=[0]).table
    twin = shutil.copytree(tmp_path / "robots.db", tmp_path / "twin.db") / "arm"
    flags = [*new(table, tmp_path / "out"), "--dataset.depth_output_unit=m"]
    mixed = train(*flags, entries(more_tables=str(twin)), "--steps=1", learns=False)
    alone = LeRobotDataset("a/b", f"file://{table}", depth_output_unit="m", return_uint8=True)
    assert alone.meta.depth_keys and alone.meta.has_language_columns
    for sample in samples(mixed.batches):
        expected = alone[int(sample["frame_index"])]
        assert all(torch.equal(sample[name], expected[name]) for name in alone.meta.video_keys)
        assert sample["language_persistent"] == expected["language_persistent"]
    (depth,) = alone.meta.depth_keys
    np.testing.assert_allclose(mixed.meta.stats[depth]["mean"], alone.meta.stats[depth]["mean"], rtol=0.05)


def test_a_mixture_resumes_exactly_on_its_versions_after_edits_and_moves(copies, tmp_path, monkeypatch):
    """The checkpoint lies within an epoch, and the run goes on into the next, with a worker."""
    monkeypatch.chdir(tmp_path)
    first, second = copies
    given = entries(more_tables="robots.db/second", weights="2,1", anchors="frame_index < 2", **ONE_CAMERA)
    out = tmp_path / "out"
    train(*new(first, out), given, "--steps=6", "--save_freq=3", "--dataset.image_transforms.enable=true")
    for table in copies:
        pw.set_labels(table, {"episode_index": [0], "task": ["reworded"]})
        pw.delete_episodes(table, [1])
        pw.compact(table)
        assert pw.expire(table, older_than="0s").versions
    monkeypatch.chdir(out)
    train(*resumed(out, 3), f"--output_dir={tmp_path}/again", "--num_workers=1")
    assert same_weights(weights(tmp_path / "again", 6), weights(out, 6))
    assert not same_weights(weights(out, 3), weights(out, 6))

    for changed, message in [
        ({"weights": "1,1"}, "began with weights='2,1'"),
        ({"more_tables": "", "weights": ""}, "began with more_tables="),
        ({"more_tables": str(first)}, "holds other data"),
    ]:
        with pytest.raises(pw.CheckpointMismatch, match=message):
            train(*resumed(out, 3), entries(**changed))
    moved = shutil.move(second, first.with_name("moved"))
    assert len(train(*resumed(out, 3), entries(more_tables=str(moved)), learns=False).batches) == 3


def test_a_pretrained_policy_matches_cameras_by_its_own_names_and_needs_only_its_inputs(tables, tmp_path):
    train(*new(tables[0], tmp_path / "parent"), "--steps=1")

    def with_effort(frame):
        return frame | {"observation.effort": frame["action"]}

    other = record(tmp_path / "robots.db/arm", [5], camera="observation.images.side", change=with_effort, **AS_IMAGES)
    flags = tuned(other, tmp_path / "out", tmp_path / "parent/checkpoints/000001/pretrained_model")
    flags += [entries(more_tables=str(tables[0])), f"--rename_map={json.dumps({'observation.images.side': TOP})}"]
    run = train(*flags, "--steps=8", learns=False)
    reds = torch.cat([255 * (0.229 * batch[TOP][:, 0, 8, 8] + 0.485) for batch in run.processed])
    takes = [episode if table else 5 for table, episode, _ in origins(run.batches)]
    assert set(takes) == {0, 1, 2, 3, 5}
    np.testing.assert_allclose(reds, 20 * np.array(takes), atol=6)


@pytest.mark.parametrize(
    ("recorded", "message"),
    [
        ({"fps": 60}, "fps is 60 in .*other, and 30 in .*first.*paimon-windows copy .*other NEW_TABLE --fps 30"),
        ({"fps": None}, "other has no fps, and .*first has 30.*copy .*other NEW_TABLE --fps RATE"),
        (
            {"camera": "front"},
            f"first has '{TOP}', and .*other does not.*NAME=COLUMN.*among '{TOP}' of .*first.*among 'front' of .*other",
        ),
        (
            {"change": lambda frame: frame | {"observation.effort": 1.0}},
            "other has 'observation.effort', and .*first does not.*--skip observation.effort",
        ),
        (
            {"change": lambda frame: frame | {TOP: frame[TOP][:16], "action": np.ones(3)}},
            r"32x64x3 in .*16x64x3 in .*'action' is .*\(2,\) in .*\(3,\) in .*\"size\": \"16x64\".*--feature action=",
        ),
        ({"names": joints("hip", "toe")}, "has the joints 'hip', 'knee' in .*first, and 'hip', 'toe' in .*other"),
        ({"state": "pose"}, "mixture's table .*other: The policy needs 'observation.state'"),
        (
            {"change": lambda frame: frame | {"action": np.array([np.nan, 0])}},
            "mixture's table .*other: .*NaN.*does not reach more_tables",
        ),
    ],
)
def test_tables_that_differ_are_refused_with_the_flags_that_mend_it(tables, tmp_path, recorded, message):
    other = record(tmp_path / "robots.db/other", [0], length=2, **AS_IMAGES, **recorded)
    with pytest.raises(pw.PaimonWindowsError, match=message):
        train(*new(tables[0], tmp_path / "out"), entries(more_tables=str(other)))


def test_a_wrong_list_of_tables_or_columns_is_refused(tables, shared, tmp_path):
    first, second, _ = tables
    for given, message in [
        ({"more_tables": f"{second},{first}/"}, "first twice"),
        ({"more_tables": str(shared / "lerobot/v3")}, "a LeRobot dataset.*import lerobot"),
        ({"more_tables": str(second), "columns": f"{TOP}=frnt"}, "frnt"),
        ({"more_tables": "file://user:hunter2@localhost/robots.db/arm"}, "has a secret in 'more_tables'"),
    ]:
        with pytest.raises(pw.ArgumentError, match=message):
            train(*new(first, tmp_path / "out"), entries(**given))
    with pytest.raises(pw.ArgumentError, match="more_tables is for lerobot-train"):
        LeRobotDataset("a/b", first.as_uri(), storage_options={"more_tables": str(second)})


def test_tables_and_weights_are_taken_as_people_type_them():
    for text in ("a,s3://b/c", " a , s3://b/c ,", "['a', 's3://b/c']"):
        assert more_tables_of({"more_tables": text}) == ["a", "s3://b/c"]
    for text in ("3,0.5", "3.0, .5", "[3, 0.5]"):
        assert weights_of({"more_tables": "a", "weights": text}) == [3, 0.5]
    for text in ("1", "1,2,3", "0,0", "-1,2", "nan,1", "inf,1", "3:1", "[3, 1"):
        with pytest.raises(pw.ArgumentError, match="weights .* must have a number for"):
            weights_of({"more_tables": "a", "weights": text})


def test_a_start_that_is_refused_late_leaves_nothing_and_one_that_is_not_pins_each_table(copies, tmp_path, monkeypatch):
    def left_behind():
        return {path for folder in (copies[0].parent, caches) for path in folder.rglob("*") if path.is_file()}

    def failing_on_the_second(table, *others):
        if table.table_path.endswith("second"):
            raise PermissionError("it is read-only")
        return pin_at(table, *others)

    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    caches = tmp_path / "caches"  # which no other test writes to meanwhile
    monkeypatch.setattr("paimon_windows.lerobot.reader.HF_LEROBOT_HOME", caches / "lerobot")
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", caches / "datasets")
    before = left_behind()
    given = {"more_tables": str(copies[1]), **ONE_CAMERA}
    flags = [*new(copies[0], tmp_path / "out"), "--dataset.revision=run-1", "--steps=1"]
    with pytest.raises(pw.ArgumentError, match="second would give none of an epoch's 48 windows"):
        train(*flags, entries(**given, weights="1000,1"))
    assert left_behind() == before
    pin_at = versions.pin_at
    with monkeypatch.context() as patch, pytest.raises(pw.StorageError, match="read-only"):
        patch.setattr(versions, "pin_at", failing_on_the_second)
        train(*flags, entries(**given))
    assert left_behind() == before

    train(*flags, entries(**given), learns=False)
    assert left_behind() - before == {table / "tag/tag-run-1" for table in copies}
    assert len(list(scratch.glob("paimon-windows-*"))) <= 1  # the first start's, which goes with its traceback
