"""The scan gives a stream's value at each frame's time as a dataset does, and a null where that pads."""

import math

import pyarrow as pa
import pytest

import paimon_windows as pw
from paimon_windows.plan.matching import MATCHES
from paimon_windows.table.scan.episodes import Selection
from tests.dataset.test_streams import STORAGE_ORDERS, recording
from tests.support.bags import Bag
from tests.support.reference import matched
from tests.support.tables import noise, table_of


def scanned(source, column, time_key="t", time_unit="ns"):
    """The value of each frame, in order."""
    selection = Selection(source, time_key, time_unit)
    values = []
    for _, rows in selection.read(selection.episodes(), [column]):
        assert rows[column].type == selection.types[column]
        values += rows[column].to_pylist()
    return values


@pytest.fixture(scope="module")
def bags(tmp_path_factory):
    """A camera at 10 Hz. In the first bag the joints start late and fall silent for a while, and the last has none."""
    folder = tmp_path_factory.mktemp("bags")
    joint_times = [[*range(152, 600, 10), *range(1002, 1400, 10)], range(3, 1400, 7), []]
    for number, times in enumerate(joint_times):
        bag = Bag()
        for frame in range(16):
            bag.picture("/camera", 100 * frame + 9, 100 * frame + 5, noise(frame), "rgb8")
        for time in times:
            bag.joints("/joints", time + 1, time, {"pan": math.sin(time), "lift": number + time / 3})
        bag.write(folder / "bags" / f"take_{number}")
    return pw.import_rosbag(folder / "bags", folder / "robots.db/arm", clock="/camera").table


@pytest.mark.parametrize("match", MATCHES)
def test_a_bags_joints_are_those_of_a_dataset(bags, match):
    column = "joints/position"
    join = pw.Join(f"{bags}__topic_joints", "bag_id", columns=column, time_key="time_ns", time_unit="ns", match=match)
    source = pw.Source(bags, join=join)
    dataset = pw.WindowDataset(source, columns=[column], time_key="time_ns", time_unit="ns")
    expected = []
    for sample in dataset[:]:
        is_pad = sample[f"{column}_is_pad"].item()
        expected.append(None if is_pad else sample[column][0].tolist())

    assert expected[7:9] == [None, None]  # stale
    assert expected[32:] == [None] * 16
    assert None not in expected[2:6] + expected[16:30]
    assert scanned(source, column, "time_ns") == expected


@pytest.mark.parametrize(
    ("order", "match"), [("by time", "previous"), ("in files that overlap", "linear"), ("at random", "nearest")]
)
def test_samples_in_any_order_match_the_reference(tmp_path, monkeypatch, order, match):
    frames, joints = recording(tmp_path, 0, STORAGE_ORDERS[order])
    monkeypatch.setattr("paimon_windows.table.snapshot.BATCH_BYTES", 4000)  # so that a split has several batches
    join = pw.Join(joints.path, "episode_index", time_key="at", time_unit="ns", match=match, tolerance=0.004)
    expected = []
    for row in frames.rows:
        samples = [(each["at"], each["q"]) for each in joints.rows if each["episode_index"] == row["episode_index"]]
        value, is_pad = matched(samples, row["t"], match, 4e6, row["t"])
        expected.append(None if is_pad else value)
    assert 20 < expected.count(None) < 130
    assert scanned(pw.Source(frames.path, join=join), "q") == pytest.approx(expected, abs=1e-12)


def joined(folder, times, values, kind, **options):
    """One episode with frames at those times, and a stream with a value every 10 ns."""
    frames = [{"episode_index": 0, "frame_index": frame, "t": time} for frame, time in enumerate(times)]
    samples = [{"episode_index": 0, "at": 10 * number, "q": value} for number, value in enumerate(values)]
    stream = table_of(folder, "stream", samples, q=kind)
    join = pw.Join(stream.path, "episode_index", time_key="at", time_unit="ns", **options)
    return pw.Source(table_of(folder, "frames", frames).path, join=join)


def test_what_is_null_in_a_neighbouring_sample_is_null_between_them(tmp_path):
    values = [[0.0, 0.0], [10.0, None], None, [1.0, 1.0]]
    source = joined(tmp_path, [0, 5, 10, 15, 30], values, pa.list_(pa.float32()), match="linear")
    assert scanned(source, "q") == [[0, 0], [5, None], [10, None], None, [1, 1]]


@pytest.mark.parametrize(
    ("times", "values", "kind", "error", "message"),
    [
        ([5], [1, 2], pa.int32(), pw.ArgumentError, "is for floating point"),
        ([5], [[1.0], [1.0, 2.0]], pa.list_(pa.float64()), pw.DataError, "differ in length"),
        ([5, None], [1.0, 2.0], pa.float64(), pw.DataError, "frame_index=1: the time is null"),
        ([1_700_000_000 * 10**9], [1.0, 2.0], pa.float64(), pw.ArgumentError, "54 years apart"),
    ],
)
def test_it_refuses_what_a_dataset_refuses(tmp_path, times, values, kind, error, message):
    with pytest.raises(error, match=message):
        scanned(joined(tmp_path, times, values, kind, match="linear"), "q")


def test_without_the_frames_times_a_stream_is_unreadable(tmp_path):
    selection = Selection(joined(tmp_path, [5], [1.0], pa.float64()))
    assert "q" not in selection.types
    assert "stream" in selection.unreadable["q"]
