"""A bug of ours comes out as itself: never as a bad file, and never as an episode that was left out."""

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
