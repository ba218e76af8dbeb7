"""On a table, `lerobot-train` gets what it gets on a folder. `scripts/test-lerobot` runs these."""

import json
import shutil

import h5py
import numpy as np
import pyarrow as pa
import pytest
import torch

pytest.importorskip("lerobot")

from lerobot.datasets import LeRobotDataset
from safetensors.torch import load_file

import paimon_windows as pw
import paimon_windows.lerobot  # which registers the reader
from paimon_windows.lerobot.describing import describe, draft
from tests.support.exports import export
from tests.support.lerobot_runs import TOP, motion, new, places, record, samples, train
from tests.support.tables import Table, encode, noise

WRIST = "observation.images.wrist"
LENGTHS = [9, 12, 7, 10, 8, 11]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Written by LeRobot, with a video, an image, and numbers of several types."""
    root, random = tmp_path_factory.mktemp("folder") / "arm", np.random.default_rng(0)
    picture = {"shape": (32, 64, 3), "names": ["height", "width", "channels"]}
    features = {TOP: {"dtype": "video", **picture}, WRIST: {"dtype": "image", **picture}}
    kinds = {"observation.state": ("float32", 2), "action": ("float64", 2), "next.done": ("bool", 1), "n": ("int32", 3)}
    features |= {name: {"dtype": dtype, "shape": (size,), "names": None} for name, (dtype, size) in kinds.items()}
    dataset = LeRobotDataset.create("local/test", 30, features, root)
    for episode, length in enumerate(LENGTHS):
        for index in range(length):
            image = np.full((32, 64, 3), (40 * episode, 20 * index, 128), np.uint8)
            numbers = {name: random.uniform(0, 9, size).astype(dtype) for name, (dtype, size) in kinds.items()}
            dataset.add_frame({TOP: image, WRIST: image, **numbers, "task": f"task {episode % 2}"})
        dataset.save_episode(parallel_encoding=False)
    dataset.finalize()
    return root


@pytest.fixture(scope="module")
def imported(folder):
    pw.import_lerobot(folder, table := folder.parent / "robots.db/arm")
    return table


def assert_same(ours, theirs, videos=(TOP,)):
    """The trainer's first act is to scale uint8 pictures, so those may come in either form."""
    assert ours.keys() == theirs.keys()
    for name, expected in theirs.items():
        found = ours[name]
        if not isinstance(expected, torch.Tensor):
            assert found == expected, name
            continue
        if (found.dtype, expected.dtype) == (torch.uint8, torch.float32):
            found = found / 255
        rounding = (3 if expected.dtype == torch.uint8 else 3 / 255) if name in videos else 0
        torch.testing.assert_close(
            found, expected, atol=rounding, rtol=0, msg=lambda text, name=name: f"{name}: {text}"
        )


def assert_same_statistics(ours, theirs):
    assert ours.keys() == theirs.keys()
    for name in theirs:
        assert {key: np.asarray(each).tolist() for key, each in ours[name].items()} == {
            key: np.asarray(each).tolist() for key, each in theirs[name].items()
        }


@pytest.mark.parametrize(
    ("policy", "flags", "frames"),
    [
        ("act", ["--dataset.use_imagenet_stats=false"], sum(LENGTHS)),
        ("diffusion", ["--dataset.episodes=[5,0,2,3,99]", "--dataset.exclude_episodes=[2]"], 8 + 6 + 7),
    ],
)
def test_an_epoch_has_the_samples_and_statistics_of_the_folder(folder, imported, tmp_path, policy, flags, frames):
    flags = [*flags, f"--steps={-(-frames // 4)}"]
    theirs, ours = (train(*new(root, tmp_path / "out", policy), *flags, learns=False) for root in (folder, imported))
    assert "LeRobot's own loader reads" in theirs.log
    expected = {int(each["index"]): each for each in samples(theirs.batches)}
    assert sorted(int(each["index"]) for each in samples(ours.batches)) == sorted(expected)
    assert len(expected) == frames
    for each in samples(ours.batches):
        assert_same(each, expected[int(each["index"])])
    if frames == sum(LENGTHS):
        assert_same_statistics(ours.meta.stats, theirs.meta.stats)
    assert ours.meta.features == theirs.meta.features


