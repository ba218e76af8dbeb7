"""The options of `lerobot-train`: those that name the table, and the refusal of those that cannot be honoured."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml
from lerobot.configs import parser

from .. import arguments
from ..cache.settings import Cache
from ..errors import ArgumentError
from ..table.storage.location import local_path
from ..table.storage.secrets import is_secret

# The entries of --dataset.storage_options that are for this library, and not for the storage.
WHERE, CACHE_DIRECTORY, CACHE_BYTES = OWN_OPTIONS = ("where", "cache.directory", "cache.max_bytes")

# Any other field of --dataset, such as one of a later version, must keep its default.
_HONOURED = {"repo_id", "root", "revision", "storage_options", "episodes", "exclude_episodes", "eval_split"}
_HONOURED |= {"image_transforms", "use_imagenet_stats", "depth_output_unit", "return_uint8", "video_backend"}
_REASONS = {
    "dataset.streaming": "a table is always read in place, through the cache",
    "dataset.subfolder": "--dataset.root names the table itself",
    "dataset.repo_type": "--dataset.root names the table",
    "dataset.video_decoder_cache_size": "the workers choose how many decoders stay open",
    "prefetch_factor": "each worker reads two to four batches ahead, as memory allows",
    "dataloader_multiprocessing_context": "the workers always come from a fresh interpreter",
}
_SECRET_ADDRESS = re.compile(r"://([^/]*@|[^/]*:.*@|.*\?[\w.-]+=)")  # a password may have slashes
_USE_THE_ENVIRONMENT = (
    "lerobot-train logs its options and saves them with each checkpoint. Give credentials through the environment, "
    "as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or through an AWS profile or role."
)


def names_table(root: str | None) -> bool:
    """Anything does but LeRobot's own datasets, so that a mistyped path is an error, and no place to download to."""
    if root is None or root.startswith("hf://"):
        return False
    return (path := local_path(root)) is None or not Path(path, "meta", "info.json").expanduser().exists()


def storage_options_of(cfg: Any) -> dict[str, str]:
    return dict(getattr(cfg.dataset, "storage_options", None) or {})  # lerobot 0.7.0 has none


def for_storage(options: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in options.items() if key not in OWN_OPTIONS}


def cache_of(options: Mapping[str, str]) -> Cache:
    try:
        max_bytes = int(float(options[CACHE_BYTES])) if CACHE_BYTES in options else None
    except (ValueError, OverflowError):
        raise ArgumentError(
            f"{CACHE_BYTES} must be a number of bytes, such as 200e9, not {options[CACHE_BYTES]!r}."
        ) from None
    return Cache(options.get(CACHE_DIRECTORY), max_bytes)


def holds_secret(key: str, value: str) -> bool:
    """By its name, or as an address with a password or a signature."""
    return key != WHERE and (is_secret(key) or bool(_SECRET_ADDRESS.search(value)))


def refuse_secrets(cfg: Any) -> None:
    if holds_secret("root", cfg.dataset.root):
        raise ArgumentError(f"--dataset.root has a user, a password or a query, and {_USE_THE_ENVIRONMENT}")
    # By now LeRobot has dropped the usual ones, and the run would go on under whichever other credentials it finds.
    typed = yaml.safe_load(parser.parse_arg("dataset.storage_options") or "null")
    options = (typed if isinstance(typed, dict) else {}) | storage_options_of(cfg)
    secrets = [
        key for key, value in options.items() if holds_secret(key, str(value)) or re.search("(?i)key|token", key)
    ]
    if secrets:
        raise ArgumentError(
            f"--dataset.storage_options has a secret in {arguments.listing(secrets)}, and {_USE_THE_ENVIRONMENT}"
        )


def refuse_unsupported(cfg: Any) -> None:
    if refusals := list(_refusals(cfg)):
        raise ArgumentError(
            "These options cannot be honoured on a table.", remedy=f"Leave them out. {'. '.join(refusals)}."
        )


def _default(config: Any, name: str) -> Any:
    (field,) = (field for field in dataclasses.fields(config) if field.name == name)
    return field.default if field.default_factory is dataclasses.MISSING else field.default_factory()


def _refusals(cfg: Any) -> Iterator[str]:
    dataset = cfg.dataset
    fixed = {f"dataset.{each.name}": dataset for each in dataclasses.fields(dataset) if each.name not in _HONOURED}
    for flag, config in (fixed | dict.fromkeys(("prefetch_factor", "dataloader_multiprocessing_context"), cfg)).items():
        if getattr(config, name := flag.removeprefix("dataset.")) != _default(config, name):
            yield f"--{flag}: {_REASONS.get(flag, 'it has no counterpart in this library')}"
    is_chosen = parser.parse_arg("dataset.video_backend") or dataset.video_backend != _default(dataset, "video_backend")
    if is_chosen and dataset.video_backend != "pyav":
        yield "--dataset.video_backend: a table's videos are decoded by pyav"
    if cfg.tolerance_s < _default(cfg, "tolerance_s"):
        yield "--tolerance_s: a table finds its frames by number, so it cannot hold their times to a tighter bound"
    if cfg.job.is_remote:
        yield "--job.target: such a job reads its dataset from the Hub"
    if cfg.sample_weighting is not None and cfg.sample_weighting.type != "uniform":
        yield "--sample_weighting: it reads the scores/ of a folder, which a table does not have"
    if cfg.reward_model is not None and cfg.reward_model.type == "sarm":
        yield "--reward_model.type=sarm: it reads annotations from the meta/ of a folder"
    is_local = local_path(dataset.root) is not None
    for key in for_storage(storage_options_of(cfg)):
        if is_local or "." not in key or key.startswith("cache."):
            known = arguments.listing(OWN_OPTIONS) + ("" if is_local else ", and pypaimon's, such as s3.endpoint")
            yield f"{key!r} in --dataset.storage_options: this table takes {known}"
