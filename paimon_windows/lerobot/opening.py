"""Opens the tables of a run: for a new one at the versions that it asks for, and else at those that it began with."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace

from lerobot.configs.train import TrainPipelineConfig

from ..errors import ArgumentError, CheckpointMismatch, TableError
from ..table.storage.names import absolute
from ..table.versions import Expired
from .added_columns import asked_of
from .checkpoint import START_ANEW
from .describing import TableDraft, draft, open_revision
from .description import Description
from .entries import MORE_TABLES, columns_of, weights_of
from .mixtures.matching import matched_names
from .mixtures.places import naming_the_table
from .mixtures.statistics import measured_together
from .options import names_table, storage_options_of, tables_of
from .requirements import require_features, require_same_entries

logger = logging.getLogger("paimon_windows")


def tables_for_new_run(cfg: TrainPipelineConfig) -> list[Description]:
    weights = weights_of(storage_options_of(cfg))
    tables = list(_drafts(cfg))
    if len(tables) == 1:
        return [tables[0].measured()]
    if cfg.dataset.episodes is not None or cfg.dataset.exclude_episodes:
        logger.info(f"--dataset.episodes and --dataset.exclude_episodes do not select from {MORE_TABLES}.")
    names = matched_names(tables, cfg.rename_map, cfg.trainable_config.input_features or {})
    return measured_together(tables, names, weights)


def _drafts(cfg: TrainPipelineConfig) -> Iterator[TableDraft]:
    """The numbers of a snapshot and of episodes mean something only in `--dataset.root`. A pin's name is for all."""
    given = cfg.dataset
    options = storage_options_of(cfg)
    places = tables_of(cfg)
    _require_distinct_tables(places)
    pin = given.revision
    if pin is not None and pin.isdecimal():
        pin = None
    revisions = [given.revision, *(pin for _ in places[1:])]
    sources = [open_revision(place, revision, options) for place, revision in zip(places, revisions, strict=True)]
    columns = [source.open().column_names for source in sources]
    all_columns = set().union(*columns)

    for number, source in enumerate(sources):
        is_root = number == 0
        with naming_the_table(places, number):
            table = draft(
                source,
                revisions[number],
                options,
                asked_of(columns_of(options), columns[number], all_columns),
                episodes=given.episodes if is_root else None,
                excluded=(given.exclude_episodes or ()) if is_root else (),
                eval_split=given.eval_split,
                renamed=cfg.rename_map,
                needs_rgb_statistics=not given.use_imagenet_stats,
            )
            require_features(cfg, table)
        yield table


def _require_distinct_tables(places: Sequence[str]) -> None:
    seen = set()
    for place in places:
        if not names_table(place):
            raise ArgumentError(
                f"{MORE_TABLES} has {place}, which is a LeRobot dataset and no table.",
                remedy="Make a table of it with `paimon-windows import lerobot DATASET TABLE`.",
            )
        if absolute(place) in seen:
            raise ArgumentError(
                f"The mixture has {absolute(place)} twice.",
                remedy=f"List in {MORE_TABLES} only the tables beside --dataset.root, and each once.",
            )
        seen.add(absolute(place))


def tables_found_again(cfg: TrainPipelineConfig, saved: Sequence[Description]) -> list[Description]:
    """They may have moved, but must still have the run's versions."""
    options = storage_options_of(cfg)
    first = saved[0]
    if cfg.dataset.revision != first.revision:
        raise CheckpointMismatch(
            f"--dataset.revision is {cfg.dataset.revision}, but the run began with {first.revision}, and keeps its "
            f"snapshot {first.snapshot_id}.",
            remedy=START_ANEW,
        )
    require_same_entries(first.options, options)
    places = tables_of(cfg)
    tables = [replace(table, table=place, options=options) for table, place in zip(saved, places, strict=True)]
    for table in tables:
        _require_version(table)
    return tables


def _require_version(table: Description) -> None:
    try:
        table.source()
    except TableError as error:
        remedies = [error.remedy]
        if isinstance(error, Expired):
            remedies.append("For lerobot-train, such a pin is --dataset.revision=NAME at the start of a run.")
        raise CheckpointMismatch(
            f"The run's version of the table is not there. {error.cause}", remedy=" ".join([*remedies, START_ANEW])
        ) from None
