"""All that the commands print goes through here, as names in files and tables may hold anything."""

from __future__ import annotations

import click

from ..errors import printable


def echo(text: str = "", err: bool = False) -> None:
    click.echo(printable(text), err=err)
