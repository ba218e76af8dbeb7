"""The options of `lerobot-train`: those that name the table, and the refusal of those that cannot be honoured."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from lerobot.configs import parser
from lerobot.configs.train import TrainPipelineConfig

from .. import arguments
from ..errors import ArgumentError
from ..table.paimon.exclusive import SINGLE_WRITER
from ..table.storage.names import local_path
from ..table.storage.secrets import is_secret
from .entries import ANCHORS, COLUMNS, MORE_TABLES, OWN_OPTIONS, WHERE, for_storage, more_tables_of

# Any other field of --dataset, such as one of a later version, must keep its default.
_HONOURED = {
    "depth_output_unit",
    "episodes",
    "eval_split",
    "exclude_episodes",
    "image_transforms",
    "repo_id",
    "return_uint8",
    "revision",
    "root",
    "storage_options",
    "use_imagenet_stats",
    "video_backend",
}
_DATASET_REASONS = {
    "streaming": "a table is always read in place, through the cache",
    "subfolder": "--dataset.root names the table itself",
    "repo_type": "--dataset.root names the table",
    "video_decoder_cache_size": "the workers choose how many decoders stay open",
}
_LOADER_REASONS = {
    "prefetch_factor": "each worker reads two to four batches ahead, as memory allows",
    "dataloader_multiprocessing_context": "the workers always come from a fresh interpreter",
}
_SECRET_ADDRESS = re.compile(r"://([^/]*@|[^/]*:.*@|.*\?[\w.-]+=)")  # a password may have slashes
_LIKE_A_CREDENTIAL = re.compile("key|token", re.IGNORECASE)
_OPTIONS_ARE_SAVED = "lerobot-train logs its options and saves them with each checkpoint."
_USE_THE_ENVIRONMENT = (
    "Give credentials through the environment, as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or through an AWS "
    "profile or role."
)


def names_table(root: str | None) -> bool:
    """Anything does but LeRobot's own datasets, so that a mistyped path is an error, and no place to download to."""
    if root is None or root.startswith("hf://"):
        return False
    path = local_path(root)
    is_lerobot_folder = path is not None and Path(path, "meta", "info.json").expanduser().exists()
    return not is_lerobot_folder


def storage_options_of(cfg: TrainPipelineConfig) -> dict[str, str]:
    return dict(getattr(cfg.dataset, "storage_options", None) or {})  # lerobot 0.7.0 has none


def tables_of(cfg: TrainPipelineConfig) -> list[str]:
    return [cfg.dataset.root, *more_tables_of(storage_options_of(cfg))]


def spell_tables_in_full(cfg: TrainPipelineConfig) -> None:
    """For the checkpoints, which may be resumed in another folder. A URI keeps LeRobot from downloading into a path."""
    root, *others = map(_as_uri, tables_of(cfg))
    cfg.dataset.root = root
    if others:
        cfg.dataset.storage_options[MORE_TABLES] = ",".join(others)


def _as_uri(table: str) -> str:
    path = local_path(table)
    if path is None:
        return table
    return Path(path).expanduser().absolute().as_uri()


def holds_secret(key: str, value: str) -> bool:
    """By its name, or as an address with a password or a signature."""
    if key in (WHERE, ANCHORS, COLUMNS):
        return False
    return is_secret(key) or bool(_SECRET_ADDRESS.search(value))


def refuse_secrets(cfg: TrainPipelineConfig) -> None:
    if holds_secret("root", cfg.dataset.root):
        raise ArgumentError(
            f"--dataset.root has a user, a password or a query, and {_OPTIONS_ARE_SAVED}", remedy=_USE_THE_ENVIRONMENT
        )
    # LeRobot has already dropped the usual secrets from `cfg`, so those show only in what was typed. The run would go
    # on under whichever other credentials it finds.
    options = storage_options_of(cfg)
    typed = yaml.safe_load(parser.parse_arg("dataset.storage_options") or "null")
    if isinstance(typed, dict):
        options = typed | options
    secrets = [key for key, value in options.items() if holds_secret(key, str(value)) or _LIKE_A_CREDENTIAL.search(key)]
    if secrets:
        raise ArgumentError(
            f"--dataset.storage_options has a secret in {arguments.listing(secrets)}, and {_OPTIONS_ARE_SAVED}",
            remedy=_USE_THE_ENVIRONMENT,
        )


