"""Files of `torch.save` from earlier releases that hold our objects, and not only a loader's state.

Each release wrote its own examples in `checkpoints/pickled/`, together with the results that it gave.
"""

import json
import runpy
import tarfile

import pytest
import torch

import paimon_windows as pw
from tests.support.programs import ROOT

CHECKPOINTS = ROOT / "tests/checkpoints"
RELEASES = ["11afc36", "be65127"]


@pytest.fixture
def upgraded(tmp_path, monkeypatch):
    """Runs the changelog's script on a file, and gives the new one."""

    def upgrade(old_file):
        new_file = tmp_path / old_file.name
        monkeypatch.setattr("sys.argv", ["upgrade_pickles.py", str(old_file), str(new_file)])
        runpy.run_path(str(ROOT / "scripts/upgrade_pickles.py"))
        return new_file

    return upgrade


def assert_gives_its_releases_results(path):
    """The file has a torch module that holds transforms, and for each of them an input and its result."""
    saved = torch.load(path, weights_only=False)
    steps = saved["model"].steps
    assert set(map(type, steps.values())) == {pw.ImageTransform, pw.Standardize, pw.InWorkers, pw.PerWindow}
    for name, step in steps.items():
        torch.testing.assert_close(step(saved["inputs"][name]), saved["results"][name], rtol=0, atol=1e-6, msg=name)


@pytest.mark.parametrize("release", RELEASES)
def test_a_model_that_holds_transforms_loads_and_gives_the_same_pixels(release):
    assert_gives_its_releases_results(CHECKPOINTS / f"pickled/transforms-{release}.pt")


@pytest.mark.parametrize("release", RELEASES)
def test_the_upgrade_keeps_a_models_transforms(upgraded, release):
    assert_gives_its_releases_results(upgraded(CHECKPOINTS / f"pickled/transforms-{release}.pt"))


@pytest.mark.xdist_group("lightning")
@pytest.mark.filterwarnings("ignore:::lightning")
@pytest.mark.parametrize("release", RELEASES)
def test_a_lightning_checkpoint_with_our_objects_as_hyperparameters_resumes_exactly(upgraded, tmp_path, release):
    from tests.support import fits

    path = upgraded(CHECKPOINTS / f"pickled/lightning-{release}.ckpt")
    with tarfile.open(CHECKPOINTS / "table.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")

    given = torch.load(path, weights_only=False)["hyper_parameters"]
    assert [given[name] for name in ("rate", "source", "dataset", "loader")] == [0.01, None, None, None]
    assert given["cache"].max_bytes == 10**8
    assert given["decode"] == {"image": pw.EncodedImage(size=(4, 4), rotate=release != "11afc36")}  # its default
    dataset = pw.WindowDataset(
        tmp_path / "frames", columns=["state", "image"], decode=given["decode"], transform=given["transform"]
    )
    measured = dataset.stats("state")["state"]
    torch.testing.assert_close(given["stats"]["state"].mean, measured.mean)
    torch.testing.assert_close(given["stats"]["state"].quantile(0.3), measured.quantile(0.3))

    model = fits.Model()
    fits.trainer_with([]).fit(model, pw.WindowLoader(dataset, 8, shuffle=True), ckpt_path=path, weights_only=False)
    unbroken = json.loads((CHECKPOINTS / f"pickled/lightning-{release}.json").read_text())
    assert list(map(list, model.seen)) == unbroken["seen"]
    assert model.weight.item() == unbroken["weight"]
