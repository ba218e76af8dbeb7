"""Decides from the shapes of all episodes which arrays are columns, and how long each episode is."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple, TypeVar

from ... import arguments
from ...errors import DataError
from ...writing.recording import ACTIONS
from ..faults import BadInput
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

    @property
    def rows(self) -> range:
        """The episode's rows in each of its arrays."""
        return self.episode.rows or range(self.length)


def outline(episode: ArrayEpisode, arrays: Mapping[str, Array]) -> EpisodeShapes:
    """The shapes of an episode's arrays, and its length."""
    shapes = {}
    for name, array in arrays.items():
        if name in _BOOKKEEPING:
            continue
        try:
            shapes[name] = _shape_of(array, episode)
        except BadInput as fault:
            raise DataError(f"{episode}: {name!r} {fault}.", name, remedy=f"Correct it, or {SKIP}.") from None

    lengths = {name: shape.rows for name, shape in shapes.items() if shape.rows is not None}
    if episode.rows is None:
        length = _usual_length(lengths)
    else:
        length = len(episode.rows)
    if length > MAX_FRAMES:
        cause = f"{episode} has {length:,} frames, and the limit is {MAX_FRAMES:,}."
        raise DataError(cause, remedy="Cut it into several.")
    most_have_frames = sum(rows > 1 for rows in lengths.values()) > len(lengths) / 2
    if not length and most_have_frames:
        raise DataError(
            f"{episode} has no frames by its actions, unlike its other arrays.", remedy="Correct it, or remove it."
        )
    return EpisodeShapes(episode, length, shapes)


def _shape_of(array: Array, episode: ArrayEpisode) -> _Shape:
    array.require_bounded()
    if not array.shape:
        return _Shape(content_of(array, 0), rows=None, unwritten=0)
    rows = range(array.shape[0])
    if episode.rows is not None:
        rows = rows[episode.rows.start : episode.rows.stop]
    shape = _Shape(content_of(array, rows.start), len(rows), array.unwritten(rows))
    if shape.unwritten * array.row_bytes > _MOST_UNWRITTEN_BYTES:
        raise BadInput(f"has the shape {array.shape}, of which over 1 GiB was never written")
    return shape


def _usual_length(lengths: Mapping[str, int]) -> int:
    """That of the actions, or else the commonest, and of those the greatest."""
    of_actions = [lengths[name] for name in ACTIONS if name in lengths]
    counts = Counter(of_actions or lengths.values())
    return max(counts, key=lambda length: (counts[length], length), default=0)


def _commonest(items: Iterable[T]) -> T:
    """Of several that are equally common, the first."""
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
        contents = {name: self._content(name) for name in names}
        self.columns = {name: content for name, content in contents.items() if content is not None}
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
        count = sum(each.shapes[name].rows == each.length + 1 for each in self._alike)
        return count > len(self._alike) / 2

    def _content(self, name: str) -> Content | None:
        """An array of another length is an error, unless it looks like a constant, such as a calibration."""
        shapes = [each.shapes[name] for each in self._alike]
        content = _commonest(shape.content for shape in shapes)
        is_stream = is_observation(name) or (content is not None and content.is_camera)
        has_one_shape = len({(shape.content, shape.rows) for shape in shapes}) == 1
        lengths_differ = len({each.length for each in self._alike}) > 1
        fits_somewhere = any(shape.rows in (None, each.length) for shape, each in zip(shapes, self._alike, strict=True))
        looks_like_series = is_stream or name in self._longer
        is_constant = has_one_shape and not fits_somewhere and (lengths_differ or not looks_like_series)
        episodes_are_ranges = self._alike[0].episode.rows is not None
        if is_constant and not episodes_are_ranges:
            return None
        return content

    def _require_fit(self, each: EpisodeShapes) -> None:
        episode, length, shapes = each
        model = self._alike[0]
        odd = sorted(shapes.keys() ^ model.shapes.keys())
        if odd:
            has = "has" if odd[0] in shapes else "lacks"
            raise DataError(
                f"{episode} {has} {odd[0]!r}, unlike {_in_sentence(model.episode)}.",
                remedy=f"Import them apart, or {SKIP}.",
            )
        for name, content in self.columns.items():
            expected_rows = length
            if name in self._longer:
                expected_rows += 1
            if shapes[name].rows not in (None, expected_rows):
                raise DataError(
                    f"{episode} has {length:,} frames, but {name!r} has {shapes[name].rows:,}.",
                    name,
                    remedy=f"Give each array a value for each frame, or {SKIP}.",
                )
            if shapes[name].content != content:
                other = next(each.episode for each in self._alike if each.shapes[name].content == content)
                raise DataError(
                    f"{episode} has {shapes[name].content} in {name!r}, but {_in_sentence(other)} has {content}.",
                    name,
                    remedy=f"Import them apart, or {SKIP}.",
                )

    def _needs_data(self, name: str, unwritten_is_certain: bool) -> bool:
        """Whether frames without data are a fault, and cannot be meant to hold the array's fill value."""
        content = self.columns[name]
        if unwritten_is_certain:
            # A reward or a flag is often set only where it is not zero.
            is_vector = math.prod(content.shape) > 1
            return is_vector or name in ACTIONS or is_observation(name)
        # Zarr need not store a chunk of zeros. A mask or a placeholder has such chunks, but a working camera has none.
        has_filmed = any(each.shapes[name].unwritten < each.length for each in self._alike)
        return content.has_colours and has_filmed

    def _require_written(self, each: EpisodeShapes) -> None:
        for name in self._must_be_written:
            count = each.shapes[name].unwritten
            if count:
                raise DataError(
                    f"{each.episode} has no data for {count:,} of the {each.length:,} frames of {name!r}: they were "
                    f"never written, or are lost.",
                    name,
                    remedy=f"Copy it again, or {SKIP}.",
                )

    def _notes(self) -> Iterator[str]:
        longer = [name for name in self._longer if name in self.columns]
        if longer:
            yield (
                f"{arguments.listing(longer)} have one row more than the actions. That is what was seen after the "
                "last action, and is left out, so that frame t has action t and observation t."
            )
        for name in self.columns:
            holed = [each for each in self.outlines.values() if each.shapes[name].unwritten]
            if holed:
                count = sum(each.shapes[name].unwritten for each in holed)
                yield (
                    f"{count:,} frames of {name!r} are not stored, the first of them in "
                    f"{_in_sentence(holed[0].episode)}. They hold the array's fill value, as a rule zero."
                )


def _in_sentence(episode: ArrayEpisode) -> str:
    return str(episode).replace("Episode", "episode", 1)
