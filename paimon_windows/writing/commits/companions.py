"""The small tables beside a table of frames, laid out as pypaimon's LeRobot importer does.

Paimon has no commit across tables, so only that of the frames counts. The texts of new tasks are committed before the
frames that refer to them, and are never taken back. The other companions follow from the frames: see `publishing`.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

from ...digests import digest
from ...errors import TableError
from ...table.info import info_in, lasting_entries
from ...table.lerobot import companion_option
from ...table.notes import Notes
from ...table.paimon.manifests import Change
from ...table.texts import TEXT_KINDS, UNNAMED_INDEX, key_of, text_column, texts_in
from ...table.versions import Version, fingerprint
from ..recording import Recording
from . import small_tables
from .commit import Commit
from .destination import Destination
from .open_table import OpenTable, despite_expiry

KINDS = ("info", "tasks", "subtasks", "episodes", "stats")
# A property of a snapshot of the tasks or subtasks: a token, and the numbers whose texts `compact` is about to remove.
RETIRING = "paimon-windows.retiring-1"

_PLAIN_TOPIC = re.compile(r"[a-zA-Z0-9]+([_/][a-zA-Z0-9]+)*")
_LONGEST_TOPIC = 80


def place_of(frames: Destination, kind: str) -> Destination:
    return frames.sibling(f"__{kind}")


def stream_place(frames: Destination, topic: str) -> Destination:
    """The table of one topic of some bags. It is no companion to pypaimon, and only the info lists it."""
    if len(topic) <= _LONGEST_TOPIC and _PLAIN_TOPIC.fullmatch(topic):
        name = topic.replace("/", "__")
    else:
        readable = re.sub("[^a-zA-Z0-9]", "_", topic)[:_LONGEST_TOPIC]
        name = f"{readable}_{digest(topic)[:8]}"
    return frames.sibling(f"__topic_{name}")


def streams(frames: OpenTable) -> dict[str, OpenTable]:
    """By topic, those that exist."""
    found = {}
    for topic in read_info(frames).get("topics", ()):
        table = OpenTable.find(stream_place(frames.destination, topic))
        if table is not None:
            found[topic] = table
    return found


def naming(frames: Destination, kinds: Iterable[str]) -> dict[str, str]:
    """The options by which a table of frames names its companions."""
    return {companion_option(kind): place_of(frames, kind).identifier for kind in kinds}


def named_by(frames: OpenTable) -> list[str]:
    return [kind for kind in KINDS if companion_option(kind) in frames.options]


def kinds_of(recording: Recording) -> list[str]:
    kinds = list(recording.texts)
    if recording.has_info:
        kinds.append("info")
    if recording.texts:
        kinds.append("episodes")
    if recording.has_statistics:
        kinds.append("stats")
    return kinds


def require_same_kinds(frames: OpenTable, recording: Recording) -> None:
    """Without the table's own tasks, say, nobody could tell what its numbers mean. Statistics may be missing."""
    unshared = set(named_by(frames)) ^ set(kinds_of(recording))
    unshared -= {"info", "stats"}
    if recording.may_differ:
        unshared.discard("subtasks")
    if unshared:
        raise TableError(
            f"{recording.name} cannot be appended to {frames}, as only one of the two keeps a list of "
            f"{' and '.join(sorted(unshared))}.",
            remedy="Import it into a table of its own, and read both with a Mixture.",
        )


def _is_its_own(frames: OpenTable, kind: str) -> bool:
    """Not if the table was renamed or copied, and still names the companion of the original."""
    place = place_of(frames.destination, kind)
    named = frames.options[companion_option(kind)]
    if place.location.in_catalog:
        return named == place.identifier
    return named.rstrip("`").endswith((f".{place.name}", f"`{place.name}"))


def _have_moved_along(frames: OpenTable) -> bool:
    """Whether it has companions under its present name, and among them all that it needs."""
    present = [kind for kind in named_by(frames) if OpenTable.find(place_of(frames.destination, kind)) is not None]
    needed = [kind for kind in named_by(frames) if _is_needed(frames, kind)]
    return bool(present) and set(needed).issubset(present)


def with_present_names(frames: OpenTable) -> OpenTable:
    """After a table was renamed or copied with its companions. pypaimon's reader would go on using the original's."""
    names = naming(frames.destination, named_by(frames))
    while not names.items() <= frames.options.items() and _have_moved_along(frames):
        tasks = find(frames, "tasks")
        if tasks is not None:
            require_noted_tasks(frames, tasks, Notes.of(frames.snapshot))
        frames = frames.altered([], names)
    return frames


def _is_needed(frames: OpenTable, kind: str) -> bool:
    """Whether it has something that cannot be made again from the table's own folder."""
    if kind == "info":
        return info_in(frames.options) is None
    return kind in TEXT_KINDS


def _misplaced(frames: OpenTable, kind: str) -> TableError:
    return TableError(
        f"{frames} keeps its {kind} in the table {frames.options[companion_option(kind)]}, which is not at "
        f"{place_of(frames.destination, kind)}. It was renamed, or copied without its companions.",
        remedy="Copy or rename them along with it, or import into a new table.",
    )


