"""Opens a table as a dataset would, and gathers all that `inspect` says about it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ...dataset.columns.encoded_image import EncodedImage
from ...dataset.columns.stored_frames import StoredFramesColumn
from ...dataset.reader.table_member import TableMember
from ...errors import DataError, TableError
from ...table.key_columns import EPISODE
from ...table.lerobot import TASK
from ...table.snapshot import Snapshot
from ...writing.commits.destination import Destination
from ...writing.commits.open_table import OpenTable
from ..added_columns import AddedColumn, added_columns, added_names
from ..target import NO_KEYS, Target, readable
from .bad_frames import find_bad_frames, runs_of
from .findings import ColumnFindings, EpisodeLengths, Inspection, MissingFrames
from .slow_layouts import slow_layouts
from .suggested_call import suggested_call
from .uneven_images import with_even_images
from .uneven_lists import with_even_lists

_MAX_LISTED_GAPS = 1000


def survey(target: Target, check: bool) -> Inspection:
    """With `check`, every value is read. Otherwise only some are."""
    notes = list(target.notes)
    try:
        target, unreadable = readable(target)
    except DataError as error:
        if target.keys.group_key is None:
            raise
        notes.append(f"The keys cannot be used, so rows are taken one by one. {error}")
        target, unreadable = readable(replace(target, keys=NO_KEYS))

    target, uneven_lists = with_even_lists(target, target.member(), looks_at_all=check)
    member = target.member()
    snapshot = member.snapshot
    snapshot_ids, tags = target.source.history()
    # The suggested call resizes uneven images, but all else is said of them as they are.
    target_to_suggest, uneven_images = with_even_images(target, member, looks_at_all=check)
    problems = uneven_images | uneven_lists | unreadable
    names = dict.fromkeys([*snapshot.column_names, *member.columns, *unreadable])
    gap_count, gaps = _gaps(member)
    added = []
    try:
        added = _added_columns(snapshot)
    except TableError as error:
        notes.append(f"The labels, derived columns and stored frames cannot be counted. {error.cause}")

    found = Inspection(
        table=str(snapshot.location),
        snapshot_id=snapshot.version.snapshot_id,
        snapshots=snapshot_ids,
        tags=tags,
        frames=len(member.frames),
        splits=len(member.splits),
        bytes=_stored_bytes(member),
        fps=target.metadata.fps,
        tasks=_tasks(target, member),
        columns=[_column(target, member, name, problems.get(name)) for name in names],
        added_columns=added,
        episodes=_episode_lengths(member),
        gap_count=gap_count,
        gaps=gaps,
        notes=notes,
        slow_layouts=list(slow_layouts(member)),
        call=suggested_call(target_to_suggest, member, has_gaps=gap_count > 0),
    )
    if check:
        found["unchecked_columns"] = list(unreadable)
        found["bad_frames"] = find_bad_frames(_of_originals(target, member))
        found["bad_runs"] = runs_of(found["bad_frames"])
    return found


def _of_originals(target: Target, member: TableMember) -> TableMember:
    """Stored frames would hide damage to their camera. Without a `quality`, none stand in for it."""
    decode = dict(target.decode)
    for name, decoder in target.decode.items():
        if isinstance(decoder, EncodedImage) and isinstance(member.columns[name].stored, StoredFramesColumn):
            decode[name] = replace(decoder, quality=None)
    if decode == target.decode:
        return member
    return replace(target, decode=decode).member()


def _added_columns(snapshot: Snapshot) -> list[AddedColumn]:
    if not snapshot.optional or EPISODE not in snapshot.column_names:
        return []
    only_to_read = Destination(snapshot.location, database="", name="")  # `Destination.of` takes no branch
    table = OpenTable(only_to_read, snapshot.paimon_table, snapshot.stored)
    if not table.is_plain:
        return []
    return added_columns(table, added_names(table))


def _stored_bytes(member: TableMember) -> int:
    splits = [each.split for each in member.splits]
    return sum(split.bytes + sum(split.side_bytes.values()) for split in splits)


def _tasks(target: Target, member: TableMember) -> list[str]:
    """Those of the selected frames, if their column is read. Otherwise all that the table has."""
    if target.tasks and TASK in member.columns:
        return member.index.distinct(TASK)
    return target.tasks


def _column(target: Target, member: TableMember, name: str, problem: str | None) -> ColumnFindings:
    shape: tuple[int, ...] = ()
    dtype = None
    if name in member.columns:
        shape, dtype = member.columns[name].frame_spec()
    column = ColumnFindings(
        name=name,
        type=_stored_as(target, member, name),
        reads_as=_reads_as(member, name, is_tensor=dtype is not None),
        shape=None,
        dtype=None,
        components=target.component_names(name, shape),
        problem=problem,
    )
    if dtype is not None:
        column["shape"] = list(shape)
        column["dtype"] = str(dtype).removeprefix("torch.")
    return column


def _stored_as(target: Target, member: TableMember, name: str) -> str:
    original = target.aliases.get(name, name)
    if original != name:
        return f"alias of {original}"
    field = member.snapshot.fields.get(name)
    if field is None:
        return "joined"
    return str(field.type)


def _reads_as(member: TableMember, name: str, is_tensor: bool) -> str:
    if name == member.spec.group_key:
        return "group key"
    if name in member.spec.keys:
        return "order key"
    if name not in member.columns:
        if name in member.snapshot.optional:
            return "if asked for"
        return "not read"
    decoder = member.decoders.get(name)
    if isinstance(decoder, EncodedImage):
        return "video" if member.columns.is_video(name) else "image"
    is_derived_bytes = decoder is not None and name in member.snapshot.derivations and not is_tensor
    if decoder is bytes or is_derived_bytes:
        return "bytes"
    if is_tensor:
        return "tensor"
    return "list"


def _episode_lengths(member: TableMember) -> EpisodeLengths | None:
    if not member.spec.keys:
        return None
    frames = member.frames
    keys = frames.episodes.tolist()
    sequence_lengths = np.diff(frames.sequence_bounds)
    lengths = np.bincount(frames.sequence_episode, weights=sequence_lengths).astype(int)
    return EpisodeLengths(
        count=len(keys),
        shortest=int(lengths.min()),
        median=float(np.median(lengths)),
        longest=int(lengths.max()),
        keys=keys,
        lengths=lengths.tolist(),
    )


def _gaps(member: TableMember) -> tuple[int, list[MissingFrames]]:
    """How many gaps there are, and the first ones.

    A sequence is an unbroken stretch of frames, so there is a gap wherever two sequences belong to one episode.
    """
    if not member.spec.keys:
        return 0, []
    frames = member.frames
    keys = frames.episodes.tolist()
    sequence_lengths = np.diff(frames.sequence_bounds)
    before_gaps = np.flatnonzero(np.diff(frames.sequence_episode) == 0)
    listed = [
        MissingFrames(
            group=keys[frames.sequence_episode[sequence]],
            first_missing=int(frames.sequence_frame[sequence] + sequence_lengths[sequence]),
            last_missing=int(frames.sequence_frame[sequence + 1] - 1),
        )
        for sequence in before_gaps[:_MAX_LISTED_GAPS]
    ]
    return len(before_gaps), listed
