"""`WindowTrainer`, under Hugging Face's real Trainer. CI also runs this with the extra's oldest version."""

import dataclasses
import json
import logging
import os
import random
import re
import shutil
from collections import Counter

import numpy as np
import psutil
import pytest
import torch

import paimon_windows as pw
from tests.support.manual import example
from tests.support.outside import importable
from tests.support.programs import ROOT, finish, torchrun
from tests.support.tables import Table, frames
from tests.test_docs import write_episodes

OFFLINE = {"HF_HUB_OFFLINE": "1"}
ALL = [episode * 100 + index for episode, length in enumerate([7, 9, 6, 7]) for index in range(length)]
slow = pytest.mark.slow


@pytest.fixture(scope="module")
def hf():
    """Imported here, as that takes seconds."""
    importable("transformers")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HUB_OFFLINE", "1")
        from tests.support import hugging_face

        yield hugging_face


@pytest.fixture
def table(tmp_path, hf):
    return Table(tmp_path / "warehouse").write(frames(hf.LENGTHS), files=2)


def flat(batches):
    return [window for batch in batches for window in batch]


def needs_argument(hf, name):
    if name not in {field.name for field in dataclasses.fields(hf.transformers.TrainingArguments)}:
        pytest.skip(f"This version of transformers has no {name}")


# Resuming


@pytest.mark.parametrize(
    "changes",
    [
        {"gradient_accumulation_steps": 2},  # of five batches
        pytest.param({}, marks=slow),
        pytest.param({"gradient_accumulation_steps": 5}, marks=slow),
        pytest.param({"gradient_accumulation_steps": 7, "num_train_epochs": 3}, marks=slow),
        pytest.param({"gradient_accumulation_steps": 3, "dataloader_drop_last": True}, marks=slow),
        pytest.param({"gradient_accumulation_steps": 2, "save_strategy": "epoch", "num_train_epochs": 2.5}, marks=slow),
        pytest.param({"max_steps": 7, "dataloader_num_workers": 2}, marks=slow),
        pytest.param({"max_steps": 7, "restore_callback_states_from_checkpoint": True}, marks=slow),
    ],
    ids=str,
)
def test_every_checkpoint_resumes_exactly_on_a_grown_table(hf, table, tmp_path, changes):
    run = hf.check_every_resume(
        tmp_path, lambda: hf.windows(table.path), lambda: table.write(frames([5], first=9)), **changes
    )
    drops = changes.get("dataloader_drop_last", False)
    loader = pw.WindowLoader(
        pw.WindowDataset(pw.Source(table.path, snapshot_id=1)), 6, shuffle="stratified", seed=42, drop_last=drops
    )
    expected = [hf.numbers(batch) for _ in range(3) for batch in loader]
    assert len(run.model.seen) >= 7
    assert run.model.seen == expected[: len(run.model.seen)]


@slow
@pytest.mark.parametrize(
    "changes", [{"eval_strategy": "epoch", "eval_on_start": True}, {"eval_strategy": "steps", "eval_steps": 2}], ids=str
)
def test_evaluations_that_draw_do_not_disturb_a_resume(hf, table, tmp_path, changes):
    extras = {"eval_dataset": hf.windows(pw.Source(table.path, episodes=[0]))}
    hf.check_every_resume(
        tmp_path, lambda: hf.windows(table.path), lambda: None, extras, gradient_accumulation_steps=2, **changes
    )


@slow
def test_a_weighted_mixture_and_a_collator_that_draws_resume_exactly(hf, table, tmp_path):
    draws = []

    def collate(samples):
        batch = hf.transformers.default_data_collator(samples)
        draws.append(torch.rand(()).item() + random.random() + np.random.rand())
        return batch | {"pixel_values": batch["pixel_values"] + draws[-1]}

    def mixture():
        parts = [hf.windows(pw.Source(table.path, where=where)) for where in ("episode_index = 0", "episode_index > 0")]
        return pw.Mixture(parts, [3, 1], epoch_length=20)

    run = hf.check_every_resume(
        tmp_path, mixture, lambda: table.write(frames([5], first=9)), {"data_collator": collate}
    )
    assert Counter(window < 100 for window in flat(run.model.seen)) == {True: 30, False: 10}
    assert len(set(draws)) == len(run.model.seen)
    assert run.num_examples(run.get_train_dataloader()) == 20


