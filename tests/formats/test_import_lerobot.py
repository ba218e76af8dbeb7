"""A LeRobot folder of any format becomes the tables that pypaimon's importer makes, or an error that says why not."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pypaimon import multimodal
from pypaimon.multimodal.lerobot.dataset import PaimonLeRobotDataset
from pypaimon.table.file_store_table import FileStoreTable
from pypaimon.table.row.blob import BlobDescriptor

import paimon_windows as pw
from paimon_windows.formats.lerobot.importing import frames as frame_reader
from paimon_windows.table.paimon import data_files as write_internals
from paimon_windows.writing.appends import part_files, parts
from tests.support.recordings import assert_frames, change_info, change_rows, companion, joined, video, write_lerobot
from tests.support.tables import encode, noise
from tests.support.videos import sequential

VERSIONS = ["v2.0", "v2.1", "v3.0"]
V2_ROWS, V3_ROWS = "data/chunk-000/episode_000001.parquet", "data/chunk-000/file-000.parquet"
V2_VIDEO, V3_VIDEO = "videos/chunk-000/top/episode_000001.mp4", "videos/top/chunk-000/file-000.mp4"
V3_EPISODES = "meta/episodes/chunk-000/file-000.parquet"


def pypaimons_reader(table):
    connection = multimodal.connect(options={"warehouse": str(table.parents[1])})
    return PaimonLeRobotDataset(connection.get_table(f"robots.{table.name}"), return_uint8=True, video_backend="pyav")


@pytest.mark.parametrize("name", ["v2", "v3"])
def test_what_lerobot_wrote_reads_as_lerobot_reads_it(shared, tmp_path, name):
    result = pw.import_lerobot(shared / "lerobot" / name, table := tmp_path / "robots.db/arm")
    expected = dict(np.load(shared / "lerobot" / f"{name}.expected.npz"))
    assert (result.frames, result.fps) == (len(expected["index"]), 30)
    (batch,) = pw.WindowLoader(pw.WindowDataset(table), result.frames)
    texts = {row["task_index"]: row["__index_level_0__"] for row in companion(table, "tasks")}
    assert [texts[int(number)] for number in batch["task_index"]] == expected.pop("task").tolist()
    for column, values in expected.items():
        found = batch[column].sum((3, 4)) if "images" in column else batch[column]
        assert np.array_equal(found.reshape(values.shape), values), column


def test_the_layout_is_that_of_pypaimons_importer_and_its_tables_take_an_append(shared, tmp_path):
    theirs = Path(shutil.copytree(shared / "lerobot/imported", tmp_path / "theirs"), "robots.db/arm")
    pw.import_lerobot(shared / "lerobot/v3", ours := tmp_path / "ours/robots.db/arm")
    assert sorted(os.listdir(ours.parent)) == sorted(os.listdir(theirs.parent))
    for suffix in ("", "__info", "__stats", "__tasks", "__episodes"):
        a, b = (json.loads(Path(f"{table}{suffix}/schema/schema-0").read_text()) for table in (ours, theirs))
        for schema in (a, b):
            schema["options"].pop("pypaimon.lerobot.pandas-metadata", None)
        if not suffix:
            assert json.loads(a["options"].pop("paimon-windows.info-1"))["fps"] == 30
        for kind in (field["type"] for field in b["fields"] if isinstance(field["type"], dict)):
            if kind["type"].startswith("VECTOR"):
                del kind["nullable"]  # which only pypaimon writes, and paimon-rust refuses
        assert (a["fields"], a["options"]) == (b["fields"], b["options"])
        assert not suffix or companion(ours, suffix[2:]) == companion(theirs, suffix[2:])
    for table in (ours, theirs):
        assert pw.import_lerobot(shared / "lerobot/v3", table, append=True, again=True).episodes == range(6, 12)
    samples = [pypaimons_reader(table)[number] for table in (ours, theirs) for number in (100, 325)]
    assert len({(sample["task"], sample["observation.images.top"].numpy().tobytes()) for sample in samples}) == 1


@pytest.mark.slow
@settings(max_examples=4)
@given(
    versions=st.tuples(st.sampled_from(VERSIONS), st.sampled_from(VERSIONS)),
    lengths=st.lists(st.integers(1, 7), min_size=2, max_size=5),
    per_file=st.tuples(*[st.integers(1, 3)] * 3),
    held=st.sampled_from([1, 600, 1 << 30]),
    chunk=st.sampled_from([1, 700, 1 << 20]),
)
def test_any_format_files_parts_and_chunks_and_an_append(tmp_path_factory, versions, lengths, per_file, held, chunk):
    folder = tmp_path_factory.mktemp("lerobot")
    first = write_lerobot(folder / "a", versions[0], lengths, ("pick", "place"), 0, per_file)
    second = write_lerobot(folder / "b", versions[1], (6, 2), ("wipe", "place", "it's `odd`"), 5)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parts, "MOST_HELD_BYTES", held)
        patch.setattr(frame_reader, "CHUNK_BYTES", chunk)
        patch.setattr(part_files, "_COPY_BYTES", chunk)
        pw.import_lerobot(folder / "a", table := folder / "robots.db/arm")
        pw.import_lerobot(folder / "b", table, append=True)
    expected = joined(first, second)
    assert_frames(table, expected)
    tasks = sorted(tuple(row.values()) for row in companion(table, "tasks"))
    assert tasks == list(enumerate(["pick", "place", "wipe", "it's `odd`"]))
    states, stats = np.array([row["state"] for row in expected]), companion(table, "stats")["state"]
    for name in ("min", "max", "mean", "std"):
        assert np.allclose(stats[name], getattr(np, name)(states, 0), atol=1e-6)

    reader = pypaimons_reader(table)
    assert (reader.fps, reader.meta.splits) == (30, {"train": f"0:{len(lengths) + 2}"})
    for sample, row in zip(reader.__getitems__(range(len(reader))), expected, strict=True):
        assert sample["task"] == row["task"]
        assert all(np.array_equal(sample[name], row[name]) for name in ("top", "still", "state", "grid", "index"))


def test_a_video_is_stored_once_and_as_it_is_while_parts_end_between_videos(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "HELD_BYTES", 1)
    write_lerobot(tmp_path / "a", lengths=(3, 4, 5, 6, 7, 8, 9), per_file=(7, 2, 3))
    pw.import_lerobot(tmp_path / "a", table := tmp_path / "arm")
    stored = b"".join(path.read_bytes() for path in table.rglob("*.video"))
    videos = [path.read_bytes() for path in (tmp_path / "a").rglob("*.mp4")]
    assert [stored.count(each) for each in videos] == [videos.count(each) for each in videos]
    assert len(videos) == 7
    assert len(list(table.rglob("*.vector.parquet"))) == 2  # both cameras change files before episode 6 alone


def test_the_index_of_frames_finds_each_row_in_blocks_of_any_width(tmp_path, monkeypatch):
    monkeypatch.setattr(write_internals, "_INDEX_FILE_ROWS", 17_000)
    write_lerobot(folder := tmp_path / "a", "v2.0", lengths=(1,))
    count = np.arange(20_000)
    rows = {"timestamp": count / 30, "frame_index": count, "index": count, "episode_index": 0 * count}
    pq.write_table(pa.table(rows | {"task_index": 0 * count}), folder / "data/chunk-000/episode_000000.parquet")
    (folder / "meta/episodes.jsonl").write_text('{"episode_index": 0, "length": 20000}')
    change_info(folder, lambda info: info.update(total_frames=20_000))
    skip = ["top", "wrist", "still", "state", "grid", "done", "note"]
    for append in (False, True):
        pw.import_lerobot(folder, table := tmp_path / "robots.db/arm", skip=skip, append=append, again=True)
    reader = pypaimons_reader(table)
    wanted = [0, 127, 128, 4095, 4096, 16_383, 16_384, 16_999, 17_000, 19_999, 20_000, 20_128, 39_999]
    splits, is_scanned = reader._frame_locator.locate(wanted)
    assert not is_scanned
    assert sum(each.count() for split in splits for each in split.row_ranges()) == len(wanted)
    assert [int(sample["index"]) for sample in reader.__getitems__(wanted)] == wanted


def test_other_ways_to_write_the_same_dataset(tmp_path):
    """In Hugging Face's cache, with Windows' text, images in files, other types, and episodes that were deleted."""
    folder = tmp_path / "datasets--a--b/snapshots/1f"
    expected = [row for row in write_lerobot(folder, "v2.1") if row["episode_index"] != 0]
    lines = (folder / "meta/episodes.jsonl").read_text().splitlines()
    (folder / "meta/episodes.jsonl").write_bytes("\ufeff{2}\r\n\r\n{1}\r\n".format(*lines).encode())
    change_info(folder, lambda info: info.update(total_episodes=2, total_frames=11, fps=30.0))

    def otherwise(rows):
        for row in rows:
            (folder / f"{row['index']}.png").write_bytes(row["still"]["bytes"])
            row.update(still={"bytes": None, "path": f"{row['index']}.png"}, done=[row["done"]], extra=1)

    change_rows(folder / V2_ROWS, otherwise)
    (blobs := folder.parents[1] / "blobs").mkdir()
    for number, path in enumerate([path for path in folder.rglob("*") if path.is_file()]):
        path.symlink_to(os.path.relpath(path.rename(blobs / str(number)), path.parent))
    with pytest.warns(pw.PaimonWindowsWarning) as caught:
        result = pw.import_lerobot(folder, table := tmp_path / "arm")
    assert ["'extra'" in str(caught[0].message), "from 1 to 2" in str(caught[1].message)] == [True, True]
    assert repr(result.fps) == "30"
    assert_frames(
        table, [row | {"episode_index": row["episode_index"] - 1, "index": row["index"] - 4} for row in expected]
    )


def test_subtasks_are_merged_like_tasks_and_the_text_may_have_a_name(tmp_path):
    for name, texts in (("a", ["reach", "grasp"]), ("b", ["lift", "reach"])):
        write_lerobot(folder := tmp_path / name, lengths=(2,))
        change_rows(folder / V3_ROWS, lambda rows: [row | {"subtask_index": row["index"]} for row in rows])
        change_info(folder, lambda info: info["features"].update(subtask_index=info["features"]["index"]))
        pq.write_table(pa.table({"subtask_index": [0, 1], "subtask": texts}), folder / "meta/subtasks.parquet")
        pw.import_lerobot(folder, table := tmp_path / "robots.db/arm", append=True)
    assert [sample["subtask"] for sample in pypaimons_reader(table)[:]] == ["reach", "grasp", "lift", "reach"]


def test_an_append_must_have_the_scale_of_a_depth_map(tmp_path):
    write_lerobot(folder := tmp_path / "a", lengths=(2,))
    feature("wrist", info={"video.is_depth_map": False})(folder)
    for crf in (30, 20):
        feature("top", info={"is_depth_map": True, "video.depth_max": 10.0, "video.pix_fmt": "gray", "video.crf": crf})(
            folder
        )
        pw.import_lerobot(folder, tmp_path / "arm", append=True, again=True)
    feature("top", info={"is_depth_map": True, "video.depth_max": 3.0})(folder)
    with pytest.raises(pw.TableError, match="depth scale of 'top' is .*10.0.* in the table, but .*3.0"):
        pw.import_lerobot(folder, tmp_path / "arm", append=True)


def info(**changes):
    return lambda folder: change_info(folder, lambda info: info.update(changes))


def feature(name, **changes):
    return lambda folder: change_info(folder, lambda info: info["features"][name].update(changes))


def rows(file, change):
    return lambda folder: change_rows(folder / file, change)


def last_row(file, **changes):
    return rows(file, lambda rows: rows[-1].update(changes))


def content(file, change):
    return lambda folder: (folder / file).write_bytes(change((folder / file).read_bytes()))


def link_out(folder):
    (folder / V2_VIDEO).symlink_to((folder / V2_VIDEO).rename(folder.parent / "outside.mp4"))


def point_out(folder):
    (folder.parent / "outside.png").write_bytes(b"private")
    last_row(V2_ROWS, still={"bytes": None, "path": "../outside.png"})(folder)


DESCRIPTOR = BlobDescriptor(__file__, 0, 9).serialize()
FAULTS = {
    "no video": ("v2.1", lambda folder: (folder / V2_VIDEO).unlink(), "Episode 1 needs .*000001.mp4.*missing"),
    "no rows": ("v3.0", lambda folder: (folder / V3_ROWS.replace("0.p", "1.p")).unlink(), "Episode 2 needs .*missing"),
    "short video": ("v2.1", content(V2_VIDEO, lambda _: video(1, 4)[0]), "Episode 1: frame 4 of 'top'.*shorter.*has 4"),
    "short shared video": ("v3.0", content(V3_VIDEO, lambda _: video(1, 6)[0]), "Episode 1: frame 2 .*shorter"),
    "short part of a video": (
        "v3.0",
        rows(V3_EPISODES, lambda rows: rows[0].update({"videos/top/to_timestamp": 0.1})),
        "Episode 0: frame 3 of 'top'.*shorter",
    ),
    "cut video": ("v2.1", content(V2_VIDEO, lambda data: data[:900]), "Episode 1: .*000001.mp4 cannot be read"),
    "pointer to a video": ("v2.1", content(V2_VIDEO, lambda _: b"version 1"), "Episode 1: .*mp4 cannot be read"),
    "pointer to rows": ("v2.1", content(V2_ROWS, lambda _: b"version 1"), "Episode 1: .*parquet.*git lfs pull"),
    "fewer rows": ("v2.0", rows(V2_ROWS, lambda rows: rows[:-1]), "Episode 1 has 5 rows.*length of 6"),
    "more rows": ("v3.0", rows(V3_ROWS, lambda rows: rows + rows[-2:]), "Episode 1 has 8 rows.*length of 6"),
    "a gap": ("v3.0", rows(V3_ROWS, lambda rows: rows[:5] + rows[6:]), "Episode 1 .*frame_index 2 where 1"),
    "an episode without rows": ("v3.0", rows(V3_ROWS, lambda rows: rows[:4]), "Episode 1 has no rows"),
    "rows without an episode": (
        "v2.1",
        rows("data/chunk-001/episode_000002.parquet", lambda rows: [*rows, rows[0] | {"episode_index": 3}]),
        "Episode 3 has rows after",
    ),
    "range": ("v3.0", last_row(V3_EPISODES, length=4), "Episode 2: .*length is 4.*has 5"),
    "listed twice": ("v3.0", rows(V3_EPISODES, lambda rows: rows + rows[-1:]), "Episode 2 is listed twice"),
    "total episodes": ("v2.1", info(total_episodes=4), "total_episodes = 4.*lists 3. Episode 3 is not listed"),
    "total frames": ("v3.0", info(total_frames=16), "total_frames = 16.* 15 in episode 0 to episode 2"),
    "total tasks": ("v3.0", info(total_tasks=1), "total_tasks = 1.* 2 in meta/tasks.parquet"),
    "unknown task": ("v3.0", last_row(V3_ROWS, task_index=7), "Episode 1 .*'task_index' has the value 7.*no text"),
    "ragged": ("v3.0", last_row(V3_ROWS, state=[1.0]), r"Episode 1 .*'state'.*shape is not \(3,\)"),
    "null": ("v2.1", last_row(V2_ROWS, done=None), "Episode 1 .*'done' holds a null"),
    "more axes": ("v2.1", feature("grid", shape=[2]), "Episode 0 .*'grid'.*shape"),
    "fewer axes": ("v2.1", feature("state", shape=[3, 1]), "Episode 0 .*'state'.*shape"),
    "no integers": ("v2.1", feature("state", dtype="int32"), "Episode 0 .*'state' holds values that are no int32"),
    "unknown dtype": ("v3.0", feature("note", dtype="audio"), "'note'.*'audio'.*--skip"),
    "wrong fps": ("v2.1", info(fps=10), "Episode 0 .*0.1 s for 3 steps.*not the 10 fps"),
    "no fps": ("v2.1", info(fps="30"), "fps of '30'"),
    "format": ("v2.1", info(codebase_version="v1.6"), "'v1.6', but only v2.0"),
    "no JSON": ("v2.1", content("meta/episodes.jsonl", lambda data: data[:-3]), "episodes.jsonl.*line 3 is no JSON"),
    "a path upwards": (
        "v2.1",
        info(video_path="../{video_key}.mp4"),
        "Episode 0 needs '../top.mp4'.*out of the folder",
    ),
    "an absolute path": ("v3.0", info(data_path=__file__), "Episode 0 .*out of the folder"),
    "a path into an object": ("v3.0", info(video_path="{video_key.__class__}"), "needs '{video_key.__class__}'"),
    "a link out": ("v2.1", link_out, "Episode 1 .*out of the folder"),
    "an image outside": ("v2.1", point_out, "Episode 1 needs '../outside.png'.*out of the folder"),
    "a descriptor": (
        "v2.1",
        last_row(V2_ROWS, still={"bytes": DESCRIPTOR, "path": ""}),
        "Episode 1.*'still'.*descriptor",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named_and_leaves_nothing(tmp_path, fault):
    version, spoil, message = FAULTS[fault]
    write_lerobot(folder := tmp_path / "dataset", version)
    spoil(folder)
    with pytest.raises(pw.DataError, match=message):
        pw.import_lerobot(folder, tmp_path / "robots.db/arm")
    assert list(tmp_path.glob("robots.db/*")) == []


def test_the_folder_above_and_a_mistyped_feature_get_a_hint(tmp_path):
    write_lerobot(tmp_path / "user/dataset", lengths=(2,))
    with pytest.raises(pw.ArgumentError, match="no meta/info.json.*Inside it are .*user/dataset"):
        pw.import_lerobot(tmp_path, tmp_path / "arm")
    with pytest.raises(pw.ArgumentError, match="Did you mean 'wrist'"):
        pw.import_lerobot(tmp_path / "user/dataset", tmp_path / "arm", skip="wrists")
    shutil.rmtree(tmp_path / "user/dataset/videos/wrist")
    pw.import_lerobot(tmp_path / "user/dataset", tmp_path / "arm", skip="wrist")
    assert FileStoreTable.from_path(str(tmp_path / "arm")).options.video_frame_fields() == {"top"}
    assert pw.WindowDataset(tmp_path / "arm")[1]["top"].dtype == torch.uint8


def test_depth_and_language_read_as_lerobot_gives_them(shared, tmp_path):
    folder, depth = shared / "lerobot/annotated", "observation.images.depth"
    expected = dict(np.load(shared / "lerobot/annotated.expected.npz"))
    texts = json.loads((shared / "lerobot/annotated.expected.json").read_text())
    for _ in range(2):
        result = pw.import_lerobot(folder, tmp_path / "robots.db/arm", append=True, again=True)
    dataset = eval(result.call)
    (batch,) = pw.WindowLoader(dataset, 60, num_workers=0)
    assert batch[depth].dtype == torch.float32
    np.testing.assert_array_equal(batch[depth][30:, 0], expected[depth])
    assert [{name: batch[name][30 + n][0] for name in texts[0]} for n in range(30)] == texts
    assert (dataset.fps, dataset.tasks) == (30, list(dict.fromkeys(row["task"] for row in texts)))
    assert dataset.names["action"] == ["x", "y"]

    metres = pw.WindowDataset(result.table, columns=[depth], decode={depth: pw.EncodedImage(unit="m")})
    np.testing.assert_allclose(metres[7][depth][0], expected[depth][7] / 1000, atol=5e-4)
    with pytest.raises(pw.ArgumentError, match="needs the scale"):
        pw.WindowDataset(result.table, decode={"observation.images.top": pw.EncodedImage(unit="mm")})


def test_depth_is_in_millimetres_unless_the_codes_are_asked_for(shared, tmp_path):
    folder, depth = shared / "lerobot/annotated", "observation.images.depth"
    millimetres = np.load(shared / "lerobot/annotated.expected.npz")[depth]
    (video,) = (folder / "videos" / depth).rglob("*.mp4")
    codes = sequential(video.read_bytes(), "gray12le").numpy()
    table = pw.import_lerobot(folder, tmp_path / "robots.db/arm").table

    def read(table, name=depth, **options):
        aliases = {name: depth} if name != depth else None
        decode = {name: pw.EncodedImage(**options)} if options else None
        dataset = pw.WindowDataset(table, columns=[name], aliases=aliases, decode=decode)
        frames = torch.cat([sample[name] for sample in dataset[:]]).numpy()
        assert dataset.stats(name)[name].max.item() == frames.max()
        return frames

    np.testing.assert_array_equal(read(table, unit="codes"), codes)
    for arguments in ({}, {"name": "goal"}, {"on_corrupt": "mask"}):
        np.testing.assert_array_equal(read(table, **arguments), millimetres, strict=True)
    with pytest.raises(pw.ArgumentError, match='depth map.*unit="codes"'):
        read(table, dtype=torch.int32)
    np.testing.assert_array_equal(read(table, dtype=torch.int32, unit="codes"), codes)

    alone = shutil.copytree(table, tmp_path / "elsewhere/robots.db/arm")
    np.testing.assert_array_equal(read(alone), millimetres, strict=True)
    np.testing.assert_array_equal(read(alone, unit="codes"), codes)


@pytest.mark.parametrize(("unit", "factor"), [("m", 1000), ("mm", 1), (None, 1)])
def test_depth_images_are_in_millimetres_if_they_name_a_unit(tmp_path, unit, factor):
    write_lerobot(folder := tmp_path / "in", lengths=(2,))
    stored = noise(0, (4, 6), np.uint16) // 1000
    images = pa.array([{"bytes": encode(stored), "path": None}] * 2, pa.struct({"bytes": "binary", "path": "string"}))
    pq.write_table(
        pq.read_table(folder / V3_ROWS).drop_columns("still").append_column("still", images), folder / V3_ROWS
    )
    feature("still", shape=[4, 6, 1], info={"is_depth_map": True, "depth_unit": unit})(folder)
    table = pw.import_lerobot(folder, tmp_path / "arm").table
    windows = {"columns": ["still"], "frame_offsets": {"still": [-1, 0]}, "boundary": "pad"}
    padded, frame = pw.WindowDataset(table, pad_values={"still": encode(stored)}, **windows)[0]["still"]
    assert frame.dtype == (torch.float32 if unit else torch.uint16)
    assert padded[0].tolist() == frame[0].tolist() == (stored.astype(int) * factor).tolist()
    codes = pw.WindowDataset(table, decode={"still": pw.EncodedImage(unit="codes")})[0]["still"]
    assert np.array_equal(codes[0, 0], stored)


def test_tool_calls_that_are_stored_as_json(shared, tmp_path):
    shutil.copytree(shared / "lerobot/annotated", folder := tmp_path / "copy", copy_function=shutil.copyfile)
    calls = [{"function": {"name": "wave", "arguments": {"times": [1, 2]}}}, {"function": {"name": "säg"}}]

    def with_events(message):
        stored = pq.read_table(shared / "lerobot/annotated" / V3_ROWS).drop_columns("language_events")
        pq.write_table(stored.append_column("language_events", pa.array([[message]] * 30)), folder / V3_ROWS)
        return pw.import_lerobot(folder, tmp_path / "arm", append=True).table

    table = with_events({"role": "assistant", "tool_calls": list(map(json.dumps, calls))})
    assert pw.WindowDataset(table, columns=["language_events"])[3]["language_events"][0][0]["tool_calls"] == calls
    for message, cause in (({"tool_calls": ["{"]}, "no JSON"), ({"mood": "calm"}, "unknown field 'mood'")):
        with pytest.raises(pw.DataError, match=f"Episode 0.*language_events.*{cause}"):
            with_events(message)


def test_timestamps_that_contradict_the_fps_are_refused_until_one_is_given(tmp_path):
    rows = write_lerobot(folder := tmp_path / "slow", lengths=(20,))
    path = folder / V3_ROWS
    stored = pq.read_table(path)
    slower = pa.array(np.asarray(stored["timestamp"]) * np.float32(1.2))
    pq.write_table(stored.set_column(stored.column_names.index("timestamp"), "timestamp", slower), path)
    with pytest.raises(pw.DataError, match=r"--fps 30 \(fps=\) to keep that rate, or --fps 25 to go by"):
        pw.import_lerobot(folder, tmp_path / "arm")
    for fps in (25, 30):
        table = pw.import_lerobot(folder, tmp_path / f"arm{fps}", fps=fps).table
        dataset = pw.WindowDataset(table, columns=["top"], delta_timestamps={"top": [0, 0.4]})
        assert dataset.fps == fps
        assert np.array_equal(dataset[0]["top"][1], rows[round(0.4 * fps)]["top"])
