"""`episodes` and `mark-idle`, and the way of a saved listing back through `label --file`."""

import csv
import json
import random
import re
import shlex
import shutil
from datetime import date, datetime
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import paimon_windows as pw
from paimon_windows.cli.flags import commands_for, flagged_episodes
from paimon_windows.cli.label_files.escaping import escaped, unescaped
from paimon_windows.cli.main import main
from tests.support import takes
from tests.support.programs import ROOT, code, finish
from tests.support.tables import Table, frames
from tests.test_docs import blocks

NOTES = ["=1+1", "+49 30", "-", "@home", "'=quoted", ' a;b,\n"c" é ']


def command(*arguments, status=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return json.loads(result.stdout) if "--json" in arguments else result.output


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    """Episode 1 begins with a long rest, 3 is a copy of 0, and 4 has a NaN. 2 has two tasks."""
    generator = np.random.default_rng(0)
    actions = [takes.with_rests(takes.waves(generator, 30), 40 * (number == 1)) for number in range(6)]
    actions[3] = actions[0]
    actions[4][7, 1] = np.nan
    episodes = [{"action": action, "task": ["=pick"] * len(action)} for action in actions]
    episodes[2]["task"][20:] = ["place"] * 10
    folder = tmp_path_factory.mktemp("labelled")
    table = takes.recorded(folder / "robots.db/arm", episodes)
    labels = {
        "note": NOTES,
        "remark": ["", None, "007", "true", None, " "],
        "success": [True, False, None, None, None, None],
        "-score": pa.array([0.1, -2, float("nan"), None, 1e-9, 1 / 3], pa.float32()),
        "goal": pa.array([[0.1, 2], [], None, None, None, [float("nan")]], pa.list_(pa.float32())),
        "day": [date(2030, 1, 2)] + [None] * 5,
        "seen": [datetime(2030, 1, 2, 3, 4, 5, 6)] + [None] * 5,
        "frozen": [False, True] + [None] * 4,
    }
    pw.set_labels(table, {"episode_index": range(6), **labels})
    return folder


@pytest.fixture
def table(labelled, tmp_path):
    """In a folder whose name a shell would run."""
    return shutil.copytree(labelled, tmp_path / "it's $(touch x); a b") / "robots.db/arm"


def read_sheet(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_sheet(path, rows, **dialect):
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)


def test_an_untouched_listing_changes_nothing(table, tmp_path):
    sheet = tmp_path / "review.csv"
    version = pw.Source(table).snapshot_id
    for options in (["--where", "task = 'place'"], [], ["--check"]):
        command("episodes", table, *options, "-o", sheet)
        assert "nothing was changed" in command("label", table, "--file", sheet)
    rows = read_sheet(sheet)
    assert [row["note"] for row in rows] == [f"'{note}" for note in NOTES[:5]] + NOTES[5:]
    assert (rows[1]["task"], rows[1]["'-score"], rows[4]["outliers"]) == ("'=pick", "-2", "action")

    pq.write_table(pw.list_episodes(table, check=True), tmp_path / "review.parquet")
    done = command("label", table, "--file", tmp_path / "review.parquet", "--json")
    assert done == {"snapshot_id": version, "columns": [], "episodes": 0}
    assert pw.Source(table).snapshot_id == version


def test_only_what_was_typed_into_a_listing_is_set(table, tmp_path):
    sheet = tmp_path / "review.csv"
    command("episodes", table, "--check", "-o", sheet)
    expected = pw.list_episodes(table).to_pylist()
    pw.delete_episodes(table, [3])
    del expected[3]

    rows = read_sheet(sheet)
    for row in rows:  # as a German spreadsheet saves it
        row |= {"success": row["success"].upper(), "seconds": "1.500", "Frames": row.pop("frames")}
        row["'-score"] = row["'-score"].replace(".", ",")
    rows[0] |= {"task": "'-lift", "note": "", "label.frozen": "TRUE", "seen": "2031-01-01 10:00"}
    rows[2] |= {"success": "TRUE", "note": "=kept by a sheet that drops the apostrophe", "idle_end": "many"}
    rows[5] |= {"'-score": "0,25", "remark": "", "success": "FALSE", "note": normalize("NFD", NOTES[5])}
    write_sheet(sheet, rows, delimiter=";")
    output = command("label", table, "--file", sheet)

    expected[0] |= {"task": "-lift", "note": None, "label.frozen": True, "seen": datetime(2031, 1, 1, 10)}
    expected[2] |= {"success": True, "note": "=kept by a sheet that drops the apostrophe"}
    expected[4] |= {"-score": 0.25, "success": False}
    assert repr(pw.list_episodes(table).to_pylist()) == repr(expected)
    assert "Set task, note, success, -score, seen, frozen for 3 episodes" in output
    assert "Left out episode 3, which the table no longer has.\nEmpty cells have cleared 1 label." in output

    write_sheet(sheet, [rows[2] | {"task": "'=pick | put"}], delimiter=";")
    assert "Episode 2 has several tasks" in command("label", table, "--file", sheet, status=1)
    rows[1]["episode_index"] = "6"
    write_sheet(sheet, rows, delimiter=";")
    assert "has no episode" in command("label", table, "--file", sheet, status=1)


def as_a_spreadsheet_saves(cell, digits):
    """With so many digits, or with None in the 11 characters of Excel's format "General"."""
    if cell.lower() in ("true", "false"):
        return cell.upper()
    if cell.startswith(("=", "+", "@", "-i")):
        return "#NAME?"
    if re.fullmatch(r"\d+[-/]\d+([-/ :.\d]*)|[A-Za-z]{3,5} ?\d", cell):
        return "1/2/2030"
    if not re.fullmatch(r"\s*-?[\d.]+(e[+-]?\d+)?\s*", cell):
        return cell.replace("\r\n", "\n")
    number = float(cell)
    if digits:
        return f"{number:.{digits}g}"
    if number and not 1e-4 <= abs(number) < 1e11:
        return f"{number:.5E}"
    return f"{number:.{max(10 - len(str(int(abs(number)))), 0)}f}"


@pytest.mark.parametrize("digits", [None, 10, 15])
def test_what_a_spreadsheet_makes_of_a_listing_is_no_edit(table, tmp_path, digits):
    labels = {
        "code": ["007", "1e5", "3/4", "May 4", " 1.50 ", "12345678901234567890"],
        "lines": ["a\r\nb", " =x ", "False", "'7", "SEPT2", "2030-01-02"],
        "serial": [2**63 - 1, -(10**11) - 1, 10**11 + 1, 10**11 - 1, 0, None],
        "ratio": [1 / 3, -2e-9 / 3, 1e14 / 7, 1.7e9 + 0.123456, 0.001 / 7, float("-inf")],
        "at": pa.array([1_900_000_000_123_456_789] * 6, pa.timestamp("ns")),
    }
    pw.set_labels(table, {"episode_index": range(6), **labels})
    expected = pw.list_episodes(table).to_pylist()
    sheet = tmp_path / "review.csv"
    command("episodes", table, "-o", sheet)
    rows = [{name: as_a_spreadsheet_saves(cell, digits) for name, cell in row.items()} for row in read_sheet(sheet)]
    write_sheet(sheet, rows)
    assert "nothing was changed" in command("label", table, "--file", sheet)

    rows[0] |= {"ratio": "0.33", "serial": f"'{2**63 - 2}", "code": "7"}
    rows[1] |= {"success": "TRUE"}
    write_sheet(sheet, rows)
    command("label", table, "--file", sheet)
    expected[0] |= {"ratio": 0.33, "serial": 2**63 - 2, "code": "7"}
    expected[1] |= {"success": True}
    assert repr(pw.list_episodes(table).to_pylist()) == repr(expected)


def test_an_old_sheet_undoes_nothing_that_was_set_since(table, tmp_path):
    sheet = tmp_path / "review.csv"
    command("episodes", table, "-o", sheet)
    since = {"success": [False, True], "task": ["lift", None], "grade": [1, 2]}
    pw.set_labels(table, {"episode_index": [0, 3], **since})
    pw.set_labels(table, {"episode_index": [4], "frame_index": [2], "remark": ["one frame"]})
    pw.drop_columns(table, "note")
    expected = pw.list_episodes(table).to_pylist()

    rows = [row | {"grade": ""} for row in read_sheet(sheet)]
    rows[4] |= {"success": "true", "grade": "5"}
    rows[1] |= {"success": ""}
    rows[3] |= {"day": "2031-01-01"}
    write_sheet(sheet, rows[::-1])
    output = command("label", table, "--file", sheet)
    expected[4] |= {"success": True, "grade": 5}
    expected[1] |= {"success": None}
    expected[3] |= {"day": date(2031, 1, 1)}
    assert repr(pw.list_episodes(table).to_pylist()) == repr(expected)
    assert pw.list_episodes(pw.Source(table, where="remark = 'one frame'"))["frames"].to_pylist() == [1]
    assert "Kept 'success' of episode 0,3, which was changed after" in output

    write_sheet(sheet, [rows[0] | {"remark": "all"}, rows[4] | {"grade": "6"}])
    assert "'remark' has no single value" in command("label", table, "--file", sheet, status=1)

    pw.expire(table, older_than="0s")
    few = [{name: row[name] for name in ("episode_index", "frames", "success", "listed_version")} for row in rows]
    write_sheet(sheet, few)
    assert "would replace 'success' of episode 0,3" in command("label", table, "--file", sheet, status=1)
    write_sheet(sheet, [few[5] | {"success": "true"}, few[0] | {"listed_version": ""}])
    command("label", table, "--file", sheet)
    assert pw.list_episodes(table)["success"].to_pylist() == [True, None, None, True, True, True]


def test_any_text_is_no_formula_and_comes_back():
    generator = random.Random(0)
    texts = ["".join(generator.choices("'=+-@ \t\r\nax1/", k=generator.randint(0, 5))) for _ in range(3000)]
    cells = escaped(pa.array(texts))
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in cells.to_pylist())
    assert unescaped(cells).to_pylist() == texts


