"""The compiled kernels against the torch operations. The CUDA one runs in Triton's interpreter, and is compiled."""

import pickle
import sys
import threading
import time
from unittest import mock

import pytest
import torch

import paimon_windows as pw
from paimon_windows.transforms import cpu_kernel, execution, kernel_check, reference
from tests.support.kernel_cases import assert_kernel_matches, by_kernel, by_torch, case
from tests.support.outside import importable
from tests.support.programs import code, finish
from tests.support.tables import noise

AUGMENT = {"size": (8, 8), "area": (0.3, 1), "jitter": (0.3, 0.3, 0.3, 0.1), "mirror": 0.5}


@pytest.mark.xdist_group("numba")
def test_the_cpu_kernel_matches():
    for seed in range(600):
        assert_kernel_matches(seed)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_the_cuda_kernel_matches_on_a_gpu():
    for seed in range(60):
        assert_kernel_matches(seed, "cuda")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("size", [(224, 224), (900, 1600)])
def test_the_cuda_kernel_passes_its_check_on_large_frames_on_a_gpu(size):
    x, options = torch.from_numpy(noise(0, (4, 2, 3, 1080, 1920))), AUGMENT | {"size": size}
    torch.testing.assert_close(by_kernel(x.cuda(), options).cpu(), by_torch(x, options), atol=1 / 510, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [*(range(first, first + 12) for first in range(0, 60, 12)), None], ids=str)
def test_the_cuda_kernel_matches_in_the_interpreter(seeds):
    """In parts, as each case takes the interpreter seconds."""
    importable("triton")
    program = f"""
        import torch
        from paimon_windows.transforms import cuda_kernel, execution
        from tests.support.kernel_cases import assert_kernel_matches, by_kernel, by_torch

        execution.KERNELS["cpu"] = execution.KERNELS["cuda"]
        torch.Tensor.is_cpu = False  # so that each result is checked as on a card, and must pass
        for seed in {seeds} or ():
            assert_kernel_matches(seed)
        if not {seeds}:
            cuda_kernel.BLEND_TILE = 1, 2, 1  # a frame of more tiles than the kernel adds up at once
            x, options = torch.arange(270).byte().view(1, 1, 1, 15, 18), dict(jitter=(0, (0.5, 0.5), 0, 0))
            torch.testing.assert_close(by_kernel(x, options), by_torch(x, options))
    """
    finish(code(program, env={"TRITON_INTERPRET": "1"}))


@pytest.mark.slow
@pytest.mark.parametrize("architecture", [80, 90])
def test_the_cuda_kernel_compiles(tmp_path, architecture):
    """Through Triton's own launch path, which makes constants of some arguments, up to the launch itself."""
    importable("triton")
    program = """
        import re, sys, torch, triton
        from types import SimpleNamespace
        from triton.backends.compiler import GPUTarget
        from paimon_windows.transforms import cuda_kernel, execution
        from tests.support.kernel_cases import DTYPES, by_kernel

        target = GPUTarget("cuda", int(sys.argv[1]), 32)
        triton.runtime.driver.set_active(
            SimpleNamespace(get_current_device=int, get_current_stream=int, get_current_target=lambda: target)
        )
        execution.KERNELS["cpu"], built = execution.KERNELS["cuda"], []
        for kernel in (cuda_kernel.look_up, cuda_kernel.blend):
            kernel.run = lambda *given, run=kernel.run, **named: built.append(run(*given, **named | {"warmup": True}))
        frames = torch.zeros(2, 2, 32, 32, 3, dtype=torch.uint8).movedim(-1, 2)
        for dtype in DTYPES:
            by_kernel(frames, {"crop": (16, 16), "dtype": dtype})
            by_kernel(frames, {"size": (16, 16), "jitter": (0.1,) * 4, "dtype": dtype})
        by_kernel(frames[:, :1, :1].contiguous(), {"size": (1, 1), "jitter": (0.1,) * 4})
        by_kernel(torch.zeros(1, 1, 4, 9, 9, dtype=torch.uint8), {"size": (5, 5), "interpolation": "nearest"})
        by_kernel(frames, {"size": (24, 24), "jitter": (0.1,) * 4})
        by_kernel(frames, {"size": (48, 48), "layout": "FHWC"})
        by_kernel(frames, {"size": (24, 24), "jitter": (0.1,) * 4, "interpolation": "nearest"})
        by_kernel(frames, {"jitter": (0.1,) * 4})
        # The kernel reads bytes as the smallest floats, which an instruction that flushes to zero would lose.
        assert not any(re.search(r"(mul|fma|add)[.a-z]*ftz", each.asm["ptx"]) for each in built)
        assert all(each.metadata.enable_fp_fusion for each in built)
        print(sum(bool(each.asm["cubin"]) and f".target sm_{sys.argv[1]}" in each.asm["ptx"] for each in built))
    """
    environment = {"TRITON_CACHE_DIR": str(tmp_path), "TRITON_DEFAULT_FP_FUSION": "0"}
    assert finish(code(program, architecture, env=environment)) == "19\n"


