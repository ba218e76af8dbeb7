"""`expire` goes by the order of a snapshot's entries."""

from pathlib import Path

from pypaimon.common.json_util import JSON

import paimon_windows as pw
from paimon_windows.table.paimon import manifests
from tests.support.tables import Table, frames


def commit(table, **change):
    paimon = table.paimon
    last = paimon.snapshot_manager().get_latest_snapshot()
    snapshot = manifests.prepare(paimon, last, manifests.Change({}, **change), "another engine").snapshot
    folder = Path(table.path, "snapshot")
    (folder / f"snapshot-{snapshot.id}").write_text(JSON.to_json(snapshot))
    (folder / "LATEST").write_text(str(snapshot.id))


def test_a_file_that_was_removed_and_added_again_survives_expiry(tmp_path):
    table = Table(tmp_path).write(frames([3])).write(frames([3], first=1))
    back, gone = manifests.live_entries(table.paimon, table.paimon.snapshot_manager().get_latest_snapshot())
    commit(table, removed=[back, gone])
    commit(table, added=[back.file])
    commit(table)
    pw.expire(table.path, older_than="0s")
    assert {path.name for path in Path(table.path).rglob("data-*")} == {back.file.file_name}
