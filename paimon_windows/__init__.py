"""Fast, exactly resumable windows of frames from Apache Paimon tables, for PyTorch."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .cache.settings import Cache
    from .columns.encoded_image import EncodedImage
    from .columns.ragged import Ragged
    from .columns.raw_array import RawArray
    from .dataset.mixture import Mixture
    from .dataset.window_dataset import WindowDataset
    from .errors import (
        ArgumentError,
        CheckpointMismatch,
        DataError,
        PaimonWindowsError,
        PaimonWindowsWarning,
        RankMismatch,
        StorageError,
        TableError,
        WorkerError,
    )
    from .exporting.lerobot.export import Exported, export_lerobot
    from .importing.functions import import_hdf5, import_lerobot, import_rosbag, import_videos, import_zarr
    from .importing.result import Imported
    from .loading.assignments import Assignment
    from .loading.loader import WindowLoader
    from .loading.report import Report
    from .loading.sampler import WindowSampler
    from .statistics.summary import Statistics
    from .table.joins import Join
    from .table.source import Source
    from .transforms.image import ImageTransform
    from .transforms.in_workers import InWorkers
    from .transforms.per_window import PerWindow
    from .transforms.standardize import Standardize
    from .writing.compaction import compact
    from .writing.deletion import delete_episodes
    from .writing.episode_writer import EpisodeWriter
    from .writing.expiry import expire
    from .writing.labels import set_labels

__all__ = [
    "ArgumentError",
    "Assignment",
    "Cache",
    "CheckpointMismatch",
    "DataError",
    "EncodedImage",
    "EpisodeWriter",
    "Exported",
    "ImageTransform",
    "Imported",
    "InWorkers",
    "Join",
    "Mixture",
    "PaimonWindowsError",
    "PaimonWindowsWarning",
    "PerWindow",
    "Ragged",
    "RankMismatch",
    "RawArray",
    "Report",
    "Source",
    "Standardize",
    "Statistics",
    "StorageError",
    "TableError",
    "WindowDataset",
    "WindowLoader",
    "WindowSampler",
    "WorkerError",
    "compact",
    "delete_episodes",
    "expire",
    "export_lerobot",
    "import_hdf5",
    "import_lerobot",
    "import_rosbag",
    "import_videos",
    "import_zarr",
    "set_labels",
]

# Those of the imports above.
_MODULES = (
    "cache.settings",
    "columns.encoded_image",
    "columns.ragged",
    "columns.raw_array",
    "dataset.mixture",
    "dataset.window_dataset",
    "errors",
    "exporting.lerobot.export",
    "importing.functions",
    "importing.result",
    "loading.assignments",
    "loading.loader",
    "loading.report",
    "loading.sampler",
    "statistics.summary",
    "table.joins",
    "table.source",
    "transforms.image",
    "transforms.in_workers",
    "transforms.per_window",
    "transforms.standardize",
    "writing.compaction",
    "writing.deletion",
    "writing.episode_writer",
    "writing.expiry",
    "writing.labels",
)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """The whole library is imported when any of it is first used. So `paimon-windows view` starts without torch."""
        # The package's own modules ask for these four, in `from .. import tasks`.
        if not name.startswith("_") and name not in ("arguments", "digests", "errors", "tasks"):
            for module in (importlib.import_module(f".{path}", __name__) for path in _MODULES):
                found = {each: getattr(module, each) for each in __all__ if hasattr(module, each)}
                globals().update({each: value for each, value in found.items() if value.__module__ == module.__name__})
        if name not in globals():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
