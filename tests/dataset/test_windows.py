"""Which windows a dataset has, and what is in them."""

import pickle
import random
from functools import partial

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pypaimon.multimodal.table import MultimodalTable
from pypaimon.multimodal.window_transforms import images_to_tensor

import paimon_windows as pw
from paimon_windows.cache.store import resident
from tests.support.reference import assert_reads, plain, samples_of, windows
from tests.support.tables import Table, column_table, encode, frame, frame_schema, frames, noise, table_of

OFFSETS = st.lists(st.integers(-6, 6), min_size=1, max_size=4)
PADS = {"image": encode(noise(1)), "state": [-1.0, -2.0, -3.0], "reward": -5, "task": "nothing"}


@st.composite
def window_arguments(draw):
    names = draw(st.lists(st.sampled_from(list(PADS)), min_size=1, unique=True))
    return {
        "columns": names,
        "frame_offsets": draw(st.dictionaries(st.sampled_from(names), OFFSETS)),
        "stride": draw(st.integers(1, 4)),
        "boundary": draw(st.sampled_from(["drop", "pad"])),
        "pad_values": {name: PADS[name] for name in draw(st.sets(st.sampled_from(names)))},
    }


@pytest.fixture(scope="module")
def scattered(tmp_path_factory):
    """String keys, gaps, frames that start anywhere, and rows in no order."""
    rows = [frame(name, i) for name in ("b", "a/1", "é'", "Z") for i in (*range(-3, 11), *range(14, 14 + len(name)))]
    random.Random(0).shuffle(rows)
    return Table(tmp_path_factory.mktemp("t"), frame_schema(episode_index=pa.string())).write(rows, files=4)


@given(window_arguments())
def test_samples_equal_pypaimons_index_for_index(robot, arguments):
    decoders = {"image": partial(images_to_tensor, return_uint8=True)} if "image" in arguments["columns"] else None
    query = MultimodalTable(robot.catalog, robot.name, robot.paimon).scan()
    theirs = query.to_contiguous_window_dataset(**arguments, column_transforms=decoders)
    if len(theirs):
        assert plain(pw.WindowDataset(robot.path, **arguments)[:]) == plain(theirs[:])
    else:
        with pytest.raises(pw.ArgumentError, match="No window fits"):
            pw.WindowDataset(robot.path, **arguments)


@given(window_arguments())
def test_rows_in_any_order_with_gaps_and_string_keys(scattered, arguments):
    if windows(scattered.rows, **arguments):
        assert_reads(scattered.path, scattered.rows, gaps="split", **arguments)


def test_numbers_too_large_to_stay_resident_read_the_same(scattered, monkeypatch):
    monkeypatch.setattr(resident, "RESIDENT_BYTES", 0)
    assert_reads(scattered.path, scattered.rows, gaps="split", frame_offsets={"state": [2, -1, 2]}, boundary="pad")


def test_a_sample_has_stored_dtypes_and_a_frame_axis(robot):
    sample = pw.WindowDataset(robot.path, frame_offsets={"state": range(3)})[0]
    forms = {name: (v.dtype, tuple(v.shape)) if isinstance(v, torch.Tensor) else v for name, v in sample.items()}
    assert forms == {
        "episode_index": 0,
        "frame_index": 0,
        "image": (torch.uint8, (1, 3, 6, 8)),
        "state": (torch.float32, (3, 3)),
        "reward": (torch.int16, (1,)),
        "task": ["task 0 v0"],
        **{f"{name}_is_pad": (torch.bool, (3 if name == "state" else 1,)) for name in PADS},
    }


def test_arguments_work_however_they_are_spelled(robot):
    expected = windows(robot.rows, ["state"], {"state": [-1, 0, 1]})
    for arguments in (
        {"columns": "state", "frame_offsets": {"state": np.arange(-1, 2)}, "stride": np.int64(1)},
        {"columns": ("state",), "frame_offsets": {"state": torch.arange(-1, 2)}},
        {"columns": iter(["state"]), "frame_offsets": {"state": (i for i in (-1, 0, 1))}},
        {"columns": {"state"}, "delta_timestamps": {"state": [-0.0333, 0, 1 / 30]}, "fps": 30},
        {"columns": ["state"], "delta_timestamps": {"state": torch.tensor([-0.1, 0, 0.1])}, "fps": 10.0},
    ):
        assert plain(pw.WindowDataset(robot.path, **arguments)[:]) == expected