@slow
@pytest.mark.parametrize("event", ["on_step_begin", "on_substep_end", "on_pre_optimizer_step", "on_step_end"])
@pytest.mark.parametrize("step", [1, 3])
def test_a_checkpoint_within_an_update_holds_the_moment_before_it(hf, table, tmp_path, event, step):
    """As `enable_jit_checkpoint` writes them. It is taken just after a resume, within an epoch or at its start."""
    options = {"gradient_accumulation_steps": 2, "num_train_epochs": 3}
    unbroken = hf.trained(tmp_path / "unbroken", hf.windows(table.path), **options)
    args = hf.arguments(tmp_path / "stopped", save_strategy="no", **options)
    trainer = hf.WindowTrainer(hf.model(), args, train_dataset=hf.windows(table.path))

    def save_and_stop(_, args, state, control, **__):
        trainer._save_checkpoint(trainer.model, trial=None)
        control.should_training_stop = True

    trainer.add_callback(type("Stop", (hf.transformers.TrainerCallback,), {event: save_and_stop})())
    trainer.train(str(tmp_path / f"unbroken/checkpoint-{step}"))
    assert list(hf.checkpoints(tmp_path / "stopped")) == [step + (event == "on_step_end")]
    resumed = hf.WindowTrainer(hf.model(), args, train_dataset=hf.windows(table.path))
    resumed.train(resume_from_checkpoint=True)
    assert hf.same_weights(resumed, unbroken)


@slow
def test_the_state_is_there_before_a_checkpoint_is_pushed(hf, table, tmp_path):
    args, pushed = hf.arguments(tmp_path / "run", save_total_limit=1, max_steps=3), []
    trainer = hf.WindowTrainer(hf.model(), args, train_dataset=hf.windows(table.path))

    class Pushing(hf.transformers.TrainerCallback):
        def on_train_begin(self, args, *_, **__):
            args.push_to_hub = True

    trainer._push_from_checkpoint = lambda folder: pushed.append(
        json.loads((tmp_path / folder / "window_loader.json").read_text())
    )
    trainer.add_callback(Pushing())
    trainer.train()
    assert [state["windows_done"] for state in pushed] == [6, 12, 18]
    assert list(hf.checkpoints(tmp_path / "run")) == [3]


@slow
def test_a_model_that_renames_its_weights_on_saving_resumes_and_loads(hf, table, tmp_path):
    library = hf.transformers

    def inputs(batch):
        tokens = torch.tensor([[7, 1, 2, 3]]).repeat(len(batch["image"]), 1)
        marks = {"attention_mask": torch.ones_like(tokens), "token_type_ids": torch.zeros_like(tokens)}
        return {"pixel_values": batch["image"][:, 0], "input_ids": tokens, "labels": tokens, **marks}

    def run(resume=None):
        library.set_seed(0)
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
        vision = {"image_size": 4, "patch_size": 4, "vision_use_head": False, **sizes}
        text = {"vocab_size": 8, "num_key_value_heads": 1, "head_dim": 8, **sizes}
        config = library.PaliGemmaConfig(vision_config=vision, text_config=text, image_token_index=7, projection_dim=8)
        dataset = pw.WindowDataset(table.path, columns=["image"], transform=[{"image": hf.AUGMENTED}, inputs])
        model, args = library.PaliGemmaForConditionalGeneration(config), hf.arguments(tmp_path / "run", max_steps=3)
        (trainer := hf.WindowTrainer(model, args, train_dataset=dataset)).train(resume)
        return trainer

    unbroken, last = run(), tmp_path / "run/checkpoint-3"
    assert hf.same_weights(run(str(tmp_path / "run/checkpoint-2")), unbroken)
    assert all(map(torch.equal, type(unbroken.model).from_pretrained(last).parameters(), unbroken.model.parameters()))
    unbroken.save_model(str(last))  # as a plain Trainer's checkpoint has them
    with pytest.raises(pw.CheckpointMismatch, match="would not be restored"):
        run(str(last))


