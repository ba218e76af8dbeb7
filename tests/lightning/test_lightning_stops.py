"""However a Lightning fit is saved, stopped or limited, a resume gives the weights of a plain loop, or is refused."""

import itertools
import os
import signal

import pytest
import torch
from torch.utils.data import DataLoader

import paimon_windows as pw
from tests.support.programs import code, finish
from tests.support.tables import Table, frames

pytestmark = [pytest.mark.xdist_group("lightning"), pytest.mark.filterwarnings("ignore:::lightning")]


@pytest.fixture(scope="module")
def fits():
    """Imported late, because every test process collects this file."""
    from tests.support import fits

    return fits


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """Four batches of 8 an epoch."""
    table = Table(tmp_path_factory.mktemp("fits")).write(frames([7, 9, 6, 8]), files=2)
    return pw.WindowDataset(table.path, columns=["state"])


def assert_finishes(fits, dataset, checkpoint, steps_done=None, callbacks=(), **options):
    seen, weight = fits.plain_loop(
        dataset, options.get("limit_train_batches"), options.get("accumulate_grad_batches", 1)
    )
    model = fits.fit(dataset, checkpoint, callbacks, **options).model
    steps_done = len(seen) - len(model.seen) if steps_done is None else steps_done
    assert (model.seen, model.weight.item()) == (seen[steps_done:], weight), checkpoint.name


def at_step(fits, hook, step, action):
    """Acts in that hook of the fit's `step`-th batch, counted from 1."""
    return fits.At([hook], lambda trainer, _: trainer.fit_loop.total_batch_idx + 1 == step and action(trainer))


def saved_after(trainer, folder):
    trainer.save_checkpoint(folder / "after.ckpt")
    return folder / "after.ckpt"


def stop(trainer):
    trainer.should_stop = True


def fail(_):
    raise ZeroDivisionError


@pytest.mark.parametrize(
    "options",
    [
        {"max_steps": 99},
        {"validates": True, "val_check_interval": 2, "accumulate_grad_batches": 3},
        {"validates": True, "val_check_interval": 2, "limit_train_batches": 3},
    ],
    ids=str,
)
def test_a_checkpoint_from_any_hook_resumes(fits, dataset, tmp_path, options):
    saved = []
    fits.fit(dataset, None, [fits.saving_everywhere(tmp_path, saved)], **options)
    starts = [number for number, path in enumerate(saved) if path.stem.endswith("on_train_epoch_start")]
    for path in saved[starts[1] : starts[2]]:
        assert_finishes(fits, dataset, path, **options)


@pytest.mark.parametrize("options", [{}, {"validates": True}], ids=str)
def test_a_fit_that_is_stopped_after_every_batch_loses_none(fits, dataset, tmp_path, options):
    from lightning.pytorch.callbacks import ModelCheckpoint

    seen, path = [], None
    for step in range(1, 13):
        # By turns, the two ways to stop, and checkpoints from the end of an epoch and of a batch.
        saver = ModelCheckpoint(tmp_path / str(step), save_last=True, every_n_train_steps=1 if step % 3 == 1 else None)
        stopper = fits.At(["on_train_batch_end"], lambda trainer, _: stop(trainer))
        callbacks, limit = ([saver], step) if step % 2 else ([saver, stopper], -1)
        model = fits.fit(dataset, path, callbacks, max_steps=limit, **options).model
        seen, path = seen + model.seen, saver.last_model_path
    assert (seen, model.weight.item()) == fits.plain_loop(dataset)


def test_max_time_in_an_accumulation_goes_back_to_the_last_update(fits, dataset, tmp_path):
    from lightning.pytorch.callbacks import Timer

    timer = Timer({"days": 1})
    pass_a_day = at_step(fits, "on_train_batch_start", 11, lambda _: setattr(timer, "_offset", 24 * 3600))
    trainer = fits.fit(dataset, None, [timer, pass_a_day], accumulate_grad_batches=2)
    assert len(trainer.model.seen) == 11
    assert_finishes(fits, dataset, saved_after(trainer, tmp_path), 10, accumulate_grad_batches=2)


