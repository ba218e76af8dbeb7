"""`paimon-windows demo`."""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path
from statistics import fmean

import click
import torch

from ..cache.settings import Cache
from .demonstration.ball_table import write_episodes
from .demonstration.training_job import TrainingJob
from .terminal import echo

_EPISODES = 48
_LATER_EPISODES = 8


@click.command()
@click.option(
    "--directory", type=click.Path(file_okay=False, path_type=Path), help="Keep the table in this new folder."
)
def demo(directory: Path | None) -> None:
    """Train a small CNN, stop it mid-epoch, and resume it exactly.

    It writes its own small table, and downloads nothing.
    """
    if directory is not None and (directory / "demo.db").exists():
        raise click.ClickException(f"{directory} already has a demo table. Give --directory a new folder.")
    with tempfile.TemporaryDirectory(prefix="paimon-windows-demo-") as scratch:
        warehouse = directory or Path(scratch)
        cache = Cache(scratch)
        checkpoint = Path(scratch, "checkpoint.pt")
        table = write_episodes(warehouse, range(_EPISODES))
        echo(f"1. Wrote {_EPISODES} episodes of a rolling ball to {table}")

        unbroken = TrainingJob(table, cache)
        echo(f"2. Training on {len(unbroken.loader.dataset):,} windows, without a break")
        unbroken.train("   unbroken")
        first_loss = fmean(unbroken.losses[:10])
        last_loss = fmean(unbroken.losses[-10:])
        echo(f"   The loss fell from {first_loss:.2f} to {last_loss:.2f}")

        stopped = TrainingJob(table, cache)
        echo("3. The same again, stopped in the middle of the second epoch")
        stopped.train("   stopped", stop_after=len(stopped.loader) * 3 // 2)
        stopped.save(checkpoint)

        write_episodes(warehouse, range(_EPISODES, _EPISODES + _LATER_EPISODES))
        resumed = TrainingJob(table, cache)
        newest = resumed.loader.dataset
        resumed.load(checkpoint)
        echo(
            f"4. Meanwhile the table grows to {len(newest):,} windows. "
            f"The checkpoint takes the loader back to its own {len(resumed.loader.dataset):,}"
        )
        resumed.train("   resumed")

        if not all(map(torch.equal, unbroken.model.parameters(), resumed.model.parameters())):
            echo("5. The weights differ from those of the unbroken run. Please report this.")
            sys.exit(1)
        count = sum(parameter.numel() for parameter in resumed.model.parameters())
        echo(f"5. All {count:,} weights equal those of the unbroken run, bit for bit")
