"""An `ImageTransform` as torch operations: what the kernels must compute, and the way for all that they do not take."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch

from ..device.copies import signed, upload
from ..media.pixels import nearest_indices
from .choices import AxisCrop, Choices
from .constants import Constant, working_dtype
from .layouts import axis_of, rearranged
from .settings import GREY, Settings

Empty = Callable[[torch.Size, torch.dtype, torch.device], torch.Tensor]


def transform(x: torch.Tensor, choices: Choices, settings: Settings, empty: Empty) -> torch.Tensor:
    """A new, contiguous batch. `empty` provides its memory."""
    layout = settings.layout
    x = rearranged(x, settings.input_layout, layout)
    working = settings.dtype
    if working.is_floating_point:
        working = working_dtype(x.dtype, settings.dtype)
    cuts = {axis_of(name, layout): cut for name, cut in choices.cuts.items()}
    outside = {axis: cut for axis, cut in cuts.items() if cut.lengths[0] > x.shape[axis]}
    inside = {axis: cut for axis, cut in cuts.items() if axis not in outside}
    if settings.size is None or outside:
        x = _crop(x, inside)
    else:
        x = _crop_and_resize(x, inside, settings, working)
    x = empty(x.shape, working, x.device).copy_(x)

    def per_channel(constant: Constant) -> torch.Tensor:
        return constant.like(x).view(-1, *[1] * (x.ndim - 1 - axis_of("C", layout)))

    if choices.colours is not None:
        planes = x.movedim(axis_of("C", layout), -3)
        planes.copy_(_jitter(planes / settings.white, upload(choices.colours, x.device)) * settings.white)
    # The same operations in the same order as torchvision's, so that the results are the same to the bit.
    if settings.max_value != 1:
        x.div_(settings.max_value)
    if settings.mean.values.any():
        x.sub_(per_channel(settings.mean))
    if (settings.std.values != 1).any():
        x.div_(per_channel(settings.std))
    if outside:  # padded and resized only now, because `fill` is an output value
        x = _pad(x, outside, per_channel(settings.fill))
        if settings.size is not None:
            whole = {axis: AxisCrop(np.zeros_like(cut.corners), cut.lengths) for axis, cut in cuts.items()}
            x = _crop_and_resize(x, whole, settings, working)
    return _mirror(x.contiguous(), choices.flips, axis_of("W", layout)).to(settings.dtype)


def _crop(x: torch.Tensor, cuts: dict[int, AxisCrop]) -> torch.Tensor:
    """Along each of those axes, all windows keep one length."""
    varying = {}
    for axis, (corners, lengths) in sorted(cuts.items()):
        if (corners == corners[0]).all():
            x = x.narrow(axis, int(corners[0]), int(lengths[0]))
        else:
            varying[axis] = corners, int(lengths[0])
    if not varying:
        return x
    # A view with one more axis for each corner, from which one index takes every window's own.
    shape = list(x.shape)
    for axis, (_, length) in varying.items():
        shape[axis] = length
    corner_counts = [x.shape[axis] - shape[axis] + 1 for axis in varying]
    # Inner axes go in memory order, so that the copy runs along whole lines of pixels.
    inner = sorted(range(1, x.ndim), key=x.stride().__getitem__, reverse=True)
    view = signed(x).as_strided(
        [len(x), *corner_counts, *(shape[axis] for axis in inner)], [x.stride(axis) for axis in (0, *varying, *inner)]
    )
    picks = upload(np.stack([np.arange(len(x)), *(corners for corners, _ in varying.values())]), x.device)
    return view[tuple(picks)].view(x.dtype).permute(0, *(1 + inner.index(axis) for axis in range(1, x.ndim)))


def _crop_and_resize(
    x: torch.Tensor, cuts: dict[int, AxisCrop], settings: Settings, working: torch.dtype
) -> torch.Tensor:
    assert settings.size is not None
    axes = axis_of("H", settings.layout), axis_of("W", settings.layout)
    x = _crop(x, {axis: cut for axis, cut in cuts.items() if axis not in axes})
    if settings.is_nearest:
        for axis, size in zip(axes, settings.size, strict=True):
            picks = upload(cuts[axis].corners[:, None] + nearest_indices(cuts[axis].lengths, size), x.device)
            shape = [len(x)] + [1] * (x.ndim - 1)
            shape[axis] = size
            x = signed(x).take_along_dim(picks.view(shape), axis).view(x.dtype)
        return x
    resized = []
    for window, top, height, left, width in zip(x.movedim(axes, (-2, -1)), *cuts[axes[0]], *cuts[axes[1]], strict=True):
        box = window[..., top : top + height, left : left + width].to(working)
        planes = _bilinear(box.reshape(1, -1, height, width), settings.size)
        resized.append(planes.view(*box.shape[:-2], *settings.size))
    return torch.stack(resized).movedim((-2, -1), axes)


def _bilinear(planes: torch.Tensor, size: tuple[int, ...]) -> torch.Tensor:
    if size[1] == 1 < size[0]:  # torch's CPU code gives wrong values for a single column, and right ones for a row
        return _bilinear(planes.mT, size[::-1]).mT
    return torch.nn.functional.interpolate(planes, size, mode="bilinear", antialias=True)


def _jitter(x: torch.Tensor, colours: torch.Tensor) -> torch.Tensor:
    """`x` is `(B, ..., C, H, W)` in 0..1, with one or three channels."""
    brightness, contrast, saturation, hue = colours.T.reshape(4, len(x), *[1] * (x.ndim - 1))

    def grey(x: torch.Tensor) -> torch.Tensor:
        if x.shape[-3] == 1:
            return x
        weighted = [weight * channel for weight, channel in zip(GREY, x.split(1, -3), strict=True)]
        return torch.stack(weighted).sum(0)

    x = (x * brightness).clamp(0, 1)
    # In float64, so that the order of the sum, which may follow the batch's size, leaves no trace.
    mean = grey(x).mean((-2, -1), keepdim=True, dtype=x.dtype if x.is_mps else torch.float64).to(x.dtype)
    x = (x * contrast + mean * (1 - contrast)).clamp(0, 1)
    if x.shape[-3] == 1:
        return x
    x = (x * saturation + grey(x) * (1 - saturation)).clamp(0, 1)
    # The hue is counted in sixths of a turn. Turning it keeps a pixel's highest and lowest channel value.
    red, green, blue = x.split(1, -3)
    high = x.amax(-3, keepdim=True)
    spread = high - x.amin(-3, keepdim=True)
    sixths = torch.where(green == high, 2 * spread + blue - red, 4 * spread + red - green)
    sixths = torch.where(red == high, green - blue, sixths) / spread.where(spread > 0, 1) + 6 * hue
    sectors = torch.cat([(sixths + start) % 6 for start in (5, 3, 1)], -3)
    return high - spread * torch.minimum(sectors, 4 - sectors).clamp(0, 1)


def _pad(x: torch.Tensor, cuts: dict[int, AxisCrop], fill: torch.Tensor) -> torch.Tensor:
    """Crops along axes that are shorter than the cut, after adding a margin to both of their ends."""
    margins = {axis: int(cut.lengths[0]) - x.shape[axis] for axis, cut in cuts.items()}
    padded = fill.expand([extent + 2 * margins.get(axis, 0) for axis, extent in enumerate(x.shape)]).contiguous()
    inside = padded
    for axis, margin in margins.items():
        inside = inside.narrow(axis, margin, x.shape[axis])
    inside.copy_(x)
    return _crop(padded, {axis: AxisCrop(cut.corners + margins[axis], cut.lengths) for axis, cut in cuts.items()})


def _mirror(x: torch.Tensor, flips: np.ndarray, axis: int) -> torch.Tensor:
    """Flips the chosen windows of `x`, in place."""
    if flips.any():
        picks = upload(np.flatnonzero(flips), x.device)
        signed(x).index_copy_(0, picks, signed(x).index_select(0, picks).flip(axis))
    return x
