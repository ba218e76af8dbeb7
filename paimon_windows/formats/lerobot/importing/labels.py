"""Tasks and subtasks: texts that the frames refer to by number."""

from __future__ import annotations

import numpy as np

from ....writing.appends.companions import key_of, text_column, texts_in
from .folder import Folder


class Labels:
    """A folder's texts, by the numbers that they have there."""

    def __init__(self, folder: Folder, kind: str):
        self.key = key_of(kind)
        self.file = f"meta/{kind}.parquet" if folder.is_v3 else f"meta/{kind}.jsonl"
        with folder.reading(self.file):
            if folder.is_v3:
                with folder.parquet(self.file) as file:
                    stored = file.read(use_threads=False)
                self.texts = texts_in(stored.to_pylist(), self.key, text_column(stored.schema, self.key))
            else:
                self.texts = texts_in(folder.lines(self.file), self.key, "task")

    def unknown_among(self, numbers: np.ndarray, may_lack: bool = False) -> list[int]:
        """Annotation tools give -1 to a frame that has no text. Only its task is a must."""
        found = np.unique(numbers[numbers != -1] if may_lack or self.key != "task_index" else numbers)
        return [number for number in found.tolist() if number not in self.texts]

    def require_texts(self, numbers: np.ndarray) -> None:
        if unknown := self.unknown_among(numbers):
            raise ValueError(f"has the value {unknown[0]}, to which {self.file} gives no text")
