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
from ..intake import Intake, is_within, warn
from .attributes import AttributeColumns, plain, stated_fps
from .boundaries import ArrayEpisode, episodes_in, groups_beside, has, series_of
from .layout import EpisodeShapes, outline
from .tree import Array, Tree, reading


class ArrayFile:
    """A file's episodes, and what each has, without what is skipped."""

    def __init__(self, tree: Tree, episodes_by: str | None, is_skipped: Callable[[str], bool]):
        self.tree, self._is_skipped = tree, is_skipped
        self.episodes = episodes_in(tree, episodes_by)
        self.is_one_episode = self.episodes == [ArrayEpisode(tree.path, 0)]

    def arrays(self, episode: ArrayEpisode) -> dict[str, Array]:
        return self.tree.arrays(episode.group, self._is_skipped) if episode.rows is None else self._flat[0]

    def videos(self, episode: ArrayEpisode) -> dict[str, Path]:
        """A camera that is also an array is taken from that."""
        found = self.tree.videos(episode.place).items()
        wanted = {name: path for name, path in found if not (self._is_skipped("videos") or self._is_skipped(name))}
        return {name: path for name, path in wanted.items() if name not in self.arrays(episode)}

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
        groups = [group for group in ("data", "meta") if has(self.tree, group) and self.tree.is_group(group)]
        return {name: plain(value) for group in (*groups, "") for name, value in self.tree.attributes(group).items()}

    @cached_property
    def masks(self) -> dict[str, set[str]]:
        """robomimic's, each with the names of its groups."""
        if (
            self.is_one_episode
            or not (has(self.tree, "mask") and self.tree.is_group("mask"))
            or self._is_skipped("mask")
        ):
            return {}
        masks = {}
        for name, array in self.tree.arrays("mask", lambda name: False).items():
            try:
                masks[name] = set(plain(array.whole().reshape(-1)))
            except ValueError as fault:
                raise DataError(
                    f"{self.tree.path}: the mask {name!r} {fault}.", remedy="Leave it out with --skip mask."
                ) from None
        return masks

    @property
    def left_out(self) -> list[str]:
        if self.episodes and self.episodes[0].rows is not None:
            return [name for name in self._flat[1] if name not in self._by_episode]
        return [name for name in groups_beside(self.tree, self.episodes) if not self._is_skipped(name)]

    @cached_property
    def _flat(self) -> tuple[dict[str, Array], dict[str, Array]]:
        arrays = self.tree.arrays(
            "", lambda name: self._is_skipped(name) or self._is_skipped(name.removeprefix("data/"))
        )
        return series_of(arrays, sum(len(episode.rows or ()) for episode in self.episodes), self.tree.path)

    @cached_property
    def _by_episode(self) -> dict[str, Array]:
        found = self._flat[1].items()
        return {
            name: each for name, each in found if each.shape[:1] == (len(self.episodes),) and each.row_bytes <= 1 << 16
        }


