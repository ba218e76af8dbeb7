"""Which file to read a vector from, where several files of the same rows hold it.

A label on one vector left such files behind in release 11afc36. pypaimon takes vector files that begin with the same
column for pieces of one file, and fails if their other columns differ.
"""

from __future__ import annotations

from dataclasses import replace

from .types import PaimonSplit


def with_each_vector_once(split: PaimonSplit) -> PaimonSplit:
    """A copy of the split, in which only the newest file that has a vector lists it."""
    vector_files = [file for file in split.files if file.is_vector_file(file.file_name) and file.write_cols]
    vector_files.sort(key=lambda file: file.max_sequence_number, reverse=True)

    current: dict[str, list[str]] = {}  # by a file's name, its vectors that no newer file has
    taken: dict[tuple[int | None, int], set[str]] = {}  # by the first row and the number of rows
    for file in vector_files:
        in_newer_files = taken.setdefault((file.first_row_id, file.row_count), set())
        held = file.write_cols or []
        current[file.file_name] = [name for name in held if name not in in_newer_files]
        in_newer_files.update(held)

    outdated = {name for name, vectors in current.items() if not vectors}
    split = split.filter_file(lambda file: file.file_name not in outdated)
    for position, file in enumerate(split.files):
        if file.file_name in current:
            split.files[position] = replace(file, write_cols=current[file.file_name])
    return split
