"""The note of a commit, which is on the disk before its snapshot is sent. By it, anybody can learn whether it landed.

The file is made once and then overwritten in place, so that a full disk can still be emptied. Its first line is JSON,
and its second the digest of that. A torn note counts as none, which is right: its snapshot was not sent.
"""

from __future__ import annotations

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ...digests import digest
from ...table.paimon import sending, snapshot_files
from ..commits.commit import Sent
from ..commits.open_table import OpenTable

_FILE = "attempt-1"  # with the format's version
_RESERVED_BYTES = 64 << 10


@dataclass(frozen=True)
class Attempt:
    """Its paths are relative to the table, whose address may have a secret."""

    episodes: dict[str, int]  # the number that each take gets, by its name
    base: str | None  # the snapshot that it builds on
    prepared: dict[str, Any]
    staged_paths: list[str]

    @classmethod
    def of(cls, sent: Sent, takes: list[str], staged_paths: list[str]) -> Attempt:
        table = sent.base.table
        base = None
        if sent.base.snapshot is not None:
            base = snapshot_files.to_json(sent.base.snapshot)
        return cls(
            episodes=dict(zip(takes, sorted(sent.episodes), strict=True)),
            base=base,
            prepared=sending.to_record(table, sent.prepared),
            staged_paths=sending.relative_paths(table, staged_paths),
        )

    def sent_to(self, table: OpenTable) -> Sent:
        """`table` is at any later version."""
        base = None
        if self.base is not None:
            base = snapshot_files.from_json(self.base)
        return Sent(OpenTable(table.destination, table.table, base), sending.from_record(table.table, self.prepared))


def reserve(tray: Path) -> None:
    with (tray / _FILE).open("ab") as file:
        if file.tell() < _RESERVED_BYTES:
            file.write(b"\n" * _RESERVED_BYTES)
            file.flush()
            os.fsync(file.fileno())


def read(tray: Path) -> Attempt | None:
    text, stated, *_ = (*(tray / _FILE).read_text("ascii", "replace").split("\n", 2), "")
    if digest(text) != stated:
        return None
    return Attempt(**json.loads(text))


def write(tray: Path, attempt: Attempt) -> None:
    """The one before it must be known to have lost, or be cleared."""
    text = json.dumps(asdict(attempt))
    _overwrite(tray, f"{text}\n{digest(text)}\n")


def clear(tray: Path) -> None:
    """Also of its text, as the statistics in it are an episode's."""
    _overwrite(tray, "\n" * (tray / _FILE).stat().st_size)


def _overwrite(tray: Path, text: str) -> None:
    with (tray / _FILE).open("r+b") as file:
        file.write(text.encode())
        file.flush()
        os.fsync(file.fileno())
