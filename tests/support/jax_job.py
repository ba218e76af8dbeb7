"""Runs the manual's JAX script, alone or as one of two processes, and records its batches and its weights."""

import os
import runpy
import subprocess
import sys

import jax
import torch

import paimon_windows as pw


def run(name, rank):
    seen, iterate = [], pw.WindowLoader.__iter__

    def watched(loader):
        for batch in iterate(loader):
            seen.append((batch["episode_index"] * 100 + batch["frame_index"]).tolist())
            yield batch

    pw.WindowLoader.__iter__ = watched
    weights = runpy.run_path("with_jax.py")["weights"]
    torch.save((seen, weights.tolist()), f"{name}-{rank}.pt")


if __name__ == "__main__":
    name, processes, *given_rank = sys.argv[1:]
    if processes == "1":
        run(name, 0)
    elif given_rank:
        address, rank = "127.0.0.1:7001", int(given_rank[0])  # a port of this job's own network namespace
        jax.distributed.initialize(
            address, 2, rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
        )
        run(name, rank)
    else:
        ranks = [subprocess.Popen([sys.executable, "-m", __spec__.name, name, processes, rank]) for rank in "01"]
        sys.exit(any(os.wait()[1] for _ in ranks))  # if one fails, the other ends with the namespace
