"""What a new run's policy needs of its table, and what a resumed run must keep. Each is checked before it starts."""

from __future__ import annotations

import logging
from collections.abc import Mapping

from lerobot.configs.train import TrainPipelineConfig

from .. import arguments
from ..errors import ArgumentError, CheckpointMismatch
from ..formats.lerobot.names import ACTION, STATE, is_observation, recorded_columns
from ..formats.reshaping.suggestions import suggested_flags
from ..table.metadata import Metadata
from .checkpoint import START_ANEW
from .describing import TableDraft
from .description import Description
from .entries import (
    COLUMNS,
    MORE_TABLES,
    QUALITY,
    SIZE,
    WEIGHTS,
    columns_of,
    entry,
    more_tables_of,
    small_frames_of,
    weights_of,
)

_NEED_A_STATE = ("act", "diffusion")  # whose first step would end in a bare KeyError
_READ_ONLY_STATES = ("act", "diffusion")  # beside the cameras
_ENVIRONMENT = "observation.environment_state"

logger = logging.getLogger("paimon_windows")


def require_features(cfg: TrainPipelineConfig, table: TableDraft) -> None:
    names = [cfg.rename_map.get(name, name) for name in table.features]
    needed = []
    if cfg.policy is not None:
        needed.append(ACTION)
        if cfg.policy.type in _NEED_A_STATE:
            needed.append(STATE)
    for name in needed:
        if name not in names:
            raise ArgumentError(
                f"The policy needs {name!r}, and the table has only {arguments.listing(names)}.",
                remedy=_how_to_make(name, table),
            )
    _require_inputs_read(cfg, table.description)
    _warn_of_unread_columns(cfg, table)
    has_colours = any(each.feature.is_colour for each in table.features.values())
    if table.description.small is not None and not has_colours:
        raise ArgumentError(
            f"{SIZE} and {QUALITY} are for colour cameras, and the table has none.", remedy="Leave them out."
        )


def _how_to_make(name: str, table: TableDraft) -> str:
    snapshot = table.source.open()
    metadata = Metadata(table.source, snapshot)
    usable = {each.column for each in table.features.values()}
    types = {column: snapshot.arrow_type(column) for column in recorded_columns(snapshot, metadata) if column in usable}
    flags = suggested_flags(types, metadata.info) or f"--feature {name}=COLUMN,COLUMN"
    return (
        f"Import the recording with {flags}. If one column is all of it, it is enough to give "
        f'"{COLUMNS}": "{name}=COLUMN" in --dataset.storage_options.'
    )


def _require_inputs_read(cfg: TrainPipelineConfig, description: Description) -> None:
    """A policy that has its input features already takes no more from the dataset."""
    inputs = cfg.trainable_config.input_features
    for added in description.added_features:
        name = cfg.rename_map.get(added, added)
        if inputs and is_observation(name) and name not in inputs:
            raise ArgumentError(
                f"{COLUMNS} adds {name!r}, but the policy reads only {arguments.listing(inputs)}.",
                remedy="Give it one of those names, as NEW=OLD, or pass --policy.input_features=null.",
            )


def _warn_of_unread_columns(cfg: TrainPipelineConfig, table: TableDraft) -> None:
    """No refusal, as a processor step of the user's may read them."""
    if cfg.policy is None or cfg.policy.type not in _READ_ONLY_STATES:
        return
    for added in table.description.added_features:
        name = cfg.rename_map.get(added, added)
        found = table.features[added]
        if is_observation(name) and name not in (STATE, _ENVIRONMENT) and not found.feature.is_camera:
            logger.warning(
                f"The policy {cfg.policy.type} never reads {name!r}, which {COLUMNS} adds. To train on it, name it as "
                f"in {_ENVIRONMENT}={found.column}."
            )


def require_same_entries(saved: Mapping[str, str], given: Mapping[str, str]) -> None:
    """Those that change what the policy sees. The loader's state covers those that select its windows."""
    changed = []
    if small_frames_of(saved) != small_frames_of(given):
        changed += [SIZE, QUALITY]
    if columns_of(saved) != columns_of(given):
        changed.append(COLUMNS)
    if len(more_tables_of(saved)) != len(more_tables_of(given)):  # they may move
        changed.append(MORE_TABLES)
    elif weights_of(saved) != weights_of(given):
        changed.append(WEIGHTS)
    if changed:
        before, now = (", ".join(f"{key}={entry(each, key)!r}" for key in changed) for each in (saved, given))
        raise CheckpointMismatch(
            f"The run began with {before} in --dataset.storage_options, and now has {now}.",
            remedy=f"Resume with the former. {START_ANEW}",
        )
