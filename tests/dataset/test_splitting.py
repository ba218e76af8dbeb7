"""`split_episodes`."""

import numpy as np
import pytest

import paimon_windows as pw
from tests.support.reference import plain, windows
from tests.support.resume import assert_resumes
from tests.support.tables import Table, frames


def episodes(keys):
    return pw.WindowDataset.from_tensors(
        {"episode_index": keys, "frame_index": [0] * len(keys), "x": np.arange(len(keys))}
    )


@pytest.mark.parametrize("keys", [list(range(-1000, 3000)), [f"run-{n}" for n in range(4000)]], ids=["int", "str"])
def test_a_side_depends_only_on_the_key_and_the_seed(keys):
    train, validation = episodes(keys).split_episodes(0.2, seed=3)
    assert sorted(train.episodes + validation.episodes) == sorted(keys)
    assert len(validation.episodes) == pytest.approx(800, abs=80)
    assert set(episodes(keys[::3]).split_episodes(0.2, seed=3)[1].episodes) == set(validation.episodes) & set(keys[::3])
    assert len(set(episodes(keys).split_episodes(0.2, seed=4)[1].episodes) & set(validation.episodes)) < 250


def test_halves_have_their_episodes_windows_and_resume_after_growth(tmp_path):
    table, arguments = Table(tmp_path).write(frames([5] * 10), files=3), {"frame_offsets": {"state": [0, 2]}}

    def make(side):
        return pw.WindowLoader(pw.WindowDataset(table.path, **arguments).split_episodes(0.4)[side], 4, shuffle=True)

    for side in (0, 1):
        half = make(side).dataset
        assert plain(half[:]) == windows(
            [row for row in table.rows if row["episode_index"] in half.episodes], **arguments
        )
        assert_resumes(lambda: make(side), between=lambda: table.write(frames([4] * 6, len(table.rows))), every=3)  # noqa: B023
    with pytest.raises(pw.CheckpointMismatch, match="train of split_episodes.*validation of split_episodes"):
        make(1).load_state_dict(make(0).state_dict())


def test_an_empty_side_is_an_error(robot):
    for fraction in (0, 1, 1e-9, 1 - 1e-9):
        with pytest.raises(pw.ArgumentError, match="one side is empty|None of the 7 episodes"):
            pw.WindowDataset(robot.path).split_episodes(fraction)
    with pytest.raises(pw.ArgumentError, match="no episodes to choose from"):
        pw.WindowDataset(robot.path, group_key=None).split_episodes(0.5)
