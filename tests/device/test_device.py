"""The way to the device. Its logic is tested on the CPU, with streams that only keep a log; the rest needs CUDA."""

import gc
import threading
import weakref
from collections import deque
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import paimon_windows as pw
from paimon_windows.cache.active_policies import CachePolicies
from paimon_windows.dataset.reader.reader import Step
from paimon_windows.device import buffers, paths
from paimon_windows.device.buffers import BufferPool, pin_in_place, update_pins
from paimon_windows.device.paths import CudaPath, DevicePath, Staged, staged_ahead
from paimon_windows.loader import passes
from paimon_windows.loader.workers.process_workers import ProcessWorkers
from paimon_windows.loader.workers.work import Work
from paimon_windows.transforms.randomness import Draws
from tests.support.programs import code, finish
from tests.support.reference import plain
from tests.support.resume import assert_resumes
from tests.support.tables import noise

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
CPU = torch.device("cpu")
AUGMENT = pw.ImageTransform(
    mean=0.4, std=0.2, max_value=255, crop=(230, 200), crop_position="random", mirror=0.5, out_of_bounds="pad"
)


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
    assert log == ["stage", "use", "stage", "stage", "use", "stage", "use"]


@pytest.fixture
def log(monkeypatch):
    """Stands in for CUDA, on the meta device. It records who waits for whom, and on which stream.

    As on a GPU that lags, nothing ends until someone waits for it.
    """
    fields = {"events": [], "streams": [], "recorded": [], "copies": [], "pinned": [], "current": "trainer"}
    log = type("Log", (list,), fields)()

    class Event:
        is_done = False

        def __init__(self, enable_timing=False):
            pass

        def query(self):
            return self.is_done

        def synchronize(self):
            for event in log.events[: log.events.index(self) + 1]:
                event.is_done = True

        def elapsed_time(self, end):
            assert self.is_done and end.is_done and end in log.events
            return log.copy_milliseconds

    class Stream:
        def __init__(self, device=None):
            self.name = "trainer" if device is None else "side"
            log.streams.append(self.name)

        def record_event(self, event=None):
            log.events.append(event or Event())
            log.events[-1].after = list(log)
            return log.events[-1]

        def wait_event(self, event):
            log.append(f"{self.name} waits for {event.after.count('built-in on side')} built-in steps")

        def synchronize(self):
            for event in log.events:
                event.is_done = True

    @contextmanager
    def on(stream):
        log.current = stream.name
        yield
        log.current = "trainer"

    def pin_memory(tensor):
        copy = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype).copy_(tensor)  # as torch does
        log.pinned.append(weakref.ref(copy))
        return copy

    def to(tensor, *arguments, real=torch.Tensor.to, **options):
        moved = real(tensor, *arguments, **options)
        if moved.device != tensor.device:
            if len(log.copies) == log.failing_copy:
                log.failing_copy = None
                raise torch.OutOfMemoryError("CUDA out of memory.")
            copy = {"source": weakref.ref(tensor), "is_pinned": tensor.is_pinned(), "events": len(log.events)}
            log.copies.append(copy | {"non_blocking": options.get("non_blocking", False), "stream": log.current})
        return moved

    fakes = {"Event": Event, "Stream": Stream, "stream": on, "current_stream": lambda device: Stream()}
    for name, fake in fakes.items():
        monkeypatch.setattr(torch.cuda, name, fake)
    monkeypatch.setattr(torch.Tensor, "is_pinned", lambda tensor: any(each() is tensor for each in log.pinned))
    monkeypatch.setattr(torch.Tensor, "pin_memory", pin_memory)
    monkeypatch.setattr(torch.Tensor, "to", to)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda tensor, stream: log.recorded.append(tensor))
    monkeypatch.setattr(passes, "device_path", CudaPath)
    log.copy_milliseconds = 0
    log.failing_copy = None
    yield log
    paths._side_stream.cache_clear()


def released_too_early(log):
    """The copies whose source has been let go, though no event after them has passed."""
    return [c for c in log.copies if c["source"]() is None and not any(e.is_done for e in log.events[c["events"] :])]


def test_a_host_buffer_is_held_until_its_copy_ends_also_when_the_pass_is_closed(log):
    loader = pw.WindowLoader(in_memory(lambda x: x), 2, device="meta", num_workers=0)
    batches = iter(loader)
    for _ in range(12):
        next(batches)
        assert not released_too_early(log)
    held = sum(copy["source"]() is not None for copy in log.copies)
    assert held == 4 * len(log.copies) // 13
    loader.close()
    assert not released_too_early(log)
    assert not any(copy["source"]() is not None for copy in log.copies)


