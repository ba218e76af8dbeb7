"""Gives a batch to the kernel of its device, or to the torch operations where there is none for it."""

from __future__ import annotations

import functools
import importlib
import math
import warnings
from collections.abc import Hashable
from types import ModuleType

import torch

from .. import runtime
from ..device.buffers import BufferPool, empty_tensor
from ..errors import PaimonWindowsWarning
from . import reference
from .choices import Choices
from .kernel_check import count_wrong_values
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
        self._checked: set[Hashable] = set()  # the configurations in which Triton's kernel has been right

    def __reduce__(self) -> tuple[type[Executor], tuple[()]]:
        """A copy may run on another card, of which nothing is known."""
        return Executor, ()

    def run(self, x: torch.Tensor, choices: Choices, settings: Settings) -> torch.Tensor:
        if _suits_a_kernel(x, choices, settings):
            if x.is_cpu:
                return self._fused(x, choices, settings)[0]
            if self._triton_works:
                out = self._by_triton(x, choices, settings)
                if out is not None:
                    return out
        return reference.transform(x, choices, settings, self._empty)

    def _by_triton(self, x: torch.Tensor, choices: Choices, settings: Settings) -> torch.Tensor | None:
        """None if the kernel does not run, or is wrong on the first batch of this configuration."""
        try:
            out, variant = self._fused(x, choices, settings)
        except Exception as error:  # Triton may be missing, lack the C compiler for its launcher, or not know the GPU
            if _is_out_of_memory(error):
                raise
            self._give_up_triton(
                f"cannot run its Triton kernel ({type(error).__name__}: {error})",
                "Install a C compiler, and the Triton that came with torch.",
            )
            return None
        # Triton builds a kernel of its own for some sizes, strides and alignments.
        memory = x.device, x.shape[1:], x.stride(), x.data_ptr() % 16, out.shape[1:], out.dtype
        configuration = variant, settings.input_layout, settings.layout, memory
        if configuration not in self._checked:
            with runtime.compiling():
                wrong_values = count_wrong_values(out, x, choices, settings)
            if wrong_values:
                self._give_up_triton(
                    f"got {wrong_values:,} of {out.numel():,} values wrong in its Triton kernel",
                    "No batch had them. Please report this, with the GPU's name and the versions of torch and Triton.",
                )
                return None
            self._checked.add(configuration)
        return out

    def _give_up_triton(self, problem: str, remedy: str) -> None:
        self._triton_works = False
        message = f"ImageTransform {problem}, so it uses slower torch operations. {remedy}"
        warnings.warn(message, PaimonWindowsWarning, stacklevel=5)

    def _fused(self, x: torch.Tensor, choices: Choices, settings: Settings) -> tuple[torch.Tensor, Hashable]:
        """The result, and which variant of the kernel has made it."""
        kernel = _kernel_module(KERNELS[x.device.type])
        source = rearranged(x, settings.input_layout, "FCHW")
        height, width = _result_size(choices, settings)
        extents = {"F": source.shape[1], "C": source.shape[2], "H": height, "W": width}
        shape = torch.Size([len(x), *(extents[axis] for axis in settings.layout)])
        written_dtype = settings.dtype
        if written_dtype not in kernel.DTYPES:
            written_dtype = torch.float32
        out = self._empty(shape, written_dtype, x.device)
        variant = kernel.run(source, rearranged(out, settings.layout, "FCHW"), choices, settings)
        if out.dtype != settings.dtype:
            out = self._empty(shape, settings.dtype, x.device).copy_(out)
        return out, variant


def _is_out_of_memory(error: Exception) -> bool:
    """Only torch's allocator raises a class of its own. CUDA's runtime and Triton's driver say so in words."""
    return isinstance(error, torch.cuda.OutOfMemoryError | MemoryError) or "out of memory" in str(error)


def _result_size(choices: Choices, settings: Settings) -> tuple[int, ...]:
    return settings.size or tuple(int(choices.cuts[axis].lengths[0]) for axis in "HW")


@functools.cache
def _kernel_module(name: str) -> ModuleType:
    with runtime.compiling():
        return importlib.import_module(name, __package__)


def _suits_a_kernel(x: torch.Tensor, choices: Choices, settings: Settings) -> bool:
    """Eight-bit frames of up to four channels, without a depth axis and without padding."""
    if x.device.type not in KERNELS or x.dtype != torch.uint8 or settings.dtype not in _KERNEL_DTYPES:
        return False
    if "D" in settings.layout or not x.numel():
        return False
    source = rearranged(x, settings.input_layout, "FCHW")
    _, frames, channels, height, width = source.shape
    is_padded = (choices.boxes()[:, 2:] > (height, width)).any()
    if channels > 4 or is_padded:
        return False
    # The CUDA kernel counts in 32 bits within a window, and gets its boxes as float32.
    read = sum(extent * stride for extent, stride in zip(source.shape[2:], source.stride()[2:], strict=True))
    written = frames * channels * math.prod(_result_size(choices, settings))
    return max(read, written) < 2**30 and max(height, width) < 2**23
