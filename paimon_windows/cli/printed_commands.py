"""Writes commands for the user to paste into a shell. Every word is quoted, and no secret is among them."""

from __future__ import annotations

import shlex

from ..table.storage.location import Location


def printed_command(name: str, location: Location, *more: object) -> str:
    """`paimon-windows NAME TABLE ...`, with the options that reach the table. A secret is `***`, to be filled in."""
    words = ["paimon-windows", name, location.redact(location.name), *map(str, more)]
    flag = "--catalog" if location.in_catalog else "--storage-option"
    for key, value in location.shown_options.items():
        words += [flag, f"{key}={value}"]
    return shlex.join(words)
