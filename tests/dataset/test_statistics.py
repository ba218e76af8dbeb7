"""`stats`, against NumPy over all frames at once."""

import json

import numpy as np
import pytest
import torch

import paimon_windows as pw
from paimon_windows.dataset.statistics import of_frames as statistics
from tests.support.reference import pillow, windows
from tests.support.tables import Table, column_table, encode, frames, noise, table_of


def rows_of(**data):
    return pw.WindowDataset.from_tensors(data, group_key=None)


def assert_describes(stats, values, count=None):
    values = np.asarray(values, np.float64)
    assert (stats.count, stats.mean.dtype) == (count or len(values), torch.float64)
    for name in ("mean", "std", "min", "max"):
        np.testing.assert_allclose(
            getattr(stats, name), getattr(values, name)(axis=0), rtol=1e-9, atol=1e-12, strict=True
        )
    if not stats.rank_error:
        np.testing.assert_allclose(stats.quantile([0, 0.01, 0.5]), np.quantile(values, [0, 0.01, 0.5], axis=0))


def pixels(images):
    return np.concatenate([pillow(image).flatten(1).T for image in images])


def test_statistics_are_over_frames_and_not_windows(robot):
    dataset = pw.WindowDataset(pw.Source(robot.path, episodes=range(1, 7)), frame_offsets={"state": range(5)}, stride=3)
    stats, rows = dataset.stats(["state", "reward", "image"]), robot.rows[9:]
    assert_describes(stats["state"], [row["state"] for row in rows])
    assert_describes(stats["reward"], [row["reward"] for row in rows])
    assert_describes(stats["image"], pixels(row["image"] for row in rows) / 255, count=len(rows))


def test_statistics_standardise_their_own_data(robot):
    dataset = pw.WindowDataset(robot.path)
    state, image = dataset.stats(["state", "image"]).values()
    transform = {
        "state": pw.Standardize(state.mean, state.std),
        "image": pw.ImageTransform(mean=image.mean, std=image.std),
    }
    (batch,) = pw.WindowLoader(dataset.with_transform(transform), 100)
    torch.testing.assert_close(batch["state"].std((0, 1), correction=0), torch.tensor([1.0, 1, 0]))
    torch.testing.assert_close(batch["image"].std((0, 1, 3, 4), correction=0), torch.ones(3))
    torch.testing.assert_close(batch["image"].mean((0, 1, 3, 4)), torch.zeros(3))


def test_streaming_keeps_float64_precision_and_quantiles_keep_their_stated_error():
    rng = np.random.default_rng(0)
    values = np.stack([1e6 + rng.normal(size=600_000), np.sort(rng.lognormal(0, 3, 600_000)), np.full(600_000, 0.1)], 1)
    stats = rows_of(x=values).stats("x")["x"]
    np.testing.assert_allclose(stats.std[:2], [np.std(column) for column in values.T[:2]], rtol=1e-9)
    assert (stats.std[2], stats.mean[2]) == (0, 0.1)
    assert 0 < stats.rank_error < 0.004
    for q in (0.001, 0.01, 0.5, 0.99):
        assert np.abs((values[:, :2] <= stats.quantile(q)[:2].numpy()).mean(axis=0) - q).max() <= stats.rank_error
    assert torch.equal(stats.quantile(1), stats.max)


def test_bright_and_deep_images_and_layouts():
    bright, depth = 254 + noise(0, (40, 64, 64, 3)) % 2, noise(1, (40, 8, 8), np.uint16)
    dataset = rows_of(png=[encode(frame) for frame in bright], raw=bright, depth=depth)
    stats = dataset.stats(["png", "raw", "depth"], layouts={"raw": "HWC", "depth": "HW"})
    for name in ("png", "raw"):
        assert_describes(stats[name], bright.reshape(-1, 3) / 255, count=40)
    assert_describes(stats["depth"], depth.reshape(-1, 1), count=40)
    assert_describes(dataset.stats("depth")["depth"], depth)


