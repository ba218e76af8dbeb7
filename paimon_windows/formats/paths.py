"""Finds the files to import, and keeps the paths that a dataset names inside its folder."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path

from ..errors import ArgumentError, DataError


def by_numbers(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts episode_2 before episode_10."""
    parts: list[str | int] = []
    for place, part in enumerate(re.split(r"(\d{1,99})", name)):
        is_number = place % 2 == 1
        if is_number:
            parts.append(int(part))
        else:
            parts.append(part.casefold())
    return parts, name


def existing(given: object) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise ArgumentError(
            f"A file or folder to import must be given as a path, not as a {type(given).__name__}.",
            remedy="Pass a string or a pathlib.Path.",
        )
    text = os.fsdecode(given)
    if "://" in text:  # the error does not quote it, as a URI may hold a secret
        raise ArgumentError(
            "Only local files can be imported, and LeRobot datasets at hf://datasets/OWNER/NAME.",
            remedy="Download them, and give their path.",
        )
    path = os.path.expanduser(text)
    if not os.path.exists(path):
        raise ArgumentError(f"There is no file or folder {text!r}.", remedy="Give the path of what is to be imported.")
    return Path(os.path.abspath(path))


def find_files(
    given: object, suffixes: tuple[str, ...], is_unit: Callable[[Path], bool] = lambda folder: False
) -> dict[Path, str]:
    """The files that were given, and those with such a suffix in the folders that were, ordered by their numbers.

    Each comes with its name: its path from the deepest folder that holds all that was given. A folder that `is_unit`
    counts as a file.
    """
    if isinstance(given, Iterable) and not isinstance(given, str):
        roots = [existing(each) for each in given]
    else:
        roots = [existing(given)]
    if not roots:
        raise ArgumentError("There is nothing to import.", remedy="Give at least one file or folder.")

    found: set[Path] = set()
    folders = []
    for root in roots:
        if root.is_dir() and not is_unit(root):
            found.update(_search(root, suffixes, is_unit))
            folders.append(root)
        else:
            found.add(root)
            folders.append(root.parent)

    base = os.path.commonpath(folders)
    names = {path: os.fsencode(path.relative_to(base)).decode(errors="backslashreplace") for path in found}
    return dict(sorted(names.items(), key=lambda item: by_numbers(item[1])))


def _search(folder: Path, suffixes: tuple[str, ...], is_unit: Callable[[Path], bool]) -> list[Path]:
    found = [path for path in _walk(folder, (), is_unit) if path.is_dir() or path.name.lower().endswith(suffixes)]
    if not found:
        raise ArgumentError(
            f"{folder} has no file that ends in {', '.join(suffixes)}.",
            remedy="Give another folder, or the files themselves.",
        )
    return found


def described(found: Collection[Path]) -> str:
    first = next(iter(found))
    if len(found) == 1:
        return str(first)
    return f"{first} and {len(found) - 1:,} more"


def require_content(path: Path, user: str | None = None) -> Path:
    """`user` says what needs the file, such as "Episode 3"."""
    subject = f"{user}: {path}" if user else path
    if not path.is_file():
        raise DataError(f"{subject} is a broken link, or no ordinary file.", remedy="Restore it, or remove it.")
    with suppress(OSError):  # the file's reader reports that, with more detail
        if path.stat().st_size < 1024 and path.read_bytes().startswith(b"version https://git-lfs"):
            raise DataError(
                f"{subject} is only a Git LFS pointer to the real file.", remedy="Run `git lfs pull` in its clone."
            )
    return path


def _walk(folder: Path, parents: tuple[Path, ...], is_unit: Callable[[Path], bool]) -> Iterable[Path]:
    """It follows links, but not in circles, and passes over hidden files such as the ._ copies that macOS leaves."""
    real = folder.resolve()
    if real in parents:
        return
    for path in folder.iterdir():
        if path.name.startswith("."):
            continue
        if path.is_dir() and not is_unit(path):
            yield from _walk(path, (*parents, real), is_unit)
        else:
            yield path


def inside(folder: Path, name: str, user: str, follow_links: bool | None = None) -> Path:
    """The file that a dataset in `folder` calls `name`. `follow_links` is None for a format without that option."""
    home = folder.resolve()
    path = Path(os.path.realpath(folder / name.replace("\0", "")))
    name_leads_out = os.path.isabs(name) or os.path.normpath(name).split(os.sep)[0] == ".."
    only_links_lead_out = not os.path.isabs(name) and ".." not in Path(name).parts

    is_inside = path.is_relative_to(home)
    is_cached_blob = not name_leads_out and _is_hugging_face_blob(path, home)
    is_trusted_link = follow_links and only_links_lead_out
    if not (is_inside or is_cached_blob or is_trusted_link):
        remedy = "Copy the file into the folder, and name it by a relative path."
        if follow_links is not None and only_links_lead_out:
            remedy = f"It is a link to {path}. If you trust that, allow it with --follow-links (follow_links=True)."
        raise DataError(f"{user} needs {name!r}, which leads out of the folder {folder}.", remedy=remedy)
    if not os.path.isfile(path):
        raise DataError(
            f"{user} needs {name!r}, which is missing from {folder}.", remedy="Copy or download the dataset again."
        )
    return require_content(path, user)


def _is_hugging_face_blob(path: Path, home: Path) -> bool:
    """In Hugging Face's cache, the files of snapshots/REVISION/ are links into blobs/ beside it."""
    for parent in home.parents:
        if parent.name == "snapshots":
            return path.is_relative_to(parent.parent / "blobs")
    return False
