"""The rows of `list_episodes`, and its checks of numbers and times."""

import random as randomness
from datetime import date

import numpy as np
import pyarrow as pa
import pytest

import paimon_windows as pw
from paimon_windows.curating.differences import differ
from paimon_windows.plan.rates import contradict
from paimon_windows.table.paimon.plain_append import append
from tests.support import takes


def flags(rows, column):
    pairs = zip(rows["episode_index"].to_pylist(), rows[column].to_pylist(), strict=True)
    return {episode: value for episode, value in pairs if value not in (None, [])}


def test_a_recording_with_labels_and_deletions(tmp_path):
    episodes = [
        {"action": np.ones((6, 2)), "operator": ["ada"] * 6, "reward": np.arange(6.0), "task": ["pick"] * 6},
        {"action": np.ones((3, 2)), "operator": ["bo"] * 3, "reward": np.zeros(3), "task": ["pick", "place", "pick"]},
        {"action": np.ones((9, 2)), "operator": ["cy"] * 9, "reward": np.zeros(9), "task": ["pour"] * 9},
        {"action": np.ones((15, 2)), "operator": ["di"] * 15, "reward": np.zeros(15), "task": ["pour"] * 15},
    ]
    table = takes.recorded(tmp_path / "robots.db/arm", episodes)
    labels = {"success": [True], "tags": [["a", "b"]], "day": [date(2030, 1, 2)], "frames": [7]}
    before = pw.set_labels(table, {"episode_index": [1], **labels})
    pw.set_labels(table, {"episode_index": [3], "frame_index": [4], "contact": [True]})
    pw.delete_episodes(table, [2])

    unset = {"success": None, "tags": None, "day": None, "label.frames": None}
    rows = [
        {"episode_index": 0, "frames": 6, "seconds": 0.2, "task": "pick", "operator": "ada", **unset},
        {"episode_index": 1, "frames": 3, "seconds": 0.1, "task": "pick | place", "operator": "bo"}
        | {"success": True, "tags": ["a", "b"], "day": date(2030, 1, 2), "label.frames": 7},
        {"episode_index": 3, "frames": 15, "seconds": 0.5, "task": "pour", "operator": "di", **unset},
    ]
    assert pw.list_episodes(table).to_pylist() == rows
    assert pw.list_episodes(pw.Source(table, snapshot_id=before))["frames"].to_pylist() == [6, 3, 9, 15]
    (placing,) = pw.list_episodes(pw.Source(table, where="task = 'place'")).to_pylist()
    assert placing == rows[1] | {"frames": 1, "seconds": 1 / 30, "reward": 0, "contact": None}

    nothing = pw.list_episodes(pw.Source(table, where="operator = 'eve'"), check=True)
    assert (len(nothing), nothing.column_names[-6]) == (0, "idle_start")
    with pytest.raises(pw.ArgumentError, match="episodes names 2, which"):
        pw.list_episodes(pw.Source(table, episodes=[1, 2]))


@pytest.mark.parametrize("seed", range(4))
def test_rows_in_any_order_give_what_plain_python_gives(tmp_path, seed):
    random = randomness.Random(seed)
    keys = [f"take-{number}" for number in range(9)] if seed % 2 else list(range(9))
    rows = []
    for key in keys:
        own = {"score": random.choice([None, 0.5, float("inf")]), "late": "same"}
        for index in range(random.randint(2, 12)):
            task = "ab"[index >= 5]
            rows.append({"episode_index": key, "frame_index": index, "timestamp": index / 8, "task": task, **own})
    rows[-1]["late"] = None
    random.shuffle(rows)
    whole = pa.Table.from_pylist(rows)
    table = append(tmp_path, "db.frames", [whole[:20], whole[20:21], whole[21:]], {"source.split.target-size": "1 kb"})

    expected = []
    for key in keys:
        own = [row for row in rows if row["episode_index"] == key]
        task = " | ".join(sorted({row["task"] for row in own}))
        counts = {"frames": len(own), "seconds": len(own) / 8}
        expected.append({"episode_index": key, **counts, "task": task, "score": own[0]["score"]})
    assert pw.list_episodes(table).to_pylist() == expected
    assert pw.list_episodes(table, check=True).select(list(expected[0])).to_pylist() == expected