def test_images_are_sampled_reproducibly(robot):
    dataset = pw.WindowDataset(robot.path, cache=pw.Cache(max_bytes=0))
    first, again, other = (dataset.stats("image", max_frames=10, seed=seed)["image"] for seed in (0, 0, 1))
    assert first.count == 10
    assert first.mean.tolist() == again.mean.tolist() != other.mean.tolist()


def test_statistics_are_cached_for_each_snapshot_and_selection(table, monkeypatch):
    first = table.rows
    assert_describes(pw.WindowDataset(table.path).stats("state")["state"], [row["state"] for row in first])
    for source, rows in (
        (table.write(frames([5], first=9)).path, table.rows),
        (pw.Source(table.path, episodes=[1]), first[7:16]),
    ):
        assert_describes(pw.WindowDataset(source).stats("state")["state"], [row["state"] for row in rows])
    monkeypatch.delattr(statistics, "_observations")
    assert_describes(
        pw.WindowDataset(pw.Source(table.path, snapshot_id=1)).stats("state")["state"], [r["state"] for r in first]
    )


def test_cached_statistics_are_never_those_of_another_question(tmp_path):
    """Each question differs from the first of its column in one thing, and is asked with and without the cache."""
    rows = [{**row, "raw": noise(row["reward"], (2, 3, 4)).tobytes()} for row in frames([20, 20])]
    table = table_of(tmp_path, "questions", rows)
    raw = {"raw": pw.RawArray((2, 3, 4))}
    questions = [
        ("state", raw, {}),
        ("reward", raw, {}),
        ("image", raw, {"max_frames": 5}),
        ("image", raw, {"max_frames": 9}),
        ("image", raw, {"max_frames": 5, "seed": 1}),
        ("image", raw | {"image": pw.EncodedImage(size=(3, 4))}, {"max_frames": 5}),
        ("image", raw | {"image": pw.EncodedImage(mode="L")}, {"max_frames": 5}),
        ("raw", raw, {"layouts": {"raw": "CHW"}}),
        ("raw", raw, {"layouts": {"raw": "HWC"}}),
        ("raw", {"raw": pw.RawArray((4, 3, 2))}, {"layouts": {"raw": "CHW"}}),
        ("raw", {"raw": lambda value: value[0]}, {}),
        ("raw", {"raw": lambda value: value[1]}, {}),
    ]

    def answers(cache):
        for column, decode, options in questions:
            dataset = pw.WindowDataset(
                table.path, columns=["image", "state", "reward", "raw"], decode=decode, cache=cache
            )
            yield str(dataset.stats(column, **options)[column].mean.tolist())

    uncached = list(answers(pw.Cache(max_bytes=0)))
    assert len(set(uncached)) == len(questions)
    assert list(answers(pw.Cache(tmp_path / "cache"))) == uncached


def test_a_mixture_pools_its_members_frames(robot, tmp_path):
    other = Table(tmp_path).write(frames([4, 5], version=9))
    mixture = pw.Mixture([pw.WindowDataset(robot.path), pw.WindowDataset(other.path)], [1, 9])
    assert_describes(mixture.stats("state")["state"], [row["state"] for row in robot.rows + other.rows])


def test_masked_frames_are_left_out(tmp_path):
    good = encode(noise(0))
    dataset = pw.WindowDataset(
        column_table(tmp_path, [b"junk", good]).path, decode={"x": pw.EncodedImage(on_corrupt="mask")}
    )
    assert_describes(dataset.stats("x")["x"], pixels([good]) / 255, count=1)


def test_what_has_no_statistics_says_why(robot):
    with pytest.raises(pw.DataError, match="'x', row 1: .*NaN"):
        rows_of(x=np.array([0, np.nan])).stats("x")
    for columns, message in (("task", "no statistics"), (["stat"], "Did you mean 'state'")):
        with pytest.raises(pw.ArgumentError, match=message):
            pw.WindowDataset(robot.path).stats(columns)


def relative(batch):
    return batch | {"state": batch["state"] - batch["state"][:, :1]}