@slow
def test_a_smaller_batch_with_more_accumulation_loses_no_window(hf, table, tmp_path):
    first = hf.trained(tmp_path / "a", hf.windows(table.path), num_train_epochs=1)
    changes = {"per_device_train_batch_size": 3, "gradient_accumulation_steps": 2, "num_train_epochs": 1}
    resumed = hf.trained(tmp_path / "b", hf.windows(table.path), tmp_path / "a/checkpoint-2", **changes)
    assert [len(batch) for batch in resumed.model.seen] == [3] * 5 + [2]
    assert flat(resumed.model.seen) == flat(first.model.seen[2:])


@slow
def test_a_resume_that_cannot_be_exact_is_refused_and_ignore_data_skip_goes_on(hf, table, tmp_path):
    hf.trained(tmp_path / "a", hf.windows(table.path), max_steps=2)
    checkpoint, dataset = tmp_path / "a/checkpoint-2", hf.windows(table.write(frames([5], first=9)).path)
    with pytest.raises(pw.CheckpointMismatch, match="after 12 windows of epoch 0, but with 4 windows.*after 8 of"):
        hf.trained(tmp_path / "b", dataset, checkpoint, per_device_train_batch_size=4)
    with pytest.raises(pw.CheckpointMismatch, match="checkpoint-2: .*seed.*ignore_data_skip=True"):
        hf.trained(tmp_path / "b", dataset, checkpoint, data_seed=1)
    for spoil in (lambda path: path.write_text("{"), os.remove):
        spoil(checkpoint / "window_loader.json")
        with pytest.raises(pw.CheckpointMismatch, match="window_loader.json is missing or damaged"):
            hf.trained(tmp_path / "b", dataset, checkpoint)
    resumed = hf.trained(tmp_path / "b", dataset, checkpoint, ignore_data_skip=True, max_steps=8)
    assert sorted(flat(resumed.model.seen[:6])) == [*ALL, *range(900, 905)]


@slow
def test_a_callback_may_read_another_training_loader_and_train_may_be_called_again(hf, table, tmp_path):
    class Peek(hf.transformers.TrainerCallback):
        def on_step_end(self, *_, **__):
            next(iter(trainer.get_train_dataloader()))

    args = hf.arguments(tmp_path / "run", num_train_epochs=1)
    trainer = hf.WindowTrainer(hf.model(), args, train_dataset=hf.windows(table.path), callbacks=[Peek()])
    trainer.train()
    trainer.train(tmp_path / "run/checkpoint-3")
    trainer.train()
    seen = trainer.model.seen
    assert sorted(flat(seen[:5])) == ALL
    assert seen[5:] == seen[3:5] + seen[:5]


@slow
def test_two_processes_resume_evaluate_and_fail_together(hf, table, tmp_path):
    finish(torchrun(2, "-m", "tests.support.hugging_face", tmp_path, env=OFFLINE, cwd=ROOT))
    assert all("window_loader.json is missing" in (tmp_path / f"error-{rank}.txt").read_text() for rank in (0, 1))
    by_rank = [json.loads((tmp_path / f"seen-{rank}.json").read_text()) for rank in (0, 1)]
    steps = [list(dict.fromkeys(first + second)) for first, second in zip(*by_rank, strict=True)]  # without fillers
    assert sorted(flat(steps[:5])) == sorted(flat(steps[5:])) == ALL
    alone = hf.trained(
        tmp_path / "alone", hf.windows(table.path), tmp_path / "unbroken/checkpoint-1", gradient_accumulation_steps=2
    )
    assert alone.model.seen == steps[2:]


# Evaluation


@pytest.mark.parametrize(
    "changes", [{}, {"batch_eval_metrics": True}, {"dataloader_drop_last": True, "eval_accumulation_steps": 2}], ids=str
)
def test_evaluate_and_predict_count_each_window_once(hf, table, tmp_path, changes):
    hf.check_evaluation(tmp_path, hf.windows(table.path), **changes)


