"""The Python that imports and `inspect` print."""

from types import SimpleNamespace

from paimon_windows.formats import printed_call
from paimon_windows.formats.printed_call import Code
from paimon_windows.table.storage.location import Location


def location(name, options):
    return Location(name, options, in_catalog=False, branch=None, timeout=1)


def arguments_of(text):
    """Runs the text on a `pw` whose classes only hand back what they were given."""

    def given(*positional, **named):
        return positional, named

    return eval(text, {"pw": SimpleNamespace(WindowDataset=given, Source=given, Join=given)})


def test_names_stay_text_and_only_code_runs():
    name = "a'), 1 / 0, ('\"\n\\"
    joins = printed_call.one_on_each_line([printed_call.call("Join", name, on=[name])])
    source = printed_call.source(location("/data/db.db/t", {}), where=name, join=joins)
    text = printed_call.dataset(source, {"columns": [name, "range(4)"], "frame_offsets": {name: Code("range(4)")}})
    (table,), named = arguments_of(text)
    assert table == (("/data/db.db/t",), {"where": name, "join": [((name,), {"on": [name]})]})
    assert named == {"columns": [name, "range(4)"], "frame_offsets": {name: range(4)}}


def test_secrets_are_left_to_fill_in():
    options = {"s3.endpoint": "http://127.0.0.1:1", "s3.secret-key": "hunter2hunter2"}
    text = printed_call.source(location("s3://bucket/db.db/t", options)).text
    assert "hunter2" not in text
    assert "'***'" in text
    assert "http://127.0.0.1:1" in text
