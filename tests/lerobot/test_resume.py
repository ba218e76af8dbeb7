"""`lerobot-train --resume` on a table ends with the weights of an unbroken run. `scripts/test-lerobot` runs these."""

import json
import shutil

import pytest
import torch

pytest.importorskip("lerobot")

from lerobot.configs.train import TrainPipelineConfig

import paimon_windows as pw
from paimon_windows.media.video.survey import survey
from tests.support.clocks import let_pass
from tests.support.lerobot_runs import (
    TOP,
    entries,
    launch_two,
    new,
    places,
    record,
    resumed,
    same_weights,
    train,
    weights,
)
from tests.support.programs import ROOT, finish
from tests.support.servers import SECRET
from tests.support.videos import AS_BY_A_PHONE, TURNS, with_matrix

AUGMENT = "--dataset.image_transforms.enable=true"
ENTRIES_OF_STATE_3 = {
    "size": "32x40",
    "quality": "90",
    "where": "frame_index != 2",
    "columns": "observation.t=timestamp",
}
ENTRIES_OF_STATE_3 |= {"more_tables": "twin.db/arm", "weights": "1,2"}


@pytest.fixture
def table(tmp_path):
    return record(tmp_path / "robots.db/arm", range(3))


def edit(table):
    record(table, [7, 8], change=lambda frame: frame | {"force": 1.0})
    pw.set_labels(table, {"episode_index": [0, 1], "task": ["reworded", "anew"], "success": [True, False]})
    pw.set_labels(table, {"episode_index": [0], "frame_index": [2], "action": [[50.0, 50.0]]})
    pw.delete_episodes(table, [2])
    pw.compact(table)


@pytest.mark.parametrize(("policy", "pin"), [("act", []), ("diffusion", ["--dataset.revision=run-1"])])
def test_a_resume_after_edits_ends_with_the_same_weights(table, tmp_path, policy, pin):
    """The checkpoints lie within an epoch and, for Diffusion, at the end of one. Each resumes into a later one."""
    out, flags = tmp_path / "out", ["--steps=7", "--save_freq=3", AUGMENT, "--dataset.use_imagenet_stats=false"]
    unbroken = train(*new(table, out, policy), *flags, *pin)
    edit(table)
    assert pw.expire(table, older_than="0s").versions
    shutil.move(table.parent, tmp_path / "moved.db")
    again = train(*resumed(out, 3), f"--output_dir={tmp_path}/again", f"--dataset.root={tmp_path}/moved.db/arm")
    assert same_weights(weights(tmp_path / "again", 7), weights(out, 7))
    assert not same_weights(weights(out, 6), weights(out, 7))
    assert [batch["task"] for batch in again.batches] == [batch["task"] for batch in unbroken.batches[3:]]
    assert again.meta.stats["action"]["max"].tolist() == unbroken.meta.stats["action"]["max"].tolist()
    train(*resumed(tmp_path / "again", 6))
    assert same_weights(weights(tmp_path / "again", 7), weights(out, 7))


def test_a_run_holds_its_version_before_its_first_checkpoint(table, tmp_path):
    train(*new(table, tmp_path / "out"), "--steps=1", learns=False)
    assert [path.name.split("-")[:3] for path in (table / "tag").iterdir()] == [["tag", "checkpoint", "3"]]


