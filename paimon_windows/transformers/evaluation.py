"""Evaluation that counts each window once, in the order of the dataset, however the windows divide among the ranks."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import reduce
from typing import Any

import numpy as np
from accelerate.utils import gather_object, send_to_device
from transformers import Trainer
from transformers.trainer_pt_utils import nested_concat

from ..loader.cursor import Cursor
from ..loader.window_loader import WindowLoader
from ..plan.order import Grid, LaneOrder, Pieces
from ..plan.schedule import Position, Schedule, Share, Turn
from .batches import Batches
from .replacing import replaced


class _UnevenSchedule(Schedule):
    """Only a rank without a window gets a filler, since a filler cannot be taken out of a processor's output."""

    def __getitem__(self, step: int) -> Turn:
        turn = super().__getitem__(step)
        if turn.has_filler and len(turn.windows) > 1:
            return Turn(turn.windows[:-1], False)
        return turn


class _EveryWindowCursor(Cursor):
    """The ranks' batches, joined step by step, are `dataset[0]`, `dataset[1]` and so on. Weights play no part."""

    @property
    def steps(self) -> int:
        return self.share.steps(len(self.reader))

    def schedule(self, start: Position, share: Share) -> Schedule:
        grid = Grid(share.global_batch_size, lanes=1)
        everything = Pieces.of(np.array([0, len(self.reader)]), np.array([0]))
        return _UnevenSchedule(LaneOrder(everything, grid, None), grid, start, share)

    def windows_by_rank(self, step: int) -> list[int]:
        """Without fillers."""
        share = self.share
        size = min(share.global_batch_size, len(self.reader) - step * share.global_batch_size)
        bounds = np.arange(share.world_size + 1) * size // share.world_size
        return np.diff(bounds).tolist()


class _EveryWindowLoader(WindowLoader):
    _cursor_type = _EveryWindowCursor
    _cursor: _EveryWindowCursor


class EvaluationBatches(Batches):
    """It knows how many windows each rank has in the step at hand."""

    loader_type = _EveryWindowLoader
    loader: _EveryWindowLoader

    def __iter__(self) -> Iterator[Any]:
        self.set_epoch(0)  # so that random transforms draw alike in every evaluation
        for step, inputs in enumerate(super().__iter__()):
            self.windows_by_rank = self.loader._cursor.windows_by_rank(step)
            self.is_last = step + 1 == len(self)
            yield inputs


class _Gathering:
    """Stands in for what Trainer's evaluation loop would otherwise learn from a `DataLoader` of Accelerate's."""

    def __init__(self, trainer: Trainer, batches: EvaluationBatches):
        self._trainer = trainer
        self._batches = batches
        self._prediction_step = trainer.prediction_step
        self._compute_metrics = trainer.compute_metrics
        self._loss_is_next = False

    def prediction_step(self, *arguments: Any, **options: Any) -> Any:
        loss, logits, labels = self._prediction_step(*arguments, **options)
        self._loss_is_next = loss is not None
        return loss, logits, labels

    def gather(self, values: Any) -> Any:
        """All ranks' values of this step. A rank that has only a filler adds nothing."""
        args = self._trainer.args
        counts = self._batches.windows_by_rank
        own_count = counts[args.process_index]
        if self._loss_is_next:  # which the loop has repeated for a full batch
            values = values[:own_count]
            self._loss_is_next = False
        if args.eval_use_gather_object:
            return gather_object(values if own_count else [])
        are_even = len(set(counts)) == 1
        if are_even:
            return self._trainer.accelerator.gather(values)
        own_parts = []
        if own_count:
            own_parts.append(send_to_device(values, "cpu"))
        joined = reduce(nested_concat, gather_object(own_parts))
        return send_to_device(joined, args.device)

    def compute_batch_metrics(self, prediction: Any, compute_result: bool) -> Any:
        return self._compute_metrics(prediction, compute_result=self._batches.is_last)


@contextmanager
def counting_once(trainer: Trainer, batches: EvaluationBatches) -> Iterator[None]:
    """Around Trainer's evaluation loop. It also covers a subclass's own `prediction_step`."""
    gathering = _Gathering(trainer, batches)
    with ExitStack() as stack:
        stack.enter_context(replaced(trainer, "prediction_step", gathering.prediction_step))
        stack.enter_context(replaced(trainer, "gather_function", gathering.gather))
        if trainer.args.batch_eval_metrics and trainer.compute_metrics is not None:
            stack.enter_context(replaced(trainer, "compute_metrics", gathering.compute_batch_metrics))
        if trainer.args.world_size > 1:  # a rank's loss must be the mean of its own windows, which then weigh it
            stack.enter_context(replaced(trainer.args, "average_tokens_across_devices", False))
        yield
