"""What a dataset reads from, be it a table or memory, and the part of indexing that both share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .. import arguments
from ..decode.options import EncodedImage, RawArray
from ..errors import ArgumentError
from ..plan.frames import FrameIndex, Runs, bounds_of
from ..plan.spec import WindowSpec
from ..processes import PerProcess
from ..store.context import ReadContext
from ..store.inline import Payloads
from ..table.snapshot import Split
from ..table.versions import Version
from .columns import BytesColumn, Column, Form, RawColumn, Site
from .pixel_columns import CacheMaker, ImageColumn
from .recipe import Decode, Recipe


class Rows(ABC):
    """Immutable once built. Subclasses set `spec`, `decoders` and `frames`."""

    spec: WindowSpec
    decoders: dict[str, Decode]
    frames: FrameIndex
    version: Version | None = None

    def __init__(self, recipe: Recipe):
        self.recipe = recipe
        self._forms: dict[str, Form] = {}
        self._columns: PerProcess[dict[str, Column]] = PerProcess()

    @property
    def columns(self) -> dict[str, Column]:
        return self._columns.get(
            lambda: {n: self._column(Site(n, self.frames, self._forms)) for n in self.spec.columns}
        )

    @property
    def has_frames(self) -> bool:
        """Whether batches are large enough for worker threads to pay. Gathering a few numbers holds the GIL."""
        return bool(self.decoders)

    @abstractmethod
    def _column(self, site: Site) -> Column: ...

    def _binary_column(self, site: Site, payloads: Payloads, make_cache: CacheMaker) -> Column:
        options = self.decoders[site.name]
        if isinstance(options, EncodedImage):
            return ImageColumn(site, options, make_cache, payloads)
        return RawColumn(site, payloads, options) if isinstance(options, RawArray) else BytesColumn(site, payloads)

    @abstractmethod
    def rebuilt(self, recipe: Recipe, version: Version | None) -> Rows:
        """The same source under another recipe, or at another version."""

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """What selects the rows and tells their content apart, beside `version`."""

    @abstractmethod
    def describe(self, split: int) -> tuple[Split | None, int]:
        """A split of the table, if there is one, and about how many bytes of cache it takes."""

    def prefetch(self, splits: Sequence[int], context: ReadContext) -> None:  # noqa: B027
        """Brings those splits into the cache."""

    def remembered(self, key: str, compute: Callable[[], bytes]) -> bytes:
        """The result of `compute`, from the cache if it has one for these rows under `key`."""
        return compute()

    def _index(
        self, runs: Sequence[pa.Table], split_rows: Sequence[int], episodes: Sequence[int | str] | None, name: str
    ) -> tuple[FrameIndex, list[int]]:
        """The index of the selected episodes, and the splits that hold any of them. Its rows count through those."""
        table = pa.concat_tables(each.replace_schema_metadata() for each in runs if len(each))
        split = np.repeat(np.arange(len(runs)), [len(each) for each in runs])
        keys = table["group"].unique().sort()
        all_episodes = keys.to_numpy(zero_copy_only=False)
        all_episodes = all_episodes.astype(np.int64) if all_episodes.dtype != object else all_episodes
        selected = self._select(all_episodes, episodes, name)
        episode = np.asarray(pc.index_in(table["group"], keys), np.int64)
        kept = selected[episode]
        used, split = np.unique(split[kept], return_inverse=True)
        bounds = bounds_of(np.asarray(split_rows)[used])
        frame, row, length = (np.asarray(table[column], np.int64)[kept] for column in ("frame", "row", "length"))
        frame = frame if self.spec.keys else bounds_of(length)[:-1]
        chosen = Runs((np.cumsum(selected) - 1)[episode[kept]], frame, bounds[split] + row, length)
        return FrameIndex(chosen, all_episodes[selected], bounds, self.spec), used.tolist()

    def _select(self, known: np.ndarray, episodes: Sequence[int | str] | None, name: str) -> np.ndarray:
        if (episodes is not None or self.recipe.holdouts) and not self.spec.keys:
            raise ArgumentError("With group_key=None there are no episodes to choose from. Select rows with where=.")
        selected = np.ones(len(known), bool)
        if episodes is not None:
            wanted = set(episodes)
            if unknown := wanted.difference(known.tolist()):
                raise ArgumentError(
                    f"episodes names {arguments.listing(sorted(unknown, key=str), 10)}, which {name} does not have. "
                    f"Its {self.spec.group_key} values are {arguments.listing(known.tolist(), 10)}."
                )
            selected = np.array([key in wanted for key in known.tolist()])
        for holdout in self.recipe.holdouts:
            count = int(selected.sum())
            selected &= holdout.keeps(known)
            if not selected.any():
                raise ArgumentError(
                    f"None of the {count:,} episodes falls to the {holdout}. Use another fraction or seed."
                )
        return selected


def check_key_types(spec: WindowSpec, type_of: Callable[[str], pa.DataType]) -> None:
    if spec.group_key is not None and spec.order_key is not None:
        group, order = type_of(spec.group_key), type_of(spec.order_key)
        if not (pa.types.is_integer(group) or pa.types.is_string(group)):
            raise ArgumentError(
                f"group_key {spec.group_key!r} has the type {group}. Name a column of integers or strings."
            )
        if not pa.types.is_integer(order):
            raise ArgumentError(
                f"order_key {spec.order_key!r} has the type {order}. Name a column of integers that counts the frames."
            )
