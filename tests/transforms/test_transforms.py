"""The transforms, against float64 references that go sample by sample."""

import math
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pypaimon.multimodal.window_transforms import images_to_tensor

import paimon_windows as pw
from tests.support.reference import sequences
from tests.support.tables import noise

LAYOUTS = ["HWC", "CHW", "DHWC", "CDHW", "FHWC", "FCHW", "CFHW", "FDHWC", "FCDHW", "CFDHW"]
EXTENTS = {"F": 2, "C": 3, "D": 4, "H": 5, "W": 6}
MEAN, STD, FILL = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225], [-7.0, -8.0, -9.0]


def reference(sample, input_layout, layout, crop, corners, flip, policy, max_value):
    def per_channel(values):
        return np.reshape(values, [3 if axis == "C" else 1 for axis in input_layout])

    x = (sample / max_value - per_channel(MEAN)) / per_channel(STD)
    for name, size, corner in zip("DHW"[3 - len(crop) :], crop, corners, strict=True):
        axis = input_layout.index(name)
        fill = np.broadcast_to(per_channel(FILL), np.take(x, [0], axis).shape)
        inside = range(EXTENTS[name])
        places = [at for at in range(corner, corner + size) if at in inside or policy == "pad"]
        x = np.concatenate([np.take(x, [at], axis) if at in inside else fill for at in places], axis)
    x = np.flip(x, input_layout.index("W")) if flip else x
    return x.transpose([input_layout.index(axis) for axis in layout])


@pytest.mark.parametrize("policy", ["error", "pad", "trim"])
@pytest.mark.parametrize("input_layout", LAYOUTS)
@given(data=st.data())
def test_every_layout_and_policy_matches_float64(input_layout, policy, data):
    layout = data.draw(st.sampled_from([each for each in LAYOUTS if sorted(each) == sorted(input_layout)]))
    axes = data.draw(st.sampled_from(["HW", "DHW"] if "D" in layout else ["HW"]))
    crop = [data.draw(st.integers(1, EXTENTS[axis] + (2 if policy != "error" else 0))) for axis in axes]
    position = data.draw(
        st.sampled_from(["center", "random"]) | st.tuples(*[st.sampled_from([0, 0.25, 0.5, 1])] * len(axes))
    )
    mirror = data.draw(st.sampled_from([0, 0.5, 1]))
    dtype, max_value = data.draw(st.sampled_from([(np.uint8, None), (np.uint16, 65535)]))
    batch = noise(0, (3, *(EXTENTS[axis] for axis in input_layout)), dtype)
    x = torch.from_numpy(batch.copy())
    x = x.movedim(2, -1).contiguous().movedim(-1, 2) if data.draw(st.booleans()) else x
    options = {"crop": crop, "crop_position": position, "mirror": mirror, "out_of_bounds": policy, "fill": FILL}
    result = pw.ImageTransform(
        mean=MEAN, std=STD, input_layout=input_layout, layout=layout, max_value=max_value, **options
    )(x)
    assert (result.dtype, result.is_contiguous(), x.tolist()) == (torch.float32, True, batch.tolist())

    slacks = [EXTENTS[axis] - size for axis, size in zip(axes, crop, strict=True)]
    if position == "random":
        corners = [
            [min(s, 0) + at for s, at in zip(slacks, place, strict=True)] for place in np.ndindex(*np.abs(slacks) + 1)
        ]
    else:
        fractions = [0.5] * len(axes) if position == "center" else position
        corners = [[int(math.copysign(int(abs(f * s) + 0.5), s)) for f, s in zip(fractions, slacks, strict=True)]]
    for sample, got in zip(batch, result.numpy(), strict=True):
        candidates = (
            reference(sample, input_layout, layout, crop, corner, flip, policy, max_value or 255)
            for corner in corners
            for flip in {mirror > 0, mirror == 1}
        )
        assert any(got.shape == each.shape and np.abs(got - each).max() < 1e-6 for each in candidates)


def test_uint8_and_the_transform_equal_the_float32_path(robot):
    transform = {"image": pw.ImageTransform(mean=MEAN, std=STD)}
    dataset = pw.WindowDataset(robot.path, frame_offsets={"image": range(4)}, transform=transform)
    assert dataset[0]["image"].dtype == torch.uint8
    (batch,) = pw.WindowLoader(dataset, 100)
    stretches = [rows[at : at + 4] for rows in sequences(robot.rows) for at in range(len(rows) - 3)]
    floats = torch.stack([images_to_tensor([row["image"] for row in rows]) for rows in stretches])
    expected = (floats - torch.tensor(MEAN)[:, None, None]) / torch.tensor(STD)[:, None, None]
    torch.testing.assert_close(batch["image"], expected, atol=1e-6, rtol=0)


