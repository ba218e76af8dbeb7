"""Runs the manual's Ray Train script several times in one Ray, and kills a worker. Start it as tests/test_ray.py does."""

import os
import runpy
import signal
import sys
from functools import partial, partialmethod
from pathlib import Path
from unittest import mock

import torch

import paimon_windows as pw

from .isolation import require_only_loopback


def watched(train, folder, loses_worker, config):
    """In a worker. Each start of it leaves a file with its batches, and with the weights after each update."""
    import ray.train

    rank = ray.train.get_context().get_world_rank()
    start, steps, iterate = len(list(folder.glob(f"start-*-rank-{rank}.pt"))), [], pw.WindowLoader.__iter__
    models, prepare = [], ray.train.torch.prepare_model

    def batches(loader):
        for batch in iterate(loader):
            if loses_worker and (start, rank, len(steps)) == (0, 1, 5):
                from ..test_docs import write_episodes

                write_episodes(folder / "warehouse", range(8, 10))
                os.kill(os.getpid(), signal.SIGKILL)
            yield batch
            weights = torch.nn.utils.parameters_to_vector(models[0].parameters()).detach()
            steps.append(((batch["episode_index"] * 100 + batch["frame_index"]).tolist(), weights))
            torch.save(steps, folder / f"start-{start}-rank-{rank}.pt")

    if ray.train.get_context().get_world_size() == 1:  # once with processes, as a job with cameras would have
        pw.WindowLoader.__init__ = partialmethod(pw.WindowLoader.__init__, worker_type="process", num_workers=1)
    pw.WindowLoader.__iter__ = batches
    ray.train.torch.prepare_model = lambda model: models.append(model) or prepare(model)
    train(config)


def run(script, folder, workers, loses_worker=False, restores=True):
    import ray.train.torch

    def trainer(train, real=ray.train.torch.TorchTrainer, **options):
        if not restores:
            options["run_config"].failure_config.max_failures = 0
        return real(lambda config: watched(train, folder, loses_worker, config), **options)

    os.chdir(folder)
    with (
        mock.patch.object(ray.train.torch, "TorchTrainer", trainer),
        mock.patch.object(sys, "argv", ["", str(workers)]),
    ):
        runpy.run_path(str(script), run_name="__main__")


def main(folder):
    require_only_loopback()
    assert (Path.home() / "ray_bootstrap_config.yaml").exists()
    assert os.environ["RAY_USAGE_STATS_ENABLED"] == os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
    import pytest
    import ray.train

    ray.init("local", num_cpus=2, num_gpus=0, include_dashboard=False, object_store_memory=10**8)
    job = partial(run, folder / "with_ray.py")
    job(folder / "unbroken", 2)
    job(folder / "restored", 2, loses_worker=True)
    with pytest.raises(ray.train.TrainingFailedError):
        job(folder / "resized", 2, loses_worker=True, restores=False)
    job(folder / "resized", 1)
    ray.shutdown()
