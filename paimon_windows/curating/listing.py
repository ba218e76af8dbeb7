"""`list_episodes`: a row for each episode."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from .. import arguments
from ..table.key_columns import EPISODE
from ..table.lerobot import TASK
from ..table.scan.episodes import Selection
from ..table.source import as_source
from .checks import CHECK_COLUMNS, Checked, check_episodes
from .roles import label_candidates
from .summaries import summarise

FRAMES = "frames"
SECONDS = "seconds"
LISTED_VERSION = "listed_version"  # which only a saved sheet has
# Those of a listing that say nothing that a label could set.
OWN_COLUMNS = (FRAMES, SECONDS, *CHECK_COLUMNS, LISTED_VERSION)
_LABEL_PREFIX = "label."


def list_episodes(
    source: Any,
    *,
    check: bool = False,
    catalog: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> pa.Table:
    """A row for each episode, with its `episode_index`, `frames`, `seconds`, `task` and labels.

    A label is listed if it is the same throughout every episode, and is null where it was never set.

    Args:
        source: A `Source`, or a table as it takes one.
        check: Whether to read all numbers and a sample of the pictures, and add `idle_start`, `idle_end`, `frozen`,
            `duplicate_of`, `outliers` and `measured_fps`. They are flags for a person to look at.
        catalog: pypaimon catalog options, as for `Source`.
        storage_options: pypaimon storage options, as for `Source`.
    """
    arguments.choice("check", check, (False, True))
    return Listing.of(Selection(as_source(source, catalog, storage_options)), check).rows


@dataclass(frozen=True)
class Listing:
    rows: pa.Table
    checked: Checked | None

    @classmethod
    def of(cls, selection: Selection, check: bool) -> Listing:
        summaries = summarise(selection, label_candidates(selection))
        if selection.source.episodes is not None:
            selection.require_found(set(summaries.episodes.to_pylist()))
        columns = {
            EPISODE: summaries.episodes,
            FRAMES: summaries.frames,
            SECONDS: pa.array(summaries.frames / summaries.fps, from_pandas=True),  # a NaN becomes a null
            TASK: summaries.tasks,
        }
        columns |= {listed_name(name): values for name, values in summaries.labels.items()}
        if not check:
            return cls(pa.table(columns), None)
        checked = check_episodes(selection, summaries)
        return cls(pa.table(columns | checked.columns), checked)


def listed_name(label: str) -> str:
    """A label that is called like a column of the listing gets a prefix."""
    if label in OWN_COLUMNS:
        return _LABEL_PREFIX + label
    return label


def label_name(listed: str) -> str:
    """Undoes `listed_name`."""
    label = listed.removeprefix(_LABEL_PREFIX)
    return label if label in OWN_COLUMNS else listed
