"""The columns that `materialize` and `derive` add, as their descriptions in the schema tell them.

    Optional. paimon-windows.frames-1 {"camera_id":3,"options":{"quality":95,"size":[224,224],...}}
    Optional. paimon-windows.derived-1 {"columns":["top"],"decode":{},"dtype":"float16","shape":[384],...}

A column and its description come and go in one change of the schema, so no values are ever under another's recipe.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from ..media.options import ImageOptions
from .paimon.types import PaimonField

OPTIONAL = "Optional. "  # starts the description of a column that was added later, and is read only when asked for

_FRAMES = "frames-1"  # each with the version of its format
_DERIVED = "derived-1"
_DESCRIPTION = re.compile(rf"{OPTIONAL}paimon-windows\.(?P<format>(?:frames|derived)-\d+) (?P<entries>.*)", re.DOTALL)

IS_IDLE = "is_idle"  # the column that `mark_idle` derives
IDLE_MARKS = "mark_idle-"  # starts its version
BYTES = "bytes"
TEXT = "string"


@dataclass(frozen=True)
class StoredFrames:
    """A BLOB column with a camera's frames, each as the very JPEG that `EncodedImage(quality=...)` passes it through.

    A row that is null has not been stored yet. One that is empty could not be decoded. Both are read from the camera.
    """

    camera_id: int  # the camera's field id, which a rename keeps and a new column of the same name does not get
    options: Mapping[str, Any]  # from `pixel_options`

    @property
    def description(self) -> str:
        return _described(_FRAMES, asdict(self))


@dataclass(frozen=True)
class DerivedValues:
    """A column of what a function has returned. A row that is null has not been computed yet.

    In a BLOB column, each row has its array's bytes, little-endian and in C order. In any other it has a number, a
    text or nested lists of numbers, of the narrowest type of Paimon's that holds `dtype`.
    """

    dtype: str  # one of NumPy's for numbers, "bfloat16", `TEXT` or `BYTES`
    shape: tuple[int, ...]  # of one frame's value
    # What the call said of its inputs and of its model.
    columns: tuple[str, ...]
    decode: Mapping[str, Any]
    version: str
    # Of those `columns` that are derived themselves, a digest of each one's description.
    inputs: Mapping[str, str] = field(default_factory=dict)
    # Of the call that has added the column, and no part of the recipe: a random text, which tells the column from an
    # earlier one of the same recipe, and among how many ranks it has overwritten all episodes, if it has.
    origin: str = field(default="", compare=False)
    overwriting_ranks: int = field(default=0, compare=False)

    @property
    def is_idle_marks(self) -> bool:
        return self.version.startswith(IDLE_MARKS)

    @property
    def recipe(self) -> dict[str, Any]:
        """With the dtype and the shape."""
        entries = asdict(self)
        del entries["origin"], entries["overwriting_ranks"]
        return entries

    @property
    def description(self) -> str:
        if not self.origin:
            return _described(_DERIVED, self.recipe)
        return _described(_DERIVED, asdict(self))


@dataclass(frozen=True)
class LaterFormat:
    """What a later release has written. Its stored frames are passed over, and its derived values cannot be read."""

    name: str

    @property
    def holds_frames(self) -> bool:
        return self.name.startswith("frames")


Derivation = StoredFrames | DerivedValues | LaterFormat


def derivations_in(fields: Iterable[PaimonField]) -> dict[str, Derivation]:
    """By the names of the columns that have one."""
    found = {each.name: derivation_of(each.description) for each in fields}
    return {name: derivation for name, derivation in found.items() if derivation is not None}


def derivation_of(description: str | None) -> Derivation | None:
    """None for any other column."""
    found = _DESCRIPTION.fullmatch(description or "")
    if found is None:
        return None
    if found["format"] == _FRAMES:
        return StoredFrames(**json.loads(found["entries"]))
    if found["format"] == _DERIVED:
        entries = json.loads(found["entries"])
        return DerivedValues(**entries | {"shape": tuple(entries["shape"]), "columns": tuple(entries["columns"])})
    return LaterFormat(found["format"])


def holds_frames(derivation: Derivation | None) -> bool:
    if isinstance(derivation, LaterFormat):
        return derivation.holds_frames
    return isinstance(derivation, StoredFrames)


def pixel_options(options: ImageOptions) -> dict[str, Any]:
    """Those that decide a frame's JPEG, as they come back from a description. `dtype` only widens what that gives."""
    return {
        "fit": options.fit,
        "interpolation": options.interpolation,
        "mode": options.mode,
        "quality": options.quality,
        "rotate": options.rotate,
        "size": list(options.size or ()),
    }


def _described(format_name: str, entries: Mapping[str, object]) -> str:
    text = json.dumps(entries, ensure_ascii=False, sort_keys=True, separators=(",", ":"))
    return f"{OPTIONAL}paimon-windows.{format_name} {text}"


def computed_by(derivation: Derivation | None) -> str:
    """For a message: what a user runs to fill such a column."""
    if isinstance(derivation, DerivedValues) and derivation.is_idle_marks:
        return "`mark-idle`"
    return "`derive`"
