"""What all passes of a loader share: its settings, its memory, its totals and its worker processes."""

from __future__ import annotations

from dataclasses import dataclass, field

import torch

from ..dataset.reader.reader import Reader
from ..device.buffers import BufferPool
from ..plan.schedule import Share
from .totals import Totals
from .workers.choice import WorkerSettings, modules_to_share
from .workers.process_workers import ProcessWorkers


@dataclass
class Setup:
    worker_settings: WorkerSettings
    device: torch.device
    pool: BufferPool
    totals: Totals
    start: float  # when the loader was made
    processes: ProcessWorkers | None = None
    avoids_processes: bool = False  # after "auto" has found that only threads work
    open_entries: set[str] = field(default_factory=set)  # of the cache, which a pass leaves for the next to delete

    def takes_processes(self, reader: Reader, share: Share) -> bool:
        return not self.avoids_processes and self.worker_settings.takes_processes(reader, share.world_size)

    def most_ahead(self, reader: Reader, share: Share) -> int:
        return self.worker_settings.most_ahead(self.takes_processes(reader, share), share.global_batch_size)

    def running_processes(self, reader: Reader, share: Share, device: torch.device) -> ProcessWorkers:
        """Those of an earlier pass if they still serve, and else new ones, which may still be starting."""
        if self.processes is not None and not (self.processes.is_usable and self.processes.device == device):
            self.end_processes()
        if self.processes is None:
            count = self.worker_settings.count
            modules = modules_to_share(reader, device)
            self.processes = ProcessWorkers(count, self.most_ahead(reader, share), device, modules)
        return self.processes

    def end_processes(self) -> None:
        processes = self.processes
        self.processes = None
        if processes is not None:
            processes.close()
