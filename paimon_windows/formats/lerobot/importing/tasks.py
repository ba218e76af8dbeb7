"""Holds the tasks of an episode's rows against those that the list of episodes gives it."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pyarrow as pa

from .... import arguments
from ....errors import DataError
from ....table.key_columns import TASK_INDEX
from ...intake import Intake
from .episodes import ListedEpisode
from .folder import Folder
from .labels import Labels

_FROM_ROWS = "--tasks-from rows (tasks_from=)"


class TaskChecks:
    """`source` is "rows" or "list" to believe that one, and None to refuse an episode on which they disagree.

    `annotations` are the features beside `task_index` whose numbers stand for tasks.
    """

    def __init__(
        self,
        folder: Folder,
        labels: Labels,
        listed: Sequence[ListedEpisode],
        annotations: Sequence[str],
        source: str | None,
        intake: Intake,
    ):
        self._folder = folder
        self._labels = labels
        self._annotations = annotations
        self._source = source
        self._intake = intake
        self._listed_texts = {task.strip() for episode in listed for task in episode.tasks}
        self._numbers = {text.strip(): number for number, text in labels.texts.items()}
        if source == "list":
            for episode in listed:
                if len(episode.tasks) == 1 and intake.wants(episode.number):
                    self._add(episode.tasks[0])

    def _add(self, text: str) -> None:
        if text.strip() not in self._numbers:
            number = max(self._labels.texts, default=-1) + 1
            self._labels.texts[number] = text
            self._numbers[text.strip()] = number

    def task_numbers(self, episode: ListedEpisode, columns: Mapping[str, pa.Array]) -> pa.Array:
        """Those that some of its rows get."""
        self._require_annotations(episode, columns)
        own = columns[TASK_INDEX]
        if self._source == "list" and len(episode.tasks) == 1:
            return pa.repeat(self._numbers[episode.tasks[0].strip()], len(own)).cast(own.type)
        return own

    def _require_annotations(self, episode: ListedEpisode, columns: Mapping[str, pa.Array]) -> None:
        if self._source is not None:
            return
        for name in self._annotations:
            unknown = self._labels.unknown_among(np.asarray(columns[name]), may_lack=True)
            if unknown:
                raise DataError(
                    f"{episode} of {self._folder.path} has {unknown[0]} in {name!r}, which is no task, although "
                    "GR00T has tasks in such a column.",
                    name,
                    remedy=(
                        f"If its other numbers are tasks, give {_FROM_ROWS}, and they follow theirs in the table. If "
                        "not, rename the feature in the folder, or leave it out with --skip (skip=)."
                    ),
                )

    def require_agreement(self, episode: ListedEpisode, numbers: Collection[int]) -> None:
        """`numbers` are those of all its rows."""
        of_rows = [self._labels.texts[number].strip() for number in sorted(numbers)]
        of_list = [task.strip() for task in episode.tasks if task.strip()]
        if self._source == "rows" or not of_list or not set(of_list).isdisjoint(of_rows):
            return
        # Each file then has only its own wording. After a faulty merge, one has the other's text in another place.
        is_reworded = self._listed_texts.isdisjoint(of_rows) and not any(task in self._numbers for task in of_list)
        if is_reworded:
            self._intake.note_once(
                f"The list of episodes words some tasks otherwise than {self._labels.file}, whose texts are taken, as "
                "in LeRobot. --tasks-from list (tasks_from=) takes the list's."
            )
            return
        remedy = f"Give {_FROM_ROWS} to read it as LeRobot does"
        if len(episode.tasks) == 1:
            remedy += ", or --tasks-from list to take the listed one"
        raise DataError(
            f"{episode} of {self._folder.path} is listed with the task {arguments.listing(of_list, 3)}, but its rows "
            f"have {arguments.listing(of_rows, 3)}, as after a faulty merge.",
            remedy=f"{remedy}.",
        )
