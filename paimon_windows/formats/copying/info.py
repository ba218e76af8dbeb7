"""The info that a copy gives its table: the source's, without what it says of other episodes and other columns."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from ...errors import TableError
from ...table.info import Info
from ...table.key_columns import SOURCE_EPISODE
from ...table.scan.episodes import Selection
from ...writing.commits.info_companion import TRAINING_END, united
from ..lerobot.importing.depth import require_same_scales
from ..reshaping.plan import MADE_OF
from ..rosbag.flaws import FLAWS, merged_flaws

_BY_COLUMN = ("features", "optional_features", MADE_OF)


def copied_info(info: Info, gone: Collection[str], replaced: Collection[str]) -> dict[str, Any]:
    """`gone` are the columns that the copy lacks, and `replaced` those that features take the place of."""
    own = {key: value for key, value in info.items() if key != "fps"}  # which the commit sees to
    for key in own.keys() & _BY_COLUMN:
        own[key] = {name: entry for name, entry in own[key].items() if name not in (*gone, SOURCE_EPISODE)}
    if MADE_OF in own:
        own[MADE_OF] = {name: parts for name, parts in own[MADE_OF].items() if name not in replaced}
    if own.get("features", {}).keys() != info.get("features", {}).keys() - {SOURCE_EPISODE}:
        own.pop("modality", None)  # GR00T's, which names them
    return own


def companion_entries(selection: Selection, files: Collection[str], is_whole_table: bool) -> dict[str, Any]:
    """The attributes of those imported files. Also the splits, unless all episodes are for training."""
    passing = selection.tables.metadata.passing_info()
    entries: dict[str, Any] = {"files": [file for file in passing.get("files", ()) if file["name"] in files]}
    splits = passing.get("splits") or {}
    has_one_split = list(splits) == ["train"] and str(splits["train"]).startswith("0:")
    holds_some_out = (splits and not has_one_split) or TRAINING_END in selection.snapshot.options
    if holds_some_out:
        entries["splits"] = splits if is_whole_table else {}  # they go by the source's numbers
    return entries


def info_update(own: Info, source: str, stored: Info) -> dict[str, Any]:
    """A table keeps what it has, and gains the rest."""
    require_same_meaning(own, source, stored)
    merged = united(stored, own)
    update = {key: value for key, value in merged.items() if value != stored.get(key, ...)}
    if "topics" in own:
        update["topics"] = {name: _with_flaws(name, entry, own) for name, entry in merged["topics"].items()}
    if "features" in stored:
        update.pop("modality", None)
    if "splits" in own and "features" not in stored:
        update["splits"] = own["splits"]
    if own.get("files"):
        known = stored.get("files", [])
        update["files"] = known + [file for file in own["files"] if file not in known]
    return update


def _with_flaws(topic: str, entry: Info, own: Info) -> dict[str, Any]:
    more = own.get("topics", {}).get(topic, {}).get(FLAWS, {})
    return {**entry, FLAWS: merged_flaws(entry.get(FLAWS, {}), more)}


def require_same_meaning(own: Info, source: str, stored: Info) -> None:
    """Of what the columns' types do not show."""
    shared = {name: entry for name, entry in stored.get("features", {}).items() if name in own.get("features", {})}
    require_same_scales(own.get("features", {}), shared, source)

    faults = []
    if "clock" in own and stored.get("clock", own["clock"]) != own["clock"]:
        faults.append(f"its frames are the messages of {own['clock']!r}, but the table's of {stored['clock']!r}")
    for name, entry in own.get("topics", {}).items():
        theirs = stored.get("topics", {}).get(name, entry)
        if theirs["joints"] != entry["joints"]:
            faults.append(f"its {name!r} has the joints {entry['joints']}, but the table's has {theirs['joints']}")
    if faults:
        raise TableError(
            f"{source} cannot be appended, as {'; '.join(faults)}.",
            remedy="Copy it into a table of its own, and read both with a Mixture.",
        )
