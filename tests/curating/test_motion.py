"""Idle frames in actions of every kind, unit and noise: planted rests are found, and sound episodes have none."""

import numpy as np
import pytest

import paimon_windows as pw
from tests.support import takes

EPISODES = 60
PLANTED = {3: (40, 0), 11: (0, 25), 20: (16, 60)}  # the frames at rest at each end


def idle_ends(table):
    rows = pw.list_episodes(table, check=True)
    return list(zip(rows["idle_start"].to_pylist(), rows["idle_end"].to_pylist(), strict=True))


def assert_finds_planted(found, slack):
    for episode, ends in PLANTED.items():
        assert np.abs(np.subtract(found[episode], ends)).max() <= slack, (episode, found[episode])
    wrong = {episode: ends for episode, ends in enumerate(found) if episode not in PLANTED and max(ends)}
    assert len(wrong) < 0.02 * len(found), wrong


@pytest.mark.parametrize(
    ("path", "noise", "units", "gripper", "slack"),
    [
        (takes.waves, 0, 1, "binary", 1),
        (takes.waves, 0.003, [1e-3, 1, 57, 4096, 100], "constant", 1),
        (takes.waves, 0.02, 1e6, "binary", 4),
        (takes.reaches, 0.002, 1e-6, "constant", 4),
        (takes.walk, 0.002, 1, "binary", 2),
        (takes.jitter, 0.01, 1, "binary", 0),
    ],
)
def test_positions(tmp_path, path, noise, units, gripper, slack):
    random = np.random.default_rng(1)
    episodes = []
    for number in range(EPISODES):
        joints = takes.with_rests(path(random, 120), *PLANTED.get(number, (0, 0)))
        action = np.hstack([joints, takes.gripper(gripper, len(joints))])
        action += random.normal(0, noise, action.shape)
        lagging = np.vstack([action[:1]] * 3 + [action[:-3]])
        episodes.append({"action": (action * units).astype(np.float32), "observation.state": lagging})
    assert_finds_planted(idle_ends(takes.written(tmp_path, episodes)), slack)


@pytest.mark.parametrize("state", ["position", "counter", None])
@pytest.mark.parametrize("noise", [0, 0.01])
def test_a_velocity_rests_only_at_zero(tmp_path, state, noise):
    """Every sound episode begins and ends at a steady speed."""
    random = np.random.default_rng(2)
    episodes = []
    for number in range(EPISODES):
        start, end = PLANTED.get(number, (0, 0))
        speeds = random.choice([-1, -0.5, 0.5, 1], (4, 2)).repeat(40, axis=0)
        speeds[50:70] = 0
        speeds = np.vstack([np.zeros((start, 2)), speeds, np.zeros((end, 2))])
        action = np.hstack([speeds, takes.gripper("binary", len(speeds))])
        states = {"position": speeds.cumsum(axis=0), "counter": np.arange(len(speeds))[:, None] + [0.0, number]}
        episodes.append({"action": action + random.normal(0, noise, action.shape)})
        if state:
            episodes[-1]["state"] = states[state]
    assert_finds_planted(idle_ends(takes.written(tmp_path, episodes)), slack=0)


def test_a_speed_that_is_never_negative_is_a_velocity_beside_others(tmp_path):
    """It fades to a crawl, which the state shows, and which holds nearly the same value."""
    steps = np.arange(300)
    turning = np.sin(steps / 10) * (steps < 200)
    forward = np.where(steps < 200, 1.2 + np.cos(steps / 7), 0.2 - steps / 10_000)
    state = np.stack([forward, forward, turning], axis=1).cumsum(axis=0)
    table = takes.written(tmp_path, [{"action": np.stack([forward, turning], axis=1), "state": state}])
    assert idle_ends(table) == [(0, 0)]


def test_slow_motion_under_noise_is_no_rest(tmp_path):
    """Each step is a third of the noise."""
    random = np.random.default_rng(3)
    episodes = []
    for number in range(20):
        ramp = takes.with_rests(np.linspace(0, 1, 600)[:, None] * [1, -1, 1], start=200 * (number == 4))
        episodes.append({"action": ramp + random.normal(0, 0.005, ramp.shape)})
    episodes.append({"action": random.normal(0, 0.005, (600, 3))})
    found = idle_ends(takes.written(tmp_path, episodes))
    assert found[20] == (600, 600)
    assert 190 <= found[4][0] <= 230
    assert found[:4] + found[5:20] == [(0, 0)] * 19


