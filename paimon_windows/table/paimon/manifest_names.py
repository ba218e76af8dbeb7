"""The names of the manifests that this library writes, which say what episodes their files may hold.

Paimon notes a manifest's row ids in the list of manifests, but has no place there for the bounds of a column. A name
means nothing to other programs, and a manifest that they write anew gets a name of theirs, which promises nothing.
"""

from __future__ import annotations

import re
import uuid
from bisect import bisect_left
from collections.abc import Iterable, Sequence

from ..key_columns import EPISODE
from . import data_files
from .types import DataFile, Manifest, ManifestEntry, PaimonTable

_BOUNDS = "episodes1"  # with the version of this format
_NAME = re.compile(rf"manifest-[0-9a-f-]{{36}}-{_BOUNDS}_(-?\d+)_(-?\d+)-\d+")


def manifest_name(table: PaimonTable, entries: Iterable[ManifestEntry]) -> str:
    """For a new manifest of those entries. pypaimon adds a dash and a number to it."""
    plain = f"manifest-{uuid.uuid4()}"
    ends: list[int] = []
    for entry in entries:
        if not holds_episodes(table, entry.file):
            continue
        bounds = episodes_of_file(entry.file)
        if bounds is None:
            return plain
        ends += bounds
    if not ends:
        return plain
    return f"{plain}-{_BOUNDS}_{min(ends)}_{max(ends)}"


def episodes_of_manifest(manifest: Manifest) -> tuple[int, int] | None:
    """The least and the greatest episode in the files that it adds or removes. None if its name does not say."""
    found = _NAME.fullmatch(manifest.file_name)
    if found is None:
        return None
    return int(found[1]), int(found[2])


def episodes_of_file(file: DataFile) -> tuple[int, int] | None:
    """The least and the greatest. None if its writer has not noted them."""
    bounds = data_files.noted_bounds(file, EPISODE)
    if bounds is None or not all(isinstance(end, int) for end in bounds):
        return None
    return bounds


def may_hold(bounds: tuple[int, int] | None, episodes: Sequence[int]) -> bool:
    """Whether files with those bounds may have rows of any of `episodes`, which are sorted."""
    if bounds is None:
        return True
    least, greatest = bounds
    at = bisect_left(episodes, least)
    return at < len(episodes) and episodes[at] <= greatest


def holds_episodes(table: PaimonTable, file: DataFile) -> bool:
    """Whether the file has the column of the episodes, under whichever name that had when the file was written."""
    if EPISODE not in table.field_dict or not data_files.is_row_file(file):
        return False
    if file.write_cols is None:
        return True
    if file.schema_id == table.table_schema.id:
        return EPISODE in file.write_cols
    field_id = table.field_dict[EPISODE].id
    fields = table.schema_manager.get_schema(file.schema_id).fields
    return any(field.id == field_id and field.name in file.write_cols for field in fields)
