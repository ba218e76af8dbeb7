"""Which stored frames can stand in for a camera's."""

from __future__ import annotations

from ..media.options import ImageOptions
from .derived_columns import StoredFrames, pixel_options
from .snapshot import Snapshot


def stored_frames_of(snapshot: Snapshot, camera: str) -> dict[str, StoredFrames]:
    """Under any options, by their columns' names."""
    camera_id = snapshot.fields[camera].id
    found = {}
    for name, derivation in snapshot.derivations.items():
        if isinstance(derivation, StoredFrames) and derivation.camera_id == camera_id:
            found[name] = derivation
    return found


def stand_ins(snapshot: Snapshot, camera: str, options: object) -> list[str]:
    """The columns with the frames that a value of `decode=` gives of the camera, the best first.

    Frames stored without a mode are the same as with one if they have its channels, which a reader must check.
    """
    if not isinstance(options, ImageOptions):
        return []
    if snapshot.restrictions is not None:  # the catalog may mask the camera, and knows nothing of its copy
        return []
    stored = stored_frames_of(snapshot, camera)
    found = []
    for mode in dict.fromkeys([options.mode, None]):
        wanted = pixel_options(options) | {"mode": mode}
        found += [name for name, frames in stored.items() if frames.options == wanted]
    return found
