"""The small tables beside a table of frames, laid out as pypaimon's LeRobot importer does.

Paimon has no commit across tables. So the companions are committed first and the frames last, and each companion's
snapshot notes the first episode that it adds. If the frames never came to hold that episode, the import was cut
short, and the next one goes on from the snapshot before.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

from ..errors import TableError
from ..writing.destination import Destination
from ..writing.open_table import OpenTable
from ..writing.staging import Staging
from .recording import Recording

KINDS = ("info", "tasks", "subtasks", "episodes", "stats")  # in the order of their commits
ENTRIES = pa.schema({"key": pa.string(), "value": pa.string()})  # of info and stats; each value is JSON
_FIRST_EPISODE = "paimon-windows.first-episode"
# These only grow, so that a number never gets another text, not even after an import that was cut short.
_NEVER_TAKEN_BACK = ("tasks", "subtasks")


def _option(kind: str) -> str:
    return f"pypaimon.lerobot.{kind}-table"


def place_of(frames: Destination, kind: str) -> Destination:
    return frames.sibling(f"__{kind}")


def naming(frames: Destination, kinds: Iterable[str]) -> dict[str, str]:
    """The options by which a table of frames names its companions."""
    return {_option(kind): place_of(frames, kind).identifier for kind in kinds}


def named_by(frames: OpenTable) -> list[str]:
    return [kind for kind in KINDS if _option(kind) in frames.options]


def require_same_kinds(frames: OpenTable, recording: Recording) -> None:
    """Without the table's own tasks, say, nobody could tell what its numbers mean. Statistics may be missing."""
    if odd := {*named_by(frames), "info", "stats"} ^ {*recording.companion_schemas(), "info", "stats"}:
        raise TableError(
            f"{recording.name} cannot be appended to {frames.destination}, as only one of the two keeps a list of "
            f"{' and '.join(sorted(odd))}. Import it into a table of its own, and read both with a Mixture."
        )


def create(frames: Destination, kind: str, schema: pa.Schema) -> OpenTable:
    options = {"bucket": "-1"}
    if pandas := (schema.metadata or {}).get(b"pandas"):
        options["pypaimon.lerobot.pandas-metadata"] = pandas.decode()
    return OpenTable.create(place_of(frames, kind), schema, options)


def find(frames: OpenTable, kind: str) -> OpenTable:
    """A copy of a table still names the companions of the original, and must not write to those."""
    place, named = place_of(frames.destination, kind), frames.options[_option(kind)]
    is_own = named == place.identifier if place.location.in_catalog else named.rstrip("`").endswith(place.name)
    if not is_own or (found := OpenTable.find(place)) is None:
        raise TableError(
            f"{frames.destination} keeps its {kind} in the table {named}, which is not at {place}. It was renamed, or "
            "copied without its companions. Put them back under their first names, or import into a new table."
        )
    return found


def settled(table: OpenTable, kind: str, episodes: int) -> OpenTable:
    """A companion without what was committed for imports whose frames never came. The frames have `episodes`."""
    while kind not in _NEVER_TAKEN_BACK and int(table.properties.get(_FIRST_EPISODE, -1)) >= episodes:
        table = table.one_commit_earlier()
    return table


def stage(staging: Staging, rows: Iterable[pa.Table]) -> None:
    for part in filter(len, rows):
        staging.write(part)
        staging.end_part()


def commit(staging: Staging, first_episode: int) -> None:
    staging.commit({_FIRST_EPISODE: str(first_episode)})


def read_entries(table: OpenTable) -> dict[str, Any]:
    return {row["key"]: json.loads(row["value"]) for batch in table.batches() for row in batch.to_pylist()}


def entry_rows(entries: Mapping[str, Any]) -> pa.Table:
    values = [json.dumps(value, ensure_ascii=False, separators=(",", ":")) for value in entries.values()]
    return pa.table([list(entries), values], schema=ENTRIES)