def test_a_loader_takes_the_kernel_off_the_trainers_thread(robot, monkeypatch):
    threads, run = [], cpu_kernel.run
    monkeypatch.setattr(cpu_kernel, "run", lambda *given: threads.append(threading.current_thread()) or run(*given))
    monkeypatch.setattr(reference, "transform", None)
    members = [pw.WindowDataset(robot.path, transform={"image": pw.ImageTransform(**AUGMENT)}) for _ in range(2)]
    assert len(list(pw.WindowLoader(pw.Mixture(members), 20, num_workers=2))) == 6
    assert len(threads) == 12
    assert threading.current_thread() not in threads


def test_the_cpu_kernel_releases_the_gil():
    x, inside, seen = torch.zeros(16, 2, 3, 256, 256, dtype=torch.uint8), threading.Event(), []
    kernel, interval = cpu_kernel._kernel(3, True, True), sys.getswitchinterval()
    by_kernel(x, AUGMENT)

    def watched(*arguments):
        inside.set()
        deadline = time.monotonic() + 60
        while not seen and time.monotonic() < deadline:
            kernel(*arguments)
        seen.append("kernel")

    other = threading.Thread(target=lambda: inside.wait() and seen.append("other thread"))
    other.start()
    sys.setswitchinterval(1000)  # so that Python never takes the GIL away
    try:
        with mock.patch.object(cpu_kernel, "_kernel", lambda *kind: mock.Mock(side_effect=watched)):
            by_kernel(x, AUGMENT)
    finally:
        sys.setswitchinterval(interval)
    other.join()
    assert seen == ["other thread", "kernel"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_results_reuse_memory_once_they_are_let_go(dtype):
    x, transform = torch.from_numpy(noise(0, (4, 1, 3, 128, 128))), pw.ImageTransform(dtype=dtype)
    first = transform(x)
    address, held = first.data_ptr(), transform(x)
    assert held.data_ptr() != address
    del first
    assert transform(x).data_ptr() == address


@pytest.fixture
def as_on_cuda(monkeypatch):
    """The CPU's kernel stands in for Triton's, and is trusted as little."""
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)


def test_a_triton_that_does_not_work_costs_a_warning_and_no_batch(as_on_cuda):
    x = torch.from_numpy(noise(0, (2, 1, 3, 9, 9)))
    transform, expected = pw.ImageTransform(size=(4, 4)), by_torch(x, {"size": (4, 4)})
    with mock.patch.object(cpu_kernel, "run", side_effect=RuntimeError("Failed to find C compiler")) as run:
        with pytest.warns(pw.PaimonWindowsWarning, match="Triton kernel.*find C compiler"):
            assert torch.equal(transform(x), expected)
        assert torch.equal(transform(x), expected)
    assert run.call_count == 1


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError("Tried to allocate"), RuntimeError("Triton Error [CUDA]: out of memory")], ids=str
)
def test_a_kernel_that_runs_out_of_memory_says_so_and_is_tried_again(as_on_cuda, error):
    x, transform = torch.zeros(2, 1, 3, 9, 9, dtype=torch.uint8), pw.ImageTransform()
    with mock.patch.object(cpu_kernel, "run", side_effect=error):
        for _ in range(2):
            with pytest.raises(type(error)):
                transform(x)


