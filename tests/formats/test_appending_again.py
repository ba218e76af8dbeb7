"""An append adds each episode once, whatever has happened to the table since."""

import shutil
import zipfile
import zlib
from itertools import permutations

import h5py
import imagecodecs
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pypaimon.table.file_store_table import FileStoreTable

import paimon_windows as pw
from paimon_windows.media.video.survey import survey
from paimon_windows.writing.identity import ledger
from paimon_windows.writing.identity.hashing import EpisodeHasher
from paimon_windows.writing.identity.picture_digest import picture_digests
from paimon_windows.writing.recording import Chunk, Clip, Recording
from tests.formats.test_import_rosbag import robot
from tests.formats.test_import_zarr import arrays, write_buffer
from tests.formats.test_reshaping_bags import run
from tests.support import remains
from tests.support.copies import all_values, assert_copied, content
from tests.support.episodes import FAST, files_in, record
from tests.support.interference import after_the_staging, before_the_commit, compact_manifests_as_java, expire_as_java
from tests.support.programs import ROOT, code, finish
from tests.support.recordings import write_lerobot
from tests.support.tables import encode, noise
from tests.support.videos import encode_video, remux


@pytest.fixture
def arm(tmp_path):
    return tmp_path / "robots.db/arm"


def write_take(path, seed, picture_seed=0, **attributes):
    path.parent.mkdir(exist_ok=True)
    with h5py.File(path, "w") as file:
        file["action"] = np.float32([[seed, 0], [seed, 1]])
        file["images/top"] = np.stack([noise(0, (16, 16, 3)), noise(picture_seed, (16, 16, 3))])
        file.attrs.update(attributes)
    return path


def write_takes(folder, seeds):
    for place, seed in enumerate(seeds):
        write_take(folder / f"{place}.h5", seed)
    return folder


def seeds_in(table):
    return {number: rows[0]["action"][0] for number, rows in all_values(table).items()}


def forget(table, episodes):
    pw.delete_episodes(table, episodes)
    pw.compact(table)
    pw.expire(table, older_than="0s")


def grown_lerobot(folder, count):
    write_lerobot(folder, lengths=(2, 3, 2)[:count], per_file=(3, 1, 1))


def grown_zarr(folder, count):
    ends = [3, 7, 12][:count]
    write_buffer(folder / "a.zarr", {name: each[: ends[-1]] for name, each in arrays().items()}, ends)


def grown_bags(folder, count):
    for seed in range(count):
        robot(seed=seed, frames=1, with_gripper=False).write(folder / str(seed))


def grown_videos(folder, count):
    for seed in range(count):
        suffix, codec = [("avi", "h264 in avi"), ("mp4", "h264 with b-frames")][seed % 2]
        (folder / f"{seed}.{suffix}").write_bytes(encode_video(seed, codec, frames=3, size=(16, 16)))


FORMATS = {
    "lerobot": (pw.import_lerobot, grown_lerobot),
    "hdf5": (pw.import_hdf5, lambda folder, count: write_takes(folder, range(count))),
    "zarr": (pw.import_zarr, grown_zarr),
    "rosbag": (pw.import_rosbag, grown_bags),
    "videos": (pw.import_videos, grown_videos),
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in ("zarr", "hdf5"))) for name in FORMATS]
)
def test_a_folder_that_has_grown_and_moved_adds_only_its_new_episode(tmp_path, arm, name):
    importer, write = FORMATS[name]
    (first := tmp_path / "monday").mkdir()
    write(first, 2)
    importer(first, arm)
    files = files_in(arm.parent)
    result = importer(first, arm, append=True)
    assert (list(result.episodes), result.frames, list(result.skipped)) == ([], 0, [0, 1])
    assert files_in(arm.parent) == files and len(eval(result.call))

    pw.delete_episodes(arm, [0])
    (later := tmp_path / "tuesday").mkdir()
    write(later, 3)
    result = importer(later, arm, append=True)
    assert result.episodes == range(2, 3)
    assert result.skipped == {
        0: "It was deleted from the table, as episode 0. --again (again=True) takes it all the same.",
        1: "The table has it already, as episode 1.",
    }
    assert importer(later, arm, append=True, again=True).episodes == range(3, 6)
    stored = all_values(arm)
    assert content(stored[2]) == content(stored[5]) != content(stored[1]) == content(stored[4])


