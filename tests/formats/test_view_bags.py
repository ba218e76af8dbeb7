"""`paimon-windows view` on a table of bags."""

import re

from click.testing import CliRunner

import paimon_windows as pw
from paimon_windows.cli.main import main
from tests.formats.test_import_rosbag import robot
from tests.formats.test_view import rerun  # noqa: F401


def test_view_names_the_topics_that_it_does_not_show(tmp_path):
    table = pw.import_rosbag(robot().write(tmp_path / "bag"), tmp_path / "arm").table
    result = CliRunner().invoke(main, ["view", table, "-o", str(tmp_path / "arm.rrd")])
    assert re.search("The topics (?=.*'joints')(?=.*'gripper')(?!.*cam).* are not shown", result.stdout)
