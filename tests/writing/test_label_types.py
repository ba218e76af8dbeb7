"""Labels keep the values and the dtypes that they were given, or are refused."""

import datetime
import json
import shutil
from fractions import Fraction

import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import paimon_windows as pw
from paimon_windows.writing.edits.label_arrays import array_of
from paimon_windows.writing.edits.label_types import fitted, new_field
from tests.support.episodes import add, files_in, writer_for
from tests.support.second_reader import assert_rust_reads_the_same, comparable

# What each is read as. Paimon has no unsigned integers and no halves.
DTYPES = {name: name for name in ("bool", "int8", "int16", "int32", "int64", "float32", "float64")}
DTYPES |= {"uint8": "int16", "uint16": "int32", "uint32": "int64", "uint64": "int64", "float16": "float32"}


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Three episodes of one frame, in one file."""
    table = tmp_path_factory.mktemp("types") / "robots.db/arm"
    with writer_for(table, has_video=False, commit_every=3) as writer:
        for take in range(3):
            add(writer, take, 1, has_video=False, mask=np.uint8([1, 2]), pose=np.zeros((2, 2), np.float32))
    return table.parent


@pytest.fixture
def arm(recorded, tmp_path):
    return shutil.copytree(recorded, tmp_path / "robots.db") / "arm"


def extremes(dtype, shape):
    """Two rows, with the least and the greatest values that can be stored."""
    if dtype == "bool":
        values = [True, False]
    elif dtype.startswith("float"):
        values = [np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal, np.nan, -np.inf, 1 / 3]
    else:
        values = [np.iinfo(dtype).min, min(np.iinfo(dtype).max, 2**63 - 1)]
    return np.resize(np.array(values, dtype), (2, *shape))


def in_arrow(values):
    array = pa.array(values.ravel())
    for length in values.shape[:0:-1]:
        array = pa.FixedSizeListArray.from_arrays(array, length)
    return array


FORMS = {
    "numpy": lambda values: values,
    "the other byte order": lambda values: values.astype(values.dtype.newbyteorder()),
    "torch": torch.from_numpy,
    "arrow": in_arrow,
    "a list of arrays": list,
    "a list of tensors": lambda values: list(torch.from_numpy(values)),
    "pandas": lambda values: pd.Series(list(values), dtype=object if values.ndim > 1 else values.dtype),
}


@pytest.mark.parametrize("shape", [(), (3,), (2, 3)])
def test_every_library_gives_the_same_column(shape):
    for dtype, stored in DTYPES.items():
        values = extremes(dtype, shape)
        kind = pa.from_numpy_dtype(stored)
        for _ in shape:
            kind = pa.list_(kind)
        for name, form in FORMS.items():
            array = array_of("x", form(values))
            field = new_field("x", array.type)
            assert field.type == kind, (dtype, name)
            assert comparable(fitted(array, field).to_pylist()) == comparable(values.tolist()), (dtype, name)


def test_numbers_come_back_as_they_were_given(arm):
    given = {f"{dtype} {len(shape)}": extremes(dtype, shape) for dtype in DTYPES for shape in [(), (3,), (2, 3)]}
    pw.set_labels(arm, {"episode_index": [0, 2]} | given)
    samples = pw.WindowDataset(pw.Source(arm, episodes=[0, 2]), columns=list(given))[:]
    for name, values in given.items():
        read = torch.cat([sample[name] for sample in samples]).numpy()
        np.testing.assert_array_equal(read, values.astype(DTYPES[values.dtype.name]), name, strict=True)
    assert {assert_rust_reads_the_same(arm)[1][name] for name in given} == {None}


@pytest.mark.slow
def test_other_values_come_back_as_they_were_given_also_after_more_labels_and_compaction(arm):
    instant = pd.Timestamp("2026-01-02 03:04:05.000000006", tz="UTC")
    given = {
        "large": [2**63 - 1, None],
        "nan": [float("nan"), None],
        "text": ["naïve\0 ", ""],
        "bytes": [b"a\0b", b""],
        "ragged": [[[1, 2], [], None, [None]], None],
        "words": [["a", None], []],
        "record": [{"box": [0.1], "name": "cup"}, {"box": None, "name": None}],
        "day": [datetime.date(2026, 1, 2), None],
        "time": [datetime.datetime(2026, 1, 2, 3, 4, 5, 6), None],
        "instant": [instant, None],
    }
    pw.set_labels(arm, {"episode_index": [0, 1]} | given)
    pw.set_labels(arm, {"episode_index": [2]} | {name: values[:1] for name, values in given.items()})
    pw.compact(arm)
    rows = assert_rust_reads_the_same(arm)
    for name, values in given.items():
        assert comparable([row[name] for row in rows]) == comparable([*values, values[0]]), name


@pytest.mark.parametrize(
    ("values", "kind", "expected"),
    [
        ([np.float32(0.5), None], pa.float32(), [0.5, None]),
        ([np.float32(0.1), 0.1], pa.float64(), [float(np.float32(0.1)), 0.1]),
        ([np.int8(1), np.int64(2**40)], pa.int64(), [1, 2**40]),
        ([np.int16([1, 2]), None, np.int16([]), []], pa.list_(pa.int16()), [[1, 2], None, [], []]),
        ([np.zeros((0, 2), np.float32), None], pa.list_(pa.list_(pa.float32())), [[], None]),
        ([{"a": torch.ones(1)}, None], pa.struct({"a": pa.list_(pa.float32())}), [{"a": [1]}, None]),
        (np.ma.array([[1, 2]], np.int32, mask=[[0, 1]]), pa.list_(pa.int32()), [[1, None]]),
        (np.array([b"a\0b"]), pa.binary(), [b"a\0b"]),
        (torch.tensor([1.5], dtype=torch.bfloat16, requires_grad=True), pa.float32(), [1.5]),
        (pd.Series([1, None], dtype="Int16"), pa.int16(), [1, None]),
        (pd.Series(["a", np.nan]), pa.string(), ["a", None]),
        (polars.Series([[0.5]], dtype=polars.Array(polars.Float32, 1)), pa.list_(pa.float32()), [[0.5]]),
        (polars.Series(["a", None]), pa.string(), ["a", None]),
        (pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((1, 2), np.int8)), pa.list_(pa.int8()), [[1, 1]]),
        (pa.array([[1], [2, 3], None], pa.list_(pa.int8()))[1:], pa.list_(pa.int8()), [[2, 3], None]),
    ],
)
def test_the_type_of_a_new_column(values, kind, expected):
    array = array_of("x", values)
    field = new_field("x", array.type)
    assert (field.type, fitted(array, field).to_pylist()) == (kind, expected)


@settings(max_examples=25)
@given(st.sampled_from(sorted(set(DTYPES) - {"bool"})), st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False))
def test_a_number_is_stored_as_it_is_or_refused(dtype, drawn):
    field = new_field("x", pa.from_numpy_dtype(dtype))
    near_limits = [
        sign * (2**bits + step) for bits in (7, 8, 11, 24, 31, 53) for step in (-1, 0, 1) for sign in (1, -1)
    ]
    for number in (drawn, *near_limits, 2**63 - 1, 2.0**63, 0.1):
        if dtype.startswith("float"):
            with np.errstate(over="ignore"):
                nearest = np.dtype(dtype).type(number)
            fits = nearest.item() == number or (isinstance(number, float) and float(str(nearest)) == number)
            expected = nearest.item()
        else:
            limits = np.iinfo(dtype)
            fits = limits.min <= number <= min(limits.max, 2**63 - 1) and Fraction(number).denominator == 1
            expected = number
        if fits:
            assert fitted(array_of("x", [number]), field).to_pylist() == [expected]
        else:
            with pytest.raises(pw.ArgumentError, match=f"'x' is {dtype.replace('float32', 'float')}|'x' is double"):
                fitted(array_of("x", [number]), field)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({"x": np.uint64([2**63, 1])}, r"no integers of 2\*\*63"),
        ({"x": [2**63, 1]}, r"integer of 2\*\*63 or more"),
        ({"x": [2**53 + 1, 0.5]}, "one type"),
        ({"x": [0.5, True]}, "mix booleans and numbers"),
        ({"x": ["a", b"b"]}, "mix bytes and text"),
        ({"x": [[1], 2]}, "mix lists and numbers"),
        ({"x": [datetime.datetime(2026, 1, 1), datetime.datetime(2026, 1, 1, tzinfo=datetime.UTC)]}, "with a zone"),
        ({"x": np.complex64([1, 2])}, "one type"),
        ({"x": np.float32(1)}, "a value for each row"),
        ({"state": [[1e39, 0]] * 2}, r"float32\[2\], and cannot hold 1e\+39"),
        ({"state": [[1 / 3, 0]] * 2}, "cannot hold 0.333.*convert the labels to float32 first"),
        ({"state": [[None, 0]] * 2}, "a list with a null"),
        ({"mask": [[256, 0]] * 2}, r"uint8\[2\], and cannot hold 256"),
        ({"pose": np.zeros((2, 3, 2))}, "a list of 3 entries in place of 2"),
        ({"take": [True, False]}, "cannot hold True"),
        ({"episode_index": ["0x1", "0"], "x": [1, 2]}, "whole number"),
        ({"episode_index": np.array([0, 1], "M8[s]"), "x": [1, 2]}, "whole number"),
    ],
)
def test_what_would_not_stay_the_same_is_refused(arm, labels, message):
    before = files_in(arm.parent)
    with pytest.raises(pw.ArgumentError, match=message):
        pw.set_labels(arm, {"episode_index": [0, 1]} | labels)
    assert files_in(arm.parent) == before


def test_integers_become_floats_only_if_none_is_rounded(arm):
    first = pw.set_labels(arm, {"episode_index": [0, 1, 2], "grade": [1, 2**53 + 1, 3]})
    pw.set_labels(arm, {"episode_index": [2], "grade": [4.0]})
    before = files_in(arm.parent)
    with pytest.raises(pw.ArgumentError, match="such as 9007199254740993, which floats would round"):
        pw.set_labels(arm, {"episode_index": [0], "grade": [0.5]})
    assert files_in(arm.parent) == before

    pw.delete_episodes(arm, [1])
    pw.set_labels(arm, {"episode_index": [0], "grade": [0.5]})
    assert repr([row["grade"] for row in assert_rust_reads_the_same(arm)]) == "[0.5, 4.0]"
    assert repr([row["grade"] for row in assert_rust_reads_the_same(arm, first)]) == "[1, 9007199254740993, 3]"


def test_a_vector_that_a_file_lacks_is_set_for_all_its_episodes_but_the_deleted(arm):
    with writer_for(arm, has_video=False) as writer:
        add(writer, 3, 1, has_video=False, force=np.float32([3, 3]))
    before = files_in(arm.parent)
    with pytest.raises(pw.ArgumentError, match=r"'force' is also null in frames of episode 1\.\.2"):
        pw.set_labels(arm, {"episode_index": [0], "force": [[1, 1]], "new": [1]})
    assert files_in(arm.parent) == before
    pw.delete_episodes(arm, [1])
    pw.set_labels(arm, {"episode_index": [0, 2], "force": [[0.1, 0], [2, 2]]})
    assert [row["force"][0] for row in assert_rust_reads_the_same(arm)] == [np.float32(0.1), 2, 3]


@pytest.mark.slow
def test_an_unsigned_label_is_recorded_and_exported_as_such(arm, tmp_path):
    pw.set_labels(arm, {"episode_index": [0, 1, 2], "parts": np.uint8([[1, 255]] * 3)})
    with writer_for(arm, has_video=False) as writer:
        add(writer, 3, 1, has_video=False, parts=np.uint8([3, 4]), mask=[1, 2], pose=np.eye(2))
    pw.export_lerobot(arm, tmp_path / "out")
    feature = json.loads((tmp_path / "out/meta/info.json").read_text())["features"]["parts"]
    assert (feature["dtype"], feature["shape"]) == ("uint8", [2])
    assert pd.read_parquet(tmp_path / "out/data")["parts"].map(list).tolist() == [[1, 255]] * 3 + [[3, 4]]
