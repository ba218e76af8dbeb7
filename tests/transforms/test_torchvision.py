"""Bare torchvision transforms: a draw for each window, and the whole batch for those that need it."""

import random

import numpy as np
import pytest
import torch
from torch import nn
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

import paimon_windows as pw
from paimon_windows.transforms import torchvision_classes
from tests.support.programs import code, finish
from tests.support.reference import plain
from tests.support.resume import assert_resumes, job
from tests.support.tables import noise

WINDOWS = 24
PICTURE = torch.from_numpy(noise(0, (3, 12, 12)))
TO_FLOAT = v2.ToDtype(torch.float32, scale=True)


def pictures(transform, offsets=(0, 1)):
    """Every frame is the same picture, so that only the draws tell windows apart."""
    frames = PICTURE.expand(WINDOWS, 3, 12, 12)
    data = {"a": frames, "b": frames, "label": np.arange(WINDOWS), "task": [f"task {n}" for n in range(WINDOWS)]}
    data |= {"episode_index": np.zeros(WINDOWS, int), "frame_index": np.arange(WINDOWS)}
    offsets = {"a": offsets, "b": offsets, "label": 0}
    return pw.WindowDataset.from_tensors(data, frame_offsets=offsets, boundary="pad", transform=transform)


def one_batch(transform, offsets=(0, 1)):
    (batch,) = pw.WindowLoader(pictures(transform, offsets), WINDOWS, num_workers=0)
    return batch


def one_camera(batch):
    return {name: value for name, value in batch.items() if name != "b"}


def distinct(windows):
    return len({window.numpy().tobytes() for window in windows})


def random_gain(x):
    return x * (torch.rand(()) + np.random.rand() + random.random())


class RandomGain(v2.Transform):
    def make_params(self, inputs):
        return {"gain": torch.rand(())}

    def transform(self, x, params):
        return x * params["gain"]


RANDOM = {
    "v2": v2.RandomRotation(180),
    "v1": v1.RandomRotation(180),
    "no Random in its name": v2.ColorJitter(0.5),
    "a subclass": RandomGain(),
    "Compose": v2.Compose([v2.Resize(10), v2.RandomCrop(6), v2.Compose([v2.ColorJitter(0.5)]), TO_FLOAT]),
    "v1 Compose": v1.Compose([v1.Resize(10), v1.RandomResizedCrop(6), v1.Lambda(lambda x: x / 255)]),
    "a function in a RandomApply": v2.Compose([v2.RandomHorizontalFlip(), v2.RandomApply([random_gain], 1)]),
    "Sequential": nn.Sequential(v1.RandomAffine(90), v2.GaussianBlur(3)),
    "choices": v2.RandomChoice([v1.RandomApply(nn.ModuleList([v1.RandomRotation(180)]), 0.9), v2.ColorJitter(0.5)]),
    "a size that is cropped": v2.Compose([v2.RandomResize(10, 20), v2.RandomCrop(8)]),
}


@pytest.mark.parametrize("name", RANDOM)
def test_each_window_has_a_draw_that_its_frames_and_columns_share(name):
    batch = one_batch({"a": RANDOM[name], "b": pw.PerWindow(RANDOM[name])})
    assert distinct(batch["a"]) > WINDOWS * 2 // 3
    assert torch.equal(batch["a"][:, 0], batch["a"][:, 1])
    assert torch.equal(batch["a"], batch["b"])
    assert torch.equal(one_batch({"a": pw.InWorkers(RANDOM[name])}, offsets=0)["a"], batch["a"][:, 0])


@pytest.mark.parametrize("package", [v1, v2])
def test_the_frames_of_a_window_share_the_weights_of_augmix(package):
    mixed = one_batch({"a": package.AugMix()})["a"]
    assert distinct(mixed) == WINDOWS
    assert torch.equal(mixed[:, 0], mixed[:, 1])


def test_a_pipeline_through_pillow_gets_single_pictures():
    steps = v1.Compose([v1.ToPILImage(), v1.RandomRotation(180), v1.ToTensor()])
    turned = one_batch({"a": steps}, offsets=0)["a"]
    assert (turned.shape, distinct(turned) > 20) == ((WINDOWS, 3, 12, 12), True)


