"""What an import has added, and a call that reads it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from ..decode.depth import has_known_scale
from ..table.location import Location
from ..writing.contents import EPISODE, FRAME
from ..writing.fields import is_optional
from ..writing.open_table import OpenTable
from ..writing.recording import ACTIONS, BOOKKEEPING


@dataclass(frozen=True)
class Imported:
    """The result of an import.

    Attributes:
        table: The table's directory, or its name in the catalog.
        episodes: The values of `episode_index` that the new episodes got.
        frames: How many frames they have.
        fps: The table's, if it records one.
        call: Python that opens the table. Secrets are left for you to fill in.
    """

    table: str
    episodes: range
    frames: int
    fps: float | None
    call: str


def summarise(table: OpenTable, episodes: range, frames: int, info: Mapping[str, Any], has_tasks: bool) -> Imported:
    # Without robomimic's masks, and its second copy of every observation.
    columns = [name for name in table.schema.names if name not in (EPISODE, FRAME, *BOOKKEEPING)]
    columns = [name for name in columns if not is_optional(table.schema.field(name))]
    columns = [name for name in columns if not name.startswith(("mask_", "next_obs/"))] or columns
    if has_tasks and "task" not in columns:
        columns.append("task")
    lines = [_source(table.destination.location), f"columns={columns!r}"]
    actions = [name for name in ACTIONS if name in columns and table.schema.field(name).type != pa.string()]
    if offsets := dict.fromkeys(actions, "range(16)") or dict.fromkeys(table.videos.intersection(columns), "range(4)"):
        spelled = ", ".join(f"{name!r}: {frames}" for name, frames in sorted(offsets.items()))
        lines += [f"frame_offsets={{{spelled}}}", "boundary='pad'"]
    if len(sizes := info.get("video_sizes", [])) > 1:
        lines.append(f"decode={{'video': pw.EncodedImage(mode='RGB', size={tuple(sizes[0])}, fit='pad')}}")
    if depths := [
        name for name, feature in info.get("features", {}).items() if name in columns and has_known_scale(feature)
    ]:
        lines.append("decode={" + ", ".join(f"{name!r}: pw.EncodedImage(unit='mm')" for name in depths) + "}")
    call = "pw.WindowDataset(\n" + "".join(f"    {line},\n" for line in lines) + ")"
    return Imported(str(table.destination), episodes, frames, info.get("fps"), call)


def _source(location: Location) -> str:
    shown = location.shown_options
    if not shown:
        return repr(str(location))
    return f"pw.Source({str(location)!r}, {'catalog' if location.in_catalog else 'storage_options'}={shown!r})"
