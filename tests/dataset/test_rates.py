"""`delta_timestamps` spans the seconds that it says, or is refused."""

import numpy as np
import pytest

import paimon_windows as pw

RANDOM = np.random.default_rng(0)
EVEN = np.arange(600) / 30
SOUND = {
    "even": EVEN,
    "jitter": EVEN + RANDOM.uniform(-0.015, 0.015, 600),
    "29.97": EVEN * 1.001,
    "a clock's": 1.8e9 + EVEN,
    "milliseconds": EVEN * 1000,
    "no times": EVEN * 0,
}
WRONG = {
    "10 Hz": EVEN * 3,
    "60 Hz": EVEN / 2,
    "a stall": EVEN + 0.18 * (EVEN > 9),
    "a slow stretch": EVEN + 0.18 * np.clip(EVEN - 9, 0, 1),
}


def in_memory(episodes, name="timestamp", **arguments):
    data = {"episode_index": np.arange(len(episodes)).repeat(600), "frame_index": np.tile(range(600), len(episodes))}
    data |= {name: np.concatenate(episodes), "action": np.zeros(600 * len(episodes))}
    arguments = {"delta_timestamps": {"action": [-0.5, 0, 0.5]}, "fps": 30} | arguments
    return pw.WindowDataset.from_tensors(data, columns=["action"], **arguments)


def test_jitter_and_other_units_are_no_contradiction():
    assert len(in_memory(list(SOUND.values()))) == 570 * len(SOUND)


@pytest.mark.parametrize("name", WRONG)
def test_another_rate_or_a_stall_is_refused_unless_no_span_depends_on_it(name):
    episodes = [EVEN, WRONG[name], SOUND["jitter"]]
    with pytest.raises(pw.DataError, match="'timestamp' says otherwise in 1 episodes: 1. ") as caught:
        in_memory(episodes)
    assert caught.value.group == 1
    with pytest.raises(pw.DataError, match="'t' says otherwise"):
        in_memory([(each * 1e9).astype(int) for each in episodes], "t", time_key="t", time_unit="ns", order_key=None)
    assert len(in_memory(episodes, delta_timestamps={"action": [0, "last"]})) == 1800


def test_a_table_is_held_to_the_times_of_the_selected_episodes_at_each_version(tmp_path):
    def record(rate):
        with pw.EpisodeWriter(arm, fps=30) as writer:
            for step in range(12):
                writer.add_frame({"action": step, "timestamp": step / rate})
            writer.end_episode()

    def loader(source, **windows):
        return pw.WindowLoader(pw.WindowDataset(source, columns=["action"], **windows), 2, num_workers=0)

    arm, seconds = tmp_path / "robots.db/arm", {"delta_timestamps": {"action": [0, 0.1]}}
    record(30), record(30), record(10)
    with pytest.raises(pw.DataError, match="in 1 episodes: 2. The first has 10 a second.*--fps 30.*frame_offsets"):
        loader(arm, **seconds)
    assert len(loader(pw.Source(arm, where="episode_index < 2"), **seconds).dataset) == 18

    pw.set_labels(arm, {"episode_index": [2] * 12, "frame_index": range(12), "timestamp": np.float32(EVEN[:12])})
    state = loader(arm, frame_offsets={"action": [0, 3]}).state_dict()
    assert loader(arm, **seconds).state_dict() == state
