"""A commit that is slow, or whose answer is lost, lands once and whole, whatever has happened meanwhile."""

import shutil
from pathlib import Path

import pytest
from pypaimon.table.file_store_table import FileStoreTable

import paimon_windows as pw
from paimon_windows.table import notes
from paimon_windows.table.paimon import data_files
from paimon_windows.writing.commits import commit
from tests.support.clocks import let_pass
from tests.support.episodes import add, assert_whole, files_in, record, writer_for
from tests.support.interference import (
    after_the_staging,
    before_the_commit,
    compact_manifests_as_java,
    expire_as_java,
    outage_in_the_commit,
)
from tests.writing.test_upkeep import command

pytestmark = pytest.mark.usefixtures("impatient")


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("late") / "robots.db"
    record(folder / "arm", [0, 1])
    return folder


@pytest.fixture
def arm(recorded, tmp_path):
    return shutil.copytree(recorded, tmp_path / "robots.db") / "arm"


def cut_off(arm, take, lands, has_video=True):
    """A writer that does not know whether that take has landed. It has nothing in memory that another would lack."""
    writer = writer_for(arm, has_video)
    with outage_in_the_commit(lands), pytest.warns(pw.PaimonWindowsWarning, match="may have landed.*are safe"):
        add(writer, take, has_video=has_video)
    assert (writer.episodes, writer.pending) == ([], 1)
    return writer


def our_upkeep(arm):
    pw.compact(arm)
    let_pass(arm.parent, days=8)
    pw.expire(arm, older_than="0s")


MEANWHILE = {
    "our upkeep a week later": our_upkeep,
    "Java's commit": compact_manifests_as_java,
    "Java's commit and our upkeep": lambda arm: (compact_manifests_as_java(arm), our_upkeep(arm)),
}


@pytest.mark.parametrize("lands", [True, False])
@pytest.mark.parametrize(
    "meanwhile", [name if "Java" not in name else pytest.param(name, marks=pytest.mark.slow) for name in MEANWHILE]
)
def test_a_later_call_finds_out_though_the_writers_list_has_moved_on(tmp_path, monkeypatch, meanwhile, lands):
    """Without video, no file of the take outlasts a compaction."""
    monkeypatch.setattr(notes, "_MOST_WRITERS", 2)
    record(arm := tmp_path / "robots.db/arm", [0], has_video=False)
    writer = cut_off(arm, 9, lands, has_video=False)
    record(arm, [5, 6], has_video=False)
    MEANWHILE[meanwhile](arm)
    writer.close()
    assert writer.episodes == [1 if lands else 3]
    pw.expire(arm, older_than="0s")
    assert_whole(arm, dict(enumerate([0, 9, 5, 6] if lands else [0, 5, 6, 9])), has_video=False)


@pytest.mark.parametrize("lands", [True, False])
def test_properties_that_java_has_copied_are_not_taken_for_its_own(arm, lands):
    writer = cut_off(arm, 2, lands)
    compact_manifests_as_java(arm)
    writer.close()
    assert_whole(arm, {0: 0, 1: 1, 2: 2})
    changes = [row["change"] for row in command("history", arm, "--json")]
    assert changes.count("append episode 2") == 1
    assert len(changes) == 4


@pytest.mark.parametrize("lands", [True, False])
@pytest.mark.slow
def test_after_another_programs_expiry_the_files_tell_or_the_take_is_committed_again(arm, lands):
    writer = cut_off(arm, 2, lands)
    compact_manifests_as_java(arm), compact_manifests_as_java(arm)
    expire_as_java(arm)
    if lands:
        writer.close()
    else:
        with pytest.warns(pw.PaimonWindowsWarning, match="It is made again. If episode 2 has the same frames"):
            writer.close()
    assert writer.episodes == [2]
    assert_whole(arm, {0: 0, 1: 1, 2: 2})


@pytest.mark.parametrize("rivals", [0, 1, 2], ids=["beside Java's", "beside the earliest", "far behind"])
@pytest.mark.slow
def test_the_stray_of_a_killed_writer_is_no_version_and_does_not_stop_expire(arm, monkeypatch, rivals):
    def overtake():
        record(arm, range(5, 6 + rivals))
        if not rivals:
            compact_manifests_as_java(arm)
        pw.expire(arm, older_than="0s")
        let_pass(arm / "snapshot", days=0.01)

    def killed(*_):
        raise SystemExit

    writer = writer_for(arm)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        before_the_commit(patch, overtake)
        patch.setattr(commit.Commit, "_withdraw", killed)
        add(writer, 9)
    assert (stray := arm / "snapshot/snapshot-3").exists()
    assert [row["snapshot_id"] for row in command("history", arm, "--json")] == [3 + max(rivals, 1)]
    assert pw.expire(arm).versions == 0
    assert not stray.exists()
    writer.close()
    assert_whole(arm, dict(enumerate([0, 1, *range(5, 6 + rivals), 9])))


@pytest.mark.parametrize("meanwhile", ["nothing", "expire", "another program's clean-up"])
def test_a_retry_after_a_week_offline_lands_whole(arm, meanwhile):
    committed = files_in(arm)
    writer = cut_off(arm, 2, lands=False)
    staged = files_in(arm).keys() - committed.keys()
    let_pass(arm.parent, days=8)
    if meanwhile == "expire":
        pw.expire(arm)
    elif meanwhile != "nothing":
        for path in staged:
            path.unlink()
    assert all(path.exists() == (meanwhile == "nothing") for path in staged)
    writer.close()
    assert writer.episodes == [2]
    assert_whole(arm, {0: 0, 1: 1, 2: 2})


def test_a_commit_that_sleeps_through_a_week_and_an_expiry_is_staged_again(arm, monkeypatch):
    before_the_commit(monkeypatch, lambda: (let_pass(arm.parent, days=8), pw.expire(arm)))
    assert record(arm, [2]) == [2]
    assert_whole(arm, {0: 0, 1: 1, 2: 2})


def test_a_commit_takes_no_file_that_a_running_expiry_is_about_to_delete(arm, monkeypatch):
    """The writer looks at its files after `expire` has chosen them, and before they are gone."""
    doomed = []

    def overtake():
        let_pass(arm.parent, days=8)
        with monkeypatch.context() as slow:
            slow.setattr(data_files, "delete_files", lambda _, paths: doomed.extend(paths))
            pw.expire(arm)

    after_the_staging(monkeypatch, overtake)
    assert record(arm, [2]) == [2]
    assert sum(path.endswith(".video") for path in doomed) == 1
    for path in doomed:
        Path(path).unlink(missing_ok=True)
    assert_whole(arm, {0: 0, 1: 1, 2: 2})


def test_a_commit_whose_files_another_program_removes_at_the_last_moment_is_not_acknowledged(arm, monkeypatch):
    videos, writer = set(arm.rglob("*.video")), writer_for(arm)
    before_the_commit(monkeypatch, lambda: [path.unlink() for path in set(arm.rglob("*.video")) - videos])
    with pytest.warns(pw.PaimonWindowsWarning, match="has removed its file.*are safe"):
        add(writer, 2)
    with pytest.raises(pw.StorageError, match="Roll the table back to snapshot 2.*1 ended episode is safe"):
        writer.close()
    assert writer.episodes == []
    FileStoreTable.from_path(str(arm)).rollback_to(2)
    writer.close()
    assert_whole(arm, {0: 0, 1: 1, 2: 2})
