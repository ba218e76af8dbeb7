"""What the function gets, which frames are computed, and what that costs."""

import shutil
import signal
import threading
import tracemalloc
from functools import cache, partial
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
import torch

import paimon_windows as pw
from paimon_windows.deriving import committer, derived_values, drafts, readers
from paimon_windows.loader.totals import Totals
from paimon_windows.runtime import Job
from paimon_windows.table.blobs import blob_writer
from paimon_windows.writing.derived.landing import Landing
from tests.support.computing import Model, data_files, derived_frames, frames_of, stored
from tests.support.derived import opened
from tests.support.episodes import record
from tests.support.second_reader import assert_rust_reads_the_same
from tests.support.tables import Table, frames

EDITABLE = {"deletion-vectors.enabled": "true"}


def test_the_function_gets_what_a_dataset_gives_and_its_results_read_back(arm):
    small = pw.EncodedImage(size=(8, 16), quality=90)
    pw.materialize(arm, {"top": small}, episodes=[1])
    Model().derive(arm)
    pw.set_labels(arm, [{"episode_index": episode, "grade": episode + 1} for episode in range(4)])
    columns = ["top", "state", "task", "grade", "score", "latent"]
    reading = {"decode": {"top": small, "state": pw.Ragged(3)}, "transform": {"top": pw.ImageTransform(mean=0.5)}}
    batches = []

    def function(batch):
        assert not torch.is_grad_enabled()
        assert threading.current_thread() is threading.main_thread()
        batches.append(batch)
        words = [f"{task}!" for task in batch["task"]]
        return {"half": batch["top"].bfloat16(), "mask": batch["state"] > 1, "words": words}

    assert pw.derive(arm, ["half", "mask", "words"], function, columns=columns, batch_size=2, **reading).frames == 20
    assert [len(batch["task"]) for batch in batches] == [2, 2, 1] * 4

    columns += ["half", "mask", "words"]
    reading["transform"] = {"top": pw.ImageTransform(mean=0.5, input_layout="CHW")}
    dataset = pw.WindowDataset(arm, columns=columns, frame_offsets=dict.fromkeys(columns, 0), **reading)
    (whole,) = pw.WindowLoader(dataset, 20, num_workers=0)
    assert whole["task"] == [task for batch in batches for task in batch["task"]]
    assert {"episode_index", "frame_index", "state_length", "top_is_pad"} < batches[0].keys()
    for name in batches[0].keys() - {"task"}:
        torch.testing.assert_close(torch.cat([batch[name] for batch in batches]), whole[name], rtol=0, atol=0)
    torch.testing.assert_close(whole["half"], whole["top"].bfloat16(), rtol=0, atol=0)
    assert torch.equal(whole["mask"], whole["state"] > 1)
    assert whole["words"] == [f"{task}!" for task in whole["task"]]
    assert_rust_reads_the_same(arm)


def test_only_what_is_selected_and_lacking_is_computed(arm):
    model = Model()
    assert model.derive(arm, where="task = 'task 1' AND frame_index <> 2", batch_size=None) == pw.Derived([1], 4)
    assert model.derive(arm, episodes=iter([2]), batch_size=None) == pw.Derived([2], 5)
    assert model.batches == [(1, [0, 1]), (1, [3, 4]), (2, [0, 1, 2, 3, 4])]
    assert derived_frames(arm) == model.frames

    record(arm, [7], length=5)
    model = Model()
    assert model.derive(arm) == pw.Derived([0, 1, 3, 4], 20)
    assert model.frames == frames_of([0, 1, 3, 4], 5)
    assert derived_frames(arm) == frames_of(range(5), 5)

    version = pw.Source(arm).snapshot_id
    assert model.derive(arm) == pw.Derived([], 0)
    assert pw.Source(arm).snapshot_id == version


