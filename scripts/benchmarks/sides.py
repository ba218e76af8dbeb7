"""The sides of the comparison, and how each opens a loader."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch.utils.data import DataLoader

import paimon_windows as pw

from . import peers
from .limits import Limit
from .s3 import S3
from .workloads import BATCH, Workload

warnings.filterwarnings("ignore", "This DataLoader will create")  # a third worker is tried on purpose

TITLES = {
    "warm": "paimon_windows, defaults, warm",
    "cold": "paimon_windows, defaults, first epoch",
    "blob": "paimon_windows, decoding every time, BLOB",
    "inline": "paimon_windows, decoding every time, inline",
    "pypaimon": "pypaimon, BLOB",
    "hdf5": "HDF5, encoded",
    "hdf5-tuned": "HDF5, encoded, tuned",
    "raw": "HDF5, raw pixels",
    "raw-tuned": "HDF5, raw pixels, tuned",
    "lance": "Lance",
    "decode": "Limit: decode only",
    "copy": "Limit: copy only",
}
OURS = ("warm", "cold", "blob", "inline")
LIMITS = ("decode", "copy")
BASES = {"pypaimon": "pypaimon", "lance": "Lance"}  # of the ratios


def sides_of(workload: Workload, on_s3: bool) -> list[str]:
    encoding = workload.footage.encoding if workload.frames else "none"
    absent = {
        "none": {"blob", "inline", "hdf5", "hdf5-tuned", *LIMITS},
        "raw": {"blob", "hdf5", "hdf5-tuned", "decode"},
        "h264": {"inline", "pypaimon", "hdf5", "hdf5-tuned", "lance", "decode"},
    }.get(encoding, set())
    return [
        side for side in TITLES if side not in absent and (not on_s3 or side in ("warm", "cold", "pypaimon", "lance"))
    ]


@dataclass(frozen=True)
class Case:
    side: str
    workload: Workload
    folder: Path
    cache: Path
    s3: S3 | None = None
    workers: int | None = None

    @property
    def catalog(self) -> dict[str, str]:
        if self.s3 is None:
            return {"warehouse": str(self.folder)}
        return {"warehouse": self.s3.uri(self.folder), **self.s3.paimon_options}

    def dataset(self, transform: Any = None) -> Any:
        side, workload = self.side, self.workload
        if side in OURS:
            raw = pw.RawArray((*workload.footage.size, 3))
            return pw.WindowDataset(
                pw.Source("bench.inline" if side == "inline" else "bench.blob", catalog=self.catalog),
                columns=list(workload.offsets),
                frame_offsets=workload.offsets,
                decode={"image": raw} if workload.footage.encoding == "raw" else None,
                transform=transform,
                cache=pw.Cache(self.cache, decoded="auto" if side in ("warm", "cold") else False),
            )
        if side == "pypaimon":
            return peers.pypaimon_windows(workload, self.catalog)
        if side == "lance":
            return peers.Lance(workload, f"{self.catalog['warehouse']}/frames.lance", self.s3 and self.s3.lance_options)
        kind = peers.TunedHdf5 if side.endswith("tuned") else peers.Hdf5
        return kind(workload, self.folder / "frames.h5", "pixels" if side.startswith("raw") else "encoded")

    def stock_loader(self, **ordering: Any) -> DataLoader[Any]:
        is_batched = self.side == "lance" or self.side.endswith("tuned")
        workers: dict[str, Any] = {
            "num_workers": self.workers,
            "persistent_workers": True,
            "multiprocessing_context": "fork",
        }
        if self.side == "pypaimon" and self.s3:
            workers["worker_init_fn"] = peers.reconnect
        collate = dict if is_batched else None
        return DataLoader(self.dataset(), BATCH, collate_fn=collate, **ordering, **(workers if self.workers else {}))

    def files(self) -> list[Path]:
        """What this side reads from the local disk."""
        stores = {
            "inline": "bench.db/inline",
            "lance": "frames.lance",
            **dict.fromkeys(("warm", "cold", "blob", "pypaimon"), "bench.db/blob"),
        }
        if self.side not in stores:
            return [self.folder / "frames.h5"]
        return [
            path for root in (self.folder / stores[self.side], self.cache) for path in root.rglob("*") if path.is_file()
        ]

    def loader(self) -> Iterable[Any]:
        if self.side in OURS:
            return pw.WindowLoader(self.dataset(), BATCH, shuffle=True, num_workers=self.workers)
        if self.side in LIMITS:
            return Limit(self.workload, self.folder, self.side == "decode")
        return self.stock_loader(shuffle=True)
