"""Refuses the ways in which Lightning, Accelerate and a `DataLoader` would lose or repeat batches in silence.

None of them tells a loader that it has wrapped or restored it, so these checks look at who is calling.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..errors import ArgumentError, CheckpointMismatch
from ..runtime.callers import call_of, caller


def _ranks_under_accelerate() -> int:
    """Among how many ranks Accelerate divides the batches that it is asking for."""
    wrapper = (
        caller("accelerate", "BatchSamplerShard._iter_with_no_split")
        or caller("accelerate", "IterableDatasetShard.__iter__")
        or getattr(caller("accelerate", "DataLoaderDispatcher.__iter__"), "state", None)
    )
    return 1 if wrapper is None else int(wrapper.num_processes)


def _skipped_by_accelerate() -> int:
    return int(getattr(caller("accelerate", "SkipBatchSampler.__iter__"), "skip_batches", 0))


def require_one_division(world_size: int) -> None:
    if world_size > 1 and (ranks := _ranks_under_accelerate()) > 1:
        raise ArgumentError(
            f"accelerator.prepare divides these batches among {ranks} ranks, but they are one rank's share already, "
            "so most windows would never be read.",
            remedy=(
                "Leave the DataLoader out of prepare, and move its batches with dataset.to_device, or use a "
                "WindowLoader."
            ),
        )


def require_one_skip(windows_done: int) -> None:
    if windows_done and (skipped := _skipped_by_accelerate()):
        raise ArgumentError(
            f"skip_first_batches would drop {skipped:,} batches that were never trained on: the loaded state has "
            "moved past the others already.",
            remedy="Leave skip_first_batches out.",
        )


def refuse_rebuilding(attribute: str) -> None:
    """Whoever asks a loader for this setting of a `DataLoader` is about to make a new one in its place."""
    if attribute == "multiprocessing_context":
        raise ArgumentError(
            "A WindowLoader cannot be rebuilt as a DataLoader, which skip_first_batches tries. It resumes without "
            "skipping: call accelerator.register_for_checkpointing(loader) before save_state and load_state, and "
            "leave skip_first_batches out."
        )


def miscount_under_accelerate() -> str | None:
    """Why the training loop will count fewer steps than the sampler that is now being read gives."""
    if (ranks := _ranks_under_accelerate()) > 1:
        return f"accelerator.prepare takes {ranks} of this sampler's batches for each step"
    if skipped := _skipped_by_accelerate():
        return f"skip_first_batches took the first {skipped:,} batches of this pass"
    return None


def is_accelerates_own_epoch() -> bool:
    """Whether `set_epoch` comes from a prepared `DataLoader`'s count of its passes, which is 0 after any resume."""
    return call_of("accelerate", "DataLoaderShard.__iter__", "DataLoaderDispatcher.__iter__") is not None


def is_reading_ahead(step: int) -> bool:
    """Whether a sampler's step only fills a queue, before the program has had its first batch."""
    if call_of("torch", "_MultiProcessingDataLoaderIter._reset"):
        return True
    return step == 1 and is_accelerates_own_epoch()  # a prepared DataLoader stays one batch ahead


def require_lightnings_place(
    epoch: int, steps_done: int, steps: int, is_restored: bool, has_runs_data: Callable[[Sequence[Any]], bool]
) -> None:
    """At the start of a pass: refuses if Lightning has resumed a fit at another place than the pass starts from.

    `has_runs_data` gets the states that Lightning has saved and not loaded, and says whether the versions are right.
    """
    fit: Any = caller("lightning", "_FitLoop.run")
    if not (getattr(fit, "is_resuming", False) and fit.trainer.training and fit.trainer.global_step):
        return
    if not call_of("lightning", "_DataFetcher.__iter__", "_DataFetcher.__next__"):
        return  # a hook reads this loader for its own purposes
    counted = fit.epoch_loop.batch_progress.current.processed if fit.restarting else 0
    # Between two epochs, Lightning calls set_epoch before the pass that it trains on.
    is_in_epoch = not fit.restarting or epoch == fit.trainer.current_epoch
    if is_restored:
        if counted % steps == steps_done:  # the shorter of several loaders goes round
            return
        problem = f"counts {counted:,} batches of epoch {epoch} as done, but the training data counts {steps_done:,}"
    elif counted or not is_in_epoch:
        problem = f"did not restore this training data, which would start epoch {epoch} anew"
    elif not has_runs_data(fit._combined_loader_states_to_load):
        problem = "did not restore this training data, whose Source names no version, as pin= would"
    else:
        return
    raise CheckpointMismatch(
        f"Lightning has resumed from a checkpoint, and {problem}. Windows could be lost or repeated.",
        remedy=(
            "Train on one WindowLoader, with a Mixture for several datasets, and add "
            "paimon_windows.lightning.LoaderCheckpoint(loader) to the Trainer's callbacks. To start a new run from "
            "these weights, use load_from_checkpoint."
        ),
    )


def require_no_new_fit(loaded_epoch: int) -> None:
    """When `set_epoch` leaves the epoch of a loaded state: refuses if that is a new fit, which counts from 0."""
    fit = caller("lightning", "_FitLoop.on_advance_start")
    if fit is not None and not fit.trainer.global_step:
        raise ArgumentError(
            "Lightning starts a new fit in epoch 0, so the loader would leave its loaded position in epoch "
            f"{loaded_epoch}.",
            remedy=(
                "To go on from there, resume with fit(ckpt_path=...). To start anew on the loaded snapshot, call "
                "loader.set_epoch(0) first."
            ),
        )
