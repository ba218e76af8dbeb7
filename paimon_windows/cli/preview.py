"""`paimon-windows preview`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np

from ..dataset.columns.encoded_image import EncodedImage
from ..dataset.window_dataset import WindowDataset
from ..plan.hashing import derive, permute
from .drawing.contact_sheet import draw_contact_sheet
from .inspection.uneven_images import with_even_images
from .inspection.uneven_lists import with_even_lists
from .options import table_options, window_arguments, window_options
from .target import Target, readable, table_member
from .terminal import echo

_DEFAULT_OFFSETS = range(8)


@click.command()
@table_options
@window_options(boundary="pad")
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), default="sheet.png", show_default=True)
@click.option("-n", "--count", type=click.IntRange(1, 64), default=4, show_default=True, help="Windows to draw.")
@click.option("--seed", type=int, default=0, show_default=True, help="Chooses the windows.")
def preview(output: Path, count: int, seed: int, **options: Any) -> None:
    """Draw sample windows into a picture.

    Images become film strips and numbers become plots, with padding in red. The last window drawn is near the end of
    an episode. Without --offsets, every column has the frames 0..7. Bookkeeping columns, such as index and timestamp,
    are drawn only if --columns or --offsets names them.
    """
    target = Target.of(options, decoded=False).without_bookkeeping(wanted=options["offsets"])
    target, unreadable = readable(target)
    member = target.member()
    target, _ = with_even_lists(target, member)
    target, uneven_images = with_even_images(target, member)
    for problem in (*target.notes, *unreadable.values(), *uneven_images.values()):
        echo(f"Warning: {problem}", err=True)

    # A bad image is drawn as padding, and does not stop the command.
    decoders = member.decoders | target.decode
    images = {
        name: replace(decoder, on_corrupt="mask")
        for name, decoder in decoders.items()
        if isinstance(decoder, EncodedImage)
    }
    windows = window_arguments(options)
    if not options["offsets"] and target.keys.group_key:
        windows["frame_offsets"] = dict.fromkeys(target.columns, _DEFAULT_OFFSETS)
    dataset = replace(target, decode=decoders | images).dataset(**windows)

    spec = table_member(dataset).spec
    chosen = _choose_windows(dataset, count, seed)
    samples = {}
    for index, sample in zip(chosen, dataset.__getitems__(chosen), strict=True):
        keys = [f"{key} = {sample[key]!r}" for key in spec.keys]
        title = "   ".join([f"Window {index}", *keys])
        samples[title] = sample
    legends = {
        name: target.component_names(name, frame_spec.shape)
        for name, frame_spec in member.columns.frame_specs().items()
    }
    sheet = draw_contact_sheet(samples, spec.offsets, list(images), legends)
    try:
        sheet.save(output)
    except (OSError, ValueError) as error:
        raise click.ClickException(
            f"Cannot write {output}: {error}. Give -o a .png or .jpg in a folder that exists."
        ) from None
    echo(f"Wrote {len(samples)} windows to {output}")


def _choose_windows(dataset: WindowDataset, count: int, seed: int) -> list[int]:
    """Windows at random. The last of several is moved towards the end of its episode, to show the padding there."""
    places = np.arange(min(count, len(dataset)))
    chosen: list[int] = permute(places, len(dataset), derive(seed)).tolist()
    member = table_member(dataset)
    spec = member.spec
    if spec.keys and count > 1:
        bounds = member.windows.piece_bounds()
        next_piece = bounds.searchsorted(chosen[-1], "right")
        first_window = bounds[next_piece - 1]
        last_window = bounds[next_piece] - 1
        frames_ahead = max(spec.reach[1], 0)
        half_a_window = frames_ahead // (2 * spec.stride)
        chosen[-1] = int(max(first_window, last_window - half_a_window))
    return chosen
