"""The arrays that an import leaves out, and names, although they have a value for each frame."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import groupby

from ... import arguments
from ...errors import DataError
from ...writing.appends.staging import Before
from ...writing.recording import CHUNK_BYTES
from ..intake import Intake, warn
from .files import ArrayFiles
from .layout import ArrayLayout, EpisodeShapes
from .tree import Array, reading


def odd_columns(layout: ArrayLayout, files: ArrayFiles, before: Before, intake: Intake) -> list[str]:
    """Those that Paimon cannot store. In an append, the table's columns decide on all that it may have left out."""
    unsigned = [name for name, content in layout.columns.items() if content.dtype == "uint64"]
    if before.schema is None:
        odd = sorted(set(_with_large_integers(unsigned, layout.outlines, files)))
        reason = "they hold integers of 2**63 or more"
    else:
        of_bytes = [name for name, content in layout.columns.items() if content.kind in ("flat", "bytes")]
        odd = [name for name in (*unsigned, *of_bytes) if intake.name_of(name) not in before.schema.names]
        reason = "the table was made without them"
    if odd:
        warn(
            f"These arrays are left out, as {reason}: {arguments.listing(odd)}. --skip (skip=) leaves them out quietly."
        )
    return odd


def _with_large_integers(names: list[str], outlines: Mapping[int, EpisodeShapes], files: ArrayFiles) -> Iterator[str]:
    if not names:
        return
    for path, of_file in groupby(outlines.values(), key=lambda outline: outline.episode.path):
        with files.opened(path) as file:
            for outline in of_file:
                # The import itself comes upon a fault of the episode again, and knows what to do with it.
                with suppress(DataError), reading(outline.episode, file.tree.format):
                    arrays = file.arrays(outline.episode)
                    yield from (name for name in names if _has_large_integers(arrays[name], outline.rows))


def _has_large_integers(array: Array, rows: range) -> bool:
    step = max(1, CHUNK_BYTES // array.row_bytes)
    return any(array.read(start, min(start + step, rows.stop)).max() >= 1 << 63 for start in rows[::step])