def test_the_order_is_the_stratified_one_in_every_epoch(imported, tmp_path):
    ours = train(*new(imported.as_uri(), tmp_path / "out"), "--steps=30", "--seed=7", "--num_workers=2", learns=False)
    offsets = {"action": range(4)}
    dataset = pw.WindowDataset(imported, columns=[TOP, "action", "task"], frame_offsets=offsets, boundary="pad")
    loader = pw.WindowLoader(dataset, 4, shuffle="stratified", seed=7)
    assert places(ours.batches) == places([*loader, *loader])


@pytest.mark.parametrize("limit", [0, 6])
def test_evaluation_has_the_folders_batches(folder, imported, tmp_path, limit):
    flags = ["--steps=1", "--eval_steps=1", "--dataset.eval_split=0.3", f"--max_eval_samples={limit}"]
    flags += ["--dataset.image_transforms.enable=true"]
    theirs, ours = (train(*new(root, tmp_path / "o", "diffusion"), *flags, learns=False) for root in (folder, imported))
    assert places(ours.held_out) == places(theirs.held_out)
    assert len(places(ours.held_out)) == (limit or 5 + 8)
    for found, expected in zip(ours.held_out, theirs.held_out, strict=True):
        assert_same(found, expected)
    assert {episode for episode, _ in places(ours.batches)} <= {0, 1, 2, 3}
    assert "eval_loss=" in ours.log


def test_augmentation_is_drawn_for_each_window_and_camera_whatever_the_workers(folder, imported, tmp_path):
    dimming = {"dim": {"type": "ColorJitter", "weight": 1, "kwargs": {"brightness": [0.2, 0.9]}}}
    flags = ["--dataset.image_transforms.enable=true", f"--dataset.image_transforms.tfs={json.dumps(dimming)}"]
    alone, with_worker = (
        train(*new(imported, tmp_path / "out", "diffusion"), *flags, "--steps=5", f"--num_workers={n}", learns=False)
        for n in (0, 1)
    )
    for found, expected in zip(with_worker.batches, alone.batches, strict=True):
        assert_same(found, expected, videos=())
    blues = torch.tensor(
        [[each[name][:, 2, 0, 0].tolist() for name in (TOP, WRIST)] for each in samples(alone.batches)]
    )
    assert 0.2 * 128 - 3 <= blues.min() < blues.max() <= 0.9 * 128 + 3
    assert (blues[..., 0] - blues[..., 1]).abs().max() <= 2  # the frames of a window share a draw
    assert (blues[:, 0] - blues[:, 1]).abs().float().mean() > 10
    assert blues[:, 1, 0].float().std() > 10


@pytest.mark.parametrize("name", ["v3", "annotated"])
@pytest.mark.parametrize("arguments", [{}, {"return_uint8": True, "depth_output_unit": "m", "episodes": [2, 0]}])
def test_lerobots_dataset_reads_a_table_as_it_reads_the_folder(shared, tmp_path, name, arguments):
    """With depth and language, and with the single offset that takes a video's frame axis away."""
    pw.import_lerobot(root := shared / "lerobot" / name, table := tmp_path / "robots.db/arm")
    meta = LeRobotDataset("local/test", root).meta
    deltas = {"action": [-1 / meta.fps, 0, 2 / meta.fps], meta.video_keys[0]: [1 / meta.fps]}
    theirs, ours = (
        LeRobotDataset("a/b", each, delta_timestamps=deltas, **arguments) for each in (root, table.as_uri())
    )
    assert (len(ours), ours.num_episodes) == (len(theirs), theirs.num_episodes)
    for index in range(len(theirs)):
        assert_same(ours[index], theirs[index], set(meta.video_keys) - set(meta.depth_keys))
        assert all(ours[index][camera].dtype == theirs[index][camera].dtype for camera in meta.camera_keys)
    assert_same_statistics(ours.meta.stats, theirs.meta.stats)


