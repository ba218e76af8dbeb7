"""`paimon-windows materialize`."""

from __future__ import annotations

import json
import shlex
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import click

from ..dataset.columns.encoded_image import EncodedImage
from ..deriving.running import Derived
from ..deriving.small_frames import materialize as store_frames
from ..errors import ArgumentError
from ..table.scan.episodes import Selection
from ..table.source import Source
from ..writing.commits.destination import Destination
from ..writing.commits.open_table import OpenTable
from ..writing.derived.columns import frames_column
from . import option_values
from .added_columns import AddedColumn, added_columns, added_columns_text
from .colour_cameras import colour_cameras
from .inspection.suggested_call import printed_decoder
from .options import Options, episodes_option, filter_option, json_option, location_options, place_of, repeated
from .terminal import counted, echo


@click.command()
@location_options
@click.option(
    "--size",
    metavar="224x224",
    callback=option_values.picture_size,
    help="Store all colour cameras, with this height and width.",
)
@click.option("--quality", type=click.IntRange(1, 100), default=95, show_default=True, help="That of the JPEGs.")
@repeated(
    "--image",
    "COLUMN=224x224:RGB",
    option_values.encoded_image,
    "Store this camera, with options as for warm. Add any of :fit=pad, :interpolation=nearest, :quality=90 and "
    ":rotate=false.",
)
@filter_option("--where", "Only the frames that pass this filter.")
@episodes_option
@click.option("--rank", type=int, envvar="RANK", show_envvar=True, help="This process's, among those that share it.")
@click.option("--world-size", type=int, envvar="WORLD_SIZE", show_envvar=True, help="How many share the work.")
@json_option
def materialize(rank: int | None, world_size: int | None, as_json: bool, **options: Any) -> None:
    """Store small frames in a table, so that no node or run decodes the large ones again.

    Only frames that the table lacks are stored, so the same command goes on after a kill, and catches up with new
    episodes. Under torchrun, each process takes a share.
    """
    if options["size"] is None and not options["image"]:
        raise click.UsageError("Give --size for all colour cameras, or --image for each camera.")
    decode, left_out = _decoders(options)
    if not as_json:
        for column, reason in left_out.items():
            echo(f"Column {column!r} is left out, as {reason}.")

    selected = {"where": options["where"], "episodes": options["episodes"]}
    done = store_frames(options["table"], decode, **selected, rank=rank, world_size=world_size, **place_of(options))
    columns = _stored_columns(options, decode)
    printed = {camera: printed_decoder(decoder) for camera, decoder in decode.items()}
    entries = _lerobot_entries(decode)
    if as_json:
        summary = {
            "episodes": done.episodes,
            "frames": done.frames,
            "columns": columns,
            "left_out": left_out,
            "decode": repr(printed),
            "lerobot_storage_options": entries,
        }
        echo(json.dumps(summary))
        return

    echo(f"{_outcome(done, rank, world_size)} The table now has:")
    echo(added_columns_text(columns))
    echo(f"\nA dataset reads them with\n\n    decode={printed!r}")
    if entries is not None:
        echo(f"\nand lerobot-train with\n\n    --dataset.storage_options={shlex.quote(json.dumps(entries))}")


def _outcome(done: Derived, rank: int | None, world_size: int | None) -> str:
    is_alone = world_size in (None, 1)
    amount = f"{counted(done.frames, 'frame')} of {counted(len(done.episodes), 'episode')}"
    if is_alone and done.frames:
        return f"Stored {amount}."
    if is_alone:
        return "Those frames are already stored."
    if done.frames:
        return f"Rank {rank} of {world_size} stored {amount}."
    return f"Rank {rank} of {world_size} has nothing left to store."


def _decoders(options: Options) -> tuple[dict[str, EncodedImage], dict[str, str]]:
    """By camera. Also why --size leaves out each other binary column."""
    size = options["size"]
    named: dict[str, EncodedImage] = options["image"]
    cameras: list[str] = []
    left_out: dict[str, str] = {}
    if size is not None:
        source = Source(options["table"], **place_of(options), where=options["where"], episodes=options["episodes"])
        cameras, left_out = colour_cameras(Selection(source))
    if not cameras and not named:
        reasons = "".join(f" {column!r} is none, as {reason}." for column, reason in left_out.items())
        raise ArgumentError(
            f"The table has no colour camera, so nothing was stored.{reasons}",
            remedy="`paimon-windows inspect` shows its columns.",
        )

    decode = {}
    for camera, decoder in (dict.fromkeys(cameras, EncodedImage()) | named).items():
        if not (decoder.size or size):
            raise click.UsageError(f"--image needs a size, as in {shlex.quote(camera + '=224x224')}.")
        decode[camera] = replace(decoder, size=decoder.size or size, quality=decoder.quality or options["quality"])
    return decode, {column: reason for column, reason in left_out.items() if column not in named}


def _stored_columns(options: Options, decode: Mapping[str, EncodedImage]) -> list[AddedColumn]:
    table = OpenTable.open(Destination.of(options["table"], **place_of(options)))
    names = [frames_column(table, camera, decoder)[0] for camera, decoder in decode.items()]
    return added_columns(table, names)


def _lerobot_entries(decode: Mapping[str, EncodedImage]) -> dict[str, str] | None:
    """None if `lerobot-train` cannot read those frames. It takes one size and quality, and no other option."""
    first, *_ = decode.values()
    usual = EncodedImage(size=first.size, quality=first.quality)
    if any(decoder != usual for decoder in decode.values()):
        return None
    return {"size": "x".join(map(str, first.size or ())), "quality": str(first.quality)}
