"""Takes a reader back to the versions of a saved state, and refuses a state that does not fit."""

from __future__ import annotations

from ..dataset.reader.reader import Reader
from ..dataset.statistics.measured import LeavesMeasured, require_same_statistics
from ..errors import ArgumentError, CheckpointMismatch, DataError, MissingFileError, OtherWindows, TableError
from ..table.joined_tables import Versions
from .checkpoint import OR_START_ANEW, State
from .identity import Identity, differences, labelled, without_joins
from .ordering import Ordering


def restored_reader(state: State, reader: Reader, ordering: Ordering) -> Reader:
    _require_as_many_tables(state, reader, ordering)
    restored = _reader_at(state, reader)
    difference = _difference(state.identity, ordering.identity(restored))
    if difference is not None:
        raise OtherWindows(difference, remedy=f"Use the same data, windows, shuffle and seed, {OR_START_ANEW}")
    require_runs_statistics(reader, restored)
    return restored


def require_runs_statistics(opened: Reader, restored: Reader) -> None:
    """Refuses if `stats` has measured rows of `opened` that are not those of the run which is resumed."""
    try:
        require_same_statistics(opened, restored)
    except LeavesMeasured as error:
        raise CheckpointMismatch(
            f"{error.cause}, but the checkpoint goes back to snapshot {error.snapshot_id}, so the run could go on "
            "with other statistics than it had.",
            remedy=(
                f"Open that table with Source(..., snapshot_id={error.snapshot_id}), or load the state first and then "
                "measure loader.dataset, or keep the statistics in the checkpoint and measure only in a new run. A run "
                "that begins with pin= needs none of that. To train on the newer rows instead, start the loader "
                "without its saved state."
            ),
        ) from None


def _difference(saved_identity: Identity, own_identity: Identity) -> str | None:
    """A sentence on how the identities differ."""
    difference = differences(labelled(saved_identity), labelled(own_identity))
    if difference is None:
        return None
    saved, own = difference
    return f"The checkpoint has {saved}, but this loader has {own}."


def _require_as_many_tables(state: State, reader: Reader, ordering: Ordering) -> None:
    """Arguments decide which tables are read: that of the tasks, say, only if the columns or a filter name `task`."""
    if _in_memory(state.versions) == _in_memory(reader.versions):
        return
    cause = _both_versions(state, reader)
    # The join to the tasks is not the user's own, so its arguments would only mislead.
    difference = _difference(without_joins(state.identity), without_joins(ordering.identity(reader)))
    if difference is not None:
        cause = f"{difference} They also read different tables. {cause}"
    raise CheckpointMismatch(cause, remedy=f"Use the same datasets, with the same columns and joins, {OR_START_ANEW}")


def _reader_at(state: State, reader: Reader) -> Reader:
    try:
        return reader.at(state.versions)
    except (TableError, ArgumentError, DataError, MissingFileError) as error:
        raise CheckpointMismatch(
            f"{_both_versions(state, reader)} It cannot go back: {error.cause}",
            remedy=f"{error.remedy} Use the same data, {OR_START_ANEW}".lstrip(),
        ) from error


def _in_memory(versions: Versions) -> list[bool]:
    return [version is None for version in versions]


def _both_versions(state: State, reader: Reader) -> str:
    saved = _spelled(state.versions, _saved_tables(state))
    own_tables = [str(source.location) if source is not None else "" for source in reader.sources]
    own = _spelled(reader.versions, own_tables)
    return f"The checkpoint was saved on {saved}, and this loader is on {own}."


def _saved_tables(state: State) -> list[str]:
    """What to call the table of each version. A state has only their order, and not their names."""
    count = len(state.versions)
    if len(state.identity["members"]) > 1:
        return [f"its table {number}" for number in range(1, count + 1)]
    return ["its dataset's table", *("the tasks or a joined table" for _ in range(count - 1))]


def _spelled(versions: Versions, tables: list[str]) -> str:
    names = []
    for version, table in zip(versions, tables, strict=False):  # a damaged state may have no version
        if version is None:
            names.append("data in memory")
        else:
            names.append(f"snapshot {version.snapshot_id} of {table}")
    return " and ".join(names)