def test_evaluation_leaves_weights_aside(hf, table, tmp_path):
    first = hf.windows(pw.Source(table.path, episodes=[0, 1]), weights={0: 0, 1: 5})
    second = hf.windows(pw.Source(table.path, episodes=[2, 3]), windows_per_episode=2)
    for dataset in (first, second, pw.Mixture([first, second], [1, 0], epoch_length=100)):
        hf.check_evaluation(tmp_path, dataset)


@pytest.mark.parametrize("keeps", [False, True])
def test_named_datasets_of_any_kind_give_the_same_loss_each_time(hf, table, tmp_path, keeps):
    plain = [{"pixel_values": torch.zeros(3, 4, 4), "labels": torch.ones(3), "window": 0}] * 3
    datasets = {name: hf.windows(pw.Source(table.path, episodes=[number])) for number, name in enumerate("ab")}
    args = hf.arguments(tmp_path, dataloader_persistent_workers=keeps, dataloader_num_workers=int(keeps))
    trainer = hf.WindowTrainer(hf.model(), args, eval_dataset=datasets | ({} if keeps else {"plain": plain}))
    first, second = ([loss for name, loss in trainer.evaluate().items() if "loss" in name] for _ in range(2))
    assert first == second
    assert len(set(first)) == len(trainer.eval_dataset)
    assert trainer.evaluate(datasets["b"])["eval_loss"] == first[1]
    assert (trainer.get_eval_dataloader("a") is trainer.get_eval_dataloader("a")) == keeps


# Collators and processors


def test_a_collator_gets_the_datasets_own_samples(hf, table, tmp_path):
    dataset = pw.WindowDataset(table.path, frame_offsets={"image": [0, 1], "task": [0, 1]})
    args = hf.arguments(tmp_path, remove_unused_columns=False)
    trainer = hf.WindowTrainer(hf.Echo(), args, list, eval_dataset=dataset)
    for given, sample in zip(flat(trainer.get_eval_dataloader()), dataset[:], strict=True):
        assert not given.pop("is_filler")
        assert {name: type(value) for name, value in given.items()} == {n: type(v) for n, v in sample.items()}
        assert all(np.array_equal(given[name], value) for name, value in sample.items())


def test_batches_that_a_model_or_a_collator_cannot_take_are_named(hf, table, tmp_path):
    def first_batch(transform, collator=None):
        dataset = pw.WindowDataset(table.path, columns=["state"], transform=transform)
        trainer = hf.WindowTrainer(hf.model(), hf.arguments(tmp_path), collator, dataset)
        return next(iter(trainer.get_train_dataloader()))

    with pytest.raises(pw.ArgumentError, match="has .*state.*takes none of those.*remove_unused_columns=False"):
        first_batch(None)
    with pytest.raises(pw.ArgumentError, match="lengths: {'pixel_values': 18, 'labels': 6}"):
        first_batch(lambda batch: {"pixel_values": batch["state"].flatten(), "labels": batch["state"]}, list)
    with pytest.raises(pw.ArgumentError, match="data_collator is InWorkers, but it follows"):
        first_batch(lambda batch: batch, pw.InWorkers(lambda samples: samples))
    batch = first_batch(lambda batch: {"label": batch["state"].numpy(), "other": 1})
    assert {name: values.shape for name, values in batch.items()} == {"labels": torch.Size([6, 1, 3])}
    assert isinstance(batch["labels"], torch.Tensor)


def tokeniser(hf):
    import tokenizers

    words = ["[PAD]", "[UNK]", "task", "v0", *"0123"]
    plain = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: n for n, word in enumerate(words)}, "[UNK]"))
    plain.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return hf.transformers.PreTrainedTokenizerFast(
        tokenizer_object=plain, pad_token="[PAD]", model_input_names=["input_ids", "attention_mask"]
    )