def refuse_unsupported(cfg: TrainPipelineConfig) -> None:
    refusals = [*_dataset_refusals(cfg), *_training_refusals(cfg), *_storage_refusals(cfg)]
    if not refusals:
        return
    unknown = for_storage(storage_options_of(cfg))
    hints = "".join(arguments.suggestion(key, OWN_OPTIONS) for key in unknown if not _is_for_storage(cfg, key))
    remedy = "Leave them out."
    if hints:
        remedy = f"{hints.strip()} Otherwise leave them out."
    raise ArgumentError(f"These options cannot be honoured on a table. {'. '.join(refusals)}.", remedy=remedy)


def _default(config: Any, name: str) -> Any:
    """Of a field of one of LeRobot's dataclasses."""
    (field,) = (field for field in dataclasses.fields(config) if field.name == name)
    if field.default_factory is dataclasses.MISSING:
        return field.default
    return field.default_factory()


def _is_changed(config: object, name: str) -> bool:
    return bool(getattr(config, name) != _default(config, name))


def _dataset_refusals(cfg: TrainPipelineConfig) -> Iterator[str]:
    dataset = cfg.dataset
    for field in dataclasses.fields(dataset):
        if field.name not in _HONOURED and _is_changed(dataset, field.name):
            reason = _DATASET_REASONS.get(field.name, "it has no counterpart in this library")
            yield f"--dataset.{field.name}: {reason}"
    is_backend_chosen = parser.parse_arg("dataset.video_backend") or _is_changed(dataset, "video_backend")
    if is_backend_chosen and dataset.video_backend != "pyav":
        yield "--dataset.video_backend: a table's videos are decoded by pyav"


def _training_refusals(cfg: TrainPipelineConfig) -> Iterator[str]:
    for name, reason in _LOADER_REASONS.items():
        if _is_changed(cfg, name):
            yield f"--{name}: {reason}"
    if cfg.tolerance_s < _default(cfg, "tolerance_s"):
        yield "--tolerance_s: a table finds its frames by number, so it cannot hold their times to a tighter bound"
    if cfg.job.is_remote:
        yield "--job.target: such a job reads its dataset from the Hub"
    if cfg.sample_weighting is not None and cfg.sample_weighting.type != "uniform":
        yield "--sample_weighting: it reads the scores/ of a folder, which a table does not have"
    if cfg.reward_model is not None and cfg.reward_model.type == "sarm":
        yield "--reward_model.type=sarm: it reads annotations from the meta/ of a folder"
    measures_on_its_own = cfg.policy is not None and cfg.policy.type == "groot" and cfg.policy.use_relative_actions
    if measures_on_its_own and len(tables_of(cfg)) > 1:
        yield f"--policy.use_relative_actions with {MORE_TABLES}: GR00T would measure them on the first table alone"


def _has_remote_table(cfg: TrainPipelineConfig) -> bool:
    return any(local_path(table) is None for table in tables_of(cfg))


def _is_for_storage(cfg: TrainPipelineConfig, key: str) -> bool:
    may_be_pypaimons = "." in key and not key.startswith("cache.")
    return key == SINGLE_WRITER or (may_be_pypaimons and _has_remote_table(cfg))


def _storage_refusals(cfg: TrainPipelineConfig) -> Iterator[str]:
    known = arguments.listing(OWN_OPTIONS)
    if _has_remote_table(cfg):
        known += ", and pypaimon's, such as s3.endpoint"
    for key in for_storage(storage_options_of(cfg)):
        if not _is_for_storage(cfg, key):
            yield f"{key!r} in --dataset.storage_options: this table takes {known}"