def test_random_crops_and_flips_are_even_and_shared_by_frames_and_columns():
    grid = torch.arange(30, dtype=torch.uint8).view(1, 1, 5, 6).expand(6000, 1, 5, 6)
    augment = {"crop": (3, 4), "crop_position": "random", "mirror": 0.25, "max_value": 1, "dtype": torch.uint8}
    dataset = pw.WindowDataset.from_tensors(
        {"episode_index": np.zeros(6000, int), "frame_index": np.arange(6000), "rgb": grid, "depth": grid},
        frame_offsets={"rgb": [0, 1]},
        transform={"rgb": pw.ImageTransform(**augment), "depth": pw.ImageTransform(**augment)},
    )
    (batch,) = pw.WindowLoader(dataset, 6000)
    assert torch.equal(batch["rgb"], batch["depth"].expand(-1, 2, -1, -1, -1))
    top = batch["depth"][:, 0, 0, 0]
    assert (top[:, 0] > top[:, 1]).float().mean() == pytest.approx(0.25, abs=0.03)
    corners, counts = top.amin(1).unique(return_counts=True)
    assert corners.tolist() == [0, 1, 2, 6, 7, 8, 12, 13, 14]
    assert (counts - 6000 / 9).abs().max() < 100


def test_units_dtypes_and_spellings():
    deep = torch.full((1, 1, 1, 2, 2), 40_000, dtype=torch.uint16)
    assert pw.ImageTransform()(deep).unique().tolist() == [40_000]
    assert pw.ImageTransform(mean=39_999.75, dtype=torch.float16)(deep).unique().tolist() == [0.25]
    assert pw.ImageTransform(mean=2**30)(deep.int() + 2**30 + 1).unique().tolist() == [40_001]
    floats = torch.ones(1, 2, 3, 4, 5)
    spelled = pw.ImageTransform(mean=torch.ones(3, 1, 1), std=np.ones(3), input_layout="TCHW", layout="cthw")
    assert pickle.loads(pickle.dumps(spelled))(floats).equal(torch.zeros(1, 3, 2, 4, 5))
    assert floats.all()


@pytest.mark.parametrize(("mean", "std"), [([123.7, 116.3, 103.5], [58.4, 57.1, 57.4]), (127.5, 127.5), (104, 1)])
def test_a_mean_and_std_in_pixel_units_apply_to_the_pixels(mean, std):
    x = noise(0, (2, 1, 3, 4, 4))
    expected = (x - np.reshape(mean, (-1, 1, 1)).astype(float)) / np.reshape(std, (-1, 1, 1))
    np.testing.assert_allclose(pw.ImageTransform(mean=mean, std=std)(torch.from_numpy(x)), expected, atol=1e-5)


def scene(white, dtype, channels=3):
    """The same pictures at any depth."""
    return (torch.from_numpy(noise(0, (2, 1, channels, 4, 4))).double() * white / 255).round().to(dtype)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (scene(255, torch.uint8), {"mean": 115, "std": 0.23}, "values from 0 to 1.*max_value=1"),
        (scene(255, torch.uint8), {"mean": 0.45, "std": 58}, "max_value=1.*max_value=255"),
        (scene(255, torch.uint8), {"std": 255}, "max_value=1.*max_value=255"),
        (scene(255, torch.uint8), {"mean": 115, "std": 58, "max_value": 255}, "division by 255.*max_value=1"),
        (scene(1023, torch.uint16), {"mean": 0.45, "std": 0.23}, "uint16 reach.*max_value=1023 for 10 bits"),
        (scene(60, torch.uint16), {"mean": MEAN, "std": STD}, "max_value=1023"),
        (scene(65535, torch.int32, 1), {"mean": 0.5, "std": 0.5}, "65535 for 16"),
        (scene(1023, torch.uint16), {"mean": 460, "std": 230, "max_value": 1023}, "division by 1023.*max_value=1"),
        (scene(4000, torch.float32, 1), {"mean": 1500, "std": 800, "max_value": 1000}, "division by 1000"),
    ],
)
def test_a_scale_that_cannot_be_meant_is_refused_also_after_blank_frames(x, options, message):
    transform = pw.ImageTransform(**options)
    if x.dtype != torch.uint8:
        transform(torch.zeros_like(x))
    for _ in range(2):
        with pytest.raises(pw.ArgumentError, match=message):
            transform(x)


