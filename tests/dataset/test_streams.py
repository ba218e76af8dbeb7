"""Streams at a rate of their own, and tables with times in the place of frame numbers."""

import datetime
import itertools
import math
import random

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pypaimon import multimodal
from pypaimon.multimodal import temporal

import paimon_windows as pw
from paimon_windows.plan.matching import MATCHES, Matcher, SparseTimes
from paimon_windows.plan.steadiness import NEVER
from paimon_windows.plan.times import Clock
from tests.support.reference import key, matched, pillow, plain, samples_of
from tests.support.resume import assert_resumes, job
from tests.support.tables import EVOLVING, encode, noise, table_of
from tests.support.videos import all_frames, encode_video, video_table

NOW = 1_790_000_000_123_456_789  # in nanoseconds, with more digits than a float64 has
MILLISECOND = 10**6


def ticks(generator, start, period, count):
    """A clock that jitters, and now and then drops out for twelve periods."""
    steps = [
        period * generator.choices([1, 12], [30, 1])[0] + generator.randint(-period, period) // 3 for _ in range(count)
    ]
    return (start + np.cumsum(steps)).tolist()


def recording(folder, seed, stored=lambda rows: rows, options=None):
    """Frames at 30 Hz, and joints at 200 Hz that begin later and end earlier."""
    generator, frames, joints = random.Random(seed), [], []
    for episode in range(3):
        times = ticks(generator, NOW, 33 * MILLISECOND, 50)
        frames += [{"episode_index": episode, "frame_index": n, "t": t} for n, t in enumerate(times)]
        exact = [t + generator.randint(-1, 1) for t in times[9:30:2]]
        for t in sorted({*ticks(generator, times[3], 5 * MILLISECOND, 100 + 200 * episode), *exact}):
            joints.append({"episode_index": episode, "at": t, "q": generator.random()})
    return table_of(folder, "frames", frames, 2, options), table_of(folder, "joints", stored(joints), 4, options)


def streamed(frames, joints, seconds=(0,), join=None, **arguments):
    join = pw.Join(
        joints.path, "episode_index", **{"time_key": "at", "time_unit": "ns", "tolerance": math.inf, **(join or {})}
    )
    arguments = {"columns": ["q"], "time_key": "t", "time_unit": "ns", "delta_timestamps": {"q": seconds}, **arguments}
    return pw.WindowDataset(pw.Source(frames.path, join=join), **arguments)


def assert_matches(samples, frames, joints, seconds, match, tolerance=math.inf):
    assert len(samples) == len(frames.rows)
    for sample, row in zip(sorted(samples, key=key), frames.rows, strict=True):
        own = [(each["at"], each["q"]) for each in joints.rows if each["episode_index"] == row["episode_index"]]
        times, limit = [row["t"] + round(each * 1e9) for each in seconds], tolerance * 1e9
        values, pads = zip(*(matched(own, time, match, limit, row["t"]) for time in times), strict=True)
        assert sample["q_is_pad"] == list(pads)
        assert sample["q"] == (pytest.approx(values, abs=1e-12) if match == "linear" else list(values))


STORAGE_ORDERS = {
    "by key and time": lambda rows: rows,
    "by time": lambda rows: sorted(rows, key=lambda row: row["at"]),
    "backwards": lambda rows: rows[::-1],
    "in files that overlap": lambda rows: [row for start in range(4) for row in rows[start::4]],
    "at random": lambda rows: random.Random(0).sample(rows, len(rows)),
}


@pytest.mark.parametrize("seed", range(len(STORAGE_ORDERS)), ids=list(STORAGE_ORDERS))
def test_jittered_clocks_with_drop_outs_match_the_reference(tmp_path, seed):
    frames, joints = recording(tmp_path, seed, list(STORAGE_ORDERS.values())[seed])
    seconds = [-0.045, -0.005, 0, 0.0125]
    for match in MATCHES:
        for tolerance in (math.inf, 0.004):
            dataset = streamed(frames, joints, seconds, {"match": match, "tolerance": tolerance})
            samples = samples_of(pw.WindowLoader(dataset, 16, shuffle=True))
            assert_matches(samples, frames, joints, seconds, match, tolerance)


