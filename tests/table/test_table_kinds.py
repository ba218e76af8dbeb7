"""Every kind of table gives the rows that were written, or an error that names the feature."""

import csv
import datetime
import json
import zlib
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from pypaimon.schema.data_types import AtomicType
from pypaimon.schema.schema_change import SchemaChange
from pypaimon.table.row.blob import BlobDescriptor

import paimon_windows as pw
from tests.support.reference import assert_reads, key, plain, samples_of
from tests.support.tables import EVOLVING, KEYS, Table, column_table, frame, frame_schema, frames

ROWS = frames([6, 9, 4, 7])
WINDOWS = {"frame_offsets": {"state": range(-1, 2)}, "boundary": "pad", "gaps": "split"}


def appended(**layout):
    return lambda path: Table(path, **layout).write(ROWS[11:], files=2).write(ROWS[:11])


def primary_key(path, **options):
    options = {"bucket": "3", "rowkind.field": "kind", **options}
    table = Table(path, frame_schema(kind=pa.string()), options=options, primary_keys=KEYS)
    changes = [("+I", ROWS), ("+U", [frame(1, 2, 1), frame(3, 6, 1)]), ("-D", [frame(1, 5), frame(0, 0)])]
    for kind, rows in changes:
        table.write([{**row, "kind": kind} for row in rows])
    latest = {key(row): row for row in table.rows}
    table.rows = [row for row in latest.values() if row["kind"] != "-D"]
    return table


def partial_updates(path):
    table = Table(path, options={"bucket": "2", "merge-engine": "partial-update"}, primary_keys=KEYS)
    table.write([{**row, "state": None} for row in ROWS]).write([{**row, "image": None, "task": None} for row in ROWS])
    table.rows = ROWS
    return table


def aggregated(path):
    options = {"bucket": "2", "merge-engine": "aggregation", "fields.reward.aggregate-function": "sum"}
    table = Table(path, options=options, primary_keys=KEYS).write(ROWS).write(ROWS)
    table.rows = [{**row, "reward": 2 * row["reward"]} for row in ROWS]
    return table


def deletion_vectors(path):
    table = Table(path, blob=True, options={"deletion-vectors.enabled": "true"}).write(ROWS, files=2)
    table.delete([0, 8, 9, 25])
    return table


def backfilled_and_renamed(path):
    table = Table(path, options=EVOLVING).write(ROWS, files=2)
    table.alter(SchemaChange.add_column("score", AtomicType("INT")))
    table.rewrite("score", list(range(len(ROWS))))
    table.rename("score", "grade")
    return table


def rewritten_and_swapped(path):
    table = Table(path, frame_schema(blob=True, bonus=pa.int16())).write([{**r, "bonus": 1} for r in ROWS], files=2)
    table.rewrite("reward", [-n for n in range(len(ROWS))])
    for old, new in (("reward", "spare"), ("bonus", "reward"), ("spare", "bonus")):
        table.rename(old, new)
    return table


def renamed_blob(path):
    table = Table(path, blob=True).write(ROWS, files=2)
    first = Path(table.path, "schema", "schema-0").read_text()
    renamed = {**json.loads(first.replace('"image"', '"photo"')), "id": 1}  # pypaimon's own catalog refuses this
    Path(table.path, "schema", "schema-1").write_text(json.dumps(renamed))
    table.rows = [{"photo" if name == "image" else name: value for name, value in row.items()} for row in ROWS]
    return table


def dropped_and_added_again(path):
    table = Table(path, frame_schema(blob=True, depth=pa.large_binary())).write([{**r, "depth": b"?"} for r in ROWS])
    table.rewrite("task", ["rewritten"] * len(ROWS))
    table.alter(SchemaChange.drop_column("task"), SchemaChange.drop_column("depth"))
    table.alter(SchemaChange.add_column("task", AtomicType("STRING")))
    table.rows = [{**row, "task": None} for row in ROWS]
    return table


def schema_changes(path):
    table = Table(path).write(ROWS[:11])
    table.alter(SchemaChange.update_column_type("reward", AtomicType("BIGINT")))
    table.rename("task", "instruction")
    return table.write([{"instruction" if k == "task" else k: v for k, v in row.items()} for row in ROWS[11:]])


def blob_descriptors(path):
    outside, pointers = path / "outside.bin", []
    with outside.open("wb") as file:
        for row in ROWS:
            pointers.append({**row, "image": BlobDescriptor(str(outside), file.tell(), len(row["image"])).serialize()})
            file.write(row["image"])
    table = Table(path, blob=True, options={"blob-descriptor-field": "image"}).write(pointers)
    table.rows = ROWS
    return table


def misleading_options(path):
    table = Table(path, blob=True).write(ROWS[:11]).write(ROWS[11:])
    native = {"read.native.enabled": "true", "scan.native-plan.enabled": "true"}
    table.store_options({"blob-as-descriptor": "false", "source.split.target-size": "1 gb", **native})
    return table


