"""`paimon-windows plan`."""

from __future__ import annotations

import json
from dataclasses import asdict
from typing import Any

import click

from ..loader.report import describe_room, size_text
from ..loader.window_loader import WindowLoader
from .options import json_option, table_options, table_text, window_arguments, window_options
from .target import Target, readable, table_member
from .terminal import echo

_SHUFFLES: dict[str, bool | str] = {"true": True, "false": False, "stratified": "stratified", "uniform": "uniform"}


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
    draws = {name: options[name] for name in ("weights", "windows_per_episode")}
    dataset = target.dataset(**window_arguments(options), **draws)
    ordering = {"batch_size": options["batch_size"], "shuffle": _SHUFFLES[options["shuffle"]], "seed": options["seed"]}
    loader = WindowLoader(dataset, **ordering, num_workers=options["workers"], rank=0, world_size=world_size)
    loader.set_epoch(options["epoch"])
    member, assignments = table_member(dataset), loader.plan()
    report, frame_bytes, windows = loader.report(), member.cache.decoded_row_bytes(), member.population.size
    ranks = [{"rank": r, "windows": 0, "splits": 0, "cache_bytes": 0, "decoded_bytes": 0} for r in range(world_size)]
    for each in assignments:
        rank = ranks[each.rank]
        rank["windows"] += each.windows
        rank["splits"] += 1
        rank["cache_bytes"] += each.cache_bytes
        rank["decoded_bytes"] += member.splits[each.split].rows * frame_bytes
    if as_json:
        totals = {"windows": windows, "steps": len(loader), "splits": len(member.splits), "ranks": ranks}
        totals |= {name: getattr(report, name) for name in ("cache_max_bytes", "cache_open_bytes", "cache_table_bytes")}
        echo(json.dumps({**totals, "assignments": [asdict(each) for each in assignments]}, indent=2, default=str))
        return
    echo(f"Epoch {loader.epoch}: {windows:,} windows from {len(member.splits):,} splits, in {len(loader):,} steps\n")
    lines = [
        (
            r["rank"],
            f"{r['windows']:,}",
            f"{r['splits']:,} ({r['splits'] / len(member.splits):.0%})",
            size_text(r["cache_bytes"]),
            size_text(r["cache_bytes"] + r["decoded_bytes"]),
        )
        for r in ranks
    ]
    echo(table_text([("RANK", "WINDOWS", "SPLITS", "CACHE", "WITH DECODED FRAMES"), *lines]))
    echo("\n" + describe_room(report))
    if lists_splits:
        listed = [(each.rank, each.worker, each.split, f"{each.windows:,}", each.files[0]) for each in assignments]
        echo("\n" + table_text([("RANK", "WORKER", "SPLIT", "WINDOWS", "FIRST FILE"), *listed]))
