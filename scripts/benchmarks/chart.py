"""The chart of docs/performance.md."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from .sides import LIMITS, OURS, TITLES
from .workloads import WORKLOADS


def draw(local: dict[str, Any], path: Path) -> None:
    names = [name for name in ("1", "8") if name in local] or list(local)[:2]
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(names), sharey=True, squeeze=False)[0], names, strict=True):
        rates = {side: figures["rate"] for side, figures in local[name].items() if side != "copy"}
        medians = [rate["median"] for rate in rates.values()]
        spread = [
            [rate["median"] - rate["low"] for rate in rates.values()],
            [rate["high"] - rate["median"] for rate in rates.values()],
        ]
        colours = ["#2f6fb3" if side in OURS else "#d9dee3" if side in LIMITS else "#8a96a3" for side in rates]
        bars = axes.barh([TITLES[side] for side in rates], medians, xerr=spread, color=colours, error_kw={"lw": 0.8})
        axes.bar_label(bars, [f"{float(f'{median:.3g}'):,.0f}" for median in medians], padding=4)
        axes.set(title=f"{WORKLOADS[name].title} a window", xlabel="windows per second", ylim=(len(rates) - 0.4, -0.6))
        axes.margins(x=0.15)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)
