"""After every kind of change, paimon-rust reads the same rows as this library."""

import json
import random
import shutil
import sys
import zipfile

import numpy as np
import pytest
from pyarrow.fs import copy_files
from pypaimon.table.file_store_table import FileStoreTable

import paimon_windows as pw
from tests.support.episodes import add, ours, shade, writer_for
from tests.support.interference import before_the_commit
from tests.support.programs import ROOT
from tests.support.recordings import write_lerobot
from tests.support.second_reader import assert_rust_reads_the_same, rust_table

NATIVE = ", ".join(f'"{name}.enabled": "true"' for name in ("scan.native-plan", "read.native", "write.native"))


def record(table, takes, *extras, commit_every=1):
    """With video, a vector and a matrix. The `extras` are PNG pictures, a second video, or a third vector."""
    videos = ["top", *({"side"} & set(extras))]
    with writer_for(table, videos=videos, commit_every=commit_every) as writer:
        for take in takes:
            picture = np.full((16, 32, 3), shade(take, 0), np.uint8)
            values = {"wrist": picture, "side": picture, "force": np.int32([take, 7])}
            chosen = {name: values[name] for name in extras}
            add(writer, take, 2, action=np.float32([take, 1]), pose=np.full((2, 2), take, np.float32), **chosen)
    return writer.episodes


def episodes_in(table):
    return sorted({row["episode_index"] for row in assert_rust_reads_the_same(table)})


def videos_in(table):
    return {path.name for path in table.rglob("*.video")}


@pytest.fixture(scope="module")
def compacted(tmp_path_factory):
    """One group of files, in which episodes 1 and 2 share their cameras' files, and the others have their own."""
    table = tmp_path_factory.mktemp("rust") / "robots.db/arm"
    record(table, [0], "wrist")
    record(table, [1, 2], "wrist", commit_every=2)
    record(table, [3], "wrist")
    pw.compact(table)
    pw.expire(table, older_than="0s")
    return table.parent


@pytest.fixture
def arm(compacted, tmp_path):
    return shutil.copytree(compacted, tmp_path / "robots.db") / "arm"


def test_a_shared_video_stays_until_the_last_of_its_episodes_is_deleted(arm):
    before, videos = ours(arm), videos_in(arm)
    pw.delete_episodes(arm, [1])
    pw.expire(arm, older_than="0s")
    assert videos_in(arm) == videos
    assert ours(arm) == [row for row in before if row["episode_index"] != 1]
    assert episodes_in(arm) == [0, 2, 3]

    pw.delete_episodes(arm, [2])
    pw.expire(arm, older_than="0s")
    assert len(videos - videos_in(arm)) == 1
    assert ours(arm) == [row for row in before if row["episode_index"] in (0, 3)]
    assert episodes_in(arm) == [0, 3]


def test_a_group_that_a_deletion_cuts_keeps_its_labels_and_its_deleted_rows(arm):
    pw.set_labels(arm, {"episode_index": [2, 3], "note": ["a", "b"], "action": [[5, 5], [6, 6]]})
    pw.delete_episodes(arm, [0, 1])
    rows = assert_rust_reads_the_same(arm)[::2]
    assert [(row["episode_index"], row["note"], row["action"]) for row in rows] == [(2, "a", [5, 5]), (3, "b", [6, 6])]


@pytest.mark.slow
def test_a_deletion_that_cuts_a_group_keeps_what_a_quicker_writer_did_there(arm, monkeypatch):
    def rival():
        pw.set_labels(arm, {"episode_index": [0, 3], "note": ["a", "b"]})
        pw.delete_episodes(arm, [1])

    before_the_commit(monkeypatch, rival)
    pw.delete_episodes(arm, [3])
    rows = assert_rust_reads_the_same(arm)[::2]
    assert [(row["episode_index"], row["note"]) for row in rows] == [(0, "a"), (2, None)]


def test_compaction_joins_only_episodes_with_the_same_cameras(arm):
    record(arm, [4, 5], "side")
    pw.compact(arm)
    rows = assert_rust_reads_the_same(arm)[::2]
    assert [(bool(row["wrist"]), bool(row["side"])) for row in rows] == [(True, False)] * 4 + [(False, True)] * 2
    assert len(pw.Source(arm).open().plan(["take"])) == 2


@pytest.fixture
def released(tmp_path):
    """Two tables of release 11afc36. Each episode has 2 frames, with the action [take, 1] and the force [take, 2].

    `vectors` has labels on single vectors, after which that release could not read it. `gaps` got a second camera in
    episode 3, was compacted, and then lost episode 1.
    """
    zipfile.ZipFile(ROOT / "tests/tables/11afc36-edited.zip").extractall(tmp_path)
    return tmp_path / "robots.db"


@pytest.mark.parametrize("change", ["compact", pytest.param("label", marks=pytest.mark.slow)])
def test_a_table_that_a_label_on_a_vector_has_broken_reads_and_is_mended(released, change):
    def vectors():
        rows = ours(table, "action", "force", has_video=False)[::2]
        return [row["action"] for row in rows], [row["force"] for row in rows]

    table = released / "vectors"
    actions, forces = [[8, 8], [1, 1], [9, 9], [3, 1]], [[0, 2], [7, 7], [2, 2], [3, 2]]
    assert vectors() == (actions, forces)
    if change == "label":
        pw.set_labels(table, {"episode_index": [3], "force": [[4, 4]]})
        forces[3] = [4, 4]
    pw.compact(table)
    assert vectors() == (actions, forces)
    assert [row["action"] for row in assert_rust_reads_the_same(table)[::2]] == actions


