"""Random work for an `ImageTransform`, and the check of a kernel against the torch operations."""

import random
from unittest import mock

import numpy as np
import torch

import paimon_windows as pw
from paimon_windows.transforms import execution
from paimon_windows.transforms.randomness import drawing_from
from tests.support.tables import noise

DTYPES = [torch.float32, torch.float16, torch.bfloat16]


def case(seed):
    """A batch of uint8 frames, in one of the ways that it may lie in memory, and the arguments of a transform."""
    rng = random.Random(seed)
    channels = rng.choice([3, 3, 3, 1, 2, 4])
    height, width = rng.choice([1, *range(1, 40)]), rng.choice([1, *range(1, 70)])
    extents = {"F": rng.randint(1, 3), "C": channels, "H": height, "W": width}
    layouts = rng.choice([["FCHW", "FHWC", "CFHW"], ["CHW", "HWC"]])
    options = {"input_layout": rng.choice(layouts), "layout": rng.choice(layouts), "dtype": rng.choice(DTYPES)}
    options |= {"mean": [0.4, 0.5, 0.3, 0.6][:channels], "std": rng.choice([0.23, 1]), "mirror": rng.choice([0, 0.5])}
    geometry = rng.choice(["whole", "crop", "resize", "resized crop", "area"])
    if "crop" in geometry:
        options |= {"crop": (rng.randint(1, height), rng.randint(1, width)), "crop_position": "random"}
    if geometry not in ("whole", "crop"):
        options["size"] = [rng.choice([side, rng.randint(1 + side // 5, 2 * side)]) for side in (height, width)]
        options["interpolation"] = rng.choice(["bilinear", "bilinear", "nearest"])
    if geometry == "area":
        options["area"] = (0.05, 1)
    if channels in (1, 3) and rng.random() < 0.5:
        options["jitter"] = (0.5, 0.5, 0.9, 0.5)
    stored = rng.sample(options["input_layout"], len(layouts[0])) if rng.random() < 0.3 else rng.choice(layouts)
    x = torch.from_numpy(noise(seed, (4, *(extents[axis] + 1 for axis in stored))))
    x = x[(slice(1, None),) * x.ndim]
    x = x.contiguous() if rng.random() < 0.7 else x
    return x.permute(0, *(1 + stored.index(axis) for axis in options["input_layout"])), options


def drawn(x, options, seed=0):
    with drawing_from(np.arange(len(x), dtype=np.uint64) + np.uint64(seed)):
        return pw.ImageTransform(**options)(x)


def by_kernel(x, options, seed=0):
    fused = execution.Executor._fused
    with mock.patch.object(execution.Executor, "_fused", autospec=True, side_effect=fused) as watched:
        result = drawn(x, options, seed)
    assert watched.called and watched.call_args.args[0]._triton_works, "the kernel was not taken"
    return result


def by_torch(x, options, seed=0):
    with mock.patch.dict(execution.KERNELS, clear=True):
        return drawn(x, options, seed)


def assert_kernel_matches(seed, device="cpu"):
    x, options = case(seed)
    got, expected = by_kernel(x.to(device), options, seed).cpu(), by_torch(x, options, seed)
    assert got.is_contiguous()
    is_exact = "jitter" not in options and options.get("interpolation") != "bilinear"
    # Triton's interpreter cuts off a bfloat16 that a GPU would round.
    rounding = 0 if is_exact and got.dtype != torch.bfloat16 else torch.finfo(got.dtype).eps
    torch.testing.assert_close(
        got, expected, atol=0 if is_exact else 1e-4, rtol=rounding, msg=lambda text: f"{seed} {options}: {text}"
    )
