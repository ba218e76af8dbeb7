"""The public functions. Each loads its format's code only when it is called."""

from __future__ import annotations

import os
import pathlib
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from .. import arguments
from ..writing.commits.destination import Destination
from .importer import Input, run
from .intake import Intake
from .paths import find_files
from .reshaping.options import Features, Reshaping
from .result import Imported

if TYPE_CHECKING:
    from .arrays.tree import Tree

Path = str | os.PathLike[str]


def import_lerobot(
    folder: Path,
    table: Any,
    *,
    append: bool = False,
    skip: Iterable[str] = (),
    catalog: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    episodes: Iterable[int] | None = None,
    on_error: str = "error",
    rename: Mapping[str, str] | None = None,
    follow_links: bool = False,
    fps: float | None = None,
    tasks_from: str | None = None,
    features: Features | None = None,
    videos: Iterable[str] = (),
    video_options: Mapping[str, Any] | None = None,
    again: bool = False,
) -> Imported:
    """Imports a LeRobot dataset of format 2.0, 2.1 or 3.0, with its tasks, fps and joint names.

    Videos are copied as they are. If the import fails or is killed, none of its frames can be read.

    Args:
        folder: The dataset's folder, which holds `meta/info.json`. Or `hf://datasets/OWNER/NAME`, perhaps with
            `@REVISION`, of which huggingface_hub downloads the files that `episodes` need.
        table: A directory or URI, or `"db.table"` together with `catalog`. It is made if it is missing.
        append: Add to an existing table of the same schema and fps. The new episodes are numbered after its own.
            Those that it has already, or that were deleted from it, are left out and listed in `Imported.skipped`.
        skip: Features to leave out.
        catalog: pypaimon catalog options, as for `Source`.
        storage_options: pypaimon storage options, as for `Source`.
        episodes: Import only those with these numbers. The others' files need not be there.
        on_error: With `"skip"`, episodes that cannot be read are left out, and `Imported.skipped` says why.
        rename: New names for columns, by their names in the input.
        follow_links: Allow links that lead out of the folder.
        fps: The table's rate. If the frames have another, each tick of an even clock gets the latest at its time. It
            is needed if the folder's timestamps contradict its fps, and says which of the two is right.
        tasks_from: `"rows"` or `"list"`: which to believe, if the rows and the list of episodes disagree on a task.
        features: New columns, each made of an old one or of a list of them, end to end. They take their place.
            `"task"` makes a column of text the instruction.
        videos: Cameras of 8-bit RGB to encode as video.
        video_options: For that encoder, as for an `EpisodeWriter`.
        again: Append all episodes, also those that the table has had.
    """
    from .lerobot.importing.recording import LeRobotInput

    arguments.choice("follow_links", follow_links, (True, False))
    arguments.choice("tasks_from", tasks_from, (None, "rows", "list"))
    asked = Reshaping.of(features, fps, videos, video_options)
    destination = Destination.of(table, catalog, storage_options)
    intake = Intake(episodes, on_error, rename, skip, again)
    open_input = partial(LeRobotInput, folder, follow_links, fps=asked.fps, tasks_from=tasks_from)
    return run(open_input, intake, destination, append, asked)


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
    episodes: Iterable[int] | None = None,
    on_error: str = "error",
    rename: Mapping[str, str] | None = None,
    channels: str | None = None,
    episodes_by: str | None = None,
    features: Features | None = None,
    videos: Iterable[str] = (),
    video_options: Mapping[str, Any] | None = None,
    again: bool = False,
) -> Imported:
    """Imports HDF5 files, in which an episode is a file (ALOHA), a group (robomimic) or a range of rows (D4RL).

    Each dataset becomes a column that is named by its path. Cameras are stored as images.

    Args:
        paths: Files, or folders to search for them. They are ordered by the numbers in their names.
        table: As for `import_lerobot`, and so are `append`, `catalog`, `storage_options`, `on_error`, `rename`,
            `features`, `videos`, `video_options` and `again`.
        fps: The table's rate. If the files state another, or their array `timestamp` shows one, each tick of an even
            clock gets the latest frame at its time.
        mask: Import only the episodes that this mask of robomimic lists, such as `"train"`.
        skip: Datasets, groups or attributes to leave out, such as `"next_obs"`.
        episodes: Import only those at these places in the order of import, counted from 0.
        channels: `"rgb"` or `"bgr"`: the order in which the pictures' channels decode. The table reads as RGB.
            ALOHA's compressed cameras need it.
        episodes_by: What an episode is, if not what the import finds: `"file"`, `"groups"`, or the path of a dataset
            that lists the episodes' ends or lengths, flags their last or first frames, or numbers them.
    """
    from .arrays import hdf5

    asked = Reshaping.of(features, fps, videos, video_options)
    destination = Destination.of(table, catalog, storage_options)
    intake = Intake(episodes, on_error, rename, skip, again)
    found = find_files(paths, hdf5.SUFFIXES)
    open_input = partial(_array_input, found, hdf5.Hdf5Tree, asked.fps, mask, channels, episodes_by)
    return run(open_input, intake, destination, append, asked)


