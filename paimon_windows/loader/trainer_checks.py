"""Refuses the ways in which Lightning, Accelerate and a `DataLoader` would lose or repeat batches in silence.

None of them tells a loader that it has wrapped or restored it, so these checks look at who is calling. All that they
find serves refusals alone.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..dataset.reader.reader import Reader
from ..errors import ArgumentError, CheckpointMismatch
from ..runtime.callers import caller, is_inside
from .checkpoint import State
from .hosts import given_tables


def _ranks_under_accelerate() -> int:
    """Among how many ranks Accelerate divides the batches that it is asking for."""
    shard = caller("accelerate", "BatchSamplerShard._iter_with_no_split", "IterableDatasetShard.__iter__")
    if shard is not None:
        return int(shard.num_processes)
    dispatcher = caller("accelerate", "DataLoaderDispatcher.__iter__")
    if dispatcher is not None:
        return int(dispatcher.state.num_processes)
    return 1


def _skipped_by_accelerate() -> int:
    skipper = caller("accelerate", "SkipBatchSampler.__iter__")
    if skipper is None:
        return 0
    return int(skipper.skip_batches)


def require_one_division(world_size: int) -> None:
    if world_size == 1:
        return
    ranks = _ranks_under_accelerate()
    if ranks > 1:
        raise ArgumentError(
            f"accelerator.prepare divides these batches among {ranks} ranks, but they are one rank's share already, "
            "so most windows would never be read.",
            remedy=(
                "Leave the DataLoader out of prepare, and move its batches with dataset.to_device, or use a "
                "WindowLoader."
            ),
        )


def require_one_skip(windows_done: int) -> None:
    skipped = _skipped_by_accelerate()
    if windows_done and skipped:
        raise ArgumentError(
            f"skip_first_batches would drop {skipped:,} batches that were never trained on: the loaded state has "
            "moved past the others already.",
            remedy="Leave skip_first_batches out.",
        )


def refuse_rebuilding(attribute: str) -> None:
    """Whoever asks a loader for this setting of a `DataLoader` is about to make a new one in its place."""
    if attribute == "multiprocessing_context":
        raise ArgumentError(
            "A WindowLoader cannot be rebuilt as a DataLoader, which skip_first_batches tries.",
            remedy=(
                "It resumes without skipping: call accelerator.register_for_checkpointing(loader) before save_state "
                "and load_state, and leave skip_first_batches out."
            ),
        )


def miscount_under_accelerate() -> str | None:
    """Why the training loop will count fewer steps than the sampler that is now being read gives."""
    ranks = _ranks_under_accelerate()
    if ranks > 1:
        return f"accelerator.prepare takes {ranks} of this sampler's batches for each step"
    skipped = _skipped_by_accelerate()
    if skipped:
        return f"skip_first_batches took the first {skipped:,} batches of this pass"
    return None


def is_reading_ahead(step: int) -> bool:
    """Whether a sampler's step only fills a queue, before the program has had its first batch."""
    if is_inside("torch", "_MultiProcessingDataLoaderIter._reset"):
        return True
    # A DataLoader that Accelerate has prepared stays one batch ahead.
    return step == 1 and is_inside("accelerate", "DataLoaderShard.__iter__", "DataLoaderDispatcher.__iter__")


def refuse_uncounted_loop(epoch: int) -> None:
    """A sampler's pass from a loaded place was broken off, and has had more batches than a look, by the call stack."""
    if is_inside("torch", "_BaseDataLoaderIter._next_index"):  # only in a DataLoader is that count known to be right
        raise ArgumentError(
            f"The loop after load_state_dict was broken off in epoch {epoch}, and the sampler cannot tell whether "
            "that was only a look, after which it goes back to the loaded place.",
            remedy=(
                "To go back there, load the state again. To start the epoch over, call state_dict(steps) at the end "
                "of that loop."
            ),
        )


def require_lightnings_place(epoch: int, steps_done: int, steps: int, is_restored: bool, reader: Reader) -> None:
    """At the start of a pass: refuses if Lightning has resumed a fit at another place than the pass starts from."""
    fit = caller("lightning", "_FitLoop.run")
    is_resumed_fit = getattr(fit, "is_resuming", False) and fit.trainer.training and fit.trainer.global_step
    if not is_resumed_fit:
        return
    if not is_inside("lightning", "_DataFetcher.__iter__", "_DataFetcher.__next__"):
        return  # a hook reads this loader for its own purposes
    # Between two epochs, Lightning starts from its first batch, and calls set_epoch before the pass that it trains on.
    counted = 0
    is_in_epoch = True
    if fit.restarting:
        counted = fit.epoch_loop.batch_progress.current.processed
        is_in_epoch = epoch == fit.trainer.current_epoch
    if is_restored:
        if counted % steps == steps_done:  # the shorter of several loaders goes round
            return
        problem = f"counts {counted:,} batches of epoch {epoch} as done, but the training data counts {steps_done:,}"
    elif counted or not is_in_epoch:
        problem = f"did not restore this training data, which would start epoch {epoch} anew"
    elif not _has_runs_data(reader, fit._combined_loader_states_to_load):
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


def _has_runs_data(reader: Reader, unloaded_states: Sequence[object]) -> bool:
    """Whether each table is known to be at the version of a run that was resumed without restoring its loader."""
    for saved in unloaded_states:
        is_ours = isinstance(saved, dict) and "windows_done" in saved
        if is_ours and State.from_dict(saved).versions == reader.versions:
            return True
    # A table at its first snapshot has had no other.
    return not any(source.follows_latest and version.snapshot_id > 1 for source, version in given_tables(reader))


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
