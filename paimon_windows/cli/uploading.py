"""`paimon-windows upload`."""

from __future__ import annotations

import json
from typing import Any

import click

from ..table.notes import spelled
from ..writing.commits.destination import Destination
from ..writing.outbox import uploading
from ..writing.outbox.trays import WAITING, Tray
from .options import json_option, location_options, place_of
from .terminal import counted, echo


@click.command()
@location_options
@click.option("--outbox", metavar="DIR", help="As EpisodeWriter(outbox=...).")
@click.option(
    "--take",
    "takes",
    metavar="DIR",
    multiple=True,
    help="Also commit this episode, which was set aside or waits for another table. Repeatable.",
)
@json_option
def upload(outbox: str | None, takes: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Commit the recorded episodes that wait in the outbox.

    It also lists those that were set aside, and those that wait for other tables. Writers may record meanwhile.
    """
    episodes = uploading.upload(options["table"], outbox=outbox, takes=takes, **place_of(options))
    tray = Tray.of(Destination.of(options["table"], **place_of(options)), outbox)
    aside = [{"folder": str(folder), "reason": reason} for folder, reason in tray.reasons().items()]
    others: list[dict[str, Any]] = [
        {"table": other.address, "episodes": len(other.waiting()), "folder": str(other.folder / WAITING)}
        for other in tray.others()
        if other.waiting()
    ]
    if as_json:
        echo(json.dumps({"episodes": episodes, "set_aside": aside, "other_tables": others}))
        return

    if episodes:
        echo(f"Committed {counted(len(episodes), 'episode')}, as {spelled(episodes)}.")
    else:
        echo(f"No episode waits for {tray.address}.")
    for take in aside:
        echo(f"Set aside: {take['folder']}\n  {take['reason']}")
    if aside:
        echo("Commit one to this table or to another with --take FOLDER, or delete its folder.")
    for other in others:
        echo(f"Waiting for {other['table']}: {counted(other['episodes'], 'episode')}, in {other['folder']}.")
