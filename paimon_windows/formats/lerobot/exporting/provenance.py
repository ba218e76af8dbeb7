"""Finds what an export notes of its table."""

from __future__ import annotations

from contextlib import suppress

from ....errors import DamagedFileError, MissingFileError
from ....table.key_columns import TIMESTAMP
from ....writing.commits.destination import Destination
from ....writing.commits.open_table import OpenTable
from ....writing.identity import ledger
from ....writing.identity.episode_digest import short_digest
from ....writing.stored.frames import looked_up_columns
from ..names import is_policy_feature
from ..provenance import FormerColumn, Provenance
from .features import ExportedFeature
from .frames import ExportedFrames
from .survey import ExportSurvey


def provenance_of(frames: ExportedFrames, survey: ExportSurvey) -> Provenance:
    columns = {}
    for column, feature in survey.features.items():
        declared = frames.declared(column)
        if declared is not None and (declared.is_number or declared.dtype == "string"):
            dtype = declared.dtype if feature.lacking else feature.dtype
            columns[feature.name] = FormerColumn(dtype, _is_label(frames, feature), feature.null_name)
    return Provenance(columns, _takes(frames))


def _is_label(frames: ExportedFrames, feature: ExportedFeature) -> bool:
    if is_policy_feature(feature.name):
        return False
    if feature.column == TIMESTAMP:  # which only an export with an uneven episode has
        return True
    selection = frames.selection
    origin = frames.origin(feature.column)
    is_looked_up = origin in looked_up_columns(selection) and origin not in selection.tables.streamed
    return is_looked_up or origin in selection.snapshot.optional


def _takes(frames: ExportedFrames) -> list[str]:
    """An episode without a digest goes by its table and its number."""
    snapshot = frames.selection.snapshot
    table = OpenTable(Destination(snapshot.location, "", ""), snapshot.paimon_table, snapshot.stored)
    noted: dict[object, str] = {}
    with suppress(MissingFileError, DamagedFileError):
        digests = ledger.read_noted(table, ledger.head_of(table, snapshot.notes))
        noted = {number: digest.take for number, digest in digests.items()}
    return [noted.get(episode.key) or short_digest(snapshot.path, episode.key) for episode in frames.episodes]
