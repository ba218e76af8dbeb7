"""Makes the `Description` of a table for a new run. It writes nothing to the table, so a refusal leaves no trace."""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType

from lerobot.datasets.utils import DatasetInfo

from ..formats.lerobot.names import is_policy_feature
from ..table.key_columns import INDEX
from ..table.metadata import Metadata
from ..table.source import Source
from ..table.statistics.entries import Entries
from ..table.storage.names import plain_name
from .added_columns import ColumnAdder, with_added
from .description import STORAGE_FORMAT, Description
from .entries import cache_of, columns_of, for_storage
from .episodes import held_out_episodes, list_episodes
from .features import ColumnFeature, recorded_features, whites_of
from .frames import SelectedFrames
from .options import holds_secret
from .statistics import Measurer, kept_statistics

_NOMINAL_FPS = 30

logger = logging.getLogger("paimon_windows")


@dataclass(frozen=True)
class TableDraft:
    """What is known of a table before its statistics are measured."""

    source: Source
    description: Description  # without features
    features: dict[str, ColumnFeature]  # by LeRobot's names
    measurer: Measurer
    trained_frames: int
    fps: float | None  # the table's own. Without one, the description has a nominal rate

    def measured(self) -> Description:
        """For a run on this table alone."""
        kept: Entries = {}
        if self.trained_frames == self.description.info["total_frames"]:
            snapshot = self.source.open()
            kept = kept_statistics(snapshot, Metadata(self.source, snapshot), self.trained_frames, self.features)
        statistics = self.measurer.statistics(self.features, kept)
        return self.finished(list(statistics), statistics)

    def finished(self, names: Sequence[str], statistics: Entries) -> Description:
        """With those of its features, in that order."""
        description = self.description
        features = {name: self.features[name] for name in names}
        return replace(
            description,
            columns={name: each.column for name, each in features.items()},
            info=description.info | {"features": {name: each.feature.entry for name, each in features.items()}},
            stats={name: entry for name, entry in statistics.items() if entry},
            whites=whites_of(features),
            recorded_sizes={name: list(each.recorded_size) for name, each in features.items() if each.recorded_size},
        )


def describe(table: str, revision: str | None, options: Mapping[str, str]) -> Description:
    """Of all the episodes that the options leave."""
    return draft(open_revision(table, revision, options), revision, options, columns_of(options)).measured()


def draft(
    source: Source,
    revision: str | None,
    options: Mapping[str, str],
    columns: Sequence[str],
    *,
    episodes: Iterable[int] | None = None,
    excluded: Collection[int] = (),
    eval_split: float = 0,
    renamed: Mapping[str, str] = MappingProxyType({}),
    needs_rgb_statistics: bool = True,
) -> TableDraft:
    """`columns` are to be added, `renamed` is `--rename_map`, and the other named arguments are of `--dataset`."""
    description = _without_features(source, revision, options)
    small = description.small
    if episodes is None:
        episodes = description.lengths
    excluded = set(excluded)
    numbers = description.select([number for number in episodes if number not in excluded], options)
    held_out = held_out_episodes(numbers, description.episodes["tasks"], eval_split)
    trained = sorted(set(numbers) - held_out)
    selected = description.frames(numbers, options)

    snapshot = source.open()
    metadata = Metadata(source, snapshot)
    recorded = recorded_features(snapshot, metadata, selected, small, renamed)
    added = ColumnAdder(snapshot, metadata, selected, small, renamed).features(columns, recorded)
    inputs = [name for name in added if is_policy_feature(renamed.get(name, name))]
    extras = [name for name in added if name not in inputs]

    evaluated = None
    if held_out:
        evaluated = description.frames(sorted(held_out), options)
    measurer = Measurer(description.frames(trained, options), evaluated, small, needs_rgb_statistics)
    return TableDraft(
        source,
        replace(description, trained=trained, added_features=inputs, added_extras=extras),
        with_added(recorded, added),
        measurer,
        trained_frames=sum(measurer.trained.episode_lengths().values()),
        fps=metadata.fps,
    )


def open_revision(table: str, revision: str | None, options: Mapping[str, str]) -> Source:
    """The latest version, or that which `revision` names: a snapshot by its id, or else a pin if it exists."""
    storage = for_storage(options)
    if revision and revision.isdecimal():
        return Source(table, storage_options=storage, snapshot_id=int(revision))
    latest = Source(table, storage_options=storage)
    if revision is None:
        return latest
    _, tags = latest.history()
    if plain_name("--dataset.revision", revision) in tags:
        return Source(table, storage_options=storage, pin=revision)
    return latest


def _without_features(source: Source, revision: str | None, options: Mapping[str, str]) -> Description:
    """It has what it takes to select episodes."""
    stored = Metadata(source, source.open()).info
    whole = SelectedFrames(source, cache_of(options))
    tasks, episodes = list_episodes(whole, has_index=INDEX in stored.get("features", {}))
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
