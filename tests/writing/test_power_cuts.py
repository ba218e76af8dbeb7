"""What was acknowledged is on the disk: a table opens whole from only that which was synced."""

import os
import shutil
from pathlib import Path

import pytest

import paimon_windows as pw
from tests.support.episodes import add, assert_whole, files_in, ours, record, takes_in, theirs, writer_for
from tests.support.recordings import assert_frames, write_lerobot


class Disk:
    """Keeps a file's bytes as of its last sync, and a folder's names as of its own. POSIX promises no more."""

    def __init__(self, root, monkeypatch):
        self.root = root
        self._synced = {}  # by inode
        self._open = []  # so that no inode is used again
        self._cuts = 0
        self.before_each_sync = lambda: None
        fsync = os.fsync

        def noting(descriptor):
            self.before_each_sync()
            fsync(descriptor)
            self._note(Path(f"/proc/self/fd/{descriptor}"))

        monkeypatch.setattr(os, "fsync", noting)
        self._note(root)

    def _note(self, path):
        self._open.append(os.open(path, os.O_RDONLY))
        if path.is_dir():
            self._synced[path.stat().st_ino] = {each.name: (each.inode(), each.is_dir()) for each in os.scandir(path)}
        else:
            self._synced[path.stat().st_ino] = path.read_bytes()

    def after_a_cut(self):
        self._cuts += 1
        copy = self.root.with_name(f"cut-{self._cuts}")
        self._restore(copy, self.root.stat().st_ino, is_folder=True)
        return copy

    def _restore(self, path, inode, is_folder):
        if not is_folder:
            content = self._synced.get(inode)
            path.write_bytes(content if isinstance(content, bytes) else b"")
            return
        path.mkdir()
        for name, entry in self._synced.get(inode, {}).items():
            self._restore(path / name, *entry)

    def close(self):
        for descriptor in self._open:
            os.close(descriptor)


@pytest.fixture
def disk(tmp_path, monkeypatch):
    (tmp_path / "disk").mkdir()
    yield (disk := Disk(tmp_path / "disk", monkeypatch))
    disk.close()


ARM = "new/warehouse/robots.db/arm"


def test_every_change_survives_a_power_cut_right_after_it(disk):
    arm = disk.root / ARM
    record(arm, [0])
    assert_whole(disk.after_a_cut() / ARM, {0: 0})
    record(arm, [1, 2], commit_every=2)
    pw.Source(arm, pin="run")
    assert takes_in(ours(pw.Source(disk.after_a_cut() / ARM, tag="run"))) == {0: 0, 1: 1, 2: 2}
    pw.set_labels(arm, {"episode_index": [0, 1, 2], "grade": [4, 5, 6]})
    assert [row["grade"] for row in ours(disk.after_a_cut() / ARM, "grade")[::3]] == [4, 5, 6]
    pw.delete_episodes(arm, [1])
    assert_whole(disk.after_a_cut() / ARM, {0: 0, 2: 2})
    pw.compact(arm)
    pw.expire(arm, older_than="0s")
    assert_whole(cut := disk.after_a_cut() / ARM, {0: 0, 2: 2})
    assert len(list(cut.glob("snapshot/snapshot-*"))) == 1
    record(cut, [3])
    pw.expire(cut, older_than="0s")
    assert_whole(cut, {0: 0, 2: 2, 3: 3})


def test_so_does_an_import(disk, tmp_path):
    frames = write_lerobot(tmp_path / "folder", "v3.0", (2, 3))
    pw.import_lerobot(tmp_path / "folder", disk.root / ARM)
    assert_frames(disk.after_a_cut() / ARM, frames)


def test_so_does_a_commit_whose_own_sync_has_failed(disk, monkeypatch):
    record(arm := disk.root / ARM, [0])
    link = os.link

    def unanswered(draft, path):
        link(draft, path)
        if path == arm / "snapshot/snapshot-2":
            raise TimeoutError("no answer")

    monkeypatch.setattr(os, "link", unanswered)
    record(arm, [1])
    assert_whole(disk.after_a_cut() / ARM, {0: 0, 1: 1})


@pytest.mark.parametrize(
    "lose_power",
    [["outbox"], *(pytest.param(each, marks=pytest.mark.slow) for each in ([], ["outbox", "new"]))],
    ids=["the robot loses power", "it is killed", "the storage loses power too"],
)
def test_after_a_stop_at_any_sync_each_ended_episode_lands_once(disk, tmp_path, lose_power):
    arm, outbox, stops = disk.root / ARM, disk.root / "outbox", {}
    record(arm, [0], has_video=False, outbox=outbox)
    ended = [0]

    def stop():
        left = shutil.copytree(disk.root, tmp_path / f"stop-{len(stops)}", dirs_exist_ok=True)
        cut = disk.after_a_cut()
        for name in lose_power:
            shutil.rmtree(left / name), (cut / name).rename(left / name)
        content = frozenset((path.relative_to(left), data) for path, data in files_in(left).items())
        if stops.setdefault((content, len(ended)), left) != left:
            shutil.rmtree(left)

    disk.before_each_sync = stop
    with writer_for(arm, has_video=False, outbox=outbox, commit_every=3) as writer:
        for take in (3, 6):
            add(writer, take, has_video=False)
            ended.append(take)
    stop()
    disk.before_each_sync = lambda: None

    uploaded = set()
    for (_, ended_count), left in stops.items():
        shutil.rmtree(disk.root), left.rename(disk.root)
        uploaded.add(len(pw.upload(arm, outbox=outbox)))
        takes = [row["take"] for row in theirs(arm, has_video=False)[::3]]
        assert takes in (ended[:ended_count], ended[: ended_count + 1])
        assert list(outbox.glob("*/waiting/*")) == []
    assert uploaded == {0, 1, 2}