def test_the_steps_of_a_list_draw_independently_and_those_of_a_dict_alike():
    across, down = v2.RandomHorizontalFlip(), v1.RandomVerticalFlip()
    for first, second in [(across, down), (pw.PerWindow(across), down), (across, pw.PerWindow(down))]:
        assert distinct(one_batch([{"a": first}, {"a": second}])["a"]) == 4
    assert distinct(one_batch([one_camera, across, {"a": down}])["a"]) == 4
    for steps in (
        [{"a": v2.RandomInvert(0)}, {"b": v2.RandomCrop(6), "a": v2.RandomCrop(6)}],
        [{"a": v2.Identity()}, {"a": across}, {"b": across}],
    ):
        batch = one_batch(steps)
        assert distinct(batch["a"]) > 1
        assert torch.equal(batch["a"], batch["b"])


def test_functions_keep_the_axis_of_the_windows_and_flattened_frames_their_draw():
    crop, expected = v2.RandomCrop(6), one_batch({"a": pw.PerWindow(v2.RandomCrop(6))})["a"]
    stacked = v2.Compose([crop, v2.Lambda(lambda x: x.flatten(1, 2))])
    assert torch.equal(one_batch({"a": stacked})["a"], expected.flatten(1, 2))
    assert torch.equal(one_batch([{"a": lambda x: x.flatten(0, 1)}, {"a": crop}])["a"], expected.flatten(0, 1))
    assert distinct(one_batch([{"a": lambda x: x[:7]}, {"a": v2.RandomRotation(180)}])["a"]) == 7
    ours = v2.Compose([crop, pw.ImageTransform(max_value=1)])
    assert torch.equal(one_batch({"a": ours})["a"], expected.float())


@pytest.mark.parametrize(
    "step", [v2.RandomHorizontalFlip(), TO_FLOAT, RANDOM["Compose"], RandomGain()], ids=lambda step: type(step).__name__
)
def test_a_step_of_the_whole_batch_changes_its_pictures_and_not_its_keys(step):
    batch, expected = one_batch([one_camera, step]), one_batch([one_camera, {"a": step}])
    assert (list(batch), plain(batch)) == (list(expected), plain(expected))
    with pytest.raises(pw.ArgumentError, match=r"only one of \['a', 'b'\]. Name the columns"):
        one_batch(step)


def test_a_function_of_the_dict_may_be_applied_at_random():
    batch = one_batch(v2.RandomApply([lambda batch: batch | {"a": 0 * batch["a"], "b": 0 * batch["b"]}]))
    assert (distinct(batch["a"]), torch.equal(batch["a"], batch["b"])) == (2, True)


def test_the_whole_batch_keeps_its_masks_and_all_that_is_no_picture():
    def typed(batch):
        extras = {
            "names": ["left", "right"],
            "weight": torch.tensor(2),
            "nested": {"labels": batch["label"]},
            "pair": (1, None),
        }
        return batch | {"a": tv_tensors.Video(batch["a"]), "b": tv_tensors.Mask(batch["b"])} | extras

    before = one_batch(typed)
    crops = one_batch({"a": v2.RandomCrop(6)})["a"]
    batch = one_batch([typed, v2.Compose([v2.RandomCrop(6), v2.RandomInvert(1)])])
    assert (type(batch["a"]), type(batch["b"])) == (tv_tensors.Video, tv_tensors.Mask)
    assert torch.equal(batch.pop("a"), 255 - crops)
    assert torch.equal(batch.pop("b"), crops)
    assert plain(batch) == plain({name: value for name, value in before.items() if name not in ("a", "b")})


@pytest.mark.parametrize("mix", [v2.MixUp(num_classes=WINDOWS), v2.CutMix(alpha=50.0, num_classes=WINDOWS)], ids=str)
def test_windows_are_mixed_with_each_other(mix):
    crop = v2.RandomCrop(8)
    alone = one_batch([one_camera, TO_FLOAT, mix], offsets=0)
    by_hand = one_batch([one_camera, TO_FLOAT, lambda b: mix({"a": b["a"], "label": b["label"]})], offsets=0)
    assert plain([alone["a"], alone["label"]]) == plain([by_hand["a"], by_hand["label"]])
    for steps in (
        v2.Compose([crop, TO_FLOAT, mix]),
        v2.Compose([crop, TO_FLOAT, v2.RandomChoice([mix, mix])]),
        v2.RandomApply([crop, TO_FLOAT, mix], p=1),
    ):
        batch = one_batch([one_camera, steps], offsets=0)
        assert (batch["label"] > 0).sum(1).tolist() == [2] * WINDOWS
        assert distinct(batch["a"]) > 16