@pytest.mark.parametrize(("version", "flags"), [(1, []), (2, []), (3, [entries(**ENTRIES_OF_STATE_3)])])
def test_a_saved_state_of_each_version_goes_on_with_its_batches(tmp_path, monkeypatch, version, flags):
    """An example has no weights, so a run with another seed lends them, and its own state would be refused."""
    for number in range(1, version + 1):  # the first has the table
        shutil.unpack_archive(ROOT / f"tests/checkpoints/lerobot-train-{number}.zip", tmp_path)
    shutil.copytree(tmp_path / "robots.db", tmp_path / "twin.db")
    monkeypatch.chdir(tmp_path)
    train(*new(tmp_path / "robots.db/arm", out := tmp_path / "out"), *flags, "--steps=2", "--seed=5")
    shutil.copytree(tmp_path / "state", out / "checkpoints/000002/training_state", dirs_exist_ok=True)
    again = train(*resumed(out, 2), "--steps=4", "--seed=1000", learns=False)
    assert list(map(list, places(again.batches))) == json.loads((tmp_path / "next.json").read_text())
    if version == 2:  # whose filter kept whole episodes, and was no part of the loader's state
        filtered = train(*resumed(out, 2), "--steps=4", "--seed=1000", entries(where="index < 99"), learns=False)
        assert places(filtered.batches) == places(again.batches)


def test_a_new_run_gets_a_phones_video_upright_and_one_of_version_1_goes_on_sideways(tmp_path, monkeypatch):
    def turned_survey(path, subject):
        path.write_bytes(with_matrix(path.read_bytes(), AS_BY_A_PHONE))
        return survey(path, subject)

    plain = record(tmp_path / "robots.db/plain", [0])
    stored = train(*new(plain, tmp_path / "plain"), "--steps=2", learns=False).batches[1][TOP]
    monkeypatch.setattr("paimon_windows.writing.recorder.takes.survey", turned_survey)
    table, out = record(tmp_path / "robots.db/arm", [0]), tmp_path / "out"
    upright = train(*new(table, out), "--steps=2", "--save_freq=1")
    assert torch.equal(upright.batches[1][TOP], TURNS[AS_BY_A_PHONE](stored))
    assert upright.meta.features[TOP]["shape"] == (64, 32, 3)

    file = out / "checkpoints/000001/training_state/paimon_windows.json"
    state = json.loads(file.read_text())
    (description,) = state.pop("tables")
    del description["is_upright"]
    file.write_text(json.dumps(state | {"state_version": 1, "description": description}))
    assert torch.equal(train(*resumed(out, 1), learns=False).batches[0][TOP], stored)


def test_two_processes_under_accelerate_resume_a_mixture_exactly(table, tmp_path):
    """Without a seed each rank has its own random state, of which LeRobot saves only the first's."""
    out, flags = tmp_path / "out", ["--steps=4", "--save_freq=2", "--batch_size=2", "--seed=null", AUGMENT]
    flags += ["--dataset.eval_split=0.2", "--eval_steps=1", "--max_eval_samples=2"]
    record(table, [3])
    other = record(tmp_path / "robots.db/other", [5, 7])
    flags.append(entries(size="32x40", quality=90, more_tables=str(other), weights="1,1"))
    finish(launch_two(*new(table.as_uri(), out), *flags))
    state = json.loads((out / "checkpoints/000002/training_state/paimon_windows.json").read_text())
    assert state["loader"]["windows_done"] == 2 * 2 * 2
    edit(table)
    pw.delete_episodes(other, [0])
    finish(launch_two(*resumed(out, 2), f"--output_dir={tmp_path}/again"))
    assert same_weights(weights(tmp_path / "again", 4), weights(out, 4))
    shutil.rmtree(tmp_path)  # a checkpoint of a whole ResNet has 130 MB


def test_the_augmentation_for_gpus_resumes_with_the_same_draws(table, tmp_path, monkeypatch):
    validate = TrainPipelineConfig.validate

    def allowing_the_cpu(cfg):
        cfg.dataset.image_transforms.backend = "dataloader"
        validate(cfg)
        cfg.dataset.image_transforms.backend = "gpu"

    monkeypatch.setattr(TrainPipelineConfig, "validate", allowing_the_cpu)
    flags = ["--steps=2", "--save_freq=1", AUGMENT, "--dataset.image_transforms.gpu_compile=false"]
    unbroken = train(*new(table, tmp_path / "out"), *flags)
    plain = train(*new(table, tmp_path / "plain"), "--steps=2", learns=False)
    again = train(*resumed(tmp_path / "out", 1), learns=False)
    assert torch.equal(again.batches[0][TOP], unbroken.batches[1][TOP])
    assert not torch.equal(plain.batches[1][TOP], unbroken.batches[1][TOP])


