"""Each table option under which Java Paimon reads other rows is honoured, or is refused by name.

No Java runs here. The expected rows follow from Java's source and its description of each option.
"""

import copy
import dataclasses
import json

import pyarrow as pa
import pytest
from pypaimon.schema.schema_change import SchemaChange

import paimon_windows as pw
from tests.support.reference import assert_reads
from tests.support.tables import EVOLVING, KEYS, Table, column_table, frame, frame_schema, frames

pytestmark = pytest.mark.filterwarnings("error::paimon_windows.PaimonWindowsWarning")

ROWS = frames([4, 3])
CHAIN = {"chain-table.enabled": "true", "scan.fallback-snapshot-branch": "whole", "scan.fallback-delta-branch": "new"}


def keyed(path, schema=None, **options):
    return Table(path, schema, options={"bucket": "1", **options}, primary_keys=KEYS)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"scan.snapshot-id": "1"}, "scan.snapshot-id=1"),
        ({"scan.mode": "from-snapshot", "scan.tag-name": "v1"}, "scan.tag-name=v1"),
        ({"scan.version": "1"}, "scan.version=1"),
        ({"scan.timestamp-millis": "5"}, "scan.timestamp-millis=5"),
        ({"scan.mode": "compacted-full"}, "scan.mode=compacted-full"),
        ({"scan.bucket": "0"}, "scan.bucket=0"),
        ({"scan.file-creation-time-millis": "9" * 13}, "scan.file-creation-time-millis"),
        ({"incremental-between": "1,2"}, "incremental-between=1,2"),
    ],
    ids=lambda each: "" if isinstance(each, str) else ",".join(each),
)
def test_a_stored_scan_is_refused_until_a_version_is_named(table, options, named):
    table.write(frames([3], first=9)).store_options(options)
    with pytest.raises(pw.TableError, match=f"{named}.*snapshot_id="):
        pw.Source(table.path)
    assert_reads(pw.Source(table.path, snapshot_id=2), table.rows)


@pytest.mark.parametrize(
    ("options", "refused_from"),
    [
        ({"branch": "new"}, "the start"),
        ({"scan.primary-branch": "new"}, "any partition"),
        (CHAIN, "any partition"),
        ({"scan.fallback-branch": "new"}, "a further partition"),
    ],
    ids=lambda each: "" if isinstance(each, str) else next(iter(each)),
)
def test_a_branch_with_rows_that_java_would_read_is_refused_until_one_is_named(tmp_path, options, refused_from):
    main = Table(tmp_path, partition_keys=["episode_index"]).write(ROWS)
    main.catalog.create_branch(main.name, "new")
    branch = copy.copy(main)
    branch.name, branch.rows = f"{main.name}$branch_new", []
    main.store_options(options)
    is_refused = False
    for moment, rows in {"the start": [], "any partition": frames([2]), "a further partition": frames([2], 5)}.items():
        if rows:
            branch.write(rows)
        is_refused |= moment == refused_from
        if is_refused:
            with pytest.raises(pw.TableError, match=f'{next(iter(options))}.*branch="main"\\) or branch="new"'):
                pw.Source(main.path, pin="run")
        else:
            assert_reads(main.path, ROWS)
    assert not main.files("tag-*")
    assert_reads(pw.Source(main.path, branch="main"), ROWS)
    assert_reads(pw.Source(main.path, branch="new"), branch.rows)


def test_options_that_change_no_row_are_no_obstacle(tmp_path):
    table = keyed(tmp_path).write(ROWS).write(ROWS)
    table.store_options(
        {
            **{"scan.mode": "latest", "scan.manifest.parallelism": "2", "scan.fallback-branch": " "},
            **{"scan.ignore-lost-files": "true", "incremental-between-scan-mode": "diff", "consumer-id": "job"},
            **{"record-level.expire-time": "1 s", "record-level.time-field": "reward"},  # only a compaction expires
            **{"chain-table.enabled": "false", "branch": "main", "fields.task.default-value": "idle"},
        }
    )
    assert_reads(table.path, ROWS)


def test_a_tag_a_travelled_table_and_a_pin_each_name_the_version(table):
    table.paimon.create_tag("start")
    table.store_options({"scan.tag-name": "start"})
    assert_reads(pw.Source(table.path, tag="start"), table.rows)
    assert_reads(table.paimon.copy({"scan.tag-name": "start"}), table.rows)
    assert_reads(pw.Source(table.path, pin="run"), table.rows)


def test_options_of_a_copied_table_are_refused_by_name(tmp_path):
    table = keyed(tmp_path).write(ROWS)
    for key, value in {"incremental-between-timestamp": "1,2", "sequence.field": "reward"}.items():
        with pytest.raises(pw.TableError, match=f"{key}={value}"):
            pw.Source(table.paimon.copy({key: value}))


@pytest.mark.parametrize("option", ["ignore-delete", "deduplicate.ignore-delete"])
def test_stored_deletes_are_skipped_under_ignore_delete(tmp_path, option):
    table = keyed(tmp_path, frame_schema(kind=pa.string()), **{"rowkind.field": "kind"})
    rows = [{**row, "kind": "+I"} for row in ROWS]
    table.write(rows).write([{**frame(0, 3, 1), "kind": "-D"}, {**frame(1, 2, 1), "kind": "-U"}])
    assert_reads(table.path, [*rows[:3], *rows[4:6]])  # and the cache now holds these
    table.alter(SchemaChange.set_option(option, "true"))
    assert_reads(table.path, rows)


