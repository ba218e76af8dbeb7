"""Finds the companions of an imported table: the small tables beside it, which have its tasks and its info."""

from __future__ import annotations

from ..errors import TableError
from .joins import Join
from .snapshot import Snapshot
from .source import Source
from .storage.location import identifier_of, parts_of
from .versions import Expired

TASK = "task"
_TASK_TEXTS = ("__index_level_0__", "task")  # LeRobot's versions differ
TOOL_CALLS = "tool_calls"  # the field of a message whose items are stored as JSON


def companion(source: Source, snapshot: Snapshot, kind: str) -> Source | None:
    """The `"tasks"` or `"info"` table, if the table's options name one.

    A table that was renamed or copied keeps those options, while the names in them may go to another import.
    """
    named, location, suffix = snapshot.options.get(f"pypaimon.lerobot.{kind}-table"), source.location, f"__{kind}"
    if named is None:
        return None
    if (parts := parts_of(named)) is None:
        raise TableError(
            f"{location} names {named!r} as its {kind} table, which is no table's name.", remedy="Correct the option."
        )
    (database, table), (folder, _, last) = parts, location.name.rpartition("/")
    first_name = database, table.removesuffix(suffix)
    own_name = (parts_of(location.name) or first_name) if location.in_catalog else (database, last)

    def place(database: str, table: str) -> str:
        return identifier_of(database, table) if location.in_catalog else f"{folder}/{table}"

    if table.endswith(suffix) and own_name != first_name:
        own = place(own_name[0], own_name[1] + suffix)
        if moved_along := _if_present(source, own):
            return moved_along
        if other := _if_present(source, place(*first_name)):
            raise TableError(
                f"{location} was renamed or copied, and the {named} that it names belongs to {other.location}.",
                remedy=f"Give it its own as {location.redact(own)}.",
            )
    return source.beside(place(database, table))


def _if_present(source: Source, table: str) -> Source | None:
    try:
        return source.beside(table)
    except TableError:
        return None


def task_join(source: Source, snapshot: Snapshot) -> Join | None:
    """The lookup that gives `task`."""
    try:
        tasks = companion(source, snapshot, "tasks")
    except TableError as error:
        raise TableError(
            f"The text of {TASK!r} lies in a table beside {source.location}.",
            remedy=f"Copy that one too, or read task_index. {error}",
        ) from None
    if tasks is None:
        return None
    text = next((name for name in _TASK_TEXTS if name in tasks.open().column_names), _TASK_TEXTS[0])
    join = Join(tasks, "task_index", columns=text)
    join.renamed = {text: TASK}
    return source.opened(join)


def tasks_at(tasks: Source, frames: Snapshot, opened: Snapshot | None = None) -> Snapshot | None:
    """The version of the tasks that the writer of that version of the frames has noted, if any."""
    if frames.notes is None or (noted := frames.notes.tasks) is None:
        return None
    if (opened := opened or tasks.open()).version == noted:
        return opened
    try:
        return tasks.open_version(noted)
    except Expired:
        # The number of a text is never taken back, so each later version has all that these frames need.
        return None
    except TableError as error:
        raise TableError(
            f"{tasks.location} is not the table of tasks that {frames.location} was written with, so its numbers may "
            "stand for other instructions.",
            remedy=f"Restore that table, or read task_index in place of {TASK!r}. {error}",
        ) from None


def is_language(snapshot: Snapshot, column: str) -> bool:
    return (snapshot.fields[column].description or "").startswith("LeRobot dtype=language,")
