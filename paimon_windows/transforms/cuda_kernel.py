"""An `ImageTransform` of uint8 frames as Triton kernels. Each program makes one tile of one frame of the result.

Where no pixels are blended, a result depends on one byte, and `look_up` takes it from a table. `blend` does the rest,
a row at a time. Contrast needs a frame's mean before any of its pixels, so jitter takes two launches: the first only
adds up the grey of each tile. No atomic operation is used, which keeps the results the same from run to run.

Triton reads annotations as part of a kernel's signature, and so its functions have none but `tl.constexpr`.
"""

# mypy: allow-untyped-defs

from __future__ import annotations

from collections.abc import Hashable
from contextlib import nullcontext

import numpy as np
import torch
import triton
import triton.language as tl

from .. import runtime
from ..device.copies import upload
from .choices import Choices
from .settings import GREY, Settings

DTYPES = (torch.float32, torch.float16, torch.bfloat16)
# The rows, the most columns and the warps of a tile.
LOOK_UP_TILE = (4, 256, 2)
BLEND_TILE = (16, 256, 4)
_RED, _GREEN, _BLUE = map(tl.constexpr, GREY)
_NEAR_SCALE = 1.5  # up to which a pixel is a blend of three by three
# A byte read as the bits of a float32 is its value times 2**-149, which saves the card's slow conversion. Two weights
# with these factors bring it back.
_ACROSS = tl.constexpr(2.0**100)
_DOWN = tl.constexpr(2.0**49)
_launched: set[Hashable] = set()


@triton.jit
def _tiny(source):
    return tl.load(source).to(tl.uint32).to(tl.float32, bitcast=True)


@triton.jit
def _pixel(source, step, weight, CHANNELS: tl.constexpr):
    """Four channels times `weight` and 2**-149. Those that the frame lacks repeat its last."""
    a = weight * _tiny(source)
    b = weight * _tiny(source + step) if CHANNELS > 1 else a
    c = weight * _tiny(source + 2 * step) if CHANNELS > 2 else b
    d = weight * _tiny(source + 3 * step) if CHANNELS > 3 else c
    return a, b, c, d


@triton.jit
def _weight(place, centre, slope):
    return tl.maximum(1 - tl.abs(place + 0.5 - centre) * slope, 0.0)


@triton.jit
def _three_taps(centre, support, slope, length, factor):
    """The first of three pixels that all lie in the box, and their weights, which add up to `factor`."""
    first = tl.minimum(tl.maximum((centre - support + 0.5).to(tl.int32), 0), length - 3)
    place = first.to(tl.float32)
    u, v, w = _weight(place, centre, slope), _weight(place + 1, centre, slope), _weight(place + 2, centre, slope)
    share = factor / (u + v + w)
    return first, u * share, v * share, w * share


@triton.jit
def _three_across(source, step_c, step_x, u, v, w, CHANNELS: tl.constexpr):
    a, b, c, d = _pixel(source, step_c, u, CHANNELS)
    e, f, g, h = _pixel(source + step_x, step_c, v, CHANNELS)
    i, j, k, m = _pixel(source + 2 * step_x, step_c, w, CHANNELS)
    return a + e + i, b + f + j, c + g + k, d + h + m


@triton.jit
def _bilinear(
    source, step_c, step_y, step_x, centre_y, centre_x, support_y, support_x, height, width, CHANNELS: tl.constexpr
):
    """A triangle filter of any width around each centre, cut off at the box."""
    y = tl.maximum((centre_y - support_y + 0.5).to(tl.int32), 0)
    first_x = tl.maximum((centre_x - support_x + 0.5).to(tl.int32), 0)
    slope_y, slope_x = 1 / support_y, 1 / support_x
    total = tl.zeros_like(centre_x)
    a, b, c, d = total, total, total, total
    while y < tl.minimum(centre_y + support_y - 0.5, height):
        weight_y = _ACROSS * _weight(y, centre_y, slope_y)
        across = 0
        while across < 2 * support_x:
            x = first_x + across
            weight = tl.where(x < width, weight_y * _weight(x, centre_x, slope_x), 0.0)
            p, q, r, s = _pixel(source + (y * step_y + tl.minimum(x, width - 1) * step_x), step_c, weight, CHANNELS)
            a, b, c, d, total = a + p, b + q, c + r, d + s, total + weight * (1 / _ACROSS)
            across += 1
        y += 1
    share = _DOWN / total
    return a * share, b * share, c * share, d * share


