"""The name that LeRobot has for each column, so that a policy gets the same from a table and from its export.

LeRobot passes a policy only what is named `observation.*` or `action`, and forbids slashes. Yet a new policy expects
every camera of its dataset, so each needs such a name. Names follow from the table's schema alone, and so do not
change with the episodes that are selected.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence

from ...table.lerobot import TASK
from ...table.metadata import Metadata
from ...table.snapshot import Snapshot
from .features import declared_feature

ACTION = "action"
STATE = "observation.state"
_OBSERVATION = "observation."
_CAMERA = "observation.images."
USUAL_NAMES = {
    "state": STATE,
    "observations/qpos": STATE,  # ALOHA's
    "actions": ACTION,  # robomimic's
}
_AFTER_THE_ACTION = re.compile(r"(^|\.)next[._]obs(ervations?)?([._]|$)", re.IGNORECASE)

# Parts of a camera's path. The first kind says how the pictures come, as in cam_top/color/image_raw/compressed.
_FORM = re.compile(
    r"image(_(raw|rect|color|mono|compressed))*|compressed(_?depth|_video)?|video|colou?r|rgb|raw"
    r"|h26[45]|hevc|ffmpeg|foxglove",
    re.IGNORECASE,
)
_SENSOR = re.compile(r"(aligned_)?depth\w*|infra\d?|ir|left|right", re.IGNORECASE)  # of a camera that has several
_GROUP = re.compile(r"obs|observations?|data|images?|videos?|cameras", re.IGNORECASE)  # of all cameras


def is_for_policy(name: str) -> bool:
    return name.startswith((_OBSERVATION, ACTION))


def is_observation(name: str) -> bool:
    return name.startswith(_OBSERVATION)


def is_policy_feature(name: str) -> bool:
    """Whether LeRobot's preprocessor knows it, and normalises it if the policy asks for that."""
    return is_observation(name) or name == ACTION


def is_after_the_action(column: str) -> bool:
    """As in robomimic's `next_obs/`. A policy must not see such a camera, which therefore can be no feature."""
    return bool(_AFTER_THE_ACTION.search(_valid(column)))


def recorded_columns(snapshot: Snapshot, metadata: Metadata) -> list[str]:
    """Those that a policy may get: no labels or other later columns, and only the features of a table that has some."""
    listed = metadata.info.get("features", snapshot.column_names)
    usable = set(snapshot.column_names) - snapshot.optional - {TASK}
    return [column for column in listed if column in usable]


def policy_names(snapshot: Snapshot, metadata: Metadata, kept: Collection[str] = ()) -> dict[str, str]:
    """By column, the name under which a policy would get it, if that is not its own. Those `kept` get none."""
    columns = [column for column in recorded_columns(snapshot, metadata) if column not in kept]
    cameras = [column for column in columns if _needs_camera_name(snapshot, metadata, column)]
    taken = set(snapshot.column_names)
    names = {}
    for column in columns:
        if column in cameras:
            names[column] = claim_camera_name(column, taken, cameras)
        elif is_after_the_action(column) and is_observation(_valid(column)):
            names[column] = claim_name(f"next.{_valid(column)}", taken)
        elif column in USUAL_NAMES and USUAL_NAMES[column] not in taken:
            names[column] = claim_name(USUAL_NAMES[column], taken)
    return names


def lacks_camera_name(name: str) -> bool:
    return not is_observation(name)


def claim_camera_name(column: str, taken: set[str], cameras: Sequence[str] = ()) -> str:
    """From the part of its path that names the camera, with as many before it as tell it from the other `cameras`."""
    path = _path(column)
    own = _without_form(path)
    others = [_without_form(_path(other)) for other in cameras if other != column]
    shortest = 1
    is_sensor = own != path and _SENSOR.fullmatch(own[-1])
    if is_sensor and len(own) > 1 and not _GROUP.fullmatch(own[-2]):
        shortest = 2
    for length in range(shortest, len(own) + 1):
        end = own[-length:]
        name = _CAMERA + ".".join(end)
        is_shared = any(other[-length:] == end for other in others)
        if not is_shared and name not in taken:
            return claim_name(name, taken)
    return claim_name(_CAMERA + ".".join(path), taken)


def _without_form(path: list[str]) -> list[str]:
    """Without the parts at its end that any camera could have, unless it has no better ones."""
    naming = list(path)
    while naming and _FORM.fullmatch(naming[-1]):
        naming.pop()
    if not naming or _GROUP.fullmatch(naming[-1]):
        return path
    return naming


def feature_names(columns: Sequence[str], wanted: Mapping[str, str], reserved: Collection[str] = ()) -> dict[str, str]:
    """By column. It has the name that is `wanted` for it unless another column has, and else its own, made valid."""
    taken = {*columns, *reserved}
    names = {column: name for column, name in wanted.items() if name == column or name not in taken}
    taken.update(names.values())
    for column in columns:
        if column in names:
            continue
        name = _valid(column)
        if name != column:
            name = claim_name(name, taken)
        names[column] = name
    return names


def claim_name(name: str, taken: set[str]) -> str:
    """That name, with as many underscores as make it new. It is added to `taken`."""
    while name in taken:
        name += "_"
    taken.add(name)
    return name


def _valid(column: str) -> str:
    """A camera's name also becomes that of a folder."""
    dotted = column.replace("/", ".")
    printable = re.sub(r"[\\\x00-\x1f]", "_", dotted)
    return printable.lstrip(".") or "_"


def _path(column: str) -> list[str]:
    return _valid(column).split(".")


def _needs_camera_name(snapshot: Snapshot, metadata: Metadata, column: str) -> bool:
    if not lacks_camera_name(column) or is_after_the_action(column):
        return False
    feature = declared_feature(snapshot, metadata, column)
    return feature is not None and feature.is_camera