def test_every_copy_is_from_pinned_memory_on_the_side_stream_and_does_not_block(log):
    tokens = pw.InWorkers(lambda x: {"ids": [torch.ones(2), torch.ones(3)], "x": x})
    batch = next(iter(pw.WindowLoader(in_memory(tokens), 32, device="meta", num_workers=0)))
    assert {each.device.type for each in (*batch["x"]["ids"], batch["x"]["x"])} == {"meta"}
    assert len(log.copies) == 5
    assert {(c["is_pinned"], c["non_blocking"], c["stream"]) for c in log.copies} == {(True, True, "side")}


def test_views_and_sparse_tensors_from_a_step_in_the_workers_reach_the_device(log):
    def views(x):
        last = x.movedim(2, -1).contiguous().movedim(-1, 2)
        return {"repeated": x[:, :, :1].expand_as(x), "cropped": x[..., ::2], "last": last, "sparse": x.to_sparse()}

    batches = iter(pw.WindowLoader(in_memory(pw.InWorkers(views)), 2, device="meta", num_workers=0))
    batch = next(batches)["x"]
    assert {each.device.type for each in batch.values()} == {"meta"}
    assert batch["repeated"].shape == (2, 1, 3, 224, 224)
    assert batch["last"].stride(2) == 1
    assert not any(each.is_sparse for each in log.recorded)
    sources = [copy["source"]() for copy in log.copies if copy["stream"] == "side"]
    assert all(each.untyped_storage().nbytes() == each.nbytes for each in sources)


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_the_trainer_hears_when_the_devices_memory_runs_out_in_a_copy(log, workers):
    """It runs out only once, so that a second try with other workers would hide it."""
    loader = pw.WindowLoader(in_memory(pw.InWorkers(abs)), 2, device="meta", num_workers=workers)
    batches = iter(loader)
    next(batches)
    log.failing_copy = len(log.copies) + 1
    with pytest.raises(torch.OutOfMemoryError):
        next(batches)
    gc.collect()
    assert not released_too_early(log)
    loader.close()


def test_the_report_names_a_slow_copy(log):
    log.copy_milliseconds = 5000
    loader = pw.WindowLoader(in_memory(lambda x: x), 2, device="meta")
    list(loader)
    assert loader.report().bottleneck == "transfer"
    assert "mostly in the copy to the device" in loader.report().advice


@pytest.fixture
def runtime(monkeypatch):
    """Stands in for CUDA's runtime, and keeps the ranges of addresses that are pinned."""
    pinned = {}
    fake = SimpleNamespace(pinned=pinned, code=0, cudaHostUnregister=pinned.pop)
    fake.cudaHostRegister = lambda address, size, flags: fake.code or pinned.update({address: size}) or 0
    monkeypatch.setattr(torch.cuda, "cudart", lambda: fake)
    monkeypatch.setattr(torch.cuda, "device", lambda device: nullcontext())
    monkeypatch.setattr(buffers, "_to_unpin", deque())
    return fake


def test_batches_for_cuda_lie_in_pinned_memory_which_is_unpinned_in_the_end(runtime):
    workers, reader = ProcessWorkers(1, 2, torch.device("cuda", 0), []), in_memory(AUGMENT)._reader
    try:
        workers.serve(reader)
        workers.is_ready(waits=True)
        for first in range(6):
            windows = np.arange(first, first + 2)
            work = Work(Step(windows, upcoming=windows), CachePolicies(), Draws(0, windows, 0), False)
            batch = workers.submit(work).result().batch.whole
            assert torch.equal(batch["x"], reader.read(Step(windows)).columns["x"].values)
            for tensor in batch.values():
                ends = tensor.data_ptr(), tensor.data_ptr() + tensor.nbytes
                assert any(at <= ends[0] < ends[1] <= at + size for at, size in runtime.pinned.items())
        assert len(runtime.pinned) == 2
    finally:
        workers.close()
    del workers, batch, tensor
    gc.collect()
    assert not runtime.pinned


def test_threads_read_for_cuda_into_buffers_that_the_trainers_thread_pins_at_their_size(runtime):
    pool, size, leases = BufferPool(torch.device("cuda", 0), keep=0), 9 << 17, []

    def on_a_worker(work):
        worker = threading.Thread(target=work)
        worker.start()
        worker.join()

    on_a_worker(lambda: leases.append(pool.allocate((size,), np.dtype(np.uint8))))
    assert not runtime.pinned
    update_pins()
    assert runtime.pinned == {leases[0].ctypes.data: size}
    on_a_worker(leases.clear)
    assert runtime.pinned
    update_pins()
    assert not runtime.pinned


