import paimon_windows as pw
from tests.support.episodes import record


def test_a_second_call_has_nothing_to_do(tmp_path):
    table = tmp_path / "robots.db/arm"
    record(table, range(2))
    small = {"top": pw.EncodedImage(size=(8, 16), quality=90)}
    assert pw.materialize(table, small) == pw.Derived([0, 1], 6)
    assert pw.materialize(table, small) == pw.Derived([], 0)
