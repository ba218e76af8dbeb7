"""Writes episodes into a table's files. No reader and no other writer sees them until they are committed."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np
import pyarrow as pa

from ...errors import TableError
from ...table.info import Info
from ...table.key_columns import EPISODE, FRAME, INDEX
from ...table.notes import Notes
from ...table.paimon import data_files
from ...table.versions import version_of
from ..commits import companions, creation, fields, info_companion, numbering, table_info, totals
from ..commits.destination import Destination
from ..commits.episode_commit import staged_paths
from ..commits.open_table import OpenTable
from ..commits.staged import Numbers, StagedEpisodes
from ..identity.episode_digest import EpisodeDigest
from ..identity.hashing import EpisodeHasher
from ..recording import Chunk, EpisodesAndFindings, Findings, Recording
from .part_files import PartWriter
from .parts import Part

T = TypeVar("T")


@dataclass(frozen=True)
class Before:
    """The table as an append finds it. Other writers may yet come between."""

    destination: Destination
    table: OpenTable | None  # None if there is none yet

    @classmethod
    def at(cls, destination: Destination) -> Before:
        return cls(destination, OpenTable.find(destination))

    @cached_property
    def info(self) -> Info:
        """For imports. It reads a companion."""
        if self.table is None:
            return {}
        return info_companion.whole_info(self.table)

    @property
    def schema(self) -> pa.Schema | None:
        if self.table is None:
            return None
        return self.table.schema

    def require_fps(self, fps: float | None, recording: object) -> None:
        """`recording` is for the message."""
        if self.table is None:
            return
        info = companions.read_info(self.table)
        try:
            table_info.require_same_fps(info, fps, recording, self.destination)
        except TableError as error:
            wanted = f"{info['fps']:.10g}"
            resample = (
                f"If the files have times or a rate of their own, give --fps {wanted} (fps=), which leaves out or "
                f"repeats frames to keep the speed of the motion. If its fps is wrong, `copy --recorded-fps {wanted}` "
                "(recorded_fps=) corrects that of a table, and keeps every frame."
            )
            raise error.reworded(remedy=f"{error.remedy} {resample}") from None


def stage(
    recording: Recording,
    episodes: EpisodesAndFindings,
    before: Before,
    may_extend: bool = True,
    after_each: Callable[[], None] = lambda: None,
) -> StagedEpisodes:
    """Writes all episodes, and calls `after_each` for each. If it fails, it takes its files back."""
    with closing(episodes):
        stager = Stager(recording, before, may_extend)
        try:
            while True:
                try:
                    chunks = next(episodes)
                except StopIteration as end:
                    findings = end.value
                    break
                stager.add(chunks)
                after_each()
            return stager.finish(findings)
        except BaseException:
            stager.abort()
            raise


def discard(staged: StagedEpisodes, before: Before) -> None:
    """Deletes the files, as far as the storage allows. Only for episodes that are known not to be committed."""
    destination = before.destination

    def delete() -> None:
        table = before.table or OpenTable.find(destination) or _draft(destination, staged.recording)
        data_files.delete_files(table.table, staged_paths(table, staged))

    destination.tidy(delete)


class Stager:
    """`stage` for those who feed several tables at once: `add` each episode, and then `finish` or `abort`."""

    def __init__(self, recording: Recording, before: Before, may_extend: bool = True):
        self._recording = recording
        self._may_extend = may_extend
        table = _checked_table(recording, before, may_extend)
        if table is None:
            self._base = version_of(None, 0)
            target = _draft(before.destination, recording)
        else:
            self._base = table.version
            target = fields.with_columns_of(table, recording)
        self._numbers = _next_numbers(table, recording)
        (table or target).require_exclusive()

        self._writer = PartWriter(target)
        self._part = Part()
        self._used_texts: dict[str, set[int]] = {kind: set() for kind in recording.texts}
        self._hasher = EpisodeHasher(recording, before.schema)
        self._digests: list[EpisodeDigest] = []
        self._episode_count = 0
        self._frame_count = 0

    def add(self, chunks: Iterable[Chunk]) -> None:
        """Writes one episode."""
        is_take = not self._recording.is_import
        if is_take:
            chunks = self._hasher.watching(chunks)
        length = 0
        for values, clips in chunks:
            self._note_texts(values)
            rows = _without_null_vectors(self._with_keys(values, first_frame=length))
            if self._part.ends_before(clips, starts_episode=length == 0) or not self._writer.can_take(rows, clips):
                self._writer.end_part()
                self._part = Part()
            self._writer.write(rows, clips)
            self._part.add(rows, clips)
            length += len(rows)
        if is_take:
            self._digests.append(self._hasher.finish())
        if self._recording.is_copy:  # whose videos are temporary files
            self._writer.copy_videos()
        self._episode_count += 1
        self._frame_count += length

    def _note_texts(self, values: Mapping[str, pa.Array]) -> None:
        for kind, used in self._used_texts.items():
            for column in values.keys() & numbering.text_columns(self._recording, kind):
                used.update(values[column].unique().to_pylist())

    def _with_keys(self, values: dict[str, pa.Array], first_frame: int) -> pa.Table:
        count = len(next(iter(values.values())))
        frames = first_frame + np.arange(count)
        keys = {EPISODE: np.full(count, self._episode_count), FRAME: frames}
        if self._recording.texts:
            keys[INDEX] = self._frame_count + frames
        return numbering.renumbered(pa.table(values | keys), self._recording, numbering.OWN_NUMBERS, self._numbers)

    def finish(self, findings: Findings) -> StagedEpisodes:
        self._writer.end_part()
        if self._digests:
            findings = replace(findings, digests=tuple(self._digests))
        recording, numbers = _with_tasks(self._recording, self._numbers, findings.more_tasks)
        if findings.drops_unused_texts:
            recording = replace(recording, texts=_only(recording.texts, self._used_texts))
            numbers = numbers._replace(texts=_only(numbers.texts, self._used_texts))
        return StagedEpisodes(
            id=uuid.uuid4().hex[:16],
            base=self._base,
            recording=recording,
            findings=findings,
            may_extend=self._may_extend,
            numbers=numbers,
            episode_count=self._episode_count,
            frame_count=self._frame_count,
            parts=tuple(map(tuple, self._writer.parts)),
        )

    def abort(self) -> None:
        """Deletes the files, as far as the storage allows."""
        self._writer.abort()


def _without_null_vectors(rows: pa.Table) -> pa.Table:
    """Arrow cannot read one back from Parquet, so such rows get files that lack the column."""
    vectors = [field.name for field in rows.schema if pa.types.is_fixed_size_list(field.type)]
    return rows.drop_columns([name for name in vectors if rows[name].null_count == len(rows)])


def _only(by_kind: Mapping[str, Mapping[int, T]], used: Mapping[str, set[int]]) -> dict[str, dict[int, T]]:
    return {kind: {own: each[own] for own in each if own in used[kind]} for kind, each in by_kind.items()}


def _with_tasks(recording: Recording, numbers: Numbers, more: Mapping[int, str]) -> tuple[Recording, Numbers]:
    """The staged rows have those tasks under their own numbers."""
    if not more:
        return recording, numbers
    texts = {**recording.texts, "tasks": {**recording.texts["tasks"], **more}}
    staged_as = {**numbers.texts, "tasks": {**numbers.texts["tasks"], **{number: number for number in more}}}
    return replace(recording, texts=texts), numbers._replace(texts=staged_as)


def _checked_table(recording: Recording, before: Before, may_extend: bool) -> OpenTable | None:
    """Refuses now what the commit would. None if the commit is to make the table."""
    destination = before.destination
    table = before.table
    if table is None and destination.directory is not None:
        creation.require_free_names(destination, recording)
        return None
    if table is None:  # only a catalog's server can tell where the files go
        # Of two writers only one makes the table, whereas both could set its fps afterwards.
        table = creation.create_table(destination, recording, table_info.fps_entry(recording.fps))
    creation.require_fit(table, recording, may_extend)
    table_info.require_same_fps(companions.read_info(table), recording.fps, recording.name, destination)
    return table


def _draft(destination: Destination, recording: Recording) -> OpenTable:
    options = creation.options_for(destination, recording)
    return OpenTable(destination, destination.draft(recording.schema, options, None), None)


def _next_numbers(table: OpenTable | None, recording: Recording) -> Numbers:
    """Those that the episodes get unless another writer is first."""
    notes = Notes()
    if table is not None:
        notes = totals.notes_of(table)
    known = {}
    for kind, texts in recording.texts.items():
        stored = {}
        if table is not None:
            stored = companions.read_texts(table, kind)
        known[kind] = companions.numbered(stored, texts.values())
    return numbering.numbers_for(recording, notes, known)