KINDS = {
    "append": appended(),
    "row tracking": appended(options={"row-tracking.enabled": "true"}),
    "blob": appended(blob=True),
    "blob in many files": appended(blob=True, options={"blob.target-file-size": "1 kb"}),
    "orc": appended(options={"file.format": "orc"}),
    "avro": appended(options={"file.format": "avro"}),
    "partitioned": appended(partition_keys=["task"]),
    "partitioned by episode": appended(partition_keys=["episode_index"], blob=True),
    "bucketed": appended(options={"bucket": "3", "bucket-key": "frame_index"}),
    "vector": appended(schema=frame_schema(state=pa.list_(pa.float32(), 3)), options=EVOLVING),
    "primary key": primary_key,
    "primary key in orc": lambda path: primary_key(path, **{"file.format": "orc"}),
    "uncompacted deletion vectors": lambda path: primary_key(path, **{"deletion-vectors.enabled": "true"}),
    **{
        build.__name__: build
        for build in (
            *(deletion_vectors, backfilled_and_renamed, rewritten_and_swapped, dropped_and_added_again),
            *(partial_updates, aggregated, renamed_blob, schema_changes, blob_descriptors, misleading_options),
        )
    },
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_window_has_the_rows_that_were_written(tmp_path, kind):
    table = KINDS[kind](tmp_path)
    dataset = assert_reads(table.path, table.rows, **WINDOWS)
    for name in dataset.columns:  # projected alone, and without the blocks of the read before
        assert_reads(table.path, table.rows, columns=[name], gaps="split", cache=pw.Cache(max_bytes=0))
        assert len(pw.WindowDataset(table.path, columns=[name], group_key=None)[:]) == len(table.rows)
    kept = [row for row in table.rows if row["frame_index"] >= 2]
    assert_reads(pw.Source(table.path, where="frame_index >= 2"), kept, **WINDOWS)


@pytest.mark.slow
def test_a_forked_worker_merges_after_its_parent_has(tmp_path):
    table = primary_key(tmp_path)
    table.paimon.new_read_builder().new_read().to_arrow(table.paimon.new_read_builder().new_scan().plan().splits())
    dataset = pw.WindowDataset(table.path, **WINDOWS, cache=pw.Cache(max_bytes=0))
    assert samples_of(pw.WindowLoader(dataset, 4, num_workers=2, worker_type="process")) == plain(dataset[:])


def test_a_merge_keeps_nanoseconds(tmp_path):
    schema = frame_schema(at=pa.timestamp("ns"))
    table = Table(tmp_path, schema, options={"bucket": "1"}, primary_keys=KEYS)
    for stamp in (1, 1_700_000_000_123_456_789):
        table.write([{**frame(0, 0), "at": stamp}])
    assert pw.WindowDataset(table.path)[0]["at"].tolist() == [1_700_000_000_123_456_789]


@pytest.mark.parametrize(
    ("options", "stored", "feature"),
    [
        ({"merge-engine": "first-row"}, {}, "merge-engine=first-row.*compacted"),
        ({"bucket": "-2", "postpone.batch-write-fixed-bucket": "false"}, {}, r"bucket=-2.*compacted"),
        ({}, {"manifest.format": "orc"}, "manifest.format"),
        ({}, {"merge-engine": "partial-update", "ignore-delete": "true"}, "partial-update.*ignore-delete"),
        ({}, {"query-auth.enabled": "true"}, "query-auth.enabled.*catalog="),
    ],
)
def test_what_pypaimon_cannot_read_is_refused_by_name(tmp_path, options, stored, feature):
    table = Table(tmp_path, options={"bucket": "1", **options}, primary_keys=KEYS).write(ROWS).write(ROWS)
    table.store_options(stored)
    with pytest.raises(pw.TableError, match=feature):
        pw.WindowDataset(table.path)


def test_a_cast_that_fails_names_the_column_and_its_types(tmp_path):
    table = column_table(tmp_path, ["1", "many"], pa.string())
    table.alter(SchemaChange.update_column_type("x", AtomicType("INT")))
    with pytest.raises(pw.TableError, match="'x' changed its type from STRING to INT"):
        pw.WindowDataset(table.path)[0]


def test_rows_that_are_not_the_indexed_ones_are_refused(tmp_path):
    table = Table(tmp_path, options={"file.format": "avro"}).write(ROWS[:6]).write(ROWS[6:12])
    dataset, (first, second) = pw.WindowDataset(table.path), table.files()
    first.write_bytes(second.read_bytes())
    with pytest.raises(pw.TableError, match=f"{first.name}.*not the 6 rows that were indexed"):
        dataset[:]


@pytest.mark.parametrize(
    ("kind", "value", "expected", "dtype"),
    [
        (pa.bool_(), True, True, torch.bool),
        (pa.int8(), -128, -128, torch.int8),
        (pa.int64(), 2**62 + 1, 2**62 + 1, torch.int64),
        (pa.float64(), 0.1, 0.1, torch.float64),
        (pa.list_(pa.bool_()), [True, False], [True, False], torch.bool),
        (pa.date32(), datetime.date(1969, 12, 30), -2, torch.int32),
        (pa.time32("ms"), datetime.time(0, 0, 2), 2000, torch.int32),
        (pa.timestamp("us"), datetime.datetime(1970, 1, 1, 0, 0, 1), 10**6, torch.int64),
        (pa.decimal128(10, 3), Decimal("1234567.891"), 1234567.891, torch.float64),
        (pa.decimal128(23, 5), Decimal("123456789987654321.45678"), "123456789987654321.45678", None),
        (pa.string(), None, None, None),
        (pa.list_(pa.string()), ["a", "b"], ["a", "b"], None),
        (pa.struct({"a": pa.int32()}), {"a": 1}, {"a": 1}, None),
        (pa.map_(pa.string(), pa.int32()), [("a", 1)], [("a", 1)], None),
    ],
    ids=str,
)
def test_types_come_as_exact_tensors_or_lists(tmp_path, kind, value, expected, dtype):
    read = pw.WindowDataset(column_table(tmp_path, [value], kind).path)[0]["x"]
    assert (plain(read), getattr(read, "dtype", None)) == ([expected], dtype)


@pytest.mark.parametrize("name", ["append", "append_orc", "pk_mor", "pk_expired"])
def test_tables_from_java_read_as_in_java(shared, name):
    with (shared / "java_tables" / f"{name}.expected.csv").open() as file:
        expected = sorted(tuple(map(int, row.values())) for row in csv.DictReader(file))
    path = shared / "java_tables" / name
    raw = pw.WindowDataset(path, gaps="split", decode={"image": bytes})
    assert [(*key(s), s["state"][0, 2].item(), zlib.crc32(s["image"][0])) for s in raw] == expected
    assert [tuple(s["image"][0, :, 0, 0].tolist()) for s in pw.WindowDataset(path, gaps="split")] == [
        e[:3] for e in expected
    ]


def test_a_snapshot_that_java_expired_reads_through_its_tag(shared):
    path = shared / "java_tables" / "pk_expired"
    by_tag, by_id = (pw.WindowDataset(pw.Source(path, **version)) for version in ({"tag": "v1"}, {"snapshot_id": 1}))
    assert plain(by_tag[:]) == plain(by_id[:])
    assert {sample["state"][0, 2].item() for sample in by_tag} == {0}
    with pytest.raises(pw.TableError, match="has expired.*pin="):
        pw.Source(path, snapshot_id=2)


def as_in_source_json(sample, name, stored):
    value = plain(sample[name])[0]
    if stored == "DATE":
        return str(np.datetime64(value, "D"))
    if stored.startswith("TIMESTAMP"):
        return str(np.datetime64(value, "ns")).replace("T", " ")
    if stored.startswith("DECIMAL") and isinstance(value, float):
        return f"{value:.{stored.rstrip(')').split()[-1]}f}"
    return value.decode() if isinstance(value, bytes) else value


PUBLIC = [
    "append_complex_data",
    "append_table_alter_table_with_cast_with_data_evolution",
    "append_table_with_alter_table",
    "pk_table_scan_and_read_dv",
    "pk_table_scan_and_read_mor",
]


@pytest.mark.filterwarnings("ignore:.*stay invisible until it is compacted")
@pytest.mark.parametrize("name", PUBLIC)
def test_public_tables_read_as_their_rows_say(shared, name):
    path = shared / "public_tables" / name
    expected = json.loads((path / "SOURCE.json").read_text())["rows"]
    for field in json.loads(max(Path(path, "schema").iterdir()).read_text())["fields"]:
        column, stored = field["name"], field["type"].removesuffix(" NOT NULL")
        decode = {column: bytes} if stored == "BYTES" else None
        dataset, values = pw.WindowDataset(path, columns=[column], group_key=None, decode=decode), []
        for index in range(len(dataset)):
            try:
                values.append(as_in_source_json(dataset[index], column, stored))
            except pw.DataError as error:
                assert f"row {index}: the value is null" in str(error)
                values.append(None)
        assert values == [row[column] for row in expected], column


def test_records_that_wait_for_a_compaction_are_pointed_out(shared):
    with pytest.warns(pw.PaimonWindowsWarning, match="deletion vectors, so 6 of its records stay invisible"):
        pw.WindowDataset(shared / "public_tables" / "pk_table_scan_and_read_dv", group_key=None)
