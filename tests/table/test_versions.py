"""Snapshots, tags, branches and pins, and tables that change during a run."""

import shutil
from pathlib import Path

import pytest
import torch
from pypaimon.filesystem.local_file_io import LocalFileIO
from pypaimon.schema.data_types import AtomicType
from pypaimon.schema.schema_change import SchemaChange

import paimon_windows as pw
from paimon_windows.table.paimon import exclusive
from tests.support.programs import code, finish
from tests.support.reference import assert_reads, key, samples_of, windows
from tests.support.resume import assert_resumes
from tests.support.servers import rest_catalog
from tests.support.tables import Table, frames


def loader(source, **arguments):
    return pw.WindowLoader(pw.WindowDataset(source, **arguments), 8, shuffle=True)


def saved_state(source):
    running = loader(source)
    next(iter(running))
    return running.state_dict()


def test_a_source_stays_on_the_snapshot_of_its_construction(table):
    source, rows = pw.Source(table.path), table.rows
    table.write(frames([5], first=10))
    assert assert_reads(source, rows).snapshot_id == 1
    assert assert_reads(table.path, table.rows).snapshot_id == 2


def test_ids_tags_and_travelled_tables(table):
    first = table.rows
    table.write(frames([5], first=10))
    table.paimon.create_tag("1", snapshot_id=2)
    assert_reads(pw.Source(table.path, snapshot_id=1), first)
    assert_reads(pw.Source(table.path, tag="1"), table.rows)
    assert_reads(table.paimon.copy({"scan.snapshot-id": "1"}), first)
    with pytest.raises(pw.TableError, match="no tag 'one'. Its tags: '1'"):
        pw.Source(table.path, tag="one")
    with pytest.raises(pw.TableError, match="no snapshot 9: its latest is 2"):
        pw.Source(table.path, snapshot_id=9)


def test_a_branch_has_its_own_rows_and_its_own_snapshot_two(table):
    table.paimon.create_tag("base")
    table.paimon.branch_manager().create_branch("b", "base")
    base = table.rows
    main = table.write(frames([5], first=10)).rows
    table.name, table.rows = "db.frames$branch_b", base
    branched = table.write(frames([3], first=20)).rows
    catalog = table.catalog_options
    for source in (pw.Source(table.path, branch="b"), table.paimon, pw.Source(table.name, catalog=catalog)):
        assert_reads(source, branched)
    assert_reads(pw.Source("db.frames", catalog=catalog, branch="b"), branched)
    assert_reads(pw.Source(table.path, branch="main"), main)
    with pytest.raises(pw.CheckpointMismatch, match="holds other data"):
        loader(table.path).load_state_dict(saved_state(pw.Source(table.path, branch="b")))
    with pytest.raises(pw.TableError, match="no branch 'c'. Its branches: 'main', 'b'"):
        pw.Source(table.path, branch="c")


def test_a_pin_is_the_only_write_of_a_dataset_and_holds_its_snapshot(table):
    before, rows = set(table.files("*")), table.rows
    assert_reads(table.path, rows)
    assert_reads(pw.Source(table.path, pin="run-42"), rows)
    assert {path.name for path in set(table.files("*")) - before} == {"tag", "tag-run-42"}
    table.write(frames([5], first=10)).expire(1)
    assert_reads(pw.Source(table.path, pin="run-42"), rows)
    assert table.paimon.tag_manager().get("run-42").id == 1


@pytest.mark.slow
def test_processes_that_race_for_a_pin_get_one_snapshot(table):
    program = """
        import os, sys, multiprocessing
        import paimon_windows as pw

        def race(barrier):
            for number in range(10):
                barrier.wait()
                os.write(1, f"{number} {pw.Source(sys.argv[1], pin=f'pin{number}').snapshot_id}\\n".encode())

        pw.Source(sys.argv[1])
        context = multiprocessing.get_context("fork")
        barrier = context.Barrier(4)
        for _ in range(4):
            context.Process(target=race, args=(barrier,)).start()
    """
    racing = code(program, table.path)
    while racing.poll() is None:
        table.write(frames([1], first=len(table.rows)))
    lines = finish(racing).splitlines()
    tags = table.paimon.tag_manager()
    assert sorted(lines) == sorted(f"{number} {tags.get(f'pin{number}').id}" for number in range(10) for _ in range(4))


