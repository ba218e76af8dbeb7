"""Finds damage in the Parquet files that are read for us.

A page's checksum covers its values, but neither its header nor the file's footer. Arrow refuses most damage there. It
takes a changed name, type or count as it stands, so those are compared with the second copy that the footer has.
"""

from __future__ import annotations

import base64
import posixpath
from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from ...errors import DamagedFileError
from ..numbers import is_list

_ARROW_SCHEMA = b"ARROW:schema"


def checked_dataset(original: Callable[..., ds.Dataset], *given: Any, **named: Any) -> ds.Dataset | _CheckedDataset:
    """Stands in for the `original` function, by which pypaimon opens one file as an Arrow dataset."""
    dataset = original(*given, **named)
    if not isinstance(dataset.format, ds.ParquetFileFormat):
        return dataset
    (fragment,) = dataset.get_fragments()
    if not describes_columns_alike(fragment.metadata, fragment.physical_schema):
        raise _damaged(fragment, "its footer describes the columns in two ways")
    return _CheckedDataset(dataset, fragment)


def describes_columns_alike(footer: pq.FileMetaData, schema: pa.Schema) -> bool:
    """Arrow's writer keeps its own description of the columns beside Parquet's, which `schema` is made from."""
    stored = (footer.metadata or {}).get(_ARROW_SCHEMA)
    if stored is None or not footer.created_by.startswith("parquet-cpp"):
        return True
    written = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored)))
    return written.equals(schema) or _outline(pa.struct(written)) == _outline(pa.struct(schema))


def _outline(kind: pa.DataType) -> object:
    """As much of a type as Parquet always gives back. It changes the unit of some times, for example."""
    if pa.types.is_struct(kind):
        return [(field.name, field.nullable, _outline(field.type)) for field in kind]
    if is_list(kind):
        return kind.value_field.nullable, _outline(kind.value_type)
    if pa.types.is_boolean(kind) or pa.types.is_signed_integer(kind) or pa.types.is_floating(kind):
        return kind
    return None


def _damaged(fragment: ds.ParquetFileFragment, cause: str) -> DamagedFileError:
    name = posixpath.basename(fragment.path)
    return DamagedFileError(f"The table's file {name} is damaged: {cause}.", remedy="Restore it from a copy.")


class _CheckedDataset:
    """A dataset of one file, whose scans verify the pages' checksums and the number of rows."""

    def __init__(self, dataset: ds.Dataset, fragment: ds.ParquetFileFragment):
        self._dataset = dataset
        self._fragment = fragment

    def __getattr__(self, name: str) -> object:
        return getattr(self._dataset, name)

    def scanner(self, **options: object) -> _CheckedScan:
        verifying = ds.ParquetFragmentScanOptions(page_checksum_verification=True)
        reader = self._dataset.scanner(**options, fragment_scan_options=verifying).to_reader()
        return _CheckedScan(reader, self._fragment, reads_every_row=options.get("filter") is None)


class _CheckedScan:
    """The little of Arrow's scanner, and of its reader, that pypaimon uses."""

    def __init__(self, reader: pa.RecordBatchReader, fragment: ds.ParquetFileFragment, reads_every_row: bool):
        self._reader = reader
        self._fragment = fragment
        self._reads_every_row = reads_every_row
        self._rows_read = 0

    def to_reader(self) -> _CheckedScan:
        return self

    def read_next_batch(self) -> pa.RecordBatch:
        try:
            batch = self._reader.read_next_batch()
        except StopIteration:
            stored = self._fragment.metadata.num_rows
            if self._reads_every_row and self._rows_read != stored:
                raise _damaged(self._fragment, f"it gives {self._rows_read:,} of its {stored:,} rows") from None
            raise
        except OSError as error:
            if "checksum verification failed" in str(error):
                raise _damaged(self._fragment, "a page does not match its checksum") from error
            raise
        self._rows_read += len(batch)
        return batch
