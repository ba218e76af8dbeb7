"""Finds the columns that `features=` and `videos=` name, and refuses what no episode could make right."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import pyarrow as pa

from ... import arguments
from ...errors import ArgumentError
from ...table.key_columns import EPISODE, FRAME, INDEX, SUBTASK_INDEX, TASK_INDEX
from ...table.lerobot import TASK
from ...table.numbers import number_dtype
from ...writing.commits.fields import described, is_optional, is_reserved, spelled_type
from ...writing.recording import BOOKKEEPING, Recording
from .episodes import InputTiming
from .options import Reshaping

_RENUMBERED = (EPISODE, FRAME, INDEX, TASK_INDEX, SUBTASK_INDEX)  # a copy of which would not follow
TAKE_IT_OUT = "If you can do without it, take it out of --feature (features=) and --video (videos=)."
MADE_OF = "made_of"  # the entry of a table's info that has the parts of each feature


class FeaturePart(NamedTuple):
    """A column that a feature can be made of."""

    field: pa.Field
    stream: str | None  # None for a column of the frames
    is_video: bool = False

    @property
    def name(self) -> str:
        return str(self.field.name)

    @property
    def is_number(self) -> bool:
        return number_dtype(self.field.type) is not None


class FeaturePlan:
    """`new_name` gives a column's name after `rename=`, so that either will do.

    Attributes:
        features: The parts of each new column. A camera that is only encoded is made of itself.
        encoded: Those of them that become video.
        replaced: The columns of the frames that go.
        used: The columns that some feature is made of.
        streams: The columns that are taken from each stream.
        used_streams: Those streams, and the one whose readings are the frames, if some feature has a column of that.
    """

    def __init__(
        self, asked: Reshaping, recording: Recording, timing: InputTiming, new_name: Callable[[str], str] = str
    ):
        self._recording = recording
        self._new_name = new_name
        self._fixed = {*_RENUMBERED, *BOOKKEEPING, timing.seconds_column, timing.nanoseconds_column}
        self._parts = _all_parts(recording, timing)
        self.features = {
            name: [self._part("--feature (features=)", old) for old in olds] for name, olds in asked.features.items()
        }
        self.encoded: list[str] = []
        for camera in asked.videos:
            self._add_video(camera)

        used = {part.name: part for parts in self.features.values() for part in parts}
        self.used = list(used)
        self.replaced = {name for name, part in used.items() if part.stream is None and name not in self._fixed}
        self.streams: dict[str, list[str]] = {}
        for name, part in used.items():
            if part.stream is not None:
                self.streams.setdefault(part.stream, []).append(name)
        self.used_streams = [
            name for name, stream in timing.streams.items() if any(field.name in used for field in stream.fields)
        ]

        for name, parts in self.features.items():
            self._require_free_name(name, is_reused=name in used)
            self._require_fitting(name, parts)
        self.replaced.update(name for name in self.features if name in recording.schema.names)

    def has_column(self, name: str) -> bool:
        """Whether the frames or some stream have it."""
        return name in self._parts

    @property
    def numbers_tasks(self) -> bool:
        """Whether the instruction goes into `task_index`, and not into a column of its own."""
        return "tasks" in self._recording.texts

    @property
    def videos(self) -> list[str]:
        """The features that are video, whether they are encoded or come as such."""
        return [name for name, parts in self.features.items() if parts[0].is_video or name in self.encoded]

    def _part(self, flag: str, name: str) -> FeaturePart:
        if name not in self._parts and self._new_name(name) in self._parts:
            name = self._new_name(name)
        if name in _RENUMBERED:
            raise ArgumentError(f"{flag} names {name!r}, which is numbered anew.", remedy="Leave it out.")
        within = [column for column in self._parts if column.startswith(f"{name}/")]
        if name not in self._parts and within:
            raise ArgumentError(
                f"{flag} names {name!r}, which is a topic or a group, and no column.",
                remedy=f"Name some of its columns: {arguments.listing(within)}.",
            )
        arguments.require_column(flag, name, self._parts)
        return self._parts[name]

    def _add_video(self, camera: str) -> None:
        """It may be named as the feature, or as the column that the feature is made of."""
        names = [camera]
        if camera not in self.features:
            part = self._part("--video (videos=)", camera)
            names = [name for name, parts in self.features.items() if parts == [part]]
            is_done = part.is_video and part.stream is None
            if not names and not is_done:
                names = [part.name]
                self.features[part.name] = [part]
        for name in names:
            part = self.features[name][0]
            description = described(part.field)
            is_plain_bytes = description is not None and description.dtype == "bytes"
            if part.field.type != pa.large_binary() or is_plain_bytes:
                raise ArgumentError(
                    f"--video (videos=) names {camera!r}, which holds no pictures.", remedy="Name a colour camera."
                )
            if not part.is_video and name not in self.encoded:
                self.encoded.append(name)

    def _require_free_name(self, name: str, is_reused: bool) -> None:
        is_video_with_comma = name in self.videos and "," in name
        if name in self._fixed or is_reserved(name) or is_video_with_comma:
            raise ArgumentError(
                f"A table cannot have such a feature under the name {name!r}.",
                remedy="Give it another name in --feature (features=).",
            )
        if name not in self._parts or is_reused:
            return
        is_found_instruction = name == TASK and is_optional(self._parts[name].field)
        if not is_found_instruction:
            raise ArgumentError(
                f"--feature (features=) would make a second column {name!r}.",
                remedy="Leave the first out with --skip (skip=), or give the feature another name.",
            )

    def _require_fitting(self, name: str, parts: list[FeaturePart]) -> None:
        kinds = ", ".join(f"{part.name!r} is {spelled_type(part.field.type)}" for part in parts)
        task_numbers = [part.name for part in parts if part.name in self._recording.task_columns]
        if name == TASK:
            is_instruction = task_numbers or parts[0].field.type == pa.string()
            if len(parts) > 1 or not is_instruction:
                raise ArgumentError(
                    f"The instruction must be one text, but {kinds}.",
                    remedy="Name one column of text in --feature task=COLUMN (features=).",
                )
        elif task_numbers:
            raise ArgumentError(
                f"The feature {name!r} would be made of {task_numbers[0]!r}, whose numbers stand for tasks.",
                remedy="Take it out of --feature (features=).",
            )
        elif len(parts) > 1 and not all(part.is_number for part in parts):
            raise ArgumentError(
                f"Only numbers can be put end to end, but in the feature {name!r}, {kinds}.",
                remedy="Give each camera or text a --feature (features=) of its own.",
            )


def _all_parts(recording: Recording, timing: InputTiming) -> dict[str, FeaturePart]:
    parts = {field.name: FeaturePart(field, None, field.name in recording.videos) for field in recording.schema}
    for name, stream in timing.streams.items():
        for field in stream.fields:
            parts.setdefault(field.name, FeaturePart(field, name, stream.is_video))
    return parts
