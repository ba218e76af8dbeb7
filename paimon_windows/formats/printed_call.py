"""Writes the Python that opens a table, which imports and `inspect` print for the user to paste.

Every value is written with `repr`, so that a name from a user's file is always a string and never runs.
Only what is wrapped in `Code` is written as it is.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..table.storage.location import Location

IMPORT_LINE = "import paimon_windows as pw"
LOADER_LINE = "loader = pw.WindowLoader(dataset, batch_size=32, shuffle=True)"


@dataclass(frozen=True)
class Code:
    """A Python expression of our own making. It may stand inside a list or a dict."""

    text: str

    def __repr__(self) -> str:
        return self.text


ACTION_CHUNK = Code("range(16)")  # the frame offsets that are suggested for actions


def call(name: str, /, *positional: object, **named: object) -> Code:
    """`pw.<name>(...)`, on one line."""
    arguments = ", ".join(_arguments(positional, named))
    return Code(f"pw.{name}({arguments})")


def source(
    location: Location,
    *,
    branch: str | None = None,
    snapshot_id: int | None = None,
    where: str | None = None,
    join: Sequence[Code] | Code = (),
) -> Code:
    """A `pw.Source(...)`, or just the table's name if that says it all. Secrets are left for the user to fill in."""
    table = location.redact(location.name)
    options_name = "catalog" if location.in_catalog else "storage_options"
    selection = {
        options_name: location.shown_options,
        "branch": branch or location.branch,
        "snapshot_id": snapshot_id,
        "where": where,
        "join": join,
    }
    given = {name: value for name, value in selection.items() if value}
    if not given:
        return Code(repr(table))
    return call("Source", table, **given)


def one_on_each_line(items: Sequence[Code]) -> Sequence[Code] | Code:
    """A list that is too long for one line, indented for its place in `dataset`. An empty one stays empty."""
    if not items:
        return items
    lines = "".join(f"        {item!r},\n" for item in items)
    return Code(f"[\n{lines}    ]")


def dataset(table: Code, arguments: Mapping[str, object]) -> str:
    """`pw.WindowDataset(...)`, with one argument on each line. `table` comes from `source`."""
    lines = "".join(f"    {argument},\n" for argument in _arguments([table], arguments))
    return f"pw.WindowDataset(\n{lines})"


def _arguments(positional: Sequence[object], named: Mapping[str, object]) -> list[str]:
    written = [repr(value) for value in positional]
    written += [f"{name}={value!r}" for name, value in named.items()]
    return written
