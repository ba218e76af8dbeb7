"""The first pass over some files, which reads only names and shapes, so that most faults show before any copying."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from ... import arguments, runtime
from ...errors import ArgumentError, DataError
from ..faults import BadInput
from ..intake import Intake, is_within, warn
from .attributes import AttributeColumns, plain, stated_fps
from .boundaries import ArrayEpisode, FlatArrays, episodes_in, names_beside, split_series
from .channels import ChannelEvidence
from .instructions import instruction_in
from .layout import BOOKKEEPING, EpisodeShapes, outline
from .tree import Array, IsSkipped, Tree, has_group, joined, most_rows, reading

_MOST_ATTRIBUTE_BYTES = 64 << 10  # of an array's row that stands for an attribute


class ArrayFile:
    """A file's episodes, and what each has, without what is skipped."""

    def __init__(self, tree: Tree, episodes_by: str | None, is_skipped: IsSkipped):
        self.tree = tree
        self._is_skipped = is_skipped
        self.episodes, self.marks = episodes_in(tree, episodes_by, is_skipped)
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
            stored = dict(self.tree.attributes(episode.group))
        else:
            stored = {}
            for name, array in self._by_episode.items():
                row = 0 if array.is_one_text else episode.place
                stored[name.removeprefix("meta/")] = array.read(row, row + 1)[0]
        return {name: plain(value) for name, value in stored.items() if not self._is_skipped(name)}

    def inner_attributes(self, episode: ArrayEpisode) -> dict[str, Any]:
        """Those of its arrays and of the groups between, by their paths."""
        top = episode.group
        if episode.rows is not None and self._flat.is_in_data:
            top = "data"
        nodes: dict[str, None] = {}  # an ordered set
        for name in self.arrays(episode):
            while name:
                nodes[name] = None
                name = name.rpartition("/")[0]
        found = {}
        for node in nodes:
            for key, value in self.tree.attributes(joined(top, node)).items():
                found[f"{node}/{key}"] = plain(value)
        return found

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
        return [name for name in names_beside(self.tree, self.episodes) if not self._is_skipped(name)]

    @cached_property
    def _flat(self) -> FlatArrays:
        def is_skipped(name: str) -> bool:
            return self._is_skipped(name) or self._is_skipped(name.removeprefix("data/"))

        frames = sum(len(episode.rows or ()) for episode in self.episodes)
        return split_series(self.tree.arrays("", is_skipped), frames, self.tree.path)

    @cached_property
    def _by_episode(self) -> dict[str, Array]:
        """The arrays that have a small row for each episode, or one text for all."""
        found = {}
        for name, array in self._flat.others.items():
            has_row_for_each = array.shape[:1] == (len(self.episodes),)
            if (has_row_for_each or array.is_one_text) and array.row_bytes <= _MOST_ATTRIBUTE_BYTES:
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
        self.is_fps_given = fps is not None
        self.rates: dict[Path, float] = {}  # of the files that state one
        self.outlines: dict[int, EpisodeShapes] = {}
        self.attribute_columns = AttributeColumns()
        self.file_attributes: dict[Path, dict[str, Any]] = {}  # of the files that hold several episodes
        self.masks: dict[Path, dict[str, set[str]]] = {}
        self.cameras: dict[str, None] = {}  # those in videos, as an ordered set
        self.left_out: dict[str, None] = {}  # an ordered set
        self.unkept: dict[str, None] = {}  # what only describes the arrays, as an ordered set
        self.channels = ChannelEvidence()
        self.instruction_origins: dict[str, None] = {}  # the attributes that have some episode's, as an ordered set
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
            if file.marks:
                self._intake.note_once(
                    f"The episodes are as {arguments.listing(file.marks)} marks them. --episodes-by file "
                    "(episodes_by=) takes a file for one episode."
                )
            if not file.is_one_episode:
                self.file_attributes[path] = attributes
        self.count += len(episodes)
        for number in wanted:
            with self._intake.reading(number), reading(numbered[number], file.tree.format):
                self._add_episode(file, number, numbered[number])

        has_seen_all = self._mask is None and len(wanted) == len(episodes)
        checks_total = "total" in attributes and not self._is_skipped("total")
        if episodes and has_seen_all:
            if checks_total:
                self._check_total(file, [self.outlines[number] for number in numbered if number in self.outlines])
            self._warn_of_spare_rows(file)

    def _add_episode(self, file: ArrayFile, number: int, episode: ArrayEpisode) -> None:
        arrays = file.arrays(episode)
        attributes = file.attributes(episode)
        found = outline(episode, arrays, attributes)
        if not found.length:
            self._intake.skipped[number] = f"{episode} has no frames."
            return
        inner_attributes = file.inner_attributes(episode)
        self.outlines[number] = found
        self.attribute_columns.note(attributes)
        self.cameras |= dict.fromkeys(file.videos(episode))
        self.channels.note(arrays, file.own_attributes | attributes | inner_attributes)
        self.unkept |= dict.fromkeys(name for name in inner_attributes if not self._is_skipped(name))
        self.unkept |= dict.fromkeys(name for name in BOOKKEEPING if name in arrays)
        instruction = instruction_in(attributes, file.own_attributes)
        if instruction is not None:
            self.instruction_origins[instruction.origin] = None

    def _check_total(self, file: ArrayFile, outlines: list[EpisodeShapes]) -> None:
        """To name the episodes, or to let the bad ones be left out, is to accept that some are missing."""
        is_robomimic = file.episodes[-1].group.startswith("data/")
        frames = sum(each.length for each in outlines)
        stated = file.own_attributes["total"]
        if not is_robomimic or stated == frames:
            return
        fault = (
            f"The {len(outlines):,} episodes of {file.tree.path} have {frames:,} frames, but its attribute total is "
            f"{stated}."
        )
        if self._intake.takes_all:
            raise DataError(
                fault, remedy="Copy it again. If episodes were removed or added on purpose, give --skip total (skip=)."
            )
        self._intake.notes.append(fault)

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
        self.rates[path] = stated
        if self.fps is None:
            self.fps = stated
        elif not self.is_fps_given and not math.isclose(stated, self.fps, rel_tol=1e-5):
            raise DataError(
                f"{path} was recorded at {stated:g} fps, but {next(iter(self.rates))} says {self.fps:g}.",
                remedy="A table has one fps: give it in --fps (fps=), or import such files apart.",
            )


def group_name(episode: ArrayEpisode) -> str:
    return episode.group.rpartition("/")[2]
