"""`paimon-windows inspect`."""

from __future__ import annotations

import json
import os
import sys
import warnings
from contextlib import ExitStack
from tempfile import TemporaryDirectory
from typing import Any

import click

from ..formats.result import bag_call
from ..writing.commits.destination import Destination
from .inspection.bad_frames import check_added_columns
from .inspection.survey import survey
from .inspection.text import as_text
from .options import json_option, place_of, table_options
from .target import Target
from .terminal import echo


@click.command()
@table_options
@click.option("--check", is_flag=True, help="Decode everything, list the bad frames, and exit with 1 if there are any.")
@json_option
def inspect(check: bool, as_json: bool, **options: Any) -> None:
    """Show a table's columns, episodes, tasks and versions.

    Ends with a WindowDataset(...) call to paste.
    """
    # The advice to compact is listed under "Slow to read", and need not come as a warning too.
    warnings.filterwarnings("ignore", ".*paimon-windows compact")
    with ExitStack() as stack:
        if check:
            # An empty cache, since what the usual one has says nothing of the files as they are today.
            options["cache_dir"] = stack.enter_context(_scratch_in(options["cache_dir"]))
        target = Target.of(options, decoded=False)
        found = survey(target, check)
    if check and not options["columns"]:
        check_added_columns(target.source)

    info = target.metadata.info
    is_from_bags = "topics" in info
    if is_from_bags and not options["branch"]:
        frames = Destination.of(options["table"], **place_of(options))
        found["call_with_topics"] = bag_call(frames, info)

    if as_json:
        echo(json.dumps(found, indent=2))
    else:
        echo(as_text(found))
    if found.get("bad_frames") or found.get("unchecked_columns"):
        sys.exit(1)


def _scratch_in(folder: str | None) -> TemporaryDirectory[str]:
    if folder is not None:
        os.makedirs(folder, exist_ok=True)
    return TemporaryDirectory(prefix="paimon-windows-check-", dir=folder, ignore_cleanup_errors=True)
