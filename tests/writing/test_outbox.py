"""An ended episode waits in the outbox through any outage, and then lands once, in its own table."""

import errno
import gc
import json
import os
import shlex
import shutil
import signal
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import numpy as np
import psutil
import pytest
from click.testing import CliRunner
from pypaimon.filesystem.local_file_io import LocalFileIO

import paimon_windows as pw
from paimon_windows import runtime
from paimon_windows.cli.main import main
from paimon_windows.table.paimon import places
from paimon_windows.table.storage import durability
from paimon_windows.writing.commits.destination import Destination
from paimon_windows.writing.outbox import ended_takes, trays, uploader
from paimon_windows.writing.outbox.addresses import table_address
from tests.support.clocks import clock_off, let_pass
from tests.support.episodes import (
    add,
    assert_whole,
    files_in,
    frame,
    ours,
    record,
    takes_in,
    takes_on_disk,
    theirs,
    writer_for,
)
from tests.support.interference import before_the_commit, outage_in_the_commit, storage_down
from tests.support.programs import ROOT, code, finish
from tests.support.servers import SECRET, serving
from tests.support.writable_catalog import writable_catalog

pytestmark = pytest.mark.usefixtures("impatient")


@pytest.fixture
def arm(tmp_path):
    return tmp_path / "robots.db/arm"


@contextmanager
def offline_writer(arm, outage=storage_down, **arguments):
    """Its episodes are left in the outbox."""
    is_safe = pytest.raises(pw.StorageError, match="ended episodes? (is|are) safe in .* paimon-windows upload")
    with outage(), is_safe, writer_for(arm, **{"commit_every": 99} | arguments) as writer:
        yield writer


def strand(arm, takes, outage=storage_down, **arguments):
    with offline_writer(arm, outage, **arguments) as writer:
        for take in takes:
            add(writer, take)


def landed(arm):
    return takes_in(theirs(arm))


def run(*words):
    result = CliRunner().invoke(main, list(map(str, words)))
    assert result.exit_code == 0, result.output
    return result.stdout


def test_the_next_writer_commits_what_waits_first_whatever_the_clocks_said(arm):
    for take, days in ((4, 4000), (2, -20_000)):
        with clock_off(days):
            strand(arm, [take])
    with writer_for(arm) as writer:
        add(writer, 3)
        assert (writer.episodes, writer.pending) == ([2], 0)
    rows = assert_whole(arm, {0: 4, 1: 2, 2: 3})
    assert [row["task"] for row in rows[::3]] == ["task 1", "task 2", "task 0"]
    assert (takes_on_disk(), pw.upload(arm)) == ([], [])


def test_a_take_that_equals_an_earlier_one_is_a_new_episode(arm):
    strand(arm, [1, 1])
    assert (pw.upload(arm), record(arm, [1])) == ([0, 1], [2])


@pytest.mark.parametrize("lands", [True, False])
def test_an_episode_that_was_deleted_before_the_robot_learned_of_its_commit_stays_away(arm, lands):
    record(arm, [0])
    strand(arm, [1], lambda: outage_in_the_commit(lands))
    strand(arm, [2])
    record(arm, [5])
    pw.delete_episodes(arm, [1])
    pw.compact(arm)
    let_pass(arm.parent, days=30)
    pw.expire(arm)
    pw.upload(arm)
    assert landed(arm) == ({0: 0, 2: 5, 3: 2} if lands else {0: 0, 2: 1, 3: 2})


@pytest.mark.parametrize("is_made_anew", [True, False])
def test_what_waits_goes_into_the_table_that_is_there_after_a_drop(arm, is_made_anew):
    record(arm, [0])
    strand(arm, [1], lambda: outage_in_the_commit(lands=True))
    shutil.rmtree(arm.parent)
    others = record(arm, [7, 8] * is_made_anew)
    assert pw.upload(arm) == [len(others)]
    assert list(takes_in(assert_whole(arm, landed(arm))).values()) == [7, 8] * is_made_anew + [1]


def test_a_table_that_is_hidden_for_a_while_is_not_taken_for_dropped(arm, tmp_path):
    record(arm, [0])
    strand(arm, [1], lambda: outage_in_the_commit(lands=True))
    arm.parent.rename(tmp_path / "away"), arm.parent.touch()
    with pytest.raises(pw.StorageError, match="1 ended episode is safe"):
        pw.upload(arm)
    arm.parent.unlink(), (tmp_path / "away").rename(arm.parent)
    assert (pw.upload(arm), landed(arm)) == ([1], {0: 0, 1: 1})


