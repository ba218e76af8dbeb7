"""`paimon-windows preview`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np

from ..dataset.columns.encoded_image import EncodedImage
from ..plan.hashing import derive, permute
from .lengths import with_ragged
from .options import table_options, window_arguments, window_options
from .shapes import evened
from .sheet import draw_sheet
from .target import Target, readable, table_member
from .terminal import echo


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
    windows = window_arguments(options)
    target, problems = readable(Target.of(options, decoded=False).without_bookkeeping(options["offsets"]))
    member = target.member()
    target, uneven = evened(with_ragged(target, member)[0], member)
    for problem in (*target.notes, *problems.values(), *uneven.values()):
        echo(f"Warning: {problem}", err=True)
    decoders = member.decoders | target.decode
    images = {
        name: replace(each, on_corrupt="mask") for name, each in decoders.items() if isinstance(each, EncodedImage)
    }
    if not options["offsets"] and target.keys.group_key:
        windows["frame_offsets"] = dict.fromkeys(target.columns, range(8))
    dataset = replace(target, decode=decoders | images).dataset(**windows)
    spec, bounds = table_member(dataset).spec, table_member(dataset).windows.piece_bounds()
    chosen = permute(np.arange(min(count, len(dataset))), len(dataset), derive(seed)).tolist()
    if spec.keys and count > 1:
        after = bounds.searchsorted(chosen[-1], "right")
        chosen[-1] = int(max(bounds[after - 1], bounds[after] - 1 - max(spec.reach[1], 0) // (2 * spec.stride)))
    samples = {
        "   ".join([f"Window {index}", *(f"{key} = {sample[key]!r}" for key in spec.keys)]): sample
        for index, sample in zip(chosen, dataset.__getitems__(chosen), strict=True)
    }
    legends = {
        name: target.component_names(name, frame_spec.shape)
        for name, frame_spec in member.columns.frame_specs().items()
    }
    sheet = draw_sheet(samples, spec.offsets, list(images), legends)
    try:
        sheet.save(output)
    except (OSError, ValueError) as error:
        raise click.ClickException(
            f"Cannot write {output}: {error}. Give -o a .png or .jpg in a folder that exists."
        ) from None
    echo(f"Wrote {len(samples)} windows to {output}")