def test_the_check_ends_with_commands_that_can_be_pasted(table):
    output = command("episodes", table, "--check")
    lines = output.splitlines()
    assert lines[3].split()[:6] == ["2", "30", "1.0", "=pick", "|", "place"]
    assert (lines[7], lines[8]) == ("", "6 episodes of 219 frames, 0:00:07 in all.")
    marking, viewing, deleting = (shlex.split(line) for line in lines if line.startswith("    paimon-windows"))
    assert viewing == shlex.split(lines[-2]) == ["paimon-windows", "view", str(table), "--episodes", "1,3..4"]

    summary = command("episodes", table, "--check", "--json")
    assert summary["flagged"] == {"idle": [1], "frozen": [], "duplicate": [3], "outliers": [4], "rate": []}
    assert (summary["episodes"][0]["day"], summary["episodes"][2]["-score"]) == ("2030-01-02", None)
    assert "The table now has 40 idle frames, in 1 episode." in command(*marking[1:])
    assert "mark-idle" not in command("episodes", table, "--check")
    command(*deleting[1:])
    assert command("episodes", table, "--check").endswith("\nNo episode is flagged.\n")
    assert pw.list_episodes(table)["episode_index"].to_pylist() == [0, 2, 5]


def test_a_take_that_is_not_marked_yet_asks_for_mark_idle(table, tmp_path):
    pw.mark_idle(table)
    action = takes.with_rests(takes.waves(np.random.default_rng(1), 30), 40)
    takes.recorded(table, [{"action": action, "task": ["pick"] * len(action)}])
    assert "paimon-windows mark-idle" in command("episodes", table, "--check")
    with pytest.raises(pw.ArgumentError, match="first run `mark-idle` again"):
        pw.export_lerobot(table, tmp_path / "out")
    with pytest.raises(pw.DataError, match="Run `mark-idle` again"):
        pw.WindowDataset(table, columns=["is_idle"])[-1]