def test_indexing_follows_python(robot):
    dataset, expected = pw.WindowDataset(robot.path), windows(robot.rows)
    assert plain(dataset.__getitems__([3, -1, 3, np.int64(0)])) == [expected[i] for i in (3, -1, 3, 0)]
    assert plain(list(pickle.loads(pickle.dumps(dataset)))) == expected
    with pytest.raises(IndexError, match="no window 53: the dataset has 53"):
        dataset[53]


def test_a_pad_value_is_broadcast(robot):
    offsets = {"image": [-1], "state": [-1]}
    sample = pw.WindowDataset(robot.path, frame_offsets=offsets, boundary="pad", pad_values={"image": 9, "state": 0})[0]
    assert sample["image"].unique().tolist() == [9]
    assert sample["state"].tolist() == [[0, 0, 0]]


def test_boundary_error_names_the_first_incomplete_window(robot):
    with pytest.raises(pw.DataError, match="episode_index=0, frame_index=7: the window anchored here is incomplete"):
        pw.WindowDataset(robot.path, frame_offsets={"state": range(3)}, boundary="error")
    source = pw.Source(robot.path, episodes=[0, 1, 2])
    assert len(pw.WindowDataset(source, frame_offsets={"state": range(3)}, stride=3, boundary="error")) == 8


def test_a_subset_of_episodes_has_the_windows_of_the_whole_table(robot):
    source, rows = pw.Source(robot.path, episodes=np.array([5, 1, 5])), robot.rows
    kept = [row for row in rows if row["episode_index"] in (1, 5)]
    assert assert_reads(source, kept, frame_offsets={"state": [-2, 2]}, boundary="pad").episodes == [1, 5]


@pytest.mark.parametrize("where", [None, "reward > 30"])
def test_without_a_group_key_each_row_is_a_sample(robot, where):
    dataset = pw.WindowDataset(pw.Source(robot.path, where=where), group_key=None, stride=2)
    rows = [row for row in robot.rows if not where or row["reward"] > 30][::2]
    assert [sample["state"].tolist() for sample in dataset] == [[row["state"]] for row in rows]
    seen = [state for batch in pw.WindowLoader(dataset, 4, shuffle=True) for state in batch["state"][:, 0].tolist()]
    assert sorted(seen) == sorted(row["state"] for row in rows)


def test_nested_lists_keep_their_shape(tmp_path):
    values = np.arange(5 * 2 * 3).reshape(5, 2, 3)
    table = column_table(tmp_path, values.tolist(), pa.list_(pa.list_(pa.int32())))
    sample = pw.WindowDataset(table.path, frame_offsets={"x": range(5)})[0]
    assert sample["x"].dtype == torch.int32
    assert sample["x"].tolist() == values.tolist()


@pytest.mark.parametrize("resident_bytes", [0, 2**20])
@pytest.mark.parametrize(
    ("good", "bad", "cause"),
    [
        (1.5, None, "is null"),
        ([1.0, 2.0], None, "is null"),
        ([1.0, 2.0], [1.0, None], "holds a null"),
        ([1.0, 2.0], [], "ragged: it has 0 entries"),
        ([[1.0], [2.0]], [[1.0, 2.0], []], "ragged: it has 2 entries along axis 1"),
        ([[1.0], [2.0]], [[1.0], None], "holds a null"),
    ],
)
def test_nulls_and_ragged_lists_name_their_row(tmp_path, monkeypatch, resident_bytes, good, bad, cause):
    monkeypatch.setattr(resident, "RESIDENT_BYTES", resident_bytes)
    dataset = pw.WindowDataset(column_table(tmp_path, [good, bad, good], pa.array([good]).type).path)
    assert [dataset[i]["x"].tolist() for i in (0, 2)] == [[good], [good]]
    with pytest.raises(pw.DataError, match=f"'x' at episode_index=7, frame_index=101: .*{cause}") as caught:
        dataset[1]
    assert (caught.value.column, caught.value.group, caught.value.frame) == ("x", 7, 101)


def test_a_null_first_row_fails_only_its_own_window(tmp_path):
    dataset = pw.WindowDataset(column_table(tmp_path, [None, [1, 2]], pa.list_(pa.int8())).path)
    assert dataset[1]["x"].tolist() == [[1, 2]]
    with pytest.raises(pw.DataError, match="frame_index=100"):
        dataset[0]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([frame(3, 0), frame(3, 1), frame(3, 4)], 'episode_index=3, frame_index=2: .*frame 1 .*frame 4.*gaps="split"'),
        ([*frames([5]), frame(0, 2)], "episode_index=0, frame_index=2: this frame is stored more than once"),
        ([frame(0, 0), {**frame(0, 1), "episode_index": None}], "'episode_index' is null at .*frame_index=1"),
        ([frame(0, 0), {**frame(0, 1), "frame_index": None}], "'frame_index' is null at episode_index=0"),
    ],
)
def test_bad_keys_are_refused_at_construction(tmp_path, rows, message):
    with pytest.raises(pw.DataError, match=message):
        pw.WindowDataset(Table(tmp_path).write(rows, files=2).path)


