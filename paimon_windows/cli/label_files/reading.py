"""Reads a file of labels in whichever format it has."""

from __future__ import annotations

from pathlib import Path

import pyarrow as pa

from .column_names import LabelFile
from .csv_files import read_csv
from .limits import FileLimits
from .parquet_files import read_parquet


def read_label_file(path: Path, schema: pa.Schema, frames: int = 0) -> LabelFile:
    """`schema` is the table's, whose columns decide the spelling and the type of those that they match.

    The table has at most so many `frames`.
    """
    limits = FileLimits(path, frames)
    limits.check_file()
    data = path.read_bytes()
    if data.startswith(b"PAR1"):
        return read_parquet(data, schema, limits)
    return read_csv(data, schema, limits)