@slow
@pytest.mark.parametrize("collator", ["Trainer's", "masking", "masking in workers"])
def test_texts_of_unlike_lengths_are_padded_and_resume_exactly(hf, table, tmp_path, collator):
    library, tokenise = hf.transformers, tokeniser(hf)
    tokenise.add_special_tokens({"mask_token": "[UNK]"})

    def encode(batch):
        texts = [
            f"{task} " * (1 + index % 3)
            for (task,), index in zip(batch["task"], batch["frame_index"].tolist(), strict=True)
        ]
        return {**tokenise(texts)} | ({"label": batch["episode_index"]} if collator == "Trainer's" else {})

    def run(folder, resume=None):
        library.set_seed(0)
        config = library.BertConfig(
            vocab_size=8, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1, num_labels=4
        )
        masking = library.DataCollatorForLanguageModeling(tokenise, mlm_probability=0.5)
        model, collate = {
            "Trainer's": (library.BertForSequenceClassification, None),
            "masking": (library.BertForMaskedLM, masking),
            "masking in workers": (library.BertForMaskedLM, pw.InWorkers(masking)),
        }[collator]
        dataset = pw.WindowDataset(table.path, columns=["task"], transform=pw.InWorkers(encode))
        workers = int(collator == "masking in workers" and not resume)
        args = hf.arguments(tmp_path / folder, num_train_epochs=1, dataloader_num_workers=workers)
        trainer = hf.WindowTrainer(model(config), args, collate, dataset, processing_class=tokenise)
        assert 0 < trainer.train(resume).training_loss < 10
        return trainer

    assert hf.same_weights(run("a"), run("b", str(tmp_path / "a/checkpoint-2")))


@slow
@pytest.mark.parametrize("keeps", [False, True])
def test_the_manuals_processor_runs_in_workers_that_end_with_the_training(hf, table, tmp_path, keeps):
    class Model(torch.nn.Linear):
        def forward(self, pixel_values, input_ids, attention_mask, labels):
            assert pixel_values.shape[1:] == (3, 4, 4) and input_ids.shape[1:] == (3,)
            seen.extend((input_ids[:, 1] - 4).tolist())
            workers.append(frozenset(psutil.Process().children(recursive=True)) - before)
            return {"loss": (super().forward(pixel_values.mean((2, 3))) - labels[:, 0]).square().mean()}

    rows = [row | {"action": row["state"]} for row in table.rows]
    path = (
        Table(tmp_path / "other", table.schema.append(table.schema.field("state").with_name("action"))).write(rows).path
    )
    images = hf.transformers.CLIPImageProcessor(size={"shortest_edge": 4}, crop_size=4)
    clip, trainers_pid = hf.transformers.CLIPProcessor.__new__(hf.transformers.CLIPProcessor), os.getpid()
    clip.check_argument_for_proper_class = lambda *_: None  # a tokeniser of CLIP's own would have to be downloaded
    clip.__init__(images, tokeniser(hf))
    del clip.check_argument_for_proper_class

    def processor(**inputs):
        assert os.getpid() != trainers_pid
        return clip(**inputs)

    exec(example("def process(batch):"), names := {"pw": pw, "table": path, "processor": processor})
    seen, workers, before = [], [], frozenset(psutil.Process().children(recursive=True))
    args = hf.arguments(tmp_path, dataloader_num_workers=1, dataloader_persistent_workers=keeps, save_strategy="no")
    hf.WindowTrainer(Model(3, 3), args, train_dataset=names["dataset"]).train()
    assert Counter(seen) == {0: 14, 1: 18, 2: 12, 3: 14}
    assert workers[0] and workers[5] and (workers[0] == workers[5]) == keeps
    assert not psutil.wait_procs(workers[5], timeout=20)[1]


# Arguments


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("dataloader_prefetch_factor", 3),
        ("dataloader_multiprocessing_context", "spawn"),
        ("dataloader_in_order", False),
        ("group_by_length", True),
        ("use_legacy_prediction_loop", True),
        ("train_sampling_strategy", "group_by_length"),
        ("train_sampling_strategy", "batch_rebalance"),
        ("accelerator_config", {"dispatch_batches": True}),
        ("accelerator_config", {"even_batches": False}),
        ("accelerator_config", {"use_seedable_sampler": False}),
    ],
    ids=str,
)
def test_arguments_that_cannot_be_honoured_are_refused_by_name(hf, tmp_path, name, value):
    needs_argument(hf, name)
    ((named, shown),) = value.items() if isinstance(value, dict) else [(name, value)]
    with pytest.raises(pw.ArgumentError, match=re.escape(f"cannot honour {named}={shown!r}")):
        hf.WindowTrainer(hf.Echo(), hf.arguments(tmp_path, dataloader_num_workers=1, **{name: value}))


