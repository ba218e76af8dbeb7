"""The sides of the video benchmark, and how each opens a loader."""

from __future__ import annotations

import importlib.util
import os
import shutil
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click
import torch
from torch.utils.data import DataLoader

import paimon_windows as pw
from paimon_windows.plan import staggered

from ..measuring import isolated, page_in
from ..s3 import S3
from . import peers
from .shapes import BATCH, CAMERAS, EPISODES, FPS, QUALITY, SIZE, delta_timestamps
from .timing import timed

warnings.filterwarnings("ignore", "This DataLoader will create")  # more workers than cores are tried on purpose

TITLES = {
    "stored": "paimon_windows, stored frames",
    "uniform": 'paimon_windows, stored frames, `shuffle="uniform"`',
    "first": "paimon_windows, first epoch",
    "later": "paimon_windows, later epochs",
    "packed": "paimon_windows, later epochs, `quality=95`",
    "seeking": "paimon_windows, `decoded=False`",
    "torchcodec": "torchcodec, kept open",
    "small": "torchcodec, on a small copy",
    "lerobot": "`LeRobotDataset`",
    "lance": "LeRobot's Lance reader",
    "streaming": "`StreamingLeRobotDataset`",
    "pypaimon": "pypaimon's LeRobot reader",
}
STORED = ("stored", "uniform")
FIRST_EPOCHS = (*STORED, "first")  # each starts from an empty cache
STORED_TABLE = "stored.db/video"
_STORES = {
    **dict.fromkeys(STORED, STORED_TABLE),
    **dict.fromkeys(("torchcodec", "lerobot", "streaming"), "lerobot"),
    "small": "small",
    "lance": "lance",
}
_PACKAGES = {"lerobot": "lerobot", "streaming": "lerobot", "lance": "lerobot_lancedb"}

# The job of which `scale_model` makes a smaller one. Its decoded frames take 76 GB.
FULL_EPISODES = 560
_FULL_CACHE_BYTES = 25 * 10**9
_FULL_CACHE_BYTES_IF_STORED = 4 * 10**9
_FULL_OPEN_PIECES = staggered.OPEN_PIECES


def installed(sides: Iterable[str]) -> list[str]:
    """LeRobot needs Python 3.12, and is left out where it is missing."""
    return [side for side in sides if side not in _PACKAGES or importlib.util.find_spec(_PACKAGES[side])]


def title_of(name: str) -> str:
    """Of a case, by its name."""
    side, _, place = name.partition(" ")
    if place:
        return f"{TITLES[side]}, {place}"
    return TITLES[side]


def remove_caches(root: Path) -> None:
    shutil.rmtree(root / "video-caches", ignore_errors=True)


@dataclass(frozen=True)
class Case:
    side: str
    folder: Path
    frames: int
    workers: int | None
    episodes: int = EPISODES  # the first so many
    cameras: tuple[str, ...] = CAMERAS
    s3: S3 | None = None
    max_bytes: int | None = None
    open_pieces: int = _FULL_OPEN_PIECES
    batch: int = BATCH
    device: str = "cpu"
    worker_type: str = "auto"

    @property
    def name(self) -> str:
        if self.s3:
            return f"{self.side} from S3"
        return self.side

    @property
    def cache(self) -> Path:
        return self.folder.parent / "video-caches" / self.side

    @property
    def store(self) -> str:
        """What it reads, within the folder."""
        return _STORES.get(self.side, "bench.db/video")

    @property
    def location(self) -> str:
        if self.s3:
            return f"{self.s3.uri(self.folder)}/{self.store}"
        return str(self.folder / self.store)

    def files(self) -> list[Path]:
        """What it reads from a local disk."""
        roots = [self.cache]
        if not self.s3:
            roots.append(self.folder / self.store)
        return [path for root in roots for path in root.rglob("*") if path.is_file()]

    def dataset(self, transform: Any = None) -> Any:
        if self.side in peers.DATASETS:
            return peers.DATASETS[self.side](self)
        windows = delta_timestamps(self.frames, self.cameras)
        quality = QUALITY if self.side in (*STORED, "packed") else None
        storage = self.s3.paimon_options if self.s3 else None
        return pw.WindowDataset(
            pw.Source(self.location, storage_options=storage, episodes=range(self.episodes)),
            columns=[*windows, "observation.state"],
            delta_timestamps=windows,
            fps=FPS,
            boundary="pad",
            decode=dict.fromkeys(self.cameras, pw.EncodedImage(size=SIZE, quality=quality)),
            cache=pw.Cache(self.cache, self.max_bytes, False if self.side == "seeking" else "auto"),
            transform=transform,
        )

    def loader(self, transform: Any = None) -> Any:
        """Only ours applies the transform."""
        if self.side in peers.DATASETS:
            return self._stock_loader()
        staggered.OPEN_PIECES = self.open_pieces
        return pw.WindowLoader(
            self.dataset(transform),
            self.batch,
            shuffle="uniform" if self.side == "uniform" else True,
            device=self.device,
            num_workers=self.workers,
            worker_type=self.worker_type,
        )

    def _stock_loader(self) -> Any:
        options: dict[str, Any] = {"batch_size": self.batch, "num_workers": self.workers}
        if self.side != "streaming":  # which shuffles by itself
            options["shuffle"] = True
        if self.workers:
            options |= {"multiprocessing_context": "fork", "persistent_workers": True}
        if self.device == "cuda":
            options["pin_memory"] = True
        if self.side == "pypaimon":
            return self.dataset().to_dataloader(**options)
        return DataLoader(self.dataset(), **options)


def scale_model(case: Case) -> Case:
    """The case with a cache and open pieces that have shrunk as its table has."""
    share = case.episodes / FULL_EPISODES
    case = replace(case, open_pieces=round(_FULL_OPEN_PIECES * share))
    if case.side in STORED:
        return replace(case, max_bytes=int(_FULL_CACHE_BYTES_IF_STORED * share))
    if case.side == "first":  # what is read ahead does not shrink, so the open frames may need more
        return replace(case, max_bytes=max(int(_FULL_CACHE_BYTES * share), isolated(_open_bytes, case)))
    return case


def _open_bytes(case: Case) -> int:
    return int(case.loader().report().cache_open_bytes)


def prepare_cache(case: Case) -> None:
    """Empties the cache for a first epoch, and fills it for a later one."""
    if case.side in FIRST_EPOCHS:
        shutil.rmtree(case.cache, ignore_errors=True)
    if case.side in ("later", "packed") and not case.cache.exists():
        isolated(measure, replace(case, workers=None), None)
    os.sync()  # so that no side pays for another's writes


def require_stored_frames(case: Case, loader: Any) -> None:
    """A table that lacks them gives the same batches, so only the report tells."""
    if case.side not in STORED:
        return
    report = loader.report()
    if report.frames_decoded or not report.frames_stored:
        raise click.ClickException(f"{case.name} has decoded the original video. Run the part `conversions` again.")


def measure(case: Case, seconds: float | None) -> dict[str, float]:
    if case.workers == 0:
        torch.set_num_threads(1)
    page_in(case.files())
    figures, loader = timed(case.loader, case.workers or 0, seconds)
    require_stored_frames(case, loader)
    if case.side in FIRST_EPOCHS:
        report = loader.report()
        figures["open_gb"] = report.cache_open_bytes / 1e9
        figures["fetched_kb"] = report.bytes_fetched / 1000 / report.windows
    return figures
