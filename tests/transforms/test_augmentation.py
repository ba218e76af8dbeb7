"""Resizing, resized crops and jitter against torchvision: the pixels, and the distributions of the draws."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision.transforms import v2

import paimon_windows as pw
from paimon_windows.transforms import choices
from paimon_windows.transforms.execution import Executor
from tests.support.kernel_cases import by_kernel, by_torch, drawn
from tests.support.tables import noise

both_ways = pytest.mark.parametrize("way", [by_kernel, by_torch])
sides = st.tuples(st.integers(1, 130), st.integers(1, 130))
JITTERS = [getattr(v2.functional, f"adjust_{name}") for name in ("brightness", "contrast", "saturation", "hue")]


def frames(*shape, dtype=np.uint8):
    return torch.from_numpy(noise(0, shape, dtype))


@pytest.fixture
def chosen(monkeypatch):
    """What each call of a transform has drawn."""
    calls, run = [], Executor.run
    monkeypatch.setattr(Executor, "run", lambda self, x, made, *rest: calls.append(made) or run(self, x, made, *rest))
    return calls


@both_ways
@given(source=sides, size=sides.filter(lambda size: size[1] > 1))  # torchvision is wrong for a single column
def test_bilinear_is_within_two_levels_of_resize(way, source, size):
    x = frames(2, 2, 3, *source)
    got = way(x, {"size": size})
    torch.testing.assert_close(got, v2.Resize(size)(x / 255), atol=1e-4, rtol=0)
    if 1 not in size:  # where torch's own antialiasing goes wrong
        assert (got * 255 - v2.Resize(size)(x)).abs().max() <= 2


@both_ways
@pytest.mark.parametrize("source", [(4, 1), (4, 5), (90, 3)])
def test_a_single_column_is_resized_as_pillow_does(way, source):
    x = frames(1, 1, 3, *source)
    expected = [Image.fromarray(plane.numpy()).resize((1, 47), Image.Resampling.BILINEAR) for plane in x[0, 0] / 255]
    assert np.allclose(way(x, {"size": (47, 1)})[0, 0].numpy(), np.stack(expected), atol=1e-4)


@both_ways
def test_nearest_is_nearest_exact_at_every_ratio(way):
    for length in range(1, 100):
        x = torch.arange(length, dtype=torch.uint8).expand(1, 1, 1, length, length)
        for size in (*range(1, 65, 3), 224):  # at a few ratios beyond these, torch's own kernels differ on a tie
            expected = v2.Resize((size, size), v2.InterpolationMode.NEAREST_EXACT)(x)
            got = way(x, {"size": (size, size), "interpolation": "nearest", "max_value": 1})
            assert torch.equal(got, expected.float()), (length, size)


@both_ways
@pytest.mark.parametrize("channels", [1, 3])
def test_a_resized_crop_with_jitter_is_torchvisions_with_the_same_draws(way, channels, chosen):
    x, mean, std = frames(24, 2, channels, 40, 56), [0.485, 0.456, 0.406][:channels], [0.229, 0.224, 0.225][:channels]
    x[0], x[1, ..., :20, :] = 0, 255  # pixels without a hue
    options = {"size": (24, 30), "area": (0.1, 1), "jitter": (0.6, 0.6, 1.5, 0.5), "mirror": 0.5}
    got = way(x, {**options, "mean": mean, "std": std})
    (made,) = chosen
    for window, result, box, flip, factors in zip(x, got, made.boxes(), made.flips, made.colours, strict=True):
        expected = v2.functional.resized_crop(window / 255, *box.tolist(), [24, 30])
        for adjust, factor in zip(JITTERS, factors.tolist(), strict=True):
            expected = adjust(expected, factor)
        expected = v2.functional.normalize(expected, mean, std)
        torch.testing.assert_close(result, expected.flip(-1) if flip else expected, atol=2e-4, rtol=0)


def assert_same_distribution(ours, theirs):
    """Kolmogorov and Smirnov's test for each column, at the level of one in 10,000."""
    for a, b in zip(np.sort(ours, 0).T, np.sort(theirs, 0).T, strict=True):
        points = np.concatenate([a, b])
        distance = np.abs(a.searchsorted(points, "right") / len(a) - b.searchsorted(points, "right") / len(b)).max()
        assert distance < 2.23 * np.sqrt(1 / len(a) + 1 / len(b))


