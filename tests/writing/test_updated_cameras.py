"""Stored frames never outlive an update of their camera, whether that is a BLOB or an ordinary column."""

from dataclasses import replace

import pyarrow as pa
import pytest

import paimon_windows as pw
from paimon_windows.table.paimon.outdated_frames import outdated_files
from paimon_windows.writing.derived.landing import Landing
from tests.support.derived import opened
from tests.support.remains import holding
from tests.support.second_reader import assert_rust_reads_the_same
from tests.support.tables import EVOLVING, Table, encode, frames, noise

SMALL = pw.EncodedImage(size=(8, 12), quality=90)
EDITABLE = EVOLVING | {"deletion-vectors.enabled": "true", "blob-as-descriptor": "true"}
NEW = [encode(noise(number)) for number in range(4)]


@pytest.fixture(params=["blob", "inline"])
def table(request, tmp_path):
    """Two episodes in one group."""
    return Table(tmp_path, blob=request.param == "blob", options=EDITABLE).write(frames([2, 2]))


def store(table, **selection):
    return pw.materialize(table.path, {"image": SMALL}, **selection).episodes


def frames_stored(table):
    """Also checks the pixels, against the images that the table was last given."""
    dataset = pw.WindowDataset(table.path, columns=["image"], decode={"image": SMALL}, cache=pw.Cache(max_bytes=0))
    data = {key: [row[key] for row in table.rows] for key in ("episode_index", "frame_index", "image")}
    expected = pw.WindowDataset.from_tensors(data, columns=["image"], decode={"image": SMALL})
    loader = pw.WindowLoader(dataset, len(dataset), num_workers=0)
    (batch,) = loader
    assert batch["image"].tolist() == [sample["image"].tolist() for sample in expected[:]]
    return loader.report().frames_stored


def test_materialize_stores_the_frames_of_an_updated_camera_again(table):
    assert store(table) == [0, 1]
    table.rewrite("image", NEW)
    assert frames_stored(table) == 0
    assert store(table, where="episode_index = 0 AND frame_index = 0") == [0]
    assert frames_stored(table) == 1
    assert store(table) == [0, 1]
    assert frames_stored(table) == 4
    assert store(table) == []


def test_compact_hides_no_update_and_invents_none(table):
    store(table)
    table.rewrite("image", NEW)
    pw.compact(table.path)
    assert frames_stored(table) == 0
    store(table)
    table.write(frames([2], first=2))
    pw.compact(table.path)
    assert frames_stored(table) == 4
    assert len(assert_rust_reads_the_same(table.path)) == 6


def test_frames_do_not_land_after_an_update_of_their_camera(table, monkeypatch):
    land = Landing.land

    def after_an_update(landing, computed):
        monkeypatch.undo()
        table.rewrite("image", NEW)
        pw.compact(table.path)
        return land(landing, computed)

    monkeypatch.setattr(Landing, "land", after_an_update)
    with pytest.raises(pw.TableError, match="updated while its frames were being stored"):
        store(table)
    assert frames_stored(table) == 0


def test_a_label_does_not_replace_pictures_that_have_stored_frames(tmp_path):
    table = Table(tmp_path, options=EDITABLE).write(frames([2]))
    store(table)
    with pytest.raises(pw.ArgumentError, match="has stored frames of 'image'"):
        pw.set_labels(table.path, pa.table({"episode_index": [0], "image": NEW[:1]}))


def test_only_a_merged_file_passes_for_an_update_by_itself(tmp_path):
    table = Table(tmp_path, blob=True, options=EDITABLE | {"blob.target-file-size": "500 b"}).write(frames([12]))
    store(table)
    contents = opened(table.path).contents
    (group,) = contents.groups()
    stored, camera = (contents.side_files(group, name) for name in ("image_8x12_q90", "image"))
    assert camera[-1].max_sequence_number > stored[0].max_sequence_number  # as pypaimon counts rows there
    assert outdated_files(stored, camera) == []
    merged = replace(camera[0], row_count=12, file_source=1, min_sequence_number=1, max_sequence_number=3)
    assert outdated_files(stored, [merged]) == stored


def test_forgetting_an_episode_keeps_an_update_on_top_and_takes_both_of_its_pictures(table, tmp_path):
    old = [row["image"] for row in table.rows]
    table.rewrite("image", NEW)
    store(table)
    pw.delete_episodes(table.path, [0])
    table.rows = table.rows[2:]
    pw.compact(table.path)
    pw.expire(table.path, older_than="0s")
    assert frames_stored(table) == 2
    assert_rust_reads_the_same(table.path)
    for gone in (*old[:2], *NEW[:2]):
        assert holding(tmp_path, gone, repr(gone)) == {}