@given(
    st.lists(st.sets(st.integers(0, 40) | st.integers(0, 5000), min_size=1, max_size=90), min_size=1, max_size=3),
    st.integers(1, 100),
    st.sampled_from(MATCHES),
    st.none() | st.integers(0, 30),
)
def test_any_times_match_the_reference_wherever_the_fences_stand(streams, spacing, match, tolerance):
    keys, times = np.array([(number, NOW + t) for number, each in enumerate(streams) for t in sorted(each)]).T
    is_fence = (
        (np.diff(keys, prepend=-1) != 0) | (np.diff(keys, append=-1) != 0) | (np.arange(len(keys)) % spacing == 0)
    )
    fences, clock = SparseTimes(keys[is_fence], np.flatnonzero(is_fence), times[is_fence]), Clock("t", "int64", "ns")
    matcher = Matcher(fences, clock, clock, match, np.full(len(streams), NEVER if tolerance is None else tolerance))
    wanted_keys, wanted = keys.repeat(5), (times[:, None] + [-7, -1, 0, 1, 20]).ravel()
    frames, is_pad, blend, is_blank = matcher.matches(wanted_keys, wanted, np.zeros(len(wanted)), times.take)
    samples = [[(int(times[n]), int(n)) for n in np.flatnonzero(keys == number)] for number in range(len(streams))]
    expected = [matched(samples[n], int(t), match, tolerance) for n, t in zip(wanted_keys, wanted, strict=True)]
    assert is_pad.tolist() == [pad for _, pad in expected]
    frames = frames if is_blank is None else np.where(is_blank, 0, frames)
    assert (frames + (0 if blend is None else blend)).tolist() == pytest.approx([value for value, _ in expected])


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    return recording(tmp_path_factory.mktemp("streams"), 9, options=EVOLVING)  # as pypaimon's joins need


@pytest.mark.parametrize("tolerance", [None, 0.004])
@pytest.mark.parametrize("match", MATCHES)
def test_pypaimon_finds_the_same(tables, match, tolerance):
    connection = multimodal.connect(database="db", options=tables[0].catalog_options)
    left, right = (multimodal.MultimodalTable(connection.catalog, each.name, each.paimon).scan() for each in tables)
    arguments = {"on": "t", "right_on": "at", "by": "episode_index", "tolerance": tolerance and round(tolerance * 1e9)}
    if match == "linear":
        theirs = temporal.interpolate(left, right, **arguments)
    else:
        theirs = temporal.join_asof(left, right, direction=match.replace("previous", "backward"), **arguments)
    ours = plain(streamed(*tables, join={"match": match, "tolerance": tolerance or math.inf})[:])
    found = [None if sample["q_is_pad"][0] else sample["q"][0] for sample in ours]
    assert found == pytest.approx([row["q"] for row in sorted(theirs.to_list(), key=key)], abs=1e-12)


def small(folder, times, stream_times, kind=None, stream_kind=None):
    """One episode, whose stream has the values 0, 1, 2 and so on."""
    frames = [{"episode_index": 7, "frame_index": n, "t": t} for n, t in enumerate(times)]
    joints = [{"episode_index": 7, "at": t, "q": float(n)} for n, t in enumerate(stream_times)]
    kind, stream_kind = kind or pa.int64(), stream_kind or kind or pa.int64()
    return table_of(folder, "frames", frames, t=kind), table_of(folder, "joints", joints, at=stream_kind)


def values(dataset):
    return [sample["q"] for sample in samples_of(pw.WindowLoader(dataset, 512))]


def test_previous_is_never_a_nanosecond_late_and_a_tie_takes_the_earlier(tmp_path):
    tables = small(tmp_path, [NOW + n for n in (9, 10, 11, 15, 16)], [NOW, NOW + 10, NOW + 20])
    assert values(streamed(*tables, 0.0)) == streamed_values(tables, "previous") == [0, 1, 1, 1, 1]
    assert streamed_values(tables, "nearest") == [1, 1, 1, 1, 2]
    assert values(streamed(*tables, [-1e-9])) == [[0], [0], [1], [1], [1]]


def streamed_values(tables, match):
    return [value for (value,) in values(streamed(*tables, join={"match": match}))]


