"""The public functions. Each loads its format's code only when it is called."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

from .. import arguments
from ..writing.destination import Destination
from .importer import run
from .result import Imported

Path = str | os.PathLike[str]


def import_lerobot(
    folder: Path,
    table: Any,
    *,
    append: bool = False,
    skip: Iterable[str] = (),
    catalog: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Imported:
    """Imports a LeRobot dataset of format 2.0, 2.1 or 3.0, with its tasks, fps and joint names.

    Videos are copied as they are. If the import fails or is killed, none of its frames can be read.

    Args:
        folder: The dataset's folder, which holds `meta/info.json`.
        table: A directory or URI, or `"db.table"` together with `catalog`. It is made if it is missing.
        append: Add to an existing table of the same schema and fps. The new episodes are numbered after its own.
        skip: Features to leave out.
        catalog: pypaimon catalog options, as for `Source`.
        storage_options: pypaimon storage options, as for `Source`.
    """
    from .lerobot.recording import LeRobotRecording

    destination = Destination.of(table, catalog, storage_options)
    return run(LeRobotRecording(folder, arguments.names("skip", skip)), destination, append)


def import_hdf5(
    paths: Path | Iterable[Path],
    table: Any,
    *,
    append: bool = False,
    fps: float | None = None,
    mask: str | None = None,
    skip: Iterable[str] = (),
    catalog: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Imported:
    """Imports HDF5 files with one episode each, as ALOHA writes them, or with one in each group, as robomimic does.

    Each dataset becomes a column that is named by its path. Cameras are stored as images, without loss.

    Args:
        paths: Files, or folders to search for them. They are ordered by the numbers in their names.
        table: As for `import_lerobot`, and so are `append`, `catalog` and `storage_options`.
        fps: The rate to record, if the files name none.
        mask: Import only the episodes that this mask of robomimic lists, such as `"train"`.
        skip: Datasets or groups to leave out, such as `"next_obs"`.
    """
    from .hdf5.recording import Hdf5Recording

    destination = Destination.of(table, catalog, storage_options)
    return run(
        Hdf5Recording(paths, arguments.rate("fps", fps), mask, arguments.names("skip", skip)), destination, append
    )


def import_videos(
    paths: Path | Iterable[Path],
    table: Any,
    *,
    append: bool = False,
    fps: float | None = None,
    catalog: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Imported:
    """Imports each video file as an episode, into the column `video`. The files are copied as they are.

    Args:
        paths: Files, or folders to search for them. They are ordered by the numbers in their names.
        table: As for `import_lerobot`, and so are `append`, `catalog` and `storage_options`.
        fps: The rate at which the frames were taken, in place of what the files say.
    """
    from .video.recording import VideoRecording

    destination = Destination.of(table, catalog, storage_options)
    return run(VideoRecording(paths, arguments.rate("fps", fps)), destination, append)
