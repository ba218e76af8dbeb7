"""Decides from the shapes of all episodes which datasets are columns, and how long each episode is."""

from __future__ import annotations

import math
import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ... import arguments
from ...errors import DataError, PaimonWindowsWarning
from ...writing.recording import ACTIONS
from .columns import Content, content_of
from .files import Episode

_MOST_VALUE_BYTES = 256 << 20
_OBSERVATIONS = ("observations/", "observation/", "obs/", "next_obs/")
_BOOKKEEPING = ("compress_len",)
_SKIP = "leave it out with --skip (skip=)"


@dataclass
class _Seen:
    """One dataset over all episodes."""

    content: Content | None
    first: Episode
    shapes: set[tuple[int, ...]] = field(default_factory=set)  # two at most
    fits_somewhere: bool = False
    misfit: str | None = None  # the first episode in which it has not a value for each frame


class Layout:
    def __init__(self) -> None:
        self.lengths: dict[Episode, int] = {}
        self._seen: dict[str, _Seen] = {}

    def add(self, episode: Episode, datasets: Mapping[str, Any], stated_length: Any) -> None:
        datasets = {
            name: each for name, each in datasets.items() if name not in _BOOKKEEPING and each.shape is not None
        }
        length = _length(episode, datasets)
        if stated_length is not None and stated_length != length:
            raise DataError(
                f"{episode} has {length:,} frames, but its attribute num_samples is {stated_length}. Correct that, or "
                "copy the file again."
            )
        if self.lengths and (odd := sorted(datasets.keys() ^ self._seen.keys())):
            has, first = "has" if odd[0] in datasets else "lacks", next(iter(self.lengths))
            raise DataError(f"{episode} {has} {odd[0]!r}, unlike {_in_sentence(first)}. Import them apart, or {_SKIP}.")
        self.lengths[episode] = length
        for name, dataset in datasets.items():
            try:
                if math.prod(dataset.shape[1:]) * dataset.dtype.itemsize > _MOST_VALUE_BYTES:
                    raise ValueError(f"has the shape {dataset.shape}, which is over 256 MiB for each frame")
                content = content_of(dataset)
            except ValueError as fault:
                raise DataError(f"{episode}: {name!r} {fault}. Correct it, or {_SKIP}.", name) from None
            seen = self._seen.setdefault(name, _Seen(content, episode))
            if len(seen.shapes) < 2:
                seen.shapes.add(dataset.shape)
            if dataset.shape[:1] in ((), (length,)):
                seen.fits_somewhere = True
            elif seen.misfit is None:
                seen.misfit = f"{episode} has {length:,} frames, but {name!r} has {len(dataset):,}"
            if content != seen.content and seen.misfit is None:
                raise DataError(
                    f"{episode} has {content} in {name!r}, but {_in_sentence(seen.first)} has {seen.content}. Import "
                    f"them apart, or {_SKIP}.",
                    name,
                )

    def columns(self) -> dict[str, Content]:
        """A dataset of another length is an error, unless it looks like a constant, such as a calibration."""
        columns, left_out, lengths_differ = {}, [], len(set(self.lengths.values())) > 1
        for name, seen in self._seen.items():
            is_stream = name.startswith(_OBSERVATIONS) or (seen.content is not None and seen.content.is_camera)
            is_constant = not seen.fits_somewhere and len(seen.shapes) == 1 and (lengths_differ or not is_stream)
            if seen.content is None or is_constant:
                left_out.append(name)
            elif seen.misfit:
                raise DataError(f"{seen.misfit}. Give each dataset a value for each frame, or {_SKIP}.", name)
            else:
                columns[name] = seen.content
        if left_out:
            warnings.warn(
                f"These datasets are left out, as they have not one array, text or image for each frame: "
                f"{arguments.listing(left_out)}.",
                PaimonWindowsWarning,
                stacklevel=2,
            )
        return columns


def _in_sentence(episode: Episode) -> str:
    return str(episode).replace("Episode", "episode", 1)


def _length(episode: Episode, datasets: Mapping[str, Any]) -> int:
    """That of the actions, or else the commonest, and of those the greatest."""
    lengths = {name: len(dataset) for name, dataset in datasets.items() if dataset.shape}
    counts = Counter([lengths[name] for name in ACTIONS if name in lengths] or lengths.values())
    if not (length := max(counts, key=lambda each: (counts[each], each), default=0)):
        raise DataError(f"{episode} has no frames. Remove it, or give only the other files.")
    return length
