"""The way to the device. Its logic is tested on the CPU, with streams that only keep a log; the rest needs CUDA."""

import gc
import weakref
from contextlib import contextmanager

import numpy as np
import pytest
import torch

import paimon_windows as pw
from paimon_windows.transforms.buffers import BufferPool
from paimon_windows.transforms.device import CudaPath, DevicePath, Staged, staged_ahead

from .support.reference import plain
from .support.resume import assert_resumes
from .support.tables import noise

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
CPU = torch.device("cpu")
AUGMENT = pw.ImageTransform(mean=0.4, std=0.2, crop=(230, 200), crop_position="random", mirror=0.5, out_of_bounds="pad")


def in_memory(transform, dtype=np.uint8):
    return pw.WindowDataset.from_tensors(
        {"x": noise(0, (64, 3, 224, 224), dtype)}, group_key=None, transform={"x": transform}
    )


def test_the_transform_runs_after_the_copy_which_is_of_bytes():
    seen = []
    dataset = in_memory(lambda x: seen.append((x.device.type, x.dtype)) or AUGMENT(x))
    batch = next(iter(pw.WindowLoader(dataset, 4, device="meta")))
    assert seen == [("meta", torch.uint8)]
    assert (batch["x"].shape, batch["is_filler"].device.type) == ((4, 1, 3, 230, 200), "meta")


def test_staging_runs_one_ahead_and_an_error_waits_its_turn():
    path, log = DevicePath(CPU), []
    path.lookahead = 1

    def stage_next():
        log.append("stage")
        if log.count("stage") == 4:
            raise pw.DataError("bad")
        return Staged({})

    with pytest.raises(pw.DataError):
        for _ in staged_ahead(path, stage_next, 9):
            log.append("use")
    assert log == ["stage", "stage", "use", "stage", "use", "stage", "use"]


def test_a_host_buffer_is_held_until_its_copy_ends_and_the_trainer_waits_for_the_transform(monkeypatch):
    log, events = [], []

    class Event:
        is_done = False

        def query(self):
            return self.is_done

        def synchronize(self):
            self.is_done = True

    class Stream:
        def __init__(self, device=None):
            self.name = "trainer" if device is None else "side"

        def record_event(self):
            events.append(Event())
            return events[-1]

        def wait_stream(self, other):
            log.append(f"{self.name} waits for {other.name}")

        def wait_event(self, event):
            log.append(f"{self.name} waits for event {events.index(event)}")

    @contextmanager
    def on(stream):
        log.append(f"on {stream.name}")
        yield

    for name, fake in {"Stream": Stream, "stream": on, "current_stream": lambda device: Stream()}.items():
        monkeypatch.setattr(torch.cuda, name, fake)
    monkeypatch.setattr(torch.Tensor, "is_pinned", lambda tensor: True)
    path = CudaPath(torch.device("meta"))

    def stage():
        host = torch.zeros(1)
        path.deliver(
            path.stage({"x": host}, lambda batch: log.append(f"transform after event {len(events) - 1}") or batch)
        )
        return weakref.ref(host)

    first = stage()
    assert log == ["on side", "side waits for trainer", "transform after event 0", "trainer waits for event 1"]
    second = stage()
    assert first() is not None
    events[0].is_done = True
    stage()
    assert (first(), second() is None) == (None, False)
    assert sum(each() is not None for each in [stage() for _ in range(20)]) == 4


def test_a_buffer_is_reused_only_when_its_last_view_is_gone():
    pool, shape = BufferPool(CPU, 4), (4, 2**18)
    first = pool.allocate(shape, np.dtype(np.uint16))
    address, view = first.ctypes.data, torch.from_numpy(first.T)[:1].numpy()[0]
    del first
    gc.collect()
    other = pool.allocate(shape, np.dtype(np.uint16))
    assert other.ctypes.data != address
    del view
    assert pool.allocate(shape, np.dtype(np.uint16)).ctypes.data == address


@needs_cuda
@pytest.mark.parametrize("worker_type", ["thread", "process"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_cuda_gives_the_cpus_batches_while_the_gpu_lags(worker_type, dtype):
    dataset, busy, kept = in_memory(AUGMENT, dtype), torch.rand(4096, 4096, device="cuda"), []
    for batch in pw.WindowLoader(dataset, 2, shuffle=True, device="cuda", num_workers=2, worker_type=worker_type):
        for _ in range(5):
            busy @ busy
        kept.append(batch["x"].clone())  # queued behind the work, while the loader goes on
    for got, batch in zip(kept, pw.WindowLoader(dataset, 2, shuffle=True), strict=True):
        torch.testing.assert_close(got.cpu(), batch["x"])


@needs_cuda
def test_cuda_randomness_resumes_and_leaves_the_generator_alone():
    dataset, before = in_memory(lambda x: torch.rand(len(x), device=x.device)), torch.cuda.get_rng_state()
    assert_resumes(lambda: pw.WindowLoader(dataset, 16, shuffle=True, device="cuda"))
    assert plain(torch.cuda.get_rng_state()) == plain(before)


@needs_cuda
def test_cuda_host_buffers_are_pinned():
    pool = BufferPool(torch.device("cuda", 0), 4)
    assert torch.from_numpy(pool.allocate((2**20,), np.dtype(np.uint8))).is_pinned()
