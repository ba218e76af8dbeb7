"""What a loader counts, and what follows from that: where the time went, and what to change."""

from __future__ import annotations

from collections import defaultdict

from ..cache.demands import Needs
from ..runtime import Counters
from .report import Report, size_text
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
_STAGES_DONE_ONCE = ("compile", "start")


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
        in_trainer = sum(self._in_trainer[name] for name in _STAGES)
        in_workers = sum(self._sums[name] for name in _STAGES)
        wait_for_workers = max(0, self._sums["wait"] - in_trainer)
        share = wait_for_workers / (in_workers or 1)
        blame = {name: self._in_trainer[name] + share * self._sums[name] for name in _STAGES}
        # It is the device and not the host that waits for a copy, once that is no longer hidden behind the step before.
        if self._in_trainer["transfer_on_device"] > (1 - _BOTTLENECK_SHARE) * self._sums["seconds"]:
            blame["transfer"] = self._in_trainer["transfer_on_device"]
        return blame

    def _bottleneck(self, blame: dict[str, float]) -> str | None:
        recurring = {name: seconds for name, seconds in blame.items() if name not in _STAGES_DONE_ONCE}
        steady_seconds = self._sums["seconds"] - sum(blame[name] for name in _STAGES_DONE_ONCE)
        is_slow = sum(recurring.values()) > _BOTTLENECK_SHARE * steady_seconds
        if not is_slow or not self.has_batches:
            return None
        return max(recurring, key=recurring.__getitem__)

    def _remarks_on_start(self, blame: dict[str, float]) -> list[str]:
        remarks = []
        for name in _STAGES_DONE_ONCE:
            if blame[name] > _BOTTLENECK_SHARE * self._sums["wait"] > 0:
                remarks.append(
                    f"{blame[name]:.1f} s of the wait went into {_STAGES[name]}, which does not recur at each step."
                )
        return remarks

    def report(self, needs: Needs, settings: WorkerSettings, uses_processes: bool, on_cpu: bool) -> Report:
        totals = self._sums
        blame = self._blame()
        bottleneck = self._bottleneck(blame)
        if bottleneck is not None:
            in_trainer = self._in_trainer[bottleneck] > blame[bottleneck] / 2
            remedy = _more_workers(settings, uses_processes)
            decodes_stored_frames = bottleneck == "decode" and totals["frames_stored"] and not totals["frames_decoded"]
            reads_in_place = bottleneck == "fetch" and totals["bytes_read"] > totals["bytes_fetched"]
            if reads_in_place and not needs.is_short:
                remedy += ", or put the table on a faster disk"
            elif not decodes_stored_frames:  # for which no cache would help
                remedy = _remedy(bottleneck, needs, remedy, on_cpu, in_trainer)
            verdict = f"Loading is the bottleneck, mostly in {_STAGES[bottleneck]}: {remedy}."
        elif self.has_batches:
            verdict = "Loading is not the bottleneck."
        else:
            verdict = "No batch has been loaded yet."
        stages = {name: totals[name] + self._in_trainer[name] for name in _STAGES}
        stages["transfer"] = max(stages["transfer"], self._in_trainer["transfer_on_device"])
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
            advice=" ".join([verdict, *self._remarks_on_start(blame)]),
            cache_max_bytes=needs.budget,
            cache_open_bytes=needs.open,
            cache_table_bytes=needs.table,
            workers=_spelled_workers(settings.count, uses_processes),
            bottleneck=bottleneck,
            frames_stored=int(totals["frames_stored"]),
        )


def _spelled_workers(count: int, uses_processes: bool) -> str:
    if count == 0:
        return "no workers"
    one, several = ("process", "processes") if uses_processes else ("thread", "threads")
    if count == 1:
        return f"1 worker {one}"
    return f"{count} worker {several}"


def _more_workers(settings: WorkerSettings, uses_processes: bool) -> str:
    """How to get more work done at once."""
    if settings.count < settings.cores:
        return f"raise num_workers to {settings.cores}"
    if not uses_processes and settings.cores > 2:
        return 'pass worker_type="process"'
    return "give each rank more cores"


def _remedy(stage: str, needs: Needs, more: str, on_cpu: bool, in_trainer: bool) -> str:
    if needs.is_short and stage in ("fetch", "decode"):
        return f"give the Cache a max_bytes of {size_text(needs.open)}, which holds the open frames"
    if stage == "fetch" and 0 < needs.table <= needs.budget:
        return "run `paimon-windows warm` first"
    if stage == "device" and on_cpu:
        return f'run them on a GPU with device="cuda", or {more}'
    if stage == "steps" and in_trainer:
        return "wrap those that need no GPU in InWorkers, and keep the others from waiting for the GPU, as .item() does"
    return {
        "fetch": "run `paimon-windows warm` first, or give the Cache a max_bytes that holds the table",
        "decode": f"{more}, or keep decoded frames with Cache(decoded=True), which helps once a frame is read again",
        "copy": f"{more}, shrink frames with EncodedImage(size=...), or put the Cache on a faster disk",
        "gather": "use larger batches, or fewer columns",
        "device": "use larger batches",
        "steps": f"{more}, or make them cheaper",
        "transfer": "shrink frames with EncodedImage(size=...), and keep them uint8 until they are on the device",
    }[stage]
