"""Lightning's counts of epochs and batches, as a checkpoint holds them. Written against Lightning 2.6.

Lightning counts each epoch and each batch four times as it goes through it, both in all (`total`) and within the
enclosing loop (`current`). On a resume it concludes from the differences where it was:

    ready -> [start hooks] -> started -> [the work] -> processed -> [end hooks] -> completed
"""

from __future__ import annotations

from typing import Any


def _counts(begun: int, processed: int, completed: int) -> dict[str, int]:
    return {"ready": begun, "started": begun, "processed": processed, "completed": completed}


class FitProgress:
    """Reads those counts, and changes them in place."""

    def __init__(self, checkpoint: dict[str, Any]):
        self._loop = checkpoint["loops"]["fit_loop"]
        self._epochs = self._loop["epoch_progress"]
        self._batches = self._loop["epoch_loop.batch_progress"]
        self._validation = self._loop["epoch_loop.val_loop.batch_progress"]

    def replace_loader_state(self, old: dict[str, Any], new: dict[str, Any]) -> None:
        """Lightning saves the states of its loaders with every checkpoint, but loads them only from some."""
        states = self._loop["state_dict"].get("combined_loader", [])
        self._loop["state_dict"]["combined_loader"] = [new if state == old else state for state in states]

    @property
    def epochs_ended(self) -> int:
        """That includes an epoch that a stop has cut short."""
        return int(self._epochs["current"]["processed"])

    @property
    def batches_taken(self) -> int:
        """Of the last epoch that was started."""
        return int(self._batches["current"]["ready"])

    @property
    def has_failed_batch(self) -> bool:
        return bool(self.batches_taken > self._batches["current"]["processed"])

    @property
    def is_after_last_batch(self) -> bool:
        return bool(self._batches["is_last_batch"])

    @property
    def is_in_batch_end_hook(self) -> bool:
        counts = self._batches["current"]
        return bool(counts["ready"] == counts["started"] == counts["processed"] == counts["completed"] + 1)

    @property
    def is_before_epoch_end_hook(self) -> bool:
        return bool(self._epochs["current"]["started"] > self.epochs_ended)

    def set_batches(self, in_epoch: int, in_all: int, is_after_last: bool) -> None:
        # A resume from a batch's end hook counts that batch as completed by itself, and as a step for the loggers.
        keeps_that_batch = in_all == self._batches["total"]["ready"] and in_epoch > 0
        lag = int(self.is_in_batch_end_hook and keeps_that_batch)
        self._batches["current"] = _counts(in_epoch, in_epoch, in_epoch - lag)
        self._batches["total"] = _counts(in_all, in_all, in_all - lag)
        self._batches["is_last_batch"] = is_after_last

    def resume_within(self, epoch: int, batches: int, is_after_last: bool = False) -> None:
        self.set_batches(batches, self._batches["total"]["processed"], is_after_last)
        self._set_epochs(_counts(epoch + 1, epoch, epoch))
        if self._is_within_validation:  # it starts over, from its first batch. Lightning would shorten it or skip it.
            self._validation.update(current=_counts(0, 0, 0), total=_counts(1, 0, 0))

    @property
    def _is_within_validation(self) -> bool:
        counts = self._validation["current"]
        has_ended = counts["completed"] >= counts["ready"] and self._validation["is_last_batch"]
        return bool(counts["ready"]) and not has_ended

    def resume_before(self, epoch: int) -> None:
        if self.is_in_batch_end_hook:  # that batch is not counted as a step for the loggers yet
            self._loop["epoch_loop.state_dict"]["_batches_that_stepped"] += 1
        self.set_batches(0, self._batches["total"]["processed"], False)
        self._set_epochs(_counts(epoch, epoch, epoch))
        self._validation.update(current=_counts(0, 0, 0), total=_counts(0, 0, 0))

    def _set_epochs(self, counts: dict[str, int]) -> None:
        self._epochs.update(current=counts, total=dict(counts))