@pytest.mark.parametrize(
    ("hook", "step", "action", "steps_done"),
    [
        ("on_train_batch_start", 5, fail, 4),
        ("on_before_optimizer_step", 6, fail, 5),
        ("on_before_optimizer_step", 8, fail, 7),
        ("on_train_batch_end", 6, fail, 6),
        ("on_validation_batch_end", 8, fail, 8),
        ("on_train_batch_start", 6, lambda _: os.kill(os.getpid(), signal.SIGTERM), 6),
        ("on_train_batch_start", 8, lambda _: os.kill(os.getpid(), signal.SIGTERM), 8),
    ],
)
def test_a_checkpoint_after_a_failure_or_a_signal_resumes(fits, dataset, tmp_path, hook, step, action, steps_done):
    from lightning.pytorch.callbacks import OnExceptionCheckpoint

    with pytest.raises((ZeroDivisionError, SystemExit)):
        fits.fit(dataset, None, [at_step(fits, hook, step, action), OnExceptionCheckpoint(tmp_path)], validates=True)
    validated = []
    count = fits.At(["on_validation_batch_end"], lambda trainer, _: validated.append(trainer.current_epoch))
    assert_finishes(fits, dataset, tmp_path / "on_exception.ckpt", steps_done, [count], validates=True)
    assert validated == [1, 1, 2, 2]  # a signal in an epoch's last batch takes effect within its validation


@pytest.mark.parametrize("is_manual", [False, True])
def test_a_batch_that_fails_on_its_way_to_the_device_comes_again(fits, dataset, tmp_path, is_manual):
    from lightning.pytorch.callbacks import OnExceptionCheckpoint

    class Model(fits.Model):
        def __init__(self, fails_after=None):
            super().__init__()
            self.automatic_optimization, self.fails_after = not is_manual, fails_after

        def on_after_batch_transfer(self, batch, _):
            return fail(batch) if len(self.seen) == self.fails_after else batch

    with pytest.raises(ZeroDivisionError):
        fits.fit(dataset, None, [OnExceptionCheckpoint(tmp_path)], Model(fails_after=7))
    resumed = fits.fit(dataset, tmp_path / "on_exception.ckpt", model=Model()).model
    assert resumed.seen == fits.plain_loop(dataset)[0][7:]


def test_an_epoch_that_the_module_ends_early_stays_ended(fits, dataset, tmp_path):
    class Model(fits.Model):
        def on_train_batch_start(self, batch, index):
            return -1 if index == 2 else None

    trainer = fits.fit(dataset, model=Model(), max_epochs=1)
    resumed = fits.fit(dataset, saved_after(trainer, tmp_path), model=Model()).model
    assert trainer.model.seen + resumed.seen == fits.plain_loop(dataset, limit=2)[0]


@pytest.mark.parametrize("batch_size", [3, 16])
def test_another_batch_size_gives_each_window_once_and_validates_at_the_end(fits, dataset, tmp_path, batch_size):
    trainer, ends = fits.fit(dataset, max_steps=2), []
    note = fits.At(["on_validation_end"], lambda trainer, _: ends.append(len(trainer.model.seen)))
    path = saved_after(trainer, tmp_path)
    resumed = fits.fit(dataset, path, [note], batch_size=batch_size, max_epochs=1, validates=True).model
    windows = [window for _, _, step in trainer.model.seen + resumed.seen for window in step]
    assert len(windows) == len(set(windows)) == 30
    assert ends == [len(resumed.seen)]


@pytest.mark.parametrize("keeps_state", [False, True])
def test_checkpoints_with_lightnings_own_counts_resume(fits, dataset, tmp_path, keeps_state):
    """Those of a fit without the callback, or with one that only keeps the loader's state, as in release 0.1."""
    from lightning.pytorch.callbacks import Callback, ModelCheckpoint, OnExceptionCheckpoint

    def fit(*callbacks, **options):
        loader = pw.WindowLoader(dataset, 8, shuffle=True)
        keeper = type("LoaderCheckpoint", (Callback,), {"state_dict": lambda _: loader.state_dict()})()
        trainer = fits.trainer_with([*callbacks, *[keeper] * keeps_state], is_automatic=False, **options)
        trainer.fit(fits.Model(), loader)

    fit(ModelCheckpoint(tmp_path, "stopped"), max_steps=10)
    assert_finishes(fits, dataset, tmp_path / "stopped.ckpt", 10)
    for step in (6, 8):
        with pytest.raises(ZeroDivisionError):
            fit(at_step(fits, "on_before_optimizer_step", step, fail), OnExceptionCheckpoint(tmp_path, str(step)))
        assert_finishes(fits, dataset, tmp_path / f"{step}.ckpt", step - 1)


