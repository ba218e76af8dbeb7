"""`materialize`: stores cameras' frames, small and as JPEG."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from .. import arguments
from ..dataset.columns.encoded_image import EncodedImage
from ..errors import ArgumentError, WorkerError
from ..table.scan.groups import FileGroup
from ..writing.commits.open_table import OpenTable
from ..writing.derived.columns import frames_column
from ..writing.derived.coverage import has_values
from ..writing.derived.landing import Landing
from .inputs import InputArguments, planned, source_of, table_to_add_to
from .jpeg_columns import AsJpeg
from .jpeg_readers import jpeg_readers
from .parts import EpisodePart, RankPlace, find_parts
from .reading import Portion, portions_of, read_in_order
from .running import Derived, compute_and_store


def materialize(
    table: Any,
    decode: Mapping[str, EncodedImage],
    *,
    where: str | None = None,
    episodes: Iterable[int] | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    catalog: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Derived:
    """Stores cameras' frames in the table as `decode` gives them, for the episodes that lack them.

    A dataset with the same options then reads those instead of decoding the originals. It changes speed, never results.

    Args:
        table: As for `set_labels`.
        decode: For each camera, an `EncodedImage` with `size` and `quality`.
        where: Selects frames, and `episodes` episodes, as in a `Source`.
        rank: With `world_size`, which share of the episodes to store. By default, as `torch.distributed` says.
    """
    place = RankPlace.of(rank, world_size)
    opened = table_to_add_to(table, catalog, storage_options)
    cameras = _checked_cameras(opened, decode)
    decoders = {camera: AsJpeg(options) for camera, options in cameras.items()}
    given = InputArguments(opened.destination, source_of(table, opened, where, episodes), list(cameras), decoders)

    columns = {camera: frames_column(opened, camera, options) for camera, options in cameras.items()}
    camera_of = {name: camera for camera, (name, _) in columns.items()}

    def by_column(portion: Portion, jpegs: Mapping[str, list[bytes]]) -> list[dict[str, list[bytes]]]:
        return [{name: jpegs[camera_of[name]] for name in portion.part.lacking}]

    inputs, parts = planned(given, lambda inputs: find_parts(inputs, place, partial(_lacking_frames, camera_of)))
    if not parts:
        return Derived([], 0)
    landing = Landing(inputs.table, dict(columns.values()))
    readers, most_frames = jpeg_readers(inputs, parts, place.world_size)
    with closing(readers):
        portions = read_in_order(inputs, partial(_portions, parts, most_frames, camera_of), readers)
        try:
            return compute_and_store("Storing frames", opened, parts, portions, by_column, landing)
        except WorkerError as error:
            raise error.reworded(remedy="Make the call again, which goes on with what the table lacks.") from None


def _checked_cameras(table: OpenTable, decode: Mapping[str, EncodedImage]) -> dict[str, EncodedImage]:
    example = "EncodedImage(size=(224, 224), quality=95)"
    if not isinstance(decode, Mapping) or not decode:
        raise ArgumentError(
            f"decode must be a dict with an entry for each camera to store, not {decode!r:.80}.",
            remedy=f'Give one such as {{"top": {example}}}.',
        )
    for camera, options in decode.items():
        if camera not in table.picture_columns:
            known = arguments.listing(sorted(table.picture_columns))
            raise ArgumentError(
                f"decode names {camera!r}, which is no camera of {table}. It has {known}.",
                remedy=arguments.nearest_or(camera, table.picture_columns, "Name some of those."),
            )
        if not isinstance(options, EncodedImage) or options.size is None or options.quality is None:
            raise ArgumentError(
                f'decode["{camera}"] must be an EncodedImage with size and quality, as frames are stored small and as '
                "JPEG.",
                remedy=f"Give one such as {example}, here and to the dataset.",
            )
    return dict(decode)


def _lacking_frames(camera_of: Mapping[str, str], table: OpenTable, group: FileGroup) -> dict[str, np.ndarray]:
    """Episodes that were recorded without a camera lack nothing of it."""
    lacking = {}
    for name, camera in camera_of.items():
        lacking[name] = _has_camera(table, group, camera) & ~has_values(table, group, name)
    return lacking


def _has_camera(table: OpenTable, group: FileGroup, camera: str) -> np.ndarray:
    points_elsewhere = any(camera in table.contents.columns_in(file) for file in group.row_files)
    has_camera = np.full(group.row_count, points_elsewhere)
    for file in table.contents.side_files(group, camera):
        has_camera[group.positions_of(file)] = True
    return has_camera


def _portions(parts: Sequence[EpisodePart], most_frames: int, camera_of: Mapping[str, str]) -> Iterator[Portion]:
    for part in parts:
        yield from portions_of(part, most_frames, [camera_of[name] for name in part.lacking])