def test_nothing_of_a_forgotten_episode_comes_back(tmp_path, arm):
    """Its frames are in the same videos as the new episode's."""
    frames = write_lerobot(
        folder := tmp_path / "in", lengths=(4, 5, 4), tasks=("a", "the secret", "b"), per_file=(3, 3, 3)
    )
    pw.import_lerobot(folder, arm, episodes=[0, 1])
    pw.set_labels(arm, {"episode_index": [0], "task": ["reworded"], "state": np.zeros((1, 3)), "note": ["mended"]})
    forget(arm, [1])

    output = run("import", "lerobot", folder, arm, "--append")
    assert "as episode 2." in output and "# Left out 1: It was deleted" in output
    assert remains.holding(arm.parent, "the secret") == {}
    kept = [row for row in frames if row["episode_index"] != 1]
    assert sorted(remains.stored_frames(arm)) == sorted(
        row[camera].numpy().tobytes() for row in kept for camera in ("top", "wrist")
    )
    assert [rows[0]["task_index"] for rows in all_values(arm).values()] == ["reworded", "b"]
    assert "Imported nothing" in run("import", "lerobot", folder, arm, "--append")
    assert "episodes 3 to 5" in run("import", "lerobot", folder, arm, "--append", "--again")


def test_takes_that_differ_only_in_one_picture_or_one_topic(tmp_path, arm):
    options = {"videos": ["images/top"], "video_options": FAST, "features": {"a": "action"}, "append": True}
    pw.import_hdf5(write_take(tmp_path / "0.h5", 1), arm, **options)
    write_take(tmp_path / "1.h5", 1, picture_seed=5)
    write_take(tmp_path / "2.h5", 1)  # the same take a second time
    assert list(pw.import_hdf5(tmp_path, arm, **options).skipped) == [0]
    write_take(tmp_path / "0.h5", 1, success=True)
    assert not pw.import_hdf5(tmp_path, arm, **options).episodes

    bags = []
    for seed in range(2):
        bag = robot(frames=1, with_gripper=False)
        bag.picture("/wrist", 50, 50, noise(seed), "rgb8")
        bags.append(bag.write(tmp_path / f"bags/{seed}"))
    pw.import_rosbag(bags[0], cell := tmp_path / "cell")
    assert pw.import_rosbag(iter(bags), cell, append=True).skipped.keys() == {0}
    assert not pw.import_rosbag(bags, cell, append=True, skip="joints").episodes


def test_a_folder_and_a_copy_of_its_table_have_the_same_episodes(tmp_path, arm):
    folder = write_takes(tmp_path / "in", [1, 2, 3])
    first = pw.import_hdf5(folder, tmp_path / "first").table
    pw.import_hdf5(folder, arm, episodes=[1], fps=50)
    copied = pw.copy_episodes(pw.Source(first, episodes=[1, 2]), arm, append=True)
    assert list(copied.skipped) == [1] and "has no fps, and is taken to be at the table's 50." in copied.notes[0]
    assert list(pw.import_hdf5(folder, arm, append=True).skipped) == [1, 2]
    assert seeds_in(arm) == {0: 2, 1: 3, 2: 1}


@pytest.mark.slow
def test_an_export_of_recorded_takes_is_known(tmp_path, arm):
    record(arm, range(2))
    exported = pw.export_lerobot(arm, tmp_path / "out")
    back = {name: column for column, name in exported.renamed.items()}
    assert list(pw.import_lerobot(exported.folder, arm, append=True, rename=back).skipped) == [0, 1]


@pytest.mark.parametrize("moment", [after_the_staging, before_the_commit])
def test_of_two_appends_that_race_the_loser_adds_only_the_rest(tmp_path, arm, monkeypatch, moment):
    folder = write_takes(tmp_path / "in", [1, 2, 3])
    moment(monkeypatch, lambda: pw.import_hdf5(folder, arm, episodes=[1], append=True))
    result = pw.import_hdf5(folder.iterdir(), arm, append=True)
    assert (len(result.episodes), len(result.skipped)) == (2, 1)
    assert sorted(seeds_in(arm).values()) == [1, 2, 3] and len(list(arm.rglob("*.blob"))) == 2

    earlier = pw.Source(arm)
    pw.delete_episodes(arm, [0])
    moment(monkeypatch, lambda: pw.copy_episodes(earlier, arm, append=True))
    assert not pw.copy_episodes(earlier, arm, append=True).episodes
    assert sorted(seeds_in(arm).values()) == [1, 2, 3]