def test_a_filter_on_scores_that_leaves_a_gap_points_to_anchors(arm):
    pw.derive(arm, "x", lambda batch: batch["frame_index"] != 2, columns="take")
    with pytest.raises(pw.DataError, match="If where= has removed .* anchors="):
        pw.WindowDataset(pw.Source(arm, where="x IS TRUE"), columns="take")[0]
    assert len(pw.WindowDataset(arm, columns="take", anchors="x IS TRUE")) == 16


def test_the_report_advises_no_cache_for_values_that_are_read_in_place(arm, monkeypatch):
    monkeypatch.setattr(Totals, "_bottleneck", lambda *_: "fetch")
    pw.derive(arm, "x", lambda batch: torch.zeros(len(batch["take"]), 1000), columns="take")
    advice = {}
    for column in ("x", "state"):
        loader = pw.WindowLoader(pw.WindowDataset(arm, columns=column), 4, num_workers=0)
        list(loader)
        advice[column] = loader.report().advice
    assert "faster disk" in advice["x"] and "warm" not in advice["x"]
    assert "warm" in advice["state"] and "max_bytes" not in advice["state"]


def test_one_column_never_mixes_two_models(arm):
    def derive(value, **arguments):
        return pw.derive(arm, "x", lambda batch: [value] * len(batch["take"]), **{"columns": "take"} | arguments)

    derive(1, episodes=[0, 1])
    for other in [{"version": "2"}, {"columns": ["take", "state"]}, {"decode": {"take": float}}]:
        with pytest.raises(pw.ArgumentError, match="^With where= or episodes=, .*never mixes"):
            derive(None, overwrite=True, where="take < 9", **other)
    with pytest.raises(pw.DataError, match="episode 2.*the column is int64"):
        derive("one")
    derive(2, episodes=[1], overwrite=True)
    assert [value for _, (value,) in sorted(stored(arm, "x").items())] == [1] * 5 + [2] * 5 + [None] * 10
    assert derive("three", version="2", overwrite=True).frames == 20
    assert list(stored(arm, "x").values()) == [["three"]] * 20


@pytest.mark.parametrize(("is_joined", "version"), [(False, ""), pytest.param(True, "2", marks=pytest.mark.slow)])
def test_a_column_never_mixes_two_models_of_a_derived_input(arm, is_joined, version):
    upstream = shutil.copytree(arm, arm.with_name("other")) if is_joined else arm

    def doubled(**arguments):
        joins = [pw.Join(upstream, on=["episode_index", "frame_index"], columns=["score"])] * is_joined
        return pw.derive(
            pw.Source(arm, join=joins), "x", lambda batch: 2 * batch["score"], columns="score", **arguments
        )

    Model().derive(upstream, episodes=[0])
    doubled(episodes=[0])
    Model().derive(upstream, episodes=[1])
    assert doubled(episodes=[0, 1]).episodes == [1]
    Model().derive(upstream, version=version, overwrite=True)
    with pytest.raises(pw.ArgumentError, match="derived from 'score', which has been replaced.*overwrite=True"):
        doubled()
    assert doubled(overwrite=True).frames == 20


@pytest.mark.parametrize("before", [None, 7, pytest.param("text", marks=pytest.mark.slow)])
def test_a_rank_that_overwrites_never_drops_what_another_has_stored(arm, before):
    def derive(value, first=lambda: None, **arguments):
        def function(batch):
            first()
            return [value] * len(batch["take"])

        return pw.derive(arm, "x", function, columns="take", overwrite=True, **arguments)

    if before is not None:
        derive(before)
    with pytest.raises(pw.DataError, match=r"is float64 \(\), but another rank has just stored int64"):
        derive(0.5, first=cache(lambda: derive(1, rank=0, world_size=2)), rank=1, world_size=2)
    assert [stored(arm, "x")[episode, 0] for episode in (0, 2)] == [[1], [1]]
    assert derive(0.5).frames == 20


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"name": "top"}, "has not made"),
        ({"name": "state"}, "both in columns="),
        ({"name": "task"}, "keep for themselves"),
        ({"name": ["a", "a"]}, "name once"),
        ({"name": " a"}, "cannot name a column"),
        ({"function": None}, "callable"),
        ({"columns": ["stat"]}, "Did you mean 'state'"),
        ({"columns": None}, "list of names"),
        ({"decode": {"top": bytes}}, "not among the columns"),
        ({"batch_size": 0}, "at least 1"),
        ({"version": 2}, "version must be"),
        ({"episodes": [9]}, "does not have"),
        ({"rank": 1}, "together"),
        ({"device": "gpu"}, "torch device"),
    ],
)
def test_wrong_arguments_are_refused_before_any_computing(recorded, arguments, problem):
    with pytest.raises(pw.ArgumentError, match=problem):
        pw.derive(recorded, **{"name": "x", "function": pytest.fail, "columns": ["state"]} | arguments)