@pytest.mark.parametrize("mistake", [1 / 255 / 20, float("nan")], ids=["one level", "NaN"])
def test_a_kernel_with_one_wrong_value_costs_a_warning_and_no_batch(as_on_cuda, monkeypatch, mistake):
    def wrong(x, out, *rest, run=cpu_kernel.run):
        run(x, out, *rest)
        out[-1, -1, -1, -1, -1] += mistake

    monkeypatch.setattr(cpu_kernel, "run", wrong)
    monkeypatch.setattr(kernel_check, "_VALUES_AT_ONCE", 1000)
    x, options = torch.from_numpy(noise(0, (5, 2, 3, 9, 9))), {"size": (4, 4), "std": (0.01, 1, 20)}
    transform = pw.ImageTransform(**options)
    with pytest.warns(pw.PaimonWindowsWarning, match="1 of 480 values wrong.*slower torch operations"):
        assert torch.equal(transform(x), by_torch(x, options))
    assert torch.equal(transform(x), by_torch(x, options))


def test_each_configuration_is_checked_once(as_on_cuda, monkeypatch):
    checks, variant, run = mock.Mock(wraps=execution.count_wrong_values), "near", cpu_kernel.run
    monkeypatch.setattr(execution, "count_wrong_values", checks)
    monkeypatch.setattr(cpu_kernel, "run", lambda *given: run(*given) or variant)
    x, transform = torch.from_numpy(noise(0, (4, 1, 3, 16, 16))), pw.ImageTransform(**AUGMENT)
    channels_last = x.movedim(2, -1).contiguous().movedim(-1, 2)
    for batch, expected in [(x, 1), (x, 1), (x[:3], 1), (x[..., :12], 2), (channels_last, 3), (x, 3)]:
        transform(batch)
        assert checks.call_count == expected
    variant = "bilinear"
    transform(x)
    pickle.loads(pickle.dumps(transform))(x)
    assert checks.call_count == 5


@pytest.mark.xdist_group("numba")
def test_the_check_takes_no_rounding_for_a_mistake(as_on_cuda, monkeypatch):
    monkeypatch.setattr(kernel_check, "_VALUES_AT_ONCE", 5000)
    for seed in range(100):
        by_kernel(*case(seed), seed)
    by_kernel(torch.from_numpy(noise(0, (2, 1, 3, 1080, 1920))), AUGMENT | {"size": (700, 900), "std": 0.2})


@pytest.mark.parametrize("options", [{}, {"crop": (1000, 1900)}, {"size": (1080, 1920)}], ids=str)
def test_a_window_too_large_for_32_bits_gets_no_kernel(monkeypatch, options):
    monkeypatch.setitem(execution.KERNELS, "meta", execution.KERNELS["cpu"])
    monkeypatch.setattr(cpu_kernel, "run", run := mock.Mock(return_value=None))
    monkeypatch.setattr(execution, "count_wrong_values", lambda *_: 0)
    for frames in (600, 60):
        x = torch.empty(1, frames, 3, 1080, 1920, dtype=torch.uint8, device="meta")
        assert pw.ImageTransform(layout="CFHW", **options)(x).shape[:3] == (1, 3, frames)
    assert [call.args[0].shape[1] for call in run.call_args_list] == [60]


@pytest.mark.slow
def test_importing_loads_no_compiler():
    program = "import sys, paimon_windows as pw; pw.ImageTransform(); print({'numba', 'triton'} & set(sys.modules))"
    assert finish(code(program)) == "set()\n"
