"""Gives the features of one of our exports the form that they had in its table, which a later export shares."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa

from ....errors import ArgumentError, DataError
from ....table.column_descriptions import NUMBERS, WIDENED, describe
from ....table.derived_columns import OPTIONAL
from ....table.key_columns import SOURCE_EPISODE
from ....table.numbers import is_list, is_scalar, number_dtype
from ....writing.commits import fields
from ....writing.commits.open_table import OpenTable
from ....writing.edits import label_columns, label_types
from ....writing.recording import Chunk
from ...intake import Intake
from ..features import KEYS
from ..provenance import PROVENANCE, VERSION, FormerColumn, Provenance
from .content import as_mapping, mapping_in, text_in, value_in
from .features import ImportedFeature
from .folder import Folder


def read_provenance(folder: Folder) -> Provenance:
    """An empty one for any other folder."""
    if not folder.has(PROVENANCE):
        return Provenance()
    with folder.reading(PROVENANCE):
        stored = as_mapping(folder.json(PROVENANCE))
        if stored.get("version") != VERSION:
            return Provenance()
        columns = {
            name: FormerColumn(text_in(entry, "dtype"), bool(value_in(entry, "is_label")), text_in(entry, "nulls"))
            for name, entry in mapping_in(stored, "columns").items()
        }
        takes = value_in(stored, "takes")
        if not isinstance(takes, list):
            raise ValueError("'takes' is no list")
    return Provenance(columns, list(map(str, takes)))


class FormerColumns:
    """For an import into `table`. All names are the folder's.

    Attributes:
        fields: The column of each feature that comes in.
        refitted: The features whose columns may have nulls, or another type than the folder says.
    """

    def __init__(
        self, provenance: Provenance, features: Mapping[str, ImportedFeature], table: OpenTable | None, intake: Intake
    ):
        self.fields = {name: feature.field for name, feature in features.items()}
        self.refitted: dict[str, str] = {}  # each with the feature that says where it is null, if any
        self._booleans = {name for name, former in provenance.columns.items() if former.dtype == "bool"}
        self._table = table
        self._intake = intake
        self._shapes = {name: feature.value_shape for name, feature in features.items()}
        for name, former in provenance.columns.items():
            if name in (*KEYS, SOURCE_EPISODE):
                continue
            feature = features.get(name)
            if feature is not None and (feature.is_number or feature.dtype == "string"):
                self._settle(feature, former, features)
            if former.nulls in self.fields:
                self._settle_nulls(name, former.nulls)

    def _stored(self, name: str) -> pa.Field | None:
        new_name = self._intake.name_of(name)
        if self._table is None or new_name not in self._table.schema.names:
            return None
        return self._table.schema.field(new_name).with_name(name)

    def _is_ordinary(self, name: str) -> bool:
        """Whether the table has it, and not as a label. An earlier release has imported every feature so."""
        stored = self._stored(name)
        return stored is not None and not fields.is_optional(stored)

    def _settle(self, feature: ImportedFeature, former: FormerColumn, features: Collection[str]) -> None:
        name = feature.name
        stored = self._stored(name)
        nulls = former.nulls if former.nulls in features else ""
        if stored is not None and self._is_ordinary(name):
            if stored.type != feature.field.type and is_scalar(stored.type) and _are_numbers(stored, feature.field):
                self.fields[name] = stored.with_nullable(stored.nullable or bool(nulls))
                self.refitted[name] = nulls
            return
        if not former.is_label:
            return

        has_former_dtype = nulls and feature.is_number and former.dtype in NUMBERS
        field = _label_field(feature, former.dtype if has_former_dtype else feature.dtype)
        if self._table is not None and stored is not None and self._intake.name_of(name) not in self._table.derivations:
            if fields.can_widen(stored, field.type):
                label_columns.require_exact_as_floats(self._table, self._intake.name_of(name))
            elif _are_numbers(stored, field):
                field = stored
        self.fields[name] = field
        self.refitted[name] = nulls

    def _settle_nulls(self, name: str, nulls: str) -> None:
        """That feature is needed only where the nulls do not come back."""
        if self._is_ordinary(nulls):
            return
        if name in self.refitted or name not in self.fields:
            del self.fields[nulls]
        else:
            self.fields[nulls] = fields.optional(nulls, self.fields[nulls].type)

    def converted(self, chunk: Chunk, episode: str) -> Chunk:
        """`episode` is for messages."""
        values = {name: array for name, array in chunk.values.items() if name in self.fields}
        for name, nulls in self.refitted.items():
            array = values[name]
            if nulls:
                array = array.take(pa.array(np.arange(len(array)), mask=np.asarray(chunk.values[nulls], bool)))
            if nulls and name in self._booleans:
                array = array.cast(_list_type(pa.bool_(), self._shapes[name]))
            try:
                values[name] = label_types.fitted(array, self.fields[name])
            except ArgumentError as error:
                raise DataError(f"{episode}: {error.cause}", name, remedy="Leave it out with --skip (skip=).") from None
        return Chunk(values, chunk.clips)


def _are_numbers(stored: pa.Field, own: pa.Field) -> bool:
    return number_dtype(stored.type) is not None and number_dtype(own.type) is not None


def _list_type(kind: pa.DataType, shape: tuple[int, ...]) -> pa.DataType:
    for _ in shape:
        kind = pa.list_(kind)
    return kind


def _label_field(feature: ImportedFeature, dtype: str) -> pa.Field:
    """As `set_labels` would make it: an array is a list, which can be null."""
    kind = _list_type(fields.field_of(feature.name, dtype).type, feature.value_shape)
    field = fields.optional(feature.name, kind)
    if is_list(kind) or dtype in WIDENED:
        description = OPTIONAL + describe("LeRobot", dtype, feature.shape, feature.names)
        field = field.with_metadata({"description": description})
    return field
