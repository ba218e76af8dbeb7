"""A table's info, statistics and instructions stay right across rivals, interruptions and earlier releases."""

import pickle
import shutil
import zipfile

import h5py
import numpy as np
import pytest

import paimon_windows as pw
from paimon_windows.formats import importer
from paimon_windows.table.versions import fingerprint
from paimon_windows.writing.commits import commit, small_tables
from paimon_windows.writing.commits.committing import commit as commit_staged
from paimon_windows.writing.commits.destination import Destination
from paimon_windows.writing.commits.open_table import OpenTable
from tests.support.bags import Bag
from tests.support.episodes import add, assert_whole, files_in, ours, record, writer_for
from tests.support.interference import before_the_commit, compact_manifests_as_java, expire_as_java
from tests.support.programs import ROOT
from tests.support.recordings import change_info, companion, write_lerobot
from tests.support.staging import staged_take
from tests.support.writable_catalog import writable_catalog
from tests.writing.test_one_table import metadata

pytestmark = pytest.mark.slow

SPLITS = {"train": "0:1", "test": "1:2"}


@pytest.fixture
def arm(tmp_path):
    return tmp_path / "robots.db/arm"


def opened(table):
    return OpenTable.open(Destination.of(table, None, None))


def rewrite(table, entries, properties):
    """Gives a companion those entries, and its snapshot those properties."""
    commit.Commit(opened(table).destination).run(lambda latest: small_tables.with_entries(latest, entries, properties))


def as_an_earlier_release(arm, kind, entries):
    """Writes a companion as 11afc36 does after each change: it names the latest version, and has no stamps."""
    frames = opened(arm)
    properties = {"paimon-windows.frames": f"{frames.id} {fingerprint(frames.snapshot)}"}
    properties["paimon-windows.next-episode"] = str(pw.Source(arm).open().notes.next_episode)
    properties["paimon-windows.next-index"] = str(frames.next_row_id)
    rewrite(f"{arm}__{kind}", entries, properties)


def without_publishing(monkeypatch, work):
    def fail(*_):
        raise pw.StorageError("No.", remedy="Wait.")

    with monkeypatch.context() as patch, pytest.warns(pw.PaimonWindowsWarning, match="has landed"):
        patch.setattr(importer, "publish", fail)
        work()


def test_another_programs_statistics_are_measured_again_though_the_count_is_the_same(arm):
    record(arm, [0, 1], has_video=False)
    pw.compact(arm)
    rewrite(f"{arm}__stats", companion(arm, "stats"), {})
    pw.delete_episodes(arm, [0])
    record(arm, [1000], has_video=False)
    pw.compact(arm)
    assert metadata(arm).statistics()["take"]["max"] == [1000]


def test_the_attributes_of_files_outlast_an_interrupted_import(arm, tmp_path, monkeypatch):
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        file.attrs["robot"] = "panda"
        file["data/demo_0/actions"] = np.zeros((4, 2), np.float32)
    without_publishing(monkeypatch, lambda: pw.import_hdf5(tmp_path / "a.hdf5", arm, fps=20))
    pw.compact(arm)
    assert companion(arm, "info")["files"] == [{"name": "a.hdf5", "attributes": {"robot": "panda"}}]


@pytest.mark.parametrize("is_first", [True, False])
def test_no_episode_for_testing_becomes_one_for_training(arm, tmp_path, monkeypatch, is_first):
    write_lerobot(tmp_path / "a", lengths=(2, 2))
    if not is_first:
        change_info(tmp_path / "a", lambda info: info.update(splits={"train": "0:2"}))
        pw.import_lerobot(tmp_path / "a", arm)
    change_info(tmp_path / "a", lambda info: info.update(splits=SPLITS))
    without_publishing(monkeypatch, lambda: pw.import_lerobot(tmp_path / "a", arm, append=True, again=True))
    pw.compact(arm)
    assert companion(arm, "info")["splits"] == (SPLITS if is_first else {"train": "0:2"})

    shutil.rmtree(f"{arm}__info")
    pw.compact(arm)
    assert companion(arm, "info")["splits"] == ({} if is_first else {"train": "0:2"})


def test_compact_keeps_what_an_earlier_release_has_added_to_the_info(arm):
    record(arm, [0], has_video=False)
    pw.compact(arm)
    with writer_for(arm, has_video=False, names={"force": ["x", "y"]}) as writer:
        add(writer, 1, has_video=False, force=np.float32([1, 2]))
    grip = {"dtype": "float32", "shape": [2], "names": ["left", "right"]}
    as_an_earlier_release(arm, "info", companion(arm, "info") | {"optional_features": {"grip": grip}})
    pw.compact(arm)
    assert metadata(arm).component_names("grip") == ["left", "right"]
    assert set(companion(arm, "info")["optional_features"]) == {"force", "grip"}


def test_an_import_keeps_the_order_of_joints_that_an_earlier_release_has_noted(arm, tmp_path):
    def bag(name, joints):
        messages = Bag()
        for time in (10, 20, 30):
            messages.joints("/clock", time, time, {"x": 0.0})
            if joints:
                messages.joints("/arm", time, time, joints)
        return messages.write(tmp_path / name)

    other = arm.with_name("other")
    pw.import_rosbag(bag("ordered", {"a": 1.0, "b": 2.0}), other, clock="/clock")
    pw.import_rosbag(bag("first", None), arm, clock="/clock")
    as_an_earlier_release(arm, "info", companion(other, "info"))
    pw.import_rosbag(bag("swapped", {"b": 2.0, "a": 1.0}), arm, append=True)
    assert metadata(arm).info["topics"]["arm"]["joints"] == ["a", "b"]
    assert [row["arm/position"] for row in companion(arm, "topic_arm")] == [[1, 2]] * 3


