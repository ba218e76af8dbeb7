"""The small tables beside a table of frames, laid out as pypaimon's LeRobot importer does.

Paimon has no commit across tables, so only that of the frames counts. What the frames refer to is committed before
them and is never taken back: the texts of tasks, and the fps. What follows from them comes after, in `catching_up`.
"""

from __future__ import annotations

import json
import operator
import re
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import pyarrow as pa

from ...digests import digest
from ...errors import TableError
from ...table.paimon import data_files
from ...table.paimon.manifests import Change
from ...table.scan.contents import EPISODE
from ...table.versions import Version
from ..commits.commit import Commit
from ..commits.destination import Destination
from ..commits.open_table import OpenTable, despite_expiry
from .recording import Recording

KINDS = ("info", "tasks", "subtasks", "episodes", "stats")
ENTRIES = pa.schema({"key": pa.string(), "value": pa.string()})  # of info and stats; each value is JSON
_EPISODES = {EPISODE: pa.int64(), "tasks": pa.list_(pa.string()), "length": pa.int64()}
_EPISODES |= dict.fromkeys(("dataset_from_index", "dataset_to_index"), pa.int64())
_TEXT = "__index_level_0__"  # what pandas calls an index without a name


def _option(kind: str) -> str:
    return f"pypaimon.lerobot.{kind}-table"


def place_of(frames: Destination, kind: str) -> Destination:
    return frames.sibling(f"__{kind}")


def stream_place(frames: Destination, topic: str) -> Destination:
    """The table of one topic of some bags. It is no companion to pypaimon, and only the info lists it."""
    is_plain = len(topic) <= 80 and re.fullmatch(r"[a-zA-Z0-9]+([_/][a-zA-Z0-9]+)*", topic)
    name = topic.replace("/", "__") if is_plain else f"{re.sub('[^a-zA-Z0-9]', '_', topic)[:80]}_{digest(topic)[:8]}"
    return frames.sibling(f"__topic_{name}")


def streams(frames: OpenTable) -> dict[str, OpenTable]:
    """By topic, those that exist."""
    found = {
        topic: OpenTable.find(stream_place(frames.destination, topic)) for topic in read_info(frames).get("topics", ())
    }
    return {topic: table for topic, table in found.items() if table is not None}


def naming(frames: Destination, kinds: Iterable[str]) -> dict[str, str]:
    """The options by which a table of frames names its companions."""
    return {_option(kind): place_of(frames, kind).identifier for kind in kinds}


def named_by(frames: OpenTable) -> list[str]:
    return [kind for kind in KINDS if _option(kind) in frames.options]


def kinds_of(recording: Recording) -> list[str]:
    episodes = ["episodes"] if recording.texts else []
    return [*["info"] * recording.has_info, *recording.texts, *episodes, *(["stats"] if recording.statistics else [])]


def require_same_kinds(frames: OpenTable, recording: Recording) -> None:
    """Without the table's own tasks, say, nobody could tell what its numbers mean. Statistics may be missing."""
    odd = {*named_by(frames), "info", "stats"} ^ {*kinds_of(recording), "info", "stats"}
    if odd := odd - ({"subtasks"} if recording.may_differ else set()):
        raise TableError(
            f"{recording.name} cannot be appended to {frames}, as only one of the two keeps a list of "
            f"{' and '.join(sorted(odd))}.",
            remedy="Import it into a table of its own, and read both with a Mixture.",
        )


def create(frames: OpenTable, kind: str, recording: Recording) -> None:
    """Unless it exists."""
    schema, options = ENTRIES, {"bucket": "-1"}
    if kind == "episodes":
        schema = pa.schema({field.name: field.type for field in recording.detail_schema} | _EPISODES)
    elif kind in ("tasks", "subtasks"):  # pypaimon's reader makes a data frame of it, indexed by the text
        key = key_of(kind)
        columns = [
            {"name": key, "field_name": key, "pandas_type": "int64", "numpy_type": "int64", "metadata": None},
            {"name": None, "field_name": _TEXT, "pandas_type": "unicode", "numpy_type": "object", "metadata": None},
        ]
        pandas = {"index_columns": [_TEXT], "column_indexes": [], "columns": columns}
        schema = pa.schema({key: pa.int64(), _TEXT: pa.string()})
        options["pypaimon.lerobot.pandas-metadata"] = json.dumps(pandas)
    if (place := _own_place(frames, kind)).find() is None:
        place.create(schema, options, None)


def _own_place(frames: OpenTable, kind: str) -> Destination:
    """A copy of a table still names the companions of the original, and must not write to those."""
    place, named = place_of(frames.destination, kind), frames.options[_option(kind)]
    if not (named == place.identifier if place.location.in_catalog else named.rstrip("`").endswith(place.name)):
        raise _misplaced(frames, kind)
    return place


