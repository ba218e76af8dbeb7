"""The nulls in a column, as the scan by episode gives it."""

from __future__ import annotations

import pyarrow as pa

from ..blobs.descriptors import Place


def without_nulls(stored: pa.Array | list[Place]) -> pa.Array | list[Place]:
    """A BLOB or video column has the places of its values, and a null's place names no file."""
    if isinstance(stored, pa.Array):
        return stored.drop_null()
    return [place for place in stored if place.uri]
