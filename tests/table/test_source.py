"""Finding a table, and selecting its rows."""

import datetime
import shutil
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest
from pypaimon.multimodal.table import MultimodalTable
from pypaimon.table.file_store_table import FileStoreTable

import paimon_windows as pw
from tests.support.reference import assert_reads
from tests.support.tables import Table, frames


def test_every_spelling_of_a_table_reads_the_same(robot, monkeypatch):
    monkeypatch.chdir(Path(robot.path).parent)
    multimodal = MultimodalTable(robot.catalog, robot.name, robot.paimon)
    query_before = multimodal.scan()
    sources = [
        pw.Source(table)
        for table in ("frames", "./frames/", Path(robot.path), Path(robot.path).as_uri(), robot.paimon, multimodal)
    ]
    sources += [pw.Source(FileStoreTable.from_path(robot.path)), pw.Source("db.frames", catalog={"warehouse": ".."})]
    sources.append(pw.Source(multimodal, where="reward >= 0"))
    monkeypatch.chdir("/")
    for source in sources:
        assert_reads(source, robot.rows)
    assert query_before.to_arrow().num_rows == multimodal.scan().to_arrow().num_rows == len(robot.rows)


def test_an_awkward_path_is_only_a_path(robot, tmp_path):
    copy = shutil.copytree(robot.path, tmp_path / "my data #1 100%?é" / "it's")
    assert_reads(copy, robot.rows)
    assert_reads(copy.as_uri(), robot.rows)


def test_a_wrong_place_says_what_is_there(robot, tmp_path):
    path = Path(robot.path)
    for place, message in (
        (path.parent.parent, f"warehouse or a database.*{robot.path}"),
        (path.parent, f"warehouse or a database.*{robot.path}"),
        (path.with_name("frame"), "does not exist. Did you mean 'frames'"),
        ("db.frames", "does not exist.*catalog="),
        (tmp_path, "is not a Paimon table"),
        (robot.files()[0], "is not a Paimon table"),
    ):
        with pytest.raises(pw.TableError, match=message):
            pw.WindowDataset(place)
    with pytest.raises(pw.TableError, match="no table 'db.frame'. Its tables: 'db.frames'"):
        pw.Source("db.frame", catalog=robot.catalog_options)
    with pytest.raises(pw.TableError, match="Unrecognized filesystem type in URI: nosuch"):
        pw.Source("nosuch://bucket/table")
    with pytest.raises(pw.ArgumentError, match="not a list"):
        pw.Source([robot.path])


def test_an_empty_table_is_refused(tmp_path):
    table = Table(tmp_path, blob=True, options={"deletion-vectors.enabled": "true"})
    for change in (lambda: None, lambda: table.write(frames([2])).delete([0, 1])):
        change()
        dataset = pw.WindowDataset(table.path)  # which may still be part of a mixture
        assert len(dataset) == 0
        for use in (lambda each: pw.WindowLoader(each, 1), lambda each: each[0], lambda each: each.stats("state")):
            with pytest.raises(pw.TableError, match="is empty"):
                use(dataset)


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ({"episodes": [1, 99]}, "names 99, which snapshot 1"),
        ({"episodes": ["1"]}, "names '1'"),
        ({"episodes": []}, "leaves no samples"),
        ({"episodes": 3}, r"such as \[3\]"),
        ({"where": "reward > 1000"}, "matches no row"),
        ({"where": "rewrd > 1"}, "Did you mean 'reward'"),
        ({"where": "reward > high"}, "'high' is not a value of column 'reward'"),
        ({"where": "task = 'open"}, "stray '"),
        ({"where": "! reward > 1"}, "stray !"),
        ({"where": "task = NULL"}, "IS NULL"),
        ({"where": "task = reward"}, "two columns"),
        ({"where": "state = 1"}, "only plain values"),
        ({"where": "reward LIKE '1'"}, "Cannot use where"),
        ({"where": "reward >"}, "Cannot use where"),
        ({"where": "(" * 5000}, "Cannot use where"),
        ({"snapshot_id": 1, "tag": "a"}, "Give one of them"),
        ({"pin": "../../escape"}, "without / "),
    ],
)
def test_a_bad_selection_names_its_cause(robot, selection, message):
    with pytest.raises(pw.ArgumentError, match=message):
        pw.WindowDataset(pw.Source(robot.path, **selection))


@pytest.fixture(scope="module")
def typed(tmp_path_factory):
    data = pa.table(
        {
            "n": pa.array([0, 1, 2, 3], pa.int8()),
            "a.text": ["it's", "x OR n = 0", None, "50%"],
            "odd name": pa.array([0.1, 0.2, None, 0.4], pa.float32()),
            "ok": [True, False, None, True],
            "day": [datetime.date(2024, 1, day) for day in (1, 2, 3, 4)],
            "at": [datetime.datetime(2024, 1, 1, hour) for hour in (0, 6, 12, 18)],
            "utc": pa.array([0, 1000, 2000, 3000], pa.timestamp("ms", "UTC")),
            "price": pa.array([Decimal(text) for text in ("1.10", "1.20", "1.30", "1.40")], pa.decimal128(5, 2)),
        }
    )
    return Table(tmp_path_factory.mktemp("t"), data.schema).write(data.to_pylist(), files=2)


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("n>=1 and n<>2", [1, 3]),
        ("n < 1000", [0, 1, 2, 3]),
        ("n IN (0, 3, 1000) OR (n = 1 AND ok = false)", [0, 1, 3]),
        ("n NOT BETWEEN 1 AND 2", [0, 3]),
        ("a.text = 'it''s'", [0]),
        (r"a.text = 'it\'s'", [0]),
        ("a.text IN ('it''s', \"50%\")", [0, 3]),
        ("a.text = 'x OR n = 0'", [1]),
        ("a.text NOT IN ('50%')", [0, 1]),
        ("a.text LIKE '%OR%'", [1]),
        (r"a.text LIKE '%\%'", [3]),
        ("a.text IS NULL", [2]),
        ("`odd name` = 0.1", [0]),
        ("`odd name` != 0.1", [1, 3]),
        ("ok = TRUE", [0, 3]),
        ("day BETWEEN '2024-01-02' AND '2024-01-03'", [1, 2]),
        ("at > '2024-01-01 06:00:00'", [2, 3]),
        ("utc <= '1970-01-01 00:00:01'", [0, 1]),
        ("utc <= '1970-01-01 01:00:01+01:00'", [0, 1]),
        ("price >= 1.3", [2, 3]),
        ("  ", [0, 1, 2, 3]),
    ],
)
def test_filters_keep_the_rows_that_sql_would(typed, where, kept):
    dataset = pw.WindowDataset(pw.Source(typed.path, where=where), columns=["n"], group_key=None)
    assert [sample["n"].item() for sample in dataset] == kept


def test_a_misspelt_boolean_is_not_false(typed):
    with pytest.raises(pw.ArgumentError, match="'ture' is not a value"):
        pw.WindowDataset(pw.Source(typed.path, where="ok = ture"), group_key=None)


def test_partitions_that_a_filter_rules_out_are_not_read(tmp_path):
    table = Table(tmp_path, partition_keys=["episode_index"]).write(frames([3, 4, 5]))
    shutil.rmtree(Path(table.path, "episode_index=0"))
    assert_reads(pw.Source(table.path, where="episode_index > 0 AND reward >= 0"), table.rows[3:])
