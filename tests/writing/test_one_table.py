"""A commit touches one table, whose own folder knows its info. No reader is misled by a companion that lags behind."""

import shutil
import zipfile

import numpy as np
import pyarrow.parquet as pq
import pytest
from pypaimon.table.file_store_table import FileStoreTable

import paimon_windows as pw
from paimon_windows.table.metadata import Metadata
from paimon_windows.writing.commits import small_tables
from tests.support.episodes import (
    add,
    assert_whole,
    files_in,
    frame,
    lerobot_dataset,
    ours,
    record,
    shade,
    takes_in,
    writer_for,
)
from tests.support.interference import compact_manifests_as_java, expire_as_java
from tests.support.programs import ROOT
from tests.support.recordings import change_info, companion, write_lerobot
from tests.support.second_reader import assert_rust_reads_the_same
from tests.support.tables import encode

JOINTS = ["take", "frame"]


@pytest.fixture(scope="module")
def compacted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("one") / "robots.db"
    record(folder / "arm", [0, 1, 2], names={"state": JOINTS}, commit_every=3)
    pw.compact(folder / "arm")
    return folder


@pytest.fixture
def arm(compacted, tmp_path):
    return shutil.copytree(compacted, tmp_path / "robots.db") / "arm"


def metadata(table, **version):
    source = pw.Source(table, **version)
    return Metadata(source, source.open())


def alone(table):
    """A copy of its folder, without the companions."""
    return shutil.copytree(table, table.parents[1] / "elsewhere/robots.db" / table.name)


def companions_files(table):
    return {path: data for path, data in files_in(table.parent).items() if table not in path.parents}


def test_a_known_instruction_a_label_and_a_deletion_change_no_companion(arm):
    before = companions_files(arm)
    record(arm, [3])
    pw.set_labels(arm, {"episode_index": [0], "success": [True], "task": ["task 2"]})
    pw.delete_episodes(arm, [1])
    assert companions_files(arm) == before


def test_a_copy_of_the_folder_alone_has_the_fps_the_joints_and_the_features(tmp_path):
    depth = {"is_depth_map": True, "depth_unit": "m"}
    write_lerobot(tmp_path / "a", lengths=(4,))
    change_info(tmp_path / "a", lambda info: info["features"]["still"].update(info=depth))
    pw.import_lerobot(tmp_path / "a", arm := tmp_path / "robots.db/arm")
    copy = alone(arm)

    assert metadata(copy).component_names("state") == ["pan", "lift", "grip"]
    assert metadata(copy).feature("still")["info"] == depth
    windows = {"columns": ["index"], "delta_timestamps": {"index": [0, 0.1]}}
    assert pw.WindowDataset(copy, **windows)[0]["index"].tolist() == [0, 3]
    with pytest.raises(pw.ArgumentError, match="recorded at 30"):
        pw.WindowDataset(copy, fps=10, **windows)
    assert_rust_reads_the_same(copy)

    before = files_in(copy.parent)
    for needs_tasks in (
        lambda: pw.WindowDataset(copy, columns=["task"]),
        lambda: pw.EpisodeWriter(copy),
        lambda: pw.import_lerobot(tmp_path / "a", copy, append=True),
        lambda: pw.set_labels(copy, {"episode_index": [0], "task": ["other"]}),
    ):
        with pytest.raises(pw.TableError, match="arm__tasks"):
            needs_tasks()
    assert files_in(copy.parent) == before


@pytest.mark.slow
def test_each_version_has_the_info_of_its_time_and_other_engines_keep_it(arm):
    first = pw.Source(arm).snapshot_id
    with writer_for(arm, names={"force": ["x", "y"]}) as writer:
        add(writer, 3, force=np.float32([1, 2]))
    compact_manifests_as_java(arm)
    assert metadata(arm, snapshot_id=first).feature("force") == {}
    expire_as_java(arm)
    assert metadata(alone(arm)).component_names("force") == ["x", "y"]


def test_a_new_instruction_writes_one_row_and_old_versions_keep_their_own(tmp_path, monkeypatch):
    monkeypatch.setattr(small_tables, "_MOST_SMALL_FILES", 3)
    arm = tmp_path / "robots.db/arm"
    texts = ["a", "b", "a", "c", "d", "e"]
    with writer_for(arm, has_video=False) as writer:
        for take, text in enumerate(texts):
            add(writer, take, length=1, has_video=False, task=text)

    tasks = tmp_path / "robots.db/arm__tasks"
    assert len(list(tasks.glob("snapshot/snapshot-*"))) == 5
    # The fourth text has joined the three small files before it.
    assert sorted(pq.read_metadata(path).num_rows for path in tasks.glob("bucket-0/*")) == [1, 1, 1, 1, 4]
    assert [row["task"] for row in ours(arm, has_video=False)] == texts
    assert metadata(arm, snapshot_id=3).all_tasks() == ["a", "b"]


