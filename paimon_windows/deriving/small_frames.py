"""`materialize`: stores cameras' frames, small and as JPEG."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import torch

from .. import arguments
from ..dataset.columns.base import FrameSpec
from ..dataset.columns.encoded_image import EncodedImage
from ..errors import ArgumentError
from ..writing.commits.open_table import OpenTable
from ..writing.derived.columns import frames_column
from ..writing.derived.landing import Landing
from .inputs import InputArguments, Inputs, planned, source_of, table_to_add_to
from .jpeg_columns import IF_TOO_DEEP, AsJpeg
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

    def plan(inputs: Inputs) -> list[EpisodePart]:
        if not inputs.is_empty:
            for camera, frame_spec in inputs.member.columns.frame_specs().items():
                _require_suits_jpeg(camera, frame_spec)
        return find_parts(inputs, place, list(camera_of), overwrite=False)

    def by_column(portion: Portion, jpegs: Mapping[str, list[bytes]]) -> list[dict[str, list[bytes]]]:
        return [{name: jpegs[camera_of[name]] for name in portion.part.lacking}]

    inputs, parts = planned(given, plan)
    if not parts:
        return Derived([], 0)
    landing = Landing(inputs.table, dict(columns.values()))
    readers, most_frames = jpeg_readers(inputs, parts, place.world_size)
    with closing(readers):
        portions = read_in_order(inputs, partial(_portions, parts, most_frames, camera_of), readers)
        return compute_and_store("Storing frames", opened, parts, portions, by_column, landing)


def _checked_cameras(table: OpenTable, decode: Mapping[str, EncodedImage]) -> dict[str, EncodedImage]:
    example = "EncodedImage(size=(224, 224), quality=95)"
    if not isinstance(decode, Mapping) or not decode:
        raise ArgumentError(
            f"decode must be a dict with an entry for each camera to store, not {decode!r:.80}.",
            remedy=f'Give one such as {{"top": {example}}}.',
        )
    for camera, options in decode.items():
        if camera not in table.cameras:
            known = arguments.listing(sorted(table.cameras))
            raise ArgumentError(
                f"decode names {camera!r}, which is no camera of {table}. It has {known}.",
                remedy=arguments.nearest_or(camera, table.cameras, "Name some of those."),
            )
        if not isinstance(options, EncodedImage) or options.size is None or options.quality is None:
            raise ArgumentError(
                f'decode["{camera}"] must be an EncodedImage with size and quality, as frames are stored small and as '
                "JPEG.",
                remedy=f"Give one such as {example}, here and to the dataset.",
            )
    return dict(decode)


def _require_suits_jpeg(camera: str, frame_spec: FrameSpec) -> None:
    if frame_spec.dtype != torch.uint8:
        raise ArgumentError(
            f"The frames of {camera!r} are {frame_spec}, as a depth map's are, and JPEG would lose all but 8 bits.",
            remedy=f"Leave it out here. {IF_TOO_DEEP}",
        )
    if frame_spec.shape[0] not in (1, 3):
        raise ArgumentError(
            f"The frames of {camera!r} have {frame_spec.shape[0]} channels, and JPEG holds one or three.",
            remedy='Give its EncodedImage mode="RGB" or mode="L", here and to the dataset.',
        )


def _portions(parts: Sequence[EpisodePart], most_frames: int, camera_of: Mapping[str, str]) -> Iterator[Portion]:
    for part in parts:
        yield from portions_of(part, most_frames, [camera_of[name] for name in part.lacking])