def test_derived_values_are_pooled_over_all_windows_and_no_unread_column_is_decoded(tmp_path):
    rows = [{**row, "image": b"junk"} for row in frames([40, 3, 70])]
    arguments = {"frame_offsets": {"state": range(4), "image": [0, 1]}, "boundary": "pad"}
    dataset = pw.WindowDataset(Table(tmp_path).write(rows).path, **arguments, transform={"state": torch.zeros_like})
    stats = dataset.stats(
        {
            "changed in place": lambda batch: batch["state"].zero_(),
            "relative": lambda batch: relative(batch.copy())["state"][~batch["state_is_pad"]],
            "padding": lambda batch: batch["image_is_pad"].numpy(),
            "late": lambda batch: batch["reward"][batch["frame_index"] > 60],
        }
    )
    samples = windows(rows, ["state"], **arguments)
    steps = [np.subtract(s["state"], s["state"][0])[~np.array(s["state_is_pad"])] for s in samples]
    assert_describes(stats["relative"], np.concatenate(steps))
    assert_describes(stats["padding"], [s["state_is_pad"][:2] for s in samples])
    assert_describes(stats["late"], [[row["reward"]] for row in rows if row["frame_index"] > 60])
    with pytest.raises(pw.DataError, match="'image'"):
        dataset.stats({"image": lambda batch: batch["image"]})


def test_derived_values_of_a_mixture_count_each_window_once():
    mixture = pw.Mixture([rows_of(x=np.arange(30.0)), rows_of(x=np.ones(5))], [1, 9])
    stats = mixture.stats({"y": lambda batch: batch["x"][:, 0] + 100 * batch["dataset_index"]})
    assert_describes(stats["y"], [*range(30), *[101] * 5])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda batch: batch["reward"].sum(), "first axis to pool"),
        (lambda batch: batch["task"], "not a list"),
        (lambda batch: batch["reward"].T, "Only the first axis may vary"),
        (lambda batch: batch["reward"][:0], "no value for any window"),
        (lambda batch: 1 / (batch["frame_index"] - 3), "infinity in the windows from episode_index=0, frame_index=0"),
        ("reward", "must be a callable"),
    ],
)
def test_bad_derived_values_are_named(robot, function, message):
    with pytest.raises(pw.PaimonWindowsError, match=f'stats."y".*{message}'):
        pw.WindowDataset(robot.path).stats({"x": lambda batch: batch["reward"], "y": function})


def test_lerobots_form_has_its_names_and_broadcasts_over_a_batch(robot):
    dataset = pw.WindowDataset(robot.path)
    stats = dataset.stats(["image", "state", "reward"]) | dataset.stats({"twice": lambda each: 2 * each["state"][:, 0]})
    states = np.array([row["state"] for row in robot.rows])
    for name, values, shape in [
        ("image", pixels(row["image"] for row in robot.rows) / 255, (3, 1, 1)),
        ("state", states, (3,)),
        ("reward", np.array([row["reward"] for row in robot.rows]), (1,)),
        ("twice", 2 * states, (3,)),
    ]:
        expected = {key: getattr(values, key)(axis=0) for key in ("mean", "std", "min", "max")}
        expected |= {key: np.percentile(values, int(key[1:]), axis=0) for key in ("q01", "q10", "q50", "q90", "q99")}
        found = stats[name].to_lerobot()
        assert len({each.untyped_storage().data_ptr() for each in found.values()}) == 10
        assert found.pop("count").tolist() == [53]
        for key, value in found.items():
            np.testing.assert_allclose(value.numpy(), np.reshape(expected[key], shape).astype(float), strict=True)


def test_lerobots_form_matches_the_statistics_that_lerobot_wrote(shared):
    theirs = json.loads((shared / "lerobot/v3/meta/stats.json").read_text())
    columns = ["observation.images.top", "action", "next.reward"]
    for name, stats in pw.WindowDataset(shared / "lerobot/imported/robots.db/arm").stats(columns).items():
        ours = stats.to_lerobot()
        assert {key: each.shape for key, each in ours.items()} == {key: np.shape(v) for key, v in theirs[name].items()}
        # LeRobot measures images before it encodes them, and averages quantiles over episodes.
        is_image = "images" in name
        for key in ["count", "mean"] if is_image else ["count", "mean", "std", "min", "max"]:
            np.testing.assert_allclose(ours[key], theirs[name][key], atol=0.02 if is_image else 1e-4)