def test_a_table_that_pypaimon_imported_has_the_folders_statistics(shared):
    ours = LeRobotDataset("a/b", (shared / "lerobot/imported/robots.db/arm").as_uri())
    theirs = LeRobotDataset("a/b", shared / "lerobot/v3")
    assert_same(ours[5], theirs[5], theirs.meta.video_keys)
    assert ours.meta.stats["action"]["std"].tolist() == theirs.meta.stats["action"]["std"].tolist()


def test_a_pin_keeps_the_folders_statistics_and_tasks_for_a_later_run(folder, imported, tmp_path):
    shutil.copytree(imported.parent, tmp_path / "robots.db")
    table = tmp_path / "robots.db/arm"
    flags = [*new(table, tmp_path / "out"), "--dataset.revision=first", "--steps=15"]
    first = train(*flags, learns=False)
    pw.import_lerobot(folder, table, append=True, again=True)
    pw.set_labels(table, {"episode_index": [0], "task": ["reworded"]})
    pw.delete_episodes(table, [1])
    later = train(*flags, learns=False)
    assert_same_statistics(later.meta.stats, first.meta.stats)
    pw.expire(table, older_than="0s")
    expired = train(*flags, learns=False)
    np.testing.assert_allclose(expired.meta.stats["action"]["std"], first.meta.stats["action"]["std"], rtol=1e-5)
    for batches in zip(first.batches, later.batches, expired.batches, strict=True):
        assert_same(batches[1], batches[0], ())
        assert_same(batches[2], batches[0], ())


@pytest.fixture(scope="module")
def edited(tmp_path_factory):
    """Episodes 1, 2, 4, 5 and 6 remain. Its camera and its state lack LeRobot's names."""
    table = record(tmp_path_factory.mktemp("edited") / "robots.db/arm", range(8), camera="top", state="state")
    pw.set_labels(table, {"episode_index": [1, 2], "success": [True, False]})
    pw.set_labels(table, {"episode_index": [4], "frame_index": [3], "success": [False]})
    pw.set_labels(table, {"episode_index": [6], "task": ["reworded"]})
    pw.delete_episodes(table, [0, 3, 7])
    return table


def test_a_recorded_and_edited_table_has_its_frames_tasks_and_exact_statistics(edited, tmp_path):
    run = train(*new(edited, tmp_path / "out"), "--steps=8", "--dataset.use_imagenet_stats=false", learns=False)
    assert sorted(places(run.batches)) == [(episode, index) for episode in (1, 2, 4, 5, 6) for index in range(6)]
    for each, (episode, index) in zip(samples(run.batches), places(run.batches), strict=True):
        assert each["task"] == ("reworded" if episode == 6 else f"task {episode % 2}")
        assert torch.equal(each["observation.state"], torch.from_numpy(motion(episode, 6)[index]).float())
        assert each["action_is_pad"].tolist() == [index + ahead > 5 for ahead in range(4)]
        np.testing.assert_allclose(each[TOP][:, 9, 9], (20 * episode, 20 * index, 128), atol=6)
        assert "success" not in each
    states, stats = np.concatenate([motion(episode, 6) for episode in (1, 2, 4, 5, 6)]), run.meta.stats
    np.testing.assert_allclose(stats["observation.state"]["std"], states.std(0))
    np.testing.assert_allclose(stats["action"]["q90"], np.quantile(-states, 0.9, 0))
    np.testing.assert_allclose(255 * stats[TOP]["mean"].ravel(), (72, 50, 128), atol=4)
    np.testing.assert_allclose(255 * stats[TOP]["max"][0], 120, atol=6)


