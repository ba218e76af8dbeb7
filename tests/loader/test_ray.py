"""The manual's recipes for Ray Train. Ray wants another pyarrow, so CI runs these in an environment of its own."""

import importlib.util
import tempfile

import pytest
import torch

import paimon_windows as pw
from tests.support.episodes import record
from tests.support.isolation import run_isolated
from tests.support.manual import example
from tests.test_docs import write_episodes

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs ray[train]")]


def unbroken_steps(table):
    """The global batch of each step and the weights after it, without Ray. Two ranks average their gradients."""
    dataset = pw.WindowDataset(table, columns=["state", "action"])
    loader, steps = pw.WindowLoader(dataset, 48, shuffle="stratified"), []
    torch.manual_seed(0)
    model = torch.nn.Linear(7, 7)
    optimizer = torch.optim.Adam(model.parameters())
    for batch in [*loader, *loader]:
        optimizer.zero_grad()
        for state, action in zip(batch["state"].chunk(2), batch["action"].chunk(2), strict=True):
            (torch.nn.functional.mse_loss(model(state.clone()), action.clone()) / 2).backward()
        optimizer.step()
        weights = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
        steps.append(((batch["episode_index"] * 100 + batch["frame_index"]).tolist(), weights))
    return steps


def run_with_ray(function, folder):
    (folder / "ray_bootstrap_config.yaml").write_text("{}")  # without which Ray asks which cloud it is on
    limits = {"HOME": str(folder), "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    limits["RAY_worker_niceness"] = "0"  # or on a busy machine its workers hardly get a turn
    with tempfile.TemporaryDirectory() as short:  # as the path of a socket must be
        program = f"from tests.support import ray_job; ray_job.{function}()"
        run_isolated("-c", program, env=limits | {"RAY_TMPDIR": short}, timeout=800, cwd=folder)


@pytest.mark.timeout(900)
def test_a_job_that_loses_a_worker_goes_on_exactly_also_on_another_number(tmp_path):
    write_episodes(tmp_path / "warehouse", range(8))
    unbroken = unbroken_steps(tmp_path / "warehouse/robots.db/frames")
    (tmp_path / "with_ray.py").write_text(example("# with_ray.py"))
    run_with_ray("main", tmp_path)

    assert pw.WindowDataset(tmp_path / "warehouse/robots.db/frames").episodes[-1] == 9
    # Two workers lose one after five steps, and the table grows. The only checkpoint by then is from after step 4.
    for start, workers, expected in [(0, 2, unbroken[:5]), (1, 2, unbroken[4:9]), (2, 1, unbroken[4:])]:
        ranks = [torch.load(tmp_path / f"start-{start}-rank-{rank}.pt") for rank in range(workers)]
        for (windows, weights), *parts in zip(expected, *ranks, strict=True):
            assert [window for batch, _ in parts for window in batch] == windows
            torch.testing.assert_close(parts[0][1], weights, rtol=0, atol=0 if workers == 2 else 1e-6)


@pytest.mark.timeout(900)
def test_two_workers_each_derive_their_share(tmp_path):
    table = tmp_path / "warehouse/robots.db/pick"
    record(table, range(4))
    before = pw.Source(table).snapshot_id
    (tmp_path / "features_with_ray.py").write_text(example("# features_with_ray.py", "deriving.md"))
    run_with_ray("derive", tmp_path)

    (batch,) = pw.WindowLoader(pw.WindowDataset(table, columns=["top", "features"]), 12, num_workers=0)
    torch.manual_seed(0)
    expected = torch.nn.Conv2d(3, 64, 8, stride=8)(batch["top"][:, 0] / 255).mean((2, 3))
    torch.testing.assert_close(batch["features"][:, 0], expected)
    assert pw.Source(table).snapshot_id == before + 2
    assert len(list(table.glob("bucket-0/*.blob"))) == 4