def test_no_table_is_made_below_a_share_that_is_not_mounted(tmp_path, monkeypatch):
    share, arm = tmp_path / "share", tmp_path / "share/robots.db/arm"
    mounts = {Path("/"), share}
    monkeypatch.setattr(os.path, "ismount", lambda path: Path(path) in mounts)
    record(arm, [0], outbox=None)
    share.rename(tmp_path / "server"), share.mkdir(), mounts.remove(share)
    with pytest.raises(pw.StorageError, match="share, which is not mounted"):
        record(arm, [1], outbox=None, commit_every=2)
    with pytest.raises(pw.StorageError, match="share, which is not mounted"):
        record(share / "robots.db/tuesday", [2], outbox=None, commit_every=2)
    share.rmdir(), (tmp_path / "server").rename(share), mounts.add(share)
    assert (pw.upload(arm), landed(arm)) == ([1], {0: 0, 1: 1})
    assert pw.upload(share / "robots.db/tuesday") == [0]


def test_each_table_has_one_address_and_no_two_share_one(tmp_path, monkeypatch):
    def address(table, catalog=None, **options):
        return table_address(Destination.of(table, catalog, options))

    def s3(endpoint, table="s3://lake/r.db/arm", key="s3.endpoint"):
        return address(table, **{key: endpoint, "s3.secret-key": SECRET})

    def rest(uri="http://127.0.0.1:1/", warehouse="w"):
        return address("r.arm", {"metastore": "rest", "uri": uri, "warehouse": warehouse, "token": SECRET})

    for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "link").symlink_to("w")
    local = ["w/r.db/arm", "./w//r.db/arm/", tmp_path / "w/r.db/arm", f"file://{tmp_path}/w/r.db/arm", "link/r.db/arm"]
    in_catalog = address("r.arm", {"warehouse": "s3://lake/", "s3.endpoint": "http://minio:80"})
    tables = [
        [*map(address, local), address("r.arm", {"warehouse": "w/"})],
        [address("v/r.db/arm")],
        [address("s3://lake/r.db/arm"), s3("https://s3.eu-west-1.amazonaws.com", "s3a://lake//r.db/arm/")],
        [s3("https://MinIO/"), s3("minio", key="fs.s3a.endpoint"), s3(f"http://me:{SECRET}@minio"), in_catalog],
        [s3("minio:9000")],
        [s3("minio:9001")],
        [s3("minio", "s3://lake/r.db/leg")],
        [rest(), rest("http://127.0.0.1:1")],
        [rest(warehouse="v")],
        [rest("http://127.0.0.1:2")],
    ]
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://minio:9000")
    tables[4].append(address("s3://lake/r.db/arm"))
    assert [len(set(spellings)) for spellings in tables] == [1] * len(tables)
    assert len({spellings[0] for spellings in tables}) == len(tables)
    assert SECRET not in str(tables)


def test_two_writers_and_an_upload_share_an_outbox(arm):
    is_done = threading.Event()

    def robot(first):
        with writer_for(arm) as writer:
            for take in range(first, first + 3):
                add(writer, take, wait=take % 3 == 1)
        return dict(zip(writer.episodes, range(first, first + 3), strict=True))

    def uploading():
        while not is_done.wait(0.02):
            pw.upload(arm)

    with ThreadPoolExecutor(3) as threads:
        uploads = threads.submit(uploading)
        try:
            one, other = threads.map(robot, [10, 20])
        finally:
            is_done.set()
        uploads.result()
    assert (list(one), list(other)) == (sorted(one), sorted(other))
    assert landed(arm) == one | other and sorted(one | other) == list(range(6))


def test_a_writer_learns_the_numbers_that_an_upload_gave_its_episodes(arm):
    with writer_for(arm, commit_every=5) as writer:
        add(writer, 0), add(writer, 1)
        writer.add_frame(frame(2, 0))
        assert (writer.pending, pw.upload(arm), record(arm, [7], outbox=None)) == (2, [0, 1], [2])
        assert (writer.pending, writer.episodes) == (0, [0, 1])
        writer.end_episode()
    assert writer.episodes == [0, 1, 3]


