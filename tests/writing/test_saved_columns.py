"""A saved table with stored frames and derived columns reads whole, and takes every change.

`tests/tables/derived-1.zip` has takes 0 to 3, of which the first three share a file group. `fill` has run on episodes 0
and 2, so that blank files stand for episode 1, and the pin "run" was made after that.
"""

import zipfile

import pytest
import torch

import paimon_windows as pw
from tests.support.episodes import assert_whole, record, shade
from tests.support.programs import ROOT
from tests.support.second_reader import assert_rust_reads_the_same

SMALL = {"top": pw.EncodedImage(size=(8, 16), quality=90)}
NAMES = ["score", "corners", "caption", "latent", "mask", "note"]  # the last three are BLOBs


def values_of(batch):
    score = 10 * batch["state"][:, 0] + batch["state"][:, 1]
    return {
        "score": score.half(),
        "corners": (score[:, None, None] + torch.arange(6).reshape(2, 3)).bfloat16(),
        "caption": [f"at {each}" for each in score.tolist()],
        "latent": (score[:, None] + torch.arange(70)).bfloat16(),
        "mask": (score[:, None, None] + torch.arange(144).reshape(9, 16)).to(torch.uint8),
        "note": [b"x" * int(each) for each in score.tolist()],
    }


def fill(table, **arguments):
    """Returns the episodes that each call has computed."""
    calls = [
        pw.materialize(table, SMALL, **arguments),
        pw.derive(table, NAMES, values_of, columns=["state", "top"], decode=SMALL, version="v1", **arguments),
        pw.derive(table, "doubled", lambda batch: 2 * batch["score"], columns="score", **arguments),
    ]
    return [each.episodes for each in calls]


def filled_episodes(table, **version):
    """Those with values, which are checked. Their frames, and no others, are read as stored ones."""

    def read(columns, **arguments):
        source = pw.Source(table, **version, where=arguments.pop("where", None))
        dataset = pw.WindowDataset(source, columns=columns, frame_offsets=dict.fromkeys(columns, 0), **arguments)
        loader = pw.WindowLoader(dataset, len(dataset), num_workers=0)
        (batch,) = loader
        return batch, loader.report().frames_stored

    batch, _ = read(["state", "doubled", *NAMES], where="latent IS NOT NULL")
    for name, expected in (values_of(batch) | {"doubled": 2 * batch["score"]}).items():
        if isinstance(expected, list):
            assert batch[name] == expected
        else:
            torch.testing.assert_close(batch[name], expected, rtol=0, atol=0)

    pictures, frames_stored = read(["state", "top"], decode=SMALL)
    for picture, key in zip(pictures["top"], pictures["state"].tolist(), strict=True):
        assert abs(picture.float().mean() - shade(*key)) < 4
    assert frames_stored == len(batch["state"])
    return batch["episode_index"].unique().tolist()


@pytest.fixture
def saved(tmp_path):
    zipfile.ZipFile(ROOT / "tests/tables/derived-1.zip").extractall(tmp_path)
    return tmp_path / "robots.db/arm"


def test_it_reads_whole_and_the_same_calls_catch_up(saved):
    endings = {path.name.rpartition("-")[2] for path in saved.glob("bucket-0/*.blob")}
    assert endings == {"full1.blob", "blank1.blob"}
    assert filled_episodes(saved) == [0, 2]
    assert fill(saved) == [[1, 3]] * 3
    assert filled_episodes(saved) == [0, 1, 2, 3]


@pytest.mark.slow
def test_it_takes_every_change(saved):
    record(saved, [4])
    pw.set_labels(saved, {"episode_index": [1], "success": [True]})
    pw.delete_episodes(saved, [0])
    pw.compact(saved)
    pw.expire(saved, older_than="0s")
    assert filled_episodes(saved) == [2]
    assert_rust_reads_the_same(saved)

    assert fill(saved) == [[1, 3, 4]] * 3
    assert filled_episodes(saved) == [1, 2, 3, 4]
    pw.drop_columns(saved, ["top_8x16_q90", "doubled", *NAMES])
    pw.expire(saved, older_than="0s")
    assert_whole(saved, {number: number for number in (1, 2, 3, 4)})
    assert_rust_reads_the_same(saved)
    assert filled_episodes(saved, pin="run") == [0, 2]