def test_new_buffers_are_pinned_before_a_batch_is_copied(log, runtime):
    lease = BufferPool(torch.device("cuda", 0), keep=0).allocate((2**20,), np.dtype(np.uint8))
    next(iter(pw.WindowLoader(in_memory(lambda x: x), 2, device="meta", num_workers=0)))
    assert list(runtime.pinned) == [lease.ctypes.data]


def test_a_refusal_to_pin_is_a_warning(runtime):
    runtime.code = 2
    with pytest.warns(pw.PaimonWindowsWarning, match="refused to pin"):
        pin_in_place(CPU, 4096, 4096)()


def test_only_built_in_transforms_run_ahead_on_the_side_stream(log, monkeypatch):
    monkeypatch.setattr(pw.Standardize, "__call__", lambda self, x: log.append(f"built-in on {log.current}") or x)
    steps = [{"x": pw.Standardize(0, 1)}, {"x": lambda x: log.append(f"callable on {log.current}") or x}]
    for _ in pw.WindowLoader(in_memory(AUGMENT).with_transform(steps), 22, device="meta"):
        log.append("step")
    assert log == [
        *("built-in on side", "trainer waits for 1 built-in steps", "callable on trainer", "step"),
        *("built-in on side", "built-in on side", "trainer waits for 2 built-in steps", "callable on trainer", "step"),
        *("trainer waits for 3 built-in steps", "callable on trainer", "step"),
    ]


def test_all_passes_and_loaders_share_one_side_stream(log):
    for loader in [pw.WindowLoader(in_memory(AUGMENT), 32, device="meta") for _ in range(2)] * 2:
        list(loader)
    assert log.streams.count("side") == 1


@pytest.mark.parametrize("is_mixed", [False, True])
def test_a_tensor_is_recorded_wherever_a_callable_puts_it(log, is_mixed):
    @dataclass
    class Observation:
        image: torch.Tensor

    given = []
    members = [
        in_memory(AUGMENT).with_transform([{"x": AUGMENT}, {"x": lambda x: given.append(x) or Observation(x)}])
        for _ in range(2)
    ]
    batch = next(iter(pw.WindowLoader(pw.Mixture(members) if is_mixed else members[0], 4, device="meta")))
    assert batch["x"].image.shape == (4, 1, 3, 230, 200)
    assert len(given) == 1 + is_mixed
    assert {id(tensor) for tensor in given} <= {id(tensor) for tensor in log.recorded}


def test_a_mixture_copies_to_the_device_only_without_blocking(log):
    members = [
        in_memory(pw.ImageTransform(size=(8, 8), area=(0.5, 1), jitter=(0.2,) * 4, mirror=0.5)) for _ in range(2)
    ]
    assert len(list(pw.WindowLoader(pw.Mixture(members), 64, device="meta"))) == 2
    assert len(log.copies) > 10
    assert all(copy["non_blocking"] for copy in log.copies)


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
def test_cuda_never_makes_the_host_wait_and_reserves_no_more_memory_in_later_passes():
    members = [in_memory(pw.ImageTransform(size=(99, 99), area=(0.5, 1), jitter=(0.2,) * 4)) for _ in range(2)]
    loader, reserved = pw.WindowLoader(pw.Mixture(members), 16, device="cuda"), []
    for _ in range(40):
        batches = iter(loader)
        next(batches)
        torch.cuda.set_sync_debug_mode("error")
        try:
            next(batches)
        finally:
            torch.cuda.set_sync_debug_mode("default")
        loader.close()
        reserved.append(torch.cuda.memory_reserved())
    assert reserved[-1] <= 2 * reserved[2]


def hold_up_the_side_stream():
    with torch.cuda.stream(paths._side_stream(torch.device("cuda", 0))):
        torch.cuda._sleep(300_000_000)  # about a sixth of a second


both_workers = pytest.mark.parametrize("worker_type", ["thread", "process"])


@needs_cuda
@both_workers
def test_cuda_gives_the_cpus_batches_while_the_side_stream_lags(worker_type):
    dataset, kept = in_memory(pw.ImageTransform(crop=(200, 200), crop_position="random")), []
    for batch in pw.WindowLoader(dataset, 4, shuffle=True, device="cuda", num_workers=2, worker_type=worker_type):
        kept.append(batch["x"].clone())
        hold_up_the_side_stream()
    for got, batch in zip(kept, pw.WindowLoader(dataset, 4, shuffle=True), strict=True):
        assert torch.equal(got.cpu(), batch["x"])