def test_compaction_mends_the_gaps_and_the_schemas_of_a_released_table(released):
    table = released / "gaps"
    before, fields = ours(table, "action"), FileStoreTable.from_path(str(table)).fields
    with pytest.raises(ValueError, match="unknown field `nullable`"):
        rust_table(table)
    pw.compact(table)
    assert ours(table, "action") == before
    assert FileStoreTable.from_path(str(table)).fields == fields
    assert episodes_in(table) == [0, 2, 3]


@pytest.mark.slow
def test_a_released_table_is_mended_on_s3_too(released, s3, tmp_path):
    before = ours(released / "gaps")
    copy_files(str(released), "bucket/mended/robots.db", destination_filesystem=s3.files, use_threads=False)
    pw.compact("s3://bucket/mended/robots.db/gaps", storage_options=s3.options)
    (fetched := tmp_path / "fetched/robots.db").mkdir(parents=True)
    copy_files("bucket/mended/robots.db", str(fetched), source_filesystem=s3.files, use_threads=False)
    assert ours(fetched / "gaps") == before
    assert episodes_in(fetched / "gaps") == [0, 2, 3]


@pytest.mark.slow
def test_pypaimon_leaves_paimon_rust_alone_even_if_the_table_asks_for_it(arm, monkeypatch):
    """It would plan, read and write in other ways, and without page checksums."""
    path = arm / "schema/schema-0"
    unsealed = path.read_text().rstrip()
    path.write_text(unsealed.replace('"options": {', f'"options": {{{NATIVE},'))
    used = []

    class Watched:
        def __getattr__(self, name):
            used.append(name)
            raise AttributeError(name)

    for name in ("pypaimon_rust", "pypaimon_rust.datafusion"):
        monkeypatch.setitem(sys.modules, name, Watched())
    record(arm, [4], "wrist")
    pw.set_labels(arm, {"episode_index": [0], "good": [True]})
    assert len(ours(arm)) == 10
    assert [name for name in used if name[0].isupper() or name == "datafusion"] == []


def test_a_later_schema_of_a_released_table_has_only_javas_keys(released):
    pw.set_labels(released / "gaps", {"episode_index": [0], "good": [True]})
    schema = json.loads((released / "gaps/schema/schema-2").read_text())
    (action,) = (field["type"] for field in schema["fields"] if field["name"] == "action")
    assert action == {"type": "VECTOR", "element": "FLOAT", "length": 2}


@pytest.mark.slow
def test_an_import_and_its_companions_after_each_change(tmp_path):
    write_lerobot(tmp_path / "a", "v3.0", (2, 3, 2))
    arm = tmp_path / "robots.db/arm"
    grid = np.full((1, 2, 3), 255, np.uint8)
    for change, episodes in [
        (lambda: pw.import_lerobot(tmp_path / "a", arm), [0, 1, 2]),
        (lambda: pw.import_lerobot(tmp_path / "a", arm, append=True, again=True), [0, 1, 2, 3, 4, 5]),
        (lambda: pw.set_labels(arm, {"episode_index": [1], "grid": grid, "task": ["new"]}), [0, 1, 2, 3, 4, 5]),
        (lambda: pw.delete_episodes(arm, [3]), [0, 1, 2, 4, 5]),
        (lambda: pw.compact(arm), [0, 1, 2, 4, 5]),
        (lambda: pw.delete_episodes(arm, [0, 1, 2]), [4, 5]),
        (lambda: pw.expire(arm, older_than="0s"), [4, 5]),
    ]:
        change()
        assert episodes_in(arm) == episodes
        for companion in arm.parent.glob("arm__*"):
            assert assert_rust_reads_the_same(companion)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0])
def test_any_changes_in_turn(arm, seed):
    """Against a model of each episode's labels, too."""
    draw = random.Random(seed)
    model = {episode: {"take": episode} for episode in range(4)}
    labels = {
        "action": lambda: [float(draw.randrange(9))] * 2,
        "pose": lambda: [[float(draw.randrange(9))] * 2] * 2,
        "grade": lambda: draw.choice([1, 2, 0.5]),
        "boxes": lambda: [[1, 2]] * draw.randrange(1, 3),
        "note": lambda: draw.choice("ab"),
    }
    changes = ["record", "label", "delete", "compact"] * 4 + ["record", "label", "label", "expire"]
    draw.shuffle(changes)
    for change in changes:
        chosen = draw.sample(sorted(model), min(len(model), draw.randint(1, 2)))
        if change == "record":
            extras = draw.choice([["wrist"], ["wrist"], [], ["side", "force"]])
            takes = [draw.randrange(99) for _ in range(2)]
            episodes = record(arm, takes, *extras, commit_every=draw.randint(1, 2))
            model |= {episode: {"take": take} for episode, take in zip(episodes, takes, strict=True)}
        elif change == "label":
            values = {name: labels[name]() for name in draw.sample(sorted(labels), 2)}
            pw.set_labels(arm, [{"episode_index": episode} | values for episode in chosen])
            for episode in chosen:
                model[episode] |= values
        elif change == "delete":
            pw.delete_episodes(arm, chosen)
            model = {episode: values for episode, values in model.items() if episode not in chosen}
        elif change == "compact":
            pw.compact(arm)
        else:
            pw.expire(arm, older_than="0s")
        rows = assert_rust_reads_the_same(arm)
        assert [row["episode_index"] for row in rows] == sorted([*model, *model]), change
        for row in rows:
            assert model[row["episode_index"]].items() <= row.items(), change
    assert len(ours(arm)) == 2 * len(model)
