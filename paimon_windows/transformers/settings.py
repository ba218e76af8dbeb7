"""What a loader takes from `TrainingArguments`, and the arguments that it cannot honour."""

from __future__ import annotations

import dataclasses
from typing import Any

from transformers import TrainingArguments

from ..errors import ArgumentError

_OWN_ORDER = "The loader has its own order, which WindowTrainer's shuffle= chooses."
# Each of these must keep its default. Not every version of transformers has them all.
_REFUSED = {
    "dataloader_prefetch_factor": "The loader reads two to four batches ahead for each worker.",
    "dataloader_multiprocessing_context": "Worker processes always come from a fresh interpreter.",
    "dataloader_in_order": "Batches always come in order, or no resume would be exact.",
    "group_by_length": _OWN_ORDER,
    "use_legacy_prediction_loop": "That loop would not count each window once.",
    "dispatch_batches": "Every rank reads its own batches.",
    "even_batches": "All ranks take the same number of steps.",
    "use_seedable_sampler": _OWN_ORDER,
}
_HONOURED = {"dataloader_drop_last", "dataloader_num_workers", "dataloader_persistent_workers", "dataloader_pin_memory"}


def require_honoured(args: TrainingArguments) -> None:
    """Also refuses a `dataloader_` argument that a later version of transformers has added."""
    defaults = {field.name: field.default for field in dataclasses.fields(TrainingArguments)}
    defaults |= {field.name: field.default for field in dataclasses.fields(args.accelerator_config)}
    given = vars(args) | vars(args.accelerator_config)
    if args.device.type == "mps":  # where TrainingArguments sets it by itself
        defaults.pop("dataloader_multiprocessing_context", None)
    for name, default in defaults.items():
        is_refused = name in _REFUSED or (name.startswith("dataloader_") and name not in _HONOURED)
        if is_refused and not _is_default(given[name], default):
            raise _refusal(name, given[name], _REFUSED.get(name, "The loader has no such setting."))
    if _sampling(args) not in ("random", "sequential"):
        raise _refusal("train_sampling_strategy", _sampling(args), _OWN_ORDER)


def _is_default(value: object, default: object) -> bool:
    are_both_off = not value and not default  # False does as well as None
    return value == default or are_both_off


def _refusal(name: str, value: object, reason: str) -> ArgumentError:
    return ArgumentError(
        f"WindowTrainer cannot honour {name}={value!r}. {reason}", remedy="Leave it out of TrainingArguments."
    )


def _sampling(args: TrainingArguments) -> str:
    return getattr(args, "train_sampling_strategy", "random")


def training_order(args: TrainingArguments, shuffle: bool | str | None) -> bool | str:
    is_sequential = _sampling(args) == "sequential"
    if shuffle is None:
        return not is_sequential
    if shuffle and is_sequential:
        raise ArgumentError(
            f"shuffle={shuffle!r} contradicts train_sampling_strategy='sequential'.", remedy="Leave one out."
        )
    return shuffle


def loader_arguments(args: TrainingArguments, batch_size: int, stays_on_host: bool) -> dict[str, Any]:
    """Those that training and evaluation share. Trainer itself copies a batch that the loader leaves on the host."""
    settings = {
        "seed": args.seed if args.data_seed is None else args.data_seed,
        "num_workers": args.dataloader_num_workers,
        "rank": args.process_index,
        "world_size": args.world_size,
    }
    if args.accelerator_config.split_batches:
        settings["global_batch_size"] = batch_size
    else:
        settings["batch_size"] = batch_size
    if args.device.type == "cuda" and args.dataloader_pin_memory and not stays_on_host:
        settings["device"] = args.device
    return settings
