"""`upload`: commits the episodes that wait in an outbox."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ... import runtime
from ...errors import ArgumentError, TableError
from ...table.notes import spelled
from ..commits.destination import Destination
from . import attempts, ended_takes
from .dispatch import Dispatch
from .trays import ASIDE, WAITING, Tray, take_of

Folder = str | os.PathLike[str]


def upload(
    table: Any,
    *,
    outbox: Folder | None = None,
    catalog: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    takes: Folder | Iterable[Folder] = (),
) -> list[int]:
    """Commits the episodes that wait for a table, in order and each exactly once, and returns their numbers.

    If the storage is out of reach, it raises a `StorageError`, and the remaining ones go on waiting.

    Args:
        table: A directory or URI, or `"db.table"` together with `catalog`.
        outbox: As the `EpisodeWriter` had it.
        takes: The folders of episodes in that outbox which were set aside, or wait for another table. They go into
            this one, after the others. One that it cannot take is a `TableError`, and is set aside again.
    """
    destination = Destination.of(table, catalog, storage_options)
    tray = Tray.of(destination, outbox)
    if isinstance(takes, str | os.PathLike):
        takes = [takes]
    named = list(dict.fromkeys(map(_take_at, takes)))
    for folder in named:
        tray.create()
        _bring(folder, tray)
    count = len(tray.waiting())
    if not count:
        return []

    tray.create()
    with runtime.progress("Uploading", count, "episodes"):
        dispatch = Dispatch(destination, tray)
        try:
            dispatch.flush()
            _require_taken(named, dispatch)
        finally:
            dispatch.warn(stacklevel=2)
    return dispatch.courier.episodes


def _require_taken(named: Iterable[Path], dispatch: Dispatch) -> None:
    courier = dispatch.courier
    names = {take_of(folder.name) for folder in named}
    refused = {folder: reason for folder, reason in courier.tray.reasons().items() if folder.name in names}
    if not refused:
        return
    # Their warnings would advise what has just failed.
    advice = tuple(map(courier.command, refused))
    courier.notices[:] = [notice for notice in courier.notices if not notice.endswith(advice)]
    causes = [f"{courier.destination} cannot take the episode in {folder}. {why}" for folder, why in refused.items()]
    if courier.episodes:
        causes.append(f"The others have landed, as {spelled(courier.episodes)}.")
    raise TableError(" ".join(causes), remedy="Upload it to another table, such as a new one, or delete its folder.")


def _take_at(given: Folder) -> Path:
    folder = Path(given).expanduser().resolve()
    if folder.parent.name not in (ASIDE, WAITING) or not ended_takes.is_ended(folder):
        raise ArgumentError(
            f"{folder} is not the folder of an episode in an outbox.",
            remedy=f"Name one in {ASIDE}/ or in {WAITING}/, as `paimon-windows upload TABLE` lists them.",
        )
    return folder


def _bring(take: Path, tray: Tray) -> None:
    source = Tray(take.parents[1])
    with ExitStack() as stack:
        if take.parent.name == WAITING:
            if source.folder == tray.folder.resolve():
                return
            stack.enter_context(source.turn())
            _require_unsent(take, source)
        with tray.access():
            if take.stat().st_dev != tray.folder.stat().st_dev:
                raise ArgumentError(
                    f"{take} is on another disk than the outbox {tray.folder.parent}.",
                    remedy=f"Name its own outbox, {source.folder.parent}, with outbox= (--outbox).",
                )
        tray.put(take)


def _require_unsent(take: Path, source: Tray) -> None:
    with source.access():
        attempt = attempts.read(source.folder)
    if attempt is not None and take.name in attempt.episodes:
        raise ArgumentError(
            f"{take} may have landed in {source.address} as episode {attempt.episodes[take.name]}.",
            remedy=(
                f"Upload to that table, which finds out. If it is gone, move the folder into {source.folder / ASIDE}, "
                "and name it there."
            ),
        )