@pytest.mark.parametrize("stream_kind", [pa.float32(), pa.float64()], ids=str)
@pytest.mark.parametrize("match", MATCHES)
def test_float32_times_match_the_sample_that_was_meant(tmp_path, stream_kind, match):
    numbers = [*range(5, 300), *range(18_000, 18_300)]  # of frames at 30 Hz, up to ten minutes
    samples = [*range(2000), *range(107_900, 110_000)]  # at 180 Hz
    tables = small(tmp_path, [n / 30 for n in numbers], [n / 180 for n in samples], pa.float32(), stream_kind)
    join = {"time_unit": None, "match": match, "tolerance": 0}
    dataset = streamed(*tables, [n / 180 for n in range(-9, 1)], join, time_unit=None, pad_values={"q": -1})
    place = {sample: n for n, sample in enumerate(samples)}
    assert values(dataset) == [[place[6 * n + back] for back in range(-9, 1)] for n in numbers]


def test_timestamps_and_integers_of_other_units_are_on_one_clock(tmp_path):
    start, epoch = datetime.datetime(2026, 3, 1), datetime.datetime(1970, 1, 1)
    times = [start + datetime.timedelta(microseconds=n) for n in (999, 1000, 2500)]
    first = (start - epoch) // datetime.timedelta(milliseconds=1)
    tables = small(tmp_path, times, [first + n for n in range(4)], pa.timestamp("us"), pa.int64())
    dataset = streamed(*tables, 0.0, {"time_unit": "ms", "match": "linear"}, time_unit=None)
    assert values(dataset) == pytest.approx([0.999, 1, 2.5])


@pytest.mark.parametrize("boundary", ["drop", "pad", "error"])
@pytest.mark.parametrize(
    ("match", "expected"), [("previous", [0, 10, 10, 20]), ("nearest", [10, 10, 20, 20]), ("linear", [10, 10, 20, 20])]
)
def test_what_padding_holds_whatever_the_boundary(tmp_path, boundary, match, expected):
    frames, joints = small(tmp_path, [4, 10, 24, 50], [10, 30])
    joints = table_of(tmp_path, "tens", [row | {"q": 10 * (row["q"] + 1)} for row in joints.rows])
    for pads, held in ((None, expected), ({"q": -1}, [-1, 10, -1, -1])):
        dataset = streamed(frames, joints, 0.0, {"tolerance": 5e-9, "match": match}, boundary=boundary, pad_values=pads)
        assert values(dataset) == held
        assert [bool(sample["q_is_pad"]) for sample in dataset[:]] == [True, False, True, True]


def test_previous_shows_no_kind_of_column_before_its_first_reading(tmp_path):
    rows = [{"episode_index": 7, "at": 20, "wrist": encode(noise(1)), "said": "later", "q": 5.0}]
    frames, _ = small(tmp_path, [10, 25], [0])
    stream = table_of(tmp_path, "stream", rows, wrist=pa.large_binary())
    seconds = dict.fromkeys(["wrist", "said", "q"], (-10e-9, 0, 10e-9))
    early, late = streamed(frames, stream, columns=list(seconds), delta_timestamps=seconds)[:]
    assert (early["said"], early["q"].tolist()) == ([None, None, "later"], [0, 0, 5])
    assert [bool(picture.any()) for picture in early["wrist"]] == [False, False, True]
    assert (late["said"], late["said_is_pad"].tolist()) == (["later"] * 3, [True, False, False])


def test_a_stream_without_a_row_for_any_episode_of_the_table_is_refused(tables, tmp_path):
    joints = table_of(tmp_path, "joints", [row | {"episode_index": 9} for row in tables[1].rows[:5]])
    with pytest.raises(pw.PaimonWindowsError, match="joints has no row with the episode_index of any frame"):
        streamed(tables[0], joints)
    assert values(streamed(tables[0], joints, pad_values={"q": -1})) == [[-1]] * 150

    joints.write(tables[1].rows[:5])  # of episode 0, which is not selected
    join = pw.Join(joints.path, "episode_index", time_key="at", time_unit="ns")
    source = pw.Source(tables[0].path, join=join, where="episode_index = 2")
    assert values(pw.WindowDataset(source, columns=["q"], time_key="t", time_unit="ns")) == [[0]] * 50