@pytest.mark.parametrize(
    ("x", "mean", "std", "max_value", "divisor"),
    [
        (scene(1023, torch.uint16), 0.45, 0.23, 1023, 1023),
        (scene(1023, torch.uint16), 0.45, 0.23, 1, 1),
        (scene(1023, torch.uint16), 460, 230, None, 1),
        (scene(4000, torch.uint16, 1), 1500, 800, None, 1),  # depth in millimetres
        (scene(4000, torch.float32, 1), 1500, 800, None, 1),
        (scene(4000, torch.uint16, 1), 0, 1000, None, 1),
        (scene(4000, torch.uint16, 1), 0, 0.25, None, 1),  # in steps of four millimetres
        (scene(9000, torch.uint16, 1), 4.5, 2.5, 1000, 1000),  # with a mean in metres
        (scene(900, torch.float32, 1), 4.5, 2.5, 1000, 1000),
        (scene(80, torch.float32, 1), 0.45, 0.23, None, 1),
        (scene(1, torch.int64, 1), 0.01, 0.1, None, 1),  # masks
        (scene(1, torch.bool, 1), 0.001, 0.01, None, 1),
        (scene(4, torch.int16, 2), 0.5, 0.9, None, 1),  # counts of events
        (scene(255, torch.uint8), -1, 4, None, 255),
        (scene(255, torch.uint8), 0, 255, 255, 255),
        (scene(255, torch.uint8, 1), 12, 3, 10, 10),
        (scene(255, torch.uint8, 1), 1500, 0.5, 1, 1),
    ],
)
def test_a_scale_that_may_be_meant_is_taken_as_it_is(x, mean, std, max_value, divisor):
    got = pw.ImageTransform(mean=mean, std=std, max_value=max_value)(x)
    torch.testing.assert_close(got, ((x.double() / divisor - mean) / std).float(), atol=1e-4, rtol=1e-5)


def test_a_later_batch_is_not_refused_for_its_values():
    transform = pw.ImageTransform(mean=0.5, std=0.5)
    transform(scene(1, torch.int32))
    assert transform(torch.full((1, 1, 1, 1, 1), 1000, dtype=torch.int32)).item() == 1999


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_layout": "NCHW"}, "HWC, CHW, DHWC"),
        ({"input_layout": "CHW"}, r"\(B, C, H, W\).*HWC, CHW"),
        ({"layout": "HWC"}, "Use FHWC or FCHW or CFHW"),
        ({"mean": [0, 0]}, "mean has 2 values.*3 channels"),
        ({"mean": MEAN, "input_layout": "FHWC"}, "has 6 channels.*FCHW"),
        ({"std": 0}, "must be positive"),
        ({"mean": float("nan")}, "must be finite"),
        ({"crop": (6, 6)}, "H is 5.*out_of_bounds"),
        ({"crop": (2, 2, 2)}, "for a layout with D"),
        ({"crop": 4}, "sequence of integers"),
        ({"crop": (2, 2), "crop_position": (0.5,)}, "one fraction for each axis"),
        ({"crop": (2, 2), "crop_position": (0.5, 1.5)}, "from 0 to 1"),
        ({"mirror": 2}, "from 0 to 1"),
        ({"dtype": torch.uint8}, "would cut off"),
    ],
)
def test_what_does_not_fit_is_refused(options, message):
    with pytest.raises(pw.ArgumentError, match=message):
        pw.ImageTransform(**options)(torch.zeros(1, 2, 3, 5, 6, dtype=torch.uint8))


def test_an_error_in_a_loader_names_the_column(robot):
    dataset = pw.WindowDataset(robot.path, transform={"state": pw.Standardize([0, 0], [1, 1])})
    with pytest.raises(pw.ArgumentError, match=r"column 'state'.*\(2,\).*\(4, 1, 3\)"):
        next(iter(pw.WindowLoader(dataset, 4)))


def test_standardize():
    x = torch.tensor([[[1.0, 0.1, 5.0], [3.0, 0.1, 7.0]]])
    assert pw.Standardize([2, 0.1, 5], [0.5, 1e-17, 0])(x).tolist() == [[[-2, 0, 0], [2, 0, 2]]]
    assert pw.Standardize([1, 2, 3], 2)(x.double()).dtype == torch.float64
    assert pw.Standardize(2**50, 2)(torch.tensor([2**50 + 1])).tolist() == [0.5]
