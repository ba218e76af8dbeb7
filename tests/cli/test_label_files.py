"""What `label --file` makes of keys, numbers and files that are far larger than they look."""

import csv
import random
import tracemalloc
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import paimon_windows as pw
from paimon_windows.cli.label_files import csv_files, limits
from paimon_windows.cli.label_files.reading import read_label_file

SCHEMA = pa.schema({"episode_index": pa.int64(), "frame_index": pa.int64(), "count": pa.int64(), "day": pa.date32()})


@pytest.fixture
def read(tmp_path):
    def reading(content, frames=0, **parquet_options):
        path = tmp_path / "sheet"
        if isinstance(content, pa.Table):
            pq.write_table(content, path, **parquet_options)
        else:
            path.write_text(content, encoding="utf-8")
        return read_label_file(path, SCHEMA, frames).rows

    return reading


@pytest.mark.parametrize("separator", ",;\t|")
def test_a_key_that_could_be_another_number_is_refused(read, separator):
    for key in ("1,000", "1.000", "12.000,00", "1 000", "1_0", "1e3", "1.5", "١", "", str(2**63)):
        with pytest.raises(pw.ArgumentError, match=r"line 3: 'episode_index' is .* must be a whole number"):
            read(f'episode_index{separator}x\n0{separator}1\n"{key}"{separator}1\n')
    with pytest.raises(pw.ArgumentError, match="line 2: 'frame_index' is '1,000'"):
        read(f'episode_index{separator}frame_index{separator}x\n0{separator}"1,000"{separator}1\n')


def test_keys_as_spreadsheets_and_pandas_write_them(read):
    assert read("episode_index;x\n3,0;a\n4.00;b\n007;c\n1000.0;d\n")["episode_index"].to_pylist() == [3, 4, 7, 1000]


def test_a_code_with_leading_zeros_among_new_numbers_is_refused(read):
    with pytest.raises(pw.ArgumentError, match="line 3: 'code' is '007', but must be .* no leading zero"):
        read("episode_index,code\n0,12\n1,007\n2,13\n")


def test_a_blank_task_is_null_in_parquet_too(read):
    assert read(pa.table({"episode_index": [0, 1], "task": ["", "pour"]}))["task"].to_pylist() == [None, "pour"]


def test_dates_are_read_only_in_the_form_that_has_one_meaning(read):
    assert read("episode_index,day\n0,2030-01-02\n1,\n")["day"].to_pylist() == [date(2030, 1, 2), None]
    with pytest.raises(pw.ArgumentError, match="line 2: 'day' is '01/02/2030', but must be a date such as"):
        read("episode_index,day\n0,01/02/2030\n")


def test_numbers_keep_their_digits_or_are_refused(read):
    rows = read("episode_index,count,score\n0,9007199254740993.0,nan\n1,1e3,−1e-3\n2,,0.0\n")
    assert rows["count"].to_pylist() == [9007199254740993, 1000, None]
    assert repr(rows["score"].to_pylist()) == "[nan, -0.001, 0.0]"
    for number in ("1e999", "1e-999"):
        with pytest.raises(pw.ArgumentError, match=f"line 2: 'score' is '{number}', but is beyond the range"):
            read(f"episode_index,score\n0,{number}\n")


def test_cells_stay_in_their_rows_across_batches_and_empty_stretches(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_files, "_CELLS_AT_ONCE", 7)
    draw = random.Random(0)
    columns = {"episode_index": range(60), "note": ['a,\n"b"', "c"], "good": [True, False], "score": [0.5, -2.0]}
    rows = [
        {name: draw.choice([*values, *[None] * 6]) for name, values in columns.items()} | {"episode_index": number}
        for number in range(60)
    ]
    with open(path := tmp_path / "sheet.csv", "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([*columns, "unused"])
        for row in rows:
            cells = list(row.values())
            while cells[-1] is None:
                cells.pop()
            writer.writerows([cells, *[[]] * draw.randrange(2)])
    assert read_label_file(path, SCHEMA).rows.to_pylist() == rows


def test_a_text_sheet_takes_few_python_objects(read, monkeypatch):
    monkeypatch.setattr(csv_files, "_CELLS_AT_ONCE", 1000)
    text = "episode_index,frame_index,ok\n" + "".join(f"{n // 100},{n % 100},1\n" for n in range(20_000))
    read("episode_index,ok\n0,1\n")
    tracemalloc.start()
    try:
        assert len(read(text)) == 20_000
        assert tracemalloc.get_traced_memory()[1] < 6 * len(text)
    finally:
        tracemalloc.stop()


def test_a_sheet_with_more_rows_than_the_table_has_frames_is_refused(read, monkeypatch):
    monkeypatch.setattr(limits, "_ROWS_ALWAYS_READ", 10)
    for content in ("episode_index,ok\n" + "0,1\n" * 20, pa.table({"episode_index": [0] * 20, "ok": [1] * 20})):
        assert len(read(content, frames=20)) == 20
        with pytest.raises(pw.ArgumentError, match="more rows than the table has frames"):
            read(content, frames=19)


LONG = pa.DictionaryArray.from_arrays(np.zeros(100, np.int32), ["x" * 20_000]).dictionary_decode()


@pytest.mark.parametrize(
    ("column", "options"),
    [
        (LONG, {}),
        (LONG.cast(pa.large_string()), {"use_dictionary": False}),
        (LONG, {"use_dictionary": False, "column_encoding": {"x": "DELTA_BYTE_ARRAY"}}),
        (pa.ListArray.from_arrays(range(101), pa.StructArray.from_arrays([LONG], ["text"])), {}),
        (pa.FixedSizeListArray.from_arrays(np.zeros(250_000), 2500), {}),
    ],
    ids=["repeated text", "plain text", "text by its prefixes", "nested text", "vectors"],
)
def test_a_parquet_sheet_is_measured_before_it_is_unpacked(read, monkeypatch, column, options):
    """Each unpacks to 2 MB."""
    table = pa.table({"episode_index": range(100), "x": column})
    monkeypatch.setattr(limits, "MOST_UNPACKED_BYTES", 2 << 20)
    assert read(table, **options).to_pylist() == table.to_pylist()
    monkeypatch.setattr(limits, "MOST_UNPACKED_BYTES", 1 << 20)
    monkeypatch.delattr(pq.ParquetFile, "read")
    with pytest.raises(pw.ArgumentError, match="unpacks to over 1 MB. Divide it"):
        read(table, **options)


def test_a_wide_sheet_of_short_rows_is_refused_before_it_is_filled(read, monkeypatch):
    monkeypatch.setattr(limits, "MOST_UNPACKED_BYTES", 1 << 20)
    names = ",".join(f"x{number}" for number in range(200))
    with pytest.raises(pw.ArgumentError, match="unpacks to over 1 MB"):
        read(f"episode_index,{names}\n0{',1' * 200}\n" + "1\n" * 1000)