def test_an_episode_without_any_sample_is_padding(tables, tmp_path):
    joints = table_of(tmp_path, "joints", [row for row in tables[1].rows if row["episode_index"] != 1])
    dataset = streamed(tables[0], joints)
    whole = plain(streamed(*tables)[:])
    expected = [s | {"q": [0], "q_is_pad": [True]} if s["episode_index"] == 1 else s for s in whole]
    assert sorted(samples_of(pw.WindowLoader(dataset, 8, shuffle=True)), key=key) == plain(dataset[:]) == expected


@pytest.mark.parametrize("worker_type", ["thread", "process"])
def test_a_second_camera_text_and_vectors(tmp_path, worker_type):
    rows = [
        {"episode_index": 7, "at": 25 * n, "wrist": encode(noise(n)), "said": f"word {n}", "pose": [n, -n]}
        for n in range(9)
    ]
    frames, _ = small(tmp_path, range(0, 200, 10), [0])
    camera = table_of(tmp_path, "camera", rows, files=2, wrist=pa.large_binary())
    join = pw.Join(camera.path, "episode_index", time_key="at", time_unit="ms")
    arguments = {"time_key": "t", "time_unit": "ms", "delta_timestamps": {"wrist": [0, 0.02]}}
    dataset = pw.WindowDataset(pw.Source(frames.path, join=join), **arguments)
    samples = samples_of(pw.WindowLoader(dataset, 6, num_workers=2, worker_type=worker_type))
    assert [(s["said"], s["pose"]) for s in samples] == [
        ([f"word {t // 25}"], [[t // 25, -(t // 25)]]) for t in range(0, 200, 10)
    ]
    for sample, t in zip(samples, range(0, 200, 10), strict=True):
        assert sample["wrist"] == [pillow(rows[at // 25]["wrist"]).tolist() for at in (t, t + 20)]


def test_a_second_camera_that_is_a_video(tmp_path):
    video = encode_video(0)
    camera, expected = video_table(tmp_path, {"wrist": video}), all_frames(video)  # 15 frames an episode
    rows = [{"episode_index": n // 6, "frame_index": n % 6, "t": n % 6 * 2.5} for n in range(12)]
    join = pw.Join(camera.path, "episode_index", time_key="frame_index", time_unit="s")
    dataset = pw.WindowDataset(pw.Source(table_of(tmp_path, "frames", rows).path, join=join), time_key="t")
    samples = sorted(samples_of(pw.WindowLoader(dataset, 4, shuffle=True)), key=key)
    assert [sample["wrist"] for sample in samples] == [[expected[int(n * 2.5)].tolist()] for n in range(12)]


def test_statistics_are_of_the_value_at_each_frame_that_has_one(tables):
    dataset = streamed(*tables, [0, 0.01])
    at_frames = [sample["q"][0] for sample in plain(dataset[:]) if not sample["q_is_pad"][0]]
    stats = dataset.stats(["q"])["q"]
    assert (stats.count, float(stats.mean)) == (len(at_frames), pytest.approx(np.mean(at_frames)))


def test_commits_to_the_stream_change_nothing_in_a_resumed_run(tmp_path):
    frames, joints = recording(tmp_path, 1)

    def make(match="previous", **rank):
        dataset = streamed(frames, joints, [-0.01, 0], {"match": match})
        return pw.WindowLoader(dataset, global_batch_size=36, shuffle=True, **rank)

    unbroken, (first, state) = job(make, 1)[0], job(make, 2, steps=2)
    late = [{"episode_index": row["episode_index"], "at": row["t"] - 2, "q": -1.0} for row in frames.rows]
    assert_resumes(make, between=lambda: joints.write(late), every=3)
    assert first + job(make, 3, state)[0] == unbroken != job(make, 1)[0]
    assert_matches(samples_of(make()), frames, joints, [-0.01, 0], "previous")
    with pytest.raises(pw.CheckpointMismatch, match="previous.*nearest"):
        make("nearest").load_state_dict(state)


def test_a_rank_fetches_about_its_share_of_a_stream(tmp_path):
    frames = [{"episode_index": n // 10, "frame_index": n % 10, "t": 20 * (n % 10)} for n in range(320)]
    joints = [{"episode_index": n // 200, "at": n % 200, "q": [float(n)] * 30} for n in range(6400)]
    tables = table_of(tmp_path, "frames", frames, files=16), table_of(tmp_path, "joints", joints, files=16)

    def fetched(**rank):
        dataset = streamed(*tables, [-5e-9, 0], cache=pw.Cache(tmp_path / f"cache {rank}"))
        loader = pw.WindowLoader(dataset, global_batch_size=16, shuffle=True, **rank)
        assert all(s["q"][1][0] == 200 * s["episode_index"] + 20 * s["frame_index"] for s in samples_of(loader))
        return loader.report().bytes_fetched

    assert 0.2 < fetched(rank=1, world_size=4) / fetched() < 0.35


@pytest.mark.parametrize(
    ("times", "stream_times", "kind", "join", "error", "message"),
    [
        ([1], [4, 9, 4], None, {}, pw.DataError, "joints.*two rows have episode_index=7 and at=4"),
        ([1], [4, 4], None, {}, pw.DataError, "joints.*two rows have episode_index=7 and at=4"),
        ([1], [4, None], None, {}, pw.DataError, "(?=.*joints)(?=.*episode_index=7).*null"),
        ([1, None], [4], None, {}, pw.DataError, "episode.*7.*null in .*frames"),
        ([1], [4, float("nan")], pa.float64(), {}, pw.DataError, "(?=.*joints)(?=.*episode_index=7).*NaN"),
        ([float("nan")], [4], pa.float32(), {}, pw.DataError, "NaN in .*frames"),
        ([1], [4], None, {"time_unit": None}, pw.ArgumentError, "'at' of .*joints.*Give time_unit="),
        ([1], [NOW], None, {"time_unit": "s"}, pw.DataError, "time_unit.*joints"),
        ([1], [4], pa.float64(), {"time_unit": "ms"}, pw.ArgumentError, "counts in 's'"),
        (["1"], ["4"], pa.string(), {}, pw.ArgumentError, "floats, integers or timestamps"),
        ([1], [4], None, {"tolerance": -1}, pw.ArgumentError, "tolerance"),
        ([1], [4], None, {"tolerance": math.nan}, pw.ArgumentError, "tolerance"),
        ([1], [4], None, {"time_offset": NOW}, pw.ArgumentError, "time_offset is in seconds"),
        ([1], [4], None, {"match": "next"}, pw.ArgumentError, "match"),
    ],
)
def test_bad_times_are_named(tmp_path, times, stream_times, kind, join, error, message):
    tables, unit = small(tmp_path, times, stream_times, kind), None if kind else "ns"
    with pytest.raises(error, match=message):
        streamed(*tables, join={"time_unit": unit, **join}, time_unit=unit)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"time_key": None, "time_unit": None}, "time_key="),
        ({"time_unit": None}, "'t' of .*frames.*Give time_unit="),
        ({"frame_offsets": {"q": [-1, 0]}, "delta_timestamps": None}, "rate of its own. Give it delta_timestamps"),
        ({"anchors": "q > 0"}, "'q'"),
    ],
)
def test_bad_uses_of_a_stream_are_named(tables, arguments, message):
    with pytest.raises(pw.ArgumentError, match=message):
        streamed(*tables, **arguments)


def test_linear_is_refused_for_integers(tables, tmp_path):
    joints = table_of(tmp_path, "joints", [row | {"q": 1} for row in tables[1].rows])
    with pytest.raises(pw.ArgumentError, match="floating point of one shape, and column 'q' of .*joints"):
        streamed(tables[0], joints, join={"match": "linear"})


@pytest.mark.parametrize("order", STORAGE_ORDERS)
def test_without_an_order_key_frames_are_numbered_by_time(tmp_path, order):
    generator = random.Random(0)
    rows = [
        {"episode_index": episode, "at": t, "x": generator.random()}
        for episode in range(3)
        for t in ticks(generator, NOW, MILLISECOND, 20)
    ]
    table = table_of(tmp_path, "frames", STORAGE_ORDERS[order](rows), files=4)
    dataset = pw.WindowDataset(table.path, order_key=None, time_key="at", time_unit="ns", frame_offsets={"x": [0, 1]})
    expected = [
        (a["episode_index"], [a["x"], b["x"]], a["at"])
        for a, b in itertools.pairwise(rows)
        if a["episode_index"] == b["episode_index"]
    ]
    samples = sorted(samples_of(pw.WindowLoader(dataset, 8, shuffle=True)), key=lambda s: (s["episode_index"], s["at"]))
    assert samples == plain(dataset[:])
    assert [(s["episode_index"], s["x"], np.ravel(s["at"])[0]) for s in samples] == expected
    with pytest.raises(pw.DataError, match="order_key=None.*time_key"):
        pw.WindowDataset(table.path, order_key="at")
    with pytest.raises(pw.DataError, match=f"frames.*two rows have episode_index=1 and at={rows[25]['at']}"):
        pw.WindowDataset(table.write([rows[25]]).path, order_key=None, time_key="at", time_unit="ns")


def on_clocks(folder, own, other):
    """Five frames and their readings, a tenth of a second apart, each from a type and a first time."""

    def times(first):
        return [first + (n / 10 if isinstance(first, float) else datetime.timedelta(seconds=n / 10)) for n in range(5)]

    return small(folder, times(own[1]), times(other[1]), own[0], other[0])


TEN_IN_BEIJING = datetime.datetime(2026, 5, 4, 2, tzinfo=datetime.UTC)
INSTANT = pa.timestamp("us", "UTC"), TEN_IN_BEIJING
WALL_CLOCK = pa.timestamp("ms"), datetime.datetime(2026, 5, 4, 10)
SINCE_1970 = pa.float64(), TEN_IN_BEIJING.timestamp()
SINCE_START = pa.float32(), 0.0


@pytest.mark.parametrize(
    ("own", "other", "refusal", "time_offset"),
    [
        (WALL_CLOCK, INSTANT, r"'t' of .*frames is a TIMESTAMP,.*time_offset=0.* 8 \* 3600", 8 * 3600),
        (INSTANT, WALL_CLOCK, r"'at' of .*joints is a TIMESTAMP,.* -8 \* 3600", -8 * 3600),
        (INSTANT, (WALL_CLOCK[0], datetime.datetime(2026, 5, 4, 2)), "TIMESTAMP_LTZ", 0),
        (SINCE_1970, SINCE_START, "episode_index=7.*56 years apart.*time_offset=", SINCE_1970[1]),
        (SINCE_START, INSTANT, "56 years apart", -SINCE_1970[1]),
    ],
)
def test_other_clocks_are_refused_until_the_join_says_how_they_differ(tmp_path, own, other, refusal, time_offset):
    tables = on_clocks(tmp_path, own, other)
    with pytest.raises(pw.ArgumentError, match=refusal):
        streamed(*tables, join={"time_unit": None}, time_unit=None)
    join = {"time_unit": None, "time_offset": time_offset, "tolerance": 0}
    assert values(streamed(*tables, 0.0, join, time_unit=None, pad_values={"q": -1})) == [0, 1, 2, 3, 4]


def test_one_episode_on_another_clock_is_found_among_sound_ones(tables, tmp_path):
    rows = [row | {"at": row["at"] - NOW * (row["episode_index"] == 1)} for row in tables[1].rows]
    with pytest.raises(pw.ArgumentError, match="At episode_index=1, .* 57 years apart"):
        streamed(tables[0], table_of(tmp_path, "joints", rows))


def test_a_time_offset_reads_as_if_the_stream_were_stored_that_much_later(tables, tmp_path):
    earlier = table_of(tmp_path, "joints", [row | {"at": row["at"] - 2500 * MILLISECOND} for row in tables[1].rows], 4)
    loader = pw.WindowLoader(streamed(tables[0], earlier, [-0.01, 0], {"time_offset": 2.5}), 16, shuffle=True)
    assert_matches(samples_of(loader), *tables, [-0.01, 0], "previous")
    with pytest.raises(pw.CheckpointMismatch, match="time_offset"):
        pw.WindowLoader(streamed(tables[0], earlier, [-0.01, 0]), 16, shuffle=True).load_state_dict(loader.state_dict())