def test_a_program_that_stands_still_with_the_turn_holds_nobody_for_ever(arm, monkeypatch):
    monkeypatch.setattr(trays, "STANDSTILL_SECONDS", 0.1)
    strand(arm, [0])
    tray = trays.Tray.of(Destination.of(arm, None, None), None)
    with tray.turn(), runtime.Activity().entered(), pytest.raises(pw.StorageError, match="Another program is upload"):
        pw.upload(arm)
    assert pw.upload(arm) == [0]


def test_a_silent_storage_is_waited_for_once_and_the_upload_goes_on_by_itself(arm, monkeypatch):
    with writer_for(arm) as writer:
        add(writer, 0)
        with monkeypatch.context() as patch, storage_down(is_silent=True):
            patch.setattr(uploader, "_LONGEST_PAUSE_SECONDS", 0.05)
            add(writer, 1, wait=False)
            patch.setattr(uploader, "SILENT_SECONDS", 0.2)
            with pytest.warns(pw.PaimonWindowsWarning, match="no answer for 0.2 s. Ended episodes are safe") as caught:
                add(writer, 2)
                patch.setattr(uploader, "SILENT_SECONDS", 1000)  # longer than the test may take
                patch.setattr(uploader, "GRACE_SECONDS", 0.05)
                add(writer, 3)
            assert (len(caught), caught[0].filename, writer.pending) == (1, add.__code__.co_filename, 3)
            patch.undo()
            monkeypatch.setattr(uploader, "_LONGEST_PAUSE_SECONDS", 0.05)
        while writer.pending:
            time.sleep(0.02)
    assert landed(arm) == {take: take for take in range(4)}


def test_a_slow_upload_is_no_outage_while_the_storage_answers(arm, monkeypatch):
    ping, answers = Destination.ping, threading.Semaphore(0)
    with writer_for(arm) as writer:
        monkeypatch.setattr(uploader, "SILENT_SECONDS", 1)
        monkeypatch.setattr(Destination, "ping", lambda self: (ping(self), answers.release()))
        before_the_commit(monkeypatch, lambda: [answers.acquire() for _ in range(7)])
        add(writer, 0)
        assert writer.episodes == [0]


def test_a_storage_that_answers_and_takes_no_upload_is_waited_for_once(arm, monkeypatch):
    def stalling(*_, **__):
        if stalls.pop():
            time.sleep(1.2)
            raise TimeoutError("no answer")
        is_back.wait()
        return write(*_, **__)

    stalls, is_back, write = [False] * 9 + [True], threading.Event(), LocalFileIO.write_parquet
    with writer_for(arm) as writer:
        monkeypatch.setattr(uploader, "SILENT_SECONDS", 1)
        monkeypatch.setattr(LocalFileIO, "write_parquet", stalling)
        with pytest.warns(pw.PaimonWindowsWarning, match="no answer"):
            add(writer, 0)
        monkeypatch.setattr(uploader, "SILENT_SECONDS", 1000)
        add(writer, 3)
        assert writer.pending == 2
        is_back.set()
    assert landed(arm) == {0: 0, 1: 3}


def test_a_short_outage_is_ridden_out(arm, monkeypatch):
    def failing_twice(*given, **named):
        if faults:
            raise faults.pop()
        return write(*given, **named)

    faults, write = [ConnectionError("reset")] * 2, LocalFileIO.write_parquet
    monkeypatch.setattr(uploader, "FAILING_SECONDS", 100)
    monkeypatch.setattr(uploader, "_LONGEST_PAUSE_SECONDS", 0)
    monkeypatch.setattr(LocalFileIO, "write_parquet", failing_twice)
    with writer_for(arm) as writer:
        add(writer, 0)
        assert (writer.episodes, faults) == ([0], [])


def test_a_writer_without_the_storage_goes_by_the_table_as_it_last_saw_it(arm):
    record(arm, [0], outbox=None)
    with offline_writer(arm, fps=None, videos=[]) as writer:
        with pytest.raises(pw.ArgumentError, match="its column holds float32"):
            writer.add_frame(frame(1, 0) | {"state": [1, 2, 3]})
        add(writer, 1)
    with pytest.warns(pw.PaimonWindowsWarning, match="recorded at 30. So it was when"):
        strand(arm, [], fps=25)
    assert pw.upload(arm) == [1]
    assert_whole(arm, {0: 0, 1: 1})


