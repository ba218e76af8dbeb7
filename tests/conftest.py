import os
import re
import uuid
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

from paimon_windows.writing.outbox import uploader
from tests.support.outside import present
from tests.support.servers import s3_server
from tests.support.tables import Table, frames

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
torch.set_num_threads(1)
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_itemcollected(item):
    """Worker processes take seconds to start, so the case of a test that has them in its parameters is slow."""
    if hasattr(item, "callspec") and re.search(r"'process(es)?'", str(item.callspec.params)):
        item.add_marker("slow")


@pytest.fixture(scope="session", autouse=True)
def private_default_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def patient_writers(tmp_path_factory):
    """A busy machine is no outage. Also the default outbox of the fixtures that outlast a test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        patch.setattr(uploader, "SILENT_SECONDS", 100)
        patch.setattr(uploader, "GRACE_SECONDS", 100)
        yield


@pytest.fixture(autouse=True)
def outbox(tmp_path_factory):
    """The default one of this test and of its processes. It is made when it is first used."""
    state = tmp_path_factory.getbasetemp() / "states" / uuid.uuid4().hex
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(state))
        yield state / "paimon-windows/outbox"


@pytest.fixture
def impatient(monkeypatch):
    """A writer takes its first failure for an outage, and tries again only when it is asked to."""
    monkeypatch.setattr(uploader, "FAILING_SECONDS", 0)
    monkeypatch.setattr(uploader, "_SHORTEST_PAUSE_SECONDS", 1000)
    monkeypatch.setattr(uploader, "_LONGEST_PAUSE_SECONDS", 1000)


@pytest.fixture(autouse=True)
def ordinary_priority():
    """Under root, SVT-AV1 leaves the encoding thread at real-time priority, where it would starve other tests."""
    os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


@pytest.fixture(scope="session")
def shared():
    """Test data from other projects, which lies beside the checkout, and which no test may write into."""
    folder = present(Path(__file__).resolve().parents[2] / "shared" / "data")
    files = set(folder.rglob("*"))
    yield folder
    assert set(folder.rglob("*")) == files


@pytest.fixture(scope="session")
def robot(tmp_path_factory):
    """A BLOB table of 53 frames in 7 episodes and 3 files, which no test changes."""
    return Table(tmp_path_factory.mktemp("robot"), blob=True).write(frames([9, 3, 12, 1, 8, 13, 7]), files=3)


@pytest.fixture(scope="session")
def s3():
    with s3_server() as server:
        yield server


@pytest.fixture
def bucket(s3):
    """The server, for a test that gives it faults."""
    yield s3
    s3.control(fault=None, match="", ignores_conditions=False, stalled="")


@pytest.fixture
def table(tmp_path):
    """An inline table of 30 frames in 4 episodes and 2 files, to change at will."""
    return Table(tmp_path / "warehouse").write(frames([7, 9, 6, 8]), files=2)
