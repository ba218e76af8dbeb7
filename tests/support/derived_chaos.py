"""The part of `write_chaos` that derives, stores frames and drops both, and the model of what that leaves."""

import io
from collections import Counter
from contextlib import suppress

import numpy as np
from PIL import Image
from pypaimon.table.file_store_table import FileStoreTable

import paimon_windows as pw
from tests.support.episodes import shade

FRAMES = "top_8x16_q95"
COLUMNS = ("latent", "reach", FRAMES)


def derive(table, place, say, rank, world_size):
    """Says which episodes the function got."""
    calls = []

    def function(batch):
        calls.append(int(batch["episode_index"][0]))
        state = batch["state"].numpy()
        return {"latent": np.tile(state, 20), "reach": state.sum(1)}

    ranks = {"rank": rank, "world_size": world_size}
    pw.derive(table, ["latent", "reach"], function, columns=["state"], batch_size=None, **ranks, **place)
    say(calls)


def materialize(table, place, say):
    say(pw.materialize(table, {"top": pw.EncodedImage(size=(8, 16), quality=95)}, **place).episodes)


def drop(table, place, say, names):
    say(pw.drop_columns(table, names, **place))


def _is_right(name, value, take, frame):
    if name == "latent":
        return value == np.float32([take, frame] * 20).tobytes()
    if name == "reach":
        return value == take + frame
    return abs(np.mean(Image.open(io.BytesIO(value))) - shade(take, frame)) < 3


class DerivedModel:
    def __init__(self, table, place):
        self._table, self._options = table, place["storage_options"]
        self._having = {}  # the episodes with values, by column
        self.counts = Counter()

    def drops(self, rng):
        """At most one actor."""
        names = rng.choice([["latent", "reach"], [FRAMES]])
        return [(drop, names)] if self._having.keys() >= set(names) else []

    def repeat_failed_drops(self, actors, results):
        """As their user would. Until then, pypaimon cannot read a table whose schema has lost a column of its files."""
        for (_, _, work, *arguments), (answer, _) in zip(actors, results, strict=True):
            if work is drop and answer is None:
                with suppress(pw.ArgumentError):  # it has landed after all
                    pw.drop_columns(self._table, arguments[0], storage_options=self._options)

    def _read(self):
        """By pypaimon. Each value is that of its own take and frame, and an episode has all its values or none."""
        paimon = FileStoreTable.from_path(self._table, self._options).copy({"blob-as-descriptor": "false"})
        names = [name for name in COLUMNS if name in paimon.field_names]
        builder = paimon.new_read_builder().with_projection(["episode_index", "frame_index", "take", *names])
        rows = builder.new_read().to_arrow(builder.new_scan().plan().splits()).to_pylist()
        having = {name: {row["episode_index"] for row in rows if row[name] is not None} for name in names}
        for name in names:
            for row in (row for row in rows if row["episode_index"] in having[name]):
                assert row[name] is not None and _is_right(name, row[name], row["take"], row["frame_index"]), row
        return having

    def check(self, actors, results, episodes_before, episodes_now):
        having = self._read()
        staying = episodes_before.keys() & episodes_now.keys()
        doomed = set()
        for (_, _, work, *arguments), (answer, _) in zip(actors, results, strict=True):
            if work is drop:
                doomed.update(arguments[0])
                assert answer is None or having.keys().isdisjoint(arguments[0])
            elif work is derive and answer is not None:
                rank, world_size = arguments
                share = {number for number in staying if number % world_size == rank}
                self._require_done("latent", share, answer, having)
                self.counts["derived"] += len(answer)
            elif work is materialize and answer is not None:
                self._require_done(FRAMES, staying, answer, having)
                self.counts["stored"] += len(answer)

        assert having.get("latent") == having.get("reach")
        for name, episodes in self._having.items():
            assert (name in doomed and name not in having) or having[name] >= episodes & staying
        self._having = having

    def _require_done(self, name, wanted, computed, having):
        """All that was wanted is there, and nothing was computed twice."""
        assert having.get(name, set()) >= wanted
        assert len(set(computed)) == len(computed) and self._having.get(name, set()).isdisjoint(computed)
