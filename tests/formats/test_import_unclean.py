"""LeRobot folders as they are found in the wild, parts of them, and what an import shows in a terminal."""

import json
import random
import shlex
import struct
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import paimon_windows as pw
from paimon_windows.cli.main import main
from paimon_windows.formats import spool
from paimon_windows.formats.intake import Intake
from paimon_windows.formats.lerobot.importing import frames as frame_reader
from paimon_windows.formats.lerobot.importing.recording import LeRobotInput
from tests.formats.test_import_hdf5 import write
from tests.formats.test_import_lerobot import V2_ROWS, V2_VIDEO, V3_EPISODES, V3_ROWS, link_out, pypaimons_reader
from tests.support.recordings import assert_frames, change_info, change_rows, companion, joined, video, write_lerobot
from tests.support.videos import sequential

LENGTHS = (4, 6, 5, 3, 4)


def only(frames, numbers):
    """Those episodes, numbered without gaps."""
    kept = [row for row in frames if row["episode_index"] in numbers]
    return [row | {"episode_index": numbers.index(row["episode_index"]), "index": at} for at, row in enumerate(kept)]


def former_numbers(table):
    dataset = pw.WindowDataset(table, columns=["source_episode"], anchors="frame_index = 0")
    return [sample["source_episode"].item() for sample in dataset[:]]


def assert_statistics(table, frames):
    states, stored = np.array([row["state"] for row in frames]), companion(table, "stats")["state"]
    assert stored["count"] == [len(frames)]
    assert all(np.allclose(stored[name], getattr(np, name)(states, 0), atol=1e-6) for name in ("min", "mean", "std"))


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_some_episodes_of_a_partial_download(tmp_path, version):
    frames = write_lerobot(folder := tmp_path / "in", version, LENGTHS, per_file=(2, 2, 2))
    for path in [*folder.rglob("*file-001.*"), *folder.rglob("*_000002.*"), *folder.rglob("*_000003.*")]:
        path.unlink()
    result = pw.import_lerobot(folder, table := tmp_path / "robots.db/arm", episodes=[4, 1])
    assert_frames(table, expected := only(frames, [1, 4]))
    assert_statistics(table, expected)
    assert (result.skipped, former_numbers(table)) == ({}, [1, 4])
    assert "source_episode" not in eval(result.call).columns + pw.WindowDataset(table).columns
    assert [row["length"] for row in companion(table, "episodes")] == [6, 4]
    assert pypaimons_reader(table)[7]["state"].tolist() == expected[7]["state"].tolist()
    pw.import_lerobot(folder, table, episodes=range(2), append=True, again=True)
    assert former_numbers(table) == [1, 4, 0, 1]
    assert_statistics(table, expected + only(frames, [0, 1]))
    with pytest.raises(pw.ArgumentError, match="episodes names 5..6, but .* has only 0..4"):
        pw.import_lerobot(folder, table, episodes=range(4, 7), append=True)


def test_each_fault_costs_only_its_own_episodes(tmp_path, monkeypatch):
    monkeypatch.setattr(frame_reader, "CHUNK_BYTES", 500), monkeypatch.setattr(spool, "_HELD_BYTES", 500)
    frames = write_lerobot(folder := tmp_path / "in", lengths=(4, 6, 5, 3, 4, 2, 5), per_file=(2, 1, 7))
    change_rows(folder / V3_ROWS, lambda rows: rows[3].update(state=[1.0]))  # after some of its rows have been read
    (rows := folder / "data/chunk-000/file-001.parquet").write_bytes(rows.read_bytes()[:-20])
    (folder / "videos/top/chunk-000/file-005.mp4").unlink()
    words = ["import", "lerobot", str(folder), str(table := tmp_path / "robots.db/arm"), "--on-error", "skip"]
    output = CliRunner().invoke(main, words).stdout
    assert [line.split(":")[0] for line in output.splitlines()[1:5]] == [f"# Left out {n}" for n in (0, 2, 3, 5)]
    assert_frames(table, expected := only(frames, [1, 4, 6]))
    assert_statistics(table, expected)
    assert former_numbers(table) == [1, 4, 6]
    with pytest.raises(pw.DataError, match="no episode that can be imported.*Episode 0 .*'state'"):
        pw.import_lerobot(folder, tmp_path / "robots.db/none", episodes=[0], on_error="skip")
    assert not list(tmp_path.glob("robots.db/none*"))


