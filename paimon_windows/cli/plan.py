"""`paimon-windows plan`."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from typing import Any

import click

from ..dataset.reader.table_member import TableMember
from ..loader.assignments import Assignment
from ..loader.report import describe_room, size_text
from ..loader.window_loader import WindowLoader
from .options import json_option, table_options, window_arguments, window_options
from .target import Target, readable, table_member
from .terminal import echo, table_text

_SHUFFLES: dict[str, bool | str] = {"true": True, "false": False, "stratified": "stratified", "uniform": "uniform"}


@dataclass
class _RankTotals:
    """What one rank reads in the epoch."""

    rank: int
    windows: int = 0
    splits: int = 0
    cache_bytes: int = 0
    decoded_bytes: int = 0


@click.command()
@table_options
@window_options(boundary="drop")
@click.option("--weights", metavar="COLUMN", help="Give each window as often as this column says at its anchor.")
@click.option("--windows-per-episode", metavar="N", type=int, help="Make an epoch N windows of each episode.")
@click.option("--world-size", type=click.IntRange(1, 65_536), default=1, show_default=True, help="The number of ranks.")
@click.option("--batch-size", type=int, default=32, show_default=True, help="Windows of a step, on each rank.")
@click.option("--workers", type=int, default=4, show_default=True, help="Workers of each rank.")
@click.option(
    "--shuffle",
    type=click.Choice(list(_SHUFFLES), case_sensitive=False),
    default="true",
    show_default=True,
    help="As the loader's shuffle.",
)
@click.option("--seed", type=int, default=0, show_default=True, help="As the loader's seed.")
@click.option("--epoch", type=int, default=0, show_default=True, help="Each epoch has another plan.")
@click.option("--splits", "lists_splits", is_flag=True, help="List every rank's splits too.")
@json_option
def plan(world_size: int, lists_splits: bool, as_json: bool, **options: Any) -> None:
    """Show who reads what in an epoch, and the cache each rank needs.

    The open frames are those of one rank, times LOCAL_WORLD_SIZE or the GPUs here. The sizes for each rank are
    estimates: they go by the size of the files, which are compressed and have all columns.
    """
    target, _ = readable(Target.of(options))
    dataset = target.dataset(
        **window_arguments(options),
        weights=options["weights"],
        windows_per_episode=options["windows_per_episode"],
    )
    loader = WindowLoader(
        dataset,
        batch_size=options["batch_size"],
        shuffle=_SHUFFLES[options["shuffle"]],
        seed=options["seed"],
        num_workers=options["workers"],
        rank=0,
        world_size=world_size,
    )
    loader.set_epoch(options["epoch"])
    member = table_member(dataset)
    assignments = loader.plan()
    report = loader.report()
    ranks = _totals_by_rank(assignments, member, world_size)
    windows = member.population.size
    split_count = len(member.splits)

    if as_json:
        whole_plan = {
            "windows": windows,
            "steps": len(loader),
            "splits": split_count,
            "ranks": [asdict(totals) for totals in ranks],
            "cache_max_bytes": report.cache_max_bytes,
            "cache_open_bytes": report.cache_open_bytes,
            "cache_table_bytes": report.cache_table_bytes,
            "assignments": [asdict(assignment) for assignment in assignments],
        }
        echo(json.dumps(whole_plan, indent=2, default=str))
        return

    echo(f"Epoch {loader.epoch}: {windows:,} windows from {split_count:,} splits, in {len(loader):,} steps\n")
    echo(_ranks_text(ranks, split_count))
    echo("\nThose sizes are estimates for whole splits. Size the cache by the next line.")
    echo(describe_room(report))
    if lists_splits:
        echo("\n" + _assignments_text(assignments))


def _totals_by_rank(assignments: list[Assignment], member: TableMember, world_size: int) -> list[_RankTotals]:
    decoded_row_bytes = member.cache.decoded_row_bytes()
    ranks = [_RankTotals(rank) for rank in range(world_size)]
    for assignment in assignments:
        totals = ranks[assignment.rank]
        totals.windows += assignment.windows
        totals.splits += 1
        totals.cache_bytes += assignment.cache_bytes
        totals.decoded_bytes += member.splits[assignment.split].rows * decoded_row_bytes
    return ranks


def _ranks_text(ranks: list[_RankTotals], split_count: int) -> str:
    header = ("RANK", "WINDOWS", "SPLITS", "CACHE", "WITH DECODED FRAMES")
    rows = [
        (
            totals.rank,
            f"{totals.windows:,}",
            f"{totals.splits:,} ({totals.splits / split_count:.0%})",
            size_text(totals.cache_bytes),
            size_text(totals.cache_bytes + totals.decoded_bytes),
        )
        for totals in ranks
    ]
    return table_text([header, *rows])


def _assignments_text(assignments: list[Assignment]) -> str:
    header = ("RANK", "WORKER", "SPLIT", "WINDOWS", "FIRST FILE")
    rows = [(each.rank, each.worker, each.split, f"{each.windows:,}", each.files[0]) for each in assignments]
    return table_text([header, *rows])