def test_without_any_callback_only_an_inexact_resume_is_refused(fits, dataset, tmp_path):
    saved = []
    fits.fit(dataset, None, [fits.saving_everywhere(tmp_path, saved)], is_automatic=False, max_steps=6)
    last = {path.stem.partition("-")[2]: path for path in saved}
    assert_finishes(fits, dataset, last["on_train_batch_end"], 6, is_automatic=False)
    with pytest.raises(pw.CheckpointMismatch, match="counts 1 .* counts 2.*LoaderCheckpoint"):
        fits.fit(dataset, last["on_train_batch_start"], is_automatic=False)


@pytest.mark.parametrize("reloads", [0, 1])
@pytest.mark.parametrize("estimates", [False, True])
def test_a_loader_that_a_data_module_builds_resumes_on_its_own_snapshot(fits, table, tmp_path, reloads, estimates):
    class Data(fits.lightning.LightningDataModule):
        def train_dataloader(self):
            built.append(pw.WindowLoader(pw.WindowDataset(table.path, columns=["state"]), 8, shuffle=True))
            return built[-1]

    class Model(fits.Model):
        def configure_optimizers(self):
            assert not estimates or self.trainer.estimated_stepping_batches
            return super().configure_optimizers()

    def fit(path, **options):
        trainer = fits.trainer_with([], reload_dataloaders_every_n_epochs=reloads, **options)
        trainer.fit(Model(), Data(), ckpt_path=path)
        return trainer

    built = []
    seen, weight = fits.plain_loop(pw.WindowDataset(table.path, columns=["state"]))
    stops = {done: saved_after(fit(None, max_steps=done), tmp_path / str(done)) for done in (8, 10)}
    table.write(frames([20], first=9))
    for done, path in stops.items():
        built.clear()
        model = fit(path).model
        assert (model.seen, model.weight.item(), len(built)) == (seen[done:], weight, 1 + estimates)


@pytest.mark.parametrize("is_sampler", [False, True])
def test_several_loaders_resume_between_epochs_only_on_a_known_version(fits, table, tmp_path, is_sampler):
    from paimon_windows.lightning import LoaderCheckpoint

    class Model(fits.Model):
        def training_step(self, batch, index):
            return super().training_step(batch[1], index)

    def fit(path, epochs, **version):
        dataset = pw.WindowDataset(pw.Source(table.path, **version), columns=["state"])
        stock = DataLoader(dataset, batch_sampler=pw.WindowSampler(dataset, 8, shuffle=True))
        loaders = [pw.WindowLoader(dataset, 8), stock if is_sampler else pw.WindowLoader(dataset, 8, shuffle=True)]
        trainer = fits.trainer_with([], max_epochs=epochs)
        trainer.fit(Model(), loaders, ckpt_path=path)
        return trainer

    table.write(frames([2], first=8))
    unbroken, path = fit(None, 2).model.seen, saved_after(fit(None, 1), tmp_path)
    assert fit(path, 2).model.seen == unbroken[4:]
    table.write(frames([20], first=9))
    with pytest.raises(pw.CheckpointMismatch, match="did not restore .* names no version"):
        fit(path, 2)
    assert fit(path, 2, snapshot_id=2).model.seen == unbroken[4:]
    with pytest.raises(pw.ArgumentError, match="not a list"):
        LoaderCheckpoint([])


def test_a_sampler_gets_lightnings_epochs_and_is_refused_a_resume_within_one(fits, dataset, tmp_path):
    def fit(path, *callbacks):
        stock = DataLoader(dataset, batch_sampler=pw.WindowSampler(dataset, 8, shuffle=True))
        trainer = fits.trainer_with([*callbacks], limit_train_batches=2)
        trainer.fit(fits.Model(), stock, ckpt_path=path)
        return trainer.model.seen

    saver = at_step(fits, "on_train_batch_end", 3, lambda trainer: saved_after(trainer, tmp_path))
    assert fit(None, saver) == fits.plain_loop(dataset, limit=2)[0]
    with pytest.raises(pw.CheckpointMismatch, match="would start epoch 1 anew"):
        fit(tmp_path / "after.ckpt")


def test_a_resume_with_other_statistics_is_refused_until_the_version_is_named(fits, table, tmp_path):
    def measured(**version):
        dataset = pw.WindowDataset(pw.Source(table.path, **version), columns=["state"])
        stats = dataset.stats("state")["state"]
        return dataset.with_transform({"state": pw.Standardize(stats.mean + 1, stats.std)})

    path = saved_after(fits.fit(measured(), max_epochs=1), tmp_path)
    table.write(frames([20], first=9))
    with pytest.raises(pw.CheckpointMismatch, match="snapshot_id=1"):
        fits.fit(measured(), path)
    assert_finishes(fits, measured(snapshot_id=1), path, 4)


