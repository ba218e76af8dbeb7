"""`loader.report()`: where the time went, and what to change."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from tqdm import tqdm

from ..dataset.demands import Needs
from ..tasks import Tally

_BOTTLENECK_SHARE = 0.1


@dataclass(frozen=True)
class Report:
    """Totals of one rank's loader since it was made. `print` it, or use `dataclasses.asdict`."""

    batches: int
    windows: int
    seconds: float  # within passes, the trainer's own time included
    windows_per_second: float
    wait_seconds: float  # spent by the trainer in the loader
    # Summed over workers. fetch: reading storage. decode: codecs. copy: the decoded-frame cache. gather: the rest of
    # a batch. device: the copy to the device and the transform, as far as the host runs them.
    stage_seconds: dict[str, float]
    bytes_fetched: int  # as they come out of the table's files: uncompressed, images still encoded
    cache_hits: int
    cache_misses: int
    frames_from_cache: int
    frames_decoded: int
    advice: str
    # Of disk on this node: the cache's max_bytes, what the frames that are open at once need, and what all need.
    cache_max_bytes: int = 0
    cache_open_bytes: int = 0
    cache_table_bytes: int = 0

    def __str__(self) -> str:
        share = self.wait_seconds / self.seconds if self.seconds else 0
        stages = ", ".join(f"{name} {seconds:.2f} s" for name, seconds in self.stage_seconds.items())
        return (
            f"{self.windows:,} windows in {self.seconds:.2f} s: {self.windows_per_second:,.0f} windows/s\n"
            f"The trainer waited {self.wait_seconds:.2f} s ({share:.0%})\n"
            f"Stages: {stages}\n"
            f"Fetched {size_text(self.bytes_fetched)}; cache: {self.cache_hits:,} hits, "
            f"{self.cache_misses:,} misses; frames: {self.frames_from_cache:,} from the cache, "
            f"{self.frames_decoded:,} decoded\n"
            f"{describe_room(self)}\n"
            f"{self.advice}"
        )


def size_text(count: float) -> str:
    return f"{count:.0f} B" if count < 1000 else re.sub("(?=[a-zA-Z])", " ", tqdm.format_sizeof(count, "B"), count=1)


def describe_room(report: Report) -> str:
    """The room that the cache has and needs, and what to change."""
    needs = Needs(report.cache_max_bytes, report.cache_open_bytes, report.cache_table_bytes)
    if not needs.budget:
        return "There is no cache in use."
    text = (
        f"The cache may hold {size_text(needs.budget)}. On this node, the open frames need {size_text(needs.open)}, "
        f"and the whole table {size_text(needs.table)}."
    )
    if needs.is_short:
        text += (
            f" Raise max_bytes to {size_text(needs.open)}, so that nothing is fetched or decoded twice in an epoch, "
            "or shrink the frames with EncodedImage(size=..., quality=95)."
        )
    return text


def with_order_advice(report: Report, shuffle: bool | str, has_other_nodes: bool) -> Report:
    """Names the stratified order where it would save fetching or decoding."""
    is_short = 0 < report.cache_max_bytes < report.cache_table_bytes
    if shuffle == "uniform" and is_short:
        reason = 'Under shuffle="uniform" the whole table is open at once, and the cache does not hold it'
    elif shuffle in (True, "uniform") and has_other_nodes and report.cache_table_bytes:
        reason = "This node reads other files in every epoch, so its cache needs room for the whole table"
    else:
        return report
    return replace(report, advice=f'{report.advice} {reason}. For a new run, shuffle="stratified" avoids that.')


class Totals:
    """What a loader has counted since it was made."""

    def __init__(self) -> None:
        self._sums: dict[str, float] = defaultdict(float)

    def add(self, tally: Tally) -> None:
        for name, amount in tally.counts:
            self._sums[name] += amount

    def add_transfers(self, tally: Tally) -> None:
        """Takes what has been fetched out of a tally that may still grow. Its time is no part of any batch's."""
        for _ in range(len(tally.counts)):
            name, amount = tally.counts.pop()
            if name in ("bytes_fetched", "block_misses"):
                self._sums[name] += amount

    def add_in_trainer(self, seconds: float) -> None:
        """Time that the trainer's own thread has spent on copies and transforms."""
        self._sums["device"] += seconds
        self._sums["in_trainer"] += seconds

    def add_batch(self, windows: int, wait: float, seconds: float) -> None:
        self.add(Tally([("batches", 1), ("windows", windows), ("wait", wait), ("seconds", seconds)]))

    def report(self, needs: Needs, workers: int, cores: int, on_cpu: bool) -> Report:
        totals = self._sums
        stages = {name: totals[name] for name in ("fetch", "decode", "copy")}
        stages["gather"] = max(0.0, totals["read"] - sum(stages.values()))
        stages["device"] = totals["device"]
        return Report(
            batches=int(totals["batches"]),
            windows=int(totals["windows"]),
            seconds=totals["seconds"],
            windows_per_second=totals["windows"] / totals["seconds"] if totals["seconds"] else 0.0,
            wait_seconds=totals["wait"],
            stage_seconds=stages,
            bytes_fetched=int(totals["bytes_fetched"] + totals["bytes_read"]),
            cache_hits=int(totals["block_hits"] + totals["frame_hits"]),
            cache_misses=int(totals["block_misses"]),
            frames_from_cache=int(totals["frame_hits"]),
            frames_decoded=int(totals["frames_decoded"]),
            advice=_advice(totals, stages, needs, workers, cores, on_cpu),
            cache_max_bytes=needs.budget,
            cache_open_bytes=needs.open,
            cache_table_bytes=needs.table,
        )


def _advice(
    totals: Mapping[str, float], stages: dict[str, float], needs: Needs, workers: int, cores: int, on_cpu: bool
) -> str:
    if not totals["batches"]:
        return "No batch has been loaded yet."
    if totals["wait"] < _BOTTLENECK_SHARE * totals["seconds"]:
        return "Loading is not the bottleneck."
    if totals["in_trainer"] > totals["wait"] / 2 or stages["device"] > totals["read"]:
        remedy = 'run it on a GPU with device="cuda"' if on_cpu else "keep it from waiting on the GPU, as .item() does"
        return f"Loading is the bottleneck, mostly in the transform: {remedy}, or make it cheaper."
    slowest = max(("fetch", "decode", "copy", "gather"), key=stages.__getitem__)
    more = f"raise num_workers to {cores}" if workers < cores else "give each rank more cores"
    remedy = {
        "fetch": "run `paimon-windows warm` first, or give the Cache a max_bytes that holds the table",
        "decode": f"{more}, or keep decoded frames with Cache(decoded=True), which helps once a frame is read again",
        "copy": f"{more}, shrink frames with EncodedImage(size=...), or put the Cache on a faster disk",
        "gather": "use larger batches, or fewer columns",
    }[slowest]
    if needs.is_short and slowest in ("fetch", "decode"):
        remedy = f"give the Cache a max_bytes of {size_text(needs.open)}, which holds the open frames"
    return f"Loading is the bottleneck, mostly in the {slowest} stage: {remedy}."