def test_a_resume_on_other_data_is_refused_and_one_with_other_batches_loses_nothing(table, tmp_path):
    out = tmp_path / "out"
    first = train(*new(table, out), "--steps=1")
    rest = train(*resumed(out, 1), "--batch_size=7", "--steps=3", "--persistent_workers=false", learns=False)
    assert sorted(places(first.batches + rest.batches)) == [(episode, n) for episode in range(3) for n in range(6)]
    assert "weights will differ" in rest.log

    (tmp_path / "folder/meta").mkdir(parents=True)
    (tmp_path / "folder/meta/info.json").touch()
    for flag, message in {
        "--seed=5": "seed = 1000.*seed = 5.*--policy.path",
        "--dataset.episodes=[0]": r"episodes = \[0, 1, 2\]",
        "--dataset.revision=late": "--dataset.revision is late.*snapshot 3",
        f"--dataset.root={record(tmp_path / 'other.db/arm', range(3))}": "holds other data",
        f"--dataset.root={tmp_path}/folder": "began on a table",
    }.items():
        with pytest.raises(pw.CheckpointMismatch, match=message):
            train(*resumed(out, 1), flag)
    edit(table)
    let_pass(table / "tag", days=31)
    pw.expire(table, older_than="0s")
    with pytest.raises(pw.CheckpointMismatch, match="has expired.*--dataset.revision=NAME"):
        train(*resumed(out, 1))
    tuned = train(
        *[flag for flag in new(table, tmp_path / "tuned") if not flag.startswith("--policy.type")],
        f"--policy.path={out}/checkpoints/000001/pretrained_model",
        "--steps=6",
        learns=False,
    )
    assert {episode for episode, _ in places(tuned.batches)} == {0, 1, 3, 4}
    (state := out / "checkpoints/000001/training_state/paimon_windows.json").write_text("{")
    with pytest.raises(pw.CheckpointMismatch, match="cannot be read"):
        train(*resumed(out, 1))
    state.unlink()
    with pytest.raises(pw.CheckpointMismatch, match="not of a run on a table"):
        train(*resumed(out, 1))


def test_a_table_on_s3_trains_and_resumes_and_no_file_has_the_secret(s3, table, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", s3.options["s3.access-key"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    record(remote := "s3://bucket/lerobot.db/arm", range(3), storage_options=s3.options)
    options = {key: value for key, value in s3.options.items() if "key" not in key}
    options |= {"cache.directory": str(tmp_path / "cache"), "cache.max_bytes": "5e8"}
    flags = [f"--dataset.storage_options={json.dumps(options)}", "--num_workers=1"]
    run = train(*new(remote, out := tmp_path / "out"), *flags, "--steps=2", "--save_freq=1")
    assert "may hold 500 MB" in run.log
    assert any(path.is_file() for path in (tmp_path / "cache").rglob("*"))
    local = train(*new(table, tmp_path / "local"), "--steps=2", learns=False)
    assert torch.equal(run.batches[1][TOP], local.batches[1][TOP])
    record(remote, [5], storage_options=s3.options)
    train(*resumed(out, 1), f"--output_dir={tmp_path}/again")
    assert same_weights(weights(tmp_path / "again", 2), weights(out, 2))
    beside = [*new(table, tmp_path / "mixed"), entries(**options, more_tables=remote), "--dataset.revision=1"]
    mixed = train(*beside, "--steps=1", learns=False)
    assert f"snapshot 1 of {table}" in mixed.log and f"snapshot 4 of {remote}" in mixed.log
    assert SECRET not in run.log
    assert not any(SECRET in path.read_text() for path in out.rglob("*.json"))
