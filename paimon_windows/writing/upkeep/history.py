"""A table's tags and holds: listing them, and taking one away."""

from __future__ import annotations

import re
import uuid
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from ... import arguments
from ...errors import TableError
from ...table import earlier_companions, tag_files, versions
from ...table.holds import is_hold
from ...table.paimon import snapshot_files
from ...table.paimon.types import PaimonSnapshot, PaimonTable, PaimonTag
from ...table.storage.names import plain_name
from ..commits import companions
from ..commits.open_table import OpenTable

# Beside `tag/`: the snapshots of tags that were taken away, from which `expire` learns what they held.
UNPINNED = "unpinned"
# The start of 2020. A hold from before that was written to a disk whose clock was unset, and lasts until it is renewed.
_BEFORE_ANY_HOLD = 1_577_836_800


@dataclass(frozen=True)
class TaggedVersion:
    snapshot: PaimonSnapshot
    held_until: float | None  # for the hold of a checkpoint, by the storage's clock. Other tags last

    def has_lapsed(self, now: float) -> bool:
        return self.held_until is not None and self.held_until < now


def at(table: OpenTable, snapshot: PaimonSnapshot) -> OpenTable:
    """Another version of the table, with today's columns."""
    return OpenTable(table.destination, table.table, snapshot)


def tags(table: OpenTable) -> dict[str, TaggedVersion]:
    """All of them by name, with pins and holds."""
    return table.call("list the tags of", partial(_read_tags, table.table))


def _read_tags(table: PaimonTable) -> dict[str, TaggedVersion]:
    found = {}
    for name, tag in tag_files.read_all(table).items():
        with suppress(FileNotFoundError):  # it was removed meanwhile
            found[name] = TaggedVersion(tag.trim_to_snapshot(), _held_until(table, name, tag))
    return found


def _held_until(table: PaimonTable, name: str, tag: PaimonTag) -> float | None:
    if not is_hold(name) or tag.tag_time_retained is None:
        return None
    written = tag_files.written_at(table, name)
    if written <= _BEFORE_ANY_HOLD:
        return None
    return written + tag.tag_time_retained.total_seconds()


def add_tag(table: OpenTable, name: str, snapshot: PaimonSnapshot) -> None:
    """Unless it has one of that name."""
    table.call("tag", partial(versions.pin_at, table.table, table.destination.location, name, snapshot))


def keep_for_earlier_frames(companion: OpenTable, frames: OpenTable) -> None:
    """Before something that those frames no longer need is removed from that version of the companion."""
    assert companion.snapshot is not None
    add_tag(companion, earlier_companions.tag_name(frames.id), companion.snapshot)


def unpinned(table: OpenTable) -> dict[str, PaimonSnapshot | None]:
    """By the path of its note, the snapshot of each tag that was taken away since the last `expire`.

    It is None if a power cut has torn the note. The tag's files then go as leftovers.
    """
    folder = f"{table.table.table_path}/{UNPINNED}"
    notes: dict[str, PaimonSnapshot | None] = {}
    for name in versions.names_in(table.table, folder, "snapshot-"):
        path = f"{folder}/snapshot-{name}"
        try:
            notes[path] = snapshot_files.from_json(table.table.file_io.read_file_utf8(path))
        except ValueError:
            notes[path] = None
    return notes


def with_companions(frames: OpenTable) -> dict[str, OpenTable]:
    """By kind, with the frames first."""
    tables = {"frames": frames}
    for kind in companions.named_by(frames):
        companion = companions.find(frames, kind)
        if companion is not None:
            tables[kind] = companion
    for topic, stream in companions.streams(frames).items():
        tables[f"topic {topic}"] = stream
    return tables


def unpin(frames: OpenTable, name: str) -> list[str]:
    """Takes away that tag, and those that `refresh()` has added to it, from a table and its companions."""
    plain_name("The pin", name)
    tables = with_companions(frames)
    tags_by_kind = {kind: tags(table) for kind, table in tables.items()}

    removed = set()
    for kind, table in tables.items():
        for tag_name, tag in tags_by_kind[kind].items():
            if _belongs_to(name, tag_name, tag):
                table.call("take a tag from", partial(_take_away, table.table, tag_name, tag.snapshot))
                removed.add(tag_name)
    if not removed:
        known = tags_by_kind["frames"]
        raise TableError(
            f"{frames} has no tag {name!r}. Its tags: {arguments.listing(known)}.",
            remedy=arguments.nearest_or(name, known, "Name one that `paimon-windows history` lists."),
        )
    return sorted(removed)


def _belongs_to(pin: str, tag_name: str, tag: TaggedVersion) -> bool:
    if tag_name == pin:
        return True
    is_from_refresh = re.fullmatch(re.escape(pin) + r"-\d+-[0-9a-f]{8}", tag_name) is not None
    # The holds have such names too, but are none of the tags of a pin that is called "checkpoint".
    return is_from_refresh and tag.held_until is None


def _take_away(table: PaimonTable, name: str, snapshot: PaimonSnapshot) -> None:
    note = f"{table.table_path}/{UNPINNED}/snapshot-{uuid.uuid4()}"
    table.file_io.try_to_write_atomic(note, snapshot_files.to_json(snapshot))
    table.file_io.delete(table.tag_manager().tag_path(name))
