"""A bug of ours comes out as itself: never as a bad file, and never as an episode that was left out."""

import sqlite3
from contextlib import closing

import h5py
import numpy as np
import pytest
import zarr

import paimon_windows as pw
from tests.formats.test_import_rosbag import robot

ACTIONS = np.ones((4, 2), np.float32)


def import_hdf5(folder):
    with h5py.File(folder / "episode.hdf5", "w") as file:
        file["action"] = ACTIONS
        file.attrs["sim"] = True
    pw.import_hdf5(folder / "episode.hdf5", folder / "table", on_error="skip")


def import_zarr(folder):
    root = zarr.open_group(folder / "buffer.zarr", mode="w")
    root.create_array("data/action", data=ACTIONS)
    root.create_array("meta/episode_ends", data=np.array([2, 4]))
    pw.import_zarr(folder / "buffer.zarr", folder / "table", on_error="skip")


def import_bag(folder):
    robot().write(folder / "bags" / "take")
    pw.import_rosbag(folder / "bags", folder / "table", on_error="skip")


@pytest.mark.parametrize("kind", [KeyError, ValueError])
@pytest.mark.parametrize(
    ("run", "place"),
    [
        (import_hdf5, "arrays.files.episodes_in"),
        (import_hdf5, "arrays.hdf5._stored_chunks"),
        (import_hdf5, "arrays.layout.content_of"),
        (import_hdf5, "arrays.recording.ArrayInput._refuse_blank_ends"),
        (import_hdf5, "arrays.columns.Content.convert"),
        (import_zarr, "arrays.zarr.ZarrTree._note_chunk"),
        (import_zarr, "arrays.tree.Array.whole"),
        (import_zarr, "arrays.tree.Array.read"),
        (import_bag, "rosbag.containers.BagChannel"),
        (import_bag, "rosbag.catalogue.message_type"),
        (import_bag, "rosbag.recording.names_field"),
        (import_bag, "rosbag.joints.Joints.ordered"),
        (import_bag, "rosbag.pictures._pixels"),
    ],
)
def test_a_planted_bug_comes_out_as_itself(tmp_path, monkeypatch, run, place, kind):
    def bug(*arguments, **options):
        raise kind("planted")

    monkeypatch.setattr(f"paimon_windows.formats.{place}", bug)
    with pytest.raises(kind, match="planted") as caught:
        run(tmp_path)
    assert type(caught.value) is kind


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("UPDATE messages SET data = 7", "holds no bytes"),
        ("UPDATE messages SET timestamp = 'noon'", "its time is no integer"),
        ("UPDATE topics SET type = x'ff'", "that is no text"),
        (
            "UPDATE message_definitions SET encoded_message_definition = "
            "replace(encoded_message_definition, 'uint32 step', 'uint32 stride')",
            "lacks the field 'step'",
        ),
    ],
)
def test_a_bag_that_would_trip_our_code_is_still_a_bad_file(tmp_path, change, cause):
    robot("db3").write(tmp_path / "bags" / "take")
    (database,) = tmp_path.rglob("*.db3")
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute(change)
    with pytest.raises(pw.DataError, match=cause):
        pw.import_rosbag(tmp_path / "bags", tmp_path / "table")
