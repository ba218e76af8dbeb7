"""Fast, exactly resumable windows of frames from Apache Paimon tables, for PyTorch."""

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
    "import_hdf5",
    "import_lerobot",
    "import_rosbag",
    "import_videos",
    "import_zarr",
    "set_labels",
]
