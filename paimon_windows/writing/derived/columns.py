"""The columns of stored frames and of derived values: their names and types, and how a table gets them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
import pyarrow as pa

from ... import arguments
from ...digests import digest
from ...errors import ArgumentError, DataError
from ...media.options import ImageOptions
from ...table.column_descriptions import WIDENED
from ...table.derived_columns import BYTES, TEXT, DerivedValues, StoredFrames, pixel_options
from ...table.key_columns import INDEX, SUBTASK_INDEX, TASK_INDEX
from ...table.lerobot import TASK
from ...table.paimon import schemas
from ...table.paimon.types import SchemaChange
from ..commits import fields
from ..commits.open_table import OpenTable
from ..edits import label_columns
from ..edits.dropping import drop_from, finish_drop, has_unfinished_drop

Wanted = Mapping[str, StoredFrames | DerivedValues]  # by the columns' names

# An array of up to so many bytes is an ordinary column. A BLOB costs 17 bytes more for each frame, and a file for each
# episode, while an ordinary column is written again for the whole file group whenever one episode gets its values.
_MOST_ORDINARY_BYTES = 128
_STORED_DTYPES = WIDENED | {"bfloat16": "float32"}
_MADE_ON_READING = (TASK, "subtask", TASK_INDEX, SUBTASK_INDEX, INDEX)


def stored_type(derivation: StoredFrames | DerivedValues) -> pa.DataType:
    """`large_binary` is a BLOB."""
    if isinstance(derivation, StoredFrames) or derivation.dtype == BYTES:
        return pa.large_binary()
    if derivation.dtype == TEXT:
        return pa.string()
    if math.prod(derivation.shape) * _item_bytes(derivation.dtype) > _MOST_ORDINARY_BYTES:
        return pa.large_binary()
    kind = pa.from_numpy_dtype(_STORED_DTYPES.get(derivation.dtype, derivation.dtype))
    for _ in derivation.shape:
        kind = pa.list_(kind)
    return kind


def _item_bytes(dtype: str) -> int:
    if dtype == "bfloat16":
        return 2
    return np.dtype(dtype).itemsize


def frames_column(table: OpenTable, camera: str, options: ImageOptions) -> tuple[str, StoredFrames]:
    """The column that has the camera's frames with those options, or else the one to add for them."""
    wanted = StoredFrames(table.table.field_dict[camera].id, pixel_options(options))
    for name, derivation in table.derivations.items():
        if derivation == wanted:
            return name, wanted

    height, width = wanted.options["size"]
    stem = f"{camera}_{height}x{width}_q{options.quality}"
    has_usual_options = wanted.options == pixel_options(ImageOptions(size=options.size, quality=options.quality))
    if not has_usual_options:
        stem += f"_{digest(wanted.description)[:6]}"
    taken = {name.casefold() for name in table.schema.names}
    name = stem
    for number in count(2):
        if name.casefold() not in taken:
            break
        name = f"{stem}_{number}"
    return name, wanted


def require_derivable(
    table: OpenTable,
    names: Sequence[str],
    recipe: Mapping[str, Any],
    replaces_all: bool = False,
    overwrites_some: bool = False,
) -> None:
    """Before anything is computed. `recipe` has fields of `DerivedValues`, which a column that exists must share."""
    label_columns.require_distinct_names(table, names)
    for name in names:
        if fields.is_reserved(name) or (name in _MADE_ON_READING and name not in table.schema.names):
            raise ArgumentError(f"{name!r} is a name that tables keep for themselves.", remedy="Use another name.")
        if name not in table.schema.names:
            continue
        present = table.derivations.get(name)
        if not isinstance(present, DerivedValues):
            raise ArgumentError(
                f"{table} has a column {name!r} that `derive` has not made, so nothing was changed.",
                remedy="Use another name. If it is a label, you may also remove it first with drop_columns.",
            )
        if not replaces_all:
            _require_same_recipe(table, name, present, recipe, overwrites_some)


def recipe_differences(present: DerivedValues, recipe: Mapping[str, Any]) -> list[str]:
    return [key for key, value in recipe.items() if getattr(present, key) != value]


def _require_same_recipe(
    table: OpenTable, name: str, present: DerivedValues, recipe: Mapping[str, Any], overwrites_some: bool
) -> None:
    differences = recipe_differences(present, recipe)
    if not differences:
        return
    if differences == ["inputs"]:
        replaced = [each for each in present.columns if present.inputs.get(each) != recipe["inputs"].get(each)]
        problem = f"from {arguments.listing(replaced)}, which has been replaced since"
    else:
        arguments_given = [key for key in differences if key != "inputs"]
        had = ", ".join(f"{key}={getattr(present, key)!r}" for key in arguments_given)
        has = ", ".join(f"{key}={recipe[key]!r}" for key in arguments_given)
        problem = f"with {had}, but this call has {has}"
    if overwrites_some:
        raise ArgumentError(
            f"With where= or episodes=, overwrite=True replaces only some values, and the column {name!r} of {table} "
            f"was derived {problem}.",
            remedy=(
                "One column never mixes two models. Leave out where= and episodes=, use another name, or remove the "
                "column first with drop_columns."
            ),
        )
    raise ArgumentError(
        f"The column {name!r} of {table} was derived {problem}.",
        remedy=(
            "One column never mixes two models. Use another name, or replace all its values with overwrite=True and "
            "without where= and episodes=."
        ),
    )


def declare(table: OpenTable, wanted: Wanted, replaces_all: bool) -> OpenTable:
    """The table with those columns. With `replaces_all`, one of another recipe is dropped first."""
    while True:
        outdated = []
        for name, derivation in wanted.items():
            if name in table.schema.names and table.derivations.get(name) != derivation:
                _require_replaceable(table, name, derivation, replaces_all)
                outdated.append(name)
        missing = [name for name in wanted if name not in table.schema.names]
        if outdated:
            table = drop_from(table, outdated)
        elif missing and has_unfinished_drop(table, missing):
            table = finish_drop(table, missing).reopened()
        elif missing:
            table = table.altered([_addition(name, wanted[name]) for name in missing], {})
        else:
            return table


def _addition(name: str, derivation: StoredFrames | DerivedValues) -> SchemaChange:
    return schemas.add_column(name, stored_type(derivation), derivation.description)


def _require_replaceable(
    table: OpenTable, name: str, derivation: StoredFrames | DerivedValues, replaces_all: bool
) -> None:
    if isinstance(derivation, StoredFrames):
        raise ArgumentError(f"Another writer has just added a column {name!r} to {table}.", remedy="Try again.")

    # An old column of the same recipe was dropped when the call began, so this one is that of another rank.
    present = table.derivations.get(name)
    if isinstance(present, DerivedValues):
        has_same_recipe = replace(present, dtype=derivation.dtype, shape=derivation.shape) == derivation
        if has_same_recipe:
            raise DataError(
                f"The function's result for {name!r} is {derivation.dtype} {derivation.shape}, but another rank has "
                f"just stored {present.dtype} {present.shape} in {table}.",
                name,
                remedy="Return one dtype and shape for all frames, on all ranks.",
            )
    require_derivable(table, [name], derivation.recipe, replaces_all)
