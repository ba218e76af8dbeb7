"""The manual's recipe for Ray Train. Ray wants another pyarrow, so CI runs this in an environment of its own."""

import importlib.util
import shutil
import tempfile

import pytest
import torch

from .support.isolation import run_isolated
from .support.manual import example
from .test_docs import write_episodes

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs ray[train]")]


def steps_of(folder, start, workers):
    """The global batch of each step, and the weights after it."""
    ranks = [torch.load(folder / f"start-{start}-rank-{rank}.pt") for rank in range(workers)]
    return [([window for batch, _ in step for window in batch], step[0][1]) for step in zip(*ranks, strict=True)]


@pytest.mark.timeout(900)
def test_a_job_that_loses_a_worker_goes_on_exactly_also_on_another_number(tmp_path):
    write_episodes(tmp_path / "unbroken/warehouse", range(8))
    for name in ("restored", "resized"):
        shutil.copytree(tmp_path / "unbroken", tmp_path / name)
    (tmp_path / "with_ray.py").write_text(example("# with_ray.py"))
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")  # without which Ray asks which cloud it is on
    with tempfile.TemporaryDirectory() as short:  # as the path of a socket must be
        limits = {"HOME": str(tmp_path), "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        program = "import pathlib, tests.support.ray_job as job; job.main(pathlib.Path.home())"
        run_isolated("-c", program, env=limits | {"RAY_TMPDIR": short}, timeout=800)

    unbroken = steps_of(tmp_path / "unbroken", 0, 2)
    assert len({window for batch, _ in unbroken[:6] for window in batch}) == 8 * 35
    assert len(unbroken) == 12
    # The worker was lost in the sixth step, and the last checkpoint is from after the fourth.
    for name, workers, tolerance in [("restored", 2, 0), ("resized", 1, 1e-6)]:
        assert len(torch.load(tmp_path / name / "start-0-rank-1.pt")) == 5
        resumed = steps_of(tmp_path / name, 1, workers)
        for (batch, weights), (expected, expected_weights) in zip(resumed, unbroken[4:], strict=True):
            assert batch == expected
            torch.testing.assert_close(weights, expected_weights, rtol=0, atol=tolerance)