RACER = """
    import os, sys, paimon_windows as pw
    for first in range(4):
        if not os.fork():
            pw.import_hdf5(sys.argv[1], sys.argv[2], append=True, episodes=range(first, first + 3))
            os._exit(0)
    assert [os.wait()[1] for _ in range(4)] == [0] * 4
"""


@pytest.mark.slow
def test_processes_that_race_with_overlapping_folders(tmp_path, arm):
    finish(code(RACER, write_takes(tmp_path / "in", range(6)), arm))
    assert sorted(seeds_in(arm).values()) == list(range(6))


@pytest.mark.slow
def test_an_append_reads_a_few_pages_and_none_of_the_rows(tmp_path, arm, monkeypatch):
    monkeypatch.setattr(ledger, "_MOST_HEAD_BYTES", 200)
    monkeypatch.setattr(ledger, "_FULL_PAGE_BYTES", 500)
    folder = write_takes(tmp_path / "in", range(14))
    for number in range(13):
        pw.import_hdf5(folder, arm, episodes=[number], append=True)
    read, read_file = [], ledger._read
    monkeypatch.setattr(ledger, "_read", lambda table, name: read.append(name) or read_file(table, name))
    for path in arm.glob("bucket-0/*"):
        path.unlink()
    assert pw.import_hdf5(folder, arm, append=True).episodes == range(13, 14)
    assert len(set(read)) == 2

    (arm / "digests" / read[0]).write_text("[]")
    with pytest.raises(pw.StorageError, match="cannot tell which episodes.*is damaged.*--again"):
        pw.import_hdf5(folder, arm, append=True)
    assert pw.import_hdf5(folder, arm, episodes=[0], append=True, again=True).episodes == range(14, 15)


def test_digests_outlive_the_commits_and_the_expiry_of_another_program(tmp_path, arm):
    folder = write_takes(tmp_path / "in", [1, 2, 3])
    pw.import_hdf5(folder, arm, episodes=[0, 1], features={"a": "action"})
    pw.delete_episodes(arm, [1])
    compact_manifests_as_java(arm)
    expire_as_java(arm)
    assert list(pw.import_hdf5(folder, arm, append=True, features={"a": "action"}).skipped) == [0, 1]


def digest_of(fields, chunks):
    hasher = EpisodeHasher(Recording("it", pa.schema(fields)), None)
    list(hasher.watching(chunks))
    return hasher.finish()


ROW = st.fixed_dictionaries(
    {
        "count": st.none() | st.sampled_from([0, 1, 2**53, 2**53 + 1]),
        "points": st.none() | st.lists(st.lists(st.none() | st.sampled_from([0.0, 0.5]), max_size=2), max_size=2),
        "text": st.none() | st.sampled_from(["", "a", "aa"]),
        "message": st.none() | st.fixed_dictionaries({"data": st.none() | st.sampled_from([b"", b"a", b"aa"])}),
    }
)
KINDS = {"count": pa.int64(), "points": pa.list_(pa.list_(pa.float32())), "text": pa.string()}
KINDS["message"] = pa.struct({"data": pa.binary()})


@given(st.lists(ROW, min_size=1, max_size=4), st.data())
def test_a_digest_goes_by_every_value_and_not_by_the_chunks(rows, data):
    def digest(rows, cut):
        batch = pa.RecordBatch.from_pylist(rows, pa.schema(KINDS))
        parts = [part for part in (batch[:cut], batch[cut:]) if len(part)]
        return digest_of(KINDS, [Chunk(dict(zip(KINDS, part.columns, strict=True)), {}) for part in parts])

    assert digest(rows, data.draw(st.integers(0, 4))) == digest(rows, 0)
    name = data.draw(st.sampled_from(list(KINDS)))
    column = data.draw(st.permutations([row[name] for row in rows]) | st.just([data.draw(ROW)[name]] * len(rows)))
    others = [row | {name: value} for row, value in zip(rows, column, strict=True)]
    assert (digest(others, 0) == digest(rows, 0)) == (others == rows)


def two_blocks(left, right):
    picture = np.zeros((32, 32, 3), np.uint8)
    picture[8:12, 4:8] = left
    picture[8:12, 20:24] = right
    return picture


