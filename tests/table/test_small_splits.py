"""The short cuts for many small files give what pypaimon gives, and leave to it what they cannot read."""

import dataclasses
import random

import pyarrow as pa
import pytest
from pypaimon import CatalogFactory, Schema
from pypaimon.schema.data_types import AtomicType
from pypaimon.schema.schema_change import SchemaChange
from pypaimon.table.file_store_table import FileStoreTable

import paimon_windows as pw
from paimon_windows.table.paimon import planning, reading, small_splits, tables
from tests.support.episodes import record

NUMBERS = ["episode_index", "frame_index", "state", "score"]


@pytest.fixture(scope="module")
def edited(tmp_path_factory):
    """Episodes 0 to 2 have files of their own, and 3 and 4 share theirs. Some are labelled, and 3 is deleted."""
    table = tmp_path_factory.mktemp("small") / "robots.db/arm"
    record(table, [0, 1, 2], has_video=False)
    record(table, [3, 4], has_video=False, commit_every=2)
    pw.set_labels(table, {"episode_index": [0, 1, 4], "score": [0.25, 0.5, 4.0]})
    pw.set_labels(table, {"episode_index": [1], "score": [0.75]})
    pw.set_labels(table, {"episode_index": [0], "frame_index": [1], "state": [[9, 9]]})
    pw.delete_episodes(table, [3])
    # pypaimon's update leaves the old values in their file, beside the new ones.
    builder = FileStoreTable.from_path(str(table)).new_batch_write_builder()
    update = builder.new_update().with_update_type(["score"])
    builder.new_commit().commit(update.update_by_arrow_with_row_id(pa.table({"_ROW_ID": [0], "score": [0.125]})))
    return table


@pytest.fixture(scope="module", params=["append", "evolving", "partitioned"])
def altered(request, tmp_path_factory):
    """A file is written after each change of the columns."""
    catalog = CatalogFactory.create({"warehouse": str(tmp_path_factory.mktemp("altered"))})
    catalog.create_database("db", True)
    columns = {"part": ["a/%b", "c"], "n": [1, 2], "m": [3, 4], "wide": pa.array([5, 6], pa.int32())}
    columns |= {"again": [7, 8], "lists": [[1.5], None], "pose": [{"x": 1}, {"x": 2}]}
    settings = {
        "append": {},
        "evolving": {"options": {"row-tracking.enabled": "true", "data-evolution.enabled": "true"}},
        "partitioned": {"partition_keys": ["part"]},
    }
    catalog.create_table("db.t", Schema.from_pyarrow_schema(pa.table(columns).schema, **settings[request.param]), False)

    def write(**changed):
        columns.update(changed)
        table = catalog.get_table("db.t")
        builder = table.new_batch_write_builder()
        writer = builder.new_write()
        writer.write_arrow(pa.table({name: columns[name] for name in table.field_names}))
        builder.new_commit().commit(writer.prepare_commit())

    def alter(*changes):
        for change in changes:
            catalog.alter_table("db.t", [change], False)

    write()
    alter(*(SchemaChange.rename_column(*names) for names in [("n", "swap"), ("m", "n"), ("swap", "m")]))
    write(n=[10, 20])
    alter(SchemaChange.update_column_type("wide", AtomicType("BIGINT")))
    write(wide=[50, 60])
    alter(SchemaChange.drop_column("again"), SchemaChange.add_column("again", AtomicType("BIGINT")))
    write(again=[70, 80])
    return catalog.get_table("db.t").table_path


def read_all(table, columns):
    snapshot = pw.Source(table).open()
    return [pa.Table.from_batches(snapshot.read(split, columns, 8)) for split in snapshot.plan(columns)]


def assert_reads_as_pypaimon(table, projections, monkeypatch):
    quickly = [read_all(table, columns) for columns in projections]
    monkeypatch.setattr(small_splits, "MAX_FILE_BYTES", 0)
    for columns, found in zip(projections, quickly, strict=True):
        expected = read_all(table, columns)
        assert found == expected, columns
        assert str(found[0].schema) == str(expected[0].schema)


def test_labels_and_deletions_read_as_in_pypaimon(edited, monkeypatch):
    assert_reads_as_pypaimon(edited, [NUMBERS, ["score"], ["state", "timestamp"]], monkeypatch)


@pytest.mark.slow
def test_changed_columns_read_as_in_pypaimon(altered, monkeypatch):
    names, rng = pw.Source(altered).open().column_names, random.Random(0)
    projections = [[name] for name in names] + [["lists", "again"]] + [rng.sample(names, 3) for _ in range(3)]
    assert_reads_as_pypaimon(altered, projections, monkeypatch)


def test_only_a_split_with_deleted_rows_is_left_to_pypaimon(edited, monkeypatch):
    read, left = reading.read, []
    monkeypatch.setattr(reading, "read", lambda table, split, *given: left.append(split) or read(table, split, *given))
    scores = [set(rows["score"].to_pylist()) for rows in read_all(edited, NUMBERS)]
    assert scores == [{0.125, 0.25}, {0.75}, {None}, {4.0}]
    assert len(left) == 1


def test_no_changed_bit_of_a_small_file_gives_other_values(edited):
    snapshot, columns = pw.Source(edited).open(), ["episode_index", "timestamp", "index"]
    split = planning.plan(snapshot.paimon_table, columns, "arm")[2]
    fetched = small_splits.fetch(snapshot.paimon_table, split, columns)
    (whole,), expected = fetched.contents, small_splits.decode(fetched)
    assert expected["episode_index"].to_pylist() == [2, 2, 2]
    for at in range(0, len(whole), 2):
        damaged = whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :]
        assert small_splits.decode(fetched._replace(contents=[damaged])) in (None, expected), at


def outline(split):
    """All that a split says, but for what a plan has no use for."""
    unused = dict.fromkeys(["min_key", "max_key", "key_stats", "creation_time"])
    files = [dataclasses.replace(file, **unused) for file in split.files]
    return files, split.partition.values, split.bucket, split.raw_convertible, split.data_deletion_files


def assert_plans_as_pypaimon(path):
    snapshot = pw.Source(path).open()
    table = tables.at_snapshot(snapshot.paimon_table, snapshot.stored, snapshot.version.schema_id)
    ours = planning._scan(table, snapshot.column_names)
    theirs = table.new_read_builder().new_scan().plan().splits()
    assert list(map(outline, ours)) == list(map(outline, theirs))
    assert ours[0].files[0].creation_time is None is not theirs[0].files[0].creation_time


def test_an_edited_table_has_pypaimons_splits_in_its_order(edited):
    assert_plans_as_pypaimon(edited)


def test_an_altered_table_has_pypaimons_splits_in_its_order(altered):
    assert_plans_as_pypaimon(altered)


def test_a_plan_works_out_a_folder_once(edited, monkeypatch):
    snapshot, calls = pw.Source(edited).open(), []
    resolve = type(snapshot.paimon_table.path_factory()).data_file_path
    monkeypatch.setattr(
        type(snapshot.paimon_table.path_factory()), "data_file_path", lambda paths: calls.append(1) or resolve(paths)
    )
    files = sum(len(split.files) for split in snapshot.plan(NUMBERS))
    assert 0 < len(calls) < files
