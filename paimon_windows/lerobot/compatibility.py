"""Checks that the installed LeRobot is one whose private parts the plug-in knows."""

from __future__ import annotations

import importlib
import inspect
import warnings
from collections.abc import Mapping, Sequence
from types import ModuleType

from ..errors import PaimonWindowsWarning

TESTED = ("0.7.0", "0.7.1")
_REMEDY = (
    f"Install lerobot[training]=={TESTED[-1]} under Python 3.12, as docs/policy.md shows, or upgrade "
    "paimon_windows. A training loop of your own works with any version."
)


def _version() -> str:
    try:
        return str(importlib.import_module("lerobot").__version__)
    except ImportError as error:
        raise ImportError(f"paimon_windows.lerobot needs LeRobot, which is not installed. {_REMEDY}") from error


def require_known_version() -> None:
    version = _version()
    if not version.startswith("0.7."):
        raise ImportError(f"paimon_windows.lerobot works with lerobot 0.7, and this is lerobot {version}. {_REMEDY}")
    if version not in TESTED:
        warnings.warn(
            f"paimon_windows.lerobot was tested with lerobot {' and '.join(TESTED)}, and not with {version}. It checks "
            "the functions that it replaces, but cannot know of other changes to lerobot-train.",
            PaimonWindowsWarning,
            stacklevel=2,
        )


def changed(part: str) -> ImportError:
    """The error for a LeRobot whose private parts are not as the plug-in knows them."""
    return ImportError(f"paimon_windows.lerobot cannot serve lerobot {_version()}, in which {part}. {_REMEDY}")


def require_functions(script: ModuleType, parameters: Mapping[str, Sequence[str]]) -> None:
    """Each must exist, take exactly those parameters, and be called by the script's `train`."""
    called: tuple[str, ...] = ()
    if hasattr(script, "train"):
        called = inspect.unwrap(script.train).__code__.co_names
    for name, expected in parameters.items():
        if name not in called or not hasattr(script, name):
            raise changed(f"lerobot-train no longer calls {name}")
        found = list(inspect.signature(getattr(script, name)).parameters)
        if found != list(expected):
            raise changed(f"{name} takes ({', '.join(found)}) in place of ({', '.join(expected)})")