def test_a_take_from_before_the_table_was_known_gets_its_types_and_its_times(arm):
    record(arm, [0], names={"state": ["take", "frame"]})
    with offline_writer(arm, fps=None) as writer:
        for index in range(3):
            writer.add_frame(frame(1, index) | {"state": [1.0, index], "take": 1.0})
        writer.end_episode()
    assert pw.upload(arm) == [1]
    assert_whole(arm, {0: 0, 1: 1})
    assert [row["timestamp"] for row in theirs(arm, "timestamp")] == np.float32([0, 1 / 30, 2 / 30] * 2).tolist()


MISFITS = {
    "its fps is 25": ({"fps": 25}, {}),
    "'take' has a value that int64 cannot hold": ({}, {"take": 0.5}),
    r"named \['frame', 'take'\] here": ({"names": {"state": ["frame", "take"]}}, {}),
    "'top' is video .* in the table, but image": ({"videos": []}, {}),
}


def test_an_episode_that_the_table_cannot_take_is_set_aside_and_the_later_ones_go_on(arm):
    record(arm, [0], names={"state": ["take", "frame"]})
    for arguments, change in MISFITS.values():
        with offline_writer(arm, **arguments) as writer:
            writer.add_frame(frame(9, 0) | change), writer.end_episode()
    strand(arm, [1, 2, 3])
    (video,) = takes_on_disk("waiting")[-2].glob("*.mp4")
    video.write_bytes(video.read_bytes()[:-1] + b"?")
    with pytest.warns(pw.PaimonWindowsWarning, match="set aside") as caught, writer_for(arm, commit_every=9):
        pass
    assert (landed(arm), len(caught)) == ({0: 0, 1: 1, 2: 3}, 5)
    for warning, reason in zip(caught, [*MISFITS, "files are damaged.* 3.mp4 has changed"], strict=True):
        with pytest.raises(Warning, match=reason):
            raise warning.message
    assert len(list(arm.rglob("*.video"))) == 3

    listed = json.loads(run("upload", arm, "--json"))["set_aside"]
    (slow,) = (each["folder"] for each in listed if "its fps is 25" in each["reason"])
    with pytest.raises(pw.TableError, match="cannot take the episode in .*its fps is 25.*to another table"):
        pw.upload(arm, takes=slow)
    assert pw.upload(leg := arm.with_name("leg"), takes=slow) == [0]
    assert (landed(leg), pw.WindowDataset(leg).fps, len(takes_on_disk("aside"))) == ({0: 9}, 25, 4)


def test_closing_tells_of_own_episodes_that_another_program_has_set_aside(arm):
    writer = writer_for(arm, fps=25, commit_every=9)
    add(writer, 1), add(writer, 2), record(arm, [0])
    with pytest.warns(pw.PaimonWindowsWarning, match="its fps is 25"):
        assert pw.upload(arm) == []
    with pytest.warns(pw.PaimonWindowsWarning, match="2 episodes of this writer are set aside in") as caught:
        writer.close(), writer.close()
    assert [warning.filename for warning in caught] == [__file__]
    assert record(arm, [3], outbox=None) == [1]


def test_too_many_open_files_are_no_damage_to_an_episode(arm, monkeypatch):
    def checksum(path):
        if faults:
            raise faults.pop()
        return real(path)

    strand(arm, [0, 1])
    faults, real = [OSError(errno.EMFILE, "Too many open files")] * 3, ended_takes._checksum
    monkeypatch.setattr(ended_takes, "_checksum", checksum)
    while faults:
        with pytest.raises(pw.StorageError, match="Too many open files.*The 2 ended episodes are safe"):
            pw.upload(arm)
    assert (pw.upload(arm), landed(arm)) == ([0, 1], {0: 0, 1: 1})


def test_an_episode_has_its_number_before_it_stops_being_pending(arm, monkeypatch):
    remove, seen = trays.Tray.remove, []
    monkeypatch.setattr(trays.Tray, "remove", lambda *given: (remove(*given), seen.append(writer.episodes)))
    with writer_for(arm) as writer:
        add(writer, 0)
    assert seen == [[0]]