def test_values_of_any_type_are_compared():
    nan = float("nan")
    for values in (
        [nan, 1.0, None],
        [[nan], [nan, 1.0], [], [None], None, [1.0]],
        [{"a": [1], "b": "x"}, {"a": [2], "b": "x"}, {"a": None, "b": None}, None],
    ):
        places = np.arange(len(values))
        left, right = places.repeat(len(values)), np.tile(places, len(values))
        array = pa.array(values)
        assert differ(array.take(left), array.take(right)).tolist() == (left != right).tolist()


def test_planted_duplicates_and_outliers_among_sound_episodes(tmp_path):
    random = np.random.default_rng(0)
    episodes = []
    for number in range(150):
        frames = int(random.integers(40, 80))
        spare_arm = takes.waves(random, frames)[:, :1] * (number % 10 == 0)  # which a rare task uses
        joints = np.hstack([takes.reaches(random, frames), spare_arm, takes.gripper("constant", frames)])
        columns = {
            "action": joints + random.normal(0, 0.002, joints.shape) * [1, 1, 1, 1, 1, 0],
            "state": takes.walk(random, frames) * [0.001, 1, 1, 1000],
            "force": random.lognormal(0, 1, frames),
            "reward": np.where(np.arange(frames) == frames - 1, float(number % 30 == 0), 0),
            "points": [random.normal(size=random.integers(1, 4)).tolist() for _ in range(frames)],
            "take": np.full(frames, number),
            "wall_time": 1e9 + number**5 + np.arange(frames),
        }
        episodes.append(columns)
    for copy in (40, 90):
        episodes[copy] = episodes[7] | {"take": episodes[7]["take"] + copy, "wall_time": episodes[7]["wall_time"] + 1}
    episodes[41] = episodes[8] | {"force": episodes[8]["force"] + 1e-9}
    for number in range(100, 108):  # which do not hide each other
        episodes[number]["action"][5, 1] = 10
    episodes[20]["state"][9, 0] = -0.05
    episodes[21]["action"][3, 5] = 50
    episodes[22]["force"][0] = np.nan
    episodes[22]["state"][4, 2] = np.inf
    episodes[23]["points"][2] = [1e4]

    rows = pw.list_episodes(takes.written(tmp_path, episodes, files=3), check=True)
    assert flags(rows, "duplicate_of") == {40: 7, 90: 7}
    planted = {number: ["action"] for number in (21, *range(100, 108))} | {
        20: ["state"],
        22: ["state", "force"],
        23: ["points"],
    }
    found = flags(rows, "outliers")
    assert {number: found.pop(number, None) for number in planted} == planted
    assert len(found) < 0.02 * len(episodes), found
    assert flags(rows, "frozen") == {}


def test_times_that_contradict_the_fps():
    even = np.arange(3000) / 30
    jittery = even + np.random.default_rng(0).uniform(0, 0.03, len(even))
    for times in (even, even * 1.001, jittery - jittery[0], even[:1]):
        assert not contradict(times, 30)
    stalled = even + 0.3 * (even > 50)
    for times in (even * 1.02, even * 1000, stalled, np.zeros(9), np.array([0, np.nan])):
        assert contradict(times, 30)


def test_an_episode_has_the_rate_of_its_times_only_if_that_contradicts_the_fps(tmp_path):
    steps = np.arange(40.0)
    times = [steps / 30, 100 + steps / 20, steps / 30 + 0.01 * (steps % 2)]
    table = takes.recorded(tmp_path / "robots.db/arm", [{"action": steps, "timestamp": each} for each in times])
    assert flags(pw.list_episodes(table, check=True), "measured_fps") == {1: pytest.approx(20, 1e-4)}
    with_gaps = pw.Source(table, where="frame_index < 10 OR frame_index > 20")
    assert flags(pw.list_episodes(with_gaps, check=True), "measured_fps") == {1: pytest.approx(20, 1e-4)}
