"""All that the commands print goes through here, as names in files and tables may hold anything."""

from __future__ import annotations

from collections.abc import Sequence

import click

from ..errors import printable


def echo(text: str = "", err: bool = False) -> None:
    click.echo(printable(text), err=err)


def counted(count: int, noun: str) -> str:
    """Such as "1 episode" or "1,200 episodes"."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}s"


def table_text(rows: Sequence[Sequence[object]]) -> str:
    """The rows, indented, with their cells lined up in columns."""
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = [str(cell).ljust(width) for cell, width in zip(row, widths, strict=True)]
        lines.append("  " + "  ".join(cells).rstrip())
    return "\n".join(lines)