def import_zarr(
    paths: Path | Iterable[Path],
    table: Any,
    *,
    append: bool = False,
    fps: float | None = None,
    skip: Iterable[str] = (),
    catalog: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    episodes: Iterable[int] | None = None,
    on_error: str = "error",
    rename: Mapping[str, str] | None = None,
    channels: str | None = None,
    episodes_by: str | None = None,
    features: Features | None = None,
    videos: Iterable[str] = (),
    video_options: Mapping[str, Any] | None = None,
    again: bool = False,
) -> Imported:
    """Imports Zarr stores of version 2 or 3, such as the replay buffers of Diffusion Policy and UMI.

    Each array in `data/` becomes a column. So does each camera in a folder `videos` beside the store.

    Args:
        paths: Stores, as folders or `.zarr.zip` files, or folders to search for them.
        table: As for `import_hdf5`, and so are the other arguments.
    """
    from .arrays import zarr

    asked = Reshaping.of(features, fps, videos, video_options)
    destination = Destination.of(table, catalog, storage_options)
    intake = Intake(episodes, on_error, rename, skip, again)
    found = find_files(paths, zarr.SUFFIXES, zarr.is_store)
    open_input = partial(_array_input, found, zarr.ZarrTree, asked.fps, None, channels, episodes_by)
    return run(open_input, intake, destination, append, asked)


def _array_input(
    found: Mapping[pathlib.Path, str],
    tree_class: type[Tree],
    fps: float | None,
    mask: str | None,
    channels: str | None,
    episodes_by: str | None,
    intake: Intake,
) -> Input:
    from .arrays.files import ArrayFiles
    from .arrays.recording import ArrayInput

    channels = _channels(channels)
    if episodes_by is not None:
        (episodes_by,) = arguments.names("episodes_by", [episodes_by])
        episodes_by = episodes_by.strip("/")
    files = ArrayFiles(tree_class, intake, fps, mask, episodes_by)
    return ArrayInput(found, files, channels, intake)


def _channels(channels: str | None) -> str | None:
    if isinstance(channels, str):
        channels = channels.lower()
    arguments.choice("channels", channels, (None, "rgb", "bgr"))
    return channels


def _lasting(paths: Path | Iterable[Path]) -> object:
    """An import may have to go through them twice."""
    if isinstance(paths, Iterator):
        return list(paths)
    return paths


def import_rosbag(
    paths: Path | Iterable[Path],
    table: Any,
    *,
    clock: str | None = None,
    append: bool = False,
    skip: Iterable[str] = (),
    catalog: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    episodes: Iterable[int] | None = None,
    on_error: str = "error",
    rename: Mapping[str, str] | None = None,
    times: str = "auto",
    channels: str | None = None,
    fps: float | None = None,
    features: Features | None = None,
    videos: Iterable[str] = (),
    video_options: Mapping[str, Any] | None = None,
    again: bool = False,
) -> Imported:
    """Imports each bag of ROS 1 or 2, or each MCAP file, as an episode. Every topic keeps its own rate.

    The table has a frame for each message of `clock`. Each other topic gets a table beside it, which the call in the
    result joins by time.

    Args:
        paths: Bags, or folders to search for them. They are ordered by the numbers in their names.
        table: As for `import_hdf5`, and so are `append`, `catalog`, `storage_options`, `episodes`, `on_error`,
            `features`, `videos`, `video_options` and `again`. A topic that `features` or `videos` names gives its
            latest value at each frame.
        clock: The topic whose messages are the frames. By default the table's, or else the first camera.
        skip: Topics or columns to leave out.
        rename: New names for topics or columns.
        times: `"header"` for the messages' own stamps, `"log"` for the times at which the bag received them, or
            `"auto"` for the stamps of each topic whose stamps are sound.
        channels: `"rgb"` or `"bgr"`, for pictures whose encoding does not name its channels, such as `8UC3`.
        fps: Puts the frames on an even clock, each with the latest message of `clock` at its time.
    """
    from .rosbag.recording import BagInput

    arguments.choice("times", times, ("auto", "header", "log"))
    asked = Reshaping.of(features, fps, videos, video_options)
    destination = Destination.of(table, catalog, storage_options)
    intake = Intake(episodes, on_error, rename, skip, again)
    open_input = partial(BagInput, _lasting(paths), clock, times, _channels(channels), destination)
    return run(open_input, intake, destination, append, asked)


def import_videos(
    paths: Path | Iterable[Path],
    table: Any,
    *,
    append: bool = False,
    fps: float | None = None,
    catalog: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    skip: Iterable[str] = (),
    episodes: Iterable[int] | None = None,
    on_error: str = "error",
    rename: Mapping[str, str] | None = None,
    features: Features | None = None,
    videos: Iterable[str] = (),
    video_options: Mapping[str, Any] | None = None,
    again: bool = False,
) -> Imported:
    """Imports each video file as an episode, into the column `video`. The files are copied as they are.

    Args:
        paths: Files, or folders to search for them. They are ordered by the numbers in their names.
        table: As for `import_hdf5`, and so are the other arguments.
        fps: The table's rate. If a file's times show another, each tick of an even clock points to the latest frame.
            If those times are wrong, `skip=["timestamp"]` keeps all frames, and takes them to be at this rate.
    """
    from .video.recording import VideoInput

    asked = Reshaping.of(features, fps, videos, video_options)
    destination = Destination.of(table, catalog, storage_options)
    intake = Intake(episodes, on_error, rename, skip, again)
    return run(partial(VideoInput, _lasting(paths), asked.fps), intake, destination, append, asked)