def test_an_encoder_that_flickers_by_a_tick_rests(tmp_path):
    random = np.random.default_rng(4)
    episodes = []
    for number in range(EPISODES):
        joints = takes.with_rests(takes.waves(random, 120), *PLANTED.get(number, (0, 0))) * [900, 900, 900, 0]
        episodes.append({"action": np.round(2048.5 + joints + random.normal(0, 0.3, joints.shape)).astype(np.int32)})
    assert_finds_planted(idle_ends(takes.written(tmp_path, episodes)), slack=1)


def test_the_state_stands_in_for_an_action_and_parts_for_a_whole(tmp_path):
    path = takes.with_rests(takes.waves(np.random.default_rng(5), 100), 20, 30)
    late = np.roll(path, -10, axis=0)[:, :1]
    tables = {
        "state": ({"observations/qpos": path}, (20, 30)),
        "filler": ({"action": np.zeros_like(path), "state": path}, (20, 30)),
        "parts": ({"action.left": path, "action.right": late}, (10, 10)),
        "neither": ({"force": path}, (None, None)),
    }
    for name, (columns, expected) in tables.items():
        assert idle_ends(takes.written(tmp_path, [columns], name)) == [expected], name


def test_odd_episodes_are_no_error(tmp_path):
    path = takes.with_rests(takes.waves(np.random.default_rng(6), 100), 20)
    broken = path.copy()
    broken[10, 0], broken[50, 1], broken[:, 3] = np.nan, np.inf, np.nan
    actions = [path, path[:1], path[:3], broken, path[:, :2], path * 1e300]
    episodes = [{"action": action} for action in actions] + [{"other": np.arange(5)}]
    found = idle_ends(takes.written(tmp_path, episodes))
    assert found[:5] + found[6:] == [(20, 0), (0, 0), (0, 0), (10, 0), (None, None), (None, None)]


@pytest.fixture
def arm(tmp_path):
    """It rests in frames 0 to 19, and 78 to 107, in the middle of which only its gripper closes."""
    path = takes.waves(np.random.default_rng(7), 120)
    joints = np.vstack([takes.with_rests(path[:60], 20, 30), path[60:]])
    action = np.hstack([joints, np.arange(len(joints))[:, None] >= 90]).astype(np.float32)
    return takes.recorded(tmp_path / "robots.db/arm", [{"action": action}] * 2), action


def anchors_of(table, episode=0):
    source = pw.Source(table, episodes=[episode])
    offsets = {"action": range(4)}
    dataset = pw.WindowDataset(source, frame_offsets=offsets, boundary="pad", anchors="is_idle IS NOT TRUE")
    batches = list(pw.WindowLoader(dataset, batch_size=64, shuffle=True, num_workers=0))
    assert "is_idle" not in batches[0]
    return sorted(frame for batch in batches for frame in batch["frame_index"].tolist())


def test_marked_frames_anchor_no_window(arm):
    table, action = arm
    moving = [*range(20, 78), 90, *range(108, len(action))]
    assert pw.mark_idle(table) == pw.Derived([0, 1], 2 * len(action))
    assert anchors_of(table) == moving

    takes.recorded(table, [{"action": action}, {"reward": [0.0] * 5}])
    assert anchors_of(table, 2) == list(range(len(action)))
    assert pw.mark_idle(table).episodes == [2]
    assert anchors_of(table, 2) == moving

    assert pw.mark_idle(table, min_frames=19).episodes == [0, 1, 2]
    assert anchors_of(table) == list(range(20, len(action)))
    pw.mark_idle(table, threshold=0.5, min_frames=80)
    assert anchors_of(table) == list(range(90, len(action)))
    assert "is_idle" not in pw.list_episodes(pw.Source(table, episodes=[3])).column_names


def test_marking_refuses_what_it_would_get_wrong(arm):
    table, _ = arm
    for arguments, message in [
        ({"column": "actoin"}, "Did you mean 'action'"),
        ({"column": "task"}, "holds no numbers"),
        ({"threshold": -1}, "Give 0 or more"),
        ({"min_frames": 0}, "min_frames"),
    ]:
        with pytest.raises(pw.ArgumentError, match=message):
            pw.mark_idle(table, **arguments)
    pw.derive(table, "is_idle", lambda batch: batch["frame_index"] < 3, columns="action")
    with pytest.raises(pw.ArgumentError, match="was derived with version=''"):
        pw.mark_idle(table)
    assert anchors_of(table)[0] == 3
