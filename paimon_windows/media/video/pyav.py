"""PyAV, which is optional, and what differs between its releases."""

from __future__ import annotations

import os
from types import ModuleType
from typing import TYPE_CHECKING

from ...errors import ArgumentError

if TYPE_CHECKING:
    import av


def require_av() -> ModuleType:
    try:
        import av
    except ImportError:
        raise ArgumentError(
            "Video columns need PyAV.", remedy="Install paimon-windows with its [video] extra."
        ) from None
    return av


def av_release() -> int:
    return int(require_av().__version__.partition(".")[0])


def quieten_av1_encoder() -> None:
    """It would print twenty lines for each video."""
    os.environ.setdefault("SVT_LOG", "1")


def lenient_metadata() -> dict[str, str]:
    """For `av.open`, to take a title that is not UTF-8. From PyAV 19 on it always does, and has no such argument."""
    if av_release() < 19:
        return {"metadata_errors": "replace"}
    return {}


def flags_lost_pictures() -> bool:
    """Whether a decoder of HEVC marks the pictures that need a lost one, as it does from FFmpeg 8 on."""
    return bool(require_av().library_versions["libavcodec"][0] >= 62)


def keep_every_picture(codec: av.CodecContext) -> None:
    """From FFmpeg 8 on, a decoder of HEVC would drop those that need a lost one. It flags them as corrupt instead."""
    if codec.codec.canonical_name == "hevc":
        codec.options = {"flags": "+output_corrupt"}