@needs_cuda
@both_workers
def test_cuda_batches_stay_right_when_their_pass_is_closed_before_they_are_copied(worker_type):
    dataset = in_memory(lambda x: x)
    loader = pw.WindowLoader(dataset, 4, shuffle=True, device="cuda", num_workers=2, worker_type=worker_type)
    list(loader)  # so that nothing is allocated later, which would wait for the device
    kept = []
    for epoch in range(1, 7):
        loader.set_epoch(epoch)
        hold_up_the_side_stream()
        kept.append(next(iter(loader))["x"])
    on_cpu = pw.WindowLoader(dataset, 4, shuffle=True)
    for epoch, got in enumerate(kept, 1):
        on_cpu.set_epoch(epoch)
        assert torch.equal(got.cpu(), next(iter(on_cpu))["x"])


@needs_cuda
@both_workers
def test_cuda_copies_frames_from_where_the_workers_wrote_them(worker_type, monkeypatch):
    pinned_late, pin_memory = [], torch.Tensor.pin_memory
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda x: pinned_late.append(x.nbytes) or pin_memory(x))
    batches = list(pw.WindowLoader(in_memory(lambda x: x), 4, device="cuda", num_workers=2, worker_type=worker_type))
    assert len(batches) == 16
    assert max(pinned_late, default=0) < 1000


@needs_cuda
def test_cuda_gets_what_a_step_in_the_workers_gives():
    torch.ones(1, device="cuda")
    dataset = in_memory(pw.InWorkers(lambda x: {"sum": x.sum((1, 2, 3, 4)), "noise": [torch.rand(len(x))]}))
    batches = list(pw.WindowLoader(dataset, 16, device="cuda"))
    assert batches[0]["x"]["noise"][0].is_cuda
    assert plain(batches) == plain(list(pw.WindowLoader(dataset, 16, num_workers=0)))


@needs_cuda
def test_cuda_goes_on_after_a_refusal_to_pin():
    memory = torch.zeros(1 << 20).pin_memory()
    with pytest.warns(pw.PaimonWindowsWarning, match="refused to pin"):
        pin_in_place(torch.device("cuda", 0), memory.data_ptr(), memory.nbytes)()
    assert torch.ones(4, device="cuda").sum().item() == 4


@needs_cuda
@both_workers
def test_cuda_gets_views_and_sparse_tensors_from_a_step_in_the_workers(worker_type):
    dataset = in_memory(pw.InWorkers(lambda x: (x[:, :, :1].expand_as(x), x[..., ::2], x[:, 0, 0, 0].to_sparse())))
    on_cuda = pw.WindowLoader(dataset, 16, device="cuda", num_workers=2, worker_type=worker_type)
    for got, expected in zip(on_cuda, pw.WindowLoader(dataset, 16, num_workers=0), strict=True):
        assert all(each.is_cuda for each in got["x"])
        torch.testing.assert_close(got["x"], expected["x"], check_device=False)


@needs_cuda
def test_cuda_captures_a_graph_while_a_worker_thread_takes_a_buffer():
    pool, x, leases = BufferPool(torch.device("cuda", 0), 4), torch.ones(4, device="cuda"), []
    worker = threading.Thread(target=lambda: leases.append(pool.allocate((2**24,), np.dtype(np.uint8))))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        worker.start()
        worker.join()
        doubled = 2 * x
    graph.replay()
    assert doubled.tolist() == [2] * 4
    update_pins()
    assert torch.from_numpy(leases[0]).is_pinned()


@needs_cuda
def test_cuda_tells_the_trainer_that_its_memory_has_run_out():
    huge = pw.ImageTransform(size=(32_768, 32_768))  # 13 GB for each window
    dataset = in_memory(huge).with_transform([{"x": pw.InWorkers(abs)}, {"x": huge}])
    with pytest.raises(torch.cuda.OutOfMemoryError):
        next(iter(pw.WindowLoader(dataset, 64, device="cuda", num_workers=1)))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_cuda_makes_no_context_on_another_gpu():
    program = """
        import torch, paimon_windows as pw
        from tests.device.test_device import AUGMENT, in_memory

        list(pw.WindowLoader(in_memory(AUGMENT), 16, device="cuda:1", num_workers=2))
        print(torch._C._cuda_hasPrimaryContext(0))
    """
    assert finish(code(program)) == "False\n"
