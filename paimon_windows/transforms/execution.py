"""Gives a batch to the kernel of its device, or to the torch operations where there is none for it."""

from __future__ import annotations

import functools
import importlib
import warnings
from types import ModuleType

import torch

from .. import tasks
from ..device.buffers import BufferPool, empty_tensor
from ..errors import PaimonWindowsWarning
from . import reference
from .choices import Choices
from .layouts import rearranged
from .settings import Settings

# Imported on first use, since Numba and Triton are slow to import, and only torch's CUDA builds bring Triton.
KERNELS = {"cpu": ".cpu_kernel", "cuda": ".cuda_kernel"}
_KERNEL_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
_SPARE_RESULTS = 6


class Executor:
    """Keeps the memory of earlier results, because on the CPU, page faults would cost more than the arithmetic."""

    def __init__(self) -> None:
        self._empty = functools.partial(empty_tensor, BufferPool(torch.device("cpu"), _SPARE_RESULTS))
        self._triton_works = True

    def run(self, x: torch.Tensor, choices: Choices, settings: Settings) -> torch.Tensor:
        if _suits_a_kernel(x, choices, settings) and (x.is_cpu or self._triton_works):
            try:
                return self._fused(x, choices, settings)
            except Exception as error:
                if x.is_cpu or isinstance(error, torch.cuda.OutOfMemoryError):
                    raise
                # Triton may be missing, lack the C compiler for its launcher, or not know the GPU.
                self._triton_works = False
                warnings.warn(
                    f"ImageTransform cannot run its Triton kernel ({type(error).__name__}: {error}), so it uses "
                    "slower torch operations. Install a C compiler, and the Triton that came with torch.",
                    PaimonWindowsWarning,
                    stacklevel=3,
                )
        return reference.transform(x, choices, settings, self._empty)

    def _fused(self, x: torch.Tensor, choices: Choices, settings: Settings) -> torch.Tensor:
        kernel = _kernel_module(KERNELS[x.device.type])
        source = rearranged(x, settings.input_layout, "FCHW")
        size = settings.size or [int(choices.cuts[axis].lengths[0]) for axis in "HW"]
        extents = dict(zip("FCHW", (*source.shape[1:3], *size), strict=True))
        shape = torch.Size([len(x), *(extents[axis] for axis in settings.layout)])
        out = self._empty(shape, settings.dtype if settings.dtype in kernel.DTYPES else torch.float32, x.device)
        kernel.run(source, rearranged(out, settings.layout, "FCHW"), choices, settings)
        return out if out.dtype == settings.dtype else self._empty(shape, settings.dtype, x.device).copy_(out)


@functools.cache
def _kernel_module(name: str) -> ModuleType:
    with tasks.compiling():
        return importlib.import_module(name, __package__)


def _suits_a_kernel(x: torch.Tensor, choices: Choices, settings: Settings) -> bool:
    """Eight-bit frames of up to four channels, without a depth axis and without padding."""
    if x.device.type not in KERNELS or x.dtype != torch.uint8 or settings.dtype not in _KERNEL_DTYPES:
        return False
    if "D" in settings.layout or not x.numel():
        return False
    source = rearranged(x, settings.input_layout, "FCHW")
    _, frames, channels, height, width = source.shape
    rows, columns = settings.size or (0, 0)
    # Within a window, the CUDA kernel counts in 32 bits.
    span = sum(extent * stride for extent, stride in zip(source.shape[2:], source.stride()[2:], strict=True))
    is_small = max(span, frames * channels * rows * columns) < 2**30
    return is_small and channels <= 4 and bool((choices.boxes()[:, 2:] <= (height, width)).all())
