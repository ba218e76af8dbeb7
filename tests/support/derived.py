"""Stores given values as derived columns or stored frames, without computing anything."""

import numpy as np
import pyarrow as pa

import paimon_windows as pw
from paimon_windows.media.pixels import UPRIGHT, shaped, to_jpeg
from paimon_windows.table.blobs.blob_writer import write_blob_file
from paimon_windows.table.derived_columns import DerivedValues
from paimon_windows.writing.commits.destination import Destination
from paimon_windows.writing.commits.open_table import OpenTable
from paimon_windows.writing.derived import columns
from paimon_windows.writing.derived.computed import Computed
from paimon_windows.writing.derived.landing import Landing


def opened(table, options=None):
    return OpenTable.open(Destination.of(table, None, options))


def computed_for(table, wanted, value_of, episodes=None, frames=None):
    """`value_of(column, episode, frame)` gives bytes for a BLOB column, and otherwise what Arrow takes."""
    found = []
    for each in table.contents.scan(["episode_index", "frame_index"], episodes):
        numbers, indices = np.asarray(each.rows["episode_index"]), np.asarray(each.rows["frame_index"])
        is_selected = each.is_selected & (frames is None or np.isin(indices, frames))
        for episode in np.unique(numbers[is_selected]).tolist():
            positions = np.flatnonzero(is_selected & (numbers == episode))
            values = {}
            for name, derivation in wanted.items():
                given = [value_of(name, episode, frame) for frame in indices[positions].tolist()]
                kind = columns.stored_type(derivation)
                values[name] = (
                    write_blob_file(table.table, given) if kind == pa.large_binary() else pa.array(given, kind)
                )
            row_ids = each.group.row_ids[positions[0] : positions[-1] + 1]
            found.append(Computed(episode, int(indices[positions[0]]), row_ids, values))
    return found


def store_values(table, name, value_of, dtype, shape=(), episodes=None, options=None):
    """`value_of(episode, frame)` is as for `computed_for`."""
    table, wanted = opened(table, options), {name: DerivedValues(dtype, tuple(shape), (), {}, "")}
    return Landing(table, wanted).land(computed_for(table, wanted, lambda _, *key: value_of(*key), episodes))


def store_frames(table, camera, decoder, episodes=None, options=None):
    """Returns the column's name."""
    plain = pw.EncodedImage(rotate=decoder.rotate)
    source = pw.Source(table, storage_options=options, episodes=episodes)
    jpegs = {}
    for sample in pw.WindowDataset(source, columns=[camera], decode={camera: plain}, cache=pw.Cache(max_bytes=0))[:]:
        key = int(sample["episode_index"]), int(sample["frame_index"])
        jpegs[key] = to_jpeg(shaped(sample[camera][0].permute(1, 2, 0).numpy(), decoder, UPRIGHT), decoder.quality)
    table = opened(table, options)
    name, derivation = columns.frames_column(table, camera, decoder)
    wanted = {name: derivation}
    Landing(table, wanted).land(computed_for(table, wanted, lambda _, *key: jpegs[key], episodes))
    return name