@pytest.mark.parametrize(
    ("source", "area", "aspect"),
    [
        ((48, 64), (0.08, 1), (3 / 4, 4 / 3)),
        ((30, 90), (0.4, 1), (0.5, 1.5)),  # many attempts fail
        ((90, 20), (0.9, 1), (1, 2)),  # all do
    ],
)
def test_boxes_are_distributed_as_random_resized_crops(source, area, aspect, chosen):
    x = frames(1, 1, 1, *source)
    drawn(x.expand(20_000, -1, -1, -1, -1), {"size": (2, 2), "area": area, "aspect": aspect})
    crop = v2.RandomResizedCrop(2, area, aspect)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        theirs = np.array([list(crop.make_params([x]).values()) for _ in range(4000)])

    def features(boxes):
        top, left, height, width = boxes.T
        return np.column_stack([boxes, height * width, width / height, top + height, top + left])

    assert_same_distribution(features(chosen[0].boxes()), features(theirs))


def test_colour_factors_are_distributed_as_color_jitters_and_independent(chosen):
    amounts = (1.5, 0.3, (0.2, 0.7), 0.1)
    options = {"jitter": amounts, "mirror": 0.5, "size": (1, 1), "area": (0.1, 0.5)}
    drawn(frames(1, 1, 3, 20, 20).expand(20_000, -1, -1, -1, -1), options)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        theirs = [list(v2.ColorJitter(*amounts).make_params([]).values())[1:] for _ in range(4000)]
    (made,) = chosen
    assert_same_distribution(made.colours, np.array(theirs))
    correlations = np.corrcoef(np.column_stack([made.colours, made.flips, made.boxes()]).T)[:5]
    assert np.abs(correlations - np.eye(5, 9)).max() < 0.03


def test_the_draws_never_change():
    keys = np.arange(2, dtype=np.uint64)
    made = choices.Choices(choices.random_box(keys, 480, 640, (0.08, 1), (3 / 4, 4 / 3)), keys, None)
    assert made.boxes().tolist() == [[7, 52, 462, 566], [3, 226, 403, 401]]
    assert (choices.random_colours(keys, ((0, 100),) * 4)).astype(int).tolist() == [[78, 14, 77, 26], [21, 77, 62, 24]]


@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16, torch.int64])
def test_depth_and_labels_stay_whole_and_aligned_with_colour(dtype):
    grid = torch.arange(15 * 16).view(1, 1, 1, 15, 16).expand(50, 1, 1, 15, 16)
    offset = {torch.uint8: 0, torch.uint16: 60_000, torch.int64: 2**60}[dtype]
    geometry = {"size": (9, 20), "area": (0.2, 1), "mirror": 0.5, "interpolation": "nearest", "max_value": 1}
    labels = drawn((grid + offset).to(dtype), {**geometry, "dtype": dtype})
    assert labels.dtype == dtype
    assert torch.equal(labels.long() - offset, drawn(grid.byte(), geometry).long())


def test_deep_frames_jitter_up_to_their_max_value():
    x, options = frames(4, 1, 3, 8, 8), {"jitter": (0.5, 0.5, 0.5, 0.2), "size": (5, 5)}
    expected = drawn(x, options)
    for other, max_value in (((x.int() * 4).to(torch.uint16), 1020), (x / 255, None)):
        torch.testing.assert_close(drawn(other, {**options, "max_value": max_value}), expected, atol=1e-5, rtol=0)
    torch.testing.assert_close(drawn(x, {**options, "max_value": 1}), expected * 255)
    with pytest.raises(pw.ArgumentError, match="needs to know white.*max_value"):
        drawn(x.to(torch.uint16), options)


