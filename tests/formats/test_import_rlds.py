"""The manual's recipe for RLDS, on a dataset that TensorFlow Datasets has written. CI installs that for it."""

import importlib.util
import textwrap

import numpy as np
import pytest

import paimon_windows as pw
from tests.support.programs import ROOT, code, finish, start
from tests.support.tables import noise
from tests.test_docs import blocks

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not importlib.util.find_spec("tensorflow"), reason="needs TensorFlow"),
]
OFFLINE = {"NO_GCE_CHECK": "true"}
WRITER = """
    import numpy as np, tensorflow_datasets as tfds
    from tensorflow_datasets import features

    pictures = np.load("pictures.npy")

    class Cups(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            seen = {"image": features.Image(shape=(8, 12, 3)), "joints": features.Tensor(shape=(2,), dtype=np.float64)}
            step = {"observation": seen, "language_instruction": features.Text(), "is_last": np.bool_}
            episode = features.FeaturesDict({"steps": features.Dataset(step | {"reward": np.float32})})
            return tfds.core.DatasetInfo(builder=self, features=episode, disable_shuffling=True)

        def _split_generators(self, manager):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            for episode, task in enumerate(["öffne", "", "stack"]):
                yield episode, {"steps": [
                    {"observation": {"image": pictures[episode, frame], "joints": [episode, frame]},
                     "language_instruction": task, "is_last": frame == episode + 1, "reward": frame / 2}
                    for frame in range(episode + 2)
                ]}

    local = tfds.download.DownloadConfig(try_download_gcs=False, num_shards=2)
    Cups(data_dir="data").download_and_prepare(download_config=local)
"""


def test_the_recipe(tmp_path):
    np.save(tmp_path / "pictures.npy", pictures := noise(0, (3, 4, 8, 12, 3)))
    (tmp_path / "cups.py").write_text(textwrap.dedent(WRITER))
    finish(start("cups.py", cwd=tmp_path, env=OFFLINE))
    (recipe,) = (block for block in blocks(ROOT / "docs/importing.md", "python") if block.startswith("# rlds.py"))
    finish(code(recipe, "data/cups/1.0.0", "robots.db/cups", 15, cwd=tmp_path, env=OFFLINE))
    columns = ["observation.image", "observation.joints", "task", "is_last", "reward"]
    dataset = pw.WindowDataset(tmp_path / "robots.db/cups", columns=columns)
    assert (dataset.episode_lengths, dataset.fps) == ([2, 3, 4], 15)
    for sample in dataset[:]:
        episode, frame = sample["episode_index"], sample["frame_index"]
        assert np.array_equal(sample["observation.image"][0].permute(1, 2, 0), pictures[episode, frame])
        found = [
            sample["observation.joints"].tolist(),
            sample["task"],
            sample["is_last"].item(),
            sample["reward"].item(),
        ]
        assert found == [[[episode, frame]], [["öffne", "", "stack"][episode]], frame == episode + 1, frame / 2]
