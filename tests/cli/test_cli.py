"""The `paimon-windows` command."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from click.testing import CliRunner
from PIL import Image, ImageDraw

import paimon_windows as pw
from paimon_windows.cli.main import main
from tests.support.programs import finish, start
from tests.support.recordings import JOINTS, change_info, write_lerobot
from tests.support.reference import plain, windows
from tests.support.tables import KEYS, Table, column_table, encode, frame_schema, frames, noise
from tests.support.videos import encode_video, sequential, video_table

# The sizes that an import has recorded say nothing of a selection, so under a filter only decoding finds them.
WITHOUT_RECORDED_SIZES = ("--where", "frame_index >= 0")


def command(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.output


def pasted(output):
    names = {}
    exec(output[output.index("import paimon_windows") :], names)
    assert names["loader"].state_dict()["order_version"] == 4
    return names["dataset"]


@pytest.fixture(scope="module")
def arm(tmp_path_factory):
    """An imported LeRobot dataset, and its frames."""
    folder = tmp_path_factory.mktemp("arm")
    rows = write_lerobot(folder / "lerobot", tasks=("pick", "place \x1b[31m"))
    return pw.import_lerobot(folder / "lerobot", folder / "robots.db/arm").table, rows


@pytest.fixture(scope="module")
def labels(tmp_path_factory):
    """A row for each episode of `robot`."""
    schema = pa.schema({"episode_index": pa.int64(), "score": pa.float32(), "image": pa.binary()})
    rows = [{"episode_index": n, "score": n % 3, "image": encode(noise(n))} for n in range(7)]
    return Table(tmp_path_factory.mktemp("labels"), schema, name="db.labels").write(rows)


@pytest.fixture
def written(monkeypatch):
    """The colour of each text that is drawn."""
    texts, draw = {}, ImageDraw.ImageDraw.text

    def noting(self, at, text, colour, *rest):
        texts[text] = colour
        draw(self, at, text, colour, *rest)

    monkeypatch.setattr(ImageDraw.ImageDraw, "text", noting)
    return texts


@pytest.mark.slow
def test_the_demo_learns_and_resumes_exactly(tmp_path):
    output = finish(start("-m", "paimon_windows", "demo", "--directory", tmp_path))
    first, _, last = output.split("The loss fell from ")[1].split()[:3]
    assert float(last) < float(first) / 3
    assert "weights equal those of the unbroken run" in output
    assert "already has a demo table" in command("demo", "--directory", tmp_path, status=1)


def test_inspect_lists_the_episodes_in_ranges(tmp_path):
    path = Table(tmp_path).write(frames([1] * 22)).path
    assert "median 1: 0..1,4,6..8\n" in command("inspect", path, "--where", "episode_index IN (0, 1, 4, 6, 7, 8)")
    every_other = f"episode_index IN {tuple(range(0, 22, 2))}"
    assert ",16,18 and more; see --json\n" in command("inspect", path, "--where", every_other)


def test_inspect_describes_a_table(table):
    table.paimon.create_tag("v1")
    found = command("inspect", table.write(frames([9], first=4)[:2] + frames([9], first=4)[5:]).path, "--json")
    assert (found["snapshot_id"], found["snapshots"], found["tags"], found["frames"]) == (2, [1, 2], {"v1": 1}, 36)
    assert found["episodes"]["lengths"] == [7, 9, 6, 8, 6]
    assert found["gaps"] == [{"group": 4, "first_missing": 2, "last_missing": 4}]
    assert [(c["reads_as"], c["dtype"], c["shape"]) for c in found["columns"][2:]] == [
        ("image", "uint8", [3, 6, 8]),
        ("tensor", "float32", [3]),
        ("tensor", "int16", []),
        ("list", None, None),
    ]
    assert (found["fps"], found["tasks"]) == (None, [])
    suggested = plain(pasted(command("inspect", table.path))[:])
    assert suggested == windows(table.rows, frame_offsets={"image": [-1, 0]}, boundary="pad")
    catalog = f"warehouse={table.catalog_options['warehouse']}"
    assert (
        len(
            pasted(
                command("inspect", "db.frames", "--catalog", catalog, "--tag", "v1", "--where", "task != 'task 0 v0'")
            )
        )
        == 23
    )


def test_inspect_copes_with_awkward_tables(tmp_path):
    rows = [{**row, "blob": b"\1\2\3\4", "nothing": None} for row in frames([3, 3])]
    table = Table(
        tmp_path, frame_schema(blob=False, nothing=pa.list_(pa.int8())).append(pa.field("blob", pa.binary()))
    ).write(rows)
    output = command("inspect", table.path)
    assert "RawArray" in output
    assert command("inspect", table.path, "--check", "--json", status=1)["unchecked_columns"] == ["nothing", "blob"]
    assert pasted(output)[0]["blob"] == [b"\1\2\3\4"]
    assert pasted(command("inspect", table.path, "--raw", "blob=2:>u2"))[0]["blob"].tolist() == [[0x102, 0x304]]
    output = command("inspect", table.write(rows).path)
    assert "stored more than once" in output
    assert len(pasted(output)) == 12


@pytest.mark.parametrize("tables", ["ours", "pypaimon's"])
def test_inspect_shows_fps_tasks_and_joints_and_its_call_trains(shared, tmp_path, tables):
    if tables == "ours":
        path = pw.import_lerobot(shared / "lerobot/v3", tmp_path / "robots.db/arm").table
    else:  # a copy, since the pasted call's state writes a hold
        path = shutil.copytree(shared / "lerobot/imported/robots.db", tmp_path / "robots.db") / "arm"
    output = command("inspect", path)
    assert "FPS 30 Gaps" in " ".join(output.split())
    assert "Tasks: 2\n  'pick up the red cube'\n  'open the drawer'" in output
    assert "action: pan, lift, elbow, wflex, wroll, gripper" in output
    (batch,) = pw.WindowLoader(pasted(output), 225)
    assert (batch["action"].shape, batch["observation.images.top"].shape) == ((225, 16, 6), (225, 2, 3, 96, 128))
    assert {task for (task,) in batch["task"]} == {"pick up the red cube", "open the drawer"}
    assert not {"index", "timestamp", "task_index"} & batch.keys()


def test_inspect_keeps_a_task_text_and_does_without_the_tables_beside(arm, tmp_path):
    path, rows = arm
    assert command("inspect", path, "--json")["tasks"] == ["pick", "place \x1b[31m"]
    output = command("inspect", path, "--where", "task = 'pick'", "--columns", "index")
    assert r"'place \x1b[31m'" in output
    assert [each["index"][-1] for each in pasted(output)] == [row["index"] for row in rows if row["task"] == "pick"]
    output = command("inspect", shutil.copytree(path, tmp_path / "copy.db/arm"), "--check")
    assert "Copy that one too" in output
    assert "task" not in pasted(output)[0]


@pytest.mark.parametrize(
    ("names", "shown"),
    [({"motors": JOINTS}, JOINTS), ({"b": 1, "c": 2, "a": 0}, ["a", "b", "c"]), (["state"], []), (None, [])],
)
def test_joint_names_are_shown_only_if_each_number_has_one(tmp_path, names, shown):
    write_lerobot(tmp_path / "lerobot")
    change_info(tmp_path / "lerobot", lambda info: info["features"]["state"].update(names=names))
    found = command("inspect", pw.import_lerobot(tmp_path / "lerobot", tmp_path / "db.db/arm").table, "--json")
    assert [column["components"] for column in found["columns"] if column["name"] == "state"] == [shown]


def test_videos_of_different_sizes_are_noticed_and_evened_out(tmp_path):
    videos = [encode_video(n, frames=5, size=size) for n, size in enumerate([(32, 32), (32, 64), (32, 64)])]
    for number, video in enumerate(videos):
        (tmp_path / f"{number}.mp4").write_bytes(video)
    path = pw.import_videos(tmp_path, tmp_path / "db.db/videos").table
    output = command("inspect", path, *WITHOUT_RECORDED_SIZES)
    assert "different sizes: 32x64, 32x32" in output
    (batch,) = pw.WindowLoader(pasted(output), 15)
    expected = torch.cat([torch.nn.functional.pad(sequential(videos[0]), (16, 16)), *map(sequential, videos[1:])])
    assert torch.equal(batch["video"][:, -1], expected)
    remedy = output.split("--image ")[1].split()[0]
    assert "Problems" not in command("inspect", path, "--image", remedy, "--check")
    assert "different sizes" in command("preview", path, "-n", 15, "-o", tmp_path / "sheet.png")


def test_one_odd_video_among_many_is_noticed(tmp_path):
    usual, odd = (encode_video(0, frames=1, size=size) for size in [(16, 16), (16, 32)])
    for number in range(130):
        (tmp_path / f"{number}.mp4").write_bytes(odd if number == 1 else usual)  # which a sample of episodes misses
    path = pw.import_videos(tmp_path, tmp_path / "db.db/videos").table
    assert "different sizes: 16x16, 16x32" in command("inspect", path)
    assert "different sizes" not in command("inspect", path, *WITHOUT_RECORDED_SIZES)
    assert "different sizes: 16x16, 16x32" in command("inspect", path, *WITHOUT_RECORDED_SIZES, "--check", status=1)


def test_grey_and_colour_images_are_evened_out(tmp_path):
    rows = [row | {"image": encode(noise(0, (6, 8)))} for row in frames([2])] + frames([2], first=1)
    output = command("inspect", Table(tmp_path).write(rows).path)
    assert "1 or 3 channels" in output
    assert next(iter(pw.WindowLoader(pasted(output), 4)))["image"].shape == (4, 2, 3, 6, 8)


def test_the_call_keeps_a_branch_that_was_named(robot):
    assert "branch='main'" in command("inspect", robot.path, "--branch", "main")


def test_the_call_has_the_options_that_inspect_was_given(robot, labels):
    image = "goal=4x4:L:fit=cover:interpolation=nearest:quality=80:dtype=uint16:rotate=false"
    options = ["--join", f"{labels.path}=episode_index:label.", "--where", "`label.score` > 1", "--alias", "goal=image"]
    suggested = pasted(command("inspect", robot.path, *options, "--image", image))
    expected = pw.WindowDataset(
        pw.Source(robot.path, episodes=[2, 5], join=pw.Join(labels.path, "episode_index", prefix="label.")),
        aliases={"goal": "image"},
        frame_offsets={"image": [-1, 0], "goal": [-1, 0]},
        boundary="pad",
        decode={"goal": pw.EncodedImage("L", (4, 4), torch.uint16, "error", "cover", "nearest", 80, False)},
    )
    assert plain(suggested[:]) == plain(expected[:])


def test_frames_may_be_ordered_by_their_times(tmp_path, written):
    schema = pa.schema({"episode_index": pa.int64(), "at": pa.int64(), "x": pa.int64()})
    rows = [{"episode_index": 0, "at": at, "x": x} for at, x in [(70, 2), (5, 0), (33, 1)]]
    path, times = Table(tmp_path, schema).write(rows).path, ["--time-key", "at", "--time-unit", "ms"]
    assert "--time-key" in command("inspect", path, status=1)
    assert [each["x"].tolist() for each in pasted(command("inspect", path, *times))] == [[0, 0], [0, 1], [1, 2]]
    assert command("plan", path, *times, "--order-key", "none", "--offsets", "x=0,1", "--json")["windows"] == 2
    command("preview", path, *times, "-o", tmp_path / "sheet.png")
    assert {"x", "at"} & written.keys() == {"x"}


def test_inspect_points_out_slow_layouts(tmp_path):
    table = (
        Table(tmp_path, options={"bucket": "4", "file.format": "avro"}, primary_keys=KEYS)
        .write(frames([20]))
        .write(frames([20]))
    )
    hints = " ".join(command("inspect", table.path, "--json")["slow_layouts"])
    assert all(words in hints for words in ("merged row by row", "Avro", "bucket-key"))


def test_check_lists_every_bad_frame(robot, tmp_path):
    assert "Bad frames: none" in command("inspect", robot.path, "--check")
    values = [encode(noise(n)) for n in range(40)]
    values[0], values[17], values[39] = values[0][:50], None, encode(noise(0, (2, 2)))
    found = command("inspect", column_table(tmp_path, values).path, "--check", "--json", status=1)
    assert [(bad["column"], bad["group"], bad["frame"]) for bad in found["bad_frames"]] == [
        ("x", 7, 100 + n) for n in (0, 17, 39)
    ]


def test_check_reports_a_run_of_bad_frames_once(tmp_path):
    is_bad = {(0, frame) for frame in range(3, 150)} | {(1, 0), (1, 1), (1, 3)}
    rows = frames([150, 5])
    rows = [row | {"image": None} if (row["episode_index"], row["frame_index"]) in is_bad else row for row in rows]
    path = Table(tmp_path).write(rows[100:]).write(rows[:100]).path
    found = command("inspect", path, "--check", "--json", status=1)
    assert [(bad["group"], bad["frame"]) for bad in found["bad_frames"]] == sorted(is_bad)
    runs = [(run["group"], run["first"], run["last"]) for run in found["bad_runs"]]
    assert runs == [(0, 3, 149), (1, 0, 1), (1, 3, 3)]
    output = command("inspect", path, "--check", status=1)
    assert output.count("Column 'image' at") == 3
    assert "Bad frames: 150\n  147 in a row, 3 to 149. The first: Column 'image' at episode_index=0, " in output


def test_check_reports_the_rows_past_the_end_of_a_video_once(tmp_path):
    table = video_table(tmp_path, {"top": encode_video(0, frames=34)})
    (run,) = command("inspect", table.path, "--check", "--json", status=1)["bad_runs"]
    assert (run["column"], run["group"], run["first"], run["last"]) == ("top", 2, 4, 14)


def test_preview_shows_the_task_and_the_joints_and_no_bookkeeping(arm, tmp_path, written):
    path, bookkeeping = arm[0], {"index", "timestamp", "task_index"}
    command("preview", path, "-o", tmp_path / "sheet.png", "--anchors", "episode_index = 0")
    assert [text for text in written if text.startswith("task")] == ["task   'pick'"]
    assert not bookkeeping & written.keys()
    colours = {written[joint] for joint in JOINTS}
    assert len(colours) == 3
    assert colours < {"#{:02x}{:02x}{:02x}".format(*c) for _, c in Image.open(tmp_path / "sheet.png").getcolors(2**24)}
    command("preview", path, "-o", tmp_path / "sheet.png", "--offsets", "timestamp=0..3")
    assert bookkeeping & written.keys() == {"timestamp"}


def test_preview_draws_the_ends_of_an_episode_under_an_alias(tmp_path, written):
    path = column_table(tmp_path, [encode(np.full((8, 8, 3), (n, 200, 0), np.uint8)) for n in range(6)]).path
    options = ["--alias", "goal=x", "--offsets", "goal=first,last", "--drop-n-first-frames", 2]
    command("preview", path, "-o", tmp_path / "sheet.png", *options, "--drop-n-last-frames", 3)
    colours = Image.open(tmp_path / "sheet.png").getcolors(2**24)
    assert sorted(red for _, (red, *rest) in colours if rest == [200, 0]) == [0, 2, 5]
    assert {"first", "last"} < written.keys()


def test_preview_draws_frames_and_marks_padding(tmp_path):
    path = column_table(tmp_path, [encode(np.full((8, 8, 3), (0, 200, 0), np.uint8))] * 3).path

    def colours(*options):
        command("preview", path, "-o", tmp_path / "sheet.png", *options)
        return {colour: count for count, colour in Image.open(tmp_path / "sheet.png").getcolors(2**24)}

    whole, padded = colours("-n", 1, "--offsets", "x=0..2", "--boundary", "drop"), colours()
    assert whole[0, 200, 0] == 3 * 112 * 112
    assert (214, 69, 69) not in whole
    assert padded[214, 69, 69] > 1000


def test_preview_takes_every_kind_of_column(robot, shared, tmp_path):
    assert "Wrote" in command("preview", robot.path, "-o", tmp_path / "a.jpg", "--offsets", "image=-20..20")
    depth = column_table(tmp_path, [noise(0, (20, 30), np.uint16).tobytes()]).path
    assert "Wrote 1 window" in command("preview", depth, "--raw", "x=20x30:>u2", "-o", tmp_path / "b.png")
    assert "Wrote 4" in command(
        "preview", shared / "public_tables" / "pk_table_scan_and_read_mor", "-o", tmp_path / "c.png"
    )


def test_plan_is_the_loaders(robot):
    found = command(
        "plan", robot.path, "--world-size", 3, "--batch-size", 2, "--offsets", "state=0,2", "--seed", 4, "--json"
    )
    with pytest.warns(pw.PaimonWindowsWarning, match="too short"):
        dataset = pw.WindowDataset(robot.path, frame_offsets={"state": [0, 2]})
    plan = pw.WindowLoader(dataset, 2, shuffle=True, seed=4, rank=0, world_size=3).plan()
    assert [(a["rank"], a["split"], a["windows"]) for a in found["assignments"]] == [
        (a.rank, a.split, a.windows) for a in plan
    ]
    assert sum(rank["windows"] for rank in found["ranks"]) == len(dataset)
    assert robot.files("*.parquet")[0].name in command("plan", robot.path, "--splits")


@pytest.mark.parametrize(
    ("words", "arguments", "shuffle"),
    [
        ([], {}, True),
        (["--shuffle", "false", "--anchors", "reward > 50"], {"anchors": "reward > 50"}, False),
        (["--shuffle", "stratified", "--weights", "reward"], {"weights": "reward"}, "stratified"),
        (["--shuffle=uniform", "--windows-per-episode", 3], {"windows_per_episode": 3}, "uniform"),
    ],
)
def test_plan_takes_what_decides_an_epoch(robot, words, arguments, shuffle):
    found = command("plan", "--world-size", 3, "--batch-size", 1, "--json", *words, robot.path)
    loader = pw.WindowLoader(pw.WindowDataset(robot.path, **arguments), 1, shuffle=shuffle, rank=0, world_size=3)
    plan = [(a.rank, a.split, a.windows) for a in loader.plan()]
    assert [(a["rank"], a["split"], a["windows"]) for a in found["assignments"]] == plan
    assert (found["steps"], found["windows"]) == (len(loader), sum(windows for _, _, windows in plan))


def test_commands_that_only_look_write_nothing_to_the_table(table, tmp_path):
    def files():
        return {path: path.stat().st_mtime_ns for path in Path(table.path).rglob("*")}

    before = files()
    for words in (["plan"], ["inspect", "--check"], ["preview", "-o", tmp_path / "sheet.png"], ["warm"]):
        command(*words, table.path)
    assert files() == before


def test_a_warning_is_one_plain_line_beside_the_json(robot):
    result = CliRunner().invoke(main, ["plan", robot.path, "--offsets", "state=0..3", "--json"])
    (line,) = result.stderr.splitlines()
    assert line.startswith("Warning: 2 of 7 episodes are too short to give any window")
    assert json.loads(result.stdout)["windows"] == 6 + 9 + 5 + 10 + 4


def test_warm_serves_a_dataset_with_a_join_and_every_image_option(s3, robot, labels, tmp_path):
    path, other = s3.upload(robot, "warm-own"), s3.upload(labels, "warm-joined")
    storage = [part for pair in s3.options.items() for part in ("--storage-option", "=".join(pair))]
    image = ["--image", "image=8x8:fit=pad:interpolation=nearest:quality=90:rotate=false"]
    command("warm", path, *storage, "--cache-dir", tmp_path, "--join", f"{other}=episode_index:label.", *image)
    dataset = pw.WindowDataset(
        pw.Source(path, storage_options=s3.options, join=pw.Join(other, "episode_index", prefix="label.")),
        decode={"image": pw.EncodedImage(size=(8, 8), fit="pad", interpolation="nearest", quality=90, rotate=False)},
        cache=pw.Cache(tmp_path),
    )
    s3.control()
    assert len(list(loader := pw.WindowLoader(dataset, 8))) == 7
    assert (loader.report().frames_decoded, s3.control()["requests"]) == (0, 0)


def test_warm_fills_the_cache_and_clear_empties_it(s3, robot, tmp_path):
    path, cache = s3.upload(robot, "warm"), ["--cache-dir", tmp_path]
    storage = [part for pair in s3.options.items() for part in ("--storage-option", "=".join(pair))]
    assert "Raise --max-bytes" in command("warm", path, *storage, *cache, "--max-bytes", "9kB", status=1)
    warmed = command("warm", path, *storage, *cache, "--image", "image=3x4:L", "--json")
    s3.control()
    for decode, decoded in (({"image": pw.EncodedImage("L", (3, 4))}, 0), (None, 53)):
        dataset = pw.WindowDataset(pw.Source(path, storage_options=s3.options), decode=decode, cache=pw.Cache(tmp_path))
        list(loader := pw.WindowLoader(dataset, 8))
        assert (loader.report().frames_decoded, s3.control()["requests"]) == (decoded, 0)
    assert command("cache", *cache, "--json")["bytes"] > warmed["bytes"] > 0
    assert command("cache", "clear", *cache, "--json")["bytes"] == 0


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["inspect", "/no/such/table"], 1, "does not exist"),
        (["inspect", "TABLE", "--columns", "imag"], 1, "Did you mean 'image'"),
        (["inspect", "TABLE", "--catalog", "warehouse"], 2, "KEY=VALUE"),
        (["preview", "TABLE", "-o", "/no/such/sheet.png"], 1, "Cannot write"),
        (["plan", "TABLE", "--offsets", "state=0..99"], 1, "No window fits"),
        (["plan", "TABLE", "--offsets", "state=a"], 2, "COLUMN=0..15"),
        (["plan", "TABLE", "--offsets", "state=0..9999999999999"], 1, "from 1 to 100,000 entries"),
        (["plan", "TABLE", "--shuffle=well"], 2, "'stratified'"),
        (["inspect", "TABLE", "--image", "image=4x4:pad"], 2, "'pad' is no size"),
        (["inspect", "TABLE", "--image", "image=4x4:fit=crop"], 2, "'cover'"),
        (["inspect", "TABLE", "--join", "labels"], 2, "TABLE=KEY"),
        (["inspect", "TABLE", "--alias", "goal=imag"], 1, "Did you mean 'image'"),
        (["warm", "TABLE", "--max-bytes", "lots"], 2, "such as 500MB"),
    ],
)
def test_errors_are_messages(robot, arguments, status, message):
    assert message in command(*(robot.path if each == "TABLE" else each for each in arguments), status=status)


def test_inspect_suggests_a_ragged_that_fits_and_the_unit_of_depth(tmp_path, shared):
    counts = [1 + n % 3 for n in range(200)]
    counts[101] = 17  # which is not among the frames that are sampled
    table = column_table(tmp_path, [[[0.5, 1.5]] * count for count in counts], pa.list_(pa.list_(pa.float32())))
    assert "lists of 1 to 17 items" in (output := command("inspect", table.path, "--check"))
    assert pasted(output)[101]["x"].shape == pasted(command("inspect", table.path))[0]["x"].shape == (2, 17, 2)
    annotated = pw.import_lerobot(shared / "lerobot/annotated", tmp_path / "robots.db/annotated").table
    assert pasted(command("inspect", annotated, "--check"))[0]["observation.images.depth"].dtype == torch.float32
    codes = pasted(command("inspect", annotated, "--image", "observation.images.depth=unit=codes"))
    assert codes[0]["observation.images.depth"].dtype == torch.uint16
    command("preview", annotated, "-o", tmp_path / "annotated.png")
    command("preview", table.path, "-o", tmp_path / "ragged.png")
