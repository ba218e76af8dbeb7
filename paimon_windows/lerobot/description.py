"""What LeRobot must know of one version of a table. A checkpoint holds it, and LeRobot reads it as a `meta/` folder."""

from __future__ import annotations

import json
import logging
import os
import tempfile
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
from lerobot.datasets.utils import DatasetInfo
from lerobot.utils.constants import HF_LEROBOT_HOME

from ..cache.settings import Cache
from ..digests import digest
from ..errors import ArgumentError, TableError
from ..formats.lerobot.features import Feature
from ..table.key_columns import INDEX, TASK_INDEX
from ..table.lerobot import TASK
from ..table.metadata import Metadata
from ..table.notes import spelled
from ..table.source import Source
from ..table.statistics.entries import Entry
from .episodes import episode_lengths, list_episodes
from .features import features_of
from .options import WHERE, cache_of, for_storage, holds_secret
from .statistics import Measurer

STORAGE_FORMAT = "paimon"
_FILE = "meta/table.json"
_NOMINAL_FPS = 30

logger = logging.getLogger("paimon_windows")


@dataclass(frozen=True)
class Description:
    """Its fields are a saved format: see `checkpoint.py`."""

    table: str
    options: dict[str, str]  # those of --dataset.storage_options, without secrets
    revision: str | None
    snapshot_id: int
    fingerprint: str
    columns: dict[str, str]  # the column of each feature
    info: dict[str, Any]  # as LeRobot's meta/info.json
    stats: dict[str, Entry]
    tasks: list[tuple[int, str]]  # each as its number and its text
    episodes: dict[str, list[Any]]  # by column, as in LeRobot's meta/episodes
    is_upright: bool = True  # whether videos are turned as their metadata says

    def source(self, secrets: Mapping[str, str] | None = None, **selection: Any) -> Source:
        options = for_storage({**self.options, **(secrets or {})})
        source = Source(self.table, storage_options=options, snapshot_id=self.snapshot_id, **selection)
        if source.open().version.fingerprint != self.fingerprint:
            raise TableError(
                f"Snapshot {self.snapshot_id} of {source.location} holds other data than the run began with. This is "
                "another table, or it was rolled back or recreated.",
                remedy="Give the table that the run began with as --dataset.root.",
            )
        return source

    @property
    def cache(self) -> Cache:
        return cache_of(self.options)

    @property
    def features(self) -> dict[str, Feature]:
        return {name: Feature.of_entry(entry) for name, entry in self.info["features"].items()}

    @property
    def lengths(self) -> dict[int, int]:
        """Of the episodes that this version has."""
        return {number: length for number, length in enumerate(self.episodes["length"]) if length}

    def select(self, requested: Iterable[int] | None, secrets: Mapping[str, str] | None = None) -> list[int]:
        """Those episodes, or all, that this version has, and of which every frame passes the option `where`."""
        lengths = self.lengths
        condition = f"exist at snapshot {self.snapshot_id}"
        where = self.options.get(WHERE)
        if where:
            passing = episode_lengths(self.source(secrets, where=where), self.cache, gaps="split")
            lengths = {number: length for number, length in lengths.items() if passing.get(number) == length}
            condition += f" and pass where={where!r} in every frame"
        if requested is None:
            requested = lengths
        selected = [number for number in requested if number in lengths]
        if not selected:
            raise ArgumentError(
                f"No episode is selected. Those that {condition}: {spelled(lengths) or 'none'}.",
                remedy="Change --dataset.episodes, --dataset.exclude_episodes or the filter.",
            )
        return selected

    def as_folder(self) -> Path:
        """A folder with only a `meta/`. Its name follows from its content, so any number of processes may make it."""
        root = Path(HF_LEROBOT_HOME, "paimon-windows", digest(asdict(self)))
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
        tasks = pd.DataFrame(self.tasks, columns=[TASK_INDEX, TASK])
        tasks.set_index(TASK).to_parquet(root / "meta/tasks.parquet")
        (root / "meta/info.json").write_text(json.dumps(self.info))
        (root / "meta/stats.json").write_text(json.dumps(self.stats))
        (root / _FILE).write_text(json.dumps(asdict(self)))

    @classmethod
    def of_folder(cls, root: Path) -> Description:
        return cls(**json.loads((root / _FILE).read_text()))


def describe(
    table: str,
    revision: str | None,
    options: Mapping[str, str],
    *,
    episodes: Iterable[int] | None = None,
    excluded: Collection[int] = (),
    renamed: Collection[str] = (),
    needs_rgb_statistics: bool = True,
) -> Description:
    """Of the latest version, or of that which `revision` names: a snapshot by its id, or else a pin.

    Statistics cover the whole version. Only where that has nulls or NaNs do `episodes` and `excluded` matter.
    `renamed` are the columns that `--rename_map` names.
    """
    source = _open(table, revision, options)
    description = _without_features(source, revision, options)
    if episodes is None:
        episodes = description.lengths
    selected = description.select(set(episodes).difference(excluded), options)
    selection = description.source(options, episodes=selected)

    cache = description.cache
    features = features_of(source, selection, cache, renamed)
    measurer = Measurer(source, selection, description.info["total_frames"], cache, needs_rgb_statistics)
    statistics = measurer.statistics(features)
    usable = {name: each for name, each in features.items() if name in statistics}
    return replace(
        description,
        columns={name: each.column for name, each in usable.items()},
        info=description.info | {"features": {name: each.feature.entry for name, each in usable.items()}},
        stats={name: entry for name, entry in statistics.items() if entry},
    )


def _open(table: str, revision: str | None, options: Mapping[str, str]) -> Source:
    if revision and revision.isdecimal():
        return Source(table, storage_options=for_storage(options), snapshot_id=int(revision))
    return Source(table, storage_options=for_storage(options), pin=revision)


def _without_features(source: Source, revision: str | None, options: Mapping[str, str]) -> Description:
    """It has what it takes to select episodes."""
    stored = Metadata(source, source.open()).info
    tasks, episodes = list_episodes(source, cache_of(options), has_index=INDEX in stored.get("features", {}))
    version = source.open().version  # after the first dataset, which moves on if the latest version has just expired
    fps = stored.get("fps")
    if not fps:
        fps = _NOMINAL_FPS
        logger.info(f"{source.location} has no fps, so LeRobot is told {fps}.")
    info = {
        **{key: value for key, value in stored.items() if key in DatasetInfo.__dataclass_fields__},
        "codebase_version": "v3.0",
        "storage_format": STORAGE_FORMAT,
        "fps": fps,
        "total_episodes": len(episodes["length"]),
        "total_frames": sum(episodes["length"]),
        "total_tasks": len(tasks),
        "features": {},
        "splits": {},
    }
    return Description(
        table=str(source.location),
        options={key: value for key, value in options.items() if not holds_secret(key, value)},
        revision=revision,
        snapshot_id=version.snapshot_id,
        fingerprint=version.fingerprint,
        columns={},
        info=info,
        stats={},
        tasks=tasks,
        episodes=episodes,
    )
