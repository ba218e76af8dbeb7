"""`loader.report()`: where the time went, and what to change."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, replace

from tqdm import tqdm

from ..cache.demands import Needs
from ..runtime import Counters
from .workers.choice import WorkerSettings

_BOTTLENECK_SHARE = 0.1
_STAGES = {
    "fetch": "reading the storage",
    "decode": "decoding",
    "copy": "the cache of decoded frames",
    "gather": "gathering the columns",
    "device": "the built-in transforms",
    "steps": "your own steps of the transform",
    "transfer": "the copy to the device",
    "compile": "compiling kernels",
    "start": "starting up",
}


@dataclass(frozen=True)
class Report:
    """Totals of one rank's loader since it was made. `print` it, or use `dataclasses.asdict`."""

    batches: int
    windows: int
    seconds: float  # within passes, the trainer's own time included
    windows_per_second: float
    wait_seconds: float  # spent by the trainer in the loader
    # Summed over the workers and the trainer's thread. fetch: reading storage. decode: codecs. copy: the cache of
    # decoded frames. gather: the rest of a batch. device: built-in transforms, on the host. steps: your own
    # callables. transfer: the copy to the device. compile: building kernels. start: what precedes a first batch.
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
    workers: str = ""  # such as "16 worker processes"
    bottleneck: str | None = None  # the stage that the trainer has waited for most, if it has waited much

    def __str__(self) -> str:
        share = self.wait_seconds / self.seconds if self.seconds else 0
        stages = ", ".join(f"{name} {seconds:.2f} s" for name, seconds in self.stage_seconds.items() if seconds)
        return (
            f"{self.windows:,} windows in {self.seconds:.2f} s: {self.windows_per_second:,.0f} windows/s"
            f"{self.workers and f', with {self.workers}'}\n"
            f"The trainer waited {self.wait_seconds:.2f} s ({share:.0%})\n"
            f"Stages: {stages or 'none'}\n"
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


def with_order_advice(report: Report, is_uniform: bool, changes_share: bool) -> Report:
    """Names the stratified order where it would save fetching or decoding."""
    is_short = 0 < report.cache_max_bytes < report.cache_table_bytes
    if is_uniform and is_short:
        reason = 'Under shuffle="uniform" the whole table is open at once, and the cache does not hold it'
    elif changes_share and report.cache_table_bytes:
        reason = "This node reads other files in every epoch, so its cache needs room for the whole table"
    else:
        return report
    return replace(report, advice=f"{report.advice} {reason}. For a new run, shuffle=True avoids that.")


class Totals:
    """What a loader has counted since it was made."""

    def __init__(self) -> None:
        self._sums: dict[str, float] = defaultdict(float)
        self._in_trainer: dict[str, float] = defaultdict(float)

    @property
    def has_batches(self) -> bool:
        return bool(self._sums["batches"])

    def add(self, counters: Counters) -> None:
        for name, amount in counters.counts:
            self._sums[name] += amount

    def add_transfers(self, counters: Counters) -> None:
        """Takes what has been fetched out of counters that may still grow. Its time is no part of any batch's."""
        for _ in range(len(counters.counts)):
            name, amount = counters.counts.pop()
            if name in ("bytes_fetched", "block_misses"):
                self._sums[name] += amount

    def add_in_trainer(self, counters: Counters) -> None:
        """Takes out of counters what the trainer's own thread has spent on copies and transforms."""
        for name, amount in counters.counts:
            self._in_trainer[name] += amount
        counters.counts.clear()

    def add_batch(self, windows: int, wait: float, seconds: float) -> None:
        self.add(Counters([("batches", 1), ("windows", windows), ("wait", wait), ("seconds", seconds)]))

    def _blame(self) -> dict[str, float]:
        """The seconds that each stage has cost the trainer: its own, and its share of the wait for the workers."""
        own, workers = ({name: sums[name] for name in _STAGES} for sums in (self._in_trainer, self._sums))
        share = max(0, self._sums["wait"] - sum(own.values())) / (sum(workers.values()) or 1)
        blame = {name: own[name] + share * workers[name] for name in _STAGES}
        # It is the device and not the host that waits for a copy, once that is no longer hidden behind the step before.
        if self._in_trainer["transfer_on_device"] > (1 - _BOTTLENECK_SHARE) * self._sums["seconds"]:
            blame["transfer"] = self._in_trainer["transfer_on_device"]
        return blame

    def report(self, needs: Needs, settings: WorkerSettings, uses_processes: bool, on_cpu: bool) -> Report:
        totals, blame = self._sums, self._blame()
        stages = {name: totals[name] + self._in_trainer[name] for name in _STAGES}
        stages["transfer"] = max(stages["transfer"], self._in_trainer["transfer_on_device"])
        once = {name: blame.pop(name) for name in ("compile", "start")}
        is_slow = sum(blame.values()) > _BOTTLENECK_SHARE * (totals["seconds"] - sum(once.values()))
        bottleneck = max(blame, key=blame.__getitem__) if is_slow and totals["batches"] else None
        advice = "Loading is not the bottleneck." if totals["batches"] else "No batch has been loaded yet."
        if bottleneck:
            in_trainer = self._in_trainer[bottleneck] > blame[bottleneck] / 2
            remedy = _remedy(bottleneck, needs, settings, uses_processes, on_cpu, in_trainer)
            advice = f"Loading is the bottleneck, mostly in {_STAGES[bottleneck]}: {remedy}."
        for name, seconds in once.items():
            if seconds > _BOTTLENECK_SHARE * totals["wait"] > 0:
                advice += f" {seconds:.1f} s of the wait went into {_STAGES[name]}, which does not recur at each step."
        kind = ("process", "processes") if uses_processes else ("thread", "threads")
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
            advice=advice,
            cache_max_bytes=needs.budget,
            cache_open_bytes=needs.open,
            cache_table_bytes=needs.table,
            workers=f"{settings.count} worker {kind[settings.count > 1]}" if settings.count else "no workers",
            bottleneck=bottleneck,
        )


def _remedy(
    stage: str, needs: Needs, settings: WorkerSettings, uses_processes: bool, on_cpu: bool, in_trainer: bool
) -> str:
    if needs.is_short and stage in ("fetch", "decode"):
        return f"give the Cache a max_bytes of {size_text(needs.open)}, which holds the open frames"
    more = "give each rank more cores"
    if settings.count < settings.cores:
        more = f"raise num_workers to {settings.cores}"
    elif not uses_processes and settings.cores > 2:
        more = 'pass worker_type="process"'
    return {
        "fetch": "run `paimon-windows warm` first, or give the Cache a max_bytes that holds the table",
        "decode": f"{more}, or keep decoded frames with Cache(decoded=True), which helps once a frame is read again",
        "copy": f"{more}, shrink frames with EncodedImage(size=...), or put the Cache on a faster disk",
        "gather": "use larger batches, or fewer columns",
        "device": f'run them on a GPU with device="cuda", or {more}' if on_cpu else "use larger batches",
        "steps": (
            "wrap those that need no GPU in InWorkers, and keep the others from waiting for the GPU, as .item() does"
            if in_trainer
            else f"{more}, or make them cheaper"
        ),
        "transfer": "shrink frames with EncodedImage(size=...), and keep them uint8 until they are on the device",
    }[stage]
