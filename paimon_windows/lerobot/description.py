"""What LeRobot must know of one version of a table. A checkpoint holds it, and LeRobot reads it as a `meta/` folder."""

from __future__ import annotations

import json
import logging
import os
import tempfile
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from lerobot.datasets.utils import DatasetInfo
from lerobot.utils.constants import HF_LEROBOT_HOME

from ..cache.settings import Cache
from ..digests import digest
from ..errors import ArgumentError, TableError
from ..table.metadata import Metadata
from ..table.notes import spelled
from ..table.source import Source
from .episodes import episode_lengths, list_episodes
from .features import features_of, upright_shape
from .options import WHERE, cache_of, for_storage, holds_secret
from .statistics import Measurer, statistics_of

STORAGE_FORMAT = "paimon"
_FILE = "meta/table.json"
_NOMINAL_FPS = 30

logger = logging.getLogger("paimon_windows")


@dataclass(frozen=True)
class Description:
    table: str
    options: dict[str, str]  # those of --dataset.storage_options, without secrets
    revision: str | None
    snapshot_id: int
    fingerprint: str
    columns: dict[str, str]  # the column of each feature
    info: dict[str, Any]
    stats: dict[str, dict[str, Any]]
    tasks: list[tuple[int, str]]  # each as its number and its text
    episodes: dict[str, list[Any]]  # by column, as in LeRobot's meta/episodes
    is_upright: bool = True  # whether videos are turned as their metadata says

    def source(self, secrets: Mapping[str, str] | None = None, **selection: Any) -> Source:
        options = for_storage({**self.options, **(secrets or {})})
        source = Source(self.table, storage_options=options, snapshot_id=self.snapshot_id, **selection)
        if source.open().version.fingerprint != self.fingerprint:
            raise TableError(
                f"Snapshot {self.snapshot_id} of {source.location} holds other data than the run began with. This is "
                "another table, or it was rolled back or recreated."
            )
        return source

    @property
    def cache(self) -> Cache:
        return cache_of(self.options)

    @property
    def lengths(self) -> dict[int, int]:
        """Of the episodes that this version has."""
        return {number: length for number, length in enumerate(self.episodes["length"]) if length}

    def select(self, requested: Iterable[int] | None, secrets: Mapping[str, str] | None = None) -> list[int]:
        """Those episodes, or all, that this version has, and of which every frame passes the option `where`."""
        lengths = self.lengths
        chosen = list(lengths if requested is None else requested)
        if where := self.options.get(WHERE):
            passing = episode_lengths(self.source(secrets, where=where), self.cache, gaps="split")
            lengths = {number: length for number, length in lengths.items() if passing.get(number) == length}
        if not (selected := [number for number in chosen if number in lengths]):
            passes = f" and pass where={where!r} in every frame" if where else ""
            raise ArgumentError(
                f"No episode is selected. Those that exist at snapshot {self.snapshot_id}{passes}: "
                f"{spelled(lengths) or 'none'}.",
                remedy="Change --dataset.episodes, --dataset.exclude_episodes or the filter.",
            )
        return selected

    def as_folder(self) -> Path:
        """A folder with only a `meta/`. Its name follows from its content, so any number of processes may make it."""
        content = asdict(self)
        root = Path(HF_LEROBOT_HOME, "paimon-windows", digest(content))
        if not root.exists():
            root.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
                (meta := Path(scratch, "root", "meta")).joinpath("episodes", "chunk-000").mkdir(parents=True)
                (meta / "info.json").write_text(json.dumps(self.info))
                (meta / "stats.json").write_text(json.dumps(self.stats))
                (meta.parent / _FILE).write_text(json.dumps(content))
                pd.DataFrame(self.episodes).to_parquet(meta / "episodes" / "chunk-000" / "file-000.parquet")
                tasks = pd.DataFrame(self.tasks, columns=["task_index", "task"])
                tasks.set_index("task").to_parquet(meta / "tasks.parquet")
                try:
                    os.rename(meta.parent, root)
                except OSError:
                    if not root.exists():
                        raise
        return root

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
    version: dict[str, Any] = {"snapshot_id": int(revision)} if revision and revision.isdecimal() else {"pin": revision}
    source, cache = Source(table, storage_options=for_storage(options), **version), cache_of(options)
    stored = Metadata(source, source.open()).info
    tasks, listed = list_episodes(source, cache, has_index="index" in stored.get("features", {}))
    snapshot = source.open()  # after the first dataset, which moves on if the latest version has just expired
    columns, features = features_of(source, stored, cache, renamed)
    if not stored.get("fps"):
        logger.info(f"{source.location} has no fps, so LeRobot is told {_NOMINAL_FPS}.")
    info = {key: value for key, value in stored.items() if key in DatasetInfo.__dataclass_fields__}
    info |= {"codebase_version": "v3.0", "storage_format": STORAGE_FORMAT, "fps": stored.get("fps") or _NOMINAL_FPS}
    info |= {"total_episodes": len(listed["length"]), "total_frames": sum(listed["length"]), "total_tasks": len(tasks)}
    info |= {"features": features, "splits": {}}
    description = Description(
        str(source.location),
        {key: value for key, value in options.items() if not holds_secret(key, value)},
        revision,
        snapshot.version.snapshot_id,
        snapshot.version.fingerprint,
        columns,
        info,
        {},
        tasks,
        listed,
    )
    chosen = set(description.lengths if episodes is None else episodes).difference(excluded)
    selection = description.source(options, episodes=description.select(chosen, options))
    for name, feature in features.items():
        if feature["dtype"] == "video":
            features[name] = feature | {"shape": upright_shape(selection, columns[name], feature, cache)}
    measurer = Measurer(source, selection, cache, needs_rgb_statistics)
    statistics, unusable = statistics_of(measurer, columns, features, info["total_frames"], renamed)
    description.stats.update(statistics)
    for name in unusable:
        del columns[name], features[name]
    return description
