"""What a copy has to know of its episodes before it writes any. It reads only a few narrow columns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, field

import pyarrow as pa

from ...table.scan.episodes import Episode, Selection, values_of
from ...writing.commits.numbering import text_columns
from ...writing.recording import Recording
from ...writing.stored.frames import EpisodeReader
from .times import FrameTimes

_SOURCE_FILE = "source_file"


@dataclass
class CopySurvey:
    texts: Mapping[str, Mapping[int, str]]  # the tasks and subtasks that they use
    files: set[str] = field(default_factory=set)  # that they were imported from
    moves_frames: bool = False  # whether `fps=` puts any on another clock


def survey_copy(
    selection: Selection, recording: Recording, episodes: Iterable[Episode], times: FrameTimes
) -> CopySurvey:
    """`recording` lacks the skipped columns, whose texts and files must stay behind too."""
    kinds = {column: kind for kind in recording.texts for column in text_columns(recording, kind)}
    distinct: dict[str, set[object]] = {name: set() for name in kinds}
    if _SOURCE_FILE in recording.schema.names and selection.types[_SOURCE_FILE] == pa.string():
        distinct[_SOURCE_FILE] = set()
    columns = [name for name in (*distinct, *times.columns) if name in selection.types]

    moves_frames = False
    with closing(EpisodeReader(selection, columns)) as reader:
        for episode in episodes:
            rows = reader.rows(episode) if columns else {}
            for name in distinct.keys() & rows.keys():
                distinct[name].update(values_of(rows, name).unique().to_pylist())
            moves_frames = moves_frames or times.are_off_the_clock(len(episode.frames), rows)

    texts = {}
    for kind, all_texts in recording.texts.items():
        used = set().union(*(distinct[name] for name in kinds if kinds[name] == kind))
        texts[kind] = {number: text for number, text in all_texts.items() if number in used}
    return CopySurvey(texts, set(map(str, distinct.get(_SOURCE_FILE, ()))), moves_frames)
