"""Decides from the shapes of all episodes which arrays are columns, and how long each episode is."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

from ... import arguments
from ...errors import DataError
from ...writing.recording import ACTIONS
from ..faults import BadInput
from ..intake import MAX_FRAMES, Intake
from .boundaries import ArrayEpisode, is_observation
from .columns import TEXT, Content, content_of
from .lengths import MOST_CONSTANT_ROWS, true_rows, usual_length
from .tree import Array

T = TypeVar("T")

BOOKKEEPING = ("compress_len",)  # the lengths of ALOHA's JPEGs, which are stored without their filling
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
    is_filled_up: bool  # whether its arrays go on past the length that it states

    @property
    def rows(self) -> range:
        """The episode's rows in each of its arrays."""
        return self.episode.rows or range(self.length)


def outline(episode: ArrayEpisode, arrays: Mapping[str, Array], attributes: Mapping[str, object]) -> EpisodeShapes:
    """The shapes of an episode's arrays, and its length."""
    arrays = {name: array for name, array in arrays.items() if name not in BOOKKEEPING}
    for name, array in arrays.items():
        with _checking(episode, name):
            array.require_bounded()

    if episode.rows is None:
        series = {name: array for name, array in arrays.items() if array.shape and not array.is_one_text}
        lengths = true_rows(episode, series, attributes)
        length = usual_length(lengths)
        is_filled_up = any(count < series[name].shape[0] for name, count in lengths.items())
        own_rows = {name: range(count) for name, count in lengths.items()}
    else:
        length = len(episode.rows)
        is_filled_up = False
        own_rows = dict.fromkeys(arrays, episode.rows)

    shapes = {}
    for name, array in arrays.items():
        with _checking(episode, name):
            shapes[name] = _shape_of(name, array, own_rows.get(name, range(1)))
    if length > MAX_FRAMES:
        cause = f"{episode} has {length:,} frames, and the limit is {MAX_FRAMES:,}."
        raise DataError(cause, remedy="Cut it into several.")
    counts = [shape.rows for shape in shapes.values() if shape.rows is not None]
    most_have_frames = sum(rows > 1 for rows in counts) > len(counts) / 2
    if not length and most_have_frames:
        raise DataError(
            f"{episode} has no frames by its actions, unlike its other arrays.", remedy="Correct it, or remove it."
        )
    return EpisodeShapes(episode, length, shapes, is_filled_up)


@contextmanager
def _checking(episode: ArrayEpisode, name: str) -> Iterator[None]:
    try:
        yield
    except BadInput as fault:
        raise DataError(f"{episode}: {name!r} {fault}.", name, remedy=f"Correct it, or {SKIP}.") from None


def _shape_of(name: str, array: Array, wanted: range) -> _Shape:
    """Of those of the `wanted` rows that it has."""
    if not array.shape:
        return _Shape(content_of(name, array, 0), rows=None, unwritten=0)
    rows = range(array.shape[0])[wanted.start : wanted.stop]
    shape = _Shape(content_of(name, array, rows.start), len(rows), array.unwritten(rows))
    if shape.unwritten * array.row_bytes > _MOST_UNWRITTEN_BYTES:
        raise BadInput(f"has the shape {array.shape}, of which over 1 GiB was never written")
    return shape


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
        self.texts = [name for name in names if self._is_one_text(name)]
        contents = {name: self._content(name) for name in names if name not in self.texts}
        self.columns = {name: content for name, content in contents.items() if content is not None}
        self._must_be_written = [name for name in self.columns if self._needs_data(name, unwritten_is_certain)]
        for number, each in outlines.items():
            with intake.reading(number):
                self._require_fit(each)
                self._require_written(each)
        self.outlines = {number: each for number, each in outlines.items() if number not in intake.skipped}
        self.left_out = [name for name in contents if name not in self.columns]
        intake.notes += self._notes()

    def _is_longer(self, name: str) -> bool:
        """Whether it has one row more than the frames, in most episodes."""
        count = sum(each.shapes[name].rows == each.length + 1 for each in self._alike)
        return count > len(self._alike) / 2

    def _is_one_text(self, name: str) -> bool:
        """Whether it has a text for the episode, and not one for each frame."""
        have_one_text = all(each.shapes[name][:2] == (TEXT, 1) for each in self._alike)
        return have_one_text and any(each.length > 1 for each in self._alike)

    def _content(self, name: str) -> Content | None:
        """None for an array that is no series of the frames. One that nearly is, is a column, and so a fault."""
        shapes = [each.shapes[name] for each in self._alike]
        content = _commonest(shape.content for shape in shapes)
        pairs = [(shape.rows, each.length) for shape, each in zip(shapes, self._alike, strict=True)]
        episodes_are_ranges = self._alike[0].episode.rows is not None
        if episodes_are_ranges or any(rows in (None, length) for rows, length in pairs):
            return content

        has_one_shape = len({(shape.content, shape.rows) for shape in shapes}) == 1
        lengths_differ = len({each.length for each in self._alike}) > 1
        if has_one_shape and lengths_differ:  # a constant, such as a calibration
            return None
        is_stream = is_observation(name) or (content is not None and content.is_camera)
        may_be_matrix = has_one_shape and (shapes[0].rows or 0) <= MOST_CONSTANT_ROWS
        is_nearly_as_long = all(abs((rows or 0) - length) <= max(1, length / 10) for rows, length in pairs)
        if is_stream or name in self._longer or (is_nearly_as_long and not may_be_matrix):
            return content
        return None

    def _require_fit(self, each: EpisodeShapes) -> None:
        episode, length, shapes, _ = each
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
        if any(each.is_filled_up for each in self.outlines.values()):
            yield "Some arrays are filled up past the length that their episode states. That filling is left out."
        for name, content in self.columns.items():
            if content.kind == "flat":
                height, width, _ = content.shape
                yield f"The bytes of {name!r} are taken for {content.dtype} pictures, {width} wide and {height} high."
            holed = [each for each in self.outlines.values() if each.shapes[name].unwritten]
            if holed:
                count = sum(each.shapes[name].unwritten for each in holed)
                yield (
                    f"{count:,} frames of {name!r} are not stored, the first of them in "
                    f"{_in_sentence(holed[0].episode)}. They hold the array's fill value, as a rule zero."
                )


def _in_sentence(episode: ArrayEpisode) -> str:
    return str(episode).replace("Episode", "episode", 1)
