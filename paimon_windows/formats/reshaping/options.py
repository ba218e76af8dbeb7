"""What the user asks of the reshaping step, checked as far as that needs no recording."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ... import arguments
from ...errors import ArgumentError

Features = Mapping[str, str | Iterable[str]]  # as the user gives them


@dataclass(frozen=True)
class Reshaping:
    features: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the parts of each new column
    fps: float | None = None
    videos: Sequence[str] = ()
    video_options: Mapping[str, Any] | None = None

    @classmethod
    def of(cls, features: object, fps: object, videos: object, video_options: Mapping[str, Any] | None) -> Reshaping:
        cameras = _names("videos", videos or ())
        if video_options and not cameras:
            raise ArgumentError(
                "video_options is given, but no camera is to be encoded.", remedy="Name some in --video (videos=)."
            )
        return cls(_features(features), arguments.rate("fps", fps), list(dict.fromkeys(cameras)), video_options)


def _names(argument: str, given: object) -> list[str]:
    """A topic may be spelled as ROS does, with a slash in front."""
    return [name.strip("/") for name in arguments.names(argument, given)]


def _features(given: object) -> dict[str, list[str]]:
    if given is None:
        return {}
    remedy = "Give each as in --feature action=arm,gripper, which is features={'action': ['arm', 'gripper']}."
    if not isinstance(given, Mapping):
        raise ArgumentError(f"features must be a dict from new columns to old ones, not {given!r}.", remedy=remedy)
    features = {}
    for new, olds in given.items():
        (name,) = _names("features", [new])
        if isinstance(olds, set | frozenset):
            raise ArgumentError(f"The parts of the feature {new!r} are a set, which has no order.", remedy=remedy)
        parts = _names(f"features[{new!r}]", olds)
        if not name or not parts:
            raise ArgumentError(f"The feature {new!r} needs a name, and at least one column.", remedy=remedy)
        if name in features:
            raise ArgumentError(f"The feature {name!r} is given twice.", remedy=remedy)
        features[name] = parts
    return features


def as_flags(reshaping: Reshaping) -> str:
    """To be pasted into a shell."""
    words = []
    if reshaping.fps:
        words += ["--fps", f"{reshaping.fps:.10g}"]
    for camera in reshaping.videos:
        words += ["--video", camera]
    for name, parts in reshaping.features.items():
        words += ["--feature", f"{name}={','.join(parts)}"]
    return shlex.join(words)