def test_cameras_of_other_names_share_a_table_and_links_can_be_allowed(tmp_path):
    frames = write_lerobot(folder := tmp_path / "in", "v2.1")
    link_out(folder)
    with pytest.raises(pw.DataError, match="It is a link to .*outside.mp4.*--follow-links"):
        pw.import_lerobot(folder, table := tmp_path / "robots.db/arm")
    pw.import_lerobot(folder, table, follow_links=True, rename={"top": "wrist", "wrist": "top", "state": "pose"})
    assert_frames(table, [{"top": row["wrist"], "wrist": row["top"], "pose": row["state"]} for row in frames])
    assert (pw.WindowDataset(table).names["pose"], list(companion(table, "stats"))) == (
        ["pan", "lift", "grip"],
        ["pose"],
    )
    change_info(folder, lambda info: info.update(video_path="../outside.mp4"))
    with pytest.raises(pw.DataError, match="out of the folder"):
        pw.import_lerobot(folder, tmp_path / "other", follow_links=True)
    for rename, message in (({"tpo": "a"}, "Did you mean 'top'"), ({"index": "a"}, "every such table")):
        with pytest.raises(pw.ArgumentError, match=message):
            pw.import_lerobot(folder, tmp_path / "other", rename=rename)


@pytest.mark.parametrize("version", ["v2.0", "v3.0"])
def test_clock_times_missing_counters_and_stale_file_numbers(tmp_path, version):
    frames, jitter = write_lerobot(folder := tmp_path / "in", version, LENGTHS), np.random.default_rng(0)
    for path in folder.glob("data/*/*.parquet"):
        rows = pq.read_table(path).drop_columns(["frame_index", "index"])
        times = np.asarray(rows["timestamp"]) + 1 / 30 + jitter.uniform(-0.012, 0.012, len(rows))
        pq.write_table(rows.drop_columns("timestamp").append_column("timestamp", pa.array(times)), path, 3)
    change_info(folder, lambda info: info["features"].pop("frame_index"))
    change_info(folder, lambda info: info["features"]["state"].update(dtype="object"))
    if version == "v3.0":
        stale = iter([0, 1, 0, 7, 1])
        change_rows(folder / V3_EPISODES, lambda rows: [row | {"data/file_index": next(stale)} for row in rows])
    pw.import_lerobot(folder, tmp_path / "arm")
    assert_frames(tmp_path / "arm", [{name: row[name] for name in row if name != "timestamp"} for row in frames])


def test_annotations_follow_their_tasks_and_subtasks_may_be_missing(tmp_path):
    note, table = "annotation.human.validity", tmp_path / "robots.db/arm"
    for name, tasks in (("a", ("pick", "valid")), ("b", ("pour", "pour", "invalid"))):
        write_lerobot(folder := tmp_path / name, lengths=(2,), tasks=tasks)
        more = {note: len(tasks) - 1}
        change_rows(
            folder / V3_ROWS, lambda rows, more=more: [row | more | {"subtask_index": row["index"] - 1} for row in rows]
        )
        change_info(
            folder,
            lambda info: info["features"].update(dict.fromkeys((note, "subtask_index"), info["features"]["index"])),
        )
        (folder / "meta/modality.json").write_text('{"state": {}}')
        pw.import_lerobot(folder, tmp_path / f"{name} without the list")
        pq.write_table(pa.table({"subtask_index": [0], "subtask": [name]}), folder / "meta/subtasks.parquet")
        pw.import_lerobot(folder, table, append=True)
    texts = {row["task_index"]: row["__index_level_0__"] for row in companion(table, "tasks")}
    samples = pw.WindowDataset(table, columns=[note, "subtask_index"])[:]
    assert [texts[sample[note].item()] for sample in samples] == ["valid", "valid", "invalid", "invalid"]
    assert [sample["subtask_index"].item() for sample in samples] == [-1, 0, -1, 1]

    pw.export_lerobot(pw.Source(table, episodes=[1]), out := tmp_path / "out", format="2.1")
    texts = [json.loads(line)["task"] for line in (out / "meta/tasks.jsonl").read_text().splitlines()]
    assert texts[pq.read_table(next(out.glob("data/*/*.parquet")))[note][0].as_py()] == "invalid"
    assert json.loads((out / "meta/modality.json").read_text()) == {"state": {}}


def test_a_faulty_merge_is_not_passed_over(tmp_path):
    frames = write_lerobot(folder := tmp_path / "in", lengths=(4, 4, 3), per_file=(3, 3, 3))
    spans = {"videos/top/from_timestamp": 0.0, "videos/top/to_timestamp": 4 / 30}
    change_rows(folder / V3_EPISODES, lambda rows: [rows[0], rows[1] | spans, rows[2]])
    with pytest.raises(pw.DataError, match="Episode 0 and episode 1 overlap in .*top"):
        pw.import_lerobot(folder, tmp_path / "none")
    with pytest.warns(pw.PaimonWindowsWarning, match="taken to be those of episode 0"):
        pw.import_lerobot(folder, tmp_path / "arm", episodes=[0, 2])
    assert_frames(tmp_path / "arm", only(frames, [0, 2]))


