"""Which columns a copy has, and as what. Computed ones come along only while their recipes hold."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import pyarrow as pa

from ...errors import ArgumentError, DataError
from ...media.options import ImageOptions
from ...table.derived_columns import DerivedValues, LaterFormat, StoredFrames, computed_by
from ...table.key_columns import EPISODE, FRAME, INDEX, SOURCE_EPISODE, TIMESTAMP
from ...table.numbers import number_dtype
from ...table.scan.episodes import Selection
from ...writing.commits import fields
from ...writing.commits.open_table import OpenTable
from ...writing.derived.columns import frames_column
from ...writing.edits import label_columns, label_types
from ...writing.recording import Recording
from ...writing.stored.frames import looked_up_columns
from ..reshaping.options import Reshaping
from ..reshaping.plan import FeaturePlan


class CopiedColumns:
    """Attributes:
    left_out: The columns that cannot come along, each with the reason.
    """

    def __init__(self, selection: Selection, own: Recording, skip: Collection[str], asked: Reshaping):
        self._snapshot = selection.snapshot
        self._own = own
        self.left_out = {name: reason for name, reason in selection.unreadable.items() if name not in skip}
        self._stored_cameras: dict[str, str] = {}
        self._refitted: set[str] = set()

        # By their names in the source.
        self._fields = {field.name: field for field in own.schema}
        self._fields |= {name: fields.optional(name, selection.types[name]) for name in looked_up_columns(selection)}
        self._fields = {name: field for name, field in self._fields.items() if name not in skip}
        self._take_keys(has_former_numbers=SOURCE_EPISODE not in skip)
        for name in (*asked.videos, *(part for camera in asked.videos for part in asked.features.get(camera, ()))):
            if name in self._fields and self._fields[name].type == pa.binary():  # as other programs keep pictures
                self._fields[name] = self._fields[name].with_type(pa.large_binary())

    def _take_keys(self, has_former_numbers: bool) -> None:
        former_type = pa.int64()
        if not pa.types.is_integer(self._fields[EPISODE].type):
            former_type = pa.string()
            self._fields[EPISODE] = fields.field_of(EPISODE, "int64")
        if has_former_numbers:
            self._fields[SOURCE_EPISODE] = fields.optional(SOURCE_EPISODE, former_type)

    @property
    def recording(self) -> Recording:
        schema = pa.schema(self._fields.values())
        return replace(
            self._own,
            schema=schema,
            videos=tuple(name for name in self._own.videos if name in self._fields),
            task_columns=tuple(name for name in self._own.task_columns if name in self._fields),
            stored_cameras=self._stored_cameras,
            is_copy=True,
        )

    @property
    def to_read(self) -> list[str]:
        """By their names in the source."""
        made = [EPISODE, FRAME, SOURCE_EPISODE]
        if self._own.texts:
            made.append(INDEX)
        return [FRAME, *(name for name in self._fields if name not in made)]

    def settle(self, plan: FeaturePlan, moves_frames: bool, replaces_times: bool, table: OpenTable | None) -> None:
        """For a copy that is reshaped so, and goes into that table."""
        derivations = {name: each for name, each in self._snapshot.derivations.items() if name in self._fields}
        for name, derivation in derivations.items():
            if isinstance(derivation, LaterFormat):
                self._leave_out(name, "a later release has made it")
            elif isinstance(derivation, StoredFrames):
                self._place_stored_frames(name, derivation, plan, table)
        values = {name: each for name, each in derivations.items() if isinstance(each, DerivedValues)}
        self._leave_out_stale(
            {name: each for name, each in values.items() if name not in plan.used}, plan, moves_frames, replaces_times
        )
        if table is not None:
            self._fit_into(table, plan)

    def _leave_out(self, name: str, reason: str) -> None:
        del self._fields[name]
        self.left_out[name] = reason

    def _place_stored_frames(self, name: str, frames: StoredFrames, plan: FeaturePlan, table: OpenTable | None) -> None:
        """They follow their camera to its new name, unless its pixels change."""
        camera = self._snapshot.stored_cameras.get(name)
        if camera not in self._fields:
            del self._fields[name]
            return
        if camera in plan.replaced:
            heirs = [new for new, parts in plan.features.items() if [part.name for part in parts] == [camera]]
            camera = next((new for new in heirs if new not in plan.encoded), None)
        if camera is None:
            self._leave_out(name, "its camera is encoded anew, so `materialize` has to store the frames again")
            return
        new_name = name
        if table is not None and camera in table.schema.names:
            options = ImageOptions(**{**frames.options, "size": tuple(frames.options["size"])})
            new_name, _ = frames_column(table, camera, options)
        self._fields[name] = self._fields[name].with_name(new_name)
        self._stored_cameras[new_name] = camera

    def _leave_out_stale(
        self, derived: dict[str, DerivedValues], plan: FeaturePlan, moves_frames: bool, replaces_times: bool
    ) -> None:
        """A function sees neighbouring frames, so its values may hold only at the rate that it saw."""
        changed = set(plan.encoded)
        changed.update(name for name, parts in plan.features.items() if [part.name for part in parts] != [name])
        if replaces_times:
            changed.add(TIMESTAMP)
        if moves_frames:
            for name in derived:
                self._leave_out(name, "it was derived at another rate")
            return
        while stale := [name for name, each in derived.items() if changed.intersection(each.columns)]:
            for name in stale:
                self._leave_out(name, "it was derived from a column that this copy changes")
                del derived[name]
            changed.update(stale)

    def _fit_into(self, table: OpenTable, plan: FeaturePlan) -> None:
        for name, field in list(self._fields.items()):
            if name not in table.schema.names or name in plan.replaced or field.name in self._stored_cameras:
                continue
            stored = table.schema.field(name)
            if name in self._snapshot.derivations:
                if self._is_derived_otherwise(name, table):
                    call = computed_by(table.derivations[name])
                    self._leave_out(name, f"{table} has derived it in another way, as {call} can for these episodes")
            elif fields.can_widen(stored, field.type):
                label_columns.require_exact_as_floats(table, name)
            elif _is_label_of_numbers(stored) and _is_label_of_numbers(field) and name not in table.derivations:
                self._fields[name] = stored
                if stored != field or stored.metadata != field.metadata:
                    self._refitted.add(name)

    def _is_derived_otherwise(self, name: str, table: OpenTable) -> bool:
        own = self._snapshot.derivations[name]
        stored = table.derivations.get(name, own)
        is_same_table = table.table.table_path == self._snapshot.paimon_table.table_path
        if is_same_table and isinstance(own, DerivedValues) and isinstance(stored, DerivedValues):
            was_overwritten = stored.origin != own.origin  # perhaps by another model under the same version
            return was_overwritten or stored != own
        return stored != own

    def converted(self, values: dict[str, pa.Array], episode: str) -> dict[str, pa.Array]:
        """Those of a chunk, under the copy's names and with its types."""
        converted = {}
        for name, array in values.items():
            field = self._fields[name]
            if name in self._refitted:
                try:
                    array = _refitted(array, field)
                except ArgumentError as error:
                    cause = f"{episode}: {error.cause}"
                    raise DataError(cause, name, remedy="Leave it out with --skip (skip=).") from None
            converted[field.name] = array.cast(field.type)
        return converted

    def former_numbers(self, key: object, count: int) -> dict[str, pa.Array]:
        """The column `source_episode`, unless it is skipped."""
        if SOURCE_EPISODE not in self._fields:
            return {}
        return {SOURCE_EPISODE: pa.repeat(key, count).cast(self._fields[SOURCE_EPISODE].type)}


def _is_label_of_numbers(field: pa.Field) -> bool:
    return fields.is_optional(field) and number_dtype(field.type) is not None


def _refitted(values: pa.Array, field: pa.Field) -> pa.Array:
    if values.null_count == len(values):
        return pa.nulls(len(values), field.type)
    return label_types.fitted(values, field)