@pytest.mark.parametrize(
    ("flags", "trained", "held_out"),
    [
        (["--dataset.episodes=[6,3,2]"], {2, 6}, set()),
        (["--dataset.exclude_episodes=[0,5]"], {1, 2, 4, 6}, set()),
        (['--dataset.storage_options={"where": "success IS NOT FALSE"}'], {1, 4, 5, 6}, set()),
        (["--dataset.revision=2"], {0, 1}, set()),
        (["--dataset.eval_split=0.2", "--eval_steps=8"], {1, 2}, {4, 5, 6}),
    ],
)
def test_episodes_are_selected_by_the_tables_own_numbers(edited, tmp_path, flags, trained, held_out):
    run = train(*new(edited, tmp_path / "out"), "--steps=8", *flags, learns=False)
    assert {episode for episode, _ in places(run.batches)} == trained
    assert {episode for episode, _ in places(run.held_out)} == held_out
    assert ("deleted from the table: 3." in run.log) == ("[6,3,2]" in flags[0])


def test_a_selection_without_episodes_names_those_that_exist(edited, tmp_path):
    with pytest.raises(pw.ArgumentError, match=r"No episode is selected.*1\.\.2,4\.\.6"):
        train(*new(edited, tmp_path / "out"), "--dataset.episodes=[0,3]")


def test_a_bad_or_missing_number_matters_only_where_the_policy_would_get_it(tmp_path):
    table = record(tmp_path / "robots.db/arm", [0, 1], change=lambda frame: frame | {"force": 1.0})
    record(table, [2])
    record(table, [3], change=lambda frame: frame | {"action": np.array([np.nan, 0])})
    with pytest.raises(pw.DataError, match="(?s)action.*NaN.*--dataset.exclude_episodes"):
        train(*new(table, tmp_path / "out"))
    run = train(*new(table, tmp_path / "out"), "--dataset.exclude_episodes=[3]", "--steps=5", learns=False)
    assert len(places(run.batches)) == 18
    assert "does not get the column 'force'" in run.log
    with pytest.raises(pw.DataError, match="force"):
        draft(pw.Source(table), None, {}, [], excluded=[3], renamed={"force": "observation.force"}).measured()
    np.testing.assert_allclose(run.meta.stats["action"]["mean"], -np.mean([motion(n, 6) for n in range(3)], (0, 1)))


