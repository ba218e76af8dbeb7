"""A state holds its versions with tags, which lapse unless a state or a running loader renews them."""

import errno
import json
import os
import threading
import time
import warnings
from datetime import datetime
from pathlib import Path

import pytest
from pypaimon.tag.tag_manager import TagManager

import paimon_windows as pw
from paimon_windows.table import holds, tag_files, versions
from tests.support.reference import samples_of
from tests.support.servers import rest_catalog
from tests.support.tables import frames, table_of

DAY = 86400


def loader(source, **arguments):
    return pw.WindowLoader(pw.WindowDataset(source, **arguments), 4, shuffle=True, num_workers=0)


def held(folder):
    """The files of all holds under a folder."""
    return sorted(Path(folder).rglob("tag-checkpoint-*"))


def record(table, takes):
    with pw.EpisodeWriter(table, fps=10) as writer:
        for take in takes:
            for step in range(6):
                writer.add_frame({"x": 100 * take + step, "task": f"task {take}"})
            writer.end_episode()
    return table


def created_at(path):
    return datetime(*json.loads(path.read_text())["tagCreateTime"]).timestamp()


def make_older(path, days, inside=True, outside=True):
    then = time.time() - days * DAY
    if inside:
        path.write_text(json.dumps(json.loads(path.read_text()) | {"tagCreateTime": time.localtime(then)[:6]}))
    if outside:
        os.utime(path, (then, then))


def is_fresh(path):
    return max(abs(time.time() - each) for each in (created_at(path), path.stat().st_mtime)) < DAY


@pytest.fixture
def skip_ahead(monkeypatch):
    """Moves this machine's clock by so many seconds. The disk's stays."""

    def move(seconds):
        now = time.time
        monkeypatch.setattr(time, "time", lambda: now() + seconds)

    return move


def test_a_state_resumes_after_its_version_has_expired(tmp_path):
    arm = record(tmp_path / "r.db/arm", [0, 1])
    batches = iter(first := loader(arm, columns=["x", "task"]))
    next(batches)
    assert not held(tmp_path)
    state, rest = first.state_dict(), samples_of(batches)
    assert [path.parents[1].name for path in held(tmp_path)] == ["arm", "arm__tasks"]
    record(arm, [2])
    pw.set_labels(arm, {"episode_index": [0], "task": ["reworded"]})
    pw.delete_episodes(arm, [1])
    pw.compact(arm)
    pw.expire(arm, older_than="0s")
    assert not (arm / "snapshot/snapshot-2").exists()
    resumed = loader(arm, columns=["x", "task"], cache=pw.Cache(max_bytes=0))
    resumed.load_state_dict(state)
    assert samples_of(resumed) == rest


def test_a_hold_is_the_snapshot_with_paimons_own_retention(table):
    ((snapshot_id, _, fingerprint),) = json.loads(loader(table.path).state_dict()["snapshots"])
    (path,) = held(table.path)
    assert path.name == f"tag-checkpoint-{snapshot_id}-{fingerprint[:8]}"
    tag = json.loads(path.read_text())
    assert tag.pop("tagTimeRetained") == 30 * DAY
    assert abs(datetime(*tag.pop("tagCreateTime")).timestamp() - path.stat().st_mtime) < 60
    assert tag == json.loads(Path(table.path, "snapshot/snapshot-1").read_text())


def test_every_table_of_a_mixture_and_its_joins_is_held_unless_it_says_otherwise(table, tmp_path):
    warehouse = tmp_path / "warehouse"
    grades = table_of(warehouse, "grades", [{"episode_index": episode, "grade": 1} for episode in range(4)])
    other = table_of(warehouse, "other", [{"episode_index": 0, "frame_index": 0, "grade": 2}])

    def held_by(pin):
        joined = pw.Source(table.path, join=pw.Join(grades.path, "episode_index"), pin=pin)
        datasets = [pw.WindowDataset(source, columns=["grade"]) for source in (joined, other.path)]
        pw.WindowLoader(pw.Mixture(datasets), 4).state_dict()
        return [path.parents[1].name for path in held(warehouse)]

    assert held_by(pin=False) == ["other"]
    assert held_by(pin=None) == ["frames", "grades", "other"]


