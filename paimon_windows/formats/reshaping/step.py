"""The reshaping step: an episode is aligned, then its features are made, and then its videos are encoded."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from ...errors import DataError
from ...table.column_descriptions import describe
from ...table.key_columns import TASK_INDEX
from ...table.lerobot import TASK
from ...table.statistics.entries import entry_of
from ...writing.commits.fields import field_of, optional, to_arrow
from ...writing.recording import Chunk, Findings, Recording
from ..faults import BadInput
from ..intake import warn
from .alignment import AlignedEpisode, Aligner
from .clock import SECOND
from .episodes import InputEpisode, InputTiming
from .findings import ColumnChanges, reshaped_findings
from .gathering import length_of, sliced
from .options import Reshaping
from .plan import TAKE_IT_OUT, FeaturePlan
from .tally import FrameTally, note_on_stated_rate
from .vectors import Vector

if TYPE_CHECKING:
    from .videos import VideoEncoder

_FIRST_NEW_TASK = 1 << 30  # beyond the number of any task that a recording or a table lists


class Reshaper(ExitStack):
    """Give it each episode in turn. Close it only once the videos of its chunks have been copied.

    The shapes of the features are those of the first episode that gives a chunk before `settle` is called.

    Attributes:
        tally: What was left out or repeated.
        has_moved_frames: Whether any frame was left out, repeated or given another time.
    """

    def __init__(
        self, asked: Reshaping, recording: Recording, timing: InputTiming, new_name: Callable[[str], str] = str
    ):
        super().__init__()
        self.plan = FeaturePlan(asked, recording, timing, new_name)
        self.tally = FrameTally()
        self.has_moved_frames = False
        self._fps = asked.fps
        self._recording = recording
        self._timing = timing
        self._aligner = Aligner(self.plan, timing, asked.fps)
        self._vectors: dict[str, Vector] = {}
        self._is_settled = False
        self._has_used_clock = False
        self._new_tasks: dict[str, int] = {}
        self._encoder: VideoEncoder | None = None
        if self.plan.encoded:
            from . import videos  # which needs torch, as the recorder does

            self._encoder = videos.VideoEncoder(self.plan.encoded, asked.fps or recording.fps, asked.video_options)
            self.callback(self._encoder.close)

    def chunks(self, episode: InputEpisode) -> Iterator[Chunk]:
        """Any `DataError` is a fault of this episode alone."""
        if not self._is_settled:
            self._vectors.clear()
            if self._encoder:
                self._encoder.kinds.clear()
        aligned = self._aligner.aligned(episode)
        chunks = self._with_features(episode, aligned)
        if self._encoder:
            chunks = self._encoder.encoded(episode.name, chunks)
        yield from chunks
        self._aligner.add(aligned)
        self.tally.add(aligned.tally)
        self._has_used_clock |= self._is_on_clock(aligned)
        self.has_moved_frames |= self._moves(aligned)

    def _moves(self, aligned: AlignedEpisode) -> bool:
        return bool(aligned.tally.too_early or aligned.tally.too_late) or self._is_on_clock(aligned)

    def _is_on_clock(self, aligned: AlignedEpisode) -> bool:
        return self._fps is not None and aligned.times is not None

    def _with_features(self, episode: InputEpisode, aligned: AlignedEpisode) -> Iterator[Chunk]:
        joints: dict[str, Sequence[str]] = {}
        for readings in episode.streams.values():
            joints.update(readings.names)
        first = 0  # the place in `aligned.times` of the first frame that is given
        given = 0
        for chunk in aligned.chunks:
            if not given:
                lacking = self._count_lacking(chunk)
                first += lacking
                aligned.tally.too_early += lacking
                if lacking == length_of(chunk):
                    continue
                chunk = sliced(chunk, lacking, length_of(chunk))
            if aligned.times is not None and self._moves(aligned):
                chunk = self._with_times(chunk, aligned.times[first:], given)
            try:
                reshaped = self._reshaped(chunk, joints, given)
            except BadInput as fault:
                raise DataError(f"{episode.name}: {fault}.", remedy=TAKE_IT_OUT) from None
            yield reshaped
            given += length_of(chunk)
        if not given:
            raise DataError(f"{episode.name} has no frame at which every feature has a value.", remedy=TAKE_IT_OUT)

    def _nulls_in(self, chunk: Chunk) -> dict[str, np.ndarray]:
        """For each part that has any, where it is null."""
        parts = {part.name for parts in self.plan.features.values() for part in parts}
        arrays = {name: array for name, array in chunk.values.items() if name in parts}
        return {name: np.asarray(array.is_null()) for name, array in arrays.items() if array.null_count}

    def _count_lacking(self, chunk: Chunk) -> int:
        """The frames at its start in which some part is null."""
        nulls = list(self._nulls_in(chunk).values())
        if not nulls:
            return 0
        return int(np.append(np.any(nulls, axis=0), False).argmin())

    def _with_times(self, chunk: Chunk, all_times: np.ndarray, first_frame: int) -> Chunk:
        frames = first_frame + np.arange(length_of(chunk))
        times = all_times[frames]
        seconds = (times - all_times[0]) / SECOND
        if self._fps:
            seconds = frames / self._fps  # without the rounding to nanoseconds
        values = dict(chunk.values)
        for column, new in ((self._timing.seconds_column, seconds), (self._timing.nanoseconds_column, times)):
            if column is not None and column in values:
                values[column] = pa.array(new).cast(values[column].type, safe=False)
        return Chunk(values, chunk.clips)

    def _reshaped(self, chunk: Chunk, joints: Mapping[str, Sequence[str]], first_frame: int) -> Chunk:
        for column, is_null in self._nulls_in(chunk).items():
            raise BadInput(f"{column!r} has no value, or only a stale one, at frame {first_frame + is_null.argmax()}")
        gone = self.plan.replaced.union(*self.plan.streams.values())
        values = {name: array for name, array in chunk.values.items() if name not in gone}
        clips = {name: clip for name, clip in chunk.clips.items() if name not in gone}
        for name, parts in self.plan.features.items():
            first = parts[0]
            if name == TASK and self.plan.numbers_tasks:
                values[TASK_INDEX] = self._task_numbers(chunk.values[first.name]).cast(values[TASK_INDEX].type)
            elif first.is_video:
                clips[name] = chunk.clips[first.name]
            elif first.is_number:
                if name not in self._vectors:
                    self._vectors[name] = Vector.of(parts, chunk.values, joints)
                values[name] = self._column(self._vectors[name], chunk, joints)
            else:
                values[name] = chunk.values[first.name]
        return Chunk(values, clips)

    def _column(self, vector: Vector, chunk: Chunk, joints: Mapping[str, Sequence[str]]) -> pa.Array:
        vector.require_same_joints(joints)
        numbers = vector.numbers(chunk.values)
        return to_arrow(numbers.reshape(len(numbers), *self._stored_shape(vector)), vector.dtype)

    def _stored_shape(self, vector: Vector) -> tuple[int, ...]:
        """In LeRobot's layout, one number is never a list."""
        if self.plan.numbers_tasks and vector.shape == (1,):
            return ()
        return vector.shape

    def _task_numbers(self, tasks: pa.Array) -> pa.Array:
        if tasks.type != pa.string():
            return tasks
        encoded = tasks.dictionary_encode()
        for text in encoded.dictionary.to_pylist():
            self._new_tasks.setdefault(text, _FIRST_NEW_TASK + len(self._new_tasks))
        return pa.array([self._new_tasks[text] for text in encoded.dictionary.to_pylist()]).take(encoded.indices)

    def settle(self) -> Recording:
        """Describes the reshaped episodes. If there are any features, some episode must have given a chunk."""
        self._is_settled = True
        old = self._recording
        made = self._made_fields()
        kept = [field for field in old.schema if field.name not in self.plan.replaced]
        videos = [name for name in old.videos if name not in self.plan.replaced]
        return replace(
            old,
            schema=pa.schema([*made, *kept]),
            videos=(*self.plan.videos, *videos),
            fps=self._fps or old.fps,
            task_columns=tuple(name for name in old.task_columns if name not in self.plan.replaced),
        )

    def _made_fields(self) -> list[pa.Field]:
        fields = []
        for name, parts in self.plan.features.items():
            if name == TASK:
                if not self.plan.numbers_tasks:
                    fields.append(optional(TASK, pa.string()))
            elif name in self._vectors:
                fields.append(self._field_of(name, self._vectors[name]))
            elif self._encoder and name in self._encoder.kinds:
                fields.append(self._encoder.kinds[name].field.with_nullable(False))
            else:
                fields.append(parts[0].field.with_name(name))
        return fields

    def _field_of(self, name: str, vector: Vector) -> pa.Field:
        description = describe("Reshaped", vector.dtype, vector.shape, vector.names)
        if self.plan.numbers_tasks:
            description = describe("LeRobot", vector.dtype, vector.shape or (1,), vector.names)
        return field_of(name, vector.dtype, self._stored_shape(vector), description)

    def finish(self, found: Findings) -> Findings:
        """What the format has found, as it holds for the reshaped episodes. It warns of the cameras' drop-outs."""
        for report in self._aligner.finish():
            warn(report)
        entries = {
            name: {"dtype": vector.dtype, "shape": list(vector.shape or (1,)), "names": vector.names}
            for name, vector in self._vectors.items()
        }
        pictures = {}
        if self._encoder:
            entries |= {name: kind.feature for name, kind in self._encoder.kinds.items()}
            pictures = {name: entry_of(moments) for name, moments in self._encoder.moments.items()}
        changes = ColumnChanges(
            made_of={name: [part.name for part in parts] for name, parts in self.plan.features.items()},
            replaced=frozenset(self.plan.replaced),
            entries=entries,
            pictures=pictures,
        )
        found = reshaped_findings(found, changes, self._recording, self.has_moved_frames)
        new_tasks = {number: text for text, number in self._new_tasks.items()}
        return replace(found, fps=self._fps or found.fps, more_tasks=new_tasks)

    @property
    def notes(self) -> list[str]:
        """For a summary, once all episodes were read."""
        if self._has_used_clock:
            return self.tally.notes(self._fps)
        notes = self.tally.notes(None)
        if self._fps and not self._recording.fps:
            notes.append(note_on_stated_rate(self._recording.name, self._fps))
        return notes