def test_a_table_without_any_of_lerobots_metadata_trains(tmp_path):
    rows = [
        {
            "episode_index": 2 * episode,
            "frame_index": index,
            "state": [episode, index],
            "action": [index, 1.0 * episode],
        }
        | {"image": encode(noise(index, (32, 64, 3)), "PNG"), "task": "ba"[episode % 2], "raw": b"no image"}
        for episode in range(4)
        for index in range(5)
    ]
    table = Table(tmp_path / "warehouse", pa.Table.from_pylist(rows).schema).write(rows)
    flags = ["--steps=3", "--dataset.eval_split=0.5", "--eval_steps=3", "--max_eval_samples=4"]
    run = train(*new(table.path, tmp_path / "out"), *flags, "--save_checkpoint=false")
    assert sorted(places(run.held_out)) == [(4, 0), (4, 1), (6, 0), (6, 1)]
    for each, (episode, index) in zip(samples(run.batches), places(run.batches), strict=True):
        assert each["task"] == "ba"[episode // 2]
        assert np.array_equal(each["observation.images.image"].permute(1, 2, 0), noise(index, (32, 64, 3)))


def test_a_table_and_its_export_give_a_policy_the_same_features_and_samples(tmp_path):
    with h5py.File(tmp_path / "demo.hdf5", "w") as file:
        demo = file.create_group("data/demo_0")
        demo["actions"] = motion(0, 8)
        demo["obs/eef_pos"] = np.arange(16, dtype=np.float32).reshape(8, 2)
        demo["ticks"] = np.arange(16, dtype=np.uint16).reshape(8, 2)
        demo["obs/gripper_qpos"] = np.arange(8, dtype=np.uint16).reshape(8, 1)
        for seed, camera in enumerate(["next_obs/head/rgb", "obs/head/rgb"]):
            demo[camera] = noise(seed, (8, 32, 32, 3))
        demo["obs/left/rgb"] = noise(2, (8, 32, 32, 3)) / 255
    state = {"observation.state": ["obs/eef_pos", "obs/gripper_qpos"]}
    table = pw.import_hdf5(tmp_path / "demo.hdf5", tmp_path / "robots.db/arm", fps=10, features=state).table
    folder = export(table, tmp_path / "folder")[0].folder
    flags = ["--steps=2", "--save_checkpoint=false"]
    ours, theirs = (train(*new(root, tmp_path / "out"), *flags) for root in (table, folder))
    for_policy = ["action", "observation.images.head", "observation.images.left", "observation.state"]
    for run in (ours, theirs):
        assert sorted(name for name in run.meta.features if name.startswith(("obs", "action"))) == for_policy
    for name, feature in ours.meta.features.items():
        assert feature == theirs.meta.features[name], name
    expected = dict(zip(places(theirs.batches), samples(theirs.batches), strict=True))
    for place, sample in zip(places(ours.batches), samples(ours.batches), strict=True):
        assert_same({name: sample[name] for name in for_policy}, {name: expected[place][name] for name in for_policy})
        frame = place[1]
        assert sample["observation.state"].tolist() == [2 * frame, 2 * frame + 1, frame]
        assert np.array_equal(sample["observation.images.left"].permute(1, 2, 0), noise(2, (8, 32, 32, 3))[frame])


def test_whole_numbers_do_not_round_the_statistics_of_the_saved_policy(tmp_path):
    def discrete(frame):
        return frame | {"action": (frame["action"] > 0).astype(int), "observation.grips": frame["action"] > 0}

    table = record(tmp_path / "robots.db/arm", [0], change=discrete)
    run = train(*new(table, tmp_path / "out"), "--steps=1", "--batch_size=6")
    (file,) = tmp_path.glob("out/checkpoints/000001/pretrained_model/*preprocessor*normalizer*.safetensors")
    np.testing.assert_allclose(load_file(file)["observation.state.std"], motion(0, 6).std(0), rtol=1e-5)
    for values in (run.processed[0]["action"][:, 0], run.processed[0]["observation.grips"]):
        np.testing.assert_allclose(values.std(0, correction=0), 1, rtol=1e-5)


def test_statistics_follow_each_commit_whether_or_not_the_table_is_compacted(folder, tmp_path):
    table = pw.import_lerobot(folder, tmp_path / "robots.db/arm").table

    def assert_statistics_of_the_frames():
        frames = pw.WindowDataset(table, columns=["action", WRIST])[:]
        actions = np.concatenate([frame["action"] for frame in frames])
        reddest = max(int(frame[WRIST][0, 0].max()) for frame in frames)
        stats = describe(str(table), None, {}).stats
        np.testing.assert_allclose(stats["action"]["mean"], actions.mean(0), rtol=1e-5)
        np.testing.assert_allclose(stats["action"]["max"], actions.max(0), rtol=1e-5)
        np.testing.assert_allclose(255 * np.ravel(stats[WRIST]["max"])[0], reddest, atol=0.01)

    pw.set_labels(table, {"episode_index": [0], "frame_index": [2], "action": [[50.0, 50.0]]})
    assert_statistics_of_the_frames()
    pw.delete_episodes(table, [4, 5])
    assert_statistics_of_the_frames()
    pw.compact(table)
    assert_statistics_of_the_frames()
    pw.import_lerobot(folder, table, append=True, again=True, episodes=[4])
    assert_statistics_of_the_frames()


def test_video_of_ten_bits_is_refused(tmp_path):
    table = record(tmp_path / "robots.db/arm", [0], video_options={"vcodec": "libx264", "pix_fmt": "yuv420p10le"})
    with pytest.raises(pw.TableError, match=f"{TOP}.* more than 8 bits"):
        train(*new(table, tmp_path / "out"), "--steps=1")