@pytest.mark.parametrize("is_migrated", [False, True])
def test_pictures_have_no_statistics_once_an_earlier_release_may_have_left_episodes_out(arm, tmp_path, is_migrated):
    if is_migrated:
        zipfile.ZipFile(ROOT / "tests/tables/be65127.zip").extractall(tmp_path)
    else:
        record(arm, [0])
        pw.compact(arm)
    record(arm, [5])
    compact_manifests_as_java(arm)
    expire_as_java(arm)  # as an earlier release hands on no total of ours
    frames = opened(arm)
    properties = {"paimon-windows.frames": f"{frames.id} {fingerprint(frames.snapshot)}"}
    rewrite(f"{arm}__stats", companion(arm, "stats"), properties)

    assert "top" not in metadata(arm).statistics()
    pw.compact(arm)
    assert "top" not in companion(arm, "stats")
    assert metadata(arm).statistics()["take"]["max"] == [5]


def test_two_first_writers_through_a_catalog_never_mix_frame_rates(tmp_path, monkeypatch):
    alter = Destination.alter
    with writable_catalog(tmp_path) as catalog:

        def overtaken(*arguments):
            monkeypatch.setattr(Destination, "alter", alter)
            with pytest.raises(pw.PaimonWindowsError, match="15"):
                record("robots.arm", [1], has_video=False, catalog=catalog, fps=30)
            alter(*arguments)

        monkeypatch.setattr(Destination, "alter", overtaken)
        assert record("robots.arm", [0], has_video=False, catalog=catalog, fps=15) == [0]
        assert Destination.alter is alter
        assert metadata("robots.arm", catalog=catalog).fps == 15


def test_of_two_commits_of_one_staged_value_at_the_same_time_one_is_refused(arm, monkeypatch):
    record(arm, [0], has_video=False)
    record(arm, [1], has_video=False)
    staged = staged_take(arm, 1)
    copy = pickle.loads(pickle.dumps(staged))
    before_the_commit(monkeypatch, lambda: commit_staged(Destination.of(arm, None, None), [copy]))
    with pytest.raises(pw.ArgumentError, match="committed to .* before"):
        commit_staged(Destination.of(arm, None, None), [staged])
    assert_whole(arm, {0: 0, 1: 1, 2: 1}, has_video=False)


def test_a_commit_is_refused_if_the_fps_has_changed_before_its_next_attempt(arm, monkeypatch):
    def rival():
        record(arm, [1], has_video=False)
        table = opened(arm)
        info = table.options["paimon-windows.info-1"].replace('"fps":30', '"fps":15')
        table.altered([], {"paimon-windows.info-1": info})

    record(arm, [0], has_video=False)
    staged = staged_take(arm, 0)
    before_the_commit(monkeypatch, rival)
    with pytest.raises(pw.TableError, match="its fps is 30, but the table's is 15"):
        commit_staged(Destination.of(arm, None, None), [staged])


@pytest.mark.parametrize("since", ["nothing", "other commits", "a snapshot without notes"])
def test_an_older_copy_of_the_tasks_is_refused(arm, tmp_path, monkeypatch, since):
    tasks = arm.with_name("arm__tasks")
    record(arm, [0], has_video=False)
    shutil.copytree(tasks, tmp_path / "older")
    record(arm, [1], has_video=False)
    staged = staged_take(arm, 1)
    rows = ours(arm, has_video=False)
    tasks.rename(tmp_path / "right")
    (tmp_path / "older").rename(tasks)
    if since == "other commits":
        compact_manifests_as_java(tasks)
        compact_manifests_as_java(tasks)
    elif since == "a snapshot without notes":
        compact_manifests_as_java(arm)

    with pytest.raises(pw.TableError, match="is not the table of tasks"):
        commit_staged(Destination.of(arm, None, None), [staged])
    with pytest.raises(pw.TableError, match="is not the table of tasks"):
        pw.set_labels(arm, {"episode_index": [0], "task": ["other"]})
    shutil.rmtree(tasks)
    (tmp_path / "right").rename(tasks)
    assert ours(arm, has_video=False) == rows


@pytest.mark.parametrize("is_copy", [True, False])
def test_a_table_under_another_name_takes_every_change_with_its_own_companions(arm, is_copy):
    record(arm, [0, 1], has_video=False)
    pw.compact(arm)
    for folder in list(arm.parent.iterdir()):
        shutil.copytree(folder, folder.with_name(folder.name.replace("arm", "kitchen")))
        if not is_copy:
            shutil.rmtree(folder)
    originals = {folder: files_in(folder) for folder in arm.parent.glob("arm*")}
    kitchen = arm.with_name("kitchen")
    pinned = ours(pw.Source(kitchen, pin="run"), has_video=False)

    pw.expire(kitchen, older_than="0s")
    pw.set_labels(kitchen, {"episode_index": [0], "task": ["reworded"]})
    record(kitchen, [2], has_video=False)
    pw.compact(kitchen)
    rows = assert_whole(kitchen, {0: 0, 1: 1, 2: 2}, has_video=False)
    assert [row["task"] for row in rows[::3]] == ["reworded", "task 1", "task 2"]
    assert ours(pw.Source(kitchen, pin="run"), has_video=False) == pinned
    assert {folder: files_in(folder) for folder in arm.parent.glob("arm*")} == originals
