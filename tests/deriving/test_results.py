"""What a function may return, without a table."""

import numpy as np
import pyarrow as pa
import pytest
import torch

import paimon_windows as pw
from paimon_windows.deriving.recipes import recipe_of
from paimon_windows.deriving.results import Results
from paimon_windows.table.column_descriptions import NUMBERS
from paimon_windows.writing.derived.columns import stored_type


def store(*batches, names="x"):
    """The column, and the values of the last of those batches of two frames."""
    results = Results(list(names), isinstance(names, list), recipe_of([], {}, ""), {})
    for number, batch in enumerate(batches):
        values = results.to_store(batch, 7, range(2 * number, 2 * number + 2))
    return results.columns["x"], values["x"]


@pytest.mark.parametrize("dtype", [*NUMBERS, "bfloat16"])
def test_every_dtype_and_shape_keeps_its_values(dtype):
    for shape in [(), (1,), (2, 3), (1, 2, 2), (13, 11)]:
        numbers = np.random.default_rng(0).integers(0 if dtype.startswith("u") else -100, 100, (*shape[::-1], 2)).T
        given = torch.from_numpy(numbers).to(getattr(torch, dtype))  # which is not contiguous
        forms = [given, list(given)]
        if dtype != "bfloat16":
            forms += [given.numpy(), list(given.numpy()), given.numpy().astype(np.dtype(dtype).newbyteorder(">"))]
        for form in forms:
            column, values = store(form)
            assert (column.dtype, column.shape) == (dtype, shape)
            if shape == (13, 11):
                read = torch.frombuffer(bytearray(b"".join(values)), dtype=given.dtype).reshape(given.shape)
                assert read.tolist() == given.tolist()
            else:
                assert (values.type, values.to_pylist()) == (stored_type(column), given.tolist())


@pytest.mark.parametrize(
    ("batches", "dtype", "expected"),
    [
        ([[True, False]], "bool", [True, False]),
        ([([1, 2**63 - 1], [3, -4])], "int64", [[1, 2**63 - 1], [3, -4]]),
        ([[1, 0.5]], "float64", [1.0, 0.5]),
        ([[0.5, 1.5], [0, 1]], "float64", [0.0, 1.0]),
        ([["", "grüß\0"]], "string", ["", "grüß\0"]),
        ([np.array(["a", "bc"])], "string", ["a", "bc"]),
        ([[b"", bytearray(b"a\0")]], "bytes", [b"", b"a\0"]),
        ([torch.ones(2, requires_grad=True) * 2], "float32", [2.0, 2.0]),
    ],
)
def test_lists_texts_and_bytes(batches, dtype, expected):
    column, values = store(*batches)
    assert (column.dtype, values.to_pylist() if isinstance(values, pa.Array) else values) == (dtype, expected)


@pytest.mark.parametrize("width", [1, 100])
def test_a_buffer_that_is_written_again_is_copied(width):
    for buffer in (torch.ones(2, width), np.ones((2, width), np.float32)):
        _, values = store(buffer)
        buffer[:] = 0
        read = values.flatten().to_numpy() if width == 1 else np.frombuffer(b"".join(values), np.float32)
        assert read.tolist() == [1] * 2 * width


@pytest.mark.parametrize(
    ("batches", "problem"),
    [
        ([None], "returned None"),
        ([3.0], "a single float"),
        ([torch.tensor(3)], "a single Tensor"),
        (["ab"], "a single str"),
        ([{"x": [1, 2]}], "list of names"),
        ([[]], "0 entries for 2 frames"),
        ([np.zeros((3, 2))], "3 entries for 2 frames"),
        ([np.zeros((2, 0))], "the shape (0,)"),
        ([[1, None]], "None or masked"),
        ([[b"a", None]], "None or masked"),
        ([[np.zeros(2), None]], "None or masked"),
        ([np.ma.masked_equal([1, 2], 1)], "None or masked"),
        ([[1, "a"]], "int and str"),
        ([[[1], [2, 3]]], "differ in their shape"),
        ([[np.zeros(2), np.zeros(3)]], "differ in their shape"),
        ([[np.float32(1), np.float64(1)]], "differ in their shape or dtype"),
        ([["a", "\ud800"]], "no valid Unicode"),
        ([np.zeros(2, complex)], "complex128"),
        ([np.zeros(2, "M8[s]")], "datetime64"),
        ([torch.zeros(2).to_sparse()], "sparse"),
        ([np.array([0, 2**63], np.uint64)], "int64 cannot hold"),
        ([[-1, 2**63]], "int64 cannot hold"),
        ([[0.5, 2**53 + 1]], "would round"),
        ([[0, 1], [0.5, 1]], "write 0.0 for 0"),
        ([np.zeros(2, np.float32), np.zeros(2)], "float64 (), but the column is float32 ()"),
        ([np.zeros((2, 3)), np.zeros((2, 1, 3))], "(1, 3), but the column is float64 (3,)"),
        ([["a", "b"], [b"a", b"b"]], "bytes (), but the column is string"),
    ],
)
def test_what_no_column_holds_is_an_error_that_names_its_place(batches, problem):
    with pytest.raises(pw.DataError, match=f"'x'.*episode 7, frames {2 * len(batches) - 2} to") as caught:
        store(*batches)
    assert problem in str(caught.value)
    assert (caught.value.column, caught.value.group) == ("x", 7)
    assert caught.value.remedy


@pytest.mark.parametrize("result", [[1, 2], {"x": [1, 2]}, {"x": [1, 2], "y": [1, 2], "z": [1, 2]}])
def test_a_list_of_names_needs_a_dict_of_those(result):
    with pytest.raises(pw.DataError, match="exactly the keys 'x', 'y'"):
        store(result, names=["x", "y"])


def test_a_recipe_is_plain_data_without_defaults():
    decode = {
        "top": pw.EncodedImage(size=[8, 16], dtype=torch.float32, on_corrupt="mask"),
        "wrist": pw.EncodedImage(),
        "points": pw.Ragged(9, decode=pw.RawArray((-1, 3), ">f4")),
        "touch": lambda value: value,
        "sound": bytes,
    }
    assert recipe_of(["top", "state"], decode, "v1") == {
        "columns": ("state", "top"),
        "decode": {
            "top": {"EncodedImage": {"size": [8, 16], "dtype": "float32"}},
            "points": {"Ragged": {"length": 9, "decode": {"RawArray": {"shape": [-1, 3], "dtype": ">f4"}}}},
            "touch": "<lambda>",
            "sound": "bytes",
        },
        "version": "v1",
    }
