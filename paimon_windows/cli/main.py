"""The `paimon-windows` command: its subcommands, with errors and warnings without tracebacks."""

from __future__ import annotations

import importlib
import logging
import warnings

import click

from ..errors import PaimonWindowsError, PaimonWindowsWarning
from .terminal import echo

# The commands of each module. A module is imported only when it is wanted, so that `view` need not wait for torch.
_MODULES = {
    "caching": ["cache", "warm"],
    "copying": ["copy"],
    "demo": ["demo"],
    "editing": ["delete", "drop", "label"],
    "episodes": ["episodes"],
    "exporting": ["export"],
    "importing": ["import"],
    "inspect": ["inspect"],
    "marking": ["mark-idle"],
    "materializing": ["materialize"],
    "plan": ["plan"],
    "preview": ["preview"],
    "upkeep": ["compact", "expire", "history", "unpin"],
    "uploading": ["upload"],
    "view": ["view"],
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(name for names in _MODULES.values() for name in names)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        modules = [module for module, names in _MODULES.items() if cmd_name in names]
        if not modules:
            modules = list(_MODULES)  # so that click can suggest a similar name
        for module in modules:
            self._add_commands_of(module)
        return self.commands.get(cmd_name)

    def _add_commands_of(self, module_name: str) -> None:
        module = importlib.import_module(f".{module_name}", __package__)
        for value in vars(module).values():
            if isinstance(value, click.Command) and value.name in _MODULES[module_name]:
                self.add_command(value)

    def invoke(self, ctx: click.Context) -> object:
        shown: set[str] = set()
        # pypaimon logs a traceback of each failure, which the error here says better, and without secrets.
        logging.getLogger("pypaimon").addHandler(logging.NullHandler())

        def show_once(message: Warning | str, *_: object, **__: object) -> None:
            """A command may open its table several times, and get the same warning each time."""
            if str(message) not in shown:
                shown.add(str(message))
                echo(f"Warning: {message}", err=True)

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
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="paimon-windows")
def main() -> None:
    """Make Paimon tables of frames, look at them, mend them, and prepare them for training.

    TABLE is a table's directory or URI, or db.table together with --catalog options.
    """
