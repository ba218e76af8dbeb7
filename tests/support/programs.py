"""Runs Python programs as users do: in processes of their own."""

import os
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
ENVIRONMENT = {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}


def start(*arguments, env=None, **options):
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, **ENVIRONMENT, **(env or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def finish(process, succeeds=True):
    try:
        out, err = process.communicate(timeout=200)
    finally:
        process.terminate()
    assert (process.returncode == 0) == succeeds, err[-6000:]
    return out if succeeds else err


def code(text, *arguments, **options):
    return start("-c", textwrap.dedent(text), *arguments, **options)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def torchrun(ranks, *arguments, **options):
    rendezvous = ["--master-addr=127.0.0.1", f"--master-port={free_port()}", "--local-addr=127.0.0.1"]
    return start("-m", "torch.distributed.run", f"--nproc-per-node={ranks}", *rendezvous, *arguments, **options)