@pytest.mark.parametrize("version", ["v2.1", "v3.0"])
def test_rows_and_a_list_that_disagree_on_a_task_need_a_choice(tmp_path, version):
    frames = write_lerobot(folder := tmp_path / "in", version, lengths=(2, 2, 2))

    def list_tasks(*tasks):
        def listed(rows):
            return [row | {"tasks": [task]} for row, task in zip(rows, tasks, strict=True)]

        if version == "v3.0":
            change_rows(folder / V3_EPISODES, listed)
        else:
            rows = map(json.loads, (folder / "meta/episodes.jsonl").read_text().splitlines())
            (folder / "meta/episodes.jsonl").write_text("\n".join(map(json.dumps, listed(rows))))

    list_tasks("pick", "place", "wipe")
    with pytest.raises(pw.DataError, match="Episode 2 .* 'wipe', but its rows have 'pick'.*from rows.*from list"):
        pw.import_lerobot(folder, table := tmp_path / "robots.db/arm")
    pw.import_lerobot(folder, table, tasks_from="rows")
    pw.import_lerobot(folder, table, tasks_from="list", append=True, again=True)
    by_list = frames[:4] + [row | {"task": "wipe"} for row in frames[4:]]
    assert_frames(table, joined(frames, by_list))

    list_tasks("Pick it up", "Put it down", "Pick it up")
    result = pw.import_lerobot(folder, tmp_path / "reworded")
    assert (eval(result.call).tasks, "words some tasks otherwise" in result.notes[0]) == (["pick", "place"], True)


def test_an_annotation_that_is_no_task_needs_a_choice(tmp_path):
    write_lerobot(folder := tmp_path / "in", lengths=(2,))
    change_rows(folder / V3_ROWS, lambda rows: [row | {"annotation.human.score": 7} for row in rows])
    change_info(folder, lambda info: info["features"].update({"annotation.human.score": info["features"]["index"]}))
    with pytest.raises(pw.DataError, match="has 7 in 'annotation.human.score', which is no task.*--tasks-from rows"):
        pw.import_lerobot(folder, tmp_path / "arm")
    dataset = eval(pw.import_lerobot(folder, tmp_path / "arm", tasks_from="rows").call)
    assert dataset[1]["annotation.human.score"].item() == 7


def test_each_column_that_is_no_feature_is_named(tmp_path):
    write_lerobot(folder := tmp_path / "in", "v2.1", lengths=(2, 2, 2))
    for path, name in zip(sorted(folder.glob("data/*/*.parquet")), ("force", "force", "torque"), strict=True):
        change_rows(path, lambda rows, name=name: [row | {name: 1} for row in rows])
    with pytest.warns(pw.PaimonWindowsWarning) as caught:
        pw.import_lerobot(folder, tmp_path / "arm")
    assert [str(each.message).split("'")[1] for each in caught] == ["force", "torque"]


def test_a_folder_that_is_given_as_a_table_gets_the_import_shown(tmp_path):
    write_lerobot(folder := tmp_path / "my data", lengths=(2,))
    for call in (pw.compact, pw.expire, lambda table: pw.drop_columns(table, "a"), pw.WindowDataset):
        with pytest.raises(pw.TableError, match="is a LeRobot dataset") as caught:
            call(folder)
    _, *words, _ = shlex.split(caught.value.remedy.split("`")[1])
    assert CliRunner().invoke(main, [*words, str(tmp_path / "arm")]).stdout.startswith("Imported 2 frames")


def test_an_empty_and_a_removed_episode_leave_no_statistics(tmp_path):
    frames = write_lerobot(folder := tmp_path / "in", "v2.1")
    lines = [json.loads(line) for line in (folder / "meta/episodes.jsonl").read_text().splitlines()]
    (folder / "meta/episodes.jsonl").write_text("\n".join(map(json.dumps, [lines[0], lines[1] | {"length": 0}])))
    (folder / V2_ROWS).unlink(), (folder / V2_VIDEO).unlink()
    change_info(folder, lambda info: info.update(total_episodes=2, total_frames=4))
    with pytest.warns(pw.PaimonWindowsWarning, match=r"left out episode 1\."):
        pw.import_lerobot(folder, table := tmp_path / "robots.db/arm")
    assert_statistics(table, frames[:4])


def test_turned_videos_are_upright_by_the_printed_call(tmp_path):
    data, pixels = video(1, 4)
    at = data.index(struct.pack(">5i", 1 << 16, 0, 0, 0, 1 << 16), data.index(b"tkhd"))
    (tmp_path / "0.mp4").write_bytes(data[:at] + struct.pack(">5i", 0, 1 << 16, 0, -1 << 16, 0) + data[at + 20 :])
    (tmp_path / "1.mp4").write_bytes(b"junk")
    result = pw.import_videos(tmp_path, tmp_path / "clips", episodes=[0], rename={"video": "top"}, skip="timestamp")
    assert np.array_equal(eval(result.call)[0]["top"], np.rot90(pixels, -1, (2, 3)))


