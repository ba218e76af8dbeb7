"""The manual's recipe for JAX. Orbax wants another fsspec, so CI runs this in an environment of its own."""

import gc
import importlib.util
import shutil

import numpy as np
import pytest
import torch

import paimon_windows as pw
from tests.support.isolation import run_isolated
from tests.support.manual import example
from tests.support.tables import Table, frame_schema, frames
from tests.test_docs import write_episodes

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not all(map(importlib.util.find_spec, ["jax", "orbax"])), reason="needs jax and orbax-checkpoint"
    ),
]
ON_THE_CPU = {"JAX_PLATFORMS": "cpu"}
WORKERS = [
    {"num_workers": 0},
    {"num_workers": 2, "worker_type": "thread"},
    {"num_workers": 1, "worker_type": "process"},
]


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    """The names that the script leaves behind."""
    write_episodes((folder := tmp_path_factory.mktemp("jax")) / "warehouse", range(2))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(*next(iter(ON_THE_CPU.items())))
        patch.chdir(folder)
        exec(example("# with_jax.py"), names := {})
    return names


@pytest.fixture(scope="module")
def large_frames(tmp_path_factory):
    """Four of them are large enough for the loader's pool of buffers."""
    table = Table(tmp_path_factory.mktemp("large"), frame_schema(blob=True)).write(frames([48, 48], size=(150, 160)))
    return pw.WindowDataset(table.path, columns=["image", "action"], aliases={"action": "state"})


@pytest.mark.parametrize("workers", WORKERS, ids=str)
def test_frames_reach_jax_without_a_copy_and_their_buffers_are_reused(recipe, large_frames, workers):
    addresses = []
    for batch in pw.WindowLoader(large_frames, 4, **workers):
        image = recipe["to_jax"](batch)["image"]
        assert image.shape == (4, 1, 150, 160, 3)
        assert image.unsafe_buffer_pointer() == batch["image"].data_ptr()
        addresses.append(image.unsafe_buffer_pointer())
    assert len(set(addresses)) < len(addresses) == 24


@pytest.mark.parametrize("workers", WORKERS[1:], ids=str)
def test_transformed_frames_need_no_copy_either(recipe, large_frames, workers):
    jax = recipe["jax"]
    for dtype, convert in [
        (torch.float32, lambda x: jax.device_put(x.numpy())),
        (torch.bfloat16, jax.dlpack.from_dlpack),
    ]:
        dataset = large_frames.with_transform({"image": pw.ImageTransform(layout="FHWC", dtype=dtype)})
        for batch in pw.WindowLoader(dataset, 16, **workers):
            assert convert(batch["image"]).unsafe_buffer_pointer() == batch["image"].data_ptr()


@pytest.mark.parametrize("workers", WORKERS, ids=str)
def test_no_buffer_is_reused_under_a_kept_array_or_a_queued_computation(recipe, large_frames, workers):
    jax, kept, results = recipe["jax"], [], []

    @jax.jit
    def late(image, busy):
        """Reads the image only after the loader has had time for further batches."""
        busy = jax.lax.fori_loop(0, 20, lambda _, x: jax.numpy.tanh(x @ x), busy)
        return image + busy[0, 0].astype(image.dtype), busy

    busy = jax.numpy.zeros((300, 300))
    for step, batch in enumerate(pw.WindowLoader(large_frames, 4, **workers)):
        image = recipe["to_jax"](batch)["image"]
        result, busy = late(image, busy)
        results.append(result)
        kept += [image] if step % 2 else []
        del batch, image
        gc.collect(0)
    expected = torch.stack([sample["image"] for sample in large_frames[:]]).movedim(-3, -1).unflatten(0, (24, 4))
    np.testing.assert_array_equal(np.stack(results), expected)
    np.testing.assert_array_equal(np.stack(kept), expected[1::2])


@pytest.mark.timeout(600)
def test_two_processes_resume_exactly_on_a_grown_table_also_as_one(tmp_path):
    write_episodes(tmp_path / "warehouse", range(8))
    (tmp_path / "with_jax.py").write_text(example("# with_jax.py"))

    def run(name, processes):
        run_isolated("-m", "tests.support.jax_job", name, processes, env=ON_THE_CPU, cwd=tmp_path)
        ranks = [torch.load(tmp_path / f"{name}-{rank}.pt") for rank in range(processes)]
        shutil.rmtree(tmp_path / "checkpoints/6")  # which leaves that of step 3, in the first epoch
        steps = zip(*(seen for seen, _ in ranks), strict=True)
        return [[window for batch in step for window in batch] for step in steps], ranks[0][1]

    unbroken, weights = run("unbroken", 2)
    assert len(unbroken) == 8
    assert len({window for step in unbroken[:4] for window in step}) == 4 * 64
    assert np.abs(weights).min() > 0
    write_episodes(tmp_path / "warehouse", range(8, 10))
    assert run("resumed", 2) == (unbroken[3:], weights)
    alone, alone_weights = run("alone", 1)
    assert alone == unbroken[3:]
    np.testing.assert_allclose(alone_weights, weights, atol=1e-6)