def test_pin_false_follows_the_latest_or_takes_any_version(table):
    running = loader(pw.Source(table.path, pin=False))
    table.write(frames([5], first=10))
    assert running.refresh()
    running.state_dict()
    loader(pw.Source(table.path, snapshot_id=1, pin=False)).state_dict()
    assert not Path(table.path, "tag").exists()
    with pytest.raises(pw.ArgumentError, match='pin="run-42", or False'):
        pw.Source(table.path, pin=True)


def test_only_a_lasting_tag_of_that_version_saves_the_hold(table):
    loader(pw.Source(table.path, pin="run")).state_dict()
    loader(table.path).state_dict()
    assert not held(table.path)
    table.write(frames([5], first=10)).paimon.create_tag("nightly", time_retained="1d")
    loader(pw.Source(table.path, tag="nightly")).state_dict()
    assert [path.name.split("-")[2] for path in held(table.path)] == ["2"]


def test_a_refreshed_pin_takes_no_hold_for_its_own_tag_even_of_the_same_name(table):
    pinned = loader(pw.Source(table.path, pin="checkpoint"))
    table.write(frames([5], first=10))
    loader(table.path).state_dict()
    pinned.refresh()
    (path,) = held(table.path)
    make_older(path, 2, inside=False)
    loader(table.path).state_dict()
    assert "tagTimeRetained" not in path.read_text()


def test_a_state_after_a_refresh_holds_the_new_version_and_a_branch_has_its_own_holds(table):
    running = loader(table.path)
    running.state_dict()
    table.write(frames([5], first=10))
    running.refresh()
    running.state_dict()
    assert [path.name.split("-")[2] for path in held(table.path)] == ["1", "2"]
    table.catalog.create_branch(table.name, "b")
    table.name += "$branch_b"
    table.write(frames([5]))
    loader(pw.Source(table.path, branch="b")).state_dict()
    assert len(held(f"{table.path}/branch/branch-b")) == 1


@pytest.mark.parametrize("older", [{}, {"inside": False}, {"outside": False}], ids=["both", "file", "content"])
def test_a_state_renews_a_hold_of_over_a_day_by_either_of_its_times(table, older):
    loader(table.path).state_dict()
    (path,) = held(table.path)
    make_older(path, 0.5, **older)
    before = path.stat().st_mtime_ns
    loader(table.path).state_dict()
    assert path.stat().st_mtime_ns == before
    make_older(path, 29, **older)
    loader(table.path).state_dict()
    assert is_fresh(path)


@pytest.mark.parametrize("kind", [pw.WindowLoader, pw.WindowSampler])
def test_a_resumed_run_renews_its_hold_without_saving(table, skip_ahead, kind):
    state = pw.WindowLoader(pw.WindowDataset(table.path), 4).state_dict()
    (path,) = held(table.path)
    resumed = kind(pw.WindowDataset(table.path), 4)
    resumed.load_state_dict(state)
    steps = iter(resumed)
    for _ in range(2):
        make_older(path, 29)
        next(steps)
        assert is_fresh(path)
        skip_ahead(2 * 3600)


def test_further_states_and_steps_leave_the_storage_alone(table, monkeypatch):
    running = loader(table.path)
    running.state_dict()
    monkeypatch.setattr(TagManager, "tag_directory", lambda manager: pytest.fail("it looked at the tags"))
    assert len([running.state_dict() for _ in running]) == 8


@pytest.mark.parametrize("days", [-3000, 3000])
def test_a_wrong_clock_does_not_reach_the_hold(table, skip_ahead, days):
    skip_ahead(days * DAY)
    loader(table.path).state_dict()
    (path,) = held(table.path)
    assert abs(created_at(path) - path.stat().st_mtime) < 60


