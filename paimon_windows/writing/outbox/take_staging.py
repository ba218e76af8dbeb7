"""Stages ended takes, as one recording."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from ...table.info import Info
from ...table.statistics.entries import pooled
from ..appends.staging import Before, stage
from ..commits.staged import StagedEpisodes
from ..recording import Chunk, EpisodesAndFindings, Findings, Recording
from .ended_takes import EndedTake
from .fitting import FittedLayout, fitted_values


def recording_of(takes: Sequence[EndedTake], layout: FittedLayout) -> Recording:
    texts = {}
    if layout.numbers_tasks:
        texts["tasks"] = {number: text for text, number in _task_numbers(takes).items()}
    return Recording(
        name="The recording",
        schema=layout.schema,
        videos=tuple(name for name, kind in layout.kinds.items() if kind.dtype == "video"),
        fps=layout.fps,
        texts=texts,
        has_statistics=True,
        may_differ=True,
        is_import=False,
    )


def stage_takes(takes: Sequence[EndedTake], layout: FittedLayout, before: Before) -> StagedEpisodes:
    """They all have that layout."""
    return stage(recording_of(takes, layout), _episodes(takes, layout), before)


def _task_numbers(takes: Sequence[EndedTake]) -> dict[str, int]:
    """The number that each text has in the recording."""
    numbers: dict[str, int] = {}
    for take in takes:
        for text in take.tasks or [""]:
            numbers.setdefault(text, len(numbers))
    return numbers


def _episodes(takes: Sequence[EndedTake], layout: FittedLayout) -> EpisodesAndFindings:
    tasks = _task_numbers(takes)
    for take in takes:
        yield _chunks(take, layout, tasks)

    features = {name: kind.feature for name, kind in layout.kinds.items() if kind.dtype not in ("bytes", "other")}
    return Findings(
        fps=layout.fps,
        info_update=partial(_info_update, features, layout.numbers_tasks),
        statistics=pooled([take.statistics for take in takes], [take.frames for take in takes]),
    )


def _chunks(take: EndedTake, layout: FittedLayout, tasks: Mapping[str, int]) -> Iterator[Chunk]:
    for frames, (values, clips) in take.chunks():
        yield Chunk(fitted_values(take, layout, frames, values, tasks), clips)


def _info_update(features: dict[str, Any], is_lerobot_layout: bool, stored: Info) -> dict[str, Any]:
    if is_lerobot_layout and "features" not in stored:
        return {"codebase_version": "v3.0", "robot_type": None, "features": features}
    # LeRobot's readers take no nulls, so later columns are kept apart from its features.
    known = stored.get("features", {})
    named = {name: feature for name, feature in features.items() if feature["names"] and name not in known}
    if not named:
        return {}
    return {"optional_features": named | stored.get("optional_features", {})}
