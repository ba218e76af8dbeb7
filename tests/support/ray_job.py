"""Runs the manual's Ray Train scripts. Training has two workers, of which one keeps being lost, and then one."""

import os
import runpy
import signal
import sys
from functools import partialmethod
from pathlib import Path
from unittest import mock

import ray.train
import ray.train.torch
import torch

import paimon_windows as pw
from tests.support.isolation import require_only_loopback


def watched(train, config, folder):
    """In a worker. Each start of it leaves a file with its batches, and with the weights after each update."""
    rank, workers = ray.train.get_context().get_world_rank(), ray.train.get_context().get_world_size()
    start, steps, iterate = len(list(folder.glob(f"start-*-rank-{rank}.pt"))), [], pw.WindowLoader.__iter__
    models, prepare = [], ray.train.torch.prepare_model

    def batches(loader):
        for batch in iterate(loader):
            if workers == 2 and len(steps) == 5:
                ray.train.get_all_reported_checkpoints()  # waits until Ray has taken note of them
                torch.distributed.barrier()
                if rank == 1:
                    _grow(folder, 8 + start)
                    os.kill(os.getpid(), signal.SIGKILL)
            yield batch
            weights = torch.nn.utils.parameters_to_vector(models[0].parameters()).detach()
            steps.append(((batch["episode_index"] * 100 + batch["frame_index"]).tolist(), weights))
            torch.save(steps, folder / f"start-{start}-rank-{rank}.pt")

    if workers == 1:  # once with processes, as a job with cameras would have
        pw.WindowLoader.__init__ = partialmethod(pw.WindowLoader.__init__, worker_type="process", num_workers=1)
    pw.WindowLoader.__iter__ = batches
    ray.train.torch.prepare_model = lambda model: models.append(model) or prepare(model)
    train(config)


def _grow(folder, episode):
    from tests.test_docs import write_episodes

    write_episodes(folder / "warehouse", [episode])


def run(folder, workers):
    def trainer(train, real=ray.train.torch.TorchTrainer, **options):
        options["run_config"].failure_config.max_failures = 1
        return real(lambda config: watched(train, config, folder), **options)

    sys.argv[1:] = [str(workers)]
    with mock.patch.object(ray.train.torch, "TorchTrainer", trainer):
        runpy.run_path("with_ray.py", run_name="__main__")


def start():
    require_only_loopback()
    assert (Path.home() / "ray_bootstrap_config.yaml").exists()
    assert os.environ["RAY_USAGE_STATS_ENABLED"] == os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
    ray.init("local", num_cpus=2, num_gpus=0, include_dashboard=False, object_store_memory=10**8)


def derive():
    start()
    runpy.run_path("features_with_ray.py", run_name="__main__")
    ray.shutdown()


def main():
    start()
    try:
        run(Path.cwd(), workers=2)
    except ray.train.WorkerGroupError:  # after the second loss
        run(Path.cwd(), workers=1)
    ray.shutdown()
