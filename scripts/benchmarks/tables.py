"""The results as Markdown tables."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .sides import BASES, OURS, TITLES
from .workloads import WORKLOADS


def _number(value: float) -> str:
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"


def median_text(figure: dict[str, float]) -> str:
    return _number(figure["median"])


def spread_text(figure: dict[str, float]) -> str:
    if figure["high"] == figure["low"]:  # as after one round
        return median_text(figure)
    return f"{median_text(figure)} ±{(figure['high'] - figure['low']) / 2 / figure['median']:.0%}"


def if_measured(name: str) -> Callable[[dict[str, Any]], str]:
    """The cell for that figure."""
    return lambda figures: spread_text(figures[name]) if name in figures else ""


def table_text(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return f"### {title}\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _by_side(title: str, results: dict[str, Any], cell: Any, only: Sequence[str] = tuple(TITLES)) -> str:
    sides = [side for side in only if any(side in each for each in results.values())]
    rows = [[TITLES[side], *(cell(each[side]) if side in each else "" for each in results.values())] for side in sides]
    return table_text(title, ["", *(WORKLOADS[name].title for name in results)], rows)


def _throughput(results: dict[str, Any], place: str) -> Iterator[str]:
    def rate(side: dict[str, Any]) -> str:
        return spread_text(side["rate"]) + ("" if side["workers"] is None else f" ({side['workers']})")

    def cost(side: dict[str, Any]) -> str:
        return f"{median_text(side['cpu_ms'])} / {median_text(side['memory'])}"

    loaders = [side for side in TITLES if not TITLES[side].startswith("Limit")]
    yield _by_side(f"Windows per second, {place}", results, rate)
    for base, name in BASES.items():
        compared = {workload: each for workload, each in results.items() if base in each}
        if compared:
            yield _by_side(f"Times {name}'s, {place}", compared, if_measured(f"over {base}"))
    yield _by_side(
        f"Seconds to the first batch, {place}", results, lambda side: median_text(side["first_batch"]), loaders
    )
    yield _by_side(f"CPU ms for each window / peak MB, {place}", results, cost, loaders)


def _scale(scale: dict[str, Any]) -> Iterator[str]:
    names = {"first": "paimon_windows, empty cache", "again": "paimon_windows, again", "pypaimon": "pypaimon"}
    yield table_text(
        "Opening 20 million frames",
        ["", "Open, s", "Peak MB", "Of that, added by the open", "First shuffled batch, s", "Peak MB by then"],
        [
            [
                names[side],
                spread_text(f["open"]),
                median_text(f["memory"]),
                median_text(f["added"]),
                spread_text(f["first_batch"]),
                median_text(f["batch_memory"]),
            ]
            for side, f in scale["opening"].items()
        ],
    )
    yield table_text(
        "Ten times the table",
        ["", "Windows per second", "CPU ms for each window", "Private MB", "Peak MB, with mapped files"],
        [
            [name, spread_text(f["rate"]), *(median_text(f[n]) for n in ("cpu_ms", "private", "memory"))]
            for name, f in scale["tenfold"].items()
        ],
    )
    yield table_text(
        "Memory when a table is one split",
        ["", "Largest file, MB", "Peak MB added by reading"],
        [[name, _number(f["largest_file"]), _number(f["added"])] for name, f in scale["large_files"].items()],
    )
    billion = scale["billion"]
    yield table_text(
        "A billion windows",
        ["", "Seconds", "Peak MB added"],
        [
            [
                "Building the index of 5 million episodes",
                spread_text(billion["index_seconds"]),
                median_text(billion["index_peak"]),
            ],
            [
                "Then a batch from mid-epoch",
                spread_text(billion["batch_seconds"]),
                median_text(billion["batch_memory"]),
            ],
        ],
    )


def render(results: dict[str, Any]) -> str:
    tables: list[str] = []
    if "local" in results:
        tables += _throughput(results["local"], "local")
        tables.append(_by_side("MB in the cache", results["local"], lambda side: _number(side["disk"]), OURS))
    if "s3" in results:
        tables += _throughput(results["s3"], "S3")
    if "transforms" in results:
        rows = [
            [task, *(median_text(f[side]) for side in ("ours", "torchvision", "fill")), spread_text(f["ratio"])]
            for task, f in results["transforms"].items()
        ]
        header = ["", "ImageTransform", "torchvision", "Filling the output", "Times torchvision's speed"]
        tables.append(table_text("Milliseconds to transform a batch on one thread", header, rows))
    if training := results.get("training"):
        rows = [
            [
                TITLES.get(side, "No loading: one batch again and again"),
                spread_text(f["steps_per_second"]),
                f"{f['waiting_share']['median']:.0%}",
            ]
            for side, f in training["sides"].items()
        ]
        title = f"Training a CNN of {training['parameters']:,} weights on the {training['device'].upper()}"
        tables.append(table_text(title, ["", "Steps per second", "Waiting for data and its transform"], rows))
        tables.append(training["resume"])
    if "scale" in results:
        tables += _scale(results["scale"])
    return "\n\n".join(tables)
