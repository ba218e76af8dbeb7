"""Changes the info in a table's schema, and takes it there from the companion where a table lacks it."""

from __future__ import annotations

import json
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from ...errors import PaimonWindowsWarning, TableError
from ...table.info import MIGRATED_AT, Info, info_in, info_options, lasting_entries
from . import companions, info_companion
from .companions import read_info
from .open_table import OpenTable
from .staged import StagedEpisodes


def is_same_fps(theirs: float | None, ours: float | None) -> bool:
    """As far as both are known. The tolerance lets 29.97 stand for 30000/1001, but not for 30."""
    if not theirs or not ours:
        return True
    return math.isclose(theirs, ours, rel_tol=1e-5)


def require_same_fps(info: Info, fps: float | None, recording: object, table: object) -> None:
    """`recording` and `table` are for the message."""
    stored = info.get("fps")
    if not is_same_fps(stored, fps):
        raise TableError(
            f"{recording} cannot be appended to {table}: its fps is {fps:g}, but the table's is {stored:g}.",
            remedy="Import it into a table of its own, and read both with a Mixture.",
        )


def first_info(staged: StagedEpisodes) -> dict[str, Any]:
    """That of a table which is made for those episodes."""
    return _merged({}, staged, is_first=True)


def _merged(info: Info, staged: StagedEpisodes, is_first: bool) -> dict[str, Any]:
    merged = {**info, **staged.findings.info_update(info)}
    if is_first and "fps" not in info:
        merged |= fps_entry(staged.findings.fps)
    return lasting_entries(merged)


def fps_entry(fps: float | None) -> dict[str, float]:
    if not fps:
        return {}
    if fps == int(fps):
        return {"fps": int(fps)}
    return {"fps": fps}


def with_info_of(table: OpenTable, staged: Sequence[StagedEpisodes]) -> OpenTable:
    """The table with what those episodes add to its info. For a recorder that costs no request, as a rule."""
    imported = [each for each in staged if each.recording.is_import]

    def wanted(table: OpenTable) -> Info:
        if imported:
            info = info_companion.whole_info(table)
        else:
            info = read_info(table)
        for each in staged:
            require_same_fps(info, each.findings.fps, each.recording.name, table)
            info = _merged(info, each, is_first=table.snapshot is None)
        return info

    if not _keeps_info(table):
        return table
    table = _with_info(table, wanted)
    fps = staged[0].findings.fps
    if fps and "fps" not in read_info(table):
        warnings.warn(
            f"{table} has no fps for its earlier episodes, so {fps:g} is not recorded either.",
            PaimonWindowsWarning,
            stacklevel=2,
        )
    if imported:
        return info_companion.prepare(table, imported)
    return table


def migrated(table: OpenTable) -> OpenTable:
    """The table with its info in its own schema, if so far only the companion had it."""
    if not _keeps_info(table):
        return table
    return _with_info(table, read_info)


def with_whole_info(table: OpenTable) -> OpenTable:
    """As `migrated`, and also with what an earlier release has added to the companion since."""
    if not _keeps_info(table):
        return table
    return _with_info(table, info_companion.whole_info)


def _keeps_info(table: OpenTable) -> bool:
    return "info" in companions.named_by(table)


def _with_info(table: OpenTable, wanted: Callable[[OpenTable], Info]) -> OpenTable:
    """Another writer may change the schema first, so `wanted` is asked again until the table has what it returns."""
    while True:
        options = info_options(wanted(table))
        if _canonical(info_in(options)) == _canonical(info_in(table.options)):
            return table
        if info_in(table.options) is None:
            options[MIGRATED_AT] = str(table.id)
        table = table.altered([], options)


def _canonical(info: Info | None) -> str:
    """As text, in which a NaN equals itself."""
    return json.dumps(info, sort_keys=True)
