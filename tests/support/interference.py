"""What can happen around a commit: rivals, outages, and the commits and expiries of other programs."""

import json
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from pypaimon.filesystem.local_file_io import LocalFileIO
from pypaimon.manifest.manifest_list_manager import ManifestListManager
from pypaimon.table.file_store_table import FileStoreTable

from paimon_windows.writing.appends.staging import Stager
from paimon_windows.writing.commits import commit


def after_the_staging(monkeypatch, work):
    """Runs `work` once, when some episodes have been staged."""
    finish = Stager.finish

    def overtaken(stager, findings):
        staged = finish(stager, findings)
        monkeypatch.setattr(Stager, "finish", finish)
        work()
        return staged

    monkeypatch.setattr(Stager, "finish", overtaken)


def before_the_commit(monkeypatch, work, name="arm"):
    """Runs `work` once, when a commit to that table has been prepared and is about to be sent."""
    send = commit._send

    def overtaken(table, prepared):
        if table.destination.name == name:
            monkeypatch.setattr(commit, "_send", send)
            with ThreadPoolExecutor(1) as other:
                other.submit(work).result()
        return send(table, prepared)

    monkeypatch.setattr(commit, "_send", overtaken)


@contextmanager
def outage_in_the_commit(lands, name="arm"):
    """The storage stops answering when a snapshot of that table is sent, which it takes or not."""
    send = commit._send

    def unreachable(*_):
        raise TimeoutError("no answer")

    def failing(table, prepared):
        if table.destination.name != name:
            return send(table, prepared)
        if lands:
            send(table, prepared)
        for method in ("exists", "new_input_stream", "read_file_utf8"):
            outage.setattr(LocalFileIO, method, unreachable)
        unreachable()

    with pytest.MonkeyPatch.context() as outage:
        outage.setattr(commit, "_send", failing)
        yield


@contextmanager
def storage_down(is_silent=False):
    """Every request to a table on the disk fails, or gets no answer until the block ends. Gives their list."""
    requests, is_back = [], threading.Event()

    def failing(name):
        def request(*_, **__):
            requests.append(name)
            if is_silent:
                is_back.wait()
            raise ConnectionError("no route")

        return request

    with pytest.MonkeyPatch.context() as outage:
        for name in ("exists", "list_status", "get_file_status", "new_input_stream", "new_output_stream"):
            outage.setattr(LocalFileIO, name, failing(name))
        try:
            yield requests
        finally:
            is_back.set()


def compact_manifests_as_java(table):
    """A snapshot of the same files under another writer's name, with the last one's properties."""
    paimon = FileStoreTable.from_path(str(table))
    last, lists = paimon.snapshot_manager().get_latest_snapshot(), ManifestListManager(paimon)
    stored = json.loads((table / f"snapshot/snapshot-{last.id}").read_text())
    stored |= {"id": last.id + 1, "commitUser": "flink job", "commitKind": "COMPACT", "deltaRecordCount": 0}
    for key, manifests in (("baseManifestList", lists.read_all(last)), ("deltaManifestList", [])):
        name = f"manifest-list-{uuid.uuid4()}"
        stored |= {key: name, f"{key}Size": lists.write(name, manifests)}
    (table / f"snapshot/snapshot-{last.id + 1}").write_text(json.dumps(stored))


def expire_as_java(table):
    """Of all but the latest snapshot. It leaves no note of their writers."""
    *old, latest = sorted(table.glob("snapshot/snapshot-*"), key=lambda path: int(path.name.partition("-")[2]))
    for path in old:
        stored = json.loads(path.read_text())
        for key in ("baseManifestList", "deltaManifestList"):
            (table / "manifest" / stored[key]).unlink()
        path.unlink()
    (table / "snapshot/EARLIEST").write_text(latest.name.partition("-")[2])
