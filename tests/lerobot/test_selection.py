"""Which frames and columns `lerobot-train` gets, and whose statistics. `scripts/test-lerobot` runs these."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pytest
import torch

pytest.importorskip("lerobot")

from lerobot.datasets import LeRobotDataset

import paimon_windows as pw
import paimon_windows.lerobot  # which registers the reader
from paimon_windows.lerobot.describing import describe, draft
from paimon_windows.lerobot.pins import make_pins
from tests.support.derived import store_values
from tests.support.lerobot_runs import TOP, entries, motion, new, places, record, samples, train
from tests.support.tables import Table

ENVIRONMENT = "observation.environment_state"


def embedding(episode, frame):
    return np.arange(80, dtype=np.float16) + 10 * episode + frame


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Five episodes of six frames. The last has no embedding, and frames 0 and 3 of the first are idle."""
    table = record(tmp_path_factory.mktemp("selection") / "robots.db/arm", range(5))
    pw.set_labels(table, {"episode_index": [0, 0], "frame_index": [0, 3], "idle": [True, True]})
    pw.set_labels(table, {"episode_index": range(5), "grade": [1, 2, 4, 4, 5], "note": list("abcde")})
    store_values(table, ENVIRONMENT, lambda *key: embedding(*key).tobytes(), "float16", (80,), episodes=range(4))
    store_values(table, "tokens", lambda episode, frame: [[episode, frame], [0, 1], [2, 3]], "float32", (3, 2))
    store_values(table, "next_obs/pose", lambda episode, frame: 1.0, "float32")
    store_values(table, "latent", lambda episode, frame: b"bytes", "bytes")
    return table


def test_act_trains_on_a_derived_column_and_gets_labels_in_its_batches(table, tmp_path):
    flags = [entries(columns=f"{ENVIRONMENT}, grade,note"), "--dataset.exclude_episodes=[4]", "--save_checkpoint=false"]
    run = train(*new(table, tmp_path / "out"), *flags, "--steps=1")
    assert run.config.env_state_feature.shape == (80,)
    assert "never reads" not in run.log
    (batch,) = run.processed
    everything = np.float64([embedding(episode, frame) for episode in range(4) for frame in range(6)])
    np.testing.assert_allclose(run.meta.stats[ENVIRONMENT]["std"], everything.std(0))
    assert batch[ENVIRONMENT].dtype == torch.float32
    assert np.array_equal(batch[ENVIRONMENT], [embedding(*place) for place in places(run.batches)])  # as ACT asks
    episodes = batch["episode_index"].tolist()
    assert batch["grade"].tolist() == [[1, 2, 4, 4][episode] for episode in episodes]
    assert batch["note"] == ["abcd"[episode] for episode in episodes]


def test_a_column_under_a_features_name_has_the_policys_offsets_and_its_statistics(table, tmp_path):
    flags = [entries(columns="observation.grade=grade,observation.tokens=tokens"), "--steps=1"]
    run = train(*new(table, tmp_path / "out", "diffusion"), *flags, learns=False)
    assert "never reads 'observation.grade'" in run.log
    for sample, (episode, frame) in zip(samples(run.batches), places(run.batches), strict=True):
        assert sample["observation.tokens"][:, 0].tolist() == [[episode, max(frame - 1, 0)], [episode, frame]]
    scaled = [[[[-1, -0.5, 0.5, 0.5, 1][episode]]] * 2 for episode, _ in places(run.batches)]
    assert torch.equal(run.processed[0]["observation.grade"], torch.tensor(scaled, dtype=torch.float32))
    assert run.meta.stats["observation.tokens"]["max"].tolist() == [4, 5]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (ENVIRONMENT, "nulls in the episodes 4 .*--dataset.exclude_episodes"),
        ("idle", r"nulls in the episodes 0\.\.4"),
        ("grad", "Did you mean 'grade'"),
        ("grade=observation.grade", "NEW=OLD, as in observation.grade=grade"),
        ("latent", "LeRobot has no type"),
        ("action=grade", "which the column 'action' has already"),
        ("observation.note=note", "the text 'note'"),
        ("observation.pose=next_obs/pose", "after the action"),
    ],
)
def test_a_column_that_cannot_reach_the_policy_is_refused(table, columns, message):
    with pytest.raises(pw.PaimonWindowsError, match=message):
        describe(str(table), None, {"columns": columns})


def test_a_column_that_the_policy_would_not_read_is_refused(table, tmp_path):
    inputs = {"observation.images.top": {"type": "VISUAL", "shape": [3, 32, 64]}}
    flags = [entries(columns="observation.grade=grade"), f"--policy.input_features={json.dumps(inputs)}"]
    with pytest.raises(pw.ArgumentError, match="adds 'observation.grade', but the policy reads only"):
        train(*new(table, tmp_path / "out"), *flags)


def test_a_camera_that_is_given_another_name_loses_its_former(table):
    dataset = LeRobotDataset("a/b", table.as_uri(), storage_options={"columns": f"observation.images.head={TOP}"})
    assert dataset.meta.camera_keys == ["observation.images.head"]