def test_large_and_damaged_pngs_each_have_their_own_digest():
    large = [imagecodecs.png_encode(noise(seed, (512, 512, 3)), level=1) for seed in range(3)]
    damaged = [large[0][:-20], large[0][:-30], large[0][:50] + b"x" + large[0][51:], large[0][:8]]
    together = picture_digests(pa.array([*large, *damaged]))
    assert together == [picture_digests(pa.array([each]))[0] for each in (*large, *damaged)]
    assert len(set(together)) == 7


def test_a_digest_does_not_go_by_zlib_or_by_the_file_that_packets_are_in(tmp_path):
    def of_image(picture, **options):
        image = imagecodecs.png_encode(picture, filter=imagecodecs.PNG.FILTER.SUB, **options)
        return digest_of({"top": pa.large_binary()}, [Chunk({"top": pa.array([image], pa.large_binary())}, {})])

    picture = noise(0, (64, 64, 3)) // 8
    assert of_image(picture, level=1) == of_image(picture, level=9, strategy=zlib.Z_RLE)
    changed = picture.copy()
    changed[30, 30, 1] += 1
    others = (changed, picture[::-1].copy(), picture[..., ::-1].copy(), picture.reshape(32, 128, 3))
    assert len({of_image(each).pictures for each in (picture, *others)}) == 5
    assert len({of_image(two_blocks(*colours)).pictures for colours in permutations([50, 120, 200], 2)}) == 6

    def of_video(data, frames):
        (path := tmp_path / f"{len(data)}.mp4").write_bytes(data)
        return digest_of(
            {"top": pa.large_binary()}, [Chunk({}, {"top": Clip(survey(path, "").source, np.array(frames))})]
        )

    first, second = (encode_video(seed, frames=5, size=(16, 16)) for seed in (0, 1))
    by_way_of_annex_b = remux([remux([first, second], "mpegts")])
    for together in (remux([first, second]), by_way_of_annex_b):
        assert of_video(together, range(5)) == of_video(first, range(5))
        assert of_video(together, range(5, 10)) == of_video(second, range(5)) != of_video(first, range(5))
    assert of_video(first, [0, 1, 1, 3, 4]) != of_video(first, range(5))


@pytest.fixture
def saved(tmp_path):
    """Three folders, and the tables that release 11afc36 has made of them.

    `robots.db/arm` has episodes 0 to 3 of the five in `lerobot`. Then 0 got another task and `done`, and 2 was deleted.
    `expired.db/arm` is the same after `compact` and `expire`. `cell` and `aloha` have the first of two episodes.
    """
    zipfile.ZipFile(ROOT / "tests/tables/11afc36-imported.zip").extractall(tmp_path)
    return tmp_path


@pytest.mark.parametrize("database", ["robots.db", "expired.db"])
def test_a_released_table_knows_its_episodes_and_is_read_only_once(saved, database, monkeypatch):
    arm = saved / database / "arm"
    assert not pw.import_lerobot(saved / "lerobot", arm, append=True, episodes=[0, 1]).episodes
    monkeypatch.setattr("paimon_windows.writing.identity.recovery._StoredHasher", None)
    result = pw.import_lerobot(saved / "lerobot", arm, append=True)
    assert result.episodes == range(4, 5) and "deleted from the table, as episode 2" in result.skipped[2]
    assert not pw.import_lerobot(saved / "lerobot", arm, append=True).episodes


def test_released_tables_of_bags_and_of_arrays(saved):
    assert list(pw.import_rosbag(saved / "bags", saved / "robots.db/cell", append=True).skipped) == [0]
    with h5py.File(shutil.copy(saved / "hdf5/0.h5", saved / "hdf5/2.h5"), "r+") as file:
        file["images/top"][1, 5, 5] += 1
    assert pw.import_hdf5(saved / "hdf5", saved / "robots.db/aloha", append=True).episodes == range(1, 3)


def test_a_released_table_whose_pictures_are_now_encoded_again(tmp_path, arm, monkeypatch):
    with h5py.File(path := tmp_path / "0.h5", "w") as file:
        file["action"] = np.float32([[1, 2]])
        file["images/top"] = np.frombuffer(encode(noise(0, (16, 16, 3)), "JPEG"), np.uint8)[None]
    with monkeypatch.context() as patch:
        patch.setattr(ledger, "extended", lambda table, head, more: (head, []))
        pw.import_hdf5(path, arm, channels="rgb")
    assert not pw.import_hdf5(path, arm, channels="bgr", append=True).episodes