def test_a_table_that_takes_no_column_is_refused_before_any_computing(table):
    with pytest.raises(pw.TableError, match="not laid out"):
        pw.derive(table.path, "x", pytest.fail, columns="state")


def test_shares_depend_on_nothing_that_the_table_has(arm, monkeypatch):
    assert Model().derive(arm, episodes=[3, 0, 2], rank=1, world_size=2).episodes == [2]
    assert Model().derive(arm, rank=0, world_size=2).episodes == [0]
    pw.delete_episodes(arm, [0])
    assert Model().derive(arm, rank=1, world_size=2).episodes == [1, 3]

    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    with pytest.raises(pw.ArgumentError, match="init_process_group"):
        Model().derive(arm)


@pytest.mark.parametrize("error", [ZeroDivisionError("no"), KeyboardInterrupt()], ids=repr)
def test_what_the_function_raises_keeps_what_was_done(arm, error, monkeypatch):
    def fail():
        raise error

    monkeypatch.setattr(drafts, "HELD_BYTES", 0)
    threads = threading.active_count()
    with pytest.raises(type(error)) as caught:
        Model({(2, 2): fail}).derive(arm, batch_size=2)
    assert caught.value is error
    assert caught.type is KeyboardInterrupt or caught.match("episode 2, frames 2 to 3")
    assert derived_frames(arm) == frames_of([0, 1], 5)
    assert sum(name.endswith(".blob") for name in data_files(arm)) == 2
    assert threading.active_count() <= threads


def test_an_episode_in_several_file_groups(tmp_path):
    rows = [row | {"state": [row["episode_index"], row["frame_index"]]} for row in frames([7, 5])]
    table = (
        Table(tmp_path, blob=True, options=EDITABLE | {"blob-as-descriptor": "true"})
        .write(rows[3:], files=3)
        .write(rows[:3])
    )
    model = Model()
    assert model.derive(table.path, batch_size=4) == pw.Derived([0, 1], 12)
    assert model.batches == [(0, [0, 1, 2, 3]), (0, [4, 5, 6]), (1, [0, 1, 2, 3]), (1, [4])]
    assert derived_frames(table.path) == model.frames
    assert_rust_reads_the_same(table.path)


@pytest.mark.slow
def test_it_streams_and_writes_about_what_it_computes(tmp_path, cores, monkeypatch):
    table, frame_bytes = tmp_path / "robots.db/arm", 100_000
    record(table, range(3), length=200, has_video=False, commit_every=3)
    monkeypatch.setattr(drafts, "HELD_BYTES", 1 << 20)
    before, reads, ahead, read = data_files(table), [], [], derived_values._read_column
    monkeypatch.setattr(derived_values, "_read_column", lambda *arguments: reads.append(0) or read(*arguments))
    monkeypatch.setattr(derived_values, "_LEAST_PORTION_FRAMES", 1)
    monkeypatch.setattr(readers, "AHEAD_BYTES", 3 * 10 * 8)  # three batches of states
    cores(8)

    def function(batch):
        ahead.append(len(reads) - len(ahead))
        return np.zeros((10, frame_bytes), np.uint8)

    tracemalloc.start()
    try:
        pw.derive(table, "x", function, columns="state", batch_size=10, episodes=[1])
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 200 * frame_bytes / 2
    assert max(ahead) <= 3
    written = sum(size for name, size in data_files(table).items() if name not in before)
    assert 1 < written / (200 * frame_bytes) < 1.001


