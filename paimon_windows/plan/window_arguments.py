"""The window arguments of a dataset as they were given, and their checks."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from .. import arguments
from ..errors import ArgumentError
from .spec import ENDS, FILLER, MAX_OFFSET, WindowSpec, mask_name
from .times import MAX_DELTA_SECONDS, UNITS

MAX_WINDOW_FRAMES = 100_000
TOLERANCE_SECONDS = 1e-4
TIME_HINT = " If the table has times and no frame numbers, pass order_key=None and name the times in time_key=."


@dataclass(frozen=True)
class WindowArguments:
    """They become a `WindowSpec` once the columns of a version are known."""

    columns: Any
    frame_offsets: Any
    delta_timestamps: Any
    fps: Any
    group_key: Any
    order_key: Any
    stride: Any
    boundary: Any
    pad_values: Any
    gaps: Any
    aliases: Any
    time_key: Any
    time_unit: Any
    drop_n_first_frames: Any
    drop_n_last_frames: Any

    @property
    def named(self) -> list[Any]:
        """The stored or joined columns that the arguments name. They are not yet checked."""
        names = list(self.columns or ())
        if isinstance(self.aliases, Mapping):
            new_names = list(self.aliases)  # a list, as an unchecked name may not be hashable
            names = [name for name in names if name not in new_names]
            names += self.aliases.values()
        if self.group_key is not None:
            names += [self.group_key, self.order_key]
        names.append(self.time_key)
        return [name for name in names if name is not None]

    def resolve(
        self,
        own: Sequence[str],
        joined: Sequence[str] = (),
        streams: Collection[str] = (),
        optional: Collection[str] = (),
    ) -> WindowSpec:
        """`streams` are the `joined` columns with a rate of their own. `optional` ones are read only if named."""
        arguments.choice("boundary", self.boundary, ("drop", "pad", "error"))
        arguments.choice("gaps", self.gaps, ("error", "split"))
        group_key, order_key = self._keys(own, joined)
        aliases = self._aliases([*own, *joined])
        columns = self._columns([*own, *joined], [key for key in (group_key, order_key) if key], aliases, optional)
        streamed = [name for name in columns if aliases.get(name, name) in streams]
        if streamed and self.time_key is None:
            raise ArgumentError(
                f"{streamed[0]!r} comes from a stream, and is read at the anchor's time.",
                remedy="Name the column with the frames' times in the dataset's time_key=.",
            )
        given = self._given_offsets(columns, streamed)
        offsets, seconds = self._offsets(given, columns, streamed)
        drops = {
            name: arguments.integer(name, getattr(self, name), 0, MAX_OFFSET)
            for name in ("drop_n_first_frames", "drop_n_last_frames")
        }
        pads = arguments.per_column("pad_values", self.pad_values, columns)
        spec = WindowSpec(
            offsets=offsets,
            group_key=group_key,
            order_key=order_key,
            stride=arguments.integer("stride", self.stride, 1, MAX_OFFSET),
            boundary=self.boundary,
            gaps=self.gaps,
            pad_values={name: value for name, value in pads.items() if self.boundary == "pad" or name in seconds},
            aliases=aliases,
            singles=frozenset(name for name, (_, values) in given.items() if not isinstance(values, list)),
            seconds=seconds,
            time_key=self.time_key,
            time_unit=self.time_unit,
            **drops,
        )
        counts_frames = any(spec.has_offsets(name) for name in offsets) or any(drops.values())
        if group_key is None and counts_frames:
            raise ArgumentError(
                "With group_key=None each row is a sample of its own, so there can be no offsets, and no first or "
                "last frames.",
                remedy="Give the group_key and order_key that say which rows follow each other.",
            )
        return spec

    def _keys(self, own: Sequence[str], joined: Sequence[str]) -> tuple[str | None, str | None]:
        def require(argument: str, hint: str = "") -> None:
            name = getattr(self, argument)
            if name in list(joined):
                raise ArgumentError(
                    f"{argument} names the joined column {name!r}.", remedy="Name one of the table itself."
                )
            arguments.require_column(argument, name, own, hint)

        if self.time_key is not None:
            require("time_key")
        if self.time_unit is not None:
            arguments.choice("time_unit", self.time_unit, UNITS)
            if self.time_key is None:
                raise ArgumentError(
                    "time_unit is the unit of time_key.", remedy="Name that column too, or remove time_unit."
                )
        if self.group_key is None:
            return None, None
        require("group_key", " If there are no episodes, pass group_key=None.")
        order = "order_key"
        if self.order_key is None and self.time_key is not None:
            order = "time_key"
        require(order, TIME_HINT)
        if self.group_key == getattr(self, order):
            raise ArgumentError(
                f"group_key and {order} are both {self.group_key!r}.", remedy="They must be two columns."
            )
        return self.group_key, self.order_key

    def _aliases(self, available: Sequence[str]) -> dict[str, str]:
        aliases = self.aliases
        if aliases is None:
            return {}
        if not isinstance(aliases, Mapping) or not all(isinstance(name, str) and name for name in aliases):
            raise ArgumentError(
                f'aliases must give new names to columns, as {{"goal": "image"}} does, not {aliases!r}.',
                remedy="Write {new name: column}.",
            )
        for name, original in aliases.items():
            if name in available:
                raise ArgumentError(
                    f"aliases gives {original!r} the name {name!r}, which clashes with a column.",
                    remedy="Write it as {new name: column}, with a name that is free.",
                )
            arguments.require_column(f'aliases["{name}"]', original, available)
        return dict(aliases)

    def _columns(
        self, available: Sequence[str], keys: list[str], aliases: Mapping[str, str], optional: Collection[str]
    ) -> list[str]:
        offsets = [*(self.frame_offsets or ()), *(self.delta_timestamps or ())]
        unasked = [*keys, *(name for name in optional if name not in offsets)]
        columns = self.columns
        if columns is None:
            columns = [name for name in available if name not in unasked]
        columns = [*columns, *(name for name in aliases if name not in columns)]
        if not columns:
            raise ArgumentError("There is no column to read.", remedy="Name at least one besides the keys in columns=.")
        for name in columns:
            arguments.require_column("columns", name, [*available, *aliases])
            if name in keys:
                raise ArgumentError(
                    f"{name!r} is a key, which every sample has already.", remedy="Remove it from columns=."
                )
            if columns.count(name) > 1:
                raise ArgumentError(f"columns names {name!r} twice.", remedy="To read it twice, give it an alias.")
        taken = {FILLER, *map(mask_name, columns)} & {*columns, *keys}
        if taken:
            raise ArgumentError(
                f"The column {arguments.listing(sorted(taken))} has the name of a mask that batches get.",
                remedy="Leave it out of columns=.",
            )
        return columns

    def _given_offsets(self, columns: list[str], streamed: list[str]) -> dict[str, tuple[str, Any]]:
        """For each column that has any: the argument that gives its offsets, and those."""
        frames = arguments.per_column("frame_offsets", self.frame_offsets, columns)
        deltas = arguments.per_column("delta_timestamps", self.delta_timestamps, columns)
        if self.frame_offsets is not None and self.delta_timestamps is not None:
            has_ends = any(isinstance(value, str) for values in frames.values() for value in _listed(values))
            if frames.keys() & deltas.keys() or not (streamed or has_ends):
                raise ArgumentError(
                    "The offsets are given in frames and in seconds.",
                    remedy=(
                        'Give frame_offsets or delta_timestamps, not both. Only with streams, or with "first" or '
                        '"last", may each of the two name some of the columns.'
                    ),
                )
        if self.delta_timestamps is None and self.fps is not None:
            raise ArgumentError(
                "fps is only used with delta_timestamps.", remedy="Remove it, or give delta_timestamps."
            )
        in_frames = {name: ("frame_offsets", values) for name, values in frames.items()}
        in_seconds = {name: ("delta_timestamps", values) for name, values in deltas.items()}
        return in_frames | in_seconds

    def _offsets(
        self, given: dict[str, tuple[str, Any]], columns: list[str], streamed: list[str]
    ) -> tuple[dict[str, tuple[int, ...]], dict[str, tuple[float, ...]]]:
        offsets = {}
        seconds = {}
        for column in columns:
            argument, values = given.get(column, ("frame_offsets", [0]))
            name = f'Each entry of {argument}["{column}"]'
            in_seconds = argument == "delta_timestamps"
            if column in streamed:
                pairs = [_stream_offset(name, value, in_seconds) for value in _listed(values)]
                offsets[column], seconds[column] = zip(*pairs, strict=True)
            else:
                offsets[column] = tuple(self._frame_offset(name, value, in_seconds) for value in _listed(values))
        return offsets, seconds

    def _frame_offset(self, name: str, value: Any, in_seconds: bool) -> int:
        if isinstance(value, str):
            return _end(name, value)
        if in_seconds:
            fps = arguments.finite("fps", self.fps or 0)
            if fps <= 0:
                raise ArgumentError(
                    f"delta_timestamps needs a positive fps, the frame rate of the data, not {self.fps}.",
                    remedy="Pass fps=, or give frame_offsets instead.",
                )
            seconds = arguments.finite(name, value)
            value = round(arguments.finite(name, seconds * fps))
            if abs(seconds - value / fps) > TOLERANCE_SECONDS:
                raise ArgumentError(
                    f"{name} must be a multiple of 1/fps = {1 / fps:.6g} s, and {seconds:g} is not.",
                    remedy=f"The nearest frame is at {value / fps:.6g} s.",
                )
        return arguments.integer(name, value, -MAX_OFFSET, MAX_OFFSET)


def column_list(columns: Any) -> list[Any] | None:
    """A private copy of `columns=`, which may be one name or any iterable of names."""
    if columns is None:
        return None
    if isinstance(columns, Iterable) and not isinstance(columns, str):
        return list(columns)
    return [columns]


def offset_lists(argument: str, given: Any) -> Any:
    """A private copy of `frame_offsets=` or `delta_timestamps=`. Its values become lists, unless they are single."""
    if not isinstance(given, Mapping):
        return given
    copies = {}
    for column, values in given.items():
        name = f'{argument}["{column}"]'
        if isinstance(values, bytes | Mapping):
            raise ArgumentError(
                f"{name} must be an offset or a sequence, such as [-1, 0] or range(16), not {values!r}.",
                remedy="Give the offsets themselves.",
            )
        if isinstance(values, str) or not isinstance(values, Iterable) or getattr(values, "ndim", 1) == 0:
            copies[column] = values
            continue
        copies[column] = list(islice(values, MAX_WINDOW_FRAMES + 1))
        if not 0 < len(copies[column]) <= MAX_WINDOW_FRAMES:
            raise ArgumentError(
                f"{name} must have from 1 to {MAX_WINDOW_FRAMES:,} entries.",
                remedy="Give one for each frame of the window.",
            )
    return copies


def _listed(values: Any) -> list[Any]:
    if isinstance(values, list):
        return values
    return [values]


def _end(name: str, value: str) -> int:
    if value not in ENDS:
        raise ArgumentError(
            f'{name} must be a number, "first" or "last", not {value!r}.', remedy="Write numbers without quotes."
        )
    return ENDS[value]


def _stream_offset(name: str, value: Any, in_seconds: bool) -> tuple[int, float]:
    """The frame whose time counts, and the seconds after that."""
    if isinstance(value, str):
        return _end(name, value), 0.0
    seconds = arguments.finite(name, value)
    if seconds and not in_seconds:
        raise ArgumentError(
            f"{name} counts frames, and a stream has a rate of its own.", remedy="Give it delta_timestamps."
        )
    if abs(seconds) > MAX_DELTA_SECONDS:
        raise ArgumentError(
            f"{name} must be within {MAX_DELTA_SECONDS:,} seconds, not {seconds:g}.",
            remedy="Give it in seconds from the anchor.",
        )
    if str(getattr(value, "dtype", "")).endswith("float32"):
        seconds = float(str(np.float32(seconds)))  # the shortest decimal is the one that was meant
    return 0, seconds + 0.0
