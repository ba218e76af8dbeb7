"""Which tables `compact` takes, how large it makes a group of files, and when to advise the user to run it."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from .index.key_checks import IndexedSplit
from .key_columns import EPISODE, FRAME
from .paimon.types import PaimonTable
from .snapshot import Snapshot, Split
from .storage.location import Location

# A split is read whole, and its pointers take time and room, however small its files of numbers are.
_MOST_ROWS = 1 << 16
# An edit of one episode goes through the files of all others in its group, and writes its column for all of them.
_MOST_EPISODES = 512
_MOST_ROW_BYTES = 8 << 20
_MOST_CAMERA_BYTES = 256 << 20

# Fewer splits open within a moment, even from an object store.
_LEAST_SAVED_SPLITS = 200


@dataclass(frozen=True)
class GroupSize:
    rows: int = 0
    episodes: float = 0
    row_bytes: int = 0  # of numbers and text
    camera_bytes: int = 0

    def __add__(self, other: GroupSize) -> GroupSize:
        return GroupSize(
            self.rows + other.rows,
            self.episodes + other.episodes,
            self.row_bytes + other.row_bytes,
            self.camera_bytes + other.camera_bytes,
        )

    @property
    def fits_a_group(self) -> bool:
        return (
            self.rows <= _MOST_ROWS
            and self.episodes <= _MOST_EPISODES
            and self.row_bytes <= _MOST_ROW_BYTES
            and self.camera_bytes <= _MOST_CAMERA_BYTES
        )


def has_editable_layout(table: PaimonTable) -> bool:
    """Whether it is laid out as an import or an `EpisodeWriter` makes it, which every edit needs."""
    options = table.options
    is_plain = not table.primary_keys and not table.partition_keys and options.bucket() == -1
    has_row_ids = options.data_evolution_enabled() and options.row_tracking_enabled()
    return is_plain and has_row_ids and options.deletion_vectors_enabled()


def compaction_advice(snapshot: Snapshot, splits: Sequence[IndexedSplit]) -> str | None:
    """What to tell the user, if `compact` takes the table and would at least halve its many `splits`."""
    if len(splits) <= _LEAST_SAVED_SPLITS or not is_editable(snapshot):
        return None
    saved = _mergeable_splits(snapshot, splits)
    if saved < max(_LEAST_SAVED_SPLITS, len(splits) / 2):
        return None
    return (
        f"{snapshot.location} has {len(splits):,} small splits, which makes it slow to open. Merge them with: "
        f"{_command(snapshot.location)}"
    )


def is_editable(snapshot: Snapshot) -> bool:
    """Whether `compact` and the other edits take the table."""
    if snapshot.location.branch or snapshot.external_blobs or not has_editable_layout(snapshot.paimon_table):
        return False
    return all(key in snapshot.fields and pa.types.is_integer(snapshot.arrow_type(key)) for key in (EPISODE, FRAME))


def _mergeable_splits(snapshot: Snapshot, splits: Sequence[IndexedSplit]) -> int:
    """How many would join the split before them. Those with deleted rows are taken to join none."""
    whole = [each.split for each in splits if each.rows == each.split.stored_rows]
    whole.sort(key=lambda split: split.first_row_id or 0)

    count = 0
    previous = None
    merged = GroupSize()
    for split in whole:
        size = _size_of(split, snapshot)
        if previous is not None and _can_follow(previous, split, snapshot) and (merged + size).fits_a_group:
            merged += size
            count += 1
        else:
            merged = size
        previous = split
    return count


def _size_of(split: Split, snapshot: Snapshot) -> GroupSize:
    """Its episodes are taken to be as long as the table's are on average."""
    episodes = 1.0
    if snapshot.notes is not None and snapshot.notes.frames:
        episodes = split.stored_rows * snapshot.notes.episodes / snapshot.notes.frames
    return GroupSize(split.stored_rows, episodes, split.bytes, sum(_camera_bytes(split, snapshot).values()))


def _camera_bytes(split: Split, snapshot: Snapshot) -> dict[str, int]:
    return {column: size for column, size in split.side_bytes.items() if column not in snapshot.derivations}


def _can_follow(earlier: Split, later: Split, snapshot: Snapshot) -> bool:
    """A group has consecutive row ids, and each camera and vector for all of its rows or for none."""
    if earlier.first_row_id is None or earlier.first_row_id + earlier.stored_rows != later.first_row_id:
        return False
    has_same_cameras = _camera_bytes(earlier, snapshot).keys() == _camera_bytes(later, snapshot).keys()
    return has_same_cameras and _vector_files(earlier) == _vector_files(later)


def _vector_files(split: Split) -> int:
    return sum(".vector." in name for name in split.files)


def _command(location: Location) -> str:
    """Secrets are spelled `***`."""
    words = ["paimon-windows", "compact", str(location)]
    option = "--catalog" if location.in_catalog else "--storage-option"
    for key, value in location.shown_options.items():
        words += [option, f"{key}={value}"]
    return shlex.join(words)
