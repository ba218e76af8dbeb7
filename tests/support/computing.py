"""For the tests of `derive` and `materialize`: a function that notes its calls, and pypaimon's reading of columns."""

import numpy as np
from pypaimon.table.file_store_table import FileStoreTable

import paimon_windows as pw

WIDTH = 40  # of a latent, which so is a BLOB


class Model:
    """Its values tell their take and frame. `at` has, by episode and first frame, what to do before that batch."""

    def __init__(self, at=None):
        self.batches, self.at = [], at or {}

    def __call__(self, batch):
        (episode,) = set(batch["episode_index"].tolist())
        frames = batch["frame_index"].tolist()
        self.at.get((episode, frames[0]), lambda: None)()
        self.batches.append((episode, frames))
        score = 100 * batch["state"][:, 0] + batch["state"][:, 1]
        return {"score": score, "latent": score[:, None].expand(-1, WIDTH)}

    @property
    def frames(self):
        return [(episode, frame) for episode, frames in self.batches for frame in frames]

    def derive(self, table, **arguments):
        return pw.derive(table, ["score", "latent"], self, **{"columns": ["state"]} | arguments)


def stored(table, *columns, options=None):
    """By episode and frame, the values of those columns."""
    builder = FileStoreTable.from_path(str(table), options).copy({"blob-as-descriptor": "false"}).new_read_builder()
    builder = builder.with_projection(["episode_index", "frame_index", *columns])
    rows = builder.new_read().to_arrow(builder.new_scan().plan().splits()).to_pylist()
    return {(row["episode_index"], row["frame_index"]): [row[name] for name in columns] for row in rows}


def derived_frames(table, options=None):
    """Those that have `Model`'s values, which are checked."""
    found = []
    for key, ((take, frame), score, latent) in stored(table, "state", "score", "latent", options=options).items():
        if (score, latent) != (None, None):
            assert score == 100 * take + frame, key
            assert latent == np.full(WIDTH, score, "<f4").tobytes(), key
            found.append(key)
    return sorted(found)


def frames_of(episodes, length):
    return [(episode, frame) for episode in episodes for frame in range(length)]


def data_files(table):
    return {path.name: path.stat().st_size for path in (table / "bucket-0").iterdir()}
