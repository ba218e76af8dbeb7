"""The labels and derived columns that the entry `columns` adds to a run."""

from __future__ import annotations

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from .. import arguments
from ..dataset.columns.encoded_image import EncodedImage
from ..errors import ArgumentError, DataError
from ..formats.lerobot.features import Feature, declared_feature
from ..formats.lerobot.names import claim_camera_name, is_after_the_action, is_observation, is_policy_feature
from ..table.filter_syntax import quoted
from ..table.key_columns import EPISODE, FRAME
from ..table.lerobot import TASK
from ..table.metadata import Metadata
from ..table.notes import spelled
from ..table.snapshot import Snapshot
from .entries import COLUMNS
from .features import ColumnFeature, examined, names_of, require_decodable
from .frames import SelectedFrames

_ENTRY = f"{COLUMNS} in --dataset.storage_options"
_ALWAYS_THERE = (EPISODE, FRAME, TASK)

logger = logging.getLogger("paimon_windows")


def _name_and_column(text: str, columns: Collection[str]) -> tuple[str, str]:
    """The name is empty unless the text is `NEW=OLD`."""
    if text in columns or "=" not in text:
        return "", text
    name, column = text.split("=", 1)
    return name.strip(), column.strip()


def asked_of(asked: Sequence[str], own_columns: Collection[str], all_columns: Collection[str]) -> list[str]:
    """Those that are for one of a mixture's tables. `NEW=OLD` is for the tables that have OLD, if any has."""
    own = []
    for text in asked:
        name, column = _name_and_column(text, all_columns)
        is_for_others = name and column in all_columns and column not in own_columns
        if not is_for_others:
            own.append(text)
    return own


def with_added(recorded: Mapping[str, ColumnFeature], added: Mapping[str, ColumnFeature]) -> dict[str, ColumnFeature]:
    """A camera that has got another name loses its former, or a new policy would read it twice."""
    cameras = {each.column for each in added.values() if each.feature.is_camera}
    kept = {name: each for name, each in recorded.items() if name in added or each.column not in cameras}
    return kept | dict(added)


@dataclass(frozen=True)
class ColumnAdder:
    snapshot: Snapshot
    metadata: Metadata
    selected: SelectedFrames
    small: EncodedImage | None
    renamed: Mapping[str, str]  # --rename_map

    def features(self, asked: Sequence[str], recorded: Mapping[str, ColumnFeature]) -> dict[str, ColumnFeature]:
        """By LeRobot's names. Each that is `asked` is a column, or `NEW=OLD`."""
        added: dict[str, ColumnFeature] = {}
        for text in asked:
            if text in _ALWAYS_THERE:
                continue
            name, declared = self._declared(text)
            holder = added.get(name) or recorded.get(name)
            if holder is None:
                self._require_free(name, declared.column)
            elif holder.column != declared.column:
                raise self._taken(name, declared.column, holder.column)
            added[name] = declared
        return {name: self._examined(name, each) for name, each in added.items()}

    def _declared(self, text: str) -> tuple[str, ColumnFeature]:
        name, column = _name_and_column(text, self.snapshot.column_names)
        hint = ""
        if name in self.snapshot.column_names:
            hint = f"The order is NEW=OLD, as in {column}={name}."
        arguments.require_column(_ENTRY, column, self.snapshot.column_names, hint)
        feature = declared_feature(self.snapshot, self.metadata, column)
        if feature is None:
            raise ArgumentError(
                f"{_ENTRY} names {column!r}, for whose values LeRobot has no type.",
                remedy="Name columns of numbers, arrays, texts or pictures.",
            )
        name = name or names_of(self.snapshot, self.metadata, self.renamed)[column]
        if feature.is_camera and not is_observation(self._policys_name(name)):
            name = claim_camera_name(name, set(self.snapshot.column_names))  # a new policy expects every camera
        if is_policy_feature(self._policys_name(name)):
            self._require_observable(name, column, feature)
        return name, ColumnFeature(column, feature, is_required=True)

    def _policys_name(self, name: str) -> str:
        return self.renamed.get(name, name)

    def _require_observable(self, name: str, column: str, feature: Feature) -> None:
        if is_after_the_action(column):
            raise ArgumentError(
                f"{_ENTRY} would make {column!r} the policy's {name!r}, but it shows what came after the action.",
                remedy="Leave it out.",
            )
        if not (feature.is_number or feature.is_camera):
            raise ArgumentError(
                f"{_ENTRY} would make the text {column!r} the policy's {name!r}, which LeRobot normalises.",
                remedy=f"Give it a name outside of observation.*, as in note={column}.",
            )

    def _require_free(self, name: str, column: str) -> None:
        if name != column and name in (*self.snapshot.column_names, TASK):
            raise self._taken(name, column, name)
        if "/" in name:
            raise ArgumentError(f"{_ENTRY} has the name {name!r}, but LeRobot forbids slashes.", remedy="Use dots.")

    def _taken(self, name: str, column: str, holder: str) -> ArgumentError:
        return ArgumentError(
            f"{_ENTRY} gives {column!r} the name {name!r}, which the column {holder!r} has already.",
            remedy=f"Give it another, as NEW={column}.",
        )

    def _examined(self, name: str, declared: ColumnFeature) -> ColumnFeature:
        _require_values(self.selected, declared.column)
        found = examined(declared, self.selected, self.small)
        require_decodable(found, self.selected, self.small)
        if not is_policy_feature(self._policys_name(name)):
            logger.info(
                f"The policy's batches have the column {found.column!r} as {name!r}, which is no input feature. To "
                f"make it one, name it as in observation.environment_state={found.column}."
            )
            return found
        supply = ""
        if is_observation(self._policys_name(name)):
            supply = " If it reads that, the robot must supply it too."
        logger.info(f"The policy gets the column {found.column!r} as its feature {name!r}.{supply}")
        return replace(found, feature=found.feature.for_normalising())


def _require_values(selected: SelectedFrames, column: str) -> None:
    lacking = selected.episodes_with(f"{quoted(column)} IS NULL")
    if lacking:
        raise DataError(
            f"{_ENTRY} names {column!r}, which has nulls in the episodes {spelled(lacking)} of snapshot "
            f"{selected.source.snapshot_id}.",
            column,
            remedy="Derive or label it there, or leave those out with --dataset.exclude_episodes.",
        )
