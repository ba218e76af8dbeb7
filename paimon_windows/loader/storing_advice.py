"""What `report()` says about `materialize` when decoding is the bottleneck."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, replace

import torch

from ..dataset.columns.base import Column
from ..dataset.columns.encoded_image import EncodedImage
from ..dataset.columns.pixels import PixelColumn
from ..dataset.columns.stored_frames import StoredFramesColumn
from ..dataset.reader.member import FilledMember
from ..dataset.reader.reader import Reader
from ..errors import PaimonWindowsError
from ..table.small_files import is_editable
from ..table.snapshot import Snapshot
from ..table.source import Source
from ..table.stand_ins import stand_ins, stored_frames_of
from .report import Report

_USUAL_SIZE = (224, 224)
_USUAL_QUALITY = 95


@dataclass(frozen=True)
class _DecodedCamera:
    """One whose frames are decoded from the original, and could be stored."""

    source: Source
    snapshot: Snapshot
    name: str  # in its table
    options: EncodedImage
    size: tuple[int, ...]  # of the dataset's frames

    @property
    def storable(self) -> EncodedImage:
        """The nearest options that `materialize` takes."""
        size = self.options.size or min(self.size, _USUAL_SIZE)
        return replace(self.options, size=size, quality=self.options.quality or _USUAL_QUALITY)


def with_storing_advice(report: Report, reader: Reader) -> Report:
    if report.bottleneck != "decode" or not report.frames_decoded:
        return report
    by_table: dict[str, list[_DecodedCamera]] = {}
    for member in reader.members:
        for camera in _cameras(member):
            by_table.setdefault(camera.snapshot.path, []).append(camera)
    sentences = [report.advice]
    for cameras in by_table.values():
        sentences += _advice(cameras)
    return replace(report, advice=" ".join(dict.fromkeys(sentences)))


def _cameras(member: FilledMember) -> Iterator[_DecodedCamera]:
    tables = member.tables
    if tables is None:
        return
    for name, options in member.decoders.items():
        column = member.columns[name].stored
        if not isinstance(options, EncodedImage) or not _could_gain(column, options):
            continue
        number = 0
        if member.columns.is_joined(name):
            number = 1 + tables.joined[member.spec.original(name)].join
        snapshot = tables.snapshots[number]
        if is_editable(snapshot) and snapshot.restrictions is None:
            size = column.frame_spec().shape[1:]
            yield _DecodedCamera(tables.sources[number], snapshot, column.info.stored, options, size)


def _could_gain(column: Column, options: EncodedImage) -> bool:
    """JPEG holds only grey and RGB frames of 8 bits."""
    assert isinstance(column, PixelColumn)
    if isinstance(column, StoredFramesColumn) and column.has_all_frames:
        return False
    (channels, _, _), dtype = column.frame_spec()
    may_have_8_bits = dtype == torch.uint8 or (options.dtype is not None and options.quality is not None)
    return may_have_8_bits and channels in (1, 3) and not column.is_depth


def _advice(cameras: list[_DecodedCamera]) -> list[str]:
    """For those of one table."""
    later = _later_version(cameras)
    if later is not None:
        return [later]
    sentences = []
    for camera in cameras:
        sentences += _on_other_options(camera)

    call = _call(cameras[0].snapshot, {camera.name: camera.storable for camera in cameras})
    if all(camera.storable == camera.options for camera in cameras):
        sentences.append(f"To decode them only once, for all nodes and runs, store the frames in the table: {call}")
    else:
        sentences.append(
            "If small JPEG frames will do, which are lossy, store them in the table once for all nodes and runs, and "
            f"give decode= the same options: {call}"
        )
    return sentences


def _on_other_options(camera: _DecodedCamera) -> list[str]:
    if stand_ins(camera.snapshot, camera.name, camera.options):
        return [f"Only some frames of {camera.name!r} are stored in the table."]
    stored = stored_frames_of(camera.snapshot, camera.name).values()
    others = " or ".join(_spelled(EncodedImage(**frames.options)) for frames in stored)
    if not others:
        return []
    return [f"The table has stored frames of {camera.name!r}, but only for other options in decode=: {others}."]


def _later_version(cameras: list[_DecodedCamera]) -> str | None:
    source = cameras[0].source
    read = cameras[0].snapshot
    with suppress(PaimonWindowsError):  # a report must not fail for the sake of advice
        newest = source.open_version(source.newest_version())
        if not any(_has_more_frames(newest, camera) for camera in cameras):
            return None
        way = "A new run can read them by naming no version."
        if source.may_move:
            way = "loader.refresh() moves there between two epochs."
        return (
            f"Frames with these options are stored in snapshot {newest.version.snapshot_id} of {read.location}, which "
            f"is later than the snapshot {read.version.snapshot_id} that is read. {way}"
        )
    return None


def _has_more_frames(newest: Snapshot, camera: _DecodedCamera) -> bool:
    if camera.name not in newest.fields:
        return False
    columns = set(stand_ins(newest, camera.name, camera.options))
    written = newest.stamps.relabelled_since(camera.snapshot.stamps)
    return bool(columns & written or columns - set(camera.snapshot.fields))


def _call(snapshot: Snapshot, decode: Mapping[str, EncodedImage]) -> str:
    location = snapshot.location
    entries = ", ".join(f"{name!r}: {_spelled(options)}" for name, options in decode.items())
    arguments = [repr(str(location)), f"{{{entries}}}"]
    if location.in_catalog:
        arguments.append(f"catalog={location.shown_options}")
    elif location.options:
        arguments.append(f"storage_options={location.shown_options}")
    return f"pw.materialize({', '.join(arguments)})"


def _spelled(options: EncodedImage) -> str:
    """With those of its arguments that decide the stored frames."""
    plain = replace(options, dtype=None, on_corrupt="error")
    given = [field.name for field in fields(plain) if getattr(plain, field.name) != field.default]
    arguments = ", ".join(f"{name}={getattr(plain, name)!r}" for name in given)
    return f"pw.EncodedImage({arguments})"
