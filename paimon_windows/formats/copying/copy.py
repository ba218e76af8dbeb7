"""`copy_episodes`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from ... import arguments
from ...table.source import Source
from ...writing.commits.destination import Destination
from ..importer import run
from ..intake import Intake
from ..reshaping.options import Features, Reshaping
from ..result import Imported
from .parts import SelectedParts
from .recording import TableInput


def copy_episodes(
    source: Any,
    table: Any,
    *,
    append: bool = False,
    again: bool = False,
    skip: Iterable[str] = (),
    on_error: str = "error",
    fps: float | None = None,
    recorded_fps: float | None = None,
    features: Features | None = None,
    videos: Iterable[str] = (),
    video_options: Mapping[str, Any] | None = None,
    catalog: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Imported:
    """Writes the selected frames into a table, with their tasks, labels, derived columns and topics, and nothing else.

    The episodes get new numbers, and `source_episode` has the former ones. Where a filter cuts a gap into an episode,
    each part becomes an episode. From an earlier snapshot of the same table, it undoes a deletion.

    Args:
        source: A `Source`, or anything that `Source` takes as a table.
        table: A directory or URI, or `"db.table"` together with `catalog`. It is made if it is missing.
        append: Add to an existing table those episodes that it does not have. `Imported.skipped` lists the others.
        again: Append those too.
        skip: Columns or topics to leave out.
        on_error: With `"skip"`, episodes that cannot be read or reshaped are left out.
        fps: As for `import_lerobot`, and so are `features`, `videos` and `video_options`.
        recorded_fps: The rate at which the frames were really recorded, if the table's fps or timestamps are wrong.
            Every frame is kept, unless `fps` asks for yet another rate.
        catalog: That of `table` and of a bare `source`, if they are named as `"db.table"`. A `Source` has its own.
        storage_options: Those of `table`, and of a bare `source`.
    """
    arguments.choice("append", append, (True, False))
    asked = Reshaping.of(features, fps, videos, video_options)
    recorded_fps = arguments.rate("recorded_fps", recorded_fps)
    intake = Intake(on_error=on_error, skip=skip, again=again)
    destination = Destination.of(table, _catalog_for(table, catalog), storage_options)
    if not isinstance(source, Source):
        source = Source(source, catalog=_catalog_for(source, catalog), storage_options=storage_options)

    parts = SelectedParts(source)
    result = run(partial(TableInput, parts, asked, recorded_fps, append), intake, destination, append, asked)
    skipped: dict[Any, str] = {parts.episodes[place].key: reason for place, reason in result.skipped.items()}
    return replace(result, skipped=skipped)


def _catalog_for(table: object, catalog: Mapping[str, Any] | None) -> Mapping[str, Any] | None:
    """None for a path, which is in no catalog even if the other table is."""
    if isinstance(table, str) and "/" not in table:
        return catalog
    return None
