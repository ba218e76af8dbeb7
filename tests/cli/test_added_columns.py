"""The commands on a table with labels, derived columns and stored frames."""

import json
import re
import shutil

import numpy as np
import pytest

import paimon_windows as pw
from tests.cli.test_cli import command, pasted
from tests.support.episodes import add, files_in, record, writer_for
from tests.support.every_column import DERIVED, STORED, table_with_every_column
from tests.support.programs import finish, torchrun
from tests.support.tables import encode, noise

ADDED = ["success", STORED, *DERIVED, "thumbnail"]
SMALL = ("--image", "top=8x8:quality=90")


@pytest.fixture(scope="module")
def every(tmp_path_factory):
    """No test changes it."""
    return table_with_every_column(tmp_path_factory.mktemp("every"))


@pytest.fixture
def copy(every, tmp_path):
    return shutil.copytree(every.parent, tmp_path / "robots.db") / every.name


def listed(table, *arguments):
    return {column["name"]: column for column in command("inspect", table, "--json", *arguments)["added_columns"]}


def blob_files(table, start):
    return [path for path in table.rglob("*.blob") if start in path.read_bytes()]


def test_inspect_lists_them_and_takes_none_for_a_camera(every):
    found = command("inspect", every, "--check", "--json")
    assert [column["name"] for column in found["columns"] if column["reads_as"] in ("video", "image")] == ["top"]
    assert (found["notes"], found["slow_layouts"], found["bad_frames"]) == ([], [], [])
    added = {column["name"]: column for column in found["added_columns"]}
    assert list(added) == ADDED
    assert {(each["episodes"], each["of_episodes"], each["frames"]) for each in added.values()} == {(2, 3, 6)}
    assert [added[name]["kind"] for name in ("success", STORED, "mask")] == ["label", "stored frames", "derived"]
    in_blobs = (STORED, "mask", "image_embedding", "latent", "thumbnail")
    assert sum(added[name]["bytes"] for name in in_blobs) == sum(path.stat().st_size for path in every.rglob("*.blob"))
    assert 6 * 12 * 16 < added["mask"]["bytes"] < 7 * 12 * 16

    text = command("inspect", every)
    for details in ("camera='top'", "quality=90", "size=[8, 8]", "shape=(12, 16)", "version='v1'", "2 of 3"):
        assert details in text
    assert pasted(text)[0].keys().isdisjoint(ADDED)
    assert list(listed(every, "--snapshot-id", 2)) == ["success"]


@pytest.mark.slow
def test_inspect_and_preview_read_derived_columns_that_are_asked_for(every, tmp_path):
    asked = ("--columns", ",".join([*DERIVED, "thumbnail"]), "--where", "episode_index < 2")
    found = {column["name"]: column for column in command("inspect", every, *asked, "--check", "--json")["columns"]}
    for name, (dtype, shape) in DERIVED.items():
        assert dtype == "string" or (found[name]["dtype"], found[name]["shape"]) == (dtype, list(shape))
    assert found["thumbnail"]["reads_as"] == "bytes"
    assert pasted(command("inspect", every, *asked))[0]["mask"].shape[1:] == (12, 16)
    assert "Warning" not in command("preview", every, *asked, "-o", tmp_path / "sheet.png")


def test_a_check_finds_a_damaged_blob_of_theirs(copy):
    path, *_ = blob_files(copy, b"JFIF")
    path.write_bytes(path.read_bytes().replace(b"JFIF", b"JFIG", 1))
    assert f"{STORED!r} does not match its CRC32" in command("inspect", copy, "--check", status=1)


def test_stored_frames_hide_no_damage_to_their_camera_from_a_check(copy):
    for path in copy.rglob("*.video"):
        data = path.read_bytes()
        path.write_bytes(data.replace(b"x264", b"X264"))
    assert "Bad frames: none" not in command("inspect", copy, *SMALL, "--where", "take < 2", "--check", status=1)


@pytest.mark.slow
def test_the_commands_give_the_same_without_stored_frames(copy, tmp_path):
    def results(folder):
        folder.mkdir()
        cache = ("--cache-dir", folder / "cache")
        command("preview", copy, *SMALL, *cache, "-o", folder / "sheet.png")
        command("export", "lerobot", copy, folder / "out", "--episodes", "0,1")
        assert command("warm", copy, *SMALL, *cache, "--json")["bytes"]
        plan = command("plan", copy, *SMALL, *cache, "--world-size", 2, "--batch-size", 2, "--json")
        found = command("inspect", copy, *SMALL, *cache, "--json")
        return {
            "sheet": (folder / "sheet.png").read_bytes(),
            "export": {path.relative_to(folder): data for path, data in files_in(folder / "out").items()},
            "plan": [(each["rank"], each["split"], each["windows"]) for each in plan["assignments"]],
            "inspect": [found[key] for key in ("frames", "splits", "columns", "episodes", "slow_layouts", "call")],
        }

    before = results(tmp_path / "with")
    command("drop", copy, STORED)
    assert before == results(tmp_path / "without")


def test_drop_says_what_goes_and_how_to_get_it_back(copy):
    files = files_in(copy)
    assert "Would drop 2 columns" in command("drop", copy, "mask", STORED, "mask", "--dry-run")
    for names, message in [(["mask", "top"], "'top' is a recorded column"), (["maks"], "Did you mean 'mask'?")]:
        assert message in command("drop", copy, *names, status=1)
        assert message in command("drop", copy, *names, "--dry-run", status=1)
    command("drop", copy, status=2)
    assert files_in(copy) == files

    said = command("drop", copy, "mask", "success")
    assert "2 of 3" in said
    assert list(listed(copy)) == [name for name in ADDED if name not in ("mask", "success")]
    earlier = eval(next(line for line in said.splitlines() if "pw.Source" in line), {"pw": pw})
    assert pw.WindowDataset(earlier, columns=["mask", "success"])[0]["success"]


