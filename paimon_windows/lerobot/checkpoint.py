"""The plug-in's part of a checkpoint of `lerobot-train`: two files in its `training_state/`.

One has each table's `Description` and the loader's state, and the other each rank's random state.
"""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypedDict

import torch
from lerobot.configs.train import TrainPipelineConfig
from lerobot.utils.constants import TRAINING_STATE_DIR

from ..errors import CheckpointMismatch
from .description import Description

STATE_FILE = "paimon_windows.json"
RANDOM_FILE = "paimon_windows_random.pt"
START_ANEW = "To train these weights on other data, start a new run with --policy.path=CHECKPOINT/pretrained_model."
_STATE_VERSION = 3

# Of one rank: LeRobot's own, and that of its augmentation on the GPU if it has one.
RandomState = TypedDict("RandomState", {"global": dict[str, torch.Tensor], "augmentation": torch.Tensor | None})


@dataclass(frozen=True)
class RunState:
    tables: list[Description]  # that of --dataset.root first
    loader: dict[str, Any]  # its `state_dict()`


def state_folder(cfg: TrainPipelineConfig) -> Path | None:
    """Of the checkpoint that is being resumed."""
    if cfg.resume and cfg.checkpoint_path:
        return Path(cfg.checkpoint_path, TRAINING_STATE_DIR)
    return None


def save_state(checkpoint: Path, state: RunState, batch_size: int, ranks: list[RandomState]) -> None:
    folder = checkpoint / TRAINING_STATE_DIR
    folder.mkdir(parents=True, exist_ok=True)
    torch.save({"batch_size": batch_size, "ranks": ranks}, folder / RANDOM_FILE)
    (folder / STATE_FILE).write_text(json.dumps({"state_version": _STATE_VERSION, **asdict(state)}))


def load_state(folder: Path) -> RunState:
    path = folder / STATE_FILE
    if not path.exists():
        raise CheckpointMismatch(f"{path} is missing, so the checkpoint is not of a run on a table.", remedy=START_ANEW)
    try:
        saved = json.loads(path.read_text())
        version = saved["state_version"]
        if version > _STATE_VERSION:
            raise ValueError("it is from a newer version of paimon_windows")
        if version <= 2:
            saved["tables"] = [_description_of_earlier(saved["description"], version)]
        tables = [Description(**each) for each in saved["tables"]]
        loader = saved["loader"]
    except (ValueError, KeyError, TypeError) as error:
        raise CheckpointMismatch(f"{path} cannot be read: {error}.", remedy="Resume from another checkpoint.") from None
    return RunState(tables, loader)


def _description_of_earlier(saved: dict[str, Any], version: int) -> dict[str, Any]:
    """A policy of version 1 has learnt from videos as they are stored."""
    return saved | {"is_upright": version > 1, "filters_frames": False}


def load_random_states(folder: Path) -> tuple[int, list[RandomState]]:
    """The batch size that the run had, and each rank's state."""
    saved = torch.load(folder / RANDOM_FILE, weights_only=True)
    return saved["batch_size"], saved["ranks"]