@triton.jit
def _clamped(value):
    return tl.minimum(tl.maximum(value, 0.0), 1.0)


@triton.jit
def _blended(a, b, c, factor, other):
    shift = other * (1 - factor)
    return _clamped(a * factor + shift), _clamped(b * factor + shift), _clamped(c * factor + shift)


@triton.jit
def _turned(high, spread, sixths, centre):
    """One channel of a hue, which has its `high` value within a sixth of a turn from its `centre`."""
    return high - spread * _clamped(2 - tl.abs(tl.abs(tl.abs(sixths - centre) - 6) - 3))


@triton.jit
def _recoloured(red, green, blue, saturation, hue):
    red, green, blue = _blended(red, green, blue, saturation, _RED * red + _GREEN * green + _BLUE * blue)
    high = tl.maximum(tl.maximum(red, green), blue)
    spread = high - tl.minimum(tl.minimum(red, green), blue)
    sixths = tl.where(green == high, 2 * spread + blue - red, 4 * spread + red - green)
    sixths = tl.where(red == high, green - blue, sixths) / (spread + 1e-20) + 6 * hue
    return _turned(high, spread, sixths, 0.0), _turned(high, spread, sixths, 2.0), _turned(high, spread, sixths, 4.0)


@triton.jit
def _tile(
    source, out, table, frames, height, width, step_b, step_f, step_y, out_b, out_f,
    STEP_X: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """This program's box, its frame of the result, its line of the table, its first row and its columns.

    The last are given as they are written, and as they are read: flipped, and kept inside so that no load needs a mask.
    """
    strips = (width + COLUMNS - 1) // COLUMNS
    tiles = (height + ROWS - 1) // ROWS * strips
    image, tile = tl.program_id(0) // tiles, tl.program_id(0) % tiles
    window, frame = (image // frames).to(tl.int64), (image % frames).to(tl.int64)
    line = table + 9 * window
    source += window * step_b + frame * step_f
    source += tl.load(line).to(tl.int64) * step_y + tl.load(line + 1).to(tl.int64) * STEP_X
    x = tile % strips * COLUMNS + tl.arange(0, COLUMNS)
    column = tl.where(tl.load(line + 4) > 0, tl.maximum(width - 1 - x, 0), tl.minimum(x, width - 1))
    return source, out + window * out_b + frame * out_f, line, tile // strips * ROWS, x, column


@triton.jit
def _scale(box, size):
    return tl.div_rn(box, 0 * box + size)


@triton.jit
def _nearest(place, box, size):
    return tl.minimum((place + 0.5) * _scale(box, size), box - 1).to(tl.int32)


@triton.jit
def _store(places, step, a, b, c, d, inside, CHANNELS: tl.constexpr):
    tl.store(places, a.to(places.dtype.element_ty), inside)
    if CHANNELS > 1:
        tl.store(places + step, b.to(places.dtype.element_ty), inside)
    if CHANNELS > 2:
        tl.store(places + 2 * step, c.to(places.dtype.element_ty), inside)
    if CHANNELS > 3:
        tl.store(places + 3 * step, d.to(places.dtype.element_ty), inside)


@triton.jit
def _looked_up(results, pixels, step, CHANNEL: tl.constexpr, CHANNELS: tl.constexpr):
    """A channel that the frame lacks is never stored, so the compiler leaves its loads out."""
    return tl.load(results + 256 * (CHANNEL % CHANNELS) + tl.load(pixels + CHANNEL % CHANNELS * step).to(tl.int32))


@triton.jit
def look_up(
    source, out, results, table, frames, height, width, step_b, step_f, step_c, step_y, out_b, out_f, out_c,
    STEP_X: tl.constexpr, OUT_X: tl.constexpr, CHANNELS: tl.constexpr, RESIZE: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """`results` has 256 for each channel. `RESIZE` is "" or "nearest".

    `table` has nine numbers for each window: the top, left, height and width of its box, its flip, and its four colour
    factors. The rows of `out` follow each other, so `OUT_X` leads through all pixels of a plane.
    """
    source, out, line, top, x, column = _tile(
        source, out, table, frames, height, width, step_b, step_f, step_y, out_b, out_f, STEP_X, ROWS, COLUMNS
    )
    if RESIZE == "nearest":
        column = _nearest(column, tl.load(line + 3), width)
    for down in tl.static_range(ROWS):
        y = tl.minimum(top + down, height - 1)
        pixels = source + ((y if RESIZE == "" else _nearest(y, tl.load(line + 2), height)) * step_y + column * STEP_X)
        places = out + (y * width + x) * OUT_X
        a = _looked_up(results, pixels, step_c, 0, CHANNELS)
        b = _looked_up(results, pixels, step_c, 1, CHANNELS)
        c = _looked_up(results, pixels, step_c, 2, CHANNELS)
        d = _looked_up(results, pixels, step_c, 3, CHANNELS)
        _store(places, out_c, a, b, c, d, x < width, CHANNELS)


@triton.jit
def blend(
    source, out, units, table, frames, height, width, step_b, step_f, step_c, step_y, out_b, out_f, out_c, greys,
    STEP_X: tl.constexpr, OUT_X: tl.constexpr, CHANNELS: tl.constexpr, RESIZE: tl.constexpr, JITTER: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """`units` has four factors and four terms, which normalise the channels. `JITTER` is "", "measure" or "apply".

    `RESIZE` may also be "bilinear", or "near" for the same with three by three pixels. That keeps three rows which are
    blended across, and so reads each row of the box once.
    """
    source, out, line, top, x, column = _tile(
        source, out, table, frames, height, width, step_b, step_f, step_y, out_b, out_f, STEP_X, ROWS, COLUMNS
    )
    box_y, box_x = tl.load(line + 2), tl.load(line + 3)
    scale_y, scale_x = _scale(box_y, height), _scale(box_x, width)
    support_y, support_x = tl.maximum(scale_y, 1.0), tl.maximum(scale_x, 1.0)
    centre_x = (column + 0.5) * scale_x
    slope_y = 1 / support_y
    rows, columns = box_y.to(tl.int32), box_x.to(tl.int32)
    brightness = tl.load(line + 5) / 255
    contrast = tl.load(line + 6)
    saturation = tl.load(line + 7)
    hue = tl.load(line + 8)
    times_a, times_b, times_c, times_d = tl.load(units), tl.load(units + 1), tl.load(units + 2), tl.load(units + 3)
    plus_a, plus_b, plus_c, plus_d = tl.load(units + 4), tl.load(units + 5), tl.load(units + 6), tl.load(units + 7)

    if RESIZE == "nearest":
        column = _nearest(column, box_x, width)
    if RESIZE == "near":
        column, u, v, w = _three_taps(centre_x, support_x, 1 / support_x, columns, _ACROSS)
        held, _, _, _ = _three_taps((top + 0.5) * scale_y, support_y, slope_y, rows, _DOWN)
        pixels = source + (held * step_y + column * STEP_X)
        a1, b1, c1, d1 = _three_across(pixels, step_c, STEP_X, u, v, w, CHANNELS)
        a2, b2, c2, d2 = _three_across(pixels + step_y, step_c, STEP_X, u, v, w, CHANNELS)
        a0, b0, c0, d0, held = a1, b1, c1, d1, held - 1  # `held` is the first of the three rows
    if JITTER == "apply":
        tiles = (height + ROWS - 1) // ROWS * ((width + COLUMNS - 1) // COLUMNS)
        sums, done = tl.zeros([32], tl.float32), 0
        while done < tiles:
            numbers = done + tl.arange(0, 32)
            sums += tl.load(greys + tl.program_id(0) // tiles * tiles + numbers, numbers < tiles, 0.0)
            done += 32
        mean_grey = tl.sum(sums, 0) / (height * width)

    grey = tl.zeros_like(centre_x)
    inside = x < width
    y = top
    while y < tl.minimum(top + ROWS, height):
        centre_y = (y + 0.5) * scale_y
        if RESIZE == "near":
            first, p, q, r = _three_taps(centre_y, support_y, slope_y, rows, _DOWN)
            while held < first:
                a0, b0, c0, d0, a1, b1, c1, d1, held = a1, b1, c1, d1, a2, b2, c2, d2, held + 1
                a2, b2, c2, d2 = _three_across(
                    source + ((held + 2) * step_y + column * STEP_X), step_c, STEP_X, u, v, w, CHANNELS
                )
            a, b = p * a0 + q * a1 + r * a2, p * b0 + q * b1 + r * b2
            c, d = p * c0 + q * c1 + r * c2, p * d0 + q * d1 + r * d2
        elif RESIZE == "bilinear":
            a, b, c, d = _bilinear(
                source, step_c, step_y, STEP_X, centre_y, centre_x, support_y, support_x, rows, columns, CHANNELS
            )
        else:
            row = y if RESIZE == "" else _nearest(y, box_y, height)
            a, b, c, d = _pixel(source + (row * step_y + column * STEP_X), step_c, _ACROSS, CHANNELS)
            a, b, c, d = a * _DOWN, b * _DOWN, c * _DOWN, d * _DOWN

        if JITTER != "":
            a, b, c = _clamped(a * brightness), _clamped(b * brightness), _clamped(c * brightness)
        if JITTER == "measure":
            grey += a if CHANNELS == 1 else _RED * a + _GREEN * b + _BLUE * c
        else:
            if JITTER == "apply":
                a, b, c = _blended(a, b, c, contrast, mean_grey)
                if CHANNELS == 3:
                    a, b, c = _recoloured(a, b, c, saturation, hue)
            a, b, c, d = a * times_a + plus_a, b * times_b + plus_b, c * times_c + plus_c, d * times_d + plus_d
            _store(out + (y * width + x) * OUT_X, out_c, a, b, c, d, inside, CHANNELS)
        y += 1
    if JITTER == "measure":
        tl.store(greys + tl.program_id(0), tl.sum(tl.where(inside, grey, 0.0), 0))


def run(x: torch.Tensor, out: torch.Tensor, choices: Choices, settings: Settings) -> Hashable:
    """From uint8 into any floating-point dtype, both viewed as `(B, F, C, H, W)`, on the current stream.

    It returns which variant of the kernels it took. That may differ from batch to batch, with the size of the boxes.
    """
    windows, frames, channels, height, width = out.shape
    boxes = choices.boxes()
    has_jitter = choices.colours is not None
    resize = _kind_of_resize(boxes, settings)
    blends = has_jitter or resize in ("near", "bilinear")
    units = _units(settings, channels, blends, has_jitter)
    colours = choices.colours
    if colours is None:
        colours = np.zeros((windows, 4))
    table = np.column_stack([boxes, choices.flips, colours])
    numbers = upload(np.concatenate([units.ravel(), table.ravel()], dtype=np.float32), x.device)

    rows, most_columns, warps = BLEND_TILE if blends else LOOK_UP_TILE
    columns = min(most_columns, max(32, triton.next_power_of_2(width)))
    programs = windows * frames * triton.cdiv(height, rows) * triton.cdiv(width, columns)
    given = x, out, numbers, numbers[units.size :], frames, height, width, *x.stride()[:4], *out.stride()[:3]
    constants = {"STEP_X": x.stride(4), "OUT_X": out.stride(4 if width > 1 else 3), "CHANNELS": channels}
    constants |= {"ROWS": rows, "COLUMNS": columns, "num_warps": max(1, warps * columns // most_columns)}
    constants |= {"enable_fp_fusion": True}  # the default differs among Triton's versions
    kind = (x.device, out.dtype, resize, has_jitter, *constants.values())
    first_launch = nullcontext() if kind in _launched else runtime.compiling()
    with torch.cuda.device_of(x), first_launch:
        if not blends:
            look_up[(programs,)](*given, RESIZE=resize, **constants)
        else:
            greys = torch.empty(programs, dtype=torch.float32, device=x.device)
            launches = ["measure", "apply"] if has_jitter else [""]
            for jitter in launches:
                blend[(programs,)](*given, greys, RESIZE=resize, JITTER=jitter, **constants)
    _launched.add(kind)
    return kind


def _kind_of_resize(boxes: np.ndarray, settings: Settings) -> str:
    """The kernels' `RESIZE`."""
    if settings.size is None:
        return ""
    if settings.is_nearest:
        return "nearest"
    sides = boxes[:, 2:]
    if sides.min() >= 3 and (sides <= _NEAR_SCALE * np.array(settings.size)).all():
        return "near"
    return "bilinear"


def _units(settings: Settings, channels: int, blends: bool, has_jitter: bool) -> np.ndarray:
    """What normalises the channels: the `units` of `blend`, or the `results` of `look_up`."""
    max_value, mean, std = settings.units(channels)[:, :, None]
    if not blends:
        # torchvision's operations in torchvision's order, so that the results are the CPU's to the bit.
        return (np.arange(256, dtype=np.float32) / max_value - mean) / std
    level = 255 if has_jitter else 1  # jitter leaves its values in 0..1
    units = np.zeros((2, 4, 1))
    units[0, :channels] = level / (max_value * std)
    units[1, :channels] = -mean / std
    return units
