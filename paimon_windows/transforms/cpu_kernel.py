"""An `ImageTransform` of uint8 frames as one compiled loop. Numba builds it when it is first used.

A frame goes through a row at a time. The row is sampled from the input into float32 planes, which stay in the
processor's cache, and normalised from there into the output. Jitter needs the frame's mean, so it keeps all rows.

Tensors arrive as flat arrays with their strides. The loops are written for LLVM's vectoriser: an index is unsigned,
since a negative one would count from the end, and the number of channels is a constant.
"""

from __future__ import annotations

import functools
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.extending import intrinsic, overload

from ..runtime import compiling, no_fork
from .choices import Choices
from .settings import GREY, Settings

DTYPES = (torch.float32,)
_LANES = 4  # the channels of a pixel that are blended at once, which is the most that a frame may have
_TAPS = 3  # the neighbours that are blended at once, which is all of them down to two thirds of the size
_at = numba.uintp
_f32 = numba.float32
_ZERO = np.float32(0)
_ONE = np.float32(1)
_RED, _GREEN, _BLUE = np.array(GREY, np.float32)


def _inlined(function: Any, fastmath: bool) -> Any:
    """A part of the kernel. It is compiled for the constants that it is called with, so that its loops unroll."""
    options = {"error_model": "numpy", "fastmath": fastmath, "forceinline": True}
    overload(function, jit_options=options, prefer_literal=True, strict=False)(lambda *arguments: function)
    return function


_exact: Any = functools.partial(_inlined, fastmath=False)
_loose: Any = functools.partial(_inlined, fastmath=True)  # may round and reorder as is quickest


