"""The file that a label lays over a group: its columns for all rows of the group, as Paimon demands."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa

from ...errors import ArgumentError
from ...table.key_columns import EPISODE, TASK_INDEX
from ...table.lerobot import TASK
from ...table.notes import spelled
from ...table.paimon import data_files
from ...table.paimon.types import ManifestEntry
from ...table.scan.groups import FileGroup
from ..commits import totals
from ..commits.open_table import OpenTable
from .empty_rows import emptied_column
from .label_matches import NO_LABEL, LabelledGroup
from .rewriting import held_columns


def overlay_rows(table: OpenTable, labelled: LabelledGroup, values: Mapping[str, pa.Array]) -> pa.Table:
    """Those columns, and the vectors that share a file with them. A row without a label keeps what it has."""
    group, labels = labelled
    lacking = _lacking_vectors(table, group, values)
    keeps_old = {}  # by column, the rows that keep their values, if any do
    for name, new in values.items():
        is_kept = labels == NO_LABEL
        if _is_instruction(table, name):
            is_kept |= np.asarray(new.is_null())[labels]
        # Of a vector that the group lacks, only deleted rows have no label. They get zeros, as none can be null.
        if is_kept.any() and name not in lacking:
            keeps_old[name] = is_kept

    columns = {name: new.take(labels.clip(0)) for name, new in values.items()}
    for name in lacking:
        columns[name] = emptied_column(pa.chunked_array([columns[name]]), labels != NO_LABEL, may_be_null=False)
    others = _other_vectors(table, group, values)
    if not keeps_old and not others:
        return pa.table(columns)
    old = table.contents.read(group, [*keeps_old, *others])
    for name, is_kept in keeps_old.items():
        columns[name] = _where(is_kept, old[name].combine_chunks(), columns[name])
    for name in others:
        columns[name] = old[name]
    return pa.table(columns)


def _is_instruction(table: OpenTable, name: str) -> bool:
    """A null in such a column keeps the old value, and clears it in any other."""
    return name == TASK or (name == TASK_INDEX and totals.has_counter(table))


def _where(is_kept: np.ndarray, old: pa.Array, new: pa.Array) -> pa.Array:
    """As `np.where`, for Arrow arrays of any type."""
    both = pa.concat_arrays([new, old.cast(new.type)])
    rows = np.arange(len(new))
    return both.take(np.where(is_kept, len(new) + rows, rows))


def covered_entries(table: OpenTable, group: FileGroup, columns: Collection[str]) -> list[ManifestEntry]:
    """The files of earlier labels, and of vectors, of which nothing shows through an overlay of those columns."""
    overlaid = {*columns, *_other_vectors(table, group, columns)}
    covered = set()
    for file in (*group.row_files, *group.vector_files):
        if file is not group.anchor and overlaid.issuperset(table.contents.columns_in(file)):
            covered.add(file.file_name)
    return [entry for entry in group.entries if entry.file.file_name in covered]


def require_whole_vectors(table: OpenTable, labelled: LabelledGroup, columns: Collection[str]) -> None:
    group, labels = labelled
    is_left_out = (labels == NO_LABEL) & table.contents.is_live(group)
    if not is_left_out.any():
        return
    lacking = _lacking_vectors(table, group, columns)
    if lacking:
        episodes = table.contents.read(group, [EPISODE])[EPISODE].filter(is_left_out).unique().to_pylist()
        raise ArgumentError(
            f"{lacking[0]!r} is also null in frames of episode {spelled(episodes)}, which share a file with those to "
            "set, and Parquet cannot hold null vectors beside others.",
            remedy="Set it for those too, or use another name.",
        )


def _lacking_vectors(table: OpenTable, group: FileGroup, columns: Collection[str]) -> list[str]:
    """The vectors among those columns that the group's episodes were recorded without."""
    fields = [field for field in table.schema if field.name in columns]
    vectors = [field.name for field in fields if pa.types.is_fixed_size_list(field.type)]
    return [name for name in vectors if name not in held_columns(table, [group])]


def _other_vectors(table: OpenTable, group: FileGroup, columns: Collection[str]) -> list[str]:
    """The vectors to write again with the labelled ones. Readers need each vector to be in a single file."""
    if not any(data_files.is_in_vector_file(table.table, name) for name in columns):
        return []
    held: set[str] = set()
    for file in group.vector_files:
        held.update(table.contents.columns_in(file))
    return sorted(held.difference(columns))
