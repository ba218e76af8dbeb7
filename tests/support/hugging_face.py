"""Tiny models and runs for `WindowTrainer`. As a script, it is one rank of a job."""

import contextlib
import json
import os
import shutil
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import torch.distributed as dist
import transformers

import paimon_windows as pw
from paimon_windows.dataset.reader.reader import Reader
from paimon_windows.transformers import WindowTrainer
from tests.support.tables import Table, frames

LENGTHS = [7, 9, 6, 7]  # a prime number of windows
AUGMENTED = pw.ImageTransform(size=(4, 4), area=(0.5, 1), mirror=0.5)


def numbers(batch):
    return (batch["episode_index"] * 100 + batch["frame_index"]).tolist()


def as_inputs(batch):
    return {
        "pixel_values": batch["image"][:, 0],
        "labels": batch["state"][:, 0] / 1000,
        "window": torch.tensor(numbers(batch)),
        "unused": batch["is_filler"],
    }


def windows(source, image=AUGMENTED, **options):
    return pw.WindowDataset(source, columns=["image", "state"], transform=[{"image": image}, as_inputs], **options)


class Model(transformers.ViTForImageClassification):
    """It has dropout, draws in evaluation too as a diffusion policy does, and notes the windows that it trains on."""

    def __init__(self, config):
        super().__init__(config)
        self.seen, self.loss_type = [], "ForImageClassification"

    def forward(self, pixel_values, window, labels=None):
        torch.rand(1)
        if self.training:
            self.seen.append(window.tolist())
        return super().forward(pixel_values=pixel_values, labels=labels)


class Echo(torch.nn.Module):
    """Its logits name the window, and its loss is their mean, by Trainer's count of labels if it gets that."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def forward(self, window, labels, num_items_in_batch=None, **_):
        total = (window + self.weight).sum()
        loss = total / len(window) if num_items_in_batch is None else total * labels.shape[1] / num_items_in_batch
        return {"loss": loss, "logits": window[:, None].float(), "negated": -window[:, None]}


def model():
    transformers.set_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    head = {"num_labels": 3, "problem_type": "regression"}
    return Model(transformers.ViTConfig(image_size=4, patch_size=2, hidden_dropout_prob=0.3, **sizes, **head))


def arguments(folder, **changes):
    quiet = {"report_to": "none", "disable_tqdm": True, "logging_strategy": "no", "use_cpu": True}
    run = {"per_device_train_batch_size": 6, "num_train_epochs": 2, "save_steps": 1, "learning_rate": 0.01}
    return transformers.TrainingArguments(str(folder), **quiet | run | {"lr_scheduler_type": "constant"} | changes)


def trained(folder, dataset, resume=None, extras=None, **changes):
    trainer = WindowTrainer(model(), arguments(folder, **changes), train_dataset=dataset, **extras or {})
    trainer.train(resume and str(resume))
    return trainer


def checkpoints(folder):
    return {int(path.name.split("-")[1]): path for path in Path(folder).glob("checkpoint-*")}


def same_weights(first, second):
    return all(map(torch.equal, first.model.parameters(), second.model.parameters()))


@contextlib.contextmanager
def reads():
    """The size of each batch that is read in this process."""
    sizes, read = [], Reader.read

    def counted(reader, step, *rest):
        sizes.append(len(step.windows))
        return read(reader, step, *rest)

    with mock.patch.object(Reader, "read", counted):
        yield sizes


def check_every_resume(folder, open_dataset, grow, extras=None, **changes):
    """Trains once, grows the table, and resumes from each checkpoint. Returns the unbroken run."""
    seen_by = {}

    class Note(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, model, **_):
            seen_by[state.global_step] = len(model.seen)

    unbroken = trained(folder / "unbroken", open_dataset(), None, {"callbacks": [Note()], **(extras or {})}, **changes)
    grow()
    saved = checkpoints(folder / "unbroken")
    assert len(saved) > 1
    for step, checkpoint in sorted(saved.items()):
        with reads() as sizes:
            resumed = trained(folder / "resumed", open_dataset(), checkpoint, extras, **changes)
        assert resumed.model.seen == unbroken.model.seen[seen_by[step] :], step
        assert same_weights(resumed, unbroken), step
        assert resumed.state.global_step == unbroken.state.global_step
        if not {"eval_strategy", "dataloader_num_workers"} & set(changes):
            assert sizes == [len(batch) for batch in resumed.model.seen], step
    return unbroken


def check_evaluation(folder, dataset, **changes):
    """Against the dataset's own samples, taken one by one."""
    expected = [sample["episode_index"] * 100 + sample["frame_index"] for sample in dataset[:]]
    given = []

    def metrics(prediction, compute_result=True):
        given.append((np.asarray(prediction.predictions[0])[:, 0].tolist(), len(prediction.label_ids), compute_result))
        return {"count": sum(count for _, count, _ in given)}

    args = arguments(folder, label_names=["labels"], **changes)
    trainer = WindowTrainer(Echo(), args, eval_dataset=dataset, compute_metrics=metrics)
    result = trainer.evaluate()
    assert [number for found, _, _ in given for number in found] == expected
    assert [is_last for _, _, is_last in given] == [False] * (len(given) - 1) + [True]
    assert result["eval_count"] == len(expected)
    np.testing.assert_allclose(result["eval_loss"], np.mean(expected), rtol=1e-6)
    output = trainer.predict(dataset)
    assert [each[:, 0].tolist() for each in output.predictions] == [expected, [-number for number in expected]]
    np.testing.assert_allclose(output.label_ids, [sample["state"][0].numpy() / 1000 for sample in dataset[:]])
    np.testing.assert_allclose(output.metrics["test_loss"], np.mean(expected), rtol=1e-6)