@pytest.mark.slow
def test_edits_keep_the_counts_right_and_history_names_each_change(copy):
    assert "derive" in command("label", copy, "--episodes", 2, "score=1", status=1)
    command("label", copy, "--episodes", 2, "success=true")
    command("delete", copy, "--where", "caption LIKE '0.%'")
    dropped = command("drop", copy, STORED, "--json")
    assert (dropped["columns"][0]["episodes"], dropped["earlier_snapshot_id"]) == (1, dropped["snapshot_id"] - 1)
    changes = [line["change"] for line in command("history", copy, "--json")]
    assert changes[2:] == [
        f"materialize {STORED} of episodes 0..1",
        f"derive {', '.join(ADDED[2:])} of episodes 0..1",
        "label success of episode 2",
        "delete episode 0",
        f"drop {STORED}",
    ]
    command("compact", copy)
    counts = {name: (each["episodes"], each["of_episodes"], each["frames"]) for name, each in listed(copy).items()}
    assert counts == dict.fromkeys(ADDED[2:], (1, 2, 3)) | {"success": (2, 2, 6)}


@pytest.fixture
def cameras(tmp_path):
    """Two episodes of video, pictures and what JPEG cannot hold. Only the second has `wrist`."""
    table = tmp_path / "robots.db" / "arm"
    pictures = {"grey": noise(0, (16, 16)), "depth": noise(1, (16, 16)), "range": noise(2, (16, 16), np.uint16)}
    pictures["overlay"] = noise(3, (16, 16, 4))
    for take, more in enumerate([{}, {"wrist": noise(4, (16, 16, 3))}]):
        with writer_for(table) as writer:
            add(writer, take, **{name: encode(picture) for name, picture in (pictures | more).items()})
    return table


@pytest.mark.slow
def test_materialize_stores_the_colour_cameras_and_says_how_to_read_them(cameras):
    said = command("materialize", cameras, "--size", "8\N{MULTIPLICATION SIGN}12", "--episodes", 1)
    assert "Stored 3 frames of 1 episode." in said
    for name, reason in {"depth": "it is a depth map", "range": "it is a depth map", "overlay": "JPEG cannot"}.items():
        assert f"Column {name!r} is left out, as {reason}" in said
    assert """--dataset.storage_options='{"size": "8x12", "quality": "95"}'""" in said
    decode = eval(said.partition("decode=")[2].splitlines()[0], {"pw": pw})
    assert decode == dict.fromkeys(["top", "grey", "wrist"], pw.EncodedImage(size=(8, 12), quality=95))
    dataset = pw.WindowDataset(pw.Source(cameras, episodes=[1]), columns=list(decode), decode=decode)
    loader = pw.WindowLoader(dataset, batch_size=1)
    assert len(list(loader)) == 3
    assert (loader.report().frames_stored, loader.report().frames_decoded) == (9, 0)

    rest = command("materialize", cameras, "--size", "(8, 12)", "--json")
    assert rest["episodes"] == [0]
    frames = {column["details"]["camera"]: column["frames"] for column in rest["columns"]}
    assert frames == {"top": 6, "grey": 6, "wrist": 3}
    assert "already stored" in command("materialize", cameras, "--size", "8X12")


@pytest.mark.slow
def test_materialize_takes_one_camera_and_shares_the_episodes_under_torchrun(cameras):
    arguments = ("materialize", cameras, "--image", "overlay=8:RGB", "--quality", 80, "--json")
    said = finish(torchrun(2, "-m", "paimon_windows", *arguments))
    ranks = [json.loads(line) for line in re.findall(r'\{"episodes".*', said)]
    assert sorted(done["episodes"] for done in ranks) == [[0], [1]]
    assert ranks[0]["decode"] == "{'overlay': pw.EncodedImage(mode='RGB', size=(8, 8), quality=80)}"
    assert ranks[0]["lerobot_storage_options"] is None
    assert [column["episodes"] for column in listed(cameras, "--columns", "top").values()] == [2]


@pytest.mark.slow
def test_a_table_on_s3(s3):
    table = "s3://bucket/added/robots.db/arm"
    record(table, range(2), storage_options=s3.options)
    place = [part for key, value in s3.options.items() for part in ("--storage-option", f"{key}={value}")]
    assert "Stored 3 frames" in command("materialize", table, *place, "--size", "8x8", "--episodes", 1)
    assert listed(table, *place)["top_8x8_q95"]["episodes"] == 1
    said = command("drop", table, *place, "top_8x8_q95")
    assert "storage_options=" in said
    assert not any(value in said for key, value in s3.options.items() if "secret" in key)


def test_materialize_refuses_what_it_cannot_store(every):
    files = files_in(every)
    for arguments, status, message in [
        ([], 2, "Give --size"),
        (["--size", "8x8x3"], 2, "such as 224x224"),
        (["--size", "0x8"], 1, "size"),
        (["--size", "8x8", "--quality", 0], 2, "1<=x<=100"),
        (["--image", "top=RGB"], 2, "--image needs a size"),
        (["--image", "thumbnail=8x8"], 1, "no camera"),
        (["--size", "8x8", "--episodes", 7], 1, "episodes names 7"),
    ]:
        assert message in command("materialize", every, *arguments, status=status)
    assert files_in(every) == files
