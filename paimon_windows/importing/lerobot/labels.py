"""Tasks and subtasks: texts that the frames refer to by number."""

from __future__ import annotations

import json
import operator
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from ...writing.open_table import OpenTable
from .folder import Folder

_TEXT = "__index_level_0__"  # what pandas calls an index without a name


def schema_of(key: str) -> pa.Schema:
    """`key` is `task_index` or `subtask_index`. pypaimon's reader makes a data frame of it, indexed by the text."""
    columns = [
        {"name": key, "field_name": key, "pandas_type": "int64", "numpy_type": "int64", "metadata": None},
        {"name": None, "field_name": _TEXT, "pandas_type": "unicode", "numpy_type": "object", "metadata": None},
    ]
    pandas = json.dumps({"index_columns": [_TEXT], "column_indexes": [], "columns": columns})
    return pa.schema({key: pa.int64(), _TEXT: pa.string()}, {"pandas": pandas})


def _text_column(schema: pa.Schema, key: str) -> str:
    return next((name for name in (key.removesuffix("_index"), _TEXT) if name in schema.names), _TEXT)


def _texts(rows: Iterable[dict], key: str, column: str) -> dict[int, str]:
    texts: dict[int, str] = {}
    for row in rows:
        number, text = operator.index(row[key]), row[column]
        if not isinstance(text, str) or texts.setdefault(number, text) != text:
            raise ValueError(f"{key} {number} has no text, or two")
    return dict(sorted(texts.items()))


class Labels:
    """A folder's texts, and the numbers that they have in the table."""

    def __init__(self, folder: Folder, kind: str):
        self.key = f"{kind.removesuffix('s')}_index"
        self.file = f"meta/{kind}.parquet" if folder.is_v3 else f"meta/{kind}.jsonl"
        with folder.reading(self.file):
            if folder.is_v3:
                with folder.parquet(self.file) as file:
                    stored = file.read(use_threads=False)
                self.texts = _texts(stored.to_pylist(), self.key, _text_column(stored.schema, self.key))
            else:
                self.texts = _texts(folder.lines(self.file), self.key, "task")
        self.merged: dict[int, str] = {}
        self._numbers: dict[str, int] = {}

    def merge_into(self, table: OpenTable | None) -> None:
        """The table's texts keep their numbers, and the others get the next ones."""
        if table is not None:
            rows = (row for batch in table.batches() for row in batch.to_pylist())
            self.merged = _texts(rows, self.key, _text_column(table.schema, self.key))
        self._numbers = {text: number for number, text in reversed(self.merged.items())}
        free = max(self.merged, default=-1) + 1
        for text in self.texts.values():
            if text not in self._numbers:
                self._numbers[text], self.merged[free] = free, text
                free += 1

    def renumber(self, numbers: np.ndarray) -> np.ndarray:
        """The folder's numbers as the table's."""
        distinct, places = np.unique(numbers, return_inverse=True)
        if unknown := [number for number in distinct.tolist() if number not in self.texts]:
            raise ValueError(f"has the value {unknown[0]}, to which {self.file} gives no text")
        return np.array([self._numbers[self.texts[number]] for number in distinct.tolist()])[places]

    def rows(self, schema: pa.Schema) -> pa.Table:
        return pa.table({self.key: list(self.merged), _text_column(schema, self.key): list(self.merged.values())})