def test_arguments_reach_the_loader(hf, table, tmp_path, caplog, monkeypatch):
    dataset = hf.windows(table.path)

    def batches(shuffle=None, **changes):
        trainer = hf.WindowTrainer(hf.model(), hf.arguments(tmp_path, **changes), None, dataset, shuffle=shuffle)
        return trainer.get_train_dataloader()

    def order(loader):
        return [batch["window"].tolist() for batch in loader]

    monkeypatch.setattr("paimon_windows.loader.workers.choice.rank_cores", lambda _: 2)
    with caplog.at_level(logging.WARNING, "paimon_windows"):
        assert batches(dataloader_num_workers=3, accelerator_config={"dispatch_batches": False}).loader.num_workers == 3
        assert "dataloader_num_workers" not in caplog.text
        assert batches().loader.num_workers == 0
        assert "dataloader_num_workers is 0" in caplog.text
    assert order(batches(seed=5)) == order(pw.WindowLoader(dataset, 6, shuffle="stratified", seed=5))
    assert order(batches("uniform", data_seed=0)) == order(pw.WindowLoader(dataset, 6, shuffle="uniform"))
    assert set(next(iter(batches()))) == {"pixel_values", "labels", "window"}
    assert "unused" in next(iter(batches(remove_unused_columns=False)))
    if hasattr(hf.transformers.TrainingArguments, "train_sampling_strategy"):
        assert flat(order(batches(train_sampling_strategy="sequential"))) == ALL
        with pytest.raises(pw.ArgumentError, match="contradicts"):
            batches(True, train_sampling_strategy="sequential")


@slow
def test_auto_find_batch_size_starts_over_with_a_smaller_batch_and_resumes_with_it(hf, table, tmp_path):
    class Small(hf.WindowTrainer):
        def training_step(self, model, inputs, *rest):
            if len(inputs["window"]) > 4:
                raise RuntimeError("CUDA out of memory.")
            return super().training_step(model, inputs, *rest)

    def run(resume=None):
        args = hf.arguments(tmp_path / "run", auto_find_batch_size=True, num_train_epochs=1)
        (trainer := Small(hf.model(), args, train_dataset=hf.windows(table.path))).train(resume)
        return trainer.model.seen

    seen = run()
    assert sorted(flat(seen)) == ALL
    assert run(str(tmp_path / "run/checkpoint-2")) == seen[2:]


def test_other_ways_to_choose_the_data_are_refused(hf, table, tmp_path):
    def train(dataset, **methods):
        type("Own", (hf.WindowTrainer,), methods)(hf.model(), hf.arguments(tmp_path), train_dataset=dataset).train()

    dataset = hf.windows(table.path)
    with pytest.raises(pw.ArgumentError, match="train_dataset must be a WindowDataset or a Mixture, not a Subset"):
        train(torch.utils.data.Subset(dataset, [0]))
    with pytest.raises(pw.ArgumentError, match="Own overrides _get_train_sampler"):
        train(dataset, _get_train_sampler=lambda *_: None)
    with pytest.raises(pw.ArgumentError, match="cannot tell how far a list has read"):
        train(dataset, get_train_dataloader=lambda self: list(hf.WindowTrainer.get_train_dataloader(self)))
    with pytest.raises(pw.ArgumentError, match="tensor, context or sequence parallelism"):
        train(dataset, get_tp_size=lambda _: 2)


@slow
def test_the_manuals_script_resumes_on_a_grown_table(hf, tmp_path, monkeypatch):
    write_episodes(tmp_path / "warehouse", range(8))
    monkeypatch.chdir(tmp_path)

    def run():
        with hf.reads() as sizes:
            exec(example("# with_transformers.py"), names := {})
        return names["trainer"], len(sizes)

    unbroken, all_reads = run()
    for step, checkpoint in hf.checkpoints("checkpoints").items():
        if step != 10:
            shutil.rmtree(checkpoint)
    write_episodes(tmp_path / "warehouse", range(8, 10))
    resumed, fewer_reads = run()
    assert hf.same_weights(resumed, unbroken)
    assert fewer_reads == all_reads - 10
