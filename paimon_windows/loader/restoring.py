"""Takes a reader back to the versions of a saved state, and refuses a state that does not fit."""

from __future__ import annotations

from ..dataset.reader.reader import Reader
from ..dataset.statistics.measured import LeavesMeasured, require_same_statistics
from ..errors import ArgumentError, CheckpointMismatch, DataError, MissingFileError, OtherWindows, TableError
from ..table.joined_tables import Versions
from .checkpoint import OR_START_ANEW, State
from .identity import differences, labelled
from .ordering import Ordering


def restored_reader(state: State, reader: Reader, ordering: Ordering) -> Reader:
    restored = _reader_at(state.versions, reader)
    difference = differences(labelled(state.identity), labelled(ordering.identity(restored)))
    if difference is not None:
        saved, own = difference
        raise OtherWindows(
            f"The checkpoint has {saved}, but this loader has {own}.",
            remedy=f"Use the same data, windows, shuffle and seed, {OR_START_ANEW}",
        )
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


def _reader_at(versions: Versions, reader: Reader) -> Reader:
    mismatch = f"The checkpoint was saved on {_spelled(versions)}, and this loader is on {_spelled(reader.versions)}."
    if _in_memory(versions) != _in_memory(reader.versions):
        raise CheckpointMismatch(mismatch, remedy=f"Use the same datasets, {OR_START_ANEW}")
    try:
        return reader.at(versions)
    except (TableError, ArgumentError, DataError, MissingFileError) as error:
        raise CheckpointMismatch(
            f"{mismatch} It cannot go back: {error.cause}",
            remedy=f"{error.remedy} Use the same data, {OR_START_ANEW}".lstrip(),
        ) from error


def _in_memory(versions: Versions) -> list[bool]:
    return [version is None for version in versions]


def _spelled(versions: Versions) -> str:
    names = []
    for version in versions:
        if version is None:
            names.append("data in memory")
        else:
            names.append(f"snapshot {version.snapshot_id}")
    return ", ".join(names)
