"""LeRobot's own loader reads from an export what the table holds.

These tests run where lerobot is installed, and export the format of that release: 2.1 before 0.4, and otherwise 3.0.
"""

import h5py
import numpy as np
import pytest
import torch

import paimon_windows as pw
from tests.support.episodes import record
from tests.support.every_column import DERIVED, derived_value, table_with_every_column
from tests.support.exports import assert_rows, export, read_folder, renumbered, with_short_names
from tests.support.recordings import write_lerobot
from tests.support.tables import noise
from tests.support.videos import CODECS, encode_video, sequential, video_table

lerobot = pytest.importorskip("lerobot.datasets.lerobot_dataset", exc_type=ModuleNotFoundError)
FORMAT = lerobot.CODEBASE_VERSION.removeprefix("v")
# The PyAV backend of lerobot 0.3 needs a class that torchvision has dropped.
BACKENDS = ["torchcodec", "pyav"] if FORMAT == "3.0" else ["torchcodec"]


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "datasets")
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


def load(folder, backend="torchcodec", **arguments):
    return lerobot.LeRobotDataset("local/export", root=folder, video_backend=backend, **arguments)


def samples_of(dataset):
    """Read in a random order, so that it seeks. Colours are whole numbers again."""
    samples = {int(number): dataset[int(number)] for number in np.random.default_rng(0).permutation(len(dataset))}
    colours = [name for name in dataset.meta.camera_keys if 3 in dataset.features[name]["shape"]]
    for sample in samples.values():
        sample.update({name: (sample[name] * 255).round() for name in colours})
    return [with_short_names(sample) for _, sample in sorted(samples.items())]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("where", [None, "episode_index != 1 AND frame_index != 1"])
def test_an_imported_table(tmp_path, where, backend):
    rows = write_lerobot(tmp_path / "in", lengths=(4, 7, 5, 8))
    table = pw.import_lerobot(tmp_path / "in", tmp_path / "robots.db" / "arm").table
    result, _ = export(pw.Source(table, where=where), tmp_path / "out", format=FORMAT)
    state, top = (result.renamed.get(column, column) for column in ("state", "top"))
    rows = renumbered([row for row in rows if not where or 1 not in (row["episode_index"], row["frame_index"])])
    dataset = load(tmp_path / "out", backend)
    assert_rows(samples_of(dataset), rows)
    assert np.allclose(dataset.meta.stats[state]["std"], np.std([row["state"] for row in rows], 0), atol=1e-6)

    windows = load(tmp_path / "out", backend, delta_timestamps={state: [0, 1 / 30], top: [-1 / 30, 0]})
    last = windows[len(rows) - 1]
    assert (last[f"{state}_is_pad"].tolist(), last[f"{top}_is_pad"].tolist()) == ([False, True], [False, False])
    assert np.array_equal((last[top] * 255).round(), [row["top"] for row in rows[-2:]])


@pytest.mark.parametrize("codec", CODECS)
def test_any_video_at_any_cut(tmp_path, codec):
    video = encode_video(0, codec)
    table, pictures = video_table(tmp_path, {"top": video}).path, sequential(video)
    cuts = {None: range(45), "episode_index > 0 AND frame_index > 1": [*range(17, 30), *range(32, 45)]}
    for number, (where, kept) in enumerate(cuts.items()):
        export(pw.Source(table, where=where), tmp_path / str(number), format=FORMAT, fps=(30, 30000 / 1001)[number])
        for backend in BACKENDS:
            found = torch.stack([sample["top"] for sample in samples_of(load(tmp_path / str(number), backend))])
            assert torch.equal(found, pictures[list(kept)].float())


def test_a_recording_with_labels_makes_batches(tmp_path):
    table = tmp_path / "robots.db" / "arm"
    record(table, range(4), length=5, video_options=None)
    pw.set_labels(table, {"episode_index": [0, 3], "success": [True, False], "image_note": ["a", "b"]})
    pw.delete_episodes(table, [1])
    result, _ = export(table, tmp_path / "out", format=FORMAT)
    assert not result.encoded
    dataset = load(tmp_path / "out")
    rows = [{name: row[name] for name in row if name != "success"} for row in read_folder(tmp_path / "out")]
    assert_rows(samples_of(dataset), rows)
    (batch,) = torch.utils.data.DataLoader(dataset, batch_size=15)
    found = [batch[name][::5].tolist() for name in ("source_episode", "success", "success_is_null")]
    assert np.array_equal(found, [[0, 2, 3], [1, np.nan, 0], [False, True, False]], equal_nan=True)
    assert dataset.meta.stats["success"]["mean"] == 0.5