def test_the_number_of_a_deleted_episode_stays_taken_though_all_notes_are_gone(arm):
    record(arm, [3])
    pw.delete_episodes(arm, [3])
    compact_manifests_as_java(arm)
    expire_as_java(arm)
    assert record(arm, [4]) == [4]
    assert ours(arm)[-1]["index"] == 14


def frames_by_pypaimon(table):
    """By `index`, each that its LeRobot reader gives. The others, or the table as a whole, it refuses."""
    try:
        dataset = lerobot_dataset(table)
    except ValueError:
        return {}
    given = {}
    for index in range(len(dataset)):
        try:
            sample = dataset[index]
        except (ValueError, RuntimeError):
            continue
        take, position = sample["state"].tolist()
        assert abs(sample["top"].float().mean() - shade(take, position)) < 3
        given[index] = (int(sample["episode_index"]), int(sample["take"]), position, sample["task"])
    return given


def relabel(**values):
    return lambda arm: pw.set_labels(arm, {"episode_index": [1]} | {name: [value] for name, value in values.items()})


# Each with the frames that pypaimon's reader gives before the next `compact`, and whether it gives all afterwards.
CHANGES = {
    "append": (lambda arm: record(arm, [3]), [], True),
    "new instruction": (relabel(task="other"), [], True),
    "known instruction": (relabel(task="task 0"), [0, 1, 2, 6, 7, 8], True),
    "label": (relabel(take=1), range(9), True),
    "delete": (lambda arm: pw.delete_episodes(arm, [1]), [0, 1, 2, 6, 7, 8], False),
    "replace the last": (lambda arm: (pw.delete_episodes(arm, [2]), record(arm, [5])), [], False),
}


@pytest.mark.parametrize(
    "change", [name if name == "delete" else pytest.param(name, marks=pytest.mark.slow) for name in CHANGES]
)
def test_pypaimons_lerobot_reader_agrees_or_fails(arm, change):
    work, while_stale, reads_afterwards = CHANGES[change]
    work(arm)
    frames = {row["index"]: (row["episode_index"], row["take"], row["frame_index"], row["task"]) for row in ours(arm)}
    assert frames_by_pypaimon(arm) == {index: frames[index] for index in while_stale}
    pw.compact(arm)
    assert frames_by_pypaimon(arm) == (frames if reads_afterwards else {})


def test_pypaimons_lerobot_writer_finds_a_property_that_makes_it_refuse(arm):
    """It would take its next numbers from the companions. This is the condition of its `_load_existing_state`."""
    record(arm, [3])
    pw.set_labels(arm, {"episode_index": [0], "success": [True]})
    properties = FileStoreTable.from_path(str(arm)).snapshot_manager().get_latest_snapshot().properties
    assert any(key.startswith("pypaimon.lerobot.") for key in properties)
    assert "pypaimon.lerobot.state-version" not in properties


def test_our_readers_get_only_the_statistics_that_hold(arm):
    published = pw.Source(arm).snapshot_id
    whole = metadata(arm).statistics()
    assert (whole["take"]["max"], whole["top"]["count"]) == ([2], [3])
    assert "total_frames" not in metadata(arm).info

    pw.set_labels(arm, {"episode_index": [2], "take": [9]})
    assert metadata(arm).statistics() == {name: entry for name, entry in whole.items() if name != "take"}
    record(arm, [3])
    assert metadata(arm).statistics() == {}
    compact_manifests_as_java(arm)
    assert metadata(arm).statistics() == {}

    record(arm, [4])
    pw.compact(arm)
    later = metadata(arm).statistics()
    assert (later["take"]["max"], later["take"]["count"]) == ([9], [15])
    first_pictures = [frame(take, 0)["top"] / 255 for take in range(5)]  # a short episode samples no others
    assert np.allclose(later["top"]["mean"], np.mean(first_pictures))
    assert metadata(arm, snapshot_id=published).statistics() == whole


@pytest.mark.slow
def test_a_camera_has_no_statistics_once_an_episode_has_come_without_any(tmp_path):
    arm = tmp_path / "robots.db/arm"
    pixels = frame(0, 0)["top"]
    with writer_for(arm) as writer:
        for take, picture in enumerate([pixels, encode(pixels, "PNG"), pixels]):  # bytes are stored without decoding
            add(writer, take, still=picture)
    pw.compact(arm)
    assert {"top", "still"}.intersection(metadata(arm).statistics()) == {"top"}


@pytest.mark.slow
def test_compact_keeps_the_quantiles_of_an_import_that_a_label_has_left_alone(tmp_path):
    write_lerobot(tmp_path / "a", lengths=(2, 3))
    pw.import_lerobot(tmp_path / "a", arm := tmp_path / "robots.db/arm")
    imported = companion(arm, "stats")
    pw.set_labels(arm, {"episode_index": [0], "success": [True]})
    pw.compact(arm)
    assert companion(arm, "stats") == imported == metadata(arm).statistics()


