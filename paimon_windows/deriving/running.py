"""The loop of `materialize` and `derive`, and what they return."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TypeVar

from .. import runtime
from ..writing.commits.open_table import OpenTable
from ..writing.derived.landing import Landing
from .committer import Committer
from .drafts import FrameValues, PartDraft
from .parts import EpisodePart
from .reading import Portion

T = TypeVar("T")

# Gives the values of a portion's frames by column, in one or more batches.
Compute = Callable[[Portion, T], Iterable[Mapping[str, FrameValues]]]


@dataclass(frozen=True)
class Derived:
    """The result of `derive` or `materialize`.

    Attributes:
        episodes: Those that this call has computed and stored, ascending. Other ranks have their own.
        frames: How many frames it has computed of them.
    """

    episodes: list[int]
    frames: int


def compute_and_store(
    label: str,
    table: OpenTable,
    parts: Sequence[EpisodePart],
    portions: Generator[tuple[Portion, T], None, None],
    compute: Compute[T],
    landing: Landing,
) -> Derived:
    """Whatever ends it, the parts that were finished are committed first. Only a second Ctrl-C does not wait."""
    total = sum(len(part.frames) for part in parts)
    with closing(Committer(landing)) as committer, runtime.progress(label, total, "frames"):
        try:
            with closing(portions):
                _draft_each(table, portions, compute, committer)
            committer.finish()
        except BaseException as error:
            _commit_despite(error, committer)
            raise
    return Derived(sorted(committer.landed), sum(committer.landed.values()))


def _draft_each(
    table: OpenTable, portions: Iterable[tuple[Portion, T]], compute: Compute[T], committer: Committer
) -> None:
    draft = None
    try:
        for portion, columns in portions:
            # A portion is missing if its rows were deleted meanwhile. Then nothing of its part is stored.
            if draft is not None and not draft.goes_on_with(portion.part, portion.frames):
                draft.abandon()
                draft = None
            if portion.is_first:
                draft = PartDraft(table, portion.part)
            if draft is None:
                continue
            for values in compute(portion, columns):
                draft.add(values)
            if portion.is_last:
                finished, draft = draft, None
                committer.add(finished)
            runtime.advance(len(portion.frames))
            committer.keep_up()
    finally:
        if draft is not None:
            draft.abandon()


def _commit_despite(error: BaseException, committer: Committer) -> None:
    try:
        committer.finish()
    except Exception as failure:
        error.add_note(f"What had been computed since the last commit could not all be stored: {failure}")
