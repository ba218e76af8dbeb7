"""features=, fps= and videos= on bags, and the step by itself against a plain reference."""

import io
import math
import re
import shlex
from fractions import Fraction
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner
from PIL import Image

import paimon_windows as pw
from paimon_windows.cli.main import main
from paimon_windows.formats.reshaping import clock, gathering
from paimon_windows.formats.reshaping.episodes import InputEpisode, InputStream, InputTiming, Readings
from paimon_windows.formats.reshaping.options import Reshaping
from paimon_windows.formats.reshaping.step import Reshaper
from paimon_windows.table.numbers import number_dtype
from paimon_windows.writing.recording import Chunk, Findings, Recording
from tests.support.bags import MS, START, Bag

FEATURES = {
    "observation.state": ["joint_states/position", "gripper/position"],
    "action": "commands/data",
    "task": "task/data",
}


def jpeg(level):
    file = io.BytesIO()
    Image.new("RGB", (64, 48), (level, 100, 255 - level)).save(file, "JPEG", quality=95)
    return file.getvalue()


def cell(path, commands=range(150, 1001, 20), camera=range(0, 1001, 50), task="stack the cups"):
    """Each value says at which millisecond it was sent."""
    bag = Bag()
    for time in camera:
        bag.picture(
            "/cam/image_raw", time + 1, time + 1e-6, np.full((48, 64, 3), (time // 5, 0, 200), np.uint8), "rgb8"
        )
    for time in range(10, 1001, 66):
        bag.compressed("/wrist/compressed", time, time, jpeg(time // 5), "jpeg")
    for time in range(5, 1001, 10):
        joints = {"shoulder": time, "elbow": -time}
        bag.joints("/joint_states", time, time, dict(sorted(joints.items(), reverse=time % 20 == 5)))
    for time in range(5, 1001, 40):
        bag.joints("/gripper", time, time, {"finger": time / 2})
    layout = bag.make("std_msgs/MultiArrayLayout", dim=[], data_offset=0)
    for time in commands:
        bag.add("/commands", "std_msgs/Float32MultiArray", time, layout=layout, data=np.float32([time, 1, 2]))
    bag.add("/task", "std_msgs/String", 2, data=task)
    return bag.write(path)


def latest(times, at):
    return max(time for time in times if time <= at)


def run(*words):
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_bags_become_a_table_for_a_policy_by_the_flags_that_the_summary_suggests(tmp_path):
    cell(tmp_path / "bags/take_0")
    plain = run("import", "rosbag", tmp_path / "bags", tmp_path / "plain")
    flags = re.search("new table with: (.*)", plain)[1]
    assert flags == (
        "--fps 20 --video cam/image_raw --video wrist/compressed --feature "
        "observation.state=joint_states/position,gripper/position --feature action=commands/data "
        "--feature task=task/data"
    )
    summary = run("import", "rosbag", tmp_path / "bags", table := tmp_path / "cell", *shlex.split(flags))
    assert "Imported 18 frames at 20 fps" in summary and "before every feature has a value: 3." in summary

    later = cell(tmp_path / "later", task="wipe")
    with pytest.raises(pw.TableError, match=re.escape(flags)):
        pw.import_rosbag(later, table, append=True)
    cameras = ["/cam/image_raw", "wrist/compressed"]
    imported = pw.import_rosbag(later, table, append=True, fps=20, features=FEATURES, videos=cameras)

    dataset = eval(imported.call)
    assert dataset.names["observation.state"] == ["shoulder", "elbow", "finger"]
    assert (len(dataset), dataset.fps) == (36, 20)
    for place, sample in enumerate(dataset):
        time = 150 + 50 * (place % 18)
        arm = latest(range(5, 1001, 10), time)
        assert sample["observation.state"].tolist() == [[arm, -arm, latest(range(5, 1001, 40), time) / 2]]
        assert sample["action"][0].tolist() == [latest(range(150, 1001, 20), time), 1, 2]
        assert sample["task"] == [["stack the cups", "wipe"][place // 18]]
        assert sample["cam/image_raw"].float().mean((0, 2, 3)).tolist() == pytest.approx([time // 5, 0, 200], abs=4)
        assert sample["wrist/compressed"][0, 0].float().mean() == pytest.approx(
            latest(range(10, 1001, 66), time) // 5, abs=4
        )
    times = pw.WindowDataset(table, columns=["timestamp", "time_ns"])[2]
    assert (times["timestamp"].item(), times["time_ns"].item()) == (0.1, START + 250 * MS + 1)


def test_a_stale_feature_is_a_fault_of_its_episode_and_a_drop_out_is_reported(tmp_path):
    cell(tmp_path / "bags/0", commands=range(0, 700, 20))
    cell(tmp_path / "bags/1", camera=[time for time in range(0, 1001, 50) if not 400 < time < 650])
    cell(tmp_path / "bags/2", commands=[])
    with pytest.raises(pw.DataError, match=r"0: 'commands' drops out at 0.680 s.*every 0.02.*--feature.*--on-error"):
        pw.import_rosbag(tmp_path / "bags", tmp_path / "cell", fps=10, features=FEATURES)
    with pytest.warns(pw.PaimonWindowsWarning) as caught:
        imported = pw.import_rosbag(tmp_path / "bags", tmp_path / "cell", features=FEATURES, on_error="skip")
    assert "1: 'cam/image_raw' drops out at 0.400 s, with a gap of 0.250 s" in str(caught[0].message)
    assert (list(imported.skipped), imported.frames, imported.fps) == ([0, 2], 14, None)
    assert "no value of 'commands'" in imported.skipped[2]


def test_frames_after_a_feature_that_stops_at_the_very_end_are_left_out_and_counted(tmp_path):
    bag = cell(tmp_path / "take", commands=range(0, 921, 2))
    plain = tmp_path / "plain"
    assert "action=commands/data" in " ".join(pw.import_rosbag(bag, plain).notes)
    for fps in (None, 20):
        imported = pw.import_rosbag(bag, tmp_path / f"cell{fps}", fps=fps, features=FEATURES)
        assert "at the very end, after a feature has stopped: 2." in " ".join(imported.notes)
        actions = [sample["action"][0, 0] for sample in pw.WindowDataset(imported.table, columns=["action"])]
        assert actions == list(range(50, 901, 50))
    exported = pw.export_lerobot(plain, tmp_path / "out", fps=20, features=FEATURES)
    assert (exported.frames, exported.notes[-1][-11:]) == (18, "stopped: 2.")


def test_two_jittering_cameras_at_the_frames_rate_lose_no_picture_and_real_losses_are_counted(tmp_path):
    random = np.random.default_rng(0)
    for name, lost in (("whole", ()), ("lossy", (20, 30))):
        bag = Bag()
        for topic, start in (("/top", 10), ("/wrist", 24)):
            for number in set(range(40)).difference(lost if topic == "/wrist" else ()):
                time = start + 40 * number + int(random.integers(-6, 7) if number else 0)
                bag.compressed(topic, time, time, jpeg(6 * number), "jpeg")
        imported = pw.import_rosbag(bag.write(tmp_path / name), tmp_path / f"{name}.t", fps=25, features={"w": "wrist"})
        dataset = pw.WindowDataset(imported.table, columns=["top", "w"])
        shown = np.array([[round(int(sample[each][0, 0, 0, 0]) / 6) for each in ("top", "w")] for sample in dataset])
        steps = np.diff(shown, axis=0)
        assert len(shown) >= 38 and (steps[:, 0] == 1).all() and (steps[:, 1] == 0).sum() == len(lost)
        counts = re.findall(r"'(\w+)' comes unevenly.*skipped: (\d+).*one: (\d+)", "\n".join(imported.notes))
        assert counts == ([("wrist", "0", "2")] if lost else [])


@pytest.mark.parametrize("rate", [15, 30, 60, 90])
def test_the_clock_takes_a_jittering_camera_evenly_at_any_whole_ratio(rate):
    for seed in range(20):
        jitter = np.random.default_rng(seed).uniform(-0.3, 0.3, 300) / max(rate, 30)
        times = START + ((np.arange(300) / rate + jitter) * 1e9).astype(np.int64)
        ticks = clock.ticks(times, 30)
        rows = np.array([(times <= tick).sum() - 1 for tick in ticks])
        assert rows[0] >= 0 and ticks[-1] <= times[-1]
        assert set(rows[4:] - rows[2:-2]) == {rate // 15}, seed
    exact = clock.times_at_rate(300, rate, 1)
    assert clock.ticks(exact, 30)[0] == 0


def test_a_misspelled_feature_is_pointed_out(bag, tmp_path):
    features = {"obervation.state": "joint_states/position", "action": "commands/data"}
    notes = pw.import_rosbag(bag, tmp_path / "cell", features=features).notes
    assert [note for note in notes if "misspelled" in note] == [
        "A policy needs 'observation.state', and the table has 'obervation.state'. Is that misspelled?"
    ]


def test_the_suggested_flags_go_around_topics_that_drop_out(tmp_path):
    cell(tmp_path / "bags/0", commands=range(0, 700, 20))
    (note,) = (note for note in pw.import_rosbag(tmp_path / "bags", tmp_path / "one").notes if "policy" in note)
    assert "No feature can be made of 'commands'" in note and "action=" not in note
    cell(tmp_path / "bags/1")
    (note,) = (note for note in pw.import_rosbag(tmp_path / "bags", tmp_path / "two").notes if "policy" in note)
    assert note.endswith("--feature action=commands/data --feature task=task/data --on-error skip")


@pytest.mark.parametrize(
    "options, refusal",
    [
        ({"features": {"action": "commands"}}, "a topic or a group.*'commands/data'"),
        ({"features": {"action": "commands/dta"}}, "--feature.*Did you mean 'commands/data'"),
        ({"features": {"action": ["commands/data", "task/data"]}}, "Only numbers"),
        ({"features": {"task": "commands/data"}}, "must be one text"),
        ({"features": {"timestamp": "commands/data"}}, "under the name 'timestamp'"),
        ({"features": {"gripper/position": "commands/data"}}, "a second column"),
        ({"features": {"action": "commands/data", "/action": "gripper/position"}}, "given twice"),
        ({"features": {"action": {"a", "b"}}}, "no order"),
        ({"videos": "commands/data"}, "holds no pictures"),
        ({"video_options": {"crf": 20}}, "--video"),
    ],
)
def test_what_no_episode_could_make_right_is_refused_at_once(bag, tmp_path, options, refusal):
    with pytest.raises(pw.ArgumentError, match=refusal):
        pw.import_rosbag(bag, tmp_path / "cell", **options)
    assert not (tmp_path / "cell").exists()


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    return cell(tmp_path_factory.mktemp("bags") / "take")


def in_chunks(random, **columns):
    (count,) = set(map(len, columns.values()))
    cuts = sorted({0, count, *random.integers(0, count, 5).tolist()})
    for start, stop in pairwise(cuts):
        yield Chunk({name: pa.array(values[start:stop]) for name, values in columns.items()}, {})


def reshaper_for(fps, dtypes):
    streams = {name: InputStream([pa.field(name, pa.from_numpy_dtype(dtype))]) for name, dtype in dtypes.items()}
    recording = Recording("It", pa.schema({"own": pa.int64(), "ns": pa.int64(), "s": pa.float64()}))
    asked = Reshaping({"state": list(dtypes), "twice": [*dtypes, "own"]}, fps)
    return Reshaper(asked, recording, InputTiming(streams, None, "s", "ns"))


def episode_of(random, frames, streams, dtypes, number=0):
    def readings(name):
        return Readings(
            streams[name], lambda: in_chunks(random, **{name: np.arange(len(streams[name]), dtype=dtypes[name])})
        )

    chunks = in_chunks(random, own=np.arange(len(frames)), ns=frames, s=(frames - frames[0]) / 1e9)
    return InputEpisode(number, f"Episode {number}", chunks, frames, {name: readings(name) for name in streams})


def jittered(random, start_ms, seconds):
    period = 1e9 / random.choice([5, 30, 29.97, 100])
    count = int(seconds * 1e9 / period)
    return START + (start_ms * MS + period * (np.arange(count) + random.uniform(-0.45, 0.45, count))).astype(np.int64)


def test_each_tick_gets_the_latest_value_at_or_before_it(monkeypatch):
    monkeypatch.setattr(gathering, "CHUNK_BYTES", 400)
    for seed in range(60):
        random = np.random.default_rng(seed)
        fps = [None, 3, 10, 29.97, 120][seed % 5]
        dtypes = {f"stream{n}": str(random.choice(["int16", "float32", "int32"])) for n in range(random.integers(1, 4))}
        frames = jittered(random, 0, 2)
        streams = {name: jittered(random, random.integers(-300, 600), 3) for name in dtypes}
        streams["stream0"] = np.union1d(streams["stream0"], frames[-3:])  # at exactly a frame's time
        with reshaper_for(fps, dtypes) as reshaper:
            chunks = list(reshaper.chunks(episode_of(random, frames, streams, dtypes)))
            schema = reshaper.settle().schema
        assert max(len(chunk.values["ns"]) for chunk in chunks) <= 17 or fps is None
        rows = pa.concat_tables(pa.table(chunk.values) for chunk in chunks).to_pylist()

        ticks = frames.tolist()
        if fps:
            since_first = [math.ceil(step * 10**9 / Fraction(str(fps))) for step in range(300)]
            first = rows[0]["ns"] - since_first[reshaper.tally.too_early]
            assert 0 <= first - frames[0] < 1e9 / fps
            ticks = [first + elapsed for elapsed in since_first if first + elapsed <= frames[-1]]
        kept = [tick for tick in ticks if all(times[0] <= tick for times in streams.values())]
        assert [row["ns"] for row in rows] == kept, seed
        assert reshaper.tally.too_early == len(ticks) - len(kept)
        assert [row["s"] for row in rows] == pytest.approx([(tick - kept[0]) / 1e9 for tick in kept], abs=1e-8)
        for row, tick in zip(rows, kept, strict=True):
            state = [int((times <= tick).sum()) - 1 for times in streams.values()]
            assert (np.ravel(row["state"]).tolist(), row["twice"]) == (
                state,
                [*state, int((frames <= tick).sum()) - 1],
            ), seed
        assert schema.names == ["state", "twice", "ns", "s"]
        assert number_dtype(schema.field("state").type) == np.result_type(*dtypes.values())


def test_only_a_steady_stream_goes_stale_and_later_episodes_have_a_say():
    random = np.random.default_rng(0)
    dtypes = {"joints": "float32"}
    frames = START + np.arange(0, 3000, 100) * MS

    def read(reshaper, milliseconds, number=0):
        streams = {"joints": START + np.array(milliseconds) * MS}
        return list(reshaper.chunks(episode_of(random, frames, streams, dtypes, number)))

    with reshaper_for(10, dtypes) as reshaper:
        assert read(reshaper, [0, 700, 710, 2400])  # events
        reshaper.finish(Findings())
    with reshaper_for(10, dtypes) as reshaper:
        assert read(reshaper, [*range(0, 1000, 10), *range(1060, 3000, 10)])
        with pytest.raises(pw.DataError, match="'joints' drops out at 0.990 s, and has no new value for 0.210 s"):
            read(reshaper, [*range(0, 1000, 10), *range(1250, 3000, 10)])
    with reshaper_for(10, dtypes) as reshaper:
        assert read(reshaper, [0, 10])
        assert read(reshaper, range(0, 3000, 10), 1)
        with pytest.raises(pw.DataError, match="Episode 0: 'joints' has no new value for 2.890 s.*--episodes"):
            reshaper.finish(Findings())
