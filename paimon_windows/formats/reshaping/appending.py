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
    if lacks_features or lacks_videos or lacks_fps:
        features = {name: parts for name, parts in made_of.items() if name not in videos or parts != [name]}
        flags = as_flags(Reshaping(features, stored_fps, videos))
        raise TableError(
            f"{recording.name} cannot be appended to {before.destination} as it is, since that table was reshaped.",
            remedy=f"Give the same fps=, videos= and features= again: {flags}",
        )
    before.require_fps(fps or recording.fps, recording.name)
