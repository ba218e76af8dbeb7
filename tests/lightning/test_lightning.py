"""Lightning resumes a loader from each kind of checkpoint that it writes."""

import pytest
import torch

import paimon_windows as pw
from tests.support.reference import plain
from tests.support.tables import frames

pytestmark = [pytest.mark.xdist_group("lightning"), pytest.mark.filterwarnings("ignore:::lightning")]


def fit(table, folder, resume_from=None, validates=False, limit=None, **saving):
    """The batches of a fit of three epochs, and the checkpoints that it wrote, by step."""
    import lightning

    from paimon_windows.lightning import LoaderCheckpoint

    seen = []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(3, 1)

        def training_step(self, batch, _):
            seen.append((self.current_epoch, plain(batch)))
            return self.layer(batch["state"]).mean()

        def validation_step(self, batch, _):
            pass

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 1e-3)

    dataset = pw.WindowDataset(table.path, columns=["state"])
    loader = pw.WindowLoader(dataset, 8, shuffle=True)
    saver = lightning.pytorch.callbacks.ModelCheckpoint(folder, "{step:02d}", save_top_k=-1, **saving)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    callbacks = [saver, LoaderCheckpoint(loader)]
    trainer = lightning.Trainer(
        accelerator="cpu", max_epochs=3, limit_train_batches=limit, callbacks=callbacks, **quiet
    )
    trainer.fit(Model(), loader, pw.WindowLoader(dataset, 16) if validates else None, ckpt_path=resume_from)
    return seen, {int(path.stem[-2:]): path for path in sorted(folder.glob("*.ckpt"))}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"every_n_train_steps": 1},
        {"validates": True},
        {"validates": True, "save_on_train_epoch_end": False},
        {"validates": True, "every_n_train_steps": 2},
        {"limit": 3},
    ],
    ids=str,
)
def test_a_resume_gives_the_rest_of_the_unbroken_fit_after_an_append(table, tmp_path, options):
    unbroken, checkpoints = fit(table, tmp_path / "unbroken", **options)
    assert len(unbroken) == len({str(batch) for _, batch in unbroken}) == 3 * options.get("limit", 4)
    assert len(checkpoints) >= 3
    table.write(frames([20], first=9))
    for step, path in checkpoints.items():
        assert fit(table, tmp_path / str(step), path, **options)[0] == unbroken[step:], step
