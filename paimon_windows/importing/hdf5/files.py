"""Finds the episodes of an HDF5 file, and the datasets of each."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import ArgumentError, DataError, PaimonWindowsError
from ...writing.recording import ACTIONS
from ..paths import by_numbers, inside

_NUMBERED = re.compile(r"\d+|(demo|episode|ep|traj|trajectory)[_ -]?\d.*", re.IGNORECASE)
_RATE_ATTRIBUTES = ("fps", "frame_rate", "control_freq")
_MOST_DEPTH = 32
_MOST_NAMES = 10_000  # in one episode


def require_h5py() -> Any:
    try:
        import h5py
    except ImportError:
        raise ArgumentError("HDF5 files need h5py. Install paimon-windows with its [hdf5] extra.") from None
    return h5py


@dataclass(frozen=True)
class Episode:
    path: Path
    file_name: str
    group: str  # its path in the file, or "" if the whole file is the episode

    def __str__(self) -> str:
        return f"Episode {self.group} of {self.path}" if self.group else f"Episode {self.path}"


@contextmanager
def reading(subject: object) -> Iterator[None]:
    """Surrounds calls into h5py, which reports a damaged file in many ways."""
    try:
        yield
    except PaimonWindowsError:
        raise
    except (OSError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise DataError(
            f"{subject} cannot be read as HDF5: {str(error).rstrip('.')}. Copy it again, or leave it out."
        ) from None


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    with reading(f"The file {path}"), require_h5py().File(path, "r") as file:
        yield file


def _child(group: Any, name: str, episode: Episode) -> Any:
    """What HDF5 takes from other files must lie in the folder, and exist: a missing source would read as zeros."""
    h5py, folder = require_h5py(), episode.path.parent
    if isinstance(link := group.get(name, getlink=True), h5py.ExternalLink):
        inside(folder, link.filename, str(episode))
    child = group[name]
    if isinstance(child, h5py.Dataset):
        if child.external:  # HDF5 would look for these in the current directory
            raise DataError(f"{episode}: {name!r} is stored in other, raw files. Copy it into the file with h5repack.")
        home = Path(child.file.filename).parent.relative_to(folder) if child.is_virtual else Path()
        for source in child.virtual_sources() if child.is_virtual else ():
            if source.file_name != ".":
                inside(folder, str(home / source.file_name), str(episode))
    if child.id.fileno != group.id.fileno:  # also by way of a soft link
        inside(folder, child.file.filename, str(episode))
    return child


def group_of(file: Any, episode: Episode) -> Any:
    for name in filter(None, episode.group.split("/")):
        file = _child(file, name, episode)
    return file


def episodes_in(file: Any, whole: Episode) -> list[Episode]:
    """robomimic's groups in `data/`, or groups at the top with names such as traj_7, or else the file itself."""

    def groups_in(parent: Any) -> list[str]:
        return [name for name in parent if isinstance(_child(parent, name, whole), require_h5py().Group)]

    if any(name in file for name in ACTIONS):
        return [whole]
    names = list(filter(_NUMBERED.fullmatch, top := groups_in(file)))
    if "data" in top:
        inner = groups_in(data := file["data"])
        if "env_args" in data.attrs or any(map(_NUMBERED.fullmatch, inner)):
            names = [f"data/{name}" for name in inner]
    return [Episode(whole.path, whole.file_name, name) for name in sorted(names, key=by_numbers)] or [whole]


def datasets_in(group: Any, episode: Episode, skip: Sequence[str], skipped: set[str]) -> dict[str, Any]:
    """By their paths from the episode's group. The entries of `skip` that match anything are added to `skipped`."""
    h5py, found, pending, count = require_h5py(), {}, [("", group)], 0
    while pending:
        prefix, group = pending.pop()
        if prefix.count("/") > _MOST_DEPTH or (count := count + len(group)) > _MOST_NAMES:
            raise DataError(
                f"{episode} has over {_MOST_NAMES:,} names, or groups over {_MOST_DEPTH} deep, or a link in a circle. "
                "Leave those out with --skip (skip=)."
            )
        for name in group:
            if prefix + name in skip:
                skipped.add(prefix + name)
            elif isinstance(child := _child(group, name, episode), h5py.Group):
                pending.append((f"{prefix}{name}/", child))
            elif isinstance(child, h5py.Dataset):
                found[prefix + name] = child
    return dict(sorted(found.items(), key=lambda item: by_numbers(item[0])))


def masks_in(file: Any, whole: Episode) -> dict[str, set[str]]:
    """robomimic's masks, each with the names of its groups."""
    masks = _child(file, "mask", whole) if "mask" in file else None
    if not isinstance(masks, require_h5py().Group):
        return {}
    lists = {name: np.ravel(_child(masks, name, whole)[()]).tolist() for name in masks}
    return {name: {each.decode() if isinstance(each, bytes) else each for each in lists[name]} for name in lists}


def stated_fps(file: Any) -> float | None:
    """From an attribute, or from the arguments of robomimic's environment."""
    attributes = [file.attrs, *([file["data"].attrs] if "data" in file else [])]
    rates = [each[key] for each in attributes for key in _RATE_ATTRIBUTES if key in each]
    with suppress(KeyError, TypeError, ValueError):
        rates.append(json.loads(attributes[-1]["env_args"])["env_kwargs"]["control_freq"])
    numbers = (np.ravel(rate) for rate in rates)
    return next((float(n[0]) for n in numbers if len(n) == 1 and n.dtype.kind in "iuf" and 0 < n[0] < np.inf), None)
