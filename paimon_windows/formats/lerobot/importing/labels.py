"""Tasks and subtasks: texts that the frames refer to by number."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from ....table.key_columns import TASK_INDEX
from ....table.texts import key_of, text_column, texts_in
from .content import integer_in, value_in
from .folder import Folder

_NO_TEXT = -1  # what annotation tools give a frame that has none


class Labels:
    """A folder's texts of one `kind`, "tasks" or "subtasks", by the numbers that they have there."""

    def __init__(self, folder: Folder, kind: str):
        self.key = key_of(kind)
        if folder.is_v3:
            self.file = f"meta/{kind}.parquet"
            with folder.reading(self.file), folder.parquet(self.file) as file:
                stored = file.read(use_threads=False)
                self.texts = self._texts_in(stored.to_pylist(), text_column(stored.schema, self.key))
        else:
            self.file = f"meta/{kind}.jsonl"
            with folder.reading(self.file):
                self.texts = self._texts_in(folder.lines(self.file), "task")

    def _texts_in(self, rows: Iterable[object], column: str) -> dict[int, str]:
        checked = ({self.key: integer_in(row, self.key), column: value_in(row, column)} for row in rows)
        return texts_in(checked, self.key, column)

    def unknown_among(self, numbers: np.ndarray, may_lack: bool) -> list[int]:
        """Those without a text. With `may_lack`, a frame may say that it has none."""
        if may_lack:
            numbers = numbers[numbers != _NO_TEXT]
        return [number for number in np.unique(numbers).tolist() if number not in self.texts]

    def require_texts(self, numbers: np.ndarray) -> None:
        """Every frame needs a task, but not a subtask."""
        unknown = self.unknown_among(numbers, may_lack=self.key != TASK_INDEX)
        if unknown:
            raise ValueError(f"has the value {unknown[0]}, to which {self.file} gives no text")
