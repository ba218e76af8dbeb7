"""Commits that race, fail, stall or lose their answer: each lands once or not at all, and costs the same every time."""

import os
import signal
import threading
import time
import zipfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import pyarrow as pa
import pytest
from pypaimon.filesystem.local_file_io import LocalFileIO
from pypaimon.table.file_store_table import FileStoreTable

import paimon_windows as pw
from paimon_windows.table.paimon import manifests
from paimon_windows.writing.commits import commit, episode_commit, publishing
from tests.support import write_chaos
from tests.support.episodes import add, assert_whole, lerobot_dataset, ours, record, takes_in, writer_for
from tests.support.interference import after_the_staging, before_the_commit
from tests.support.programs import ROOT, code
from tests.support.recordings import assert_frames, companion, joined, write_lerobot
from tests.support.writable_catalog import writable_catalog


@pytest.fixture
def arm(tmp_path):
    record(table := tmp_path / "robots.db/arm", [0, 1])
    return table


@pytest.mark.parametrize(
    "storage", ["local", pytest.param("s3", marks=pytest.mark.slow), pytest.param("rest", marks=pytest.mark.slow)]
)
def test_writers_that_start_together_each_land_once(tmp_path, request, storage):
    table, arguments, options = tmp_path / "robots.db/arm", {}, None
    if storage == "s3":
        table, options = "s3://bucket/racing.db/arm", request.getfixturevalue("s3").options
    with writable_catalog(tmp_path) if storage == "rest" else nullcontext() as catalog:
        name, together = "robots.arm" if catalog else table, threading.Barrier(3)
        arguments = {"catalog": catalog, "storage_options": options}

        def robot(first):
            together.wait()
            return zip(
                record(name, [first, first + 1], length=2 + first // 10, **arguments), [first, first + 1], strict=True
            )

        with ThreadPoolExecutor(3) as robots:
            takes = dict(pair for pairs in robots.map(robot, [10, 20, 30]) for pair in pairs)
        assert sorted(takes) == list(range(6))
        pw.set_labels(name, {"episode_index": [0], "success": [True]}, **arguments)
        pw.delete_episodes(name, [4], **arguments)
        pw.compact(name, **arguments)
    del takes[4]
    assert_whole(table, takes, options=options)


RIVALS = {
    "append": (lambda table: record(table, [5], length=4), {2: 5}),
    "label": (lambda table: pw.set_labels(table, {"episode_index": [1], "task": ["new"], "note": ["x"]}), {}),
    "delete": (lambda table: pw.delete_episodes(table, [1]), {1: None}),
    "compact": (pw.compact, {}),
    "expiry": (lambda table: (record(table, [5, 6, 7]), pw.expire(table, older_than="0s")), {2: 5, 3: 6, 4: 7}),
}


@pytest.mark.parametrize("rival", RIVALS)
@pytest.mark.parametrize(
    "loser", ["append", *(pytest.param(each, marks=pytest.mark.slow) for each in ("label", "delete", "compact"))]
)
def test_the_loser_of_any_race_tries_again_by_itself(arm, monkeypatch, loser, rival):
    """After "expiry", the loser's snapshot number is free again, far behind the latest."""
    work, changes = RIVALS[rival]
    takes = {number: take for number, take in ({0: 0, 1: 1} | changes).items() if take is not None}
    before_the_commit(monkeypatch, lambda: work(arm))
    if loser == "append":
        with writer_for(arm) as writer:
            add(writer, 9, task="its own")
        assert writer.episodes == [max(1, *takes) + 1]
        takes[writer.episodes[0]] = 9
    elif loser == "label":
        pw.set_labels(arm, {"episode_index": [0], "task": ["its own"], "note": ["y"]})
    elif loser == "delete":
        pw.delete_episodes(arm, [takes.pop(0)])
    else:
        pw.compact(arm)
    pw.expire(arm, older_than="0s")
    tasks = {row["take"]: row["task"] for row in assert_whole(arm, takes)}
    assert [take for take, task in tasks.items() if task == "its own"] == {"append": [9], "label": [0]}.get(loser, [])
    assert (tasks.get(1) == "new") == (rival == "label")
    assert len(list(arm.rglob("*.video"))) == len(takes)


def test_an_import_that_loses_keeps_its_videos_tasks_and_details(tmp_path, monkeypatch):
    frames = [
        write_lerobot(tmp_path / name, "v3.0", (2, 3), tasks, seed)
        for seed, (name, tasks) in enumerate(
            {"a": ("pick", "place"), "b": ("wipe", "pick"), "c": ("pour", "stir")}.items()
        )
    ]
    pw.import_lerobot(tmp_path / "a", arm := tmp_path / "robots.db/arm")
    videos = []

    def overtake():
        pw.import_lerobot(tmp_path / "c", arm, append=True)
        videos.extend(arm.rglob("*.video"))

    after_the_staging(monkeypatch, overtake)
    assert pw.import_lerobot(tmp_path / "b", arm, append=True).episodes == range(4, 6)
    assert_frames(arm, joined(joined(frames[0], frames[2]), frames[1]))
    assert sorted(arm.rglob("*.video")) == sorted(videos)


def test_details_arrive_also_if_another_writer_has_published_first(tmp_path, monkeypatch):
    write_lerobot(tmp_path / "a", "v3.0", (2, 3))
    pw.import_lerobot(tmp_path / "a", arm := tmp_path / "robots.db/arm")
    before_the_commit(
        monkeypatch, lambda: pw.import_lerobot(tmp_path / "a", arm, append=True, again=True), "arm__episodes"
    )
    pw.import_lerobot(tmp_path / "a", arm, append=True, again=True)
    listed = sorted(companion(arm, "episodes"), key=lambda row: row["episode_index"])
    assert [(row["episode_index"], row["data/chunk_index"]) for row in listed] == [(number, 0) for number in range(6)]
    assert companion(arm, "stats")["state"]["count"] == [15]


def test_of_two_first_imports_without_append_the_second_is_refused_and_removes_only_its_own(tmp_path, monkeypatch):
    _, second = (write_lerobot(tmp_path / name, "v3.0", (2,), seed=seed) for seed, name in enumerate("ab"))
    before_the_commit(monkeypatch, lambda: pw.import_lerobot(tmp_path / "b", tmp_path / "robots.db/arm"))
    with pytest.raises(pw.TableError, match="already exists"):
        pw.import_lerobot(tmp_path / "a", tmp_path / "robots.db/arm")
    assert_frames(tmp_path / "robots.db/arm", second)
    assert len(list(tmp_path.rglob("*.video"))) == 2


@pytest.mark.parametrize("wins", [False, True])
def test_a_race_with_pypaimons_own_commit_is_decided_by_the_snapshot(arm, monkeypatch, wins):
    """That keeps no list of the writers before it."""
    send = commit._send

    def racing(table, prepared):
        monkeypatch.setattr(commit, "_send", send)
        if wins:
            send(table, prepared)
        builder = FileStoreTable.from_path(str(arm)).new_batch_write_builder()
        builder.new_commit().commit(builder.new_update().delete_by_row_id([0, 1, 2]))
        return send(table, prepared)

    monkeypatch.setattr(commit, "_send", racing)
    assert record(arm, [3]) == [2]
    record(arm, [4])
    assert_whole(arm, {1: 1, 2: 3, 3: 4})


def test_the_next_import_does_what_a_failed_one_left_of_the_companions(tmp_path, monkeypatch):
    def fail(*_):
        raise pw.StorageError("No.", remedy="Wait.")

    write_lerobot(tmp_path / "a", "v3.0", (2, 3))
    pw.import_lerobot(tmp_path / "a", arm := tmp_path / "robots.db/arm")
    with monkeypatch.context() as patch, pytest.warns(pw.PaimonWindowsWarning, match="has landed, but its totals"):
        patch.setattr(publishing, "_plan", fail)
        pw.import_lerobot(tmp_path / "a", arm, append=True, again=True)
    assert companion(arm, "info")["total_episodes"] == 2
    pw.import_lerobot(tmp_path / "a", arm, append=True, again=True)
    assert [int(sample["index"]) for sample in lerobot_dataset(arm)[:]] == list(range(15))
    assert companion(arm, "stats")["state"]["count"] == [15]


@pytest.mark.parametrize("expires", [False, True])
def test_numbers_stay_unique_after_another_program_has_deleted_the_last_episode(arm, expires):
    builder = FileStoreTable.from_path(str(arm)).new_batch_write_builder()
    builder.new_commit().commit(builder.new_update().delete_by_row_id([3, 4, 5]))
    if expires:
        pw.expire(arm, older_than="0s")
    assert record(arm, [7]) == [2]
    assert_whole(arm, {0: 0, 2: 7})


def test_a_version_keeps_its_instructions_whoever_rewords_them(arm):
    before = ours(pw.Source(arm, pin="run"))
    builder = FileStoreTable.from_path(f"{arm}__tasks").new_batch_write_builder().overwrite()
    writer = builder.new_write()
    writer.write_arrow(pa.table({"task_index": [0, 1], "__index_level_0__": ["other", "words"]}))
    builder.new_commit().commit(writer.prepare_commit())
    record(arm, [2])
    pw.expire(arm, older_than="0s")
    for version in ({"pin": "run"}, {"tag": "run"}, {"snapshot_id": 2}):
        assert ours(pw.Source(arm, **version)) == before
    assert ours(arm)[0]["task"] == "other"


def test_once_another_program_has_expired_the_noted_tasks_the_latest_serve(arm):
    before = ours(arm)
    record(arm, [2])
    Path(f"{arm}__tasks/snapshot/snapshot-2").unlink()
    assert ours(pw.Source(arm, snapshot_id=2)) == before


def test_a_table_of_the_first_release_opens_whole_and_takes_every_change(tmp_path):
    """It has imported a and b, and then an import of c was killed between its companions and its frames."""
    zipfile.ZipFile(ROOT / "tests/tables/c3f0336.zip").extractall(tmp_path)
    arm = tmp_path / "robots.db/arm"
    a = write_lerobot(tmp_path / "a", "v3.0", (2, 3), ("pick", "place"), 0)
    b = write_lerobot(tmp_path / "b", "v2.1", (3, 2), ("wipe", "pick"), 1)
    rows = [{name: row[name] for name in row if name not in ("top", "wrist")} for row in joined(joined(a, b), b)]
    assert_frames(arm, rows[:10])
    assert companion(arm, "info")["total_episodes"] == 5
    assert pw.import_lerobot(tmp_path / "b", arm, append=True, again=True).episodes == range(4, 6)
    assert [int(sample["index"]) for sample in lerobot_dataset(arm)[:]] == list(range(15))
    pw.set_labels(arm, {"episode_index": [1], "task": ["put down"]})
    pw.delete_episodes(arm, [2])
    pw.compact(arm)
    pw.expire(arm, older_than="0s")
    rows = [
        row | {"task": "put down"} if row["episode_index"] == 1 else row for row in rows if row["episode_index"] != 2
    ]
    assert_frames(arm, rows)
    assert (companion(arm, "info")["total_frames"], companion(arm, "stats")["state"]["count"]) == (12, [12])


def costs_of_appends(table, monkeypatch, takes):
    """The calls to the storage, the bytes that were read, and the new files."""
    costs, before = Counter(), sum(len(names) for _, _, names in os.walk(table.parent))

    def counted(name):
        def call(self, path, *more, **named):
            result = real(self, path, *more, **named)
            costs.update(calls=1, bytes=os.path.getsize(path) if name == "new_input_stream" else 0)
            costs.update(calls=len(result) // 1000 if name == "list_status" else 0)
            return result

        real = getattr(LocalFileIO, name)
        return call

    with monkeypatch.context() as patch:
        for name in ("new_input_stream", "new_output_stream", "write_parquet", "exists", "list_status"):
            patch.setattr(LocalFileIO, name, counted(name))
        for take in takes:
            record(table, [take], has_video=False)
    return costs + Counter(files=sum(len(names) for _, _, names in os.walk(table.parent)) - before)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*small splits")
def test_an_append_costs_the_same_however_many_came_before(tmp_path, monkeypatch):
    count = 200
    record(arm := tmp_path / "robots.db/arm", range(20), has_video=False)
    early = costs_of_appends(arm, monkeypatch, range(20, 34))
    record(arm, range(34, count), has_video=False)
    late = costs_of_appends(arm, monkeypatch, range(count, count + 14))
    assert late["calls"] <= 1.1 * early["calls"] and late["files"] <= 1.1 * early["files"] <= 14 * 30
    assert late["bytes"] <= 1.5 * early["bytes"]
    assert takes_in(ours(arm, has_video=False)) == {take: take for take in range(count + 14)}


@pytest.mark.slow
def test_small_appends_share_an_index_of_their_frames(tmp_path, monkeypatch):
    monkeypatch.setattr(episode_commit, "_LEAST_INDEXED_ROWS", 7)
    monkeypatch.setattr(manifests, "_SMALL_ENTRIES", 12)
    record(arm := tmp_path / "robots.db/arm", range(14), has_video=False)
    assert len(list(arm.glob("index/*"))) == 5
    assert_whole(arm, {take: take for take in range(14)}, has_video=False)
    assert lerobot_dataset(arm)._frame_locator.locate([0])[1]
    pw.compact(arm)
    splits, is_scanned = lerobot_dataset(arm)._frame_locator.locate([1, 17, 41])
    assert ([each.from_ for split in splits for each in split.row_ranges()], is_scanned) == ([1, 17, 41], False)


@pytest.mark.slow
def test_on_s3_no_refusal_is_taken_for_a_missing_file_and_a_lost_answer_lands_once(bucket, impatient):
    """pypaimon reads "133" in an error as "not found"."""
    table, options = "s3://bucket/robots.db/take-133", bucket.options
    record(table, [0], storage_options=options)
    bucket.control(fault="403", match="^HEAD .*take-133/snapshot")
    with pytest.raises(pw.StorageError, match="ACCESS_DENIED"):
        record(table, [1], storage_options=options, commit_every=2)
    with pytest.raises(pw.StorageError, match="ACCESS_DENIED"):
        pw.Source(table, storage_options=options)
    bucket.control(fault="drop", match="^PUT .*take-133/snapshot/snapshot-")
    assert record(table, [2], storage_options=options) == [1]
    assert bucket.control(fault=None)["faults"]
    assert_whole(table, {0: 0, 1: 2}, options=options)


@pytest.mark.slow
@pytest.mark.parametrize(("stalled", "records"), [("/schema", False), ("/data-", False), ("/manifest/manifest-", True)])
def test_ctrl_c_ends_a_write_while_s3_does_not_answer(bucket, tmp_path, stalled, records):
    write_lerobot(tmp_path / "a", lengths=(2,))
    pw.import_lerobot(tmp_path / "a", table := f"s3://bucket/{tmp_path.name}.db/arm", storage_options=bucket.options)
    program = f"""
        import paimon_windows as pw
        if not {records}:
            options = dict(append=True, again=True, storage_options={bucket.options!r})
            pw.import_lerobot({str(tmp_path / "a")!r}, {table!r}, **options)
        with pw.EpisodeWriter({table!r}, storage_options={bucket.options!r}) as writer:
            writer.add_frame(dict(done=True))
            writer.end_episode()
    """
    bucket.control(fault="stall", stalled=stalled)
    with code(program) as process:
        while not bucket.control()["faults"]:
            assert process.poll() is None
            time.sleep(0.1)
        process.send_signal(signal.SIGINT)
        assert process.wait(15) != 0  # the S3 client alone would take minutes


@pytest.mark.slow
def test_writers_editors_upkeep_and_a_pinned_reader_with_kills_and_faults(tmp_path):
    outcomes = write_chaos.play(tmp_path, rounds=25, seed=1)
    assert min(outcomes[kind] for kind in ("done", "killed", "failed", "merged files", "derived", "stored")) > 0
    assert outcomes["landed in a later round"] > 0
    # Which of the eleven land in so few rounds depends on the races.
    assert sum(outcomes[f"tables with {name}"] for name in write_chaos.LABELS) >= 7


@pytest.mark.slow
def test_the_same_on_s3(bucket):
    assert write_chaos.play("s3://bucket/chaos", rounds=3, seed=2, s3=bucket)["done"] > 0
