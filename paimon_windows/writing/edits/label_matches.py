"""Finds the stored rows that some labels are for."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ... import runtime
from ...errors import ArgumentError
from ...table.key_columns import EPISODE, FRAME
from ...table.scan.groups import FileGroup
from ..commits.open_table import OpenTable
from .editing import unknown_episodes

NO_LABEL = -1
_FRAME_BITS = 33  # of a code, for frames from -2**32 up to 2**32


class LabelledGroup(NamedTuple):
    group: FileGroup
    labels: np.ndarray  # for each of its rows, the row of the labels that it gets, or `NO_LABEL`


class LabelMatcher:
    """It reads the keys of a group once, for any number of versions that have the group."""

    def __init__(self, rows: pa.Table):
        """`rows` have the keys of the labels: episodes, or episodes and frames."""
        self._rows = rows
        self._keys = [key for key in (EPISODE, FRAME) if key in rows.column_names]
        self.episodes: list[int] = np.unique(rows[EPISODE]).tolist()
        self._episode_array = pa.array(self.episodes, pa.int64())
        codes = self._codes(rows)
        self._order = np.argsort(codes)
        self._sorted_codes = codes[self._order]
        self._labels_by_files: dict[tuple[str, ...], np.ndarray] = {}

    def labelled_groups(self, table: OpenTable) -> list[LabelledGroup]:
        """Raises if a label is for no live row."""
        found = []
        is_matched = np.zeros(len(self._rows), bool)
        groups = table.contents.groups(self.episodes)
        with runtime.progress("Finding the episodes", len(groups), "files") as bar:
            for group in groups:
                labels = np.where(table.contents.is_live(group), self._labels_of(table, group), NO_LABEL)
                matched = labels[labels != NO_LABEL]
                if len(matched):
                    is_matched[matched] = True
                    found.append(LabelledGroup(group, labels))
                bar.update(1)
        if not is_matched.all():
            raise self._unknown(table, self._rows.select(self._keys).filter(~is_matched))
        return found

    def _labels_of(self, table: OpenTable, group: FileGroup) -> np.ndarray:
        """For the deleted rows too."""
        if group.names not in self._labels_by_files:
            codes = self._codes(table.contents.read(group, self._keys))
            places = self._sorted_codes.searchsorted(codes).clip(max=len(self._rows) - 1)
            is_labelled = self._sorted_codes[places] == codes
            self._labels_by_files[group.names] = np.where(is_labelled, self._order[places], NO_LABEL)
        return self._labels_by_files[group.names]

    def _codes(self, rows: pa.Table) -> np.ndarray:
        """One number for each row's keys, which is negative for an episode without labels."""
        places = pc.index_in(rows[EPISODE].cast(pa.int64()), self._episode_array)
        episode_codes = np.asarray(places.fill_null(-1), np.int64)
        if FRAME not in self._keys:
            return episode_codes
        half = 1 << (_FRAME_BITS - 1)
        frame_codes = np.asarray(rows[FRAME], np.int64).clip(-half, half - 1) + half
        return (episode_codes << _FRAME_BITS) + frame_codes

    def _unknown(self, table: OpenTable, keys: pa.Table) -> ArgumentError:
        if FRAME not in self._keys:
            return unknown_episodes(table, set(keys[EPISODE].to_pylist()))
        return ArgumentError(
            f"{table} has no frame {keys[FRAME][0]} in an episode {keys[EPISODE][0]}, so nothing was changed.",
            remedy="Frames count from 0, and `paimon-windows inspect` lists the episodes.",
        )