@pytest.mark.parametrize(("order", "winner"), [("ascending", 2), ("descending", 1)])
def test_a_sequence_field_decides_even_if_it_is_not_read(tmp_path, order, winner):
    table = keyed(tmp_path, **{"sequence.field": "reward", "sequence.field.sort-order": order})
    for version, reward in [(1, 10), (2, 30), (3, 20)]:
        table.write([{**frame(0, 0, version), "reward": reward}])
    assert_reads(table.path, [frame(0, 0, winner)], columns=["state"])


def test_a_version_is_merged_as_it_was_whatever_options_are_set_later(tmp_path):
    older, newer = ({**frame(0, 0, version), "reward": reward} for version, reward in [(1, 30), (2, 10)])
    table = keyed(tmp_path).write([older]).write([newer])
    pw.Source(table.path, pin="run")
    table.alter(SchemaChange.set_option("sequence.field", "reward"))
    assert_reads(table.path, [older])
    assert_reads(pw.Source(table.path, snapshot_id=2), [newer])
    assert_reads(pw.Source(table.path, pin="run"), [newer])


@pytest.mark.parametrize(
    "options",
    [
        {"sequence.snapshot-ordering": "true"},
        {"pk-clustering-override": "true"},
        {"fields.reward.sequence-group": "state", "merge-engine": "partial-update"},
        {"partial-update.remove-record-on-delete": "true", "merge-engine": "partial-update"},
        {"aggregation.remove-record-on-delete": "true", "merge-engine": "aggregation"},
        {"fields.reward.ignore-retract": "true", "merge-engine": "aggregation"},
        {"fields.image.aggregate-function": "rbm64", "merge-engine": "aggregation"},
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_merge_that_pypaimon_lacks_is_refused_by_name(tmp_path, options):
    table = keyed(tmp_path).write(ROWS).write(ROWS)
    table.store_options(options)
    with pytest.raises(pw.TableError, match=next(iter(options))):
        pw.WindowDataset(table.path)
    if "merge-engine" not in options:  # these two matter only where files overlap
        assert_reads(pw.Source(table.path, snapshot_id=1), ROWS)


def test_postponed_buckets_name_merge_on_read(tmp_path):
    options = {"bucket": "-2", "postpone.batch-write-fixed-bucket": "false", "postpone.merge-on-read": "true"}
    with pytest.raises(pw.TableError, match="postpone.merge-on-read, which pypaimon lacks"):
        pw.WindowDataset(keyed(tmp_path, **options).write(ROWS).path)


def test_an_update_of_part_of_a_struct_is_refused_for_that_column(tmp_path):
    options = {**EVOLVING, "data-evolution.nested-field.enabled": "true"}
    table = Table(tmp_path, frame_schema(pose=pa.struct({"x": pa.int32()})), options=options)
    table.write([{**row, "pose": {"x": 1}} for row in ROWS])
    assert pw.WindowDataset(table.path)[0]["pose"] == [{"x": 1}]

    builder = table.paimon.new_batch_write_builder()
    update = pa.table({"_ROW_ID": range(len(ROWS)), "pose": pa.array([{"x": 2}] * len(ROWS), table.schema[-1].type)})
    (message,) = builder.new_update().with_update_type(["pose"]).update_by_arrow_with_row_id(update)
    message.new_files[0] = dataclasses.replace(message.new_files[0], write_cols=["pose.x"])  # as Java records it
    builder.new_commit().commit([message])
    with pytest.raises(pw.TableError, match="nested-field.enabled.* updates only 'pose.x'"):
        pw.WindowDataset(table.path)
    assert_reads(table.path, ROWS, columns=["state"])


@pytest.mark.parametrize("java_wrote", ["the snapshot", "an earlier file"])
def test_zoned_times_in_orc_from_java_are_refused_until_its_zone_is_known(tmp_path, java_wrote):
    def read(**options):
        source = pw.Source(table.path, storage_options=options)
        return pw.WindowDataset(source, cache=pw.Cache(max_bytes=0))[0]["x"].tolist()

    orc = {"file.format": "orc", "file.compression": "uncompressed"}
    table = column_table(tmp_path, [5_000_000], pa.timestamp("us", "UTC"), options=orc)
    assert read() == [5_000_000]
    if java_wrote == "the snapshot":
        (snapshot,) = table.files("snapshot-1")
        snapshot.write_text(json.dumps(json.loads(snapshot.read_text()) | {"writerVersion": "java-1.3"}))
    else:
        (file,) = table.files()
        start, _, end = file.read_bytes().rpartition(b"\x48\x01")  # the footer's field 9, which names the writer
        file.write_bytes(start + b"\x48\x00" + end)
    with pytest.raises(pw.TableError, match="'x' in ORC files under orc.timestamp-ltz.legacy.type"):
        read()
    assert read(**{"orc.timestamp-ltz.legacy.type": "false"}) == [5_000_000]
    table.store_options({"orc.timestamp-ltz.legacy.type": "false"})
    assert read() == [5_000_000]


def test_deletion_vectors_of_64_bits_are_refused_by_name(tmp_path):
    table = Table(tmp_path, blob=True, options={"deletion-vectors.enabled": "true"}).write(ROWS)
    table.delete([0])
    table.store_options({"deletion-vectors.bitmap64": "true"})
    assert_reads(table.path, table.rows, cache=pw.Cache(max_bytes=0))  # it still has 32 bits
    (vectors,) = table.files("index/index-*")
    magic_32, magic_64 = (1581511376).to_bytes(4, "big"), (1681511377).to_bytes(4, "little")
    vectors.write_bytes(vectors.read_bytes().replace(magic_32, magic_64))
    with pytest.raises(pw.TableError, match="deletion-vectors.bitmap64"):
        pw.WindowDataset(table.path, cache=pw.Cache(max_bytes=0))
