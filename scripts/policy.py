"""Runs the commands of docs/policy.md, and checks that a resumed run ends with the weights of an unbroken one."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import click

SCRIPTS = Path(__file__).resolve().parent
PAGE = SCRIPTS.parent / "docs" / "policy.md"
STOP, STEPS = 10, 20  # on the recorded dataset, a stop within the first epoch, and an end in the second
SMALL = ["--policy.device=cpu", "--policy.pretrained_backbone_weights=null", "--trackio.enable=false"]
SMALL += [f"--steps={STEPS}", f"--save_freq={STOP}", "--log_freq=1", "--num_workers=1"]
POLICIES = {
    "act": [
        "--policy.chunk_size=16",
        "--policy.n_action_steps=16",
        "--policy.dim_model=64",
        "--policy.n_encoder_layers=1",
    ],
    "diffusion": ["--policy.down_dims=[32,64]", "--policy.use_separate_rgb_encoder_per_camera=false"],
}


def commands() -> list[list[str]]:
    blocks = re.findall(r"^```sh\n(.*?)^```", PAGE.read_text(), re.DOTALL | re.MULTILINE)
    return [shlex.split(line) for line in "".join(blocks).replace("\\\n", "").splitlines()]


def run(*command: str) -> str:
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode:
        raise click.ClickException(f"`{shlex.join(command)}` failed:\n{result.stdout}")
    return result.stdout


def check(policy: str) -> None:
    _, importing, training, resuming = commands()
    table, checkpoints = importing[-1], Path("outputs/run-1/checkpoints")
    run(*importing)
    log = run(*(word.replace("type=act", f"type={policy}") for word in training), *SMALL, *POLICIES[policy])
    losses = re.findall(r" loss:(\d+\.\d+)", log)
    if len(losses) != STEPS:
        raise click.ClickException(f"{policy} should give {STEPS} finite losses:\n{log}")
    click.echo(f"{policy}: over {STEPS} steps, the loss went from {losses[0]} to {losses[-1]}")

    # As if the run had been killed after its first checkpoint.
    weights = checkpoints / f"{STEPS:06}/pretrained_model/model.safetensors"
    unbroken = weights.read_bytes()
    shutil.rmtree(weights.parents[1])
    (checkpoints / "last").unlink()
    (checkpoints / "last").symlink_to(f"{STOP:06}")
    run(*importing, "--append", "--again")
    run("paimon-windows", "label", table, "--episodes", "0", "success=false", "task=something else")
    run("paimon-windows", "expire", table, "--older-than", "0s")
    run(*resuming)
    if weights.read_bytes() != unbroken:
        raise click.ClickException(f"{policy} ended with other weights after a resume.")
    click.echo(f"{policy}: resumed from step {STOP} after an append, a label and an expiry, with the same weights")


@click.command()
@click.argument("folder", required=False, type=click.Path(exists=True, file_okay=False, resolve_path=True))
def main(folder: str | None) -> None:
    """Have lerobot-train train ACT and Diffusion on a table as docs/policy.md does, and check that they resume exactly.

    FOLDER is a small LeRobot dataset, whose cameras have one size. Without it, one is recorded.
    """
    with tempfile.TemporaryDirectory(prefix="paimon-windows-policy-") as scratch:
        os.environ.update(HF_HUB_OFFLINE="1", HF_HOME=f"{scratch}/hf", XDG_CACHE_HOME=f"{scratch}/cache")
        os.environ["OMP_NUM_THREADS"] = "1"  # such small models gain nothing from more, and crawl on a busy machine
        if folder is None:
            click.echo("Recording a small dataset with LeRobot")
            run(sys.executable, str(SCRIPTS / "policy_dataset.py"), folder := f"{scratch}/recorded")
        for policy in POLICIES:
            Path(scratch, policy).mkdir()
            with chdir(Path(scratch, policy)):
                Path("my_dataset").symlink_to(folder)
                check(policy)


if __name__ == "__main__":
    main()
