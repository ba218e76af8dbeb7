"""Decides from the shapes of all episodes which arrays are columns, and how long each episode is."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, TypeVar

from ... import arguments
from ...errors import DataError
from ...writing.appends.recording import ACTIONS
from ..intake import MAX_FRAMES, Intake
from .boundaries import ArrayEpisode, is_observation
from .columns import Content, content_of
from .tree import Array

T = TypeVar("T")

_BOOKKEEPING = ("compress_len",)
_MOST_UNWRITTEN_BYTES = 1 << 30  # of one array in one episode
SKIP = "leave it out with --skip (skip=)"


class _Shape(NamedTuple):
    content: Content | None
    rows: int | None  # None if it has no axes
    unwritten: int


class EpisodeShapes(NamedTuple):
    episode: ArrayEpisode
    length: int
    shapes: dict[str, _Shape]


def outline(episode: ArrayEpisode, arrays: Mapping[str, Array]) -> EpisodeShapes:
    """Its length is that of the actions, or else the commonest, and of those the greatest."""
    shapes = {}
    for name, array in ((name, array) for name, array in arrays.items() if name not in _BOOKKEEPING):
        rows = range(array.shape[0] if array.shape else 0)
        rows = rows if episode.rows is None else rows[episode.rows.start : episode.rows.stop]
        try:
            array.require_bounded()
            shapes[name] = _Shape(
                content_of(array, rows.start), len(rows) if array.shape else None, array.unwritten(rows)
            )
            if shapes[name].unwritten * array.row_bytes > _MOST_UNWRITTEN_BYTES:
                raise ValueError(f"has the shape {array.shape}, of which over 1 GiB was never written")
        except ValueError as fault:
            raise DataError(f"{episode}: {name!r} {fault}. Correct it, or {SKIP}.", name) from None
    lengths = {name: shape.rows for name, shape in shapes.items() if shape.rows is not None}
    counts = Counter([lengths[name] for name in ACTIONS if name in lengths] or lengths.values())
    length = (
        max(counts, key=lambda each: (counts[each], each), default=0) if episode.rows is None else len(episode.rows)
    )
    if length > MAX_FRAMES:
        raise DataError(f"{episode} has {length:,} frames, and the limit is {MAX_FRAMES:,}. Cut it into several.")
    if not length and sum(rows > 1 for rows in lengths.values()) > len(lengths) / 2:
        raise DataError(
            f"{episode} has no frames by its actions, unlike its other arrays.", remedy="Correct it, or remove it."
        )
    return EpisodeShapes(episode, length, shapes)


def _commonest(items: Iterable[T]) -> T:
    """Of several, the first."""
    return Counter(items).most_common(1)[0][0]


class ArrayLayout:
    """What most episodes have is right, and the others are faulty."""

    def __init__(self, outlines: Mapping[int, EpisodeShapes], intake: Intake, unwritten_is_certain: bool):
        self._all = list(outlines.values())
        names = _commonest(tuple(each.shapes) for each in self._all)
        self._alike = [each for each in self._all if tuple(each.shapes) == names]
        # ManiSkill and Gymnasium also store what was seen after the last action.
        has_actions = any(name in names for name in ACTIONS)
        self._longer = [name for name in names if has_actions and self._is_longer(name)]
        self.columns = {name: content for name in names if (content := self._content(name)) is not None}
        self._must_be_written = [name for name in self.columns if self._needs_data(name, unwritten_is_certain)]
        for number, each in outlines.items():
            with intake.reading(number):
                self._require_fit(each)
                self._require_written(each)
        self.outlines = {number: each for number, each in outlines.items() if number not in intake.skipped}
        self.left_out = [name for name in names if name not in self.columns]
        intake.notes += self._notes()

    def _is_longer(self, name: str) -> bool:
        """Whether it has one row more than the frames, in most episodes."""
        return 2 * sum(each.shapes[name].rows == each.length + 1 for each in self._alike) > len(self._alike)

    def _content(self, name: str) -> Content | None:
        """An array of another length is an error, unless it looks like a constant, such as a calibration."""
        shapes = [each.shapes[name] for each in self._alike]
        content = _commonest(shape.content for shape in shapes)
        is_stream = is_observation(name) or (content is not None and content.is_camera)
        has_one_shape = len({shape[:2] for shape in shapes}) == 1
        lengths_differ = len({each.length for each in self._alike}) > 1
        fits_somewhere = any(shape.rows in (None, each.length) for shape, each in zip(shapes, self._alike, strict=True))
        is_constant = (
            has_one_shape and not fits_somewhere and (lengths_differ or not (is_stream or name in self._longer))
        )
        return None if is_constant and self._alike[0].episode.rows is None else content

    def _require_fit(self, each: EpisodeShapes) -> None:
        episode, length, shapes = each
        model = self._alike[0]
        if odd := sorted(shapes.keys() ^ model.shapes.keys()):
            has = "has" if odd[0] in shapes else "lacks"
            raise DataError(
                f"{episode} {has} {odd[0]!r}, unlike {_in_sentence(model.episode)}.",
                remedy=f"Import them apart, or {SKIP}.",
            )
        for name, content in self.columns.items():
            if shapes[name].rows not in (None, length + (name in self._longer)):
                raise DataError(
                    f"{episode} has {length:,} frames, but {name!r} has {shapes[name].rows:,}. Give each array a value "
                    f"for each frame, or {SKIP}.",
                    name,
                )
            if shapes[name].content != content:
                other = next(each.episode for each in self._alike if each.shapes[name].content == content)
                raise DataError(
                    f"{episode} has {shapes[name].content} in {name!r}, but {_in_sentence(other)} has {content}. "
                    f"Import them apart, or {SKIP}.",
                    name,
                )

    def _needs_data(self, name: str, unwritten_is_certain: bool) -> bool:
        """Whether frames without data are a fault, and cannot be meant to hold the array's fill value."""
        content = self.columns[name]
        if unwritten_is_certain:
            # A reward or a flag is often set only where it is not zero.
            is_vector = math.prod(content.shape) > 1
            return is_vector or name in ACTIONS or is_observation(name)
        # What is all zeros may not be stored. A camera that films is never that, but a mask or a placeholder is.
        has_filmed = any(each.shapes[name].unwritten < each.length for each in self._alike)
        return content.has_colours and has_filmed

    def _require_written(self, each: EpisodeShapes) -> None:
        for name in self._must_be_written:
            if count := each.shapes[name].unwritten:
                raise DataError(
                    f"{each.episode} has no data for {count:,} of the {each.length:,} frames of {name!r}: they were "
                    f"never written, or are lost. Copy it again, or {SKIP}.",
                    name,
                )

    def _notes(self) -> Iterator[str]:
        if longer := [name for name in self._longer if name in self.columns]:
            yield (
                f"{arguments.listing(longer)} have one row more than the actions. That is what was seen after the "
                "last action, and is left out, so that frame t has action t and observation t."
            )
        for name in self.columns:
            if holed := [each for each in self.outlines.values() if each.shapes[name].unwritten]:
                count = sum(each.shapes[name].unwritten for each in holed)
                yield (
                    f"{count:,} frames of {name!r} are not stored, the first of them in "
                    f"{_in_sentence(holed[0].episode)}. They hold the array's fill value, as a rule zero."
                )


def _in_sentence(episode: ArrayEpisode) -> str:
    return str(episode).replace("Episode", "episode", 1)
