"""The first pass over some files, which reads only names and shapes, so that most faults show before any copying."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from ... import arguments, runtime
from ...errors import ArgumentError, DataError
from ..faults import BadInput
from ..intake import Intake, is_within, warn
from .attributes import AttributeColumns, plain, stated_fps
from .boundaries import ArrayEpisode, FlatArrays, episodes_in, groups_beside, has_group, split_series
from .layout import EpisodeShapes, outline
from .tree import Array, Tree, most_rows, reading

_MOST_ATTRIBUTE_BYTES = 64 << 10  # of an array's row that stands for an attribute


class ArrayFile:
    """A file's episodes, and what each has, without what is skipped."""

    def __init__(self, tree: Tree, episodes_by: str | None, is_skipped: Callable[[str], bool]):
        self.tree = tree
        self._is_skipped = is_skipped
        self.episodes = episodes_in(tree, episodes_by)
        self.is_one_episode = self.episodes == [ArrayEpisode(tree.path, 0)]

    def arrays(self, episode: ArrayEpisode) -> dict[str, Array]:
        if episode.rows is None:
            return self.tree.arrays(episode.group, self._is_skipped)
        return self._flat.series

    def videos(self, episode: ArrayEpisode) -> dict[str, Path]:
        """By camera. A camera that is also an array is taken from the array."""
        wanted = {}
        for camera, path in self.tree.videos(episode.place).items():
            is_skipped = self._is_skipped("videos") or self._is_skipped(camera)
            if not is_skipped and camera not in self.arrays(episode):
                wanted[camera] = path
        return wanted

    def attributes(self, episode: ArrayEpisode) -> dict[str, Any]:
        """Where episodes are ranges of rows, the arrays that have a row for each episode stand for attributes."""
        if episode.rows is None:
            stored = self.tree.attributes(episode.group)
        else:
            stored = {
                name.removeprefix("meta/"): each.read(episode.place, episode.place + 1)[0]
                for name, each in self._by_episode.items()
            }
        return {name: plain(value) for name, value in stored.items() if not self._is_skipped(name)}

    @cached_property
    def own_attributes(self) -> dict[str, Any]:
        groups = [group for group in ("data", "meta") if has_group(self.tree, group)]
        stored: dict[str, object] = {}
        for group in (*groups, ""):
            stored.update(self.tree.attributes(group))
        return {name: plain(value) for name, value in stored.items()}

    @cached_property
    def masks(self) -> dict[str, set[str]]:
        """robomimic's masks, each with the names of its groups."""
        if self.is_one_episode or not has_group(self.tree, "mask") or self._is_skipped("mask"):
            return {}
        masks = {}
        for name, array in self.tree.arrays("mask").items():
            try:
                groups = plain(array.whole().reshape(-1))
                if any(isinstance(group, list | dict) for group in groups):
                    raise BadInput("is no list of names")
            except BadInput as fault:
                raise DataError(
                    f"{self.tree.path}: the mask {name!r} {fault}.", remedy="Leave it out with --skip mask."
                ) from None
            masks[name] = set(groups)
        return masks

    @property
    def left_out(self) -> list[str]:
        if self.episodes and self.episodes[0].rows is not None:
            return [name for name in self._flat.others if name not in self._by_episode]
        return [name for name in groups_beside(self.tree, self.episodes) if not self._is_skipped(name)]

    @cached_property
    def _flat(self) -> FlatArrays:
        def is_skipped(name: str) -> bool:
            return self._is_skipped(name) or self._is_skipped(name.removeprefix("data/"))

        frames = sum(len(episode.rows or ()) for episode in self.episodes)
        return split_series(self.tree.arrays("", is_skipped), frames, self.tree.path)

    @cached_property
    def _by_episode(self) -> dict[str, Array]:
        """The arrays that have a small row for each episode."""
        found = {}
        for name, array in self._flat.others.items():
            if array.shape[:1] == (len(self.episodes),) and array.row_bytes <= _MOST_ATTRIBUTE_BYTES:
                found[name] = array
        return found


