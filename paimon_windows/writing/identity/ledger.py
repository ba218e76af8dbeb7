"""Where a table keeps the digests of its episodes. It only ever gains entries, and none of its files changes.

    a snapshot's notes      the head: the latest entries, and the names of the pages
    digests/page-1-*        the earlier entries. The last page is written again with more, until it is large
    digests/head-1          a copy of the head, for when another program commits without our notes
    digests/found-1-*       entries that were made from the rows, and so belong to no commit

An entry comes with the commit that adds its episode, so a writer that loses a race sees those of the winner.
"""

from __future__ import annotations

import json
import re
import uuid
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from ... import runtime
from ...errors import DamagedFileError, MissingFileError, StorageError
from ...table import versions
from ...table.notes import Notes
from ...table.paimon import data_files
from ...table.storage import durability
from ..commits.open_table import OpenTable
from .episode_digest import EpisodeDigest, short_digest

_FOLDER = "digests"
# Each with the version of its format. The name of a page, and of a file of found entries, ends in its text's digest.
_PAGE = "page-1-"
_HEAD = "head-1"
_FOUND = "found-1-"
_FOUND_NAME = re.compile(r"(\d+)-[0-9a-f]+-[0-9a-f]+")

_MOST_HEAD_BYTES = 4 << 10  # of entries in a snapshot
_FULL_PAGE_BYTES = 64 << 10

Entry = list[Any]  # as JSON has it: the episode's number, and then the fields of its digest
Digests = dict[int, EpisodeDigest]  # by the episodes' numbers


@dataclass(frozen=True)
class LedgerHead:
    # Each episode from `first` up to `end` has an entry. Another program has added the one before `first`, if any.
    first: int = 0
    end: int = 0
    pages: Sequence[tuple[str, int]] = ()  # each one's name and size
    recent: Sequence[Entry] = field(default_factory=list)

    @property
    def text(self) -> str:
        return _as_json(asdict(self))

    def complete_from(self, next_episode: int) -> int:
        """The number from which on all episodes of the table have an entry."""
        if self.end == next_episode:
            return self.first
        return next_episode


class Found(NamedTuple):
    digests: Digests
    examined: int  # the number below which no other digest can be found


def head_of(table: OpenTable, notes: Notes | None) -> LedgerHead:
    if notes is not None and notes.digests is not None:
        return LedgerHead(**json.loads(notes.digests))
    if table.snapshot is None:
        return LedgerHead()
    try:
        snapshot_id, head = json.loads(_read(table, _HEAD))
    except (MissingFileError, ValueError):  # it is torn if it is being written
        return LedgerHead()
    is_rolled_back = snapshot_id >= table.id
    if is_rolled_back:
        return LedgerHead()
    return LedgerHead(**head)


def keep_head(table: OpenTable) -> None:
    """After a commit whose digests could not be made again from the rows."""
    notes = Notes.of(table.snapshot)
    if notes is not None and notes.digests is not None:
        with suppress(StorageError):  # the commit has landed, and has the head too
            _write(table, _HEAD, _as_json([table.id, json.loads(notes.digests)]))


def extended(table: OpenTable, head: LedgerHead, more: Digests) -> tuple[LedgerHead, list[str]]:
    """The head for the commit that adds those consecutive episodes, and the paths of the files written for it."""
    first = head.first
    if min(more) != head.end:
        first = min(more)
    recent = [*head.recent, *_entries(more)]
    head = replace(head, first=first, end=max(more) + 1, recent=recent)
    if len(_as_json(recent)) <= _MOST_HEAD_BYTES:
        return head, []

    pages = list(head.pages)
    if pages and pages[-1][1] < _FULL_PAGE_BYTES:
        with suppress(MissingFileError, DamagedFileError):  # which must not stop a robot
            recent = [*_read_entries(table, pages[-1][0]), *recent]
            pages.pop()
    name, size = _write_entries(table, _PAGE, recent)
    return replace(head, pages=[*pages, (name, size)], recent=[]), [_path(table, name)]


def read_noted(table: OpenTable, head: LedgerHead, known_pages: Iterable[str] = ()) -> Digests:
    """The entries of that head, without those of the `known_pages`."""
    known = set(known_pages)
    names = [name for name, _ in head.pages if name not in known]
    threads = data_files.useful_threads(table.table)
    try:
        pages = runtime.each(partial(_read_entries, table), names, threads, "Reading digests", 0, timed=False)
    except (MissingFileError, DamagedFileError) as error:
        raise error.reworded(
            cause=f"{table} cannot tell which episodes it has already. {error.cause}",
            remedy="Restore that file, or append only new episodes, with --again (again=True).",
        ) from None
    digests: Digests = {}
    for entries in (*pages, head.recent):
        digests |= _digests(entries)
    return digests


def read_found(table: OpenTable) -> Found:
    list_names = partial(versions.names_in, table.table, f"{table.table.table_path}/{_FOLDER}", _FOUND)
    digests: Digests = {}
    examined = 0
    for name in table.call("list the digests of", list_names):
        parts = _FOUND_NAME.fullmatch(name)
        if parts is None:
            continue
        with suppress(DamagedFileError):  # it is being written, or was torn. Its entries are then made again
            for number, digest in _digests(_read_entries(table, _FOUND + name)).items():
                if number not in digests or digest.made_from == "rows":
                    digests[number] = digest
            examined = max(examined, int(parts[1]))
    return Found(digests, examined)


def keep_found(table: OpenTable, found: Found) -> None:
    name, _ = _write_entries(table, f"{_FOUND}{found.examined}-", _entries(found.digests))
    table.call("write to", partial(durability.sync_files, [_path(table, name)]))


def _entries(digests: Mapping[int, EpisodeDigest]) -> list[Entry]:
    entries = []
    for number, digest in digests.items():
        origin = number if digest.origin is None else digest.origin
        entry = [number, *digest.key, dict(digest.extras), origin, digest.made_from, digest.has_all_topics]
        if digest.exported_take:
            entry.append(digest.exported_take)
        entries.append(entry)
    return entries


def _digests(entries: Iterable[Entry]) -> Digests:
    return {number: EpisodeDigest(*fields) for number, *fields in entries}


def _write_entries(table: OpenTable, prefix: str, entries: Sequence[Entry]) -> tuple[str, int]:
    """Returns the new file's name and size."""
    text = _as_json(entries)
    name = f"{prefix}{uuid.uuid4().hex[:12]}-{short_digest(text)}"
    _write(table, name, text)
    return name, len(text)


def _read_entries(table: OpenTable, name: str) -> list[Entry]:
    text = _read(table, name)
    if not name.endswith(short_digest(text)):
        raise DamagedFileError(f"The file {_FOLDER}/{name} of {table} is damaged.", remedy="Restore it from a copy.")
    return list(json.loads(text))


def _path(table: OpenTable, name: str) -> str:
    return f"{table.table.table_path}/{_FOLDER}/{name}"


def _read(table: OpenTable, name: str) -> str:
    def read() -> str:
        with table.table.file_io.new_input_stream(_path(table, name)) as file:
            return file.read().decode(errors="replace")

    return table.call("read the digests of", read)


def _write(table: OpenTable, name: str, text: str) -> None:
    table.call("write to", partial(table.table.file_io.write_file, _path(table, name), text, overwrite=True))


def _as_json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
