"""Decides which cameras have red and blue exchanged, by --channels or by what the files say."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from ... import arguments
from ...errors import ArgumentError
from ..intake import Intake
from .columns import Content

_ATTRIBUTES = (
    *("encoding", "pixel_format", "image_format", "color_format"),
    *("color_space", "colorspace", "color_order", "channel_order"),
)


class ChannelEvidence:
    """What the files say of their pictures' channels."""

    def __init__(self) -> None:
        self._orders: dict[str, set[str | None]] = defaultdict(set)  # by array; None for a file that states none
        self._went_through_opencv = False

    def note(self, names: Iterable[str], attributes: Mapping[str, Any]) -> None:
        """The names of an episode's arrays, and all attributes that bear on them, by their paths."""
        names = list(names)
        for name in names:
            self._orders[name].add(_stated_order(name, attributes))
        # These recorders hand RGB to OpenCV's encoder, which takes it for BGR. Programs that copy ALOHA's vary.
        is_aloha = "compress_len" in names or "compress" in attributes or "sim" in attributes
        is_robotwin = any(name.startswith("joint_action/") for name in names)
        self._went_through_opencv |= is_aloha or is_robotwin

    def swapped(self, columns: Mapping[str, Content], channels: str | None, subject: str, intake: Intake) -> set[str]:
        """The cameras that decode as BGR. `subject` names the files."""
        cameras = {name: content for name, content in columns.items() if content.has_colours}
        if channels == "rgb":
            return set()
        if channels == "bgr":
            return _without_those_named_rgb(cameras, intake)

        stated = [name for name, content in cameras.items() if content.kind != "encoded" and self._is_bgr(name)]
        others = {name: content for name, content in cameras.items() if name not in stated}
        doubtful = [name for name, content in others.items() if self._is_doubtful(name, content)]
        if doubtful:
            raise ArgumentError(
                f"{subject} does not say whether {arguments.listing(doubtful, 5)} decode as RGB or with red and "
                "blue exchanged.",
                remedy=(
                    "Give --channels bgr (channels=) for the latter, as when RGB went through OpenCV's encoder in "
                    "ALOHA's or RoboTwin's recorder, and else --channels rgb. To find out, import one episode with "
                    "--episodes 0, and look at it with `paimon-windows preview`."
                ),
            )
        if stated:
            intake.notes.append(f"The pixels of {arguments.listing(stated, 5)} are BGR by their attributes.")
        if others:
            intake.notes.append(
                f"The pixels of {arguments.listing(others, 5)} are taken to be RGB. If they are BGR, import with "
                "--channels bgr (channels=)."
            )
        return set(stated)

    def _is_bgr(self, name: str) -> bool:
        return self._orders[name] == {"bgr"}

    def _is_doubtful(self, name: str, content: Content) -> bool:
        """A JPEG that is called BGR may be the right picture that OpenCV makes of BGR."""
        is_called_bgr = "bgr" in name.lower() or "bgr" in self._orders[name]
        return is_called_bgr or (content.kind != "pixels" and self._went_through_opencv)


def _without_those_named_rgb(cameras: Mapping[str, Content], intake: Intake) -> set[str]:
    """Only where other cameras are named BGR. By itself, "rgb" is just the word for a colour camera."""
    if not any("bgr" in name.lower() for name in cameras):
        return set(cameras)
    named_rgb = [name for name in cameras if "rgb" in name.lower() and "bgr" not in name.lower()]
    if named_rgb:
        intake.notes.append(f"Unlike the other cameras, {arguments.listing(named_rgb, 5)} are RGB by their names.")
    return set(cameras).difference(named_rgb)


def _stated_order(name: str, attributes: Mapping[str, Any]) -> str | None:
    """By the array's own attributes, or else by those of the nearest group above it."""
    parts = name.split("/")
    for depth in range(len(parts), -1, -1):
        for key in _ATTRIBUTES:
            value = attributes.get("/".join([*parts[:depth], key]))
            if isinstance(value, str) and value[:3].lower() in ("rgb", "bgr"):
                return value[:3].lower()
    return None
