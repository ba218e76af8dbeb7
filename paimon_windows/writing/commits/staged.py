"""What staging returns, and a commit takes: plain values that describe files which no reader sees yet.

Each can be pickled, and committed by another process. None holds a connection or a secret.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from ...table.paimon.manifests import Relisting
from ...table.paimon.types import DataFile, ManifestEntry
from ...table.versions import Version
from ..recording import Findings, Recording


class Numbers(NamedTuple):
    """Those that a recording gets in some version of the table."""

    first_episode: int
    first_index: int
    texts: Mapping[str, Mapping[int, int]]  # for tasks and subtasks: the table's number for each of the recording's


@dataclass(frozen=True)
class StagedEpisodes:
    """Episodes to append. Their rows have the numbers that were next when they were staged."""

    id: str  # which the commit notes, so that they are never committed twice
    base: Version  # that was the latest when the staging began
    recording: Recording
    findings: Findings
    may_extend: bool  # whether the table may have rows already
    numbers: Numbers
    episode_count: int
    frame_count: int
    parts: tuple[tuple[DataFile, ...], ...]  # the files of each split, with that of the ordinary columns first


@dataclass(frozen=True)
class StagedEdit:
    """A change of the rows of `base`. It still fits the table after appends, but after no other change."""

    base: Version
    action: Literal["label", "derive", "drop", "delete", "compact"]
    added: tuple[DataFile, ...] = ()  # with their row ids
    removed: tuple[ManifestEntry, ...] = ()
    # For each file whose deleted rows change, by its name: the positions of all of them afterwards, which may be none.
    deleted_rows: Mapping[str, np.ndarray] = field(default_factory=dict)
    episodes: tuple[int, ...] = ()  # that it gives values or deletes
    columns: tuple[str, ...] = ()  # that it gives values or drops
    deleted_frames: int = 0
    tasks: Version | None = None  # of the companion, if the edit has added instructions to it
    relisting: Relisting | None = None  # by itself, this fits the table after any change by this library


Staged = StagedEpisodes | StagedEdit
