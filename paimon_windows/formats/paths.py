"""Finds the files to import, and keeps the paths that a dataset names inside its folder."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import ArgumentError, DataError


def by_numbers(name: str) -> list[Any]:
    """A sort key that puts episode_2 before episode_10."""
    return [[int(part) if at % 2 else part.casefold() for at, part in enumerate(re.split(r"(\d{1,99})", name))], name]


def existing(given: Any) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise ArgumentError(f"A file or folder to import must be given as a path, not as a {type(given).__name__}.")
    if "://" in (text := os.fsdecode(given)):  # and may hold a secret
        raise ArgumentError("Only local files can be imported.", remedy="Download them, and give their path.")
    if not os.path.exists(path := os.path.expanduser(text)):
        raise ArgumentError(f"There is no file or folder {text!r}.", remedy="Give the path of what is to be imported.")
    return Path(os.path.abspath(path))


def find_files(
    given: Any, suffixes: tuple[str, ...], is_unit: Callable[[Path], bool] = lambda folder: False
) -> dict[Path, str]:
    """The files that were given, and those with such a suffix in the folders that were, ordered by their numbers.

    Each comes with its name: its path from the deepest folder that holds all that was given. A folder that `is_unit`
    counts as a file.
    """
    several = isinstance(given, Iterable) and not isinstance(given, str)
    roots = [existing(each) for each in (given if several else [given])]
    if not roots:
        raise ArgumentError("There is nothing to import.", remedy="Give at least one file or folder.")
    found: set[Path] = set()
    searched = {root for root in roots if root.is_dir() and not is_unit(root)}
    for root in roots:
        inner = _walk(root, (), is_unit) if root in searched else [root]
        inner = [path for path in inner if path == root or path.is_dir() or path.name.lower().endswith(suffixes)]
        if not inner:
            raise ArgumentError(
                f"{root} has no file that ends in {', '.join(suffixes)}.",
                remedy="Give another folder, or the files themselves.",
            )
        found.update(inner)
    base = os.path.commonpath([root if root in searched else root.parent for root in roots])
    names = {path: os.fsencode(path.relative_to(base)).decode(errors="backslashreplace") for path in found}
    return dict(sorted(names.items(), key=lambda item: by_numbers(item[1])))


def described(found: Collection[Path]) -> str:
    return str(next(iter(found))) + (f" and {len(found) - 1:,} more" if len(found) > 1 else "")


def require_content(path: Path, user: str | None = None) -> Path:
    """`user` says what needs the file, such as "Episode 3"."""
    subject = f"{user}: {path}" if user else path
    if not path.is_file():
        raise DataError(f"{subject} is a broken link, or no ordinary file.", remedy="Restore it, or remove it.")
    with suppress(OSError):  # whoever reads it has more to say
        if path.stat().st_size < 1024 and path.read_bytes().startswith(b"version https://git-lfs"):
            raise DataError(
                f"{subject} is only a Git LFS pointer to the real file.", remedy="Run `git lfs pull` in its clone."
            )
    return path


def _walk(folder: Path, parents: tuple[Path, ...], is_unit: Callable[[Path], bool]) -> Iterable[Path]:
    """It follows links, but not in circles, and passes over hidden files such as the ._ copies that macOS leaves."""
    if (real := folder.resolve()) not in parents:
        for path in folder.iterdir():
            if not path.name.startswith("."):
                yield from _walk(path, (*parents, real), is_unit) if path.is_dir() and not is_unit(path) else [path]


def inside(folder: Path, name: str, user: str, follow_links: bool | None = None) -> Path:
    """The file that a dataset in `folder` calls `name`. `follow_links` is None for a format without that option."""
    homes = [folder.resolve()]
    # In Hugging Face's cache, the files of snapshots/REVISION/ are links into blobs/ beside it.
    homes += [each.parent / "blobs" for each in homes[0].parents if each.name == "snapshots"][:1]
    path = Path(os.path.realpath(folder / name.replace("\0", "")))
    climbs = os.path.isabs(name) or os.path.normpath(name).split(os.sep)[0] == ".."
    is_plain = not os.path.isabs(name) and ".." not in Path(name).parts  # so only a link can lead it out
    if not any(map(path.is_relative_to, homes[:1] if climbs else homes)) and not (follow_links and is_plain):
        remedy = "Copy the file into the folder, and name it by a relative path."
        if follow_links is not None and is_plain:
            remedy = f"It is a link to {path}. If you trust that, allow it with --follow-links (follow_links=True)."
        raise DataError(f"{user} needs {name!r}, which leads out of the folder {folder}.", remedy=remedy)
    if not os.path.isfile(path):
        raise DataError(
            f"{user} needs {name!r}, which is missing from {folder}.", remedy="Copy or download the dataset again."
        )
    return require_content(path, user)