@pytest.mark.parametrize("is_stuck", [False, True])
def test_a_whole_take_outlives_a_writer_that_could_not_move_it(arm, monkeypatch, is_stuck):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    writer = writer_for(arm)
    with monkeypatch.context() as patch:
        patch.setattr(trays, "_move", full)
        with pytest.raises(pw.StorageError, match="No space left"):
            add(writer, 4)
        if not is_stuck:
            patch.undo()
        with nullcontext() if is_stuck else pytest.warns(pw.PaimonWindowsWarning, match="had not ended is set aside"):
            del writer
            gc.collect()
    if is_stuck:
        with pytest.warns(pw.PaimonWindowsWarning, match="An episode that an earlier writer had not ended"):
            writer_for(arm).close()
    assert (pw.upload(arm, takes=takes_on_disk("aside")), landed(arm)) == ([0], {0: 4})


def test_an_instruction_that_was_removed_while_its_episode_waited_comes_back(arm):
    record(arm, [0, 1])
    pw.delete_episodes(arm, [1])
    strand(arm, [1], lambda: outage_in_the_commit(lands=False))
    pw.compact(arm)
    assert pw.upload(arm) == [2]
    assert [row["task"] for row in assert_whole(arm, {0: 0, 2: 1})[::3]] == ["task 0", "task 1"]


def test_what_keeps_every_episode_out_sets_none_aside(arm, tmp_path):
    record(arm, [0])
    strand(arm, [1, 2])
    arm.with_name("arm__tasks").rename(tmp_path / "tasks")
    with pytest.raises(pw.TableError, match="copied without its companions.*The 2 ended episodes are safe"):
        pw.upload(arm)
    (tmp_path / "tasks").rename(arm.with_name("arm__tasks"))
    assert pw.upload(arm) == [1, 2]


def test_the_printed_command_commits_a_take_that_was_left_open(tmp_path):
    arm, outbox = tmp_path / "it's; a.db/arm", tmp_path / "my outbox"
    with pytest.raises(pw.ArgumentError, match="set aside") as caught, writer_for(arm, outbox=outbox) as writer:
        writer.add_frame(frame(4, 0))
    assert "closed after 1 frames" in run("upload", arm, "--outbox", outbox)
    words = shlex.split(caught.value.remedy.partition("paimon-windows ")[2])
    assert (run(*words), landed(arm)) == ("Committed 1 episode, as 0.\n", {0: 4})
    assert "is not the folder of an episode" in CliRunner().invoke(main, words).output


def test_closing_offline_in_the_middle_of_a_take_tells_of_both(arm):
    both = pytest.raises(pw.StorageError, match=r"1 ended episode is safe.*\n.*is still open.*--take")
    with storage_down(), both, writer_for(arm, commit_every=9) as writer:
        add(writer, 0), writer.add_frame(frame(1, 0))


def test_episodes_for_a_misspelt_table_are_listed_and_can_go_into_the_right_one(arm):
    strand(misspelt := arm.with_name("amr"), [0], lambda: outage_in_the_commit(lands=False, name="amr"))
    strand(misspelt, [1])
    assert f"Waiting for {misspelt}: 2 episodes" in run("upload", arm)
    sent, unsent = takes_on_disk("waiting")
    with pytest.raises(pw.ArgumentError, match="may have landed in .*amr as episode 0"):
        pw.upload(arm, takes=[sent])
    assert (pw.upload(arm, takes=[unsent]), landed(arm)) == ([0], {0: 1})


def test_a_full_disk_is_an_error_that_loses_nothing_and_an_upload_empties_it(arm, outbox, monkeypatch):
    def publish(path, *others):
        if path.is_relative_to(outbox):
            raise OSError(errno.ENOSPC, "No space left on device")
        real(path, *others)

    real = durability.publish
    with writer_for(arm, commit_every=5) as writer:
        add(writer, 0)
        with monkeypatch.context() as full:
            full.setattr(durability, "publish", publish)
            with pytest.raises(pw.StorageError, match="No space left.*Make room"):
                add(writer, 1)
            (attempt,) = outbox.glob("*/attempt-1")
            room = attempt.stat().st_ino, attempt.stat().st_size
            assert pw.upload(arm) == [0]
            assert (attempt.stat().st_ino, attempt.stat().st_size) == room
        writer.end_episode()
    assert_whole(arm, {0: 0, 1: 1})


