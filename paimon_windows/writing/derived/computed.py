"""What a computation hands to the commit: a plain value, which may come from another process."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa

from ...table.blobs.blob_writer import BlobFile


@dataclass(frozen=True, eq=False)
class Computed:
    """Values for consecutive frames of one episode, whose rows have consecutive ids and lie in one file group."""

    episode: int
    first_frame: int
    row_ids: range
    values: Mapping[str, pa.Array | BlobFile]  # by column. An array has its `stored_type`, and no null

    def __post_init__(self) -> None:
        for value in self.values.values():
            row_count = value.row_count if isinstance(value, BlobFile) else len(value)
            assert row_count == len(self.row_ids)

    @property
    def files(self) -> dict[str, BlobFile]:
        return {name: value for name, value in self.values.items() if isinstance(value, BlobFile)}

    @property
    def arrays(self) -> dict[str, pa.Array]:
        return {name: value for name, value in self.values.items() if not isinstance(value, BlobFile)}

    @property
    def file_names(self) -> list[str]:
        return [file.name for file in self.files.values()]