class ArrayFiles:
    """The wanted episodes of all files, by their places. A file that cannot be read counts as one."""

    def __init__(self, kind: type[Tree], intake: Intake, fps: float | None, mask: str | None, episodes_by: str | None):
        self.kind, self._intake, self._mask, self._episodes_by = kind, intake, mask, episodes_by
        self.fps, self._fps_origin = fps, "--fps (fps=)"
        self.outlines: dict[int, EpisodeShapes] = {}
        self.attribute_columns = AttributeColumns()
        self.file_attributes: dict[Path, dict[str, Any]] = {}  # of those that hold several episodes
        self.masks: dict[Path, dict[str, set[str]]] = {}
        self.cameras: dict[str, None] = {}  # in videos
        self.left_out: dict[str, None] = {}
        self.used_skips: set[str] = set()
        self.count = 0  # of the episodes so far, wanted or not

    @contextmanager
    def opened(self, path: Path) -> Iterator[ArrayFile]:
        with reading(f"The file {path}", self.kind.format), closing(self.kind(path)) as tree:
            yield ArrayFile(tree, self._episodes_by, self._is_skipped)

    def _is_skipped(self, name: str) -> bool:
        self.used_skips.update(found := [each for each in self._intake.skip if is_within(name, each)])
        return bool(found)

    def read(self, paths: Mapping[Path, str]) -> None:
        last, unread = max(self._intake.wanted or [math.inf]), []
        with runtime.progress("Reading the layout", len(paths), "files") as bar:
            for path in (path for path in paths if self.count <= last):
                first = self.count
                try:
                    with self.opened(path) as file:
                        self._add(file)
                except DataError as error:
                    if self.count > first:  # it is an episode's, and ends the import
                        raise
                    self.count += 1
                    if self._intake.wants(first):
                        self._intake.fail(first, error)
                    if self._intake.wanted and first < last:
                        unread.append(error)
                bar.update(1)
        if unread and self.file_attributes:
            raise DataError(
                f"{unread[0]} These files hold several episodes each, so without it nothing says which ones "
                "--episodes (episodes=) names.",
                remedy="Give only the other files.",
            )

    def _add(self, file: ArrayFile) -> None:
        path, episodes = file.tree.path, self._in_mask(file)
        self.masks[path], attributes, left_out = file.masks, file.own_attributes, file.left_out
        numbered = dict(enumerate(episodes, self.count))
        if any(map(self._intake.wants, numbered)):
            self._note_fps(stated_fps(attributes), path)
            self.left_out |= dict.fromkeys(left_out)
            self.file_attributes |= {} if file.is_one_episode else {path: attributes}
        self.count += len(episodes)
        for number in filter(self._intake.wants, numbered):
            with self._intake.reading(number), reading(numbered[number], file.tree.format):
                self._add_episode(file, number, numbered[number])
        if (
            self._mask is None
            and episodes
            and all(number in self.outlines or number in self._intake.skipped for number in numbered)
        ):
            self._check_total(file, sum(self.outlines[number].length for number in numbered if number in self.outlines))

    def _add_episode(self, file: ArrayFile, number: int, episode: ArrayEpisode) -> None:
        found, attributes = outline(episode, file.arrays(episode)), file.attributes(episode)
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

    def _check_total(self, file: ArrayFile, frames: int) -> None:
        last, path = file.episodes[-1], file.tree.path
        if last.group.startswith("data/") and (stated := file.own_attributes.get("total", frames)) != frames:
            warn(
                f"The {len(file.episodes):,} episodes of {path} have {frames:,} frames, but its attribute total is "
                f"{stated}. Unless episodes were removed on purpose, some are missing."
            )
        rows = (
            max((array.shape[0] for array in file.arrays(last).values() if array.shape), default=0) if last.rows else 0
        )
        if last.rows and rows > last.rows.stop:
            warn(
                f"The last {rows - last.rows.stop:,} rows of {path} belong to no episode, as after an interrupted "
                "recording, and are left out. To keep them, add their end to the list of the episodes' ends."
            )

    def _in_mask(self, file: ArrayFile) -> list[ArrayEpisode]:
        mask, path = self._mask, file.tree.path
        if mask is None:
            return file.episodes
        if mask not in file.masks:
            known = f"{arguments.listing(file.masks)}.{arguments.suggestion(mask, file.masks)}"
            raise ArgumentError(f"{path} has no mask {mask!r}. Its masks: {known}")
        if missing := sorted(file.masks[mask] - set(map(group_name, file.episodes)), key=str):
            raise DataError(
                f"Episode {missing[0]} is in the mask {mask!r} of {path}, but not in its data.",
                remedy="Correct the mask.",
            )
        return [episode for episode in file.episodes if group_name(episode) in file.masks[mask]]

    def _note_fps(self, stated: float | None, path: Path) -> None:
        if stated and self.fps is None:
            self.fps, self._fps_origin = stated, str(path)
        elif stated and self.fps and not math.isclose(stated, self.fps, rel_tol=1e-5):
            raise DataError(
                f"{path} was recorded at {stated:g} fps, but {self._fps_origin} says {self.fps:g}. A table has one "
                "fps: leave out --fps, or import such files apart."
            )


def group_name(episode: ArrayEpisode) -> str:
    return episode.group.rpartition("/")[2]
