"""Guesses, by the columns' names, the flags that would give a policy its state, its action and its cameras."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pyarrow as pa

from ...table.info import Info
from ...table.key_columns import EPISODE, FRAME
from ...table.lerobot import TASK
from ...table.numbers import number_dtype
from ...writing.recording import BOOKKEEPING
from ..lerobot.names import ACTION, STATE, USUAL_NAMES, is_after_the_action
from .options import Reshaping, as_flags
from .plan import MADE_OF

_USUAL_FPS = 30
_COMMAND = re.compile(r"command|cmd|target|action|goal|leader|master|setpoint|desired|teleop", re.IGNORECASE)
_INSTRUCTION = re.compile(r"task|instruction|prompt|language", re.IGNORECASE)
_ACTION = re.compile(r"(^|[/._])(actions?|commands?)($|[/.])", re.IGNORECASE)
# Of arrays: the first kind that a table has is its state, together with its grippers.
_STATE_KINDS = (
    re.compile(r"^observation\.state[._]"),
    re.compile(r"(eef|ee|tcp)_(pos|pose|position|quat|ori|rot\w*)$"),
    re.compile(r"(^|/)(qpos|agent_pos|proprio\w*|\w*joints?_(pos|positions?|states?))$"),
    re.compile(r"^obs(ervations?)?($|[/.])"),
)
_GRIPPER = re.compile(r"gripper_(q?pos|positions?|width|states?)$")
# Of a topic: the first of these that it has.
_FIELDS = (
    ("position", "orientation"),
    ("position",),
    ("points/positions",),
    ("pose/position", "pose/orientation"),
    ("pose/pose/position", "pose/pose/orientation"),
    ("linear", "angular"),
    ("twist/linear", "twist/angular"),
    ("x", "y", "theta"),
    ("velocity",),
    ("data",),
)


def suggested_flags(
    types: Mapping[str, pa.DataType], info: Info, rate: float | None = None, encodable: Collection[str] = ()
) -> str:
    """For an import or an export, to be pasted. It is empty if nothing is lacking, or if no column seems to fit.

    Args:
        types: The table's recorded columns, without labels and the like.
        info: The table's.
        rate: Of the frames of bags, if it is known.
        encodable: The cameras of bags that are known to suit `--video`.
    """
    present = {USUAL_NAMES.get(column, column) for column in types}
    if STATE in present and ACTION in present:
        return ""
    if "topics" in info:
        features = _of_topics(info["topics"])
    else:
        features = _of_columns([column for column, kind in types.items() if number_dtype(kind) is not None])
    features = {name: parts for name, parts in features.items() if parts and name not in present}
    if STATE not in features and ACTION not in features:
        return ""
    if "topics" not in info:
        return as_flags(Reshaping(features))

    cameras = [column for column in _cameras(info["topics"]) if not _is_taken(column, info)]
    videos = [column for column in cameras if column in encodable]
    features |= {column: [column] for column in cameras if column not in videos and column not in types}
    fps = info.get("fps") or _rounded(rate or _USUAL_FPS)
    return as_flags(Reshaping(features, fps, videos))


def _rounded(rate: float) -> float:
    return round(rate) or float(f"{rate:.2g}")


def _is_taken(column: str, info: Info) -> bool:
    return any(column in parts for parts in info.get(MADE_OF, {}).values())


def _of_columns(numbers: Sequence[str]) -> dict[str, list[str]]:
    unusable = (EPISODE, FRAME, *BOOKKEEPING)
    usable = [name for name in numbers if name not in unusable and "," not in name and not is_after_the_action(name)]
    actions = [name for name in usable if _ACTION.search(name)]
    whole = [name for name in actions if name.endswith("/vector")]  # RoboTwin's, which has the others end to end

    others = [name for name in usable if name not in actions and not _COMMAND.search(name)]
    state: list[str] = []
    for kind in _STATE_KINDS:
        state = [name for name in others if kind.search(name)]
        if state:
            break
    if state:
        state += [name for name in others if _GRIPPER.search(name) and name not in state]
    return {STATE: state, ACTION: whole or actions}


def _of_topics(topics: Mapping[str, Any]) -> dict[str, list[str]]:
    joints: list[str] = []
    poses: list[str] = []
    commands: list[str] = []
    instructions: list[str] = []
    for name, topic in topics.items():
        is_text = topic["type"].endswith("/String")
        if is_text:
            if _INSTRUCTION.search(name):
                instructions += topic["columns"]
        elif _COMMAND.search(name):
            commands += _main_columns(name, topic)
        elif topic["type"].endswith("/JointState") or "gripper" in name:
            joints += _main_columns(name, topic)
        elif re.search(r"/(Pose\w*|Odometry)$", topic["type"]):
            poses += _main_columns(name, topic)
    has_arm = any("gripper" not in column for column in joints)
    state = sorted(joints, key=lambda column: "gripper" in column)
    if not has_arm:
        state = poses + state
    return {STATE: state, ACTION: sorted(commands, key=lambda column: "gripper" in column), TASK: instructions[:1]}


def _main_columns(name: str, topic: Mapping[str, Any]) -> list[str]:
    """Only lists that always have one length will do."""
    lengths = topic["lengths"]
    even = [column for column, (shortest, longest) in lengths.items() if 0 < shortest == longest]
    usable = [column for column in topic["columns"] if column in even or column not in lengths]
    if topic["type"].endswith("/JointTrajectory"):
        usable += even  # lists of lists, which the printed call leaves out
    for fields in _FIELDS:
        columns = [f"{name}/{field}" for field in fields]
        if set(columns).issubset(usable):
            return columns
    return []


def _cameras(topics: Mapping[str, Any]) -> list[str]:
    """Without depth, which most policies do not take."""
    cameras = []
    for name, topic in topics.items():
        is_camera = topic["type"].endswith(("Image", "/CompressedVideo", "/FFMPEGPacket"))
        if is_camera and "depth" not in name.lower():
            cameras += topic["columns"]
    return cameras
