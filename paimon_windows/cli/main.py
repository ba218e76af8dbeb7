"""The `paimon-windows` command: its subcommands, with errors and warnings without tracebacks."""

from __future__ import annotations

import logging
import warnings
from typing import Any

import click

from ..errors import PaimonWindowsError, PaimonWindowsWarning
from .caching import cache, warm
from .demo import demo
from .editing import delete, label
from .importing import import_
from .inspect import inspect
from .plan import plan
from .preview import preview
from .upkeep import compact, expire, history, unpin


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        shown = set()
        # pypaimon logs a traceback of each failure, which the error here says better, and without secrets.
        logging.getLogger("pypaimon").addHandler(logging.NullHandler())

        def show_once(message: Warning | str, *_: Any, **__: Any) -> None:
            """A command may open its table several times."""
            if str(message) not in shown:
                shown.add(str(message))
                click.echo(f"Warning: {message}", err=True)

        with warnings.catch_warnings(action="always", category=PaimonWindowsWarning):
            warnings.showwarning = show_once
            try:
                return super().invoke(ctx)
            except BrokenPipeError:  # click ends quietly on it
                raise
            except (PaimonWindowsError, OSError) as error:
                raise click.ClickException(str(error)) from None


@click.group(
    cls=_Commands,
    commands=[import_, inspect, preview, plan, warm, cache, demo, label, delete, history, compact, expire, unpin],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="paimon-windows")
def main() -> None:
    """Make Paimon tables of frames, look at them, mend them, and prepare them for training.

    TABLE is a table's directory or URI, or db.table together with --catalog options.
    """