def test_duplicates_are_an_error_even_when_gaps_split(tmp_path):
    with pytest.raises(pw.DataError, match="more than once"):
        pw.WindowDataset(Table(tmp_path).write(frames([3]) * 2).path, gaps="split")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"columns": ["imgae"]}, "Did you mean 'image'"),
        ({"columns": []}, "no column to read"),
        ({"columns": ["state", "state"]}, "twice"),
        ({"columns": ["frame_index"]}, "is a key"),
        ({"group_key": "episode"}, "Did you mean 'episode_index'.*group_key=None"),
        ({"order_key": "task"}, "order_key 'task' has the type string"),
        ({"group_key": "state"}, "integers or strings"),
        ({"frame_offsets": {"State": [0]}}, "Did you mean 'state'"),
        ({"frame_offsets": [0, 1]}, "must be a dict"),
        ({"frame_offsets": {"state": {0: 1}}}, r"such as \[-1, 0\] or range\(16\)"),
        ({"frame_offsets": {"state": [0.5]}}, "must be an integer"),
        ({"frame_offsets": {"state": []}}, "from 1 to 100,000"),
        ({"frame_offsets": {"state": range(10**18)}}, "from 1 to 100,000"),
        ({"frame_offsets": {"state": [10**30]}}, "at most 1,000,000,000"),
        ({"frame_offsets": {"state": range(14)}}, "longest unbroken episode has 13 frames"),
        ({"frame_offsets": {"state": [1]}, "group_key": None}, "can be no offsets"),
        ({"delta_timestamps": {"state": [0]}}, "positive fps"),
        ({"delta_timestamps": {"state": [0.05]}, "fps": 30}, "multiple of 1/fps"),
        ({"delta_timestamps": {}, "frame_offsets": {}, "fps": 1}, "not both"),
        ({"fps": 30}, "only used with delta_timestamps"),
        ({"stride": 0}, "at least 1"),
        ({"boundary": "clamp"}, "'drop', 'pad', 'error'"),
        ({"boundary": "pad", "pad_values": {"reward": 0.5}}, "no frame of int16"),
        ({"boundary": "pad", "pad_values": {"image": -1}}, "no frame of uint8"),
        ({"boundary": "pad", "pad_values": {"state": [0, 0]}}, r"no frame of float32 \(3,\)"),
        ({"boundary": "pad", "pad_values": {"state": None}}, "no frame of"),
        ({"decode": {"state": bytes}}, "not a binary column"),
        ({"decode": {"image": pw.EncodedImage}}, "must be EncodedImage"),
        ({"transform": {"image": pw.ImageTransform}}, "must be a callable"),
        ({"transform": pw.ImageTransform()}, "must be a dict"),
        ({"cache": "/tmp"}, "must be a Cache"),
    ],
)
def test_bad_arguments_name_their_cause(robot, arguments, message):
    with pytest.raises(pw.ArgumentError, match=message):
        pw.WindowDataset(robot.path, **arguments)


def test_a_column_may_not_shadow_a_mask(tmp_path):
    table = Table(tmp_path, frame_schema(state_is_pad=pa.bool_())).write(frames([2]))
    with pytest.raises(pw.ArgumentError, match="'state_is_pad' has the name of a mask"):
        pw.WindowDataset(table.path)


def test_a_column_of_numbers_too_large_to_hold_is_read_through_chunks_that_make_way(tmp_path, monkeypatch):
    monkeypatch.setattr(resident, "RESIDENT_BYTES", 16 * 256 * 8)
    monkeypatch.setattr(resident, "_LEAST_CHUNKS", 16)
    rows = [{"episode_index": n // 70, "frame_index": n % 70, "x": n} for n in range(7000)]
    filled, fill = [], resident._RecentChunks._fill
    monkeypatch.setattr(resident._RecentChunks, "_fill", lambda *given: filled.append(given[1]) or fill(*given))
    dataset = pw.WindowDataset(table_of(tmp_path, "t", rows, files=3).path, frame_offsets={"x": [0, 9]})
    samples = samples_of(pw.WindowLoader(dataset, 2, shuffle=True, num_workers=2))
    assert sorted(sample["x"] for sample in samples) == [[n, n + 9] for n in range(7000) if n % 70 < 61]
    assert len(filled) > 3 * len(set(filled)) > 16