@intrinsic
def _add_taps(typing: Any, line: Any, first: Any, step: Any, weights: Any, pixels: Any, at: Any) -> Any:
    """Adds three weighted pixels of `line` to one of `pixels`, four lanes at once. LLVM does not find this itself."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector = ir.VectorType(ir.FloatType(), _LANES)
        index = ir.VectorType(ir.IntType(32), _LANES)

        def address(array: int, offset: Any) -> Any:
            data = context.make_array(signature.args[array])(context, builder, values[array]).data
            return builder.bitcast(builder.gep(data, [offset]), vector.as_pointer())

        _, offset, stride, _, _, place = values
        factors, total = (builder.load(address(array, place), align=4) for array in (3, 4))
        for tap in range(_TAPS):
            factor = builder.shuffle_vector(factors, factors, index([tap] * _LANES))
            term = builder.fmul(builder.load(address(0, offset), align=4), factor, flags=["contract"])
            total = builder.fadd(total, term, flags=["contract"])
            offset = builder.add(offset, stride)
        builder.store(total, address(4, place), align=4)

    return numba.void(line, numba.intp, numba.intp, weights, pixels, numba.intp), build


@_exact
def _taps(length: int, size: int, is_nearest: bool) -> tuple[np.ndarray, np.ndarray]:
    """For each of `size` pixels, the first of the `length` pixels that it blends, and the weights from there on.

    The weights are `(rounds, size, 4)`, and a round uses three of the four.
    """
    scale = length / size
    support = max(scale, 1.0)
    count = 1 if is_nearest else int(np.ceil(2 * support))
    rounds = -(-count // _TAPS)
    firsts = np.empty(size, np.int64)
    weights = np.empty((rounds, size, _LANES), np.float32)
    for pixel in range(size):
        centre = (pixel + 0.5) * scale
        if is_nearest:
            first = min(int(_f32(pixel + 0.5) * (_f32(length) / _f32(size))), length - 1)
        else:
            first = max(int(centre - support + 0.5), 0)
        firsts[pixel] = first
        total = 0.0
        for tap in range(rounds * _TAPS):
            if first + tap >= length:
                weight = 0.0
            elif is_nearest:
                weight = max(1.0 - tap, 0.0)
            else:
                weight = max(1 - abs(first + tap + 0.5 - centre) / support, 0.0)
            weights[tap // _TAPS, pixel, tap % _TAPS] = weight
            total += weight
        for tap in range(rounds * _TAPS):
            weights[tap // _TAPS, pixel, tap % _TAPS] /= total
    return firsts, weights


@_exact
def _interleave(source: Any, start: int, strides: Any, height: int, width: int, channels: int, pixels: Any) -> None:
    for y in range(height):
        for x in range(width):
            for channel in range(channels):
                value = source[_at(start + channel * strides[2] + y * strides[3] + x)]
                pixels[_at((y * width + x) * channels + channel)] = value


@_exact
def _separate(pixels: Any, start: int, width: int, channels: int, planes: Any, row: int) -> None:
    """Interleaved pixels into a row of planes."""
    for x in range(width):
        for channel in range(channels):
            planes[_at(row + channel * width + x)] = pixels[_at(start + x * channels + channel)]


@_loose
def _blend_rows(image: Any, start: int, last: int, pitch: int, weights: Any, y: int, line: Any, length: int) -> None:
    """The vertical half of a resize. Rows past the one at `last` have no weight, and are not read."""
    for x in range(length):
        line[_at(x)] = 0
    for number in range(len(weights)):
        a = min(start + number * _TAPS * pitch, last)
        b = min(a + pitch, last)
        c = min(a + 2 * pitch, last)
        u, v, w = weights[number, y, 0], weights[number, y, 1], weights[number, y, 2]
        for x in range(length):
            line[_at(x)] += u * _f32(image[_at(a + x)]) + v * _f32(image[_at(b + x)]) + w * _f32(image[_at(c + x)])


@_loose
def _blend_columns(line: Any, channels: int, firsts: Any, weights: Any, pixels: Any) -> None:
    """The horizontal half, into pixels of four lanes."""
    for x in range(len(pixels)):
        pixels[_at(x)] = 0
    for number in range(len(weights)):
        factors = weights[number]
        for x in range(len(firsts)):
            _add_taps(line, (firsts[_at(x)] + number * _TAPS) * channels, channels, factors, pixels, x * _LANES)


@_loose
def _clamped(value: Any) -> Any:
    return min(max(value, _ZERO), _ONE)


@_loose
def _brighten(planes: Any, row: int, width: int, channels: int, factor: Any) -> Any:
    """Brings a row to 0..1, and returns the sum of its grey."""
    total = _ZERO
    for channel in range(channels):
        weight = _ONE if channels == 1 else (_RED, _GREEN, _BLUE)[channel]
        for x in range(row + channel * width, row + (channel + 1) * width):
            planes[_at(x)] = value = min(planes[_at(x)] * factor, _ONE)
            total += weight * value
    return total


@_loose
def _turned(high: Any, spread: Any, sixths: Any, centre: float) -> Any:
    """One channel of a hue, which has its `high` value within a sixth of a turn from its `centre`."""
    distance = abs(sixths - _f32(centre))
    return high - spread * _clamped(min(distance, abs(_f32(6) - distance)) - _ONE)


@_loose
def _recolour(planes: Any, row: int, width: int, channels: int, colour: Any, mean: Any) -> None:
    """Contrast, saturation and hue of a brightened row, and the way back to 0..255."""
    contrast = colour[1]
    saturation = colour[2]
    turn = _f32(6) * colour[3]
    white = _f32(255)
    shift = mean * (_ONE - contrast)
    if channels == 1:
        for x in range(row, row + width):
            planes[_at(x)] = white * _clamped(planes[_at(x)] * contrast + shift)
        return
    reds, greens, blues = planes[row:], planes[row + width :], planes[row + 2 * width :]
    for x in range(width):
        red = _clamped(reds[_at(x)] * contrast + shift)
        green = _clamped(greens[_at(x)] * contrast + shift)
        blue = _clamped(blues[_at(x)] * contrast + shift)
        grey = (_RED * red + _GREEN * green + _BLUE * blue) * (_ONE - saturation)
        red = _clamped(red * saturation + grey)
        green = _clamped(green * saturation + grey)
        blue = _clamped(blue * saturation + grey)
        high = max(red, green, blue)
        spread = high - min(red, green, blue)
        # Expressions and not branches, so that the loop is vectorised.
        sixths = _f32(2) * spread + blue - red if green == high else _f32(4) * spread + red - green
        sixths = (green - blue if red == high else sixths) / max(spread, _f32(1e-20)) + turn
        reds[_at(x)] = white * _turned(high, spread, sixths, 0)
        greens[_at(x)] = white * _turned(high, spread, sixths, 2)
        blues[_at(x)] = white * _turned(high, spread, sixths, 4)


@_exact
def _normalise(
    planes: Any, row: int, width: int, channels: int, flip: bool, units: Any, out: Any, at: int, strides: Any
) -> None:
    """With torchvision's operations in torchvision's order, so that the results are the same to the bit."""
    for channel in range(channels):
        max_value, mean, std = units[0, channel], units[1, channel], units[2, channel]
        first = row + channel * width
        start = at + channel * strides[2]
        step = strides[4]
        if flip:
            for x in range(width):
                out[_at(start + x * step)] = (planes[_at(first + width - 1 - x)] / max_value - mean) / std
        else:
            for x in range(width):
                out[_at(start + x * step)] = (planes[_at(first + x)] / max_value - mean) / std


@functools.cache
def _kernel(channels: int, resizes: bool, jitters: bool) -> Any:
    """The kernel for that kind of work. Numba takes these as constants, and leaves out what they rule out."""

    def kernel(
        source: Any,
        strides: Any,
        out: Any,
        out_strides: Any,
        shape: Any,
        boxes: Any,
        flips: Any,
        colours: Any,
        units: Any,
        is_nearest: bool,
    ) -> None:
        windows, frames, _, height, width = shape
        is_planar = strides[4] != channels
        planes = np.empty(((height if jitters else 1) * channels + _LANES) * width, np.float32)
        for window in range(windows):
            top, left, box_height, box_width = boxes[window, 0], boxes[window, 1], boxes[window, 2], boxes[window, 3]
            interleaved = np.empty(box_height * box_width * channels if is_planar else 0, np.uint8)
            if resizes:
                tops, row_weights = _taps(box_height, height, is_nearest)
                lefts, column_weights = _taps(box_width, width, is_nearest)
                line = np.zeros((box_width + len(column_weights) * _TAPS) * channels + _LANES, np.float32)
                pixels = np.empty(width * _LANES, np.float32)
            for frame in range(frames):
                image = source
                pitch = strides[3]
                start = window * strides[0] + frame * strides[1] + top * pitch + left * strides[4]
                if is_planar:
                    _interleave(source, start, strides, box_height, box_width, channels, interleaved)
                    image = interleaved
                    start = 0
                    pitch = box_width * channels
                at = window * out_strides[0] + frame * out_strides[1]
                grey = 0.0
                flip = flips[window]
                for y in range(height):
                    row = y * channels * width if jitters else 0
                    if resizes:
                        first = start + tops[y] * pitch
                        last = start + (box_height - 1) * pitch
                        _blend_rows(image, first, last, pitch, row_weights, y, line, box_width * channels)
                        _blend_columns(line, channels, lefts, column_weights, pixels)
                        _separate(pixels, 0, width, _LANES, planes, row)
                    else:
                        _separate(image, start + y * pitch, width, channels, planes, row)
                    if jitters:
                        grey += _brighten(planes, row, width, channels, colours[window, 0] / _f32(255))
                    else:
                        _normalise(planes, row, width, channels, flip, units, out, at + y * out_strides[3], out_strides)
                if jitters:
                    for y in range(height):
                        row = y * channels * width
                        _recolour(planes, row, width, channels, colours[window], _f32(grey / (height * width)))
                        _normalise(planes, row, width, channels, flip, units, out, at + y * out_strides[3], out_strides)

    return numba.njit(kernel, nogil=True, error_model="numpy")


def run(x: torch.Tensor, out: torch.Tensor, choices: Choices, settings: Settings) -> None:
    """From uint8 into float32, both viewed as `(B, F, C, H, W)`."""
    channels = x.shape[2]
    colours = choices.colours
    if colours is None:
        colours = np.empty((0, 4), np.float32)
    if x.stride(4) != 1 and (x.stride(4), x.stride(2)) != (channels, 1):  # neither planar nor interleaved
        x = x.contiguous()
    kernel = _kernel(channels, settings.size is not None, choices.colours is not None)
    arguments = (
        *(_flat(x), x.stride(), _flat(out), out.stride(), tuple(out.shape)),
        *(choices.boxes(), choices.flips, colours),
        *(settings.units(channels), settings.is_nearest),
    )
    if not kernel.signatures:
        with compiling(), no_fork():  # a child would inherit the compiler's lock
            kernel.compile(tuple(map(numba.typeof, arguments)))
    kernel(*arguments)


def _flat(x: torch.Tensor) -> np.ndarray:
    """The memory from the first element of `x` to its last."""
    span = 1 + sum((extent - 1) * stride for extent, stride in zip(x.shape, x.stride(), strict=True))
    return x.as_strided((span,), (1,)).numpy()
