"""Finds the companions of a table: the small tables beside it, of which readers need the one with its tasks."""

from __future__ import annotations

from ..errors import TableError
from .joins import Join
from .key_columns import TASK_INDEX
from .snapshot import Snapshot
from .source import Source
from .storage.location import Location
from .storage.names import identifier_of, parts_of
from .texts import UNNAMED_INDEX
from .versions import Expired

TASK = "task"
TOOL_CALLS = "tool_calls"  # the field of a message whose items are stored as JSON


def companion_option(kind: str) -> str:
    """The option by which a table of frames names its companion of that kind, such as `"tasks"`."""
    return f"pypaimon.lerobot.{kind}-table"


def names_companion(snapshot: Snapshot, kind: str) -> bool:
    return companion_option(kind) in snapshot.options


def companion(source: Source, snapshot: Snapshot, kind: str) -> Source | None:
    """None if the table's options name none of that kind, and a `TableError` if the one that they name is missing.

    A table that was renamed or copied keeps those options, while the names in them may go to another import.
    """
    if not names_companion(snapshot, kind):
        return None
    location = source.location
    named = snapshot.options[companion_option(kind)]
    parts = parts_of(named)
    if parts is None:
        raise TableError(
            f"{location} names {named!r} as its {kind} table, which is no table's name.", remedy="Correct the option."
        )

    database, name = parts
    suffix = f"__{kind}"
    first_name = (database, name.removesuffix(suffix))
    present_name = _present_name(location, first_name)
    if name.endswith(suffix) and present_name != first_name:
        own_place = _place_beside(location, present_name[0], present_name[1] + suffix)
        moved_along = _if_present(source, own_place)
        if moved_along is not None:
            return moved_along
        original = _if_present(source, _place_beside(location, *first_name))
        if original is not None:
            raise TableError(
                f"{location} was renamed or copied, and the {named} that it names belongs to {original.location}.",
                remedy=f"Give it its own as {location.redact(own_place)}.",
            )
    return source.beside(_place_beside(location, database, name))


def _present_name(location: Location, first_name: tuple[str, str]) -> tuple[str, str]:
    """The database and the name that the table has where it is now."""
    if location.in_catalog:
        return parts_of(location.name) or first_name
    return first_name[0], location.name.rpartition("/")[2]


def _place_beside(location: Location, database: str, name: str) -> str:
    if location.in_catalog:
        return identifier_of(database, name)
    folder = location.name.rpartition("/")[0]
    return f"{folder}/{name}"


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
            f"The text of {TASK!r} lies in a table beside {source.location}. {error.cause}",
            remedy=f"Copy that one too, or read task_index. {error.remedy}".strip(),
        ) from None
    if tasks is None:
        return None

    columns = tasks.open().column_names
    text = UNNAMED_INDEX
    if UNNAMED_INDEX not in columns and TASK in columns:
        text = TASK
    join = Join(tasks, TASK_INDEX, columns=text)
    join.renamed = {text: TASK}
    has_noted_version = snapshot.notes is not None and snapshot.notes.tasks is not None
    return source.opened(join, may_be_latest=source.follows_latest and has_noted_version)


def tasks_at(tasks: Source, frames: Snapshot, opened: Snapshot | None = None) -> Snapshot | None:
    """The version of the tasks that the writer of that version of the frames has noted, if any."""
    if frames.notes is None or frames.notes.tasks is None:
        return None
    noted = frames.notes.tasks
    if opened is None:
        opened = tasks.open()
    if opened.version == noted:
        return opened
    try:
        return tasks.open_version(noted)
    except Expired:
        # A number never gets another text, and `task_join` finds a version that has all that these frames need.
        return None
    except TableError as error:
        raise TableError(
            f"{tasks.location} is not the table of tasks that {frames.location} was written with, so its numbers may "
            f"stand for other instructions. {error.cause}",
            remedy=f"Restore that table, or read task_index in place of {TASK!r}.",
        ) from None


def task_prefix(has_modality: bool) -> str:
    """The start of the names of GR00T's annotations, whose integers are numbers from the list of tasks."""
    if has_modality:
        return "annotation."
    return "annotation.human."


def is_language(snapshot: Snapshot, column: str) -> bool:
    description = snapshot.fields[column].description or ""
    return description.startswith("LeRobot dtype=language,")