def assert_derived(dataset, takes):
    assert [int(sample["take"]) for sample in samples_of(dataset)[::3]] == takes
    for sample in samples_of(dataset):
        for name in DERIVED:
            assert np.array_equal(sample[name], derived_value(name, int(sample["take"]), int(sample["frame_index"])))


def test_derived_columns_are_read_and_lerobots_tools_edit_them(tmp_path):
    export(pw.Source(table_with_every_column(tmp_path), episodes=[0, 1]), tmp_path / "out", format=FORMAT)
    dataset = load(tmp_path / "out")
    assert_derived(dataset, [0, 1])
    if FORMAT != "3.0":
        return
    from lerobot.datasets import dataset_tools as tools

    rest = tools.delete_episodes(dataset, [0], tmp_path / "rest", "local/rest")
    assert_derived(rest, [1])
    assert_derived(tools.split_dataset(dataset, {"a": [0], "b": [1]}, tmp_path / "split")["a"], [0])
    # LeRobot cannot put matrices from two files into one, whoever wrote them.
    merged = tools.merge_datasets([dataset, dataset], "local/merged", tmp_path / "merged", concatenate_data=False)
    assert_derived(merged, [0, 1, 0, 1])
    fewer = tools.remove_feature(dataset, "image_embedding", tmp_path / "fewer", "local/fewer")
    theirs, ours = tools.recompute_stats(fewer).meta.stats["corners"], dataset.meta.stats["corners"]
    for name in ("min", "max", "mean", "count"):
        assert theirs[name].shape == ours[name].shape
        assert np.allclose(theirs[name], ours[name]), name


def test_hdf5(tmp_path):
    pictures, grey, grids = noise(0, (5, 16, 16, 3)), noise(1, (5, 16, 16)), noise(2, (5, 2, 1, 5)).astype(np.float32)
    with h5py.File(tmp_path / "demo.hdf5", "w") as file:
        file["action"], file["obs/images/top"], file["obs/images/grey"] = grids, pictures, grey
    table = pw.import_hdf5(tmp_path / "demo.hdf5", tmp_path / "robots.db" / "aloha").table
    export(table, tmp_path / "out", format=FORMAT, fps=50)
    prefix = {"3.0": "", "2.1": "obs.images."}[FORMAT]
    for number, sample in enumerate(samples_of(load(tmp_path / "out"))):
        assert np.array_equal(sample[f"{prefix}top"], pictures[number].transpose(2, 0, 1))
        assert np.array_equal((sample[f"{prefix}grey"][0] * 255).round(), grey[number])
        assert np.array_equal(sample["action"], grids[number])
        assert sample["task"] == ""


@pytest.mark.skipif(FORMAT != "3.0", reason="format 2.1 has neither")
def test_depth_and_language_read_as_in_the_dataset_that_was_imported(shared, tmp_path):
    original = samples_of(load(shared / "lerobot" / "annotated"))
    table = pw.import_lerobot(shared / "lerobot" / "annotated", tmp_path / "robots.db" / "arm").table
    export(table, tmp_path / "whole")
    for found, expected in zip(samples_of(load(tmp_path / "whole")), original, strict=True):
        assert found.keys() == expected.keys()
        assert all(np.array_equal(found[name], value) for name, value in expected.items())

    export(pw.Source(table, where="frame_index >= 3"), tmp_path / "cut")
    kept = [sample for sample in original if sample["frame_index"] >= 3]
    for found, expected in zip(samples_of(load(tmp_path / "cut")), kept, strict=True):
        for name in ("depth", "top", "language_events", "task"):
            assert np.array_equal(found[name], expected[name])
        before, after = ([each["timestamp"] for each in one["language_persistent"]] for one in (expected, found))
        assert np.allclose(after, np.maximum(np.array(before) - 0.1, 0))
