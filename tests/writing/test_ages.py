"""What `expire` frees goes by the storage's times, whatever the clock of a writer or its own says."""

import json
import time
import zipfile
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

import paimon_windows as pw
from paimon_windows.writing.commits import ages, lineage
from paimon_windows.writing.commits.destination import Destination
from paimon_windows.writing.commits.open_table import OpenTable
from tests.support.clocks import DAY, clock_off, let_pass
from tests.support.episodes import assert_whole, files_in, record
from tests.support.interference import before_the_commit
from tests.support.programs import ROOT
from tests.support.reference import plain
from tests.writing.test_upkeep import command


@pytest.fixture
def arm(tmp_path):
    record(table := tmp_path / "robots.db/arm", [0, 1], has_video=False)
    return table


@pytest.mark.parametrize("days", [365, -20_000])
@pytest.mark.slow
def test_a_writers_clock_reaches_neither_the_history_nor_expire(arm, days):
    with clock_off(days):
        record(arm, [2], has_video=False)
    stored = json.loads((arm / "snapshot/snapshot-3").read_text())
    assert abs(stored["timeMillis"] / 1000 - time.time()) < 600
    assert [pw.expire(arm, older_than=age).versions for age in ("1h", "0s")] == [0, 2]


def test_a_time_from_the_future_is_not_handed_on(arm):
    path = arm / "snapshot/snapshot-2"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"timeMillis": int(time.time() + 365 * DAY) * 1000}))
    record(arm, [2], has_video=False)
    assert json.loads((arm / "snapshot/snapshot-3").read_text())["timeMillis"] / 1000 < time.time() + 600


def test_expire_on_a_machine_whose_clock_is_ahead_takes_nothing_early(arm, monkeypatch):
    def expire():
        before = files_in(arm.parent)
        with clock_off(days=60):
            assert pw.expire(arm) == (0, 0, 0, [], [], False, False)
        assert files_in(arm.parent) == before

    loader(arm).state_dict()
    before_the_commit(monkeypatch, expire)
    record(arm, [2], has_video=False)
    assert_whole(arm, {0: 0, 1: 1, 2: 2}, has_video=False)


@pytest.mark.parametrize("days", [-365, 20_000], ids=["ahead", "unset"])
@pytest.mark.slow
def test_a_commit_while_the_disks_own_clock_was_wrong_neither_stops_nor_hastens_anything(arm, days):
    let_pass(arm.parent, days=10)
    record(arm, [2], has_video=False)
    let_pass(arm / "snapshot/snapshot-3", days)
    assert pw.expire(arm).versions == 1
    record(arm, [3], has_video=False)
    assert pw.expire(arm).versions == 0
    let_pass(arm.parent, days=8)
    assert pw.expire(arm).versions == 2


@given(st.lists(st.integers(0, 400).map(lambda days: days * DAY), max_size=12))
def test_plausible_times_rise_and_none_is_earlier_than_it_may_have_been(times):
    present = 300 * DAY
    found = ages.plausible(times, present)
    assert found == sorted(found)
    assert all(mended <= present for mended in found)
    assert all(mended >= stated for stated, mended in zip(times, found, strict=True) if stated <= present)
    assert ages.plausible(found, present) == found


def loader(arm):
    return pw.WindowLoader(pw.WindowDataset(arm, columns=["state", "task"]), 2, shuffle=True, num_workers=0)


def test_a_hold_keeps_its_version_for_thirty_days_and_is_then_named(arm):
    next(batches := iter(running := loader(arm)))
    state, rest = running.state_dict(), plain(list(batches))
    pw.delete_episodes(arm, [0])
    record(arm, [2], has_video=False)
    let_pass(arm.parent, days=29)
    assert pw.expire(arm).holds == []
    held, _ = command("history", arm, "--json")
    [hold] = held["holds"]
    assert (held["snapshot_id"], held["tags"]) == (2, [])
    assert abs(datetime.fromisoformat(hold["until"]).timestamp() - time.time() - DAY) < 600
    assert f"{hold['name']} (held until {hold['until'][:10]})" in command("history", arm)

    kept = files_in(arm.parent)
    let_pass(arm.parent, days=2)
    assert hold["name"] in command("expire", arm, "--dry-run")
    assert files_in(arm.parent) == kept
    (resumed := loader(arm)).load_state_dict(state)
    assert plain(list(resumed)) == rest
    assert pw.expire(arm).holds == []  # which that run has renewed

    let_pass(arm.parent, days=31)
    said = command("expire", arm)
    assert f"holds of checkpoints: {hold['name']}" in said
    assert not list(arm.parent.glob("*/tag/*"))
    assert len(list(arm.glob("bucket-0/*"))) == 4
    with pytest.raises(pw.CheckpointMismatch, match="has expired"):
        loader(arm).load_state_dict(state)


def test_a_hold_on_a_disk_whose_clock_was_unset_does_not_lapse(arm):
    loader(arm).state_dict()
    let_pass(arm / "tag", days=time.time() / DAY - 1)
    assert pw.expire(arm).holds == []
    assert len(list(arm.glob("tag/*"))) == 1


def test_a_saved_table_with_a_hold_a_pin_and_notes_of_its_expiry_reads_and_takes_changes(tmp_path):
    """Its pin has grades that were whole, and its hold the episodes 0 to 2, of which 0 was deleted afterwards."""
    zipfile.ZipFile(ROOT / "tests/tables/held-and-expired-1.zip").extractall(tmp_path)
    arm, noted = tmp_path / "robots.db/arm", json.loads((tmp_path / "noted.json").read_text())
    record(arm, [3], has_video=False)
    assert pw.expire(arm, older_than="0s").holds == []
    assert_whole(arm, {1: 1, 2: 2, 3: 3}, has_video=False)
    (resumed := loader(arm)).load_state_dict(noted["state"])
    assert [batch["state"].flatten(1).tolist() for batch in resumed] == noted["rest"]
    assert str(pw.WindowDataset(pw.Source(arm, pin="run"), columns=["grade"])[0]["grade"]) == "tensor([1])"
    table = OpenTable.open(Destination.of(arm, None, None))
    assert lineage.writers_of_expired(table, 2) == {noted["writer of snapshot 2"]}


def test_unpin_takes_a_hold_only_by_its_whole_name(arm):
    loader(arm).state_dict()
    [hold] = (path.name.removeprefix("tag-") for path in arm.glob("tag/*"))
    pw.Source(arm, pin="checkpoint")
    assert command("unpin", arm, "checkpoint", "--json")["tags"] == ["checkpoint"]
    assert command("unpin", arm, hold, "--json")["tags"] == [hold]
    assert not list(arm.glob("tag/*"))


@pytest.mark.slow
def test_a_hold_whose_files_are_gone_is_let_go_and_a_tag_is_named(arm):
    loader(arm).state_dict()
    [hold] = arm.glob("tag/*")
    text, snapshot = hold.read_text(), (arm / "snapshot/snapshot-2").read_text()
    hold.unlink()
    record(arm, [2], has_video=False)
    pw.expire(arm, older_than="0s")
    hold.write_text(text)
    assert pw.expire(arm).holds == [hold.name.removeprefix("tag-")]
    assert not hold.exists()
    (arm / "tag/tag-v1").write_text(snapshot)
    with pytest.raises(pw.StorageError, match="the tag 'v1' are gone, unpin it"):
        pw.expire(arm)