def find(frames: OpenTable, kind: str) -> OpenTable | None:
    """The one beside the table, under its present name. One that is needed and missing is a `TableError`."""
    if kind not in named_by(frames):
        return None
    found = OpenTable.find(place_of(frames.destination, kind))
    is_being_made = _is_its_own(frames, kind) and frames.snapshot is None
    if found is None and _is_needed(frames, kind) and not is_being_made:
        raise _misplaced(frames, kind)
    return found


def writable_kinds(frames: OpenTable) -> list[str]:
    """Those that the table names. None are made for a table that was renamed or copied without any."""
    for kind in TEXT_KINDS:
        find(frames, kind)  # which raises if it is missing
    return [kind for kind in named_by(frames) if _is_its_own(frames, kind) or _have_moved_along(frames)]


def create(frames: OpenTable, kind: str, schema: pa.Schema, options: Mapping[str, str] | None = None) -> OpenTable:
    """Unless another writer is first."""
    place = place_of(frames.destination, kind)
    place.create(schema, {"bucket": "-1", **(options or {})}, None)
    return OpenTable.open(place)


def create_texts(frames: OpenTable) -> None:
    """Makes those companions of tasks and subtasks that a table without rows still lacks."""
    for kind in TEXT_KINDS:
        if kind not in named_by(frames) or find(frames, kind) is not None:
            continue
        # pypaimon's reader makes a data frame of it, indexed by the text.
        key = key_of(kind)
        number = {"name": key, "field_name": key, "pandas_type": "int64", "numpy_type": "int64"}
        text = {"name": None, "field_name": UNNAMED_INDEX, "pandas_type": "unicode", "numpy_type": "object"}
        columns = [column | {"metadata": None} for column in (number, text)]
        pandas = {"index_columns": [UNNAMED_INDEX], "column_indexes": [], "columns": columns}
        schema = pa.schema({key: pa.int64(), UNNAMED_INDEX: pa.string()})
        create(frames, kind, schema, {"pypaimon.lerobot.pandas-metadata": json.dumps(pandas)})


def read_info(frames: OpenTable) -> dict[str, Any]:
    """Empty for a table that keeps none."""
    own = info_in(frames.options)
    if own is not None:
        return own
    return lasting_entries(despite_expiry(lambda: small_tables.read_entries(find(frames, "info"))))


def _stored_texts(table: OpenTable | None, kind: str) -> dict[int, str]:
    if table is None:
        return {}
    key = key_of(kind)
    rows = small_tables.all_rows(table).to_pylist()
    try:
        return texts_in(rows, key, text_column(table.schema, key))
    except (KeyError, TypeError, ValueError) as fault:
        raise TableError(f"The {kind} in {table} are damaged: {fault}.", remedy="Restore that table.") from None


def read_texts(frames: OpenTable, kind: str) -> dict[int, str]:
    return despite_expiry(lambda: _stored_texts(find(frames, kind), kind))


def numbered(stored: Mapping[int, str], texts: Iterable[str]) -> dict[str, int]:
    """The stored texts keep their numbers, and the others get the next ones."""
    numbers: dict[str, int] = {}
    for number, text in stored.items():
        numbers.setdefault(text, number)
    next_number = max(stored, default=-1) + 1
    for text in texts:
        if text not in numbers:
            numbers[text] = next_number
            next_number += 1
    return numbers


def require_noted_tasks(frames: OpenTable, tasks: OpenTable, notes: Notes | None) -> None:
    """An older copy of the tasks, or another table's, would give the numbers of earlier episodes to new texts."""
    if notes is None or notes.tasks is None:
        return
    noted = notes.tasks
    if tasks.version.fingerprint == noted.fingerprint:
        return
    if tasks.id > noted.snapshot_id:
        earlier = tasks.snapshot_by_id(noted.snapshot_id)
        if earlier is None or fingerprint(earlier) == noted.fingerprint:
            return
    raise TableError(
        f"{tasks} is not the table of tasks that {frames} was written with, or is an older copy of it. Its numbers "
        "may stand for other instructions, so nothing was changed.",
        remedy=f"Restore that table, with its snapshot {noted.snapshot_id}.",
    )


def _calling_off_retirement(texts: OpenTable, numbers: Iterable[int]) -> Change | None:
    """A commit without that property makes `compact` leave the texts. See `upkeep/forgetting/texts.py`."""
    retiring = texts.properties.get(RETIRING, "").split()[1:]
    if set(retiring).isdisjoint(map(str, numbers)):
        return None
    return Change({})


def register(frames: OpenTable, kind: str, texts: Iterable[str]) -> tuple[dict[str, int], Version]:
    """Commits those texts that are new. Returns the number of every text, and a version that has them all."""
    wanted = list(texts)
    numbers: dict[str, int] = {}

    def plan(table: OpenTable) -> Change | None:
        nonlocal numbers
        stored = _stored_texts(table, kind)
        numbers = numbered(stored, wanted)
        new = {number: text for text, number in numbers.items() if number not in stored}
        if not new:
            return _calling_off_retirement(table, [numbers[text] for text in wanted])
        key = key_of(kind)
        rows = pa.table({key: list(new), text_column(table.schema, key): list(new.values())})
        return small_tables.adding(table, rows)

    latest = find(frames, kind)
    if latest is None:
        raise _misplaced(frames, kind)
    if kind == "tasks":
        require_noted_tasks(frames, latest, Notes.of(frames.snapshot))
    after = Commit(latest.destination).run(plan, latest)
    return numbers, after.version
