"""Fast, exactly resumable windows of frames from Apache Paimon tables, for PyTorch."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .cache.settings import Cache
    from .curating.idle import mark_idle
    from .curating.listing import list_episodes
    from .dataset.columns.encoded_image import EncodedImage
    from .dataset.columns.ragged import Ragged
    from .dataset.columns.raw_array import RawArray
    from .dataset.mixture import Mixture
    from .dataset.statistics.summary import Statistics
    from .dataset.window_dataset import WindowDataset
    from .deriving.derived_values import derive
    from .deriving.running import Derived
    from .deriving.small_frames import materialize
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
    from .formats.copying.copy import copy_episodes
    from .formats.functions import import_hdf5, import_lerobot, import_rosbag, import_videos, import_zarr
    from .formats.lerobot.exporting.export import Exported, export_lerobot
    from .formats.result import Imported
    from .loader.assignments import Assignment
    from .loader.report import Report
    from .loader.sampler import WindowSampler
    from .loader.window_loader import WindowLoader
    from .table.joins import Join
    from .table.source import Source
    from .transforms.image import ImageTransform
    from .transforms.in_workers import InWorkers
    from .transforms.per_window import PerWindow
    from .transforms.standardize import Standardize
    from .writing.edits.deletion import delete_episodes
    from .writing.edits.dropping import drop_columns
    from .writing.edits.labels import set_labels
    from .writing.outbox.uploading import upload
    from .writing.recorder.episode_writer import EpisodeWriter
    from .writing.upkeep.compaction import compact
    from .writing.upkeep.expiry import expire

__all__ = [
    "ArgumentError",
    "Assignment",
    "Cache",
    "CheckpointMismatch",
    "DataError",
    "Derived",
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
    "copy_episodes",
    "delete_episodes",
    "derive",
    "drop_columns",
    "expire",
    "export_lerobot",
    "import_hdf5",
    "import_lerobot",
    "import_rosbag",
    "import_videos",
    "import_zarr",
    "list_episodes",
    "mark_idle",
    "materialize",
    "set_labels",
    "upload",
]

# Those of the imports above.
_MODULES = (
    "cache.settings",
    "curating.idle",
    "curating.listing",
    "dataset.columns.encoded_image",
    "dataset.columns.ragged",
    "dataset.columns.raw_array",
    "dataset.mixture",
    "dataset.statistics.summary",
    "dataset.window_dataset",
    "deriving.derived_values",
    "deriving.running",
    "deriving.small_frames",
    "errors",
    "formats.copying.copy",
    "formats.functions",
    "formats.lerobot.exporting.export",
    "formats.result",
    "loader.assignments",
    "loader.report",
    "loader.sampler",
    "loader.window_loader",
    "table.joins",
    "table.source",
    "transforms.image",
    "transforms.in_workers",
    "transforms.per_window",
    "transforms.standardize",
    "writing.edits.deletion",
    "writing.edits.dropping",
    "writing.edits.labels",
    "writing.outbox.uploading",
    "writing.recorder.episode_writer",
    "writing.upkeep.compaction",
    "writing.upkeep.expiry",
)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """The whole library is imported when any of it is first used. So `paimon-windows view` starts without torch."""
        # The package's own modules ask for these four, in `from .. import runtime`.
        if not name.startswith("_") and name not in ("arguments", "digests", "errors", "runtime"):
            for module in (importlib.import_module(f".{path}", __name__) for path in _MODULES):
                found = {each: getattr(module, each) for each in __all__ if hasattr(module, each)}
                globals().update({each: value for each, value in found.items() if value.__module__ == module.__name__})
        if name not in globals():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
