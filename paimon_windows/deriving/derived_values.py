"""`derive`: stores what a user's function makes of each frame."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any
from uuid import uuid4

import numpy as np
import torch

from .. import arguments
from ..cache.store.hints import ReadHints
from ..dataset.columns.decoders import Decode
from ..dataset.reader.member import FilledMember
from ..dataset.window_dataset import WindowDataset
from ..device.copies import BatchDict, parse_device, with_index
from ..errors import ArgumentError
from ..table.derived_columns import DerivedValues
from ..table.scan.groups import FileGroup
from ..transforms.stages import Transform
from ..writing.commits.open_table import OpenTable
from ..writing.derived.columns import require_derivable
from ..writing.derived.coverage import has_values
from ..writing.derived.landing import Landing
from ..writing.edits.label_rows import require_name
from .drafts import FrameValues
from .frameless import for_single_frames
from .inputs import InputArguments, Inputs, planned, source_of, table_to_add_to
from .overwriting import drop_old, old_columns
from .parts import EpisodePart, RankPlace, find_parts
from .readers import ReaderThreads
from .reading import Portion, portions_of, read_in_order
from .recipes import recipe_of
from .results import Results
from .running import Derived, compute_and_store

_LEAST_PORTION_FRAMES = 32  # so that small batches do not make small reads


def derive(
    table: Any,
    name: str | Iterable[str],
    function: Callable[[dict[str, Any]], Any],
    *,
    columns: str | Iterable[str],
    decode: Mapping[str, Decode] | None = None,
    transform: Transform = None,
    batch_size: int | None = 64,
    device: torch.device | str | int | None = None,
    where: str | None = None,
    episodes: Iterable[int] | None = None,
    version: str = "",
    overwrite: bool = False,
    rank: int | None = None,
    world_size: int | None = None,
    catalog: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Derived:
    """Stores what `function` returns for each frame as a column of the table, for the episodes that lack it.

    It commits about twice a minute, so the same call goes on after a kill, and catches up with new episodes.

    Args:
        table: As for `set_labels`.
        name: The column. With a list of names, `function` returns a dict of those.
        function: Gets a batch of consecutive frames of one episode, without a frame axis and with its keys. It returns
            an array, a tensor or a list, with an entry for each frame. It runs in this thread, without gradients.
        columns: Those that it gets. `decode` and `transform` are as in a `WindowDataset`.
        batch_size: The most frames in a batch. None gives whole episodes.
        device: Where the batch is transformed, and `function` gets it.
        where: Selects frames, and `episodes` episodes, as in a `Source`.
        version: Names the model. The table notes it with `columns` and `decode`, and refuses a call with others
            unless that overwrites every episode.
        overwrite: Whether to compute the episodes that have the column too. Without `where` and `episodes`, all old
            values are dropped before any new one is stored.
        rank: With `world_size`, which share of the episodes to compute. By default, as `torch.distributed` says.
    """
    names = _checked_names(name)
    if not callable(function):
        raise ArgumentError(f"function must be callable, not {function!r:.60}.", remedy="Give a function of a batch.")
    read = _checked_columns(columns, names)
    noted = recipe_of(read, arguments.per_column("decode", decode, read), version)
    if batch_size is not None:
        batch_size = arguments.integer("batch_size", batch_size, 1)
    arguments.choice("overwrite", overwrite, (False, True))
    target = with_index(parse_device(device))
    place = RankPlace.of(rank, world_size)

    opened = table_to_add_to(table, catalog, storage_options)
    source = source_of(table, opened, where, episodes)
    given = InputArguments(opened.destination, source, read, decode, for_single_frames(transform))
    replaces_all = bool(overwrite) and source.where is None and source.episodes is None

    def recipe_for(inputs: Inputs) -> dict[str, Any]:
        return noted | {"inputs": inputs.derived}

    def plan(inputs: Inputs) -> tuple[list[EpisodePart], set[int]]:
        recipe = recipe_for(inputs)
        require_derivable(inputs.table, names, recipe, replaces_all, overwrites_some=overwrite and not replaces_all)
        parts = find_parts(inputs, place, partial(_lacking_values, names, overwrite))
        if replaces_all:
            return parts, old_columns(inputs, place, names, recipe)
        return parts, set()

    inputs, (parts, old_field_ids) = planned(given, plan)
    if old_field_ids:
        drop_old(inputs.table, old_field_ids)
    if not parts:
        return Derived([], 0)
    described = recipe_for(inputs) | {"origin": uuid4().hex}
    staying = _derived_columns(inputs.table, names)
    if replaces_all:
        described["overwriting_ranks"] = place.world_size
        staying = {}
    results = Results(names, not isinstance(name, str), described, staying)
    caller = _FunctionCaller(function, inputs.dataset, target, batch_size, results)
    landing = Landing(inputs.table, results.columns, replaces_all)
    with closing(ReaderThreads(_read_column, inputs, place.world_size)) as readers:
        portions = read_in_order(inputs, partial(_portions, parts, batch_size, read), readers)
        return compute_and_store("Deriving", opened, parts, portions, caller.values_of, landing)


def _checked_names(name: object) -> list[str]:
    names = arguments.names("name", name)
    if not names or len(set(names)) < len(names):
        raise ArgumentError(f"name is {names}.", remedy="Give one name, or a list with each column's name once.")
    for each in names:
        require_name(each)
    return names


def _checked_columns(columns: object, names: Sequence[str]) -> list[str]:
    read = arguments.names("columns", columns)
    for name in names:
        if name in read:
            raise ArgumentError(
                f"{name!r} is both in columns= and the column to derive.", remedy="Give the result another name."
            )
    return read


def _lacking_values(names: Sequence[str], overwrite: bool, table: OpenTable, group: FileGroup) -> dict[str, np.ndarray]:
    if overwrite:
        return {name: np.ones(group.row_count, bool) for name in names}
    return {name: ~has_values(table, group, name) for name in names}


def _derived_columns(table: OpenTable, names: Sequence[str]) -> dict[str, DerivedValues]:
    return {name: each for name, each in table.derivations.items() if name in names and isinstance(each, DerivedValues)}


def _portions(parts: Sequence[EpisodePart], batch_size: int | None, columns: Sequence[str]) -> Iterator[Portion]:
    """Each is some whole batches."""
    most_frames = None
    if batch_size is not None:
        most_frames = batch_size * -(-_LEAST_PORTION_FRAMES // batch_size)
    return chain.from_iterable(portions_of(part, most_frames, columns) for part in parts)


def _read_column(member: FilledMember, name: str, windows: range, hints: ReadHints) -> BatchDict:
    """With its mask, and with the keys."""
    return member.window_reader.read(np.array(windows), hints, [name]).to_dict()


@dataclass(frozen=True)
class _FunctionCaller:
    function: Callable[[dict[str, Any]], Any]
    dataset: WindowDataset
    device: torch.device
    batch_size: int | None
    results: Results

    def values_of(self, portion: Portion, columns: Mapping[str, BatchDict]) -> Iterator[dict[str, FrameValues]]:
        whole = {name: values for column in columns.values() for name, values in column.items()}
        episode = portion.part.episode
        step = self.batch_size or len(portion.frames)
        for start in range(0, len(portion.frames), step):
            own = slice(start, start + step)
            frames = portion.frames[own]
            try:
                with torch.no_grad():
                    batch = self.dataset.to_device({name: values[own] for name, values in whole.items()}, self.device)
                    result = self.function(batch)
            except StopIteration as error:  # which cannot leave a generator
                raise RuntimeError(f"The function raised StopIteration at episode {episode}.") from error
            except Exception as error:
                error.add_note(f"In derive, at episode {episode}, frames {frames[0]} to {frames[-1]}.")
                raise
            yield self.results.to_store(result, episode, frames)