def test_files_that_only_claim_much_are_refused(tmp_path):
    data, boxes = bytearray(video(1, 4)[0]), b""
    data[(at := data.rfind(b"stsz")) + 8 : at + 16] = struct.pack(">II", 1, 11_000_000)
    for kind in [b"mdia"] * 3000 + [b"trak", b"moov"]:
        boxes = struct.pack(">I4s", len(boxes) + 8, kind) + boxes
    for content, message in ((data + bytes(11_000_000), "over 10,000,000 frames"), (boxes, "cannot be read")):
        (tmp_path / "a.mp4").write_bytes(content)
        with pytest.raises(pw.DataError, match=message):
            pw.import_videos(tmp_path / "a.mp4", tmp_path / "clips")
    (tmp_path / "meta").mkdir(), (tmp_path / "meta/info.json").write_text("[" * 100_000)
    with pytest.raises(pw.DataError, match="info.json is not as LeRobot writes it"):
        pw.import_lerobot(tmp_path, tmp_path / "arm")


def test_names_stay_text_and_a_log_gets_no_bar(tmp_path, capsys, monkeypatch):
    name = "a\x1b]0;title\x07\r"
    path = write(tmp_path / f"{name}.h5", {"action": np.ones((4, 2)), name: np.arange(4), f"{name}2": np.eye(3)})
    with pytest.warns(pw.PaimonWindowsWarning):
        result = pw.import_hdf5(path, table := tmp_path / "arm")
    assert eval(result.call)[3][name].item() == 3
    assert capsys.readouterr().err.count("\r") == 0
    for words in (
        ["inspect", table],
        ["import", "videos", path, tmp_path / "x"],
        ["import", "hdf5", path, tmp_path / name],
    ):
        output = CliRunner().invoke(main, list(map(str, words)), color=True).output
        assert "title" in output
        assert not {"\x1b", "\x07", "\r"} & set(output), output
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    pw.import_hdf5(path, table, append=True, again=True, skip=f"{name}2")
    assert "\rImporting" in capsys.readouterr().err


def spoil(content, chance):
    """Removes one value at some depth of that JSON, or gives it another type."""
    keys = list(content) if isinstance(content, dict) else range(len(content))
    key = chance.choice(keys)
    if isinstance(content[key], dict | list) and content[key] and chance.random() < 0.8:
        spoil(content[key], chance)
    elif chance.random() < 0.2:
        del content[key]
    else:
        content[key] = chance.choice([None, "text", -1, 2.5, True, [], [None], {}, {"a": []}, 10**30])


@pytest.mark.filterwarnings("ignore::paimon_windows.PaimonWindowsWarning")
@pytest.mark.parametrize("name", ["info.json", "episodes.jsonl", "tasks.jsonl"])
def test_metadata_of_any_type_is_taken_or_refused_as_bad_data(tmp_path, name):
    write_lerobot(tmp_path, "v2.1")
    file = tmp_path / "meta" / name
    whole = file.read_text()
    refused = 0
    for seed in range(60):
        lines = [json.loads(line) for line in whole.splitlines()]
        spoil(lines, random.Random(seed))
        file.write_text("\n".join(map(json.dumps, lines)))
        try:
            LeRobotInput(tmp_path, False, Intake())
        except pw.DataError:
            refused += 1
    assert refused > 20


def test_a_bug_while_a_file_is_read_is_not_blamed_on_the_file(tmp_path, monkeypatch):
    write_lerobot(tmp_path / "in")
    monkeypatch.setattr(frame_reader, "converted", lambda *given: {}["a bug"])
    with pytest.raises(KeyError, match="a bug"):
        pw.import_lerobot(tmp_path / "in", tmp_path / "robots.db/arm", on_error="skip")


def test_a_real_folder_with_doubles_for_all_its_whole_numbers(tmp_path, shared):
    folder = shared / "public_recordings/lerobot_studio_v3"
    result = pw.import_lerobot(folder, table := tmp_path / "robots.db/arm")
    rows = pq.read_table(folder / V3_ROWS).to_pylist()
    assert_frames(table, [{name: np.float32(value) for name, value in row.items()} for row in rows])
    pictures = [sequential(path.read_bytes()) for path in sorted(folder.glob("videos/*/*/*.mp4"))]
    samples = eval(result.call)[:]
    assert np.array_equal([sample["observation.images.cam"][0] for sample in samples], np.concatenate(pictures))
    assert (samples[5]["task"], [row["length"] for row in companion(table, "episodes")]) == (["pick cube"], [3, 3])
