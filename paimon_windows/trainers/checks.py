"""Names the ways in which Lightning, Accelerate and a `DataLoader` would lose or repeat batches in silence.

None of them tells a loader that it has wrapped or restored it, so these checks look at who is calling.
"""

from __future__ import annotations

import warnings

import torch

from ..errors import ArgumentError, PaimonWindowsWarning
from .callers import call_of, caller

_USE_THE_CALLBACK = "Add paimon_windows.lightning.LoaderCheckpoint(loader) to the Trainer's callbacks"


def _warn(message: str) -> None:
    warnings.warn(message, PaimonWindowsWarning, stacklevel=4)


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
            "so most windows would never be read. Leave the DataLoader out of prepare, and move its batches with "
            "dataset.to_device, or use a WindowLoader."
        )


def require_one_skip(windows_done: int) -> None:
    if windows_done and (skipped := _skipped_by_accelerate()):
        raise ArgumentError(
            f"skip_first_batches would drop {skipped:,} batches that were never trained on: the loaded state has "
            "moved past the others already. Leave skip_first_batches out."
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
    return caller("accelerate", "DataLoaderShard.__iter__") is not None


def warn_if_accelerate_resets_epoch(epoch: int) -> None:
    """On several ranks, a prepared `DataLoader` does not pass `set_epoch` on to a batch sampler."""
    prepared = caller("accelerate", "DataLoaderShard.__iter__") or caller("accelerate", "DataLoaderDispatcher.__iter__")
    if prepared is not None and prepared.iteration > epoch:
        _warn(
            f"The DataLoader from accelerator.prepare is in epoch {prepared.iteration}, but its WindowSampler gives "
            f"the order of epoch {epoch}. Call set_epoch on the sampler itself."
        )


def warn_if_in_data_loader_worker() -> None:
    if torch.utils.data.get_worker_info() is not None:
        _warn(
            "This WindowLoader or WindowSampler runs inside a DataLoader's worker. Each worker gives all batches, and "
            "neither the next epoch nor state_dict() knows how far it got. Iterate it in the training process."
        )


def warn_if_lightning_resumes_elsewhere(epoch: int, steps_done: int, is_restored: bool) -> None:
    """At the start of a pass: warns if Lightning has resumed a fit at another place than the pass starts from."""
    fit = caller("lightning", "_FitLoop.run")
    if not (getattr(fit, "is_resuming", False) and fit.trainer.training and fit.trainer.global_step):
        return
    if not call_of("lightning", "_DataFetcher.__iter__", "_DataFetcher.__next__"):
        return  # a hook reads this loader for its own purposes
    counted = fit.epoch_loop.batch_progress.current.processed if fit.restarting else 0
    if not is_restored:
        problem = f"did not restore this training data, which starts epoch {epoch} anew, on the snapshot that it opened"
    elif counted != steps_done:
        problem = f"counts {counted:,} batches of epoch {epoch} as done, but the training data counts {steps_done:,}"
    else:
        return
    _warn(
        f"Lightning has resumed from a checkpoint, and {problem}. Windows may be lost or repeated. "
        f"{_USE_THE_CALLBACK}, and train on that one WindowLoader. For several datasets, give it a Mixture."
    )


def warn_if_lightning_starts_anew(loaded_epoch: int) -> None:
    """When `set_epoch` leaves the epoch of a loaded state: warns if that is a new fit, which counts from 0."""
    fit = caller("lightning", "_FitLoop.on_advance_start")
    if fit is not None and not fit.trainer.global_step:
        _warn(
            f"Lightning starts a new fit in epoch 0, so the loader leaves its loaded position in epoch {loaded_epoch}. "
            f"{_USE_THE_CALLBACK}, and resume with fit(ckpt_path=...)."
        )
