"""`loader.report()`: where the time went, and what to change."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from tqdm import tqdm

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
    # a batch. device: the copy to the device and the transform, as far as the trainer's thread runs them.
    stage_seconds: dict[str, float]
    bytes_fetched: int  # as they come out of the table's files: uncompressed, images still encoded
    cache_hits: int
    cache_misses: int
    frames_from_cache: int
    frames_decoded: int
    advice: str

    def __str__(self) -> str:
        share = self.wait_seconds / self.seconds if self.seconds else 0
        stages = ", ".join(f"{name} {seconds:.2f} s" for name, seconds in self.stage_seconds.items())
        return (
            f"{self.windows:,} windows in {self.seconds:.2f} s: {self.windows_per_second:,.0f} windows/s\n"
            f"The trainer waited {self.wait_seconds:.2f} s ({share:.0%})\n"
            f"Stages: {stages}\n"
            f"Fetched {tqdm.format_sizeof(self.bytes_fetched, 'B')}; cache: {self.cache_hits:,} hits, "
            f"{self.cache_misses:,} misses; frames: {self.frames_from_cache:,} from the cache, "
            f"{self.frames_decoded:,} decoded\n{self.advice}"
        )


def make_report(totals: Mapping[str, float], workers: int, cores: int, on_cpu: bool) -> Report:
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
        advice=_advice(totals, stages, workers, cores, on_cpu),
    )


def _advice(totals: Mapping[str, float], stages: dict[str, float], workers: int, cores: int, on_cpu: bool) -> str:
    if not totals["batches"]:
        return "No batch has been loaded yet."
    if totals["wait"] < _BOTTLENECK_SHARE * totals["seconds"]:
        return "Loading is not the bottleneck."
    if stages["device"] > totals["wait"] / 2:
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
    return f"Loading is the bottleneck, mostly in the {slowest} stage: {remedy}."