class ArrayFiles:
    """The wanted episodes of all files, by their places. A file that cannot be read counts as one."""

    def __init__(
        self, tree_class: type[Tree], intake: Intake, fps: float | None, mask: str | None, episodes_by: str | None
    ):
        self.tree_class = tree_class
        self._intake = intake
        self._mask = mask
        self._episodes_by = episodes_by
        self.fps = fps
        self._fps_origin = "--fps (fps=)"
        self.outlines: dict[int, EpisodeShapes] = {}
        self.attribute_columns = AttributeColumns()
        self.file_attributes: dict[Path, dict[str, Any]] = {}  # of the files that hold several episodes
        self.masks: dict[Path, dict[str, set[str]]] = {}
        self.cameras: dict[str, None] = {}  # those in videos, as an ordered set
        self.left_out: dict[str, None] = {}  # an ordered set
        self.used_skips: set[str] = set()
        self.count = 0  # of the episodes so far, wanted or not

    @contextmanager
    def opened(self, path: Path) -> Iterator[ArrayFile]:
        with reading(f"The file {path}", self.tree_class.format), closing(self.tree_class(path)) as tree:
            yield ArrayFile(tree, self._episodes_by, self._is_skipped)

    def _is_skipped(self, name: str) -> bool:
        found = [each for each in self._intake.skip if is_within(name, each)]
        self.used_skips.update(found)
        return bool(found)

    def read(self, paths: Mapping[Path, str]) -> None:
        last_wanted = max(self._intake.wanted or [math.inf])
        unread: list[DataError] = []  # of files on whose episodes the wanted numbers depend
        with runtime.progress("Reading the layout", len(paths), "files") as bar:
            for path in paths:
                if self.count > last_wanted:
                    break
                first = self.count
                try:
                    with self.opened(path) as file:
                        self._add(file)
                except DataError as error:
                    if self.count > first:  # the file was read, and one of its episodes has ended the import
                        raise
                    self.count += 1
                    if self._intake.wants(first):
                        self._intake.fail(first, error)
                    if self._intake.wanted and first < last_wanted:
                        unread.append(error)
                bar.update(1)
        if unread and self.file_attributes:
            raise DataError(
                f"{unread[0].cause} These files hold several episodes each, so without it nothing says which ones "
                "--episodes (episodes=) names.",
                remedy=f"{unread[0].remedy} Or give only the other files.",
            )

    def _add(self, file: ArrayFile) -> None:
        path = file.tree.path
        episodes = self._in_mask(file)
        # These are read before the episodes are counted, so that a failure is the file's.
        self.masks[path] = file.masks
        attributes = file.own_attributes
        left_out = file.left_out

        numbered = dict(enumerate(episodes, self.count))
        wanted = [number for number in numbered if self._intake.wants(number)]
        if wanted:
            self._note_fps(stated_fps(attributes), path)
            self.left_out |= dict.fromkeys(left_out)
            if not file.is_one_episode:
                self.file_attributes[path] = attributes
        self.count += len(episodes)
        for number in wanted:
            with self._intake.reading(number), reading(numbered[number], file.tree.format):
                self._add_episode(file, number, numbered[number])

        has_seen_all = self._mask is None and len(wanted) == len(episodes)
        if episodes and has_seen_all:
            frames = sum(self.outlines[number].length for number in numbered if number in self.outlines)
            self._warn_of_other_total(file, frames)
            self._warn_of_spare_rows(file)

    def _add_episode(self, file: ArrayFile, number: int, episode: ArrayEpisode) -> None:
        found = outline(episode, file.arrays(episode))
        attributes = file.attributes(episode)
        if attributes.get("num_samples", found.length) != found.length:
            raise DataError(
                f"{episode} has {found.length:,} frames, but its attribute num_samples is {attributes['num_samples']}.",
                remedy="Correct that, or copy the file again.",
            )
        if found.length:
            self.outlines[number] = found
            self.attribute_columns.note(attributes)
            self.cameras |= dict.fromkeys(file.videos(episode))
        else:
            self._intake.skipped[number] = f"{episode} has no frames."

    def _warn_of_other_total(self, file: ArrayFile, frames: int) -> None:
        is_robomimic = file.episodes[-1].group.startswith("data/")
        stated = file.own_attributes.get("total", frames)
        if is_robomimic and stated != frames:
            warn(
                f"The {len(file.episodes):,} episodes of {file.tree.path} have {frames:,} frames, but its attribute "
                f"total is {stated}. Unless episodes were removed on purpose, some are missing."
            )

    def _warn_of_spare_rows(self, file: ArrayFile) -> None:
        last = file.episodes[-1]
        if not last.rows:
            return
        spare = most_rows(file.arrays(last)) - last.rows.stop
        if spare > 0:
            warn(
                f"The last {spare:,} rows of {file.tree.path} belong to no episode, as after an interrupted "
                "recording, and are left out. To keep them, add their end to the list of the episodes' ends."
            )

    def _in_mask(self, file: ArrayFile) -> list[ArrayEpisode]:
        mask = self._mask
        path = file.tree.path
        if mask is None:
            return file.episodes
        if mask not in file.masks:
            raise ArgumentError(
                f"{path} has no mask {mask!r}. Its masks: {arguments.listing(file.masks)}.",
                remedy=arguments.nearest_or(mask, file.masks, "Name one of those."),
            )
        groups = {group_name(episode) for episode in file.episodes}
        missing = sorted(file.masks[mask] - groups, key=str)
        if missing:
            raise DataError(
                f"Episode {missing[0]} is in the mask {mask!r} of {path}, but not in its data.",
                remedy="Correct the mask.",
            )
        return [episode for episode in file.episodes if group_name(episode) in file.masks[mask]]

    def _note_fps(self, stated: float | None, path: Path) -> None:
        if stated is None:
            return
        if self.fps is None:
            self.fps = stated
            self._fps_origin = str(path)
        elif not math.isclose(stated, self.fps, rel_tol=1e-5):
            raise DataError(
                f"{path} was recorded at {stated:g} fps, but {self._fps_origin} says {self.fps:g}.",
                remedy="A table has one fps: leave out --fps, or import such files apart.",
            )


def group_name(episode: ArrayEpisode) -> str:
    return episode.group.rpartition("/")[2]