@pytest.mark.parametrize("wrap", [v2.Lambda, lambda function: function], ids=["Lambda", "bare"])
def test_a_function_in_a_random_compose_can_mix_windows(wrap):
    crop, shifted = v2.RandomCrop(6), wrap(lambda x: x.roll(1, 0))
    assert torch.equal(one_batch({"a": v2.Compose([crop, shifted])})["a"], one_batch({"a": crop})["a"].roll(1, 0))


def test_layers_of_a_model_get_the_whole_batch():
    for chain, layer in [(nn.Sequential, nn.Flatten(0, 1)), (lambda *steps: v2.Compose(steps), nn.BatchNorm2d(3))]:
        sizes = []
        layer.register_forward_pre_hook(lambda layer, given, sizes=sizes: sizes.append(distinct(given[0])))
        one_batch({"a": chain(TO_FLOAT, v2.ColorJitter(0.5), layer)}, offsets=0)
        assert sizes == [WINDOWS]


def test_a_batch_has_one_size():
    steps = v2.Compose([v2.ColorJitter(0.5), v2.RandomResize(6, 30)])
    batches = [batch["a"] for batch in pw.WindowLoader(pictures({"a": steps}), 4)]
    assert len({batch.shape for batch in batches}) > 1
    assert sum(map(distinct, batches)) > 20
    with pytest.raises(pw.ArgumentError, match=r"column 'a'.*make no batch.*lambda x: transform\(x\)"):
        one_batch({"a": v2.RandomApply([v2.CenterCrop(6)])})


@pytest.mark.parametrize("package", [v1, v2])
def test_a_fixed_transform_is_called_once_for_the_batch(package):
    calls, resize = [], package.Resize(6)
    resize.register_forward_pre_hook(lambda *_: calls.append(1))
    steps = package.Compose([resize, package.ConvertImageDtype(torch.float32), package.Normalize([0.5], [0.5])])
    got = one_batch({"a": steps})["a"]
    assert len(calls) == 1
    assert torch.equal(got, steps(PICTURE).expand(WINDOWS, 2, -1, -1, -1))


@pytest.mark.parametrize("package", [v1, v2])
def test_what_counts_as_fixed_draws_nothing(package):
    given = {"Normalize": ([0.5], [0.5]), "LinearTransformation": (torch.eye(432), torch.zeros(432))}
    given |= dict.fromkeys(("CenterCrop", "FiveCrop", "TenCrop", "Pad", "Resize", "UniformTemporalSubsample"), (2,))
    given |= dict.fromkeys(("ConvertImageDtype", "ToDtype"), (torch.float16,))
    given |= dict.fromkeys(("Grayscale", "RGB", "ToImage", "ToPureTensor", "Identity"), ())
    assert set(given) <= torchvision_classes.FIXED
    before = torch.get_rng_state()
    for name in given.keys() & vars(package):
        getattr(package, name)(*given[name])(PICTURE[None] / 255)
    assert torch.equal(torch.get_rng_state(), before)


def test_any_world_size_and_a_resume_draw_the_same_and_leave_the_generators_alone():
    dataset = pictures([{"a": RANDOM["a function in a RandomApply"], "b": RANDOM["v1"]}, one_camera, v2.RandomCrop(8)])
    before = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    def make(**place):
        return pw.WindowLoader(dataset, global_batch_size=6, shuffle=True, **place)

    assert job(make, 1) == job(make, 2) == job(make, 6)
    assert_resumes(make, every=3)
    assert (torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()) == before


@pytest.mark.slow
def test_worker_processes_draw_the_same():
    steps = [{"a": RANDOM["Compose"]}, {"a": v1.RandomRotation(90)}]
    in_workers = [{"a": pw.InWorkers(step["a"])} for step in steps]
    (batch,) = pw.WindowLoader(pictures(in_workers), WINDOWS, num_workers=1, worker_type="process")
    assert torch.equal(batch["a"], one_batch(steps)["a"])


@pytest.mark.slow
def test_torchvision_is_not_needed():
    program = """
        import sys
        sys.modules["torchvision"] = None
        import torch, paimon_windows as pw

        steps = {"x": torch.nn.Sequential(torch.nn.Flatten(0))}
        dataset = pw.WindowDataset.from_tensors({"x": torch.arange(3)}, group_key=None, transform=steps)
        print(next(iter(pw.WindowLoader(dataset, 3)))["x"].tolist())
    """
    assert finish(code(program)) == "[0, 1, 2]\n"
