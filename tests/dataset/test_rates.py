"""`delta_timestamps` spans the seconds that it says, or is refused."""

import numpy as np
import pyarrow as pa
import pytest

import paimon_windows as pw
from paimon_windows.dataset.index.rates import EvenRuns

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


def in_one_episode(times):
    data = {"episode_index": np.zeros(len(times), int), "frame_index": np.arange(len(times)), "timestamp": times}
    return pw.WindowDataset.from_tensors(data, delta_timestamps={"timestamp": [0, 0.5]}, fps=30)


HOUR = np.arange(108_000) / 30
LONG_AND_SOUND = {
    "float32": np.float32(HOUR),
    "29.97 with one late frame": HOUR * 1.001 + 0.004 * (HOUR == 600),
    "29.97 in float32": np.float32(HOUR * 1.001),
    "a clock's in float32": np.float32(1.8e9 + HOUR),
    "nanoseconds with jitter": ((1.8e9 + HOUR + RANDOM.uniform(0, 0.02, len(HOUR))) * 1e9).astype(int),
    "a dropped frame each minute": np.delete(HOUR, np.s_[900::1800]),
}


@pytest.mark.parametrize("times", LONG_AND_SOUND.values(), ids=LONG_AND_SOUND)
def test_an_hour_of_sound_times_is_taken(times):
    assert len(in_one_episode(times)) == len(times) - 15


@pytest.mark.parametrize("unit", [1, 1e3, 1e9])
def test_the_outline_of_jittering_times_has_a_line_for_each_episode(unit):
    batch = pa.record_batch({"timestamp": np.tile(SOUND["jitter"] * unit, 5)})
    assert EvenRuns("timestamp", 30)(batch, 0, "")["length"].to_pylist() == [600] * 5


def test_a_stretch_at_another_rate_is_refused_by_how_far_it_moves_a_span():
    random = np.random.default_rng(1)
    for _ in range(100):
        steps = np.full(600, 1 / 30)
        start = random.integers(500)
        steps[start : start + random.integers(1, 100)] *= random.choice([0.5, 1, 1.05, 2, 8])
        times = np.cumsum(steps) + random.uniform(0, random.choice([0, 0.01, 0.03]), 600)
        if np.ptp(times - EVEN) < 1.5 / 30:
            assert len(in_one_episode(times)) == 585
        elif np.abs(times[15:] - times[:-15] - 0.5).max() > 5 / 30:
            with pytest.raises(pw.DataError, match="says otherwise"):
                in_one_episode(times)