def test_a_fit_on_other_data_is_left_alone(fits, tmp_path):
    samples = [{"state": torch.ones(3), "episode_index": 0, "frame_index": index} for index in range(4)]
    trainer = fits.trainer_with([], max_epochs=1)
    trainer.fit(fits.Model(), DataLoader(samples, 2))
    path = saved_after(trainer, tmp_path)
    assert torch.load(path)["callbacks"] == {}
    fits.trainer_with([], max_epochs=2).fit(model := fits.Model(), DataLoader(samples, 2), ckpt_path=path)
    assert model.seen == [(1, 0, [0, 1]), (1, 1, [2, 3])]


@pytest.mark.slow
def test_an_unrelated_trainer_does_not_import_the_library():
    program = """
        import sys, lightning
        trainer = lightning.Trainer(accelerator="cpu", logger=False)
        assert "AutomaticLoaderCheckpoint" in [type(each).__name__ for each in trainer.callbacks]
        print([name for name in ("paimon_windows.table", "pypaimon", "numba") if name in sys.modules])
    """
    assert finish(code(program)).splitlines()[-1] == "[]"


def test_uses_that_cannot_be_exact_are_refused(fits, dataset):
    from paimon_windows.lightning import LoaderCheckpoint

    class Unsized:
        def __iter__(self):
            return iter(loader)

    def fit(data, **options):
        trainer = fits.trainer_with([LoaderCheckpoint(loader)], **options)
        trainer.fit(fits.Model(), data)
        return trainer

    loader = pw.WindowLoader(dataset, 8, shuffle=True)
    with pytest.raises(pw.ArgumentError, match="does not read the WindowLoader that LoaderCheckpoint"):
        fit(pw.WindowLoader(dataset, 8, shuffle=True))
    with pytest.raises(pw.ArgumentError, match="reads ahead"):
        fit(Unsized())
    with pytest.raises(ValueError, match="WindowLoader .* needs to subclass"):
        fit(loader, overfit_batches=2)
    fit(loader, max_steps=6)
    loader.load_state_dict(loader.state_dict())
    with pytest.raises(pw.ArgumentError, match="leave its loaded position in epoch 1"):
        fit(loader)
    loader.set_epoch(0)
    assert fit(loader).model.seen == fits.plain_loop(dataset)[0]


def test_a_loader_that_grows_during_a_fit_is_refused_unless_lightning_reloads_it(fits, table):
    from paimon_windows.lightning import LoaderCheckpoint

    old = pw.WindowDataset(table.path, columns=["state"])
    table.write(frames([20], first=9))
    grown = pw.WindowLoader(pw.WindowDataset(table.path, columns=["state"]), 8)
    grown.set_epoch(1)

    def fit(**options):
        class Model(fits.Model):
            def train_dataloader(self):
                return loader

            def on_train_epoch_end(self):
                loader.load_state_dict(grown.state_dict())

        loader, model = pw.WindowLoader(old, 8), Model()
        fits.trainer_with([LoaderCheckpoint(loader)], max_epochs=2, **options).fit(model)
        return model

    with pytest.raises(pw.ArgumentError, match="now has 7 batches, but Lightning ends each epoch after the 4"):
        fit()
    assert len(fit(reload_dataloaders_every_n_epochs=1).seen) == 4 + 7


