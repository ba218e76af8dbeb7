"""`WindowTrainer`: the hooks of Hugging Face's `Trainer` that concern the data."""

from __future__ import annotations

import inspect
import logging
import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers.trainer
from transformers import Trainer, default_data_collator
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR, get_last_checkpoint

from ..dataset.base import BaseDataset
from ..errors import ArgumentError
from ..loader.collation import Collation
from ..loader.window_loader import WindowLoader
from ..loader.workers.choice import WorkerSettings
from ..plan.spec import DATASET_INDEX
from ..transforms.randomness import borrowed_globals
from .batches import Batches
from .checkpoints import (
    Generators,
    LoadResult,
    Moment,
    keeping_weight_names,
    load_position,
    require_weights_loaded,
    save_position,
)
from .evaluation import EvaluationBatches, counting_once
from .replacing import replaced
from .settings import loader_arguments, require_honoured, training_order

_log = logging.getLogger(__name__)


class WindowTrainer(Trainer):
    """Hugging Face's `Trainer`, with a `WindowDataset` or a `Mixture` as its `train_dataset` and `eval_dataset`.

    A `WindowLoader` reads them, so their transforms and weights apply. Every checkpoint holds the position and the
    snapshot, and a resume goes on from there without reading what it skips.

    Args:
        shuffle: The order of training, as in `WindowLoader`. By default `True`. All others are `Trainer`'s.
    """

    def __init__(self, *arguments: Any, shuffle: bool | str | None = None, **options: Any):
        super().__init__(*arguments, **options)
        given = inspect.signature(Trainer.__init__).bind_partial(self, *arguments).arguments | options
        self._trainers_own_collator = None  # the one that Trainer has chosen, if the user gave none
        if given.get("data_collator") is None:
            self._trainers_own_collator = self.data_collator
        self._shuffle = shuffle
        self._resumes_from: Path | None = None
        self._before_update: Moment | None = None
        self._kept_evaluations: dict[BaseDataset, EvaluationBatches] = {}
        require_honoured(self.args)

    # Training

    def train(self, resume_from_checkpoint: Any = None, *arguments: Any, **options: Any) -> Any:
        if resume_from_checkpoint is True:  # where there is none, Trainer says so
            resume_from_checkpoint = get_last_checkpoint(self.args.output_dir) or True
        if isinstance(resume_from_checkpoint, str | os.PathLike):
            self._resumes_from = Path(resume_from_checkpoint)
        try:
            with ExitStack() as stack:
                if not hasattr(Trainer, "get_resumed_dataloader"):  # older versions lack that hook
                    stack.enter_context(
                        replaced(transformers.trainer, "skip_first_batches", self.get_resumed_dataloader)
                    )
                return super().train(resume_from_checkpoint, *arguments, **options)
        finally:
            self._resumes_from = None
            self._before_update = None
            if isinstance(self.callback_handler.train_dataloader, Batches):
                self.callback_handler.train_dataloader.loader.close()

    def get_train_dataloader(self) -> Batches:
        args = self.args
        dataset = self.train_dataset
        if not isinstance(dataset, BaseDataset):
            raise ArgumentError(
                f"train_dataset must be a WindowDataset or a Mixture, not a {type(dataset).__name__}.",
                remedy="For part of a dataset, use Source(episodes=...) or split_episodes.",
            )
        if type(self)._get_train_sampler is not Trainer._get_train_sampler:
            raise ArgumentError(
                f"{type(self).__name__} overrides _get_train_sampler, but the loader takes no sampler.",
                remedy="Choose the order with shuffle=, and how often a window comes with the dataset's weights=.",
            )
        if not args.auto_find_batch_size:  # transformers 4 takes the checkpoint's, whatever the number of processes
            self._train_batch_size = args.train_batch_size
        shuffle = training_order(args, self._shuffle)
        batches = self._open(Batches, dataset, self._train_batch_size, shuffle, args.dataloader_drop_last)
        if self._resumes_from and not args.ignore_data_skip:
            load_position(batches.loader, self._resumes_from, args.gradient_accumulation_steps)
        usable = WorkerSettings.of(None, "auto", dataset._reader, args.world_size).count
        if usable > 1 and not args.dataloader_num_workers and self.is_local_process_zero():
            _log.warning("dataloader_num_workers is 0, so the trainer's thread reads the data. Set it to %d.", usable)
        return batches

    def get_resumed_dataloader(self, dataloader: Batches, num_batches: int) -> Batches:
        """It has moved past those batches already."""
        return dataloader

    def num_examples(self, dataloader: Any) -> int:
        is_training = type(dataloader) is Batches
        if is_training:  # whose epoch may be longer or shorter than the dataset
            return dataloader.dataset._reader.epoch_length
        return super().num_examples(dataloader)

    def get_batch_samples(self, *arguments: Any, **options: Any) -> Any:
        if self.state.global_step >= self.state.max_steps:
            return [], None  # Trainer would take one more step after resuming a run that has ended
        before = self._now()
        batches, items = super().get_batch_samples(*arguments, **options)
        self._before_update = before if batches else None
        return batches, items

    # Checkpoints

    @property
    def _training_loader(self) -> WindowLoader:
        batches = self.callback_handler.train_dataloader
        if not isinstance(batches, Batches):
            raise ArgumentError(
                f"WindowTrainer cannot tell how far a {type(batches).__name__} has read.",
                remedy=(
                    "Let get_train_dataloader return what WindowTrainer's does, and change batches in transform= or in "
                    "a data_collator."
                ),
            )
        return batches.loader

    def _now(self) -> Moment:
        return Moment(self.state.global_step, self._training_loader._cursor.position, Generators(self.args.device))

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        """On several CPU processes, transformers 4 would load it to "cpu:0", which `torch.load` does not know."""
        device = self.args.device
        if device.type == "cpu":
            device = torch.device("cpu")
        with replaced(self.args, "_setup_devices", device):
            super()._load_optimizer_and_scheduler(checkpoint)

    def _load_rng_state(self, checkpoint: str | None) -> None:
        """Within an epoch, Trainer calls this after it has fetched the first update's batches."""
        super()._load_rng_state(checkpoint)
        if self._before_update:
            self._before_update = replace(self._before_update, generators=Generators(self.args.device))

    def _save_checkpoint(self, model: torch.nn.Module, trial: object) -> None:
        """SIGTERM or a callback may ask for one within an update. It then holds the moment before that update."""
        moment = self._before_update
        if moment is None or moment.updates != self.state.global_step:  # no update is under way
            moment = self._now()
        if self.args.should_save:  # first, because Trainer goes on to push the folder and to delete older ones
            folder = Path(self._get_output_dir(trial), f"{PREFIX_CHECKPOINT_DIR}-{moment.updates}")
            save_position(self._training_loader, moment.position, folder)
        bare_model = self.accelerator.unwrap_model(self.model, keep_torch_compile=False)
        with moment.generators.brought_back(), keeping_weight_names(bare_model):
            super()._save_checkpoint(model, trial)

    def _issue_warnings_after_load(self, load_result: LoadResult) -> None:
        if self._resumes_from:
            require_weights_loaded(load_result, self._resumes_from)
        super()._issue_warnings_after_load(load_result)

    # Evaluation

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        dataset = eval_dataset
        if eval_dataset is None:
            dataset = self.eval_dataset
        elif isinstance(eval_dataset, str):
            dataset = self.eval_dataset[eval_dataset]
        if not isinstance(dataset, BaseDataset):
            return super().get_eval_dataloader(eval_dataset)
        keeps_workers = self.args.dataloader_persistent_workers and self._evaluates_regularly(dataset)
        if not keeps_workers:
            return self.get_test_dataloader(dataset)
        if dataset not in self._kept_evaluations:
            self._kept_evaluations[dataset] = self.get_test_dataloader(dataset)
        return self._kept_evaluations[dataset]

    def _evaluates_regularly(self, dataset: BaseDataset) -> bool:
        if isinstance(self.eval_dataset, dict):
            return any(dataset is each for each in self.eval_dataset.values())
        return dataset is self.eval_dataset

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if not isinstance(test_dataset, BaseDataset):
            return super().get_test_dataloader(test_dataset)
        return self._open(EvaluationBatches, test_dataset, self.args.eval_batch_size)

    def evaluation_loop(self, dataloader: Any, *arguments: Any, **options: Any) -> Any:
        with ExitStack() as stack:
            if self.is_in_train:  # a resume may skip an evaluation, so what that draws must not change the training
                stack.enter_context(borrowed_globals(self.args.device))
            if isinstance(dataloader, EvaluationBatches):
                stack.enter_context(counting_once(self, dataloader))
            return super().evaluation_loop(dataloader, *arguments, **options)

    # Both

    def _open(
        self,
        kind: type[Batches],
        dataset: BaseDataset,
        batch_size: int,
        shuffle: bool | str = False,
        drop_last: bool = False,
    ) -> Batches:
        args = self.args
        require_honoured(args)
        self._require_only_data_parallelism()
        collation = self._collation_for(dataset)
        settings = loader_arguments(args, batch_size, collation.needs_host)
        keeps_workers = args.dataloader_persistent_workers
        return kind(dataset, collation, keeps_workers, shuffle=shuffle, drop_last=drop_last, **settings)

    def _require_only_data_parallelism(self) -> None:
        args = self.args
        all_ranks = self._train_batch_size * args.gradient_accumulation_steps * args.world_size
        if self.get_total_train_batch_size(args) != all_ranks:
            raise ArgumentError(
                "WindowTrainer gives every process other windows, so it cannot honour the tensor, context or sequence "
                "parallelism of parallelism_config, DeepSpeed or the model.",
                remedy="Write a loop with a WindowLoader, and give that the data-parallel process_group.",
            )

    def _collation_for(self, dataset: BaseDataset) -> Collation:
        self._set_signature_columns_if_needed()
        wanted = None
        if self.args.remove_unused_columns:
            wanted = self._signature_columns
        collator = self.data_collator
        if collator is default_data_collator:  # which would only stack what is stacked already
            collator = None
        keys = {DATASET_INDEX}
        for member in dataset._reader.members:
            keys.update(member.spec.keys)
        return Collation(wanted, collator, is_optional=self.data_collator is self._trainers_own_collator, keys=keys)