def _misplaced(frames: OpenTable, kind: str) -> TableError:
    return TableError(
        f"{frames} keeps its {kind} in the table {frames.options[_option(kind)]}, which is not at "
        f"{place_of(frames.destination, kind)}. It was renamed, or copied without its companions.",
        remedy="Put them back under their first names, or import into a new table.",
    )


def find(frames: OpenTable, kind: str) -> OpenTable | None:
    """None if the table has none of that kind, or has no rows and is still being made."""
    if kind not in named_by(frames):
        return None
    if (found := OpenTable.find(_own_place(frames, kind))) is None and frames.snapshot is not None:
        raise _misplaced(frames, kind)
    return found


def all_rows(table: OpenTable) -> pa.Table:
    version, rows = table.destination.last_read.get(table.destination.name, (None, None))
    if version != table.version:
        parts = [part.cast(table.schema) for part in table.contents.live_rows(table.schema.names)]
        rows = pa.concat_tables(parts) if parts else table.schema.empty_table()
        table.destination.last_read[table.destination.name] = table.version, rows
    return rows


def written(table: OpenTable, parts: Iterable[pa.Table]) -> list[Any]:
    write = partial(data_files.write_files, table.table)
    return [file for part in parts if len(part) for file in table.call("write to", partial(write, part))]


def replacement(table: OpenTable, rows: pa.Table, properties: dict[str, str], **more: Any) -> Change:
    entries = table.contents.entries
    return Change(properties, written(table, [rows]), entries, relisted=entries, **more)


def read_entries(table: OpenTable | None) -> dict[str, Any]:
    return {row["key"]: json.loads(row["value"]) for row in all_rows(table).to_pylist()} if table else {}


def read_info(frames: OpenTable) -> dict[str, Any]:
    return despite_expiry(lambda: read_entries(find(frames, "info")))


def entry_rows(entries: Mapping[str, Any]) -> pa.Table:
    values = [json.dumps(value, ensure_ascii=False, separators=(",", ":")) for value in entries.values()]
    return pa.table([list(entries), values], schema=ENTRIES)


def key_of(kind: str) -> str:
    """The column by which the frames refer to `"tasks"` or `"subtasks"`."""
    return f"{kind.removesuffix('s')}_index"


def text_column(schema: pa.Schema, key: str) -> str:
    return next((name for name in (key.removesuffix("_index"), _TEXT) if name in schema.names), _TEXT)


def texts_in(rows: Iterable[dict], key: str, column: str) -> dict[int, str]:
    texts: dict[int, str] = {}
    for row in rows:
        number, text = operator.index(row[key]), row[column]
        if not isinstance(text, str) or texts.setdefault(number, text) != text:
            raise ValueError(f"{key} {number} has no text, or two")
    return dict(sorted(texts.items()))


def _stored_texts(table: OpenTable | None, kind: str) -> dict[int, str]:
    try:
        return (
            texts_in(all_rows(table).to_pylist(), key_of(kind), text_column(table.schema, key_of(kind)))
            if table
            else {}
        )
    except (KeyError, TypeError, ValueError) as fault:
        raise TableError(f"The {kind} in {table} are damaged: {fault}.", remedy="Restore that table.") from None


def read_texts(frames: OpenTable, kind: str) -> dict[int, str]:
    return despite_expiry(lambda: _stored_texts(find(frames, kind), kind))


def numbered(stored: Mapping[int, str], texts: Iterable[str]) -> dict[str, int]:
    """The stored texts keep their numbers, and the others get the next ones."""
    numbers, free = {text: number for number, text in reversed(list(stored.items()))}, max(stored, default=-1) + 1
    new = [text for text in dict.fromkeys(texts) if text not in numbers]
    return numbers | {text: free + count for count, text in enumerate(new)}


def register(frames: OpenTable, kind: str, texts: Iterable[str]) -> tuple[dict[str, int], Version]:
    """Commits those texts that are new. Returns the number of every text, and a version that has them all."""
    texts, numbers = list(texts), {}

    def plan(table: OpenTable) -> Change | None:
        nonlocal numbers
        stored = _stored_texts(table, kind)
        numbers = numbered(stored, texts)
        merged = stored | {number: text for text, number in numbers.items()}
        rows = {key_of(kind): list(merged), text_column(table.schema, key_of(kind)): list(merged.values())}
        return replacement(table, pa.table(rows), {}) if len(merged) > len(stored) else None

    table = Commit(_own_place(frames, kind)).run(plan)
    return numbers, table.version