@pytest.mark.slow
@pytest.mark.parametrize("storage", ["disk", "s3", "a catalog's token"])
def test_a_pin_that_another_node_makes_first_stays(s3, table, monkeypatch, storage):
    table.write(frames([5], first=10))
    name = f"raced-{len(storage)}"
    rival = Path(table.path, "snapshot/snapshot-1").read_text()
    create = exclusive.create

    def second(files, path, text):
        assert create(files, path, rival)
        return create(files, path, text)

    monkeypatch.setattr(exclusive, "create", second)
    if storage == "disk":
        source = pw.Source(table.path, pin="run")
    elif storage == "s3":
        source = pw.Source(s3.upload(table, name), storage_options=s3.options, pin="run")
    else:
        address = {key: value for key, value in s3.options.items() if "key" not in key}
        with rest_catalog(table, {"ann": {}}, s3.upload(table, name), s3.options) as options:
            source = pw.Source("db.frames", catalog=options("ann"), storage_options=address, pin="run")
    assert source.snapshot_id == 1


def test_a_rename_makes_no_snapshot_but_counts(table):
    old = table.rows
    table.rename("reward", "score")
    assert_reads(table.path, table.rows)
    assert_reads(pw.Source(table.path, pin="run"), table.rows)
    assert_reads(pw.Source(table.path, pin="run"), old, columns=["reward"])
    assert_reads(pw.Source(table.path, snapshot_id=1), old)


@pytest.mark.parametrize("made_by", ["pin=", "another program"])
def test_a_pin_reads_the_same_after_any_change_of_columns(table, made_by):
    def read(**arguments):
        dataset = pw.WindowDataset(pw.Source(table.path, pin="run"), cache=pw.Cache(max_bytes=0), **arguments)
        return repr(dataset[:])  # with the dtypes

    if made_by == "pin=":
        table.rename("task", "instruction")  # which the snapshot's own schema does not know
    else:
        table.paimon.create_tag("run")
    before = read(), read(columns=["reward"], anchors="reward > 9")
    assert ("'instruction'" in before[0]) == (made_by == "pin=")
    for change in [
        SchemaChange.update_column_type("reward", AtomicType("DOUBLE")),
        SchemaChange.rename_column("reward", "score"),
        SchemaChange.add_column("reward", AtomicType("INT")),
        SchemaChange.drop_column("state"),
    ]:
        table.alter(change)
        assert (read(), read(columns=["reward"], anchors="reward > 9")) == before


def test_a_later_name_in_a_filter_reads_by_the_first_schema_that_has_it(table):
    pw.Source(table.path, pin="run")
    table.rename("reward", "score")
    table.alter(SchemaChange.update_column_type("score", AtomicType("DOUBLE")))
    dataset = pw.WindowDataset(pw.Source(table.path, pin="run", where="score >= 0"))
    assert dataset[0]["score"].dtype == torch.int16


def record(table, take):
    with pw.EpisodeWriter(table, fps=10) as writer:
        writer.add_frame({"x": take, "task": f"task {take}"})
        writer.end_episode()


@pytest.mark.slow
@pytest.mark.parametrize("pin", [None, "run"])
@pytest.mark.parametrize(
    "file",
    [
        "arm/snapshot/snapshot-1",
        "arm/manifest/manifest-list-",
        "arm__tasks/snapshot/snapshot-1",
        "arm__tasks/manifest/manifest-list-",
    ],
)
def test_opening_tries_again_if_what_it_has_just_found_expires(tmp_path, monkeypatch, file, pin):
    arm, moved = tmp_path / "r.db/arm", []
    record(arm, 0)

    def after_a_commit_and_an_expiry(read):
        def reading(files, path):
            if file in str(path) and not moved:
                moved.append(path)
                record(arm, 1)
                pw.expire(arm, older_than="0s")
            return read(files, path)

        return reading

    for name in ("read_file_utf8", "new_input_stream"):
        monkeypatch.setattr(LocalFileIO, name, after_a_commit_and_an_expiry(getattr(LocalFileIO, name)))
    source = pw.Source(arm, pin=pin)
    dataset = pw.WindowDataset(source, columns=["x", "task"], delta_timestamps={"x": [0]})
    assert moved
    is_pinned_first = pin and "arm/snapshot" not in file
    assert dataset.snapshot_id == source.snapshot_id == (1 if is_pinned_first else 2)
    assert [sample["task"] for sample in dataset[:]] == [[f"task {take}"] for take in range(dataset.snapshot_id)]


