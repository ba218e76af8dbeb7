import shutil

import pytest

from paimon_windows.deriving import jpeg_readers, readers
from tests.support.episodes import record


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    """Four episodes of five frames, each in a file group of its own."""
    table = tmp_path_factory.mktemp("deriving") / "robots.db/arm"
    record(table, range(4), length=5)
    return table


@pytest.fixture
def arm(recorded, tmp_path):
    return shutil.copytree(recorded.parent, tmp_path / "robots.db") / "arm"


@pytest.fixture
def cores(monkeypatch):
    def pretend(count):
        for module in (readers, jpeg_readers):
            monkeypatch.setattr(module, "rank_cores", lambda world_size: count)

    return pretend
