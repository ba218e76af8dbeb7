"""How `overwrite=True` gets rid of all old values, when the recipe cannot tell them from the new ones.

Ranks never talk to each other, and one may start after another has ended. So each decides by itself whether the column
is from before this job. It is, unless an overwrite by as many ranks has made it and the rank's own share is empty:
only this rank fills that share, and it has stored nothing yet. Whoever finds the column old drops it by its field id,
so a column that a peer has made meanwhile stays.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..table.derived_columns import DerivedValues
from ..table.scan.groups import FileGroup
from ..writing.commits.open_table import OpenTable
from ..writing.derived.columns import recipe_differences
from ..writing.derived.coverage import has_values
from ..writing.edits.dropping import drop_from
from .inputs import Inputs
from .parts import RankPlace, find_parts


def old_columns(inputs: Inputs, place: RankPlace, names: Sequence[str], recipe: Mapping[str, Any]) -> set[int]:
    """The field ids of those to drop before anything is computed.

    One of another recipe may stay until the first commit, since a call without `overwrite` refuses to go on with it.
    """
    old = set()
    perhaps_of_peers = []
    for name in names:
        present = inputs.table.derivations.get(name)
        if not isinstance(present, DerivedValues) or recipe_differences(present, recipe):
            continue
        if place.world_size > 1 and present.overwriting_ranks == place.world_size:
            perhaps_of_peers.append(name)
        else:
            old.add(name)
    if perhaps_of_peers:
        for part in find_parts(inputs, place, partial(_rows_with_values, perhaps_of_peers)):
            old.update(part.lacking)
    return {inputs.table.table.field_dict[name].id for name in old}


def _rows_with_values(names: Sequence[str], table: OpenTable, group: FileGroup) -> dict[str, np.ndarray]:
    return {name: has_values(table, group, name) for name in names}


def drop_old(table: OpenTable, field_ids: set[int]) -> None:
    """Those that no peer has dropped yet."""
    latest = table.reopened()
    names = [field.name for field in latest.table.fields if field.id in field_ids]
    if names:
        drop_from(latest, names)