@pytest.fixture
def saved(request, tmp_path):
    """Takes 0 to 2, of which the first has a label. A fourth was recorded and deleted."""
    zipfile.ZipFile(ROOT / f"tests/tables/{request.param}.zip").extractall(tmp_path)
    return tmp_path / "robots.db/arm"


FIRST_CHANGES = {
    "append": (lambda arm: record(arm, [5]), {0: 0, 1: 1, 2: 2, 4: 5}),
    "label": (lambda arm: pw.set_labels(arm, {"episode_index": [1], "success": [False]}), {0: 0, 1: 1, 2: 2}),
    "delete": (lambda arm: pw.delete_episodes(arm, [1]), {0: 0, 2: 2}),
    "compact": (pw.compact, {0: 0, 1: 1, 2: 2}),
}


@pytest.mark.parametrize("saved", ["be65127", pytest.param("info-1", marks=pytest.mark.slow)], indirect=True)
@pytest.mark.parametrize(
    "change", [name if name == "append" else pytest.param(name, marks=pytest.mark.slow) for name in FIRST_CHANGES]
)
def test_a_saved_table_opens_whole_and_has_its_info_after_any_change(saved, change):
    pinned = ours(pw.Source(saved, pin="run"))
    assert takes_in(pinned) == {0: 0, 1: 1, 2: 2}
    assert (metadata(saved).fps, metadata(saved).component_names("state")) == (30, JOINTS)

    work, takes = FIRST_CHANGES[change]
    work(saved)
    copy = alone(saved)
    for version in ({}, {"tag": "run"}):
        assert (metadata(copy, **version).fps, metadata(copy, **version).component_names("state")) == (30, JOINTS)
    assert ours(pw.Source(saved, pin="run")) == pinned
    assert_whole(saved, takes)
    assert_rust_reads_the_same(saved)
    assert companion(saved, "stats")["top"]["count"] == [4 + (change == "append")]


@pytest.mark.parametrize("saved", ["be65127"], indirect=True)
def test_an_earlier_table_without_its_info_companion_is_refused_where_that_is_needed(saved):
    shutil.rmtree(f"{saved}__info")
    assert takes_in(ours(saved)) == {0: 0, 1: 1, 2: 2}
    for needs_info in (
        lambda: pw.WindowDataset(saved, columns=["take"], delta_timestamps={"take": [0]}),
        lambda: pw.WindowDataset(saved, columns=["take"], delta_timestamps={"take": [0]}, fps=10),
        lambda: pw.EpisodeWriter(saved, fps=10),
    ):
        with pytest.raises(pw.TableError, match="arm__info"):
            needs_info()


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["c3f0336", "11afc36-edited", "pypaimon"])
def test_one_compact_takes_the_info_of_any_earlier_table_into_its_folder(request, tmp_path, origin):
    if origin == "pypaimon":
        shutil.copytree(request.getfixturevalue("shared") / "lerobot/imported", tmp_path, dirs_exist_ok=True)
    else:
        zipfile.ZipFile(ROOT / f"tests/tables/{origin}.zip").extractall(tmp_path)
    table = tmp_path / "robots.db" / ("gaps" if origin == "11afc36-edited" else "arm")
    stored = companion(table, "info")
    expected = {key: value for key, value in stored.items() if not key.startswith(("total_", "splits"))}
    assert metadata(table).info == expected
    pw.compact(table)
    assert metadata(alone(table)).info == expected
    assert companion(table, "info")["total_frames"] == len(assert_rust_reads_the_same(table))


@pytest.mark.slow
def test_ending_an_episode_with_a_known_instruction_takes_at_most_100_requests(bucket):
    """With four cameras. The sixth episode writes a B-tree just when the manifests are due to be merged.

    Each writes a page of digests, as only every fortieth does otherwise.
    """
    table = "s3://bucket/requests.db/arm"
    pictures = dict.fromkeys(["left", "right", "back"], frame(0, 0)["top"])
    arguments = {"storage_options": bucket.options, "videos": ["top", *pictures]}
    with writer_for(table, **arguments) as writer:
        add(writer, 0, task="known", **pictures)

    counts = []
    with writer_for(table, **arguments) as writer:
        for take in range(1, 9):
            bucket.control(fault="count")  # which is no fault, but counts as one
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr("paimon_windows.writing.identity.ledger._MOST_HEAD_BYTES", 0)
                if take == 6:
                    patch.setattr("paimon_windows.writing.commits.episode_commit._LEAST_INDEXED_ROWS", 1)
                add(writer, take, task="known", **pictures)
            counts.append(bucket.control(fault=None)["faults"])
    assert 30 < min(counts) <= max(counts) <= 100, counts