def test_a_discarded_take_frees_its_encoder_without_the_garbage_collector(arm, capfd):
    def native_threads():
        return psutil.Process().num_threads() - threading.active_count()

    with pw.EpisodeWriter(arm, fps=30, videos=["top"]) as writer, without_collections():
        counts = []
        for _ in range(3):
            writer.add_frame({"top": np.zeros((64, 64, 3), np.uint8)})
            while not all(track.count for track in writer._open._videos):
                time.sleep(0.01)
            encoders = [thread for thread in threading.enumerate() if "recorder" in thread.name]
            busy = native_threads()
            writer.discard_episode()
            for thread in encoders:
                thread.join()
            counts.append(native_threads())
    assert max(counts) < busy - 3
    complaints = [line for line in capfd.readouterr().err.splitlines() if not line.startswith(("Svt[info", "Svt[warn"))]
    assert complaints == []  # its greeting is on or off for good, once any test has used that encoder


@contextmanager
def without_collections():
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("first_start", "second_start", "stored_start"),
    [(0.25, 3.5, 3.5), (1.8e9, 1.9e9, 1.9e9), (0.25, 1.9e9, 0)],
    ids=["from the start", "a clock's", "a clock's in float32"],
)
def test_a_callers_own_timestamps_are_stored(arm, first_start, second_start, stored_start):
    steps = np.array([0, 0.031, 0.07])
    with writer_for(arm) as writer:
        for take, start in enumerate((first_start, second_start)):
            for index, step in enumerate(steps):
                writer.add_frame(frame(take, index) | {"timestamp": start + step})
            for wrong in (np.nan, None, "now"):
                with pytest.raises(pw.ArgumentError, match="'timestamp'"):
                    writer.add_frame(frame(take, 3) | {"timestamp": wrong})
            writer.end_episode()
        add(writer, 2)
    wanted = [*(first_start + steps), *(stored_start + steps), 0, 1 / 30, 2 / 30]
    assert np.allclose([row["timestamp"] for row in theirs(arm, "timestamp")], wanted, rtol=0, atol=1e-6)


def test_a_saved_outbox_still_lands(arm, outbox, tmp_path):
    """Take 1 has landed without an answer, take 2 waits, and take 3 was left open."""
    with zipfile.ZipFile(ROOT / "tests/tables/outbox-1.zip") as saved:
        saved.extractall(tmp_path)
    (tray,) = (tmp_path / "outbox").iterdir()
    outbox.mkdir(parents=True)
    tray.rename(trays.Tray.of(Destination.of(arm, None, None), None).folder)
    assert pw.upload(arm, takes=takes_on_disk("aside")) == [1, 2, 3]
    assert_whole(arm, {take: take for take in range(4)})
    assert trays.Tray.of(Destination.of("/robots.db/arm", None, None), None).folder.name == "arm-afafc78db9155c1f"


@pytest.mark.slow
def test_a_killed_writer_leaves_its_episodes_and_no_lock_to_its_child(arm):
    program = f"""
        import os, sys, threading
        from paimon_windows.writing.commits import commit
        from tests.support.episodes import add, frame, writer_for

        is_sent, send = threading.Event(), commit._send
        writer = writer_for({str(arm)!r})
        add(writer, 0)
        commit.Commit._after = lambda *_: (is_sent.set(), threading.Event().wait())
        add(writer, 3, wait=False), add(writer, 6, wait=False), writer.add_frame(frame(9, 0))
        is_sent.wait()
        if os.fork():
            print("forked", flush=True)
        sys.stdin.read()
        os._exit(0)
    """
    with code(program, stdin=-1) as process:
        assert process.stdout.readline() == "forked\n"
        process.send_signal(signal.SIGKILL), process.wait()
        assert record(arm, [1], outbox=None) == [3]
    assert (landed(arm), takes_on_disk()) == ({0: 0, 1: 3, 2: 6, 3: 1}, [])


@pytest.mark.slow
def test_a_take_that_is_open_at_the_programs_end_is_set_aside(arm):
    program = f"""
        import sys, weakref
        weakref.finalize(sys, int)  # as importing torch first does, which changes the order of the exit handlers
        from tests.support.episodes import frame, writer_for

        sys.stderr = sys.stdout
        writer = writer_for({str(arm)!r})
        for index in range(3):
            writer.add_frame(frame(5, index))
    """
    assert "An episode that a writer had not ended is set aside" in finish(code(program))
    assert pw.upload(arm, takes=takes_on_disk("aside")) == [0]
    assert_whole(arm, {0: 5})


