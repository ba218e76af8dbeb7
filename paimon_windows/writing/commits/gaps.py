"""How far a companion lags behind the frames, and so how much of it has to be made again."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import pyarrow as pa

from ...table.notes import Notes, Shown, Stamps
from .open_table import OpenTable
from .staged import StagedEpisodes


@dataclass(frozen=True)
class JustImported:
    """What an import knows of its episodes, and their frames do not say."""

    staged: StagedEpisodes
    episodes: range  # the numbers that they got
    detail_schema: pa.Schema  # further columns for the companion that lists the episodes
    details: Callable[[], Iterable[pa.Table]]  # with each episode's place in the import as its `episode_index`


@dataclass(frozen=True)
class Gap:
    frames: OpenTable
    notes: Notes  # of the frames
    imported: JustImported | None
    properties: dict[str, str]  # for the companion's next snapshot
    is_foreign: bool  # whether another program has written the companion, which noted nothing
    has_same_rows: bool  # whether it shows the episodes that the table has
    lacks_only_imported: bool  # whether nothing has changed since but that `imported` was appended
    relabelled: set[str]  # the columns that were labelled since

    @classmethod
    def between(
        cls,
        companion: OpenTable,
        frames: OpenTable,
        notes: Notes,
        imported: JustImported | None,
        properties: dict[str, str],
    ) -> Gap:
        shown = Shown.of(companion.properties)
        is_foreign = shown is None and companion.snapshot is not None
        earlier = Stamps()  # those of a table without rows
        if shown is not None:
            earlier = shown.stamps

        stamps = notes.changes.stamps
        is_last_change = imported is not None and stamps.rows == imported.staged.id
        is_whole = shown is None or not shown.may_omit_episodes(frames.options)
        follows_shown = is_whole and not is_foreign and notes.changes.earlier_rows == earlier.rows
        relabelled = stamps.relabelled_since(earlier)
        return cls(
            frames,
            notes,
            imported,
            properties,
            is_foreign=is_foreign,
            has_same_rows=is_whole and stamps.rows == earlier.rows,
            lacks_only_imported=is_last_change and follows_shown and not relabelled,
            relabelled=relabelled,
        )

    @property
    def is_closed(self) -> bool:
        return self.has_same_rows and not self.relabelled
