"""`paimon-windows copy`."""

from __future__ import annotations

from typing import Any

import click

from ..formats.copying.copy import copy_episodes
from .importing import again_option, on_error_option, print_import
from .options import episodes_option, json_option, place_of, repeated, source_of, source_options
from .reshaping import reshaping_options


@click.command()
@source_options
@click.argument("to")
@episodes_option
@click.option("--append", is_flag=True, help="Add to an existing table those episodes that it does not have.")
@again_option
@click.option("--skip", metavar="NAME", multiple=True, help="Leave this column or topic out. Repeatable.")
@on_error_option
@reshaping_options
@click.option("--recorded-fps", type=float, help="The true rate, if TABLE's fps or timestamps are wrong.")
@repeated("--to-catalog", "KEY=VALUE", str, "A catalog option for TO, which then takes none of TABLE's.")
@repeated("--to-storage-option", "KEY=VALUE", str, "A storage option for TO, which then takes none of TABLE's.")
@json_option
def copy(to: str, to_catalog: dict[str, str], to_storage_option: dict[str, str], as_json: bool, **options: Any) -> None:
    """Write some episodes into another table, or bring back deleted ones.

    TO gets their tasks, labels, derived columns and topics, and nothing of the other episodes. To undo a deletion,
    give TABLE as TO, with --append and the --snapshot-id from before.
    """
    place: dict[str, Any] = {"catalog": to_catalog or None, "storage_options": to_storage_option}
    if not to_catalog and not to_storage_option:
        place = place_of(options)
    names = ("append", "again", "skip", "on_error", "fps", "recorded_fps", "features", "videos")
    changes = {name: options[name] for name in names}
    print_import(lambda: copy_episodes(source_of(options), to, **place, **changes), "Copied", as_json)