def test_a_source_that_a_dataset_reads_never_moves_on_for_another(tmp_path):
    record(arm := tmp_path / "r.db/arm", 0)
    source = pw.Source(arm)
    pw.WindowDataset(source)
    record(arm, 1)
    pw.expire(arm, older_than="0s")
    with pytest.raises(pw.StorageError, match="has expired"):
        pw.WindowDataset(source)


@pytest.mark.slow
def test_tasks_that_have_expired_come_from_the_latest_and_another_table_of_them_is_refused(tmp_path):
    arm, other = tmp_path / "r.db/arm", tmp_path / "r.db/other"
    for take in range(2):
        record(arm, take)
        record(other, take + 5)
    tasks = Path(f"{arm}__tasks")
    (tasks / "snapshot/snapshot-1").unlink()
    assert pw.WindowDataset(pw.Source(arm, snapshot_id=1)).tasks == ["task 0"]
    shutil.rmtree(tasks)
    shutil.copytree(f"{other}__tasks", tasks)
    with pytest.raises(pw.TableError, match="not the table of tasks that .*arm was written with"):
        pw.WindowDataset(arm, columns=["task"])


def roll_back(table):
    table.paimon.rollback_to(1)
    table.write(frames([5], first=10, version=1))


def recreate(table):
    shutil.rmtree(table.path)
    Table(table.catalog_options["warehouse"]).write(frames([7, 9, 6, 8], version=1), files=2).write(
        frames([5], 10, version=1)
    )


@pytest.mark.parametrize("reuse", [roll_back, recreate])
def test_a_reused_snapshot_id_is_never_taken_for_the_old_data(table, reuse):
    rows = table.write(frames([5], first=10)).rows
    state, uncached = saved_state(table.path), pw.WindowDataset(table.path, cache=pw.Cache(max_bytes=0))
    cached = assert_reads(table.path, rows)
    reuse(table)
    fresh = loader(table.path)
    assert fresh.dataset.snapshot_id == 2
    assert fresh.dataset[-1]["state"][0, 2] == 1
    before = fresh.state_dict()
    with pytest.raises(pw.CheckpointMismatch, match="Snapshot 2 .* holds other data"):
        fresh.load_state_dict(state)
    assert fresh.state_dict() == before
    assert cached[-1]["state"][0, 2] == 0
    try:
        assert uncached[-1]["state"][0, 2] == 0
    except pw.StorageError as error:
        assert "rolled back" in str(error)


def append(table):
    table.write(frames([5, 6], first=-2))


def overwrite(table):
    table.write(frames([4, 4], version=1), overwrite=True)


def delete(table):
    table.delete([0, 1, 7])


def add_column(table):
    table.alter(SchemaChange.add_column("extra", AtomicType("INT")))
    append(table)


@pytest.mark.parametrize("change", [append, overwrite, delete, add_column])
def test_commits_change_neither_a_running_loader_nor_a_resumed_one(tmp_path, change):
    table = Table(tmp_path, blob=True, options={"deletion-vectors.enabled": "true"}).write(frames([7, 9, 6]), files=3)
    expected = windows(table.rows)
    running = iter(pw.WindowLoader(pw.WindowDataset(table.path, cache=pw.Cache(max_bytes=0)), 2, num_workers=0))
    first = next(running)
    assert_resumes(lambda: loader(table.path), between=lambda: change(table))
    assert sorted(samples_of([first, *running]), key=key) == expected


def test_a_moved_table_resumes(tmp_path):
    table = Table(tmp_path / "old", blob=True).write(frames([7, 9, 6]), files=2)
    moved = tmp_path / "elsewhere"
    assert_resumes(lambda: loader(table.path), lambda: loader(moved), lambda: shutil.move(table.path, moved))


def test_an_expired_snapshot_resumes_through_any_tag(table):
    def expire():
        table.paimon.create_tag("nightly")
        table.write(frames([5], first=10)).expire(1)

    state = saved_state(pw.Source(table.path, pin=False))
    assert_resumes(lambda: loader(pw.Source(table.path, pin=False)), between=expire, every=3)
    table.paimon.delete_tag("nightly")
    with pytest.raises(pw.CheckpointMismatch, match="saved on snapshot 1.*is on snapshot 2.*has expired.*pin="):
        loader(table.path).load_state_dict(state)


def test_files_that_expire_during_a_run_explain_the_pin(table, tmp_path):
    dataset = pw.WindowDataset(table.path, cache=pw.Cache(tmp_path))
    for file in table.files():
        Path(file).unlink()
    with pytest.raises(pw.StorageError, match="expired.*pin="):
        dataset[0]