def test_a_table_that_cannot_be_written_gives_one_warning_and_is_held_once_it_can(tmp_path, monkeypatch, skip_ahead):
    arm = record(tmp_path / "r.db/arm", [0])

    def read_only(*arguments):
        raise OSError(errno.EROFS, "Read-only file system")

    running = loader(arm, columns=["x", "task"])
    with monkeypatch.context() as patch, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        patch.setattr(tag_files, "overwrite", read_only)
        states = [running.state_dict(), loader(arm, columns=["x", "task"]).state_dict()]
    (warning,) = caught
    assert "arm__tasks could not be tagged" in str(warning.message)
    assert "Read-only file system" in str(warning.message)
    assert states[0] == states[1]
    skip_ahead(120)
    next(iter(running))
    assert len(held(tmp_path)) == 2


@pytest.mark.slow
def test_a_storage_that_does_not_answer_costs_no_state(table, monkeypatch):
    running, answers = loader(table.path), threading.Event()
    monkeypatch.setattr(holds, "_PATIENCE_SECONDS", 0.1)
    monkeypatch.setattr(tag_files, "overwrite", lambda *arguments: answers.wait())
    monkeypatch.setattr("paimon_windows.runtime.threads._JOIN_SECONDS", 0)
    try:
        with pytest.warns(pw.PaimonWindowsWarning, match="gave no answer"):
            assert running.state_dict()["epoch"] == 0
    finally:
        answers.set()


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["before", "while it is written"])
def test_a_version_that_has_expired_gets_no_tag_that_would_name_missing_files(tmp_path, monkeypatch, moment):
    arm = record(tmp_path / "r.db/arm", [0])
    running, overwrite = loader(arm, columns=["x"]), tag_files.overwrite
    record(arm, [1])

    def late(*arguments):
        pw.expire(arm, older_than="0s")
        overwrite(*arguments)

    if moment == "before":
        pw.expire(arm, older_than="0s")
    monkeypatch.setattr(tag_files, "overwrite", late)
    with pytest.warns(pw.PaimonWindowsWarning, match="Snapshot 1 .* has expired"):
        running.state_dict()
    assert not held(tmp_path)


@pytest.mark.slow
def test_tags_read_whole_while_many_write_one_hold(table, monkeypatch):
    monkeypatch.setattr(holds, "_RENEWAL_SECONDS", -1)
    paimon, dataset = table.paimon, pw.WindowDataset(table.path)
    pw.WindowLoader(dataset, 4).state_dict()

    def rank():
        for _ in range(15):
            pw.WindowLoader(dataset.with_transform(None), 4).state_dict()

    ranks = [threading.Thread(target=rank) for _ in range(3)]
    (path,) = held(table.path)
    for each in ranks:
        each.start()
    while any(each.is_alive() for each in ranks):
        assert json.loads(path.read_text())["id"] == 1
        assert [snapshot.id for snapshot in versions.tags(paimon).values()] == [1]
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.slow
def test_a_table_on_s3_behind_a_catalog_is_held_and_renewed(s3, table, monkeypatch):
    def stored():
        (name,) = (each for each in pw.Source(uri, storage_options=s3.options).history()[1])
        with s3.files.open_input_stream(f"bucket/held/tag/tag-{name}") as file:
            return json.load(file)["tagTimeRetained"]

    with rest_catalog(table, {"ann": {}}, uri := s3.upload(table, "held"), s3.options) as options:
        loader(pw.Source("db.frames", catalog=options("ann"))).state_dict()
        assert stored() == 30 * DAY
        monkeypatch.setattr(holds, "_RENEWAL_SECONDS", -1)
        monkeypatch.setattr(holds, "HOLD_SECONDS", 7)
        loader(pw.Source("db.frames", catalog=options("ann"))).state_dict()
        assert stored() == 7