@pytest.mark.slow
def test_an_upload_holds_only_a_part_of_a_long_file(arm, s3, monkeypatch):
    monkeypatch.setattr(blob_writer, "MOST_UNSENT_BYTES", 10 << 20)
    uri = s3.upload(SimpleNamespace(path=str(arm.parent)), "uploading/robots.db") + "/arm"
    writer, value = blob_writer.BlobFileWriter(opened(uri, s3.options).table), bytes(1 << 20)
    before, held = pa.total_allocated_bytes(), []
    for _ in range(80):
        writer.add(value)
        held.append(pa.total_allocated_bytes() - before)
    assert writer.finish().size > 80 << 20
    assert 1 << 20 < max(held) < 40 << 20


def test_commits_go_on_beside_the_function_which_waits_if_they_fall_behind(arm, monkeypatch):
    monkeypatch.setattr(committer, "COMMIT_SECONDS", 0)
    monkeypatch.setattr(committer, "_WRITERS", 1)
    is_landing, has_waited, land, wait = threading.Event(), threading.Event(), Landing.land, threading.Condition.wait
    computed_by_then = []

    def slow_land(landing, computed):
        is_landing.set()
        assert has_waited.wait(60)
        return land(landing, computed)

    def noted_wait(condition, timeout=None):
        if threading.current_thread() is threading.main_thread() and timeout == committer.POLL_SECONDS:
            computed_by_then.append(len(model.batches))
            has_waited.set()
        return wait(condition, timeout)

    monkeypatch.setattr(Landing, "land", slow_land)
    monkeypatch.setattr(threading.Condition, "wait", noted_wait)
    model = Model({(1, 0): lambda: is_landing.wait(60)})
    assert model.derive(arm).frames == 20
    assert 2 <= computed_by_then[0] <= 3


def test_ctrl_c_during_the_last_commit_lets_it_land(arm, monkeypatch):
    land = Landing.land

    def interrupted(landing, computed):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return land(landing, computed)

    monkeypatch.setattr(Landing, "land", interrupted)
    former = signal.signal(signal.SIGINT, signal.default_int_handler)  # a job in the background ignores it
    try:
        with pytest.raises(KeyboardInterrupt):
            Model().derive(arm)
    finally:
        signal.signal(signal.SIGINT, former)
    assert derived_frames(arm) == frames_of(range(4), 5)


def test_ctrl_c_just_as_the_last_commit_ends_is_not_followed_by_a_wait(arm, monkeypatch):
    result, finish, land = Job.result, committer.Committer.finish, Landing.land
    is_awaited = threading.Event()

    def interrupted(job):
        assert not is_awaited.is_set(), "its outcome has been taken"
        is_awaited.set()
        result(job)
        raise KeyboardInterrupt

    def finish_interrupted(self):
        job = self._commits[0].job
        job.result = partial(interrupted, job)
        finish(self)

    monkeypatch.setattr(Landing, "land", lambda *given: is_awaited.wait(60) and land(*given))
    monkeypatch.setattr(committer.Committer, "finish", finish_interrupted)
    with pytest.raises(KeyboardInterrupt) as caught:
        Model().derive(arm)
    assert not hasattr(caught.value, "__notes__")
    assert derived_frames(arm) == frames_of(range(4), 5)


def test_a_commit_that_fails_ends_the_call_and_hides_no_error_of_the_function(arm, monkeypatch):
    def fail(*arguments):
        raise pw.StorageError("The disk is full.")

    monkeypatch.setattr(Landing, "land", fail)
    with pytest.raises(pw.StorageError, match="disk is full"):
        Model().derive(arm)
    with pytest.raises(ZeroDivisionError, match="could not all be stored: The disk is full"):
        Model({(1, 0): lambda: 1 / 0}).derive(arm)