def test_frames_without_a_task_get_the_empty_text(tmp_path):
    rows = [
        {"episode_index": n, "frame_index": 0, "action": [1.0], "task": task} for n, task in enumerate(["go", None])
    ]
    table = Table(tmp_path / "warehouse", pa.Table.from_pylist(rows).schema).write(rows)
    dataset = LeRobotDataset("a/b", f"file://{table.path}")
    assert [sample["task"] for sample in dataset[:]] == ["go", ""]
    assert dataset.reader.task_numbers().tolist() == [1, 0]


def test_a_table_without_a_state_is_told_how_to_name_one(tmp_path):
    table = record(tmp_path / "robots.db/arm", [0], state="obs/joints")
    with pytest.raises(pw.ArgumentError, match="--feature observation.state=obs/joints.*observation.state=COLUMN"):
        train(*new(table, tmp_path / "out"))
    named = LeRobotDataset("a/b", table.as_uri(), storage_options={"columns": "observation.state=obs/joints"})
    assert torch.equal(named[2]["observation.state"], torch.from_numpy(motion(0, 6)[2]).float())


@pytest.mark.parametrize(("entry", "is_cut"), [("where", True), ("anchors", False)])
def test_a_filter_leaves_out_frames_and_anchors_only_their_windows(table, tmp_path, entry, is_cut):
    """Episode 1 does not pass, and of the others the last of each task is held out."""
    given = {entry: "idle IS NOT TRUE AND grade != 2"}
    flags = [entries(**given), "--steps=3", "--eval_steps=3", "--dataset.eval_split=0.3"]
    run = train(*new(table, tmp_path / "out"), *flags, learns=False)
    kept = [(0, 1), (0, 2), (0, 4), (0, 5), *((2, frame) for frame in range(6))]
    assert sorted(places(run.batches)) == kept
    assert {episode for episode, _ in places(run.held_out)} == {3, 4}
    before_the_gap = samples(run.batches)[places(run.batches).index((0, 2))]
    assert before_the_gap["action_is_pad"].tolist() == [False, is_cut, is_cut, is_cut]

    read = kept if is_cut else [(episode, frame) for episode in (0, 2) for frame in range(6)]
    actions = np.array([-motion(episode, 6)[frame] for episode, frame in read])
    np.testing.assert_allclose(run.meta.stats["action"]["std"], actions.std(0))
    dataset = LeRobotDataset("a/b", table.as_uri(), storage_options=given)
    assert list(dataset.absolute_to_relative_idx) == [int(sample["index"]) for sample in dataset[:]]


def test_frames_that_are_marked_as_idle_anchor_no_window(tmp_path):
    indices = iter(range(12))

    def resting_at_first(frame):
        return frame | {"action": np.full(2, max(next(indices), 9), float)}

    table = record(tmp_path / "robots.db/arm", [0], length=12, change=resting_at_first)
    pw.mark_idle(table)
    run = train(*new(table, tmp_path / "out"), entries(anchors="is_idle IS NOT TRUE"), "--steps=1", learns=False)
    assert {10, 11} <= {frame for _, frame in places(run.batches)} <= {9, 10, 11}
    assert "is_idle" not in run.meta.features


def test_evaluation_drops_a_policys_last_frames_from_each_part_of_an_episode(table, tmp_path):
    flags = [entries(where="frame_index != 1"), "--dataset.episodes=[0,2]", "--dataset.eval_split=0.5"]
    run = train(*new(table, tmp_path / "out", "diffusion"), *flags, "--steps=1", "--eval_steps=1", learns=False)
    assert (places(run.batches), places(run.held_out)) == ([(0, 2)], [(2, 2)])


def test_an_outlier_that_is_left_out_does_not_count_although_the_table_keeps_statistics(table, tmp_path):
    table = shutil.copytree(table.parent, tmp_path / "robots.db") / "arm"
    pw.set_labels(table, {"episode_index": [3], "frame_index": [5], "action": [[900.0, 0.0]]})
    pw.compact(table)
    assert describe(str(table), None, {}).stats["action"]["max"][0] == 900
    others = -np.concatenate([motion(episode, 6) for episode in (0, 1, 2, 4)])
    without = draft(pw.Source(table), None, {}, [], excluded=[3]).measured()
    np.testing.assert_allclose(without.stats["action"]["std"], others.std(0))
    reopened = LeRobotDataset("a/b", without.as_folder(tmp_path))  # as by GR00T, which measures on its own
    assert reopened.episodes == [0, 1, 2, 4]


def test_a_refused_start_leaves_no_tag_and_a_rivals_pin_is_not_taken_for_its_own(table, tmp_path):
    table = shutil.copytree(table.parent, tmp_path / "robots.db") / "arm"
    shutil.rmtree(table / "tag", ignore_errors=True)
    flags = [*new(table, tmp_path / "out", "diffusion"), "--dataset.revision=run-1"]
    for refused in (entries(where="grade > 5"), entries(anchors="grade >"), "--policy.drop_n_last_frames=6"):
        with pytest.raises(pw.ArgumentError):
            train(*flags, refused)
    assert not (table / "tag").exists()
    assert not (tmp_path / "out").exists()

    starting = describe(str(table), "run-1", {})
    pw.set_labels(table, {"episode_index": [0], "grade": [6]})
    pw.Source(table, pin="run-1")
    with pytest.raises(pw.TableError, match="another has made the pin 'run-1'"):
        make_pins([starting])
