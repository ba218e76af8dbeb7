"""What LeRobot must know of one version of a table. A checkpoint holds it, and LeRobot reads it as a `meta/` folder."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from ..dataset.columns.encoded_image import EncodedImage
from ..digests import digest
from ..errors import ArgumentError, TableError
from ..formats.lerobot.features import Feature
from ..table.key_columns import TASK_INDEX
from ..table.lerobot import TASK
from ..table.notes import spelled
from ..table.source import Source
from ..table.statistics.entries import Entry
from .entries import ANCHORS, WHERE, cache_of, entry, for_storage, small_frames_of
from .frames import SelectedFrames

STORAGE_FORMAT = "paimon"
_FILE = "meta/table.json"

Secrets = Mapping[str, str] | None  # options for the storage, which a description does not hold


def tasks_frame(tasks: Iterable[tuple[int, str]]) -> pd.DataFrame:
    """As LeRobot keeps them."""
    return pd.DataFrame(tasks, columns=[TASK_INDEX, TASK]).set_index(TASK)


@dataclass(frozen=True)
class Description:
    """Its fields are a saved format: see `checkpoint.py`."""

    table: str
    options: dict[str, str]  # those of --dataset.storage_options, without secrets
    revision: str | None
    snapshot_id: int
    fingerprint: str
    columns: dict[str, str]  # the column of each feature. A mixture's tables have their features in one order
    info: dict[str, Any]  # as LeRobot's meta/info.json
    stats: dict[str, Entry]  # in a mixture, the first table has those of all, and the others none
    tasks: list[tuple[int, str]]  # each as its number and its text
    episodes: dict[str, list[Any]]  # by column, as in LeRobot's meta/episodes
    is_upright: bool = True  # whether videos are turned as their metadata says
    filters_frames: bool = True  # or else `where` keeps only the episodes of which every frame passes
    trained: list[int] | None = None  # the episodes of the statistics, which a dataset reads unless it names others
    whites: dict[str, int] = field(default_factory=dict)  # of the colour cameras whose pictures are not uint8
    # What the entry `columns` adds: features of the policy, and what only goes along in its batches.
    added_features: list[str] = field(default_factory=list)
    added_extras: list[str] = field(default_factory=list)
    recorded_sizes: dict[str, list[int]] = field(default_factory=dict)  # of the colour cameras, before `size`

    def source(self, secrets: Secrets = None, **selection: Any) -> Source:
        options = for_storage({**self.options, **(secrets or {})})
        source = Source(self.table, storage_options=options, snapshot_id=self.snapshot_id, **selection)
        if source.open().version.fingerprint != self.fingerprint:
            raise TableError(
                f"Snapshot {self.snapshot_id} of {source.location} holds other data than the run began with. This is "
                "another table, or it was rolled back or recreated.",
                remedy="Give the table that the run began with.",
            )
        return source

    def frames(self, episodes: Iterable[int] | None, secrets: Secrets = None) -> SelectedFrames:
        """Those of the episodes that pass `where`."""
        where = None
        if self.filters_frames:
            where = entry(self.options, WHERE)
        return self.filtered(where, episodes, secrets)

    def filtered(self, where: str | None, episodes: Iterable[int] | None, secrets: Secrets) -> SelectedFrames:
        return SelectedFrames(self.source(secrets, where=where, episodes=episodes), cache_of(self.options))

    @property
    def small(self) -> EncodedImage | None:
        return small_frames_of(self.options)

    @property
    def anchors(self) -> str | None:
        return entry(self.options, ANCHORS)

    @property
    def features(self) -> dict[str, Feature]:
        return {name: Feature.of_entry(each) for name, each in self.info["features"].items()}

    @property
    def colour_cameras(self) -> list[str]:
        return [name for name, feature in self.features.items() if feature.is_colour]

    @property
    def lengths(self) -> dict[int, int]:
        """Of the episodes that this version has."""
        return {number: length for number, length in enumerate(self.episodes["length"]) if length}

    def select(self, requested: Iterable[int] | None, secrets: Secrets = None) -> list[int]:
        """Those episodes, or all, that this version has, and in which `where` and `anchors` leave a window."""
        lengths = self.lengths
        condition = f"exist at snapshot {self.snapshot_id}"
        where = entry(self.options, WHERE)
        if where:
            passing = self.filtered(where, None, secrets).episode_lengths()
            if not self.filters_frames:
                passing = {number: length for number, length in passing.items() if length == lengths[number]}
            lengths = passing
            condition += f" and pass where={where!r}"
        if self.anchors:
            frames = self.frames(None, secrets)
            frames.cheapest(anchors=self.anchors)  # for errors that speak of anchors
            anchored = frames.episodes_with(self.anchors)
            lengths = {number: length for number, length in lengths.items() if number in anchored}
            condition += f" and have anchors={self.anchors!r}"
        if requested is None:
            requested = lengths
        selected = [number for number in requested if number in lengths]
        if not selected:
            raise ArgumentError(
                f"No episode is selected. Those that {condition}: {spelled(lengths) or 'none'}.",
                remedy="Change --dataset.episodes, --dataset.exclude_episodes or the filter.",
            )
        return selected

    def as_folder(self, parent: Path) -> Path:
        """A folder with only a `meta/`. Its name follows from its content, so any number of processes may make it."""
        root = parent / digest(asdict(self))
        if root.exists():
            return root
        root.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
            draft = Path(scratch, "root")
            self._write_into(draft)
            try:
                os.rename(draft, root)
            except OSError:
                if not root.exists():  # or else another process was first
                    raise
        return root

    def _write_into(self, root: Path) -> None:
        episodes_file = root / "meta/episodes/chunk-000/file-000.parquet"
        episodes_file.parent.mkdir(parents=True)
        pd.DataFrame(self.episodes).to_parquet(episodes_file)
        tasks_frame(self.tasks).to_parquet(root / "meta/tasks.parquet")
        (root / "meta/info.json").write_text(json.dumps(self.info))
        (root / "meta/stats.json").write_text(json.dumps(self.stats))
        (root / _FILE).write_text(json.dumps(asdict(self)))

    @classmethod
    def of_folder(cls, root: Path) -> Description:
        return cls(**json.loads((root / _FILE).read_text()))