def _on_first_rank(call):
    dist.barrier()
    if dist.get_rank() == 0:
        call()
    dist.barrier()


def _rank_of_two(folder):
    arguments(folder, ddp_backend="gloo")  # which makes the process group
    assert dist.get_world_size() == 2
    path, rank = folder / "warehouse/db.db/frames", dist.get_rank()

    def grow():
        _on_first_rank(lambda: Table(folder / "warehouse").write(frames([5], first=9)))

    def opened(**options):
        return windows(pw.Source(path, snapshot_id=1, **options))

    two = {"ddp_backend": "gloo", "per_device_train_batch_size": 3, "gradient_accumulation_steps": 2}
    unbroken = check_every_resume(folder, lambda: windows(path), grow, **two)
    (folder / f"seen-{rank}.json").write_text(json.dumps(unbroken.model.seen))

    # The last step has: one window, so none for a rank; three; five; and all that there is, which is one.
    for size, options in [(2, {}), (13, {}), (4, {"batch_eval_metrics": True})]:
        check_evaluation(folder, opened(), per_device_eval_batch_size=size, ddp_backend="gloo", **options)
    check_evaluation(folder, opened(where="episode_index = 1 AND frame_index = 3"), ddp_backend="gloo")
    mixture = pw.Mixture([opened(episodes=[0]), opened(episodes=[1, 2, 3])], [5, 1])
    split = {"accelerator_config": {"split_batches": True}, "per_device_eval_batch_size": 5}
    check_evaluation(folder, mixture, ddp_backend="gloo", **split)

    own = shutil.copytree(folder / "unbroken/checkpoint-2", folder / f"on-node-{rank}")
    if rank == 1:
        (own / "window_loader.json").unlink()
    try:
        trained(folder / "failed", opened(), own, **two)
    except pw.PaimonWindowsError as error:
        (folder / f"error-{rank}.txt").write_text(str(error))
    dist.destroy_process_group()


if __name__ == "__main__":
    assert os.environ["HF_HUB_OFFLINE"] == "1"
    _rank_of_two(Path(sys.argv[1]))
