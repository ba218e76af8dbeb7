"""Finds damage in the Parquet files that pypaimon reads for us.

A page's checksum covers its values, but neither its header nor the file's footer. Arrow refuses most damage there. It
takes a changed name, type or count as it stands, so those are compared with the second copy that the footer has.
"""

from __future__ import annotations

import base64
import posixpath
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds

from ...errors import DamagedFileError

_ARROW_SCHEMA = b"ARROW:schema"


def checked_dataset(original: Any, *given: Any, **named: Any) -> Any:
    """Stands in for the `original` function, by which pypaimon opens one file as an Arrow dataset."""
    dataset = original(*given, **named)
    if not isinstance(dataset.format, ds.ParquetFileFormat):
        return dataset
    (fragment,) = dataset.get_fragments()
    _check_columns(fragment)
    return _CheckedDataset(dataset, fragment)


def _damaged(fragment: Any, cause: str) -> DamagedFileError:
    return DamagedFileError(
        f"The table's file {posixpath.basename(fragment.path)} is damaged: {cause}.", remedy="Restore it from a copy."
    )


def _check_columns(fragment: Any) -> None:
    """Arrow's writer keeps its own description of the columns beside Parquet's."""
    footer = fragment.metadata
    stored = (footer.metadata or {}).get(_ARROW_SCHEMA)
    if stored is None or not footer.created_by.startswith("parquet-cpp"):
        return
    written = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored)))
    if _outline(pa.struct(written)) != _outline(pa.struct(fragment.physical_schema)):
        raise _damaged(fragment, "its footer describes the columns in two ways")


def _outline(kind: pa.DataType) -> Any:
    """As much of a type as Parquet always gives back. It changes the unit of some times, for example."""
    types = pa.types
    if types.is_struct(kind):
        return [(field.name, field.nullable, _outline(field.type)) for field in kind]
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        return kind.value_field.nullable, _outline(kind.value_type)
    if types.is_boolean(kind) or types.is_signed_integer(kind) or types.is_floating(kind):
        return kind
    return None


class _CheckedDataset:
    def __init__(self, dataset: Any, fragment: Any):
        self._dataset = dataset
        self._fragment = fragment

    def __getattr__(self, name: str) -> Any:
        return getattr(self._dataset, name)

    def scanner(self, **options: Any) -> _CheckedScan:
        verifying = ds.ParquetFragmentScanOptions(page_checksum_verification=True)
        reader = self._dataset.scanner(**options, fragment_scan_options=verifying).to_reader()
        return _CheckedScan(reader, self._fragment, reads_every_row=options.get("filter") is None)


class _CheckedScan:
    """The little of Arrow's scanner, and of its reader, that pypaimon uses."""

    def __init__(self, reader: pa.RecordBatchReader, fragment: Any, reads_every_row: bool):
        self._reader = reader
        self._fragment = fragment
        self._expected = fragment.metadata.num_rows if reads_every_row else None
        self._rows = 0

    def to_reader(self) -> _CheckedScan:
        return self

    def read_next_batch(self) -> pa.RecordBatch:
        try:
            batch = self._reader.read_next_batch()
        except StopIteration:
            if self._expected not in (None, self._rows):
                raise _damaged(self._fragment, f"it gives {self._rows:,} of its {self._expected:,} rows") from None
            raise
        except OSError as error:
            if "checksum verification failed" in str(error):
                raise _damaged(self._fragment, "a page does not match its checksum") from error
            raise
        self._rows += len(batch)
        return batch