def test_volumes_resize_each_slice_and_padding_keeps_its_fill():
    x = frames(3, 3, 4, 10, 12)
    got = drawn(x, {"input_layout": "CDHW", "layout": "DHWC", "crop": (2, 10, 12), "size": (5, 7)})
    torch.testing.assert_close(got, v2.Resize((5, 7))(x[:, :, 1:3] / 255).movedim(1, -1))
    options = {"crop": (30, 12), "out_of_bounds": "pad", "fill": -3, "size": (15, 6), "jitter": (0.5, 0.5, 0, 0)}
    padded = drawn(x.movedim(1, 2), options)
    assert padded.shape == (3, 4, 3, 15, 6)
    assert (padded[..., :4, :] == -3).all()
    assert (padded[..., 6:9, :] >= 0).all()


@pytest.mark.parametrize("options", [{"mirror": 0.5}, {"size": (4, 4)}, {"crop": (2, 2)}, {"layout": "FHWC"}])
def test_channels_at_the_other_end_are_refused(options):
    with pytest.raises(pw.ArgumentError, match=r'24 channels of 32×3 pixels.*"FHWC".*pass input_layout="FCHW"'):
        pw.ImageTransform(**options)(frames(2, 1, 24, 32, 3))
    with pytest.raises(pw.ArgumentError, match=r'64 channels of 3×48 pixels.*"FCHW".*a mean with 64 values'):
        pw.ImageTransform(**{**options, "layout": "FCHW"}, input_layout="FHWC")(frames(2, 1, 3, 48, 64))


@pytest.mark.parametrize(("layout", "shape", "other"), [("CHW", (48, 64, 1), "HWC"), ("DHWC", (3, 32, 32, 32), "CDHW")])
def test_the_refusal_names_the_layout_that_fits(layout, shape, other):
    with pytest.raises(pw.ArgumentError, match=f'input_layout="{other}"'):
        pw.ImageTransform(mirror=1, input_layout=layout)(frames(2, *shape))


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((16, 4, 4), {}),  # a tactile sensor
        ((6, 12, 3), {}),
        ((12, 3, 40), {}),
        ((3, 64, 2), {}),
        ((24, 32, 3), {"input_layout": "FCHW"}),
        ((48, 64, 3), {"input_layout": "FCHW", "mean": [0] * 48}),
    ],
)
def test_many_channels_of_few_pixels_are_taken_as_they_are(shape, options):
    x = frames(2, 1, *shape)
    assert torch.equal(pw.ImageTransform(mirror=1, **options)(x), x.flip(-1) / 255)


def test_the_layout_does_not_matter_without_geometry():
    x = frames(2, 1, 48, 64, 3)
    torch.testing.assert_close(pw.ImageTransform(mean=0.5)(x), x / 255 - 0.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 4}, "sequence of integers"),
        ({"size": (4, 4, 4)}, r"must be \(H, W\)"),
        ({"size": (4, 10**6)}, "at most 32,768"),
        ({"area": (0.5, 1)}, "needs size"),
        ({"area": (0.5, 1), "size": (4, 4), "crop": (4, 4)}, "no crop"),
        ({"area": (0.9, 0.5), "size": (4, 4)}, "low <= high"),
        ({"area": (50, 100), "size": (4, 4)}, "high <= 1"),
        ({"aspect": (0, 1)}, "aspect must be"),
        ({"interpolation": "bicubic"}, "'bilinear', 'nearest'"),
        ({"jitter": 0.4}, "brightness, contrast, saturation, hue"),
        ({"jitter": (0, -1, 0, 0)}, "contrast of jitter must not be negative"),
        ({"jitter": (0, 0, 0, 0.6)}, "0.5 for the hue"),
        ({"jitter": (0.1, 0, 0, 0), "input_layout": "CFHW"}, "grey or RGB.*has 2 channels"),
        ({"view": -1}, "at least 0"),
        ({"size": (4, 4), "dtype": torch.uint8, "max_value": 1}, "would cut off.*nearest"),
    ],
)
def test_what_does_not_fit_is_refused(options, message):
    with pytest.raises(pw.ArgumentError, match=message):
        pw.ImageTransform(**options)(frames(1, 2, 3, 5, 6))