def test_a_take_in_the_place_of_one_that_a_release_has_forgotten_is_not_lost(tmp_path, arm, monkeypatch):
    folder = write_takes(tmp_path / "in", [1, 2, 3])
    with monkeypatch.context() as patch:
        patch.setattr(ledger, "extended", lambda table, head, more: (head, []))
        pw.import_hdf5(folder, arm)
    pw.delete_episodes(arm, [1])
    expire_as_java(arm)
    write_take(folder / "1.h5", 9)
    with pytest.raises(pw.TableError, match="Episode 1 of .* may or may not have been deleted.*--again"):
        pw.import_hdf5(folder, arm, append=True)
    pw.import_hdf5(folder, arm, append=True, episodes=[1], again=True)
    assert not pw.import_hdf5(folder, arm, append=True).episodes
    assert seeds_in(arm) == {0: 1, 2: 3, 3: 9}


def test_a_rollback_takes_the_digests_with_it(tmp_path, arm):
    folder = write_takes(tmp_path / "in", [1, 2])
    pw.import_hdf5(folder, arm, episodes=[0])
    pw.import_hdf5(folder, arm, append=True)
    FileStoreTable.from_path(str(arm)).rollback_to(1)
    assert list(pw.import_hdf5(folder, arm, append=True).skipped) == [0]


def test_expire_keeps_the_digests_that_only_old_versions_have(saved):
    arm = saved / "robots.db/arm"
    pw.set_labels(arm, {"episode_index": [1], "state": np.zeros((1, 3))})
    forget(arm, [3])
    assert list(pw.import_lerobot(saved / "lerobot", arm, append=True).skipped) == [0, 1, 2, 3]


def test_what_an_expired_history_leaves_in_doubt_is_refused(saved):
    arm = saved / "expired.db/arm"
    with pytest.raises(pw.TableError, match="Episode 2 of .* may or may not have been deleted.*--again"):
        pw.import_lerobot(saved / "lerobot", arm, append=True, episodes=[1, 2, 4])
    with pytest.raises(pw.TableError, match="Episode 2 of .* may or may not have been deleted"):
        pw.import_lerobot(saved / "lerobot", arm, append=True, episodes=[2, 3])
    assert list(all_values(arm)) == [0, 1, 3]

    shutil.rmtree(arm / "digests")
    pw.set_labels(arm, {"episode_index": [1], "state": np.zeros((1, 3))})
    expire_as_java(arm)
    with pytest.raises(pw.TableError, match="has the pictures of episode 1 .* a label may have overwritten"):
        pw.import_lerobot(saved / "lerobot", arm, append=True)
    assert pw.import_lerobot(saved / "lerobot", arm, append=True, episodes=[4]).episodes == range(4, 5)


@pytest.mark.slow
def test_a_released_table_is_copied_and_its_deletion_is_undone(saved):
    arm, copy = saved / "robots.db/arm", saved / "copy"
    before = all_values(arm, snapshot_id=2)
    files = files_in(arm.parent)
    pw.copy_episodes(arm, copy)
    assert files_in(arm.parent) == files

    assert list(pw.copy_episodes(pw.Source(arm, snapshot_id=2), arm, append=True).skipped) == [0, 1, 3]
    assert_copied(all_values(arm), before, {4: 2})
    pw.set_labels(arm, {"episode_index": [1], "task": ["another"]})
    assert list(pw.copy_episodes(arm, copy, append=True).skipped) == [0, 1, 3]
    assert list(pw.import_lerobot(saved / "lerobot", copy, append=True).skipped) == [0, 1, 2, 3]


def test_saved_digests_still_know_the_episodes_that_were_forgotten(saved):
    """`arm` has a page, and digests that were made from its rows. Each table has lost some episodes for good."""
    zipfile.ZipFile(ROOT / "tests/tables/digests-1.zip").extractall(saved)
    for importer, folder, name, deleted in [
        (pw.import_lerobot, "lerobot", "arm", [1, 2, 4]),
        (pw.import_rosbag, "bags", "cell", [0]),
        (pw.import_hdf5, "hdf5", "aloha", [0]),
    ]:
        result = importer(saved / folder, saved / "digests.db" / name, append=True)
        assert not result.episodes
        assert [number for number, reason in result.skipped.items() if "deleted" in reason] == deleted