@pytest.mark.slow
def test_a_forked_child_leaves_the_open_take_to_its_parent(arm):
    program = f"""
        import os
        import paimon_windows as pw
        from tests.support.episodes import frame, writer_for

        with writer_for({str(arm)!r}) as writer:
            for index in range(3):
                writer.add_frame(frame(5, index))
            if not os.fork():
                for call in (writer.discard_episode, writer.end_episode, lambda: writer.add_frame(frame(5, 3))):
                    try:
                        call()
                    except pw.ArgumentError as error:
                        print(error.cause, flush=True)
                writer.close(), writer.__exit__(SystemExit, SystemExit(), None)
                os._exit(0)
            assert os.wait()[1] == 0
            writer.end_episode()
    """
    assert finish(code(program)).count("belongs to the process that made it") == 3
    assert_whole(arm, {0: 5})


@pytest.mark.slow
def test_an_s3_that_answers_and_stalls_uploads_is_out_of_reach_but_a_slow_upload_is_not(bucket, monkeypatch):
    table, ping, answers = "s3://bucket/stalling.db/arm", Destination.ping, threading.Semaphore(0)
    with writer_for(table, storage_options=bucket.options) as writer:
        monkeypatch.setattr(uploader, "SILENT_SECONDS", 2)
        monkeypatch.setattr(Destination, "ping", lambda self: (ping(self), answers.release()))
        before_the_commit(monkeypatch, lambda: [answers.acquire() for _ in range(6)])
        add(writer, 0)
        bucket.control(fault="stall", stalled="PUT /")
        try:
            with pytest.warns(pw.PaimonWindowsWarning, match="no answer for 2 s"):
                add(writer, 1)
        finally:
            bucket.control(fault=None, stalled="")
    assert takes_in(ours(pw.Source(table, storage_options=bucket.options))) == {0: 0, 1: 1}


@pytest.mark.slow
def test_an_upload_that_was_left_open_does_not_freeze_the_program_when_it_is_collected(bucket):
    table = "s3://bucket/left.db/arm"
    stream = places.connect_to_files(table, bucket.options).new_output_stream(f"{table}/bucket-0/data-0.video")
    stream.write(b"frames")
    bucket.control(fault="stall", stalled="PUT /")
    try:
        del stream
        (closer,) = (thread for thread in threading.enumerate() if "closer" in thread.name)
    finally:
        bucket.control(fault=None, stalled="")
    closer.join()


@pytest.mark.slow
def test_a_catalog_that_answers_does_not_vouch_for_the_tables_storage(tmp_path, monkeypatch):
    with writable_catalog(tmp_path) as catalog, writer_for("robots.arm", catalog=catalog) as writer:
        add(writer, 0)
        with monkeypatch.context() as patch, storage_down(is_silent=True):
            patch.setattr(uploader, "SILENT_SECONDS", 1)
            with pytest.warns(pw.PaimonWindowsWarning, match="no answer for 1 s"):
                add(writer, 1)
    assert writer.episodes == [0, 1]


@pytest.mark.slow
def test_on_s3_episodes_wait_for_their_own_endpoint_and_the_outbox_has_no_secret(bucket, outbox):
    class Refusing(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_error(403)

        do_GET = do_HEAD

    table, options = "s3://bucket/outbox.db/arm", bucket.options
    record(table, [0], storage_options=options, outbox=None)
    with serving(Refusing) as endpoint:
        elsewhere = options | {"s3.endpoint": endpoint}
        strand(table, [7], suppress, storage_options=elsewhere)
    bucket.control(fault="403", match="^PUT .*/arm/snapshot/snapshot-")
    strand(table, [1], suppress, storage_options=options)
    stored = b"".join(files_in(outbox).values())
    assert b"manifest-list" in stored
    assert SECRET.encode() not in stored and b"dummy-access-key" not in stored

    bucket.control(fault=None)
    assert pw.upload("outbox.arm", catalog={"warehouse": "s3://bucket/", **options}) == [1]
    assert takes_in(ours(pw.Source(table, storage_options=options))) == {0: 0, 1: 1}
    assert len(takes_on_disk("waiting")) == 1


@pytest.mark.slow
def test_a_catalogs_server_gets_a_commit_again_from_another_program(arm, tmp_path, outbox):
    with writable_catalog(tmp_path) as catalog:
        record("robots.arm", [0], catalog=catalog)
        strand("robots.arm", [1], lambda: outage_in_the_commit(lands=False), catalog=catalog)
        assert catalog["token"].encode() not in b"".join(files_in(outbox).values())
        assert pw.upload("robots.arm", catalog=catalog) == [1]
    assert_whole(arm, {0: 0, 1: 1})
