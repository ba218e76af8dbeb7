"""Writes a Paimon table of frames from video files. It needs the project's [video] extra.

python scripts/write_table.py warehouse videos.frames a.mp4 b.avi --size 224 224
"""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from itertools import count, islice
from pathlib import Path

import av
import click
import pyarrow as pa
from PIL import Image

from paimon_windows.table.writing import append

_FRAMES_PER_FILE = 1000


def read_video(path: Path) -> Iterator[Image.Image]:
    with av.open(str(path)) as container:
        for frame in container.decode(video=0):
            yield frame.to_image()


def encode(image: Image.Image, kind: str, quality: int = 80) -> bytes:
    encoded = io.BytesIO()
    image.save(encoded, kind, quality=quality)
    return encoded.getvalue()


def _parts(videos: Sequence[Path], size: tuple[int, int] | None, kind: str, inline: bool) -> Iterator[pa.Table]:
    for episode, path in enumerate(videos):
        frames = (encode(image.resize(size[::-1]) if size else image, kind) for image in read_video(path))
        for first in count(0, _FRAMES_PER_FILE):
            images = list(islice(frames, _FRAMES_PER_FILE))
            if not images:
                break
            yield pa.table(
                {
                    "episode_index": [episode] * len(images),
                    "frame_index": range(first, first + len(images)),
                    "image": pa.array(images, pa.binary() if inline else pa.large_binary()),
                    "video": [path.name] * len(images),
                }
            )


@click.command()
@click.argument("warehouse", type=click.Path(file_okay=False, path_type=Path))
@click.argument("name", metavar="DB.TABLE")
@click.argument("videos", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--size", type=(click.IntRange(1), click.IntRange(1)), metavar="H W", help="Resize the frames.")
@click.option("--format", "kind", type=click.Choice(["jpeg", "png"]), default="jpeg", show_default=True)
@click.option("--inline", is_flag=True, help="Keep images in the data files, and not in a BLOB column.")
def main(
    warehouse: Path, name: str, videos: Sequence[Path], size: tuple[int, int] | None, kind: str, inline: bool
) -> None:
    """Write a new table with one episode for each of VIDEOS."""
    database, _, table = name.partition(".")
    if not database or not table:
        raise click.BadParameter("it must be a database and a table, such as videos.frames.", param_hint="DB.TABLE")
    if (warehouse / f"{database}.db" / table / "snapshot").exists():
        raise click.ClickException(f"{name} already has rows. Name a new table.")
    try:
        click.echo(append(warehouse, name, _parts(videos, size, kind, inline)))
    except av.FFmpegError as error:
        raise click.ClickException(f"A video cannot be read, so nothing was committed: {error}") from None


if __name__ == "__main__":
    main()
