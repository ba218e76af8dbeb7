"""The pins that `--dataset.revision` asks for. A run makes them on all its tables, or on none."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial

from ..errors import PaimonWindowsError, TableError
from ..table import versions
from ..table.source import Source
from .description import Description, Secrets


def make_pins(tables: Sequence[Description], secrets: Secrets = None) -> None:
    """Those that are new."""
    with ExitStack() as on_failure:
        for table in tables:
            name = table.revision
            if name is None or name.isdecimal():
                continue
            source = table.source(secrets)
            _, tags = source.history()
            _pin(source, name)
            if name not in tags:
                on_failure.callback(_take_back, source, name)
        on_failure.pop_all()


def _pin(source: Source, name: str) -> None:
    location = source.location
    snapshot = source.open().stored
    assert snapshot is not None
    pinned = location.attempt("tag the snapshot", partial(versions.pin_at, location.open(), location, name, snapshot))
    if pinned.id != snapshot.id:
        raise TableError(
            f"While this run was starting on snapshot {snapshot.id} of {location}, another has made the pin "
            f"{name!r} at snapshot {pinned.id}.",
            remedy="Start it again, and it reads that one.",
        )


def _take_back(source: Source, name: str) -> None:
    with suppress(PaimonWindowsError):  # which would hide why the start is refused
        table = source.location.open()
        source.location.attempt("remove the tag", partial(table.file_io.delete, table.tag_manager().tag_path(name)))