def test_a_fit_that_refreshes_at_the_end_of_an_epoch_resumes(fits, table, tmp_path):
    from paimon_windows.lightning import LoaderCheckpoint

    old = pw.WindowDataset(table.path, columns=["state"], windows_per_episode=4)
    new = pw.WindowDataset(table.write(frames([20], first=9)).path, columns=["state"], windows_per_episode=4)

    def fit(dataset, path, *callbacks):
        class Model(fits.Model):
            def train_dataloader(self):
                return loader

            def on_train_epoch_end(self):
                if self.trainer.is_last_batch:
                    loader.refresh()

        loader, model = pw.WindowLoader(dataset, 8, shuffle=True), Model()
        options = {"max_epochs": 2, "reload_dataloaders_every_n_epochs": 1}
        trainer = fits.trainer_with([*callbacks, LoaderCheckpoint(loader)], **options)
        trainer.fit(model, val_dataloaders=pw.WindowLoader(old, 16), ckpt_path=path)
        return model.seen

    def plain(dataset, epoch):
        loader = pw.WindowLoader(dataset, 8, shuffle=True)
        loader.set_epoch(epoch)
        return [(epoch, index, fits.windows_of(batch)) for index, batch in enumerate(loader)]

    saved = []
    assert fit(old, None, fits.saving_everywhere(tmp_path, saved)) == plain(old, 0) + plain(new, 1)
    within, at_last = [path for path in saved if path.stem.endswith("on_train_batch_end")][:2]
    assert fit(new, within) == plain(old, 0)[1:] + plain(new, 1)
    assert fit(new, at_last) == plain(old, 1)  # from there Lightning leaves out the epoch's end hook
    for hook in ("on_validation_end", "on_train_epoch_end"):
        assert fit(new, next(path for path in saved if path.stem.endswith(hook))) == plain(new, 1), hook


def test_a_fit_after_the_learning_rate_finder_is_whole(fits, dataset, tmp_path):
    from lightning.pytorch.tuner import Tuner

    from paimon_windows.lightning import LoaderCheckpoint

    loader, model = pw.WindowLoader(dataset, 8, shuffle=True), fits.Model()
    model.lr = 0.01
    trainer = fits.trainer_with([LoaderCheckpoint(loader)], default_root_dir=tmp_path)
    Tuner(trainer).lr_find(model, loader, num_training=6, update_attr=False, early_stop_threshold=None)
    model.seen.clear()
    trainer.fit(model, loader)
    assert model.seen == fits.plain_loop(dataset)[0]


def test_lightnings_copy_of_a_batch_keeps_a_samplers_draws(fits, table):
    dataset = pw.WindowDataset(table.path, transform={"image": pw.ImageTransform(crop=(4, 4), crop_position="random")})
    images = []

    class Model(fits.Model):
        def on_after_batch_transfer(self, batch, _):
            images.append(dataset.to_device(batch, self.device)["image"])
            return batch

    stock = DataLoader(dataset, batch_sampler=pw.WindowSampler(dataset, 8, shuffle=True))
    fits.trainer_with([], max_epochs=2).fit(Model(), stock)
    loader = pw.WindowLoader(dataset, 8, shuffle=True)
    assert torch.equal(torch.cat(images), torch.cat([batch["image"] for batch in itertools.chain(loader, loader)]))


def test_fabric_saves_and_restores_a_loader_but_does_not_set_it_up(fits, dataset, tmp_path):
    from lightning import Fabric

    fabric = Fabric(accelerator="cpu")
    saved, restored = (pw.WindowLoader(dataset, 8, shuffle=True) for _ in range(2))
    next(rest := iter(saved))
    fabric.save(tmp_path / "state.ckpt", {"loader": saved})
    fabric.load(tmp_path / "state.ckpt", {"loader": restored})
    assert list(map(fits.windows_of, restored)) == list(map(fits.windows_of, rest))
    with pytest.raises(TypeError, match="DataLoader"):
        fabric.setup_dataloaders(saved)


@pytest.mark.slow
@pytest.mark.parametrize(("limit", "every"), [(1.0, 1), (2, 1), (1.0, 2)])
def test_a_loader_that_depends_on_the_epoch_is_made_for_that_of_the_checkpoint(fits, table, tmp_path, limit, every):
    class Curriculum(fits.Model):
        def train_dataloader(self):
            epoch = self.current_epoch
            source = pw.Source(table.path, pin="run", episodes=range(3 + min(epoch, 1)))
            dataset = pw.WindowDataset(source, columns=["state"], transform={"state": lambda x: x + 10 * epoch})
            return pw.WindowLoader(dataset, 8, shuffle=True)

    def fitted(callbacks=(), checkpoint=None):
        trainer = fits.trainer_with([*callbacks], reload_dataloaders_every_n_epochs=every, limit_train_batches=limit)
        trainer.fit(model := Curriculum(), ckpt_path=checkpoint)
        return model

    saved = []
    whole = fitted([fits.saving_everywhere(tmp_path, saved)])
    for path in (
        path for path in saved if path.stem.endswith(("train_batch_end", "train_epoch_end", "train_epoch_start"))
    ):
        resumed = fitted(checkpoint=path)
        assert resumed.seen == whole.seen[len(whole.seen) - len(resumed.seen) :], path.name
        assert resumed.weight.item() == whole.weight.item(), path.name
