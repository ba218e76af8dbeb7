"""Refuses an append that lacks the flags with which the table was made, and names them."""

from __future__ import annotations

from ...errors import TableError
from ...table.lerobot import TASK
from ...writing.appends.staging import Before
from ...writing.recording import Recording
from .episodes import InputTiming
from .options import Reshaping, as_flags
from .plan import MADE_OF, FeaturePlan


def require_same_flags(
    before: Before, recording: Recording, timing: InputTiming, plan: FeaturePlan, fps: float | None
) -> None:
    """Otherwise the user would hear only of other columns, or get uneven frames into a table with an fps."""
    if before.table is None:
        return
    stored_fps = before.info.get("fps")
    made_of = before.info.get(MADE_OF, {})
    videos = [name for name in made_of if name in before.table.videos]

    lacks_features = not {*plan.features, *recording.schema.names, TASK}.issuperset(made_of)
    lacks_videos = not {*plan.videos, *recording.videos}.issuperset(videos)
    lacks_fps = timing.clock is not None and stored_fps and not fps
    has_other_parts = any(_is_made_otherwise(name, parts, recording, plan) for name, parts in made_of.items())
    if lacks_features or lacks_videos or lacks_fps or has_other_parts:
        features = {name: parts for name, parts in made_of.items() if name not in videos or parts != [name]}
        flags = as_flags(Reshaping(features, stored_fps, videos))
        raise TableError(
            f"{recording.name} cannot be appended to {before.destination} as it is, since that table was reshaped.",
            remedy=f"Give the same fps=, videos= and features= again: {flags}",
        )
    before.require_fps(fps or recording.fps, recording.name)


def _is_made_otherwise(name: str, stored_parts: list[str], recording: Recording, plan: FeaturePlan) -> bool:
    """Other columns may stand in for those that the table's feature is made of, but only where those are missing."""
    if not all(map(plan.has_column, stored_parts)):
        return False
    if name not in plan.features:
        return name not in recording.schema.names
    return [part.name for part in plan.features[name]] != stored_parts
