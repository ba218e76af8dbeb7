"""Filters select the rows that SQLite does, and keep the spellings that checkpoints hold."""

import itertools
import sqlite3

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import paimon_windows as pw
from paimon_windows.table import filter_syntax
from tests.support.tables import Table, table_of

ROWS = [
    {"n": n, "s": s, "ok": ok, "v": v}
    for n, s, ok, v in itertools.product(
        [None, 0, 1, 2], [None, "ab", "b'c"], [None, True, False], [None, [1], [0, 2], [1, None]]
    )
]
COLUMNS = pa.Table.from_pylist(ROWS)
NUMBERS, NOT = st.integers(0, 2), st.sampled_from(["", "NOT "])
SUBJECTS = st.sampled_from(["n", "v[0]", "v[1]"])
TESTS = st.one_of(
    st.builds("{} {} {}".format, SUBJECTS, st.sampled_from(["=", "!=", "<>", "<", "<=", ">", ">="]), NUMBERS),
    st.builds("{} {}IN ({}, {})".format, SUBJECTS, NOT, NUMBERS, NUMBERS),
    st.builds("{} {}BETWEEN {} AND {}".format, SUBJECTS, NOT, NUMBERS, NUMBERS),
    st.builds("{} IS {}NULL".format, SUBJECTS | st.just("s"), NOT),
    st.builds("s {}like '{}'".format, NOT, st.sampled_from(["a%", "_''c", "%b%"])),
    st.builds("ok is {}{}".format, NOT, st.sampled_from(["TRUE", "false"])),
)
FILTERS = st.recursive(
    TESTS,
    lambda inner: st.one_of(
        st.builds("{} {} {}".format, inner, st.sampled_from(["AND", "or"]), inner),
        st.builds("{}({})".format, NOT, inner),
        st.builds("not {}".format, inner),
        st.builds("({}) IS {}{}".format, inner, NOT, st.sampled_from(["TRUE", "FALSE"])),
    ),
    max_leaves=6,
)


def parsed(text, columns=COLUMNS):
    return filter_syntax.parse("where", text, columns.column_names, lambda name: columns[name].type)


def passing(text, columns=COLUMNS):
    mask = parsed(text, columns).mask(columns.to_batches()[0])
    return [number for number, passes in enumerate(mask.to_pylist()) if passes]


@settings(max_examples=400)
@given(FILTERS)
def test_any_filter_selects_what_sqlite_does(text):
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE t (n, s, ok, v0, v1)")
    rows = [(row["n"], row["s"], row["ok"], *[*(row["v"] or []), None, None][:2]) for row in ROWS]
    database.executemany("INSERT INTO t VALUES (?, ?, ?, ?, ?)", rows)
    expected = database.execute("SELECT rowid - 1 FROM t WHERE " + text.replace("[", "").replace("]", ""))
    assert passing(text) == [number for (number,) in expected]


@pytest.mark.parametrize(
    ("text", "spelling"),
    [
        ('n=1 and (`s` <> "a" OR n>=2)', "(n equal '1' and (s notEqual 'a' or n greaterOrEqual '2'))"),
        ("(n < 1 and n <= 2) and n > 0", "((n lessThan '1' and n lessOrEqual '2') and n greaterThan '0')"),
        ("n not in (1,2,) or n in () or s like a%", "(n notIn '1' '2' or n in or s like 'a%')"),
        ("n not between 1 and 2 or n between 0 and 1", "(n notBetween '1' '2' or n between '0' '1')"),
        ("s is null or s is not null", "(s isNull or s isNotNull)"),
    ],
)
def test_spellings_are_those_of_saved_states(text, spelling):
    assert str(parsed(text)) == spelling


def test_nan_odd_names_and_nested_components():
    names = {
        "not": [1, 2],
        "a[0]": [1, 2],
        "a": [[2], [1]],
        "two words": [[[0, 5]], [[0, 6]]],
        "f": [float("nan"), 0.0],
    }
    for text, expected in {
        "not = 1": [0],
        "NOT not = 1": [1],
        "a[0] = 1": [0],
        "`a`[0] = 1": [1],
        "`two words`[0][1] > 5": [1],
        "f >= 1": [],
        "NOT f < 1": [0],
    }.items():
        assert passing(text, pa.table(names)) == expected, text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("v > 0", r"such as v\[0\]"),
        ("v[-1] > 0", "whole number from 0"),
        ("v[x] > 0", "whole number from 0"),
        ("n[0] > 0", r"has no \[0\]"),
        ("v[0] = v[1]", "two columns"),
        ("vector[2] = 0", "no component 2"),
        ("n IS TRUE", "need a boolean"),
        ("n NOT = 1", "IN or BETWEEN or LIKE"),
        ("NOT", "ends where a column"),
        ("ok", "ends where a comparison"),
        ("(n = 1", r"ends where \)"),
        ("n = 1 n = 2", "has n where AND, OR or the end"),
        ("NOT " * 5000 + "n = 1", "recursion"),
    ],
    ids=lambda text: text[:20],
)
def test_a_fault_is_named(text, cause):
    vectors = pa.array([[0, 0]] * len(ROWS), pa.list_(pa.int64(), 2))
    with pytest.raises(pw.ArgumentError, match=cause):
        parsed(text, COLUMNS.append_column("vector", vectors))


def test_on_partitions_lookups_and_anchors(tmp_path):
    rows = [{"episode_index": e, "frame_index": n, "action": [0.0, n - 1.0]} for e in range(4) for n in range(3)]
    table = Table(tmp_path, pa.Table.from_pylist(rows).schema, partition_keys=["episode_index"]).write(rows)
    labels = [{"episode_index": e, "ok": ok, "scores": [e]} for e, ok in enumerate([True, False, None])]
    join = pw.Join(table_of(tmp_path, "labels", labels).path, "episode_index")

    def keys(where, anchors=None):
        dataset = pw.WindowDataset(pw.Source(table.path, join=join, where=where), columns=["action"], anchors=anchors)
        return sorted(10 * int(sample["episode_index"]) + int(sample["frame_index"]) for sample in dataset[:])

    assert keys("ok IS NOT TRUE", "action[1] > 0") == [12, 22, 32]
    assert keys("NOT (ok = false OR action[1] < 0)") == [1, 2]
    assert keys("(episode_index < 2 AND ok = true) IS NOT TRUE AND NOT action[1] >= 0") == [10, 20, 30]
    assert keys("NOT episode_index IN (0, 3) AND NOT scores[0] = 1", "action[1] = 0") == [21]
