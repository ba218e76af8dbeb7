"""`Report`: what `loader.report()` returns, and how it prints."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from tqdm import tqdm

from ..cache.demands import Needs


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
    frames_stored: int = 0  # read as `materialize` has stored them. `frames_decoded` counts only the originals'

    def __str__(self) -> str:
        share = self.wait_seconds / self.seconds if self.seconds else 0
        stages = ", ".join(f"{name} {seconds:.2f} s" for name, seconds in self.stage_seconds.items() if seconds)
        speed = f"{self.windows:,} windows in {self.seconds:.2f} s: {self.windows_per_second:,.0f} windows/s"
        if self.workers:
            speed += f", with {self.workers}"
        return (
            f"{speed}\n"
            f"The trainer waited {self.wait_seconds:.2f} s ({share:.0%})\n"
            f"Stages: {stages or 'none'}\n"
            f"Fetched {size_text(self.bytes_fetched)}; cache: {self.cache_hits:,} hits, "
            f"{self.cache_misses:,} misses; frames: {self.frames_from_cache:,} from the cache, "
            f"{self.frames_stored:,} stored in the table, {self.frames_decoded:,} decoded\n"
            f"{describe_room(self)}\n"
            f"{self.advice}"
        )


def size_text(count: float) -> str:
    """Bytes, such as "1.50 GB"."""
    if count < 1000:
        return f"{count:.0f} B"
    without_space = tqdm.format_sizeof(count, "B")
    return re.sub("(?=[a-zA-Z])", " ", without_space, count=1)


def describe_room(report: Report) -> str:
    """The room that the cache has and needs, and what to change."""
    needs = Needs(report.cache_max_bytes, report.cache_open_bytes, report.cache_table_bytes)
    if not needs.budget:
        return "There is no cache in use."
    text = (
        f"The cache may hold {size_text(needs.budget)}. On this node, the open frames need {size_text(needs.open)}, "
        f"and all that it reads {size_text(needs.table)}."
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
