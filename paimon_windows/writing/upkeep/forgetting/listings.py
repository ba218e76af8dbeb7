"""What the small companions keep of deleted episodes, beyond the rows that publishing them has replaced."""

from __future__ import annotations

from functools import partial

from ....table.paimon import manifests
from ....table.paimon.manifests import Change
from ...commits import companions, small_tables
from ...commits.commit import Commit
from ...commits.open_table import OpenTable

_SOURCE_FILE = "source_file"


def forget_source_files(frames: OpenTable) -> None:
    """The info has the names and attributes of the files that were imported. An import under way adds its own again."""
    info = companions.find(frames, "info")
    if info is not None and _SOURCE_FILE in frames.schema.names:
        Commit(info.destination).run(partial(_without_unused_files, frames), info)


def _without_unused_files(frames: OpenTable, info: OpenTable) -> Change | None:
    entries = small_tables.read_entries(info)
    files = entries.get("files")
    if not files:
        return None
    # The frames are opened after the info, which an import has published only once they have its episodes.
    parts = frames.reopened().contents.live_rows([_SOURCE_FILE])
    used = {name for rows in parts for name in rows[_SOURCE_FILE].unique().to_pylist()}
    kept = [file for file in files if file["name"] in used]
    if kept == files:
        return None
    return small_tables.with_entries(info, entries | {"files": kept}, info.properties)


def forget_replaced_files(companion: OpenTable) -> None:
    """A manifest that names a replaced file may have the least and the greatest of its values."""
    Commit(companion.destination).run(_relisting, companion)


def _relisting(table: OpenTable) -> Change | None:
    listed = table.call("list the files of", partial(manifests.manifests_of, table.table, table.snapshot))
    if not any(manifest.num_deleted_files for manifest in listed):
        return None
    relisting = table.call("list the files of", partial(manifests.relist, table.table, table.snapshot))
    return Change(table.properties, is_compaction=True, relisting=relisting)