def test_the_manual_goes_on_in_a_shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = ROOT / "docs/reviewing.md"
    exec(blocks(page, "python")[0], {})
    saving, *others = (shlex.split(line)[1:] for line in blocks(page, "sh")[0].splitlines())
    assert command(*saving).endswith(" --episodes 1,4\n")
    write_sheet(tmp_path / "review.csv", [row | {"success": "true"} for row in read_sheet(tmp_path / "review.csv")])
    labelled, listed, marked = (command(*words) for words in others)
    assert ("Set success for 5" in labelled, listed.count("true"), "20 idle frames" in marked) == (True, 5, True)


def test_a_pause_that_all_takes_have_is_no_flag():
    columns = {"episode_index": range(5), "frames": [600] * 4 + [20], "seconds": [20.0] * 4 + [None]}
    columns |= {"idle_start": [50, 60, 70, 300, 20], "idle_end": [0, 29, None, 0, 20]}
    columns |= {name: pa.array([[]] * 5, pa.list_(pa.string())) for name in ("frozen", "outliers")}
    rows = pa.table(columns | {"duplicate_of": [None] * 5, "measured_fps": [None] * 5})
    assert flagged_episodes(rows)["idle"] == [3, 4]


def test_printed_commands_have_no_secret_and_delete_nothing_for_a_branch(tmp_path):
    table = Table(tmp_path).write(frames([3, 3]))
    source = pw.Source(table.path, snapshot_id=1, storage_options={"s3.secret-key": "hunter2hunter2", "s3.region": "x"})
    viewing, deleting = commands_for(source, range(0, 400, 2))
    assert viewing.endswith(",398 --snapshot-id 1 --storage-option 's3.secret-key=***' --storage-option s3.region=x")
    assert deleting == viewing.replace(" view ", " delete ").replace(" --snapshot-id 1", "")

    table.paimon.create_tag("first")
    table.paimon.branch_manager().create_branch("trial", "first")
    (viewing,) = commands_for(pw.Source(table.path, branch="trial"), [1])
    assert viewing.endswith(" --episodes 1 --branch=trial")


@pytest.mark.slow
def test_listing_starts_without_torch(table):
    program = """
        import sys
        from paimon_windows.cli.main import main
        main(["episodes", sys.argv[1], "--check"], standalone_mode=False)
        assert "torch" not in sys.modules
    """
    assert "Flagged 3 of 6 episodes" in finish(code(program, table))
